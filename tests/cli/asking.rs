//! `nodes` with filters, `history`, `outliers`, `silence` and `report`, on imported history.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    checked::assert_says,
    server::{Ran, Server, gpuvitals},
};

/// Nine days of n01 to n08, in two racks. The last GPU of n03 takes 30% longer in case `a`, n05 takes
/// CUDA 12.8.1 on day 5, and n02 logs Xid 79 at noon on day 7.
fn fleet() -> (TempDir, Server) {
    let mut table = String::from("time,node,rack,gpu,gpu_model,case,seconds,version.cudart,xid\n");
    for (day, node) in (1..=9).flat_map(|day| (1..=8).map(move |node| (day, node))) {
        let version = if node == 5 && day >= 5 { "12.8.1" } else { "12.8" };
        for (gpu, case) in (0..4).flat_map(|gpu| ["a", "b"].map(|case| (gpu, case))) {
            let seconds = if (node, gpu, case) == (3, 3, "a") { 1.3 } else { 1.0 };
            let place = format!("n{node:02},r{},GPU-{node}{gpu}77777777", node / 5);
            table += &format!(
                "2026-03-{day:02}T00:00:00Z,{place},NVIDIA H100,{case},{seconds},{version},\n"
            );
        }
    }
    table += "2026-03-07T12:00:00Z,n02,r0,GPU-2177777777,NVIDIA H100,,,12.8,79\n";
    let folder = tempfile::tempdir().unwrap();
    let (server, path) = (Server::start(folder.path()), folder.path().join("rows.csv"));
    fs::write(&path, table).unwrap();
    server.run(&format!("import {}", path.display())).succeeded();
    (folder, server)
}

fn ask(server: &Server, words: &str) -> Value {
    server.run(&format!("{words} --format json")).succeeded().json()
}

fn column(rows: &Value, field: &str) -> String {
    Vec::from_iter(rows.as_array().unwrap().iter().map(|row| row[field].to_string()))
        .join(" ")
        .replace('"', "")
}

#[test]
fn nodes_are_chosen_by_list_version_rack_and_difference() {
    let (_folder, server) = fleet();
    for (filter, nodes) in [
        ("n[02-04,08]", "n[02-04,08]"),
        ("n03", "n03"),
        ("--runs cudart=12.8", "n[01-08]"),
        ("--runs cudart==12.8 --rack r1", "n[06-08]"),
        ("--differ", "n05"),
        ("--health faulty", ""),
    ] {
        assert_eq!(
            server.run(&format!("nodes {filter} --format hostlist")).succeeded().stdout.trim(),
            nodes
        );
    }
    assert!(
        server
            .run("nodes --differ")
            .stdout
            .contains("cudart 12.8.1 in stack system, where 7 of 8 have 12.8")
    );
    server.run("nodes n[08-09]").assert_error("no node named \"n09\"");
    server.run("nodes --rack r9").assert_error("no rack");
    server.run("nodes n[08").assert_error("brackets");
    server.run("nodes --runs cudrat=12").assert_error("there are cudart");

    for (query, nodes) in [
        ("q=12.8.1", "n05"),
        ("q=cudart+12.8.1", "n05"),
        ("q=77", ""),
        ("q=gpu-4177", "n04"),
        ("q=n[01-02]", "n01 n02"),
        ("q=n[00-01]", "n01"),
        ("q=h100&rack=r0", "n01 n02 n03 n04"),
        ("q=a100", ""),
    ] {
        let found: Value =
            serde_json::from_str(&server.get(&format!("/api/v1/nodes?{query}")).1).unwrap();
        assert_eq!(column(&found["nodes"], "name"), nodes, "{query}");
    }
    for path in [
        "/nodes?helth=faulty",
        "/api/v1/nodes?helth=faulty",
        "/findings?x=1",
        "/api/v1/findings?x=1",
    ] {
        assert_eq!(server.get(path).0, 400, "{path}");
    }
}

#[test]
fn a_misspelt_filter_of_findings_does_not_pass_for_good_news() {
    let (_folder, server) = fleet();
    let warning = |filter| ask(&server, &format!("regressions {filter}"))["warning"].clone();
    assert_eq!(warning("--component cudart --gpu-model h100"), Value::Null);
    assert_says(&warning("--component cudrat"), "reports a component cudrat");
    assert_says(&warning("--gpu-model H10"), "has a GPU model H10");
    let said = "No node in the fleet reports a component cudrat.";
    assert!(server.run("regressions --component cudrat").stdout.contains(said));
    for path in ["/findings", "/api/v1/findings"] {
        assert!(server.get(&format!("{path}?component=cudrat")).1.contains(said), "{path}");
    }
}

