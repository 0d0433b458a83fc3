//! `diagnose` as a user runs it: on a file or a pipe, and with a stack to test on stand-ins.

use std::{fs, process::Output};

use gpuvitals_standins::{Effect, Library, Rig};
use serde_json::{Value, json};

use crate::support::server::Server;

const GEMM: &str = "gemm:m=24,n=8,k=72,type=bf16";
const CONV: &str = "conv:x=1x2x6x6,w=2x2x3x3,type=f32";
const NO_ENGINE: &str = "RuntimeError: Unable to find a valid cuDNN algorithm to run convolution\n";

fn node(gpus: u32) -> Rig {
    let rig = Rig::new(gpus);
    rig.stack("system", Library::RECENT);
    rig
}

fn run(rig: &Rig, paste: impl AsRef<[u8]>, flags: &[&str]) -> Output {
    let file = rig.path().join("paste.txt");
    fs::write(&file, paste).unwrap();
    let mut command = rig.command(crate::binary());
    command.arg("diagnose").args(flags).stdin(fs::File::open(file).unwrap()).output().unwrap()
}

fn tested(rig: &Rig, paste: &str) -> Value {
    tested_with(rig, paste, [GEMM, CONV])
}

fn tested_with(rig: &Rig, paste: &str, [first, second]: [&str; 2]) -> Value {
    let flags = ["--stack", "system", "--case", first, "--case", second, "--format", "json"];
    let output = run(rig, paste, &flags);
    assert_eq!(output.status.code(), Some(0), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap()
}

fn classes(answer: &Value) -> Vec<&str> {
    let causes = answer["causes"].as_array().unwrap();
    causes.iter().map(|cause| cause["class"].as_str().unwrap()).collect()
}

#[test]
fn a_paste_cannot_drive_the_terminal_and_touches_no_gpu() {
    let rig = node(1);
    for format in ["table", "json"] {
        let paste = "\x1b]0;title\x07RuntimeError: CUDA out of memory \x1bc\x08\u{9b}2J\u{202e}\n";
        let page = String::from_utf8(run(&rig, paste, &["--format", format]).stdout).unwrap();
        assert!(page.contains("out-of-memory"), "{page}");
        assert!(
            !page.contains(|c: char| c != '\n' && c.is_control() || c == '\u{202e}'),
            "{page:?}"
        );
    }
    assert!(rig.contexts().is_empty());
}

#[test]
fn input_that_cannot_be_read_is_an_error_that_says_why() {
    let rig = Rig::without_driver();
    let cases: [(&[u8], &[&str], &str); 4] = [
        (b"\n", &[], "standard input: it is empty"),
        (b"\x7fELF\x02\x01\x01\0\0\0\x03\0", &["-"], "it is binary"),
        (b"", &["/no/such.log"], "/no/such.log: No such file"),
        (b"text", &["--force"], "--stack"),
    ];
    for (paste, flags, words) in cases {
        let output = run(&rig, paste, flags);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(2), 0));
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
}

#[test]
fn a_dead_peer_is_named_with_the_hosts_and_the_time() {
    let paste =
        "2026-01-05T10:00:07+01:00 n3:1:2 [0] NCCL WARN Connection closed by remote peer n7<5>";
    let output = run(&Rig::without_driver(), paste, &["--format", "json"]);
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!(classes(&answer), ["peer-failed"]);
    assert!(answer["causes"][0]["summary"].as_str().unwrap().contains("on n7"));
    assert_eq!(answer["facts"]["hosts"], json!(["n3", "n7"]));
    assert_eq!(
        answer["facts"]["time"],
        json!({"year": 2026, "month": 1, "day": 5, "clock": "10:00:07", "offset_seconds": 3600, "line": 1})
    );
}

#[test]
fn a_stack_that_passes_is_cleared_only_if_it_is_the_job_s() {
    let rig = node(1);
    let answer = tested(&rig, NO_ENGINE);
    assert_eq!(answer["trials"][0]["verdict"], "not-reproduced");
    assert_eq!(classes(&answer), ["out-of-memory"]);

    let frame = "File \"/srv/other/lib/python3.12/site-packages/torch/nn/modules/conv.py\"\n";
    let answer = tested(&rig, &[frame, NO_ENGINE].concat());
    assert_eq!(classes(&answer), ["out-of-memory", "library-mismatch"]);
    assert!(answer["notes"][0].as_str().unwrap().contains("/srv/other, which is not stack system"));
}

