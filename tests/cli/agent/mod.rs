//! The agent on stand-in GPUs, with a real collector.

mod clocks;
mod components;
mod crashes;
pub(crate) mod day;
mod delivery;
mod full_disk;
mod jobs;
mod kubelet;
mod metrics;
mod operator;
mod relay;
mod rollouts;
mod sidecars;
mod site;
mod watching;

use std::{fs, path::PathBuf, process::Command};

use gpuvitals_standins::{Library, Rig};
use serde_json::Value;

use crate::support::{
    daemon::{Daemon, wait_until},
    server::{Ran, Server},
};

const GEMM: &str = "gemm:m=16,n=16,k=16,type=f32";
const CONV: &str = "conv:x=1x2x8x8,w=2x2x3x3,type=f32";

/// Runs in the rig's folder. Its settings are variables, so that `flags` can override them.
fn agent_on(rig: &Rig, server: &Server, flags: &str) -> Command {
    let mut command = rig.command(crate::binary());
    command.arg("agent").args(flags.split_whitespace()).current_dir(rig.path()).envs([
        ("GPUVITALS_COLLECTOR", &*server.url),
        ("GPUVITALS_STATE_DIR", "state"),
        ("GPUVITALS_NODE", "gpu7"),
        ("GPUVITALS_CASE", GEMM),
        ("GPUVITALS_PROBE_INTERVAL", "600ms"),
        ("GPUVITALS_BASELINE_RUNS", "1"),
    ]);
    command
}

/// One node and its collector.
struct Site {
    server: Server,
    rig: Rig,
}

impl Site {
    fn new(gpus: u32) -> Self {
        let rig = Rig::new(gpus);
        rig.stack("system", Library::RECENT);
        Self::on(rig)
    }

    fn on(rig: Rig) -> Self {
        Self { server: Server::start(rig.path()), rig }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.rig.path().join(name)
    }

    fn agent(&self, flags: &str) -> Command {
        agent_on(&self.rig, &self.server, flags)
    }

    fn once(&self, flags: &str) -> Ran {
        Ran::of(self.agent(flags).arg("--once"))
    }

    /// Returns once its first run has arrived.
    fn start(&self, flags: &str) -> Daemon {
        let runs = self.server.runs();
        let agent = Daemon::start(&mut self.agent(flags));
        wait_until("a first run", || self.server.runs() > runs);
        agent
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), text).unwrap();
    }

    fn count(&self, column: &str, value: &str) -> usize {
        self.server.results().iter().filter(|row| row[column] == value).count()
    }

    /// What the node says to a request for one run.
    fn retest(&self) -> Value {
        self.server.run("retest gpu7 --wait --format json").json()["nodes"][0].clone()
    }
}
