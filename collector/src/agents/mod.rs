//! The agents that stay connected: when each was last heard from, and the way to ask it for runs.

mod remote;

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    sync::{Arc, Mutex},
};

use gpuvitals_model::RunRequest;
use gpuvitals_proto::v1::{Heartbeat, RunReply, Time};
use jiff::Timestamp;
use tokio::sync::{mpsc, oneshot};

use crate::{
    health::{Contact, SILENT_AFTER},
    lock,
    store::peers::CollectorId,
};

/// Requests that may be on their way to one agent.
const QUEUED_REQUESTS: usize = 4;

#[derive(Debug, Default)]
pub(crate) struct Agents {
    known: Mutex<BTreeMap<String, Agent>>,
    /// Requests for agents of other collectors, until they are sent there.
    outgoing: Mutex<Vec<(CollectorId, String, PendingRequest)>>,
}

#[derive(Debug)]
struct Agent {
    contact: Contact,
    /// Boxed, since a channel keeps room for 32 items whatever its bound, and each agent has one.
    asks: Option<mpsc::Sender<Box<PendingRequest>>>,
    last: LastHeard,
    /// What is known of it comes from collectors that say when a stream ends.
    was_shared: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum LastHeard {
    /// With what other collectors have been told: when, and whether it was still connected.
    Local { told: Option<(Timestamp, bool)> },
    /// With the running collector that has its stream, if any has.
    Remote(Option<CollectorId>),
}

impl Agent {
    fn remembered(contact: Contact) -> Self {
        Self { contact, asks: None, last: LastHeard::Remote(None), was_shared: false }
    }

    fn has_stream(&self) -> bool {
        self.asks.as_ref().is_some_and(|asks| !asks.is_closed())
    }

    /// Its stream has ended while this collector, or one that it knows of, was there to see it.
    fn has_hung_up(&self) -> bool {
        !self.is_connected() && (matches!(self.last, LastHeard::Local { .. }) || self.was_shared)
    }

    /// To any collector.
    fn is_connected(&self) -> bool {
        match self.last {
            LastHeard::Local { .. } => self.has_stream(),
            LastHeard::Remote(collector) => collector.is_some(),
        }
    }
}

/// A request for runs. Dropping it tells the requester that the agent has gone.
#[derive(Debug)]
pub(crate) struct PendingRequest {
    pub(crate) request: RunRequest,
    pub(crate) reply: oneshot::Sender<RunReply>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum RequestError {
    #[error("no agent stays connected on it")]
    NoAgent,
    #[error("its agent is not connected")]
    Disconnected,
    #[error("its agent is not reading requests")]
    Stalled,
}

impl Agents {
    pub(crate) fn remembering(contacts: Vec<(String, Timestamp)>) -> Self {
        let agents = contacts.into_iter();
        let agents = agents.map(|(node, heard)| (node, Agent::remembered(Contact::at(heard))));
        Self { known: Mutex::new(agents.collect()), ..Self::default() }
    }

    /// While the collector was down nobody could be heard. Agents that were there until it `stopped`,
    /// or else until the last was heard, get the usual time to come back.
    pub(crate) fn excuse_downtime(&self, stopped: Option<Timestamp>, now: Timestamp) {
        self.disown_future(now);
        let mut agents = lock(&self.known);
        let end = agents
            .values()
            .map(|agent| agent.contact.heard)
            .max()
            .max(stopped)
            .unwrap_or(now)
            .min(now);
        for Agent { contact, .. } in agents.values_mut() {
            if end.duration_since(contact.presumed) < SILENT_AFTER {
                contact.presumed = contact.presumed.max(now);
            }
        }
    }

    /// A contact that lies ahead was noted by a wrong clock. It can have been no later than now.
    pub(crate) fn disown_future(&self, now: Timestamp) {
        for Agent { contact, .. } in lock(&self.known).values_mut() {
            (contact.heard, contact.presumed) = (contact.heard.min(now), contact.presumed.min(now));
        }
    }

    /// The node's requests go to this connection from now on, and to no earlier one.
    pub(crate) fn connect(
        &self,
        node: &str,
        now: Timestamp,
    ) -> mpsc::Receiver<Box<PendingRequest>> {
        let (asks, receiver) = mpsc::channel(QUEUED_REQUESTS);
        let agent = Agent {
            contact: Contact::at(now),
            asks: Some(asks),
            last: LastHeard::Local { told: None },
            was_shared: false,
        };
        lock(&self.known).insert(node.to_owned(), agent);
        receiver
    }

