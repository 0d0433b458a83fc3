//! Calls a webhook when a finding opens, is confirmed or recovers, and when nodes turn faulty or silent.
//!
//! There is no queue. The store holds what was last said of each finding, and whatever differs
//! from that is due, so neither an outage nor a restart loses or repeats anything. Of collectors
//! that share a store, only the one that has the floor speaks. Only a crash between a call and its
//! commit, or an answer that is lost, leads to a second call.

mod delays;
mod message;
mod nodes;
mod notification;
mod url;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use gpuvitals_client::root_cause;
use gpuvitals_model::{health::Health, node::NodeStatus};
use gpuvitals_telemetry::{Tls, http_client};
use reqwest::{StatusCode, header};
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use url::{WebhookError, WebhookUrl};

use self::{
    delays::{Delays, LONGEST_REST},
    message::{message, node_message},
    nodes::{Gathering, NodeNews},
    notification::Notification,
};
use crate::{
    Fleet, FleetError, Snapshot,
    export::nodes::Acknowledged,
    store::{
        StoreError,
        announcements::{Announced, Announcements, Speaker},
    },
};

/// Between looks, and between calls: Slack takes one message a second.
const PACE: Duration = Duration::from_secs(1);
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the others wait for a collector that dies while it has the floor.
const TERM: Duration = Duration::from_secs(60);
/// No call begins later in a term, so that each is over and noted within it.
const LAST_CALL: Duration = Duration::from_secs(35);
const CALLS_A_TERM: usize = 30;

pub(super) struct Webhook {
    url: WebhookUrl,
    client: reqwest::Client,
    speaker: Speaker,
    delays: Delays,
    gathering: Gathering,
    /// Said, and not yet in the store.
    unnoted: Vec<(String, Option<Announced>)>,
}

#[derive(Debug, thiserror::Error)]
enum DeliveryError {
    #[error(transparent)]
    Store(#[from] FleetError),
    #[error("{0}")]
    Unreachable(String),
    #[error("it answered {status}")]
    Refused { status: StatusCode, retry_after: Option<Duration> },
}

impl Webhook {
    pub(super) fn new(url: WebhookUrl) -> Result<Self, WebhookError> {
        let client = http_client(&Tls::default(), CALL_TIMEOUT)?;
        let (delays, gathering, unnoted) = Default::default();
        Ok(Self { url, client, speaker: Speaker::random(), delays, gathering, unnoted })
    }

    /// A call that is under way at `stop` is finished and noted first.
    pub(super) async fn run(mut self, fleet: &Arc<Fleet>, stop: &CancellationToken) {
        let (mut rests, mut rest) = (delays::rests(), PACE);
        while stop.run_until_cancelled(sleep(rest)).await.is_some() {
            let Err(error) = self.round(fleet, stop).await else {
                (rests, rest) = (delays::rests(), PACE);
                continue;
            };
            rest = rests.next().unwrap_or(LONGEST_REST);
            if let DeliveryError::Refused { retry_after: Some(asked), .. } = error {
                rest = asked.clamp(rest, LONGEST_REST.max(rest));
            }
            tracing::warn!("the webhook is tried again in {} s: {error}", rest.as_secs());
        }
    }

    async fn round(
        &mut self,
        fleet: &Arc<Fleet>,
        stop: &CancellationToken,
    ) -> Result<(), DeliveryError> {
        self.note(fleet).await?;
        let Some(snapshot) = fleet.latest() else { return Ok(()) };
        let mut announced = with_store(fleet, |store| store.announced()).await?;
        let of_nodes = nodes::take_announced(&mut announced);
        let look = || node_news(fleet, &snapshot, &of_nodes).iter().map(|it| it.nodes.len()).sum();
        let tells_of_nodes = self.gathering.is_due(Instant::now(), look);
        let is_quiet = self.due(&snapshot, &announced).is_empty() && !tells_of_nodes;
        drop(snapshot);
        let (speaker, asked) = (self.speaker, Instant::now());
        if is_quiet || !with_store(fleet, move |store| store.take_floor(speaker, TERM)).await? {
            return Ok(());
        }
        let spoken = self.speak(fleet, tells_of_nodes, asked + LAST_CALL, stop).await;
        if self.unnoted.is_empty() {
            with_store(fleet, move |store| store.take_floor(speaker, Duration::ZERO)).await?;
        }
        spoken
    }

