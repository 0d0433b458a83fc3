//! Upgraded against control nodes, run by run around the change.
//!
//! Nodes change in waves and run at their own pace, so they are lined up by counting runs from each
//! node's change, and not by the clock.

use std::{collections::BTreeMap, ops::Range};

use gpuvitals_model::finding::{Cause, Finding, NodeEvidence, Role};
use maud::{Markup, html};
use statrs::statistics::{Data, Median, OrderStatistics};

use super::{Percent, as_measured, group_detail, group_name, measure, rows, turning_point};
use crate::web::page::wording::signed;

/// The axis leaves out this percentage of the readings at each end, so that a stray one cannot
/// flatten the rest.
const STRAYS: usize = 1;

/// By run: -1 is the last before the change and 1 the first after it. Values are percentages.
type Series = BTreeMap<i32, f64>;

struct Group {
    role: Role,
    lines: Vec<Series>,
    median: Series,
}

pub(super) struct Readings {
    /// The affected come last, and so are drawn on top.
    groups: Vec<Group>,
    runs: Range<i32>,
    values: Range<f64>,
    grid: f64,
}

impl Readings {
    /// None for a slow GPU too: readings are of whole nodes, which one GPU hardly moves.
    pub(super) fn of(finding: &Finding) -> Option<Self> {
        let group = |role| {
            let lines = rows(finding).iter().filter(|row| row.role == role).map(line);
            let lines = lines.map(|line| {
                Series::from_iter(line.into_iter().map(|(run, it)| (run, as_measured(finding, it))))
            });
            let lines = Vec::from_iter(lines.filter(|line| !line.is_empty()));
            (!lines.is_empty()).then(|| Group { role, median: median(&lines), lines })
        };
        let roles = [Role::Control, Role::Unaffected, Role::Affected];
        let groups = Vec::from_iter(roles.into_iter().filter_map(group));
        if groups.is_empty() || finding.cause == Cause::Gpu {
            return None;
        }
        let medians = || groups.iter().flat_map(|group| &group.median);
        let runs = medians().fold(-1..1, |runs, (&run, _)| runs.start.min(run)..runs.end.max(run));
        let all = groups.iter().flat_map(|group| &group.lines).flat_map(Series::values);
        let mut all = Data::new(Vec::from_iter(all.copied()));
        let bulk = [all.percentile(STRAYS), all.percentile(100 - STRAYS)];
        let (values, grid) = axis(medians().map(|(_, &value)| value).chain(bulk));
        Some(Self { groups, runs, values, grid })
    }

    pub(super) fn figure(&self, finding: &Finding) -> Markup {
        let measure = measure(finding);
        let (turn, x) = (turning_point(finding), self.x(0));
        let description = format!(
            "{measure} moves by {} on the affected nodes after {turn}. The table below has each node.",
            signed(as_measured(finding, finding.effect_pct.unwrap_or_default()))
        );
        html! {
            figure {
                figcaption {
                    (measure) " against each node's level before " (turn)
                    @if let Some(case) = finding.cases.first() { ", for " code { (case) } }
                }
                div.plot {
                    svg role="img" aria-label=(description) {
                        rect.after x=(x) width=(Percent(100.0 - x.0)) height="100%" {}
                        (self.axes())
                        line.turn x1=(x) x2=(x) y2="100%" {}
                        text.strong x=(x) y="-8" text-anchor="middle" { (turn) }
                        text x="50%" y="100%" dy="38" text-anchor="middle" { "runs before and after" }
                        (self.lines(true))
                        @for group in &self.groups { (self.markers(group)) }
                    }
                }
                div.legend {
                    @for group in self.groups.iter().rev() { (key(finding, group)) }
                    span.soft { "Thin lines are nodes, and thick ones medians." }
                }
            }
        }
    }

    pub(super) fn thumbnail(&self) -> Markup {
        html! {
            svg.thumbnail aria-hidden="true" {
                line.turn x1=(self.x(0)) x2=(self.x(0)) y2="100%" {}
                (self.lines(false))
            }
        }
    }

    /// There is no run 0, so the change lies halfway between two runs.
    fn x(&self, run: i32) -> Percent {
        let place = |run: i32| f64::from(run) - f64::from(run.signum()) / 2.0;
        Percent::of(place(run), &(place(self.runs.start) - 0.5..place(self.runs.end) + 0.5))
    }

    fn y(&self, value: f64) -> Percent {
        Percent(100.0 - Percent::of(value, &self.values).0)
    }

