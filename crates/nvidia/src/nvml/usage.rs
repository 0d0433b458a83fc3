//! Who holds how much of a device's memory.
//!
//! Inside a PID namespace, older drivers list every process under its id on the host. Recent ones
//! translate the ids and leave out the processes that have none here.

use std::ffi::c_void;

use gpuvitals_model::device::{Process, Usage};

use super::{Handle, Library, Nvml};
use crate::{
    Error,
    sys::nvml::{Functions, NVML_SUCCESS},
};

type Status = u32;
const INSUFFICIENT_SIZE: Status = 7;

/// `nvmlProcessInfo_v2_t`, which the `_v2` and `_v3` functions share.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    pid: u32,
    memory: u64,
    instances: [u32; 2],
}

impl Entry {
    /// A context is never free, so zero, like all ones, means that the driver does not tell.
    fn bytes(&self) -> Option<u64> {
        Some(self.memory).filter(|bytes| (1..u64::MAX).contains(bytes))
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Memory {
    pub(super) total: u64,
    pub(super) used: u64,
    /// Drivers before 510 count their own reserve as used.
    includes_reserve: bool,
}

impl Handle<'_> {
    pub(super) fn memory(&self) -> Option<Memory> {
        if let Ok(memory) = self.device.memory_info() {
            return Some(Memory {
                total: memory.total,
                used: memory.used,
                includes_reserve: false,
            });
        }
        let memory = self.fill(Functions::nvmlDeviceGetMemoryInfo, Default::default())?;
        Some(Memory { total: memory.total, used: memory.used, includes_reserve: true })
    }

    /// On Grace the GPU's memory can be a NUMA node, where the operating system caches files and
    /// keeps the pages of processes that have ended.
    fn shares_memory_with_os(&self) -> bool {
        match self.try_fill(Functions::nvmlDeviceGetNumaNodeId, 0) {
            Err(Error::NoSymbol(_)) => self.has_c2c(),
            answer => answer.is_ok(),
        }
    }

    pub(super) fn usage(&self, sees_all_processes: bool) -> Usage {
        let compute = self.entries("Compute");
        let is_complete = compute.is_some() && sees_all_processes;
        let mut computing = compute.unwrap_or_default();
        let only_in = |list: Option<Vec<Entry>>, known: &[Entry]| -> Vec<Entry> {
            let is_new = |entry: &Entry| known.iter().all(|other| other.pid != entry.pid);
            list.into_iter().flatten().filter(is_new).collect()
        };
        computing.extend(only_in(self.entries("MPSCompute"), &computing));
        let drawing = self.entries("Graphics").unwrap_or_default();

        let unlisted_bytes = || {
            let is_working = || self.device.utilization_rates().is_ok_and(|rates| rates.gpu > 0);
            // Such memory is a job's only while the GPU does work that no listed process explains.
            if self.shares_memory_with_os() && !(computing.is_empty() && is_working()) {
                return None;
            }
            let memory = self.memory().filter(|memory| !memory.includes_reserve)?;
            let drawing = only_in(Some(drawing.clone()), &computing);
            let mut listed = computing.iter().chain(&drawing);
            listed.try_fold(memory.used, |left, entry| Some(left.saturating_sub(entry.bytes()?)))
        };
        let processes = computing.iter().map(|entry| Process {
            pid: entry.pid,
            name: None,
            memory_bytes: entry.bytes(),
            draws: drawing.iter().any(|other| other.pid == entry.pid),
        });
        Usage {
            processes: processes.collect(),
            unlisted_bytes: if is_complete { None } else { unlisted_bytes() },
            drives_a_display: !is_complete && self.device.is_display_active().unwrap_or(false),
        }
    }

    fn entries(&self, kind: &str) -> Option<Vec<Entry>> {
        type Function = unsafe extern "C" fn(*mut c_void, *mut u32, *mut Entry) -> Status;
        let list = ["v3", "v2"].iter().find_map(|version| {
            let name = format!("nvmlDeviceGet{kind}RunningProcesses_{version}");
            // SAFETY: every function of this family has that signature.
            unsafe { self.library.get::<Function>(name.as_bytes()) }.ok()
        })?;
        for room in [64, 4096] {
            // Early 535 drivers write entries that are 8 bytes longer, so leave them space.
            let mut entries = vec![Entry::default(); 2 * room as usize];
            let mut count = room;
            // SAFETY: the buffer holds at least `count` entries.
            match unsafe { list(self.raw(), &mut count, entries.as_mut_ptr()) } {
                NVML_SUCCESS => {
                    entries.truncate(count as usize);
                    return Some(entries);
                }
                INSUFFICIENT_SIZE => {}
                _ => break,
            }
        }
        None
    }
}

/// The GPU memory of the calling process alone. It loads NVML, so it is for children only.
#[derive(Debug)]
pub struct OwnMemory {
    nvml: Nvml,
    uuid: String,
    /// Who was there first; none when our own id is sure to be the one listed.
    earlier: Option<Vec<u32>>,
}

impl OwnMemory {
    /// Call it before the process has a CUDA context: in another PID namespace, that is how its
    /// entry is recognised later.
    pub fn open(uuid: &str, sees_all_processes: bool) -> Option<Self> {
        let nvml = Library::load().and_then(Library::start).ok()?;
        let entries = nvml.by_uuid(uuid).ok()?.entries("Compute")?;
        let earlier =
            (!sees_all_processes).then(|| entries.iter().map(|entry| entry.pid).collect());
        Some(Self { nvml, uuid: uuid.into(), earlier })
    }

    /// Call it while the process has a context. None when our entry cannot be told from another.
    pub fn bytes(&self) -> Option<u64> {
        let entries = self.nvml.by_uuid(&self.uuid).ok()?.entries("Compute")?;
        own_entry(&entries, std::process::id(), self.earlier.as_deref())?.bytes()
    }
}

fn own_entry<'a>(entries: &'a [Entry], pid: u32, earlier: Option<&[u32]>) -> Option<&'a Entry> {
    let is_new = |entry: &&Entry| !earlier.unwrap_or_default().contains(&entry.pid);
    let newcomers: Vec<_> = entries.iter().filter(is_new).collect();
    let by_id = newcomers.iter().copied().find(|entry| entry.pid == pid);
    // An earlier entry with our id is a stranger's, or ours after all.
    let is_ambiguous = entries.iter().any(|entry| entry.pid == pid);
    by_id.or(match (earlier, entries, &newcomers[..]) {
        (Some(_), [only], _) => Some(only),
        (Some(_), _, &[only]) if !is_ambiguous => Some(only),
        _ => None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn own(listed: &[u32], earlier: Option<&[u32]>) -> Option<u32> {
        let entries: Vec<_> = listed.iter().map(|&pid| Entry { pid, ..Entry::default() }).collect();
        own_entry(&entries, 7, earlier).map(|entry| entry.pid)
    }

    #[test]
    fn on_the_host_only_our_own_id_counts() {
        assert_eq!([own(&[900, 7], None), own(&[900], None)], [Some(7), None]);
    }

    #[test]
    fn in_a_container_we_are_the_only_newcomer_or_unknown() {
        assert_eq!(own(&[900, 901], Some(&[900])), Some(901));
        assert_eq!(own(&[7, 901], Some(&[7])), None);
        assert_eq!(own(&[1], Some(&[1])), Some(1));
        assert_eq!(own(&[900, 901], Some(&[])), None);
        assert_eq!(own(&[1, 1], Some(&[])), None);
    }
}
