//! `record` around jobs that write what cuBLASLt would, and the suites that it makes.

use std::{
    fs,
    os::unix::process::{CommandExt, ExitStatusExt},
    path::Path,
    process::Command,
};

use gpuvitals_standins::{
    Effect::{Slower, Status, WrongValue},
    Library::{Cublas, Cudnn},
    Rig,
};
use rustix::process::Signal;

use crate::support::{
    checked::{CONV, Checked, GEMM, assert_says, command, node},
    daemon::{Daemon, wait_until},
    server::{Ran, gpuvitals},
};

/// `log N` logs a product with N columns, as this process would.
const LOG: &str = r#"log() {
    c="[type=R_32F rows=16 cols=$1 ld=16]"
    echo "[t][cublasLt][$$][Trace][cublasLtSSSMatmul] Adesc=[type=R_32F rows=8 cols=16 ld=8] Bdesc=[type=R_32F rows=8 cols=$1 ld=8] \
Ddesc=$c computeDesc=[computeType=COMPUTE_32F transa=OP_T] beta=0 stream=0X0" >> "${CUBLASLT_LOG_FILE%\%i}$$"
}"#;

fn product(columns: u32) -> String {
    format!("gemm:m=16,n={columns},k=8,type=f32")
}

fn record(folder: &Path, flags: &str, job: &str) -> Command {
    fs::create_dir_all(folder.join("tmp")).unwrap();
    let mut command =
        gpuvitals(format!("record --output job.toml {flags} -- sh -c").split_whitespace());
    command.arg(format!(r#"eval "$LOG"; {job}"#)).current_dir(folder);
    command.env("LOG", LOG).env("TMPDIR", folder.join("tmp"));
    command
}

fn suite(folder: &Path) -> String {
    fs::read_to_string(folder.join("job.toml")).unwrap_or_default()
}

fn has_logs(folder: &Path) -> bool {
    fs::read_dir(folder.join("tmp")).unwrap().next().is_some()
}

fn run(rig: &Rig, words: &str) -> Checked {
    Checked::json(command(rig, &Vec::from_iter(words.split(' ')), &[""; 0]).current_dir(rig.path()))
}

#[test]
fn a_recorded_job_with_a_defective_shape_fails_check_on_that_case() {
    let rig = node(1);
    let ranks = r#"for n in 3 5; do sh -c "$LOG; log 4; log $n" & done; wait; echo out; echo err >&2; exit 7"#;
    let ran = Ran::of(&mut record(rig.path(), "", ranks));
    assert_eq!((ran.code, &*ran.stdout), (7, "out\n"));
    assert!(ran.stderr.starts_with("err\ngpuvitals: Recorded 4 calls as 3 cases"), "{ran:?}");
    assert!(suite(rig.path()).contains(&format!("calls = 2, case = \"{}\"", product(4))));
    wait_until("the logs to go", || !has_logs(rig.path()));

    run(&rig, "check --suite job.toml").exits(0);
    rig.inject(WrongValue.on("gemm:n=5"));
    assert_eq!(run(&rig, "check --suite job.toml").exits(4).first_failure()["case"], product(5));
}

#[test]
fn ranks_that_share_an_output_keep_each_other_s_cases_and_a_later_job_replaces_them() {
    let folder = tempfile::tempdir().unwrap();
    let job = "log 3; touch begun; until [ -e job.toml ]; do sleep 0.05; done";
    std::thread::scope(|scope| {
        scope.spawn(|| Ran::of(&mut record(folder.path(), "", job)).succeeded());
        wait_until("the first rank", || folder.path().join("begun").exists());
        Ran::of(&mut record(folder.path(), "", "log 5")).succeeded();
    });
    let has = |columns| suite(folder.path()).contains(&product(columns));
    assert_eq!([3, 5].map(has), [true; 2]);
    Ran::of(&mut record(folder.path(), "", "log 7")).succeeded();
    assert_eq!([3, 5, 7].map(has), [false, false, true]);
}

#[test]
fn a_signal_reaches_the_job_and_its_death_is_ours() {
    let folder = tempfile::tempdir().unwrap();
    let job =
        "trap 'log 9; kill -TERM $$' USR1; sleep 0.5; touch ready; while :; do sleep 0.05; done";
    let recorder = Daemon::start(&mut record(folder.path(), "", job));
    wait_until("the job", || folder.path().join("ready").exists());
    assert_eq!(recorder.stop(Signal::USR1).signal(), Some(15));
    assert!(suite(folder.path()).contains(&product(9)));
}

#[test]
fn a_signal_to_the_whole_group_reaches_the_job_once() {
    let folder = tempfile::tempdir().unwrap();
    let job = "trap 'echo TERM >> got' TERM; trap 'echo ALRM >> got; log 1; exit' ALRM; sleep 0.5
        kill -TERM 0; sleep 1; kill -ALRM $PPID; while :; do sleep 0.05; done";
    Ran::of(record(folder.path(), "", job).process_group(0)).succeeded();
    assert_eq!(fs::read_to_string(folder.path().join("got")).unwrap(), "TERM\nALRM\n");
}

#[test]
fn a_saved_log_that_cannot_be_read_is_not_passed_over_and_none_is_replaced() {
    let folder = tempfile::tempdir().unwrap();
    Ran::of(&mut record(
        folder.path(),
        "",
        "CUBLASLT_LOG_FILE=x; log 1; log 2; tr '\\n' '\\r' < x$$ > a.log",
    ))
    .succeeded();
    fs::write(folder.path().join("b.log.xz"), b"\xfd7zXZ\0\0").unwrap();
    let read = |words: &str| Ran::of(gpuvitals(words.split(' ')).current_dir(folder.path()));
    assert!(read("record -o a.toml --log a.log").stderr.contains("Recorded 2 calls"));
    assert!(read("record -o b.toml --log a.log b.log.xz").stderr.contains("b.log.xz has no line"));
    assert!(read("record -o a.log --log ./a.log").stderr.contains("would replace the log"));
    assert!(!folder.path().join("b.toml").exists());
}

#[test]
fn a_job_none_of_whose_cases_can_run_gets_no_verdict_beside_cases_that_pass() {
    let rig = node(1);
    fs::write(rig.path().join("job.toml"), format!("cases = [\"{}\"]", product(5))).unwrap();
    rig.inject(Status(15).on("gemm:n=5"));
    let checked = run(&rig, &format!("check --suite job.toml --case {}", product(4))).exits(3);
    assert_says(&checked.json["summary"], "runs no case of the suite job");
}

#[test]
fn after_the_time_to_listen_the_suite_is_written_and_the_job_runs_on_without_filling_the_disk() {
    let folder = tempfile::tempdir().unwrap();
    let job = r#"log 1; until [ -e job.toml ]; do sleep 0.05; done; log 2
        exec 3>> "$CUDNN_LOGDEST_DBG"; head -c 20M /dev/zero >&3
        until [ "$(stat -c %b "$CUDNN_LOGDEST_DBG")" -lt 100 ]; do sleep 0.05; done"#;
    Ran::of(&mut record(folder.path(), "--for 3s", job)).succeeded();
    let suite = suite(folder.path());
    assert!(suite.contains(&product(1)) && !suite.contains(&product(2)), "{suite}");
}

#[test]
fn a_job_outlives_a_recorder_that_is_killed_and_its_logs_still_go() {
    let folder = tempfile::tempdir().unwrap();
    let job = r#"exec 3>> "$CUDNN_LOGDEST_DBG"; kill -KILL $PPID; sleep 0.2; echo text >&3
        while [ -s "$CUDNN_LOGDEST_DBG" ]; do sleep 0.05; done; echo text >&3 && echo finished"#;
    assert_eq!(record(folder.path(), "", job).output().unwrap().stdout, b"finished\n");
    wait_until("the logs to go", || !has_logs(folder.path()));
}

#[test]
fn a_job_without_calls_leaves_an_earlier_suite_alone_and_a_bad_output_is_refused_first() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("job.toml"), "earlier").unwrap();
    let ran = Ran::of(&mut record(folder.path(), "", "true")).succeeded();
    assert!(ran.stderr.contains("job.toml was not written") && suite(folder.path()) == "earlier");
    Ran::of(&mut gpuvitals("record --output /no/folder/job.toml -- echo ran".split(' ')))
        .assert_error("cannot write");
}

