//! One stream to the collector. Whatever has no answer when it ends is still in the spool.

use std::{future, time::Duration};

use gpuvitals_client::explain;
use gpuvitals_model::{
    RecordId,
    text::{printable, span},
};
use gpuvitals_proto::v1::{
    Heartbeat, Hello, ReportRequest, ReportResponse, RunReply, RunRequest, Welcome,
    ingest_service_client::IngestServiceClient, report_request::Up, report_response::Down,
};
use jiff::Timestamp;
use tokio::{
    sync::{mpsc, oneshot},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::{Streaming, transport::Channel};

use super::{Request, TesterLink, Undelivered, Uplink};
use crate::{
    outbox::Outbox,
    schedule::Answer,
    spool::{CLOCK_TOLERANCE, Spool},
};

const WELCOME_WITHIN: Duration = Duration::from_secs(15);
/// A collector may be slow. One that answers pings and no record for this long is stuck.
const ANSWER_WITHIN: Duration = Duration::from_secs(300);
/// Whatever the collector offers: records in flight are held in memory.
const LARGEST_WINDOW: u32 = 8;
const REREAD_AFTER: Duration = Duration::from_secs(5);
const MOST_RUNS: u32 = 100;

/// The window bounds what waits in it.
type Upstream = mpsc::UnboundedSender<ReportRequest>;

pub(super) struct Session<'a> {
    uplink: &'a Uplink,
    /// None when the session only delivers what there is, and ends.
    line: Option<&'a TesterLink>,
    pub(super) channel: Channel,
    up: Upstream,
    down: Streaming<ReportResponse>,
    welcome: Welcome,
    in_flight: Vec<RecordId>,
    answer_by: Instant,
    /// The replies to requests whose runs are being made, each with how many records the spool
    /// had dropped before them.
    working: JoinSet<(RunReply, u64)>,
    refusal: Option<String>,
    /// Why some spooled records were passed over.
    unread: Option<String>,
}

impl<'a> Session<'a> {
    pub(super) async fn open(
        uplink: &'a Uplink,
        line: Option<&'a TesterLink>,
    ) -> Result<Self, Undelivered> {
        let (url, sender) = (&uplink.identity.url, uplink.outbox.sender.clone());
        let (up, requests) = mpsc::unbounded_channel();
        let hello = Hello {
            node: sender.node,
            rack: sender.rack,
            agent_version: env!("CARGO_PKG_VERSION").into(),
            simulated: false,
            one_off: line.is_none(),
        };
        send(&up, Up::Hello(hello));
        let channel = uplink.identity.connect().await?;
        let greeting = async {
            let call = UnboundedReceiverStream::new(requests);
            let mut down =
                IngestServiceClient::new(channel.clone()).report(call).await?.into_inner();
            Ok((down.message().await?.and_then(|first| first.down), down))
        };
        match timeout(WELCOME_WITHIN, greeting).await {
            Ok(Ok((Some(Down::Welcome(welcome)), down))) => {
                compare_clocks(&welcome, &uplink.outbox);
                let (in_flight, working, refusal, unread) = Default::default();
                let answer_by = Instant::now();
                Ok(Self {
                    uplink,
                    line,
                    channel,
                    up,
                    down,
                    welcome,
                    in_flight,
                    answer_by,
                    working,
                    refusal,
                    unread,
                })
            }
            Ok(Err(status)) => Err(uplink.identity.failure(&status)),
            _ => Err(Undelivered(format!(
                "the server at {url} does not answer as a collector; check that this is its gRPC port"
            ))),
        }
    }

    /// When the session began.
    pub(super) fn collector_time(&self) -> Timestamp {
        self.welcome.time.and_then(|time| time.try_into().ok()).unwrap_or_else(Timestamp::now)
    }

    pub(super) async fn run(mut self) -> Result<(), Undelivered> {
        let period = Duration::from_secs(self.welcome.heartbeat_seconds.max(1).into());
        tokio::select! {
            // Apart from the records, so that a stuck disk does not make the node look silent.
            () = beat(self.up.clone(), period, &self.uplink.outbox, self.line) => Ok(()),
            ended = self.exchange() => ended,
        }
    }

    async fn exchange(&mut self) -> Result<(), Undelivered> {
        let url = &self.uplink.identity.url;
        let mut counts = self.uplink.outbox.counts();
        let mut replies = Vec::new();
        self.uplink.outbox.correct_dates().await;
        loop {
            if self.send_spooled().await {
                // A reply must follow the records of its runs.
                replies.drain(..).for_each(|(reply, dropped)| self.reply(reply, dropped));
                if self.line.is_none() && self.in_flight.is_empty() {
                    return self
                        .refusal
                        .take()
                        .or(self.unread.take())
                        .map(Undelivered)
                        .map_or(Ok(()), Err);
                }
            }
            tokio::select! {
                message = self.down.message() => match message {
                    Ok(Some(message)) => self.receive(message.down).await,
                    Ok(None) => return Err(Undelivered(format!("the collector at {url} hung up"))),
                    Err(status) => return Err(Undelivered(explain(url, &status))),
                },
                _ = counts.changed() => {}
                () = sleep(REREAD_AFTER), if self.unread.is_some() => {}
                Some(Ok(reply)) = self.working.join_next() => replies.push(reply),
                () = sleep_until(self.answer_by), if !self.in_flight.is_empty() => {
                    return Err(Undelivered(format!("the collector at {url} takes no records")));
                }
            }
        }
    }

