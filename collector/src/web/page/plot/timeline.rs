//! A node's versions over time, with its events below them.

use std::{collections::BTreeMap, ops::Range};

use gpuvitals_model::node::{NodeHistory, VersionChange};
use jiff::Timestamp;
use maud::{Markup, html};

use super::Percent;

/// The share of the time shown that comes before the first change or event.
const LEAD_IN: f64 = 0.2;

pub(in crate::web::page) fn timeline(history: &NodeHistory, now: Timestamp) -> Markup {
    let changes = history.changes.iter().map(|change| change.time);
    let times = changes.chain(history.events.iter().map(|event| event.time));
    let (first, last) = times.fold((now, now), |(first, last), it| (first.min(it), last.max(it)));
    let length = last.duration_since(first).as_secs_f64().max(60.0) / (1.0 - LEAD_IN);
    let shown = seconds(last) - length..seconds(last);

    let mut lanes: BTreeMap<_, Vec<&VersionChange>> = BTreeMap::new();
    for change in &history.changes {
        lanes.entry((&change.stack, &change.component)).or_default().push(change);
    }
    html! {
        div.timeline role="img" aria-label="The history's upgrades and Xids, along a line of time" {
            @for ((stack, component), changes) in lanes {
                span { (component) @if let Some(stack) = stack { " " span.soft { (stack) } } }
                svg { (lane(&changes, &shown)) }
            }
            @if !history.events.is_empty() {
                span { "events" }
                svg.events {
                    @for event in &history.events {
                        svg x=(Percent::of(seconds(event.time), &shown)) {
                            path d="M0 5l7 14h-14z" {
                                title { (event.title()) ", " (event.time.strftime("%Y-%m-%d %H:%M UTC")) }
                            }
                        }
                    }
                }
            }
            span {}
            svg.axis {
                line x1=(Percent::of(seconds(first), &shown)) x2=(Percent::of(seconds(first), &shown)) y2="5" {}
                text x=(Percent::of(seconds(first), &shown)) y="18" text-anchor="middle" { (first.strftime("%b %-d %H:%M")) }
                line x1="100%" x2="100%" y2="5" {}
                text x="100%" y="18" text-anchor="end" { (last.strftime("%b %-d %H:%M UTC")) }
            }
        }
    }
}

/// Each version is a box that cuts off a label too long for it.
fn lane(changes: &[&VersionChange], shown: &Range<f64>) -> Markup {
    let first = changes.first().map(|change| (Percent(0.0), &change.from));
    let later = changes.iter().map(|it| (Percent::of(seconds(it.time), shown), &it.to));
    let starts = Vec::from_iter(first.into_iter().chain(later));
    html! {
        @for (at, (start, version)) in starts.iter().enumerate() {
            @let next = starts.get(at + 1).map(|(start, _)| start.0);
            // The version of now shows even when it is seconds old.
            @let start = start.0.min(99.0);
            svg.span.current[next.is_none()] x=(Percent(start)) width=(Percent((next.unwrap_or(100.0) - start).max(0.0))) {
                rect width="100%" height="100%" { title { (version) } }
                text x="8" y="16" { (version) }
            }
        }
    }
}

fn seconds(time: Timestamp) -> f64 {
    time.as_second() as f64
}
