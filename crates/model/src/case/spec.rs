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

/// In the order in which a worker loads them.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::VariantArray,
)]
pub enum Library {
    Cuda,
    Cublas,
    Cudnn,
}

impl Library {
    /// The component that holds its version, if it belongs to a stack.
    pub fn component(self) -> Option<&'static str> {
        match self {
            Self::Cuda => None,
            Self::Cublas => Some(component::CUBLAS),
            Self::Cudnn => Some(component::CUDNN),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gpus {
    One,
    /// The GPU under test and the node's next one.
    Pair,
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
    /// The CPU, the disks or the links too, which differ between hosts and slots.
    Host,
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
