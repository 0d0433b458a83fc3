//! All that is kept in memory of one node, and how it catches up with the store.

use std::{ops::ControlFlow, sync::Arc};

use gpuvitals_analysis::{Late, NodeSummary, Pins, SummaryFormat4};
use gpuvitals_model::{Body, Record, RecordId};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    health::HealthState,
    store::{Horizon, Position, Result, Store, StoreError},
};

/// Follows from the node's records up to `through`, whatever order they arrived in. Clones share
/// their parts until one of them changes, so readers need hold no lock.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct NodeState {
    pub(super) through: Position,
    latest_run: Option<(Timestamp, RecordId)>,
    pub(super) health_state: Arc<HealthState>,
    pub(super) summary: Arc<NodeSummary>,
}

/// The state as release a5fd227 stored it.
#[derive(Deserialize)]
struct StateFormat4 {
    through: Position,
    latest_run: Option<(Timestamp, RecordId)>,
    health_state: HealthState<()>,
    summary: SummaryFormat4,
}

impl NodeState {
    pub(super) const FORMAT_4: u32 = 2 << 16 | SummaryFormat4::FORMAT;
    /// Digests hold states too, so a new format needs a way to read the last.
    pub(super) const FORMAT: u32 = HealthState::FORMAT << 16 | NodeSummary::FORMAT;

    /// A late record changes nothing. A run that an import has added to counts as late.
    pub(super) fn observe(
        &mut self,
        position: Position,
        record: &Record,
    ) -> std::result::Result<(), Late> {
        let place = matches!(record.body, Body::Run(_)).then_some((record.time, record.id));
        if place.is_some() && place <= self.latest_run {
            return Err(Late);
        }
        Arc::make_mut(&mut self.summary).observe(record)?;
        Arc::make_mut(&mut self.health_state).observe(record);
        self.latest_run = self.latest_run.max(place);
        self.through = self.through.max(position);
        Ok(())
    }

    pub(super) fn pin_only(&mut self, pins: &Pins) -> std::result::Result<(), Late> {
        let summary = Arc::make_mut(&mut self.summary);
        summary.unpin_all_but(pins);
        summary.pin(pins)
    }

    pub(super) fn encode(&self) -> Option<Vec<u8>> {
        postcard::to_stdvec(self).inspect_err(|error| tracing::error!("checkpoint: {error}")).ok()
    }

    /// The node's checkpoint, or a fresh start where there is none that can be read.
    pub(super) fn saved(store: &dyn Store, node: &str) -> Result<Self> {
        let bytes = store.checkpoint(node, Self::FORMAT)?;
        Ok(bytes.and_then(|bytes| postcard::from_bytes(&bytes).ok()).unwrap_or_default())
    }

    /// The state after the node's pruned records, or a fresh start if none were. It has the pins.
    pub(super) fn digested(
        store: &dyn Store,
        node: &str,
        pins: &Pins,
    ) -> Result<(Self, Option<Horizon>)> {
        let digest = store.upkeep().digest(node)?;
        let state = match &digest {
            None => Some(Self::default()),
            Some(digest) if digest.format == Self::FORMAT => {
                postcard::from_bytes(&digest.body).ok()
            }
            Some(digest) if digest.format == Self::FORMAT_4 => {
                postcard::from_bytes(&digest.body).ok().map(|old| {
                    let StateFormat4 { through, latest_run, health_state, summary } = old;
                    Self {
                        through,
                        latest_run,
                        health_state: Arc::new(health_state.migrate()),
                        summary: summary.migrate(pins).into(),
                    }
                })
            }
            Some(_) => None,
        };
        let mut state = state.ok_or_else(|| StoreError::UnreadableDigest(node.to_owned()))?;
        Arc::make_mut(&mut state.summary).pin_as_far_as_possible(pins);
        Ok((state, digest.map(|digest| digest.horizon)))
    }

    /// Takes in what the store has of the node since. When some of that is late it starts again:
    /// from the checkpoint if that is early enough, and otherwise from the digest.
    pub(super) fn caught_up(self, store: &dyn Store, node: &str) -> Result<Self> {
        let pins = self.summary.pins();
        if let Some(state) = self.continued(store, node)? {
            return Ok(state);
        }
        if let Some(state) = Self::saved(store, node)?.continued(store, node)? {
            return Ok(state);
        }
        Self::rebuilt(store, node, &pins)
    }

    pub(super) fn rebuilt(store: &dyn Store, node: &str, pins: &Pins) -> Result<Self> {
        loop {
            let rewrite = store.last_rewrite(Some(node))?;
            let (digested, horizon) = Self::digested(store, node, pins)?;
            // In the store's own order nothing is late.
            let mut state = digested.extended(store, node, Position::START)?.unwrap_or_default();
            state.through = state.through.max(rewrite);
            if store.upkeep().horizon(node)? == horizon
                && store.last_rewrite(Some(node))? == rewrite
            {
                return Ok(state);
            }
        }
    }

    /// None if a record is late, if one was pruned before this state had it, or if one was removed.
    fn continued(self, store: &dyn Store, node: &str) -> Result<Option<Self>> {
        let after = self.through;
        let state = self.extended(store, node, after)?;
        // Asked last, since pruning may go on meanwhile.
        let horizon = store.upkeep().horizon(node)?;
        let is_void = store.last_rewrite(Some(node))? > after;
        Ok(state.filter(|_| !is_void && horizon.is_none_or(|horizon| horizon.position <= after)))
    }

    fn extended(mut self, store: &dyn Store, node: &str, after: Position) -> Result<Option<Self>> {
        let mut late = false;
        store.history(node, after, &mut |position, packed| {
            match packed.unpack() {
                Ok(record) => late = self.observe(position, &record).is_err(),
                Err(_) => {
                    let id = packed.record_id().map(|id| id.to_string()).unwrap_or_default();
                    tracing::error!(node, "record {id} is damaged, and was left out");
                    self.through = self.through.max(position);
                }
            }
            if late { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        })?;
        Ok((!late).then_some(self))
    }
}
