//! Files one run's results and problems under a track's columns.

use std::sync::Arc;

use gpuvitals_model::{CaseName, CaseResult, Class, Outcome, Problem, Run, Scope, SweepReport};
use rustc_hash::FxHashMap;

use super::{
    Check, CheckKind, Column, Epoch, Fault, GpuSet, Moment, Windows,
    series::{Measurements, Series},
    track::Track,
    trouble::Verdict,
};

/// A result, with its column and the slot of its GPU.
#[derive(Clone, Copy)]
struct Entry<'r> {
    column: usize,
    slot: usize,
    is_shared: bool,
    result: &'r CaseResult,
}

/// The results that belong to the track of this model. Those of the whole node go to the first.
fn answered<'r>(run: &'r Run, model: &str) -> impl Iterator<Item = &'r CaseResult> {
    let leads = run.gpus.iter().all(|gpu| *gpu.model >= *model);
    let is_own = Vec::from_iter(run.gpus.iter().map(|gpu| gpu.model == model));
    run.results.iter().filter(move |result| {
        !matches!(result.outcome, Outcome::Skipped(_))
            && *result.gpu.and_then(|gpu| is_own.get(usize::from(gpu))).unwrap_or(&leads)
    })
}

fn check_of(problem: &Problem) -> Option<CheckKind> {
    match problem.scope {
        Scope::Node => Some(CheckKind::Driver),
        Scope::Stack => Some(CheckKind::Libraries),
        Scope::Untested if problem.class != Class::Harmless => Some(CheckKind::Testable),
        Scope::Untested | Scope::Note => None,
    }
}

pub(super) fn tests_anything(run: &Run, model: &str) -> bool {
    answered(run, model).next().is_some() || run.problems.iter().any(|it| check_of(it).is_some())
}

impl Track {
    /// Says whether anything was timed, and on which GPUs anything passed. `named_gpus` is given if it
    /// should be the usual number.
    pub(super) fn take_results(
        &mut self,
        run: &Run,
        named_gpus: Option<usize>,
        moment: &Moment<'_>,
    ) -> (bool, GpuSet) {
        let entries = self.entries(run, moment);
        let of_cases =
            &Moment { removed: self.gpus.matching(|_| true) - self.gpus.fitted(), ..*moment };
        let mut implied = self.take_sweeps(&entries);
        let (mut is_timed, mut passed, mut measured) =
            (false, GpuSet::default(), Measurements::default());
        for results in entries.chunk_by(|a, b| a.column == b.column) {
            let column = results[0].column;
            let mut verdict = Verdict::passing(implied.remove(&column).unwrap_or_default());
            measured.clear();
            for &Entry { slot, is_shared, result, .. } in results {
                // A sweep's failures belong to its shapes.
                let by_shape = result.sweep.as_ref().is_some_and(|it| !it.failed.is_empty());
                if let Some(fault) = Fault::of(&result.outcome).filter(|_| !by_shape) {
                    verdict.fail(self.struck(column, slot), fault);
                    continue;
                }
                verdict.passed = verdict.passed | GpuSet::only(slot);
                if result.sweep.is_none() {
                    measured.add(slot, result, is_shared);
                }
            }
            if !measured.costs.is_empty() {
                is_timed = true;
                self.set_unit(column, measured.is_throughput);
            }
            passed = passed | verdict.passed;
            self.series[column].add(verdict, &mut measured, of_cases);
        }
        measured.clear();
        for (column, passed) in implied {
            self.series[column].add(Verdict::passing(passed), &mut measured, of_cases);
        }
        self.take_problems(run, !entries.is_empty(), named_gpus, moment);
        (is_timed, passed)
    }

