//! What happened to nodes, and how their results compare with their peers'.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{CaseName, Status};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HistoryQuery {
    /// A node's name, or a hostlist.
    pub nodes: String,
    /// Asks for this case's results in place of events.
    pub case: Option<CaseName>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
}

impl HistoryQuery {
    pub fn covers(&self, time: Timestamp) -> bool {
        self.since.is_none_or(|it| it <= time) && self.until.is_none_or(|it| time <= it)
    }
}

/// Each list is oldest first.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct History {
    /// The nodes that were asked about.
    pub nodes: Vec<String>,
    pub events: Vec<Event>,
    pub points: Vec<Point>,
    /// Records up to this time are gone, for at least one of the nodes.
    pub pruned_until: Option<Timestamp>,
    pub simulated: bool,
}

crate::words! {
    /// In the order in which those of one moment are listed.
    pub enum Topic {
        Reboot,
        Upgrade,
        /// A GPU took another's place.
        Swap,
        Xid,
        Failure,
        BurnIn,
        Health,
        Finding,
        Silence,
        /// An acknowledgement's.
        Note,
    }
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Event {
    pub time: Timestamp,
    pub node: String,
    pub kind: Topic,
    /// Its UUID.
    pub gpu: Option<String>,
    pub message: String,
    /// For an event that can end a job: what it says of the cause.
    pub class: Option<crate::Class>,
}

/// One result.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Point {
    pub time: Timestamp,
    pub node: String,
    /// Its UUID; none for a result of the whole node.
    pub gpu: Option<String>,
    pub gpu_index: Option<u32>,
    pub stack: String,
    pub case: CaseName,
    pub status: Status,
    pub seconds: Option<f64>,
    pub throughput: Option<f64>,
    /// The median of the other nodes with the same GPUs and stack at that time, in the same unit.
    pub peers: Option<f64>,
    /// Another process was on the GPU, so its time says nothing about it.
    pub shared: bool,
}

impl Point {
    pub fn value(&self) -> Option<f64> {
        self.seconds.or(self.throughput)
    }

    /// Than its peers.
    pub fn slower_pct(&self) -> Option<f64> {
        let ratio = self.seconds.map(|it| Some(it / self.peers?));
        Some((ratio.unwrap_or_else(|| Some(self.peers? / self.throughput?))? - 1.0) * 100.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct OutlierQuery {
    /// Any whole words of the model's name.
    pub gpu_model: Option<String>,
    pub case: Option<CaseName>,
}

/// How far a GPU lags its peers in its latest runs.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Outlier {
    pub node: String,
    /// Empty where results name no GPU.
    pub gpu: String,
    pub index: Option<u32>,
    pub pci_address: Option<String>,
    pub gpu_model: String,
    /// The geometric mean over its cases. Negative for one that is faster.
    pub slower_pct: f64,
    pub cases: u32,
    pub worst_case: CaseName,
    pub worst_pct: f64,
    pub simulated: bool,
}

/// An operator's word that nodes are being worked on. A node's latest one stands.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Silence {
    pub nodes: Vec<String>,
    pub time: Timestamp,
    /// None ends an earlier silence.
    pub until: Option<Timestamp>,
    pub note: String,
    pub author: String,
}
