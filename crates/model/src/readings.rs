//! What NVML says of one physical GPU at one moment. `None` means that the GPU or its driver does
//! not tell, which is never a fault.

use serde::{Deserialize, Serialize};

use crate::{Gpu, GpuCounters};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    pub uuid: String,
    pub model: String,
    /// As `nvidia-smi` numbers it.
    pub index: u32,
    /// As in `0000:3b:00.0`.
    pub pci_address: Option<String>,
    pub serial: Option<String>,
    pub part_number: Option<String>,
    pub module_slot: Option<u32>,
    pub vbios: Option<String>,
    pub gsp_firmware: Option<String>,
    pub persistence_mode: Option<bool>,
    pub mig_mode: bool,
    /// It is given to a virtual machine, whose PCIe ports are emulated.
    pub is_in_guest: bool,
    /// It reaches its CPU over NVLink-C2C, as on Grace, and hardly uses PCIe.
    pub has_c2c: bool,
    pub temperature_c: Option<u32>,
    /// Where the hardware starts to cut its clocks.
    pub slowdown_temperature_c: Option<u32>,
    pub memory_temperature_c: Option<u32>,
    pub power_watts: Option<f32>,
    pub power_limit_watts: Option<f32>,
    pub sm_clock_mhz: Option<u32>,
    pub max_sm_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    /// Why the clocks are held down now.
    pub throttles: Vec<Throttle>,
    pub utilization_pct: Option<u32>,
    pub memory_total_bytes: Option<u64>,
    pub memory_used_bytes: Option<u64>,
    pub ecc: Ecc,
    pub row_remap: Option<RowRemap>,
    pub retired_pages: Option<RetiredPages>,
    pub repairs: Repairs,
    pub pcie: Pcie,
    pub nvlinks: Option<NvLinks>,
    pub fabric: Option<Fabric>,
    /// What the driver itself says must be done before the GPU is used again.
    pub recovery: Option<Recovery>,
}

impl Readings {
    /// What travels with runs and reports.
    pub fn gpu(&self) -> Gpu {
        let rows = |remap: &RowRemap| remap.corrected_rows.saturating_add(remap.uncorrected_rows);
        Gpu {
            uuid: self.uuid.clone(),
            model: self.model.clone(),
            pci_address: self.pci_address.clone(),
            vbios: self.vbios.clone(),
            memory_bytes: self.memory_total_bytes,
            temperature_c: self.temperature_c.map(|degrees| degrees as f32),
            shared: false,
            index: Some(self.index),
            serial: self.serial.clone(),
            part_number: self.part_number.clone(),
            module_slot: self.module_slot,
            counters: GpuCounters {
                ecc_corrected: self.ecc.lifetime_corrected,
                ecc_uncorrected: self.ecc.lifetime_uncorrected,
                remapped_rows: self.row_remap.as_ref().map(rows),
            },
        }
    }
}

crate::words! {
    pub enum Throttle {
        Idle,
        ApplicationClocks,
        PowerCap,
        /// The hardware has at least halved its clocks: for heat, for power, or while it changes
        /// performance state.
        HardwareSlowdown,
        SyncBoost,
        SoftwareThermal,
        HardwareThermal,
        /// The power supply has pulled the emergency brake.
        PowerBrake,
        DisplayClocks,
    }
}

/// Counts are since the driver was loaded or the GPU reset, unless named `lifetime`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ecc {
    pub corrected: Option<u64>,
    pub uncorrected: Option<u64>,
    pub lifetime_corrected: Option<u64>,
    pub lifetime_uncorrected: Option<u64>,
    /// The GPU has had more uncorrectable SRAM errors than NVIDIA's field diagnostic allows.
    pub sram_threshold_exceeded: Option<bool>,
}

/// How Ampere and later GPUs replace bad memory. Counts are for the GPU's lifetime.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RowRemap {
    pub corrected_rows: u32,
    pub uncorrected_rows: u32,
    pub pending: bool,
    pub failed: bool,
}

/// How GPUs before Ampere give up bad memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RetiredPages {
    pub count: u64,
    pub pending: bool,
}

/// How recent GPUs replace larger parts with spares, which takes effect at a reset.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Repairs {
    pub channel_pending: Option<bool>,
    /// A TPC is a pair of SMs.
    pub tpc_pending: Option<bool>,
    pub unrepairable_memory: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pcie {
    pub generation: Option<u32>,
    pub max_generation: Option<u32>,
    pub width: Option<u32>,
    pub max_width: Option<u32>,
    /// What the port above the GPU offers, from sysfs. An emulated port may claim anything.
    pub slot_width: Option<u32>,
    /// Packets sent again since the driver was loaded.
    pub replays: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NvLinks {
    pub up: u32,
    pub down: u32,
}

/// How a GPU that is wired to NVSwitches stands with them. Those before Hopper do not tell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fabric {
    pub state: FabricState,
    /// It belongs to a multi-node NVLink cluster.
    pub spans_nodes: bool,
    pub health: FabricHealth,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FabricState {
    Waiting,
    Joined,
    /// With this NVML status.
    Failed(u32),
}

/// It means something only once the GPU has joined.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct FabricHealth {
    pub summary: Option<FabricSummary>,
    /// Those that are raised.
    pub flags: Vec<FabricFlag>,
}

crate::words! {
    pub enum FabricSummary {
        Healthy,
        LimitedCapacity,
        Unhealthy,
        /// From a newer driver.
        Unknown,
    }
}

crate::words! {
    pub enum FabricFlag {
        DegradedBandwidth,
        RouteRecovery,
        RouteUnhealthy,
        AccessTimeoutRecovery,
        IncorrectConfiguration,
    }
}

crate::words! {
    /// Ordered from mildest to gravest.
    pub enum Recovery {
        NotNeeded,
        /// Stop all GPU-to-GPU traffic, then ask again.
        DrainPeerTraffic,
        /// Restart the service that shares GPU memory between nodes.
        RecoverImexDomain,
        /// From a newer driver.
        Unknown,
        /// Running work is safe; reset once it has finished.
        DrainAndReset,
        Reset,
        BusReset,
        Reboot,
        /// Of the whole machine, not only of a guest on it.
        SystemReboot,
    }
}

impl Recovery {
    pub fn is_reset_or_reboot(self) -> bool {
        self >= Self::DrainAndReset
    }
}
