//! The nodes in memory: each one's state, and how far it has followed the store's feed.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashSet},
    hash::{BuildHasher, RandomState},
};

use gpuvitals_model::Record;
use jiff::Timestamp;

use super::node::NodeState;
use crate::store::{Change, Horizon, Position};

#[derive(Debug, Default)]
pub(super) struct View {
    /// Every record up to here is either in its node's state or has left the node behind.
    pub(super) position: Position,
    /// Rises whenever an analysis would come out differently, the passing of time aside.
    pub(super) edition: u64,
    pub(super) nodes: BTreeMap<String, Node>,
    /// The nodes that have changed since the analysis last took them.
    pub(super) changed: BTreeSet<String>,
    /// Hashes of the names of the nodes that are long gone, and so only in the store.
    evicted: HashSet<u64>,
    hasher: RandomState,
}

#[derive(Debug, Default)]
pub(super) struct Node {
    /// None until it is read from the store.
    pub(super) state: Option<NodeState>,
    /// The last of its records to be committed.
    pub(super) newest: Position,
    /// About how many records a restart would have to read again.
    unsaved: u64,
    /// If it has been pruned.
    pub(super) horizon: Option<Horizon>,
}

impl Node {
    pub(super) fn is_behind(&self) -> bool {
        self.state.as_ref().is_none_or(|state| state.through < self.newest)
    }
}

impl View {
    /// Takes in a record that is at hand, unless the feed has others before it.
    pub(super) fn take(&mut self, position: Position, record: &Record) {
        if position != self.position.next() {
            return;
        }
        let is_new = !self.knows(&record.node);
        let node = self.change(&record.node);
        if is_new {
            node.state = Some(NodeState::default());
        }
        if let Some(state) = node.state.as_mut().filter(|state| state.through == node.newest)
            && state.observe(position, record).is_ok()
        {
            node.unsaved += 1;
        }
        (node.newest, self.position) = (position, position);
    }

    /// Notes that the store has records that the node must catch up with.
    pub(super) fn note(&mut self, change: &Change) {
        let node = self.change(&change.node);
        node.newest = node.newest.max(change.position);
        self.position = self.position.max(change.position);
    }

    /// Makes a node known before its first record, or again after it was long gone.
    pub(super) fn introduce(&mut self, name: &str) {
        if !self.nodes.contains_key(name) {
            self.change(name);
        }
    }

    /// The nodes that have changed, the latest last.
    pub(super) fn take_changed(&mut self) -> Vec<String> {
        let mut changed = Vec::from_iter(std::mem::take(&mut self.changed));
        changed.sort_by_cached_key(|name| self.nodes.get(name).map(|node| node.newest));
        changed
    }

    /// Puts in place a state from the store, which holds so many records that no checkpoint does.
    pub(super) fn restore(&mut self, name: &str, state: NodeState, unsaved: u64) {
        let node = self.nodes.entry(name.to_owned()).or_default();
        // A node that was long gone has no position in the feed.
        if node.newest == Position::START {
            node.newest = state.through;
        }
        (node.state, node.unsaved) = (Some(state), node.unsaved + unsaved);
        if node.is_behind() {
            self.change(name);
        }
    }

    pub(super) fn mark_unsaved(&mut self, name: &str) {
        self.nodes.get_mut(name).into_iter().for_each(|node| node.unsaved += 1);
    }

    /// Gives its state if that is unsaved. A node that has changed again stays.
    pub(super) fn evict(&mut self, name: &str) -> Option<NodeState> {
        if self.changed.contains(name) {
            return None;
        }
        self.evicted.insert(self.hasher.hash_one(name));
        self.nodes.remove(name).filter(|node| node.unsaved > 0)?.state
    }

    /// Drops a node as if it had never been, unless it has changed again.
    pub(super) fn forget(&mut self, name: &str) {
        if !self.changed.contains(name) {
            self.evicted.remove(&self.hasher.hash_one(name));
            self.nodes.remove(name);
        }
    }

    pub(super) fn knows(&self, name: &str) -> bool {
        self.nodes.contains_key(name) || self.evicted.contains(&self.hasher.hash_one(name))
    }

    pub(super) fn state(&self, name: &str) -> Option<&NodeState> {
        self.nodes.get(name)?.state.as_ref()
    }

    pub(super) fn newest_record(&self) -> Option<Timestamp> {
        self.nodes.values().filter_map(|node| node.state.as_ref()?.health_state.newest()).max()
    }

    /// The nodes to save so that at most `tolerated` records stay unsaved, the furthest ahead first.
    pub(super) fn due(&self, tolerated: u64) -> Vec<String> {
        let mut ahead: Vec<_> = self.nodes.iter().filter(|(_, node)| node.unsaved > 0).collect();
        ahead.sort_by_key(|(_, node)| Reverse(node.unsaved));
        let mut left: u64 = ahead.iter().map(|(_, node)| node.unsaved).sum();
        let due = ahead.into_iter().take_while(|(_, node)| {
            let too_many = left > tolerated;
            left -= node.unsaved;
            too_many
        });
        due.map(|(name, _)| name.clone()).collect()
    }

    /// The state to save, and how many records that will spare a restart.
    pub(super) fn unsaved(&self, name: &str) -> Option<(NodeState, u64)> {
        let node = self.nodes.get(name)?;
        Some((node.state.clone()?, node.unsaved))
    }

    pub(super) fn mark_saved(&mut self, name: &str, records: u64) {
        if let Some(node) = self.nodes.get_mut(name) {
            node.unsaved = node.unsaved.saturating_sub(records);
        }
    }

    pub(super) fn change(&mut self, name: &str) -> &mut Node {
        self.edition += 1;
        if !self.changed.contains(name) {
            self.changed.insert(name.to_owned());
        }
        self.nodes.entry(name.to_owned()).or_default()
    }
}
