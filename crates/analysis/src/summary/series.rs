//! The latest runs of one check on one track, a point a run.

use std::ops::Range;

use gpuvitals_model::{CaseResult, Measure, finding::Kind};
use serde::{Deserialize, Serialize};

use super::{
    CaseCut, Counts, Digest, Failures, GpuSet, Metric, Moment, Relapses, Trouble, Windows,
    siblings::{APART, Siblings},
    trouble::{Verdict, keeps_returning},
    windows::{EARLY_RUNS, LATEST_RUNS, pack, settled, unpack},
};
use crate::{
    clock::{NEVER, Tick},
    stats::{Coarse, median, median_of},
};

/// A cut can still be made this many runs ago.
pub(super) const SPARE_RUNS: usize = 8;
pub(super) const KEPT_RUNS: usize = LATEST_RUNS + SPARE_RUNS;
/// The runs that say how fast a node was at first.
const OUTSET_RUNS: usize = 8;
const MEMORY_STEPS: f32 = 1024.0;
const NO_COST: i16 = i16::MIN;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Point {
    time: Tick,
    /// Relative to the series' base.
    cost: i16,
    /// 0 when it is not known.
    memory: u16,
    lag: Coarse,
    gpu_spike: Coarse,
    failure: Option<Kind>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Series {
    base: Option<f32>,
    /// Oldest first.
    points: Vec<Point>,
    /// The open epoch's early points, once they have left `points`.
    early: Box<[Point]>,
    pub siblings: Siblings,
    pub outset: Option<Outset>,
    /// Since when each run, on its slowest GPU, has been slower than the epoch's early ones.
    pub risen_since: Option<Tick>,
    digest: Digest,
    /// The GPUs on which it has ever passed.
    pub passed: GpuSet,
    pub trouble: Option<Box<Trouble>>,
    pub relapses: Option<Box<Relapses>>,
}

/// How fast a case was when these GPUs and self-tests first ran it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Outset {
    pub level: f32,
    pub epoch_start: Tick,
    pub runs: u8,
}

/// What one run measured of one case.
#[derive(Default)]
pub(super) struct Measurements {
    /// Each GPU's slot and the logarithm of its time.
    pub costs: Vec<(usize, f32)>,
    pub is_throughput: bool,
    memory: Vec<f32>,
    digests: Vec<u64>,
}

impl Measurements {
    pub(super) fn clear(&mut self) {
        self.costs.clear();
        self.memory.clear();
        self.digests.clear();
    }

    pub(super) fn add(&mut self, slot: usize, result: &CaseResult, is_shared: bool) {
        let cost = result.measure.filter(|_| !is_shared).map(|measure| match measure {
            Measure::Seconds(seconds) => (seconds.ln() as f32, false),
            Measure::Throughput(rate) => (-rate.ln() as f32, true),
        });
        if let Some((cost, is_throughput)) = cost.filter(|(cost, _)| cost.is_finite()) {
            self.costs.push((slot, cost));
            self.is_throughput = is_throughput;
        }
        self.memory.extend(result.memory_bytes.map(|bytes| bytes.max(1) as f32));
        self.digests.extend(result.digest);
    }
}

/// The runs that a cut reads.
pub(super) struct Span {
    pub before: Range<Tick>,
    pub early: Range<Tick>,
    /// It is the open epoch, whose early runs are the first of `before`.
    pub is_epoch: bool,
    /// When the track's latest full runs in `before` began, and how many they are.
    pub full_runs: (Tick, usize),
}

impl Span {
    /// Those of `runs` that are read before the cut. A cut in the past cannot count on more than 12.
    pub(super) fn latest<'r, T>(&self, runs: &'r [T], time: impl Fn(&T) -> Tick) -> &'r [T] {
        let runs = between(runs, &self.before, time);
        &runs[runs.len().saturating_sub(LATEST_RUNS + EARLY_RUNS * usize::from(self.is_epoch))..]
    }
}

pub(super) fn between<'r, T>(
    runs: &'r [T],
    times: &Range<Tick>,
    time: impl Fn(&T) -> Tick,
) -> &'r [T] {
    let runs = &runs[runs.partition_point(|run| time(run) < times.start)..];
    &runs[..runs.partition_point(|run| time(run) < times.end)]
}

