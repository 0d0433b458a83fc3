//! Kills a process with all that it started. Its group is not enough: `timeout`, `mpirun` and
//! `torchrun` start groups of their own.

use std::fs;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

/// Kills it, its descendants and the groups that they lead, and gives those processes.
pub(super) fn kill(root: Pid) -> Vec<Pid> {
    // All are found first, since a killed process loses its children.
    let (mut tree, mut next) = (vec![root], 0);
    while let Some(&parent) = tree.get(next) {
        tree.extend(children(parent));
        next += 1;
    }
    for &pid in &tree {
        // Each fails only if there is no such group or process.
        kill_process_group(pid, Signal::KILL).ok();
        kill_process(pid, Signal::KILL).ok();
    }
    tree
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let lists =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok());
    let list = Vec::from_iter(lists).join(" ");
    list.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
