//! What the analysis reads of a node. It is derived from the summary after each record, and shares
//! the summary's closed epochs.

use std::{collections::BTreeMap, sync::Arc};

use internment::ArcIntern;
use xxhash_rust::xxh3::xxh3_64;

use super::{
    Check, Cohort, Column, Cut, Epoch, EventCode, GpuSet, Metric, NodeSummary, Relapses, Sighting,
    Trouble,
    burn_ins::BurnIns,
    series::Outset,
    siblings::{Slowest, Straggler},
    track::Track,
    versions,
    windows::EARLY_RUNS,
};
use crate::{
    clock::{NEVER, Tick, tick},
    version::{Name, Version},
};

#[derive(Clone, Debug)]
pub struct Profile {
    pub(crate) name: Arc<str>,
    /// Orders nodes in a way that has nothing to do with their results, racks or arrival.
    pub(crate) order: u64,
    pub(crate) rack: Option<Name>,
    pub(crate) has_agent: bool,
    pub(crate) is_simulated: bool,
    pub(crate) is_short_lived: bool,
    /// Its agent's last word was that it is stopping.
    pub(crate) has_stopped: bool,
    pub(crate) last_record: Tick,
    pub(crate) units: Box<[Unit]>,
    pub(crate) events: BTreeMap<EventCode, Arc<Vec<Sighting>>>,
}

/// One stack on one node's GPUs of one model.
#[derive(Clone, Debug)]
pub(crate) struct Unit {
    pub cohort: Cohort,
    pub columns: ArcIntern<Vec<Column>>,
    /// Never empty. The last has no runs if the node has announced a change and not run since.
    pub epochs: Box<[Arc<Epoch>]>,
    /// Ascending.
    pub pins: Box<[(Tick, Arc<Cut>)]>,
    /// None once the node has left the fleet.
    pub current: Option<Box<Current>>,
}

/// What only the rules about GPUs, nodes and racks read.
#[derive(Clone, Debug)]
pub(crate) struct Current {
    /// By slot.
    pub uuids: Vec<String>,
    /// By slot: when each was first and last named.
    pub seen: Vec<(Tick, Tick)>,
    /// By slot: when each last passed a burn-in, or else 0.
    pub burned_in: Vec<Tick>,
    pub fitted: GpuSet,
    /// Nothing has passed on some of them since the last change.
    pub has_untested_gpus: bool,
    /// At first and now.
    pub temperatures: Option<(f32, f32)>,
    /// The times of the last three runs, and zeros before the first.
    pub last_runs: [Tick; EARLY_RUNS],
    /// By column.
    pub cases: Box<[Latest]>,
    /// Each with its column.
    pub stragglers: Vec<(usize, Straggler)>,
    pub troubles: Vec<(usize, Trouble)>,
    pub relapses: Vec<(usize, Relapses)>,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Latest {
    pub outset: Option<Outset>,
    /// The fastest of the last three runs, or as many as the open epoch has.
    pub least: f32,
    /// Since when it has been slower than at the epoch's start, or else that start.
    pub risen_since: Tick,
    pub slowest: Slowest,
    pub has_passed: bool,
}

impl NodeSummary {
    pub fn profile(&self, name: &str) -> Profile {
        let last_run = self.latest_runs.values().max();
        let (stopped, is_short_lived) =
            self.notices.map(|(_, notices)| notices).unwrap_or_default();
        Profile {
            name: name.into(),
            order: xxh3_64(name.as_bytes()),
            rack: self.rack.as_ref().map(|(_, rack)| Name::from_ref(rack)),
            has_agent: self.has_agent,
            is_simulated: self.is_simulated,
            is_short_lived,
            has_stopped: stopped && self.notices.as_ref().map(|(key, _)| key) > last_run,
            last_record: self.last_record,
            units: self.tracks.iter().filter_map(|track| self.unit(track)).collect(),
            events: self.events.clone(),
        }
    }

