//! What to test, and how.

use gpuvitals_model::{Case, device::Device};
use gpuvitals_node::{child::Launch, host::Host, inventory::Node, stack::Stack};

use crate::{SiteTest, deadline::Deadlines};

#[derive(Clone, Debug)]
pub struct Plan {
    pub stacks: Vec<Stack>,
    /// With none, the runs hold only an inventory, and no GPU is touched.
    pub cases: Vec<Case>,
    pub site_tests: Vec<SiteTest>,
    pub devices: Vec<Device>,
    /// How many the node has, tested or not.
    pub node_gpus: usize,
    /// The others take part only in the cases that need several.
    pub first_gpu_only: bool,
    /// Tests busy GPUs too, and marks them as shared.
    pub force: bool,
    pub deadlines: Deadlines,
    /// How to start workers. The stack's variables are added to it.
    pub launch: Launch,
    pub host: Host,
}

impl Plan {
    /// On all of the node's GPUs that are idle.
    pub fn new(stacks: Vec<Stack>, cases: Vec<Case>, node: &Node) -> Self {
        Self {
            stacks,
            cases,
            site_tests: Vec::new(),
            devices: node.devices.clone(),
            node_gpus: node.devices.len(),
            first_gpu_only: false,
            force: false,
            deadlines: Deadlines::default(),
            launch: Launch::default(),
            host: Host::current(),
        }
    }

    /// The devices that run the cases of one GPU.
    pub(crate) fn tested_alone(&self) -> &[Device] {
        &self.devices[..self.devices.len().min(if self.first_gpu_only { 1 } else { usize::MAX })]
    }

    /// How to start a process that gets this stack, and sees only the GPUs with these selectors.
    pub fn launch_for(&self, stack: &Stack, gpus: &[String]) -> Launch {
        let mut launch = self.launch.clone();
        launch.env.extend(stack.environment());
        launch.env.push(("CUDA_VISIBLE_DEVICES".into(), gpus.join(",").into()));
        launch
    }
}
