//! Weighs a diagnosis against self-tests of this machine, and says whether the machine or the stack
//! is at fault.
//!
//! A pass means "not reproduced". A defect that the tests meet in some other operation is only
//! remarked on, because old news must not explain an unrelated error.

use std::{path::Path, slice};

use gpuvitals_model::{
    Blame, Case, CaseResult, Class, Outcome, Run, Scope, Status, Verdict, Versions, component,
    health::{Concern, Health},
    knowledge,
    text::{count, printable},
    version_matches,
};
use gpuvitals_node::stack::StackSpec;
use serde::Serialize;

use super::{Cause, Confidence, Diagnosis};

#[derive(Debug, Serialize)]
pub struct Trial {
    pub stack: String,
    pub verdict: TrialVerdict,
    pub summary: String,
    pub(crate) versions: Versions,
}

gpuvitals_model::words! {
    pub enum TrialVerdict {
        MachineFaulty,
        StackDefective,
        /// The operation that failed fails, or is declined, without the user's program too.
        Reproduced,
        /// It proves nothing against the user's program.
        NotReproduced,
        NotTested,
    }
}

/// What passing self-tests speak against.
const CLEARED_BY_A_PASS: [Class; 6] = [
    Class::LibraryMismatch,
    Class::LibraryMissing,
    Class::ArchUnsupported,
    Class::DriverTooOld,
    Class::DriverMismatch,
    Class::DriverFault,
];

impl Diagnosis {
    /// Takes in a run on each stack, which should have [`super::Reported::case`] among its cases.
    pub fn weigh(&mut self, tested: &[(&StackSpec, &Run)], concerns: &[Concern]) {
        let mut all_clear = true;
        for &(spec, run) in tested {
            let is_the_jobs = self.is_the_jobs_stack(spec, run);
            let (verdict, summary) = self.judge(run, concerns);
            all_clear &= is_the_jobs
                && verdict == TrialVerdict::NotReproduced
                && tally(run, Status::Skipped) == 0;
            let (stack, versions) = (run.stack.clone(), run.versions.clone());
            self.trials.push(Trial { stack, verdict, summary, versions });
        }
        if all_clear && !tested.is_empty() {
            self.drop_guesses();
        }
        if self.trials.iter().any(|trial| trial.verdict != TrialVerdict::NotTested) {
            self.check = None;
        }
    }

    fn judge(&mut self, run: &Run, concerns: &[Concern]) -> (TrialVerdict, String) {
        let wanted = self.facts.case.as_ref().map(Case::name);
        let (own, others): (Vec<_>, Vec<_>) =
            run.results.iter().partition(|result| Some(&result.case) == wanted.as_ref());
        let (old_news, news): (Vec<_>, Vec<_>) = (others.into_iter())
            .filter_map(|result| Some((result, result.outcome.failure()?)))
            .partition(|(_, failure)| failure.known_defect.is_some());
        for (result, failure) in old_news {
            self.note(format!(
                "Stack {} also has a known defect, in {}, which is not this error. {}",
                run.stack, result.case, failure.advice
            ));
        }

        let of_machine = machine_faults(run, concerns);
        let problems = run.problems.iter().filter(|problem| problem.scope == Scope::Stack);
        let of_stack: Vec<_> = (problems
            .map(|it| found(it.class, Confidence::Likely, &it.message, &it.advice)))
        .chain(
            news.iter()
                .filter(|(_, it)| it.blame == Blame::Stack)
                .filter_map(|(result, _)| of_result(result, Confidence::Likely)),
        )
        .collect();
        let again = own.iter().find_map(|result| of_result(result, Confidence::Certain));
        let is_skipped = |result: &&CaseResult| result.outcome.status() == Status::Skipped;
        let untried = own.first().filter(|_| own.iter().all(is_skipped));
        let passes = || run.results.iter().filter(|result| result.outcome == Outcome::Pass);
        let untried_library = self
            .facts
            .library
            .filter(|name| !passes().any(|it| it.case.exercises(name) == Some(true)));
        let passed = format!("{} passed", count(tally(run, Status::Pass), "self-test"));

        let judgement = if let Some(fault) = of_machine.first() {
            (TrialVerdict::MachineFaulty, format!("This machine is at fault: {}", fault.summary))
        } else if let Some(defect) = of_stack.first() {
            (
                TrialVerdict::StackDefective,
                format!("The stack is at fault, not the machine: {}", defect.summary),
            )
        } else if let Some(again) = &again {
            let is_unplaced = news.iter().any(|(_, it)| it.blame == Blame::Unplaced);
            let place = if is_unplaced { "the library or this machine" } else { "the library" };
            (
                TrialVerdict::Reproduced,
                format!(
                    "It happens without your program, so it lies in {place}: {}. Otherwise {passed}.",
                    again.summary
                ),
            )
        } else if !news.is_empty() || Verdict::of(slice::from_ref(run), &[]) == Verdict::NoVerdict {
            (TrialVerdict::NotTested, Verdict::explain(slice::from_ref(run), &[]))
        } else if let Some(CaseResult { case, outcome, .. }) = untried {
            let why = outcome.message().unwrap_or_default();
            (
                TrialVerdict::NotTested,
                format!(
                    "The operation that failed, {case}, was skipped: {why}. Otherwise {passed}."
                ),
            )
        } else if let Some(name) = untried_library {
            (
                TrialVerdict::NotTested,
                format!(
                    "The error is from {name}, and no self-test of that passed. Otherwise {passed}."
                ),
            )
        } else {
            (
                TrialVerdict::NotReproduced,
                format!(
                    "{passed}. That shows no fault in this machine or stack now, and is no proof of one in your program."
                ),
            )
        };
        of_machine.into_iter().chain(of_stack).chain(again).for_each(|cause| self.add(cause));
        judgement
    }