impl Series {
    /// For a check that has passed at these times.
    pub(super) fn passing(times: impl Iterator<Item = Tick>, passed: GpuSet) -> Self {
        let (lag, gpu_spike) = Default::default();
        let pass = |time| Point { time, cost: NO_COST, memory: 0, lag, gpu_spike, failure: None };
        let points = Vec::from_iter(times.map(pass));
        let passed = if points.is_empty() { GpuSet::default() } else { passed };
        Self { points, passed, ..Self::default() }
    }

    pub(super) fn times(&self) -> impl Iterator<Item = Tick> {
        self.points.iter().map(|point| point.time)
    }

    pub(super) fn begin_epoch(&mut self) {
        (self.early, self.risen_since, self.digest) = Default::default();
    }

    /// Forgets its times, for when they are in another unit from now on.
    pub(super) fn forget_costs(&mut self) {
        self.points.iter_mut().chain(&mut self.early).for_each(|point| point.cost = NO_COST);
        (self.base, self.siblings, self.outset) = Default::default();
    }

    pub(super) fn add(&mut self, verdict: Verdict, run: &mut Measurements, moment: &Moment<'_>) {
        let (failure, epoch) =
            (verdict.fault.as_ref().map(|it| it.kind), moment.epoch_start..NEVER);
        let was_passing = self.points.last().is_some_and(|last| last.failure.is_none());
        if failure.is_some()
            && was_passing
            && (!moment.arrived.is_empty() || self.relapses.is_some())
        {
            self.relapses.get_or_insert_default().add(moment.arrived);
        }
        self.passed = self.passed | verdict.passed;
        let is_flaky = failure.is_some()
            && keeps_returning(failed_runs(settled(self.between(&epoch)).iter())[1]);
        Trouble::update(&mut self.trouble, verdict, is_flaky, moment);
        self.digest = run.digests.iter().fold(self.digest, |all, &digest| all.and(digest));

        let mut siblings = std::mem::take(&mut self.siblings);
        let level = siblings.level(&run.costs, moment.time, || {
            median(self.values(Metric::Time, self.between(&epoch)).rev().take(5))
        });
        let lag = siblings.lag(&run.costs, self.between(&epoch).len() + 1);
        self.siblings = siblings;
        let memory = median_of(&mut run.memory).map(|bytes| bytes.ln() * MEMORY_STEPS);
        let point = Point {
            time: moment.time,
            cost: level.map_or(NO_COST, |level| pack(level - *self.base.get_or_insert(level))),
            memory: memory.map_or(0, |steps| steps.round() as u16 + 1),
            lag: Coarse::of(lag),
            gpu_spike: Coarse::of(self.siblings.spike(&run.costs)),
            failure,
        };
        self.push(point, moment.epoch_start);
        if let Some(level) = level {
            self.note_outset(moment.epoch_start);
            let early =
                self.values(Metric::Time, self.early(&epoch, true)).fold(f32::MIN, f32::max);
            let has_risen = early > f32::MIN && level + lag - early > APART / 2.0;
            self.risen_since = has_risen.then_some(self.risen_since.unwrap_or(moment.time));
        }
    }

    fn push(&mut self, point: Point, epoch_start: Tick) {
        if self.points.len() == KEPT_RUNS {
            let oldest = self.points.remove(0);
            if oldest.time >= epoch_start && self.early.len() < EARLY_RUNS {
                self.early = [&self.early[..], &[oldest]].concat().into();
            }
        } else if self.points.len() == self.points.capacity() {
            self.points.reserve_exact(4.min(KEPT_RUNS - self.points.len()));
        }
        self.points.push(point);
    }

