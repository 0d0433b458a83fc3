//! Kinds of node that differ in their fabric, their PCIe ports and their memory, sound and broken.

use std::{
    fs::{self, Permissions},
    os::unix::fs::PermissionsExt,
};

use gpuvitals_model::{
    device::Busy,
    health::Health::{self, Degraded, Faulty, Healthy},
};
use gpuvitals_standins::{
    Rig,
    script::{Listing, Sensor, Sensor::*},
};

use crate::node::survey;

type Sensors<'a> = &'a [(Sensor, u64)];

const GUEST: (Sensor, u64) = (VirtualizationMode, 1);
const LINKED: Sensors = &[(NvLinks, 18), (NvLinksUp, 18), (FabricState, 3)];

fn set(rig: &Rig, gpus: impl IntoIterator<Item = usize>, sensors: Sensors) {
    rig.edit(|script| {
        gpus.into_iter().for_each(|at| script.gpus[at].sensors.extend(sensors.iter().copied()))
    });
}

fn node(gpus: usize, capability: (i32, i32), sensors: &[Sensors]) -> Rig {
    let rig = Rig::new(gpus as u32);
    rig.edit(|script| script.gpus.iter_mut().for_each(|gpu| gpu.compute_capability = capability));
    set(&rig, 0..gpus, &sensors.concat());
    rig
}

fn install_fabric_manager(rig: &Rig, version: &str) {
    rig.tree.write("usr/bin/nv-fabricmanager", format!("#!/bin/sh\necho version is : {version}\n"));
    let program = rig.tree.root().join("usr/bin/nv-fabricmanager");
    fs::set_permissions(program, Permissions::from_mode(0o755)).unwrap();
}

fn with_fabric_manager(rig: Rig) -> Rig {
    install_fabric_manager(&rig, Rig::DRIVER);
    rig.tree.name_process(900, "nv-fabricmanager");
    rig
}

fn hgx_h100() -> Rig {
    let rig = node(8, (9, 0), &[LINKED, &[GUEST, (PcieReplays, 150), (FabricHealthMask, 0)]]);
    rig.tree.add_function("0000:07:00.0", 0x06_8000, 0x22a3, Some("nvidia-nvswitch"));
    with_fabric_manager(rig)
}

fn hgx_b200() -> Rig {
    let own =
        [GUEST, (FabricHealthSummary, 1), (FabricHealthMask, 0x80), (ChannelRepairPending, 0)];
    with_fabric_manager(node(8, (10, 0), &[LINKED, &own]))
}

/// Its image has Fabric Manager, which never runs.
fn gb200_tray() -> Rig {
    let fabric = [(FabricCluster, 7), (FabricHealthSummary, 1), (FabricHealthMask, 0x1aa)];
    let rig = node(4, (10, 0), &[LINKED, &fabric, &[(C2c, 1), (NumaNode, 2), (PcieWidth, 1)]]);
    install_fabric_manager(&rig, Rig::DRIVER);
    rig
}

#[track_caller]
fn assert_concerns(rig: &Rig, expected: &[(&str, Health)]) {
    let concerns = survey(rig).concerns;
    let found = Vec::from_iter(concerns.iter().map(|it| (&*it.code, it.health)));
    assert_eq!(found, expected, "{concerns:#?}");
}

#[test]
fn sound_nodes_of_every_kind_raise_nothing() {
    let narrow_card = node(1, (8, 9), &[&[GUEST, (PcieWidth, 8)]]);
    let lone_guest = node(1, (9, 0), &[LINKED, &[GUEST, (NvLinksUp, 0)]]);
    let guests_of_shared_switches = [(8, (9, 0)), (4, (10, 0))]
        .map(|(gpus, capability)| node(gpus, capability, &[LINKED, &[GUEST]]));
    let guests = guests_of_shared_switches.into_iter().chain([narrow_card, lone_guest]);
    let guests = guests.inspect(|rig| install_fabric_manager(rig, Rig::DRIVER));
    let asleep = hgx_b200();
    set(&asleep, 0..8, &[(NvLinksUp, 0), (NvLinksAsleep, 18)]);
    for rig in guests.chain([hgx_h100(), hgx_b200(), gb200_tray(), asleep]) {
        assert_concerns(&rig, &[]);
    }
}

#[test]
fn a_switched_gpu_without_links_is_faulty_with_or_without_switches_on_the_bus() {
    for rig in [hgx_h100(), hgx_b200(), gb200_tray()] {
        set(&rig, [1], &[(NvLinksUp, 17)]);
        assert_concerns(&rig, &[("nvlink-down", Degraded)]);
        set(&rig, [1], &[(NvLinksUp, 0)]);
        assert_concerns(&rig, &[("nvlink-down", Faulty)]);
        rig.edit(|script| script.gpus[1].sensors.retain(|&sensor, _| sensor != NvLinksUp));
        assert_concerns(&rig, &[("nvlink-down", Faulty)]);

        let gpus = rig.script().gpus.len();
        set(&rig, 0..gpus, &[(NvLinksUp, 0)]);
        assert_concerns(&rig, &vec![("nvlink-down", Faulty); gpus]);
        rig.tree.write("proc/uptime", "40.00 1.00\n");
        assert_concerns(&rig, &vec![("nvlink-down", Degraded); gpus]);
    }
}

