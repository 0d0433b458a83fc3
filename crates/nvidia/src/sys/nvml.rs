//! `nvml.h`: what `nvml-wrapper` lacks, or has only for recent drivers.

use std::ffi::c_int;

use gpuvitals_model::knowledge::Api;

use super::{Error, Handle, Result};

pub(crate) const NVML_SUCCESS: u32 = 0;
pub(crate) const NVML_ERROR_NOT_SUPPORTED: u32 = 3;

pub(crate) const nvmlEccSramErrorStatus_v1: u32 = 0x0100_0068;
pub(crate) const nvmlRepairStatus_v1: u32 = 0x0100_000c;
pub(crate) const nvmlGpuFabricInfo_v2: u32 = 0x0200_0024;
pub(crate) const nvmlGpuFabricInfo_v3: u32 = 0x0300_0028;

pub(crate) const NVML_GPU_VIRTUALIZATION_MODE_PASSTHROUGH: u32 = 1;
pub(crate) const NVML_GPU_VIRTUALIZATION_MODE_VGPU: u32 = 2;

pub(crate) const NVML_GPU_RECOVERY_ACTION_NONE: u64 = 0;
pub(crate) const NVML_GPU_RECOVERY_ACTION_GPU_RESET: u64 = 1;
pub(crate) const NVML_GPU_RECOVERY_ACTION_NODE_REBOOT: u64 = 2;
pub(crate) const NVML_GPU_RECOVERY_ACTION_DRAIN_P2P: u64 = 3;
pub(crate) const NVML_GPU_RECOVERY_ACTION_DRAIN_AND_RESET: u64 = 4;
pub(crate) const NVML_GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN: u64 = 5;
pub(crate) const NVML_GPU_RECOVERY_ACTION_BUS_RESET: u64 = 6;
pub(crate) const NVML_GPU_RECOVERY_ACTION_SYSTEM_REBOOT: u64 = 7;

pub(crate) const NVML_FI_DEV_NVLINK_GET_STATE: u32 = 165;
pub(crate) const NVML_NVLINK_STATE_SLEEP: u32 = 2;

pub(crate) const NVML_GPU_FABRIC_STATE_NOT_STARTED: u8 = 1;
pub(crate) const NVML_GPU_FABRIC_STATE_IN_PROGRESS: u8 = 2;
pub(crate) const NVML_GPU_FABRIC_STATE_COMPLETED: u8 = 3;

pub(crate) const NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED: u8 = 0;
pub(crate) const NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY: u8 = 1;
pub(crate) const NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY: u8 = 2;
pub(crate) const NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY: u8 = 3;

pub(crate) const NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW: u32 = 0;
pub(crate) const NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY: u32 = 2;
pub(crate) const NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY: u32 = 4;
pub(crate) const NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY: u32 = 6;
pub(crate) const NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION: u32 = 8;
pub(crate) const NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION: u32 = 0xf;
pub(crate) const NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE: u32 = 1;

/// `nvmlEccSramErrorStatus_v1_t`
#[repr(C)]
#[derive(Default)]
pub(crate) struct SramStatus {
    pub(crate) version: u32,
    pub(crate) aggregateUncParity: u64,
    pub(crate) aggregateUncSecDed: u64,
    pub(crate) aggregateCor: u64,
    pub(crate) volatileUncParity: u64,
    pub(crate) volatileUncSecDed: u64,
    pub(crate) volatileCor: u64,
    pub(crate) aggregateUncBucketL2: u64,
    pub(crate) aggregateUncBucketSm: u64,
    pub(crate) aggregateUncBucketPcie: u64,
    pub(crate) aggregateUncBucketMcu: u64,
    pub(crate) aggregateUncBucketOther: u64,
    pub(crate) bThresholdExceeded: u32,
}

/// `nvmlRepairStatus_v1_t`
#[repr(C)]
#[derive(Default)]
pub(crate) struct RepairStatus {
    pub(crate) version: u32,
    pub(crate) bChannelRepairPending: u32,
    pub(crate) bTpcRepairPending: u32,
}

/// `nvmlUnrepairableMemoryStatus_v1_t`
#[repr(C)]
#[derive(Default)]
pub(crate) struct UnrepairableMemory {
    pub(crate) bUnrepairableMemory: u32,
}

/// `nvmlC2cModeInfo_v1_t`
#[repr(C)]
#[derive(Default)]
pub(crate) struct C2cMode {
    pub(crate) isC2cEnabled: u32,
}

/// `nvmlMemory_t`
#[repr(C)]
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) total: u64,
    pub(crate) free: u64,
    pub(crate) used: u64,
}

/// `nvmlFieldValue_t`
#[repr(C)]
#[derive(Default)]
pub(crate) struct FieldValue {
    pub(crate) fieldId: u32,
    pub(crate) scopeId: u32,
    pub(crate) timestamp: i64,
    pub(crate) latencyUsec: i64,
    pub(crate) valueType: u32,
    pub(crate) nvmlReturn: u32,
    pub(crate) value: [u64; 1],
}

/// `nvmlGpuFabricInfo_t`
#[repr(C)]
#[derive(Default)]
pub(crate) struct FabricInfoV1 {
    pub(crate) clusterUuid: [u8; 16],
    pub(crate) status: u32,
    pub(crate) cliqueId: u32,
    pub(crate) state: u8,
}

// Version 2 is the same without the last field.
/// `nvmlGpuFabricInfo_v3_t`
#[repr(C)]
#[derive(Default)]
pub(crate) struct FabricInfo {
    pub(crate) version: u32,
    pub(crate) clusterUuid: [u8; 16],
    pub(crate) status: u32,
    pub(crate) cliqueId: u32,
    pub(crate) state: u8,
    pub(crate) healthMask: u32,
    pub(crate) healthSummary: u8,
}

functions!(Functions {
    fn nvmlDeviceGetModuleId(device: Handle, id: *mut u32);
    fn nvmlDeviceGetVirtualizationMode(device: Handle, mode: *mut u32);
    fn nvmlDeviceGetC2cModeInfoV(device: Handle, mode: *mut C2cMode);
    fn nvmlDeviceGetNumaNodeId(device: Handle, node: *mut u32);
    fn nvmlDeviceGetMemoryInfo(device: Handle, memory: *mut Memory);
    fn nvmlDeviceGetCurrentClocksEventReasons(device: Handle, reasons: *mut u64);
    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: Handle, reasons: *mut u64);
    fn nvmlDeviceGetSramEccErrorStatus(device: Handle, status: *mut SramStatus);
    fn nvmlDeviceGetRepairStatus(device: Handle, status: *mut RepairStatus);
    fn nvmlDeviceGetUnrepairableMemoryFlag_v1(device: Handle, status: *mut UnrepairableMemory);
    fn nvmlDeviceGetFieldValues(device: Handle, count: c_int, values: *mut FieldValue);
    fn nvmlDeviceGetGpuFabricInfo(device: Handle, info: *mut FabricInfoV1);
    fn nvmlDeviceGetGpuFabricInfoV(device: Handle, info: *mut FabricInfo);
});
