//! The agent beside real jobs and real libraries.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{
    daemon::{Daemon, wait_for, wait_until},
    machine::{CONV3D, NAN_DQ, python, venv, venv_cudnn},
    server::{Ran, Server, gpuvitals},
};

struct Site {
    server: Server,
    folder: TempDir,
}

impl Site {
    fn new() -> Self {
        let folder = TempDir::new().unwrap();
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
        Self { server: Server::start(folder.path()), folder }
    }

    fn agent(&self, flags: &str) -> Command {
        let mut command = gpuvitals(["agent", "--state-dir=state", "--node=gpu0001"]);
        command.args(["--collector", &self.server.url]).args(flags.split_whitespace());
        command.current_dir(&self.folder);
        command
    }

    fn point_train_at(&self, target: &Path) {
        let draft = self.folder.path().join("draft");
        symlink(target, &draft).unwrap();
        fs::rename(draft, self.folder.path().join("train")).unwrap();
    }

    #[track_caller]
    fn assert_blames_cudnn(&self) {
        let finding = wait_for("a finding", || self.server.finding("wrong-result"));
        println!("{}", self.server.run("regressions").stdout);
        let change = json!({"component": "cudnn", "from": "9.14.0", "to": "9.19.0"});
        assert_eq!((&finding["changes"], &finding["cases"]), (&json!([change]), &json!([NAN_DQ])));
        let gate = self.server.run("gate cudnn=9.19");
        println!("{}", gate.stdout);
        assert_eq!(gate.code, 1);
    }
}

fn system_cudnn() -> PathBuf {
    let cache = Ran::of(Command::new("ldconfig").arg("-p")).stdout;
    let line = cache.lines().find(|line| line.contains("libcudnn.so.9 ")).unwrap();
    Path::new(line.split(" => ").nth(1).unwrap()).parent().unwrap().into()
}

/// With `RECORD_TO=tests/fixtures/cudnn-swap.jsonl` it renews the recording that CI replays.
#[test]
#[ignore = "needs a GPU"]
fn a_run_on_either_side_of_a_cudnn_change_names_it() {
    let site = Site::new();
    let flags =
        format!("--once --stack train --case {NAN_DQ} --case gemm:m=512,n=512,k=512,type=bf16");
    for cudnn in [system_cudnn(), venv_cudnn()] {
        assert_eq!(site.server.finding("wrong-result"), None);
        site.point_train_at(&cudnn);
        Ran::of(&mut site.agent(&flags)).succeeded();
    }
    if let Some(file) = env::var_os("RECORD_TO") {
        let uuid = site.server.results()[0]["gpu"].as_str().unwrap().to_owned();
        let rows = (site.server.run("export --format jsonl").succeeded().stdout)
            .replace(&venv(), "/opt/envs/train")
            .replace(site.folder.path().to_str().unwrap(), "/opt/stacks")
            .replace(&uuid, "GPU-00000000-0000-0000-0000-000000000001");
        fs::write(file, rows).unwrap();
    }
    site.assert_blames_cudnn();
}

#[test]
#[ignore = "needs a GPU"]
fn a_stack_swapped_under_a_live_agent_yields_a_finding() {
    let site = Site::new();
    site.point_train_at(&system_cudnn());
    let agent =
        Daemon::start(&mut site.agent(&format!("--stack train --case {NAN_DQ} --baseline-runs 1")));
    wait_until("the baseline", || site.server.runs() == 1);
    wait_until("its children to end", || agent.children().is_empty());
    assert_eq!(agent.nvidia_files(), [""; 0]);
    let swapped = Instant::now();
    site.point_train_at(&venv_cudnn());
    site.assert_blames_cudnn();
    println!("from the swap to the finding: {:.1?}", swapped.elapsed());
}

