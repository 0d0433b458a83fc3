//! Figures, as inline SVG. They are laid out in percentages, so their text keeps its size at any
//! width. Each repeats what a table beside it says.

mod outcomes;
mod readings;
mod results;
mod timeline;

use std::{collections::BTreeSet, fmt, ops::Range};

use gpuvitals_model::{
    finding::{Cause, Finding, Kind, NodeEvidence, Role},
    text::few,
};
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

fn is_throughput(finding: &Finding) -> bool {
    finding.evidence.as_ref().is_some_and(|evidence| evidence.is_throughput)
}

/// What the finding's worst case measures.
fn measure(finding: &Finding) -> &'static str {
    match finding.kind {
        Kind::MoreMemory => "Memory",
        _ if is_throughput(finding) => "Throughput",
        _ => "Time",
    }
}

/// A finding gives a fall in throughput as a rise in time. This gives the change in what was measured.
fn as_measured(finding: &Finding, change_pct: f64) -> f64 {
    if is_throughput(finding) { -100.0 * change_pct / (100.0 + change_pct) } else { change_pct }
}

fn group_name(finding: &Finding, role: Role) -> &'static str {
    match role {
        Role::Affected if finding.cause == Cause::Upgrade => "Upgraded, affected",
        Role::Affected => "Affected",
        Role::Unaffected => "Upgraded, unaffected",
        Role::Control => "Controls",
    }
}

/// Its size and its GPU models. Of a large group, the evidence has only some.
fn group_detail(finding: &Finding, role: Role, drawn: usize) -> String {
    let all = match role {
        Role::Affected => finding.nodes.len(),
        Role::Unaffected => (finding.upgraded_nodes as usize).saturating_sub(finding.nodes.len()),
        Role::Control => finding.control_nodes as usize,
    };
    let size =
        if drawn < all { format!("{drawn} of {}", many(all, "node")) } else { many(drawn, "node") };
    let own = rows(finding).iter().filter(|row| row.role == role && !row.gpu_model.is_empty());
    let models = Vec::from_iter(BTreeSet::from_iter(own.map(|row| &row.gpu_model)));
    if models.is_empty() { size } else { format!("{size}: {}", few(&models, 3)) }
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

#[cfg(test)]
mod tests {
    use gpuvitals_model::finding::{Evidence, Reading, Standing};
    use jiff::Timestamp;

    use super::*;

    /// One H100 whose time has risen by a quarter, and one control.
    fn figure(cause: Cause, is_throughput: bool) -> String {
        let at = Timestamp::from_second(10).unwrap();
        let row = |role, change_pct| NodeEvidence {
            node: "n".into(),
            gpu_model: "H100".into(),
            role,
            at,
            before: String::new(),
            after: String::new(),
            change_pct: Some(change_pct),
            readings: vec![
                Reading { time: Timestamp::UNIX_EPOCH, change_pct: 0.0 },
                Reading { time: at, change_pct },
            ],
        };
        let mut nodes = vec![row(Role::Affected, 25.0)];
        nodes.extend((cause != Cause::Gpu).then(|| row(Role::Control, 0.0)));
        let finding = Finding {
            effect_pct: Some(25.0),
            evidence: Some(Evidence { nodes, is_throughput, ..Evidence::default() }),
            ..Finding::new("f", cause, Kind::Slower, Standing::Confirmed)
        };
        evidence(&finding).into_string()
    }

    #[test]
    fn each_group_is_labelled_with_its_gpu_model() {
        let figure = figure(Cause::Upgrade, false);
        for label in ["Upgraded, affected (1 node: H100)", "Controls (1 node: H100)"] {
            assert!(figure.contains(label), "{figure}");
        }
    }

    #[test]
    fn a_throughput_is_named_and_drawn_as_one() {
        let signed = crate::web::page::wording::signed;
        for cause in [Cause::Upgrade, Cause::Gpu] {
            let [time, rate] = [false, true].map(|is_throughput| figure(cause, is_throughput));
            assert!(time.contains("Time ") && time.contains(&signed(25.0)), "{time}");
            assert!(rate.contains("Throughput ") && rate.contains(&signed(-20.0)), "{rate}");
            assert!(!rate.contains("Time ") && !rate.contains(&signed(25.0)), "{rate}");
        }
    }
}
