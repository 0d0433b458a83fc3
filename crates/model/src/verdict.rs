//! What a set of runs says of the node as a whole.

use std::collections::BTreeMap;

use crate::{
    Blame, CaseResult, Gpu, Outcome, Run, Scope, Status,
    case::Coverage,
    health::{Concern, Health},
};

crate::words! {
    /// Ordered by precedence: where several apply, the first stands.
    pub enum Verdict {
        /// Drain the node.
        Faulty,
        /// Draining would fix nothing.
        StackDefective,
        NoVerdict,
        Healthy,
    }
}

impl Verdict {
    pub fn of(runs: &[Run], concerns: &[Concern]) -> Self {
        worst(runs, concerns).map_or(Self::Healthy, |(verdict, _)| verdict)
    }

    /// The verdict and its chief reason, in one line.
    pub fn explain(runs: &[Run], concerns: &[Concern]) -> String {
        match worst(runs, concerns) {
            Some((Self::Faulty, reason)) => format!("Faulty, drain this node: {reason}"),
            Some((Self::StackDefective, reason)) => {
                format!("Defective stack, do not drain: {reason}")
            }
            Some((_, reason)) => format!("No verdict: {reason}"),
            None => {
                let results = || runs.iter().flat_map(|run| &run.results);
                let tally = |status| {
                    (results().filter(|result| result.outcome.status() == status).count(), status)
                };
                let others = [Status::Unsupported, Status::Skipped]
                    .map(tally)
                    .into_iter()
                    .filter(|(number, _)| *number > 0);
                let others: String =
                    others.map(|(number, status)| format!(", {number} {status}")).collect();
                format!("Healthy: {} passed{others}", tally(Status::Pass).0)
            }
        }
    }
}

fn worst(runs: &[Run], concerns: &[Concern]) -> Option<(Verdict, String)> {
    let is_a_burn_in = runs.iter().any(Run::is_a_burn_in);
    let faults = concerns.iter().filter_map(|concern| match concern.health {
        Health::Faulty => Some((Verdict::Faulty, concern.message.clone())),
        // Jobs can run on such a node, but a burn-in vouches that nothing is amiss.
        Health::Degraded if is_a_burn_in => Some((Verdict::NoVerdict, concern.message.clone())),
        _ => None,
    });
    faults.chain(runs.iter().flat_map(objections)).min_by_key(|(verdict, _)| *verdict)
}

/// Everything in a run that rules out "healthy".
fn objections(run: &Run) -> Vec<(Verdict, String)> {
    let problems = run.problems.iter().filter_map(|problem| match problem.scope {
        Scope::Node => Some((Verdict::Faulty, problem.message.clone())),
        Scope::Stack if !run.gpus.is_empty() => {
            Some((Verdict::StackDefective, format!("{}: {}", run.stack, problem.message)))
        }
        Scope::Untested => Some((Verdict::NoVerdict, problem.message.clone())),
        Scope::Stack | Scope::Note => None,
    });
    let failures = run.results.iter().filter_map(|result| {
        let (failure, gpu) =
            (result.outcome.failure()?, run.gpu_of(result).map_or("", |gpu| &gpu.uuid));
        let (verdict, place) = match failure.blame {
            Blame::Gpu => (Verdict::Faulty, gpu),
            Blame::Stack => (Verdict::StackDefective, &*run.stack),
            Blame::Unplaced => (Verdict::NoVerdict, gpu),
        };
        Some((verdict, format!("{place}: {} in {}", failure.class, result.case)))
    });
    problems
        .chain(failures)
        .chain(why_untested(run).map(|why| (Verdict::NoVerdict, why.to_owned())))
        .chain(run.gaps_in_burn_in().map(|(gpu, gap)| {
            let (how, why) = (gap.outcome.status(), gap.outcome.message().unwrap_or_default());
            (Verdict::NoVerdict, format!("{}: {} was {how}: {why}", gpu.uuid, gap.case))
        }))
        .collect()
}

impl Run {
    pub fn is_a_burn_in(&self) -> bool {
        self.results.iter().any(|result| result.case.is_burn())
    }

    /// A burn-in vouches for every GPU, so one that was busy, short of memory or never loaded cannot
    /// be passed over. A GPU may decline only what its model lacks.
    pub fn gaps_in_burn_in(&self) -> impl Iterator<Item = (&Gpu, &CaseResult)> {
        let results = if self.is_a_burn_in() { &self.results[..] } else { &[] };
        let vital = results.iter().filter(|result| result.case.is_vital_to_burn_in());
        let vital = vital.filter_map(|result| Some((self.gpu_of(result)?, result)));
        let passes = vital.clone().filter(|(_, result)| result.outcome == Outcome::Pass);
        vital.filter(move |(gpu, result)| match result.outcome.status() {
            Status::Skipped => true,
            Status::Unsupported => {
                passes.clone().any(|(like, it)| like.model == gpu.model && it.case == result.case)
                    || !passes.clone().any(|(_, it)| it.gpu == result.gpu && it.case.is_burn())
            }
            _ => false,
        })
    }
}

/// Incidental cases are evidence only in a run that has no others.
fn why_untested(run: &Run) -> Option<&str> {
    let is_incidental = |result: &&CaseResult| {
        result.case.case().is_some_and(|case| case.spec().coverage == Coverage::Incidental)
    };
    let (incidental, computing): (Vec<_>, Vec<_>) = run.results.iter().partition(is_incidental);
    let evidence = if computing.is_empty() { incidental } else { computing };
    match evidence.first() {
        None => Some("no GPU is visible; see CUDA_VISIBLE_DEVICES"),
        Some(_) if evidence.iter().any(|result| result.outcome == Outcome::Pass) => {
            wholly_declined(run)
        }
        Some(first) => first.outcome.message(),
    }
}

/// A library may decline a case. If it declines several of a required kind and runs none, that kind
/// has not been tested.
fn wholly_declined(run: &Run) -> Option<&str> {
    let mut by_kind: BTreeMap<&str, Vec<&CaseResult>> = BTreeMap::new();
    for result in &run.results {
        let required = result.case.case().filter(|it| it.spec().coverage == Coverage::Required);
        if let Some(case) = required {
            by_kind.entry(case.kind()).or_default().push(result);
        }
    }
    by_kind.into_values().find_map(|results| {
        let are_declined = results.iter().all(|it| it.outcome.status() == Status::Unsupported);
        let are_several = results.iter().any(|other| other.case != results[0].case);
        results[0].outcome.message().filter(|_| are_declined && are_several)
    })
}
