//! Short-lived children of this binary, in which all NVIDIA code runs: those libraries crash,
//! hang, pin the old driver and cannot be unloaded.
//!
//! The two sides exchange JSON lines over a socket, so nothing that a library prints can pass for
//! a message. A child kills itself when that socket closes, and so never outlives its parent.

mod channel;
mod parent;
mod registry;
pub mod shell;
mod stat;
mod tree;

use std::{
    ffi::{OsStr, OsString},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::Command,
};

pub use channel::Channel;

pub use parent::{Child, Killer};
pub use parent::{Ended, Exit};
pub use registry::{Stuck, stuck, stuck_on};
pub use registry::{TIME_TO_DIE, dismiss, living_on};
pub use stat::Stat;

gpuvitals_model::words! {
    /// What a child is started to do.
    pub enum Role {
        /// Reads every GPU through NVML, once.
        Survey,
        /// Lists the processes on some GPUs, again and again.
        Watch,
        /// Runs cases on one GPU with one stack.
        SelfTest,
        /// Makes one run inside a container image.
        Image,
    }
}

/// Every process that is started here must go through this, or through [`Launch`].
pub fn withhold_secrets(command: &mut Command) -> &mut Command {
    const SECRETS: [&str; 4] = [
        "GPUVITALS_TOKEN",
        "GPUVITALS_JOIN_TOKEN",
        "OTEL_EXPORTER_OTLP_HEADERS",
        "OTEL_EXPORTER_OTLP_METRICS_HEADERS",
    ];
    SECRETS.iter().fold(command, Command::env_remove)
}

/// Whether a variable is one of our own settings. They may hold secrets, so no stack's code gets them.
pub fn is_private(name: &OsStr) -> bool {
    ["GPUVITALS_", "OTEL_"].iter().any(|start| name.to_string_lossy().starts_with(start))
        && name != "GPUVITALS_HOST_ROOT"
}

/// How to start a child.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// Added to the parent's environment. `CUDA_VISIBLE_DEVICES` here also says which GPUs the
    /// child is remembered to be on.
    pub env: Vec<(OsString, OsString)>,
    pub run_as: Option<Account>,
    /// The `gpuvitals` binary, for a parent that is some other program, such as a test.
    pub program: Option<PathBuf>,
}

/// Whom a child runs as. It gets no supplementary groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl Launch {
    /// Gives a command these variables and this account.
    pub fn apply(&self, command: &mut Command) {
        command.envs(self.env.iter().map(|(name, value)| (name, value)));
        withhold_secrets(command);
        if let Some(account) = self.run_as {
            command.uid(account.uid).gid(account.gid);
        }
    }

    fn gpus(&self) -> Vec<String> {
        let visible = self.env.iter().rfind(|(name, _)| name == "CUDA_VISIBLE_DEVICES");
        visible.map_or_else(Vec::new, |(_, list)| {
            list.to_string_lossy().split(',').map(str::to_owned).collect()
        })
    }
}
