//! What happened to nodes. Nothing is stored for this: a node's records are read again, in order.

mod peers;
mod pytorch;
mod replay;
mod report;

use gpuvitals_model::{
    finding::Finding,
    history::{Event, History, HistoryQuery, Topic},
    text::few,
};
use jiff::{SignedDuration, Timestamp};
use rayon::prelude::*;

pub(crate) use self::{peers::Peers, replay::Past};
use crate::{Fleet, FleetError, Snapshot};

const MOST_NODES: usize = 1000;
const MOST_POINTS: usize = 1_000_000;

impl Fleet {
    pub(crate) fn history(
        &self,
        snapshot: &Snapshot,
        query: &HistoryQuery,
    ) -> Result<History, FleetError> {
        let nodes = self.resolve([&query.nodes])?;
        if nodes.len() > MOST_NODES {
            return Err(FleetError::invalid(format!(
                "ask for the history of at most {MOST_NODES} nodes"
            )));
        } else if query.since.zip(query.until).is_some_and(|(since, until)| since > until) {
            return Err(FleetError::invalid("the end of that time lies before its start"));
        }
        let (mut history, mut has_the_case, mut cases) = (History::default(), false, Vec::new());
        let peers = self.peers_of(snapshot, &nodes, query.case.as_ref())?;
        for nodes in nodes.chunks(4 * rayon::current_num_threads()) {
            let read = nodes.par_iter().map(|node| self.past(snapshot, node, query, &peers));
            for past in read.collect::<Result<Vec<_>, _>>()? {
                (has_the_case, cases) = (has_the_case || past.has_the_case, past.cases());
                history.simulated |= past.simulated;
                history.pruned_until = history.pruned_until.max(past.pruned_until);
                let is_asked = |it: &Event| query.case.is_none() || it.kind == Topic::Upgrade;
                history.events.extend(past.events.into_iter().filter(is_asked));
                history.points.extend(past.points);
            }
            if history.points.len() > MOST_POINTS {
                return Err(FleetError::invalid(
                    "that is over a million results; ask for a shorter time",
                ));
            }
        }
        if let Some(case) = query.case.as_ref().filter(|_| !has_the_case) {
            cases.sort_by_key(|known| !known.contains(&**case));
            let known = few(&cases, 5);
            return Err(FleetError::NotFound(format!(
                "these nodes have no result of {case}; their cases are {known}"
            )));
        }
        history.events.sort_by_key(|event| (event.time, event.kind));
        history.points.sort_by_key(|point| point.time);
        Ok(History { nodes, ..history })
    }

    /// All that is known of one node's past, with both its events and the results of any case.
    pub(crate) fn past(
        &self,
        snapshot: &Snapshot,
        node: &str,
        query: &HistoryQuery,
        peers: &Peers,
    ) -> Result<Past, FleetError> {
        let (state, pruned_until) = self.pruned_health(node)?;
        let mut replay = replay::Replay::new(node, query, snapshot, peers, state);
        self.each_record(node, Default::default(), |record| replay.take(record))?;
        let mut past = Past { pruned_until, ..replay.finish() };
        let mut add = |time: Timestamp, kind, message| {
            let event = Event { time, node: node.into(), kind, gpu: None, message, class: None };
            past.events.extend(query.covers(time).then_some(event));
        };
        let is_own = |finding: &&Finding| finding.nodes.iter().any(|it| it == node);
        for finding in snapshot.analysis.findings().iter().filter(is_own) {
            let Finding { id, status, summary, .. } = finding;
            let mut rows = finding.evidence.iter().flat_map(|evidence| &evidence.nodes);
            if let Some(since) =
                rows.find(|row| row.node == node).map(|row| row.at).or(finding.since)
            {
                // Its time is in whole seconds, and it follows the run that showed it.
                let since = since.saturating_add(SignedDuration::from_millis(999)).unwrap_or(since);
                add(since, Topic::Finding, format!("{id}, now {status}: {summary}"));
            }
            // Also one that has lapsed.
            let own = snapshot.acknowledgements().iter().find(|it| it.finding == *id);
            if let Some(accepted) = finding.acknowledged.as_ref().or(own) {
                add(
                    accepted.time,
                    Topic::Note,
                    format!("{id} was acknowledged: {}", accepted.signed()),
                );
            }
        }
        let mut silences = snapshot.silences().all_of(node).peekable();
        while let Some(silence) = silences.next() {
            let Some(until) = silence.until else {
                add(
                    silence.time,
                    Topic::Silence,
                    format!("its silence was ended by {}", silence.author),
                );
                continue;
            };
            let (end, note, author) =
                (until.strftime("%Y-%m-%d %H:%M UTC"), &silence.note, &silence.author);
            add(silence.time, Topic::Silence, format!("silenced until {end}: {note} ({author})"));
            if until < silences.peek().map_or_else(Timestamp::now, |next| next.time) {
                add(until, Topic::Silence, "its silence ran out".into());
            }
        }
        if let Some(contact) = self.agents.contact(node).filter(|it| it.is_silent(Timestamp::now()))
        {
            add(
                contact.heard,
                Topic::Health,
                "silent: its agent has not been heard from since".into(),
            );
        }
        past.events.sort_by_key(|event| (event.time, event.kind));
        Ok(past)
    }
}
