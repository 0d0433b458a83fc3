//! Health over time and the watch for jobs, on stand-ins and fixture trees.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
    sync::mpsc,
    time::{Duration, Instant},
};

use gpuvitals_model::{
    device::Busy,
    health::{Action, Concern, Health},
};
use gpuvitals_node::{
    health::{Alarm, Checkpoint, Monitor, Update, Watch},
    host::Host,
};
use gpuvitals_standins::{
    Rig,
    script::{Failure, Gpu, Listing, Sensor},
};

use crate::node::{DRIVER_NOT_LOADED, GPU_IS_LOST, VERSION_MISMATCH, host, survey};

const MINUTE: u64 = 60;
const PATIENCE: Duration = Duration::from_secs(60);

/// A monitor on a clock of its own, whose checkpoint is stored as a daemon would store it.
pub(crate) struct Agent {
    pub(crate) monitor: Monitor,
    pub(crate) now: Instant,
    pub(crate) stored: String,
}

impl Agent {
    pub(crate) fn start(rig: &Rig) -> Self {
        Self::resume(host(rig), "{}".into())
    }

    pub(crate) fn resume(host: Host, stored: String) -> Self {
        let checkpoint: Checkpoint = serde_json::from_str(&stored).unwrap();
        let monitor = Monitor::new(host, Duration::from_secs(MINUTE), checkpoint);
        Self { monitor, now: Instant::now(), stored }
    }

    pub(crate) fn restart(self, rig: &Rig) -> Self {
        Self::resume(host(rig), self.stored)
    }

    pub(crate) fn after(&mut self, seconds: u64) -> Update {
        self.now += Duration::from_secs(seconds);
        let update = self.monitor.poll(self.now);
        if let Some(checkpoint) = &update.checkpoint {
            self.stored = serde_json::to_string(checkpoint).unwrap();
        }
        update
    }

    /// The codes of the new report, if there is one.
    fn news_after(&mut self, seconds: u64) -> Option<String> {
        self.after(seconds).report.map(|report| codes(&report.concerns))
    }
}

fn codes(concerns: &[Concern]) -> String {
    Vec::from_iter(concerns.iter().map(|concern| &*concern.code)).join(" ")
}

fn counts(update: &Update) -> Vec<(u32, u32)> {
    update.events.iter().map(|it| (it.event.code, it.event.count)).collect()
}

#[test]
fn each_fault_that_nvml_shows_becomes_a_concern_of_its_gpu() {
    use {Action::*, Health::*, Sensor::*};
    let faults: [(&[(Sensor, u64)], _, _, _); 8] = [
        (&[(RemapFailed, 1)], "row-remap-failed", Faulty, Replace),
        (&[(RemapPending, 1)], "row-remap-pending", Degraded, Reset),
        (&[(SramThresholdExceeded, 1)], "sram-worn-out", Faulty, Replace),
        (&[(RecoveryAction, 2)], "recovery-pending", Faulty, Reboot),
        (&[(ClockEvents, 0x88)], "power-brake", Degraded, Investigate),
        (&[(PcieWidth, 4)], "pcie-narrow", Degraded, Investigate),
        (&[(FabricState, 3), (FabricStatus, 10)], "fabric-failed", Faulty, Reset),
        (&[(RetiredPages, 1), (RetirementPending, 1)], "page-retirement-pending", Degraded, Reset),
    ];
    let rig = Rig::new(8);
    rig.edit(|script| {
        for (gpu, (sensors, ..)) in script.gpus.iter_mut().zip(faults) {
            gpu.sensors.extend(sensors.iter().copied());
        }
    });
    let found = survey(&rig)
        .concerns
        .into_iter()
        .map(|it| (it.gpu.unwrap(), it.code, it.health, it.action));
    let expected = (0..).zip(faults).map(|(at, (_, code, health, action))| {
        (Gpu::h100(at).uuid, code.to_owned(), health, action)
    });
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
}

#[test]
fn a_gpu_that_supports_no_sensor_is_healthy() {
    let rig = Rig::new(2);
    rig.edit(|script| script.gpus[0].sensors.clear());
    let node = survey(&rig);
    assert_eq!((node.devices.len(), node.concerns), (2, vec![]));
}

#[test]
fn a_report_comes_only_when_health_changes() {
    let rig = Rig::new(1);
    let mut agent = Agent::start(&rig);
    assert_eq!(agent.news_after(0).unwrap(), "");
    rig.tree.log("eth0: link up");
    let quiet = agent.after(MINUTE);
    assert!(quiet.report.is_none() && quiet.checkpoint.is_none() && !quiet.upgraded);

    rig.edit(|script| script.gpus[0].set(Sensor::RemapPending, 1));
    assert_eq!(agent.news_after(5), None, "no probe is due yet");
    assert_eq!(agent.news_after(MINUTE).unwrap(), "row-remap-pending");
    rig.edit(|script| script.gpus[0].set(Sensor::RemapPending, 0));
    assert_eq!(agent.news_after(MINUTE).unwrap(), "");
}

