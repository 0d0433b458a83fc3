//! What is kept of a track's past. An [`Epoch`] is a stay on one set of versions, and a [`Cut`] is
//! the medians and counts of the runs around one moment. Neither changes once its runs are over.

use gpuvitals_model::{CaseName, finding::Kind};
use internment::ArcIntern;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Trouble, Windows};
use crate::{
    clock::{DAY, Tick},
    stats::Coarse,
    version::{Name, VersionSet},
};

/// Nodes that are alike but for their versions.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Cohort {
    pub stack: Name,
    pub model: Name,
}

/// Something that passes or fails in a run.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum CheckKind {
    /// The node has its driver and all its GPUs.
    Driver,
    /// The stack's libraries load and belong together.
    Libraries,
    /// Nothing but a job kept the tests from running.
    Testable,
    /// An imported run names as many GPUs as usual.
    AllGpus,
    Case(CaseName),
}

pub(crate) type Check = ArcIntern<CheckKind>;

impl CheckKind {
    pub(crate) fn case(&self) -> Option<&CaseName> {
        if let Self::Case(name) = self { Some(name) } else { None }
    }
}

/// A check's place in a track and its cuts. A sweep's shape, and a check that is no case, gets one
/// only once it fails. Until then it has passed whenever its sweep, or the track, was run.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Column {
    pub check: Check,
    pub sweep: Option<Check>,
    /// Its costs are the inverse of a throughput, not seconds.
    pub is_throughput: bool,
}

/// Something of which less is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Metric {
    Time,
    Memory,
}

impl Metric {
    pub(crate) const ALL: [Self; 2] = [Self::Time, Self::Memory];

    /// Smaller rises are not held against an upgrade: a reboot alone can cost as much.
    pub(crate) fn margin(self) -> f32 {
        [0.005, 0.05][self as usize]
    }

    /// The least rise that counts as harm to one node.
    pub(crate) fn limit(self) -> f32 {
        [0.03, 0.1][self as usize]
    }

    pub(crate) fn kind(self) -> Kind {
        [Kind::Slower, Kind::MoreMemory][self as usize]
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Epoch {
    pub versions: VersionSet,
    /// The times of its first and last run. The next epoch starts strictly later.
    pub start: Tick,
    pub end: Tick,
    /// The time of its second run, or 0.
    pub second_run: Tick,
    /// Runs that tested something. None, if the node has only announced these versions.
    pub runs: u32,
    /// Full runs in which something was timed, and in which something passed.
    pub measured_runs: u16,
    pub passed_runs: u16,
    /// The usual time between the latest runs, at its longest.
    pub pause: Tick,
    /// The latest runs kept to a schedule.
    pub is_steady: bool,
    /// It began with GPUs that the track had never seen, so it cannot be compared with its past.
    pub has_new_gpus: bool,
    /// Hashes of the shapes that its latest sweeps did not run, ascending.
    pub unreached: ArcIntern<Vec<u32>>,
    /// Its last runs, and as `early` its first.
    pub cut: Cut,
}

impl Epoch {
    pub(super) fn hash(shape: &CaseName) -> u32 {
        xxh3_64(shape.as_bytes()) as u32
    }

    pub(crate) fn has_reached(&self, shape: &CaseName) -> bool {
        self.unreached.binary_search(&Self::hash(shape)).is_err()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Cut {
    /// All the track's runs before it.
    pub runs_before: u32,
    pub runs: Counts,
    /// By column, as far as there were columns.
    pub cases: Box<[CaseCut]>,
    /// By column, or empty. Like nodes need the very same memory, so they share this.
    pub memory: ArcIntern<Vec<Windows>>,
    /// Of the columns that failed.
    pub failures: Box<[Failures]>,
}

impl Cut {
    pub(crate) fn windows(&self, column: usize, metric: Metric) -> Option<&Windows> {
        match metric {
            Metric::Time => self.cases.get(column).map(|case| &case.time),
            Metric::Memory => self.memory.get(column),
        }
    }

    pub(crate) fn failures(&self, column: usize) -> Option<&Failures> {
        self.failures.iter().find(|failures| failures.column as usize == column)
    }
}

/// How many runs are in each window.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Counts {
    /// The latest, less an epoch's early ones once it has six.
    pub latest: u8,
    pub early: u8,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct CaseCut {
    pub time: Windows,
    pub runs: Counts,
    /// It was in at least half of the track's latest full runs.
    pub is_regular: bool,
    /// How far its slowest GPU had fallen behind the others.
    pub lag: Coarse,
    /// In how many of the latest runs one GPU stood far above the others, and how far at most.
    pub gpu_spikes: (u8, Coarse),
    /// How long after the epoch's start its time rose to stay, in units of [`Self::DELAY`].
    pub rose_after: Coarse,
    pub digest: Digest,
}

impl CaseCut {
    pub(crate) const DELAY: f32 = 30.0 * DAY as f32;
}

/// Which runs of each window failed: a bit a run, the latest lowest.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failures {
    pub column: u32,
    /// Wrong results, and then other failures.
    pub latest: [u16; 2],
    pub early: [u16; 2],
    /// Only in an epoch's own cut.
    pub trouble: Option<Trouble>,
}

/// The output's bits over an epoch, as a short hash.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Digest {
    #[default]
    Unknown,
    Once([u8; 2]),
    Repeated([u8; 2]),
    Varies,
}

impl Digest {
    pub(super) fn and(self, digest: u64) -> Self {
        let bits = (xxh3_64(&digest.to_le_bytes()) as u16).to_le_bytes();
        match self {
            Self::Unknown => Self::Once(bits),
            Self::Once(known) | Self::Repeated(known) if known == bits => Self::Repeated(bits),
            _ => Self::Varies,
        }
    }

    pub(crate) fn bits(self) -> Option<[u8; 2]> {
        if let Self::Once(bits) | Self::Repeated(bits) = self { Some(bits) } else { None }
    }
}
