//! Stacks in container images. This same binary runs inside the image, and carries out a plan with
//! that image's loader and environment. In a pod it stays, as a [`sidecar`]. Elsewhere a [`launcher`]
//! starts it for each run.
//!
//! The caller keeps the schedule, the locks and the credentials. One connection serves one question,
//! and a run ends as soon as its connection does.

pub(crate) mod launcher;
mod protocol;
mod server;
mod sidecar;

use std::{
    io,
    time::{Duration, Instant},
};

use gpuvitals_model::{Problem, Run};

use self::protocol::{Reply, Request, Stops};
pub use self::{
    server::{SidecarError, SidecarServer, serve_image},
    sidecar::Sidecar,
};
use crate::{Control, Plan, untested};

/// The other side speaks every second while it works.
const LONGEST_SILENCE: Duration = Duration::from_secs(30);
const RELAY_STOPS_EVERY: Duration = Duration::from_millis(10);

/// The caller's end of a connection.
trait Link {
    fn send(&mut self, request: &Request) -> io::Result<()>;
    /// None if the other side has kept quiet for so long.
    fn next(&mut self, wait: Duration) -> io::Result<Option<Reply>>;
}

/// Whatever stops `control` stops the workers in the image, and the other way round. The other side
/// has `patience` to answer first.
fn test(
    link: &mut impl Link,
    stack: &str,
    plan: &Plan,
    control: &Control,
    mut patience: Duration,
) -> io::Result<Result<Run, Problem>> {
    let mut stops = Stops::of(control, plan);
    link.send(&Request::Test {
        stack: stack.into(),
        plan: plan.clone().into(),
        stops: stops.clone(),
    })?;
    let mut heard_at = Instant::now();
    while heard_at.elapsed() < patience {
        match link.next(RELAY_STOPS_EVERY)? {
            Some(Reply::Working) => (heard_at, patience) = (Instant::now(), LONGEST_SILENCE),
            Some(Reply::Done(run, stops)) => {
                stops.apply(control);
                return Ok(Ok(*run));
            }
            Some(other) => return refusal(stack, other).map(Err),
            None if stops == Stops::of(control, plan) => {}
            None => {
                (stops, patience) = (Stops::of(control, plan), patience.min(LONGEST_SILENCE));
                // It may have finished and hung up, and then its answer is still there to read.
                link.send(&Request::Stop(stops.clone())).ok();
            }
        }
    }
    Err(silence(patience))
}

fn refusal(stack: &str, reply: Reply) -> io::Result<Problem> {
    match reply {
        Reply::Cannot { message, advice } => {
            Ok(untested(format!("stack {stack}: {message}"), &advice))
        }
        _ => Err(io::Error::other("it answered out of turn")),
    }
}

fn silence(time: Duration) -> io::Error {
    io::Error::other(format!("silent for {} s", time.as_secs()))
}