#[test]
fn heat_that_comes_and_goes_with_the_load_is_one_concern() {
    let rig = Rig::new(1);
    let mut agent = Agent::start(&rig);
    agent.after(0);
    let news = [91, 40, 93, 40, 90, 40].map(|degrees| {
        rig.edit(|script| script.gpus[0].set(Sensor::Temperature, degrees));
        agent.news_after(MINUTE)
    });
    assert_eq!(news, [None, None, Some("too-hot".into()), None, None, None]);
    assert_eq!(agent.news_after(10 * MINUTE).unwrap(), "");
}

#[test]
fn a_driver_upgrade_is_half_done_once_and_then_done() {
    const NEW: &str = "590.44.01";
    let rig = Rig::new(1);
    let mut agent = Agent::start(&rig);
    agent.after(0);

    rig.install_nvml(NEW);
    rig.tree.write("etc/ld.so.cache", "");
    rig.edit(|script| script.nvml_init = VERSION_MISMATCH);
    assert_eq!(agent.news_after(5), None);
    let half_done = agent.after(30);
    let report = half_done.report.unwrap();
    assert_eq!(
        (&*codes(&report.concerns), &*report.versions["driver"]),
        ("driver-mismatch", Rig::DRIVER)
    );
    assert!(!half_done.upgraded);
    assert_eq!(agent.news_after(MINUTE), None);

    rig.tree.unload_driver();
    rig.edit(|script| script.nvml_init = DRIVER_NOT_LOADED);
    let reloading = agent.after(5);
    assert!(reloading.report.is_none() && !reloading.upgraded);

    rig.tree.load_driver(NEW);
    rig.tree.add_gpu(&Gpu::h100(0), 0);
    rig.edit(|script| (script.nvml_init, script.driver) = (None, NEW.into()));
    let done = agent.after(5);
    let report = done.report.unwrap();
    assert_eq!((done.upgraded, report.concerns, &*report.versions["driver"]), (true, vec![], NEW));
    assert!(!agent.restart(&rig).after(0).upgraded);
}

#[test]
fn a_node_that_boots_into_a_broken_driver_has_been_upgraded_to_it() {
    let rig = Rig::new(1);
    let mut agent = Agent::start(&rig);
    assert!(!agent.after(0).upgraded);
    rig.tree.boot("second-boot");
    rig.tree.unload_driver();
    rig.install_nvml("590.44.01");
    rig.edit(|script| script.nvml_init = DRIVER_NOT_LOADED);
    let update = agent.restart(&rig).after(0);
    let report = update.report.unwrap();
    assert_eq!(
        (&*codes(&report.concerns), &*report.versions["driver"]),
        ("no-working-driver", "590.44.01")
    );
    assert!(update.upgraded);
}

#[test]
fn an_agent_that_starts_before_the_driver_waits_for_it() {
    for (is_late, news) in [(true, ""), (false, "no-working-driver")] {
        let rig = Rig::new(1);
        rig.tree.unload_driver();
        rig.edit(|script| script.nvml_init = DRIVER_NOT_LOADED);
        let mut agent = Agent::start(&rig);
        agent.monitor.distrust_first_probe();
        assert_eq!([agent.news_after(0), agent.news_after(25)], [None, None]);
        if is_late {
            rig.tree.load_driver(Rig::DRIVER);
            rig.tree.add_gpu(&Gpu::h100(0), 0);
            rig.edit(|script| script.nvml_init = None);
        }
        assert_eq!(agent.news_after(5).unwrap(), news);
    }
}

#[test]
fn fabric_manager_out_of_step_is_a_half_done_upgrade() {
    let rig = Rig::new(2);
    rig.tree.add_function("0000:07:00.0", 0x06_8000, 0x22a3, Some("nvidia-nvswitch"));
    rig.tree.write(
        "usr/bin/nv-fabricmanager",
        "#!/bin/sh\necho Fabric Manager version is : 590.44.01\n",
    );
    let program = rig.tree.root().join("usr/bin/nv-fabricmanager");
    fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
    rig.tree.name_process(900, "nv-fabricmanager");
    let running = survey(&rig);
    rig.tree.remove("proc/900");
    for (node, version, health) in
        [(running, Rig::DRIVER, Health::Degraded), (survey(&rig), "590.44.01", Health::Faulty)]
    {
        assert_eq!(codes(&node.concerns), "fabric-manager-mismatch");
        assert_eq!((&*node.versions["fabric-manager"], node.concerns[0].health), (version, health));
    }
}

