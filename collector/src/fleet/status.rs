//! Each node's health, from a snapshot and from what its agent has said since.

use std::{cmp::Reverse, collections::BTreeMap, ops::ControlFlow, sync::Arc};

use gpuvitals_model::{
    Record,
    finding::{Finding, model_matches},
    health::Health,
    history::{Outlier, OutlierQuery},
    node::{NodeHistory, NodeStatus},
};
use jiff::Timestamp;

use super::{Fleet, FleetError, Result, Snapshot, node::NodeState};
use crate::{health::HealthState, store::Position};

impl Fleet {
    /// The health of every node in service, in order of name. Whether an agent is connected is
    /// always up to date.
    pub(crate) fn nodes(&self, snapshot: &Snapshot) -> impl Iterator<Item = NodeStatus> {
        let nodes = snapshot.health_states.iter();
        nodes.map(|(name, health_state)| {
            health_state.with_gpus(self.status(snapshot, name, health_state))
        })
    }

    /// The same with GPUs only where a reason names one, which takes half the time.
    pub(crate) fn nodes_in_brief(&self, snapshot: &Snapshot) -> impl Iterator<Item = NodeStatus> {
        snapshot
            .health_states
            .iter()
            .map(|(name, health_state)| self.status(snapshot, name, health_state))
    }

    /// The worst nodes, and how many of the others have each health.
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
        let worst = worst.iter().map(|(_, name, state)| self.status(snapshot, name, state));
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
        let silence = snapshot.silences.of(name);
        let status = NodeStatus {
            silenced_until: silence.and_then(|it| it.until),
            silence_note: silence.map(|it| format!("{} ({})", it.note, it.author)),
            ..snapshot.context.assess(
                name,
                health_state,
                snapshot.analysis.findings(),
                contact,
                now,
            )
        };
        // To tell of a GPU takes its index and address.
        let names_a_gpu = status.reasons.iter().any(|reason| reason.gpu.is_some());
        if names_a_gpu { health_state.with_gpus(status) } else { status }
    }

    /// Worst first. A model or case that matches nothing is an error, and not a fleet without laggards.
    pub(crate) fn outliers(
        &self,
        snapshot: &Snapshot,
        query: &OutlierQuery,
    ) -> Result<Arc<[Outlier]>> {
        let find = || {
            let mut all = snapshot.analysis.outliers(query, &|node| self.replica.summary(node));
            for it in &mut all {
                let place = snapshot.health_state(&it.node).map(|state| state.place_of(&it.gpu));
                (it.index, it.pci_address) = place.unwrap_or_default();
            }
            Arc::<[_]>::from(all)
        };
        let mut models = snapshot.health_states.values().flat_map(|state| state.models());
        match (&query.gpu_model, &query.case) {
            (None, None) => Ok(Arc::clone(snapshot.outliers.get_or_init(find))),
            (Some(part), _) if !models.any(|model| model_matches(model, part)) => {
                Err(FleetError::not_found("no GPU model", part))
            }
            (_, case) => match (find(), case) {
                (all, Some(case)) if all.is_empty() => Err(FleetError::NotFound(format!(
                    "no two GPUs of one model have timed {:.200}",
                    &**case
                ))),
                (all, _) => Ok(all),
            },
        }
    }

    /// The last position that was given out.
    pub(crate) fn head(&self) -> Result<Position> {
        Ok(self.store.head()?)
    }

    /// The node's records that were committed after `after`, in order of time.
    pub(crate) fn each_record(
        &self,
        node: &str,
        after: Position,
        mut visit: impl FnMut(Record),
    ) -> Result<()> {
        Ok(self.store.history(node, after, &mut |_, packed| {
            packed.unpack().into_iter().for_each(&mut visit);
            ControlFlow::Continue(())
        })?)
    }

    /// What the node's pruned records said of it, and the time up to which they are gone.
    pub(crate) fn pruned_health(&self, node: &str) -> Result<(HealthState, Option<Timestamp>)> {
        let (state, horizon) = NodeState::digested(&*self.store, node, &Default::default())?;
        let until = horizon.and_then(|it| Timestamp::from_second(it.second).ok());
        Ok((Arc::unwrap_or_clone(state.health_state), until))
    }

    /// The finding with each node's runs around the change, for plots.
    pub(crate) fn with_readings(&self, snapshot: &Snapshot, finding: &Finding) -> Finding {
        snapshot.analysis.with_readings(finding, |node| self.replica.summary(node))
    }
}