    async fn speak(
        &mut self,
        fleet: &Arc<Fleet>,
        tells_of_nodes: bool,
        until: Instant,
        stop: &CancellationToken,
    ) -> Result<(), DeliveryError> {
        // The last speaker may have known more than our last analysis did.
        let snapshot = fleet.with(Fleet::refresh).await?;
        let mut announced = with_store(fleet, |store| store.announced()).await?;
        let (of_nodes, page) = (nodes::take_announced(&mut announced), &fleet.site.page);
        let mut calls = Vec::new();
        for news in
            tells_of_nodes.then(|| node_news(fleet, &snapshot, &of_nodes)).into_iter().flatten()
        {
            match news.event {
                Some(event) => calls.push((
                    event.to_string(),
                    node_message(event, &news, page),
                    news.changes(),
                )),
                None => self.unnoted.extend(news.changes()),
            }
        }
        for news in self.due(&snapshot, &announced) {
            match news.event {
                None => self.unnoted.extend(news.changes()),
                Some(_) if calls.len() == CALLS_A_TERM => {}
                Some(event) => calls.push((
                    news.id.to_owned(),
                    message(event, &news, &fleet.site),
                    news.changes(),
                )),
            }
        }
        drop(snapshot);
        self.note(fleet).await?;

        for (at, (id, message, changes)) in calls.into_iter().enumerate() {
            let pause = sleep(if at == 0 { Duration::ZERO } else { PACE });
            if stop.run_until_cancelled(pause).await.is_none() || Instant::now() > until {
                break;
            }
            let called = self.call(&message).await;
            fleet.counters.count_webhook_call(called.is_ok());
            match called {
                Ok(()) => self.unnoted.extend(changes),
                Err(error) if error.is_the_messages() => {
                    let rest = self.delays.refuse(&id, Instant::now()).as_secs();
                    tracing::warn!("the webhook is told of {id} again in {rest} s: {error}");
                }
                Err(error) => return Err(error),
            }
            self.note(fleet).await?;
        }
        Ok(())
    }

    fn due<'a>(
        &mut self,
        snapshot @ Snapshot { analysis, .. }: &'a Snapshot,
        announced: &'a BTreeMap<String, Announced>,
    ) -> Vec<Notification<'a>> {
        let mut news =
            notification::news(analysis.findings(), |id| analysis.finding(id), announced);
        news.retain(|it| it.finding.is_none_or(|finding| !snapshot.silences().mute(finding)));
        self.delays.due(news, Instant::now())
    }

    async fn call(&self, message: &Value) -> Result<(), DeliveryError> {
        let request = self.client.post(self.url.0.clone());
        let request = request.header(header::CONTENT_TYPE, "application/json");
        let answer = request.body(message.to_string()).send().await;
        let answer =
            answer.map_err(|error| DeliveryError::Unreachable(root_cause(&error.without_url())))?;
        let seconds = answer.headers().get(header::RETRY_AFTER);
        let retry_after = seconds.and_then(|it| it.to_str().ok()?.parse().ok());
        match answer.status() {
            status if status.is_success() => Ok(()),
            status => Err(DeliveryError::Refused {
                status,
                retry_after: retry_after.map(Duration::from_secs),
            }),
        }
    }

    async fn note(&mut self, fleet: &Arc<Fleet>) -> Result<(), FleetError> {
        if !self.unnoted.is_empty() {
            let changes = self.unnoted.clone();
            with_store(fleet, move |store| store.note_announced(&changes)).await?;
            self.unnoted.clear();
        }
        Ok(())
    }
}

fn node_news(
    fleet: &Fleet,
    snapshot: &Snapshot,
    announced: &BTreeMap<String, Announced>,
) -> Vec<NodeNews> {
    let acknowledged = Acknowledged::of(snapshot);
    let weighed = |node: NodeStatus| {
        if node.health < Health::Silent {
            return (node, false);
        }
        let is_acknowledged = acknowledged.alarm(&node).is_none_or(|it| it.health < node.health);
        (fleet.node(snapshot, &node.name).map_or(node, |(with_gpus, _)| with_gpus), is_acknowledged)
    };
    nodes::news(fleet.nodes_in_brief(snapshot).map(weighed), announced)
}

impl DeliveryError {
    /// One message that is always refused must not hold back the rest.
    fn is_the_messages(&self) -> bool {
        matches!(self, Self::Refused { status, .. } if matches!(status.as_u16(), 400 | 413 | 422))
    }
}

async fn with_store<T: Send + 'static>(
    fleet: &Arc<Fleet>,
    work: impl FnOnce(&dyn Announcements) -> Result<T, StoreError> + Send + 'static,
) -> Result<T, FleetError> {
    fleet.with(|fleet| work(fleet.announcements()).map_err(FleetError::from)).await
}
