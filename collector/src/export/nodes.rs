//! The metrics of each node, and the counts of nodes by health, version and failure.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuvitals_model::{
    Blame, Class, Versions,
    component::{CUBLAS, CUDART, CUDNN, DRIVER, KERNEL, VBIOS},
    finding::{Cause, Finding, Kind},
    health::{Action, Health},
    node::{NodeStatus, Reason},
};
use gpuvitals_telemetry::MetricSet;
use jiff::{SignedDuration, Timestamp};
use strum::VariantArray;

use super::{mark, metrics, unix_seconds};
use crate::{Fleet, Snapshot, health::HealthState};

const XIDS_SHOWN_FOR: SignedDuration = SignedDuration::from_hours(7 * 24);

/// Says whether any node is simulated.
pub(super) fn describe(fleet: &Fleet, snapshot: &Snapshot, set: &mut MetricSet) -> bool {
    let acknowledged = Acknowledged::of(snapshot);
    for it in fleet
        .outliers(snapshot, &Default::default())
        .unwrap_or_default()
        .iter()
        .take(metrics::GPUS_SHOWN)
    {
        let (index, pci) =
            (it.index.map(|it| it.to_string()), it.pci_address.as_deref().unwrap_or_default());
        let labels = [
            &it.node,
            &it.gpu,
            &it.gpu_model,
            index.as_deref().unwrap_or_default(),
            pci,
            mark(it.simulated),
        ];
        set.put(metrics::GPU_SLOWER, labels, 1.0 + it.slower_pct / 100.0);
    }
    let (mut real, mut simulated, now) =
        (NodeCounts::default(), NodeCounts::default(), snapshot.now());
    for node in fleet.nodes_in_brief(snapshot) {
        let Some(health_state) = snapshot.health_state(&node.name) else { continue };
        describe_health(&node, &acknowledged, set);
        describe_versions(&node, health_state, set);
        describe_xids(&node, health_state, now, set);
        if node.simulated { &mut simulated } else { &mut real }.count(node.health, health_state);
    }
    let is_simulated = !simulated.health.is_empty();
    if is_simulated {
        simulated.describe(mark(true), set);
    }
    if !is_simulated || !real.health.is_empty() {
        real.describe(mark(false), set);
    }
    is_simulated
}

/// The findings that are, by id.
pub(super) struct Acknowledged<'a>(HashMap<&'a str, &'a Finding>);

impl<'a> Acknowledged<'a> {
    pub(super) fn of(snapshot: &'a Snapshot) -> Self {
        let findings = snapshot.analysis.findings().iter().filter(|it| it.acknowledged.is_some());
        Self(findings.map(|finding| (finding.id.as_str(), finding)).collect())
    }

    /// The worst of its reasons that somebody should be told of.
    pub(super) fn alarm<'n>(&self, node: &'n NodeStatus) -> Option<&'n Reason> {
        let is_known = |reason: &Reason| {
            node.reasons.iter().any(|other| {
                let finding = other.finding.as_deref().and_then(|id| self.0.get(id));
                finding.is_some_and(|finding| speaks_for(finding, other, reason))
            })
        };
        let alarm = node.reasons.iter().find(|it| it.health >= Health::Degraded && !is_known(it));
        alarm.filter(|_| node.silenced_until.is_none())
    }
}

fn describe_health(node: &NodeStatus, acknowledged: &Acknowledged<'_>, set: &mut MetricSet) {
    let (name, simulated) = (node.name.as_str(), mark(node.simulated));
    let rack = node.rack.as_deref().unwrap_or_default();
    set.put(metrics::NODE_HEALTH, [name, rack, simulated], node.health as u8);
    set.put_known(metrics::NODE_TESTED, [name, simulated], node.stalest_test.map(unix_seconds));
    set.put_known(metrics::NODE_HEARD, [name, simulated], node.last_heard.map(unix_seconds));

    let troubles = || node.reasons.iter().filter(|reason| reason.health >= Health::Degraded);
    set.put_known(metrics::NODE_SILENCED, [name, simulated], node.silenced_until.map(|_| 1.0));
    if let Some(Reason { health, action, .. }) = acknowledged.alarm(node) {
        let labels = [name, rack, health.into(), action.into(), simulated];
        set.put(metrics::NODE_ATTENTION, labels, 1);
    }
    let mut shown = BTreeSet::new();
    for Reason { health, action, gpu, .. } in troubles() {
        if let Some(gpu) = gpu.as_deref().filter(|&gpu| shown.insert(gpu)) {
            set.put(metrics::NODE_GPU, [name, gpu, action.into(), simulated], *health as u8);
        }
    }
}

