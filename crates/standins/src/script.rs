//! What the stand-ins pretend, shared by all of them. They read it afresh for every call, so a
//! test can change it under a running agent.

use std::{collections::BTreeMap, env, fs, io::Write, path::PathBuf, process, thread};

use serde::{Deserialize, Serialize};

use crate::Fault;

/// Names the rig's folder.
pub(crate) const FOLDER_VARIABLE: &str = "STANDINS_FOLDER";
pub(crate) const SCRIPT_FILE: &str = "script.json";
/// Where the stand-ins write: among others, a file for each context, named `PID@UUID`, with its size.
pub(crate) const CONTEXTS_FOLDER: &str = "contexts";
/// In that folder, a line of JSON for each [`Context`].
pub(crate) const JOURNAL_FILE: &str = "journal";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Script {
    pub driver: String,
    pub gpus: Vec<Gpu>,
    /// What `nvmlInit` does instead of succeeding.
    pub nvml_init: Option<Failure>,
    /// Added to the ids of real processes, as an older driver does to those in a container.
    pub pid_offset: u32,
    /// What goes wrong in CUDA, cuBLAS and cuDNN.
    pub faults: Vec<Fault>,
    /// No GPU can reach another's memory.
    pub lacks_peer_links: bool,
}

/// What a call does instead of its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Failure {
    Status(u32),
    Hang,
    Crash,
}

/// A GPU or a MIG slice.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Gpu {
    pub uuid: String,
    pub name: String,
    pub pci_bus: u32,
    pub serial: String,
    pub part_number: String,
    pub vbios: String,
    /// The driver's version unless given.
    pub gsp: Option<String>,
    pub compute_capability: (i32, i32),
    pub memory_bytes: u64,
    /// Pretended processes. Real ones add themselves with [`hold_memory`].
    pub processes: Vec<Process>,
    /// Present in MIG mode.
    pub slices: Option<Vec<Gpu>>,
    /// What every NVML call on this GPU does instead of succeeding.
    pub nvml: Option<Failure>,
    /// A sensor that is left out is "not supported".
    pub sensors: BTreeMap<Sensor, u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub memory_bytes: u64,
    pub listing: Listing,
}

/// A CUDA context that a real process opened.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Context {
    pub uuid: String,
    /// Another real process had one on that device at the time.
    pub was_shared: bool,
}

/// Which of NVML's lists show a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Listing {
    Compute,
    Graphics,
    ComputeAndGraphics,
    MpsClient,
    /// None, as with recent drivers for a process of another PID namespace.
    Hidden,
}

/// A number that NVML reports, in NVML's own units and codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Sensor {
    Minor,
    ModuleId,
    ComputeMode,
    PersistenceMode,
    Temperature,
    SlowdownTemperature,
    Power,
    PowerLimit,
    Clock,
    MaxClock,
    ClockEvents,
    Utilization,
    CorrectedErrors,
    UncorrectedErrors,
    LifetimeCorrectedErrors,
    LifetimeUncorrectedErrors,
    SramThresholdExceeded,
    RemappedRows,
    RemapPending,
    RemapFailed,
    RetiredPages,
    RetirementPending,
    PcieGeneration,
    PcieMaxGeneration,
    PcieWidth,
    PcieMaxWidth,
    PcieReplays,
    NvLinks,
    NvLinksUp,
    /// So many of the rest.
    NvLinksAsleep,
    FabricState,
    FabricStatus,
    /// Any value puts the GPU in a multi-node cluster.
    FabricCluster,
    /// Without it the driver has only the first version of the fabric's struct.
    FabricHealthMask,
    /// Without it the driver lacks the third.
    FabricHealthSummary,
    ChannelRepairPending,
    TpcRepairPending,
    UnrepairableMemory,
    VirtualizationMode,
    C2c,
    NumaNode,
    RecoveryAction,
}

impl Script {
    /// The script of the rig that started this process.
    pub fn load() -> Self {
        let text = fs::read(folder().join(SCRIPT_FILE)).expect("the rig has written a script");
        serde_json::from_slice(&text).expect("the script is the rig's own JSON")
    }

    /// Every GPU, each followed by its slices.
    pub fn devices(&self) -> impl Iterator<Item = &Gpu> {
        self.gpus.iter().flat_map(|gpu| [gpu].into_iter().chain(gpu.slices.iter().flatten()))
    }
}

impl Failure {
    /// Gives the status to return, if it returns at all.
    pub fn happen(self) -> u32 {
        match self {
            Self::Status(status) => status,
            Self::Hang => loop {
                thread::park();
            },
            Self::Crash => process::abort(),
        }
    }
}

