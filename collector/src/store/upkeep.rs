//! What a store does for its operator: pruning and retiring nodes.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::{Position, Result};

/// How far a node has been pruned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Horizon {
    /// Its records up to this Unix second are gone. No more of them are taken, because a new one
    /// could not be told from one that was counted.
    pub(crate) second: i64,
    /// The highest position among them.
    pub(crate) position: Position,
}

/// What was derived from a node's pruned records.
#[derive(Debug)]
pub(crate) struct Digest {
    pub(crate) horizon: Horizon,
    pub(crate) format: u32,
    /// Empty if it is damaged.
    pub(crate) body: Vec<u8>,
}

pub(crate) trait Upkeep {
    fn horizon(&self, node: &str) -> Result<Option<Horizon>>;
    fn horizons(&self) -> Result<Vec<(String, Horizon)>>;
    fn digest(&self, node: &str) -> Result<Option<Digest>>;
    /// The nodes that have one.
    fn digests_in_format(&self, format: u32) -> Result<Vec<String>>;
    fn has_records_before(&self, node: &str, time: Timestamp) -> Result<bool>;

    /// Puts `digest` in place of the records behind its horizon, and counts them. It does nothing
    /// if the node's horizon is no longer `from`, or if such a record has come since it was made.
    fn prune(&self, node: &str, from: Option<Horizon>, digest: &Digest) -> Result<u64>;

    /// Frees the room of pruned records from before this time, where pruning alone does not.
    fn reclaim(&self, before: Timestamp) -> Result<()>;

    fn retired(&self) -> Result<BTreeSet<String>>;
    /// Retires the nodes until they have a record from after `since`; with none, puts them back.
    fn set_retired(&self, nodes: &[String], since: Option<Timestamp>) -> Result<()>;
}
