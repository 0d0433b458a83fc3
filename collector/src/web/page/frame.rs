//! What is around every page: the navigation, and the notices that say what kind of data it is.

use axum::http::StatusCode;
use gpuvitals_model::text::printable;
use maud::{DOCTYPE, Markup, html};

use super::{
    assets::{ICON, SCRIPT, STYLE},
    links,
    parts::{self, prose},
};
use crate::Snapshot;

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub(super) enum Section {
    Overview,
    Findings,
    Rollouts,
    Nodes,
    Outliers,
}

const SECTIONS: [(Section, &str); 5] = [
    (Section::Overview, links::OVERVIEW),
    (Section::Findings, "findings"),
    (Section::Rollouts, "rollouts"),
    (Section::Nodes, "nodes"),
    (Section::Outliers, "outliers"),
];

/// How much of what a page shows is simulated.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Simulated {
    Nothing,
    Part,
    All,
}

impl Simulated {
    pub(super) fn among(things: impl IntoIterator<Item = bool>) -> Self {
        let each = things.into_iter().map(|is| if is { Self::All } else { Self::Nothing });
        each.reduce(|a, b| if a == b { a } else { Self::Part }).unwrap_or(Self::Nothing)
    }

    /// For one thing among others. When all are simulated, the page's notice is enough.
    pub(super) fn tag(self, is_simulated: bool) -> Markup {
        html! { @if self == Self::Part && is_simulated { " " span.tag.simulated { "simulated" } } }
    }
}

pub(super) struct Page {
    pub(super) section: Option<Section>,
    pub(super) title: String,
    pub(super) simulated: Simulated,
    /// The address of the same data, below `api/v1/`.
    pub(super) json: Option<String>,
    pub(super) body: Markup,
}

impl Page {
    pub(super) fn refusal(code: StatusCode, message: &str) -> Self {
        let title = code.canonical_reason().unwrap_or_default().to_owned();
        let body = html! {
            section.card.empty {
                h1 { (title) }
                p.sentence { (prose(message)) "." }
                p { a href=(links::OVERVIEW) { "Back to the overview" } }
            }
        };
        Self { section: None, title, simulated: Simulated::Nothing, json: None, body }
    }

    /// The markup has no control characters of its own, so one pass over it spells out all those
    /// that came from nodes.
    pub(super) fn document(&self, base: &str, snapshot: Option<&Snapshot>) -> String {
        let document = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    base href=(base);
                    title { (self.title) " · gpuvitals" }
                    link rel="icon" href=(ICON.link());
                    link rel="stylesheet" href=(STYLE.link());
                    script defer src=(SCRIPT.link()) {}
                }
                body {
                    (self.header())
                    div #stale role="alert" {}
                    main {
                        (self.notices(snapshot))
                        (self.body)
                    }
                    footer {
                        span #as-of {
                            @if let Some(snapshot) = snapshot { "As of " (parts::second(snapshot.now())) }
                        }
                        button #pause type="button" hidden { "Pause updates" }
                        @if let Some(json) = &self.json { a href=(links::json(json)) { "JSON" } }
                        span { "gpuvitals " (env!("CARGO_PKG_VERSION")) }
                    }
                }
            }
        };
        printable(&document.into_string()).into_owned()
    }

    fn header(&self) -> Markup {
        html! {
            header.top {
                a.brand href=(links::OVERVIEW) { img src=(ICON.link()) alt=""; "gpuvitals" }
                nav aria-label="Sections" {
                    @for (section, link) in SECTIONS {
                        a href=(link) aria-current=[(self.section == Some(section)).then_some("page")] {
                            (section)
                        }
                    }
                }
                form role="search" action="nodes" {
                    input type="search" name="q" placeholder="Node, version, model…"
                        aria-label="Find a node, rack, GPU, version or finding" aria-keyshortcuts="/";
                }
            }
        }
    }

    fn notices(&self, snapshot: Option<&Snapshot>) -> Markup {
        html! {
            div.notices {
                @match self.simulated {
                    Simulated::Nothing => {}
                    Simulated::Part => p { b { "Partly simulated." } " What is made up is labelled so." }
                    Simulated::All => p { b { "Simulated." } " These nodes, and what happens to them, are made up." }
                }
                @if let Some(history) = snapshot.filter(|snapshot| snapshot.is_history()) {
                    p {
                        b { "Imported history." } " This is how things stood at its newest row, "
                        (parts::minute(history.now())) ". Ages count back from then."
                    }
                }
            }
        }
    }
}

/// For a browser that has been turned away, and so cannot fetch the style set either.
pub(crate) fn sign_in(reason: &str) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            meta charset="utf-8";
            meta name="viewport" content="width=device-width, initial-scale=1";
            meta name="color-scheme" content="light dark";
            title { "Sign in · gpuvitals" }
            h1 { "Sign in to gpuvitals" }
            p { "The collector refused this request: " (prose(reason)) "." }
            p {
                "Open this page over HTTPS. When the browser asks, give any name, and a "
                code { "read" } " token as the password."
            }
        }
    };
    page.into_string()
}
