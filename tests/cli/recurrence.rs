//! Xids that come back after reboots and resets.

use gpuvitals_model::health::{Action, Concern, Health};
use gpuvitals_standins::{
    Rig,
    script::{Gpu, Sensor},
};

use crate::{
    health::Agent,
    node::host,
    support::checked::{GEMM, check, node},
};

const MINUTE: u64 = 60;
const DAY: u64 = 24 * 3600;

/// A node whose agent keeps its files in the packaged place.
struct Story {
    rig: Rig,
    agent: Agent,
    boots: u32,
    concerns: Vec<Concern>,
}

impl Story {
    fn new() -> Self {
        let rig = node(2);
        rig.tree.write("var/lib/gpuvitals/spool.db", "");
        let mut story = Self { agent: Agent::start(&rig), rig, boots: 0, concerns: vec![] };
        story.restart();
        story
    }

    fn restart(&mut self) {
        let agent = Agent::resume(host(&self.rig), self.agent.stored.clone());
        let folder = self.rig.tree.root().join("var/lib/gpuvitals");
        self.agent = Agent { monitor: agent.monitor.with_state_dir(folder), ..agent };
        self.wait(0);
    }

    fn wait(&mut self, seconds: u64) {
        self.rig.tree.wait(seconds);
        if let Some(report) = self.agent.after(seconds).report {
            self.concerns = report.concerns;
        }
    }

    fn reboot(&mut self) {
        self.boots += 1;
        self.rig.tree.boot(&self.boots.to_string());
        self.restart();
    }

    fn log(&self, gpu: u32, code: u32) {
        let address = Gpu::h100(gpu).pci_address();
        self.rig.tree.log(&format!("NVRM: Xid (PCI:{}): {code}, pid=1", &address[..10]));
    }

    /// Each time the GPUs log these Xids, and the node is rebooted after a while.
    fn fail(&mut self, times: u32, xids: &[(u32, u32)], seconds: u64) {
        for _ in 0..times {
            xids.iter().for_each(|&(gpu, code)| self.log(gpu, code));
            self.wait(5);
            self.wait(seconds);
            self.reboot();
        }
    }

    fn recurring(&self) -> Vec<&str> {
        self.concerns.iter().map(|it| &*it.code).filter(|code| code.ends_with("recurs")).collect()
    }

    fn condemned(code: u32) -> Self {
        let mut story = Self::new();
        story.fail(2, &[(1, code)], DAY);
        assert_eq!(story.concerns, []);
        story.fail(1, &[(1, code)], 0);
        assert_eq!(story.recurring(), [format!("xid-{code}-recurs")]);
        story
    }
}

#[test]
fn an_xid_after_two_reboots_keeps_its_gpu_faulty_until_that_is_replaced() {
    let mut story = Story::condemned(79);
    story.wait(20 * DAY);
    story.reboot();
    let [concern] = &story.concerns[..] else { panic!("{:?}", story.concerns) };
    assert_eq!(
        (concern.gpu.clone(), concern.health, concern.action),
        (Some(Gpu::h100(1).uuid), Health::Faulty, Action::Replace)
    );
    let checked = check(&story.rig, &[GEMM]).exits(1);
    assert_eq!(checked.json["concerns"][0]["code"], "xid-79-recurs");

    story.rig.edit(|script| script.gpus[1].uuid = Gpu::h100(9).uuid);
    story.reboot();
    assert_eq!(story.concerns, []);
    check(&story.rig, &[GEMM]).exits(0);
    story.fail(1, &[(1, 79)], 0);
    assert_eq!(story.concerns, []);
}

#[test]
fn resets_count_like_reboots_and_repeats_without_one_do_not() {
    for sign in [Some(Sensor::UncorrectedErrors), Some(Sensor::RecoveryAction), None] {
        let mut story = Story::new();
        for _ in 0..3 {
            assert!(story.recurring().is_empty());
            story.log(0, 95);
            for value in [1, 0] {
                story.rig.edit(|script| script.gpus[0].sensors.extend(sign.map(|it| (it, value))));
                story.wait(10 * MINUTE);
            }
            story.restart();
            story.wait(MINUTE);
        }
        assert_eq!(story.recurring().len(), usize::from(sign.is_some()), "{sign:?}");
    }
}

#[test]
fn reloads_of_the_driver_count_too() {
    let mut story = Story::new();
    for _ in 0..3 {
        story.log(0, 120);
        story.rig.tree.wait(10 * MINUTE);
        story.rig.tree.log(&format!("NVRM: loading NVIDIA UNIX Kernel Module  {}", Rig::DRIVER));
    }
    story.wait(5);
    assert_eq!(story.recurring(), ["xid-120-recurs"]);
}

#[test]
fn xids_that_are_mild_unlike_far_apart_or_not_the_gpus_own_do_not_add_up() {
    let mut story = Story::new();
    story.fail(3, &[(0, 13), (0, 94)], 0);
    story.fail(3, &[(0, 119), (1, 119)], 0);
    [48, 62, 79].into_iter().for_each(|code| story.fail(1, &[(0, code)], 0));
    story.fail(3, &[(1, 140)], 3 * DAY);
    assert_eq!(story.concerns, []);

    story.fail(3, &[(1, 79), (0, 74)], 0);
    assert_eq!(story.recurring(), ["xid-79-recurs"]);
}

#[test]
fn an_operator_can_say_that_the_gpu_was_repaired() {
    let mut story = Story::condemned(79);
    let mark = format!("var/lib/gpuvitals/repaired-{}", Gpu::h100(1).uuid);
    story.rig.tree.write(&mark, "");
    check(&story.rig, &[GEMM]).exits(0);
    story.wait(5);
    story.wait(5);
    assert_eq!(story.concerns, []);
    assert!(!story.rig.tree.root().join(mark).exists());
    story.fail(2, &[(1, 79)], 0);
    assert_eq!(story.concerns, []);
    check(&story.rig, &[GEMM]).exits(0);
}

#[test]
fn a_month_without_it_clears_the_gpu_and_so_does_another_driver_if_that_was_suspect() {
    for (code, is_left) in [(119, false), (48, true)] {
        let mut story = Story::condemned(code);
        story.rig.install_driver("590.44.01");
        story.reboot();
        assert_eq!(!story.concerns.is_empty(), is_left, "Xid {code}");
        story.wait(31 * DAY);
        assert_eq!(story.concerns, []);
    }
}

#[test]
fn a_damaged_history_is_a_remark() {
    let rig = node(1);
    rig.tree.write("var/lib/gpuvitals/recurring-xids.json", "[{");
    assert_eq!(check(&rig, &[GEMM]).exits(0).json["concerns"][0]["code"], "xid-history-unreadable");
}
