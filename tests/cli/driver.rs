//! The driver's own paths.

use std::time::Duration;

use gpuvitals_standins::{
    Effect::{Delay, Workspace, WrongValue},
    Library::{Cublas, Cuda},
    Rig,
};
use serde_json::json;

use crate::support::checked::{Checked, GEMM, check, command, node};

const PATHS: [&str; 11] = [
    "launch",
    "sync",
    "graph",
    "graph-build",
    "alloc",
    "alloc-tail",
    "pool",
    "pin",
    "copy",
    "ipc",
    "jit",
];

fn cases(paths: &[&str]) -> Vec<String> {
    paths.iter().map(|path| format!("driver:of={path}")).collect()
}

#[test]
fn every_path_is_timed() {
    let checked = check(&node(1), &cases(&PATHS)).exits(0);
    assert_eq!(checked.outcomes(), ["pass"; 11]);
    assert!(checked.results().iter().all(|result| result["seconds"].as_f64() > Some(0.0)));
}

#[test]
fn a_lost_kernel_and_wrong_memory_are_caught() {
    for (fault, paths) in [
        ("kernel:name=tick", &["launch", "sync", "graph", "graph-build"][..]),
        ("copy:route=to-gpu", &["pin"]),
        ("shared", &["ipc"]),
    ] {
        let rig = node(1);
        rig.inject(WrongValue.on(fault));
        let checked = check(&rig, &cases(paths)).exits(3);
        assert_eq!(checked.outcomes(), vec!["wrong-result"; paths.len()], "{fault}");
    }
}

/// The driver against a forward-compatible libcuda.
fn compare(rig: &Rig, cases: &[String]) -> Checked {
    let compat = rig.stack("compat", &[Cuda("595.45.04"), Cublas("13.1.0")]);
    Checked::json(&mut command(rig, &["compare", "--stack", "system", "--stack", &compat], cases))
}

#[test]
fn a_slower_call_of_a_newer_libcuda_is_found_in_its_own_path() {
    let rig = node(1);
    rig.inject(Delay(Duration::from_millis(40)).on("cuMemHostAlloc").version("595"));
    let json = compare(&rig, &[GEMM.into(), "driver:of=pin".into()]).exits(1).json;
    assert_eq!(json["findings"][0]["cases"], json!(["driver:of=pin"]));
    assert_eq!(
        json["changes"],
        json!([{"component": "libcuda", "from": Rig::DRIVER, "to": "595.45.04"}])
    );
}

#[test]
fn a_pool_that_holds_more_is_found() {
    let rig = node(1);
    rig.inject(Workspace(64 << 20).on("pool").version("595"));
    let json = compare(&rig, &cases(&["pool"])).exits(1).json;
    assert!(json["findings"].as_array().unwrap().iter().any(|it| it["kind"] == "more-memory"));
}
