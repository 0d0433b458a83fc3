//! Starting up, and getting runs to the collector whatever happens on the way.

use std::{collections::BTreeSet, fs, net::TcpListener, os::unix::fs::PermissionsExt};

use gpuvitals_client::connect;
use gpuvitals_model::Record;
use gpuvitals_proto::v1::{
    PackedRecord, SubmitRequest, ingest_service_client::IngestServiceClient,
};
use gpuvitals_standins::Rig;
use gpuvitals_table::{Merger, Options, Reader};
use jiff::Timestamp;
use rustix::process::Signal;
use serde_json::json;

use super::{GEMM, Site, relay::Relay};
use crate::support::{
    daemon::{Daemon, wait_until},
    server::{Ran, Server, wrapped},
};

/// A port of our own that hangs up on everyone.
fn no_collector() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    address
}

#[test]
fn an_undelivered_run_waits_in_the_spool_for_the_next_start() {
    let site = Site::new(8);
    site.once(&format!("--collector {}", no_collector())).assert_error("still spooled");
    site.once("--rack r1").succeeded();
    let node = site.server.node();
    assert_eq!(json!([node["runs"], node["health"], node["rack"]]), json!([2, "healthy", "r1"]));
    assert_eq!(site.count("status", "pass"), 16);
}

#[test]
fn a_reimaged_node_repeats_what_its_image_held_and_its_new_runs_count() {
    let site = Site::new(1);
    site.once(&format!("--collector {}", no_collector())).assert_error("still spooled");
    // The whole folder, since records can still be in the spool's write-ahead log.
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.arg("-a").args(["state", "image"].map(|it| site.path(it))).status().unwrap().success()
    );
    let runs_after = |state_dir| {
        site.once(&format!("--state-dir {state_dir}")).succeeded();
        (site.server.runs(), site.count("status", "pass"))
    };
    assert_eq!(["image", "blank", "state"].map(runs_after), [(2, 2), (3, 3), (4, 4)]);
}

#[test]
fn both_sides_notice_a_dead_connection_and_what_it_swallowed_is_sent_again() {
    const QUICK_PINGS: (&str, &str) = ("GPUVITALS_PING_MS", "1000");
    let mut site = Site::new(1);
    site.server = Server::start_as(site.rig.path(), |collector| collector.envs([QUICK_PINGS]));
    let relay = Relay::before(&site.server);
    let mut agent = site.agent(&format!("--collector {}", relay.url));
    let log = fs::File::create(site.path("log")).unwrap();
    let _agent = Daemon::start(agent.envs([QUICK_PINGS]).stderr(log));
    wait_until("a run", || site.server.runs() == 1 && site.server.node()["connected"] == true);

    relay.set_mute(true);
    site.rig.tree.log("NVRM: Xid (PCI:0000:18:00): 48, pid=1, name=python");
    wait_until("the collector to notice", || site.server.node()["connected"] == false);
    let has_noticed = || fs::read_to_string(site.path("log")).unwrap().contains("timed out");
    wait_until("the agent to notice", has_noticed);
    relay.set_mute(false);
    site.server.wait_for_reason("Xid 48");
}

#[test]
fn passing_tests_are_not_called_healthy_on_a_faulty_node() {
    let site = Site::new(1);
    assert!(site.once("").stderr.contains("Healthy: "));
    site.rig.tree.log("NVRM: Xid (PCI:0000:18:00): 48, pid=1, name=python");
    let said = site.once("").stderr;
    assert!(said.contains("Faulty, drain this node: Xid 48"), "{said}");

    let log = fs::File::create(site.path("log")).unwrap();
    let _agent = Daemon::start(site.agent("").stderr(log));
    let logged = || fs::read_to_string(site.path("log")).unwrap();
    wait_until("a run", || logged().contains("was tested"));
    assert!(logged().contains("was tested. Faulty"), "{}", logged());
}

#[test]
fn a_mistake_in_the_settings_gets_one_message() {
    let site = Site::new(1);
    site.write("typo.toml", "intervall = '1h'");
    site.write("table.toml", "[[stack]]\nname = 'a'\npath = '/opt'");
    for (flags, words) in [
        ("--case gemm:m=1", "gemm:m=1"),
        ("--stack train=missing", "there is no folder"),
        ("--collector ftp://a", "is not a collector's URL"),
        ("--state-dir typo.toml", "cannot use the state folder"),
        ("--node=", "node name"),
        ("--site-test other:a=true", "its stack is not one of those"),
        ("--config typo.toml", "unknown key \"intervall\""),
        ("--config table.toml", "unknown field `path`"),
    ] {
        Ran::of(&mut site.agent(flags)).assert_error(words);
    }
}

#[test]
fn a_stack_in_the_settings_file_has_variables_of_its_own() {
    let site = Site::new(1);
    let toml = "[[stack]]\nname = 'exact'\n[stack.env]\nNVIDIA_TF32_OVERRIDE = '0'\n[[stack]]\n";
    site.write("agent.toml", toml);
    site.once("--config agent.toml").succeeded();
    let rows = site.server.results();
    let seen =
        rows.iter().map(|row| json!([row["stack"], row["version.env.NVIDIA_TF32_OVERRIDE"]]));
    let seen: Vec<_> = seen.filter(|pair| pair[1] == "0").collect();
    assert_eq!((rows.len(), seen), (2, vec![json!(["exact", "0"])]));
}

