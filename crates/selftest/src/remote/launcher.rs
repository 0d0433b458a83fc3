//! Starts this binary inside an image. It is handed over as an open file, so the image needs no
//! mount for it.

use std::{fs::File, io, os::fd::AsRawFd, time::Duration};

use gpuvitals_model::{Problem, Run, component};
use gpuvitals_node::{
    child::{Child, Ended, Role, TIME_TO_DIE},
    stack::{InImage, Launcher},
};
use rustix::io::{FdFlags, fcntl_setfd};

use super::{
    Link,
    protocol::{Reply, Request},
};
use crate::{Control, Plan, untested};

pub(super) const ADVICE: &str = "Try the launcher by hand, as the worker user. It must pass on open \
    files and the GPUs, as `apptainer exec --nv` and `enroot start` do.";

impl Link for Child<Request, Reply> {
    fn send(&mut self, request: &Request) -> io::Result<()> {
        Child::send(self, request)
    }

    fn next(&mut self, wait: Duration) -> io::Result<Option<Reply>> {
        match self.recv(wait) {
            Ok(reply) => Ok(Some(reply)),
            Err(Ended::TimedOut) => Ok(None),
            Err(ended) => Err(io::Error::other(ended)),
        }
    }
}

pub(crate) fn test(
    stack: &str,
    launcher: &Launcher,
    inside: &InImage,
    plan: &Plan,
    control: &Control,
) -> Result<Run, Problem> {
    let converse = || {
        let mut child = start(launcher, plan)?;
        let answer = (child.send(&Request::Open(inside.clone())))
            .and_then(|()| super::test(&mut child, stack, plan, control, plan.deadlines.load));
        if answer.is_ok() {
            // It has mounts to remove.
            child.recv(TIME_TO_DIE).ok();
        }
        child.kill().ok();
        answer
    };
    let mut run = converse().map_err(|error| {
        untested(
            format!("stack {stack}: its launcher {} failed: {error}", launcher.program()),
            ADVICE,
        )
    })??;
    run.versions.insert(component::IMAGE.into(), launcher.image_version());
    Ok(run)
}

fn start(launcher: &Launcher, plan: &Plan) -> io::Result<Child<Request, Reply>> {
    let binary = File::open(plan.launch.program.as_deref().unwrap_or("/proc/self/exe".as_ref()))?;
    fcntl_setfd(&binary, FdFlags::empty())?;
    let mut command = launcher.command();
    command
        .arg(format!("/proc/self/fd/{}", binary.as_raw_fd()))
        .args(["child", Role::Image.into()]);
    Child::spawn_program(command, Role::Image, &plan.launch)
}
