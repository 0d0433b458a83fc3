//! The wire contract, spoken by hand to a real collector.

mod arbitrary;
mod limits;

use std::time::Duration;

use gpuvitals_client::connect;
use gpuvitals_model::{Body, Origin, Record};
use gpuvitals_proto::v1::{
    Hello, PackedRecord, ReportRequest, ReportResponse, RunReply, SubmitRequest,
    ingest_service_client::IngestServiceClient, report_request::Up, report_response::Down,
};
use gpuvitals_sim::{Fleet, Plan};
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::json;
use tempfile::tempdir;
use tokio::{sync::mpsc, task::spawn_blocking};
use tonic::{
    Code, Status, Streaming, codegen::tokio_stream::wrappers::UnboundedReceiverStream,
    transport::Channel,
};

use crate::support::server::{Ran, Server};

/// A run as a real agent would send it.
pub(crate) fn run_of(node: &str) -> Record {
    let plan = Plan {
        nodes: 1,
        gpus: 1,
        cases: 1,
        rounds: 1,
        eventful: false,
        seed: 1,
        end: Timestamp::now(),
    };
    Record { node: node.into(), origin: Origin::Agent, ..Fleet::new(plan).records(0, 0).remove(0) }
}

async fn client(server: &Server) -> IngestServiceClient<Channel> {
    IngestServiceClient::new(connect(&server.url.parse().unwrap()).await.unwrap())
}

/// Off this thread, which has streams to serve meanwhile.
fn command(server: &Server, words: &str) -> impl Future<Output = Ran> + use<> {
    let mut command = server.command(words);
    let ran = spawn_blocking(move || Ran::of(&mut command));
    async { ran.await.unwrap() }
}

struct Agent {
    up: mpsc::UnboundedSender<ReportRequest>,
    down: Streaming<ReportResponse>,
}

impl Agent {
    async fn connect(server: &Server, node: &str) -> Result<Self, Status> {
        let (up, requests) = mpsc::unbounded_channel();
        let down = client(server).await.report(UnboundedReceiverStream::new(requests)).await?;
        let mut agent = Self { up, down: down.into_inner() };
        let welcome = agent.say(Up::Hello(Hello { node: node.into(), ..Hello::default() })).await?;
        assert!(matches!(welcome, Down::Welcome(welcome) if welcome.window > 0));
        Ok(agent)
    }

    async fn hear(&mut self) -> Result<Down, Status> {
        Ok(self.down.message().await?.unwrap().down.unwrap())
    }

    async fn say(&mut self, message: Up) -> Result<Down, Status> {
        self.up.send(message.into()).unwrap();
        self.hear().await
    }

    /// The reason, if it is refused.
    async fn deliver(&mut self, record: PackedRecord) -> Result<(), String> {
        let id = record.id.clone();
        match self.say(Up::Record(record)).await.unwrap() {
            Down::Ack(ack) if ack.ids == [id.clone()] => Ok(()),
            Down::Refusal(refusal) if refusal.id == id => Err(refusal.reason),
            other => panic!("{other:?}"),
        }
    }

    /// Answers the next request: with its runs, or with `obstacle`.
    async fn serve(&mut self, node: &str, obstacle: Option<&str>) {
        let Down::RunRequest(request) = self.hear().await.unwrap() else { panic!("no request") };
        let runs = if obstacle.is_some() { 0 } else { request.runs };
        for _ in 0..runs {
            self.up.send(Up::Record(PackedRecord::pack(&run_of(node))).into()).unwrap();
        }
        let reply = RunReply {
            id: request.id,
            runs,
            obstacle: obstacle.map(Into::into),
            kept_to_scope: false,
        };
        self.up.send(Up::RunReply(reply).into()).unwrap();
    }
}

#[tokio::test]
async fn a_refused_record_blocks_none_behind_it_and_a_repeat_is_harmless() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    let mut agent = Agent::connect(&server, "a\x1b[2J").await.unwrap();
    let good = run_of("a\x1b[2J");
    let simulated = Record { origin: Origin::Simulated, ..good.clone() };
    for (record, reason) in [
        (PackedRecord::new(good.id, vec![0xff; 9]), "damaged"),
        (PackedRecord { id: vec![1], ..PackedRecord::pack(&good) }, "16 bytes"),
        (PackedRecord::pack(&run_of("b")), "is of node \"b\""),
        (PackedRecord::pack(&simulated), "cannot mix"),
    ] {
        assert!(agent.deliver(record).await.unwrap_err().contains(reason), "{reason}");
    }
    let untested = command(&server, "nodes --format json").await.json();
    assert_eq!(untested["nodes"][0]["health"], "untested");

    agent.deliver(PackedRecord::pack(&good)).await.unwrap();
    agent.deliver(PackedRecord::pack(&good)).await.unwrap();
    let record = Some(PackedRecord::pack(&good));
    client(&server).await.submit(SubmitRequest { record }).await.unwrap();
    let node = &command(&server, "nodes --format json").await.json()["nodes"][0];
    assert_eq!(
        json!([node["health"], node["runs"], node["connected"]]),
        json!(["healthy", 1, true])
    );
    assert!(command(&server, "nodes").await.stdout.contains(r"a\u{1b}[2J"));
}