    fn unit(&self, track: &Track) -> Option<Unit> {
        let open = (track.open.runs > 0).then(|| Arc::new(track.current_epoch()));
        let current = open.as_ref().map(|open| Box::new(current(track, open, &self.burn_ins)));
        let closed = track.closed.iter().cloned();
        let epochs: Box<[_]> =
            closed.chain(open).chain(self.pending(track).map(Arc::new)).collect();
        let own = (track.cohort.clone(), 0)..=(track.cohort.clone(), NEVER);
        let pins = self.pins.range(own).map(|((_, time), cut)| {
            let unfinished = || Arc::new(track.cut_at(*time).unwrap_or_default().0);
            (*time, cut.clone().unwrap_or_else(unfinished))
        });
        let (cohort, columns) = (track.cohort.clone(), track.columns.clone());
        (!epochs.is_empty()).then(|| Unit {
            cohort,
            columns,
            epochs,
            pins: pins.collect(),
            current,
        })
    }

    /// The versions that the node has had since the track's last run, if they are a change.
    fn pending(&self, track: &Track) -> Option<Epoch> {
        let (start, versions) = if track.open.runs == 0 {
            track.untested.clone()?
        } else {
            // Ticks are too coarse to order news of the second in which the last run was.
            let last_run = self.latest_runs.get(&*track.cohort.stack);
            let announced = self
                .announced
                .clone()
                .filter(|(key, _)| tick(key.0) > track.open.end || Some(key) > last_run);
            let announced = announced.map(|((time, _), news)| (tick(time), news));
            let mut news = Vec::from_iter(track.untested.clone().into_iter().chain(announced));
            news.sort();
            let (known, start) = (&track.open.versions, news.last()?.0);
            let apply =
                |so_far, (_, news): &_| versions::announced(&so_far, news).unwrap_or(so_far);
            let versions = Some(news.iter().fold(known.clone(), apply)).filter(|it| it != known)?;
            (start.max(track.open.end.saturating_add(1)), versions)
        };
        Some(Epoch { versions, start, end: start, ..Epoch::default() })
    }
}

fn current(track: &Track, open: &Epoch, burn_ins: &BurnIns) -> Current {
    let (fitted, gpus) = (track.gpus.fitted(), &track.gpus);
    let is_named = |slot| fitted.holds(slot) && !gpus.slots[slot].uuid.is_empty();
    let columns = || track.series.iter().enumerate();
    let latest = track.series.iter().map(|series| {
        let own = series.readings(Metric::Time).rev().take_while(|&(time, _)| time >= open.start);
        Latest {
            outset: series.outset.filter(|outset| usize::from(outset.runs) >= EARLY_RUNS),
            least: own.take(EARLY_RUNS).map(|(_, value)| value).fold(f32::MAX, f32::min),
            risen_since: series.risen_since.unwrap_or(open.start),
            slowest: series.siblings.slowest(is_named),
            has_passed: !series.passed.is_empty(),
        }
    });
    let stragglers = columns().flat_map(|(column, series)| {
        let all = series.siblings.stragglers(open.cut.cases[column].time.noise.get());
        all.filter(|gpu| is_named(gpu.slot)).map(move |gpu| (column, gpu))
    });
    let mut last_runs = track.runs.iter().rev().map(|run| run.0);
    let early = crate::stats::median(gpus.early_temperatures.iter().copied());
    Current {
        uuids: gpus.slots.iter().map(|slot| slot.uuid.clone()).collect(),
        seen: gpus.slots.iter().map(|slot| (slot.first_seen, slot.last_seen)).collect(),
        burned_in: gpus.slots.iter().map(|slot| burn_ins.latest(&slot.uuid)).collect(),
        fitted,
        has_untested_gpus: !(track.untested_gpus & fitted).is_empty(),
        temperatures: early.zip(gpus.temperature),
        last_runs: [(); EARLY_RUNS].map(|()| last_runs.next().unwrap_or(0)),
        cases: latest.collect(),
        stragglers: stragglers.collect(),
        troubles: columns().filter_map(|(at, it)| Some((at, *it.trouble.clone()?))).collect(),
        relapses: columns().filter_map(|(at, it)| Some((at, *it.relapses.clone()?))).collect(),
    }
}

impl Profile {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The earliest time about which it says something other than `old` does.
    pub(crate) fn differs_from(&self, old: Option<&Self>) -> Tick {
        let Some(old) = old else {
            return self.units.iter().map(|unit| unit.epochs[0].start).fold(NEVER, Tick::min);
        };
        let traits =
            |it: &Self| (it.rack.clone(), it.has_agent, it.is_simulated, it.is_short_lived);
        let is_alike = traits(self) == traits(old);
        let units = (0..self.units.len().max(old.units.len())).map(|at| {
            match (self.units.get(at), old.units.get(at)) {
                (Some(new), Some(old)) if is_alike && new.continues(old) => new.differs_from(old),
                (new, old) => {
                    new.into_iter().chain(old).map(|it| it.epochs[0].start).fold(NEVER, Tick::min)
                }
            }
        });
        let events = self.events.iter().filter_map(|(code, new)| {
            let old = old.events.get(code).map_or(&[][..], |old| old);
            let at = first_difference(new, old, Sighting::eq)?;
            new.get(at).into_iter().chain(old.get(at)).map(|it| it.first).min()
        });
        let stopped = (self.has_stopped != old.has_stopped).then_some(old.last_record);
        units.chain(events).chain(stopped).fold(NEVER, Tick::min)
    }
}

impl Unit {
    /// Its latest epoch that has runs, or else its only one.
    pub(crate) fn last_run_epoch(&self) -> usize {
        self.epochs.iter().rposition(|epoch| epoch.runs > 0).unwrap_or(0)
    }

