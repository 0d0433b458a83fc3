//! What the collector tells other systems: metrics, to scrape or pushed over OTLP, and a webhook.
//!
//! Metrics read the last analysis and never ask for a new one, so nothing waits for a scrape.

mod cases;
mod counters;
mod findings;
mod metrics;
mod nodes;
#[cfg(test)]
mod tests;
mod webhook;

use std::{net::SocketAddr, sync::Arc};

use axum::Router;
use gpuvitals_telemetry::{MetricSet, Otlp, OtlpError, Pusher, Source, Telemetry};
use jiff::Timestamp;
use tokio_util::sync::CancellationToken;
pub use webhook::{WebhookError, WebhookUrl};

use self::webhook::Webhook;
use crate::{Fleet, ingest::Writer};

/// Where to send things, besides answering at `/metrics`.
#[derive(Clone, Debug, Default)]
pub struct Export {
    pub otlp: Option<Otlp>,
    pub webhook: Option<WebhookUrl>,
}

#[derive(Debug, thiserror::Error)]
pub enum ExportError {
    #[error(transparent)]
    Otlp(#[from] OtlpError),
    #[error(transparent)]
    Webhook(#[from] WebhookError),
}

/// The clients for an [`Export`], built at start so that bad settings fail early.
pub(crate) struct Exporters {
    pusher: Option<Pusher>,
    webhook: Option<Webhook>,
}

impl Exporters {
    pub(crate) fn open(export: Export, http: SocketAddr) -> Result<Self, ExportError> {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let instance = format!("{host}:{}", http.port());
        let pusher = export.otlp.map(|otlp| Pusher::new(otlp, "gpuvitals-collector", instance));
        let webhook = export.webhook.map(Webhook::new);
        Ok(Self { pusher: pusher.transpose()?, webhook: webhook.transpose()? })
    }

    /// Gives the route of `/metrics`, and the work that goes on until `stop`.
    pub(crate) fn start(
        self,
        fleet: &Arc<Fleet>,
        writer: Writer,
        stop: CancellationToken,
    ) -> (Router, impl Future<Output = ()> + use<>) {
        let (Self { pusher, webhook }, fleet) = (self, Arc::clone(fleet));
        let telemetry = Telemetry::of(CollectorMetrics { fleet: Arc::clone(&fleet), writer });
        let route = telemetry.router();
        let work = async move {
            let push = async {
                if let Some(pusher) = pusher {
                    stop.run_until_cancelled(pusher.run(&telemetry)).await;
                }
            };
            let call = async {
                if let Some(webhook) = webhook {
                    webhook.run(&fleet, &stop).await;
                }
            };
            tokio::join!(push, call);
        };
        (route, work)
    }
}

struct CollectorMetrics {
    fleet: Arc<Fleet>,
    writer: Writer,
}

impl Source for CollectorMetrics {
    fn sample(&self, set: &mut MetricSet) {
        set.put(metrics::STORING, [], self.writer.is_working());
        describe(&self.fleet, set);
    }
}

fn describe(fleet: &Fleet, set: &mut MetricSet) {
    counters::describe(&fleet.counters, set);
    set.put(metrics::AGENTS, [], fleet.agents.connected() as f64);
    let Some(snapshot) = fleet.latest() else { return };
    let (age, cost) = snapshot.age_and_cost();
    set.put(metrics::ANALYSIS_AGE, [], age.as_secs_f64());
    set.put(metrics::ANALYSIS_TIME, [], cost.as_secs_f64());
    let is_simulated = nodes::describe(fleet, &snapshot, set);
    findings::describe(&snapshot, is_simulated, set);
    cases::describe(&snapshot, set);
}

/// The value of the label `simulated`, which real data goes without.
fn mark(simulated: bool) -> &'static str {
    if simulated { "true" } else { "" }
}

fn unix_seconds(time: Timestamp) -> f64 {
    time.as_second() as f64
}
