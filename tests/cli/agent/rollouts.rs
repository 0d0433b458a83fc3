//! A small fleet of live agents takes a driver, wave by wave.

use std::ops::Range;

use gpuvitals_standins::{Effect, Library, Rig, script::Failure};
use rustix::process::Signal;
use serde_json::Value;
use tempfile::TempDir;

use super::agent_on;
use crate::support::{
    daemon::{Daemon, wait_for, wait_until},
    server::{Ran, Server, gpuvitals},
};

const NEW: &str = "590.44.01";

/// Nodes `n0`, `n1` and so on, each in its own rack.
struct Fleet {
    agents: Vec<Option<Daemon>>,
    rigs: Vec<Rig>,
    server: Server,
    flags: &'static str,
    _folder: TempDir,
}

impl Fleet {
    /// Returns once every node has a baseline.
    fn new(nodes: usize, flags: &'static str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let rigs = Vec::from_iter((0..nodes).map(|_| Rig::new(1)));
        rigs.iter().for_each(|rig| drop(rig.stack("system", Library::RECENT)));
        let (agents, server) = (rigs.iter().map(|_| None).collect(), Server::start(folder.path()));
        let mut fleet = Self { agents, rigs, server, flags, _folder: folder };
        fleet.start(0..nodes);
        let has_baseline = |node| fleet.node(node).is_some_and(|it| it["runs"].as_u64() >= Some(3));
        wait_until("the baselines", || (0..nodes).all(has_baseline));
        fleet
    }

    fn start(&mut self, nodes: Range<usize>) {
        for node in nodes {
            let flags = format!("--node n{node} --rack r{node} --baseline-runs 3 {}", self.flags);
            let mut agent = agent_on(&self.rigs[node], &self.server, &flags);
            self.agents[node] = Some(Daemon::start(&mut agent));
        }
    }

    fn shut_down(&mut self, nodes: Range<usize>) {
        for agent in &mut self.agents[nodes] {
            assert!(agent.take().unwrap().stop(Signal::TERM).success());
        }
    }

    /// Reboots them into the driver, after `also` has changed what else it should.
    fn reboot(&mut self, nodes: Range<usize>, driver: &str, also: impl Fn(&Rig)) {
        self.shut_down(nodes.clone());
        for rig in &self.rigs[nodes.clone()] {
            rig.tree.boot(driver);
            rig.install_driver(driver);
            also(rig);
        }
        self.start(nodes);
    }

    /// The same, and waits for a run of each.
    fn install(&mut self, nodes: Range<usize>, driver: &str, also: impl Fn(&Rig)) {
        self.reboot(nodes.clone(), driver, also);
        let reports_it =
            |node| self.node(node).is_some_and(|it| it["versions"]["driver"] == driver);
        wait_until("the driver", || nodes.clone().all(reports_it));
    }

    fn node(&self, node: usize) -> Option<Value> {
        let answer = self.server.run(&format!("nodes n{node} --format json"));
        (answer.code == 0).then(|| answer.json()["nodes"][0].clone())
    }

    /// Waits for this verdict, and gives its reasons.
    #[track_caller]
    fn gate_says(&self, verdict: &str, flags: &str) -> String {
        wait_for(verdict, || {
            let answer = self.server.run(&format!("gate driver=590 --format json {flags}")).json();
            eprintln!("the gate says {}: {}", answer["verdict"], answer["reasons"]);
            (answer["verdict"] == verdict).then(|| answer["reasons"].to_string())
        })
    }

    fn with_good_canaries(nodes: usize, flags: &'static str) -> Self {
        let mut fleet = Self::new(nodes, flags);
        fleet.install(0..3, NEW, |_| {});
        fleet.gate_says("go", "");
        fleet
    }
}

#[test]
fn good_canaries_do_not_vouch_for_a_wave_that_is_away_or_untested() {
    let mut fleet = Fleet::with_good_canaries(6, "");
    fleet.gate_says("go", "--nodes n[0-2]");
    let reasons = fleet.gate_says("wait", "--nodes n[2-4],n9");
    assert!(reasons.contains("yet to report driver 590: n3, n4"), "{reasons}");
    assert!(reasons.contains("not in the fleet: n9"), "{reasons}");

    fleet.shut_down(3..6);
    let reasons = fleet.gate_says("wait", "");
    assert!(reasons.contains("went missing") && reasons.contains("n3, n4, n5"), "{reasons}");
    fleet.start(3..6);
    fleet.gate_says("go", "");

    fleet.flags = "--case-timeout 1h";
    fleet.reboot(3..6, NEW, |rig| rig.inject(Effect::Hang.on("gemm")));
    for (flags, words) in [("", "not enough yet"), ("--nodes n[3-5]", "pass tests on driver 590")] {
        let names_them =
            || fleet.gate_says("wait", flags).contains(&format!("{words}: n3, n4, n5"));
        wait_until(words, names_them);
    }
    fleet.install(3..6, NEW, |rig| rig.edit(|script| script.faults.clear()));
    fleet.gate_says("go", "--nodes n[3-5]");
    fleet.gate_says("go", "");
}

