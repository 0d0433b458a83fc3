//! Whose fault is a failure? Blaming a GPU drains a node, and a library defect is on every node,
//! so a GPU is blamed only on evidence that no library could produce.

mod evidence;
mod repeat;

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::{
    Blame, Case, CaseResult, Class, Outcome, Run, Scope,
    case::{Gpus, Library},
    knowledge,
};

use self::evidence::find;
pub(crate) use self::{
    evidence::has_failed,
    repeat::{FALSE_BLAME, chance_of_a_race},
};
use crate::{protocol::Task, runner::Runner};

/// Runs the failures again, and gives each its blame and its advice.
pub(super) fn place_failures(runner: &Runner<'_>, run: &mut Run) {
    let failed: Vec<_> = (run.results.iter().enumerate())
        .filter(|(_, result)| result.sweep.is_none() && result.outcome.failure().is_some())
        .filter_map(|(at, result)| Some((at, result.gpu?, result.case.case()?)))
        // A group has placed its own.
        .filter(|(.., case)| case.spec().gpus != Gpus::Group)
        .collect();
    if failed.is_empty() {
        return;
    }
    let class = |at: usize| run.results[at].outcome.failure().map(|failure| failure.class);
    // Starting a framework again takes many seconds, which a known defect on every GPU is not worth.
    let is_settled = |&&(at, gpu, ref case): &&(usize, u16, Case)| {
        let model = &runner.device(gpu).gpu.model;
        case.spec().library.and_then(Library::framework).is_some()
            && failed.iter().filter(|it| it.2 == *case).count() == runner.plan.tested_alone().len()
            && class(at)
                .and_then(|it| knowledge::known_defect(&run.versions, case, it, model))
                .is_some()
    };
    let again = runner.round(|gpu| {
        let (hung, others): (Vec<_>, Vec<_>) = failed
            .iter()
            .filter(|it| it.1 == gpu && !is_settled(it))
            .partition(|it| class(it.0) == Some(Class::Hang));
        let cases =
            others.into_iter().chain(hung.into_iter().take(1)).map(|it| Task::Case(it.2.clone()));
        let mut tasks: Vec<_> = cases.collect();
        if !tasks.is_empty() {
            tasks.insert(0, Task::OwnKernels);
        }
        tasks
    });
    let mut evidence: Vec<_> = failed
        .iter()
        .map(|(at, gpu, _)| evidence::gather(runner, run, *gpu, &run.results[*at], &again.results))
        .collect();

    // One case is enough for each GPU, so take the failure that is quickest to repeat.
    let mut candidates: Vec<_> = failed
        .iter()
        .zip(&evidence)
        .filter(|(_, it)| it.needs_repeating())
        .map(|(it, _)| it)
        .collect();
    candidates.sort_by_key(|it| {
        std::cmp::Reverse((class(it.0) == Some(Class::Hang), class(it.0) == Some(Class::Crash)))
    });
    let to_repeat: BTreeMap<_, _> = candidates
        .into_iter()
        .filter(|it| !class(it.0).is_some_and(Class::is_shortage))
        .map(|it| (it.1, &it.2))
        .collect();
    let fails_alone: BTreeSet<_> = to_repeat
        .into_iter()
        .filter(|(gpu, case)| repeat::fails_alone(runner, *gpu, case))
        .map(|(gpu, _)| gpu)
        .collect();

    let has_mixed_parts = run
        .problems
        .iter()
        .any(|it| it.scope == Scope::Stack && it.class == Class::LibraryMismatch);
    for ((at, gpu, case), evidence) in failed.iter().zip(&mut evidence) {
        let CaseResult { outcome: Outcome::Fail(failure), engine, .. } = &mut run.results[*at]
        else {
            continue;
        };
        // cuDNN says that it cannot load a part when the part is of another version.
        if has_mixed_parts && failure.class == Class::LibraryMissing {
            (failure.class, failure.advice) = (Class::LibraryMismatch, String::new());
        }
        let defect = knowledge::known_defect(
            &run.versions,
            case,
            failure.class,
            &runner.device(*gpu).gpu.model,
        );
        evidence.known_defect = defect.is_some();
        evidence.fails_alone = fails_alone.contains(gpu) && !evidence.siblings_fail;
        let (blame, why) = evidence.weigh(case, failure.class);
        let defect = defect.filter(|_| blame == Blame::Stack);
        let next_step = match (blame, defect) {
            (_, Some(defect)) => format!("{} {}", defect.summary, defect.advice()),
            _ if !failure.advice.is_empty() => failure.advice.clone(),
            (Blame::Gpu, _) => {
                "Drain the node, reset the GPU and test again; replace it if the failure returns."
                    .into()
            }
            _ => knowledge::advice(failure.class).into(),
        };
        (failure.blame, failure.known_defect) = (blame, defect.map(|defect| defect.id.clone()));
        failure.advice = format!("{why} {next_step}");
        if knowledge::is_blocked_by_pytorch(&run.versions, case, engine.as_deref()) {
            failure.advice += " PyTorch's errata block this engine, so PyTorch jobs do not get it.";
        }
    }
    blame_sweeps(run);
}

/// A sweep takes the worst blame among its shapes.
fn blame_sweeps(run: &mut Run) {
    for at in 0..run.results.len() {
        let CaseResult { gpu: Some(gpu), sweep: Some(report), .. } = &run.results[at] else {
            continue;
        };
        let shapes = report
            .failed
            .iter()
            .filter_map(|shape| find(&run.results, *gpu, shape)?.outcome.failure());
        let worst = shapes.min_by_key(|failure| failure.blame).cloned();
        if let (Some(shape), Outcome::Fail(whole)) = (worst, &mut run.results[at].outcome) {
            (whole.class, whole.blame, whole.known_defect, whole.advice) =
                (shape.class, shape.blame, shape.known_defect, shape.advice);
        }
    }
}
