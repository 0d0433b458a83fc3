//! Paces the runs that the analysis wants, so that evidence comes quickly and a wish that runs
//! never satisfy cannot keep a GPU busy.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use gpuvitals_analysis::{Rerun, RerunReason};
use gpuvitals_proto::v1::RunReply;
use tokio::sync::oneshot::{self, error::TryRecvError};

use crate::agents::Agents;

/// Between a node's requests. It doubles with each one that has brought no run.
const FIRST_PAUSE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);
/// Across the fleet, so that a large wave does not read its libraries all at once.
const REQUESTS_A_PASS: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Pacer {
    asked: HashMap<String, Asked>,
}

#[derive(Debug)]
struct Asked {
    at: Instant,
    pause: Duration,
    last_run: u32,
    reply: oneshot::Receiver<RunReply>,
}

impl Pacer {
    /// Asks the idle agents among those wanted for one run each, if it is their turn. Every
    /// collector wants the same runs, so each asks only its own agents.
    pub(crate) fn ask(&mut self, wanted: &[Rerun], agents: &Agents, now: Instant) {
        self.asked
            .retain(|_, asked| now < asked.at + 2 * asked.pause.max(Duration::from_secs(300)));
        let mut allowance = REQUESTS_A_PASS;
        for &Rerun { ref node, reason, last_run } in wanted {
            let pause = match self.asked.get_mut(node) {
                None => FIRST_PAUSE,
                Some(asked) => {
                    if now < asked.at + asked.pause
                        || asked.reply.try_recv() == Err(TryRecvError::Empty)
                    {
                        continue;
                    }
                    if last_run > asked.last_run {
                        FIRST_PAUSE
                    } else {
                        LONGEST_PAUSE.min(2 * asked.pause)
                    }
                }
            };
            let reason = match reason {
                RerunReason::Upgraded => "a version change needs more evidence",
                RerunReason::Control => "other nodes changed, and need one to compare with",
            };
            if agents.contact(node).is_some_and(|contact| !contact.busy)
                && let Ok(reply) =
                    agents.request_local(node, gpuvitals_model::RunRequest::full(1, reason))
            {
                tracing::debug!(node, "asked for a run: {reason}");
                self.asked.insert(node.clone(), Asked { at: now, pause, last_run, reply });
                allowance -= 1;
                if allowance == 0 {
                    return;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use gpuvitals_proto::v1::Heartbeat;
    use jiff::Timestamp;

    use super::*;

    fn wanted(node: &str) -> Rerun {
        Rerun { node: node.into(), reason: RerunReason::Upgraded, last_run: 0 }
    }

    #[test]
    fn a_node_that_is_always_wanted_is_asked_ever_more_rarely() {
        let (agents, mut pacer, start) = (Agents::default(), Pacer::default(), Instant::now());
        let mut asks = agents.connect("a", Timestamp::UNIX_EPOCH);
        let asked_at = (0..200).filter(|&second| {
            pacer.ask(&[wanted("a"), wanted("a")], &agents, start + Duration::from_secs(second));
            asks.try_recv().is_ok_and(|ask| ask.reply.send(RunReply::default()).is_ok())
        });
        assert_eq!(Vec::from_iter(asked_at), [0, 5, 15, 35, 75, 155]);
    }

    #[test]
    fn an_agent_that_is_busy_or_still_at_work_is_left_alone() {
        let (agents, mut pacer, start) = (Agents::default(), Pacer::default(), Instant::now());
        let [busy, working] = ["a", "b"].map(|node| agents.connect(node, Timestamp::UNIX_EPOCH));
        let heartbeat = Heartbeat { busy: true, ..Heartbeat::default() };
        agents.hear("a", Timestamp::UNIX_EPOCH, Some(&heartbeat));
        for minute in 0..5 {
            let wanted = ["a", "b", "gone"].map(wanted);
            pacer.ask(&wanted, &agents, start + Duration::from_secs(60 * minute));
        }
        assert_eq!([busy.len(), working.len()], [0, 1]);
    }
}
