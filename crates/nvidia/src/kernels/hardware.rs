//! The kernels of `hardware.cu`, which test every SM and all of memory.

use std::ffi::CStr;

use gpuvitals_model::case::DataType;

use super::{MOST_THREADS, ptx};
use crate::{Buffer, Context, Result, Span, cuda::Kernel, sys::cuda::*};

/// With the least compute capability that each needs, the newest first.
const MODULES: [(u64, &CStr); 3] = [
    (80, ptx(concat!(include_str!("hardware-80.ptx"), "\0"))),
    (75, ptx(concat!(include_str!("hardware-75.ptx"), "\0"))),
    (0, ptx(concat!(include_str!("hardware-50.ptx"), "\0"))),
];
pub const LANES: u64 = 32;
const LISTED: usize = 8;

/// A part of an SM, in the order of `hardware.cu`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    Integer,
    Float,
    Double,
    /// Exponentials, sines and logarithms.
    Special,
    SharedMemory,
    TensorF16,
    TensorI8,
    TensorBf16,
    TensorTf32,
    TensorF64,
}

#[derive(Clone, Copy, Debug)]
pub struct Warp {
    pub checksum: u64,
    pub sm: u64,
}

/// Word `i` is `(start + step * i) ^ flip`.
#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    pub start: u64,
    pub step: u64,
    pub flip: u64,
}

#[derive(Debug)]
pub struct Damage {
    pub wrong_words: u64,
    /// A few of them: the word's index, and the bits that differ.
    pub examples: Vec<(u64, u64)>,
}

pub struct Hardware<'a> {
    context: &'a Context,
    capability: u64,
    pub sms: u64,
    /// Its memory is the host's.
    pub is_integrated: bool,
    /// As many as the SMs hold at once.
    threads: u64,
    damage: Buffer,
    scan: Kernel,
    exercise: Kernel,
}

impl<'a> Hardware<'a> {
    pub fn load(context: &'a Context) -> Result<Self> {
        let capability = 10 * context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + context.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        let module = context.load(MODULES[MODULES.partition_point(|it| it.0 > capability)].1)?;
        let sms = context.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        Ok(Self {
            context,
            capability,
            sms,
            is_integrated: context.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? == 1,
            threads: sms * context.attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            damage: context.allocate(DataType::F64, 2 + 2 * LISTED as u64)?,
            scan: context.kernel(module, c"scan")?,
            exercise: context.kernel(module, c"exercise")?,
        })
    }

    /// Those that this GPU has.
    pub fn units(&self) -> &'static [Unit] {
        use Unit::*;
        let all = &[
            Integer,
            Float,
            Double,
            Special,
            SharedMemory,
            TensorF16,
            TensorI8,
            TensorBf16,
            TensorTf32,
            TensorF64,
        ];
        match self.capability {
            80.. => all,
            75.. => &all[..TensorBf16 as usize],
            _ => &all[..TensorF16 as usize],
        }
    }

    /// Fills every SM with warps that do the same work. The SM `flipping` gets one bit wrong.
    pub fn exercise(
        &self,
        unit: Unit,
        steps: u64,
        seed: u64,
        flipping: Option<u64>,
    ) -> Result<Vec<Warp>> {
        let warps = self.context.allocate(DataType::F64, 2 * self.threads / LANES)?;
        self.context.set_bytes(warps.span, 0)?;
        let job = [
            warps.span.address,
            self.threads,
            unit as u64,
            steps,
            seed,
            flipping.unwrap_or(u64::MAX),
        ];
        // SAFETY: the job mirrors `exercise_job`.
        unsafe { self.context.launch(self.exercise, self.threads, job) }?;
        let words = self.words(warps.span)?;
        Ok(words.as_chunks().0.iter().map(|&[checksum, sm]| Warp { checksum, sm }).collect())
    }

    /// The span is a whole number of 16-byte pairs, here and in `check`.
    pub fn write(&self, span: Span, sequence: Sequence) -> Result<()> {
        self.launch_scan(span, sequence, 0)
    }

    pub fn check(&self, span: Span, sequence: Sequence) -> Result<Damage> {
        self.context.set_bytes(self.damage.span, 0)?;
        self.launch_scan(span, sequence, self.damage.span.address)?;
        let words = self.words(self.damage.span)?;
        let examples =
            (0..LISTED.min(words[1] as usize)).map(|at| (words[2 + at], words[2 + LISTED + at]));
        Ok(Damage { wrong_words: words[0], examples: examples.collect() })
    }

    fn launch_scan(
        &self,
        span: Span,
        Sequence { start, step, flip }: Sequence,
        damage: u64,
    ) -> Result<()> {
        let pairs = span.bytes() / 16;
        // SAFETY: the job mirrors `scan_job`.
        unsafe {
            self.context.launch(
                self.scan,
                pairs.min(MOST_THREADS),
                [span.address, pairs, start, step, flip, damage],
            )
        }
    }

    fn words(&self, span: Span) -> Result<Vec<u64>> {
        Ok(self
            .context
            .download(span)?
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u64::from_ne_bytes)
            .collect())
    }
}
