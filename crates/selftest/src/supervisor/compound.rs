//! Compound cases: a sweep's shapes, or one case on every engine. Each part is checked by itself,
//! so a crash is attributed to the right one.

use std::{num::NonZero, thread};

use gpuvitals_model::{
    Case, CaseResult, Class, Failure, Outcome, SweepReport,
    case::{EngineChoice, Library, Sweep},
};

use super::{Supervisor, unexpected_reply};
use crate::{
    kinds,
    protocol::{Mode, Reply, Request},
};

/// A compound case stops after this many.
const MOST_FAILED_PARTS: usize = 256;
const MOST_RESTARTS: u32 = 8;
/// Bounds the memory that waiting plans hold.
const PLANNED_TOGETHER: usize = 120;
const MOST_PLANNING_THREADS: usize = 8;
/// As many engines as PyTorch tries.
const AUTOTUNED: usize = 10;

impl Supervisor<'_> {
    pub(super) fn sweep(&mut self, sweep: &Sweep) -> Vec<CaseResult> {
        self.run_parts(&Case::Sweep(*sweep), &Vec::from_iter(kinds::sweep::shapes(sweep)), "shapes")
    }

    pub(super) fn every_engine(&mut self, case: &Case) -> Vec<CaseResult> {
        let most = if case.engine() == EngineChoice::Top { AUTOTUNED } else { usize::MAX };
        match self.on_offered_engines(case, most) {
            Ok(parts) => self.run_parts(case, &parts, "engines"),
            Err(outcome) => vec![CaseResult::new(None, case.name(), outcome)],
        }
    }

    /// A job whose engine is no longer offered tunes again, and takes the fastest. One that fails
    /// has no time, so it may be that one.
    pub(super) fn autotune(&mut self, case: &Case, mode: Mode) -> Option<CaseResult> {
        let mut fastest = None::<CaseResult>;
        for part in &self.on_offered_engines(case, AUTOTUNED).ok()? {
            let mut result = CaseResult { case: case.name(), ..self.run(part, mode) };
            let is_faster = fastest.as_ref().is_none_or(|it| result.seconds() < it.seconds());
            match &mut result.outcome {
                Outcome::Fail(failure) => {
                    failure.message = format!("on {}, {}", part.engine(), failure.message);
                    return Some(result);
                }
                Outcome::Pass if is_faster => fastest = Some(result),
                _ => {}
            }
        }
        // Between engines that are about as fast the choice varies, and these with it.
        let (digest, memory_bytes, first_result_seconds) = Default::default();
        Some(CaseResult { digest, memory_bytes, first_result_seconds, ..fastest? })
    }

    fn on_offered_engines(&mut self, case: &Case, most: usize) -> Result<Vec<Case>, Outcome> {
        let Reply::Engines(ids) =
            self.ask_of(case.spec().library, &Request::ListEngines(case.clone()))?
        else {
            return Err(unexpected_reply());
        };
        Ok(ids?
            .into_iter()
            .take(most)
            .filter_map(|id| case.on_engine(&EngineChoice::Named(id.into())))
            .collect())
    }

    /// The result of the whole, followed by those of the parts that failed.
    pub(super) fn run_parts(
        &mut self,
        whole: &Case,
        parts: &[Case],
        noun: &str,
    ) -> Vec<CaseResult> {
        let (mut report, mut failures) = (SweepReport::default(), Vec::<CaseResult>::new());
        let mut last_outcome = Outcome::Unsupported("the heuristics offer no engine for it".into());
        let most_starts = self.starts + MOST_RESTARTS;
        let is_cudnn = whole.spec().library == Some(Library::Cudnn);
        let (mut planning_worker, mut planning_failure) = (0, None);
        for (at, part) in parts.iter().enumerate() {
            self.control.advance(matches!(whole, Case::Sweep(_)).into());
            let is_pointless = failures
                .last()
                .and_then(|result| result.outcome.failure())
                .is_some_and(|it| affects_every_part(it.class));
            if is_pointless || failures.len() >= MOST_FAILED_PARTS || self.starts > most_starts {
                report.not_run.push(part.name());
                continue;
            }
            let is_unplanned = at % PLANNED_TOGETHER == 0 || self.starts != planning_worker;
            if is_cudnn && is_unplanned && planning_failure.is_none() {
                let end = parts.len().min((at + 1).next_multiple_of(PLANNED_TOGETHER));
                // If planning kills the worker, planning each part by itself shows which one does.
                planning_failure = self.plan_ahead(&parts[at..end]).err();
                planning_worker = self.starts;
            }
            let result = self.run(part, Mode::Checked);
            match result.outcome {
                Outcome::Pass => {}
                Outcome::Fail(_) if report.failed.contains(&result.case) => {}
                Outcome::Fail(_) => {
                    report.failed.push(result.case.clone());
                    failures.push(result);
                }
                not_run => {
                    report.not_run.push(result.case);
                    last_outcome = not_run;
                }
            }
        }
        if is_cudnn && planning_failure.is_none() && self.worker.is_some() {
            // A timed case must pay for its own plan.
            planning_failure = self.plan_ahead(&[]).err();
        }
        let outcome = match failures.first().and_then(|result| result.outcome.failure()) {
            Some(first) => Failure::new(
                first.class,
                format!("{} of {} {noun} failed", failures.len(), parts.len()),
            )
            .into(),
            None if report.not_run.len() == parts.len() => last_outcome,
            None => match (self.reason_to_halt(), planning_failure) {
                (Some(reason), _) => Outcome::Skipped(reason.into()),
                (None, Some(Outcome::Fail(failure))) => Failure::new(
                    failure.class,
                    format!("while planning on several threads, {}", failure.message),
                )
                .into(),
                (None, _) => Outcome::Pass,
            },
        };
        let mut whole = CaseResult::new(None, whole.name(), outcome);
        if whole.outcome.has_run() {
            whole.sweep = Some(Box::new(report));
        }
        [vec![whole], failures].concat()
    }

    fn plan_ahead(&mut self, cases: &[Case]) -> Result<Reply, Outcome> {
        // Every GPU has a worker, and they share the cores.
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let threads = (cores / self.plan.devices.len().max(1)).clamp(1, MOST_PLANNING_THREADS);
        self.ask_of(Some(Library::Cudnn), &Request::PlanAhead { cases: cases.into(), threads })
    }
}

/// Whether a failure of this class has nothing to do with the part that met it.
fn affects_every_part(class: Class) -> bool {
    !matches!(
        class,
        Class::WrongResult | Class::Crash | Class::Hang | Class::LibraryBug | Class::Unknown
    )
}
