//! Whose fault is it when a group fails? A GPU or a link is named only on evidence that a race in
//! the library is unlikely to give.

use std::ops::RangeInclusive;

use gpuvitals_model::{Blame, Case, CaseResult, Class, Failure, Outcome};

use super::{
    pairs::{self, Pair, Suspect},
    ranks::Ranks,
};
use crate::{
    blame::{FALSE_BLAME, chance_of_a_race, has_failed},
    protocol::{Mode, Request, Task},
    runner::{Runner, in_parallel},
};

/// `ncclSystemError`, and those from `ncclInternalError` to `ncclInvalidUsage`.
const SYSTEM_ERROR: i32 = 2;
const OWN_ERRORS: RangeInclusive<i32> = 3..=5;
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
            Class::HostLimit => return Self::Unknown("A limit of the host is too low."),
            Class::LibraryMissing
            | Class::LibraryMismatch
            | Class::ArchUnsupported
            | Class::DriverTooOld => {
                return Self::Stack("The stack cannot work on this node as it is.");
            }
            _ => {}
        }
        let own =
            runner.round(|gpu| Vec::from_iter(ranks.contains(&gpu).then_some(Task::OwnKernels)));
        let is_sick = |it: &&CaseResult| {
            it.outcome
                .failure()
                .is_some_and(|it| matches!(it.class, Class::WrongResult | Class::HardwareFault))
        };
        if let Some(gpu) = own.results.iter().find(is_sick).and_then(|it| it.gpu) {
            return Self::Hardware(Suspect::Gpu(gpu));
        }
        if own.results.iter().any(|it| it.outcome != Outcome::Pass) {
            return Self::Unknown("Our own kernels do not run on every GPU either.");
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
        let is_nccl_s_own = failure.call.as_ref().is_some_and(|call| call.starts_with("nccl"))
            && failure.status_code.is_some_and(|code| OWN_ERRORS.contains(&code));
        let model = |gpu: &u16| &runner.device(*gpu).gpu.model;
        let cause = match () {
            () if is_nccl_s_own || gpus.len() == 1 => {
                Self::Stack("It fails again, and our own kernels pass.")
            }
            () if gpus.len() == 2 || gpus.iter().any(|gpu| model(gpu) != model(&gpus[0])) => {
                Self::Unknown(
                    "It takes three like GPUs to tell a link from the stack; a collector can.",
                )
            }
            () => Self::by_pairs(runner, case, &gpus)
                .unwrap_or(Self::Unknown("Not all of its pairs could be tested.")),
        };
        match (cause, failure.class) {
            (Self::Stack(_), Class::HardwareFault | Class::FabricManager | Class::DriverFault) => {
                Self::Unknown(
                    "The error points to the hardware or the driver, but to no one GPU or link.",
                )
            }
            _ => cause,
        }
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
            return Some(match bad.is_empty() || good.is_empty() {
                true => Self::Stack("All its pairs of GPUs fare alike."),
                false => Self::Unknown("Several of its pairs of GPUs fail, and others pass."),
            });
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
