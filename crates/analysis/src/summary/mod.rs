//! Folds one node's records into a [`NodeSummary`], which has a track for each stack and GPU model.
//!
//! A track keeps its last 20 runs. Of older ones it keeps only cuts: one for each epoch, and one
//! for each [pin](Pins), a moment at which the node is a control for other nodes' upgrade. A cut
//! follows from the node's records alone, so it is the same whenever it is made.

mod burn_ins;
mod epoch;
mod footprint;
mod format_4;
mod gpu_set;
mod gpus;
mod profile;
mod results;
mod series;
mod siblings;
mod track;
mod trouble;
mod versions;
mod windows;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use gpuvitals_model::{
    Body, CaseName, EventKind, Origin, Record, RecordId, Run, Versions, component, health::Concern,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use self::{burn_ins::BurnIns, track::Track};
pub(crate) use self::{
    epoch::{
        CaseCut, Check, CheckKind, Cohort, Column, Counts, Cut, Digest, Epoch, Failures, Metric,
    },
    gpu_set::GpuSet,
    profile::{Current, Unit, first_difference},
    siblings::{APART, DEVIATIONS},
    trouble::{Fault, Relapses, Trouble, keeps_returning},
    windows::{EARLY_RUNS, LATEST_RUNS, Level, Windows},
};
pub use self::{
    footprint::{Dimension, Footprint},
    format_4::SummaryFormat4,
    profile::Profile,
};
use crate::{
    clock::{HOUR, Tick, tick},
    stats::median,
    version::{Name, VersionSet},
};

/// Orders records, even those of one instant.
type RecordKey = (Timestamp, RecordId);

/// As in Xid 79.
pub(crate) type EventCode = (EventKind, u32);

/// About 25 KiB for 8 GPUs and 60 cases, so store it now and then, not with each record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeSummary {
    rack: Option<(RecordKey, String)>,
    has_agent: bool,
    is_simulated: bool,
    last_record: Tick,
    /// The node-wide versions in the latest record that was not a run.
    announced: Option<(RecordKey, VersionSet)>,
    /// Whether the latest health report says that the agent has stopped, and that it is short-lived.
    notices: Option<(RecordKey, (bool, bool))>,
    latest_runs: BTreeMap<String, RecordKey>,
    /// In order of appearance.
    tracks: Vec<Track>,
    /// Each has its cut once that is final.
    pins: BTreeMap<(Cohort, Tick), Option<Arc<Cut>>>,
    events: BTreeMap<EventCode, Arc<Vec<Sighting>>>,
    burn_ins: BurnIns,
}

/// The first and last time in one hour that a node logged a code on these versions.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sighting {
    pub first: Tick,
    pub last: Tick,
    pub versions: VersionSet,
}

/// The moments at which a node's tracks must keep a cut.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pins(pub(crate) BTreeSet<(Cohort, Tick)>);

/// The summary has moved past that time. Build it again from the node's records in order of
/// `(time, id)`, starting from the summary of any that were pruned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the summary has taken in newer runs")]
pub struct Late;

/// Where a run belongs in its track.
struct Moment<'a> {
    time: Tick,
    epoch_start: Tick,
    /// The run left a component out.
    versions_in_doubt: bool,
    /// The versions that varying components changed to in this run.
    arrived: &'a [(String, String)],
    /// For cases: the GPUs that have been swapped out.
    removed: GpuSet,
}

impl NodeSummary {
    /// Changes whenever stored summaries can no longer be read.
    pub const FORMAT: u32 = 6;

