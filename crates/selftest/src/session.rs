//! Turns a plan into runs: locks the GPUs, runs the cases, and attributes the failures.

use std::collections::HashSet;

use gpuvitals_model::{
    Case, Class, Gpu, Problem, Revision, Run, Scope, case::Subject, device::Device,
};
use gpuvitals_node::{
    child::{self, Stuck},
    health::Watch,
    inventory::Node,
    stack::{Loaded, Stack},
};

use crate::{
    SiteTest, blame,
    control::Control,
    gpu_lock::GpuLock,
    group,
    plan::Plan,
    protocol::{Snapshot, Task},
    runner::Runner,
    site::SiteRunner,
    stragglers,
    supervisor::{self, Worker},
};

/// One run for each stack. Whatever goes wrong on the way is part of the runs.
pub fn run(plan: &Plan, node: &Node, control: &Control) -> Vec<Run> {
    let session = Session::open(plan, node, control);
    control.expect(plan.stacks.iter().map(|_| session.steps(&plan.cases)).sum());
    plan.stacks.iter().map(|stack| session.test(stack, &plan.cases, &plan.site_tests)).collect()
}

/// Holds the plan's GPUs against other checks for as long as it lives.
pub struct Session<'a> {
    plan: &'a Plan,
    node: &'a Node,
    control: &'a Control,
    /// It must be told of the site's processes, or it would take them for jobs.
    pub watch: Option<Watch>,
    _locks: Vec<GpuLock>,
}

impl<'a> Session<'a> {
    pub fn open(plan: &'a Plan, node: &'a Node, control: &'a Control) -> Self {
        let lock = |device: &Device| {
            GpuLock::take(plan, device)
                .inspect_err(|why_not| control.stop_gpu(&device.selector, why_not))
                .ok()
        };
        let locks =
            plan.devices.iter().filter(|_| !plan.cases.is_empty()).filter_map(lock).collect();
        Self { plan, node, control, watch: None, _locks: locks }
    }

    /// How far testing one stack will move the progress count.
    pub(crate) fn steps(&self, cases: &[Case]) -> u64 {
        let gpus = |case: &Case| match case {
            Case::Nccl(_) => self.plan.devices.len(),
            _ => self.plan.tested_alone().len(),
        };
        cases.iter().map(|case| supervisor::steps(case) * gpus(case) as u64).sum()
    }

    pub fn test(&self, stack: &Stack, cases: &[Case], site_tests: &[SiteTest]) -> Run {
        let Self { plan, node, control, .. } = *self;
        let mut seen = HashSet::new();
        let mut cases = Vec::from_iter(cases.iter().filter(|&case| seen.insert(case)).cloned());
        // A stage of start-up happens once in a process, so it cannot be measured later.
        cases.sort_by_key(|case| {
            let spec = case.spec();
            if spec.subject == Subject::Startup { (false, spec.library) } else { (true, None) }
        });
        let (mut tasks, mut collectives) = (Vec::new(), Vec::new());
        for case in cases {
            match case {
                Case::Nccl(collective) => collectives.push(collective),
                case => tasks.push(Task::Case(case)),
            }
        }
        let runner = Runner { plan, stack, control };
        let is_tested = |gpu| usize::from(gpu) < plan.tested_alone().len();
        let mut report =
            runner.round(|gpu| if is_tested(gpu) { tasks.clone() } else { Vec::new() });
        report.absorb(group::run(&runner, &collectives));
        if !report.has_inventory && !report.slow_files && !control.is_stopped() {
            let mut inspector = runner.supervisor(Worker::Libraries, None);
            inspector.load();
            report.absorb(inspector.close());
        }

        let Snapshot { mapped, reported } = report.snapshot;
        let driver = node.versions.get(gpuvitals_model::component::DRIVER).cloned();
        let contents = stack.examine(&Loaded { mapped, reported, driver });
        let mut run = Run {
            stack: stack.name().to_owned(),
            revision: Revision::current(),
            partial: false,
            versions: node.versions.clone().into_iter().chain(contents.versions).collect(),
            libraries: contents.libraries,
            gpus: plan.devices.iter().map(|device| self.describe(device)).collect(),
            problems: [node.problems.clone(), contents.problems, report.problems].concat(),
            results: report.results,
        };
        run.problems.extend(report.slow_files.then(|| slow_files(stack)));
        blame::place_failures(&runner, &mut run);
        SiteRunner { plan, stack, control, watch: self.watch.as_ref() }
            .extend(&mut run, site_tests);
        run.problems.extend(
            plan.devices
                .iter()
                .filter_map(|device| child::stuck_on(&device.selector))
                .map(stuck_worker),
        );
        for (gpu, device) in run.gpus.iter_mut().zip(&plan.devices) {
            gpu.shared |= control.was_interrupted(&device.selector);
        }
        run.problems.extend(stragglers::find(&run));
        run
    }

    fn describe(&self, device: &Device) -> Gpu {
        Gpu { shared: self.plan.force && device.busy().is_some(), ..device.gpu.clone() }
    }
}

fn slow_files(stack: &Stack) -> Problem {
    Problem {
        scope: Scope::Untested,
        class: Class::Unknown,
        message: format!("the libraries of stack {} did not load in time", stack.name()),
        advice: "Its file system is slow or cold. Run again, or allow more with --load-timeout."
            .into(),
    }
}

fn stuck_worker(stuck: Stuck) -> Problem {
    Problem {
        scope: Scope::Untested,
        class: Class::Hang,
        message: stuck.to_string(),
        advice: "If it is still there in a minute, the driver is stuck: reboot the node.".into(),
    }
}
