//! The gRPC services that answer questions about a fleet. A collector serves them over the
//! network, and a command that is given a database calls the same ones within its own process.

mod findings;
mod history;
mod nodes;
mod retest;

use std::sync::Arc;

use gpuvitals_proto::{
    limits,
    v1::{
        findings_service_server::FindingsServiceServer,
        history_service_server::HistoryServiceServer, nodes_service_server::NodesServiceServer,
    },
};
use tonic::{Request, Response, Status, service::Routes};

use crate::{Fleet, Snapshot, security::Caller};

pub fn services(fleet: &Arc<Fleet>) -> Routes {
    Routes::default()
        .add_service(crate::security::admin::service(fleet))
        .add_service(crate::transfer::service(fleet))
        .add_service(FindingsServiceServer::new(findings::Findings(Arc::clone(fleet))))
        .add_service(HistoryServiceServer::new(history::Histories(Arc::clone(fleet))))
        .add_service(NodesServiceServer::new(nodes::Nodes(Arc::clone(fleet))))
}

type Answer<T> = Result<Response<T>, Status>;

async fn read<T: Send + 'static>(
    fleet: &Arc<Fleet>,
    answer: impl FnOnce(&Fleet, &Snapshot) -> Result<T, Status> + Send + 'static,
) -> Answer<T> {
    fleet.with(|fleet| answer(fleet, &*fleet.snapshot()?)).await.map(Response::new)
}

/// Anybody can claim any name, so the token that was shown goes beside it.
fn author<T>(request: &Request<T>, claimed: &str) -> String {
    let claimed = Some(claimed.trim()).filter(|it| !it.is_empty());
    let claimed = format!("{:.100}", claimed.unwrap_or("somebody"));
    match request.extensions().get() {
        Some(Caller::Bearer(hash)) => format!("{claimed}, with token {}", hash.short()),
        _ => claimed,
    }
}

/// Dots that were pasted from an example say nothing.
fn note<'a>(text: &'a str, why: &str) -> Result<&'a str, Status> {
    let limit = limits::TEXT_BYTES;
    if text.len() > limit || text.chars().all(|c| c.is_whitespace() || ".…".contains(c)) {
        return Err(Status::invalid_argument(format!(
            "the note must say why {why}, in at most {limit} bytes"
        )));
    }
    Ok(text.trim())
}
