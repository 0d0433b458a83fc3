//! Findings as people read them: what broke, since which change, where, how badly, what to do.

use gpuvitals_model::{
    finding::{Advisory, Cause, Finding},
    text::{count, few},
};
use jiff::Timestamp;

use crate::output::Page;

/// How many cases and nodes a list shows of each finding.
const CASES: usize = 2;
const NODES: usize = 6;
const WIDTH: usize = 88;

pub(crate) fn list(page: &mut Page, findings: &[Finding], advisories: &[Advisory]) {
    if findings.is_empty() {
        page.line(
            "No finding is open. For whether an upgrade has been tested enough, see `gpuvitals upgrades`.",
        );
    }
    for finding in findings {
        outline(page, finding, NODES);
        page.line("");
    }
    if let Some(first) = findings.first() {
        page.line(format!(
            "{}. For the evidence: gpuvitals regressions {}",
            count(findings.len(), "finding"),
            first.id
        ));
    }
    if !advisories.is_empty() {
        page.line("");
        page.line("Advisories: defects that a version has had from its first run.");
    }
    for advisory in advisories {
        let Advisory { component, version, class, cases, .. } = advisory;
        page.line("");
        page.line(format!(
            "{component} {version}: {class}, on {}",
            count(advisory.node_count as usize, "node")
        ));
        field(page, "cases", &few(cases, CASES));
        field(page, "seen", &advisory.message);
        field(page, "advice", &advisory.advice);
    }
}

pub(crate) fn in_full(page: &mut Page, finding: &Finding) {
    outline(page, finding, usize::MAX);
    let Some(evidence) = &finding.evidence else { return };
    field(page, "evidence", &evidence.notes.join(" "));
    if !evidence.cases.is_empty() {
        page.line("");
        page.table(
            ["CASE", "NODES", "EFFECT", "95% INTERVAL"],
            evidence.cases.iter().map(|case| {
                [
                    case.case.to_string(),
                    case.nodes.to_string(),
                    signed(case.effect_pct),
                    case.interval_pct.map_or("-".into(), interval),
                ]
            }),
        );
    }
    page.line("");
    if let Some(worst) = finding.cases.first() {
        page.line(format!("Node by node, on {worst}:"));
    }
    page.table(
        ["NODE", "ROLE", "AT", "BEFORE", "AFTER", "CHANGE"],
        evidence.nodes.iter().map(|row| {
            [
                row.node.clone(),
                row.role.to_string(),
                minute(row.at),
                row.before.clone(),
                row.after.clone(),
                signed(row.change_pct),
            ]
        }),
    );
}

fn outline(page: &mut Page, finding: &Finding, nodes: usize) {
    let Finding { id, status, cause, kind, .. } = finding;
    let labels =
        [(finding.acknowledged.is_some(), ", acknowledged"), (finding.simulated, " (simulated)")];
    let labels: String =
        labels.into_iter().filter_map(|(holds, label)| holds.then_some(label)).collect();
    page.line(format!("{id}  {status} {kind}, cause: {cause}{labels}"));
    field(page, "what", &finding.summary);
    if let Some((effect, range)) = finding.effect_pct.zip(finding.interval_pct) {
        let against = match (cause, finding.control_nodes) {
            (Cause::Gpu, _) => "its siblings".into(),
            (_, 0) => "the nodes' own past".into(),
            (_, controls) => count(controls as usize, "control"),
        };
        field(page, "effect", &format!("{effect:+.1}% ({}) against {against}", interval(range)));
    }
    field(page, "since", &finding.since.map(minute).unwrap_or_default());
    field(page, "cases", &few(&finding.cases, CASES));
    field(page, "models", &finding.gpu_models.join(", "));
    field(page, "stacks", &few(&finding.stacks, NODES));
    field(page, "nodes", &few(&finding.nodes, nodes));
    field(page, "advice", &finding.advice);
    if let Some(command) = &finding.reproduce {
        page.line(format!("  {:<9} {command}", "see it"));
    }
    if let Some(acknowledgement) = &finding.acknowledged {
        field(
            page,
            "accepted",
            &format!("{}: {}", minute(acknowledgement.time), acknowledgement.signed()),
        );
    }
}

/// A labelled paragraph, if there is any text.
fn field(page: &mut Page, mut label: &str, text: &str) {
    let mut words = crate::output::words(text).peekable();
    while let Some(first) = words.next() {
        let mut line = first.to_owned();
        while let Some(word) = words.next_if(|word| line.len() + word.len() < WIDTH) {
            line = line + " " + word;
        }
        page.line(format!("  {:<9} {line}", std::mem::take(&mut label)));
    }
}

pub(crate) fn minute(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M UTC").to_string()
}

fn signed(percent: Option<f64>) -> String {
    percent.map_or("-".into(), |percent| format!("{percent:+.1}%"))
}

fn interval([low, high]: [f64; 2]) -> String {
    format!("{low:+.1}% to {high:+.1}%")
}
