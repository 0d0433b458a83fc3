//! A collector under a simulated fleet: ingest, disk, memory, queries, findings and restart.
//!
//! `cargo bench --bench fleet -- --help`. The fleet runs beside the collector, each node on a
//! connection of its own, and lives through two rollouts.

mod collector;
mod probes;
mod process;
mod reconnect;
mod victoria;

use std::{
    fmt::Display,
    fs,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use clap::Parser;
use collector::{Collector, Door, Site};
use gpuvitals_sim::{Fleet, Plan};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

#[derive(Parser)]
struct Args {
    #[arg(long, default_value_t = 10_000)]
    nodes: u32,
    #[arg(long, default_value_t = 10)]
    rounds: u32,
    /// Without TLS or credentials
    #[arg(long)]
    plain: bool,
    /// Then measure this empty PostgreSQL database too. Its size is asked with psql
    #[arg(long, value_name = "URL")]
    db: Option<PathBuf>,
    /// Also send the fleet's results to this victoria-metrics binary
    #[arg(long, value_name = "BINARY")]
    victoria: Option<PathBuf>,
    /// How many rounds it gets. The first creates the series, and the best counts
    #[arg(long, value_name = "N", default_value_t = 4)]
    victoria_rounds: u32,
    /// Measure only enrolling and connecting
    #[arg(long)]
    reconnect: bool,
    /// The gpuvitals to measure
    #[arg(long, default_value = env!("CARGO_BIN_EXE_gpuvitals"))]
    binary: PathBuf,
    /// Cargo passes this
    #[arg(long, hide = true)]
    bench: bool,
}

fn show(what: &str, figure: impl Display) {
    println!("{what:<28}{figure}");
}

fn http_client() -> Result<reqwest::Client> {
    rustls::crypto::CryptoProvider::clone(&gpuvitals_client::crypto()).install_default().ok();
    Ok(reqwest::Client::builder().no_proxy().build()?)
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { nodes, rounds, plain, db, victoria, victoria_rounds, reconnect, binary, .. } =
        Args::parse();
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    // Not in /tmp, where a sync may cost nothing.
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let site = Site { binary, database: folder.path().join("fleet.db"), tokens: None };
    if reconnect {
        return reconnect::measure(site, nodes).await;
    }
    let secured = |site: Site| if plain { Ok(site) } else { site.secured() };
    let end = jiff::Timestamp::now();
    let fleet =
        Fleet::new(Plan { nodes, gpus: 8, cases: 60, rounds, eventful: true, seed: 1, end });

    let (results, rate) = measure(secured(site.clone())?, &fleet).await?;
    show("disk", format!("{:.1} bytes a result", bytes_in(folder.path())? as f64 / results));

    if let Some(database) = db {
        println!("\nPostgreSQL");
        let before = bytes_at(&database)?;
        let (_, theirs) =
            measure(secured(Site { database: database.clone(), ..site })?, &fleet).await?;
        let bytes = bytes_at(&database)? - before;
        show("disk, without its log", format!("{:.1} bytes a result", bytes / results));
        show("against SQLite", format!("{:.2} times", theirs / rate));
    }
    if let Some(binary) = victoria {
        let theirs = victoria::measure(&binary, folder.path(), &fleet, victoria_rounds).await?;
        show("against its best round", format!("{:.2} times", rate / theirs));
    }
    Ok(())
}

/// All that is measured of one database. Gives what [`load`] does.
async fn measure(site: Site, fleet: &Fleet) -> Result<(f64, f64)> {
    let mut collector = site.start()?;
    let (results, rate) = load(&collector, fleet).await?;
    show("peak memory", format!("{} MiB", collector.process.peak_mib()?));
    for path in
        ["/", "/metrics", "/outliers", "/nodes?q=h100", "/nodes/sim0057", "/findings", "/rollouts"]
    {
        match probes::fetch(&collector.door, path).await {
            Ok((text, took)) => show(
                path,
                format!(
                    "{} ms, {} KiB, {} lines",
                    took.as_millis(),
                    text.len() >> 10,
                    text.lines().count()
                ),
            ),
            Err(error) => show(path, error),
        }
    }
    for words in [
        "nodes --all",
        "nodes --format json",
        "history sim0057",
        "outliers --gpu-model H100",
        "outliers --format json",
    ] {
        let start = Instant::now();
        probes::ask(&collector.door, words).await?;
        show(words, format!("{} ms", start.elapsed().as_millis()));
    }
    show("peak memory, with those", format!("{} MiB", collector.process.peak_mib()?));
    for (how, signal) in [("SIGKILL", Signal::KILL), ("SIGTERM", Signal::TERM)] {
        if signal == Signal::TERM && site.database.to_string_lossy().contains("://") {
            // It saves checkpoints only once the one that was killed no longer counts as running.
            tokio::time::sleep(Duration::from_secs(12)).await;
        }
        collector.process.end(signal)?;
        let start = Instant::now();
        collector = site.start()?;
        probes::ask(&collector.door, "regressions").await?;
        show(
            &format!("first answer after {how}"),
            format!("{:.1} s", start.elapsed().as_secs_f64()),
        );
    }
    verify(&collector.door, fleet.plan()).await?;
    collector.process.end(Signal::TERM)?;
    Ok((results, rate))
}

/// Plays the fleet to the collector. Gives the number of results, and how many that was a second.
async fn load(Collector { process, door }: &Collector, fleet: &Fleet) -> Result<(f64, f64)> {
    let Plan { nodes, rounds, .. } = fleet.plan();
    let words = format!("simulate --nodes {nodes} --rounds {rounds} --rollouts --format json");
    let started = Instant::now();
    let mut agents = door.command(&words).stdout(Stdio::piped()).spawn()?;
    // Its first runs show that all of the fleet is connected.
    while agents.try_wait()?.is_none()
        && probes::fetch(door, "/api/v1/nodes/sim0001").await.is_err()
    {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let (before, done) = (process.cpu_seconds()?, CancellationToken::new());
    let commands = tokio::spawn(probes::commands(door.clone(), done.clone()));
    let findings = tokio::spawn(probes::findings(door.clone(), fleet.clone(), done.clone()));
    let delivered: Value = serde_json::from_slice(&agents.wait_with_output().await?.stdout)?;
    done.cancel();

    let figure = |name| delivered[name].as_f64().context("the simulation failed");
    let (results, rate) = (figure("results")?, figure("results_per_second")?);
    show("all agents connected", format!("in {:.1} s", figure("connect_seconds")?));
    show("results", format!("{:.1} million in {:.1} s", results / 1e6, figure("seconds")?));
    show("durable ingest", format!("{:.2} million results/s", rate / 1e6));
    let cpu = process.cpu_seconds()? - before;
    show("the collector's CPU", format!("{cpu:.1} s, {:.0} ns a result", cpu * 1e9 / results));
    let end = started + Duration::from_secs_f64(figure("connect_seconds")? + figure("seconds")?);
    commands.await??.show(end);
    findings.await??.show(end);
    Ok((results, rate))
}

/// A fast collector is no use if it loses runs or misses the bad driver.
async fn verify(door: &Door, plan: &Plan) -> Result<()> {
    let listed: Value =
        serde_json::from_slice(&door.command("nodes --format json").output().await?.stdout)?;
    let whole =
        listed["nodes"].as_array().into_iter().flatten().filter(|node| node["runs"] == plan.rounds);
    ensure!(whole.count() == plan.nodes as usize, "runs were lost or doubled");
    let listed: Value =
        serde_json::from_slice(&door.command("regressions --format json").output().await?.stdout)?;
    let findings = listed["findings"].as_array().into_iter().flatten();
    // Nothing but the driver slows anything down.
    let strays =
        findings.filter(|finding| finding["kind"] == "slower" && finding["cause"] != "upgrade");
    show("false alarms", strays.count());
    for (rollout, code) in [("driver=580", 1), ("cudnn=9.19", 0)] {
        let gate = door.command(&format!("gate {rollout}")).output().await?;
        ensure!(gate.status.code() == Some(code), "{}", String::from_utf8_lossy(&gate.stdout));
    }
    Ok(())
}

fn bytes_in(folder: &Path) -> Result<u64> {
    fs::read_dir(folder)?.map(|file| Ok(file?.metadata()?.len())).sum()
}

fn bytes_at(url: &Path) -> Result<f64> {
    let mut psql = std::process::Command::new("psql");
    psql.args(["-XAtc", "SELECT pg_database_size(current_database())"]).arg(url);
    let said = psql.stderr(Stdio::inherit()).output().context("cannot run psql")?;
    str::from_utf8(&said.stdout)?.trim().parse().context("psql gave no size")
}