#[test]
fn history_tells_events_in_order_and_a_case_beside_its_peers() {
    let (_folder, server) = fleet();
    let events = &ask(&server, "history n02,n05 --since 2026-03-02")["events"];
    assert_eq!(column(events, "kind"), "upgrade xid health health");
    assert_says(&events[0], "cudart 12.8 to 12.8.1");
    assert_says(
        &ask(&server, "history n02 --since 2026-03-07T13:00Z")["events"][0],
        "already faulty",
    );

    let points =
        &ask(&server, "history n03 --case a --since 2026-03-08 --until 2026-03-08")["points"];
    assert_eq!(column(points, "seconds"), "1.0 1.0 1.0 1.3");
    assert!((points[3]["peers"].as_f64().unwrap() - 1.0).abs() < 1e-3, "{points}");
    server.run("history n03 --case c").assert_error("their cases are a, b");
    server.run("history n03 --since 1d --until 2d").assert_error("lies before");
    let (_, page) = server.get("/nodes?name=n05&case=a");
    assert!(page.contains("class=\"turn\"") && page.contains("Its peers"), "{page}");
}

fn imported(rows: impl Iterator<Item = String>) -> (TempDir, Server) {
    let folder = tempfile::tempdir().unwrap();
    let (server, path) = (Server::start(folder.path()), folder.path().join("rows.csv"));
    fs::write(&path, format!("time,node,gpu,case,seconds,status,xid\n{}", String::from_iter(rows)))
        .unwrap();
    server.run(&format!("import {}", path.display())).succeeded();
    (folder, server)
}

#[test]
fn peers_are_as_they_were_at_that_time() {
    let row =
        |day, node| format!("2026-03-0{day}T00:00:0{node}Z,n{node},0,a,{},,\n", 1 + day / 3 % 2);
    let (_folder, server) = imported((1..9).flat_map(|day| (1..5).map(move |node| row(day, node))));
    let points = &ask(&server, "history n1 --case a")["points"];
    assert_eq!(column(points, "peers"), "1.0 1.0 2.0 2.0 2.0 1.0 1.0 1.0");
}

#[test]
fn a_report_has_the_xid_behind_many_failures_and_invents_no_swap() {
    let failures = (0..30)
        .map(|case| format!("2026-03-01T01:{case:02}:00Z,n1,GPU-{},c{case},,fail,\n", case % 4));
    let (_folder, server) =
        imported(failures.chain(["2026-03-01T00:00:00Z,n1,GPU-1,,,,79\n".into()]));
    let report = server.run("report n1").succeeded().stdout;
    assert!(report.contains("| Xid 79 |") && !report.contains("took the place"), "{report}");
}

#[test]
fn the_gpu_that_lags_comes_first_with_its_figure() {
    let (_folder, server) = fleet();
    for (flags, pct) in [("", 14.0), ("--case a --gpu-model h100", 30.0)] {
        let gpus = &ask(&server, &format!("outliers {flags}"))["gpus"];
        assert_eq!(
            (&gpus[0]["gpu"], gpus.as_array().unwrap().len()),
            (&json!("GPU-3377777777"), 32)
        );
        let lags = [0, 1].map(|at| gpus[at]["slower_pct"].as_f64().unwrap());
        assert!((lags[0] - pct).abs() < 0.2 && lags[1].abs() < 0.2, "{lags:?}");
    }
    server.run("outliers --gpu-model a100").assert_error("no GPU model");
    server.run("outliers --case c").assert_error("have timed c");
}

#[test]
fn a_silence_is_kept_and_ends_and_moves_no_verdict() {
    let (folder, server) = fleet();
    let gate = || server.run("gate cudart=12.8.1 --format json").json();
    let before = gate();
    server.run("silence n[01-09] --for 1h --note x").assert_error("n09");
    server.run("silence n01 --for 1h --note ...").assert_error("must say why");
    server.run("silence n01 --for 2y --note x").assert_error("at most a year");
    ask(&server, "silence n[01-08] --for 1h --note cabling");
    ask(&server, "silence n02 --for 1s --note brief");
    ask(&server, "silence --undo n03");
    assert_eq!(gate(), before);
    drop(server);

    let server = Server::start(folder.path());
    crate::support::daemon::wait_until("the short one to run out", || {
        ask(&server, "silence")["silences"].as_array().unwrap().len() == 1
    });
    assert!(server.run("silence").stdout.contains("n[01,04-08]"));
    assert!(server.run("history n02").stdout.contains("its silence ran out"));
}