#[test]
fn without_a_gpu_the_agent_stays_and_the_node_is_untested() {
    let site = Site::on(Rig::without_driver());
    let agent = site.start("");
    assert_eq!(site.server.node()["health"], "untested");
    assert!(site.retest()["obstacle"].to_string().contains("no NVIDIA driver"));
    site.once("").assert_error("another agent is using");
    assert!(agent.stop(Signal::TERM).success());
}

#[test]
fn a_refused_record_is_counted_and_blocks_nothing() {
    let site = Site::new(1);
    site.once(&format!("--node former --collector {}", no_collector())).assert_error("spooled");
    let _agent = site.start("");
    assert_eq!(site.server.node()["name"], "gpu7");
    drop(_agent);
    let _agent = site.start("");
    site.server.wait_for_reason("dropped 2 records");
}

#[test]
fn a_damaged_spool_is_reported_and_replaced() {
    let site = Site::new(1);
    fs::create_dir(site.path("state")).unwrap();
    site.write("state/spool.db", &"not a database ".repeat(999));
    site.once("").succeeded();
    site.server.wait_for_reason("the spool was damaged");
    assert_eq!(site.server.node()["health"], "healthy");
}

#[test]
fn a_disk_that_takes_no_writes_is_reported_and_runs_still_arrive() {
    let site = Site::new(1);
    let mut limited = site.rig.command("sh");
    limited.args(["-c", r#"trap '' XFSZ; ulimit -f 2; exec "$@""#, "sh"]);
    Ran::of(&mut wrapped(&site.agent("--once"), limited)).succeeded();
    site.server.wait_for_reason("the spool cannot be written");
    assert_eq!(site.count("status", "pass"), 1);
}

#[test]
fn every_event_arrives_once_although_both_sides_are_killed() {
    let mut site = Site::new(1);
    let address = site.server.url.trim_start_matches("http://").to_owned();
    let mut agent = site.start("--interval 1s");
    let codes = [13, 31, 43, 45];
    for (at, code) in codes.into_iter().enumerate() {
        site.server.stop(Signal::KILL);
        site.rig.tree.log(&format!("NVRM: Xid (PCI:0000:18:00): {code}, pid=1, name=python"));
        std::thread::sleep(std::time::Duration::from_millis(40) * at as u32);
        if at % 2 == 0 {
            agent.stop(Signal::KILL);
            agent = Daemon::start(&mut site.agent("--interval 1s"));
        }
        site.server = Server::start_with(site.rig.path(), &["--listen", &address]);
    }
    let events = || site.server.run("nodes gpu7 --format json").stdout.matches("\"xid\"").count();
    wait_until("the events", || events() >= codes.len());
    assert_eq!(site.retest()["state"], "done");
    assert_eq!(events(), codes.len());
}

#[test]
fn check_hands_in_its_run_under_a_name_of_its_own_and_keeps_its_exit_code() {
    let site = Site::new(1);
    site.write("busy", "");
    let _agent = site.start("--busy-file busy");
    let check = |to: &str| {
        let mut check = site.rig.command(crate::binary());
        check.args(["check", "--case", GEMM, "--stack", "job=system", "--report-to", to]);
        check.env("GPUVITALS_NODE", "elsewhere").current_dir(site.rig.path());
        Ran::of(&mut check).succeeded().stderr
    };
    assert_eq!(check("state/agent.sock"), "");
    wait_until("the run", || site.count("stack", "check:job") == 1);
    assert_eq!(site.server.node()["health"], "healthy");
    let mode = site.path("state/agent.sock").metadata().unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);

    assert_eq!(check(&site.server.url), "");
    let nodes =
        BTreeSet::from_iter(site.server.results().iter().map(|row| row["node"].to_string()));
    assert_eq!(Vec::from_iter(nodes), ["\"elsewhere\"", "\"gpu7\""]);
    for nobody in ["state/missing.sock", &no_collector(), "ftp://a"] {
        assert!(check(nobody).contains("the run was not handed in"));
    }
}

/// `tests/gpu/agent.rs` recorded these runs on a real GPU.
#[tokio::test(flavor = "multi_thread")]
async fn recorded_runs_of_a_real_regression_name_its_cause() {
    let (recording, mut merger) =
        (include_str!("../../fixtures/cudnn-swap.jsonl"), Merger::default());
    for row in Reader::new(recording.as_bytes(), &Options::default()).unwrap() {
        merger.add(row.unwrap()).unwrap();
    }
    let records: Vec<_> = merger.drain().collect();
    let age = Timestamp::now().duration_since(records.last().unwrap().time);
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path());
    let mut client = IngestServiceClient::new(connect(&server.url.parse().unwrap()).await.unwrap());
    for record in records {
        assert_eq!(server.finding("wrong-result"), None);
        let record = Some(PackedRecord::pack(&Record { time: record.time + age, ..record }));
        client.submit(SubmitRequest { record }).await.unwrap();
    }
    let finding = server.finding("wrong-result").unwrap();
    assert_eq!(
        finding["changes"],
        json!([{"component": "cudnn", "from": "9.14.0", "to": "9.19.0"}])
    );
    let case = "attention:batch=1,heads=2,q=192,kv=192,dim=64,type=bf16,scores=low,pass=train";
    assert_eq!(finding["cases"], json!([case]));
    assert_eq!(server.run("gate cudnn=9.19").code, 1);
}
