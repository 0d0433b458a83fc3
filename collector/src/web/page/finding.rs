//! One finding: what to do about it, and the evidence.

use gpuvitals_model::{
    finding::{CaseEffect, Cause, Evidence, Finding, NodeEvidence},
    text::{few, gpu_label},
};
use maud::{Markup, html};

use super::{
    PageContext, PageResult, findings,
    frame::{Page, Section, Simulated},
    links,
    parts::{self, fact, prose},
    plot,
    wording::{interval, many, number, signed},
};
use crate::web::query;

/// A sweep can fail on thousands of shapes.
const CASES: usize = 50;
const NAMES: usize = 12;

pub(super) fn page(context: &PageContext<'_>, id: &str) -> PageResult {
    let finding =
        &context.fleet.with_readings(context.snapshot, query::finding(context.snapshot, id)?);
    let (title, none) = (findings::title(finding), Evidence::default());
    let evidence = finding.evidence.as_ref().unwrap_or(&none);
    let body = html! {
        header.lead {
            (parts::icon(findings::tone(finding)))
            div {
                h1 { (title) " " (findings::standing(finding)) }
                p.soft { (finding.summary) }
            }
        }
        div.columns {
            div.pile {
                (advice(context, finding))
                section.card {
                    header { h2 { "Evidence" } }
                    (plot::evidence(finding))
                    @if !evidence.notes.is_empty() {
                        ul.notes { @for note in &evidence.notes { li { (note) } } }
                    }
                }
            }
            section.card { header { h2 { "Facts" } } (facts(context, finding)) }
        }
        (cases(&evidence.cases))
        (nodes(finding, &evidence.nodes))
    };
    let (simulated, json) = (Simulated::among([finding.simulated]), links::finding(&finding.id));
    Ok(Page { section: Some(Section::Findings), title, simulated, json: Some(json), body })
}

fn advice(context: &PageContext<'_>, finding: &Finding) -> Markup {
    html! {
        section.card {
            header { h2 { "What to do" } a href=(links::report(&finding.id)) { "Report for a vendor" } }
            div.text {
                @if let Some(accepted) = &finding.acknowledged {
                    p { b { "Accepted " (parts::minute(accepted.time)) ": " } (accepted.signed()) }
                } @else {
                    p { (prose(&context.addressed(&finding.advice))) }
                }
                @if let Some(command) = &finding.reproduce {
                    p.soft { "To see it on an affected node:" }
                    pre { (parts::command(&context.addressed(command))) }
                }
            }
        }
    }
}

fn facts(context: &PageContext<'_>, finding: &Finding) -> Markup {
    let state = finding.nodes.first().and_then(|node| context.snapshot.health_state(node));
    let gpus = Vec::from_iter(finding.gpus.iter().map(|uuid| {
        let (index, address) = state.map(|it| it.place_of(uuid)).unwrap_or_default();
        if index.is_some() {
            format!("{}, {uuid}", gpu_label(uuid, index, address.as_deref()))
        } else {
            uuid.clone()
        }
    }));
    let listed = |term, items: &[String]| html! { @if !items.is_empty() { (fact(term, few(items, NAMES))) } };
    let changes = html! {
        @for change in &finding.changes {
            div {
                (change.component) " " (change.from) " → "
                a href=(links::running(&change.component, &change.to)) { (change.to) }
            }
        }
    };
    let affected = html! {
        @for name in finding.nodes.iter().take(NAMES) { (parts::node(name)) " " }
        @if finding.nodes.len() > NAMES {
            a href=(links::nodes("finding", &finding.id)) { "and " (number(finding.nodes.len() - NAMES)) " more" }
        }
    };
    html! {
        dl.facts {
            (fact("Cause", finding.cause.to_string()))
            @if finding.cause == Cause::Upgrade {
                (fact("Change", changes))
                (fact("Gate", if finding.stops_rollout() { "stops the rollout" } else { "does not stop the rollout" }))
            }
            @if let Some(effect) = finding.effect_pct {
                (fact("Effect", html! {
                    b { (signed(effect)) }
                    @if let Some(range) = finding.interval_pct { div.soft { "95% interval " (interval(range)) } }
                }))
            }
            @if let Some(class) = finding.class { (fact("Class", class.to_string())) }
            @if let Some(since) = finding.since { (fact("Since", parts::minute(since))) }
            (fact("Affected", affected))
            @if finding.control_nodes > 0 { (fact("Controls", many(finding.control_nodes as usize, "node"))) }
            (listed("GPU", &gpus))
            (listed("Events", &finding.events))
            (listed("Models", &finding.gpu_models))
            (listed("Stacks", &finding.stacks))
            (listed("Racks", &finding.racks))
            (fact("Id", html! { code { (finding.id) } }))
        }
    }
}

fn cases(cases: &[CaseEffect]) -> Markup {
    let is_measured = cases.iter().any(|case| case.effect_pct.is_some());
    let columns = &["Case", "Nodes", "Effect", "95% interval"][..if is_measured { 4 } else { 2 }];
    let rows = html! {
        @for case in cases.iter().take(CASES) {
            tr {
                td.case { code { (case.case) } }
                td { (number(case.nodes as usize)) }
                @if is_measured {
                    td { (case.effect_pct.map(signed).unwrap_or_default()) }
                    td.soft { (case.interval_pct.map(interval).unwrap_or_default()) }
                }
            }
        }
    };
    html! {
        @if !cases.is_empty() {
            section.card {
                header {
                    h2 { "Cases" }
                    @if cases.len() > CASES {
                        span.soft { "The worst " (CASES) " of " (number(cases.len())) "; the JSON has all" }
                    }
                }
                (parts::table("Cases", columns, rows))
            }
        }
    }
}

fn nodes(finding: &Finding, nodes: &[NodeEvidence]) -> Markup {
    let is_measured = nodes.iter().any(|node| node.change_pct.is_some());
    let columns = ["Node", "Role", "At", "Before", "After", "Change"];
    let rows = html! {
        @for node in nodes {
            tr {
                td { (parts::node(&node.node)) }
                td { (node.role) }
                td.soft { (parts::minute(node.at)) }
                td { (node.before) }
                td { (node.after) }
                @if is_measured { td { (node.change_pct.map(signed).unwrap_or_default()) } }
            }
        }
    };
    html! {
        section.card {
            header {
                h2 { "Node by node" }
                a href=(links::nodes("finding", &finding.id)) { "Health of the affected" }
            }
            (parts::table("Node by node", &columns[..if is_measured { 6 } else { 5 }], rows))
        }
    }
}
