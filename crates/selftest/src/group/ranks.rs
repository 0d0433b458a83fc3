//! The workers of one NCCL group. They wait for each other, so when one stops, all are killed.

use std::sync::OnceLock;

use gpuvitals_model::{CaseResult, Class, Outcome, case::Library};

use crate::{
    protocol::Request,
    runner::{Runner, in_parallel},
    supervisor::{Report, Supervisor, Worker},
};

pub(super) struct Ranks<'a>(Vec<Supervisor<'a>>);

impl<'a> Ranks<'a> {
    /// A rank for each of `gpus`, which may name one GPU several times.
    pub(super) fn new(runner: &Runner<'a>, gpus: &[u16]) -> Self {
        let shares_gpus = (1..gpus.len()).any(|at| gpus[..at].contains(&gpus[at]));
        let rank = |(rank, &own): (usize, &u16)| {
            // It sees its peers' GPUs after its own, as direct links need.
            let mut visible = vec![own];
            for &gpu in gpus {
                visible.extend((!visible.contains(&gpu)).then_some(gpu));
            }
            let worker = Worker::Rank { own_host: shares_gpus.then_some(rank) };
            runner.supervisor(worker, visible.into_iter().map(|gpu| runner.device(gpu)))
        };
        Self(gpus.iter().enumerate().map(rank).collect())
    }

    pub(super) fn join(&mut self) -> Result<(), Outcome> {
        in_parallel(&mut self.0, Supervisor::load);
        let (id, ranks) =
            (self.0[0].handle(Library::Nccl, &Request::NewGroup)?, self.0.len() as u64);
        self.ask(|rank| Some(Request::Join { id: id.clone(), rank, ranks })).map(drop)
    }

    /// The results of the ranks that are asked. After an error the group is beyond use.
    pub(super) fn ask(
        &mut self,
        request: impl Fn(u64) -> Option<Request> + Sync,
    ) -> Result<Vec<CaseResult>, Outcome> {
        let killers = Vec::from_iter(self.0.iter().filter_map(Supervisor::killer));
        let cause = OnceLock::new();
        let results = in_parallel((0..).zip(&mut self.0), |(rank, supervisor)| {
            let result = supervisor.result_of(Some(Library::Nccl), &request(rank)?);
            let is_wrong =
                result.outcome.failure().is_some_and(|it| it.class == Class::WrongResult);
            if result.outcome != Outcome::Pass
                && !is_wrong
                && cause.set(result.outcome.clone()).is_ok()
            {
                killers.iter().for_each(|killer| killer.kill());
            }
            Some(result)
        });
        cause.into_inner().map_or_else(|| Ok(results.into_iter().flatten().collect()), Err)
    }

    pub(super) fn close(self) -> Report {
        let mut all = Report::default();
        in_parallel(self.0, Supervisor::close).into_iter().for_each(|report| all.absorb(report));
        all
    }
}