    /// Fills the window, and says whether every spooled record that can be read has been sent.
    async fn send_spooled(&mut self) -> bool {
        while self.in_flight.len() < self.welcome.window.clamp(1, LARGEST_WINDOW) as usize {
            let sent = self.in_flight.clone();
            let read = move |spool: &mut Spool| (spool.next(&sent), spool.read_trouble());
            let (next, trouble) = self.uplink.outbox.apart(read).await;
            self.unread = trouble.map(|trouble| trouble.to_string());
            let Some(record) = next else { return true };
            if self.in_flight.is_empty() {
                self.answer_by = Instant::now() + ANSWER_WITHIN;
            }
            self.in_flight.extend(record.record_id());
            send(&self.up, Up::Record(record));
        }
        false
    }

    async fn receive(&mut self, message: Option<Down>) {
        match message {
            Some(Down::Ack(ack)) => {
                let ids = self.land(ack.record_ids().collect());
                self.uplink.outbox.apart(move |spool| spool.release(&ids)).await;
            }
            Some(Down::Refusal(refusal)) => {
                for id in self.land(Vec::from_iter(refusal.record_id())) {
                    let message = format!("the collector refused a record: {}", refusal.reason);
                    tracing::warn!("{}", printable(&message));
                    self.refusal = Some(message);
                    self.uplink.outbox.apart(move |spool| spool.discard(id)).await;
                }
            }
            Some(Down::RunRequest(request)) => self.pass_on(request),
            Some(Down::Welcome(_)) | None => {}
        }
    }

    /// Those of the answered records that were in flight.
    fn land(&mut self, answered: Vec<RecordId>) -> Vec<RecordId> {
        self.answer_by = Instant::now() + ANSWER_WITHIN;
        self.in_flight.extract_if(.., |id| answered.contains(id)).collect()
    }

    fn pass_on(&mut self, request: RunRequest) {
        let (id, runs) = (request.id, request.runs.clamp(1, MOST_RUNS));
        let (answer, answered) = oneshot::channel();
        let dropped = self.dropped();
        match (RunRequest { runs, ..request }).try_into() {
            Ok(request) => {
                drop(self.line.map(|line| line.requests.send(Request { request, answer })))
            }
            Err(why) => {
                let obstacle = Some(format!("its agent cannot run that: {why}"));
                answer.send(Answer { runs: 0, obstacle }).ok();
            }
        }
        self.working.spawn(async move {
            let leaving = |_| Answer { runs: 0, obstacle: Some("its agent is stopping".into()) };
            let Answer { runs, obstacle } = answered.await.unwrap_or_else(leaving);
            (RunReply { id, runs, obstacle, kept_to_scope: true }, dropped)
        });
    }

    /// Runs that were made count only if they were sent too.
    fn reply(&self, mut reply: RunReply, dropped_before: u64) {
        let lost =
            (self.dropped() > dropped_before).then(|| "its spool has dropped records".into());
        if let Some(why) = lost.or(self.unread.clone()) {
            (reply.runs, reply.obstacle) = (0, Some(why));
        }
        send(&self.up, Up::RunReply(reply));
    }

    fn dropped(&self) -> u64 {
        self.uplink.outbox.counts().borrow().dropped
    }
}

/// Sends a heartbeat in every period, and at once when the node turns busy or idle.
async fn beat(up: Upstream, period: Duration, outbox: &Outbox, line: Option<&TesterLink>) {
    let Some(line) = line else { return future::pending().await };
    let (mut is_busy, counts) = (line.is_busy.clone(), outbox.counts());
    loop {
        let (busy, counts) = (*is_busy.borrow_and_update(), *counts.borrow());
        let [time, record_time] = [Timestamp::now(), outbox.dates.peek()].map(|it| Some(it.into()));
        let heartbeat =
            Heartbeat { time, record_time, busy, spooled: counts.spooled, dropped: counts.dropped };
        send(&up, Up::Heartbeat(heartbeat));
        // The tester has ended, but the agent's last report is still to be sent.
        if let Ok(Err(_)) = timeout(period, is_busy.changed()).await {
            sleep(period).await;
        }
    }
}

/// A stream that has ended says why on its other side.
fn send(up: &Upstream, message: Up) {
    up.send(message.into()).ok();
}

fn compare_clocks(welcome: &Welcome, outbox: &Outbox) {
    let [theirs, newest] = [welcome.time, welcome.newest_record].map(|time| time?.try_into().ok());
    let theirs = theirs.unwrap_or_else(Timestamp::now);
    let ahead = Timestamp::now().duration_since(theirs);
    if ahead.abs() > CLOCK_TOLERANCE {
        let way = if ahead.is_positive() { "ahead of" } else { "behind" };
        tracing::warn!("this node's clock is {} {way} the collector's", span(ahead.abs()));
    }
    outbox.dates.meet(theirs, newest);
}
