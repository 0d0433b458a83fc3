//! NVML, for use in child processes only. `nvml-wrapper` makes most calls; those that it lacks, or
//! has only for recent drivers, are declared in `sys`.

mod fabric;
mod readings;
mod usage;

use std::{ffi::c_void, fmt, fs, mem::ManuallyDrop};

use gpuvitals_model::knowledge::{Api, Capability};
use nvml_wrapper::{enum_wrappers::device as nv, error::NvmlError};
use serde::{Deserialize, Serialize};

pub use usage::OwnMemory;

use gpuvitals_model::{
    device::{ComputeMode, Device, Usage},
    readings::Readings,
};

use crate::sys::nvml::Functions;

const SONAME: &str = "libnvidia-ml.so.1";

/// One of [`Functions`] that writes a `T` about a device.
type Getter<T> = unsafe fn(&Functions, *mut c_void, *mut T) -> crate::Result<()>;

/// A physical GPU.
#[derive(Debug, Serialize, Deserialize)]
pub struct Card {
    pub readings: Readings,
    /// Itself, or its MIG slices.
    pub devices: Vec<Device>,
}

/// Why NVML would not start, or would not show a GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum Refusal {
    #[error("NVML cannot be loaded ({0})")]
    NoLibrary(String),
    #[error("NVML cannot reach the driver")]
    DriverNotLoaded,
    #[error("NVML and the kernel module differ in version")]
    VersionMismatch,
    #[error("NVML is denied access")]
    NoPermission,
    #[error("NVML says that {0}")]
    Hardware(String),
    #[error("NVML says that {0}")]
    Other(String),
}

impl Refusal {
    pub fn blames_the_gpu(&self) -> bool {
        matches!(self, Self::Hardware(_))
    }
}

impl From<NvmlError> for Refusal {
    fn from(error: NvmlError) -> Self {
        use NvmlError as E;
        match error {
            E::LibloadingError(_) | E::FailedToLoadSymbol(_) => Self::NoLibrary(error.to_string()),
            E::DriverNotLoaded => Self::DriverNotLoaded,
            E::LibRmVersionMismatch => Self::VersionMismatch,
            E::NoPermission | E::OperatingSystem => Self::NoPermission,
            E::GpuLost | E::ResetRequired | E::InsufficientPower | E::IrqIssue => {
                Self::Hardware(error.to_string())
            }
            _ => Self::Other(error.to_string()),
        }
    }
}

/// The library, mapped but not started: so far nothing has touched the driver.
#[derive(Debug)]
pub struct Library(&'static libloading::Library);

impl Library {
    pub fn load() -> Result<Self, Refusal> {
        // SAFETY: NVML's initialisers ask nothing of the caller, and it is never unloaded.
        let library = unsafe { libloading::Library::new(SONAME) };
        library
            .map(|library| Self(Box::leak(Box::new(library))))
            .map_err(|error| Refusal::NoLibrary(error.to_string()))
    }

    /// The file that the loader chose. Its name ends in the installed driver's version.
    pub fn file(&self) -> Option<String> {
        let maps = fs::read_to_string("/proc/self/maps").ok()?;
        let line = maps.lines().find(|line| line.contains("/libnvidia-ml.so"))?;
        Some(line[line.find('/')?..].to_owned())
    }

    pub fn start(self) -> Result<Nvml, Refusal> {
        let wrapper = ManuallyDrop::new(nvml_wrapper::Nvml::init()?);
        Ok(Nvml { wrapper, functions: Functions::bind(self.0, Api::Nvml), library: self })
    }
}

/// Never shut down: the process ends soon, and shutting down is one more call that can hang.
pub struct Nvml {
    wrapper: ManuallyDrop<nvml_wrapper::Nvml>,
    functions: &'static Functions,
    library: Library,
}

impl fmt::Debug for Nvml {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Nvml").finish_non_exhaustive()
    }
}

impl Nvml {
    pub fn driver_version(&self) -> Option<String> {
        self.wrapper.sys_driver_version().ok()
    }