    /// In order of column and slot.
    fn entries<'r>(&mut self, run: &'r Run, moment: &Moment<'_>) -> Vec<Entry<'r>> {
        let model = self.cohort.model.clone();
        let mut own =
            Vec::from_iter((0..run.gpus.len()).filter(|&at| run.gpus[at].model == *model));
        own.sort_by_key(|&gpu| &run.gpus[gpu].uuid);
        let mut slots = vec![0; run.gpus.len()];
        own.into_iter().for_each(|gpu| slots[gpu] = self.slot(&run.gpus[gpu].uuid, moment));

        let columns = self.columns.clone();
        let cases = columns.iter().enumerate().filter_map(|(at, it)| Some((it.check.case()?, at)));
        let mut places = FxHashMap::from_iter(cases);
        // Sibling GPUs share one copy of each name, so its address saves hashing the text.
        let mut by_address = FxHashMap::with_capacity_and_hasher(places.len(), Default::default());
        let (mut entries, mut new) = (Vec::with_capacity(run.results.len()), Vec::new());
        for result in answered(run, &model) {
            let column = *by_address.entry(result.case.as_ptr()).or_insert_with(|| {
                *places.entry(&result.case).or_insert_with(|| {
                    new.push(CheckKind::Case(result.case.clone()));
                    columns.len() + new.len() - 1
                })
            });
            let (slot, is_shared) = match run.gpu_of(result).zip(result.gpu) {
                Some((gpu, at)) => (slots[usize::from(at)], gpu.shared),
                None => (self.slot("", moment), false),
            };
            entries.push(Entry { column, slot, is_shared, result });
        }
        self.add_columns(new);
        in_order(&entries, self.series.len())
    }

    fn slot(&mut self, uuid: &str, moment: &Moment<'_>) -> usize {
        let (slot, was_taken) = self.gpus.slot(uuid, moment.time);
        if was_taken {
            self.series.iter_mut().for_each(|series| series.siblings.forget(slot));
        }
        slot
    }

    fn add_columns(&mut self, checks: Vec<CheckKind>) {
        if checks.is_empty() {
            return;
        }
        self.series.reserve_exact(checks.len());
        self.series.resize_with(self.series.len() + checks.len(), Series::default);
        let new = |check| Column { check: Check::new(check), sweep: None, is_throughput: false };
        self.columns =
            Vec::from_iter(self.columns.iter().cloned().chain(checks.into_iter().map(new))).into();
    }

    fn edit_column(&mut self, column: usize, edit: impl FnOnce(&mut Column)) {
        let mut columns = Vec::clone(&self.columns);
        edit(&mut columns[column]);
        self.columns = columns.into();
    }

    /// Seconds and throughputs cannot be compared, so a change between them forgets the past.
    fn set_unit(&mut self, column: usize, is_throughput: bool) {
        if self.columns[column].is_throughput != is_throughput {
            self.edit_column(column, |column| column.is_throughput = is_throughput);
            self.series[column].forget_costs();
            for epoch in self.closed.iter_mut().filter(|it| column < it.cut.cases.len()) {
                Arc::make_mut(epoch).cut.cases[column].time = Windows::default();
            }
        }
    }

    /// The GPUs that a failure in `slot` speaks for. A node that has lost its driver cannot name
    /// them, so a failure that names none takes all that the case has passed on.
    fn struck(&self, column: usize, slot: usize) -> GpuSet {
        let all = self.series[column].passed & self.gpus.fitted();
        if self.gpus.slots[slot].uuid.is_empty() && !all.is_empty() {
            all
        } else {
            GpuSet::only(slot)
        }
    }

