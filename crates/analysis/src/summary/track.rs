//! The history of one stack on one node's GPUs of one model: its epochs, and its latest runs.

use std::sync::Arc;

use gpuvitals_model::{Origin, Run};
use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use super::{
    Cohort, Column, Counts, Cut, Epoch, GpuSet, Moment, Windows,
    gpus::Gpus,
    results,
    series::{KEPT_RUNS, SPARE_RUNS, Series, Span, between},
    versions::{self, CHURN_RUNS, Stated, VersionLog},
    windows::{EARLY_RUNS, LATEST_RUNS, settled},
};
use crate::{
    clock::{NEVER, Tick},
    version::{VARIOUS, VersionSet},
};

/// A cut in the past takes its early values from this many runs, and is then final.
const RUNS_TO_FREEZE: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Track {
    pub cohort: Cohort,
    pub closed: Vec<Arc<Epoch>>,
    /// Its cut is made on demand. It has no runs only before the first.
    pub open: Epoch,
    /// The versions of the last run, if that tested nothing.
    pub untested: Option<(Tick, VersionSet)>,
    log: VersionLog,
    pub gpus: Gpus,
    /// Those on which nothing has passed in the open epoch.
    pub untested_gpus: GpuSet,
    pub columns: ArcIntern<Vec<Column>>,
    /// By column.
    pub series: Vec<Series>,
    /// The times of the latest runs, oldest first, and whether each was partial.
    pub runs: Vec<(Tick, bool)>,
    total_runs: u32,
}

impl Track {
    pub(super) fn new(cohort: Cohort) -> Self {
        Self { cohort, ..Self::default() }
    }

    pub(super) fn has_cases(&self) -> bool {
        self.columns.iter().any(|column| column.check.case().is_some())
    }

    pub(super) fn observe(&mut self, run: &Run, time: Tick, origin: Origin) {
        if versions::awaits_reboot(run) {
            return;
        }
        if !results::tests_anything(run, &self.cohort.model) {
            let mut stated = run.versions.clone();
            stated.retain(|_, version| !version.is_empty());
            self.untested = Some((time, stated.into()));
            return;
        }
        self.untested = None;
        let own = Vec::from_iter(run.gpus.iter().filter(|gpu| gpu.model == *self.cohort.model));
        let named = Vec::from_iter(own.iter().copied().filter(|gpu| !gpu.uuid.is_empty()));
        let has_new_gpus = self.gpus.are_all_new(&named);
        self.gpus.count(named.len(), has_new_gpus);
        let lacks_gpus = (1..self.gpus.usual).contains(&named.len());
        let stated = self.log.read(run, origin, &self.open.versions, lacks_gpus);
        let time = self.enter(&stated, time, has_new_gpus);

        let moment = Moment {
            time,
            epoch_start: self.open.start,
            versions_in_doubt: stated.left_out(&self.open.versions).next().is_some(),
            arrived: &stated.arrived,
            removed: GpuSet::default(),
        };
        // An agent reports a lost GPU itself, as a problem of its node.
        let counts_gpus = (origin == Origin::Import && !named.is_empty()).then_some(named.len());
        let (is_timed, passed) = self.take_results(run, counts_gpus, &moment);
        if self.open.runs == 0 {
            self.untested_gpus = self.gpus.matching(|slot| !slot.uuid.is_empty());
        }
        self.untested_gpus = self.untested_gpus - passed;
        if is_timed {
            self.gpus.note_temperatures(&own);
        }
        let count = |runs: u16, counts: bool| runs.saturating_add((counts && !run.partial).into());
        self.open.measured_runs = count(self.open.measured_runs, is_timed);
        self.open.passed_runs = count(self.open.passed_runs, !passed.is_empty());
        (self.open.end, self.open.runs) = (time, self.open.runs + 1);
        if self.open.runs == 2 {
            self.open.second_run = time;
        }
        self.total_runs += 1;
        self.runs.drain(..self.runs.len().saturating_sub(KEPT_RUNS - 1));
        self.runs.push((time, run.partial));
    }

    /// Extends the open epoch or starts the next, and gives the time to file the run under.
    fn enter(&mut self, stated: &Stated, time: Tick, has_new_gpus: bool) -> Tick {
        stated.began_to_vary.iter().for_each(|component| self.relabel(component));
        let change = self.log.compare(stated, &mut self.open);
        let is_first = self.open.runs == 0;
        if !is_first && change.is_none() && !has_new_gpus {
            return time.max(self.open.end);
        }
        let start = if is_first { time } else { time.max((self.open.end + 1).min(NEVER - 1)) };
        let versions = change.unwrap_or_else(|| self.open.versions.clone());
        if !is_first {
            self.closed.reserve_exact(usize::from(self.closed.len() == self.closed.capacity()) * 4);
            self.closed.push(Arc::new(self.current_epoch()));
        }
        let revisions = self.open.versions.revision().zip(versions.revision());
        for (column, series) in self.columns.iter().zip(&mut self.series) {
            series.begin_epoch();
            let revised = column.check.case().zip(revisions.as_ref());
            if has_new_gpus
                || revised.is_some_and(|(case, (old, new))| old.of(case) != new.of(case))
            {
                (series.siblings, series.outset) = Default::default();
            }
        }
        self.log.begin_epoch(stated, &versions);
        let unreached = self.open.unreached.clone();
        self.open =
            Epoch { versions, start, end: start, has_new_gpus, unreached, ..Epoch::default() };
        start
    }

