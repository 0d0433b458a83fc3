//! A stand-in for libnvidia-ml. Structures are written word by word at the offsets that nvml.h
//! gives them, so they share no declaration with the code under test.
//!
//! A handle is a device's place in [`Script::devices`], plus one. Pointers arrive as references,
//! which holds as long as the caller keeps NVML's own contract.

use std::{
    ffi::{CStr, c_char},
    slice,
};

use crate::script::{Gpu, Listing, Script, Sensor};

type Handle = usize;
type Status = u32;

const INVALID_ARGUMENT: Status = 2;
const NOT_SUPPORTED: Status = 3;
const NOT_FOUND: Status = 6;
const INSUFFICIENT_SIZE: Status = 7;
const ARGUMENT_VERSION_MISMATCH: Status = 25;

fn on(handle: Handle, call: impl FnOnce(&Gpu, &Script) -> Result<(), Status>) -> Status {
    let script = Script::load();
    let Some(gpu) = script.devices().nth(handle.wrapping_sub(1)) else { return INVALID_ARGUMENT };
    gpu.nvml.map_or_else(|| call(gpu, &script).err().unwrap_or(0), |mishap| mishap.happen())
}

fn sense(gpu: &Gpu, sensor: Sensor) -> Result<u64, Status> {
    gpu.sensors.get(&sensor).copied().ok_or(NOT_SUPPORTED)
}

fn handle_of(script: &Script, uuid: &str) -> Result<Handle, Status> {
    script.devices().position(|gpu| gpu.uuid == uuid).map(|at| at + 1).ok_or(NOT_FOUND)
}

fn write_text(text: &str, buffer: *mut u8, length: u32) -> Result<(), Status> {
    // SAFETY: NVML's callers pass a buffer with its length.
    let buffer = unsafe { slice::from_raw_parts_mut(buffer, length as usize) };
    let room = buffer.get_mut(..=text.len()).ok_or(INSUFFICIENT_SIZE)?;
    room.copy_from_slice(&[text.as_bytes(), &[0]].concat());
    Ok(())
}

/// Exports functions that take a device first. Each body ends in success unless it uses `?`.
macro_rules! device_functions {
    ($(fn $name:ident($gpu:pat, $script:pat $(, $argument:ident: $type:ty)*) $body:block)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name(handle: Handle $(, $argument: $type)*) -> Status {
            on(handle, |$gpu, $script| {
                $body;
                Ok(())
            })
        }
    )*};
}

/// Exports functions that give one sensor as an unsigned int, some after a selector.
macro_rules! sensors {
    ($($name:ident($($selector:ident)?) => $sensor:ident,)*) => {
        device_functions! {$(
            fn $name(gpu, _ $(, $selector: u32)?, value: &mut u32) {
                *value = sense(gpu, Sensor::$sensor)? as u32;
            }
        )*}
    };
}

#[unsafe(no_mangle)]
extern "C" fn nvmlInit_v2() -> Status {
    Script::load().nvml_init.map_or(0, |mishap| mishap.happen())
}

