//! The answer to "is anything wrong?". It is "fine" only when every node has passed a test and
//! nothing stands against any.

use std::{cmp::Reverse, collections::BTreeMap};

use gpuvitals_model::{
    finding::{Finding, Kind, Standing},
    health::Health,
    node::NodeStatus,
    rollout::{Rollout, Verdict},
    text::{count, span},
};
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;
use strum::VariantArray;

/// An older pass is no evidence of how a node is today.
const STALE_AFTER: SignedDuration = SignedDuration::from_hours(7 * 24);

gpuvitals_model::words! {
    /// Ordered from best to worst.
    pub(super) enum State {
        Fine,
        /// Nothing is known to be wrong, and not everything has been tested.
        Unproven,
        Warning,
        Trouble,
    }
}

/// How many nodes have each health.
#[derive(Debug, Serialize)]
pub(super) struct HealthCounts(BTreeMap<Health, usize>);

impl HealthCounts {
    pub(super) fn of<'a>(nodes: impl IntoIterator<Item = &'a NodeStatus>) -> Self {
        let mut counts = BTreeMap::from_iter(Health::VARIANTS.iter().map(|&health| (health, 0)));
        nodes.into_iter().for_each(|node| *counts.entry(node.health).or_default() += 1);
        Self(counts)
    }

    pub(super) fn worst_first(&self) -> impl Iterator<Item = (Health, usize)> {
        self.0.iter().rev().map(|(&health, &nodes)| (health, nodes))
    }
}

#[derive(Debug, Serialize)]
pub(super) struct Summary {
    pub(super) state: State,
    pub(super) headline: String,
    pub(super) nodes: usize,
    pub(super) simulated_nodes: usize,
    pub(super) gpus: usize,
    pub(super) health: HealthCounts,
    /// Neither recovered nor acknowledged.
    pub(super) open_findings: usize,
    /// Among the nodes whose GPUs have all been tested.
    pub(super) stalest_test: Option<Timestamp>,
}

impl Summary {
    pub(super) fn of(nodes: &[NodeStatus], findings: &[Finding], rollouts: &[Rollout]) -> Self {
        let health = HealthCounts::of(nodes);
        let mut complaints = complaints(&health, findings, rollouts);
        // By the clock, also for imported history.
        let ages = nodes
            .iter()
            .filter_map(|node| Some(Timestamp::now().duration_since(node.stalest_test?)));
        let stale = Vec::from_iter(ages.filter(|age| *age > STALE_AFTER));
        complaints.extend(stale.iter().min().map(|&least| {
            (
                State::Unproven,
                format!("{} went untested for {} or more", count(stale.len(), "node"), span(least)),
            )
        }));
        let accepted = findings
            .iter()
            .filter(|it| it.acknowledged.is_some() && it.status != Standing::Recovered)
            .count();
        complaints.sort_by_key(|(state, _)| Reverse(*state));
        let (state, headline) = match &complaints[..] {
            [] if nodes.is_empty() => (State::Unproven, "No node has reported yet".into()),
            [] if accepted > 0 => (
                State::Fine,
                format!("Nothing is wrong, apart from {}", count(accepted, "accepted finding")),
            ),
            [] => (State::Fine, "Nothing is wrong".into()),
            [(State::Unproven, words), ..] => {
                (State::Unproven, format!("No fault is known, but {words}"))
            }
            [(state, words)] => (*state, words.clone()),
            [(state, worst), (_, next), ..] => (*state, format!("{worst}, and {next}")),
        };
        Self {
            state,
            headline,
            nodes: nodes.len(),
            simulated_nodes: nodes.iter().filter(|node| node.simulated).count(),
            gpus: nodes.iter().map(|node| node.gpus.len()).sum(),
            health,
            open_findings: findings.iter().filter(|finding| finding.needs_attention()).count(),
            stalest_test: nodes.iter().filter_map(|node| node.stalest_test).min(),
        }
    }
}

fn complaints(
    health: &HealthCounts,
    findings: &[Finding],
    rollouts: &[Rollout],
) -> Vec<(State, String)> {
    let are = |number, noun, what: &str| {
        format!("{} {} {what}", count(number, noun), if number == 1 { "is" } else { "are" })
    };
    let stopped = rollouts.iter().filter(|it| it.verdict == Verdict::Stop && it.nodes_running > 0);
    let stopped = Vec::from_iter(stopped);
    let mut complaints = match stopped[..] {
        [] => Vec::new(),
        [Rollout { component, to, .. }] => {
            vec![(State::Trouble, format!("The rollout of {component} {to} must stop"))]
        }
        _ => vec![(State::Trouble, format!("{} rollouts must stop", stopped.len()))],
    };
    for (health, nodes) in health.worst_first().filter(|(_, nodes)| *nodes > 0) {
        let state = match health {
            Health::Healthy => continue,
            Health::Untested => State::Unproven,
            Health::Degraded | Health::Silent => State::Warning,
            Health::Faulty => State::Trouble,
        };
        complaints.push((state, are(nodes, "node", health.into())));
    }
    let open = findings.iter().filter(|it| it.needs_attention());
    if open.clone().any(|finding| finding.kind != Kind::NumericsChanged) {
        complaints.push((State::Warning, are(open.count(), "finding", "open")));
    }
    complaints
}

#[cfg(test)]
mod tests {
    use gpuvitals_model::{finding::Cause, health::Action};

    use super::*;

    fn answer(healths: &[Health], findings: &[(Kind, Standing)]) -> String {
        let node = |&health| NodeStatus {
            name: String::new(),
            rack: None,
            health,
            action: Action::None,
            reasons: Vec::new(),
            runs: 1,
            last_run: None,
            stalest_test: None,
            last_heard: None,
            connected: false,
            simulated: false,
            versions: Default::default(),
            gpus: Vec::new(),
            silenced_until: None,
            silence_note: None,
            differences: Vec::new(),
        };
        let nodes = Vec::from_iter(healths.iter().map(node));
        let finding = |&(kind, status)| Finding::new("id", Cause::Unknown, kind, status);
        let summary = Summary::of(&nodes, &Vec::from_iter(findings.iter().map(finding)), &[]);
        format!("{}: {}", summary.state, summary.headline)
    }

    #[test]
    fn only_a_tested_fleet_with_nothing_against_it_is_fine() {
        use Health::*;
        let harmless =
            [(Kind::Slower, Standing::Recovered), (Kind::NumericsChanged, Standing::Confirmed)];
        assert_eq!(answer(&[Healthy], &harmless), "fine: Nothing is wrong");
        assert_eq!(answer(&[], &[]), "unproven: No node has reported yet");
        assert_eq!(
            answer(&[Healthy, Untested], &[]),
            "unproven: No fault is known, but 1 node is untested"
        );
        assert_eq!(answer(&[Silent, Silent], &[]), "warning: 2 nodes are silent");
        assert_eq!(
            answer(&[Healthy], &[(Kind::Slower, Standing::Suspected)]),
            "warning: 1 finding is open"
        );
        assert_eq!(
            answer(&[Untested, Degraded, Faulty], &[]),
            "trouble: 1 node is faulty, and 1 node is degraded"
        );
    }
}
