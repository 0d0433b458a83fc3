//! What the nodes that a log names were doing when it was written.

use gpuvitals_model::{
    Class,
    history::{Event, HistoryQuery, Topic},
    hostlist,
    text::{few, printable, shell_word},
};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use serde::Serialize;

use super::{Cause, Confidence, Diagnosis};

/// NCCL's watchdog lets ten minutes pass before it reports a rank that has died.
const BEFORE: SignedDuration = SignedDuration::from_mins(12);
/// Many jobs set it to thirty.
const BEFORE_A_HANG: SignedDuration = SignedDuration::from_mins(32);
/// Clocks differ, and an agent takes a moment to notice.
const AFTER: SignedDuration = SignedDuration::from_mins(2);
/// Wide enough for a log of any time zone.
const AROUND: SignedDuration = SignedDuration::from_hours(24);
const WITHOUT_A_TIME: SignedDuration = SignedDuration::from_hours(7 * 24);
const MOST_NODES: usize = 1000;
const LISTED: usize = 10;

#[derive(Debug, Serialize)]
pub struct NodeNews {
    /// The log's hosts, as the fleet names them.
    pub nodes: Vec<String>,
    /// Around the error, or for a log without times in the last week.
    pub events: Vec<Event>,
}

impl Diagnosis {
    /// What to ask of a fleet with these nodes. A log may have a host's domain where the fleet has
    /// none, or the other way round. Other hosts are asked about too, since they may have left the fleet.
    pub fn question(&self, fleet: &[&str], zone: &TimeZone, now: Timestamp) -> Vec<HistoryQuery> {
        let is_within = |short: &str, long: &str| {
            long.split_once('.').is_some_and(|(first, _)| first.eq_ignore_ascii_case(short))
        };
        let find = |host: &String| {
            let alike = Vec::from_iter(
                fleet.iter().filter(|it| is_within(it, host) || is_within(host, it)),
            );
            let only = alike.first().copied().filter(|_| alike.len() == 1);
            fleet.iter().find(|it| it.eq_ignore_ascii_case(host)).or(only).map(|&it| it.to_owned())
        };
        let hosts =
            self.facts.hosts.iter().flat_map(|list| hostlist::expand(list).unwrap_or_default());
        let mut nodes =
            Vec::from_iter(hosts.take(MOST_NODES).map(|host| find(&host).unwrap_or(host)));
        nodes.sort();
        nodes.dedup();

        let time = self.moments(zone, now).first().copied();
        let since = time.map_or(now.checked_sub(WITHOUT_A_TIME), |it| it.checked_sub(AROUND)).ok();
        let until = time.and_then(|it| it.checked_add(AROUND).ok());
        nodes.into_iter().map(|nodes| HistoryQuery { nodes, case: None, since, until }).collect()
    }

    /// Takes the answers, oldest first. A fault on a node at the time of the error comes before a guess.
    pub fn weigh_nodes(
        &mut self,
        nodes: Vec<String>,
        mut events: Vec<Event>,
        zone: &TimeZone,
        now: Timestamp,
    ) {
        if nodes.is_empty() {
            return self.note(match &self.facts.hosts[..] {
                [] => "The input names no host, so no node's history was looked at.".into(),
                hosts => format!("The fleet has no node named {}.", few(hosts, 3)),
            });
        }
        let moments = self.moments(zone, now);
        let has_waited = matches!(self.causes[0].class, Class::Hang | Class::PeerFailed);
        let before = if has_waited { BEFORE_A_HANG } else { BEFORE };
        let is_near = |event: &Event| {
            moments.iter().any(|it| (-AFTER..=before).contains(&it.duration_since(event.time)))
        };
        let stood_then = |event: &Event| {
            let health =
                events.iter().filter(|it| it.kind == Topic::Health && it.node == event.node);
            let latest = |moment: &Timestamp| health.clone().rfind(|it| it.time <= *moment);
            moments.iter().any(|moment| latest(moment) == Some(event))
        };
        let faults =
            events.iter().filter(|it| it.class.is_some() && (is_near(it) || stood_then(it)));
        let mut faults = Vec::from_iter(faults);
        faults.sort_by_key(|it| (!is_near(it), it.kind != Topic::Xid));
        if let Some(first) = faults.first().filter(|_| self.causes[0].class != Class::Harmless) {
            self.blame(first, &faults, is_near(first));
        } else if events.iter().any(|it| it.class.is_some()) && moments.is_empty() {
            self.note(
                "The input has no time, so compare when the job failed with the nodes' faults."
                    .into(),
            );
        } else if events.iter().any(|it| it.class.is_some())
            && self.facts.time.is_some_and(|it| it.offset_seconds.is_none())
        {
            self.note(
                "The log's times were read in this machine's zone and in UTC. For another, set TZ."
                    .into(),
            );
        }
        events.retain(|it| it.class.is_some() || is_near(it));
        events.sort_by_key(|it| (!is_near(it), it.class.is_none()));
        events.truncate(LISTED);
        events.sort_by_key(|it| it.time);
        self.nodes = Some(NodeNews { nodes, events });
    }

    fn blame(&mut self, first: &Event, faults: &[&Event], is_near: bool) {
        // A missing module, or running out of memory, is no less so for a fault on that node.
        let own = &self.causes[0];
        let is_of_a_gpu = !self.facts.statuses.is_empty()
            || own.evidence.iter().any(|line| line.to_ascii_lowercase().contains("nccl"));
        let stands = match own.class {
            Class::PeerFailed => false,
            Class::AppBug | Class::Unknown => !is_of_a_gpu,
            Class::OutOfMemory
            | Class::HostLimit
            | Class::Scheduler
            | Class::LibraryMissing
            | Class::ShapeLimit => true,
            _ => own.confidence == Confidence::Certain,
        };
        let (node, when) =
            (printable(&first.node), if is_near { "had a fault at" } else { "was faulty before" });
        let confidence = if stands { Confidence::Possible } else { Confidence::Likely };
        let summary = format!(
            "Node {node} {when} the time of the error: {}.",
            printable(first.message.trim_end_matches('.'))
        );
        let advice = format!(
            "Run the job again without that node, and drain it. `gpuvitals history {}` has the rest.",
            shell_word(&node)
        );
        let mut cause =
            Cause::new(first.class.unwrap_or(Class::HardwareFault), confidence, summary, advice);
        let quote = |it: &&Event| {
            printable(&format!("{:.0} {}: {}", it.time, it.node, it.message)).into_owned()
        };
        cause.evidence = faults.iter().take(3).map(quote).collect();
        if !stands {
            self.causes.retain(|it| it.confidence != Confidence::Unexplained);
            self.causes.iter_mut().for_each(|it| it.confidence = Confidence::Symptom);
        }
        self.causes.insert(usize::from(stands), cause);
    }

    /// When the error may have been logged. Containers log in UTC, whatever their host's zone.
    fn moments(&self, zone: &TimeZone, now: Timestamp) -> Vec<Timestamp> {
        [zone, &TimeZone::UTC]
            .iter()
            .filter_map(|zone| self.facts.time?.resolve(zone, now))
            .collect()
    }
}
