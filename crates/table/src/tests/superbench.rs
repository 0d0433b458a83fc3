//! SuperBench's summaries, whose names must say what each number means.

use gpuvitals_model::Measure;
use proptest::prelude::*;

use super::*;

fn options() -> Options {
    Options {
        tool: Some(Tool::Superbench),
        modified: "2026-03-24T10:00:00Z".parse().ok(),
        ..Options::default()
    }
}

/// Each result as `GPU CASE VALUE`.
fn gist(members: &str) -> Vec<String> {
    let records =
        read_with(format!("{{\"node\": \"a\", {members}}}"), &options()).unwrap_or_default();
    let of_run = |record| {
        let run = run_of(record);
        run.results.iter().map(move |result| {
            let value = match (result.measure, result.outcome.failure()) {
                (Some(Measure::Seconds(seconds)), _) => format!("{seconds} s"),
                (Some(Measure::Throughput(rate)), _) => format!("{rate} a second"),
                (_, Some(failure)) => failure.class.to_string(),
                _ => result.outcome.status().to_string(),
            };
            let gpu = run.gpu_of(result).map_or("-", |gpu| &gpu.uuid);
            format!("{gpu} {} {value}", result.case.strip_prefix("superbench:").unwrap())
        })
    };
    records.iter().flat_map(of_run).collect()
}

#[test]
fn a_metrics_name_gives_its_gpu_its_unit_and_what_is_better() {
    for (key, value, expected) in [
        ("gemm-flops/fp16_tc_flops:3", "250", "3 gemm-flops/fp16_tc_flops 250 a second"),
        ("gemm-flops/FP64:0", "9", "0 gemm-flops/FP64 9 a second"),
        ("kernel-launch/1/event_time:2", "0.005", "2 kernel-launch/event_time 0.000005 s"),
        ("kernel-launch/e2e_latency_us", "7", "- kernel-launch/e2e_latency_us 0.000007 s"),
        ("nccl-bw:nvlink/allreduce_8_time", "37", "- nccl-bw:nvlink/allreduce_8_time 0.000037 s"),
        ("nccl-bw/allreduce_0_1:8_busbw", "2", "- nccl-bw/allreduce_0_1:8_busbw 2 a second"),
        ("ib-loopback/ib_write_bw_512:1", "20", "- ib-loopback/ib_write_bw_512:1 20 a second"),
        (
            "ib-traffic/ib_write_lat_0_0:bw1_bw-2",
            "3",
            "- ib-traffic/ib_write_lat_0_0:bw1_bw-2 0.000003 s",
        ),
        (
            "gpt_models/pytorch-gpt2/fp16_train_step_time",
            "190",
            "- gpt_models/pytorch-gpt2/fp16_train_step_time 0.19 s",
        ),
        (
            "disk-benchmark//dev/sda_read_lat_ns_99.9",
            "50",
            "- disk-benchmark//dev/sda_read_lat_ns_99.9 0.00000005 s",
        ),
        ("cpu-hpl/time", "12", "- cpu-hpl/time 12 s"),
        ("gpu-burn/gpu_5_pass", "0", "5 gpu-burn/pass wrong-result"),
        ("gpu-burn/abort", "1", "- gpu-burn/abort crash"),
        ("cublas-function/name_x_correctness:0", "1", "0 cublas-function/name_x_correctness pass"),
        ("cudnn-function/name_x_time", "-1", "- cudnn-function/name_x_time unknown"),
        ("mem-bw/h2d_bw", "NaN", "- mem-bw/h2d_bw skipped"),
        ("mem-bw/return_code:1", "0", "1 mem-bw/return_code pass"),
        ("mem-bw/return_code", "32", "- mem-bw/return_code crash"),
        ("mem-bw/return_code", "124", "- mem-bw/return_code hang"),
        ("gemm-flops/return_code", "34", "- gemm-flops/return_code unsupported"),
        ("monitor/gpu_temperature:0", "70", ""),
        ("megatron-gpt/fp16_train_mem_allocated", "70", ""),
        ("cublas-function/name_x_error", "0.1", ""),
        ("gpu-burn/time", "300", ""),
        ("nccl-bw/allreduce_8_busbw", "0.0", ""),
    ] {
        assert_eq!(gist(&format!("\"{key}\": {value}")).concat(), expected);
    }
}

#[test]
fn what_a_failed_benchmark_measured_is_no_pass() {
    let members = r#""mem-bw/return_code:0": 0, "mem-bw/return_code:1": 33, "mem-bw/d2h_bw:0": 24, "mem-bw/d2h_bw:1": 3"#;
    let expected = [
        "0 mem-bw/d2h_bw 24 a second",
        "0 mem-bw/return_code pass",
        "1 mem-bw/d2h_bw skipped",
        "1 mem-bw/return_code crash",
    ];
    assert_eq!(gist(members), expected);
}

#[test]
fn what_cannot_be_imported_says_why() {
    let line = "{\"mem-bw/h2d_bw\": 1, \"node\": \"a\"}\n";
    assert!(error(line).ends_with("--from superbench"));
    assert_eq!(read_with(line.replace(", ", ",\n  "), &options()), read_with(line, &options()));
    for (file, expected) in [
        (&*line.replace("node", "host"), "--set node="),
        (&line.replace(": 1", ": \"1,5\""), "column mem-bw/h2d_bw"),
        (&format!("{line}{}", &line[..20]), "line 2: EOF"),
        ("[{\"name\": \"mem-bw\"}]", "results-summary.jsonl"),
        ("{\"node\": \"a\"}", "no results of superbench"),
    ] {
        let message = read_with(file, &options()).unwrap_err();
        assert!(message.contains(expected), "{message}");
    }
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_key_makes_a_pass_of_a_negative_number(key in "(mem-bw|gpu-burn|ib-traffic|return_code|gpu_|_pass|_time|_bw|[/:0é]){1,6}") {
        for result in gist(&format!("\"{key}\": -2")) {
            prop_assert!(["crash", "wrong-result", "unknown"].iter().any(|class| result.ends_with(class)), "{}", result);
        }
    }
}
