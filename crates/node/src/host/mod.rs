//! The machine as its kernel describes it, under a root that tests can replace. Nothing here
//! opens a GPU.

mod driver;

use std::{
    env, fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use gpuvitals_model::{Versions, compare_versions, component, device::Usage};

use crate::child::Launch;

pub use self::driver::HostDriver;

/// The kernel gives its first PID namespace this fixed number.
const FIRST_PID_NAMESPACE: &str = "pid:[4026531836]";

#[derive(Clone, Debug)]
pub struct Host {
    /// Where `proc`, `sys`, `dev` and `run` are.
    pub root: PathBuf,
    /// How the children that load NVML are started.
    pub launch: Launch,
    /// How long NVML may stay silent before it counts as hung.
    pub nvml_timeout: Duration,
    /// In a container that no runtime has given a driver.
    pub driver: Option<Arc<HostDriver>>,
    /// Whatever the signs say.
    pub is_known_container: bool,
}

/// Differs each time the kernel module is loaded, even in the same version.
#[derive(Debug, PartialEq, Eq)]
pub struct DriverLoad {
    version: String,
    inode: Option<u64>,
}

impl Host {
    /// This machine. End-to-end tests swap it through `GPUVITALS_HOST_ROOT`.
    pub fn current() -> Self {
        let mut host = Self::at(env::var_os("GPUVITALS_HOST_ROOT").unwrap_or_else(|| "/".into()));
        let millis = env::var("GPUVITALS_NVML_TIMEOUT_MS").ok().and_then(|text| text.parse().ok());
        host.nvml_timeout = millis.map_or(host.nvml_timeout, Duration::from_millis);
        host
    }

    pub fn at(root: impl Into<PathBuf>) -> Self {
        // Without persistence mode NVML initialises every GPU anew, at seconds apiece.
        let (launch, nvml_timeout) = (Launch::default(), Duration::from_secs(45));
        Self { root: root.into(), launch, nvml_timeout, driver: None, is_known_container: false }
    }

    /// Takes the driver from the node's root at `mount`, and allows it `patience` to be replaced.
    pub fn with_driver_under(mut self, mount: &Path, patience: Duration) -> io::Result<Self> {
        let driver = HostDriver::under(mount, patience)?;
        self.launch.env.push(("LD_LIBRARY_PATH".into(), driver.libraries().into()));
        Ok(Self { driver: Some(driver.into()), ..self })
    }

    /// Call it before a child is to use the driver. What is missing then shows in that child.
    pub fn borrow_driver(&self) {
        let Some(driver) = &self.driver else { return };
        if let Err(error) = driver.borrow(&self.path("/dev")) {
            tracing::warn!("cannot link to the node's driver: {error}");
        }
    }

    pub fn driver_load(&self) -> Option<DriverLoad> {
        let inode = self.path("/sys/module/nvidia").metadata().ok().map(|module| module.ino());
        Some(DriverLoad { version: self.loaded_driver()?, inode })
    }

    /// Where an absolute path of the machine is to be found.
    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        let path = path.as_ref();
        self.root.join(path.strip_prefix("/").unwrap_or(path))
    }

    /// The versions of the running kernel and the loaded driver, from two small files. A driver
    /// that is installed but not loaded changes nothing here.
    pub fn loaded_versions(&self) -> Versions {
        let kernel = self.read("/proc/sys/kernel/osrelease");
        [(component::KERNEL, kernel), (component::DRIVER, self.loaded_driver())]
            .into_iter()
            .filter_map(|(name, version)| Some((name.to_owned(), version?)))
            .collect()
    }

    /// Its model. Arm's are known only by their numbers.
    pub(crate) fn processor(&self) -> Option<String> {
        let values = self.cpu_info(&["model name", "CPU implementer", "CPU part"]);
        Some(values.join(" ")).filter(|model| !model.is_empty())
    }

    /// Only x86 processors tell.
    pub(crate) fn is_virtual_machine(&self) -> bool {
        self.cpu_info(&["flags"]).iter().any(|flags| flags.split(' ').any(|it| it == "hypervisor"))
    }

    /// The first processor's part will do, and reading them all wakes each.
    fn cpu_info(&self, keys: &[&str]) -> Vec<String> {
        let Ok(file) = fs::File::open(self.path("/proc/cpuinfo")) else { return Vec::new() };
        let lines = io::BufRead::lines(io::BufReader::new(file)).map_while(Result::ok);
        let values = lines.take_while(|line| !line.is_empty()).filter_map(|line| {
            let (key, value) = line.split_once(':')?;
            keys.contains(&key.trim()).then(|| value.trim().to_owned())
        });
        values.collect()
    }

    pub(crate) fn boot_id(&self) -> Option<String> {
        self.read("/proc/sys/kernel/random/boot_id")
    }

    /// Zero if it cannot be read.
    pub fn uptime(&self) -> Duration {
        let seconds =
            self.read("/proc/uptime").and_then(|text| text.split('.').next()?.parse().ok());
        Duration::from_secs(seconds.unwrap_or(0))
    }

    /// A small file's text, trimmed; none when it is missing or empty.
    pub(crate) fn read(&self, path: impl AsRef<Path>) -> Option<String> {
        let text = String::from_utf8_lossy(&fs::read(self.path(path)).ok()?).trim().to_owned();
        (!text.is_empty()).then_some(text)
    }

    /// The names in a folder, sorted.
    pub(crate) fn list(&self, folder: impl AsRef<Path>) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten().flatten();
        let mut names: Vec<_> = entries.flat_map(|entry| entry.file_name().into_string()).collect();
        names.sort();
        names
    }

    pub(crate) fn loaded_driver(&self) -> Option<String> {
        self.read("/sys/module/nvidia/version").or_else(|| {
            driver_version_in(self.read("/proc/driver/nvidia/version")?.lines().next()?)
        })
    }

    /// The newest driver that has left its firmware or its module's sources on the disk.
    pub(crate) fn driver_on_disk(&self) -> Option<String> {
        let sources = self.list("/usr/src").into_iter().filter(|name| name.starts_with("nvidia-"));
        (self.list("/lib/firmware/nvidia").into_iter().chain(sources))
            .filter_map(|name| driver_version_in(&name))
            .max_by(|left, right| compare_versions(left, right))
    }

    /// Whether every process of the machine is visible here, under the id that the driver knows.
    pub fn sees_all_processes(&self) -> bool {
        fs::read_link(self.path("/proc/self/ns/pid"))
            .is_ok_and(|namespace| namespace == Path::new(FIRST_PID_NAMESPACE))
    }

    /// Whether the files here, libraries included, may be an image's and not the machine's.
    pub fn is_container(&self) -> bool {
        let marks =
            ["/.dockerenv", "/run/.containerenv", "/.singularity.d", "/run/secrets/kubernetes.io"];
        self.is_known_container
            || !self.sees_all_processes()
            || marks.iter().any(|mark| self.path(mark).exists())
    }

    pub(crate) fn name_processes(&self, usage: &mut Usage) {
        for process in &mut usage.processes {
            process.name = self.process_name(process.pid);
        }
    }

    /// The kernel keeps the first 15 bytes of it.
    pub(crate) fn process_name(&self, pid: u32) -> Option<String> {
        self.read(format!("/proc/{pid}/comm"))
    }
}

/// The first word shaped like `580.65.06` or `570.133`, also at the end of a file name.
pub(crate) fn driver_version_in(text: &str) -> Option<String> {
    text.split(|c: char| !c.is_ascii_digit() && c != '.')
        .map(|word| word.trim_matches('.'))
        .find(|word| word.find('.').is_some_and(|digits| (3..=4).contains(&digits)))
        .map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn driver_versions_are_found_in_every_spelling() {
        for (text, version) in [
            (
                "NVRM version: NVIDIA UNIX x86_64 Kernel Module  535.54.03  Tue Jun",
                Some("535.54.03"),
            ),
            ("NVRM version: NVIDIA UNIX Open Kernel Module for aarch64  570.133", Some("570.133")),
            ("libnvidia-ml.so.580.178.04", Some("580.178.04")),
            ("nvidia-srv-550.90.07", Some("550.90.07")),
            ("Fabric Manager version is : 535.104.05", Some("535.104.05")),
            ("libnvidia-ml.so.1", None),
            ("nvidia-fs-2.20.5", None),
            ("ga102", None),
        ] {
            assert_eq!(driver_version_in(text).as_deref(), version, "{text}");
        }
    }
}