impl Gpu {
    /// A healthy, idle H100.
    pub fn h100(index: u32) -> Self {
        use Sensor::*;
        let zeros = [
            ComputeMode,
            Utilization,
            CorrectedErrors,
            UncorrectedErrors,
            LifetimeCorrectedErrors,
            LifetimeUncorrectedErrors,
            SramThresholdExceeded,
            RemappedRows,
            RemapPending,
            RemapFailed,
            PcieReplays,
            RecoveryAction,
        ];
        let others = [
            (Minor, index.into()),
            (ModuleId, u64::from(index) + 1),
            (PersistenceMode, 1),
            (Temperature, 34),
            (SlowdownTemperature, 89),
            (Power, 71_500),
            (PowerLimit, 700_000),
            (Clock, 345),
            (MaxClock, 1980),
            (ClockEvents, 1),
            (PcieGeneration, 5),
            (PcieMaxGeneration, 5),
            (PcieWidth, 16),
            (PcieMaxWidth, 16),
        ];
        Self {
            uuid: format!("GPU-00000000-0000-0000-0000-{:012x}", index + 1),
            name: "NVIDIA H100 80GB HBM3".into(),
            pci_bus: 0x18 + 0x10 * index,
            serial: format!("16500000{:05}", index + 1),
            part_number: "692-2G520-0200-000".into(),
            vbios: "96.00.99.00.01".into(),
            compute_capability: (9, 0),
            memory_bytes: 80 << 30,
            sensors: zeros.map(|sensor| (sensor, 0)).into_iter().chain(others).collect(),
            ..Self::default()
        }
    }

    pub fn pci_address(&self) -> String {
        format!("0000:{:02x}:00.0", self.pci_bus)
    }

    pub fn set(&mut self, sensor: Sensor, value: u64) {
        self.sensors.insert(sensor, value);
    }

    /// Turns MIG mode on, with this many slices.
    pub fn split(&mut self, slices: u32) {
        let slice = |at| Self {
            uuid: format!("MIG-{at:08x}{}", &self.uuid[12..]),
            name: format!("{} MIG 1g.10gb", self.name),
            compute_capability: self.compute_capability,
            memory_bytes: 10 << 30,
            ..Self::default()
        };
        self.slices = Some((0..slices).map(slice).collect());
    }

    /// Has a display process take all memory but this much, of which a context needs 512 MiB.
    pub fn leave_free(&mut self, bytes: u64) {
        self.run(1, self.memory_bytes - bytes, Listing::Graphics);
    }

    /// Adds a pretended process.
    pub fn run(&mut self, pid: u32, memory_bytes: u64, listing: Listing) {
        self.processes.push(Process { pid, memory_bytes, listing });
    }

    /// The pretended processes, and the real ones that hold memory here and are still alive.
    pub fn all_processes(&self, script: &Script) -> Vec<Process> {
        let files = fs::read_dir(scratch()).into_iter().flatten().flatten();
        let real = files.filter_map(|file| {
            let name = file.file_name().into_string().ok()?;
            let pid: u32 = name.strip_suffix(&self.uuid)?.strip_suffix('@')?.parse().ok()?;
            let memory_bytes = fs::read_to_string(file.path()).ok()?.parse().ok()?;
            let is_alive = !fs::read_to_string(format!("/proc/{pid}/stat")).ok()?.contains(") Z ");
            let pid = pid + script.pid_offset;
            is_alive.then_some(Process { pid, memory_bytes, listing: Listing::Compute })
        });
        self.processes.iter().cloned().chain(real).collect()
    }
}

/// Has NVML list the calling process on a device, with this much memory, for as long as it lives.
pub fn hold_memory(uuid: &str, bytes: u64) {
    let contexts = scratch();
    let draft = contexts.join(process::id().to_string());
    fs::write(&draft, bytes.to_string())
        .and_then(|()| fs::rename(&draft, contexts.join(format!("{}@{uuid}", process::id()))))
        .expect("the rig's folder is writable");
}

/// Call it once the calling process holds memory there.
pub(crate) fn record_context(gpu: &Gpu, script: &Script) {
    let was_shared = gpu.all_processes(script).len() > gpu.processes.len() + 1;
    let line = serde_json::to_string(&Context { uuid: gpu.uuid.clone(), was_shared });
    (fs::File::options().create(true).append(true).open(scratch().join(JOURNAL_FILE)))
        .and_then(|mut journal| journal.write_all((line? + "\n").as_bytes()))
        .expect("the rig's folder is writable");
}

pub(crate) fn scratch() -> PathBuf {
    folder().join(CONTEXTS_FOLDER)
}

fn folder() -> PathBuf {
    env::var_os(FOLDER_VARIABLE).expect("the stand-ins run under a rig").into()
}
