//! Tells a GPU that keeps failing from a race in a library that happened to occur on it.

use gpuvitals_model::Case;

use super::evidence::{find, has_failed, siblings};
use crate::{protocol::Task, runner::Runner};

/// The chance that a race in a library gets a healthy GPU blamed, whatever its rate.
pub(crate) const FALSE_BLAME: f64 = 1e-6;

/// Runs the case on the GPU and its siblings, in new processes, until the GPU passes, a sibling
/// fails, or chance is ruled out.
pub(super) fn fails_alone(runner: &Runner<'_>, gpu: u16, case: &Case) -> bool {
    let (others, name) = (siblings(runner, gpu).collect::<Vec<_>>(), case.name());
    // The first run selected this GPU, so it is not evidence.
    let mut chance = (others.len() + 1) as f64;
    while chance > FALSE_BLAME {
        let round = runner.round(|other| {
            Vec::from_iter(
                (other == gpu || others.contains(&other)).then(|| Task::Case(case.clone())),
            )
        });
        let failed =
            |gpu| find(&round.results, gpu, &name).and_then(|result| has_failed(&result.outcome));
        let on_others: Vec<_> = others.iter().copied().filter_map(failed).collect();
        if failed(gpu) != Some(true) || on_others.is_empty() || on_others.contains(&true) {
            return false;
        }
        chance *= chance_of_a_race(1, on_others.len());
    }
    true
}

/// That a race gives these very failures and passes, at the rate which makes that likeliest.
pub(crate) fn chance_of_a_race(failures: usize, passes: usize) -> f64 {
    let rate = failures as f64 / (failures + passes) as f64;
    rate.powi(failures as i32) * (1.0 - rate).powi(passes as i32)
}
