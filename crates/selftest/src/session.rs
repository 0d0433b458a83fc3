//! Turns a plan into runs: locks the GPUs, runs the cases, and attributes the failures.

use std::collections::HashSet;

use gpuvitals_model::{
    Case, Class, Gpu, Problem, Revision, Run, Scope, SuiteFile, case::Subject, device::Device,
};
use gpuvitals_node::{
    child::{self, Stuck},
    health::{Alarm, Watch},
    stack::{Loaded, Stack},
};

use crate::{
    Target, blame,
    control::Control,
    gpu_lock::GpuLock,
    group, job_time,
    plan::Plan,
    protocol::{Snapshot, Task},
    remote::launcher,
    runner::Runner,
    site::SiteRunner,
    stragglers,
    supervisor::{self, Worker},
    target::Place,
};

/// One run for each stack. Whatever goes wrong on the way is part of the runs.
pub fn run(targets: &[Target], plan: &Plan, control: &Control) -> Vec<Run> {
    let _locks = GpuLock::take_all(plan, control);
    control.expect(targets.iter().map(|target| steps(plan, target)).sum());
    targets.iter().map(|target| test(target, plan, control)).collect()
}

/// How far testing one stack will move the progress count.
pub(crate) fn steps(plan: &Plan, target: &Target) -> u64 {
    let gpus = |case: &Case| match case {
        Case::Nccl(_) => plan.devices.len(),
        _ => plan.tested_alone().len(),
    };
    plan.cases_for(target.name())
        .iter()
        .map(|case| supervisor::steps(case) * gpus(case) as u64)
        .sum()
}

/// The caller holds the GPUs' locks.
pub(crate) fn test(target: &Target, plan: &Plan, control: &Control) -> Run {
    let plan = &Plan { launch: target.setup.launch.clone(), ..plan.clone() };
    let made = match &target.place {
        Place::Here(stack) => return test_here(stack, plan, control),
        Place::Image(image, inside) => launcher::test(target.name(), image, inside, plan, control),
        Place::Sidecar(sidecar) => sidecar.test(plan, control),
    };
    control.advance(steps(plan, target));
    made.unwrap_or_else(|why| plan.untested_run(target.name(), why))
}

fn test_here(stack: &Stack, plan: &Plan, control: &Control) -> Run {
    let watch = start_watch(plan, control);
    let mut cases = plan.cases_for(stack.name());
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
    let mut report = runner.round(|gpu| if is_tested(gpu) { tasks.clone() } else { Vec::new() });
    report.absorb(group::run(&runner, &collectives));
    if !report.has_inventory && !report.slow_files && !control.is_stopped() {
        let mut inspector = runner.supervisor(Worker::Libraries, None);
        inspector.load();
        report.absorb(inspector.close());
    }

    let Snapshot { mapped, reported } = report.snapshot;
    let driver = plan.versions.get(gpuvitals_model::component::DRIVER).cloned();
    let contents = stack.examine(&Loaded { mapped, reported, driver });
    let describe = |device: &Device| Gpu {
        shared: plan.force && device.busy().is_some(),
        ..device.gpu.clone()
    };
    let mut run = Run {
        stack: stack.name().to_owned(),
        revision: Revision::current(),
        partial: false,
        versions: plan.versions.clone().into_iter().chain(contents.versions).collect(),
        libraries: contents.libraries,
        gpus: plan.devices.iter().map(describe).collect(),
        problems: [plan.problems.clone(), contents.problems, report.problems].concat(),
        results: report.results,
    };
    run.problems.extend(report.slow_files.then(|| slow_files(stack)));
    blame::place_failures(&runner, &mut run);
    let is_whole = plan
        .devices
        .iter()
        .all(|it| control.reason_to_stop(std::slice::from_ref(&it.selector)).is_none());
    for suite in plan.suites.iter().filter(|suite| suite.is_for(stack.name())) {
        run.problems.extend(unrun(suite, &run).filter(|_| is_whole));
        run.results.extend(job_time::estimates(suite, &run));
    }
    SiteRunner { plan, stack, control, watch: watch.as_ref() }.extend(&mut run, &plan.site_tests);
    let stuck = plan.devices.iter().filter_map(|device| child::stuck_on(&device.selector));
    run.problems.extend(stuck.map(stuck_worker));
    for (gpu, device) in run.gpus.iter_mut().zip(&plan.devices) {
        gpu.shared |= control.was_interrupted(&device.selector);
    }
    stragglers::fail_slow_burns(&mut run);
    run.problems.extend(stragglers::find(&run));
    run
}

/// Other cases that pass are no evidence for a job none of whose calls could be made.
fn unrun(suite: &SuiteFile, run: &Run) -> Option<Problem> {
    run.results.iter().find(|it| it.outcome.has_run())?;
    let cases = HashSet::<_>::from_iter(suite.entries.iter().map(|entry| entry.case.name()));
    let mut results = run.results.iter().filter(|result| cases.contains(&result.case)).peekable();
    let why = results.peek()?.outcome.message()?.to_owned();
    (!results.any(|it| it.outcome.has_run())).then(|| Problem {
        scope: Scope::Untested,
        class: Class::ShapeLimit,
        message: format!("stack {} runs no case of the suite {}: {why}", run.stack, suite.name),
        advice: "Give the suite only to the nodes and the stack that its job uses, as with --suite STACK:FILE."
            .into(),
    })
}

/// Without a watch no job would be noticed, so nothing is tested.
fn start_watch(plan: &Plan, control: &Control) -> Option<Watch> {
    let selectors: Vec<_> = plan.devices.iter().map(|device| device.selector.clone()).collect();
    let stopper = control.clone();
    let alarm = move |alarm| match alarm {
        Alarm::Job { selector, busy } => {
            stopper.stop_gpu(&selector, &format!("gave way to a job: the GPU is now {busy}"));
        }
        Alarm::Blind(_) => stopper.stop(&alarm.to_string()),
    };
    let is_needed = plan.yields && !selectors.is_empty() && !control.is_stopped();
    let watch = is_needed.then(|| Watch::start(&plan.host, &selectors, alarm))?;
    watch.inspect_err(|error| control.stop(&error.to_string())).ok()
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
