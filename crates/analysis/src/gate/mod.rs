//! The gate. "Stop" needs a finding, "go" needs evidence, and everything else is "wait".

mod model;
mod population;
mod stacks;
mod unexplained;
mod waves;

use std::collections::BTreeSet;

use gpuvitals_model::{
    CaseName, compare_versions, component,
    finding::{CaseEffect, model_matches},
    rollout::{Gate, GateQuery, Rollout, Verdict},
    text::count,
};

use self::model::ModelCheck;
pub(crate) use self::population::Population;
use crate::{
    Analysis,
    clock::timestamp,
    history::names,
    report::list,
    rollout::{Evidence, ModelEvidence},
    stats::percent,
    summary::Metric,
    version::{Version, VersionSet},
};

const BEYOND_THE_TESTS: &str =
    "Whatever no case covers, such as the network between nodes, and your own models.";
/// Smaller gains are not worth listing.
const LEAST_SPEEDUP: f32 = 0.01;

/// `is_asked` picks out the version numbers that the query means.
pub(crate) fn answer(
    analysis: &Analysis,
    query: &GateQuery,
    is_asked: impl Fn(&str) -> bool,
) -> Gate {
    let is_named = |component: &str| component.eq_ignore_ascii_case(&query.component);
    let is_meant = |version: &Version| is_named(&version.component) && is_asked(&version.number);
    let rollouts = Vec::from_iter(analysis.evidence().filter(|rollout| is_meant(&rollout.target)));
    let mut gate = Gate {
        component: query.component.clone(),
        version: query.version.clone(),
        verdict: Verdict::Go,
        reasons: Vec::new(),
        findings: Vec::new(),
        not_covered: Vec::new(),
        versions_seen: Vec::new(),
        simulated: rollouts.iter().any(|rollout| rollout.is_simulated),
    };
    for finding in analysis.findings().iter().filter(|finding| finding.stops_rollout()) {
        if finding.changes.iter().any(|change| is_named(&change.component) && is_asked(&change.to))
        {
            gate.verdict = Verdict::Stop;
            gate.findings.push(finding.id.clone());
            gate.reasons
                .push(format!("{} ({}, finding {})", finding.summary, finding.status, finding.id));
        }
    }
    if gate.verdict == Verdict::Stop || rollouts.is_empty() {
        gate.verdict = gate.verdict.max(Verdict::Wait);
        return gate;
    }

    // A release that the fleet has left behind says nothing of the one that it is moving to.
    let is_running = |rollout: &&Evidence| {
        analysis.population().running(std::slice::from_ref(&rollout.target)) > 0
    };
    let any_running = rollouts.iter().any(is_running);
    let (mut awaited, mut has_driver_paths) = (Vec::new(), false);
    for rollout in rollouts.into_iter().filter(|rollout| !any_running || is_running(rollout)) {
        judge(analysis, rollout, query, &mut gate);
        let mut bounds = rollout.models.values().flat_map(|model| &model.bounds);
        has_driver_paths |= bounds.any(|bound| bound.case.is_a_driver_path());
        awaited.extend(unexplained::concentrated(analysis, rollout, query));
        awaited.extend(stacks::stopped(&analysis.fleet, rollout, query));
        if query.nodes.is_empty() {
            let (reasons, not_covered) =
                waves::unnamed(&analysis.fleet, rollout, query, analysis.now);
            awaited.extend(reasons);
            gate.not_covered.extend(not_covered);
        }
    }
    let version = format!("{} {}", query.component, query.version);
    let has_it = |set: &VersionSet| set.iter().any(is_meant);
    awaited.extend(waves::named(&analysis.fleet, query, &version, has_it));
    if !awaited.is_empty() || gate.verdict == Verdict::Wait {
        gate.verdict = Verdict::Wait;
        let busy = waves::busy(&analysis.fleet, query, &version, has_it);
        gate.reasons.splice(..0, awaited.into_iter().chain(busy));
    }
    if component::is_the_driver(&query.component) && !has_driver_paths {
        gate.not_covered.push(CaseName::DRIVER_PATHS.into());
    }
    gate.not_covered.push(BEYOND_THE_TESTS.into());
    gate
}

/// Adds the versions that the fleet has run, and says why there is no answer if it has none.
pub(crate) fn add_versions_seen(
    analysis: &Analysis,
    gate: &mut Gate,
    is_asked: impl Fn(&str) -> bool,
) {
    let own =
        analysis.versions.iter().filter(|it| it.component.eq_ignore_ascii_case(&gate.component));
    gate.versions_seen = own.map(|version| version.number.clone()).collect();
    gate.versions_seen.sort_by(|a, b| compare_versions(a, b).then(a.cmp(b)));
    if !gate.reasons.is_empty() {
        return;
    }
    let Gate { component, version, versions_seen, .. } = &*gate;
    let components =
        BTreeSet::from_iter(analysis.versions.iter().map(|version| &version.component));
    gate.reasons.push(match () {
        () if versions_seen.iter().any(|seen| is_asked(seen)) => {
            format!("No node has been seen to change to {component} {version}, so there is nothing to compare.")
        }
        () if !versions_seen.is_empty() => {
            format!("No node has reported {component} {version}. Versions seen: {}.", list(versions_seen, "and"))
        }
        () if !components.is_empty() => format!("No node has reported {component}. Components seen: {}.", list(components, "and")),
        () => "No node has reported any version yet.".into(),
    });
}

