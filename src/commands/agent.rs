//! `gpuvitals agent`: the node daemon.

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use gpuvitals_agent::{
    daemon::{Agent, Reservations, Settings},
    export::Export,
    handoff::Socket,
    kubernetes::Kubelet,
    spool::Limits,
};
use gpuvitals_client::CollectorUrl;

use gpuvitals_model::{Suite, text::printable};
use gpuvitals_node::{stack::StackSpec, worker_user::group_named};
use gpuvitals_selftest::Sidecar;
use gpuvitals_telemetry::Otlp;
use tracing::level_filters::LevelFilter;

use super::collector::address;
use crate::{
    container::HostArgs,
    credentials::NodeArgs,
    daemon,
    exit::Exit,
    settings::{Config, period},
    stacks::StackArgs,
    systemd,
    testing::{CaseArgs, SenderArgs, SiteArgs},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The collector to report to, or several separated by commas. With --metrics or --otlp the
    /// agent can do without
    #[arg(long, value_name = "URL")]
    collector: Option<String>,
    /// Where to keep the spool and the node's key. It is created if need be
    #[arg(long, value_name = "DIR")]
    state_dir: PathBuf,
    #[command(flatten)]
    sender: SenderArgs,
    /// Make one run, deliver it, and exit
    #[arg(long)]
    once: bool,
    /// The node is expected to go away, as in an autoscaled pool, so its leaving alerts nobody
    #[arg(long)]
    short_lived: bool,
    #[command(flatten)]
    config: Config,

    #[command(flatten, next_help_heading = "What to test")]
    stacks: StackArgs,
    #[command(flatten)]
    cases: CaseArgs,
    #[command(flatten)]
    site: SiteArgs,

    /// Between runs while nothing changes, give or take a fifth [default: 6h]
    #[arg(long, value_name = "DURATION", value_parser = period, help_heading = "When to test")]
    interval: Option<Duration>,
    /// Runs for a new stack or GPU, and after an upgrade [default: 3]
    #[arg(long, value_name = "N", help_heading = "When to test")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=100))]
    baseline_runs: Option<u32>,
    /// Between health probes. Stacks are looked at twice as often [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = period, help_heading = "When to test")]
    probe_interval: Option<Duration>,
    /// A file, or a folder of files, that lists GPUs which are promised to jobs
    #[arg(long, value_name = "PATH", help_heading = "When to test")]
    busy_file: Option<PathBuf>,
    /// A command that prints such a list
    #[arg(long, value_name = "COMMAND", help_heading = "When to test")]
    busy_command: Option<String>,
    /// Test GPUs in exclusive compute mode without such a list. A job that starts meanwhile fails
    #[arg(long, help_heading = "When to test")]
    test_exclusive_gpus: bool,

    /// A stack in another container, where `gpuvitals sidecar` listens at that socket
    #[arg(long = "sidecar", value_name = "NAME=SOCKET", help_heading = "Kubernetes")]
    sidecars: Vec<Sidecar>,
    /// The kubelet's pod-resources socket, which says which GPUs are allocated to pods
    #[arg(long, value_name = "SOCKET", help_heading = "Kubernetes")]
    kubelet: Option<PathBuf>,
    /// A namespace whose pods only watch the GPUs that they claim
    #[arg(long, value_name = "NAMESPACE", help_heading = "Kubernetes")]
    ignore_namespace: Vec<String>,
    /// Keep the condition GPUUnhealthy on the Kubernetes node that --node names
    #[arg(long, help_heading = "Kubernetes")]
    node_condition: bool,
    #[command(flatten)]
    host: HostArgs,
    /// How long probes wait while that driver is installed or replaced [default: 20m]
    #[arg(long, value_name = "DURATION", value_parser = period, help_heading = "Kubernetes")]
    driver_wait: Option<Duration>,

    /// Where `check --report-to` hands in runs [default: agent.sock in the state folder]
    #[arg(long, value_name = "PATH", help_heading = "Delivery")]
    socket: Option<PathBuf>,
    /// Lets this group write to the socket, and so report results for this node
    #[arg(long, value_name = "GROUP", help_heading = "Delivery")]
    #[arg(value_parser = group_named)]
    socket_group: Option<u32>,
    /// How long undelivered records are kept [default: 7days]
    #[arg(long, value_name = "DURATION", value_parser = period, help_heading = "Delivery")]
    spool_age: Option<Duration>,
    /// How many MiB of them are kept [default: 256]
    #[arg(long, value_name = "MIB", help_heading = "Delivery")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    spool_mib: Option<u32>,

    /// Serve this node's readings and results at /metrics, to anyone, as in 0.0.0.0:7462
    #[arg(long, value_name = "ADDR", value_parser = address, help_heading = "Monitoring")]
    metrics: Option<SocketAddr>,
    /// Push them over OTLP, as the OTEL_* variables say [default: OTEL_EXPORTER_OTLP_ENDPOINT]
    #[arg(long, value_name = "URL", help_heading = "Monitoring")]
    otlp: Option<String>,

    #[command(flatten)]
    credentials: NodeArgs,
}

