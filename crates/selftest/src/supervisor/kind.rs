//! The kinds of worker process, and how each is started.

use std::io;

use gpuvitals_model::{
    Case, Outcome,
    case::{DriverPath, Library},
};
use gpuvitals_node::{
    child::{Child, Launch, Role},
    stack::Stack,
};
use tempfile::TempDir;

use crate::{
    frameworks,
    protocol::{Reply, Request, Task},
};

/// In the order in which they take their turns on a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Worker {
    Libraries,
    /// The driver alone.
    Driver,
    /// The same, with its cache of compiled kernels off.
    Uncached,
    /// The stack's own Python, with this framework.
    Python(Library),
    /// NCCL lets ranks share a GPU only if it takes each to be on another host.
    Rank {
        own_host: Option<usize>,
    },
}

impl Worker {
    pub(crate) fn of(task: &Task) -> Self {
        match task {
            Task::Case(Case::Driver(DriverPath::Jit)) => Self::Uncached,
            Task::Case(case) => case
                .spec()
                .library
                .and_then(Library::framework)
                .map_or(Self::Libraries, Self::Python),
            Task::OwnKernels => Self::Libraries,
        }
    }

    pub(super) fn libraries(self) -> Vec<Library> {
        match self {
            Self::Libraries => vec![Library::Cuda, Library::Cublas, Library::Cudnn],
            Self::Driver | Self::Uncached => vec![Library::Cuda],
            Self::Python(framework) => vec![framework],
            Self::Rank { .. } => vec![Library::Cuda, Library::Nccl],
        }
    }

    /// The folder, if any, must last as long as the process.
    pub(super) fn start(
        self,
        stack: &Stack,
        mut launch: Launch,
    ) -> Result<(Child<Request, Reply>, Option<TempDir>), NoWorker> {
        let mut set = |name: &str, value: &str| launch.env.push((name.into(), value.into()));
        match self {
            Self::Libraries | Self::Driver => {}
            Self::Uncached => set("CUDA_CACHE_DISABLE", "1"),
            Self::Python(framework) => return frameworks::start(stack, framework, launch),
            Self::Rank { own_host } => {
                // Within a node the network only introduces the ranks, so it stays on loopback.
                set("NCCL_SOCKET_IFNAME", "lo");
                set("NCCL_NET", "Socket");
                set("NCCL_NET_PLUGIN", "none");
                set("NCCL_IB_DISABLE", "1");
                own_host.inspect(|rank| set("NCCL_HOSTID", &format!("rank{rank}")));
            }
        }
        Ok((Child::spawn(Role::SelfTest, &launch)?, None))
    }
}

pub(crate) enum NoWorker {
    /// For a reason of the stack's, which is the outcome of the worker's cases.
    Stack(Outcome),
    /// For a reason of the host's, so that nothing is known of the stack.
    Host(io::Error),
}

impl NoWorker {
    pub(super) fn outcome(&self) -> Outcome {
        match self {
            Self::Stack(outcome) => outcome.clone(),
            Self::Host(error) => {
                Outcome::Skipped(format!("a worker cannot be started: {error}").into())
            }
        }
    }
}

impl From<io::Error> for NoWorker {
    fn from(error: io::Error) -> Self {
        Self::Host(error)
    }
}