    /// Says so when the input comes from other software than was tested.
    fn is_the_jobs_stack(&mut self, spec: &StackSpec, run: &Run) -> bool {
        let stack = &run.stack;
        let strangers = self.facts.environments.iter().filter(|path| !spec.names(Path::new(path)));
        let strangers = strangers.map(|path| {
            format!("The traceback's packages are in {path}, which is not stack {stack}. If the job ran from there, test that: --stack {path}")
        });
        let changed = [component::TORCH, component::JAX, component::TENSORFLOW, component::DRIVER]
            .into_iter()
            .filter_map(|name| {
                let (then, now) = (self.facts.versions.get(name)?, run.versions.get(name)?);
                (!version_matches(now, then)).then(|| {
                    format!("The input has {name} {then}, but stack {stack} here has {now}.")
                })
            });
        let differences: Vec<_> = strangers.chain(changed).collect();
        let is_the_same = differences.is_empty();
        differences.into_iter().for_each(|difference| self.note(difference));
        is_the_same
    }

    fn drop_guesses(&mut self) {
        let is_cleared = |cause: &Cause| {
            cause.confidence >= Confidence::Possible && CLEARED_BY_A_PASS.contains(&cause.class)
        };
        if !self.causes.iter().all(is_cleared) {
            for cause in self.causes.extract_if(.., |cause| is_cleared(cause)) {
                self.ruled_out.push(format!(
                    "There is no {} here: the stack is whole and passes its self-tests.",
                    cause.class
                ));
            }
        }
    }

    /// What was measured goes before what was only read, where they are as sure.
    fn add(&mut self, mut measured: Cause) {
        if let Some(at) = self.causes.iter().position(|cause| cause.class == measured.class) {
            let mut read = self.causes.remove(at);
            let finding = format!("here: {}", measured.summary);
            if read.confidence <= measured.confidence
                || read.lines.is_empty()
                || measured.class == Class::ShapeLimit
            {
                read.confidence = read.confidence.min(measured.confidence);
                measured = read;
            } else {
                (measured.evidence, measured.lines) = (read.evidence, read.lines);
            }
            if measured.evidence.len() <= measured.lines.len() + 1
                && !measured.evidence.contains(&finding)
            {
                measured.evidence.push(finding);
            }
        }
        self.causes.retain(|cause| cause.class != Class::Unknown);
        let is_surer = |cause: &Cause| {
            cause.confidence < measured.confidence && cause.class != Class::Harmless
        };
        self.causes
            .insert(self.causes.iter().take_while(|cause| is_surer(cause)).count(), measured);
    }
}

fn tally(run: &Run, status: Status) -> usize {
    run.results.iter().filter(|result| result.outcome.status() == status).count()
}

fn machine_faults(run: &Run, concerns: &[Concern]) -> Vec<Cause> {
    let problems = run.problems.iter().filter(|problem| problem.scope == Scope::Node);
    let concerns = concerns.iter().filter(|concern| concern.health == Health::Faulty);
    let on_a_gpu =
        |result: &&CaseResult| result.outcome.failure().is_some_and(|it| it.blame == Blame::Gpu);
    (problems.map(|it| found(it.class, Confidence::Likely, &it.message, &it.advice)))
        .chain(concerns.map(|it| found(it.class, Confidence::Likely, &it.message, "")))
        .chain(
            run.results
                .iter()
                .filter(on_a_gpu)
                .filter_map(|result| of_result(result, Confidence::Likely)),
        )
        .collect()
}

fn of_result(result: &CaseResult, confidence: Confidence) -> Option<Cause> {
    let case = &result.case;
    match &result.outcome {
        Outcome::Fail(failure) => {
            let class =
                if failure.blame == Blame::Gpu { Class::HardwareFault } else { failure.class };
            Some(found(
                class,
                confidence,
                &format!("{case} fails: {}", failure.message),
                &failure.advice,
            ))
        }
        Outcome::Unsupported(why) => Some(found(
            Class::ShapeLimit,
            Confidence::Likely,
            &format!("{case} is declined: {why}"),
            "",
        )),
        Outcome::Pass | Outcome::Skipped(_) => None,
    }
}

fn found(class: Class, confidence: Confidence, message: &str, advice: &str) -> Cause {
    let advice = if advice.is_empty() { knowledge::advice(class) } else { advice };
    Cause::new(class, confidence, printable(message), printable(advice))
}