    pub fn gpu_count(&self) -> Result<u32, Refusal> {
        Ok(self.wrapper.device_count()?)
    }

    pub fn card(&self, index: u32, sees_all_processes: bool) -> Result<Card, Refusal> {
        let gpu = self.handle(self.wrapper.device_by_index(index)?);
        let readings = gpu.readings(index)?;
        let devices = if readings.mig_mode {
            (0..gpu.device.mig_device_count().unwrap_or(0))
                .flat_map(|slot| gpu.device.mig_device_by_index(slot))
                .filter_map(|slice| {
                    self.handle(slice).as_slice_of(&gpu, &readings, sees_all_processes)
                })
                .collect()
        } else {
            vec![Device { usage: gpu.usage(sees_all_processes), ..gpu.as_device(&readings) }]
        };
        Ok(Card { readings, devices })
    }

    /// Gives a function that says who is on each of these devices at the time of its call.
    pub fn usage_reader(
        &self,
        uuids: &[String],
        sees_all_processes: bool,
    ) -> Result<impl Fn() -> Vec<Usage>, Refusal> {
        let devices = uuids.iter().map(|uuid| self.by_uuid(uuid)).collect::<Result<Vec<_>, _>>()?;
        Ok(move || devices.iter().map(|device| device.usage(sees_all_processes)).collect())
    }

    fn by_uuid(&self, uuid: &str) -> Result<Handle<'_>, Refusal> {
        Ok(self.handle(self.wrapper.device_by_uuid(uuid)?))
    }

    fn handle<'a>(&'a self, device: nvml_wrapper::Device<'a>) -> Handle<'a> {
        Handle { device, functions: self.functions, library: self.library.0 }
    }
}

/// A GPU or a MIG slice.
struct Handle<'a> {
    device: nvml_wrapper::Device<'a>,
    functions: &'a Functions,
    library: &'a libloading::Library,
}

impl Handle<'_> {
    fn as_device(&self, readings: &Readings) -> Device {
        let capability = self.device.cuda_compute_capability().ok();
        Device {
            gpu: readings.gpu(),
            index: readings.index,
            minor: self.device.minor_number().ok(),
            selector: readings.uuid.clone(),
            compute_capability: capability.map(|it| Capability(it.major as u32, it.minor as u32)),
            compute_mode: match self.device.compute_mode() {
                Ok(nv::ComputeMode::Prohibited) => ComputeMode::Prohibited,
                Ok(nv::ComputeMode::Default) | Err(_) => ComputeMode::Shared,
                Ok(_) => ComputeMode::Exclusive,
            },
            ..Device::default()
        }
    }

    fn as_slice_of(
        &self,
        parent: &Self,
        readings: &Readings,
        sees_all_processes: bool,
    ) -> Option<Device> {
        let mut slice = parent.as_device(readings);
        slice.selector = self.device.uuid().ok()?;
        slice.gpu.uuid.clone_from(&slice.selector);
        // Slices of different sizes must never be compared as one model.
        slice.gpu.model = self.device.name().unwrap_or_else(|_| format!("{} MIG", readings.model));
        slice.gpu.memory_bytes = self.memory().map(|memory| memory.total);
        slice.parent = Some(readings.uuid.clone());
        slice.usage = self.usage(sees_all_processes);
        Some(slice)
    }

    fn raw(&self) -> *mut c_void {
        // SAFETY: the handle is only passed back to the library that made it.
        unsafe { self.device.handle() }.cast()
    }

    /// None if the driver lacks the function, or it fails.
    fn fill<T>(&self, getter: Getter<T>, value: T) -> Option<T> {
        self.try_fill(getter, value).ok()
    }

    fn try_fill<T>(&self, getter: Getter<T>, mut value: T) -> crate::Result<T> {
        // SAFETY: each function of this signature writes one `T`, or an older and shorter version
        // of it, and keeps no pointer.
        unsafe { getter(self.functions, self.raw(), &mut value) }.map(|()| value)
    }
}