    /// A sweep names only the shapes that did not pass. This gives the passes that it implies, by
    /// column, for the shapes that have ever failed.
    fn take_sweeps(&mut self, entries: &[Entry<'_>]) -> FxHashMap<usize, GpuSet> {
        let report = |entry| Some((entry, Entry::sweep(entry)?));
        let reports = Vec::from_iter(entries.iter().filter_map(report));
        let mut implied = FxHashMap::default();
        for &(Entry { column: sweep, slot, .. }, report) in &reports {
            let sweep_check = self.columns[*sweep].check.clone();
            for column in 0..self.columns.len() {
                let Column { check, sweep: parent, .. } = self.columns[column].clone();
                let Some(shape) = check.case() else { continue };
                if report.failed.contains(shape) {
                    if parent.is_none() {
                        self.adopt_shape(column, shape, *sweep);
                    }
                } else if parent.as_ref() == Some(&sweep_check) && !report.not_run.contains(shape) {
                    let passed: &mut GpuSet = implied.entry(column).or_default();
                    *passed = *passed | GpuSet::only(*slot);
                }
            }
        }
        if !reports.is_empty() {
            let not_run = reports.iter().flat_map(|(_, report)| &report.not_run);
            let mut unreached = Vec::from_iter(not_run.map(Epoch::hash));
            unreached.sort_unstable();
            unreached.dedup();
            self.open.unreached = unreached.into();
        }
        implied
    }

    fn adopt_shape(&mut self, column: usize, shape: &CaseName, sweep: usize) {
        let parent = self.columns[sweep].check.clone();
        self.edit_column(column, |column| column.sweep = Some(parent));
        if self.open.has_reached(shape) && self.series[column].times().next().is_none() {
            self.series[column] =
                Series::passing(self.series[sweep].times(), self.series[sweep].passed);
        }
    }

    fn take_problems(
        &mut self,
        run: &Run,
        has_results: bool,
        named_gpus: Option<usize>,
        moment: &Moment<'_>,
    ) {
        let node = GpuSet::only(0);
        for check in [CheckKind::Driver, CheckKind::Libraries, CheckKind::Testable] {
            let mut verdict = Verdict::default();
            if check != CheckKind::Testable || !has_results {
                let problems =
                    run.problems.iter().filter(|it| check_of(it).as_ref() == Some(&check));
                problems.for_each(|problem| verdict.fail(node, Fault::of_problem(problem)));
            }
            if verdict.fault.is_none() && has_results {
                verdict = Verdict::passing(node);
            }
            self.take_verdict(check, verdict, moment);
        }
        if let Some(named) = named_gpus {
            let present = self.gpus.matching(|slot| slot.last_seen == moment.time);
            let mut verdict = Verdict::passing(self.gpus.matching(|_| true));
            if named < self.gpus.usual {
                let message = format!("its runs name {named} GPUs instead of {}", self.gpus.usual);
                let missing = self.gpus.fitted() & self.gpus.matching(|it| !it.uuid.is_empty());
                verdict = Verdict::passing(present);
                verdict
                    .fail(missing - present, Fault::new(Some(Class::HardwareFault), &message, ""));
            }
            self.take_verdict(CheckKind::AllGpus, verdict, moment);
        }
    }

    fn take_verdict(&mut self, check: CheckKind, verdict: Verdict, moment: &Moment<'_>) {
        let column = match self.columns.iter().position(|column| *column.check == check) {
            Some(column) if verdict.fault.is_some() || !verdict.passed.is_empty() => column,
            None if verdict.fault.is_some() => {
                // Runs from before anything could be tested were no passes.
                let passes = self.runs.iter().map(|run| run.0).filter(|_| self.has_cases());
                let series = Series::passing(passes, verdict.failed);
                self.add_columns(vec![check]);
                *self.series.last_mut().expect("it was just added") = series;
                self.series.len() - 1
            }
            _ => return,
        };
        self.series[column].add(verdict, &mut Measurements::default(), moment);
    }
}

impl<'r> Entry<'r> {
    fn sweep(&self) -> Option<&'r SweepReport> {
        self.result.sweep.as_deref()
    }
}

/// Counting them out takes a fraction of the time of a sort.
fn in_order<'r>(entries: &[Entry<'r>], columns: usize) -> Vec<Entry<'r>> {
    let mut next = vec![0; columns + 1];
    entries.iter().for_each(|entry| next[entry.column + 1] += 1);
    (0..columns).for_each(|column| next[column + 1] += next[column]);
    let mut ordered = entries.to_vec();
    for entry in entries {
        ordered[next[entry.column]] = *entry;
        next[entry.column] += 1;
    }
    ordered.chunk_by_mut(|a, b| a.column == b.column).for_each(|it| it.sort_by_key(|it| it.slot));
    ordered
}
