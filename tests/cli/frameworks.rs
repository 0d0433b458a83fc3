//! Cases that a stack's own Python runs, with a pretended PyTorch in a real venv.

use std::{fs, process::Command};

use gpuvitals_standins::Rig;

use crate::support::{
    checked::{Checked, GEMM, assert_says, check_with, command, node},
    daemon::{Daemon, wait_until},
    server::Ran,
};

pub(crate) const IMPORT: &str = "torch:of=import";
pub(crate) const SOUND: &str = include_str!("../fixtures/pretended_torch.py");

/// Makes the venv, or upgrades its PyTorch to a package with this source. Gives its path. Its Python
/// is the system's, which the worker user can run.
pub(crate) fn venv(rig: &Rig, name: &str, version: &str, source: &str) -> String {
    let prefix = rig.path().join(name);
    Ran::of(
        Command::new("/usr/bin/python3")
            .args(["-m", "venv", "--clear", "--without-pip"])
            .arg(&prefix),
    )
    .succeeded();
    let site = fs::read_dir(prefix.join("lib"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("site-packages");
    for folder in [
        "torch",
        &format!("torch-{version}.dist-info"),
        "vllm-0.9.dist-info",
        "flash_attn-2.8.dist-info",
    ] {
        fs::create_dir(site.join(folder)).unwrap();
    }
    fs::write(site.join("torch/__init__.py"), source).unwrap();
    prefix.to_str().unwrap().into()
}

fn check(source: &str, flags: &[&str]) -> Checked {
    let rig = node(1);
    let stack = venv(&rig, "train", "2.11.0", source);
    check_with(&rig, &[&["--stack", &stack], flags].concat(), &[IMPORT, "jax:of=import"])
}

#[test]
fn only_the_frameworks_that_a_stack_has_are_run() {
    let checked = check(&format!("{SOUND}\nprint('noise')"), &[]).exits(0);
    assert_eq!(checked.outcomes(), ["pass", "skipped"]);
    let versions = &checked.json["stacks"][0]["versions"];
    assert_eq!([&versions["vllm"], &versions["flash-attn"]], ["0.9", "2.8"]);
}

#[test]
fn compare_starts_a_framework_that_only_one_stack_has_once() {
    let rig = node(1);
    let tally = rig.path().join("contexts/imports");
    let stack = venv(&rig, "train", "2.11.0", &format!("{SOUND}\nopen({tally:?}, 'a').write('x')"));
    for (old, new, code) in [("system", &*stack, 3), (&stack, "system", 1)] {
        let words = ["compare", "--stack", old, "--stack", new];
        Checked::json(&mut command(&rig, &words, &[GEMM, IMPORT])).exits(code);
        assert_eq!(fs::read_to_string(&tally).unwrap(), "x");
        fs::remove_file(&tally).unwrap();
    }
}

#[test]
fn a_failure_gets_its_class_from_its_text() {
    for (source, class, code) in [
        (
            "raise ImportError('libcudnn.so.9: cannot open shared object file: No such file or directory')",
            "library-missing",
            4,
        ),
        (
            "raise ImportError('/v/torch/lib/libtorch_cuda.so: undefined symbol: ncclCommRegister')",
            "library-mismatch",
            4,
        ),
        (
            "raise RuntimeError('CUDA out of memory. Tried to allocate 20.00 MiB')",
            "out-of-memory",
            3,
        ),
        ("raise SystemExit('\\udc80')", "unknown", 4),
        ("import os; os.abort()", "crash", 4),
        (&SOUND.replace("ERROR = 0.0", "ERROR = 0.5"), "wrong-result", 3),
    ] {
        assert_eq!(check(source, &[]).exits(code).outcomes()[0], class, "{source}");
    }
}

#[test]
fn a_venv_whose_python_is_gone_is_defective() {
    let rig = node(1);
    let stack = venv(&rig, "train", "2.11.0", SOUND);
    let link = rig.path().join("train/bin/python3");
    fs::remove_file(&link).and_then(|()| std::os::unix::fs::symlink("gone", link)).unwrap();
    assert_eq!(
        check_with(&rig, &["--stack", &stack], &[IMPORT]).exits(4).outcomes(),
        ["library-missing"]
    );
}

#[test]
fn a_framework_whose_python_cannot_be_run_is_no_verdict() {
    let rig = node(2);
    let stack = venv(&rig, "train", "2.11.0", SOUND);
    let python = rig.path().join("train/bin/python3");
    fs::remove_file(&python).and_then(|()| fs::write(python, "")).unwrap();
    let checked = check_with(&rig, &["--stack", &stack], &[GEMM, IMPORT]).exits(3);
    assert_says(&checked.json["summary"], "Permission denied");
    check_with(&rig, &["--stack", &stack], &[GEMM]).exits(0);
}

#[test]
fn an_interrupted_check_leaves_no_folder_behind() {
    use std::os::unix::process::ExitStatusExt;
    let rig = node(1);
    let told = rig.path().join("contexts/folder");
    let source = format!("import os, time; os.symlink(os.getcwd(), {told:?}); time.sleep(600)");
    let stack = venv(&rig, "train", "2.11.0", &source);
    let checking = Daemon::start(&mut command(&rig, &["check", "--stack", &stack], &[IMPORT]));
    wait_until("the import", || told.is_symlink());
    let folder = fs::read_link(&told).unwrap();
    assert!(folder.exists());
    assert_eq!(checking.stop(rustix::process::Signal::INT).signal(), Some(2));
    assert!(!folder.exists());
}

#[test]
fn a_site_s_failures_and_lost_cases_count() {
    let rig = node(1);
    let twice = "own=printf 'case,status\\nstep,fail\\nstep,pass\\n'";
    check_with(&rig, &["--site-test", twice], &[GEMM]).exits(3);
    let mut compare =
        command(&rig, &["compare", "--stack", "a=system", "--stack", "b=system"], &[GEMM]);
    compare.args([
        "--site-test",
        "a:own=printf 'case\\nx\\ny\\n'",
        "--site-test",
        "b:own=printf 'case\\nx\\n'",
    ]);
    assert_eq!(Checked::json(&mut compare).exits(1).json["findings"][0]["cases"][0], "site:own/y");
}

#[test]
fn a_site_test_that_exits_1_keeps_its_rows_and_one_that_never_passes_is_no_verdict() {
    let rig = node(1);
    let compare = |tests: &[String]| {
        let mut compare =
            command(&rig, &["compare", "--stack", "a=system", "--stack", "b=system"], &[GEMM]);
        Checked::json(compare.args(tests.iter().flat_map(|test| ["--site-test", test])))
    };
    let runner = |stack, x| format!("{stack}:own=printf 'case,status\\nx,{x}\\ny,fail\\n'; exit 1");
    compare(&[runner("a", "pass"), runner("b", "pass")]).exits(0);
    let worse = compare(&[runner("a", "pass"), runner("b", "fail")]).exits(1);
    assert_eq!(worse.json["findings"][0]["cases"][0], "site:own/x");
    for broken in ["own=/no/such", "own=exit 2", "b:own=kill -SEGV $$"] {
        assert_says(&compare(&[broken.into()]).exits(3).json["inconclusive"], "site:own");
    }
}

#[test]
fn an_import_that_never_ends_is_no_verdict() {
    let checked = check("import time; time.sleep(600)", &["--load-timeout", "3s"]).exits(3);
    assert_says(&checked.json["summary"], "did not load in time");
}

#[test]
fn compare_has_a_verdict_on_a_framework_only_if_it_ran() {
    let rig = node(1);
    let old = venv(&rig, "old", "2.10.0", SOUND);
    let compare = |source, cases: &[&str]| {
        let new = venv(&rig, "new", "2.11.0", source);
        Checked::text(&mut command(&rig, &["compare", "--stack", &old, "--stack", &new], cases))
    };
    let unrun = compare("raise ImportError", &[GEMM]).exits(3).stdout;
    assert!(unrun.contains("no case passed that runs these: torch 2.10.0 to 2.11.0"), "{unrun}");
    compare("raise ImportError", &[GEMM, IMPORT]).exits(1);
    compare(SOUND, &[GEMM, IMPORT]).exits(0);
}

#[test]
fn check_and_compare_run_site_tests() {
    let rig = node(1);
    let test = |column| format!("own=printf 'case,{column}\\nstep,%s\\n' $VALUE");
    let checked = check_with(
        &rig,
        &["--stack-env", "system:VALUE=2", "--site-test", &test("seconds")],
        &[GEMM],
    )
    .exits(0);
    assert_eq!(checked.column("case"), [GEMM, "site:own/step", "site:own"]);
    check_with(&rig, &["--site-test", "other:own=true"], &[GEMM]).exits(2);

    for (column, code) in [("seconds", 1), ("throughput", 0)] {
        let stacks = [
            "--stack",
            "a=system",
            "--stack",
            "b=system",
            "--stack-env",
            "a:VALUE=2",
            "--stack-env",
            "b:VALUE=3",
        ];
        let mut compare = command(&rig, &["compare", "--site-test", &test(column)], &[GEMM]);
        let json = Checked::json(compare.args(stacks)).exits(code).json;
        assert_eq!(
            json[["improvements", "findings"][code as usize]][0]["cases"][0],
            "site:own/step"
        );
    }
}
