//! `collector`, `simulate` and `nodes`, as processes.

use std::{fs, net::TcpListener, process::Stdio, thread, time::Duration};

use rustix::process::{Pid, Signal, getpriority_process};
use serde_json::Value;
use tempfile::tempdir;

use crate::support::{
    daemon::wait_until,
    server::{Ran, Server, gpuvitals},
};

fn runs(nodes: &Value) -> Vec<u64> {
    nodes["nodes"].as_array().unwrap().iter().map(|node| node["runs"].as_u64().unwrap()).collect()
}

#[test]
fn a_fleet_reads_the_same_over_grpc_over_http_and_from_the_file() {
    let folder = tempdir().unwrap();
    let mut server = Server::start(folder.path());
    assert!(server.run("nodes").succeeded().stdout.starts_with("No node has reported yet"));
    server.run("simulate --nodes 7 --rounds 20 --gpus 2 --cases 2 --rollouts").succeeded();

    let over_grpc = server.run("nodes --format json").json();
    assert_eq!(runs(&over_grpc), [20; 7]);
    assert_eq!(over_grpc["nodes"][2]["health"], "faulty");
    let over_http: Value = serde_json::from_str(&server.get("/api/v1/nodes").1).unwrap();
    assert_eq!(over_http["nodes"], over_grpc["nodes"]);
    assert_eq!(
        ["/readyz", "/api/v1/findings", "/api/v1/nodes/x"].map(|path| server.get(path).0),
        [200, 200, 404]
    );

    let table = server.run("nodes").stdout;
    assert!(table.lines().nth(1).unwrap().starts_with("sim0003 (simulated)  faulty"), "{table}");
    let page = server.run("nodes sim0003").stdout;
    for words in ["wrong-result in gemm:", "Xid 63", "9.18.1"] {
        assert!(page.contains(words), "{page}");
    }
    server.run("nodes nobody").assert_error("no node named \"nobody\"");

    assert!(server.stop(Signal::TERM).success());
    let from_file = Ran::of(gpuvitals(["nodes", "--format", "json", "--db"]).arg(&server.database));
    assert_eq!(from_file.json()["nodes"], over_grpc["nodes"]);
}

#[test]
fn killing_the_collector_loses_and_doubles_nothing() {
    let folder = tempdir().unwrap();
    let mut server = Server::start(folder.path());
    let address = server.url.trim_start_matches("http://").to_owned();
    let mut fleet = server.command("simulate --nodes 4 --rounds 300 --gpus 2 --cases 4");
    let mut fleet = fleet.stdout(Stdio::null()).spawn().unwrap();
    for least in [1, 60, 120] {
        let mut stored = Vec::new();
        while stored.len() < 4 || stored.iter().any(|&runs| runs < least) {
            thread::sleep(Duration::from_millis(5));
            stored = runs(&serde_json::from_str(&server.get("/api/v1/nodes").1).unwrap());
        }
        server.stop(Signal::KILL);
        server = Server::start_with(folder.path(), &["--listen", &address]);
    }
    assert!(fleet.wait().unwrap().success());
    assert_eq!(runs(&server.run("nodes --format json").json()), [300; 4]);
}

#[test]
fn what_cannot_be_reached_or_opened_gets_one_clear_message() {
    let folder = tempdir().unwrap();
    let mut server = Server::start(folder.path());
    let run = |words: &str| Ran::of(gpuvitals(words.split(' ')).current_dir(&folder));

    run("nodes --db missing.db").assert_error("there is no database at missing.db");
    assert!(!folder.path().join("missing.db").exists());
    run("nodes --collector ftp://x").assert_error("is not a collector's URL");
    run(&format!("nodes --collector {}", server.http_url)).assert_error("this is its HTTP port");

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    run(&format!("collector --db other.db --listen {}", taken.local_addr().unwrap()))
        .assert_error("cannot listen on");
    fs::write(folder.path().join("settings.toml"), "db = 'other.db'\nlisen = '127.0.0.1:0'")
        .unwrap();
    run("collector --config settings.toml").assert_error("unknown key \"lisen\"");

    // Bound, so that nobody else has the port, but not listening.
    let deaf = tokio::net::TcpSocket::new_v4().unwrap();
    deaf.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", deaf.local_addr().unwrap());
    for command in ["nodes", "retest --all", "simulate --nodes 3 --rounds 1"] {
        run(&format!("{command} --collector {url}"))
            .assert_error(&format!("cannot reach the collector at {url}"));
    }
    assert!(server.stop(Signal::INT).success());
}

#[test]
fn a_large_fleet_is_listed_from_its_worst_and_counted_whole() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    let status = |node| if node == 1001 { "skipped" } else { "pass" };
    let rows = (0..1002).map(|node| format!("1780000000,n{node},a,{}\n", status(node)));
    let file = folder.path().join("history.csv");
    fs::write(&file, "time,node,case,status\n".to_owned() + &String::from_iter(rows)).unwrap();
    Ran::of(server.command("import").arg(file)).succeeded();

    let listed = |table: &str| table.lines().filter(|line| line.starts_with('n')).count();
    let (worst, all) = (server.run("nodes").stdout, server.run("nodes --all").stdout);
    assert_eq!([listed(&worst), listed(&all)], [1000, 1002]);
    assert!(worst.lines().nth(1).unwrap().starts_with("n1001  untested"), "{worst}");
    assert!(worst.contains("1002 nodes: 1 untested, 1001 healthy\nThese are the worst 1000"));
    assert_eq!(runs(&server.run("nodes --format json").json()).len(), 1002);
}

#[test]
fn only_the_writer_yields_the_processor() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    let niceness = |thread| getpriority_process(Pid::from_raw(thread)).ok();
    let pid = server.pid().as_raw_pid();
    let yielding = || {
        let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
        let nicer = threads.filter(|thread| {
            niceness(thread.file_name().to_string_lossy().parse().unwrap()) > niceness(pid)
        });
        Vec::from_iter(nicer.map(|thread| fs::read_to_string(thread.path().join("comm")).unwrap()))
    };
    // At the lowest priority already, there is none to give up.
    let expected = if niceness(pid) == Some(19) { 0 } else { 1 };
    wait_until("the writer", || yielding() == vec!["writer\n"; expected]);
}
