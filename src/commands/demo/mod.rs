//! `gpuvitals demo`: a real collector, and a simulated fleet that lives through a bad rollout.

mod machine;

use std::{net::SocketAddr, time::Instant};

use gpuvitals_client::{CollectorUrl, connect};
use gpuvitals_collector::{Bounds, Collector, Export, Security, Settings};
use gpuvitals_model::{
    finding::{Filter, Finding},
    health::Health,
    node::NodeStatus,
    rollout::Rollout,
};
use gpuvitals_sim::{BAD_DRIVER, Fleet, HARMLESS_CUDNN, Plan, Upgrade};
use gpuvitals_telemetry::Otlp;
use jiff::Timestamp;
use serde::Serialize;
use tracing::level_filters::LevelFilter;

use self::machine::Machine;
use super::{collector::address, nodes, regressions, simulate, upgrades};
use crate::{
    access::Link,
    daemon,
    exit::Exit,
    finding_pages, node_pages,
    output::{Output, Page},
};

const NODES: u32 = 200;
const GPUS: u16 = 8;
const CASES: u32 = 6;
const ROUNDS: u32 = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Print the findings and exit
    #[arg(long)]
    once: bool,
    /// Where to serve gRPC. Port 0 takes any free one
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    listen: SocketAddr,
    /// Where to serve the page
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:0", value_parser = address)]
    http: SocketAddr,
    /// Push the metrics over OTLP, labelled as simulated
    #[arg(long, value_name = "URL")]
    otlp: Option<String>,
    #[command(flatten)]
    output: Output,
}

/// What the collector made of the fleet.
#[derive(Debug, Serialize)]
struct Report {
    simulated: bool,
    collector: String,
    http: String,
    seconds: f64,
    findings: Vec<Finding>,
    upgrades: Vec<Rollout>,
    nodes: Vec<NodeStatus>,
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    daemon::log_to_stderr(LevelFilter::WARN);
    daemon::allow_many_connections();
    anyhow::ensure!(
        [args.listen, args.http].iter().all(|address| address.ip().is_loopback()),
        "the demo asks for no credentials, so it listens only on loopback; reach it with ssh -L"
    );
    let folder = tempfile::Builder::new().prefix("gpuvitals-demo-").tempdir()?;
    let database = folder.path().join("fleet.db");
    // Only the flag starts it, so that no variable sends a simulated fleet to a real store.
    let otlp = args.otlp.as_deref().map(|url| Otlp::configured(Some(url))).transpose()?.flatten();
    let settings = Settings {
        database,
        listen: args.listen,
        http: args.http,
        bounds: Bounds::default(),
        allow_simulated: true,
        security: Security::default(),
        export: Export { otlp, webhook: None },
        public_url: None,
    };
    tokio::runtime::Runtime::new()?.block_on(async {
        let stop = daemon::stop_signal()?;
        let collector = Collector::bind(settings).await?;
        let url = format!("http://{}", collector.grpc_address()).parse()?;
        let http = format!("http://{}", collector.http_address());
        let serving = tokio::spawn(collector.serve(stop.clone()));
        let machine = Machine::start(&url, folder.path().join("agent"), stop.clone());
        let shown = stop.run_until_cancelled(show(&args, &url, http, &machine)).await;
        if args.once || matches!(shown, Some(Err(_))) {
            stop.cancel();
        }
        serving.await??;
        machine.end().await;
        shown.transpose().map(|_| Exit::Fine)
    })
}

