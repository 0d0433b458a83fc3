//! The output of nccl-tests, from each release and as logs hold it.

use gpuvitals_model::{Class, Status};
use proptest::prelude::*;

use super::*;

const TEXT: &str = "\
# nccl-tests version 2.17.6 nccl-headers=22703 nccl-library=22807
# Collective test starting: all_reduce_perf
# nThread 1 nGpus 2 minBytes 1024 maxBytes 2048 step: 2(factor) warmup iters: 1 iters: 20 agg iters: 1 validation: 1 graph: 0
#
# Using devices
#  Rank  0 Group  0 Pid     11 on      gpu10 device  0 [0000:1b:00] NVIDIA H100
#  Rank  1 Group  0 Pid     11 on      gpu10 device  1 [0000:2b:00] NVIDIA H100
#  Rank  2 Group  0 Pid     12 on       gpu9 device  0 [0000:1b:00] NVIDIA H100
#  Rank  3 Group  0 Pid     12 on       gpu9 device  1 [0000:2b:00] NVIDIA H100
#
#       size         count      type   redop    root     time   algbw   busbw  #wrong     time   algbw   busbw  #wrong
#        (B)    (elements)                               (us)  (GB/s)  (GB/s)             (us)  (GB/s)  (GB/s)
        1024           256     float     sum      -1    20.50    0.05    0.07       0    21.00    0.05    0.07       0
     8388608       2097152     float     sum      -1   100.00   83.89  125.83       0   101.00   83.06  124.58       0
# Out of bounds values : 0 OK
# Avg bus bandwidth    : 62.6
#
# Collective test concluded: all_reduce_perf
";

const JSON: &str = r#"{"version":2,"start_time":"2026-03-24 10:00:00","args":[".\/build\/all_reduce_perf","-g","2"],
"env":["TOKEN=hunter2"],"nccl_version":22807,"config":{"nthreads":1,"ngpus":2,"graph":0,"devices":[
{"rank":0,"group":0,"hostname":"gpu10","device_info":"NVIDIA H100"},{"rank":2,"group":0,"hostname":"gpu9","device_info":"NVIDIA H100"}]},
"results":[{"size":1024,"type":"float","redop":"sum","root":"    -1","out_of_place":{"time":20.5,"alg_bw":0.05,"bus_bw":0.07,"nwrong":0.0},"in_place":{"time":21.0,"nwrong":0.0}},
{"size":8388608,"type":"float","redop":"sum","root":"    -1","out_of_place":{"time":100.0,"nwrong":0.000},"in_place":{"time":101.0,"nwrong":null}}],
"out_of_bounds":{"count":0,"okay":"true"},"average_bus_bandwidth":{"bandwidth":62.6,"okay":"unchecked"},"errors":[""]}"#;

fn options() -> Options {
    Options {
        tool: Some(Tool::NcclTests),
        modified: "2026-03-24T10:00:00Z".parse().ok(),
        ..Options::default()
    }
}

#[track_caller]
fn imported(log: &str) -> Vec<Record> {
    read_with(log, &options()).unwrap()
}

fn labelled(log: &str, label: impl Fn(usize) -> String) -> String {
    log.lines().enumerate().map(|(at, line)| format!("{}{line}\n", label(at))).collect()
}

/// The status of the program as a whole, and its class.
#[track_caller]
fn whole(log: &str) -> (Status, Option<Class>) {
    let [record] = &imported(log)[..] else { panic!("{log}") };
    let outcome = &run_of(record).results.iter().find(|it| !it.case.contains(',')).unwrap().outcome;
    (outcome.status(), outcome.failure().map(|failure| failure.class))
}

#[test]
fn a_run_belongs_to_its_hosts_and_has_nccls_version() {
    let [record] = &imported(TEXT)[..] else { panic!() };
    let run = run_of(record);
    assert_eq!(
        (&*record.node, &*run.stack, &*run.versions["nccl"]),
        ("gpu9+gpu10", "nccl-tests", "2.28.7")
    );
    assert_eq!(run.gpus[0].model, "NVIDIA H100");
    let results =
        run.results.iter().map(|it| (it.case.to_string(), it.outcome.status(), it.seconds()));
    let case = |bytes, place| {
        format!("nccl-tests:all_reduce,bytes={bytes},type=float,op=sum,ranks=4,hosts=2{place}")
    };
    let expected = [
        ("nccl-tests:all_reduce".into(), None),
        (case(1024, ""), Some(20.5e-6)),
        (case(1024, ",place=in"), Some(21e-6)),
        (case(8388608, ""), Some(100e-6)),
        (case(8388608, ",place=in"), Some(101e-6)),
    ];
    assert_eq!(
        Vec::from_iter(results),
        expected.map(|(case, seconds)| (case, Status::Pass, seconds))
    );
}

