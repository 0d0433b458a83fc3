//! Reads one physical GPU's sensors and error counters.

use gpuvitals_model::readings::{
    Ecc, Pcie, Readings, Recovery, Repairs, RetiredPages, RowRemap, Throttle,
};
use nvml_wrapper::{
    enum_wrappers::device::{
        Clock, EccCounter, MemoryError, TemperatureSensor, TemperatureThreshold,
    },
    enums::device::SampleValue,
    error::NvmlError,
    structs::device::FieldId,
    sys_exports::field_id,
};

use super::{Handle, Refusal};
use crate::sys::nvml::*;

/// `nvmlClocksEventReason*`, from the lowest bit up.
const THROTTLE_BITS: [Throttle; 9] = [
    Throttle::Idle,
    Throttle::ApplicationClocks,
    Throttle::PowerCap,
    Throttle::HardwareSlowdown,
    Throttle::SyncBoost,
    Throttle::SoftwareThermal,
    Throttle::HardwareThermal,
    Throttle::PowerBrake,
    Throttle::DisplayClocks,
];

impl Handle<'_> {
    pub(super) fn readings(&self, index: u32) -> Result<Readings, Refusal> {
        let gpu = &self.device;
        // A lost GPU may still give its name from a cache, but never its temperature.
        let (temperature_c, needs_reset) = match gpu.temperature(TemperatureSensor::Gpu) {
            Err(lost @ NvmlError::GpuLost) => return Err(lost.into()),
            answer => {
                (answer.as_ref().ok().copied(), matches!(answer, Err(NvmlError::ResetRequired)))
            }
        };
        let version = |text: String| text.starts_with(|c: char| c.is_ascii_digit()).then_some(text);
        let watts = |milliwatts: u32| milliwatts as f32 / 1000.0;
        let memory = self.memory();
        let [memory_temperature] = self.fields([field_id::NVML_FI_DEV_MEMORY_TEMP]);
        Ok(Readings {
            uuid: gpu.uuid()?,
            model: gpu.name().unwrap_or_default(),
            index,
            pci_address: (gpu.pci_info().ok())
                .map(|pci| format!("{:04x}:{:02x}:{:02x}.0", pci.domain, pci.bus, pci.device)),
            serial: gpu.serial().ok().and_then(label),
            part_number: gpu.board_part_number().ok().and_then(label),
            // It is 0 without a baseboard.
            module_slot: self.fill(Functions::nvmlDeviceGetModuleId, 0).filter(|&id| id > 0),
            vbios: gpu.vbios_version().ok().and_then(version),
            gsp_firmware: gpu.gsp_firmware_version().ok().and_then(version),
            persistence_mode: gpu.is_in_persistent_mode().ok(),
            mig_mode: gpu.mig_mode().is_ok_and(|mode| mode.current == 1),
            is_in_guest: matches!(
                self.fill(Functions::nvmlDeviceGetVirtualizationMode, 0),
                Some(NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH | NVML_GPU_VIRTUALIZATION_MODE_VGPU)
            ),
            has_c2c: self.has_c2c(),
            temperature_c,
            slowdown_temperature_c: gpu.temperature_threshold(TemperatureThreshold::Slowdown).ok(),
            memory_temperature_c: memory_temperature.filter(|&c| c > 0).map(|c| c as u32),
            power_watts: gpu.power_usage().ok().map(watts),
            power_limit_watts: gpu.enforced_power_limit().ok().map(watts),
            sm_clock_mhz: gpu.clock_info(Clock::SM).ok(),
            max_sm_clock_mhz: gpu.max_clock_info(Clock::SM).ok(),
            memory_clock_mhz: gpu.clock_info(Clock::Memory).ok(),
            throttles: self.throttles(),
            utilization_pct: gpu.utilization_rates().ok().map(|rates| rates.gpu),
            memory_total_bytes: memory.map(|memory| memory.total),
            memory_used_bytes: memory.map(|memory| memory.used),
            ecc: self.ecc(),
            row_remap: self.row_remap(),
            retired_pages: self.retired_pages(),
            repairs: self.repairs(),
            pcie: Pcie {
                generation: gpu.current_pcie_link_gen().ok(),
                max_generation: gpu.max_pcie_link_gen().ok(),
                width: gpu.current_pcie_link_width().ok(),
                max_width: gpu.max_pcie_link_width().ok(),
                slot_width: None,
                replays: gpu.pcie_replay_counter().ok(),
            },
            nvlinks: self.nvlinks(),
            fabric: self.fabric(),
            recovery: self.recovery().max(needs_reset.then_some(Recovery::Reset)),
        })
    }

    pub(super) fn has_c2c(&self) -> bool {
        let mode = self.fill(Functions::nvmlDeviceGetC2cModeInfoV, C2cMode::default());
        mode.is_some_and(|mode| mode.isC2cEnabled != 0)
    }

    pub(super) fn fields<const N: usize>(&self, ids: [u32; N]) -> [Option<u64>; N] {
        let samples = self.device.field_values_for(&ids.map(FieldId)).unwrap_or_default();
        std::array::from_fn(|at| match *samples.get(at)?.as_ref().ok()?.value.as_ref().ok()? {
            SampleValue::U32(value) => Some(value.into()),
            SampleValue::U64(value) => Some(value),
            SampleValue::I64(value) => value.try_into().ok(),
            SampleValue::F64(value) => Some(value as u64),
        })
    }

    fn throttles(&self) -> Vec<Throttle> {
        let bits = (self.fill(Functions::nvmlDeviceGetCurrentClocksEventReasons, 0))
            .or_else(|| self.fill(Functions::nvmlDeviceGetCurrentClocksThrottleReasons, 0))
            .unwrap_or(0);
        (0..).zip(THROTTLE_BITS).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, it)| it).collect()
    }

    fn ecc(&self) -> Ecc {
        let count = |kind, since| self.device.total_ecc_errors(kind, since).ok();
        let sram = SramStatus { version: nvmlEccSramErrorStatus_v1, ..SramStatus::default() };
        let sram = self.fill(Functions::nvmlDeviceGetSramEccErrorStatus, sram);
        Ecc {
            corrected: count(MemoryError::Corrected, EccCounter::Volatile),
            uncorrected: count(MemoryError::Uncorrected, EccCounter::Volatile),
            lifetime_corrected: count(MemoryError::Corrected, EccCounter::Aggregate),
            lifetime_uncorrected: count(MemoryError::Uncorrected, EccCounter::Aggregate),
            sram_threshold_exceeded: sram.map(|sram| sram.bThresholdExceeded != 0),
        }
    }

    fn row_remap(&self) -> Option<RowRemap> {
        let [corrected, uncorrected, pending, failed] = self.fields([
            field_id::NVML_FI_DEV_REMAPPED_COR,
            field_id::NVML_FI_DEV_REMAPPED_UNC,
            field_id::NVML_FI_DEV_REMAPPED_PENDING,
            field_id::NVML_FI_DEV_REMAPPED_FAILURE,
        ]);
        Some(RowRemap {
            corrected_rows: corrected.unwrap_or(0) as u32,
            uncorrected_rows: uncorrected.unwrap_or(0) as u32,
            pending: pending.is_some_and(|flag| flag != 0),
            failed: failed? != 0,
        })
    }

    fn retired_pages(&self) -> Option<RetiredPages> {
        let [single_bit, double_bit, pending] = self.fields([
            field_id::NVML_FI_DEV_RETIRED_SBE,
            field_id::NVML_FI_DEV_RETIRED_DBE,
            field_id::NVML_FI_DEV_RETIRED_PENDING,
        ]);
        Some(RetiredPages {
            count: single_bit?.saturating_add(double_bit?),
            pending: pending? != 0,
        })
    }

    fn repairs(&self) -> Repairs {
        let status = RepairStatus { version: nvmlRepairStatus_v1, ..RepairStatus::default() };
        let status = self.fill(Functions::nvmlDeviceGetRepairStatus, status);
        let memory = self
            .fill(Functions::nvmlDeviceGetUnrepairableMemoryFlag_v1, UnrepairableMemory::default());
        Repairs {
            channel_pending: status.as_ref().map(|status| status.bChannelRepairPending != 0),
            tpc_pending: status.map(|status| status.bTpcRepairPending != 0),
            unrepairable_memory: memory.map(|memory| memory.bUnrepairableMemory != 0),
        }
    }

    fn recovery(&self) -> Option<Recovery> {
        let [action] = self.fields([field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION]);
        Some(match action? {
            NVML_GPU_RECOVERY_ACTION_NONE => Recovery::NotNeeded,
            NVML_GPU_RECOVERY_ACTION_GPU_RESET => Recovery::Reset,
            NVML_GPU_RECOVERY_ACTION_NODE_REBOOT => Recovery::Reboot,
            NVML_GPU_RECOVERY_ACTION_DRAIN_P2P => Recovery::DrainPeerTraffic,
            NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET => Recovery::DrainAndReset,
            NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN => Recovery::RecoverImexDomain,
            NVML_GPU_RECOVERY_ACTION_BUS_RESET => Recovery::BusReset,
            NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT => Recovery::SystemReboot,
            _ => Recovery::Unknown,
        })
    }
}

/// A board without a number gives nothing, zeros or "N/A", and a damaged InfoROM gives anything.
fn label(text: String) -> Option<String> {
    let text = text.trim();
    let is_printable = text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    (is_printable && text != "N/A" && text.bytes().any(|byte| byte != b'0')).then(|| text.into())
}