#[test]
fn saved_logs_are_read() {
    let (folder, logs) = (tempfile::tempdir().unwrap(), Path::new("crates/record/fixtures"));
    let mut record = gpuvitals(["record", "--log"]);
    record.args(["cublaslt.log", "cudnn.log"].map(|name| logs.join(name)));
    let ran = Ran::of(record.arg("--output").arg(folder.path().join("job.toml"))).succeeded();
    assert!(ran.stderr.contains("Recorded 18 calls as 15 cases"), "{ran:?}");
}

#[test]
fn a_file_can_be_for_one_stack_and_only_its_timed_cases_have_times() {
    let rig = node(1);
    let train = rig.stack("train", &[Cublas("13.1.0"), Cudnn("9.19.0")]);
    let write = |name, cases: String| {
        fs::write(rig.path().join(name), format!("cases = [\n{cases}\n]")).unwrap()
    };
    write("all.toml", format!("'{GEMM}'"));
    write("own.toml", format!("{{ timed = false, case = '{CONV}' }}"));
    let checked = run(
        &rig,
        &format!("check --stack system --stack {train} --suite all.toml --suite train:own.toml"),
    )
    .exits(0);
    assert_eq!(checked.column("stack"), ["system", "train", "train"]);
    assert_eq!(
        Vec::from_iter(checked.results().iter().map(|it| it["seconds"].is_number())),
        [true, true, false]
    );

    write("bad.toml", format!("'{GEMM}',\n'gemm:m=1'"));
    assert!(run(&rig, "check --suite bad.toml").exits(2).stderr.contains("bad.toml: line 3"));
    assert!(
        run(&rig, "check --suite other:own.toml")
            .exits(2)
            .stderr
            .contains("no stack is called other")
    );
}