    fn axes(&self) -> Markup {
        let [low, high] =
            [self.values.start, self.values.end].map(|end| (end / self.grid).round() as i32);
        let every = if self.runs.len() > 10 { 2 } else { 1 };
        html! {
            @for step in low..=high {
                @let value = f64::from(step) * self.grid;
                line.grid.zero[step == 0] x2="100%" y1=(self.y(value)) y2=(self.y(value)) {}
                text x="-8" y=(self.y(value)) dy="4" text-anchor="end" { (signed(value).replace(".0%", "%")) }
            }
            @for run in (self.runs.start..=self.runs.end).filter(|run| *run != 0 && run % every == 0) {
                text x=(self.x(run)) y="100%" dy="18" text-anchor="middle" {
                    (if run < 0 { "−" } else { "+" }) (run.abs())
                }
            }
        }
    }

    fn lines(&self, of_each_node: bool) -> Markup {
        // A line of one point is drawn as a dot.
        let path = |line: &Series| {
            let point = |(&run, &value)| format!("{:.1} {:.1}", self.x(run).0, self.y(value).0);
            format!("M{}h0", Vec::from_iter(line.iter().map(point)).join(" "))
        };
        html! {
            svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                @for group in self.groups.iter().filter(|_| of_each_node) {
                    g class={ "each " (group.role) } { @for line in &group.lines { path d=(path(line)) {} } }
                }
                @for group in &self.groups { path class={ "median " (group.role) } d=(path(&group.median)) {} }
            }
        }
    }

    fn markers(&self, group: &Group) -> Markup {
        html! {
            @for (&run, &value) in &group.median {
                circle class={ "marker " (group.role) } cx=(self.x(run)) cy=(self.y(value)) r="4" {
                    title { "Median of the " (group.role) " nodes: " (signed(value)) }
                }
            }
        }
    }
}

fn key(finding: &Finding, group: &Group) -> Markup {
    html! {
        span {
            svg.key aria-hidden="true" {
                path class={ "median " (group.role) } d="M1 7h34" {}
                circle class={ "marker " (group.role) } cx="18" cy="7" r="4" {}
            }
            (group_name(finding, group.role)) " (" (group_detail(finding, group.role, group.lines.len())) ")"
        }
    }
}

fn line(row: &NodeEvidence) -> Series {
    let before = row.readings.partition_point(|reading| reading.time < row.at) as i32;
    let runs = (-before..0).chain(1..);
    let values = row.readings.iter().map(|reading| reading.change_pct);
    runs.zip(values).filter(|(_, value)| value.is_finite()).collect()
}

fn median(lines: &[Series]) -> Series {
    let mut runs: BTreeMap<i32, Vec<f64>> = BTreeMap::new();
    lines.iter().flatten().for_each(|(&run, &value)| runs.entry(run).or_default().push(value));
    runs.into_iter().map(|(run, values)| (run, Data::new(values).median())).collect()
}

/// A range with round ends that holds the values and zero, and the step of its grid.
fn axis(values: impl Iterator<Item = f64>) -> (Range<f64>, f64) {
    let (low, high) =
        values.fold((0.0_f64, 1.0_f64), |(low, high), it| (low.min(it), high.max(it)));
    let least = (high - low) / 6.0;
    let power = 10_f64.powf(least.log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|multiple| multiple * power);
    let grid = steps.into_iter().find(|&step| step >= least).unwrap_or(10.0 * power);
    ((low / grid - 0.1).floor() * grid..(high / grid + 0.1).ceil() * grid, grid)
}

#[cfg(test)]
mod tests {
    use gpuvitals_model::finding::Reading;
    use jiff::Timestamp;

    use super::*;

    #[test]
    fn nodes_are_lined_up_by_their_own_change() {
        let node = |at, readings: &[(i64, f64)]| {
            let time = |second| Timestamp::from_second(second).unwrap();
            let reading = |&(second, change_pct)| Reading { time: time(second), change_pct };
            line(&NodeEvidence {
                node: String::new(),
                gpu_model: String::new(),
                role: Role::Affected,
                at: time(at),
                before: String::new(),
                after: String::new(),
                change_pct: None,
                readings: readings.iter().map(reading).collect(),
            })
        };
        let early = node(30, &[(10, 0.5), (20, 0.0), (30, 6.0)]);
        let late = node(900, &[(100, 1.0), (900, 8.0), (901, 9.0)]);
        assert_eq!(
            median(&[early, late]),
            Series::from([(-2, 0.5), (-1, 0.5), (1, 7.0), (2, 9.0)])
        );
    }

    #[test]
    fn the_axis_has_round_ends_at_any_scale() {
        assert_eq!(axis([-0.7, 7.3].into_iter()), (-2.0..8.0, 2.0));
        assert_eq!(axis([2400.0].into_iter()), (-500.0..2500.0, 500.0));
    }
}
