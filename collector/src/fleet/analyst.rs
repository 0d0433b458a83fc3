//! Hands the nodes that have changed to the analysis, and makes a snapshot of its answer.

use std::{
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use gpuvitals_analysis::{Analyzer, Overlay, Pins};
use jiff::Timestamp;
use rayon::prelude::*;

use super::{Fleet, Result, Snapshot, node::NodeState};
use crate::{health::FleetContext, lock, store::Position};

/// The clock alone can change findings, as when a node goes silent.
const SHELF_LIFE: Duration = Duration::from_secs(30);
/// What a query may be kept waiting while records pour in.
const QUERY_BUDGET: Duration = Duration::from_millis(25);
const GLANCES: u32 = 10;
/// The agents of a fleet of this many nodes are never all quiet.
const LARGE_FLEET: usize = 1000;
/// Nodes are read this many at a time, so that those which are long gone never fill the memory.
const NODES_AT_ONCE: usize = 1024;
/// Pinning a node takes in its newest records too, which can call for other pins.
const PINNING_ROUNDS: usize = 3;

#[derive(Default)]
pub(super) struct Analyst {
    analyzer: Mutex<Analyzer>,
    latest: Mutex<Option<Arc<Snapshot>>>,
    /// The last removal of records that the analyzer has begun again after.
    rewrite: Mutex<Position>,
}

impl Analyst {
    /// The pins that the node's summary must keep.
    pub(super) fn pins(&self, node: &str) -> Pins {
        lock(&self.analyzer).pins(node)
    }
}

impl Fleet {
    /// A snapshot with everything that was stored before the call. The exception is a large fleet
    /// whose records keep coming: it gives the latest analysis, without waiting for the next.
    pub(crate) fn snapshot(&self) -> Result<Arc<Snapshot>> {
        self.lease.check()?;
        let Some(latest) = self.latest() else { return self.refresh() };
        let is_large = self.replica.view().nodes.len() >= LARGE_FLEET;
        // A collector's own analysis follows the store closely, unless the store has failed.
        let may_lag =
            (is_large || latest.cost > QUERY_BUDGET) && latest.begun.elapsed() < 2 * SHELF_LIFE;
        let is_taking_in = || Arc::strong_count(&self.arrivals) > 1;
        if may_lag && (is_taking_in() || (is_large && self.agents.any_connected())) {
            return Ok(latest);
        }
        self.replica.follow()?;
        if self.is_current(&latest)? {
            return Ok(latest);
        }
        let edition = self.replica.view().edition;
        for _ in (0..GLANCES).filter(|_| may_lag) {
            thread::sleep(QUERY_BUDGET / GLANCES);
            if is_taking_in() || self.replica.view().edition != edition {
                return Ok(self.latest().unwrap_or(latest));
            }
        }
        self.refresh()
    }

    /// A snapshot with everything that was stored before the call, however long that takes.
    pub fn refresh(&self) -> Result<Arc<Snapshot>> {
        self.lease.check()?;
        let called = Instant::now();
        let mut analyzer = lock(&self.analyst.analyzer);
        let begun = Instant::now();
        self.replica.follow()?;
        if let Some(latest) = self.latest()
            && (latest.begun > called || self.is_current(&latest)?)
        {
            return Ok(latest);
        }
        // The analyzer keeps evidence that it has once been given.
        let rewrite = self.store.last_rewrite(None)?;
        if rewrite != *lock(&self.analyst.rewrite) {
            self.replica.note_all()?;
            (*analyzer, *lock(&self.analyst.rewrite)) = (Analyzer::default(), rewrite);
        }
        // Read before the nodes catch up, so that whatever they miss makes this snapshot stale.
        let editions = self.editions();
        let (acknowledgements, retired) =
            (self.store.acknowledgements()?, self.store.upkeep().retired()?);
        let silences = self
            .silences_since(self.latest().map(|it| Arc::clone(&it.silences)).unwrap_or_default())?;
        let clock = Timestamp::now();
        self.agents.disown_future(clock);
        let contacts = self.agents.contacts();
        let contact = |node: &str| contacts.get(node).copied();
        let gpu_label = |node: &str, uuid: &str| {
            let place = self.replica.view().state(node).map(|it| it.health_state.place_of(uuid));
            let (index, address) = place.unwrap_or_default();
            gpuvitals_model::text::gpu_label(uuid, index, address.as_deref())
        };
        let overlay = Overlay {
            gpu_label: &gpu_label,
            now: clock,
            contact: &contact,
            retired: &retired,
            acknowledgements: &acknowledgements,
        };
        self.update(&mut analyzer, overlay)?;

        let newest = self.replica.view().newest_record();
        let history_ends = if self.store.is_live()? { None } else { newest };
        let overlay = Overlay { now: history_ends.unwrap_or(clock), ..overlay };
        self.expire(&mut analyzer, overlay)?;
        let analysis = analyzer.analyse(overlay);
        let view = self.replica.view();
        let health_state =
            |node: &str| Some((node.to_owned(), Arc::clone(&view.state(node)?.health_state)));
        let health_states =
            std::collections::BTreeMap::from_iter(analysis.nodes().filter_map(health_state));
        drop(view);
        let context =
            FleetContext::of(analysis.findings(), health_states.values().map(Arc::as_ref));
        let snapshot = Arc::new(Snapshot {
            analysis,
            history_ends,
            health_states,
            context,
            acknowledgements,
            retired,
            silences,
            outliers: Default::default(),
            editions,
            begun,
            cost: begun.elapsed(),
        });
        *lock(&self.analyst.latest) = Some(Arc::clone(&snapshot));
        Ok(snapshot)
    }

    /// Gives the analyzer the nodes that have changed, and then the controls that it asks for.
    fn update(&self, analyzer: &mut Analyzer, overlay: Overlay<'_>) -> Result<()> {
        let mut changed = self.replica.view().take_changed();
        // The latest first, so that it is known from the start which are long gone.
        while !changed.is_empty() {
            let first = changed.len().saturating_sub(NODES_AT_ONCE);
            let read = changed[first..].par_iter().map(|node| {
                let state = self.replica.caught_up(node)?;
                Ok((!self.forget_if_emptied(node, &state)?).then(|| state.summary.profile(node)))
            });
            let updated = read.collect::<Result<Vec<_>>>().and_then(|profiles| {
                profiles.into_iter().flatten().for_each(|profile| analyzer.update(profile));
                if first > 0 && self.latest().is_none() {
                    self.expire(analyzer, overlay)
                } else {
                    Ok(())
                }
            });
            if updated.is_err() {
                self.replica.view().changed.extend(changed);
                return updated;
            }
            changed.truncate(first);
        }
        for _ in 0..PINNING_ROUNDS {
            let missing = analyzer.missing_pins();
            let pin = |(node, pins): &(Arc<str>, Pins)| {
                self.replica.pinned(node, pins).map(|it| it.summary.profile(node))
            };
            let pinned = missing.par_iter().map(pin).collect::<std::result::Result<Vec<_>, _>>();
            let retry = |_: &_| {
                self.replica.view().changed.extend(missing.iter().map(|(node, _)| node.to_string()))
            };
            pinned.inspect_err(retry)?.into_iter().for_each(|profile| analyzer.update(profile));
        }
        Ok(())
    }

    /// A node that only an import had brought goes when that is undone.
    fn forget_if_emptied(&self, node: &str, state: &NodeState) -> Result<bool> {
        let is_emptied = state.health_state.newest().is_none()
            && self.agents.contact(node).is_none()
            && self.store.last_rewrite(Some(node))? > Position::START;
        if is_emptied {
            self.replica.view().forget(node);
        }
        Ok(is_emptied)
    }

    fn expire(&self, analyzer: &mut Analyzer, overlay: Overlay<'_>) -> Result<()> {
        let gone = analyzer.expire(overlay);
        self.agents.forget(&gone);
        Ok(self.replica.evict(&gone, self.is_writer && self.lease.leads())?)
    }

    /// The last snapshot, however old. It never waits for an analysis.
    pub(crate) fn latest(&self) -> Option<Arc<Snapshot>> {
        lock(&self.analyst.latest).clone()
    }

    fn editions(&self) -> (u64, u64) {
        let of_records = self.replica.view().edition;
        (of_records, self.agents.edition())
    }

    fn is_current(&self, snapshot: &Snapshot) -> Result<bool> {
        Ok(snapshot.editions == self.editions()
            && snapshot.begun.elapsed() < SHELF_LIFE
            && snapshot.acknowledgements == self.store.acknowledgements()?
            && Arc::ptr_eq(
                &snapshot.silences,
                &self.silences_since(Arc::clone(&snapshot.silences))?,
            )
            && snapshot.retired == self.store.upkeep().retired()?)
    }
}
