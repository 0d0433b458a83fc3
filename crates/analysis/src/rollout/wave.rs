//! Groups the nodes that were upgraded in place into waves, and finds each wave's controls: like
//! nodes that did not change, over the same hours.
//!
//! A control keeps a cut at the wave's start and ends. It can make one only for its last few runs,
//! so those times, and who is a control, never depend on findings, and move only forwards.

use gpuvitals_model::component;
use rustc_hash::FxHashMap;

use super::{reader::Reader, trial::Trial};
use crate::{
    clock::{HOUR, Tick},
    history::{LOOKBACK, Stay, StayId, UnitId},
    stats::middle,
    summary::{Cohort, Cut},
    version::{Name, Version},
};

/// Controls are a sample, which is smaller after the first waves. Later waves have none.
pub(super) const MOST_WAVES: usize = 24;
const LARGE_WAVES: usize = 4;
pub(super) const CONTROLS: usize = 100;
const LATE_CONTROLS: usize = 16;
/// Fewer say nothing of the hall.
pub(super) const LEAST_CONTROLS: usize = 3;
const CONTROLS_IN_A_RACK: usize = 3;
/// The times at which a wave's nodes moved on, for which controls are kept.
const MOST_ENDS: usize = 4;
const MOST_WITNESSES: usize = 16;

pub(super) struct Wave<'a> {
    pub cohort: &'a Cohort,
    pub start: Tick,
    /// The usual time between its nodes' runs.
    pub pause: Tick,
    /// In an order that has nothing to do with their results.
    pub trials: Vec<Trial<'a>>,
    pub controls: Vec<Control<'a>>,
    /// When groups of its trials ended.
    pub ends: Vec<Tick>,
    /// Racks that have more trials than nodes which could be controls.
    pub whole_racks: Vec<&'a Name>,
    pub peers: Option<Peers>,
}

/// The controls of newcomers are peers on an older version.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Peers {
    Concurrent,
    Departed,
    /// The fleet has had both versions from the start, so its hardware may differ too.
    Mixed,
}

pub(super) struct Control<'a> {
    pub stay: Stay<'a>,
    /// None for a peer.
    pub start: Option<&'a Cut>,
    /// From when the wave's nodes last ran, if that was long before its start.
    pub before_gap: Option<&'a Cut>,
    /// For each of the wave's ends that it lasted until.
    pub ends: Vec<Option<&'a Cut>>,
}

impl<'a> Wave<'a> {
    pub(super) fn new(
        cohort: &'a Cohort,
        start: Tick,
        pause: Tick,
        mut trials: Vec<Trial<'a>>,
    ) -> Self {
        trials.sort_by_key(|trial| trial.stay.order());
        let (controls, ends, whole_racks, peers) = Default::default();
        Self { cohort, start, pause, trials, controls, ends, whole_racks, peers }
    }

    /// Takes a sample of `eligible`, with some from the trials' own racks.
    pub(super) fn sample(&mut self, mut eligible: Vec<Stay<'a>>, size: usize) -> Vec<Stay<'a>> {
        let rack_of = |stay: Stay<'a>| stay.node.profile.rack.as_ref();
        let mut racks: FxHashMap<&Name, (usize, usize)> = FxHashMap::default();
        self.trials
            .iter()
            .filter_map(|it| rack_of(it.stay))
            .for_each(|it| racks.entry(it).or_default().0 += 1);
        eligible.sort_unstable_by(|a, b| {
            a.node.order.cmp(&b.node.order).then_with(|| a.order().cmp(&b.order()))
        });
        let (mut near, mut others) = (Vec::new(), Vec::new());
        for stay in eligible {
            let in_rack = rack_of(stay).and_then(|rack| racks.get_mut(rack)).map(|(_, seen)| {
                *seen += 1;
                *seen
            });
            if in_rack.is_some_and(|seen| seen <= CONTROLS_IN_A_RACK) && near.len() < size / 3 {
                near.push(stay);
            } else if others.len() < size {
                others.push(stay);
            }
        }
        let whole =
            racks.into_iter().filter(|(_, (trials, eligible))| *trials > (*eligible).max(1));
        self.whole_racks = whole.map(|(rack, _)| rack).collect();
        near.into_iter().chain(others).take(size).collect()
    }

    /// `gap` is when the wave's nodes stopped running, if they did.
    fn find_controls(
        &mut self,
        reader: &Reader<'a>,
        target: &Version,
        size: usize,
        gap: Option<Tick>,
    ) {
        let has_open = self.find_ends();
        let start = self.start;
        let is_eligible = |stay: &Stay<'_>| stay.start < start && !stay.versions.holds(target);
        let eligible =
            Vec::from_iter(reader.history.stays(self.cohort, start..=start).filter(is_eligible));
        let sample = self.sample(eligible, size).into_iter();
        self.controls =
            sample.filter_map(|stay| self.control(reader, stay, has_open, gap)).collect();
        // Every stack of a node shares its driver.
        if self.controls.len() < LEAST_CONTROLS && !component::is_node_wide(&target.component) {
            for at in 0..self.trials.len().min(MOST_WITNESSES) {
                let witness = beside(self.trials[at].stay, start).find(is_eligible);
                self.trials[at].witness =
                    witness.and_then(|it| self.control(reader, it, has_open, gap)).map(Box::new);
            }
        }
    }

    /// Says whether the last end is that of the trials which go on.
    fn find_ends(&mut self) -> bool {
        let closed = |stay: Stay<'_>| (!stay.is_open()).then(|| stay.at(stay.index() + 1).start);
        let mut ends = Vec::from_iter(self.trials.iter().filter_map(|trial| closed(trial.stay)));
        ends.sort_unstable();
        ends.dedup_by(|later, first| *later - *first <= self.pause / 2);
        ends.truncate(MOST_ENDS);
        let last_run = self.trials.iter().map(|trial| trial.stay.end).max().unwrap_or(0);
        for trial in &mut self.trials {
            trial.end = match closed(trial.stay) {
                Some(time) => ends
                    .iter()
                    .position(|&end| (0..=self.pause / 2).contains(&time.wrapping_sub(end)))
                    .map(|at| (at, true)),
                None => Some((ends.len(), last_run - trial.stay.end <= 3 * self.pause)),
            };
        }
        let has_open = self.trials.iter().any(|trial| trial.stay.is_open());
        ends.extend(has_open.then_some(last_run + 1));
        self.ends = ends;
        has_open
    }

    fn control(
        &self,
        reader: &Reader<'a>,
        stay: Stay<'a>,
        has_open: bool,
        gap: Option<Tick>,
    ) -> Option<Control<'a>> {
        let start = reader.pin(stay, self.start);
        let before_gap = gap.filter(|&gap| stay.start < gap).and_then(|gap| reader.pin(stay, gap));
        let ends = self.ends.iter().enumerate().map(|(at, &end)| {
            // While trials go on, a pin at their last run would move with each one.
            let slack = if has_open && at + 1 == self.ends.len() { 3 * self.pause } else { 0 };
            if stay.end >= end.saturating_add(slack) {
                return reader.pin(stay, end);
            }
            reader.read(stay);
            (end.saturating_sub(stay.end) <= 2 * self.pause).then(|| &stay.epoch().cut)
        });
        let ends = ends.collect();
        Some(Control { stay, start: Some(start?), before_gap, ends })
    }
}

