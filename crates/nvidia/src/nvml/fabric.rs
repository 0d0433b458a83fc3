//! Reads a GPU's NVLinks, and how it stands with the NVSwitch fabric.

use gpuvitals_model::readings::{
    Fabric, FabricFlag, FabricHealth, FabricState, FabricSummary, NvLinks,
};
use nvml_wrapper::sys_exports::field_id;

use super::Handle;
use crate::sys::nvml::*;

const MAX_NVLINKS: u64 = 64;

/// Each takes two bits of the health mask: 0 for "not supported", 1 for true and 2 for false.
const FLAGS: [(u32, FabricFlag); 4] = [
    (NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_DEGRADED_BW, FabricFlag::DegradedBandwidth),
    (NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_RECOVERY, FabricFlag::RouteRecovery),
    (NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ROUTE_UNHEALTHY, FabricFlag::RouteUnhealthy),
    (NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_ACCESS_TIMEOUT_RECOVERY, FabricFlag::AccessTimeoutRecovery),
];

impl Handle<'_> {
    pub(super) fn nvlinks(&self) -> Option<NvLinks> {
        let [count] = self.fields([field_id::NVML_FI_DEV_NVLINK_LINK_COUNT]);
        let is_up = |link| match self.device.link_wrapper_for(link).is_active() {
            Ok(true) => Some(true),
            answer => self.is_asleep(link).then_some(true).or(answer.ok()),
        };
        let states: Vec<bool> = (0..count?.min(MAX_NVLINKS) as u32).filter_map(is_up).collect();
        let up = states.iter().filter(|&&is_up| is_up).count() as u32;
        (!states.is_empty()).then(|| NvLinks { up, down: states.len() as u32 - up })
    }

    /// An idle link may sleep to save power. `nvml-wrapper` reads this field for link 0 only.
    fn is_asleep(&self, link: u32) -> bool {
        let mut state = FieldValue {
            fieldId: NVML_FI_DEV_NVLINK_GET_STATE,
            scopeId: link,
            ..Default::default()
        };
        // SAFETY: the function is given room for the one value that it is asked for.
        let answer = unsafe { self.functions.nvmlDeviceGetFieldValues(self.raw(), 1, &mut state) };
        answer.is_ok()
            && state.nvmlReturn == NVML_SUCCESS
            && state.value[0] as u32 == NVML_NVLINK_STATE_SLEEP
    }

    pub(super) fn fabric(&self) -> Option<Fabric> {
        let info = self.fabric_info()?;
        let state = match (info.state, info.status) {
            (NVML_GPU_FABRIC_STATE_NOT_STARTED | NVML_GPU_FABRIC_STATE_IN_PROGRESS, _) => {
                FabricState::Waiting
            }
            (NVML_GPU_FABRIC_STATE_COMPLETED, NVML_SUCCESS) => FabricState::Joined,
            (NVML_GPU_FABRIC_STATE_COMPLETED, status) if status != NVML_ERROR_NOT_SUPPORTED => {
                FabricState::Failed(status)
            }
            _ => return None,
        };
        let health = health(info.healthSummary, info.healthMask);
        Some(Fabric { state, spans_nodes: info.clusterUuid != [0; 16], health })
    }

    /// In the newest version that the driver knows. What that lacks stays "not supported".
    fn fabric_info(&self) -> Option<FabricInfo> {
        let versioned = |version| {
            let info = FabricInfo { version, ..Default::default() };
            self.fill(Functions::nvmlDeviceGetGpuFabricInfoV, info)
        };
        versioned(nvmlGpuFabricInfo_v3).or_else(|| versioned(nvmlGpuFabricInfo_v2)).or_else(|| {
            let FabricInfoV1 { clusterUuid, status, state, .. } =
                self.fill(Functions::nvmlDeviceGetGpuFabricInfo, Default::default())?;
            Some(FabricInfo { clusterUuid, status, state, ..Default::default() })
        })
    }
}

fn health(summary: u8, mask: u32) -> FabricHealth {
    let raised = FLAGS.iter().filter(|(shift, _)| mask >> shift & 3 == 1).map(|&(_, flag)| flag);
    let configuration = mask >> NVML_GPU_FABRIC_HEALTH_MASK_SHIFT_INCORRECT_CONFIGURATION
        & NVML_GPU_FABRIC_HEALTH_MASK_WIDTH_INCORRECT_CONFIGURATION;
    let is_misconfigured = configuration > NVML_GPU_FABRIC_HEALTH_MASK_INCORRECT_CONFIGURATION_NONE;
    FabricHealth {
        summary: match summary {
            NVML_GPU_FABRIC_HEALTH_SUMMARY_NOT_SUPPORTED => None,
            NVML_GPU_FABRIC_HEALTH_SUMMARY_HEALTHY => Some(FabricSummary::Healthy),
            NVML_GPU_FABRIC_HEALTH_SUMMARY_UNHEALTHY => Some(FabricSummary::Unhealthy),
            NVML_GPU_FABRIC_HEALTH_SUMMARY_LIMITED_CAPACITY => Some(FabricSummary::LimitedCapacity),
            _ => Some(FabricSummary::Unknown),
        },
        flags: raised
            .chain(is_misconfigured.then_some(FabricFlag::IncorrectConfiguration))
            .collect(),
    }
}