    pub(crate) fn hear(&self, node: &str, now: Timestamp, heartbeat: Option<&Heartbeat>) {
        let mut agents = lock(&self.known);
        let Some(Agent { contact, last, .. }) = agents.get_mut(node) else { return };
        *last = LastHeard::Local { told: None };
        (contact.heard, contact.presumed) = (now, now);
        if let Some(heartbeat) = heartbeat {
            let ahead = |time: Option<Time>| Some(now.duration_until(time?.try_into().ok()?));
            contact.clock_ahead = ahead(heartbeat.time).unwrap_or_default();
            contact.dates_ahead = ahead(heartbeat.record_time).unwrap_or(contact.clock_ahead);
            contact.busy = heartbeat.busy;
            contact.dropped = heartbeat.dropped;
        }
    }

    pub(crate) fn contact(&self, node: &str) -> Option<Contact> {
        let agents = lock(&self.known);
        let agent = agents.get(node)?;
        Some(Contact { connected: agent.is_connected(), ..agent.contact })
    }

    pub(crate) fn any_connected(&self) -> bool {
        lock(&self.known).values().any(Agent::is_connected)
    }

    /// How many are connected to this collector.
    pub(crate) fn connected(&self) -> usize {
        lock(&self.known).values().filter(|agent| agent.has_stream()).count()
    }

    pub(crate) fn last_heard(&self) -> Vec<(String, Timestamp)> {
        lock(&self.known).iter().map(|(node, agent)| (node.clone(), agent.contact.heard)).collect()
    }

    /// For the analysis. A process that has no streams knows only who was heard much later than others.
    pub(crate) fn contacts(&self) -> HashMap<String, gpuvitals_analysis::Contact> {
        let agents = lock(&self.known);
        let latest = agents.values().map(|agent| agent.contact.presumed).max();
        let contact = |agent: &Agent| gpuvitals_analysis::Contact {
            heard: agent.contact.presumed,
            is_away: agent.has_hung_up()
                || latest
                    .is_some_and(|it| it.duration_since(agent.contact.presumed) > SILENT_AFTER),
            is_busy: agent.contact.busy,
        };
        agents.iter().map(|(node, agent)| (node.clone(), contact(agent))).collect()
    }

    /// Differs whenever an agent has hung up, come back, or turned busy or idle.
    pub(crate) fn edition(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        lock(&self.known)
            .values()
            .for_each(|it| (it.has_hung_up(), it.contact.busy).hash(&mut hasher));
        hasher.finish()
    }

    /// For nodes that are long gone.
    pub(crate) fn forget(&self, nodes: &[Arc<str>]) {
        let mut agents = lock(&self.known);
        for node in nodes {
            if agents.get(&**node).is_some_and(|agent| !agent.is_connected()) {
                agents.remove(&**node);
            }
        }
    }

    /// Asks an agent that is connected to this collector.
    pub(crate) fn request_local(
        &self,
        node: &str,
        request: RunRequest,
    ) -> Result<oneshot::Receiver<RunReply>, RequestError> {
        let agents = lock(&self.known);
        let agent = agents.get(node).ok_or(RequestError::NoAgent)?;
        let asks = agent.asks.as_ref().ok_or(RequestError::Disconnected)?;
        let (reply, receiver) = oneshot::channel();
        match asks.try_send(Box::new(PendingRequest { request, reply })) {
            Ok(()) => Ok(receiver),
            Err(mpsc::error::TrySendError::Closed(_)) => Err(RequestError::Disconnected),
            Err(mpsc::error::TrySendError::Full(_)) => Err(RequestError::Stalled),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::at;

    #[test]
    fn a_restart_excuses_only_the_agents_that_were_there_until_the_stop() {
        for (stopped, is_silent) in [(None, false), (Some(at(1)), false), (Some(at(2)), true)] {
            let agents = Agents::remembering(vec![("a".into(), at(1))]);
            agents.excuse_downtime(stopped, at(3));
            assert_eq!(agents.contact("a").unwrap().is_silent(at(3)), is_silent);
        }
    }
}