#[test]
fn a_library_is_cleared_only_by_its_own_tests() {
    let without_cudnn = Rig::new(1);
    without_cudnn.stack("system", &[Library::Cublas("13.1.0")]);
    for (rig, second) in [(node(1), "driver:of=sync"), (without_cudnn, CONV)] {
        let answer = tested_with(&rig, NO_ENGINE, [GEMM, second]);
        assert_eq!(answer["trials"][0]["verdict"], "not-tested", "{second}");
        assert_eq!(classes(&answer), ["out-of-memory", "library-mismatch"]);
    }
}

#[test]
fn a_sick_gpu_and_a_broken_stack_are_told_apart() {
    let rig = node(2);
    rig.edit(|script| script.faults = vec![Effect::ErraticValue.on("gemm").gpu(1)]);
    let answer = tested(&rig, NO_ENGINE);
    assert_eq!(answer["trials"][0]["verdict"], "machine-faulty");
    assert_eq!(classes(&answer)[0], "hardware-fault");

    rig.edit(|script| script.faults = vec![Effect::WrongValue.on("gemm")]);
    let answer = tested(&rig, NO_ENGINE);
    assert_eq!(answer["trials"][0]["verdict"], "stack-defective");
    assert!(!classes(&answer).contains(&"hardware-fault"));
}

#[test]
fn a_known_defect_elsewhere_does_not_explain_the_error() {
    let rig = node(1);
    rig.edit(|script| script.faults = vec![Effect::DroppedTerms(8).on("gemm:k>1024")]);
    let long = "gemm:m=8,n=8,k=1032,type=bf16";
    let answer = tested_with(&rig, NO_ENGINE, [CONV, long]);
    assert_eq!(answer["trials"][0]["verdict"], "not-reproduced");
    assert_eq!(classes(&answer), ["out-of-memory"]);
    assert!(answer["notes"][0].as_str().unwrap().contains("known defect"));
}

#[test]
fn the_shape_in_the_paste_is_tried_again() {
    let rig = node(1);
    rig.edit(|script| script.faults = vec![Effect::WrongValue.on("gemm:api=lt")]);
    let paste = "CUBLAS_STATUS_EXECUTION_FAILED when calling cublasLtMatmul with transpose_mat1 1 \
        transpose_mat2 0 m 16 n 8 k 64 mat1_ld 64 mat2_ld 64 result_ld 16 abcType 14";
    let answer = tested(&rig, paste);
    assert_eq!(answer["trials"][0]["verdict"], "reproduced");
    assert_eq!(classes(&answer)[0], "wrong-result");
}

#[test]
fn nothing_is_cleared_without_a_gpu() {
    let answer = tested(&Rig::without_driver(), NO_ENGINE);
    assert_eq!(answer["trials"][0]["verdict"], "not-tested");
    assert_eq!(classes(&answer), ["out-of-memory", "library-mismatch"]);
}

#[test]
fn the_fleet_adds_findings_about_the_same_versions_only() {
    let rig = Rig::without_driver();
    let mut history = String::from("time,node,gpu_model,case,seconds,memory_bytes,version.cudnn\n");
    for (node, round) in (0..24).flat_map(|node| (0..24).map(move |round| (node, round))) {
        let upgraded = node < 12 && round >= 12;
        let (memory, version) = if upgraded { (3 << 29, "9.14.0") } else { (1 << 29, "9.10.2") };
        let time = 1_767_000_000 + round * 3600;
        history += &format!("{time},n{node},NVIDIA H100,train,1.0,{memory},{version}\n");
    }
    let file = rig.path().join("history.csv");
    fs::write(&file, history).unwrap();
    let server = Server::start(rig.path());
    server.run(&format!("import {}", file.display())).succeeded();

    for (facts, is_cleared) in [("", false), ("nvidia-cudnn-cu12==9.10.2.21", true)] {
        let page = run(&rig, format!("CUDA out of memory\n{facts}"), &["--collector", &server.url]);
        assert_eq!(String::from_utf8_lossy(&page.stdout).contains("Nothing is known"), is_cleared);
    }
    let findings = |facts: &str| {
        let flags = ["--collector", &server.url, "--format", "json"];
        let output = run(&rig, format!("CUDA out of memory\n{facts}"), &flags);
        let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
        answer["fleet"]["findings"].as_array().unwrap().clone()
    };
    assert_eq!(
        findings("nvidia-cudnn-cu12==9.14.0.64\nGPU 0: NVIDIA H100")[0]["kind"],
        "more-memory"
    );
    assert!(findings("nvidia-cudnn-cu12==9.10.2.21").is_empty());
    assert!(findings("nvidia-cudnn-cu12==9.14.0.64\nGPU 0: NVIDIA A10").is_empty());
}
