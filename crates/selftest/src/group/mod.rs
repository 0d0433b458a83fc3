//! Runs NCCL's cases over a node's idle GPUs. Each GPU of a group gets the group's result.

mod blame;
mod pairs;
mod ranks;

use std::{collections::BTreeMap, slice};

use gpuvitals_model::{
    Case, CaseResult, Class, Failure, Measure, Outcome, Problem, Scope,
    case::{Collective, MOST_RANKS},
    device::ComputeMode,
};
use gpuvitals_node::stack::Lib;

use self::{
    blame::Cause,
    pairs::{Pair, Suspect},
    ranks::Ranks,
};
use crate::{
    protocol::{Mode, Request},
    runner::Runner,
    stragglers::SLOW_IN_ONE_CASE,
    supervisor::{self, Report},
};

/// Links are timed with the largest case's bytes, within these.
const LINK_BYTES: [u64; 2] = [1 << 20, 64 << 20];

pub(crate) fn run(runner: &Runner<'_>, cases: &[Collective]) -> Report {
    let mut by_ranks: BTreeMap<_, Vec<_>> = BTreeMap::new();
    cases.iter().for_each(|&case| by_ranks.entry(case.ranks).or_default().push(case));
    let (mut report, devices) = (Report::default(), runner.plan.devices.len() as u16);
    for (ranks, cases) in by_ranks {
        let members = members(runner, ranks);
        report.absorb(
            members.as_ref().map_or_else(|_| Report::default(), |gpus| test(runner, gpus, &cases)),
        );
        let others = (0..devices).filter(|gpu| !members.as_ref().is_ok_and(|it| it.contains(gpu)));
        for gpu in others {
            let why = members.as_ref().err().map_or("it was not one of the ranks", |why| why);
            let skipped = |&case| {
                CaseResult::new(Some(gpu), Case::Nccl(case).name(), Outcome::Skipped(why.into()))
            };
            report.results.extend(cases.iter().map(skipped));
        }
        runner.control.advance(
            u64::from(devices)
                * cases.iter().map(|&it| supervisor::steps(&Case::Nccl(it))).sum::<u64>(),
        );
    }
    report
}

/// The GPU of each rank. Ranks share GPUs only if the node has too few.
fn members(runner: &Runner<'_>, ranks: Option<u64>) -> Result<Vec<u16>, String> {
    let (plan, device) = (runner.plan, |gpu| runner.device(gpu));
    let obstacle = |gpu| runner.control.reason_to_stop(slice::from_ref(&device(gpu).selector));
    let whole = || (0..plan.devices.len() as u16).filter(|&gpu| device(gpu).parent.is_none());
    let idle = Vec::from_iter(whole().filter(|&gpu| obstacle(gpu).is_none()));
    let wanted = ranks.map_or(idle.len().clamp(2, MOST_RANKS as usize), |ranks| ranks as usize);
    let can_share = ranks.is_some()
        && idle.len() == plan.node_gpus
        && idle.iter().all(|&gpu| device(gpu).compute_mode == ComputeMode::Shared);
    match () {
        () if !runner.stack.has(Lib::Nccl) => Err("the stack has no NCCL".into()),
        () if idle.len() >= wanted || can_share => {
            Ok(idle.iter().copied().cycle().take(wanted).collect())
        }
        () => Err(whole().find_map(obstacle).unwrap_or(format!("it takes {wanted} whole GPUs"))),
    }
}

