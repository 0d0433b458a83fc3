//! An operator's day with a dozen agents: a fault, its page, silence, repair, burn-in, return and relapse.

use std::{
    fs,
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, routing::post};
use gpuvitals_standins::{Effect::WrongValue, Library, Rig, script::Sensor};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{GEMM, agent_on};
use crate::{
    findings::paste,
    hardware::shrink,
    monitoring::receive,
    support::{
        checked::assert_says,
        daemon::{Daemon, wait_for, wait_until},
        metrics::Metrics,
        server::Server,
    },
};

const SICK: usize = 6;

#[test]
fn a_day_on_sqlite() {
    let folder = tempfile::tempdir().unwrap();
    go_through(folder.path().join("fleet.db"));
}

fn rig(node: usize) -> Rig {
    let rig = Rig::new(2);
    rig.stack("system", Library::RECENT);
    shrink(&rig);
    for gpu in 0..2 {
        fit(&rig, gpu, 10 * node + gpu);
    }
    rig
}

fn fit(rig: &Rig, slot: usize, board: usize) {
    rig.edit(|script| {
        script.gpus[slot].uuid = format!("GPU-{board:08x}-0000-0000-0000-000000000000");
        script.gpus[slot].serial = format!("1650{board:09}");
    });
    rig.tree.add_gpu(&rig.script().gpus[slot], slot as u32);
}

