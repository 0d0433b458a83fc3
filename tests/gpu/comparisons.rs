//! `compare` finds real differences and invents none.

use serde_json::Value;

use crate::machine::{Answer, CONV3D, NAN_DQ, gpuvitals, venv};

fn finding<'a>(answer: &'a Answer, list: &str, kind: &str) -> Option<&'a Value> {
    answer.list(list).iter().find(|finding| finding["kind"] == kind)
}

fn with_variable(variable: &str) -> Answer {
    let answer = gpuvitals(&format!(
        "compare --suite quick --stack system --stack set=system --stack-env set:{variable}"
    ));
    assert_eq!(answer.code, 1);
    assert_eq!(
        answer.json["changes"][0]["component"],
        format!("env.{}", variable.split('=').next().unwrap())
    );
    answer
}

#[test]
#[ignore = "needs a GPU"]
fn a_stack_never_differs_from_itself() {
    for _ in 0..5 {
        let answer = gpuvitals("compare --suite standard --stack system --stack system");
        assert_eq!(
            (answer.code, answer.list("findings"), answer.list("improvements")),
            (0, &[][..], &[][..])
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_newer_cudnn_breaks_attention_and_fixes_conv3d() {
    let answer = gpuvitals(&format!("compare --stack system --stack {}", venv()));
    let wrong = finding(&answer, "findings", "wrong-result").unwrap()["cases"].as_array().unwrap();
    assert!(answer.code == 1 && wrong.contains(&NAN_DQ.into()));
    // PyTorch's own defects are new too, since the system has no PyTorch.
    assert!(wrong.iter().all(|case| case.as_str().unwrap().contains("attention")));

    let answer = gpuvitals(&format!("compare --stack system --stack {} --case {CONV3D}", venv()));
    assert_eq!(finding(&answer, "improvements", "wrong-result").unwrap()["cases"][0], CONV3D);
}

#[test]
#[ignore = "needs a GPU"]
fn forbidding_tf32_slows_its_cases_alone() {
    let answer = with_variable("NVIDIA_TF32_OVERRIDE=0");
    let slower = finding(&answer, "findings", "slower").unwrap();
    let cases = slower["cases"].as_array().unwrap();
    assert!(cases.len() == 2 && cases.iter().all(|case| case.as_str().unwrap().contains("tf32")));
    assert!(slower["effect_pct"].as_f64().unwrap() > 300.0);
}

#[test]
#[ignore = "needs a GPU"]
fn eager_loading_costs_memory_and_time_at_start_up() {
    let answer = with_variable("CUDA_MODULE_LOADING=EAGER");
    for kind in ["more-memory", "slower"] {
        assert!(
            finding(&answer, "findings", kind).unwrap()["cases"].to_string().contains("startup:")
        );
    }
}
