//! Addresses. All are relative to the page's base, so a proxy may serve it under any path.

use axum::http::Uri;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use crate::web::query::Query;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

pub(super) const OVERVIEW: &str = "./";

/// The way from the page at `uri` to the overview.
pub(super) fn base(uri: &Uri) -> String {
    OVERVIEW.to_owned() + &"../".repeat(uri.path().matches('/').count().saturating_sub(1))
}

pub(super) fn plot(name: &str, case: &str) -> String {
    Query::default().with("name", name).with("case", case).at("nodes") + "#case"
}

pub(super) fn history(nodes: &str) -> String {
    Query::default().with("nodes", nodes).at("history")
}

pub(super) fn report(subject: &str) -> String {
    Query::default().with("subject", subject).at("report")
}

pub(crate) fn node(name: &str) -> String {
    match name {
        // Browsers take these for directions, however they are encoded.
        "." | ".." => nodes("name", name),
        _ => format!("nodes/{}", utf8_percent_encode(name, RESERVED)),
    }
}

pub(crate) fn nodes(filter: &str, value: &str) -> String {
    Query::default().with(filter, value).at("nodes")
}

pub(super) fn running(component: &str, version: &str) -> String {
    nodes("runs", &format!("{component}=={version}"))
}

pub(crate) fn finding(id: &str) -> String {
    format!("findings/{}", utf8_percent_encode(id, RESERVED))
}

pub(super) fn map(component: &str) -> String {
    Query::default().with("map", component).at(OVERVIEW) + "#map"
}

pub(super) fn json(link: &str) -> String {
    format!("api/v1/{link}")
}
