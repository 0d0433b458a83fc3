//! What a node's records show: its latest results, a case over time, and what happened to it.

use gpuvitals_model::{
    CaseResult, Measure, Run, Status,
    history::{Event, HistoryQuery},
    text::{count, seconds},
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    PageContext, PageResult,
    frame::{Page, Section, Simulated},
    links, paging,
    parts::{self, Tone},
    plot,
};
use crate::{history::Past, web::query::Query};

/// How many a node's own page has.
const EVENTS: usize = 15;
const CASES: usize = 300;

/// The history of any nodes.
pub(super) fn page(context: &PageContext<'_>) -> PageResult {
    context.query.only(&["nodes", "since", "until", "page"])?;
    let query = context.query.history()?;
    let mut history = context.fleet.history(context.snapshot, &query)?;
    history.events.reverse();
    let paged = paging::of(&history.events, "history", &context.query)?;
    let body = html! {
        header.lead { div { h1 { "History of " span.name { (query.nodes) } } } }
        section.card { (events(paged.items, history.nodes.len() > 1)) (paged.controls) (pruned(history.pruned_until)) }
    };
    let (simulated, json) = (
        Simulated::among([history.simulated]),
        context.query.clone().without("page").at("history"),
    );
    Ok(Page {
        section: Some(Section::Nodes),
        title: "History".into(),
        simulated,
        json: Some(json),
        body,
    })
}

pub(super) fn report(context: &PageContext<'_>) -> PageResult {
    context.query.only(&["subject"])?;
    let markdown =
        context.fleet.report(context.snapshot, context.query.get("subject").unwrap_or_default())?;
    let body = html! {
        header.lead { div { h1 { "Report for a vendor" } p.soft { "It is Markdown. Copy it into the ticket." } } }
        section.card { pre.report { @for line in markdown.lines() { (line) br; } } }
    };
    let json = Some(context.query.at("report"));
    Ok(Page { section: None, title: "Report".into(), simulated: Simulated::Nothing, json, body })
}

pub(super) fn recent(node: &str, past: &Past) -> Markup {
    let latest = Vec::from_iter(past.events.iter().rev().take(EVENTS).cloned());
    html! {
        section.card #history {
            header { h2 { "History" } a href=(links::history(node)) { "All " (past.events.len()) } }
            (events(&latest, false))
            (pruned(past.pruned_until))
        }
    }
}

fn events(events: &[Event], names_nodes: bool) -> Markup {
    html! {
        @if events.is_empty() { p.nothing { "Nothing has happened." } }
        @for event in events {
            div.event {
                span.soft { (parts::minute(event.time)) }
                p {
                    @if names_nodes { (parts::node(&event.node)) " " }
                    span.tag { (event.kind) } " " (event.message)
                }
            }
        }
    }
}

fn pruned(until: Option<Timestamp>) -> Markup {
    html! { @if let Some(time) = until { p.nothing { "Up to " (parts::minute(time)) ", only upgrades and Xids are kept." } } }
}

pub(super) fn results(node: &str, past: &Past, query: &HistoryQuery, now: Timestamp) -> Markup {
    html! {
        @if let Some(case) = &query.case {
            section.card #case {
                header {
                    h2 { "Over time" }
                    a href=(links::json(&Query::default().with("nodes", node).with("case", case).at("history"))) { "JSON" }
                }
                @if past.points.is_empty() { p.nothing { "It has no result of " code { (case) } "." } }
                (plot::results(&past.points, &past.events))
            }
        }
        section.card #results {
            header { h2 { "Latest results" } span.soft { "Choose a case to plot it" } }
            @if past.latest.is_empty() { p.nothing { "It has none." } }
            @for (stack, (time, run)) in &past.latest {
                @let cases = by_case(run);
                @let rows = html! { @for results in cases.iter().take(CASES) { (row(node, results)) } };
                details open[past.latest.len() == 1 && cases.len() <= 20] {
                    summary {
                        "Stack " span.name { (stack) } " · " (count(cases.len(), "case")) ", "
                        (cases.iter().filter(|it| it[0].outcome.status() == Status::Fail).count()) " failed · "
                        (parts::ago(Some(*time), now))
                    }
                    (parts::table("Latest results", &["Case", "Result", "Median GPU"], rows))
                }
            }
        }
    }
}

/// Failures come first, among the cases and within each.
fn by_case(run: &Run) -> Vec<Vec<&CaseResult>> {
    let has_passed = |it: &CaseResult| it.outcome.status() != Status::Fail;
    let mut results = Vec::from_iter(&run.results);
    results.sort_by_key(|it| (&it.case, has_passed(it), it.outcome.status()));
    let mut cases = Vec::from_iter(results.chunk_by(|a, b| a.case == b.case).map(<[_]>::to_vec));
    cases.sort_by_key(|results| has_passed(results[0]));
    cases
}

fn row(node: &str, results: &[&CaseResult]) -> Markup {
    let (first, status) = (results[0], results[0].outcome.status());
    let alike = results.iter().filter(|it| it.outcome.status() == status).count();
    let mut timed = Vec::from_iter(results.iter().filter_map(|it| it.cost().zip(it.measure)));
    timed.sort_by(|a, b| a.0.total_cmp(&b.0));
    let tone = match status {
        Status::Pass => Tone::Good,
        Status::Fail => Tone::Bad,
        Status::Unsupported | Status::Skipped => Tone::Unknown,
    };
    html! {
        tr {
            td.case { a href=(links::plot(node, &first.case)) { code { (first.case) } } }
            td title=[first.outcome.message()] {
                (parts::badge(tone, status)) @if alike < results.len() { " " (alike) "/" (results.len()) }
            }
            td {
                @match timed.get(timed.len() / 2) {
                    Some((_, Measure::Seconds(time))) => (seconds(*time)),
                    Some((_, Measure::Throughput(rate))) => (format!("{rate:.2}")),
                    None => {}
                }
            }
        }
    }
}
