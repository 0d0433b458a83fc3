//! NCCL over stand-in GPUs.

use gpuvitals_standins::{
    Effect::{ErraticValue, Hang, Signal, Slower, Status, Sticky, WrongValue},
    Fault,
    Library::{Cublas, Nccl},
    Rig,
    script::Listing,
};

use crate::support::checked::{Checked, GEMM, assert_says, check, check_with, command};

pub(crate) const ALL_REDUCE: &str = "nccl:op=all-reduce,bytes=4096,type=bf16";
const OPS: [&str; 5] = ["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "send-receive"];

pub(crate) fn node(gpus: u32, faults: impl IntoIterator<Item = Fault>) -> Rig {
    let rig = Rig::new(gpus);
    rig.stack("system", &[Cublas("13.1.0"), Nccl("2.28.3")]);
    rig.edit(|script| script.faults.extend(faults));
    rig
}

fn each_op() -> [String; 5] {
    OPS.map(|op| format!("nccl:op={op},bytes=4096,type=f16"))
}

#[test]
fn every_operation_passes_on_eight_gpus_with_its_bus_bandwidth() {
    let rig = node(8, []);
    let checked = check(&rig, &each_op()).exits(0);
    assert_eq!((checked.outcomes(), rig.contexts().len()), (vec!["pass"; 40], 8));
    let number = |key| checked.results()[0][key].as_f64().unwrap();
    assert!((number("throughput") * 1e9 * number("seconds") - 4096.0 * 1.75).abs() < 1e-6);
}

#[test]
fn one_wrong_value_is_caught_in_every_operation_and_laid_on_the_stack() {
    let checked = check(&node(3, [WrongValue.on("nccl")]), &each_op()).exits(4);
    assert_eq!(checked.outcomes(), ["wrong-result"; 15]);
    check(&node(4, [WrongValue.on("nccl:ranks=4")]), &[ALL_REDUCE]).exits(4);
}

#[test]
fn one_gpu_costs_nothing_unless_ranks_are_asked_for() {
    let rig = node(1, []);
    assert_eq!(check(&rig, &[GEMM, ALL_REDUCE]).exits(0).outcomes(), ["pass", "skipped"]);
    assert_eq!(rig.contexts().len(), 1);
    assert_eq!(check(&rig, &[format!("{ALL_REDUCE},ranks=2")]).exits(0).outcomes(), ["pass"]);
}

#[test]
fn a_busy_gpu_is_left_out_and_the_smaller_group_has_no_time() {
    let rig = node(3, []);
    rig.edit(|script| script.gpus[1].run(99, 1 << 30, Listing::Compute));
    let checked = check(&rig, &[ALL_REDUCE]).exits(0);
    assert_eq!(checked.outcomes(), ["pass", "skipped", "pass"]);
    assert!(checked.results().iter().all(|result| result["seconds"].is_null()));
}

#[test]
fn pairs_name_a_bad_gpu_or_link() {
    for (fault, blamed, name) in [
        (WrongValue.on("nccl").gpu(5), &[5][..], "GPU 5"),
        (ErraticValue.on("*").gpu(6), &[6], "GPU 6"),
        (WrongValue.on("nccl:link=2-5"), &[2, 5], "the link between GPUs 2 and 5"),
    ] {
        let checked = check(&node(8, [fault]), &[ALL_REDUCE]).exits(1);
        let expected = (0..8).map(|gpu| if blamed.contains(&gpu) { "gpu" } else { "" });
        assert_eq!(checked.column("blame"), Vec::from_iter(expected));
        assert_says(&checked.first_failure()["advice"], name);
    }
}

#[test]
fn only_what_points_to_the_stack_is_laid_on_it() {
    for (gpus, faults, code) in [
        (4, vec![Status(3).on("nccl:link=0-1")], 4),
        (4, vec![WrongValue.on("nccl:link=0-2"), WrongValue.on("nccl:link=1-2")], 3),
        (4, vec![Sticky(220).on("nccl:ranks=4,link=2-3").gpu(2)], 3),
        (2, vec![WrongValue.on("nccl:link=0-1")], 3),
        (3, vec![Sticky(214).on("*").gpu(2)], 1),
    ] {
        check(&node(gpus, faults), &[ALL_REDUCE]).exits(code);
    }
    let rig = node(4, [Status(1).on("nccl:link=0-2")]);
    check(&rig, &["nccl:op=send-receive,bytes=1048576,type=f64"]).exits(3);
}

#[test]
fn a_race_drains_nothing() {
    for seed in 0..3 {
        let rig = node(4, [WrongValue.on("nccl").sometimes(0.1, seed)]);
        check(&rig, &[ALL_REDUCE]).exits_among(&[0, 3, 4]);
    }
}

#[test]
fn a_rank_that_hangs_or_dies_ends_them_all() {
    for (effect, class) in [(Hang, "hang"), (Signal(11), "crash")] {
        let rig = node(8, [effect.on("nccl:ranks=8").gpu(3).once()]);
        let checked = check_with(&rig, &["--case-timeout", "5s"], &[ALL_REDUCE]).exits(3);
        assert_eq!(checked.outcomes(), [class; 8]);
        assert_eq!(rig.holders(), [0; 0]);
    }
}

#[test]
fn a_slow_link_is_named() {
    let problems = |faults: Vec<Fault>| {
        let checked = check(&node(8, faults), &["nccl:op=send-receive,bytes=1048576,type=f64"]);
        checked.exits(0).json["stacks"][0]["problems"].clone()
    };
    assert_says(
        &problems(vec![Slower(4.0).on("nccl:link=2-5")]),
        "4.0 times as long over the link between GPUs 2 and 5",
    );
    assert_eq!(problems(vec![]), serde_json::json!([]));
}

#[test]
fn compare_has_a_verdict_on_nccl_only_where_it_ran() {
    let compare = |gpus: u32, faults: Vec<Fault>| {
        let rig = node(gpus + 1, faults);
        rig.edit(|script| script.gpus[0].run(99, 1 << 30, Listing::Compute));
        let new = rig.stack("new", &[Cublas("13.1.0"), Nccl("2.28.9")]);
        Checked::json(&mut command(
            &rig,
            &["compare", "--stack", "system", "--stack", &new],
            &[GEMM, ALL_REDUCE],
        ))
    };
    assert_eq!(compare(1, vec![]).exits(3).json["untested"][0]["component"], "nccl");
    assert_eq!(compare(2, vec![]).exits(0).json["compared"], 2);
    let slower = compare(2, vec![Slower(1.2).on("nccl").version("2.28.9")]).exits(1);
    assert_eq!(slower.json["findings"][0]["cases"][0], ALL_REDUCE);
}