    /// Takes in one record. Each stack's runs must come in order of `(time, id)`, and a late one
    /// changes nothing. Other records may come in any order, and any may come again.
    pub fn observe(&mut self, record: &Record) -> Result<(), Late> {
        let (key, time) = ((record.time, record.id), tick(record.time));
        match &record.body {
            Body::Run(run) => match self.latest_runs.get(&run.stack) {
                Some(latest) if key < *latest => return Err(Late),
                Some(latest) if key == *latest => return Ok(()),
                _ => {
                    self.latest_runs.insert(run.stack.clone(), key);
                    self.observe_run(run, time, record.origin);
                    self.burn_ins.observe(run, time);
                }
            },
            Body::Event(event) => {
                let versions = node_wide(&event.versions);
                self.add_sighting((event.kind, event.code), time, &versions);
                keep_latest(&mut self.announced, key, versions);
            }
            Body::Health(report) => {
                let says = |code| report.concerns.iter().any(|concern| concern.code == code);
                let notices = (says(Concern::AGENT_STOPPED), says(Concern::SHORT_LIVED));
                keep_latest(&mut self.notices, key, notices);
                keep_latest(&mut self.announced, key, node_wide(&report.versions));
            }
        }
        if let Some(rack) = record.rack.as_ref().filter(|rack| !rack.is_empty()) {
            keep_latest(&mut self.rack, key, rack.clone());
        }
        self.has_agent |= matches!(record.origin, Origin::Agent | Origin::Simulated);
        self.is_simulated |= record.origin == Origin::Simulated;
        self.last_record = self.last_record.max(time);
        Ok(())
    }

    pub fn pins(&self) -> Pins {
        Pins(self.pins.keys().cloned().collect())
    }

    /// Adds the pins, except any that are late.
    pub fn pin(&mut self, pins: &Pins) -> Result<(), Late> {
        let mut result = Ok(());
        for pin @ (cohort, time) in &pins.0 {
            if !self.pins.contains_key(pin) {
                match self.track(cohort).map(|track| track.cut_at(*time)) {
                    Some(None) => result = Err(Late),
                    Some(Some((cut, true))) => _ = self.pins.insert(pin.clone(), Some(cut.into())),
                    _ => _ = self.pins.insert(pin.clone(), None),
                }
            }
        }
        result
    }

    /// For the summary of pruned records. A pin that is late gets an empty cut.
    pub fn pin_as_far_as_possible(&mut self, pins: &Pins) {
        _ = self.pin(pins);
        for pin in &pins.0 {
            self.pins.entry(pin.clone()).or_insert_with(|| Some(Arc::default()));
        }
    }

    pub fn unpin_all_but(&mut self, pins: &Pins) {
        self.pins.retain(|pin, _| pins.0.contains(pin));
    }

    /// The time and value of each of a case's latest runs.
    pub(crate) fn readings(
        &self,
        cohort: &Cohort,
        check: &Check,
        metric: Metric,
    ) -> Vec<(Tick, f32)> {
        let series = self.track(cohort).and_then(|track| {
            Some(&track.series[track.columns.iter().position(|column| column.check == *check)?])
        });
        series.into_iter().flat_map(|series| series.readings(metric)).collect()
    }

    /// For each case that has been timed on the present versions, the logarithm of what its last three
    /// runs cost each GPU that is still fitted.
    pub(crate) fn gpu_costs(
        &self,
        cohort: &Cohort,
    ) -> impl Iterator<Item = (&CaseName, impl Iterator<Item = (&str, f32)>)> {
        self.track(cohort).into_iter().flat_map(|track| {
            let fitted = track.gpus.fitted();
            track.columns.iter().zip(&track.series).filter_map(move |(column, series)| {
                let own =
                    series.readings(Metric::Time).rev().take_while(|it| it.0 >= track.open.start);
                let level = median(own.take(EARLY_RUNS).map(|(_, value)| value))?;
                let gpus = series.siblings.distances().filter(move |&(slot, _)| fitted.holds(slot));
                let cost = move |(slot, distance): (usize, f32)| {
                    (&*track.gpus.slots[slot].uuid, level + distance)
                };
                Some((column.check.case()?, gpus.map(cost)))
            })
        })
    }

    fn track(&self, cohort: &Cohort) -> Option<&Track> {
        self.tracks.iter().find(|track| track.cohort == *cohort)
    }

