//! `compare` of cuDNN 9.19 with a 9.20 that a test has altered.

use gpuvitals_standins::{
    Effect::{DroppedTerms, Leak, OtherBits, Signal, Slower, Status, Workspace, WrongValue},
    Fault,
    Library::{Cublas, Cudnn},
    Rig,
    script::Listing,
};
use serde_json::{Value, json};

use crate::{
    check::GEMM_SWEEP,
    support::checked::{CONV, Checked, EACH_KIND, GEMM, RNN, command, text},
};

struct Upgrade {
    rig: Rig,
    stacks: [String; 2],
}

impl Upgrade {
    fn with(faults: impl IntoIterator<Item = Fault>) -> Self {
        let rig = Rig::new(2);
        let stacks = [("old", "9.19.0"), ("new", "9.20.0")]
            .map(|(name, cudnn)| rig.stack(name, &[Cublas("13.1.0"), Cudnn(cudnn)]));
        rig.edit(|script| script.faults.extend(faults));
        Self { rig, stacks }
    }

    fn command(&self, cases: &[&str]) -> std::process::Command {
        command(
            &self.rig,
            &["compare", "--stack", &self.stacks[0], "--stack", &self.stacks[1]],
            cases,
        )
    }

    fn compare(&self, cases: &[&str]) -> Checked {
        Checked::json(&mut self.command(cases))
    }
}

#[test]
fn a_crash_in_a_case_that_the_old_stack_declined_is_worse() {
    let declined = Status(3000).on("conv").version("9.19");
    let upgrade = Upgrade::with([declined, Signal(11).on("conv").version("9.20")]);
    only(&upgrade.compare(&[GEMM, CONV]).exits(1).json["findings"], "failure", &[CONV]);
}

#[test]
fn one_failure_on_the_old_stack_does_not_excuse_a_case_that_the_new_one_declines() {
    let declined = Status(3000).on("conv").version("9.20");
    let upgrade = Upgrade::with([declined, Status(5000).on("conv").version("9.19").once()]);
    only(&upgrade.compare(&[GEMM, CONV]).exits(1).json["findings"], "failure", &[CONV]);
}

#[test]
fn a_recorded_call_that_loses_all_its_engines_gets_no_good_verdict() {
    let upgrade = Upgrade::with([Status(3000).on("conv").version("9.20")]);
    let suite = upgrade.rig.path().join("job.toml");
    let cases =
        format!("cases = ['{GEMM}', {{ calls = 9, case = '{CONV},engine=eng0' }}, '{RNN}']");
    std::fs::write(&suite, cases).unwrap();
    let compared = Checked::json(upgrade.command(&[]).arg("--suite").arg(suite)).exits(3);
    assert!(text(&compared.json["inconclusive"]).contains("only the old stack passes conv:"));
}

#[track_caller]
fn only<'a>(list: &'a Value, kind: &str, cases: &[&str]) -> &'a Value {
    let [finding] = &list.as_array().unwrap()[..] else { panic!("{list:#}") };
    assert_eq!((text(&finding["kind"]), &finding["cases"]), (kind, &json!(cases)));
    finding
}

#[test]
fn a_stack_does_not_differ_from_itself_even_in_its_defects() {
    let mut upgrade = Upgrade::with([WrongValue.on("rnn")]);
    upgrade.stacks[1] = upgrade.stacks[0].clone();
    let json = upgrade.compare(EACH_KIND).exits(0).json;
    assert_eq!([&json["findings"], &json["improvements"], &json["changes"]], [&json!([]); 3]);
    assert_eq!(json["compared"], 3);
    let contexts = upgrade.rig.contexts();
    assert!(contexts.iter().all(|context| context.uuid == contexts[0].uuid && !context.was_shared));
}

#[test]
fn a_new_wrong_result_is_put_down_to_the_version_that_changed() {
    let json =
        Upgrade::with([WrongValue.on("conv").version("9.20")]).compare(EACH_KIND).exits(1).json;
    let finding = only(&json["findings"], "wrong-result", &[CONV]);
    assert_eq!(
        finding["changes"],
        json!([{"component": "cudnn", "from": "9.19.0", "to": "9.20.0"}])
    );
    assert_eq!((text(&finding["cause"]), text(&finding["status"])), ("upgrade", "confirmed"));
}

#[test]
fn a_case_that_now_crashes_or_is_declined_is_a_failure() {
    let faults = [Signal(11).on("conv"), Status(3000).on("rnn")].map(|fault| fault.stack("new"));
    only(
        &Upgrade::with(faults).compare(EACH_KIND).exits(1).json["findings"],
        "failure",
        &[CONV, RNN],
    );
}

