//! The fleet as JSON. Every answer has `as_of`, and every refusal of ours has `error`.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, State},
    http::{Uri, header},
    response::{IntoResponse, Response},
    routing::get,
};
use gpuvitals_model::rollout::GateQuery;
use gpuvitals_proto::v1::AskGateRequest;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::{
    error::HttpError,
    query::{self, Query},
    selection,
    summary::Summary,
};
use crate::{Fleet, Snapshot};

type Json = Result<String, HttpError>;

pub(super) fn router() -> Router<Arc<Fleet>> {
    // A misspelt filter must not list everything, nor a misspelt demand turn into a "go".
    let listing = |list: fn(&Fleet, &Snapshot, &Query) -> Json, known: &[&'static str]| {
        let known = known.to_vec();
        get(async move |State(fleet), uri: Uri| {
            let query = Query::of(&uri);
            answer(fleet, move |fleet, snapshot| {
                query.only(&known).and_then(|()| list(fleet, snapshot, &query))
            })
            .await
        })
    };
    let named = |one: fn(&Fleet, &Snapshot, &str) -> Json| {
        get(async move |State(fleet), Path(name): Path<String>| {
            answer(fleet, move |fleet, snapshot| one(fleet, snapshot, &name)).await
        })
    };
    Router::new()
        .route("/v1/summary", listing(summary, &[]))
        .route("/v1/findings", listing(findings, &["component", "gpu_model", "since"]))
        .route("/v1/findings/{id}", named(finding))
        .route("/v1/upgrades", listing(upgrades, &[]))
        .route(
            "/v1/gate",
            listing(
                gate,
                &["component", "version", "gpu_model", "tolerance", "min_nodes", "nodes"],
            ),
        )
        .route("/v1/history", listing(history, &["nodes", "case", "since", "until"]))
        .route("/v1/outliers", listing(outliers, &["gpu_model", "case"]))
        .route("/v1/report", listing(report, &["subject"]))
        .route("/v1/nodes", listing(nodes, &[&selection::FILTERS[..], &["name"]].concat()))
        .route("/v1/nodes/{*name}", named(node))
        .route("/v1/versions", listing(versions, &[]))
        .fallback(async || respond(Err(HttpError::not_found("there is nothing at this path"))))
}

fn summary(fleet: &Fleet, snapshot: &Snapshot, _: &Query) -> Json {
    let (nodes, analysis) = (Vec::from_iter(fleet.nodes(snapshot)), &snapshot.analysis);
    let mut summary = json!(Summary::of(&nodes, analysis.findings(), analysis.rollouts()));
    summary["imported"] = snapshot.is_history().into();
    dated(snapshot, summary)
}

fn findings(_: &Fleet, snapshot: &Snapshot, query: &Query) -> Json {
    let (filter, analysis) = (query.finding_filter()?, &snapshot.analysis);
    let advisories = analysis.advisories().iter().filter(|it| filter.admits_advisory(it));
    let advisories = Vec::from_iter(advisories);
    let mut answer = json!({ "findings": analysis.list(&filter), "advisories": advisories });
    if let Some(warning) = snapshot.unknown_in(&filter) {
        answer["warning"] = warning.into();
    }
    dated(snapshot, answer)
}

fn finding(fleet: &Fleet, snapshot: &Snapshot, id: &str) -> Json {
    let finding = fleet.with_readings(snapshot, query::finding(snapshot, id)?);
    dated(snapshot, json!({ "findings": [finding] }))
}

fn upgrades(_: &Fleet, snapshot: &Snapshot, _: &Query) -> Json {
    dated(snapshot, json!({ "upgrades": snapshot.analysis.rollouts() }))
}

fn gate(_: &Fleet, snapshot: &Snapshot, query: &Query) -> Json {
    let question = GateQuery::try_from(AskGateRequest {
        component: query.get("component").unwrap_or_default().into(),
        version: query.get("version").unwrap_or_default().into(),
        gpu_model: query.get("gpu_model").map(String::from),
        tolerance_pct: query.parse("tolerance", "a percentage, as in 2.5")?,
        min_nodes: query.parse("min_nodes", "a whole number")?,
        nodes: query.get("nodes").map(String::from),
    })
    .map_err(HttpError::bad_request)?;
    dated(snapshot, snapshot.analysis.gate(&question))
}

fn nodes(fleet: &Fleet, snapshot: &Snapshot, query: &Query) -> Json {
    #[derive(Serialize)]
    struct Nodes<T> {
        nodes: Vec<T>,
    }
    if let Some(name) = query.get("name") {
        return node(fleet, snapshot, name);
    }
    dated(snapshot, Nodes { nodes: selection::nodes(fleet, snapshot, query)? })
}

fn history(fleet: &Fleet, snapshot: &Snapshot, query: &Query) -> Json {
    dated(snapshot, fleet.history(snapshot, &query.history()?)?)
}

fn outliers(fleet: &Fleet, snapshot: &Snapshot, query: &Query) -> Json {
    let gpus = fleet.outliers(snapshot, &query.outliers())?;
    dated(snapshot, std::collections::BTreeMap::from([("gpus", &*gpus)]))
}

fn report(fleet: &Fleet, snapshot: &Snapshot, query: &Query) -> Json {
    dated(
        snapshot,
        json!({ "markdown": fleet.report(snapshot, query.get("subject").unwrap_or_default())? }),
    )
}

fn node(fleet: &Fleet, snapshot: &Snapshot, name: &str) -> Json {
    let (node, history) = query::node(fleet, snapshot, name)?;
    dated(snapshot, json!({ "nodes": [node], "history": history }))
}

fn versions(fleet: &Fleet, snapshot: &Snapshot, _: &Query) -> Json {
    dated(snapshot, json!({ "versions": selection::versions(fleet, snapshot) }))
}

fn dated(snapshot: &Snapshot, fields: impl Serialize) -> Json {
    #[derive(Serialize)]
    struct Dated<T> {
        as_of: Timestamp,
        #[serde(flatten)]
        fields: T,
    }
    let text = serde_json::to_string(&Dated { as_of: snapshot.now(), fields });
    text.map_err(HttpError::unavailable)
}

async fn answer(
    fleet: Arc<Fleet>,
    ask: impl FnOnce(&Fleet, &Snapshot) -> Json + Send + 'static,
) -> Response {
    respond(fleet.with(|fleet| ask(fleet, &*fleet.snapshot()?)).await)
}

fn respond(json: Json) -> Response {
    let json = json.map_err(|it| (it.code, json!({ "error": it.message }).to_string()));
    ([(header::CONTENT_TYPE, "application/json")], json).into_response()
}
