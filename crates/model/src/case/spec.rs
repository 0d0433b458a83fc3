//! What every kind of test declares. Other code asks a case's [`Spec`], and never its name.

use serde::{Deserialize, Serialize};

use super::keys::{Fields, Keys};
use crate::component;

/// A kind of test. Nothing here has a default, so a new kind must answer every question.
pub(super) trait Kind: Sized {
    /// What comes before the colon in a case's name.
    const NAME: &'static str;
    /// Raise it with any change that could move a time, a size or a digest of an existing case.
    const REVISION: u32;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String>;

    /// Lists the keys in canonical order.
    fn write(&self, fields: &mut Fields);

    fn spec(&self) -> Spec;
}

/// What the runner, the verdict and the analysis need to know of a case.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spec {
    /// The library under test. None if the case runs only copies and our own kernels.
    pub library: Option<Library>,
    pub gpus: Gpus,
    pub coverage: Coverage,
    pub subject: Subject,
    pub pace: Pace,
    /// How long the slowest GPU may take, checks included, beyond the time for a small case.
    pub longest_seconds: f64,
}

/// In the order in which they are loaded.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::VariantArray,
)]
pub enum Library {
    Cuda,
    Cublas,
    Cudnn,
    Nccl,
    Torch,
    /// PyTorch's compiler.
    Inductor,
    Jax,
}

impl Library {
    /// The components of a stack that it is made of, its own first.
    pub fn components(self) -> &'static [&'static str] {
        match self {
            Self::Cuda => &[],
            Self::Cublas => &[component::CUBLAS],
            Self::Cudnn => &[component::CUDNN],
            Self::Nccl => &[component::NCCL],
            Self::Torch => &[component::TORCH],
            Self::Inductor => &[component::TORCH, component::TRITON],
            Self::Jax => &[component::JAX],
        }
    }

    /// The Python package that it comes in, if it does.
    pub fn framework(self) -> Option<Self> {
        match self {
            Self::Cuda | Self::Cublas | Self::Cudnn | Self::Nccl => None,
            Self::Torch | Self::Inductor => Some(Self::Torch),
            Self::Jax => Some(Self::Jax),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gpus {
    One,
    /// The GPU under test and the node's next one.
    Pair,
    /// Several at once, each with its own process.
    Group,
}

/// What a kind's results count for in a verdict on the stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// Every stack supports this kind, so one that declines all its cases has not been tested.
    Required,
    /// A pass is evidence, but a stack or a GPU may lack the feature.
    Optional,
    /// A pass does not show that the stack computes correctly.
    Incidental,
}

/// What a case observes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Work on the GPU, so a failure may be the GPU's or the library's.
    GpuWork,
    /// A step that happens once in a process, so it must run before other cases.
    Startup,
    /// The library's own bookkeeping, which no GPU can get wrong.
    Bookkeeping,
}

/// What a case's time depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// GPUs of one model should all take the same time.
    Gpu,
    /// The links, which differ between hosts and slots.
    Link,
    /// The host's processor. Such times are noisy, and say nothing of the GPU.
    Cpu,
}

/// Seconds for this many multiply-adds, at a rate well below the slowest GPU's in `f64`.
pub(super) fn seconds_for(factors: &[u64]) -> f64 {
    factors.iter().map(|&factor| factor as f64).product::<f64>() / 2e10
}

crate::words! {
    /// The kinds whose cases a sweep generates or a leak test repeats.
    pub enum Family { Gemm, Conv, Rnn, Attention }
}

impl Family {
    pub(super) fn library(self) -> Library {
        match self {
            Self::Gemm => Library::Cublas,
            Self::Conv | Self::Rnn | Self::Attention => Library::Cudnn,
        }
    }
}