    fn add_sighting(&mut self, code: EventCode, time: Tick, versions: &VersionSet) {
        let sightings = Arc::make_mut(self.events.entry(code).or_default());
        let key = (time / HOUR, versions);
        match sightings.binary_search_by(|it| (it.first / HOUR, &it.versions).cmp(&key)) {
            Ok(at) => {
                let Sighting { first, last, .. } = &mut sightings[at];
                (*first, *last) = (time.min(*first), time.max(*last));
            }
            Err(at) => sightings
                .insert(at, Sighting { first: time, last: time, versions: versions.clone() }),
        }
    }

    /// An empty model is not known, so it is the one that the GPU had, or else the node's only one.
    fn with_known_models<'r>(&self, run: &'r Run) -> Cow<'r, Run> {
        let is_known = |it: &&Track| *it.cohort.stack == run.stack && !it.cohort.model.is_empty();
        let known = || self.tracks.iter().filter(is_known);
        let mut filled = Cow::Borrowed(run);
        for (at, gpu) in run.gpus.iter().enumerate().filter(|(_, gpu)| gpu.model.is_empty()) {
            let own = known().find(|track| track.gpus.slots.iter().any(|it| it.uuid == gpu.uuid));
            if let Some(track) = own.or_else(|| known().next().filter(|_| known().count() == 1)) {
                filled.to_mut().gpus[at].model.clone_from(&track.cohort.model);
            }
        }
        filled
    }

    fn observe_run(&mut self, run: &Run, time: Tick, origin: Origin) {
        let run = &*self.with_known_models(run);
        let is_own = |track: &Track| *track.cohort.stack == run.stack;
        let mut models = BTreeSet::from_iter(run.gpus.iter().map(|gpu| gpu.model.clone()));
        if models.is_empty() {
            // A node that has lost its driver can no longer name its GPUs.
            models.extend(
                self.tracks.iter().filter(|it| is_own(it)).map(|it| it.cohort.model.to_string()),
            );
        }
        if models.is_empty() {
            models.insert(String::new());
        }
        for model in models {
            // A node that began without a driver names its GPUs at last, and what was amiss can heal.
            let is_unnamed = |track: &Track| track.cohort.model.is_empty() && !track.has_cases();
            let find = |it: &Track| is_own(it) && (*it.cohort.model == model || is_unnamed(it));
            let at = self.tracks.iter().position(find).unwrap_or_else(|| {
                self.tracks.reserve_exact(1);
                self.tracks.push(Track::new(Cohort {
                    stack: Name::from_ref(&run.stack),
                    ..Cohort::default()
                }));
                self.tracks.len() - 1
            });
            if *self.tracks[at].cohort.model != model {
                self.tracks[at].cohort.model = model.into();
            }
            self.observe_on_track(at, run, time, origin);
        }
    }

    fn observe_on_track(&mut self, at: usize, run: &Run, time: Tick, origin: Origin) {
        let track = &mut self.tracks[at];
        track.observe(run, time, origin);
        let Some(&(oldest, _)) = track.runs.first() else { return };
        let recent = (track.cohort.clone(), oldest)..=(track.cohort.clone(), track.open.end);
        for ((_, time), cut) in self.pins.range_mut(recent) {
            if cut.is_none() && track.is_final(*time) {
                *cut = track.cut_at(*time).map(|(cut, _)| Arc::new(cut));
            }
        }
    }
}

/// An event may carry the libraries of any one stack.
fn node_wide(versions: &Versions) -> VersionSet {
    let mut versions = versions.clone();
    versions.retain(|name, version| component::is_node_wide(name) && !version.is_empty());
    versions.into()
}

fn keep_latest<T>(kept: &mut Option<(RecordKey, T)>, key: RecordKey, value: T) {
    if kept.as_ref().is_none_or(|(latest, _)| *latest < key) {
        *kept = Some((key, value));
    }
}
