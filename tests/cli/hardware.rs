//! The tests of SMs and of memory, and burn-in.

use gpuvitals_standins::{
    Effect::{ErraticValue, OtherBits, Slower, Status, WrongValue},
    Rig,
    script::Sensor,
};

use crate::support::checked::{Checked, assert_says, check, check_with, command, node};

const SM: &str = "hardware:of=sm";
const MEMORY: &str = "hardware:of=memory";

/// Its GPUs have little more memory than a context takes, since the host stands in for all of it.
pub(crate) fn shrink(rig: &Rig) {
    rig.edit(|script| script.gpus.iter_mut().for_each(|gpu| gpu.memory_bytes = 768 << 20));
}

fn small_node(gpus: u32) -> Rig {
    let rig = node(gpus);
    shrink(&rig);
    rig
}

#[test]
fn every_generation_s_units_agree_with_the_cpu() {
    let rig = small_node(3);
    rig.edit(|script| {
        (script.gpus[1].compute_capability, script.gpus[2].compute_capability) = ((7, 5), (7, 0))
    });
    let checked = check(&rig, &[SM, MEMORY]).exits(0);
    assert_eq!(checked.outcomes(), ["pass"; 6]);
    assert_eq!(checked.results()[1]["peak_bytes"], 190 << 20);
}

#[test]
fn one_flipped_bit_is_located_and_drains_the_node() {
    let rig = small_node(1);
    let flipped =
        |case| check_with(&rig, &["--stack-env", "system:GPUVITALS_FLIP_BIT=1"], &[case]).exits(1);
    let message = flipped(SM).first_failure()["message"].to_string();
    // The special functions go by the majority, and a stand-in has two SMs.
    assert_eq!(message.matches("is wrong on SM").count(), 10, "{message}");
    assert!(message.matches("is wrong on SM 1").count() >= 9, "{message}");
    assert_says(
        flipped(MEMORY).first_failure(),
        "1 word wrong in 190 MiB of addresses, such as at 0x8 (bits 0x1)",
    );
}

#[test]
fn work_that_a_sick_gpu_drops_is_its_fault_alone() {
    let rig = small_node(2);
    rig.inject(WrongValue.on("kernel:name=exercise").gpu(1));
    let checked = check(&rig, &[SM]).exits(1);
    assert_eq!(checked.outcomes(), ["pass", "wrong-result"]);
}

#[test]
fn memory_is_not_taken_from_a_gpu_that_a_job_is_on() {
    let rig = small_node(1);
    rig.edit(|script| script.gpus[0].run(9, 1 << 20, gpuvitals_standins::script::Listing::Compute));
    assert_eq!(check_with(&rig, &["--force"], &[SM, MEMORY]).outcomes(), ["pass", "skipped"]);
}

#[test]
fn a_burn_in_that_leaves_a_gpu_out_gives_no_verdict() {
    let rig = small_node(2);
    rig.edit(|script| script.gpus[1].run(9, 1 << 20, gpuvitals_standins::script::Listing::Compute));
    let checked = check(&rig, &[SM, "burn:type=f16,seconds=1"]).exits(3);
    assert_says(&checked.json["summary"], "was skipped: the GPU is busy");
}

#[test]
fn a_burn_in_reports_each_gpu_beside_its_siblings_and_what_went_wrong_meanwhile() {
    let rig = small_node(2);
    rig.edit(|script| script.gpus.iter_mut().for_each(|gpu| gpu.set(Sensor::Utilization, 100)));
    let mut burn_in =
        command(&rig, &["check", "--suite", "burn-in", "--duration", "1s", "--force"], &[""; 0]);
    let checked = std::thread::scope(|scope| {
        let checking = scope.spawn(|| Checked::json(&mut burn_in));
        crate::support::daemon::wait_until("the load", || !rig.contexts().is_empty());
        rig.edit(|script| script.gpus[1].set(Sensor::RemapFailed, 1));
        rig.edit(|script| script.gpus[1].set(Sensor::CorrectedErrors, 3));
        checking.join().unwrap().exits(1)
    });
    let burns = checked.results().iter().filter(|it| it["case"].to_string().contains("burn:"));
    assert_eq!(burns.filter(|it| it["status"] == "pass").count(), 2 * 8);
    let load = &checked.json["load"];
    assert_eq!([&load[0]["new_corrected_errors"], &load[1]["new_corrected_errors"]], [0, 3]);
    assert_eq!(load[0]["power_watts"], 71.5);
    assert_says(&checked.json["summary"], "Faulty");
}

const BURN: &str = "burn:type=f16,seconds=1";

#[test]
fn a_burn_in_that_a_gpu_declines_gives_no_verdict() {
    let rig = small_node(2);
    rig.inject(Status(15).on("gemm").gpu(1));
    assert_says(&check(&rig, &[SM, BURN]).exits(3).json["summary"], "was unsupported");
}

#[test]
fn a_small_part_of_memory_does_not_vouch_for_all() {
    let rig = node(1);
    let held = rig.script().gpus[0].memory_bytes - (768 << 20);
    rig.edit(|script| script.gpus[0].run(9, held, gpuvitals_standins::script::Listing::Graphics));
    assert_eq!(check(&rig, &[MEMORY]).exits(3).outcomes(), ["skipped"]);
}

#[test]
fn what_only_degrades_a_node_spoils_a_burn_in_from_a_file_too() {
    for (sensor, code, said) in
        [(Sensor::RemapPending, 3, "bad row"), (Sensor::UncorrectedErrors, 1, "under load")]
    {
        let rig = small_node(1);
        let suite = rig.path().join("burn.toml");
        std::fs::write(&suite, r#"cases = ["burn:type=f16,seconds=3"]"#).unwrap();
        let checked = std::thread::scope(|scope| {
            let checking =
                scope.spawn(|| check_with(&rig, &["--suite", suite.to_str().unwrap()], &[""; 0]));
            crate::support::daemon::wait_until("the load", || !rig.contexts().is_empty());
            rig.edit(|script| script.gpus[0].set(sensor, 1));
            checking.join().unwrap().exits(code)
        });
        assert_says(&checked.json["summary"], said);
        if code == 3 {
            check(&rig, &[SM]).exits(0);
        }
    }
}

#[test]
fn a_gpu_that_cannot_keep_up_with_its_siblings_fails_a_burn_in() {
    for (factor, code, last) in [(1.1, 0, "pass"), (1.5, 1, "hardware-fault")] {
        let rig = small_node(3);
        rig.inject(Slower(factor).on("gemm").gpu(2));
        let checked = check(&rig, &["burn:type=f16,seconds=1"]).exits(code);
        assert_eq!(checked.outcomes(), ["pass", "pass", last]);
    }
}

#[test]
fn every_repeat_of_a_burn_is_checked() {
    for fault in [OtherBits.on("gemm").sometimes(0.3, 1), ErraticValue.on("gemm")] {
        let rig = small_node(1);
        rig.inject(fault);
        let checked = check(&rig, &["burn:type=f32,seconds=5"]).exits_among(&[1, 3, 4]);
        assert_eq!(checked.outcomes(), ["wrong-result"]);
    }
}