#[tokio::test]
async fn retest_waits_for_the_runs_and_lists_who_could_not() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    assert_eq!(command(&server, "retest --all").await.code, 3);
    let mut idle = Agent::connect(&server, "idle").await.unwrap();
    let mut busy = Agent::connect(&server, "busy").await.unwrap();
    let mut dying = Agent::connect(&server, "dying").await.unwrap();
    command(&server, "retest idle typo").await.assert_error("no node named \"typo\"");

    let retest = command(&server, "retest --all --runs 2 --wait --format json");
    idle.serve("idle", None).await;
    busy.serve("busy", Some("jobs hold every GPU")).await;
    dying.hear().await.unwrap();
    drop(dying);
    let retest = retest.await;
    let gone = "its agent disconnected before it had finished";
    let expected = json!({"nodes": [
        {"name": "busy", "state": "could-not", "runs": 0, "obstacle": "jobs hold every GPU", "verdict": null, "summary": null},
        {"name": "dying", "state": "could-not", "runs": 0, "obstacle": gone, "verdict": null, "summary": null},
        {"name": "idle", "state": "done", "runs": 2, "obstacle": null, "verdict": "healthy", "summary": "Healthy: 2 passed"},
    ]});
    assert_eq!((retest.code, retest.json()), (3, expected));
    assert_eq!(command(&server, "nodes idle --format json").await.json()["nodes"][0]["runs"], 2);
    assert!(command(&server, "retest dying").await.stdout.contains("its agent is not connected"));
    assert!(command(&server, "retest busy").await.succeeded().stdout.contains("not yet finished"));
}

#[tokio::test]
async fn an_agent_that_ignores_the_chosen_tests_has_not_run_them() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    let mut old = Agent::connect(&server, "old").await.unwrap();
    let retest = command(&server, "retest old --suite deep --wait");
    old.serve("old", None).await;
    let retest = retest.await;
    assert!(retest.code == 3 && retest.stdout.contains("its agent is too old"), "{retest:?}");
}

#[tokio::test]
async fn an_upgrade_makes_the_collector_ask_the_node_and_an_idle_control_for_runs() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    let mut agents = Vec::new();
    for (node, latest_driver) in [("control", "570"), ("canary", "580")] {
        let mut agent = Agent::connect(&server, node).await.unwrap();
        let last_hour = if node == "canary" { 0 } else { 1 };
        for hours_ago in (last_hour..5).rev() {
            let mut record = run_of(node);
            record.id.0[..2].copy_from_slice(&[hours_ago, last_hour]);
            record.time = Timestamp::now() - SignedDuration::from_hours(hours_ago.into());
            let Body::Run(run) = &mut record.body else { panic!("not a run") };
            let driver = if hours_ago == last_hour { latest_driver } else { "570" };
            run.versions.insert("driver".into(), driver.into());
            agent.deliver(PackedRecord::pack(&record)).await.unwrap();
        }
        agents.push(agent);
    }
    for (agent, reason) in agents.iter_mut().zip(["to compare with", "needs more evidence"]) {
        let heard = tokio::time::timeout(Duration::from_secs(120), agent.hear()).await.unwrap();
        let Down::RunRequest(request) = heard.unwrap() else { panic!("no request") };
        assert!(request.runs == 1 && request.reason.contains(reason), "{request:?}");
    }
}

#[tokio::test]
async fn simulated_and_real_records_mix_only_when_allowed() {
    const SIMULATE: &str = "simulate --nodes 1 --rounds 1 --cases 1";
    let (real, simulated) = (tempdir().unwrap(), tempdir().unwrap());
    let server = Server::start(real.path());
    let record = Some(PackedRecord::pack(&run_of("a")));
    client(&server).await.submit(SubmitRequest { record }).await.unwrap();
    command(&server, SIMULATE).await.assert_error("holds a real fleet");

    let server = Server::start(simulated.path());
    command(&server, SIMULATE).await.succeeded();
    // Not a refusal of records, which a real agent would then throw away.
    assert_eq!(Agent::connect(&server, "a").await.err().unwrap().code(), Code::FailedPrecondition);

    let server = Server::start_with(real.path(), &["--allow-simulated"]);
    command(&server, SIMULATE).await.succeeded();
    assert!(command(&server, "nodes").await.stdout.contains("2 nodes (1 simulated)"));
}

#[tokio::test]
async fn shutdown_tells_agents_to_come_back_and_remembers_them() {
    let folder = tempdir().unwrap();
    let mut server = Server::start(folder.path());
    let mut agent = Agent::connect(&server, "a").await.unwrap();
    let stopped = spawn_blocking(move || server.stop(Signal::TERM));
    assert_eq!(agent.hear().await.unwrap_err().code(), Code::Unavailable);
    drop(agent);
    assert!(stopped.await.unwrap().success());

    let server = Server::start(folder.path());
    let node = &command(&server, "nodes --format json").await.json()["nodes"][0];
    assert!(node["last_heard"].is_string() && node["connected"] == false, "{node}");
}

#[tokio::test]
async fn a_node_is_retired_only_once_its_agent_has_stopped() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    let mut agent = Agent::connect(&server, "a").await.unwrap();
    command(&server, "retire a").await.assert_error("stop it first");
    drop(agent.up);
    assert!(agent.down.message().await.unwrap().is_none());
    command(&server, "retire a").await.succeeded();
    assert_eq!(command(&server, "retest --all --format json").await.json()["nodes"], json!([]));
}
