//! Workers that are the stack's own Python. Their programs are beside this file.

use std::{io, os::unix::fs::chown, process::Command};

use gpuvitals_model::{CaseName, CaseResult, Class, Failure, Measure, Outcome, case::Library};
use gpuvitals_node::{
    child::{Child, Launch, Role},
    stack::Stack,
};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::{
    classify,
    protocol::{Reply, Request},
    supervisor::NoWorker,
};

/// What such a worker answers to every request.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Answer {
    Pass {
        seconds: Option<f64>,
        memory_bytes: Option<u64>,
        first_result_seconds: Option<f32>,
    },
    Wrong(String),
    Unsupported(String),
    Skipped(String),
    /// An exception, with its traceback.
    Raised {
        message: String,
        traceback: String,
    },
}

impl Answer {
    /// An exception may have left CUDA broken.
    pub(crate) fn needs_a_new_worker(&self) -> bool {
        matches!(self, Self::Raised { .. })
    }

    pub(crate) fn into_result(self, case: CaseName) -> CaseResult {
        let result = |outcome| CaseResult::new(None, case, outcome);
        match self {
            Self::Pass { seconds, memory_bytes, first_result_seconds } => {
                let measure = seconds.map(Measure::Seconds);
                CaseResult { measure, memory_bytes, first_result_seconds, ..result(Outcome::Pass) }
            }
            Self::Wrong(message) => result(Failure::new(Class::WrongResult, message).into()),
            Self::Unsupported(reason) => result(Outcome::Unsupported(reason.into())),
            Self::Skipped(reason) => result(Outcome::Skipped(reason.into())),
            Self::Raised { message, traceback } => {
                result(classify::by_text(message, &traceback).into())
            }
        }
    }
}

/// Its caches go in a new folder, so that each run really compiles and leaves nothing behind.
pub(crate) fn start(
    stack: &Stack,
    framework: Library,
    mut launch: Launch,
) -> Result<(Child<Request, Reply>, Option<TempDir>), NoWorker> {
    let python = stack
        .python_with(framework.components()[0])
        .map_err(|why| NoWorker::Stack(Outcome::Skipped(why.into())))?;
    if python.program.try_exists().is_ok_and(|exists| !exists) {
        let message =
            format!("{} is a link to a Python that does not exist", python.program.display());
        return Err(NoWorker::Stack(Failure::new(Class::LibraryMissing, message).into()));
    }
    let folder = TempDir::with_prefix("gpuvitals-")?;
    if let Some(account) = launch.run_as {
        chown(&folder, Some(account.uid), Some(account.gid))?;
    }
    let folders = ["TMPDIR", "TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"];
    launch.env.extend(python.environment);
    launch.env.extend(folders.map(|name| (name.into(), folder.path().into())));
    let cases = if framework == Library::Jax {
        include_str!("jax_cases.py")
    } else {
        include_str!("torch_cases.py")
    };
    let mut command = Command::new(python.program);
    // Python looks for modules in the working folder, and must write nothing into the stack.
    command.args(["-B", "-c", include_str!("worker.py"), cases]).current_dir(&folder);
    let child = Child::spawn_program(command, Role::SelfTest, &launch)
        .map_err(|error| io::Error::other(format!("{}: {error}", python.program.display())))?;
    Ok((child, Some(folder)))
}
