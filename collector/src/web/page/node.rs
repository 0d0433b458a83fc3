//! One node: why it has its health, its GPUs, its versions over time and its events.

use gpuvitals_model::{
    Versions,
    health::{Action, Health},
    node::{NodeHistory, NodeStatus},
    text::short_uuid,
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    PageContext, PageResult, findings,
    frame::{Page, Section, Simulated},
    links,
    parts::{self, Tone, fact},
    plot,
    wording::many,
};
use crate::web::query;

pub(super) fn page(context: &PageContext<'_>, name: &str) -> PageResult {
    let (node, history) = query::node(context.fleet, context.snapshot, name)?;
    let (now, simulated) = (context.snapshot.now(), Simulated::among([node.simulated]));
    let findings = context.snapshot.analysis.findings().iter();
    let findings = Vec::from_iter(findings.filter(|finding| finding.nodes.contains(&node.name)));
    let body = html! {
        (heading(&node, now))
        div.columns {
            div.pile {
                (reasons(&node))
                @if !findings.is_empty() {
                    section.card #findings {
                        header { h2 { "Findings" } }
                        @for finding in findings { (findings::entry(context, finding, simulated)) }
                    }
                }
                (gpus(&node, now))
                (changes(&history, now))
                (events(&history))
            }
            (versions(&node, &history, now))
        }
    };
    let (title, json) = (format!("{name} is {}", node.health), Some(links::node(name)));
    Ok(Page { section: Some(Section::Nodes), title, simulated, json, body })
}

fn heading(node: &NodeStatus, now: Timestamp) -> Markup {
    html! {
        header.lead {
            (parts::icon(node.health.into()))
            div {
                h1 {
                    span.name { (node.name) } " is " (node.health)
                    @if node.action != Action::None { " " (parts::action(node.action)) }
                }
                p.soft {
                    @if let Some(rack) = &node.rack {
                        "In " a.name href=(links::nodes("rack", rack)) { (rack) } " · "
                    }
                    (many(node.runs as usize, "run"))
                    @if node.last_run.is_some() { ", the last " (parts::ago(node.last_run, now)) }
                    @if node.last_heard.is_some() {
                        " · agent " (if node.connected { "connected" } else { "not connected" })
                        ", last heard " (parts::ago(node.last_heard, now))
                    }
                }
            }
        }
    }
}

fn reasons(node: &NodeStatus) -> Markup {
    html! {
        @if !node.reasons.is_empty() {
            section.card #why {
                header { h2 { @if node.health == Health::Healthy { "Remarks" } @else { "Why" } } }
                @for reason in &node.reasons {
                    @let is_remark = reason.health == Health::Healthy;
                    div.entry {
                        (parts::icon(if is_remark { Tone::Note } else { reason.health.into() }))
                        div {
                            p {
                                @match &reason.finding {
                                    Some(id) => a href=(links::finding(id)) { (reason.message) }
                                    None => (reason.message),
                                }
                            }
                            p.soft {
                                @if is_remark { "A remark" } @else { "Makes it " (reason.health) }
                                @if let Some(uuid) = &reason.gpu { " · " (short_uuid(uuid)) }
                                " " (parts::action(reason.action))
                            }
                        }
                    }
                }
            }
        }
    }
}

fn gpus(node: &NodeStatus, now: Timestamp) -> Markup {
    html! {
        section.card #gpus {
            header { h2 { "GPUs" } }
            @if node.gpus.is_empty() { p.nothing { "It has reported none." } } @else {
                ul.gpus {
                    @for gpu in &node.gpus {
                        li class=(Tone::from(gpu.health)) {
                            div.between {
                                code title=(gpu.uuid) {
                                    @if gpu.uuid.is_empty() { "unnamed" } @else { (short_uuid(&gpu.uuid)) }
                                }
                                (parts::health(gpu.health))
                            }
                            p { (gpu.model) }
                            p.soft { "Tested " (parts::ago(gpu.last_tested, now)) }
                        }
                    }
                }
            }
        }
    }
}

fn versions(node: &NodeStatus, history: &NodeHistory, now: Timestamp) -> Markup {
    let list = |versions: &Versions| {
        html! {
            dl.facts {
                @for (component, version) in versions {
                    (fact(component, html! { a href=(links::running(component, version)) { (version) } }))
                }
            }
        }
    };
    html! {
        section.card #versions {
            header { h2 { "Versions" } }
            @if node.versions.is_empty() { p.nothing { "Its driver is not known." } } @else { (list(&node.versions)) }
            @for stack in history.stacks.iter().rev() {
                header {
                    h3 { "Stack " span.name { (stack.name) } }
                    span.soft { "run " (parts::ago(Some(stack.last_run), now)) }
                }
                @if !stack.versions.is_empty() { (list(&stack.versions)) }
            }
        }
    }
}

fn changes(history: &NodeHistory, now: Timestamp) -> Markup {
    let rows = html! {
        @for change in history.changes.iter().rev() {
            tr {
                td.soft { (parts::minute(change.time)) }
                td { (change.component) }
                td { (change.from) }
                td { (change.to) }
                td { (change.stack.as_deref().unwrap_or("all")) }
            }
        }
    };
    html! {
        section.card #changes {
            header { h2 { "Versions over time" } }
            @if history.changes.is_empty() { p.nothing { "None has changed." } } @else {
                (plot::timeline(history, now))
                (parts::table("Version changes", &["First seen", "Component", "From", "To", "Stack"], rows))
            }
        }
    }
}

fn events(history: &NodeHistory) -> Markup {
    let rows = html! {
        @for event in history.events.iter().rev() {
            tr {
                td.soft { (parts::minute(event.time)) }
                td { b { (event.title()) } @if event.count > 1 { " × " (event.count) } }
                td { @if let Some(uuid) = &event.gpu { code title=(uuid) { (short_uuid(uuid)) } } }
                td.soft.long { (event.message) }
            }
        }
    };
    html! {
        section.card #events {
            header { h2 { "Events" } }
            @if history.events.is_empty() { p.nothing { "No Xid has been logged." } } @else {
                (parts::table("Events", &["Logged", "Event", "GPU", "Message"], rows))
            }
        }
    }
}
