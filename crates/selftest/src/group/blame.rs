//! Whose fault is it when a group fails? A GPU or a link is named only on evidence that a race in
//! the library is unlikely to give.

use gpuvitals_model::{Blame, Case, Class, Failure, Outcome};

use super::{
    pairs::{self, Pair, Suspect},
    ranks::Ranks,
};
use crate::{
    blame::{FALSE_BLAME, chance_of_a_race, has_failed},
    protocol::{Mode, Request, Task},
    runner::{Runner, in_parallel},
};

/// `ncclSystemError`
const SYSTEM_ERROR: i32 = 2;
/// The pairs that are run beside a suspect one.
const CONTROLS: usize = 3;

#[derive(Clone, Copy)]
pub(super) enum Cause {
    Hardware(Suspect),
    Stack(&'static str),
    Unknown(&'static str),
}

impl Cause {
    pub(super) fn of(runner: &Runner<'_>, case: &Case, ranks: &[u16], failure: &Failure) -> Self {
        match failure.class {
            Class::OutOfMemory => return Self::Unknown("The GPUs had no memory to spare."),
            Class::LibraryMissing | Class::LibraryMismatch => {
                return Self::Stack("The stack cannot work on this node as it is.");
            }
            _ => {}
        }
        let own =
            runner.round(|gpu| Vec::from_iter(ranks.contains(&gpu).then_some(Task::OwnKernels)));
        if let Some(sick) = own.results.iter().find(|it| it.outcome != Outcome::Pass) {
            let is_wrong = sick.outcome.failure().is_some_and(|it| it.class == Class::WrongResult);
            let otherwise = Self::Unknown("Our own kernels do not run on every GPU either.");
            return sick
                .gpu
                .filter(|_| is_wrong)
                .map_or(otherwise, |gpu| Self::Hardware(Suspect::Gpu(gpu)));
        }
        if fails(runner, case, ranks) != Some(true) {
            return Self::Unknown(
                "It did not fail again; a collector can weigh it against other nodes.",
            );
        }
        if failure.status_code == Some(SYSTEM_ERROR) {
            return Self::Unknown(
                "The host refused NCCL something, often room in /dev/shm or locked memory.",
            );
        }
        let gpus = Vec::from_iter(own.results.iter().filter_map(|it| it.gpu));
        if gpus.len() < 3 {
            return Self::Stack("It fails again, and our own kernels pass on each GPU.");
        }
        Self::by_pairs(runner, case, &gpus)
            .unwrap_or(Self::Unknown("Not all of its pairs could be tested."))
    }

    fn by_pairs(runner: &Runner<'_>, case: &Case, gpus: &[u16]) -> Option<Self> {
        let play = |round: &[Pair]| -> Option<Vec<_>> {
            in_parallel(round, |pair| fails(runner, case, pair)).into_iter().collect()
        };
        let (rounds, mut bad, mut good) = (pairs::rounds(gpus), Vec::new(), Vec::new());
        for round in &rounds {
            for (&pair, has_failed) in round.iter().zip(play(round)?) {
                if has_failed { bad.push(pair) } else { good.push(pair) }
            }
            // No one GPU or link can explain these, so the other rounds would change nothing.
            if !gpus.iter().any(|gpu| bad.iter().all(|pair| pair.contains(gpu))) {
                break;
            }
        }
        let Some(suspect) = Suspect::behind(&bad, gpus) else {
            return Some(Self::Stack("Testing its GPUs in pairs singles out no GPU and no link."));
        };
        let (mut failures, mut passes) = (bad.len(), good.len());
        let suspects = (gpus.len() + failures + passes) as f64;
        good.sort_by_key(|pair| pair.iter().any(|gpu| bad[0].contains(gpu)));
        good.truncate(CONTROLS);
        while suspects * chance_of_a_race(failures, passes) > FALSE_BLAME {
            // In turn, since they may share a GPU.
            let fails = |pair: &Pair| fails(runner, case, pair);
            if !fails(&bad[0])?
                || good.iter().map(fails).collect::<Option<Vec<_>>>()?.contains(&true)
            {
                return Some(Self::Unknown(
                    "Its pairs fail now and then; a collector can weigh that against other nodes.",
                ));
            }
            (failures, passes) = (failures + 1, passes + good.len());
        }
        Some(Self::Hardware(suspect))
    }

    /// What the group's failure means for one of its GPUs.
    pub(super) fn outcome_on(self, runner: &Runner<'_>, gpu: u16, failure: &Failure) -> Outcome {
        let (blame, advice) = match self {
            Self::Hardware(suspect) if !suspect.includes(gpu) => {
                return Outcome::Skipped(
                    format!("its group fails because of {}", super::name(runner, suspect)).into(),
                );
            }
            Self::Hardware(suspect) => (
                Blame::Gpu,
                format!(
                    "The fault follows {}. Drain the node, reset the GPUs and test again.",
                    super::name(runner, suspect)
                ),
            ),
            Self::Stack(why) => {
                (Blame::Stack, format!("{why} Try another NCCL. NCCL_DEBUG=WARN may say more."))
            }
            Self::Unknown(why) => (Blame::Unplaced, why.into()),
        };
        Failure { blame, advice, ..failure.clone() }.into()
    }
}

/// In new processes. None if that says nothing of these GPUs.
fn fails(runner: &Runner<'_>, case: &Case, gpus: &[u16]) -> Option<bool> {
    let mut ranks = Ranks::new(runner, gpus);
    let results =
        ranks.join().and_then(|()| ranks.ask(|_| Some(Request::Run(case.clone(), Mode::Checked))));
    ranks.close();
    results.map_or_else(
        |outcome| has_failed(&outcome),
        |all| Some(all.iter().any(|it| it.outcome != Outcome::Pass)),
    )
}