#[test]
fn an_error_just_after_its_node_s_xid_is_the_node_s_fault() {
    let (folder, server) = fleet();
    let first_cause = |time: &str, host: &str| {
        let log = folder.path().join("job.log");
        let error = "RuntimeError: CUDA error: unspecified launch failure";
        fs::write(
            &log,
            format!("[{time}] {host}:71:71 [0] NCCL INFO Init COMPLETE\n[{time}] {error}\n"),
        )
        .unwrap();
        let mut diagnose = server.command(&format!("diagnose --format json {}", log.display()));
        Ran::of(diagnose.env("TZ", "UTC-2")).succeeded().json()["causes"][0]["class"].clone()
    };
    for (time, host, class) in [
        ("2026-03-07 12:00:02", "n02", "hardware-fault"),
        ("2026-03-07 14:00:02", "n02.cluster.example", "hardware-fault"),
        ("2026-03-07 12:00:02", "n03", "app-bug"),
        ("2026-03-07 09:00:00", "n02", "app-bug"),
        ("2026-03-08 09:00:00", "n02", "app-bug"),
    ] {
        assert_eq!(first_cause(time, host), class, "{time} on {host}");
    }
}

#[test]
fn the_node_behind_an_error_is_found_among_many_hosts_and_after_a_long_wait() {
    let (folder, server) = fleet();
    let hosts = String::from_iter((1..=8).map(|node| {
        format!(
            "n0{node}:7:7 [0] NCCL INFO comm 0x5 rank {node} nranks 8 cudaDev 0 - Init COMPLETE\n"
        )
    }));
    let timeout = "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9, OpType=ALLREDUCE, Timeout(ms)=1800000)";
    for text in [
        format!("{hosts}[2026-03-07 12:30:10] {timeout}\n"),
        format!("{hosts}[2026-03-07 12:00:02] RuntimeError: NCCL error: unhandled cuda error\n"),
        "[2026-03-05 00:00:00] start\nRuntimeError: CUDA error: unspecified launch failure\n\
         slurmstepd: error: *** JOB 1 ON n02 CANCELLED AT 2026-03-07T12:00:09 ***\n"
            .into(),
    ] {
        let log = folder.path().join("job.log");
        fs::write(&log, &text).unwrap();
        let first = &ask(&server, &format!("diagnose {}", log.display()))["causes"][0];
        assert_says(&first["summary"], "Node n02 had a fault at");
    }
}

#[test]
fn a_report_keeps_a_node_s_text_from_becoming_markup() {
    let folder = tempfile::tempdir().unwrap();
    let rows = "time,node,case,status,message\n1780000000,a,\"gemm:m=8,n=8,k=8,type=f16\",fail,x | <b> [y](z)\n";
    fs::write(folder.path().join("rows.csv"), rows).unwrap();
    let run = |words: &str| {
        Ran::of(gpuvitals(words.split(' ')).args(["--db", "fleet.db"]).current_dir(&folder))
    };
    run("import rows.csv").succeeded();
    let report = run("report a").succeeded().stdout;
    assert!(
        report
            .contains(r"| 1 | 2026-05-28 20:26 UTC | 2026-05-28 20:26 UTC | x \| \<b\> \[y\](z) |"),
        "{report}"
    );
    run("report b").assert_error("no node or finding");
    run("nodes --collector 127.0.0.1:1").assert_error("not both");
}

#[test]
fn an_open_collector_answers_only_to_its_own_names_and_names_its_ports() {
    let folder = tempfile::tempdir().unwrap();
    let server =
        Server::start_with(folder.path(), &["--public-url", "https://gpus.example.org/fleet"]);
    let status = |host: &str, path: &str| {
        let mut stream = TcpStream::connect(server.http_url.trim_start_matches("http://")).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\nHost: {host}\r\n\r\n").unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).unwrap();
        answer[9..12].to_owned()
    };
    for host in
        ["localhost:7461", "127.0.0.1", "[::1]:80", "GPUS.example.org", "collector.monitoring.svc"]
    {
        assert_eq!(status(host, "/api/v1/nodes"), "200", "{host}");
    }
    for (host, path) in
        [("other.example.org", "/"), ("127.0.0.1.example.org:7461", "/metrics"), ("a b", "/")]
    {
        assert_eq!(status(host, path), "403", "{host}");
    }
    assert_eq!(status("other.example.org", "/healthz"), "200");
    Ran::of(&mut gpuvitals(["nodes", "--collector", &server.http_url]))
        .assert_error("this is its HTTP port");
}

#[test]
fn a_wait_ends_when_the_collector_never_answers() {
    let mute = TcpListener::bind("127.0.0.1:0").unwrap();
    for words in ["gate driver=1 --wait 1ms", "retest a --wait --timeout 1ms"] {
        let mut command = gpuvitals(words.split(' '));
        Ran::of(command.arg(format!("--collector={}", mute.local_addr().unwrap())))
            .assert_error("in time");
    }
}
