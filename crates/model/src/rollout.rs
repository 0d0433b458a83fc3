//! A rollout is the spread of one version over the fleet; the gate says whether it may go on.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{CaseName, finding::CaseEffect};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rollout {
    pub component: String,
    pub from: Vec<String>,
    pub to: String,
    pub started: Timestamp,
    /// When the latest node took it.
    pub latest: Timestamp,
    /// Nodes that have taken it.
    pub nodes_reached: u32,
    /// Nodes that still run it.
    pub nodes_running: u32,
    /// Nodes that run a version which it replaces.
    pub nodes_remaining: u32,
    pub gpu_models: Vec<String>,
    /// The gate's, with its default demands.
    pub verdict: Verdict,
    pub reasons: Vec<String>,
    /// The ids of the findings that name it.
    pub findings: Vec<String>,
    /// Cases that it made faster, best first.
    pub speedups: Vec<CaseEffect>,
    /// Cases that failed before it and pass now.
    pub fixes: Vec<CaseName>,
    pub simulated: bool,
}

crate::words! {
    /// Ordered from best to worst.
    pub enum Verdict {
        Go,
        Wait,
        Stop,
    }
}

/// What a rollout script asks.
#[derive(Clone, Debug, PartialEq)]
pub struct GateQuery {
    pub component: String,
    /// `580` stands for every 580.x.
    pub version: String,
    /// Whole words of a model's name; none asks about every model that the rollout concerns.
    pub gpu_model: Option<String>,
    /// The slowdown that must be ruled out.
    pub tolerance_pct: f64,
    /// How many nodes of each model must have tried it, if the fleet has as many.
    pub min_nodes: u32,
    /// The wave: each must have been tested on it. With none, the gate works out what to wait for.
    pub nodes: Vec<String>,
}

impl GateQuery {
    pub const TOLERANCE_PCT: f64 = 3.0;
    pub const MIN_NODES: u32 = 3;

    pub fn new(component: impl Into<String>, version: impl Into<String>) -> Self {
        Self {
            component: component.into(),
            version: version.into(),
            gpu_model: None,
            tolerance_pct: Self::TOLERANCE_PCT,
            min_nodes: Self::MIN_NODES,
            nodes: Vec::new(),
        }
    }
}

/// The gate's answer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    pub component: String,
    pub version: String,
    pub verdict: Verdict,
    /// What stops it, what is missing, or what vouches for it.
    pub reasons: Vec<String>,
    /// The ids of the findings that stop it.
    pub findings: Vec<String>,
    /// What the tests cannot vouch for.
    pub not_covered: Vec<String>,
    /// Every version of the component that the fleet has run.
    pub versions_seen: Vec<String>,
    pub simulated: bool,
}
