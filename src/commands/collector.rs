//! `gpuvitals collector`: the server that agents report to.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    num::NonZeroU32,
    path::PathBuf,
    time::Duration,
};

use gpuvitals_collector::{Bounds, Collector, Export, PublicUrl, Settings, WebhookUrl};
use gpuvitals_telemetry::Otlp;
use tracing::level_filters::LevelFilter;

use crate::{credentials::CollectorArgs, daemon, exit::Exit, settings::Config, systemd};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A SQLite file, which is created if it does not exist, or a postgres:// URL
    ///
    /// Any number of collectors may share a PostgreSQL database. Keep its password out of the
    /// process list: give it in PGPASSWORD or a password file, or the whole URL in GPUVITALS_DB.
    #[arg(long, value_name = "PATH|URL")]
    db: PathBuf,
    /// Where to serve gRPC, for agents and commands. Port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7460", value_parser = address)]
    listen: SocketAddr,
    /// Where to serve HTTP
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:7461", value_parser = address)]
    http: SocketAddr,
    /// The page's address as people reach it, for links in messages [default: that of --http]
    #[arg(long, value_name = "URL")]
    public_url: Option<PublicUrl>,
    /// Let simulated and real records into one database
    ///
    /// Without this, a database takes whichever kind it was sent first.
    #[arg(long)]
    allow_simulated: bool,
    #[command(flatten)]
    export: ExportArgs,
    #[command(flatten)]
    bounds: BoundsArgs,
    #[command(flatten)]
    config: Config,
    #[command(flatten)]
    security: CollectorArgs,
}

#[derive(Debug, clap::Args)]
struct ExportArgs {
    /// Push metrics over OTLP, as the OTEL_* variables say [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL", help_heading = "Monitoring")]
    otlp: Option<String>,
    /// A file with the URL to call about findings and about faulty or silent nodes, such as Slack's
    /// [default: the URL in GPUVITALS_WEBHOOK]
    #[arg(long, value_name = "FILE", help_heading = "Monitoring")]
    webhook_file: Option<PathBuf>,
}

#[derive(Debug, clap::Args)]
struct BoundsArgs {
    /// Prune records older than this, as in 90days. Findings and their evidence are kept
    /// [default: keep everything]
    #[arg(long, value_name = "DURATION", help_heading = "Limits", value_parser = retention)]
    retain: Option<Duration>,
    /// The most stacks that one node may ever report
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = Bounds::default().stacks)]
    max_stacks: NonZeroU32,
    /// The most cases that one node may ever report, over all its stacks
    #[arg(long, value_name = "N", help_heading = "Limits", default_value_t = Bounds::default().cases)]
    max_cases: NonZeroU32,
    /// The most that one node may send in a day
    #[arg(long, value_name = "MIB", help_heading = "Limits", default_value_t = Bounds::default().daily_mib)]
    max_daily_mib: NonZeroU32,
}

impl From<BoundsArgs> for Bounds {
    fn from(BoundsArgs { retain, max_stacks, max_cases, max_daily_mib }: BoundsArgs) -> Self {
        Self { retain, stacks: max_stacks, cases: max_cases, daily_mib: max_daily_mib }
    }
}

/// Pruning cannot be undone, and `3m` is minutes.
fn retention(text: &str) -> Result<Duration, String> {
    let period = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_sound = period >= Duration::from_secs(24 * 3600);
    is_sound.then_some(period).ok_or_else(|| "give a day or more, as in 90days".into())
}

pub(super) fn address(text: &str) -> Result<SocketAddr, String> {
    let found = text.to_socket_addrs().ok().and_then(Iterator::min);
    found.ok_or_else(|| "give a host and a port, as in 127.0.0.1:7460".to_owned())
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    let otlp = Otlp::configured(args.export.otlp.as_deref())?;
    let security = args.security.security()?;
    if args.config.check_config {
        return Ok(Exit::Fine);
    }
    let webhook = WebhookUrl::configured(args.export.webhook_file.as_deref())?;
    let export = Export { otlp, webhook };
    let Args { db: database, listen, http, public_url, bounds, allow_simulated, .. } = args;
    let bounds = bounds.into();
    let settings =
        Settings { database, listen, http, public_url, bounds, allow_simulated, security, export };
    daemon::log_to_stderr(LevelFilter::INFO);
    daemon::allow_many_connections();
    tokio::runtime::Runtime::new()?.block_on(async {
        daemon::outlive_file_size_limit()?;
        let stop = daemon::stop_signal()?;
        let collector = Collector::bind(settings).await?;
        let scheme = collector.scheme();
        tracing::info!("serving HTTP on {scheme}://{}", collector.http_address());
        tracing::info!("serving gRPC on {scheme}://{}", collector.grpc_address());
        let http = collector.http_address();
        systemd::supervise(collector.serve(stop), async || systemd::answers(http).await).await?;
        tracing::info!("stopped");
        Ok(Exit::Fine)
    })
}
