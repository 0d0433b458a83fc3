//! Gathers claims into findings, one for each culprit and kind of harm, and lays the
//! acknowledgements over them.

mod claim;
mod episode;
mod ids;
mod row;
mod wording;

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap, HashSet},
    sync::OnceLock,
};

use gpuvitals_model::finding::{CaseEffect, Cause, Evidence, Finding, Standing};

use self::ids::Suspects;
pub(crate) use self::{
    claim::{Claim, Culprit},
    row::{MOST_ROWS, Move, Row, Seen},
    wording::list,
};
use crate::{
    Overlay,
    clock::{tick, timestamp},
    history::{History, Stay, count_nodes, group_by, names},
    stats::percent,
};

#[derive(Debug, Default)]
pub(crate) struct Report {
    /// The most pressing first.
    pub findings: Vec<Finding>,
    /// By id: the rows of the finding's evidence, and what else it may have been blamed on.
    details: HashMap<String, (Vec<Row>, Suspects)>,
    /// The id that each former id now stands for.
    successors: OnceLock<HashMap<String, String>>,
}

impl Report {
    pub(crate) fn of<'c>(
        history: &History,
        claims: impl IntoIterator<Item = &'c Claim>,
        overlay: Overlay<'_>,
    ) -> Self {
        let mut report = Self::default();
        let mut groups = group_by(claims, |claim| ids::of(claim.kind, &claim.culprit));
        for (id, claims) in &mut groups {
            claims.sort_by(|a, b| {
                let size = |claim: &Claim| claim.effect.map_or(0.0, |effect| effect.median);
                let reach =
                    |it: &'c Claim| (it.standing, Reverse(it.affected.len()), &it.case, it.event);
                let is_past = |claim: &Claim| claim.standing == Standing::Recovered;
                is_past(a)
                    .cmp(&is_past(b))
                    .then(size(b).total_cmp(&size(a)))
                    .then(reach(a).cmp(&reach(b)))
            });
            let mut rows = claims[0].rows.clone();
            rows.sort_by(|a, b| (a.role, &a.model, &a.node).cmp(&(b.role, &b.model, &b.node)));
            report.findings.push(finding(history, id.clone(), claims, &rows, overlay));
            report.details.insert(id.clone(), (rows, suspects(history, claims)));
        }
        let urgency =
            |it: &Finding| (!it.needs_attention(), it.cause, it.kind, it.status, it.since);
        report.findings.sort_by_key(urgency);

        let mut oldest_first = Vec::from_iter(overlay.acknowledgements);
        oldest_first.sort_by_key(|&it| (it.time, &it.finding, &it.note));
        let places = Vec::from_iter(oldest_first.iter().map(|it| report.place_of(&it.finding)));
        for (acknowledgement, place) in oldest_first.into_iter().zip(places) {
            let finding = place.map(|at| &mut report.findings[at]);
            if let Some(finding) = finding.filter(|finding| acknowledgement.covers(finding))
                && episode::began(history, &groups[&finding.id]) <= tick(acknowledgement.time)
            {
                finding.acknowledged = Some(acknowledgement.clone());
            }
        }
        report.findings.sort_by_key(urgency);
        report
    }

    pub(crate) fn place_of(&self, id: &str) -> Option<usize> {
        let exactly = |id: &str| self.findings.iter().position(|finding| finding.id == id);
        let successors = || {
            let mut successors = HashMap::new();
            for finding in self.findings.iter().rev() {
                let former = ids::former(finding, &self.details[&finding.id].1);
                successors.extend(former.into_iter().map(|former| (former, finding.id.clone())));
            }
            successors
        };
        exactly(id).or_else(|| exactly(self.successors.get_or_init(successors).get(id)?))
    }

    /// In the order of the finding's evidence.
    pub(crate) fn rows(&self, id: &str) -> &[Row] {
        self.details.get(id).map_or(&[], |(rows, _)| rows)
    }
}

fn stays<'h>(history: &'h History, claim: &Claim) -> impl Iterator<Item = Stay<'h>> {
    claim.affected.iter().map(|&(id, _)| history.stay(id))
}

fn suspects(history: &History, claims: &[&Claim]) -> Suspects {
    let mut changes = BTreeSet::from_iter(claims.iter().flat_map(|claim| &claim.suspects).cloned());
    let mut gpus = Vec::new();
    match &claims[0].culprit {
        Culprit::Upgrade { versions, .. } => _ = changes.insert(versions.clone()),
        culprit => {
            for stay in stays(history, claims[0]).take(MOST_ROWS) {
                let latest = stay
                    .earlier()
                    .next()
                    .map(|it| stay.versions.changes_from(&it.versions).cloned().collect());
                changes.extend(latest);
                let current =
                    stay.unit.current.as_ref().filter(|_| matches!(culprit, Culprit::Node(_)));
                gpus.extend(current.into_iter().flat_map(|current| current.uuids.clone()));
            }
        }
    }
    Suspects { changes, gpus }
}

