//! The driver's paths, the frameworks and NCCL.

use std::{fs, os::unix::fs::symlink, process::Command};

use tempfile::TempDir;

use crate::{
    machine::{gpuvitals, toolkit, venv},
    server::Ran,
};

const PATHS: &str = "--case driver:of=launch --case driver:of=sync --case driver:of=graph \
    --case driver:of=alloc --case driver:of=pin --case driver:of=copy";

/// Builds one of the C files beside this one as a shared library.
fn library(folder: &TempDir, name: &str, source: &str, flags: &str) -> String {
    let [file, built] = ["source.c", name].map(|it| folder.path().join(it));
    fs::write(&file, source).unwrap();
    let mut compiler = Command::new("cc");
    compiler.args(["-O2", "-shared", "-fPIC", "-o"]).arg(&built).arg(file);
    Ran::of(compiler.arg(format!("-I{}/include", toolkit())).args(flags.split(' '))).succeeded();
    built.to_str().unwrap().into()
}

#[test]
#[ignore = "needs a GPU"]
fn each_slower_call_is_found_in_its_own_path() {
    let (folder, flags) =
        (TempDir::new().unwrap(), format!("-L{0}/lib64 -Wl,-rpath,{0}/lib64 -lcupti", toolkit()));
    let library = library(&folder, "slow.so", include_str!("slow_call.c"), &flags);
    let injection = format!("CUDA_INJECTION64_PATH={library}");
    for (path, call, micros) in [
        ("launch", "cuLaunchKernel", 3),
        ("sync", "cuStreamSynchronize", 10),
        ("graph", "cuGraphLaunch", 40),
        ("alloc", "cuMemAlloc_v2", 400),
        ("pin", "cuMemHostAlloc", 15_000),
    ] {
        let answer = gpuvitals(&format!(
            "compare {PATHS} --stack old=system --stack new=system --stack-env old:{injection} \
             --stack-env new:{injection} --stack-env new:SLOW_CALL={call} --stack-env new:SLOW_MICROS={micros}"
        ));
        assert_eq!(answer.json["findings"][0]["cases"][0], format!("driver:of={path}"));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn pytorch_has_two_known_defects_and_the_rest_passes() {
    let cases = ["import", "train", "compile", "attention"]
        .map(|of| format!("--case torch:of={of}"))
        .join(" ");
    let answer = gpuvitals(&format!(
        "check --stack {} {cases} --case jax:of=import --case jax:of=train",
        venv()
    ));
    let defects = Vec::from_iter(answer.failures().into_iter().map(|it| &it["known_defect"]));
    assert_eq!(defects[1..], ["torch-attention-f32-mask", "torch-attention-gradient-layout"]);
    let passes = answer.list("results").iter().filter(|it| it["status"] == "pass");
    assert_eq!((answer.code, passes.count()), (4, 5));
}

#[test]
#[ignore = "needs a GPU"]
fn pytorch_on_the_older_cudnn_fails_in_a_recorded_graph() {
    let (folder, mut parts) = (TempDir::new().unwrap(), Vec::new());
    let cache = Ran::of(Command::new("ldconfig").arg("-p")).stdout;
    for (_, path) in cache.lines().filter_map(|line| line.split_once(" => ")) {
        if let Some((_, name)) = path
            .rsplit_once('/')
            .filter(|it| it.1.starts_with("libcudnn") && it.1.ends_with(".so.9"))
        {
            symlink(path, folder.path().join(name)).unwrap();
            parts.push(path);
        }
    }
    let answer = gpuvitals(&format!(
        "check --case torch:of=attention,with=cudnn-graph --stack old={}:{} --stack-env old:LD_PRELOAD={} \
         --stack-env old:PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK=1",
        folder.path().display(),
        venv(),
        parts.join(":")
    ));
    assert_eq!(answer.failures()[0]["known_defect"], "cudnn-attention-in-cuda-graphs");
}

fn two_ranks(flags: &str) -> crate::machine::Answer {
    let ops = ["all-reduce", "all-gather", "reduce-scatter", "all-to-all", "send-receive"];
    let cases = ops.map(|op| format!("--case nccl:op={op},bytes=1048576,type=bf16,ranks=2"));
    gpuvitals(&format!("check {flags} {}", cases.join(" ")))
}

#[test]
#[ignore = "needs a GPU"]
fn two_ranks_pass_on_both_versions_of_nccl() {
    let answer = two_ranks(&format!("--stack system --stack {}", venv()));
    let versions = Vec::from_iter(answer.list("stacks").iter().map(|it| &it["versions"]["nccl"]));
    let timed = answer.list("results").iter().filter(|it| it["throughput"].as_f64() > Some(0.0));
    assert_eq!((answer.code, timed.count()), (0, 10));
    assert_ne!(versions[0], versions[1]);
}

#[test]
#[ignore = "needs a GPU"]
fn one_corrupted_value_of_an_all_reduce_is_caught() {
    let folder = TempDir::new().unwrap();
    let real = format!("{}/../../nccl/lib/libnccl.so.2", crate::machine::venv_cudnn().display());
    fs::copy(real, folder.path().join("real.so")).unwrap();
    let flags = format!(
        "-DREAL=\"{}/real.so\" -L{}/lib64/stubs -lcuda",
        folder.path().display(),
        toolkit()
    );
    library(&folder, "libnccl.so.2", include_str!("corrupting_nccl.c"), &flags);
    let answer = two_ranks(&format!("--stack bad={}", folder.path().display()));
    let [failure] = answer.failures()[..] else { panic!("{}", answer.json) };
    assert_eq!(
        (answer.code, &failure["message"]),
        (4, &"rank 0 of 2 got 1 wrong values of 524288".into())
    );
}
