//! What the agent says of each GPU's board and firmware, also once it has stopped answering.

use gpuvitals_standins::{Rig, script::Sensor};

use crate::{
    health::Agent,
    node::{GPU_IS_LOST, survey},
};

const MINUTE: u64 = 60;

#[test]
fn a_report_names_each_board_even_one_that_no_longer_answers() {
    let rig = Rig::new(2);
    rig.edit(|script| script.gpus[0].serial = "0".into());
    let mut agent = Agent::start(&rig);
    let [bare, gpu] = &agent.after(0).report.unwrap().gpus[..] else { panic!() };
    assert_eq!((bare.index, &bare.serial), (Some(0), &None));
    assert_eq!(
        (gpu.index, gpu.serial.as_deref(), gpu.part_number.as_deref(), gpu.module_slot),
        (Some(1), Some("1650000000002"), Some("692-2G520-0200-000"), Some(2))
    );

    rig.edit(|script| script.gpus[1].set(Sensor::LifetimeCorrectedErrors, 900));
    let quiet = agent.after(MINUTE);
    assert!(quiet.report.is_none() && quiet.checkpoint.is_none());
    rig.edit(|script| script.gpus[1].set(Sensor::LifetimeUncorrectedErrors, 3));
    rig.edit(|script| script.gpus[1].set(Sensor::RemappedRows, 2));
    let counters = agent.after(MINUTE).report.unwrap().gpus[1].counters;
    assert_eq!(
        (counters.ecc_corrected, counters.ecc_uncorrected, counters.remapped_rows),
        (Some(900), Some(3), Some(2))
    );

    rig.edit(|script| script.gpus[1].nvml = GPU_IS_LOST);
    let lost = &agent.restart(&rig).after(0).report.unwrap().gpus[1];
    assert_eq!((&lost.serial, lost.counters.remapped_rows), (&gpu.serial, Some(2)));
}

#[test]
fn losing_a_gpu_is_no_change_of_vbios_and_flashing_one_is() {
    const MIXED: &str = "96.00.74.00.01+96.00.99.00.01";
    for leaves_the_bus in [false, true] {
        let rig = Rig::new(2);
        rig.edit(|script| script.gpus[1].vbios = "96.00.74.00.01".into());
        let mut agent = Agent::start(&rig);
        agent.after(0);
        let whole = rig.script();
        if leaves_the_bus {
            rig.tree.remove(&format!("sys/bus/pci/devices/{}", whole.gpus[1].pci_address()));
            rig.edit(|script| script.gpus.truncate(1));
        } else {
            rig.edit(|script| script.gpus[1].nvml = GPU_IS_LOST);
            assert_eq!(survey(&rig).versions.get("vbios"), None);
        }
        let mut agent = agent.restart(&rig);
        let lost = agent.after(0);
        assert_eq!((&*lost.report.unwrap().versions["vbios"], lost.upgraded), (MIXED, false));
        assert_eq!(agent.monitor.node().versions["vbios"], MIXED, "as its runs say");

        rig.tree.add_gpu(&whole.gpus[1], 1);
        rig.edit(|script| *script = whole);
        assert!(!agent.after(MINUTE).upgraded);
        rig.edit(|script| script.gpus[1].vbios = "96.00.99.00.01".into());
        assert!(agent.after(MINUTE).upgraded);
    }
}
