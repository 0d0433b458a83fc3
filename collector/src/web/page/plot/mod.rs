//! Figures, as inline SVG. They are laid out in percentages, so their text keeps its size at any
//! width. Each repeats what a table beside it says.

mod outcomes;
mod readings;
mod results;
mod timeline;

use std::{fmt, ops::Range};

use gpuvitals_model::finding::{Cause, Finding, NodeEvidence, Role};
use maud::{Markup, html};
use readings::Readings;
pub(super) use results::results;
pub(super) use timeline::timeline;

use super::wording::many;

/// Times and memory are drawn run by run. Anything else is a state before and a state after.
pub(super) fn evidence(finding: &Finding) -> Markup {
    Readings::of(finding).map_or_else(|| outcomes::figure(finding), |it| it.figure(finding))
}

pub(super) fn thumbnail(finding: &Finding) -> Markup {
    html! { @if let Some(readings) = Readings::of(finding) { (readings.thumbnail()) } }
}

fn rows(finding: &Finding) -> &[NodeEvidence] {
    finding.evidence.as_ref().map_or(&[], |evidence| &evidence.nodes)
}

fn group_name(finding: &Finding, role: Role) -> &'static str {
    match role {
        Role::Affected if finding.cause == Cause::Upgrade => "Upgraded, affected",
        Role::Affected => "Affected",
        Role::Unaffected => "Upgraded, unaffected",
        Role::Control => "Controls",
    }
}

/// Of a large group, the evidence has only some.
fn group_size(finding: &Finding, role: Role, drawn: usize) -> String {
    let all = match role {
        Role::Affected => finding.nodes.len(),
        Role::Unaffected => (finding.upgraded_nodes as usize).saturating_sub(finding.nodes.len()),
        Role::Control => finding.control_nodes as usize,
    };
    if drawn < all { format!("{drawn} of {}", many(all, "node")) } else { many(drawn, "node") }
}

/// What parts "before" from "after".
fn turning_point(finding: &Finding) -> &'static str {
    if finding.cause == Cause::Upgrade { "the change" } else { "it began" }
}

/// A place along a figure's width or height.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Percent(f64);

impl Percent {
    fn of(value: f64, range: &Range<f64>) -> Self {
        Self((100.0 * (value - range.start) / (range.end - range.start)).clamp(0.0, 100.0))
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.2}%", self.0)
    }
}
