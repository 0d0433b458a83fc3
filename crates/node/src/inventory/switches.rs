//! Whether a node's GPUs are wired to NVSwitches, and whose job it is to manage those. From
//! Blackwell on the switches are not on the PCI bus, so the GPUs' own fabric state must tell.

use gpuvitals_model::{knowledge::Capability, readings::Readings};

use super::{Node, bus::Bus};

/// Those of an HGX baseboard.
const BASEBOARD_GPUS: usize = 8;
const BLACKWELL: Capability = Capability(10, 0);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Switches {
    #[default]
    None,
    /// This machine runs their Fabric Manager.
    Local,
    /// It runs on a rack's switch trays, or on the host of this virtual machine.
    Remote,
}

impl Switches {
    pub(super) fn of(bus: &Bus, node: &Node) -> Self {
        let any = |holds: fn(&Readings) -> bool| node.readings.iter().any(holds);
        let gpus = bus.gpus.len().max(node.readings.len());
        if bus.switches > 0 {
            return Self::Local;
        }
        // A guest with one GPU has nothing to reach, and its host turns its links off.
        if !any(|gpu| gpu.fabric.is_some()) || gpus < 2 {
            return Self::None;
        }
        let is_in_rack =
            any(|gpu| gpu.has_c2c || gpu.fabric.as_ref().is_some_and(|it| it.spans_nodes));
        // A guest that managed Hopper's switches would see them on its bus.
        let is_whole_baseboard = gpus >= BASEBOARD_GPUS
            && node.devices.iter().all(|device| device.compute_capability >= Some(BLACKWELL));
        if is_in_rack || any(|gpu| gpu.is_in_guest) && !is_whole_baseboard {
            Self::Remote
        } else {
            Self::Local
        }
    }
}
