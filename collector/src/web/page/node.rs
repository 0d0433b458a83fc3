//! One node: why it has its health, its GPUs, its results and its past.

use gpuvitals_model::{
    CaseName, Versions,
    health::{Action, Health},
    history::HistoryQuery,
    node::{NodeHistory, NodeStatus},
    text::{gpu_label, short_uuid},
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    PageContext, PageResult, findings,
    frame::{Page, Section, Simulated},
    links,
    parts::{self, Tone, fact},
    past, plot,
    wording::many,
};
use crate::web::query;

pub(super) fn page(context: &PageContext<'_>, name: &str) -> PageResult {
    context.query.only(&["name", "case"])?;
    let (node, history) = query::node(context.fleet, context.snapshot, name)?;
    let asked =
        HistoryQuery { case: context.query.get("case").map(CaseName::new), ..Default::default() };
    let peers = context.fleet.peers_of(context.snapshot, &[name.into()], asked.case.as_ref())?;
    let past = context.fleet.past(context.snapshot, name, &asked, &peers)?;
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
                (past::results(name, &past, &asked, now))
                (changes(&history, now))
                (past::recent(name, &past))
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
                    " · " a href=(links::report(&node.name)) { "Report for a vendor" }
                }
                @if let Some((until, note)) = node.silenced_until.zip(node.silence_note.as_ref()) {
                    p #silence { span.tag { "silenced" } " until " (parts::minute(until)) ": " (note) }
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
                                @if let Some(uuid) = &reason.gpu { " · " (node.gpu_label(uuid)) }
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
                                b { @if gpu.uuid.is_empty() { "unnamed" } @else { (gpu_label(&gpu.uuid, gpu.index, None)) } }
                                (parts::health(gpu.health))
                            }
                            p { (gpu.model) }
                            p.soft title=(gpu.uuid) {
                                (gpu.pci_address.as_deref().unwrap_or_default())
                                @if gpu.index.is_some() { " " span.word { (short_uuid(&gpu.uuid)) } }
                            }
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
    html! {
        @if !history.changes.is_empty() {
            section.card #changes { header { h2 { "Versions over time" } } (plot::timeline(history, now)) }
        }
    }
}
