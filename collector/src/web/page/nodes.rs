//! The list of nodes, narrowed by the request's filters.

use std::cmp::{Ordering, Reverse};

use gpuvitals_model::{
    component,
    health::{Action, Health},
    node::NodeStatus,
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    PageContext, PageResult, findings,
    frame::{Page, Section, Simulated},
    links, node, paging, parts,
    wording::{many, number},
};
use crate::web::{
    query::Query,
    selection::{self, compare_names, rack_of},
    summary::HealthCounts,
};

/// How many a search shows.
const FINDINGS: usize = 5;
const COLUMNS: [&str; 7] = ["Node", "Health", "Action", "Rack", "Driver", "Stalest test", "Why"];

pub(super) fn page(context: &PageContext<'_>) -> PageResult {
    let query = &context.query;
    if let Some(name) = query.get("name") {
        return node::page(context, name);
    }
    // The tally is of every health, so that the reader can go from one to another.
    query.only(&[&selection::FILTERS[..], &["sort", "page"]].concat())?;
    let health = query.health()?;
    let mut nodes =
        selection::nodes(context.fleet, context.snapshot, &query.clone().without("health"))?;
    let found = query
        .get("q")
        .into_iter()
        .flat_map(|text| selection::findings_like(context.snapshot, text));
    let found = Vec::from_iter(found.take(FINDINGS));
    let tally = HealthCounts::of(&nodes);
    nodes.retain(|node| health.is_none_or(|health| node.health == health));
    let by_name = query.get("sort") == Some("name");
    nodes.sort_by(|a, b| if by_name { compare_names(&a.name, &b.name) } else { worst_first(a, b) });

    let simulated = Simulated::among(nodes.iter().map(|node| node.simulated));
    let paged = paging::of(&nodes, "nodes", query)?;
    let unpaged = query.clone().without("page");
    let rows =
        html! { @for node in paged.items { (row(node, context.snapshot.now(), simulated)) } };
    let body = html! {
        header.lead {
            div {
                h1 { (many(nodes.len(), "node")) }
                (conditions(&unpaged))
            }
        }
        @if !found.is_empty() {
            section.card {
                header { h2 { "Findings" } }
                @for finding in found { (findings::entry(context, finding, simulated)) }
            }
        }
        section.card {
            header {
                (healths(&unpaged, &tally, health))
                @if query.get("differ").is_none() {
                    a href=(unpaged.clone().with("differ", true).at("nodes")) { "Unusual versions" }
                }
                @if by_name {
                    a href=(unpaged.clone().without("sort").at("nodes")) { "Worst first" }
                } @else {
                    a href=(unpaged.clone().with("sort", "name").at("nodes")) { "Sort by name" }
                }
            }
            @if nodes.is_empty() {
                p.nothing { "No node matches." }
            } @else {
                (parts::table("Nodes", &COLUMNS, rows))
            }
            (paged.controls)
        }
    };
    let json = Some(unpaged.without("sort").at("nodes"));
    Ok(Page { section: Some(Section::Nodes), title: "Nodes".into(), simulated, json, body })
}

/// Nodes with the same complaint end up side by side.
pub(super) fn worst_first(a: &NodeStatus, b: &NodeStatus) -> Ordering {
    complaint(a).cmp(&complaint(b)).then_with(|| compare_names(&a.name, &b.name))
}

pub(super) fn complaint(node: &NodeStatus) -> (Reverse<(Health, Action)>, Option<&str>) {
    let worst = node.reasons.first().filter(|_| node.health != Health::Healthy);
    (Reverse((node.health, node.action)), worst.map(|reason| reason.message.as_str()))
}

/// A list that has the nodes with the same complaint as this one.
pub(super) fn like(node: &NodeStatus) -> String {
    match node.reasons.first().and_then(|reason| reason.finding.as_ref()) {
        Some(id) => links::nodes("finding", id),
        None => links::nodes("health", node.health.into()),
    }
}

/// Its worst reason, and how many others there are.
pub(super) fn why(node: &NodeStatus) -> Markup {
    html! {
        @if !node.differences.is_empty() { (node.differences.join("; ")) }
        @else if let Some(worst) = node.reasons.first() {
            (node.explain(worst))
            @if node.reasons.len() > 1 { " " span.word { "(+" (many(node.reasons.len() - 1, "reason")) ")" } }
        }
    }
}

pub(super) fn silenced(node: &NodeStatus) -> Markup {
    html! { @if node.silenced_until.is_some() { " " span.tag title=[&node.silence_note] { "silenced" } } }
}

fn row(node: &NodeStatus, now: Timestamp, simulated: Simulated) -> Markup {
    let rack = rack_of(node);
    html! {
        tr id=(links::node(&node.name)) {
            td { (parts::node(&node.name)) (simulated.tag(node.simulated)) }
            td { (parts::health(node.health)) (silenced(node)) }
            td { (parts::action(node.action)) }
            td { @if !rack.is_empty() { a.name href=(links::nodes("rack", rack)) { (rack) } } }
            td { (node.versions.get(component::DRIVER).map_or("", String::as_str)) }
            td.soft { (parts::ago(node.stalest_test, now)) }
            td.soft.long { div.clamp { (why(node)) } }
        }
    }
}

/// The filters in force, each as a link that lifts it.
fn conditions(query: &Query) -> Markup {
    let condition = |key: &str, value: &str| match key {
        "q" if !value.is_empty() => Some(format!("matching “{value}”")),
        "rack" if value.is_empty() => Some("in no rack".into()),
        "rack" => Some(format!("in rack {value}")),
        "runs" => Some(format!("running {}", value.replacen("==", "=", 1).replacen('=', " ", 1))),
        "nodes" => Some(format!("among {value}")),
        "differ" if value == "true" => {
            Some("with a version that most of their kind do not have".into())
        }
        "finding" => Some(format!("affected by finding {value}")),
        _ => None,
    };
    html! {
        p.chips {
            @for (key, value) in query.pairs() {
                @if let Some(words) = condition(key, value) {
                    a.chip href=(query.clone().without(key).at("nodes")) {
                        (words) span aria-hidden="true" { "×" } span.unseen { "(remove)" }
                    }
                }
            }
        }
    }
}

fn healths(query: &Query, tally: &HealthCounts, chosen: Option<Health>) -> Markup {
    let current = |health| (chosen == health).then_some("true");
    html! {
        nav.chips aria-label="Health" {
            a.chip href=(query.clone().without("health").at("nodes")) aria-current=[current(None)] { "all" }
            @for (health, nodes) in tally.worst_first() {
                a.chip href=(query.clone().with("health", health).at("nodes")) aria-current=[current(Some(health))] {
                    (parts::icon(health.into())) (number(nodes)) " " (health)
                }
            }
        }
    }
}