pub(crate) fn go_through(database: PathBuf) {
    let calls = Arc::<Mutex<Vec<Value>>>::default();
    let taken = Arc::clone(&calls);
    let hook =
        async move |body: String| taken.lock().unwrap().push(serde_json::from_str(&body).unwrap());
    let (_runtime, address) = receive(Router::new().route("/", post(hook)).into(), None);
    let told = |event: &str| {
        Vec::from_iter(calls.lock().unwrap().iter().filter(|it| it["event"] == event).cloned())
    };
    let server = Server::launch_on(database, |mut collector| {
        collector.env("GPUVITALS_WEBHOOK", format!("http://{address}"));
        collector
    });
    let ask = |words: &str| server.run(&format!("{words} --format json")).succeeded().json();
    let listed =
        |filter: &str| server.run(&format!("nodes {filter} --format hostlist")).succeeded().stdout;
    let alerts = || Metrics::at(&server.http_url).values("node_attention gpu07").len();

    let rigs = Vec::from_iter((1..=12).map(rig));
    let start = |at: usize| {
        let flags = format!("--node gpu{:02} --rack r{} --probe-interval 20s", at + 1, at / 6);
        Daemon::start(&mut agent_on(&rigs[at], &server, &flags))
    };
    let mut agents = Vec::from_iter((0..12).map(start));
    wait_until("a healthy fleet", || listed("--health healthy") == "gpu[01-12]\n");
    assert_eq!(listed("gpu[05-08] --rack r1"), "gpu[07-08]\n");

    // The fault.
    let sick = &rigs[SICK];
    sick.inject(WrongValue.on("gemm").gpu(1));
    let tested = server.run("retest gpu[06-07] --runs 2 --wait --format json");
    let verdicts = [0, 1].map(|at| tested.json()["nodes"][at]["verdict"].clone());
    assert_eq!((tested.code, json!(verdicts)), (1, json!(["healthy", "faulty"])));
    let call = wait_for("the webhook", || told("nodes-faulty").pop());
    assert_eq!((&call["nodes"], alerts()), (&json!(["gpu07"]), 1));
    let (code, page) =
        server.get(call["url"].as_str().unwrap().strip_prefix(&server.http_url).unwrap());
    assert!(
        code == 200 && page.contains("GPU 1 (0000:") && page.contains("Latest results"),
        "{page}"
    );
    let finding = server.finding("wrong-result").unwrap();
    let id = finding["id"].as_str().unwrap();
    let see_it = server
        .run("regressions")
        .stdout
        .lines()
        .find_map(|it| Some(it.split_once("see it")?.1.to_owned()));
    assert_eq!(paste(&see_it.unwrap()).code, 1);

    // It killed a job.
    let log = sick.path().join("job.log");
    let now = jiff::Timestamp::now();
    fs::write(
        &log,
        format!("{now:.0} gpu07:1:1 [1] NCCL WARN Cuda failure 'unspecified launch failure'\n"),
    )
    .unwrap();
    let cause = &ask(&format!("diagnose {}", log.display()))["causes"][0];
    assert_eq!(cause["class"], "hardware-fault", "{cause}");
    assert_says(&cause["summary"], "Node gpu07");

    // Maintenance mutes, and hides nothing.
    ask("silence gpu07 --for 2h --note ticket-17 --author ops");
    let node = &ask("nodes gpu07")["nodes"][0];
    assert!(node["health"] == "faulty" && node["silenced_until"].is_string(), "{node}");
    assert_eq!(alerts(), 0);
    let report = server.run("report gpu07").succeeded().stdout;
    for words in ["1650000000071", "wrong-result in gemm", "nvidia-bug-report.sh", Rig::DRIVER] {
        assert!(report.contains(words), "{words} is not in {report}");
    }
    ask(&format!("acknowledge {id} --note ticket-17 --author ops"));

    // The repair, and its proof.
    agents.remove(SICK).stop(Signal::TERM);
    sick.edit(|script| script.faults.clear());
    fit(sick, 0, 999);
    sick.tree.boot("second");
    sick.tree.write("proc/uptime", "1.00 1.00\n");
    std::thread::sleep(Duration::from_secs(2));
    agents.push(start(SICK));
    wait_until("its return", || ask("nodes gpu07")["nodes"][0]["connected"] == true);
    assert_eq!(
        server.run("retest gpu07 --wait").code,
        3,
        "passes alone do not clear wrong results"
    );
    let awaits_remap = |count| {
        sick.edit(|script| script.gpus[1].set(Sensor::RemapPending, count));
        let is_told = || ask("nodes gpu07")["nodes"][0]["reasons"].to_string().contains("bad row");
        wait_until("the reading", || is_told() == (count > 0));
    };
    awaits_remap(1);
    let degraded = server.run("retest gpu07 --suite burn-in --duration 1s --wait");
    assert!(degraded.code == 3 && degraded.stdout.contains("still degraded"), "{degraded:?}");
    awaits_remap(0);
    let burned = server.run("retest gpu07 --suite burn-in --duration 1s --wait").succeeded();
    assert!(burned.stdout.contains("Healthy:"), "{burned:?}");
    assert_eq!(ask(&format!("regressions {id}"))["findings"][0]["status"], "recovered");
    assert!(
        !server.run("regressions").stdout.contains(id)
            && server.run("regressions --all").stdout.contains(id)
    );
    assert_eq!(told("nodes-cleared").len() + told("recovered").len(), 0, "it is silenced");
    ask("silence --undo gpu07");
    wait_for("the all-clear", || told("nodes-cleared").pop());
    assert_eq!(listed("--health healthy"), "gpu[01-12]\n");

    // The relapse.
    let opened = told("opened").len();
    sick.inject(WrongValue.on("gemm").gpu(1));
    assert_eq!(server.run("retest gpu07 --wait").code, 1);
    wait_until("both calls", || told("nodes-faulty").len() == 2 && told("opened").len() > opened);
    assert_eq!(alerts(), 1);
    sick.edit(|script| script.faults.clear());
    assert_eq!(server.run("retest gpu07 --wait").code, 1, "a fault that returns is not cured");
    assert_eq!(ask("nodes gpu07")["nodes"][0]["action"], "replace");

    let events = ask("history gpu07")["events"].as_array().unwrap().clone();
    let mut rest = events.iter().map(|event| format!("{} {}", event["kind"], event["message"]));
    for words in [
        "\"failure\"",
        "faulty: GPU 1",
        "ticket-17 (ops)",
        "\"reboot\"",
        "serial 1650000000999",
        "\"healthy",
        "\"burn-in\"",
        "ended by",
        "\"failure\"",
    ] {
        assert!(
            rest.any(|event| event.contains(words)),
            "{words} is not in its place in {events:#?}"
        );
    }
    assert!(
        events.iter().any(|event| event.to_string().contains("Its tests passed")),
        "{events:#?}"
    );
    let points = ask(&format!("history gpu[01-02] --case {GEMM}"))["points"].clone();
    assert!(points[0]["seconds"].is_f64() && points[0]["gpu_index"] == 0, "{points}");
}
