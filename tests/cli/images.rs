//! Stacks behind a launcher.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use gpuvitals_standins::{
    Effect::{Slower, WrongValue},
    Library::{Cublas, Cudnn},
    Rig,
};

use crate::support::{
    checked::{CONV, Checked, GEMM, assert_says, check_with, command},
    daemon::{Daemon, wait_until},
};

/// A launcher whose image is a file that names a folder of libraries. Gives the `--stack`.
pub(crate) fn image(rig: &Rig, name: &str, cudnn: &str) -> String {
    let folder = format!("{name}-{cudnn}");
    rig.stack(&folder, &[Cublas("13.1.0"), Cudnn(cudnn)]);
    let image = rig.path().join(format!("{name}.sif"));
    fs::write(&image, rig.path().join("stacks").join(folder).as_os_str().as_encoded_bytes())
        .unwrap();
    let script = r#"echo a banner; LD_LIBRARY_PATH=$(cat "$1"):$LD_LIBRARY_PATH; shift; "$@""#;
    format!("{} {}", launcher(rig, name, script), image.display())
}

fn launcher(rig: &Rig, name: &str, script: &str) -> String {
    let path = rig.path().join("launcher");
    fs::write(&path, script).unwrap();
    format!("{name}=launcher:sh {}", path.display())
}

#[test]
fn a_stack_in_an_image_is_checked_and_compared_with_its_own_libraries() {
    let rig = Rig::new(1);
    let [old, new] =
        [("old", "9.19.0"), ("new", "9.20.0")].map(|(name, cudnn)| image(&rig, name, cudnn));
    rig.inject(Slower(1.5).on("conv").version("9.20"));
    let checked = check_with(&rig, &["--stack", &new], &[GEMM, CONV]).exits(0);
    assert_eq!(checked.outcomes(), ["pass"; 2]);
    assert_says(&checked.json, r#""image":"new.sif+"#);

    let json = Checked::json(&mut command(
        &rig,
        &["compare", "--stack", &old, "--stack", &new],
        &[GEMM, CONV],
    ))
    .exits(1)
    .json;
    assert_eq!(json["findings"][0]["cases"], serde_json::json!([CONV]));
    assert_eq!(
        [&json["changes"][0]["component"], &json["changes"][1]["component"]],
        ["cudnn", "image"]
    );
}

#[test]
fn a_launcher_that_fails_after_its_first_start_leaves_compare_no_verdict() {
    let rig = crate::support::checked::node(1);
    let started = rig.path().join("contexts/started");
    let stack = launcher(&rig, "new", &format!(r#"mkdir {} && "$@""#, started.display()));
    let mut compare = command(&rig, &["compare", "--stack", "system", "--stack", &stack], &[GEMM]);
    assert_says(&Checked::json(&mut compare).exits(3).json["not_compared"], "its launcher");
}

#[test]
fn a_hung_launcher_ends_with_a_check_that_is_killed() {
    let rig = Rig::new(1);
    let pid_file = rig.path().join("contexts/launcher");
    let stack = launcher(
        &rig,
        "train",
        &format!("sleep 0.2; echo $$ > {}; exec sleep 600", pid_file.display()),
    );
    let checking = Daemon::start(&mut command(&rig, &["check", "--stack", &stack], &[GEMM]));
    let pid = || fs::read_to_string(&pid_file).ok().filter(|it| it.ends_with('\n'));
    wait_until("the launcher", || pid().is_some());
    checking.stop(rustix::process::Signal::KILL);
    let stat = format!("/proc/{}/stat", pid().unwrap().trim());
    wait_until("it to end", || fs::read_to_string(&stat).ok().is_none_or(|it| it.contains(") Z ")));
}

#[test]
fn a_launcher_that_fails_or_hangs_is_no_verdict_and_leaves_nothing_running() {
    let rig = Rig::new(1);
    let pid_file = rig.path().join("contexts/helper");
    for (helper, rest, said) in [
        ("sleep", "echo no image >&2; exit 255", "code 255: no image"),
        ("sleep", "sleep 600", "silent for 2 s"),
        ("setsid sleep", "sleep 600", "silent for 2 s"),
    ] {
        let stack = launcher(
            &rig,
            "train",
            &format!("{helper} 600 & echo $! > {}; {rest}", pid_file.display()),
        );
        let checked =
            check_with(&rig, &["--stack", &stack, "--load-timeout", "2s"], &[GEMM]).exits(3);
        assert_says(&checked.json["summary"], said);
        let stat = format!("/proc/{}/stat", fs::read_to_string(&pid_file).unwrap().trim());
        wait_until("its helper to end", || {
            fs::read_to_string(&stat).ok().is_none_or(|stat| stat.contains(") Z "))
        });
    }
    for (stack, said) in
        [("a=launcher:/no/such/program", "No such file"), ("a=launcher:env", "nothing to test")]
    {
        assert_says(&check_with(&rig, &["--stack", stack], &[GEMM]).exits(3).json["summary"], said);
    }
}

#[test]
#[ignore = "needs Apptainer"]
fn apptainer_runs_a_stack_from_an_image() {
    let rig = Rig::new(2);
    let root = rig.path().join("train");
    for folder in ["usr", "opt/stack", "etc", "proc", "sys", "dev", "tmp", "var/tmp"] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    for link in ["bin", "lib", "lib64"] {
        symlink(Path::new("usr").join(link), root.join(link)).unwrap();
    }
    rig.stack("staged", &[Cublas("13.1.0"), Cudnn("9.20.0")]);
    fs::rename(rig.path().join("stacks/staged"), root.join("opt/stack")).unwrap();
    fs::set_permissions(&root, fs::Permissions::from_mode(0o755)).unwrap();
    // The host's /usr stands in for a distribution, and the variable for --nv.
    let stack = format!(
        "{{ name = 'train', paths = ['/opt/stack'], launcher = 'apptainer exec --userns --bind /usr,{} --env LD_LIBRARY_PATH={} {}' }}",
        rig.path().display(),
        rig.libraries().display(),
        root.display()
    );
    let checked = check_with(&rig, &["--stack", &stack], &[GEMM, CONV]).exits(0);
    assert_eq!(checked.outcomes(), ["pass"; 4]);
    assert_says(&checked.json, r#""path":"/opt/stack/libcudnn.so.9.20.0""#);

    rig.inject(WrongValue.on("conv").version("9.20"));
    assert_eq!(
        check_with(&rig, &["--stack", &stack], &[GEMM, CONV]).exits(4).first_failure()["case"],
        CONV
    );
    assert!(rig.holders().is_empty());
}