#[test]
fn a_hung_nvml_is_reported_at_once_and_clears() {
    let rig = Rig::new(1);
    let mut agent =
        Agent::resume(Host { nvml_timeout: Duration::from_secs(4), ..host(&rig) }, "{}".into());
    agent.after(0);
    rig.edit(|script| script.nvml_init = Some(Failure::Hang));
    assert_eq!(agent.news_after(MINUTE).unwrap(), "nvml-hung");
    rig.edit(|script| script.nvml_init = None);
    assert_eq!(agent.news_after(MINUTE).unwrap(), "");
}

#[test]
fn a_gpu_that_leaves_the_bus_is_missed_until_the_second_reboot() {
    let rig = Rig::new(8);
    let mut agent = Agent::start(&rig);
    agent.after(0);
    let gone = Gpu::h100(7);
    rig.tree.remove(&format!("sys/bus/pci/devices/{}", gone.pci_address()));
    rig.edit(|script| script.gpus.truncate(7));
    let mut verdicts = vec![agent.after(MINUTE).report.unwrap().concerns];
    for boot in ["second-boot", "third-boot"] {
        rig.tree.boot(boot);
        agent = agent.restart(&rig);
        verdicts.push(agent.after(0).report.unwrap().concerns);
    }
    let health = verdicts.iter().map(|concerns| concerns.first().map(|concern| concern.health));
    assert_eq!(Vec::from_iter(health), [Some(Health::Faulty), Some(Health::Degraded), None]);
    assert_eq!(verdicts[0][0].gpu, Some(gone.uuid));
}

#[test]
fn xids_are_tied_to_their_gpu_and_counted_once_across_restarts() {
    let rig = Rig::new(2);
    let mut agent = Agent::start(&rig);
    agent.after(0);
    rig.edit(|script| script.gpus[1].nvml = GPU_IS_LOST);
    rig.tree.log("NVRM: Xid (PCI:0000:28:00): 79, GPU has fallen off the bus.");
    (0..3).for_each(|_| rig.tree.log("NVRM: Xid (PCI:0000:18:00): 13, Graphics Exception"));
    let update = agent.after(5);
    assert_eq!(counts(&update), [(79, 1), (13, 3)]);
    let lost = &update.events[0].event;
    assert_eq!(
        (lost.gpu.clone(), &*lost.versions["driver"]),
        (Some(Gpu::h100(1).uuid), Rig::DRIVER)
    );
    assert!(update.report.unwrap().concerns.iter().any(|it| it.health == Health::Faulty));

    (0..2).for_each(|_| rig.tree.log("NVRM: Xid (PCI:0000:18:00): 13, Graphics Exception"));
    agent = agent.restart(&rig);
    let update = agent.after(0);
    assert_eq!(counts(&update), [], "repeats wait for the end of the minute");
    assert_eq!(codes(&update.report.unwrap().concerns), "gpu-lost xid-79");

    rig.tree.boot("second-boot");
    rig.edit(|script| script.gpus[1].nvml = None);
    let update = agent.restart(&rig).after(0);
    assert_eq!((counts(&update), update.report.unwrap().concerns), (vec![(13, 2)], vec![]));
}

#[test]
fn every_spelling_of_the_log_gives_its_events_and_its_verdict() {
    let logs: [(_, &[_], _); 4] = [
        (
            "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64  575.51.02  Release Build
             NVRM: GPU at PCI:0000:18:00: GPU-00000000-0000-0000-0000-000000000001
             NVRM: Xid (PCI:0000:18:00): 120, GSP task exception: load access page fault
             NVRM: Xid (PCI:0000:18:00): 119, pid=430, name=nv_queue, Timeout waiting for RPC",
            &[(120, 1), (119, 1)],
            "xid-120 xid-119",
        ),
        (
            "NVRM: Xid (PCI:000f:01:00): 13, Graphics SM Warp Exception on (GPC 1, TPC 2, SM 0)
             NVRM: Xid (PCI:000f:01:00): 13, Graphics Exception: ESR 0x517730=0xc12000e
             NVRM: Xid (PCI:000f:01:00): 43, pid=4100, name=server, channel 0x00000002
             NVRM: API mismatch: the client has the version 570.133.07, but
             mce: [Hardware Error]: Machine check events logged",
            &[(13, 2), (43, 1)],
            "",
        ),
        (
            "NVRM: Xid (PCI:0000:18:00): 48, pid='<unknown>', name=<unknown>, An uncorrectable
             NVRM: Xid (PCI:0000:18:00): 63, pid='<unknown>', name=<unknown>, Row Remapper: New row
             NVRM: Xid (PCI:0000:18:00): 94, pid='<unknown>', name=<unknown>, Contained: SM (0x1)",
            &[(48, 1), (63, 1), (94, 1)],
            "xid-48 xid-94",
        ),
        (
            "NVRM: Xid (PCI:0000:18:00): 79, pid='<unknown>', GPU has fallen off the bus.
             NVRM: GPU 0000:18:00.0: GPU has fallen off the bus.
             nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 20034, Fatal, Link 30 LTSSM Fault Up
             nvidia-nvswitch0: SXid (PCI:0000:c1:00.0): 20034, Severity 1 Engine instance 30",
            &[(79, 1), (20034, 1)],
            "xid-79 sxid-20034",
        ),
    ];
    let rig = Rig::new(1);
    for (log, events, concerns) in logs {
        rig.tree.boot("only-boot");
        log.lines().for_each(|line| rig.tree.log(line.trim()));
        assert_eq!(counts(&Agent::start(&rig).after(0)), events);
        assert_eq!(codes(&survey(&rig).concerns), concerns);
    }
}