fn test(runner: &Runner<'_>, gpus: &[u16], cases: &[Collective]) -> Report {
    let (mut report, mut joined, mut outcomes) = (Report::default(), None::<Ranks<'_>>, Vec::new());
    let mut obstacle = None;
    for &case in cases {
        let run = |_| Some(Request::Run(Case::Nccl(case), Mode::Measured));
        let outcome = obstacle.clone().map_or(Ok(()), Err).and_then(|()| {
            let is_new = joined.is_none();
            let ranks = joined.get_or_insert_with(|| Ranks::new(runner, gpus));
            if is_new {
                ranks.join().inspect_err(|outcome| obstacle = Some(outcome.clone()))?;
            }
            ranks.ask(run)
        });
        if let Err(outcome) = &outcome {
            report.absorb(joined.take().map(Ranks::close).unwrap_or_default());
            if outcome.failure().is_some_and(|it| it.class == Class::Hang) {
                obstacle.get_or_insert(Outcome::Skipped("an earlier case hung".into()));
            }
        }
        outcomes.push(
            outcome.map_or_else(|it| CaseResult::new(None, Case::Nccl(case).name(), it), combined),
        );
    }
    if let Some(mut ranks) = joined {
        let bytes = cases.iter().map(|case| case.bytes.min(LINK_BYTES[1])).max().unwrap_or(0);
        if bytes >= LINK_BYTES[0] && gpus.len() >= 3 && gpus.is_sorted_by(|a, b| a < b) {
            report.problems.extend(slow_link(runner, &mut ranks, gpus, bytes));
        }
        report.absorb(ranks.close());
    }

    let mut known = None;
    for (case, mut result) in cases.iter().zip(outcomes) {
        // A smaller group has another speed, which would pass for a change.
        if case.ranks.is_none() && gpus.len() != runner.plan.node_gpus {
            (result.measure, result.memory_bytes) = (None, None);
        }
        let blamed = result.outcome.failure().map(|failure| {
            let cause =
                known.unwrap_or_else(|| Cause::of(runner, &Case::Nccl(*case), gpus, failure));
            known = Some(cause).filter(|it| !matches!(it, Cause::Unknown(_)));
            (cause, failure)
        });
        for gpu in (0..runner.plan.devices.len() as u16).filter(|gpu| gpus.contains(gpu)) {
            let outcome = blamed.map(|(cause, failure)| cause.outcome_on(runner, gpu, failure));
            let outcome = outcome.unwrap_or_else(|| result.outcome.clone());
            report.results.push(CaseResult { gpu: Some(gpu), outcome, ..result.clone() });
        }
    }
    report
}

/// A wrong result if any rank has one. The time is the ranks' mean, as in nccl-tests.
fn combined(mut results: Vec<CaseResult>) -> CaseResult {
    let seconds = results.iter().map(CaseResult::seconds).sum::<Option<f64>>();
    let measure = seconds.map(|sum| Measure::Seconds(sum / results.len() as f64));
    let at = results.iter().position(|result| result.outcome != Outcome::Pass);
    CaseResult { measure, ..results.swap_remove(at.unwrap_or(0)) }
}

/// One slow link holds back the whole group, and a node has nothing but its other links to compare with.
fn slow_link(
    runner: &Runner<'_>,
    ranks: &mut Ranks<'_>,
    gpus: &[u16],
    bytes: u64,
) -> Option<Problem> {
    let mut times: Vec<(Pair, f64)> = Vec::new();
    for round in pairs::rounds(gpus) {
        let pair_of = |gpu: u16| round.iter().copied().find(|pair| pair.contains(&gpu));
        let request = |rank| {
            let own = gpus[rank as usize];
            let peer = gpus.iter().position(|&it| it != own && pair_of(it) == pair_of(own));
            pair_of(own).and(peer).map(|peer| Request::TimeLink { peer: peer as u64, bytes })
        };
        let results = match ranks.ask(request) {
            Ok(results) => results,
            Err(outcome) => return outcome.failure().map(untimed_links),
        };
        let timed = gpus.iter().filter_map(|&gpu| Some(gpu).zip(pair_of(gpu))).zip(results);
        times.extend(timed.filter_map(|((gpu, pair), it)| {
            Some((pair, it.seconds().filter(|_| gpu == pair[0])?))
        }));
    }
    times.sort_by(|a, b| a.1.total_cmp(&b.1));
    // With four GPUs, half of all pairs have any given one.
    let usual = times.get(times.len() / 3)?.1;
    times.retain(|(_, seconds)| *seconds >= SLOW_IN_ONE_CASE * usual);
    let suspect = Suspect::behind(&Vec::from_iter(times.iter().map(|it| it.0)), gpus)?;
    Some(Problem {
        scope: Scope::Note,
        class: Class::Unknown,
        message: format!("NCCL takes {:.1} times as long over {} as between other GPUs", times[0].1 / usual, name(runner, suspect)),
        advice: "It would hold back every job that spans the node. Look at `nvidia-smi nvlink --status` and `nvidia-smi topo -m`.".into(),
    })
}

fn untimed_links(failure: &Failure) -> Problem {
    Problem {
        scope: Scope::Untested,
        class: failure.class,
        message: format!("NCCL failed between some pair of GPUs: {}", failure.message),
        advice: "An nccl:op=all-to-all case uses every link, and names one that fails.".into(),
    }
}

fn name(runner: &Runner<'_>, suspect: Suspect) -> String {
    let index = |gpu| runner.device(gpu).index;
    match suspect {
        Suspect::Gpu(gpu) => format!("GPU {}", index(gpu)),
        Suspect::Link([a, b]) => format!("the link between GPUs {} and {}", index(a), index(b)),
    }
}