/// Whether an operator who has acknowledged `finding`, which gave the node the reason `given`,
/// knows of `reason` too. A broken GPU gives several: its finding, its failures and its Xids.
/// Any other finding covers only the reasons that name it.
fn speaks_for(finding: &Finding, given: &Reason, reason: &Reason) -> bool {
    match reason.health {
        Health::Silent if finding.kind == Kind::Silent => true,
        _ if given.finding == reason.finding => true,
        _ if reason.action == Action::Replace
            && given.action < Action::Replace
            && reason.finding.is_none() =>
        {
            false
        }
        health => {
            finding.cause == Cause::Gpu
                && given.gpu.is_some()
                && given.gpu == reason.gpu
                && given.health >= health
        }
    }
}

fn describe_versions(node: &NodeStatus, health_state: &HealthState, set: &mut MetricSet) {
    fn pick<'a>(versions: &'a Versions, components: [&str; 3]) -> [&'a str; 3] {
        components.map(|component| versions.get(component).map_or("", String::as_str))
    }
    let (name, simulated) = (node.name.as_str(), mark(node.simulated));
    let models = Vec::from_iter(health_state.models()).join(", ");
    let [driver, kernel, vbios] = pick(&node.versions, [DRIVER, KERNEL, VBIOS]);
    set.put(metrics::NODE_INFO, [name, &models, driver, kernel, vbios, simulated], 1);
    for (stack, versions) in health_state.stack_versions() {
        let [cudart, cublas, cudnn] = pick(versions, [CUDART, CUBLAS, CUDNN]);
        set.put(metrics::NODE_STACK, [name, stack, cudart, cublas, cudnn, simulated], 1);
    }
}

fn describe_xids(
    node: &NodeStatus,
    health_state: &HealthState,
    now: Timestamp,
    set: &mut MetricSet,
) {
    let recent =
        health_state.events().filter(|event| now.duration_since(event.time) < XIDS_SHOWN_FOR);
    let latest: BTreeMap<_, _> =
        recent.map(|event| ((event.kind, event.code), event.time)).collect();
    for ((kind, code), time) in latest {
        let labels: [&str; _] = [&node.name, kind.into(), &code.to_string(), mark(node.simulated)];
        set.put(metrics::NODE_XID, labels, unix_seconds(time));
    }
}

#[derive(Default)]
struct NodeCounts<'a> {
    health: BTreeMap<Health, u32>,
    /// By component, version and GPU model.
    versions: BTreeMap<[&'a str; 3], u32>,
    failing: BTreeMap<(Class, Blame), u32>,
}

impl<'a> NodeCounts<'a> {
    fn count(&mut self, health: Health, health_state: &'a HealthState) {
        *self.health.entry(health).or_default() += 1;
        let versions = BTreeSet::from_iter(health_state.running());
        let mut models = health_state.models();
        if models.is_empty() {
            models.insert("");
        }
        for model in models {
            for (component, version) in &versions {
                *self.versions.entry([component, version, model]).or_default() += 1;
            }
        }
        for failure in BTreeSet::from_iter(health_state.open_failures()) {
            *self.failing.entry(failure).or_default() += 1;
        }
    }

    fn describe(&self, simulated: &str, set: &mut MetricSet) {
        for health in Health::VARIANTS {
            let nodes = self.health.get(health).copied().unwrap_or(0);
            set.put(metrics::NODES, [health.into(), simulated], nodes);
        }
        for (&[component, version, model], &nodes) in &self.versions {
            set.put(metrics::VERSION_NODES, [component, version, model, simulated], nodes);
        }
        for ((class, blame), &nodes) in &self.failing {
            set.put(metrics::FAILING_NODES, [class.into(), blame.into(), simulated], nodes);
        }
    }
}
