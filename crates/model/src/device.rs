//! A thing that can be tested, a GPU or a MIG slice, and whether somebody else is using it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Gpu, knowledge::Capability, text};

/// An idle GPU or slice shows up to about 100 MiB in use, and any real job far more.
const IDLE_BYTES: u64 = 200 << 20;
/// What a whole desktop may hold.
const DESKTOP_BYTES: u64 = 2 << 30;
/// Compositors and browsers hold small compute contexts. Renderers and simulators hold large ones.
const DISPLAY_PROCESS_BYTES: u64 = 512 << 20;

/// Names as the kernel cuts them.
const MPS_SERVER: &str = "nvidia-cuda-mps";
const DISPLAY_SERVERS: [&str; 5] =
    ["Xorg", "Xwayland", "gnome-shell", "gnome-remote-de", "kwin_wayland"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub gpu: Gpu,
    /// The physical GPU's number in `nvidia-smi`, which its slices share.
    pub index: u32,
    /// The N of its `/dev/nvidiaN`.
    pub minor: Option<u32>,
    /// What to put in `CUDA_VISIBLE_DEVICES`.
    pub selector: String,
    /// For a MIG slice, the UUID of its GPU.
    pub parent: Option<String>,
    pub compute_capability: Option<Capability>,
    pub compute_mode: ComputeMode,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum ComputeMode {
    #[default]
    Shared,
    /// One process at a time.
    Exclusive,
    Prohibited,
}

/// Who is on a device.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Usage {
    /// Those with a compute context.
    pub processes: Vec<Process>,
    /// Memory that no listed process accounts for. Recent drivers leave the processes of other
    /// PID namespaces off their lists, and then this is the only trace of them. None where the
    /// operating system may be what holds it.
    pub unlisted_bytes: Option<u64>,
    pub drives_a_display: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Process {
    /// Older drivers give the host's id even inside a container.
    pub pid: u32,
    pub name: Option<String>,
    pub memory_bytes: Option<u64>,
    /// It has a graphics context too.
    pub draws: bool,
}

/// Why a device is not ours to test.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Busy {
    #[error("in use by {0}")]
    Process(Process),
    #[error("{} in use by processes that cannot be seen from here", text::bytes(*.0))]
    Unlisted(u64),
    #[error("in exclusive compute mode and held by {0}")]
    Exclusive(Process),
    #[error("its compute mode prohibits all CUDA programs")]
    Prohibited,
}

impl Busy {
    /// Whether a test could run all the same.
    pub fn can_be_forced(&self) -> bool {
        matches!(self, Self::Process(_) | Self::Unlisted(_))
    }
}

impl Device {
    pub fn busy(&self) -> Option<Busy> {
        match (self.compute_mode, self.usage.processes.first()) {
            (ComputeMode::Prohibited, _) => Some(Busy::Prohibited),
            // Even an idle MPS server takes the one context that there is.
            (ComputeMode::Exclusive, Some(holder)) => Some(Busy::Exclusive(holder.clone())),
            _ => (self.usage.jobs().next().cloned().map(Busy::Process))
                .or_else(|| self.usage.unlisted_job().map(Busy::Unlisted)),
        }
    }

    /// The UUID under which its readings and concerns are kept.
    pub fn physical_uuid(&self) -> &str {
        self.parent.as_deref().unwrap_or(&self.gpu.uuid)
    }
}

impl Usage {
    /// The clients of an MPS server are listed themselves, so the server never counts.
    pub fn jobs(&self) -> impl Iterator<Item = &Process> {
        self.processes.iter().filter(|process| {
            let name = process.name.as_deref().unwrap_or_default();
            let is_small = process.memory_bytes.is_some_and(|held| held < DISPLAY_PROCESS_BYTES);
            !(name == MPS_SERVER || DISPLAY_SERVERS.contains(&name) || process.draws && is_small)
        })
    }

    pub fn unlisted_job(&self) -> Option<u64> {
        let allowance = if self.drives_a_display { DESKTOP_BYTES } else { IDLE_BYTES };
        self.unlisted_bytes.filter(|&bytes| bytes > allowance)
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {}", self.pid)?;
        self.name.iter().try_for_each(|name| write!(f, " ({name})"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn process(name: &str, mebibytes: u64, draws: bool) -> Process {
        Process { pid: 7, name: Some(name.into()), memory_bytes: Some(mebibytes << 20), draws }
    }

    fn busy(compute_mode: ComputeMode, processes: &[Process]) -> Option<Busy> {
        let usage = Usage { processes: processes.to_vec(), ..Usage::default() };
        Device { compute_mode, usage, ..Device::default() }.busy()
    }

    #[test]
    fn a_desktop_and_an_idle_mps_server_are_not_jobs() {
        let bystanders = [
            process("gnome-remote-de", 900, false),
            process("chrome", 120, true),
            process(MPS_SERVER, 30, false),
        ];
        assert_eq!(busy(ComputeMode::Shared, &bystanders), None);
        for job in [process("python", 10, false), process("blender", 4000, true)] {
            let all = [&bystanders[..], std::slice::from_ref(&job)].concat();
            assert_eq!(busy(ComputeMode::Shared, &all), Some(Busy::Process(job)));
        }
    }

    #[test]
    fn compute_modes_that_leave_no_room_cannot_be_forced() {
        assert_eq!(busy(ComputeMode::Exclusive, &[]), None);
        let held = busy(ComputeMode::Exclusive, &[process(MPS_SERVER, 30, false)]).unwrap();
        assert!(!held.can_be_forced());
        assert!(!busy(ComputeMode::Prohibited, &[]).unwrap().can_be_forced());
    }

    #[test]
    fn memory_betrays_a_job_that_is_not_listed() {
        let job = |mebibytes: u64, drives_a_display| {
            Usage { processes: vec![], unlisted_bytes: Some(mebibytes << 20), drives_a_display }
                .unlisted_job()
        };
        assert_eq!([job(4, false), job(900, true)], [None, None]);
        assert_eq!([job(526, false), job(8192, true)], [Some(526 << 20), Some(8 << 30)]);
    }
}
