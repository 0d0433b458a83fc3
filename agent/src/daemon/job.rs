//! What one run is to do. It is carried out wherever the stack is: by the agent, or by a sidecar.

use gpuvitals_model::{Case, Class, Problem, Run, Scope, Tests, Versions, device::Device};
use gpuvitals_node::{
    child::Launch,
    health::{Alarm, Watch},
    host::Host,
    inventory::Node,
    stack::Stack,
};
use gpuvitals_selftest::{Control, Deadlines, Plan, Session, SiteTest};
use serde::{Deserialize, Serialize};

use super::Settings;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TestJob {
    pub(super) stack: String,
    pub(super) devices: Vec<Device>,
    /// Whether it may leave out any of the node's own tests.
    #[serde(default)]
    pub(super) is_partial: bool,
    /// How many devices the node has, tested or not.
    #[serde(default)]
    node_gpus: usize,
    cases: Vec<Case>,
    site_tests: Vec<SiteTest>,
    deadlines: Deadlines,
    /// The node's.
    versions: Versions,
    problems: Vec<Problem>,
}

impl TestJob {
    pub(super) fn new(
        stack: &str,
        tests: &Tests,
        devices: Vec<Device>,
        node: &Node,
        settings: &Settings,
    ) -> Self {
        let (cases, site_tests) = match tests {
            Tests::Configured => (settings.cases.clone(), settings.site_tests.clone()),
            Tests::Suite(suite) => (suite.cases(None), Vec::new()),
            Tests::Cases(cases) => (cases.clone(), Vec::new()),
        };
        Self {
            stack: stack.into(),
            is_partial: *tests != Tests::Configured,
            cases: if devices.is_empty() { Vec::new() } else { cases },
            devices,
            node_gpus: node.devices.len(),
            site_tests,
            deadlines: settings.deadlines,
            versions: node.versions.clone(),
            problems: node.problems.clone(),
        }
    }

    /// Gives way to any job that appears meanwhile.
    pub(super) fn run(
        &self,
        stack: &Stack,
        host: &Host,
        launch: &Launch,
        control: &Control,
    ) -> Run {
        let Self { devices, node_gpus, cases, site_tests, deadlines, versions, problems, .. } =
            self.clone();
        let node = Node { devices, versions, problems, ..Node::default() };
        let (launch, host) = (launch.clone(), host.clone());
        let plan =
            Plan { node_gpus, deadlines, launch, host, ..Plan::new(Vec::new(), cases, &node) };
        let mut session = Session::open(&plan, &node, control);
        session.watch = start_watch(&plan, control);
        session.test(stack, &plan.cases, &site_tests)
    }
}

/// Throws the run away if the stack's files change while it is made.
pub(super) fn while_unchanged(
    stack: &Stack,
    test: impl FnOnce() -> Result<Run, Problem>,
) -> Result<Run, Problem> {
    let (fingerprint, run) = (stack.fingerprint(), test()?);
    if stack.fingerprint() != fingerprint {
        let message = format!("stack {} changed while it was being tested", stack.name());
        return Err(untested(message, "It is tested again once it keeps still."));
    }
    Ok(run)
}

pub(super) fn untested(message: String, advice: &str) -> Problem {
    Problem { scope: Scope::Untested, class: Class::Unknown, message, advice: advice.into() }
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
    let is_needed = !selectors.is_empty() && control.reason_to_stop(&[]).is_none();
    let watch = is_needed.then(|| Watch::start(&plan.host, &selectors, alarm))?;
    watch.inspect_err(|error| control.stop(&error.to_string())).ok()
}
