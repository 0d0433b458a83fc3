//! Takes records from agents. A record is acknowledged only once it is on disk and in the view.

mod call_limit;
mod messages;
mod quota;
mod session;
mod writer;

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Instant,
};

use call_limit::{CallLimit, ReportBody};
use gpuvitals_model::text::printable;
use gpuvitals_proto::{
    Invalid, limits, required,
    v1::{
        ReportRequest, ReportResponse, SubmitRequest, SubmitResponse,
        ingest_service_server::{IngestService, IngestServiceServer},
    },
};
use quota::Quotas;
use session::Session;
use tokio::sync::mpsc;
use tokio_stream::{StreamExt, wrappers::ReceiverStream};
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status, Streaming, codegen::BoxStream};
pub(crate) use writer::{WriteError, Writer};

use crate::{Fleet, FleetError, security::Caller, store::FleetKind};

/// Records that all agents together are invited to have in flight.
const SHARED_WINDOW: usize = 4096;
const LARGEST_WINDOW: usize = 32;

#[derive(Clone)]
pub(crate) struct Ingest {
    fleet: Arc<Fleet>,
    writer: Writer,
    quotas: Arc<Quotas>,
    stop: CancellationToken,
    sessions: Arc<AtomicUsize>,
}

impl Ingest {
    pub(crate) fn service(
        fleet: Arc<Fleet>,
        writer: Writer,
        stop: CancellationToken,
    ) -> CallLimit<IngestServiceServer<Self>> {
        let quotas = Arc::new(Quotas::new(Arc::clone(&fleet)));
        let ingest = Self { fleet, writer, quotas, stop, sessions: Arc::default() };
        CallLimit::before(
            IngestServiceServer::new(ingest).max_decoding_message_size(limits::MESSAGE_BYTES),
        )
    }

    async fn admit(&self, kind: FleetKind) -> Result<(), FleetError> {
        if self.fleet.admission.has_admitted(kind) {
            return Ok(());
        }
        self.fleet.with(move |fleet| fleet.admit(kind)).await
    }

    /// A node's limits and its newest record are known only while it is in memory.
    async fn wake(&self, node: &str) -> Result<(), FleetError> {
        if self.fleet.replica.holds(node) || !self.fleet.replica.knows(node) {
            return Ok(());
        }
        let node = node.to_owned();
        self.fleet.with(move |fleet| Ok(fleet.replica.wake(&node)?)).await
    }

    /// For a record that will never be accepted. An unreadable one may be of no known node.
    fn note_refusal(&self, node: Option<&str>, reason: &Invalid) {
        self.fleet.counters.count_refused();
        tracing::warn!(node, "refused a record: {}", printable(&reason.to_string()));
    }
}

#[tonic::async_trait]
impl IngestService for Ingest {
    type ReportStream = BoxStream<ReportResponse>;

    async fn report(
        &self,
        request: Request<Streaming<ReportRequest>>,
    ) -> Result<Response<Self::ReportStream>, Status> {
        let caller = Caller::of(&request)?;
        let body = required("stream", request.extensions().get::<ReportBody>().cloned())?;
        let up = required("stream", body.messages())?;
        let (down, responses) = mpsc::channel(4);
        let ingest = self.clone();
        tokio::spawn(async move {
            let sessions = ingest.sessions.fetch_add(1, Ordering::Relaxed) + 1;
            let window = (SHARED_WINDOW / sessions).clamp(1, LARGEST_WINDOW);
            let ended = Session::serve(&ingest, &caller, up, &down, window).await;
            drop(body);
            ingest.sessions.fetch_sub(1, Ordering::Relaxed);
            if let Err(status) = ended {
                tracing::debug!("an agent's stream ended: {}", status.message());
                down.send(Box::new(Err(status))).await.ok();
            }
        });
        Ok(Response::new(Box::pin(ReceiverStream::new(responses).map(|boxed| *boxed))))
    }

    async fn submit(
        &self,
        request: Request<SubmitRequest>,
    ) -> Result<Response<SubmitResponse>, Status> {
        let caller = Caller::of(&request)?;
        let packed = required("record", request.into_inner().record)?;
        let bytes = packed.record.len();
        let charge = |node: &str| self.quotas.charge(node, bytes, Instant::now());
        // Before any work, so that records that are refused cost their sender too.
        caller.node().map(charge).transpose()?;
        let checked = self.writer.check(packed).await;
        let checked = checked.inspect_err(|reason| self.note_refusal(caller.node(), reason))?;
        let record = checked.record();
        caller.may_write_as(&record.node)?;
        self.admit(record.origin.into()).await?;
        if caller.node().is_none() {
            charge(&record.node)?;
        }
        self.wake(&record.node).await?;
        self.quotas.admit(record).inspect_err(|why| self.note_refusal(Some(&record.node), why))?;
        self.writer.store(checked).wait().await?;
        Ok(Response::new(SubmitResponse {}))
    }
}
