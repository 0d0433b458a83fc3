//! One agent's stream: records up, acknowledgements and requests for runs down.

use std::{
    collections::{HashMap, VecDeque},
    future,
    time::{Duration, Instant},
};

use gpuvitals_model::{CLOCK_TOLERANCE, Origin};
use gpuvitals_proto::{
    Invalid,
    v1::{
        Ack, Hello, PackedRecord, Refusal, ReportResponse, RunReply, RunRequest, Welcome,
        report_request::Up, report_response::Down,
    },
};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};
use tonic::Status;

use super::{
    Ingest,
    messages::MessageReader,
    writer::{CheckedRecord, PendingCommit},
};
use crate::{FleetError, agents::PendingRequest, security::Caller, store::FleetKind};

const HELLO_WITHIN: Duration = Duration::from_secs(30);
const HEARTBEAT_SECONDS: u32 = 30;
/// Requests that one agent may leave unanswered.
const OPEN_REQUESTS: usize = 16;

/// Boxed, since a channel keeps room for 64 items or more whatever its bound.
type Downlink = mpsc::Sender<Box<Result<ReportResponse, Status>>>;

pub(super) struct Session<'a> {
    ingest: &'a Ingest,
    down: &'a Downlink,
    hello: Hello,
    /// The time that the agent was told, and when.
    welcomed: (Timestamp, Instant),
    /// Records on their way to the disk, oldest first.
    in_flight: VecDeque<(Vec<u8>, PendingCommit)>,
    asked: HashMap<u64, OpenRequest>,
    last_ask: u64,
}

struct OpenRequest {
    reply: oneshot::Sender<RunReply>,
    /// Why a record was refused while it waited.
    refusal: Option<String>,
    is_full: bool,
}

impl OpenRequest {
    /// The agent counts the runs that it made, and only those that were stored are of use.
    fn answer(self, mut reply: RunReply) {
        if !self.is_full && !reply.kept_to_scope {
            let why = "its agent is too old to run chosen stacks or tests; upgrade it";
            (reply.runs, reply.obstacle) = (0, Some(why.into()));
        }
        if let Some(reason) = self.refusal {
            (reply.runs, reply.obstacle) = (0, Some(format!("its record was refused: {reason}")));
        }
        self.reply.send(reply).ok();
    }
}

impl<'a> Session<'a> {
    pub(super) async fn serve(
        ingest: &'a Ingest,
        caller: &Caller,
        mut up: MessageReader,
        down: &'a Downlink,
        window: usize,
    ) -> Result<(), Status> {
        let first = timeout(HELLO_WITHIN, up.next()).await.unwrap_or(Ok(None))?;
        let Some(Up::Hello(hello)) = first.and_then(|message| message.up) else {
            return Err(Status::invalid_argument("the stream must start with a hello"));
        };
        let hello = hello.checked()?;
        caller.may_write_as(&hello.node)?;
        ingest.fleet.lease.check().map_err(FleetError::from)?;
        ingest.wake(&hello.node).await?;
        ingest.quotas.recount(&hello.node);
        ingest.admit(if hello.simulated { FleetKind::Simulated } else { FleetKind::Real }).await?;
        let mut asks = (!hello.one_off).then(|| {
            ingest.fleet.replica.introduce(&hello.node);
            ingest.fleet.agents.connect(&hello.node, Timestamp::now())
        });
        let (in_flight, asked) = Default::default();
        let welcomed = (Timestamp::now(), Instant::now());
        let mut session = Self { ingest, down, hello, welcomed, in_flight, asked, last_ask: 0 };
        let welcome = Welcome {
            heartbeat_seconds: HEARTBEAT_SECONDS,
            window: window as u32,
            time: Some(welcomed.0.into()),
            newest_record: ingest.fleet.replica.newest_record(&session.hello.node).map(Into::into),
        };
        session.send(Down::Welcome(welcome)).await?;

        loop {
            tokio::select! {
                biased;
                () = ingest.stop.cancelled() => {
                    session.acknowledge_all().await?;
                    return Err(Status::unavailable("the collector is shutting down"));
                }
                stored = oldest(&mut session.in_flight) => session.send(stored?).await?,
                Some(ask) = next_ask(&mut asks), if session.asked.len() < OPEN_REQUESTS => {
                    session.pass_on(ask).await?;
                }
                message = up.next(), if session.in_flight.len() < window => match message? {
                    Some(message) => session.receive(message.up).await?,
                    None => return session.acknowledge_all().await,
                },
            }
        }
    }