#[test]
fn fabric_manager_is_needed_on_a_baseboard_and_not_on_a_tray() {
    let baseboard = hgx_b200();
    baseboard.tree.remove("proc/900");
    assert_concerns(&baseboard, &[("fabric-manager-stopped", Degraded)]);
    install_fabric_manager(&baseboard, "590.44.01");
    assert_concerns(&baseboard, &[("fabric-manager-mismatch", Faulty)]);

    let tray = gb200_tray();
    install_fabric_manager(&tray, "590.44.01");
    assert_concerns(&tray, &[("fabric-manager-mismatch", Healthy)]);
    install_fabric_manager(&tray, Rig::DRIVER);
    set(&tray, 0..4, &[(FabricState, 2), (FabricCluster, 0)]);
    assert_concerns(&tray, &[("fabric-waiting", Degraded); 4]);
}

#[test]
fn fabric_health_goes_by_the_summary_or_else_by_the_mask() {
    let (unhealthy, degraded) = (("fabric-unhealthy", Faulty), ("fabric-degraded", Degraded));
    let states = [
        (Some(2), 0x1aa, unhealthy, "(unhealthy)"),
        (Some(2), 0x5aa, unhealthy, "(unhealthy, incorrect configuration)"),
        (Some(3), 0x1a9, degraded, "(limited capacity, degraded bandwidth)"),
        (Some(9), 0x1aa, degraded, "(unknown)"),
        (Some(1), 0x1a6, degraded, "(route recovery)"),
        (None, 0x09a, unhealthy, "(route unhealthy)"),
        (None, 0x06a, degraded, "(access timeout recovery)"),
        (None, 0x001, degraded, "(degraded bandwidth)"),
    ];
    let rig = node(8, (10, 0), &[LINKED]);
    for (at, (summary, mask, ..)) in states.into_iter().enumerate() {
        set(&rig, [at], &[(FabricHealthMask, mask)]);
        set(&rig, summary.map(|_| at), &[(FabricHealthSummary, summary.unwrap_or(0))]);
    }
    assert_concerns(&rig, &states.map(|(_, _, concern, _)| concern));
    for (concern, (.., words)) in survey(&rig).concerns.iter().zip(states) {
        assert!(concern.message.contains(words), "{concern:?}");
    }
}

#[test]
fn repairs_and_every_recovery_action_are_read() {
    use gpuvitals_model::health::Action::*;
    let states: [(Sensors, _); 7] = [
        (&[(UnrepairableMemory, 1)], ("memory-unrepairable", Faulty, Replace)),
        (&[(ChannelRepairPending, 1)], ("repair-pending", Degraded, Reset)),
        (&[(ChannelRepairPending, 0), (TpcRepairPending, 1)], ("repair-pending", Degraded, Reset)),
        (&[(RecoveryAction, 5)], ("recovery-pending", Degraded, Investigate)),
        (&[(RecoveryAction, 6)], ("recovery-pending", Faulty, Reset)),
        (&[(RecoveryAction, 7)], ("recovery-pending", Faulty, Reboot)),
        (&[(RecoveryAction, 40)], ("recovery-pending", Degraded, Investigate)),
    ];
    let rig = Rig::new(7);
    states.iter().enumerate().for_each(|(at, (sensors, _))| set(&rig, [at], sensors));
    let concerns = survey(&rig).concerns;
    let found = Vec::from_iter(concerns.iter().map(|it| (&*it.code, it.health, it.action)));
    assert_eq!(found, states.map(|(_, concern)| concern));
}

#[test]
fn in_a_guest_a_link_is_narrow_only_beside_most_of_its_siblings() {
    let rig = node(4, (8, 9), &[&[(PcieWidth, 8)]]);
    assert_concerns(&rig, &[("pcie-narrow", Degraded); 4]);
    rig.tree.write("proc/cpuinfo", "processor\t: 0\nflags\t\t: fpu hypervisor sse\n");
    assert_concerns(&rig, &[]);
    set(&rig, 0..2, &[(PcieWidth, 16)]);
    assert_concerns(&rig, &[]);
    set(&rig, [2], &[(PcieWidth, 16)]);
    assert_concerns(&rig, &[("pcie-narrow", Degraded)]);
}

#[test]
fn memory_that_the_os_keeps_is_no_job_unless_the_gpu_is_working() {
    let rig = gb200_tray();
    rig.tree.enter_container();
    rig.edit(|script| script.gpus.iter_mut().for_each(|gpu| gpu.run(1, 9 << 30, Listing::Hidden)));
    set(&rig, [1], &[(Utilization, 60)]);
    // The driver can also be told to manage the memory itself.
    rig.edit(|script| script.gpus[2].sensors.retain(|&sensor, _| sensor != NumaNode));
    let busy = Vec::from_iter(survey(&rig).devices.iter().map(|device| device.busy()));
    let job = Some(Busy::Unlisted(9 << 30));
    assert_eq!(busy, [None, job.clone(), job, None]);
}