#[test]
fn nodes_that_passed_and_were_scaled_down_are_no_evidence_against_the_version() {
    let mut fleet = Fleet::with_good_canaries(4, "");
    fleet.shut_down(0..3);
    fleet.server.wait_for_reason("its agent has shut down");
    assert_eq!(fleet.server.run("gate driver=590").code, 0);

    // The same records, with a day gone by.
    let rows = fleet.server.run("export --format jsonl").succeeded().stdout;
    let rows = String::from_iter(rows.lines().map(|row| {
        let mut row: serde_json::Value = serde_json::from_str(row).unwrap();
        let time: jiff::Timestamp = row["time"].as_str().unwrap().parse().unwrap();
        row["time"] = (time - jiff::SignedDuration::from_hours(25)).to_string().into();
        format!("{row}\n")
    }));
    let [file, database] = ["all.jsonl", "later.db"].map(|it| fleet.rigs[0].path().join(it));
    let later = serde_json::json!({"time": jiff::Timestamp::now(), "node": "other", "case": "a", "seconds": 1});
    std::fs::write(&file, format!("{rows}{later}\n")).unwrap();
    let run = |words: &[&str]| Ran::of(gpuvitals(words).arg("--db").arg(&database));
    run(&["import", file.to_str().unwrap()]).succeeded();
    assert!(!run(&["regressions", "--format", "json"]).stdout.contains("\"n0\""));
    run(&["gate", "driver=590", "--nodes", "n[0-2]"]).succeeded();
}

#[test]
fn short_lived_nodes_leave_unnoticed_and_their_evidence_stays() {
    let mut fleet = Fleet::with_good_canaries(5, "--short-lived");
    fleet.shut_down(0..2);
    fleet.agents[3..].fill_with(|| None);
    let listed =
        || fleet.server.run("nodes --format json").json()["nodes"].as_array().unwrap().len();
    wait_until("one node", || listed() == 1);
    assert_eq!(fleet.server.run("gate driver=590").code, 0);
    assert!(!fleet.server.get("/metrics").1.contains("node=\"n0\""));
    assert_ne!(fleet.node(0).unwrap()["health"], "healthy");
}

#[test]
fn nodes_that_compute_wrong_results_since_a_driver_upgrade_are_degraded() {
    let mut fleet = Fleet::new(4, "");
    fleet.install(0..3, NEW, |rig| rig.inject(Effect::WrongValue.on("gemm")));
    assert!(fleet.gate_says("stop", "").contains("wrong results"));
    let advice = "roll the node back or drain it";
    let is_told = |node| fleet.node(node).unwrap()["reasons"].to_string().contains(advice);
    wait_until(advice, || (0..3).all(is_told));
    assert_eq!(
        [0, 3].map(|node| fleet.node(node).unwrap()["health"].clone()),
        ["degraded", "healthy"]
    );

    fleet.install(0..1, Rig::DRIVER, |rig| rig.edit(|script| script.faults.clear()));
    wait_until("recovery", || fleet.node(0).unwrap()["health"] == "healthy");
}

#[test]
fn a_driver_that_breaks_nvml_is_stopped_also_after_the_rollback() {
    let mut fleet = Fleet::new(4, "");
    fleet
        .install(0..3, NEW, |rig| rig.edit(|script| script.nvml_init = Some(Failure::Status(999))));
    fleet.gate_says("stop", "");
    fleet.install(0..3, Rig::DRIVER, |rig| rig.edit(|script| script.nvml_init = None));
    wait_until("recovery", || (0..3).all(|node| fleet.node(node).unwrap()["health"] == "healthy"));
    assert_eq!(fleet.server.run("gate driver=590").code, 1);
    assert_ne!(fleet.server.run(&format!("gate driver={}", Rig::DRIVER)).code, 1);
}
