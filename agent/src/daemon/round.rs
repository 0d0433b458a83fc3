//! One run of one stack, which gives way to jobs, to reservations and to a pause.

use std::{
    collections::BTreeMap,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::{Duration, Instant},
};

use gpuvitals_model::{Case, Outcome, Problem, Run, Tests, Versions, device::Device};
use gpuvitals_node::{
    child::{self, Role},
    inventory::Node,
};
use gpuvitals_selftest::{Control, Plan, Target};

use super::{Settings, Shared, pause::RunAccess, reservation::Reserved};
use crate::schedule::Readiness;

const FILES_EVERY: Duration = Duration::from_millis(50);
const COMMAND_EVERY: Duration = Duration::from_secs(1);
const KUBELET_EVERY: Duration = Duration::from_millis(250);
const PAUSED: &str = "probes were paused";

pub(super) struct RoundOutcome {
    /// It lists every GPU of the node, also those without results.
    pub(super) run: Run,
    /// For each GPU that was to be tested.
    pub(super) fared: BTreeMap<String, Readiness>,
}

pub(super) struct RoundInput<'a> {
    pub(super) stack: &'a str,
    pub(super) target: Result<Target, Problem>,
    pub(super) tests: &'a Tests,
    pub(super) devices: Vec<Device>,
}

pub(super) fn make(
    shared: &Shared,
    RoundInput { stack, target, tests, devices }: RoundInput<'_>,
    node: &Node,
    reserved: &Reserved,
) -> RoundOutcome {
    let (plan, control) = (plan(&shared.settings, tests, devices, node), Control::default());
    give_way(&control, &plan.devices, reserved);
    let tested = target.and_then(|target| test(shared, target, &plan, &control));
    let mut run = tested.unwrap_or_else(|problem| plan.untested_run(stack, problem));
    run.partial = *tests != Tests::Configured;
    let fared = |(gpu, device): (u16, &Device)| {
        let stopped = control.reason_to_stop(std::slice::from_ref(&device.selector));
        (device.selector.clone(), how_it_fared(&run, gpu, stopped.as_deref()))
    };
    let fared = (0..).zip(&plan.devices).map(fared).collect();
    for Device { gpu, .. } in &node.devices {
        if run.gpus.iter().all(|listed| listed.uuid != gpu.uuid) {
            run.gpus.push(gpu.clone());
        }
    }
    RoundOutcome { run, fared }
}

fn plan(settings: &Settings, tests: &Tests, devices: Vec<Device>, node: &Node) -> Plan {
    let mut plan = Plan::new(Vec::new(), node);
    match tests {
        _ if devices.is_empty() => {}
        Tests::Configured => {
            let Settings { cases, suites, site_tests, .. } = settings.clone();
            (plan.cases, plan.suites, plan.site_tests) = (cases, suites, site_tests);
            // Only a scheduler can warn of a job before that needs memory.
            let is_safe = |case: &Case| !case.takes_all_memory() || settings.reservations.are_set();
            plan.cases.retain(is_safe);
            plan.suites.iter_mut().for_each(|suite| suite.entries.retain(|it| is_safe(&it.case)));
        }
        Tests::Suite(suite) => plan.cases = suite.cases(None),
        Tests::Cases(cases) => plan.cases = cases.clone(),
    }
    (plan.devices, plan.yields) = (devices, true);
    (plan.deadlines, plan.host) = (settings.deadlines, settings.host.clone());
    plan
}

fn test(shared: &Shared, target: Target, plan: &Plan, control: &Control) -> Result<Run, Problem> {
    let loaded = shared.settings.host.loaded_versions();
    let targets = [target.with_workers(&shared.worker_user)?];
    let work = || gpuvitals_selftest::run(&targets, plan, control).remove(0);
    targets[0].while_unchanged(|| with_access(shared, &loaded, &plan.devices, control, work))
}

/// The GPU is taken after reading the stack, which can block. A whole upgrade may have passed meanwhile.
fn with_access<T>(
    shared: &Shared,
    loaded: &Versions,
    devices: &[Device],
    control: &Control,
    work: impl FnOnce() -> T,
) -> T {
    let access = shared.pause.access();
    if access.is_none() {
        control.stop(PAUSED);
    } else if shared.settings.host.loaded_versions() != *loaded {
        control.stop("the driver has changed");
    }
    let access =
        RunAccess::new(access, || child::dismiss(&[Role::SelfTest, Role::Watch, Role::Image]));
    while_guarded(shared, devices, control, &access, || {
        let outcome = work();
        access.end();
        outcome
    })
}

/// Each guard has a thread of its own, so that a slow one delays nothing else.
fn while_guarded<T>(
    shared: &Shared,
    devices: &[Device],
    control: &Control,
    access: &RunAccess,
    work: impl FnOnce() -> T,
) -> T {
    let reservations = &shared.settings.reservations;
    let check_pause = || {
        if shared.stop.is_cancelled() {
            control.stop("the agent was stopped");
        } else if shared.pause.is_asked_for() {
            control.stop(PAUSED);
            access.revoke_if_overdue(Instant::now());
        }
    };
    let check_files = || give_way(control, devices, &reservations.read_file());
    let check_command = || give_way(control, devices, &reservations.ask_command());
    let check_kubelet = || give_way(control, devices, &reservations.ask_kubelet());
    let guards: [(_, &(dyn Fn() + Sync)); 4] = [
        (FILES_EVERY, &check_pause),
        (FILES_EVERY, &check_files),
        (COMMAND_EVERY, &check_command),
        (KUBELET_EVERY, &check_kubelet),
    ];
    thread::scope(|scope| {
        let _end_with_the_work = guards.map(|(period, check)| {
            let (working, finished) = mpsc::channel::<()>();
            scope.spawn(move || {
                while finished.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                    check();
                }
            });
            working
        });
        work()
    })
}

fn give_way(control: &Control, devices: &[Device], reserved: &Reserved) {
    for device in devices {
        reserved.reason(device).inspect(|reason| control.stop_gpu(&device.selector, reason));
    }
}

/// A GPU was tested if something ran on it, and nothing was skipped because it was stopped.
fn how_it_fared(run: &Run, gpu: u16, stopped: Option<&str>) -> Readiness {
    let results = || run.results.iter().filter(|result| result.gpu == Some(gpu));
    let skips: Vec<&str> = results()
        .filter_map(|it| if let Outcome::Skipped(why) = &it.outcome { Some(&**why) } else { None })
        .collect();
    let has_run = skips.len() < results().count();
    match stopped.filter(|why| skips.contains(why)) {
        None if has_run => Ok(()),
        why => Err((why.or(skips.first().copied()))
            .or(run.problems.first().map(|problem| &*problem.message))
            .unwrap_or("there was nothing to run")
            .to_owned()),
    }
}