#[unsafe(no_mangle)]
extern "C" fn nvmlSystemGetDriverVersion(buffer: *mut u8, length: u32) -> Status {
    write_text(&Script::load().driver, buffer, length).err().unwrap_or(0)
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetCount_v2(count: &mut u32) -> Status {
    *count = Script::load().gpus.len() as u32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByIndex_v2(index: u32, handle: &mut Handle) -> Status {
    let script = Script::load();
    let Some(gpu) = script.gpus.get(index as usize) else { return INVALID_ARGUMENT };
    *handle = handle_of(&script, &gpu.uuid).unwrap_or(0);
    on(*handle, |_, _| Ok(()))
}

#[unsafe(no_mangle)]
extern "C" fn nvmlDeviceGetHandleByUUID(uuid: *const c_char, handle: &mut Handle) -> Status {
    // SAFETY: NVML's callers pass a C string.
    let uuid = unsafe { CStr::from_ptr(uuid) }.to_string_lossy();
    handle_of(&Script::load(), &uuid).map(|found| *handle = found).err().unwrap_or(0)
}

sensors! {
    nvmlDeviceGetMinorNumber() => Minor,
    nvmlDeviceGetModuleId() => ModuleId,
    nvmlDeviceGetVirtualizationMode() => VirtualizationMode,
    nvmlDeviceGetC2cModeInfoV() => C2c,
    nvmlDeviceGetNumaNodeId() => NumaNode,
    nvmlDeviceGetUnrepairableMemoryFlag_v1() => UnrepairableMemory,
    nvmlDeviceGetComputeMode() => ComputeMode,
    nvmlDeviceGetPersistenceMode() => PersistenceMode,
    nvmlDeviceGetTemperature(_sensor) => Temperature,
    nvmlDeviceGetTemperatureThreshold(_kind) => SlowdownTemperature,
    nvmlDeviceGetPowerUsage() => Power,
    nvmlDeviceGetEnforcedPowerLimit() => PowerLimit,
    nvmlDeviceGetClockInfo(_clock) => Clock,
    nvmlDeviceGetMaxClockInfo(_clock) => MaxClock,
    nvmlDeviceGetUtilizationRates() => Utilization,
    nvmlDeviceGetCurrPcieLinkGeneration() => PcieGeneration,
    nvmlDeviceGetMaxPcieLinkGeneration() => PcieMaxGeneration,
    nvmlDeviceGetCurrPcieLinkWidth() => PcieWidth,
    nvmlDeviceGetMaxPcieLinkWidth() => PcieMaxWidth,
    nvmlDeviceGetPcieReplayCounter() => PcieReplays,
}

device_functions! {
    fn nvmlDeviceGetUUID(gpu, _, buffer: *mut u8, length: u32) {
        write_text(&gpu.uuid, buffer, length)?;
    }
    fn nvmlDeviceGetName(gpu, _, buffer: *mut u8, length: u32) {
        write_text(&gpu.name, buffer, length)?;
    }
    fn nvmlDeviceGetSerial(gpu, _, buffer: *mut u8, length: u32) {
        write_text(&gpu.serial, buffer, length)?;
    }
    fn nvmlDeviceGetBoardPartNumber(gpu, _, buffer: *mut u8, length: u32) {
        write_text(&gpu.part_number, buffer, length)?;
    }
    fn nvmlDeviceGetVbiosVersion(gpu, _, buffer: *mut u8, length: u32) {
        write_text(&gpu.vbios, buffer, length)?;
    }
    fn nvmlDeviceGetGspFirmwareVersion(gpu, script, buffer: *mut u8) {
        write_text(gpu.gsp.as_ref().unwrap_or(&script.driver), buffer, 0x40)?;
    }
    fn nvmlDeviceGetPciInfo_v3(gpu, _, info: &mut [u32; 17]) {
        info[5] = gpu.pci_bus;
    }
    fn nvmlDeviceGetCudaComputeCapability(gpu, _, major: &mut i32, minor: &mut i32) {
        (*major, *minor) = gpu.compute_capability;
    }
    fn nvmlDeviceGetMemoryInfo_v2(gpu, script, memory: &mut [u64; 5]) {
        let used = gpu.all_processes(script).iter().map(|process| process.memory_bytes).sum();
        memory[1..].copy_from_slice(&[gpu.memory_bytes, 0, gpu.memory_bytes.saturating_sub(used), used]);
    }
    fn nvmlDeviceGetMigMode(gpu, _, current: &mut u32, pending: &mut u32) {
        *current = gpu.slices.is_some().into();
        *pending = *current;
    }
    fn nvmlDeviceGetMaxMigDeviceCount(_, _, count: &mut u32) {
        *count = 7;
    }
    fn nvmlDeviceGetMigDeviceHandleByIndex(gpu, script, index: u32, handle: &mut Handle) {
        let slice = gpu.slices.iter().flatten().nth(index as usize).ok_or(NOT_FOUND)?;
        *handle = handle_of(script, &slice.uuid)?;
    }
    fn nvmlDeviceGetCurrentClocksThrottleReasons(gpu, _, reasons: &mut u64) {
        *reasons = sense(gpu, Sensor::ClockEvents)?;
    }
    fn nvmlDeviceGetTotalEccErrors(gpu, _, uncorrected: u32, lifetime: u32, count: &mut u64) {
        *count = sense(gpu, match (uncorrected, lifetime) {
            (0, 0) => Sensor::CorrectedErrors,
            (0, _) => Sensor::LifetimeCorrectedErrors,
            (_, 0) => Sensor::UncorrectedErrors,
            _ => Sensor::LifetimeUncorrectedErrors,
        })?;
    }
    fn nvmlDeviceGetSramEccErrorStatus(gpu, _, status: &mut [u32; 26]) {
        (status[0] == 0x0100_0068).then_some(()).ok_or(ARGUMENT_VERSION_MISMATCH)?;
        status[24] = sense(gpu, Sensor::SramThresholdExceeded)? as u32;
    }
    fn nvmlDeviceGetNvLinkState(gpu, _, link: u32, is_up: &mut u32) {
        *is_up = (u64::from(link) < sense(gpu, Sensor::NvLinksUp)?).into();
    }
    fn nvmlDeviceGetRepairStatus(gpu, _, status: &mut [u32; 3]) {
        (status[0] == 0x0100_000c).then_some(()).ok_or(ARGUMENT_VERSION_MISMATCH)?;
        status[1] = sense(gpu, Sensor::ChannelRepairPending)? as u32;
        status[2] = sense(gpu, Sensor::TpcRepairPending).unwrap_or(0) as u32;
    }
    fn nvmlDeviceGetGpuFabricInfo(gpu, _, info: &mut [u32; 7]) {
        *info = fabric_info(gpu)?;
    }
    fn nvmlDeviceGetGpuFabricInfoV(gpu, _, info: &mut [u32; 10]) {
        info[8] = sense(gpu, Sensor::FabricHealthMask)? as u32;
        match (info[0], sense(gpu, Sensor::FabricHealthSummary)) {
            (0x0300_0028, Ok(summary)) => info[9] = summary as u32,
            (0x0200_0024, _) => {}
            _ => Err(ARGUMENT_VERSION_MISMATCH)?,
        }
        info[1..8].copy_from_slice(&fabric_info(gpu)?);
    }
    fn nvmlDeviceGetFieldValues(gpu, _, count: u32, fields: *mut [u32; 10]) {
        fill_fields(gpu, count, fields);
    }
    fn nvmlDeviceGetComputeRunningProcesses_v3(gpu, script, count: &mut u32, list: *mut [u64; 3]) {
        fill_list(gpu, script, &[Listing::Compute, Listing::ComputeAndGraphics], count, list)?;
    }
    fn nvmlDeviceGetGraphicsRunningProcesses_v3(gpu, script, count: &mut u32, list: *mut [u64; 3]) {
        fill_list(gpu, script, &[Listing::Graphics, Listing::ComputeAndGraphics], count, list)?;
    }
    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(gpu, script, count: &mut u32, list: *mut [u64; 3]) {
        fill_list(gpu, script, &[Listing::MpsClient], count, list)?;
    }
}

fn fabric_info(gpu: &Gpu) -> Result<[u32; 7], Status> {
    let [cluster, status] =
        [Sensor::FabricCluster, Sensor::FabricStatus].map(|it| sense(gpu, it).unwrap_or(0) as u32);
    Ok([cluster, 0, 0, 0, status, 0, sense(gpu, Sensor::FabricState)? as u32])
}

fn fill_fields(gpu: &Gpu, count: u32, fields: *mut [u32; 10]) {
    const UNSIGNED_INT: u32 = 1;
    // SAFETY: NVML's callers pass `count` values of 40 bytes.
    for field in unsafe { slice::from_raw_parts_mut(fields, count as usize) } {
        let value = match field[0] {
            29 => sense(gpu, Sensor::RetiredPages),
            30 => sense(gpu, Sensor::RetiredPages).map(|_| 0),
            31 => sense(gpu, Sensor::RetirementPending),
            91 => sense(gpu, Sensor::NvLinks),
            143 => sense(gpu, Sensor::RemappedRows),
            144 => sense(gpu, Sensor::RemapPending),
            145 => sense(gpu, Sensor::RemapFailed),
            165 => sense(gpu, Sensor::NvLinksUp).map(|up| match u64::from(field[1]) {
                link if link < up => 1,
                link if link < up + sense(gpu, Sensor::NvLinksAsleep).unwrap_or(0) => 2,
                _ => 0,
            }),
            230 => sense(gpu, Sensor::RecoveryAction),
            _ => Err(NOT_SUPPORTED),
        };
        field[6..9].copy_from_slice(&[
            UNSIGNED_INT,
            value.err().unwrap_or(0),
            value.unwrap_or(0) as u32,
        ]);
    }
}

fn fill_list(
    gpu: &Gpu,
    script: &Script,
    shown: &[Listing],
    count: &mut u32,
    list: *mut [u64; 3],
) -> Result<(), Status> {
    let mut processes = gpu.all_processes(script);
    processes.retain(|process| shown.contains(&process.listing));
    if std::mem::replace(count, processes.len() as u32) < *count {
        return Err(INSUFFICIENT_SIZE);
    }
    for (at, process) in processes.iter().enumerate() {
        // SAFETY: the caller said that it has room for this many entries of 24 bytes.
        unsafe { list.add(at).write([process.pid.into(), process.memory_bytes, u64::MAX]) };
    }
    Ok(())
}
