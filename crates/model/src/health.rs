//! How a node and its GPUs are doing, and what to do about it.

use serde::{Deserialize, Serialize};

use crate::{Class, Gpu, Versions};

crate::words! {
    /// Ordered from best to worst.
    pub enum Health {
        Healthy,
        /// Nothing is known to be wrong, but no self-test has passed.
        Untested,
        Degraded,
        /// Its agent has stopped reporting.
        Silent,
        Faulty,
    }
}

crate::words! {
    /// Ordered from mildest to gravest.
    pub enum Action {
        None,
        Investigate,
        RestartJob,
        Reset,
        Reboot,
        Replace,
    }
}

/// Everything that is amiss on a node now. It replaces the report before it, so a concern that it
/// leaves out has cleared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HealthReport {
    /// The node-wide components.
    pub versions: Versions,
    pub concerns: Vec<Concern>,
    /// The physical GPUs, without temperatures. One that no longer answers is listed as last seen.
    /// Corrected errors alone do not cause a new report, so their count may lag.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<Gpu>,
    /// When the machine last started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub booted: Option<jiff::Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Concern {
    /// A stable name for the kind of concern, as in `row-remap-failed`.
    pub code: String,
    /// The GPU's UUID; none for a concern of the whole node.
    pub gpu: Option<String>,
    /// What it makes of the GPU or node. `Healthy` marks a remark.
    pub health: Health,
    pub class: Class,
    pub message: String,
    pub action: Action,
}

impl Concern {
    /// The code of the remark that says that its report is of the node as last seen.
    pub const PROBES_PAUSED: &str = "probes-paused";
    /// That of the remark with which an agent shuts down cleanly.
    pub const AGENT_STOPPED: &str = "agent-stopped";
    /// That of the remark that the node is expected to go away.
    pub const SHORT_LIVED: &str = "short-lived";
}
