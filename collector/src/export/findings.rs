//! The metrics of findings, advisories and rollouts. Labels leave out whatever moves as evidence
//! grows, since a new label is a new alert.

use std::collections::BTreeMap;

use gpuvitals_model::{
    finding::{Advisory, Cause, Finding, Standing},
    rollout::{Rollout, Verdict},
};
use gpuvitals_telemetry::MetricSet;
use jiff::SignedDuration;

use super::{mark, metrics, unix_seconds};
use crate::Snapshot;

const STATES: [&str; 4] = ["confirmed", "suspected", "acknowledged", "recovered"];
/// After the last node took it, if no node runs it any more.
const ROLLOUT_SHOWN_FOR: SignedDuration = SignedDuration::from_hours(30 * 24);

pub(super) fn describe(snapshot: &Snapshot, is_simulated: bool, set: &mut MetricSet) {
    let mut states = BTreeMap::from(STATES.map(|state| ((state, is_simulated), 0)));
    for finding in snapshot.analysis.findings() {
        let is_open = finding.status != Standing::Recovered;
        let is_accepted = is_open && finding.acknowledged.is_some();
        let state = if is_accepted { "acknowledged" } else { finding.status.into() };
        *states.entry((state, finding.simulated)).or_default() += 1;
        if is_open {
            describe_finding(finding, snapshot.silences().mute(finding), set);
        }
    }
    for ((state, simulated), count) in states {
        set.put(metrics::FINDINGS, [state, mark(simulated)], count);
    }

    let mut advisories = BTreeMap::<_, u32>::new();
    for Advisory { component, version, class, node_count, .. } in snapshot.analysis.advisories() {
        let nodes = advisories.entry((component, version, class)).or_default();
        *nodes = (*nodes).max(*node_count);
    }
    for ((component, version, class), nodes) in advisories {
        let labels: [&str; _] = [component, version, class.into(), mark(is_simulated)];
        set.put(metrics::ADVISORY_NODES, labels, nodes);
    }
    live_rollouts(snapshot).for_each(|rollout| describe_rollout(rollout, set));
}

/// Those that are stopped come first, and then the newest.
pub(super) fn live_rollouts(snapshot: &Snapshot) -> impl Iterator<Item = &Rollout> {
    let now = snapshot.now();
    let live = snapshot.analysis.rollouts().iter().filter(|rollout| {
        rollout.nodes_running > 0 || now.duration_since(rollout.latest) < ROLLOUT_SHOWN_FOR
    });
    let (stopped, others): (Vec<_>, Vec<_>) = live.partition(|it| it.verdict == Verdict::Stop);
    stopped.into_iter().chain(others)
}

fn describe_finding(finding: &Finding, is_muted: bool, set: &mut MetricSet) {
    let Finding { id, cause, kind, status, .. } = finding;
    let simulated = mark(finding.simulated);
    let labels: [&str; _] =
        [id, cause.into(), kind.into(), status.into(), &subject(finding), simulated];
    set.put(metrics::FINDING_ATTENTION, labels, finding.needs_attention() && !is_muted);
    set.put(metrics::FINDING_NODES, [id, simulated], finding.nodes.len() as f64);
    let effect = finding.effect_pct.map(|percent| percent / 100.0);
    set.put_known(metrics::FINDING_EFFECT, [id, simulated], effect);
    set.put_known(metrics::FINDING_SINCE, [id, simulated], finding.since.map(unix_seconds));
    for node in &finding.nodes {
        set.put(metrics::NODE_FINDING, [node, id, simulated], 1);
    }
}

/// What is blamed.
fn subject(finding: &Finding) -> String {
    match finding.cause {
        Cause::Upgrade => finding.upgrade(),
        Cause::Gpu => finding.subject().into(),
        Cause::Node => format!("node {}", finding.nodes.join(", ")),
        Cause::Rack => format!("rack {}", finding.racks.join(", ")),
        Cause::Unknown => "an unknown cause".into(),
    }
}

fn describe_rollout(rollout: &Rollout, set: &mut MetricSet) {
    let (Rollout { component, to, .. }, simulated) = (rollout, mark(rollout.simulated));
    set.put(metrics::ROLLOUT_VERDICT, [component, to, simulated], rollout.verdict as u8);
    let labels = [component, to, &rollout.from.join(", "), simulated];
    set.put(metrics::ROLLOUT_START, labels, unix_seconds(rollout.started));
    for (state, nodes) in [
        ("reached", rollout.nodes_reached),
        ("running", rollout.nodes_running),
        ("remaining", rollout.nodes_remaining),
    ] {
        set.put(metrics::ROLLOUT_NODES, [component, to, state, simulated], nodes);
    }
    for finding in &rollout.findings {
        set.put(metrics::ROLLOUT_FINDING, [component, to, finding, simulated], 1);
    }
}