    async fn receive(&mut self, message: Option<Up>) -> Result<(), Status> {
        if !self.hello.one_off {
            let heartbeat =
                if let Some(Up::Heartbeat(beat)) = &message { Some(beat) } else { None };
            self.ingest.fleet.agents.hear(&self.hello.node, Timestamp::now(), heartbeat);
            self.ingest.fleet.lease.check_within_grace().map_err(FleetError::from)?;
        }
        match message {
            Some(Up::Record(packed)) => self.take(packed).await,
            Some(Up::RunReply(reply)) => {
                // Whoever asked may look for the runs as soon as they hear.
                self.acknowledge_all().await?;
                if let Some(requester) = self.asked.remove(&reply.id) {
                    requester.answer(reply);
                }
                Ok(())
            }
            Some(Up::Hello(_)) => Err(Status::invalid_argument("a stream has only one hello")),
            Some(Up::Heartbeat(_)) if self.clock_has_jumped() => {
                self.acknowledge_all().await?;
                Err(Status::unavailable("its clock has been set; connect again to learn the time"))
            }
            Some(Up::Heartbeat(_)) | None => Ok(()),
        }
    }

    /// An agent dates its records and renews its certificate by the time that it was told.
    fn clock_has_jumped(&self) -> bool {
        let (told, at) = self.welcomed;
        Timestamp::now().duration_since(told + at.elapsed()).abs() > CLOCK_TOLERANCE
    }

    async fn take(&mut self, packed: PackedRecord) -> Result<(), Status> {
        let charged =
            self.ingest.quotas.charge(&self.hello.node, packed.record.len(), Instant::now());
        if charged.is_err() {
            self.acknowledge_all().await?;
            return charged;
        }
        let id = packed.id.clone();
        match self.ingest.writer.check(packed).await.and_then(|checked| self.own(checked)) {
            Ok(checked) => self.in_flight.push_back((id, self.ingest.writer.store(checked))),
            Err(reason) => {
                self.ingest.note_refusal(Some(&self.hello.node), &reason);
                let reason = reason.to_string();
                self.asked
                    .values_mut()
                    .for_each(|requester| requester.refusal = Some(reason.clone()));
                self.send(Down::Refusal(Refusal { id, reason })).await?;
            }
        }
        Ok(())
    }

    /// A stream speaks only for the node, and the kind of node, that it introduced, and within
    /// that node's limits.
    fn own(&self, checked: CheckedRecord) -> Result<CheckedRecord, Invalid> {
        let (record, hello) = (checked.record(), &self.hello);
        if record.node != hello.node {
            let (of, from) = (&record.node, &hello.node);
            return Err(Invalid::new(format!(
                "the record is of node {of:?}, but {from:?} sent it"
            )));
        }
        if (record.origin == Origin::Simulated) != hello.simulated {
            return Err(Invalid::new("a stream cannot mix simulated and real records"));
        }
        self.ingest.quotas.admit(record)?;
        Ok(checked)
    }

    async fn pass_on(
        &mut self,
        PendingRequest { request, reply }: PendingRequest,
    ) -> Result<(), Status> {
        self.last_ask += 1;
        self.asked.insert(
            self.last_ask,
            OpenRequest { reply, refusal: None, is_full: request.is_full() },
        );
        self.send(Down::RunRequest(RunRequest::new(self.last_ask, &request))).await
    }

    async fn acknowledge_all(&mut self) -> Result<(), Status> {
        while !self.in_flight.is_empty() {
            let ack = oldest(&mut self.in_flight).await?;
            self.send(ack).await?;
        }
        Ok(())
    }

    async fn send(&self, message: Down) -> Result<(), Status> {
        self.down
            .send(Box::new(Ok(message.into())))
            .await
            .map_err(|_| Status::cancelled("the agent has gone"))
    }
}

/// The acknowledgement of the oldest record, once it is stored. Safe to cancel.
async fn oldest(in_flight: &mut VecDeque<(Vec<u8>, PendingCommit)>) -> Result<Down, Status> {
    let Some((_, stored)) = in_flight.front_mut() else { return future::pending().await };
    stored.wait().await?;
    Ok(Down::Ack(Ack { ids: in_flight.pop_front().into_iter().map(|(id, _)| id).collect() }))
}

async fn next_ask(
    asks: &mut Option<mpsc::Receiver<Box<PendingRequest>>>,
) -> Option<PendingRequest> {
    asks.as_mut()?.recv().await.map(|ask| *ask)
}