    /// Takes back the changes by which a component showed that it varies: they were no rollouts.
    /// They stand if a failure began with one.
    fn relabel(&mut self, component: &str) {
        let since = self.runs.len().checked_sub(CHURN_RUNS + 1).map_or(0, |at| self.runs[at].0);
        let first = self.closed.partition_point(|epoch| epoch.start < since);
        let broke = |epoch: &Arc<Epoch>| {
            let mut troubles = epoch.cut.failures.iter().filter_map(|it| it.trouble.as_ref());
            troubles.any(|trouble| trouble.since >= epoch.start)
        };
        if !self.closed[first.max(1).min(self.closed.len())..].iter().any(broke) {
            for epoch in self.closed[first..].iter_mut().map(Arc::make_mut).chain([&mut self.open])
            {
                epoch.versions = epoch.versions.with([(component, VARIOUS)]);
            }
        }
    }

    /// The open epoch as it would be if it closed now.
    pub(super) fn current_epoch(&self) -> Epoch {
        let mut gaps = Vec::from_iter(self.runs.windows(2).map(|pair| pair[1].0 - pair[0].0));
        gaps.sort_unstable();
        // One long gap is an outage, or an old record, and no schedule.
        let pause = gaps.iter().rev().nth(usize::from(gaps.len() > 1)).copied().unwrap_or(0);
        let is_steady = gaps.len() >= 2 && pause / 3 <= gaps[(gaps.len() - 1) / 2];
        let span = self.open.start..NEVER;
        let cut = self.cut(span.clone(), span, true);
        Epoch { pause, is_steady, cut, ..self.open.clone() }
    }

    fn runs_since(&self, time: Tick) -> &[(Tick, bool)] {
        between(&self.runs, &(time..NEVER), |run| run.0)
    }

    /// The cut at a moment within an epoch, and whether it is final. None if its runs have gone.
    pub(super) fn cut_at(&self, time: Tick) -> Option<(Cut, bool)> {
        let since = self.runs_since(time);
        if since.len() > SPARE_RUNS && self.total_runs as usize > KEPT_RUNS {
            return None;
        }
        let starts = || self.closed.iter().map(|epoch| epoch.start).chain([self.open.start]);
        let start = starts().rfind(|&start| start < time).unwrap_or(time);
        let next = starts().find(|&start| start >= time).unwrap_or(NEVER);
        let last = since.get(RUNS_TO_FREEZE).map(|run| run.0);
        let cut = self.cut(start..time, time..next.min(last.unwrap_or(NEVER)), false);
        Some((cut, last.is_some()))
    }

    pub(super) fn is_final(&self, time: Tick) -> bool {
        self.runs_since(time).len() > RUNS_TO_FREEZE
    }

    fn cut(
        &self,
        before: std::ops::Range<Tick>,
        early: std::ops::Range<Tick>,
        is_epoch: bool,
    ) -> Cut {
        let mut span = Span { before, early, is_epoch, full_runs: (0, 0) };
        let runs = span.latest(&self.runs, |run| run.0);
        let full = runs.iter().rev().filter(|(_, is_partial)| !is_partial).take(LATEST_RUNS);
        span.full_runs = full.fold((NEVER, 0), |(_, count), run| (run.0, count + 1));
        let early = between(&self.runs, &span.early, |run| run.0).len().min(EARLY_RUNS);

        let (mut cases, mut memory, mut failures) = (Vec::new(), Vec::new(), Vec::new());
        cases.reserve_exact(self.series.len());
        for (column, series) in (0..).zip(&self.series) {
            let (case, bytes, failed) = series.cut(column, &span);
            cases.push(case);
            memory.push(bytes);
            failures.extend(failed);
        }
        while memory.pop_if(|last| *last == Windows::default()).is_some() {}
        memory.shrink_to_fit();
        Cut {
            runs_before: self.total_runs - self.runs_since(span.before.end).len() as u32,
            runs: Counts { latest: settled(runs).len() as u8, early: early as u8 },
            cases: cases.into(),
            memory: memory.into(),
            failures: failures.into(),
        }
    }
}
