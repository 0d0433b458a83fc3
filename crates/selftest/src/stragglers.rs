//! Finds GPUs that are far slower than others of their model in the same run.

use std::collections::BTreeMap;

use gpuvitals_model::{Blame, CaseName, Class, Failure, Problem, Run, Scope, case::Pace};

/// Healthy GPUs of one model differ by a few percent.
const SLOW_OVERALL: f64 = 1.2;
/// A link at half its width, say, which only one case would show.
pub(crate) const SLOW_IN_ONE_CASE: f64 = 1.8;
const ADVICE: &str = "It would hold back every job that spans the node. Look at its temperature, power limit, clocks and PCIe link.";

/// A result's cost over that of the same case on the GPU's siblings.
#[derive(Clone, Copy)]
struct Ratio {
    value: f64,
    result: usize,
}

pub(crate) fn find(run: &Run) -> Vec<Problem> {
    let problem = |(gpu, ratios): (&str, Vec<Ratio>)| {
        let (overall, worst) = (lower_median(&ratios).value, ratios.last()?);
        let message = if overall >= SLOW_OVERALL {
            format!(
                "{gpu} is {:.0}% slower than the other GPUs of its model",
                (overall - 1.0) * 100.0
            )
        } else if worst.value >= SLOW_IN_ONE_CASE {
            format!(
                "{gpu} takes {:.1} times as long as the other GPUs of its model for {}",
                worst.value, run.results[worst.result].case
            )
        } else {
            return None;
        };
        Some(Problem { scope: Scope::Note, class: Class::Unknown, message, advice: ADVICE.into() })
    };
    ratios(run, |case| case.pace() != Pace::Cpu).into_iter().filter_map(problem).collect()
}

/// Elsewhere a slow GPU is only noted, but a burn-in vouches for what a GPU can sustain.
pub(crate) fn fail_slow_burns(run: &mut Run) {
    let is_slow = |ratio: &Ratio| ratio.value >= SLOW_OVERALL;
    let gpus = ratios(run, CaseName::is_burn).into_values();
    let slow = gpus.filter(|ratios| is_slow(&lower_median(ratios))).flatten().filter(is_slow);
    for Ratio { value, result } in Vec::from_iter(slow) {
        let message = format!(
            "under steady load it reaches {:.0}% of the throughput of the other GPUs of its model",
            100.0 / value
        );
        let failure = Failure::new(Class::HardwareFault, message);
        let result = &mut run.results[result];
        result.outcome = Failure { blame: Blame::Gpu, advice: ADVICE.into(), ..failure }.into();
        result.measure = None;
    }
}

/// By GPU, ascending.
fn ratios(run: &Run, is_wanted: fn(&CaseName) -> bool) -> BTreeMap<&str, Vec<Ratio>> {
    let mut costs: BTreeMap<(&str, &CaseName), Vec<_>> = BTreeMap::new();
    for (at, result) in run.results.iter().enumerate().filter(|(_, it)| is_wanted(&it.case)) {
        if let Some((gpu, cost)) = run.gpu_of(result).filter(|gpu| !gpu.shared).zip(result.cost()) {
            costs.entry((&gpu.model, &result.case)).or_default().push((cost, &*gpu.uuid, at));
        }
    }
    let mut ratios: BTreeMap<&str, Vec<Ratio>> = BTreeMap::new();
    for mut costs in costs.into_values().filter(|costs| costs.len() > 1) {
        costs.sort_by(|a, b| a.0.total_cmp(&b.0));
        let usual = lower_median(&costs).0;
        for (cost, gpu, result) in costs {
            ratios.entry(gpu).or_default().push(Ratio { value: cost / usual, result });
        }
    }
    ratios.values_mut().for_each(|ratios| ratios.sort_by(|a, b| a.value.total_cmp(&b.value)));
    ratios
}

/// Not the mean of the middle two: of a pair of GPUs, the faster one is the measure.
fn lower_median<T: Copy>(sorted: &[T]) -> T {
    sorted[(sorted.len() - 1) / 2]
}
