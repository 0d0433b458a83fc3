//! The collector's own page: HTML and SVG made here, which need no script to be read.
//!
//! Text reaches a page only through `maud`, which escapes it, and addresses only through `links`.

mod assets;
mod finding;
mod findings;
mod frame;
pub(crate) mod links;
mod map;
mod node;
mod nodes;
mod outliers;
mod overview;
mod paging;
mod parts;
mod past;
mod plot;
mod rollouts;
mod wording;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, State},
    http::Uri,
    response::{Html, IntoResponse, Response},
    routing::get,
};
use frame::Page;
pub(crate) use frame::sign_in;

use super::{error::HttpError, query::Query};
use crate::{Fleet, Snapshot};

/// What a page is made from.
struct PageContext<'a> {
    fleet: &'a Fleet,
    snapshot: &'a Snapshot,
    query: Query,
}

impl PageContext<'_> {
    /// Advice whose commands reach this collector.
    fn addressed(&self, text: &str) -> String {
        gpuvitals_model::text::with_access(text, &self.fleet.site.flags).into()
    }
}

type PageResult = Result<Page, HttpError>;

pub(super) fn router() -> Router<Arc<Fleet>> {
    let listing = |make: fn(&PageContext<'_>) -> PageResult| {
        get(async move |State(fleet), uri: Uri| serve(fleet, uri, make).await)
    };
    let named = |make: fn(&PageContext<'_>, &str) -> PageResult| {
        get(async move |State(fleet), Path(name): Path<String>, uri: Uri| {
            serve(fleet, uri, move |context| make(context, &name)).await
        })
    };
    Router::new()
        .route("/", listing(overview::page))
        .route("/findings", listing(findings::page))
        .route("/findings/{id}", named(finding::page))
        .route("/rollouts", listing(rollouts::page))
        .route("/outliers", listing(outliers::page))
        .route("/history", listing(past::page))
        .route("/report", listing(past::report))
        .route("/nodes", listing(nodes::page))
        .route("/nodes/{*name}", named(node::page))
        .merge(assets::router())
        .fallback(async |uri: Uri| refuse(&uri, &HttpError::not_found("there is no such page")))
}

async fn serve(
    fleet: Arc<Fleet>,
    uri: Uri,
    make: impl FnOnce(&PageContext<'_>) -> PageResult + Send + 'static,
) -> Response {
    let (query, base) = (Query::of(&uri), links::base(&uri));
    let document = fleet.with(move |fleet| {
        let snapshot = &*fleet.snapshot()?;
        let page = make(&PageContext { fleet, snapshot, query })?;
        Ok::<_, HttpError>(page.document(&base, Some(snapshot)))
    });
    document.await.map_or_else(|error| refuse(&uri, &error), |text| Html(text).into_response())
}

fn refuse(uri: &Uri, error: &HttpError) -> Response {
    let code = error.code;
    (code, Html(Page::refusal(code, &error.message).document(&links::base(uri), None)))
        .into_response()
}
