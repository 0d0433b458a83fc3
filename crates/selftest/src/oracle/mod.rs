//! Says whether an output is right, without the help of the library that made it.
//!
//! Our own kernels check every value, and the CPU checks samples, because a faulty GPU could also
//! get the check wrong.

mod attention;
mod contraction;
mod epilogue;
mod product;
mod recurrent;
mod reference;
mod sm;

use gpuvitals_model::case::DataType;
use half::{bf16, f16};

pub(super) use attention::AttentionOracle;
pub(super) use product::{Inputs, ProductOracle};
pub(super) use recurrent::RnnOracle;
pub(super) use sm::warp_checksum;

use gpuvitals_nvidia::{Context, Result, Span};

const UNRELIABLE: &str =
    "the GPU's own check disagrees with the CPU, so the GPU is computing unreliably";

#[derive(Clone, Debug, Default)]
pub(super) struct Check {
    /// How the output is wrong, if it is.
    pub(super) fault: Option<String>,
    /// The worst error as a share of what is allowed.
    pub(super) error_share: f64,
}

impl Check {
    /// For answers that are exactly right or wrong.
    pub(super) fn unless(is_right: bool, fault: impl FnOnce() -> String) -> Self {
        Self { fault: (!is_right).then(fault), error_share: 0.0 }
    }

    /// Keeps the first fault.
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            fault: self.fault.or(other.fault),
            error_share: self.error_share.max(other.error_share),
        }
    }

    fn of_value(found: f64, expected: f64, allowed: f64, place: impl FnOnce() -> String) -> Self {
        let error = (found - expected).abs();
        let is_right = error <= allowed;
        Self {
            fault: (!is_right).then(|| {
                format!("{} is {} and should be {}", place(), shown(found), shown(expected))
            }),
            error_share: if error == 0.0 { 0.0 } else { error / allowed },
        }
    }
}

/// Overwrites an output with what no right answer holds, so that a value left unwritten shows.
pub(super) fn poison(context: &Context, output: Span) -> Result<()> {
    context.set_bytes(output, if output.data == DataType::I32 { INTEGER_POISON } else { 0xff })
}

/// Integers have no NaN. Four of these bytes exceed any sum that the tests make.
const INTEGER_POISON: u8 = 0x7f;

/// The greatest relative error of storing a value.
fn rounding_of(data: DataType) -> f64 {
    match data {
        DataType::F64 => 2f64.powi(-53),
        DataType::F32 | DataType::Tf32 => 2f64.powi(-24),
        DataType::F16 => 2f64.powi(-11),
        DataType::Bf16 => 2f64.powi(-8),
        DataType::Fp8 => 2f64.powi(-4),
        DataType::I8 | DataType::I32 => 0.0,
    }
}

/// Reads values back without the help of any kernel.
fn read(context: &Context, span: Span) -> Result<Vec<f64>> {
    fn decode<const N: usize>(bytes: &[u8], value: fn([u8; N]) -> f64) -> Vec<f64> {
        bytes.as_chunks().0.iter().copied().map(value).collect()
    }
    let bytes = context.download(span)?;
    Ok(match span.data {
        DataType::F64 => decode(&bytes, f64::from_ne_bytes),
        DataType::F32 | DataType::Tf32 => decode(&bytes, |bits| f32::from_ne_bytes(bits).into()),
        DataType::F16 => decode(&bytes, |bits| f16::from_ne_bytes(bits).into()),
        DataType::Bf16 => decode(&bytes, |bits| bf16::from_ne_bytes(bits).into()),
        DataType::I32 => decode(&bytes, |bits| i32::from_ne_bytes(bits).into()),
        DataType::Fp8 | DataType::I8 => unreachable!("no case has an 8-bit output"),
    })
}

fn read_one(context: &Context, span: Span, index: u64) -> Result<f64> {
    Ok(read(context, span.slice(index, 1))?[0])
}

fn shown(value: f64) -> String {
    if value.fract() == 0.0 && value.abs() < 1e9 {
        format!("{value}")
    } else {
        format!("{value:.7e}")
    }
}