impl Args {
    fn settings(self) -> anyhow::Result<Settings> {
        let collector = self.collector.as_deref().map(str::parse::<CollectorUrl>).transpose()?;
        let export = match self.once {
            true => Export::default(),
            false => Export { listen: self.metrics, otlp: Otlp::configured(self.otlp.as_deref())? },
        };
        anyhow::ensure!(
            collector.is_some() || (!self.once && (export.is_wanted() || self.node_condition)),
            "the results would go nowhere: give --collector{}",
            if self.once { ", or use `gpuvitals check`" } else { ", --metrics or --otlp" }
        );
        anyhow::ensure!(
            self.ignore_namespace.is_empty() || self.kubelet.is_some(),
            "--ignore-namespace needs --kubelet"
        );
        let usual = Settings::new(collector, self.state_dir);
        let fallback = Vec::from_iter(self.sidecars.is_empty().then(StackSpec::system));
        let kubelet = |socket| Kubelet { socket, ignored_namespaces: self.ignore_namespace };
        let settings = Settings {
            export,
            credentials: self.credentials.credentials()?,
            sender: self.sender.sender(),
            stacks: self.stacks.specs_or(fallback)?,
            is_short_lived: self.short_lived,
            sidecars: self.sidecars,
            site_tests: self.site.site_tests,
            deadlines: self.cases.deadlines(),
            interval: self.interval.unwrap_or(usual.interval),
            baseline_runs: self.baseline_runs.unwrap_or(usual.baseline_runs),
            probe_interval: self.probe_interval.unwrap_or(usual.probe_interval),
            reservations: Reservations {
                file: self.busy_file,
                command: self.busy_command,
                kubelet: self.kubelet.map(kubelet),
            },
            tests_exclusive_gpus: self.test_exclusive_gpus,
            sets_node_condition: self.node_condition,
            host: self.host.host(self.driver_wait)?,
            worker: self.stacks.worker_user,
            socket: Socket {
                path: self.socket.unwrap_or(usual.socket.path),
                group: self.socket_group,
            },
            spool: Limits {
                age: self.spool_age.unwrap_or(usual.spool.age),
                bytes: self.spool_mib.map_or(usual.spool.bytes, |mib| u64::from(mib) << 20),
            },
            ..usual
        };
        let (cases, suites) = self.cases.tests(Suite::Standard, &settings.stack_names())?;
        Ok(Settings { cases, suites, ..settings })
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    let (only_checks, once, settings) = (args.config.check_config, args.once, args.settings()?);
    if only_checks {
        return Ok(Exit::Fine);
    }
    daemon::log_to_stderr(if once { LevelFilter::WARN } else { LevelFilter::INFO });
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().max_blocking_threads(2).build()?;
    let outcome = runtime.block_on(async {
        let node = settings.sender.node.clone();
        let agent = Agent::open(settings, &daemon::stop_signal()?)?;
        if once {
            for (run, verdict) in agent.run_once().await? {
                eprintln!("Delivered a run of stack {}. {}", run.stack, printable(&verdict));
            }
        } else {
            tracing::info!("watching node {}", printable(&node));
            let mut pulse = agent.pulse();
            systemd::supervise(agent.run(), async || pulse.changed().await.is_ok()).await?;
            tracing::info!("stopped");
        }
        Ok(Exit::Fine)
    });
    // A name lookup or a stuck disk may be holding a thread.
    runtime.shutdown_background();
    outcome
}