/// What the node's other stacks ran on the same GPUs at this time.
fn beside(stay: Stay<'_>, time: Tick) -> impl Iterator<Item = Stay<'_>> {
    let units = (0..).zip(&stay.node.profile.units);
    let others = units.filter(move |(index, unit)| {
        *index != stay.id.unit.index && unit.cohort.model == stay.unit.cohort.model
    });
    let mut stays = Vec::from_iter(others.filter_map(|(index, unit)| {
        let epoch =
            unit.epochs.iter().position(|epoch| epoch.runs > 0 && epoch.end >= time)? as u32;
        Some(Stay { id: StayId { unit: UnitId { index, ..stay.id.unit }, epoch }, unit, ..stay })
    }));
    stays.sort_by_key(|stay| stay.order());
    stays.into_iter()
}

/// The waves in which `steps` took one cohort to `target`. The last has the trials without controls.
pub(super) fn waves<'a>(
    reader: &Reader<'a>,
    target: &Version,
    cohort: &'a Cohort,
    steps: impl Iterator<Item = StayId>,
) -> Vec<Wave<'a>> {
    let mut steps = Vec::from_iter(steps.map(|id| reader.history.stay(id)));
    steps.sort_unstable_by(|a, b| a.start.cmp(&b.start).then_with(|| a.order().cmp(&b.order())));
    let trial = |stay: Stay<'a>| Trial::paired(reader, target, stay);
    // A later epoch can test it too, as when a change that came with it is taken back.
    let later = |step: &Stay<'a>| {
        step.later().take(LOOKBACK - 1).take_while(|it| it.versions.holds(target))
    };
    let mut rest = Vec::from_iter(steps.iter().flat_map(later).filter_map(trial));
    rest.extend(steps.extract_if(.., |step| step.runs == 0).filter_map(trial));

    let (mut waves, mut steps) = (Vec::new(), &steps[..]);
    while let Some(first) = steps.first().filter(|_| waves.len() < MOST_WAVES) {
        let previous = first.at(first.index() - 1);
        let pause = previous.pause.clamp(HOUR / 3, 24 * HOUR);
        let (members, others) =
            steps.split_at(steps.partition_point(|it| it.start - first.start <= pause / 2));
        // Controls run at other minutes of the same round.
        let start = first.start - ((first.start - previous.end) / 2).min(3 * HOUR);
        // The hall may have changed while they were drained or busy.
        let gap = middle(members.iter().map(|it| it.at(it.index() - 1).end))
            .filter(|&end| start.saturating_sub(end) > 2 * pause)
            .map(|end| end + (pause / 2).min(3 * HOUR));
        let mut wave =
            Wave::new(cohort, start, pause, members.iter().copied().filter_map(trial).collect());
        wave.find_controls(
            reader,
            target,
            if waves.len() < LARGE_WAVES { CONTROLS } else { LATE_CONTROLS },
            gap,
        );
        waves.push(wave);
        steps = others;
    }
    rest.extend(steps.iter().copied().filter_map(trial));
    if let Some(first) =
        rest.iter().min_by_key(|it| (it.stay.start, it.stay.order())).map(|it| it.stay)
    {
        let pause = first.at(first.index() - 1).pause;
        waves.push(Wave::new(cohort, first.start, pause, rest));
    }
    waves
}