#[test]
fn every_form_of_the_output_reads_the_same() {
    let info = "gpu10:11:11 [0] NCCL INFO Channel 00/02 : 0 1 2 3\n";
    let stamped = TEXT.replace("0.07       0\n", "0.07       0  2026-03-24 10:00:00\n");
    let logs = [
        JSON.into(),
        format!("```json\n{JSON}\n```\n"),
        serde_json::to_string_pretty(&serde_json::from_str::<serde_json::Value>(JSON).unwrap())
            .unwrap(),
        labelled(TEXT, |_| " 0: ".into()),
        labelled(TEXT, |_| "[1,0]<stdout>:".into()),
        labelled(TEXT, |at| format!("2026-03-24T10:00:{at:02}Z gpu10: ")),
        labelled(TEXT, |at| format!(" 1: {info} 2: 23 24 25\n{{\"step\": {at}}}\n 0: ")),
        format!("{{\"job\": 1}}\n{TEXT}").replace('\n', "\r\n"),
        TEXT.replace("      -1", &format!("      -1{info}")),
        labelled(&TEXT.replace("125.83       0", &format!("125.83       0{info}{info}")), |_| {
            "0: ".into()
        }),
        TEXT.replace("nccl-library=22807", "")
            .replace("#       size", "NCCL version 2.28.7+cuda12.9\n#  size"),
        TEXT.replace("_perf", "_perf_mpi").replace("# Collective test starting:", "+ mpirun"),
        TEXT.replace("#wrong", "#wrong i_min i_max").replace("       0", " 0 1.5 2.5"),
        TEXT.replace("H100", "H100#1650123"),
        JSON.replace(r#"{"rank":0,"#, r#"{"pid":7,"hostname":"gpu10"},{"pid":7,"rank":1,"#),
        stamped.clone(),
    ];
    for log in logs {
        assert_eq!(imported(&log), imported(TEXT), "{log}");
    }
    assert_eq!(read_with(stamped, &Options { modified: None, ..options() }), Ok(imported(TEXT)));
    assert_eq!(
        read_with([b"\xff\xfe!\n", TEXT.as_bytes()].concat(), &options()),
        Ok(imported(TEXT))
    );
}

#[test]
fn early_releases_have_other_columns_and_no_name() {
    let old = |columns: &str, row: &str| {
        let log = format!(
            "# nThread 1 nGpus 4\n{}# size count type {columns} time algbw busbw error time algbw busbw error\n\
             4096 1024 float {row} 2e-07 9.5 0.40 0.40 N/A\n# Out of bounds values : 0 OK\n",
            String::from_iter(
                (0..4).map(|it| format!("#   Rank  {it} Pid 7 on a device {it} [0x00] V100\n"))
            )
        );
        let results = results(&imported(&log));
        assert!(results.iter().all(|result| result.outcome.status() == Status::Pass));
        (results[1].case.replace("bytes=4096,type=float,", ""), results[1].seconds().unwrap())
    };
    for (columns, row, case) in [
        ("redop", "sum 9.0 10.00 15.00", "all_reduce,op=sum,ranks=4"),
        ("redop", "sum 9.0 10.00 7.50", "reduce_scatter,op=sum,ranks=4"),
        ("redop root", "max 0 9.0 10.00 10.00", "reduce,op=max,root=0,ranks=4"),
        ("root", "0 9.0 10.00 10.00", "unnamed,root=0,ranks=4"),
        ("redop", "9.0 10.00 7.50", "unnamed,ranks=4"),
        ("", "9.0 10.00 7.50", "unnamed,ranks=4"),
    ] {
        let (name, seconds) = old(columns, row);
        assert_eq!((name, seconds), (format!("nccl-tests:{case}"), 9e-6));
    }
}

#[test]
fn wrong_values_and_deaths_are_failures_and_a_cut_log_is_no_pass() {
    let cut = &TEXT[..TEXT.find("   100.00").unwrap()];
    let died = "gpu9: Test NCCL failure common.cu:303 'remote process exited'\n .. gpu9 pid 12: Test failure common.cu:401\n";
    let fails = |class| (Status::Fail, Some(class));
    for (log, expected) in [
        (TEXT.replace("125.83       0", "125.83 1.2e+06"), fails(Class::WrongResult)),
        (TEXT.replace("0 OK", "3 FAILED"), fails(Class::WrongResult)),
        (TEXT.replace("62.6", "62.6 FAILED"), fails(Class::Unknown)),
        (JSON.replace("0.000", "7.0"), fails(Class::WrongResult)),
        (JSON.replace("\"true\"", "\"false\""), fails(Class::WrongResult)),
        (JSON.replace("out_of_bounds", "other"), fails(Class::Crash)),
        (format!("{cut}{died}"), fails(Class::Crash)),
        (labelled(cut, |_| "0: ".into()) + &labelled(died, |_| "3: ".into()), fails(Class::Crash)),
        (format!("{cut}\ngpu9: Test timeout (600s) common.cu:320\n"), fails(Class::Hang)),
        (format!("{cut}\nsrun: error: gpu9: task 1: Killed\n"), fails(Class::Crash)),
        (died.into(), fails(Class::Crash)),
        (cut.into(), (Status::Skipped, None)),
        (
            format!("{TEXT}srun: error: gpu9: task 1: Exited with exit code 1\n"),
            (Status::Pass, None),
        ),
    ] {
        assert_eq!(whole(&log), expected, "{log}");
    }
    let wrong = results(&imported(&TEXT.replace("125.83       0", "125.83 9")));
    assert_eq!(
        Vec::from_iter(wrong.iter().map(|it| it.outcome.failure().is_some())),
        [true, false, false, true, false]
    );
}

#[test]
fn tests_after_or_beside_one_another_stay_apart() {
    let other = TEXT.replace("gpu", "cn").replace("20.50", "30.50");
    let apart = [imported(&other), imported(TEXT)].concat();
    assert_eq!(imported(&format!("{TEXT}{other}")), apart);
    let interleaved = |labels: [&str; 2]| {
        String::from_iter(
            TEXT.lines()
                .zip(other.lines())
                .map(|(a, b)| format!("{}{a}\n{}{b}\n", labels[0], labels[1])),
        )
    };
    assert_eq!(imported(&interleaved(["0: ", "1: "])), apart);
    assert!(read_with(interleaved(["", ""]), &options()).unwrap_err().contains("srun --label"));
    assert_eq!(
        results(&imported(&format!("{TEXT}{}", TEXT.replace("all_reduce", "reduce")))).len(),
        10
    );
}

#[test]
fn a_host_that_fails_before_its_header_is_not_the_host_before_it() {
    let records = imported(&format!(
        "{TEXT}gpu2: Test CUDA failure common.cu:892 'system not yet initialized'\n"
    ));
    let has_failed =
        |it: &Record| run_of(it).results.iter().any(|it| it.outcome.failure().is_some());
    let failed = Vec::from_iter(records.iter().filter(|it| has_failed(it)).map(|it| &*it.node));
    assert_eq!((failed, records.len()), (vec!["gpu2"], 2));
}

#[test]
fn many_hosts_get_a_short_name_that_is_their_own() {
    let node = |hosts: &mut dyn Iterator<Item = u32>| {
        let ranks = hosts
            .enumerate()
            .map(|(rank, host)| format!("# Rank {rank} Pid 1 on gpu{host:03} device 0 [0] H\n"));
        imported(&String::from_iter(ranks)).remove(0).node
    };
    assert_eq!(node(&mut (1..=16).chain([20]).rev()), "gpu001..gpu016+gpu020");
    let [even, other] = [998, 999].map(|last| node(&mut (0..499).map(|it| 2 * it).chain([last])));
    assert!(even.starts_with("gpu000+499-more-") && even != other, "{even}");
}

#[test]
fn what_cannot_be_imported_says_why_and_never_quotes_the_environment() {
    for file in [TEXT, JSON, &format!("{}{TEXT}", "a, log\n".repeat(500))] {
        assert!(error(file).ends_with("--from nccl-tests"), "{}", error(file));
    }
    assert!(!format!("{:?}", imported(JSON)).contains("hunter2"));
    for (file, expected) in [
        (&JSON[..200], "cut short"),
        (&JSON.replace("hunter2\"", "hunter2"), "not the JSON of nccl-tests"),
        ("time,node\n", "no results of nccl-tests"),
        (&TEXT[TEXT.find("#       size").unwrap()..], "--set node="),
    ] {
        let message = read_with(file, &options()).unwrap_err();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    assert!(
        read_with(TEXT, &Options { modified: None, ..options() })
            .unwrap_err()
            .contains("--set time=")
    );
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn a_cut_log_gives_only_what_the_whole_one_does(length in 0..TEXT.len()) {
        let all = results(&imported(TEXT));
        for result in results(&read_with(&TEXT[..length], &options()).unwrap_or_default()) {
            let has_summary = TEXT[..length].contains("0 OK");
            prop_assert!(result.outcome.status() != Status::Pass || (all.contains(&result) && (has_summary || result.measure.is_some())));
        }
    }

    #[test]
    fn junk_anywhere_is_read_or_refused(is_json: bool, at in 0..900_usize, junk in "([0-9 #:.e\n\"{\\[é-]|N/A|gpu9:1:1 \\[0\\] ){1,4}") {
        let mut log = String::from(if is_json { JSON } else { TEXT });
        log.insert_str(if is_json { at % JSON.len() } else { TEXT.len() - at }, &junk);
        for result in results(&read_with(&log, &options()).unwrap_or_default()) {
            prop_assert!(result.case.starts_with("nccl-tests") && result.seconds().is_none_or(|it| it >= 0.0));
        }
    }
}