fn judge(analysis: &Analysis, rollout: &Evidence, query: &GateQuery, gate: &mut Gate) {
    let version = &rollout.target;
    let is_concerned =
        |set: &VersionSet| set.holds(version) || rollout.from.iter().any(|it| set.holds(it));
    let sizes = analysis.population().by_model(is_concerned);
    let remaining =
        analysis.population().by_model(|set| rollout.from.iter().any(|it| set.holds(it)));
    // A node that could name no GPU stands for no model.
    let is_model = |model: &&crate::version::Name| {
        !model.is_empty() || rollout.models.keys().all(|it| it.is_empty())
    };
    let all =
        BTreeSet::from_iter(rollout.models.keys().chain(remaining.into_keys().filter(is_model)));
    let models = Vec::from_iter(all.iter().filter(|model| is_about(query, model)));
    if models.is_empty() {
        let part = query.gpu_model.as_deref().unwrap_or("GPU");
        let known = if all.is_empty() { "none".into() } else { list(&all, "and") };
        gate.verdict = Verdict::Wait;
        gate.reasons
            .push(format!("No {part} node has tried {version}. Models in this rollout: {known}."));
    }
    let untried = ModelEvidence::default();
    for &model in models {
        let (evidence, nodes) =
            (rollout.models.get(model).unwrap_or(&untried), sizes.get(model).copied().unwrap_or(0));
        let check = ModelCheck { analysis, query, rollout, name: model, model: evidence, nodes };
        let model = if model.is_empty() { "GPUs of unknown model" } else { model };
        let reasons = check.vouch().map(|reason| vec![reason]).unwrap_or_else(|missing| {
            gate.verdict = Verdict::Wait;
            missing
        });
        gate.reasons.extend(reasons.iter().map(|reason| format!("{model}: {reason}")));
        gate.not_covered.extend(check.not_covered().iter().map(|gap| format!("{model}, {gap}")));
    }
    if rollout.left_out > 0 {
        let (nodes, others) = (count(rollout.left_out, "node"), list(&rollout.confounders, "or"));
        gate.reasons.push(format!("Left out: {nodes} that took {others} too, or can be compared only with it. It is blamed, until its findings are acknowledged."));
    }
    let bystanders =
        analysis.population().by_model(|set| set.instead_of(version).is_some()).into_keys();
    let bystanders = bystanders
        .filter(|model| !model.is_empty() && !all.contains(model) && is_about(query, model));
    gate.not_covered.extend(
        bystanders
            .map(|model| format!("{model}, which runs no version that {version} has replaced.")),
    );
}

fn is_about(query: &GateQuery, model: &str) -> bool {
    query.gpu_model.as_ref().is_none_or(|part| model_matches(model, part))
}

/// None for a version that has only ever stood beside an older one, with nothing against it.
pub(crate) fn rollout(
    analysis: &Analysis,
    evidence: &Evidence,
    nodes: &Population,
) -> Option<Rollout> {
    let (component, to) = (evidence.target.component.as_str(), evidence.target.number.as_str());
    let findings = analysis
        .findings()
        .iter()
        .filter(|it| it.changes.iter().any(|it| it.component == component && it.to == to));
    let findings = Vec::from_iter(findings.map(|finding| finding.id.clone()));
    if evidence.is_mixed && findings.is_empty() {
        return None;
    }
    let gate = answer(analysis, &GateQuery::new(component, to), |number| number == to);
    let bounds = evidence.models.values().flat_map(|model| &model.bounds);
    let mut faster = Vec::from_iter(
        bounds.filter(|it| it.metric == Metric::Time && it.now.plus(3.0) < -LEAST_SPEEDUP),
    );
    faster.sort_by(|a, b| a.now.median.total_cmp(&b.now.median));
    let mut listed = BTreeSet::new();
    let speedups =
        faster.into_iter().filter(|bound| listed.insert(&bound.case)).map(|bound| CaseEffect {
            case: bound.case.clone(),
            effect_pct: Some(percent(bound.now.median)),
            interval_pct: Some(bound.now.interval_pct()),
            nodes: bound.nodes as u32,
        });
    Some(Rollout {
        component: component.into(),
        from: evidence.origins.clone(),
        to: to.into(),
        started: timestamp(evidence.started),
        latest: timestamp(evidence.latest),
        nodes_reached: evidence.nodes as u32,
        nodes_running: nodes.running(std::slice::from_ref(&evidence.target)) as u32,
        nodes_remaining: nodes.running(&evidence.from) as u32,
        gpu_models: names(evidence.models.keys().map(|model| model.as_str())),
        verdict: gate.verdict,
        reasons: gate.reasons,
        findings,
        speedups: speedups.collect(),
        fixes: evidence.fixes.clone(),
        simulated: evidence.is_simulated,
    })
}
