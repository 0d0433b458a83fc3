//! When a failure stops counting against a GPU. The agent and the collector must agree on it.

use serde::{Deserialize, Serialize};

use crate::{Blame, CaseName, CaseResult, Class, Outcome, Run};

const KEPT: usize = 16;

/// A failure that no later result has superseded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OpenFailure {
    pub stack: String,
    pub case: CaseName,
    /// The sweep that found it, whose next pass speaks for it too.
    sweep: Option<CaseName>,
    pub class: Class,
    pub blame: Blame,
}

impl OpenFailure {
    /// None unless `result`, which is one of `run`'s, is a failure.
    pub fn of(result: &CaseResult, run: &Run) -> Option<Self> {
        let failure = result.outcome.failure()?;
        let has_found_it = |other: &&CaseResult| {
            other.sweep.as_ref().is_some_and(|report| report.failed.contains(&result.case))
        };
        Some(Self {
            stack: run.stack.clone(),
            case: result.case.clone(),
            sweep: run.results.iter().rfind(has_found_it).map(|sweep| sweep.case.clone()),
            class: failure.class,
            blame: failure.blame,
        })
    }

    /// Adds it to a GPU's failures, of which only the gravest few are kept.
    pub fn join(self, failures: &mut Vec<Self>) {
        if !failures.contains(&self) {
            failures.push(self);
            failures.sort_by_key(|open| (open.blame != Blame::Gpu, open.blame == Blame::Stack));
            failures.truncate(KEPT);
        }
    }

    /// A shape is named only by its sweep, and a site test's case only if the command got through.
    pub fn is_kept_by(&self, result: &CaseResult) -> bool {
        let is_its_command =
            self.case.strip_prefix(&*result.case).is_some_and(|rest| rest.starts_with('/'));
        self.case == result.case
            || self.sweep.as_ref() == Some(&result.case)
            || (is_its_command && result.outcome != Outcome::Pass)
    }

    /// What a GPU is to blame for takes a pass, on any stack. The rest take any answer of their own.
    pub fn is_superseded_by(&self, result: &CaseResult, stack: &str) -> bool {
        let passed = result.outcome == Outcome::Pass;
        let left_it_out = result.sweep.as_ref().is_some_and(|it| it.not_run.contains(&self.case));
        let retested = !left_it_out
            && !matches!(result.outcome, Outcome::Skipped(_))
            && (self.case == result.case
                || (passed
                    && (self.sweep.as_ref() == Some(&result.case)
                        || result.case.outlasts(&self.case))));
        retested && if self.blame == Blame::Gpu { passed } else { self.stack == stack }
    }
}
