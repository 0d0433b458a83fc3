//! Keeps the nodes' states in step with the store: record by record while little has been written,
//! and otherwise by noting which nodes must catch up. Checkpoints make that quick after a restart.

use std::{
    ops::ControlFlow,
    sync::{Arc, Mutex, MutexGuard},
};

use gpuvitals_analysis::{Footprint, NodeSummary, Pins};
use gpuvitals_model::Record;
use jiff::Timestamp;

use super::{node::NodeState, view::View};
use crate::{
    lock,
    store::{Horizon, Position, Result, Store, StoreError},
};

/// Ingest waits while they are read.
const MOST_RECORDS_TO_READ: u64 = 8192;
/// Checkpoints in one commit: few enough that ingest hardly waits.
const CHECKPOINTS_AT_ONCE: usize = 64;

pub(crate) struct Replica {
    store: Arc<dyn Store>,
    view: Mutex<View>,
    /// Held while the view takes in a commit. In their order, they need not be read back.
    following: Mutex<()>,
}

/// None of these blocks for long.
impl Replica {
    pub(super) fn view(&self) -> MutexGuard<'_, View> {
        lock(&self.view)
    }

    /// Also of a node that is long gone.
    pub(crate) fn knows(&self, node: &str) -> bool {
        self.view().knows(node)
    }

    pub(crate) fn holds(&self, node: &str) -> bool {
        self.view().state(node).is_some()
    }

    pub(crate) fn introduce(&self, node: &str) {
        self.view().introduce(node);
    }

    pub(crate) fn newest_record(&self, node: &str) -> Option<Timestamp> {
        self.view().state(node)?.health_state.newest()
    }

    /// Let go of it soon: meanwhile ingest must copy it to change it.
    pub(crate) fn summary(&self, node: &str) -> Option<Arc<NodeSummary>> {
        Some(Arc::clone(&self.view().state(node)?.summary))
    }

    pub(crate) fn footprint(&self, node: &str) -> Footprint {
        self.summary(node).as_deref().map(Footprint::from).unwrap_or_default()
    }

    /// Whether its node's records of that time have been pruned.
    pub(crate) fn is_too_old(&self, record: &Record) -> bool {
        let horizon = self.view().nodes.get(&record.node).and_then(|node| node.horizon);
        horizon.is_some_and(|horizon| record.time.as_second() <= horizon.second)
    }

    pub(super) fn set_horizon(&self, node: &str, horizon: Option<Horizon>) {
        self.view().nodes.get_mut(node).into_iter().for_each(|node| node.horizon = horizon);
    }

    fn position(&self) -> Position {
        self.view().position
    }
}

impl Replica {
    pub(super) fn empty(store: Arc<dyn Store>) -> Self {
        Self { store, view: View::default().into(), following: Mutex::default() }
    }

    pub(super) fn of(store: Arc<dyn Store>) -> Result<Self> {
        let mut view = View::default();
        store.changes(Position::START)?.iter().for_each(|change| view.note(change));
        let replica = Self { view: view.into(), ..Self::empty(store) };
        replica.reload_horizons().map(|()| replica)
    }

    /// Learns how far another collector has pruned.
    pub(crate) fn reload_horizons(&self) -> Result<()> {
        let horizons = self.store.upkeep().horizons()?;
        horizons.into_iter().for_each(|(node, horizon)| self.set_horizon(&node, Some(horizon)));
        Ok(())
    }

    /// Takes in a commit of this process.
    pub(super) fn take(&self, stored: &[(Position, &Record)]) -> Result<()> {
        let following = lock(&self.following);
        if let Some((first, _)) = stored.first() {
            self.follow_through(first.previous(), &following)?;
        }
        stored.iter().for_each(|&(position, record)| self.view().take(position, record));
        let is_in_step = stored.last().is_some_and(|(last, _)| *last <= self.position());
        drop(following);
        if is_in_step { Ok(()) } else { self.follow() }
    }

    /// Looks for what other processes have written.
    pub(super) fn follow(&self) -> Result<()> {
        let head = self.store.head()?;
        if head <= self.position() {
            return Ok(());
        }
        self.follow_through(head, &lock(&self.following))
    }