    /// The outset stays clear of the last three runs, which are compared with it.
    fn note_outset(&mut self, epoch_start: Tick) {
        let is_open = |outset: Outset| match outset.epoch_start == epoch_start {
            true => usize::from(outset.runs) < OUTSET_RUNS,
            false => usize::from(outset.runs) < EARLY_RUNS,
        };
        if self.outset.is_none_or(is_open) {
            let mut all =
                Vec::from_iter(self.values(Metric::Time, self.between(&(epoch_start..NEVER))));
            all.truncate(all.len().saturating_sub(EARLY_RUNS).clamp(EARLY_RUNS, OUTSET_RUNS));
            let runs = all.len() as u8;
            self.outset = median(all).map(|level| Outset { level, epoch_start, runs });
        }
    }

    fn between(&self, times: &Range<Tick>) -> &[Point] {
        between(&self.points, times, |point| point.time)
    }

    fn early(&self, times: &Range<Tick>, is_epoch: bool) -> impl Iterator<Item = &Point> + Clone {
        let saved = if is_epoch { &self.early[..] } else { &[] };
        saved.iter().chain(self.between(times)).take(EARLY_RUNS)
    }

    fn value(&self, metric: Metric, point: &Point) -> Option<f32> {
        match metric {
            Metric::Time if point.cost == NO_COST => None,
            Metric::Time => Some(self.base? + unpack(point.cost)),
            Metric::Memory => Some(f32::from(point.memory.checked_sub(1)?) / MEMORY_STEPS),
        }
    }

    fn values<'p, Points: IntoIterator<Item = &'p Point>>(
        &self,
        metric: Metric,
        points: Points,
    ) -> std::iter::FilterMap<Points::IntoIter, impl FnMut(&'p Point) -> Option<f32>> {
        points.into_iter().filter_map(move |point| self.value(metric, point))
    }

    /// Each run's time and value, oldest first.
    pub(super) fn readings(&self, metric: Metric) -> impl DoubleEndedIterator<Item = (Tick, f32)> {
        self.points.iter().filter_map(move |point| Some((point.time, self.value(metric, point)?)))
    }

    /// Its part of a cut: the case, its memory and its failures.
    pub(super) fn cut(&self, column: u32, span: &Span) -> (CaseCut, Windows, Option<Failures>) {
        let before = span.latest(&self.points, |point| point.time);
        let early = self.early(&span.early, span.is_epoch);
        let mut values = Vec::with_capacity(KEPT_RUNS);
        let [time, memory] = Metric::ALL.map(|metric| {
            values.clear();
            values.extend(self.values(metric, before));
            let count = values.len();
            values.extend(self.values(metric, early.clone()));
            let (before, early) = values.split_at_mut(count);
            Windows::of(before, early)
        });
        let (since, full_runs) = span.full_runs;
        let own = span.is_epoch.then_some(self);
        let risen = own.and_then(|it| it.risen_since).map(|time| time - span.before.start);
        let spikes = settled(before).iter().map(|it| it.gpu_spike).filter(|&it| it > Coarse::ZERO);
        let case = CaseCut {
            time,
            gpu_spikes: (spikes.clone().count() as u8, spikes.max().unwrap_or_default()),
            runs: Counts {
                latest: settled(before).len() as u8,
                early: early.clone().count() as u8,
            },
            is_regular: 2 * before.iter().filter(|point| point.time >= since).count()
                >= full_runs.max(1),
            lag: before.iter().rfind(|it| it.cost != NO_COST).map_or(Coarse::ZERO, |it| it.lag),
            rose_after: Coarse::of(risen.unwrap_or(0) as f32 / CaseCut::DELAY),
            digest: own.map(|it| it.digest).unwrap_or_default(),
        };
        let failures = self.trouble.as_deref().map(|trouble| Failures {
            column,
            latest: failed_runs(settled(before).iter()),
            early: failed_runs(early),
            trouble: (span.is_epoch && trouble.last >= span.before.start).then(|| trouble.clone()),
        });
        let has_any = |it: &Failures| it.trouble.is_some() || [it.latest, it.early] != [[0; 2]; 2];
        (case, memory, failures.filter(has_any))
    }
}

fn failed_runs<'p>(points: impl Iterator<Item = &'p Point> + Clone) -> [u16; 2] {
    [Kind::WrongResult, Kind::Failure].map(|kind| {
        points.clone().fold(0, |bits, point| bits << 1 | u16::from(point.failure == Some(kind)))
    })
}