#[test]
fn a_slowdown_is_measured_and_a_slight_one_let_pass() {
    let faults = [Slower(1.25).on("rnn"), Slower(1.01).on("conv")].map(|fault| fault.stack("new"));
    let json = Upgrade::with(faults).compare(EACH_KIND).exits(1).json;
    let effect = only(&json["findings"], "slower", &[RNN])["effect_pct"].as_f64().unwrap();
    assert!((effect - 25.0).abs() < 0.1, "{effect}");
}

#[test]
fn one_slow_process_is_no_slowdown() {
    Upgrade::with([Slower(3.0).on("gemm").stack("new").once()]).compare(&[GEMM, CONV]).exits(0);
}

#[test]
fn a_larger_workspace_or_handle_is_more_memory() {
    let faults = [Workspace(64 << 20).on("conv"), Leak(32 << 20).on("cudnnCreate")];
    let upgrade = Upgrade::with(faults.map(|fault| fault.stack("new")));
    let json = upgrade.compare(&[GEMM, CONV, "startup:of=cudnn"]).exits(1).json;
    only(&json["findings"], "more-memory", &[CONV, "startup:of=cudnn"]);
}

#[test]
fn other_bits_are_reported_and_are_not_worse() {
    let json = Upgrade::with([OtherBits.on("conv").stack("new")]).compare(EACH_KIND).exits(0).json;
    only(&json["findings"], "numerics-changed", &[CONV]);
}

#[test]
fn what_was_fixed_is_reported() {
    let upgrade = Upgrade::with([WrongValue.on("conv").stack("old")]);
    let json = upgrade.compare(EACH_KIND).exits(0).json;
    assert_eq!(json["findings"], json!([]));
    let fixed = only(&json["improvements"], "wrong-result", &[CONV]);
    assert_eq!(fixed["stacks"], json!(["old"]));
    let page = Checked::text(&mut upgrade.command(&[CONV])).stdout;
    assert!(page.contains("fixed") && page.contains("is no worse"), "{page}");
}

#[test]
fn a_sweep_s_new_failures_are_named_as_cases() {
    let upgrade = Upgrade::with([DroppedTerms(1).on("gemm:k<1024").stack("new")]);
    let json = upgrade.compare(&[GEMM_SWEEP]).exits(1).json;
    assert_eq!(json["findings"][0]["kind"], "wrong-result");
    assert!(text(&json["findings"][0]["cases"][0]).starts_with("gemm:"), "{json:#}");
}

#[test]
fn an_idle_gpu_is_taken_and_without_one_there_is_no_verdict() {
    let upgrade = Upgrade::with([]);
    for (busy, code) in [(0, 0), (1, 3)] {
        upgrade.rig.edit(|script| script.gpus[busy].run(4242, 1 << 30, Listing::Compute));
        upgrade.compare(&[CONV]).exits(code);
    }
}

#[test]
fn a_sick_gpu_says_nothing_about_the_stacks() {
    Upgrade::with([WrongValue.on("*")]).compare(&[GEMM]).exits(3);
}

#[test]
fn one_crash_is_no_finding_and_hides_no_wrong_result() {
    let killed_once = |stack| Signal(9).on("gemm").stack(stack).once();
    Upgrade::with([killed_once("new")]).compare(&[GEMM, CONV]).exits(0);
    for on_old in [killed_once("old"), Status(15).on("gemm").stack("old")] {
        let upgrade = Upgrade::with([on_old, WrongValue.on("gemm").stack("new")]);
        only(&upgrade.compare(&[GEMM]).exits(1).json["findings"], "wrong-result", &[GEMM]);
    }
}

#[test]
fn times_taken_beside_another_process_are_not_compared() {
    let upgrade = Upgrade::with([Slower(2.0).on("gemm").stack("new")]);
    upgrade.rig.edit(|script| script.gpus[0].run(4242, 1 << 30, Listing::Compute));
    let json =
        Checked::json(upgrade.command(&[GEMM, CONV]).args(["--force", "--gpu", "0"])).exits(0).json;
    assert!(text(&json["not_compared"][0]).contains("another process"));
}

#[test]
fn a_slow_file_system_is_no_verdict() {
    let upgrade =
        Upgrade::with([gpuvitals_standins::Effect::Hang.on("load:library=cudnn").stack("new")]);
    Checked::json(upgrade.command(&[CONV]).args(["--load-timeout", "1s"])).exits(3);
}
