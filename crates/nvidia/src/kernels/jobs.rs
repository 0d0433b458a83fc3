//! The structs of `kernels.cu`, field for field. Every field is 64 bits wide, so none is padded.

use gpuvitals_model::case::DataType;

use super::{Finish, Pattern, Sums};
use crate::{Span, sys::Address};

#[repr(C)]
pub(super) struct Tensor {
    at: Address,
    kind: u64,
    size: u64,
}

impl From<Span> for Tensor {
    fn from(span: Span) -> Self {
        let kind = match span.data {
            DataType::F64 => 0,
            DataType::F32 | DataType::Tf32 => 1,
            DataType::F16 => 2,
            DataType::Bf16 => 3,
            DataType::Fp8 => 4,
            DataType::I8 => 5,
            DataType::I32 => 6,
        };
        Self { at: span.address, kind, size: span.data.bytes() }
    }
}

/// How the elements of an operand, or of the output, lie in its tensor.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Side {
    pub rows: u64,
    pub extent: [u64; 3],
    pub group_stride: u64,
    pub row_stride: u64,
    /// Along the axis that is summed over; in the output, along the rows of B.
    pub depth_stride: u64,
    pub stride: [u64; 3],
}

impl Side {
    pub fn places(&self) -> u64 {
        self.extent.iter().product()
    }
}

/// Along one axis, an output place and a place in B (a tap) meet the place in A at
/// `(place * place_step + tap * tap_step + offset) / divisor`, if that is whole and inside A.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub place_step: i64,
    pub tap_step: i64,
    pub offset: i64,
    pub divisor: i64,
}

/// The one form that every GEMM and every pass of a convolution takes:
///
/// `out[group, a_row, b_row, place] = Σ A[group, a_row, depth, meet(place, tap)] · B[group, b_row, depth, tap]`
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Contraction {
    pub a: Side,
    pub b: Side,
    pub out: Side,
    pub window: [Window; 3],
    pub groups: u64,
    pub depth: u64,
}

impl Contraction {
    pub fn outputs(&self) -> u64 {
        self.groups * self.a.rows * self.b.rows * self.out.places()
    }
}

/// A view of `f64` values.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Matrix {
    at: Address,
    row_stride: u64,
    column_stride: u64,
}

impl Matrix {
    pub fn by_rows(span: Span, row_stride: u64) -> Self {
        Self { at: span.address, row_stride, column_stride: 1 }
    }

    /// Every element is the span's first.
    pub fn constant(span: Span) -> Self {
        Self { at: span.address, row_stride: 0, column_stride: 0 }
    }

    pub fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    pub fn skip_rows(self, rows: u64) -> Self {
        Self { at: self.at + 8 * rows * self.row_stride, ..self }
    }

    pub fn skip_columns(self, columns: u64) -> Self {
        self.transposed().skip_rows(columns).transposed()
    }
}

#[repr(C)]
pub(super) struct Fill(pub(super) Tensor, pub(super) u64, pub(super) Pattern);

#[repr(C)]
pub(super) struct Sum(pub(super) Tensor, pub(super) u64, pub(super) Sums, pub(super) Address);

#[repr(C)]
pub(super) struct Digest(pub(super) Tensor, pub(super) u64, pub(super) Address);

#[repr(C)]
pub(super) struct Pack {
    pub(super) from: Tensor,
    pub(super) side: Side,
    pub(super) groups: u64,
    pub(super) depth: u64,
    pub(super) to: Address,
}

#[repr(C)]
pub(super) struct Contract {
    pub(super) trits: [Address; 2],
    pub(super) contraction: Contraction,
    pub(super) shares: [u64; 2],
    pub(super) sums: Address,
    pub(super) output: Tensor,
    pub(super) rounding: f64,
    pub(super) finish: Finish,
    pub(super) tally: Address,
}

#[repr(C)]
pub(super) struct Multiply(pub(super) [Matrix; 3], pub(super) [u64; 3], pub(super) u64);

#[repr(C)]
pub(super) struct Step {
    pub(super) cell: u64,
    pub(super) batch: u64,
    pub(super) hidden: u64,
    pub(super) spans: [Address; 6],
    pub y: Matrix,
    pub gradients: [Address; 2],
}

#[repr(C)]
pub(super) struct Compare {
    pub(super) output: Tensor,
    pub(super) expected: Address,
    pub(super) count: u64,
    pub(super) allowed: f64,
    pub(super) tally: Address,
}
