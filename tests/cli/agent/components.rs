//! Upgrades of a framework, of NCCL and of libcuda, from the agent to the gate.

use gpuvitals_standins::{Effect, Library, Rig, script::Listing};

use super::{CONV, GEMM, Site};
use crate::{
    frameworks::{IMPORT, SOUND, venv},
    images::image,
    nccl::{self, ALL_REDUCE},
    support::daemon::{Daemon, wait_for, wait_until},
};

/// What the gate says to a new PyTorch with this source, after two runs on either side.
fn upgrade_torch(source: &str, cases: &str) -> (i32, String) {
    let site = Site::new(1);
    for (version, source) in [("2.10.0", SOUND), ("2.11.0", source)] {
        let flags = format!("--stack {} {cases}", venv(&site.rig, "train", version, source));
        (0..2).for_each(|_| drop(site.once(&flags).succeeded()));
    }
    let ran = site.server.run("gate torch=2.11");
    (ran.code, ran.stdout)
}

#[test]
fn a_framework_that_cannot_be_imported_never_gets_go() {
    let both = format!("--case {GEMM} --case {IMPORT}");
    let (code, said) = upgrade_torch(SOUND, &both);
    assert_eq!(code, 0, "{said}");
    assert_eq!(upgrade_torch("raise ImportError('broken')", &both).0, 1);
    let (code, said) = upgrade_torch("raise ImportError('broken')", "");
    assert!(code == 3 && said.contains("no case that runs torch has passed"), "{said}");
}

#[test]
fn a_forward_compatible_libcuda_is_a_change_from_the_driver_s_version() {
    let site = Site::new(1);
    site.rig.inject(Effect::WrongValue.on("kernel:name=tick").version("595"));
    for libraries in [&[Library::Cublas("13.1.0")][..], &[Library::Cuda("595.45.04")]] {
        site.once(&format!("--stack {} --case driver:of=sync", site.rig.stack("train", libraries)))
            .succeeded();
    }
    let change = &site.server.finding("wrong-result").unwrap()["changes"][0];
    assert_eq!([&change["component"], &change["from"]], ["libcuda", Rig::DRIVER]);
}

#[test]
fn a_job_on_one_gpu_stops_every_rank() {
    let site = Site::on(nccl::node(4, [Effect::Hang.on("nccl")]));
    let _agent = Daemon::start(&mut site.agent(&format!("--case {ALL_REDUCE} --case-timeout 1h")));
    wait_until("the ranks", || site.rig.contexts().len() == 4);
    site.rig.edit(|script| script.gpus[2].run(99, 1 << 30, Listing::Compute));
    let results = wait_for("the run", || Some(site.server.results()).filter(|it| it.len() >= 4));
    assert!(results[..4].iter().all(|it| it["message"].to_string().contains("gave way to a job")));
}

#[test]
fn a_replaced_image_is_an_upgrade_and_its_finding_says_what_a_recorded_job_loses() {
    let site = Site::on(Rig::new(1));
    site.rig.inject(Effect::Slower(2.0).on("conv").version("9.20"));
    site.write(
        "bert.toml",
        &format!("cases = [{{ calls = 3, case = '{GEMM}' }}, {{ calls = 1, case = '{CONV}' }}]"),
    );
    let mut agent = site.agent("--suite bert.toml --baseline-runs 3");
    let _agent = Daemon::start(
        agent.env_remove("GPUVITALS_CASE").args(["--stack", &image(&site.rig, "train", "9.19.0")]),
    );
    wait_until("a baseline", || site.server.runs() >= 3);
    image(&site.rig, "train", "9.20.0");
    let summary = || Some(site.server.finding("slower")?["summary"].to_string());
    let summary = wait_for("the finding", || summary().filter(|it| it.contains("job bert")));
    assert!(
        summary.contains("image train.sif+") && summary.contains("about 25.0% longer"),
        "{summary}"
    );
}
