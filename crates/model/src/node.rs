//! A node as the collector knows it: its health, the reasons for that, and its history.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    EventKind, Versions,
    health::{Action, Health},
    text::gpu_label,
};

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct NodeStatus {
    pub name: String,
    pub rack: Option<String>,
    /// The worst of its reasons.
    pub health: Health,
    /// The gravest that a reason calls for.
    pub action: Action,
    /// Worst first.
    pub reasons: Vec<Reason>,
    pub runs: u64,
    pub last_run: Option<Timestamp>,
    /// The last test of the GPU that has waited longest; none when one was never tested.
    pub stalest_test: Option<Timestamp>,
    /// None for a node without an agent that stays connected.
    pub last_heard: Option<Timestamp>,
    pub connected: bool,
    pub simulated: bool,
    /// The node-wide components.
    pub versions: Versions,
    pub gpus: Vec<GpuStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silenced_until: Option<Timestamp>,
    /// The note of that silence, and who wrote it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub silence_note: Option<String>,
    /// From the rest of its kind, if that was asked.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub differences: Vec<String>,
}

impl NodeStatus {
    /// One of its reasons, after the GPU that it is about.
    pub fn explain(&self, reason: &Reason) -> String {
        let Some(uuid) = &reason.gpu else { return reason.message.clone() };
        // A finding's summary starts with the GPU and its node.
        let parts = reason.message.split_once(&format!(" of {}: ", self.name));
        let rest = parts.filter(|_| reason.finding.is_some()).map(|(_, rest)| rest);
        format!("{}: {}", self.gpu_label(uuid), rest.unwrap_or(&reason.message))
    }

    /// The name of one of its GPUs.
    pub fn gpu_label(&self, uuid: &str) -> String {
        let gpu = self.gpus.iter().find(|gpu| gpu.uuid == uuid);
        gpu_label(uuid, gpu.and_then(|it| it.index), gpu.and_then(|it| it.pci_address.as_deref()))
    }
}

/// A node must meet every condition that is given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeFilter {
    /// A node's name, or a hostlist.
    pub nodes: Option<String>,
    pub health: Option<Health>,
    /// Empty for nodes without one.
    pub rack: Option<String>,
    /// `COMPONENT=VERSION` for any release of the version, or with `==` for just that.
    pub runs: Vec<String>,
    /// It runs a version that most nodes with its GPUs do not.
    pub differ: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Reason {
    /// What it makes of the GPU or node. `Healthy` marks a remark.
    pub health: Health,
    pub action: Action,
    /// The GPU's UUID; none for a reason of the whole node.
    pub gpu: Option<String>,
    pub message: String,
    /// The id of the finding that says more.
    pub finding: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct GpuStatus {
    pub uuid: String,
    /// As `nvidia-smi` numbers it.
    pub index: Option<u32>,
    pub pci_address: Option<String>,
    pub model: String,
    pub health: Health,
    /// When a case last passed or failed on it.
    pub last_tested: Option<Timestamp>,
}

/// The recent past of one node. Each list is oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct NodeHistory {
    pub stacks: Vec<StackStatus>,
    pub changes: Vec<VersionChange>,
    pub events: Vec<LoggedEvent>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct StackStatus {
    pub name: String,
    pub last_run: Timestamp,
    /// The stack's own components.
    pub versions: Versions,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct VersionChange {
    /// Of the first run with the new version.
    pub time: Timestamp,
    /// None for a node-wide component.
    pub stack: Option<String>,
    pub component: String,
    pub from: String,
    pub to: String,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LoggedEvent {
    pub time: Timestamp,
    pub kind: EventKind,
    pub code: u32,
    pub count: u32,
    pub gpu: Option<String>,
    pub message: String,
}

impl LoggedEvent {
    /// As in `Xid 79`.
    pub fn title(&self) -> String {
        format!("{} {}", self.kind.title(), self.code)
    }
}