#[test]
fn a_log_that_cannot_be_read_or_was_overrun_is_said_so() {
    let rig = Rig::new(1);
    rig.tree.remove("dev/kmsg");
    assert_eq!(codes(&survey(&rig).concerns), "kernel-log-unreadable");
    let mut agent = Agent::start(&rig);
    assert_eq!(agent.news_after(0).unwrap(), "kernel-log-unreadable");
    rig.tree.write("dev/kmsg", "6,1,1,-;early\n6,500,2,-;late\n");
    assert_eq!(agent.news_after(5).unwrap(), "kernel-log-overrun");
}

#[test]
fn paused_or_cold_gpus_are_left_alone() {
    let rig = Rig::new(1);
    rig.edit(|script| script.gpus[0].set(Sensor::PersistenceMode, 0));
    let mut agent = Agent::start(&rig);
    assert_eq!(agent.news_after(0).unwrap(), "persistence-mode-off");
    assert_eq!(agent.monitor.persistence_mode(), Some(false));
    let is_probed = |agent: &mut Agent, minutes, degrees: u32| {
        rig.edit(|script| script.gpus[0].set(Sensor::Temperature, degrees.into()));
        agent.after(minutes * MINUTE);
        agent.monitor.node().readings[0].temperature_c == Some(degrees)
    };
    assert!(!is_probed(&mut agent, 29, 50) && is_probed(&mut agent, 1, 51));
    agent.monitor.set_paused(true);
    assert!(!is_probed(&mut agent, 90, 52));
    agent.monitor.set_paused(false);
    assert!(is_probed(&mut agent, 0, 53));
}

fn watch(rig: &Rig) -> (Watch, mpsc::Receiver<Alarm>) {
    let selectors: Vec<_> = rig.script().gpus.into_iter().map(|gpu| gpu.uuid).collect();
    let (sender, alarms) = mpsc::channel();
    let watch = Watch::start(&host(rig), &selectors, move |alarm| drop(sender.send(alarm)));
    (watch.unwrap(), alarms)
}

#[test]
fn the_watch_tells_a_job_from_a_program_of_ours() {
    let rig = Rig::new(2);
    let (watch, alarms) = watch(&rig);
    watch.admit(std::process::id(), &Gpu::h100(0).uuid);
    rig.edit(|script| {
        script.gpus[0].run(std::process::id(), 1 << 30, Listing::Compute);
        script.gpus[1].run(u32::MAX, 1 << 30, Listing::Compute);
    });
    let Alarm::Job { selector, busy: Busy::Process(job) } = alarms.recv_timeout(PATIENCE).unwrap()
    else {
        panic!()
    };
    assert_eq!((selector, job.pid), (Gpu::h100(1).uuid, u32::MAX));
    drop(watch);
    assert_eq!(Vec::from_iter(alarms), []);
}

#[test]
fn the_watch_sees_into_other_pid_namespaces_and_says_when_it_is_blind() {
    let rig = Rig::new(1);
    rig.tree.enter_container();
    let (_watch, alarms) = watch(&rig);
    rig.edit(|script| script.gpus[0].run(4100, 1 << 30, Listing::Hidden));
    let job = Alarm::Job { selector: Gpu::h100(0).uuid, busy: Busy::Unlisted(1 << 30) };
    assert_eq!(alarms.recv_timeout(PATIENCE), Ok(job));
    rig.edit(|script| script.gpus[0].nvml = Some(Failure::Crash));
    assert!(matches!(alarms.recv_timeout(PATIENCE), Ok(Alarm::Blind(_))));
}