    fn follow_through(&self, last: Position, _: &MutexGuard<'_, ()>) -> Result<()> {
        let after = self.position();
        if (1..=MOST_RECORDS_TO_READ).contains(&last.since(after)) {
            self.store.feed(after, last, &mut |position, packed| match packed.unpack() {
                Ok(record) if position == self.position().next() => {
                    self.view().take(position, &record);
                    ControlFlow::Continue(())
                }
                _ => ControlFlow::Break(()),
            })?;
        }
        let after = self.position();
        if after < last {
            let changes = self.store.changes(after)?;
            let mut view = self.view();
            changes.iter().for_each(|change| view.note(change));
        }
        Ok(())
    }

    /// A store that has lost commits gives their positions out again, and the view would skip them.
    pub(crate) fn ensure_nothing_was_lost(&self) -> Result<()> {
        let seen = self.position();
        if self.store.head()? < seen { Err(StoreError::WentBack) } else { Ok(()) }
    }

    /// Has every node read again, even those that are long gone.
    pub(super) fn note_all(&self) -> Result<()> {
        let _following = lock(&self.following);
        let changes = self.store.changes(Position::START)?;
        let mut view = self.view();
        changes.iter().for_each(|change| view.note(change));
        let names = Vec::from_iter(view.nodes.keys().cloned());
        view.changed.extend(names);
        drop(view);
        self.reload_horizons()
    }

    /// Reads a node that is not in memory, since it is about to report.
    pub(crate) fn wake(&self, name: &str) -> Result<()> {
        self.introduce(name);
        self.set_horizon(name, self.store.upkeep().horizon(name)?);
        self.caught_up(name).map(drop)
    }

    /// The node's state with all its records. Ingest goes on meanwhile.
    pub(super) fn caught_up(&self, name: &str) -> Result<NodeState> {
        let known = self
            .view()
            .nodes
            .get(name)
            .and_then(|node| Some((node.state.clone()?, node.is_behind())));
        let state = match known {
            Some((state, false)) => return Ok(state),
            Some((state, true)) => state,
            None => NodeState::saved(&*self.store, name)?,
        };
        let (through, runs) = (state.through, state.health_state.runs());
        let newest = self.view().nodes.get(name).map_or(Position::START, |node| node.newest);
        let mut state = state.caught_up(&*self.store, name)?;
        // Its last record may have been lost to damage, and must not be waited for.
        state.through = state.through.max(newest);
        let unsaved =
            state.health_state.runs().saturating_sub(runs).max((state.through > through).into());
        self.view().restore(name, state.clone(), unsaved);
        Ok(state)
    }

    /// The node's state with these pins and no others.
    pub(super) fn pinned(&self, name: &str, pins: &Pins) -> Result<NodeState> {
        self.caught_up(name)?;
        let mut view = self.view();
        if let Some(state) = view.nodes.get_mut(name).and_then(|node| node.state.as_mut())
            && state.pin_only(pins).is_ok()
        {
            let state = state.clone();
            view.mark_unsaved(name);
            return Ok(state);
        }
        drop(view);
        let mut state = NodeState::rebuilt(&*self.store, name, pins)?;
        _ = state.pin_only(pins);
        self.view().restore(name, state.clone(), 1);
        Ok(state)
    }

    /// Drops these nodes from memory. `saves` first gives a checkpoint to those that lack one.
    pub(super) fn evict(&self, nodes: &[Arc<str>], saves: bool) -> Result<()> {
        for nodes in nodes.chunks(16 * CHECKPOINTS_AT_ONCE) {
            let unsaved = nodes.iter().filter_map(|node| Some((node, self.view().evict(node)?)));
            let encode =
                |(node, state): (&Arc<str>, NodeState)| Some((node.to_string(), state.encode()?));
            let checkpoints = Vec::from_iter(unsaved.filter(|_| saves).filter_map(encode));
            if !checkpoints.is_empty() {
                self.store.save_checkpoints(NodeState::FORMAT, &checkpoints)?;
            }
        }
        Ok(())
    }

    /// Saves checkpoints, until a restart would read no more than `tolerated` records again.
    pub(crate) fn save_checkpoints(&self, tolerated: u64) -> Result<()> {
        let due = self.view().due(tolerated);
        for nodes in due.chunks(CHECKPOINTS_AT_ONCE) {
            let (mut checkpoints, mut spared) = (Vec::new(), Vec::new());
            for node in nodes {
                let Some((state, records)) = self.view().unsaved(node) else { continue };
                checkpoints.extend(state.encode().map(|bytes| (node.clone(), bytes)));
                spared.push((node, records));
            }
            self.store.save_checkpoints(NodeState::FORMAT, &checkpoints)?;
            let mut view = self.view();
            spared.into_iter().for_each(|(node, records)| view.mark_saved(node, records));
        }
        Ok(())
    }
}
