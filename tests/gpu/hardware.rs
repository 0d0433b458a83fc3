//! Every SM and all of memory, with and without a flipped bit, and a burn-in.

use std::process::Command;

use serde_json::Value;

/// The exit code and the report.
fn check(flags: &str) -> (Option<i32>, Value) {
    let mut command = Command::new(crate::binary());
    let output = command
        .args(["check", "--stack", "system", "--format", "json"])
        .args(flags.split(' '))
        .output()
        .unwrap();
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap())
}

#[test]
#[ignore = "needs a GPU"]
fn a_flipped_bit_is_located_and_nothing_else_is() {
    for (case, place) in
        [("hardware:of=sm", "is wrong on SM 17"), ("hardware:of=memory", "at 0x88 (bits 0x1)")]
    {
        let (code, report) = check(&format!("--case {case}"));
        assert_eq!(code, Some(0), "{report:#}");
        let (code, report) =
            check(&format!("--case {case} --stack-env system:GPUVITALS_FLIP_BIT=17"));
        assert!(
            code == Some(1) && report["results"][0]["message"].to_string().contains(place),
            "{report:#}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_burn_in_passes() {
    let (code, report) = check("--suite burn-in --duration 2m");
    println!("{:#}", report["load"]);
    assert!(code == Some(0) && report["load"][0]["power_watts"].is_number(), "{report:#}");
}
