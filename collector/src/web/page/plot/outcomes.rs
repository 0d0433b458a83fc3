//! Upgraded against control nodes for harm that has no size: how each was before, and how after.

use gpuvitals_model::finding::{Cause, Finding, Kind, NodeEvidence, Standing};
use maud::{Markup, html};

use super::{as_measured, group_detail, group_name, measure, rows, turning_point};
use crate::web::page::{
    links,
    parts::{self, Tone},
    wording::signed,
};

pub(super) fn figure(finding: &Finding) -> Markup {
    let rows = rows(finding);
    match rows {
        [row @ NodeEvidence { change_pct: Some(change), .. }] if finding.cause == Cause::Gpu => {
            against_siblings(measure(finding), row, as_measured(finding, *change))
        }
        _ => before_and_after(finding, rows),
    }
}

fn before_and_after(finding: &Finding, rows: &[NodeEvidence]) -> Markup {
    let turn = if has_healed(finding) { "recovery" } else { turning_point(finding) };
    // Where no upgrade is blamed, how a failing node was before is not recorded.
    let has_before = rows.iter().any(|row| !row.before.is_empty());
    html! {
        figure {
            @if let Some(case) = finding.cases.first() { figcaption { "For " code { (case) } } }
            table.outcomes {
                thead {
                    tr {
                        td {}
                        @if has_before { th scope="col" { "Before " (turn) } }
                        th scope="col" { "After " (turn) }
                    }
                }
                tbody {
                    @for rows in rows.chunk_by(|a, b| a.role == b.role) {
                        tr {
                            th scope="row" {
                                (group_name(finding, rows[0].role))
                                div.soft { (group_detail(finding, rows[0].role, rows.len())) }
                            }
                            @if has_before { td { (cells(finding, rows, Side::Before)) } }
                            td.after { (cells(finding, rows, Side::After)) }
                        }
                    }
                }
            }
        }
    }
}

/// Whether its rows go from the harm to its end. Those of an upgrade never do.
fn has_healed(finding: &Finding) -> bool {
    finding.cause != Cause::Upgrade && finding.status == Standing::Recovered
}

#[derive(Clone, Copy, PartialEq)]
enum Side {
    Before,
    After,
}

fn cells(finding: &Finding, rows: &[NodeEvidence], side: Side) -> Markup {
    let harmed_side = if has_healed(finding) { Side::Before } else { Side::After };
    let harm = match finding.kind {
        Kind::NumericsChanged => Tone::Note,
        Kind::Silent => Tone::Quiet,
        _ => Tone::Bad,
    };
    let mut states = Vec::from_iter(rows.iter().map(|row| {
        let is_harmed = side == harmed_side && row.before != row.after;
        let word = if side == Side::Before { &row.before } else { &row.after };
        (if is_harmed { harm } else { Tone::Good }, word, &row.node)
    }));
    states.sort_by_key(|&(tone, word, _)| (tone == Tone::Good, word));
    let counts = states.chunk_by(|a, b| a.1 == b.1).map(|it| format!("{}: {}", it[0].1, it.len()));
    html! {
        div.cells aria-hidden="true" {
            @for (tone, word, node) in &states {
                a class={ "cell " (tone) } href=(links::node(node)) tabindex="-1" title={ (node) ": " (word) } {}
            }
        }
        p { (Vec::from_iter(counts).join(" · ")) }
    }
}

fn against_siblings(measure: &str, row: &NodeEvidence, change_pct: f64) -> Markup {
    let (usual, own) = (1000, (1000.0 + 10.0 * change_pct) as usize);
    html! {
        figure {
            figcaption { (measure) " for the worst case, on " (parts::node(&row.node)) }
            div.bars {
                span { "Its siblings" } (parts::meter(usual, own.max(usual))) span { (row.before) }
                b { "This GPU" } (parts::meter(own, own.max(usual)))
                b { (row.after) " (" (signed(change_pct)) ")" }
            }
        }
    }
}
