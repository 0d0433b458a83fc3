//! The first page: is anything wrong, and why.

use std::cmp::Reverse;

use gpuvitals_model::{
    finding::{Cause, Finding, Standing},
    health::Health,
    node::NodeStatus,
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    PageContext, PageResult, findings,
    frame::{Page, Section, Simulated},
    links, map, nodes,
    parts::{self, Tone},
    rollouts,
    wording::{many, number},
};
use crate::{
    site::Site,
    web::summary::{State, Summary},
};

const FINDINGS: usize = 5;
const ROLLOUTS: usize = 4;
const NODES: usize = 6;

pub(super) fn page(context: &PageContext<'_>) -> PageResult {
    context.query.only(&["map"])?;
    let analysis = &context.snapshot.analysis;
    let nodes = Vec::from_iter(context.fleet.nodes(context.snapshot));
    let summary = Summary::of(&nodes, analysis.findings(), analysis.rollouts());
    let simulated = Simulated::among(nodes.iter().map(|node| node.simulated));
    let body = html! {
        @if nodes.is_empty() && analysis.findings().is_empty() {
            (first_steps(&summary, &context.fleet.site))
        } @else {
            (answer(&summary, context.snapshot.now()))
            div.columns {
                div.pile { (open_findings(context, simulated)) (map::card(context, &nodes)) }
                div.pile { (rollouts_in_progress(context, simulated)) (worst_nodes(&nodes, simulated)) }
            }
        }
    };
    let (section, json) = (Some(Section::Overview), Some("summary".into()));
    Ok(Page { section, title: summary.headline, simulated, json, body })
}

fn answer(summary: &Summary, now: Timestamp) -> Markup {
    let tone = match summary.state {
        State::Fine => Tone::Good,
        State::Unproven => Tone::Unknown,
        State::Warning => Tone::Warn,
        State::Trouble => Tone::Bad,
    };
    html! {
        header.lead {
            (parts::icon(tone))
            div {
                h1 { (summary.headline) }
                p.soft {
                    (many(summary.nodes, "node")) " · " (many(summary.gpus, "GPU")) " · "
                    (many(summary.open_findings, "open finding"))
                    @if summary.stalest_test.is_some() { " · stalest test " (parts::ago(summary.stalest_test, now)) }
                }
            }
        }
        nav.tally aria-label="Nodes by health" {
            @for (health, nodes) in summary.health.worst_first() {
                a.none[nodes == 0] href=(links::nodes("health", health.into())) {
                    (parts::icon(health.into())) b { (number(nodes)) } " " span { (health) }
                }
            }
        }
    }
}

fn open_findings(context: &PageContext<'_>, simulated: Simulated) -> Markup {
    let analysis = &context.snapshot.analysis;
    // What was accepted is still being paid for.
    let open = analysis.findings().iter().filter(|finding| finding.status != Standing::Recovered);
    let mut open = Vec::from_iter(open);
    // A large fleet always has some lone nodes in trouble, which must not hide a rack or a hall.
    let is_lone = |finding: &Finding| matches!(finding.cause, Cause::Gpu | Cause::Node);
    open.sort_by_key(|finding| (findings::tone(finding) == Tone::Note, is_lone(finding)));
    let advisories = analysis.advisories().len();
    html! {
        section.card {
            header {
                h2 { "Findings" }
                a href="findings" {
                    "All " (number(analysis.findings().len()))
                    @match advisories { 0 => {} 1 => ", and 1 advisory", _ => { ", and " (advisories) " advisories" } }
                }
            }
            @for finding in open.iter().take(FINDINGS) {
                (findings::entry(context, finding, simulated))
            }
            @if open.is_empty() { p.nothing { "No finding is open." } }
            (more(open.len(), FINDINGS, "findings"))
        }
    }
}

fn rollouts_in_progress(context: &PageContext<'_>, simulated: Simulated) -> Markup {
    let (all, now) = (context.snapshot.analysis.rollouts(), context.snapshot.now());
    let mut current = Vec::from_iter(all.iter().filter(|it| rollouts::is_current(it, now)));
    current.sort_by_key(|rollout| Reverse(rollout.verdict));
    html! {
        section.card {
            header { h2 { "Rollouts" } a href="rollouts" { "All " (number(all.len())) } }
            @for rollout in current.iter().take(ROLLOUTS) {
                (rollouts::brief(context, rollout, simulated))
            }
            @if current.is_empty() { p.nothing { "None is in progress." } }
            (more(current.len(), ROLLOUTS, "rollouts"))
        }
    }
}

fn worst_nodes(nodes: &[NodeStatus], simulated: Simulated) -> Markup {
    let mut unwell = Vec::from_iter(nodes.iter().filter(|node| node.health != Health::Healthy));
    unwell.sort_by(|a, b| nodes::worst_first(a, b));
    // Nodes with the same complaint take one line, and leave room for other complaints.
    let alike = Vec::from_iter(unwell.chunk_by(|a, b| nodes::complaint(a) == nodes::complaint(b)));
    let listed: usize = alike.iter().take(NODES).map(|nodes| nodes.len()).sum();
    html! {
        section.card {
            header { h2 { "Nodes to look at" } a href="nodes" { "All " (number(nodes.len())) } }
            @for nodes in alike.iter().take(NODES) {
                @let node = nodes[0];
                article.entry id=(links::node(&node.name)) {
                    (parts::icon(node.health.into()))
                    div {
                        h3 {
                            (parts::node(&node.name))
                            @if nodes.len() > 1 {
                                " " a.soft href=(nodes::like(node)) { "and " (number(nodes.len() - 1)) " more" }
                            }
                            " " (parts::action(node.action)) (nodes::silenced(node))
                            (simulated.tag(node.simulated))
                        }
                        p.soft.clamp { b { (node.health) } " · " (nodes::why(node)) }
                    }
                }
            }
            @if unwell.is_empty() { p.nothing { "Every node is healthy." } }
            (more(unwell.len(), listed, "nodes"))
        }
    }
}

fn more(all: usize, shown: usize, link: &str) -> Markup {
    html! { @if all > shown { a.more href=(link) { (number(all - shown)) " more" } } }
}

fn first_steps(summary: &Summary, site: &Site) -> Markup {
    let at = |command: &str| format!("gpuvitals {command} {}", site.flags).trim_end().to_owned();
    let token =
        |role| format!("gpuvitals token create {role} --db {} > {role}.token", site.database);
    let agent = at("agent") + " --state-dir /var/lib/gpuvitals";
    let mut steps = match site.is_secured {
        true => vec![
            ("On the collector's machine, make tokens", token("join")),
            ("", token("operate")),
            (
                "Copy the first to a GPU node, and start an agent there",
                agent + " --join-token-file join.token",
            ),
            (
                "Or bring benchmark history that you already have",
                at("import results.csv") + " --token-file operate.token",
            ),
        ],
        false => vec![
            ("Start an agent on a GPU node", agent),
            ("Or bring benchmark history that you already have", at("import results.csv")),
        ],
    };
    steps.push(("Or watch a simulated fleet, on a collector of its own", "gpuvitals demo".into()));
    html! {
        section.card.empty {
            h1 { (summary.headline) }
            p.soft { "This page fills in as soon as one does." }
            @for (step, command) in steps {
                @if !step.is_empty() { h2 { (step) } }
                pre { (parts::command(&command)) }
            }
        }
    }
}
