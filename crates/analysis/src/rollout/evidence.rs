//! What is kept of a judged rollout, from which the gate answers whatever it is asked.

use std::{collections::BTreeMap, sync::Arc};

use gpuvitals_model::{CaseName, finding::Kind};

use crate::{
    clock::Tick,
    stats::Estimate,
    summary::{Cohort, EventCode, Metric},
    version::{Name, Version},
};

/// A node's runs count towards "go" up to this many.
pub(crate) const RUNS_A_NODE: usize = 2;

#[derive(Debug)]
pub(crate) struct Evidence {
    pub target: Version,
    /// The versions that it has replaced, in order.
    pub from: Vec<Version>,
    /// The same for people.
    pub origins: Vec<String>,
    /// When the first and the latest node took it.
    pub started: Tick,
    pub latest: Tick,
    pub nodes: usize,
    pub is_simulated: bool,
    /// The fleet has had it from the start, beside an older version, and no node has changed to it.
    pub is_mixed: bool,
    pub models: BTreeMap<Name, ModelEvidence>,
    /// The versions that some nodes took with it.
    pub companions: Vec<Version>,
    /// The blamed versions for which some nodes are left out, and how many those are.
    pub confounders: Vec<Version>,
    pub left_out: usize,
    /// Cases that failed before it and pass now.
    pub fixes: Vec<CaseName>,
}

#[derive(Debug, Default)]
pub(crate) struct ModelEvidence {
    /// The nodes that have measured it, and their runs.
    pub nodes: usize,
    pub runs: usize,
    pub bounds: Vec<Bound>,
    pub doubts: Vec<Doubt>,
    /// Cases that upgraded nodes know, and that have passed on none of them since.
    pub unproven: Vec<CaseName>,
    /// Those of them that fail, and are not known to fail without the version too.
    pub failing: Vec<CaseName>,
    /// Those that have passed.
    pub proven: Vec<CaseName>,
    /// Cases that they have timed only since.
    pub new_cases: Vec<CaseName>,
}

/// How far one case's time or memory has moved.
#[derive(Debug)]
pub(crate) struct Bound {
    pub cohort: Cohort,
    pub case: CaseName,
    pub metric: Metric,
    /// The standard deviation of one run.
    pub noise: f32,
    pub nodes: usize,
    pub now: Estimate,
    /// Over the last three runs, and against the baseline's first.
    pub latest: Estimate,
    pub since_first: Option<Estimate>,
    /// For dashboards, with no controls: the change in the early runs, and the levels either side.
    pub raw_change: Option<f32>,
    pub seconds: Option<[f32; 2]>,
}

/// Harm that a test has seen, whether or not it is blamed on the version.
#[derive(Debug)]
pub(crate) struct Doubt {
    pub kind: Kind,
    pub case: Option<CaseName>,
    pub event: Option<EventCode>,
    pub nodes: Vec<Arc<str>>,
    pub note: String,
}