async fn show(
    args: &Args,
    url: &CollectorUrl,
    http: String,
    machine: &Machine,
) -> anyhow::Result<()> {
    let started = Instant::now();
    let fleet = Fleet::new(Plan {
        nodes: NODES,
        gpus: GPUS,
        cases: CASES,
        rounds: ROUNDS,
        eventful: true,
        seed: 1,
        end: Timestamp::now(),
    });
    if !args.output.is_json() {
        introduce(&fleet).print()?;
    }
    simulate::deliver(&fleet, &gpuvitals_sim::Entry::open(url)?).await?;
    let link = Link::Remote(connect(url).await?, None);
    let findings = regressions::list(link.clone(), Filter::default()).await?.findings;
    let seconds = started.elapsed().as_secs_f64();
    machine.first_run(&link).await?;
    let report = Report {
        simulated: true,
        collector: url.to_string(),
        http,
        findings,
        upgrades: upgrades::list(link.clone()).await?.upgrades,
        nodes: nodes::list(link, args.output.is_json()).await?.nodes,
        seconds,
    };
    args.output.print(&report, |page| {
        describe(page, &report);
        if args.once {
            page.line("The fleet was simulated. To test a real GPU: gpuvitals check");
            page.line("To keep the collector running, and see it in a browser: gpuvitals demo");
        } else {
            invite(page, &report, &fleet);
        }
    })
}

fn introduce(fleet: &Fleet) -> Page {
    let days = (Fleet::ROUND * ROUNDS as i32).as_hours() / 24;
    let change = |Upgrade { component, from, to }| format!("{component} {from} to {to}");
    let mut page = Page::default();
    page.line(format!(
        "A SIMULATED fleet: {NODES} nodes of {GPUS} GPUs, over {days} days. The story is made up:"
    ));
    page.line("");
    page.line(format!("  1. Every node goes from {}, which does no harm.", change(HARMLESS_CUDNN)));
    page.line(format!(
        "  2. A first wave goes from {}, which slows one GPU model.",
        change(BAD_DRIVER)
    ));
    page.line(format!("  3. One GPU of {} starts to give wrong answers.", fleet.failing_node()));
    page.line("");
    page.line(
        "The collector is real, and is not told the story. It gets only each node's noisy results.",
    );
    page
}

fn describe(page: &mut Page, report: &Report) {
    let runs: u64 = report.nodes.iter().map(|node| node.runs).sum();
    page.line(format!(
        "It took in {runs} runs over gRPC and analysed them in {:.1} s.",
        report.seconds
    ));

    heading(page, "What broke, and why?", "regressions");
    finding_pages::list(page, &report.findings, &[]);

    heading(page, "Is it safe to go on?", "upgrades");
    upgrades::describe(page, &report.upgrades);

    heading(page, "Which nodes need someone now?", "nodes");
    let faulty = report.nodes.iter().filter(|node| node.health == Health::Faulty);
    for node in faulty {
        page.line(format!("{} is faulty, and the action is: {}", node.name, node.action));
        node.reasons.iter().for_each(|reason| page.line(format!("  {}", reason.message)));
        page.line("");
    }
    page.line(node_pages::tally(&report.nodes, Default::default()));
    page.line("");

    if let Some(real) = report.nodes.iter().find(|node| !node.simulated) {
        heading(page, "And this machine?", &format!("nodes {}", machine::NAME));
        machine::describe(page, real);
    }
}

fn heading(page: &mut Page, question: &str, command: &str) {
    page.line("");
    page.line(format!("{:─<96}", format!("── {question}  (gpuvitals {command}) ")));
    page.line("");
}

fn invite(page: &mut Page, report: &Report, fleet: &Fleet) {
    page.line(
        "The collector runs until Ctrl-C, and its database goes with it. In another terminal:",
    );
    page.line("");
    page.line(format!("  export GPUVITALS_COLLECTOR={}", report.collector));
    if let Some(finding) = report.findings.last() {
        page.line(format!("  gpuvitals regressions {}", finding.id));
    }
    page.line(format!("  gpuvitals gate {}={}", BAD_DRIVER.component, BAD_DRIVER.to));
    page.line(format!("  gpuvitals nodes {}", fleet.failing_node()));
    page.line(format!("  curl {}/api/v1/findings", report.http));
    page.line(format!("  curl {}/metrics", report.http));
    page.line("");
    page.line(format!("See it all in a browser: {}/", report.http));
}
