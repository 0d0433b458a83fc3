//! What a supervisor and its worker process say to each other. Each request gets one reply.

use std::{ffi::OsString, path::PathBuf};

use gpuvitals_model::{
    Case, CaseName, CaseResult, Outcome, Versions,
    case::{DriverPath, Library},
};
use serde::{Deserialize, Serialize};

use crate::frameworks::Answer;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Task {
    Case(Case),
    /// Tests the GPU with our own kernels alone.
    OwnKernels,
}

impl Task {
    pub(crate) fn name(&self) -> CaseName {
        match self {
            Self::Case(case) => case.name(),
            Self::OwnKernels => CaseName::verbatim("own kernels"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Mode {
    /// One check and no time, for the parts of a compound case.
    Checked,
    /// Every check, with time and memory.
    Measured,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Request {
    /// Loads a library from the first candidate that exists, after `first` if that does.
    Load {
        library: Library,
        first: Vec<OsString>,
        candidates: Vec<OsString>,
    },
    Run(Case, Mode),
    /// Asks which engines the library's heuristics offer for the case.
    ListEngines(Case),
    /// Readies cases that are about to be run, in place of those readied before.
    PlanAhead {
        cases: Vec<Case>,
        threads: usize,
    },
    RunOwnKernels,
    /// Asks for the handle of some memory, which another worker is then asked to open.
    Share,
    OpenShared(Vec<u8>),
    /// Asks for the id of an NCCL group, which every rank is then asked to join.
    NewGroup,
    Join {
        id: Vec<u8>,
        rank: u64,
        ranks: u64,
    },
    TimeLink {
        peer: u64,
        bytes: u64,
    },
    Inspect,
    /// Asks which GPUs CUDA can see.
    ListVisible,
}

impl Request {
    /// The name of its result.
    pub(crate) fn name(&self) -> CaseName {
        match self {
            Self::Run(case, _) => case.name(),
            Self::OpenShared(_) => Case::Driver(DriverPath::Ipc).name(),
            _ => Task::OwnKernels.name(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Reply {
    /// If the library did not load, with the outcome for all its cases.
    Loaded(Option<Outcome>, Snapshot),
    Done(Box<Done>),
    Engines(Result<Vec<String>, Outcome>),
    Planned,
    Handle(Result<Vec<u8>, Outcome>),
    Framework(Answer),
    Inspected(Snapshot),
    /// UUIDs in hexadecimal, or none if CUDA does not start.
    Visible(Option<Vec<String>>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Done {
    pub(crate) result: CaseResult,
    /// Further cases need a new worker.
    pub(crate) is_context_lost: bool,
    /// The worst rounding error as a share of what is allowed.
    pub(crate) error_share: f32,
}

/// What a worker has loaded so far.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    pub(crate) mapped: Vec<PathBuf>,
    pub(crate) reported: Versions,
}

impl Snapshot {
    pub(crate) fn absorb(&mut self, other: Self) {
        self.mapped.extend(other.mapped);
        self.reported.extend(other.reported);
    }
}
