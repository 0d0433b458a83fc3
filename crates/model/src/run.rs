//! A run: the results of one stack on one node, with the inventory that they were measured on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{CaseName, Class, Revision, Versions};

/// A run without results still says what the node has installed and why nothing was tested.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub stack: String,
    pub revision: Revision,
    /// It ran requested cases instead of the node's own. It says nothing about the cases that it
    /// leaves out, and does not count as a test of the stack.
    pub partial: bool,
    /// Of the node and of the stack alike.
    pub versions: Versions,
    pub libraries: Vec<Library>,
    pub gpus: Vec<Gpu>,
    pub problems: Vec<Problem>,
    pub results: Vec<CaseResult>,
}

impl Run {
    pub fn gpu_of(&self, result: &CaseResult) -> Option<&Gpu> {
        self.gpus.get(usize::from(result.gpu?))
    }
}

/// A GPU or a MIG slice. Imported history may leave the UUID or the model empty. A slice has the
/// place, the numbers and the counters of its GPU.
///
/// Some fields are left out when unknown, so it needs a format that names them: not postcard.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: String,
    pub model: String,
    pub pci_address: Option<String>,
    pub vbios: Option<String>,
    pub memory_bytes: Option<u64>,
    pub temperature_c: Option<f32>,
    /// Another process was on it during the run, so its times say nothing about the node.
    pub shared: bool,
    /// As `nvidia-smi` numbers it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub index: Option<u32>,
    /// Of its board, which two GPUs may share.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// Of its board.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub part_number: Option<String>,
    /// Its place on a baseboard, from 1, which `nvidia-smi` calls the module id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub module_slot: Option<u32>,
    #[serde(default, skip_serializing_if = "GpuCounters::is_empty")]
    pub counters: GpuCounters,
}

/// Memory errors over a GPU's lifetime. `None` means that it does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct GpuCounters {
    pub ecc_corrected: Option<u64>,
    pub ecc_uncorrected: Option<u64>,
    /// For corrected and uncorrected errors together.
    pub remapped_rows: Option<u32>,
}

impl GpuCounters {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A file that the loader really mapped.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Library {
    /// As in `libcudnn_adv`.
    pub name: String,
    pub path: String,
    pub version: Option<String>,
    /// It came from outside the stack's own folders.
    pub borrowed: bool,
}

/// Something amiss that belongs to no single case.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    pub scope: Scope,
    pub class: Class,
    pub message: String,
    pub advice: String,
}

crate::words! {
    /// How far a problem reaches.
    pub enum Scope {
        /// The node has GPUs on its bus and no working driver, or has lost a GPU.
        Node,
        /// The stack is defective, whatever its cases say.
        Stack,
        /// The tests could not be run: no GPU, nothing to test with, a slow file system.
        Untested,
        /// Worth knowing, and no fault.
        Note,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaseResult {
    /// An index into the run's GPUs; none for a result of the whole node.
    pub gpu: Option<u16>,
    pub case: CaseName,
    pub outcome: Outcome,
    pub measure: Option<Measure>,
    /// What the case itself needs: tensors and workspace, or the cost of a context or handle.
    pub memory_bytes: Option<u64>,
    pub workspace_bytes: Option<u64>,
    /// All the GPU memory of the testing process while the case ran.
    pub peak_bytes: Option<u64>,
    /// Wall time of planning and the first call. It depends on the file cache.
    pub first_result_seconds: Option<f32>,
    /// Of the output's bits.
    pub digest: Option<u64>,
    /// The algorithm that the library chose.
    pub engine: Option<Arc<str>>,
    pub sweep: Option<Box<SweepReport>>,
}

impl CaseResult {
    /// A result with nothing measured.
    pub fn new(gpu: Option<u16>, case: CaseName, outcome: Outcome) -> Self {
        Self {
            gpu,
            case,
            outcome,
            measure: None,
            memory_bytes: None,
            workspace_bytes: None,
            peak_bytes: None,
            first_result_seconds: None,
            digest: None,
            engine: None,
            sweep: None,
        }
    }

    /// Its time, or the inverse of its throughput.
    pub fn cost(&self) -> Option<f64> {
        match self.measure? {
            Measure::Seconds(seconds) => Some(seconds),
            Measure::Throughput(rate) => Some(rate.recip()),
        }
    }

    pub fn seconds(&self) -> Option<f64> {
        match self.measure? {
            Measure::Seconds(seconds) => Some(seconds),
            Measure::Throughput(_) => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Measure {
    /// Lower is better.
    Seconds(f64),
    /// Higher is better, in any unit.
    Throughput(f64),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Pass,
    Fail(Box<Failure>),
    /// The library or the GPU declines the case, for this reason.
    Unsupported(Box<str>),
    /// Not run, for this reason.
    Skipped(Box<str>),
}

impl Outcome {
    /// It was neither declined nor skipped.
    pub fn has_run(&self) -> bool {
        matches!(self, Self::Pass | Self::Fail(_))
    }

    pub fn status(&self) -> Status {
        match self {
            Self::Pass => Status::Pass,
            Self::Fail(_) => Status::Fail,
            Self::Unsupported(_) => Status::Unsupported,
            Self::Skipped(_) => Status::Skipped,
        }
    }

    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Fail(failure) => Some(failure),
            _ => None,
        }
    }

    /// Why it is not a pass.
    pub fn message(&self) -> Option<&str> {
        match self {
            Self::Pass => None,
            Self::Fail(failure) => Some(&failure.message),
            Self::Unsupported(reason) | Self::Skipped(reason) => Some(reason),
        }
    }
}

crate::words! {
    pub enum Status {
        Pass,
        Fail,
        Unsupported,
        Skipped,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub class: Class,
    pub message: String,
    /// The library call that failed.
    pub call: Option<String>,
    /// The status that it returned.
    pub status_code: Option<i32>,
    /// Free GPU memory at that moment.
    pub free_bytes: Option<u64>,
    pub blame: Blame,
    /// The id of the known defect that matches the version and the case.
    pub known_defect: Option<String>,
    pub advice: String,
}

impl Failure {
    /// A failure that nobody has placed yet.
    pub fn new(class: Class, message: impl Into<String>) -> Self {
        Self {
            class,
            message: message.into(),
            call: None,
            status_code: None,
            free_bytes: None,
            blame: Blame::Unplaced,
            known_defect: None,
            advice: String::new(),
        }
    }
}

impl From<Failure> for Outcome {
    fn from(failure: Failure) -> Self {
        Self::Fail(Box::new(failure))
    }
}

crate::words! {
    /// Whose fault a failure is, as far as one node can tell.
    pub enum Blame {
        Gpu,
        Stack,
        /// Left for the collector to settle against other nodes.
        Unplaced,
    }
}

/// Which shapes of a sweep did not pass. The sweep's name holds its generator and seed, so every
/// other shape that the name stands for passed. Failed shapes are also results of the same run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SweepReport {
    pub failed: Vec<CaseName>,
    /// Declined, too large for the free memory, or never reached.
    pub not_run: Vec<CaseName>,
}
