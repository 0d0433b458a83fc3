//! The PyTorch scripts in `report`.

use std::{fs, thread};

use serde_json::json;

use crate::{
    machine::{NAN_DQ, gpuvitals, python},
    server::Ran,
};

/// What the script prints in the report of a node whose stack fails the case.
fn errors(case: &str) -> Vec<f64> {
    let folder = tempfile::tempdir().unwrap();
    let [rows, database] =
        ["rows.jsonl", "db"].map(|it| folder.path().join(it).display().to_string());
    let blame = json!({"blame": "stack"}).to_string();
    let row = json!({"time": 1_780_000_000, "node": "n", "case": case, "status": "fail", "failure_details": blame});
    fs::write(&rows, row.to_string()).unwrap();
    gpuvitals(&format!("import {rows} --db {database}"));
    let report = gpuvitals(&format!("report n --db {database}")).json;
    let script = report["markdown"]
        .as_str()
        .unwrap()
        .split("```python")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let printed = Ran::of(&mut python(script)).succeeded().stdout;
    assert!(printed.contains("seconds "), "{printed}");
    printed.lines().filter_map(|line| line.strip_prefix("error ")?.parse().ok()).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn the_script_of_a_sound_case_runs_and_shows_only_rounding() {
    let cases = [
        "gemm:m=64,n=8,k=512,type=bf16",
        "gemm:m=64,n=24,k=128,type=tf32,trans=nt,batch=3,beta=1",
        "gemm:m=64,n=24,k=128,type=f16,trans=nn,epilogue=bias-gelu",
        "conv:x=2x8x14x12,w=16x4x3x3,type=f16,groups=2,pad=1,stride=2,layout=nhwc,pass=wgrad",
        "conv:x=1x4x6x7x8,w=4x4x1x3x3,type=f32,layout=nhwc",
        "attention:batch=2,heads=4,kv-heads=2,q=128,kv=128,dim=64,type=bf16,mask=causal,pass=train",
        "attention:batch=1,heads=2,q=128,kv=128,dim=64,type=f16,window=32,layout=bhsd",
        "attention:batch=1,heads=2,q=64,kv=128,dim=64,type=f16,mask=bias,scores=high",
        "attention:batch=1,heads=2,q=64,kv=128,dim=64,type=f16,mask=padding",
        "rnn:cell=gru,seq=8,batch=4,input=16,hidden=32,type=f32,layers=2,directions=2,pass=train",
    ];
    // Nearly all of a script's time goes on importing PyTorch.
    thread::scope(|scope| {
        for case in cases {
            scope.spawn(move || {
                let errors = errors(case);
                println!("{case}: {errors:?}");
                assert!(!errors.is_empty() && errors.iter().all(|&it| it < 0.1), "{case}");
            });
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn the_script_of_the_attention_defect_shows_it() {
    assert!(errors(NAN_DQ).iter().any(|it| it.is_nan()));
}
