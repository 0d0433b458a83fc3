//! The small things that pages share. Each state is told by a word and a shape as well as a colour.

use std::fmt::Display;

use gpuvitals_model::{
    health::{Action, Health},
    text::span,
};
use jiff::Timestamp;
use maud::{Markup, html};

use super::links;

/// How a state looks. The style set has a colour and a shape for each.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub(super) enum Tone {
    Good,
    Unknown,
    Warn,
    Quiet,
    Bad,
    Wait,
    Note,
}

impl From<Health> for Tone {
    fn from(health: Health) -> Self {
        match health {
            Health::Healthy => Self::Good,
            Health::Untested => Self::Unknown,
            Health::Degraded => Self::Warn,
            Health::Silent => Self::Quiet,
            Health::Faulty => Self::Bad,
        }
    }
}

/// It always stands beside words that say the same.
pub(super) fn icon(tone: Tone) -> Markup {
    html! { i class={ "icon " (tone) } {} }
}

pub(super) fn badge(tone: Tone, word: impl Display) -> Markup {
    html! { span class={ "badge " (tone) } { (icon(tone)) (word) } }
}

pub(super) fn health(health: Health) -> Markup {
    badge(health.into(), health)
}

pub(super) fn action(action: Action) -> Markup {
    html! { @if action != Action::None { span.tag.action { (action.to_string().replace('-', " ")) } } }
}

pub(super) fn node(name: &str) -> Markup {
    html! { a.name href=(links::node(name)) { (name) } }
}

/// Sets what is between backticks as code. A full stop after that could end up alone on a line.
pub(super) fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @if is_paired {
            @for (at, part) in text.split('`').enumerate() {
                @if at % 2 == 1 { code.inline { (command(part)) } } @else if part != "." { (part) }
            }
        } @else { (text) }
    }
}

/// It wraps between its words, and not at the dashes of a flag.
pub(super) fn command(line: &str) -> Markup {
    html! { @for (at, word) in line.split(' ').enumerate() { @if at > 0 { " " } span.word { (word) } } }
}

pub(super) fn minute(time: Timestamp) -> Markup {
    html! { time datetime=(format!("{time:.0}")) { (time.strftime("%Y-%m-%d %H:%M UTC")) } }
}

pub(super) fn second(time: Timestamp) -> Markup {
    html! { time datetime=(format!("{time:.0}")) { (time.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

pub(super) fn ago(time: Option<Timestamp>, now: Timestamp) -> Markup {
    html! {
        @if let Some(time) = time {
            time datetime=(format!("{time:.0}")) title=(time.strftime("%Y-%m-%d %H:%M UTC")) {
                (span(now.duration_since(time))) " ago"
            }
        } @else { "never" }
    }
}

/// A term of a description list.
pub(super) fn fact(term: &str, description: impl maud::Render) -> Markup {
    html! { div { dt { (term) } dd { (description) } } }
}

/// On a narrow screen it scrolls sideways, from the keyboard too.
pub(super) fn table(label: &str, columns: &[&str], rows: Markup) -> Markup {
    html! {
        div.scroll role="group" aria-label=(label) tabindex="0" {
            table {
                thead { tr { @for column in columns { th scope="col" { (column) } } } }
                tbody { (rows) }
            }
        }
    }
}

/// A bar of which `part` in `whole` is filled. Words beside it give the figures.
pub(super) fn meter(part: usize, whole: usize) -> Markup {
    let filled =
        if part == 0 { 0.0 } else { (100.0 * part as f64 / whole.max(part) as f64).max(1.0) };
    html! {
        svg.meter aria-hidden="true" { rect width=(format!("{filled:.1}%")) height="100%" {} }
    }
}