#[test]
#[ignore = "needs a GPU"]
fn a_run_gives_way_to_a_pytorch_job() {
    let site = Site::new();
    let mut job = python(include_str!("arriving_job.py"));
    let mut job = job.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let mut said = BufReader::new(job.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(said.next().unwrap(), "ready");
    let cases =
        (60..72).map(|depth| format!("--case={}", CONV3D.replace("80", &depth.to_string())));
    let agent = Daemon::start(site.agent("--probe-interval 1s --baseline-runs 1").args(cases));
    assert_eq!(said.next().unwrap(), "running");

    wait_until("the run", || site.server.runs() == 1);
    let results = site.server.results();
    assert!(results.iter().any(|row| row.to_string().contains("gave way to a job")), "{results:?}");
    assert!(results.iter().all(|row| row["status"] != "fail"), "{results:?}");
    thread::sleep(Duration::from_secs(3));
    assert_eq!((site.server.run("retest --all --wait").code, site.server.runs()), (3, 1));

    job.stdin = None;
    let report: Value = serde_json::from_str(&said.next().unwrap()).unwrap();
    println!("seconds until the worker's memory was free: {report}");
    assert!(job.wait().unwrap().success() && report["is_right"] == true);
    assert!(report["from_being_listed"].as_f64().unwrap() < 0.5);
    wait_until("an unprivileged worker", || {
        let is_one = |it: &String| it.starts_with("Name:\tgpuvitals") && !it.contains("Uid:\t0\t");
        agent.children().iter().any(is_one)
    });
}

#[test]
#[ignore = "needs a GPU"]
fn the_pytorch_example_passes_as_an_unprivileged_user() {
    let site = Site::new();
    let example = site.folder.path().join("torch_test.py");
    fs::write(&example, include_str!("../../deploy/examples/torch_test.py")).unwrap();
    let test = format!("torch=test $(id -u) != 0 && {}/bin/python {}", venv(), example.display());
    let flags = format!("--once --suite quick --stack train={}", venv());
    println!("{}", Ran::of(site.agent(&flags).args(["--site-test", &test])).succeeded().stderr);
    let mut results = site.server.results();
    results.retain(|row| row["case"].as_str().unwrap().starts_with("site:"));
    for row in &results {
        println!("{} {} {} {}", row["case"], row["status"], row["seconds"], row["message"]);
    }
    assert!(results.len() == 5 && results.iter().all(|row| row["status"] == "pass"));
}

#[test]
#[ignore = "needs a GPU"]
fn pytorch_s_defects_are_advisories_and_a_broken_upgrade_is_stopped() {
    let site = Site::new();
    // A venv of its own, which sees the tested one's packages after its own.
    let train = site.folder.path().join("train");
    Ran::of(Command::new(venv() + "/bin/python").args(["-m", "venv", "--without-pip"]).arg(&train))
        .succeeded();
    let own = fs::read_dir(train.join("lib"))
        .unwrap()
        .next()
        .unwrap()
        .unwrap()
        .path()
        .join("site-packages");
    fs::write(own.join("tested.pth"), venv_cudnn().ancestors().nth(3).unwrap().to_str().unwrap())
        .unwrap();
    let flags = "--once --stack train --case torch:of=import --case torch:of=attention --case torch:of=compile --case jax:of=train";
    Ran::of(&mut site.agent(flags)).succeeded();
    let answer = site.server.run("regressions --format json").json();
    let advisory = &answer["advisories"][0];
    println!("{advisory}");
    assert_eq!(
        (&advisory["component"], advisory["cases"].as_array().unwrap().len()),
        (&json!("torch"), 2)
    );
    assert_eq!(site.server.results().iter().filter(|row| row["status"] == "pass").count(), 3);

    ["torch", "torch-2.12.0.dist-info"].iter().for_each(|it| fs::create_dir(own.join(it)).unwrap());
    fs::write(own.join("torch/__init__.py"), "import ctypes; ctypes.CDLL('libcusparseLt.so.1')")
        .unwrap();
    Ran::of(&mut site.agent("--once --stack train --case torch:of=import")).succeeded();
    let gate = site.server.run("gate torch=2.12");
    println!("{}", gate.stdout);
    assert_eq!(gate.code, 1);
}
