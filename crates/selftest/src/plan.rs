//! What to test, and how.

use std::collections::HashSet;

use gpuvitals_model::{
    Case, Problem, Run, SuiteEntry, SuiteFile, Versions, case::EngineChoice, device::Device,
};
use gpuvitals_node::{child::Launch, host::Host, inventory::Node, stack::Stack};
use serde::{Deserialize, Serialize};

use crate::{SiteTest, deadline::Deadlines};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    /// With neither these nor suites, the runs hold only an inventory, and no GPU is touched.
    pub cases: Vec<Case>,
    pub suites: Vec<SuiteFile>,
    pub site_tests: Vec<SiteTest>,
    pub devices: Vec<Device>,
    /// How many the node has, tested or not.
    pub node_gpus: usize,
    /// The others take part only in the cases that need several.
    pub first_gpu_only: bool,
    /// Tests busy GPUs too, and marks them as shared.
    pub force: bool,
    /// Watches for jobs, and gives way to them.
    pub yields: bool,
    pub deadlines: Deadlines,
    /// The node's, which every run repeats.
    pub versions: Versions,
    pub problems: Vec<Problem>,
    #[serde(skip, default = "Host::current")]
    pub host: Host,
    /// How to start the workers of the stack under test.
    #[serde(skip)]
    pub(crate) launch: Launch,
}

impl Plan {
    /// On all of the node's GPUs that are idle.
    pub fn new(cases: Vec<Case>, node: &Node) -> Self {
        Self {
            cases,
            suites: Vec::new(),
            site_tests: Vec::new(),
            devices: node.devices.clone(),
            node_gpus: node.devices.len(),
            first_gpu_only: false,
            force: false,
            yields: false,
            deadlines: Deadlines::default(),
            versions: node.versions.clone(),
            problems: node.problems.clone(),
            host: Host::current(),
            launch: Launch::default(),
        }
    }

    /// Each once.
    pub fn cases_for(&self, stack: &str) -> Vec<Case> {
        let all = self.cases.iter().chain(self.entries(stack).map(|entry| &entry.case));
        let mut seen = HashSet::new();
        all.filter(|&case| seen.insert(case)).cloned().collect()
    }

    /// The run of a stack that could not be tested.
    pub fn untested_run(&self, stack: &str, why: Problem) -> Run {
        Run {
            stack: stack.into(),
            versions: self.versions.clone(),
            problems: [why].into_iter().chain(self.problems.clone()).collect(),
            ..Run::default()
        }
    }

    pub(crate) fn is_timed(&self, stack: &str, case: &Case) -> bool {
        let mut entries = self.entries(stack).filter(|entry| entry.case == *case).peekable();
        entries.peek().is_none() || entries.any(|it| it.timed) || self.cases.contains(case)
    }

    /// Whether a job's autotuner chose this case's engine.
    pub(crate) fn is_autotuned(&self, stack: &str, case: &Case) -> bool {
        self.entries(stack).any(|entry| entry.calls > 0 && entry.case == *case)
            && matches!(case.engine(), EngineChoice::Named(_))
    }

    fn entries(&self, stack: &str) -> impl Iterator<Item = &SuiteEntry> {
        self.suites.iter().filter(|suite| suite.is_for(stack)).flat_map(|suite| &suite.entries)
    }

    /// The devices that run the cases of one GPU.
    pub(crate) fn tested_alone(&self) -> &[Device] {
        &self.devices[..self.devices.len().min(if self.first_gpu_only { 1 } else { usize::MAX })]
    }

    /// How to start a process that gets this stack, and sees only the GPUs with these selectors.
    pub(crate) fn launch_for(&self, stack: &Stack, gpus: &[String]) -> Launch {
        let mut launch = self.launch.clone();
        launch.env.extend(stack.environment());
        launch.env.push(("CUDA_VISIBLE_DEVICES".into(), gpus.join(",").into()));
        launch
    }
}
