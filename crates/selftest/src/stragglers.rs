//! Finds GPUs that are far slower than others of their model in the same run.

use std::collections::BTreeMap;

use gpuvitals_model::{CaseName, Class, Problem, Run, Scope, case::Pace};

/// Healthy GPUs of one model differ by a few percent.
const SLOW_OVERALL: f64 = 1.2;
/// A link at half its width, say, which only one case would show.
pub(crate) const SLOW_IN_ONE_CASE: f64 = 1.8;

pub(crate) fn find(run: &Run) -> Vec<Problem> {
    let mut times: BTreeMap<(&str, &CaseName), Vec<(&str, f64)>> = BTreeMap::new();
    for result in run.results.iter().filter(|result| result.case.pace() != Pace::Cpu) {
        if let (Some(gpu), Some(seconds)) =
            (run.gpu_of(result).filter(|gpu| !gpu.shared), result.cost())
        {
            times.entry((&gpu.model, &result.case)).or_default().push((&gpu.uuid, seconds));
        }
    }
    let mut ratios: BTreeMap<&str, Vec<(f64, &CaseName)>> = BTreeMap::new();
    for ((_, case), times) in times.iter_mut().filter(|(_, times)| times.len() > 1) {
        times.sort_by(|a, b| a.1.total_cmp(&b.1));
        let usual = lower_median(times).1;
        for &(gpu, seconds) in times.iter() {
            ratios.entry(gpu).or_default().push((seconds / usual, case));
        }
    }
    let problem = |(gpu, mut ratios): (&str, Vec<(f64, &CaseName)>)| {
        ratios.sort_by(|a, b| a.0.total_cmp(&b.0));
        let (overall, (worst, case)) = (lower_median(&ratios).0, *ratios.last()?);
        let message = if overall >= SLOW_OVERALL {
            format!(
                "{gpu} is {:.0}% slower than the other GPUs of its model",
                (overall - 1.0) * 100.0
            )
        } else if worst >= SLOW_IN_ONE_CASE {
            format!(
                "{gpu} takes {worst:.1} times as long as the other GPUs of its model for {case}"
            )
        } else {
            return None;
        };
        let advice = "It would hold back every job that spans the node. Look at its temperature, power limit, clocks and PCIe link.";
        Some(Problem { scope: Scope::Note, class: Class::Unknown, message, advice: advice.into() })
    };
    ratios.into_iter().filter_map(problem).collect()
}

/// Not the mean of the middle two: of a pair of GPUs, the faster one is the measure.
fn lower_median<T: Copy>(sorted: &[T]) -> T {
    sorted[(sorted.len() - 1) / 2]
}
