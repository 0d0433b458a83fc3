//! The node: its GPUs, its node-wide versions, and whatever keeps its GPUs from being tested.

mod bus;
mod driver;
mod fabric_manager;
mod probe;
mod switches;

use std::{collections::BTreeSet, time::Duration};

use gpuvitals_model::{
    Problem, Versions, component,
    device::Device,
    health::{Concern, Health},
    readings::Readings,
};

pub(crate) use driver::NVML_HUNG;
pub(crate) use fabric_manager::FabricManager;
pub use probe::serve as serve_survey;
pub(crate) use switches::Switches;

use self::{
    bus::Bus,
    driver::{Evidence, Obstacle},
    probe::Probe,
};
use crate::host::Host;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Node {
    /// What can be tested, in `nvidia-smi`'s order. A GPU in MIG mode appears as its slices.
    pub devices: Vec<Device>,
    pub versions: Versions,
    /// Why GPUs are missing from `devices`. Never empty when `devices` is.
    pub problems: Vec<Problem>,
    /// All that is amiss. Each of `problems` is here too, with the same message.
    pub concerns: Vec<Concern>,
    /// One for each physical GPU that answered.
    pub readings: Vec<Readings>,
}

impl Node {
    /// The concerns that are `problems` too.
    pub(crate) fn obstacles(&self) -> impl Iterator<Item = &Concern> {
        self.concerns
            .iter()
            .filter(|it| self.problems.iter().any(|problem| problem.message == it.message))
    }
}

/// The node before any health rule is applied, and where on the bus its GPUs are.
#[derive(Debug, Default)]
pub(crate) struct Survey {
    pub(crate) node: Node,
    /// The uptime when it began.
    pub(crate) taken_at: Duration,
    pub(crate) on_bus: Vec<String>,
    /// Those that are not ours to judge: another driver's, another job's or another container's.
    pub(crate) withheld: Vec<String>,
    pub(crate) switches: Switches,
    pub(crate) fabric_manager: Option<FabricManager>,
}

impl Survey {
    pub(crate) fn take(host: &Host) -> Self {
        host.borrow_driver();
        let taken_at = host.uptime();
        let (probe, bus) = (Probe::take(host), Bus::scan(host));
        let evidence = Evidence { host, bus: &bus, probe: &probe };
        let (obstacles, mut versions) = (evidence.obstacles(), versions(&evidence));
        let readings: Vec<_> = probe.cards().map(|card| card.readings.clone()).collect();
        versions.extend(firmware(&readings, versions.get(component::DRIVER)));

        let concerns: Vec<_> = obstacles.iter().map(Obstacle::concern).collect();
        let is_broken = concerns.iter().any(|concern| concern.health == Health::Faulty);

        let on_bus: Vec<_> = bus.gpus.iter().map(|gpu| gpu.address.clone()).collect();
        let answered =
            |address| readings.iter().any(|gpu| gpu.pci_address.as_ref() == Some(address));
        // The VBIOS of only some GPUs would pass for a change.
        if bus.gpus.iter().any(|gpu| gpu.is_held_by("nvidia") && !answered(&gpu.address)) {
            versions.remove(component::VBIOS);
        }
        let withheld = on_bus.iter().filter(|&it| !is_broken && !answered(it)).cloned().collect();
        let devices = probe.cards().flat_map(|card| card.devices.clone()).collect();
        let problems = obstacles.into_iter().map(|obstacle| obstacle.problem).collect();
        let node = Node { devices, versions, problems, concerns, readings };
        let (switches, fabric_manager) = (Switches::of(&bus, &node), probe.fabric_manager);
        Self { node, taken_at, on_bus, withheld, switches, fabric_manager }
    }
}

/// GPUs of one node can differ, and then all their versions are named, joined by `+`.
pub(crate) fn firmware(gpus: &[Readings], driver: Option<&String>) -> Versions {
    let of_gpus = |version: fn(&Readings) -> Option<&str>| {
        let all: BTreeSet<_> = gpus.iter().filter_map(version).collect();
        (!all.is_empty()).then(|| Vec::from_iter(all).join("+"))
    };
    let vbios = of_gpus(|gpu| gpu.vbios.as_deref());
    let gsp = of_gpus(|gpu| gpu.gsp_firmware.as_deref()).filter(|gsp| Some(gsp) != driver);
    [(component::VBIOS, vbios), (component::GSP, gsp)]
        .into_iter()
        .filter_map(|(name, version)| Some((name.to_owned(), version?)))
        .collect()
}

fn versions(evidence: &Evidence) -> Versions {
    let driver = evidence.driver_version();
    let fabric_manager = evidence.probe.fabric_manager.as_ref();
    let fabric_manager = fabric_manager.and_then(|it| it.version(driver.as_ref())).cloned();

    let mut versions = evidence.host.loaded_versions();
    for (name, version) in [
        (component::DRIVER, driver),
        (component::FABRIC_MANAGER, fabric_manager),
        (component::CPU, evidence.host.processor()),
    ] {
        versions.extend(version.map(|version| (name.to_owned(), version)));
    }
    versions
}
