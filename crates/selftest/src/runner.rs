//! Runs tasks on all the GPUs of a plan at once, with one stack.

use std::{collections::BTreeSet, panic, thread};

use gpuvitals_model::{CaseResult, Outcome, case::Gpus, device::Device};
use gpuvitals_node::stack::Stack;

use crate::{
    control::Control,
    plan::Plan,
    protocol::Task,
    supervisor::{Report, Supervisor, Worker},
};

pub(crate) struct Runner<'a> {
    pub(crate) plan: &'a Plan,
    pub(crate) stack: &'a Stack,
    pub(crate) control: &'a Control,
}

impl<'a> Runner<'a> {
    /// Gives each GPU, by its index in the plan, its tasks and a new worker.
    pub(crate) fn round(&self, tasks_of: impl Fn(u16) -> Vec<Task>) -> Report {
        let split = |gpu| (gpu, tasks_of(gpu).into_iter().partition::<Vec<_>, _>(needs_a_peer));
        let work: Vec<_> = (0..self.plan.devices.len() as u16).map(split).collect();
        let mut reports = in_parallel(&work, |(gpu, (_, alone))| self.work(*gpu, None, alone));
        // A pair takes two GPUs, so pairs go last and in turn.
        for (gpu, (paired, _)) in &work {
            reports.push(match self.peer_of(*gpu) {
                Some(peer) => self.work(*gpu, Some(peer), paired),
                None => {
                    let no_peer = Outcome::Skipped("there is no second GPU to copy from".into());
                    let skipped =
                        |task: &Task| CaseResult::new(Some(*gpu), task.name(), no_peer.clone());
                    Report { results: paired.iter().map(skipped).collect(), ..Report::default() }
                }
            });
        }
        let mut all = Report::default();
        reports.into_iter().for_each(|report| all.absorb(report));
        all.results.sort_by_key(|result| result.gpu);
        all
    }

    pub(crate) fn supervisor(
        &self,
        kind: Worker,
        devices: impl IntoIterator<Item = &'a Device>,
    ) -> Supervisor<'a> {
        Supervisor::new(self.plan, self.stack, self.control, kind, devices)
    }

    pub(crate) fn device(&self, gpu: u16) -> &'a Device {
        &self.plan.devices[usize::from(gpu)]
    }

    fn work(&self, gpu: u16, peer: Option<&'a Device>, tasks: &[Task]) -> Report {
        let mut report = Report::default();
        for kind in BTreeSet::from_iter(tasks.iter().map(Worker::of)) {
            let mut supervisor = self.supervisor(kind, [self.device(gpu)].into_iter().chain(peer));
            let own = tasks.iter().filter(|task| Worker::of(task) == kind);
            let results = own.flat_map(|task| supervisor.perform(task));
            let results = results.map(|result| CaseResult { gpu: Some(gpu), ..result }).collect();
            report.absorb(Report { results, ..supervisor.close() });
        }
        report
    }

    /// The next GPU that may be tested. MIG slices have no links.
    fn peer_of(&self, gpu: u16) -> Option<&'a Device> {
        let (before, from_here) = self.plan.devices.split_at(gpu.into());
        let is_free = |device: &Device| {
            self.control.reason_to_stop(std::slice::from_ref(&device.selector)).is_none()
        };
        let mut others =
            from_here[1..].iter().chain(before).filter(|_| self.device(gpu).parent.is_none());
        others.find(|other| other.parent.is_none() && is_free(other))
    }
}

/// A thread for each item.
pub(crate) fn in_parallel<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let threads = Vec::from_iter(items.into_iter().map(|item| scope.spawn(|| work(item))));
        threads
            .into_iter()
            .map(|it| it.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
            .collect()
    })
}

fn needs_a_peer(task: &Task) -> bool {
    matches!(task, Task::Case(case) if case.spec().gpus == Gpus::Pair)
}