/// What confirms a finding whose worst claim alone does not.
fn confirmation(history: &History, claims: &[&Claim]) -> Vec<String> {
    let confirmed = claims.iter().position(|claim| claim.standing == Standing::Confirmed);
    let Some(claim) = confirmed.filter(|&at| at > 0).map(|at| claims[at]) else { return vec![] };
    let case = claim.case.as_ref().map(|case| format!(" in {case}")).unwrap_or_default();
    let models = names(stays(history, claim).map(|stay| stay.unit.cohort.model.as_str()));
    let models =
        if models.is_empty() { String::new() } else { format!(" on {}", list(models, "and")) };
    let notes = claim.notes.iter().filter(|note| !claims[0].notes.contains(note)).cloned();
    [format!("The evidence is stronger{case}{models}.")].into_iter().chain(notes).collect()
}

/// `claims` are about one culprit and kind, the worst first.
fn finding(
    history: &History,
    id: String,
    claims: &[&Claim],
    rows: &[Row],
    overlay: Overlay<'_>,
) -> Finding {
    let worst = claims[0];
    let mut seen = rustc_hash::FxHashSet::default();
    let affected = claims.iter().flat_map(|claim| stays(history, claim));
    let units = Vec::from_iter(affected.filter(|stay| seen.insert(stay.id.unit)));
    let events = BTreeSet::from_iter(claims.iter().filter_map(|claim| claim.event));
    let mut listed = HashSet::new();
    let cases = Vec::from_iter(claims.iter().filter_map(|claim| {
        Some(CaseEffect {
            case: claim.case.as_ref().filter(|&case| listed.insert(case))?.clone(),
            effect_pct: claim.effect.map(|effect| percent(effect.median)),
            interval_pct: claim.effect.map(|effect| effect.interval_pct()),
            nodes: count_nodes(stays(history, claim)) as u32,
        })
    }));

    let (cause, gpu) = match &worst.culprit {
        Culprit::Upgrade { .. } => (Cause::Upgrade, None),
        Culprit::Gpu { uuid, .. } => (Cause::Gpu, Some(uuid.clone())),
        Culprit::Node(_) => (Cause::Node, None),
        Culprit::Rack(_) => (Cause::Rack, None),
        Culprit::Unknown => (Cause::Unknown, None),
    };
    let status = claims.iter().map(|claim| claim.standing).fold(worst.standing, Standing::min);
    let most =
        |count: fn(&Claim) -> usize| claims.iter().map(|it| count(it)).max().unwrap_or(0) as u32;
    let nodes = names(units.iter().map(|stay| &*stay.node.profile.name));
    let message = worst.fault.iter().filter(|fault| !fault.message.is_empty());
    let reported = message.map(|fault| format!("As a node reported it: {}", fault.message));
    let notes =
        worst.notes.iter().cloned().chain(confirmation(history, claims)).chain(reported).collect();
    let job_costs = String::from_iter(wording::job_costs(&cases));
    let mut finding = Finding {
        changes: BTreeSet::from_iter(claims.iter().flat_map(|it| &it.changes))
            .into_iter()
            .cloned()
            .collect(),
        gpu_models: names(units.iter().map(|stay| stay.unit.cohort.model.as_str())),
        stacks: names(units.iter().map(|stay| stay.unit.cohort.stack.as_str())),
        cases: cases.iter().map(|effect| effect.case.clone()).collect(),
        effect_pct: worst.effect.map(|effect| percent(effect.median)),
        interval_pct: worst.effect.map(|effect| effect.interval_pct()),
        gpus: Vec::from_iter(gpu),
        racks: names(
            units.iter().filter_map(|stay| Some(stay.node.profile.rack.as_ref()?.as_str())),
        ),
        events: events.into_iter().map(|(kind, code)| format!("{} {code}", kind.title())).collect(),
        class: worst.fault.as_ref().and_then(|fault| fault.class),
        since: claims.iter().map(|claim| timestamp(claim.since)).min(),
        upgraded_nodes: if cause == Cause::Upgrade {
            most(|it| it.upgraded).max(nodes.len() as u32)
        } else {
            0
        },
        control_nodes: most(|claim| claim.controls),
        reproduce: (stays(history, worst)
            .min_by_key(|it| (!it.is_open(), &it.node.name, &it.unit.cohort)))
        .and_then(|stay| wording::reproduce(worst, stay)),
        simulated: units.iter().any(|stay| stay.node.is_simulated),
        evidence: Some(Evidence {
            notes,
            cases,
            nodes: rows.iter().map(Row::spell).collect(),
            is_throughput: rows.first().is_some_and(Row::is_throughput),
        }),
        nodes,
        ..Finding::new(id, cause, worst.kind, status)
    };
    finding.summary = wording::summary(&finding, worst, overlay.gpu_label) + &job_costs;
    finding.advice = wording::advice(&finding, worst);
    finding
}
