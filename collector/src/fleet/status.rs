//! Each node's health, from a snapshot and from what its agent has said since.

use std::{cmp::Reverse, collections::BTreeMap};

use gpuvitals_model::{
    finding::Finding,
    health::Health,
    node::{NodeHistory, NodeStatus},
};
use jiff::Timestamp;

use super::{Fleet, Result, Snapshot, node::NodeState};
use crate::health::HealthState;

impl Fleet {
    /// The health of every node in service, in order of name. Whether an agent is connected is
    /// always up to date.
    pub(crate) fn nodes(&self, snapshot: &Snapshot) -> impl Iterator<Item = NodeStatus> {
        let nodes = snapshot.health_states.iter();
        nodes.map(|(name, health_state)| {
            health_state.with_gpus(self.status(snapshot, name, health_state))
        })
    }

    /// The same without their GPUs, which takes half the time.
    pub(crate) fn nodes_in_brief(&self, snapshot: &Snapshot) -> impl Iterator<Item = NodeStatus> {
        snapshot
            .health_states
            .iter()
            .map(|(name, health_state)| self.status(snapshot, name, health_state))
    }

    /// The worst nodes in brief, and how many of the others have each health.
    pub(crate) fn worst_nodes(
        &self,
        snapshot: &Snapshot,
        wanted: usize,
    ) -> (Vec<NodeStatus>, BTreeMap<Health, u32>) {
        let (clock, findings) = (Timestamp::now(), snapshot.analysis.findings());
        let mut ranked =
            Vec::from_iter(snapshot.health_states.iter().map(|(name, health_state)| {
                let contact = self.agents.contact(name);
                let now = snapshot.history_ends.filter(|_| contact.is_none()).unwrap_or(clock);
                let reasons = snapshot.context.reasons(name, health_state, findings, contact, now);
                (reasons.first().map_or(Health::Healthy, |worst| worst.health), name, health_state)
            }));
        ranked.sort_by_key(|&(health, ..)| Reverse(health));
        let (worst, others) = ranked.split_at(wanted.min(ranked.len()));
        let others =
            others.chunk_by(|a, b| a.0 == b.0).map(|alike| (alike[0].0, alike.len() as u32));
        let worst =
            worst.iter().map(|(_, name, health_state)| self.status(snapshot, name, health_state));
        (worst.collect(), others.collect())
    }

    pub(crate) fn node(
        &self,
        snapshot: &Snapshot,
        name: &str,
    ) -> Option<(NodeStatus, NodeHistory)> {
        let health_state = snapshot.health_states.get(name)?;
        Some((
            health_state.with_gpus(self.status(snapshot, name, health_state)),
            health_state.history(),
        ))
    }

    /// The same, also for a node that has left the fleet by itself.
    pub(crate) fn any_node(
        &self,
        snapshot: &Snapshot,
        name: &str,
    ) -> Result<Option<(NodeStatus, NodeHistory)>> {
        let listed = self.node(snapshot, name);
        if listed.is_some() || snapshot.retired.contains(name) || !self.replica.knows(name) {
            return Ok(listed);
        }
        let state =
            NodeState::saved(&*self.store, name)?.caught_up(&*self.store, name)?.health_state;
        let mut status = self.status(snapshot, name, &state);
        // One that is newer than the snapshot is not listed yet either.
        if !self.replica.view().changed.contains(name) {
            state.mark_gone(&mut status, snapshot.now());
        }
        Ok(Some((state.with_gpus(status), state.history())))
    }

    pub(crate) fn nodes_with_history(
        &self,
        snapshot: &Snapshot,
    ) -> impl Iterator<Item = (NodeStatus, NodeHistory)> {
        snapshot.health_states.keys().filter_map(|name| self.node(snapshot, name))
    }

    fn status(&self, snapshot: &Snapshot, name: &str, health_state: &HealthState) -> NodeStatus {
        let contact = self.agents.contact(name);
        let now = if contact.is_some() { Timestamp::now() } else { snapshot.now() };
        snapshot.context.assess(name, health_state, snapshot.analysis.findings(), contact, now)
    }

    /// The finding with each node's runs around the change, for plots.
    pub(crate) fn with_readings(&self, snapshot: &Snapshot, finding: &Finding) -> Finding {
        snapshot.analysis.with_readings(finding, |node| self.replica.summary(node))
    }
}
