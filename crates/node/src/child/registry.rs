//! Every child that has not been seen to exit, so that none stays a zombie and one that cannot be
//! killed is not forgotten.

use std::{
    process::{self, ExitStatus},
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::{Role, tree};

/// Tearing down a large CUDA context takes seconds. Longer than this means stuck in the driver.
pub const TIME_TO_DIE: Duration = Duration::from_secs(10);

static CHILDREN: Mutex<Vec<Arc<Process>>> = Mutex::new(Vec::new());

/// A child that was killed and is still there. Only a reboot is sure to remove it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the {role} process {pid} is stuck in the kernel and cannot be killed")]
pub struct Stuck {
    pub(crate) pid: u32,
    pub(crate) role: Role,
    /// What its `CUDA_VISIBLE_DEVICES` named.
    pub(crate) gpus: Vec<String>,
    pub(crate) since_killed: Duration,
}

/// The children that cannot be killed. One that dies after all leaves the list.
pub fn stuck() -> Vec<Stuck> {
    living()
        .iter()
        .map(|child| child.as_stuck())
        .filter(|it| it.since_killed >= TIME_TO_DIE)
        .collect()
}

/// A child that cannot be killed on the GPU with this selector. Start no more on it.
pub fn stuck_on(selector: &str) -> Option<Stuck> {
    stuck().into_iter().find(|child| child.gpus.iter().any(|gpu| gpu == selector))
}

/// The ids of the children that were given this GPU, including those that are still dying.
pub fn living_on(selector: &str) -> Vec<u32> {
    let is_on_it = |child: &&Arc<Process>| child.gpus.iter().any(|gpu| gpu == selector);
    living().iter().filter(is_on_it).map(|child| child.pid).collect()
}

/// Kills the children in these roles, and returns once each has gone or counts as stuck.
pub fn dismiss(roles: &[Role]) {
    let children: Vec<_> = living().iter().filter(|it| roles.contains(&it.role)).cloned().collect();
    children.iter().for_each(|child| child.kill());
    for child in children {
        child.wait(TIME_TO_DIE.saturating_sub(child.as_stuck().since_killed));
    }
}

/// Also reaps those that have exited.
fn living() -> MutexGuard<'static, Vec<Arc<Process>>> {
    let mut children = CHILDREN.lock().unwrap_or_else(PoisonError::into_inner);
    children.retain(|child| child.status().is_none());
    children
}

#[derive(Debug)]
pub(super) struct Process {
    pub(super) pid: u32,
    role: Role,
    gpus: Vec<String>,
    /// Never held across a wait, so that any thread can kill at any time.
    handle: Mutex<process::Child>,
    killed_at: OnceLock<Instant>,
    ended: OnceLock<ExitStatus>,
}

impl Process {
    pub(super) fn register(handle: process::Child, role: Role, gpus: Vec<String>) -> Arc<Self> {
        let pid = handle.id();
        let (killed_at, ended) = Default::default();
        let child = Arc::new(Self { pid, role, gpus, handle: handle.into(), killed_at, ended });
        living().push(Arc::clone(&child));
        child
    }

    pub(super) fn kill(&self) {
        self.killed_at.get_or_init(Instant::now);
        self.kill_tree(&self.handle());
    }

    pub(super) fn status(&self) -> Option<ExitStatus> {
        let mut handle = self.handle();
        if self.ended.get().is_none() {
            let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
            // The waits fail when SIGCHLD is ignored and the kernel has reaped the child for us.
            if let Ok(exit) = waitid(WaitId::Pid(Pid::from_child(&handle)), peek) {
                exit.map(|_| self.kill_tree(&handle))?;
            }
        }
        Some(*self.ended.get_or_init(|| handle.wait().unwrap_or_default()))
    }

    /// Frameworks start compilers, and launchers helpers. Once the child is reaped, its id may be
    /// another's.
    fn kill_tree(&self, handle: &process::Child) {
        if self.ended.get().is_none() {
            tree::kill(Pid::from_child(handle));
        }
    }

    pub(super) fn wait(&self, limit: Duration) -> Option<ExitStatus> {
        let start = Instant::now();
        loop {
            match self.status() {
                None if start.elapsed() < limit => {
                    thread::sleep(start.elapsed() / 8 + Duration::from_micros(200));
                }
                status => return status,
            }
        }
    }

    pub(super) fn as_stuck(&self) -> Stuck {
        let since_killed = self.killed_at.get().map_or(Duration::ZERO, Instant::elapsed);
        Stuck { pid: self.pid, role: self.role, gpus: self.gpus.clone(), since_killed }
    }

    fn handle(&self) -> MutexGuard<'_, process::Child> {
        self.handle.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_that_outlives_its_kill_blocks_its_gpu_until_it_dies() {
        let sleeper = process::Command::new("sleep").arg("600").spawn().unwrap();
        let child = Process::register(sleeper, Role::Watch, vec!["GPU-1".into()]);
        assert_eq!((living_on("GPU-1"), stuck_on("GPU-1")), (vec![child.pid], None));

        child.killed_at.set(Instant::now() - TIME_TO_DIE).unwrap();
        assert_eq!(stuck_on("GPU-1").map(|stuck| stuck.pid), Some(child.pid));
        assert_eq!(stuck_on("GPU-2"), None);

        child.kill();
        child.wait(Duration::from_secs(60)).unwrap();
        assert_eq!((living_on("GPU-1"), stuck_on("GPU-1")), (vec![], None));
    }
}