#[test]
fn a_job_that_tunes_is_checked_on_the_engines_that_it_tried_and_did_not_choose() {
    let rig = node(1);
    let trial = |id| {
        let rest = format!(
            "s/SSSMatmul/Matmul/; s/ beta/ algo=[algoId={id}] workSpaceSizeInBytes=0 beta/"
        );
        format!("log 4; sed -i '$ {{ {rest} }}' x$$")
    };
    let job = format!("CUBLASLT_LOG_FILE=x; {}; {}; mv x$$ job.log", trial(21), trial(66));
    Ran::of(&mut record(rig.path(), "", &job)).succeeded();
    Ran::of(gpuvitals("record -o job.toml --log job.log".split(' ')).current_dir(rig.path()))
        .succeeded();
    run(&rig, "check --suite job.toml").exits(0);

    rig.inject(WrongValue.on("gemm:engine=21"));
    let checked = run(&rig, "check --suite job.toml").exits(4);
    assert_eq!(checked.outcomes()[..3], ["pass", "wrong-result", "wrong-result"]);
    let failed = checked.results()[2]["case"].as_str().unwrap();
    assert!(failed.contains("engine=algo21"), "{failed}");
    run(&rig, &format!("check --case {failed}")).exits(4);
}

#[test]
fn compare_estimates_the_job_s_time_even_when_its_tuned_engine_is_gone() {
    let rig = Rig::new(1);
    let [old, new] = [("old", "9.19.0"), ("new", "9.20.0")]
        .map(|(name, cudnn)| rig.stack(name, &[Cublas("13.1.0"), Cudnn(cudnn)]));
    let tuned = format!("{CONV},engine=eng999");
    let cases =
        format!("cases = [{{ calls = 3, case = '{GEMM}' }}, {{ calls = 1, case = '{tuned}' }}]");
    fs::write(rig.path().join("bert.toml"), cases).unwrap();
    rig.inject(Slower(2.0).on("conv").version("9.20"));
    let json =
        run(&rig, &format!("compare --stack {old} --stack {new} --suite bert.toml")).exits(1).json;
    assert_eq!(
        (&json["findings"][0]["cases"], &json["jobs"][0]["name"]),
        (&[tuned].into(), &"bert".into())
    );
    assert_eq!(json["jobs"][0]["change_pct"].as_f64().unwrap().round(), 25.0);

    rig.inject(WrongValue.on("conv"));
    let checked = run(&rig, &format!("check --stack {new} --suite bert.toml")).exits(4);
    assert_says(&checked.first_failure()["message"], "on eng");
}
