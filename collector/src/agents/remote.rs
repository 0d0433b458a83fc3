//! Agents of other collectors: what this one tells the others, learns from them and asks of them.

use gpuvitals_model::RunRequest;
use gpuvitals_proto::v1::RunReply;
use tokio::sync::oneshot;

use super::{Agent, Agents, LastHeard, PendingRequest, RequestError};
use crate::{
    health::Contact,
    lock,
    store::peers::{CollectorId, Membership, Presence},
};

impl Agents {
    /// Asks an agent, whichever collector it is connected to.
    pub(crate) fn ask(
        &self,
        node: &str,
        request: RunRequest,
    ) -> Result<oneshot::Receiver<RunReply>, RequestError> {
        let last = lock(&self.known).get(node).map(|agent| agent.last);
        let Some(LastHeard::Remote(collector)) = last else {
            return self.request_local(node, request);
        };
        let (reply, receiver) = oneshot::channel();
        let ask = PendingRequest { request, reply };
        lock(&self.outgoing).push((collector.ok_or(RequestError::Disconnected)?, node.into(), ask));
        Ok(receiver)
    }

    /// Each with the collector to pass it on, and its node.
    pub(crate) fn take_outgoing(&self) -> Vec<(CollectorId, String, PendingRequest)> {
        std::mem::take(&mut lock(&self.outgoing))
    }

    /// What the others have yet to be told of this collector's agents.
    pub(crate) fn news(&self, me: CollectorId) -> Vec<Presence> {
        let agents = lock(&self.known);
        let changed = agents.iter().filter(|(_, agent)| {
            let LastHeard::Local { told } = agent.last else { return false };
            told != Some((agent.contact.heard, agent.has_stream()))
        });
        let presence = |(node, agent): (&String, &Agent)| Presence {
            node: node.clone(),
            contact: agent.contact,
            at: agent.has_stream().then_some(me),
        };
        changed.map(presence).collect()
    }

    pub(crate) fn mark_published(&self, news: &[Presence]) {
        let mut agents = lock(&self.known);
        for Presence { node, contact, at } in news {
            if let Some(Agent { last: LastHeard::Local { told }, .. }) = agents.get_mut(node) {
                *told = Some((contact.heard, at.is_some()));
            }
        }
    }

    /// `me` is None before this process has joined the others.
    pub(crate) fn learn(&self, me: Option<CollectorId>, membership: &Membership) {
        let mut agents = lock(&self.known);
        for Presence { node, contact, at } in &membership.presences {
            let agent = agents.entry(node.clone()).or_insert_with(|| Agent::remembered(*contact));
            let presumed = agent.contact.presumed.max(contact.presumed);
            // An open stream proves nothing: the agent may have left without a word.
            let is_ours = matches!(agent.last, LastHeard::Local { .. })
                && contact.heard <= agent.contact.heard;
            let has_moved =
                at.is_some() && !agent.has_stream() && contact.heard != agent.contact.heard;
            // Our own word comes back late, when the agent may have spoken again and left.
            let is_echo = at.is_some() && *at == me;
            if !is_echo && (!is_ours || has_moved) {
                (agent.contact, agent.last) = (*contact, LastHeard::Remote(*at));
            }
            (agent.contact, agent.was_shared) =
                (Contact { presumed, ..agent.contact }, me.is_some());
        }
        for agent in agents.values_mut() {
            if let LastHeard::Remote(at) = &mut agent.last {
                *at = at.filter(|at| membership.collectors.contains(at));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use gpuvitals_analysis::{Rerun, RerunReason};

    use super::*;
    use crate::{fixtures::at, reruns::Pacer};

    const ME: CollectorId = CollectorId(1);
    const OTHER: CollectorId = CollectorId(2);

    fn membership(presences: Vec<Presence>, collectors: &[CollectorId]) -> Membership {
        Membership { edition: Default::default(), collectors: collectors.into(), presences }
    }

    #[test]
    fn a_request_follows_an_agent_that_left_its_stream_open_until_its_new_collector_dies() {
        let (mine, others) = (Agents::default(), Agents::default());
        let (left_open, _current) = (mine.connect("a", at(1)), others.connect("a", at(2)));
        others.learn(Some(OTHER), &membership(mine.news(ME), &[ME, OTHER]));
        mine.learn(Some(ME), &membership(others.news(OTHER), &[ME, OTHER]));
        assert!(
            mine.ask("a", gpuvitals_model::RunRequest::full(1, "")).is_ok()
                && others.ask("a", gpuvitals_model::RunRequest::full(1, "")).is_ok()
        );
        assert_eq!([left_open.len(), mine.take_outgoing().len()], [0, 1]);
        assert!(others.take_outgoing().is_empty() && mine.news(ME).is_empty());

        mine.learn(Some(ME), &membership(Vec::new(), &[ME]));
        assert_eq!(
            mine.ask("a", gpuvitals_model::RunRequest::full(1, "")).err(),
            Some(RequestError::Disconnected)
        );
    }

    #[test]
    fn the_runs_that_every_collector_wants_are_asked_for_by_one() {
        let (mine, others) = (Agents::default(), Agents::default());
        let stream = others.connect("a", at(1));
        mine.learn(Some(ME), &membership(others.news(OTHER), &[ME, OTHER]));
        let wanted = [Rerun { node: "a".into(), reason: RerunReason::Control, last_run: 0 }];
        for agents in [&mine, &others] {
            Pacer::default().ask(&wanted, agents, Instant::now());
        }
        assert_eq!([stream.len(), mine.take_outgoing().len()], [1, 0]);
    }

    #[test]
    fn news_is_told_until_it_has_arrived_and_again_when_the_agent_leaves() {
        let agents = Agents::default();
        let stream = agents.connect("a", at(1));
        assert_eq!([agents.news(ME).len(), agents.news(ME).len()], [1, 1]);
        agents.mark_published(&agents.news(ME));
        assert!(agents.news(ME).is_empty());
        drop(stream);
        assert_eq!(agents.news(ME)[0].at, None);
    }

    #[test]
    fn an_agent_that_leaves_during_a_check_in_is_not_brought_back_by_it() {
        let agents = Agents::default();
        let stream = agents.connect("a", at(1));
        let news = agents.news(ME);
        agents.hear("a", at(2), None);
        drop(stream);
        agents.mark_published(&news);
        agents.learn(Some(ME), &membership(news, &[ME]));
        assert!(!agents.any_connected());
        assert_eq!(agents.news(ME)[0].at, None);
    }
}