    pub(crate) fn latest(&self) -> &Epoch {
        &self.epochs[self.epochs.len() - 1]
    }

    /// Since when it has had this version. None if it does not have it now.
    pub(crate) fn took(&self, version: &Version) -> Option<Tick> {
        let epochs = self.epochs.iter().rev().take_while(|epoch| epoch.versions.holds(version));
        epochs.last().map(|first| first.start)
    }

    /// Whether it stands for GPUs, and is not only the problems of a node that could name none.
    pub(crate) fn has_gpus(&self) -> bool {
        !self.cohort.model.is_empty() || self.columns.iter().any(|it| it.check.case().is_some())
    }

    /// `hint` is where like units have it.
    pub(crate) fn column(&self, check: &Check, hint: usize) -> Option<usize> {
        let is_it = |column: &Column| column.check == *check;
        if self.columns.get(hint).is_some_and(is_it) {
            Some(hint)
        } else {
            self.columns.iter().position(is_it)
        }
    }

    pub(crate) fn pin(&self, time: Tick) -> Option<&Cut> {
        Some(&self.pins[self.pins.binary_search_by_key(&time, |pin| pin.0).ok()?].1)
    }

    pub(crate) fn continues(&self, old: &Self) -> bool {
        self.cohort == old.cohort
            && (self.columns == old.columns || self.columns.starts_with(&old.columns))
    }

    fn differs_from(&self, old: &Self) -> Tick {
        let same = |a: &Arc<Epoch>, b: &Arc<Epoch>| Arc::ptr_eq(a, b) || a == b;
        let epochs = first_difference(&self.epochs, &old.epochs, same).map(|at| {
            match (self.epochs.get(at), old.epochs.get(at)) {
                // Only more runs: whoever read its end depends on the node, whatever the time.
                (Some(new), Some(was))
                    if at == old.last_run_epoch()
                        && (&new.versions, new.start) == (&was.versions, was.start) =>
                {
                    new.end.min(was.end)
                }
                (new, was) => {
                    let before = at.checked_sub(1).map(|at| old.epochs[at].end);
                    new.into_iter()
                        .chain(was)
                        .map(|it| it.start)
                        .chain(before)
                        .fold(NEVER, Tick::min)
                }
            }
        });
        let is_new = |(time, cut): &&(Tick, Arc<Cut>)| {
            old.pin(*time).is_none_or(|old| !std::ptr::eq(old, &**cut) && *old != **cut)
        };
        epochs.unwrap_or(NEVER).min(self.pins.iter().find(is_new).map_or(NEVER, |pin| pin.0))
    }
}

pub(crate) fn first_difference<T>(
    a: &[T],
    b: &[T],
    same: impl Fn(&T, &T) -> bool,
) -> Option<usize> {
    if std::ptr::eq(a, b) {
        return None;
    }
    let at = a.iter().zip(b).take_while(|(a, b)| same(a, b)).count();
    (at < a.len().max(b.len())).then_some(at)
}
