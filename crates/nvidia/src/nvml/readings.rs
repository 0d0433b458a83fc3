//! Reads one physical GPU's sensors and error counters.

use gpuvitals_model::readings::{
    Ecc, Fabric, NvLinks, Pcie, Readings, Recovery, RetiredPages, RowRemap, Throttle,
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

use super::{Handle, Refusal, SUCCESS, Status};

const NOT_SUPPORTED: Status = 3;
const MAX_NVLINKS: u64 = 64;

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

/// `nvmlEccSramErrorStatus_v1_t`
#[repr(C)]
#[derive(Default)]
struct SramStatus {
    version: u32,
    counts: [u64; 11],
    threshold_exceeded: u32,
}

/// `nvmlGpuFabricInfo_t`
#[repr(C)]
#[derive(Default)]
struct FabricInfo {
    cluster: [u8; 16],
    status: Status,
    clique: u32,
    state: u8,
}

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
            // SAFETY: the function writes an unsigned int, which is 0 without a baseboard.
            module_slot: unsafe { self.fill("nvmlDeviceGetModuleId", 0_u32) }.filter(|&id| id > 0),
            vbios: gpu.vbios_version().ok().and_then(version),
            gsp_firmware: gpu.gsp_firmware_version().ok().and_then(version),
            persistence_mode: gpu.is_in_persistent_mode().ok(),
            mig_mode: gpu.mig_mode().is_ok_and(|mode| mode.current == 1),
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

    fn fields<const N: usize>(&self, ids: [u32; N]) -> [Option<u64>; N] {
        let samples = self.device.field_values_for(&ids.map(FieldId)).unwrap_or_default();
        std::array::from_fn(|at| match *samples.get(at)?.as_ref().ok()?.value.as_ref().ok()? {
            SampleValue::U32(value) => Some(value.into()),
            SampleValue::U64(value) => Some(value),
            SampleValue::I64(value) => value.try_into().ok(),
            SampleValue::F64(value) => Some(value as u64),
        })
    }

    fn throttles(&self) -> Vec<Throttle> {
        let names =
            ["nvmlDeviceGetCurrentClocksEventReasons", "nvmlDeviceGetCurrentClocksThrottleReasons"];
        // SAFETY: under its new name and its old one, the function writes an unsigned long long.
        let bits = names.iter().find_map(|name| unsafe { self.fill(name, 0_u64) }).unwrap_or(0);
        (0..).zip(THROTTLE_BITS).filter(|(bit, _)| bits >> bit & 1 == 1).map(|(_, it)| it).collect()
    }

    fn ecc(&self) -> Ecc {
        let count = |kind, since| self.device.total_ecc_errors(kind, since).ok();
        let version = size_of::<SramStatus>() as u32 | 1 << 24;
        // SAFETY: `SramStatus` has the layout of the version that it names.
        let sram = unsafe {
            self.fill(
                "nvmlDeviceGetSramEccErrorStatus",
                SramStatus { version, ..SramStatus::default() },
            )
        };
        Ecc {
            corrected: count(MemoryError::Corrected, EccCounter::Volatile),
            uncorrected: count(MemoryError::Uncorrected, EccCounter::Volatile),
            lifetime_corrected: count(MemoryError::Corrected, EccCounter::Aggregate),
            lifetime_uncorrected: count(MemoryError::Uncorrected, EccCounter::Aggregate),
            sram_threshold_exceeded: sram.map(|sram| sram.threshold_exceeded != 0),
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

    fn nvlinks(&self) -> Option<NvLinks> {
        let [count] = self.fields([field_id::NVML_FI_DEV_NVLINK_LINK_COUNT]);
        let states: Vec<bool> = (0..count?.min(MAX_NVLINKS) as u32)
            .flat_map(|link| self.device.link_wrapper_for(link).is_active())
            .collect();
        let up = states.iter().filter(|&&is_up| is_up).count() as u32;
        (!states.is_empty()).then(|| NvLinks { up, down: states.len() as u32 - up })
    }

    fn fabric(&self) -> Option<Fabric> {
        // SAFETY: `FabricInfo` has the layout of `nvmlGpuFabricInfo_t`.
        let info = unsafe { self.fill("nvmlDeviceGetGpuFabricInfo", FabricInfo::default()) }?;
        // `NVML_GPU_FABRIC_STATE_*`: not started, in progress, completed.
        match (info.state, info.status) {
            (1 | 2, _) => Some(Fabric::Waiting),
            (3, SUCCESS) => Some(Fabric::Joined),
            (3, status) if status != NOT_SUPPORTED => Some(Fabric::Failed(status)),
            _ => None,
        }
    }

    fn recovery(&self) -> Option<Recovery> {
        // `nvmlDeviceGpuRecoveryAction_t`
        match self.fields([field_id::NVML_FI_DEV_GET_GPU_RECOVERY_ACTION]) {
            [Some(0)] => Some(Recovery::NotNeeded),
            [Some(1)] => Some(Recovery::Reset),
            [Some(2)] => Some(Recovery::Reboot),
            [Some(3)] => Some(Recovery::DrainPeerTraffic),
            [Some(4)] => Some(Recovery::DrainAndReset),
            _ => None,
        }
    }
}

/// A board without a number gives nothing, zeros or "N/A", and a damaged InfoROM gives anything.
fn label(text: String) -> Option<String> {
    let text = text.trim();
    let is_printable = text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic());
    (is_printable && text != "N/A" && text.bytes().any(|byte| byte != b'0')).then(|| text.into())
}
