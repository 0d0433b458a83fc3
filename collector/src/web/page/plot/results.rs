//! One case on one node over time: a line for each GPU and stack, its peers, and its upgrades.

use std::{collections::BTreeMap, ops::Range};

use gpuvitals_model::{
    Status,
    history::{Event, Point, Topic},
    text,
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::Percent;

const GRID_LINES: u8 = 4;
/// Beyond this many, upgrades are named only under the pointer.
const LABELS: usize = 3;

/// `points` are oldest first.
pub(in crate::web::page) fn results(points: &[Point], events: &[Event]) -> Markup {
    let (Some(first), Some(last)) = (points.first(), points.last()) else { return html! {} };
    let margin = (last.time.duration_since(first.time).as_secs_f64() / 50.0).max(1.0);
    let times = seconds(first.time) - margin..seconds(last.time) + margin;
    let own = |it: &Point| it.value().filter(|value| !it.shared && value.is_finite());
    let values = range(points.iter().flat_map(|it| own(it).into_iter().chain(it.peers)));
    let x = |time| Percent::of(seconds(time), &times);
    let y = |value| Percent(100.0 - Percent::of(value, &values).0);

    let (mut gpus, mut peers) = (BTreeMap::<_, String>::new(), BTreeMap::<_, String>::new());
    for point in points {
        let extend = |path: &mut String, value: f64| {
            let place = format!("{:.2} {:.2}", x(point.time).0, y(value).0);
            *path += &if path.is_empty() { format!("M{place}h0") } else { format!("L{place}") };
        };
        own(point).inspect(|&it| extend(gpus.entry((&point.stack, &point.gpu)).or_default(), it));
        point.peers.inspect(|&it| extend(peers.entry(&point.stack).or_default(), it));
    }
    let is_throughput = points.iter().any(|it| it.throughput.is_some());
    let spell = |value: f64| {
        if is_throughput {
            format!("{value:.4}").chars().take(7).collect()
        } else {
            text::seconds(value)
        }
    };
    let measure =
        if is_throughput { "Throughput, higher is better" } else { "Time, lower is better" };
    let upgrades =
        events.iter().filter(|it| it.kind == Topic::Upgrade && times.contains(&seconds(it.time)));
    let upgrades = Vec::from_iter(upgrades);
    let mut failed =
        Vec::from_iter(points.iter().filter(|it| it.status == Status::Fail).map(|it| it.time));
    failed.dedup();
    html! {
        figure #plot {
            figcaption { (measure) ", for " code { (first.case) } }
            div.plot.results {
                svg role="img" aria-label={ (measure) ". The JSON has each result." } {
                    @for line in (0..=GRID_LINES).filter(|_| !gpus.is_empty()) {
                        @let value = values.start + (values.end - values.start) * f64::from(line) / f64::from(GRID_LINES);
                        line.grid x2="100%" y1=(y(value)) y2=(y(value)) {}
                        text x="-8" y=(y(value)) dy="4" text-anchor="end" { (spell(value)) }
                    }
                    @for (at, upgrade) in upgrades.iter().enumerate() {
                        @let place = x(upgrade.time);
                        line.turn x1=(place) x2=(place) y2="100%" { title { (upgrade.message) } }
                        @if upgrades.len() <= LABELS {
                            text.strong x=(place) y="-8" text-anchor="middle" { (at + 1) }
                        }
                    }
                    svg viewBox="0 0 100 100" preserveAspectRatio="none" {
                        @for path in peers.values() { path.median.control d=(path) {} }
                        @for ((stack, gpu), path) in &gpus {
                            path.median.own d=(path) { title { (gpu.as_deref().unwrap_or_default()) " " (stack) } }
                        }
                    }
                    @for &time in &failed { circle.marker.affected cx=(x(time)) cy="100%" r="3.5" {} }
                    text y="100%" dy="22" { (first.time.strftime("%b %-d %H:%M")) }
                    text x="100%" y="100%" dy="22" text-anchor="end" { (last.time.strftime("%b %-d %H:%M UTC")) }
                }
            }
            div.legend {
                span { svg.key { path.median.own d="M2 7h32" {} } "Each GPU" }
                @if !peers.is_empty() { span { svg.key { path.median.control d="M2 7h32" {} } "Its peers" } }
                @if !failed.is_empty() { span { svg.key { circle.marker.affected cx="18" cy="7" r="3.5" {} } "Failed" } }
                @if upgrades.len() > LABELS { span.soft { "Upright lines are upgrades." } } @else {
                    @for (at, upgrade) in upgrades.iter().enumerate() { span { b { (at + 1) } (upgrade.message) } }
                }
            }
        }
    }
}

/// At least a tenth of their size, so that noise does not look like a change.
fn range(values: impl Iterator<Item = f64>) -> Range<f64> {
    let (low, high) =
        values.fold((f64::MAX, f64::MIN_POSITIVE), |(low, high), it| (low.min(it), high.max(it)));
    let low = low.min(high);
    let margin = ((high - low) / 10.0).max((high / 10.0 - (high - low)) / 2.0);
    (low - margin).max(0.0)..high + margin
}

fn seconds(time: Timestamp) -> f64 {
    time.as_millisecond() as f64 / 1000.0
}
