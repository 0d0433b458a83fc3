//! The node's driver as a container finds it under a mount of the node's root: in the GPU
//! Operator's driver container, in GKE's folder, or installed on the node itself.
//!
//! Its folder also holds another distribution's C library, so children are given a folder of links
//! to NVIDIA's files alone. The driver can be replaced at any time, so nothing is remembered.

use std::{
    collections::BTreeMap,
    env,
    fs::{self, Permissions},
    io,
    os::unix::fs::{MetadataExt, PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use tempfile::TempDir;

const NVML: &str = "libnvidia-ml.so.1";
/// Each with the file, if any, that says that the driver there is ready. The Operator's driver
/// container makes it once `nvidia-smi` works, and removes it before it stops.
const ROOTS: [(&str, Option<&str>); 3] = [
    ("run/nvidia/driver", Some("run/nvidia/validations/.driver-ctr-ready")),
    ("home/kubernetes/bin/nvidia", None),
    ("", None),
];
/// Where distributions keep the driver's libraries.
const FOLDERS: [&str; 10] = [
    "usr/lib/ARCH-linux-gnu",
    "usr/lib64",
    "lib64",
    "usr/lib",
    // Bottlerocket, whose `usr` is a link into its `sys-root`.
    "usr/lib/nvidia/tesla",
    "ARCH-bottlerocket-linux-gnu/sys-root/usr/lib",
    "ARCH-bottlerocket-linux-gnu/sys-root/usr/lib/nvidia/tesla",
    // Talos.
    "usr/local/glibc/usr/lib",
    "usr/local/glibc/lib",
    "usr/local/lib",
];
const MOST_LINKS: usize = 8;

/// Made by [`Host::with_driver_under`](super::Host::with_driver_under).
#[derive(Debug)]
pub struct HostDriver {
    mount: PathBuf,
    links: TempDir,
    linking: Mutex<()>,
    /// How long it may be away before that is a fault.
    patience: Duration,
    away_since: Mutex<Option<Instant>>,
}

struct Installation {
    root: PathBuf,
    libraries: PathBuf,
    is_ready: bool,
}

impl HostDriver {
    pub(crate) fn under(mount: &Path, patience: Duration) -> io::Result<Self> {
        let mount = fs::read_dir(mount).and_then(|_| mount.canonicalize())?;
        let links = TempDir::with_prefix("gpuvitals-driver-")?;
        // Workers may run as another user.
        fs::set_permissions(&links, Permissions::from_mode(0o755))?;
        Ok(Self { mount, links, linking: Mutex::default(), patience, away_since: Mutex::default() })
    }

    /// The folder for a child's library path.
    pub(crate) fn libraries(&self) -> &Path {
        self.links.path()
    }

    /// Whether it is being installed or replaced, and has not yet taken too long over that.
    pub fn is_awaited(&self) -> bool {
        let is_ready = self.find().is_some_and(|it| it.is_ready);
        let mut since = self.away_since.lock().unwrap_or_else(PoisonError::into_inner);
        if since.is_none() && !is_ready {
            tracing::info!("waiting for a driver to be ready under {}", self.mount.display());
        }
        *since = (!is_ready).then(|| since.unwrap_or_else(Instant::now));
        since.is_some_and(|since| since.elapsed() < self.patience)
    }

    /// Points the links at the driver that is there now, and gives `dev` any device that it lacks.
    pub(crate) fn borrow(&self, dev: &Path) -> io::Result<()> {
        let _one_thread_at_a_time = self.linking.lock();
        let found = self.find();
        let mut wanted = found.as_ref().map(Installation::files).unwrap_or_default();
        for (name, link) in entries(self.libraries()) {
            if link.read_link().ok().as_ref() == wanted.get(&name) {
                wanted.remove(&name);
            } else {
                fs::remove_file(link)?;
            }
        }
        wanted.iter().try_for_each(|(name, file)| symlink(file, self.libraries().join(name)))?;

        let Some(found) = found else { return Ok(()) };
        let own = found.root.join("dev");
        link_devices(
            &if own.join("nvidiactl").exists() { own } else { self.mount.join("dev") },
            dev,
        )
    }

    fn find(&self) -> Option<Installation> {
        let folders = FOLDERS.map(|folder| folder.replace("ARCH", env::consts::ARCH));
        let installed = ROOTS.iter().filter_map(|(root, mark)| {
            let root = self.mount.join(root);
            let mut folders = folders.iter().map(|folder| root.join(folder));
            let libraries = folders.find(|it| follow(&root, it.join(NVML)).is_some())?;
            let is_ready = mark.is_none_or(|mark| self.mount.join(mark).exists());
            Some(Installation { root, libraries, is_ready })
        });
        installed.min_by_key(|it| !it.is_ready)
    }
}

impl Installation {
    fn files(&self) -> BTreeMap<String, PathBuf> {
        entries(&self.libraries)
            .filter(|(name, _)| name.starts_with("libcuda.so") || name.starts_with("libnvidia-"))
            .filter_map(|(name, path)| Some((name, follow(&self.root, path)?)))
            .collect()
    }
}

/// The file behind any links. An absolute one, as Debian's alternatives are, starts at `root`.
fn follow(root: &Path, mut path: PathBuf) -> Option<PathBuf> {
    for _ in 0..MOST_LINKS {
        let Ok(target) = path.read_link() else { return path.is_file().then_some(path) };
        path = match target.strip_prefix("/") {
            Ok(within) => root.join(within),
            Err(_) => path.parent()?.join(target),
        };
    }
    None
}

/// A container's `/dev` is a copy from when it started, and a reloaded module may take new numbers.
fn link_devices(from: &Path, to: &Path) -> io::Result<()> {
    for (name, device) in entries(from).filter(|(name, _)| name.starts_with("nvidia")) {
        let (ours, number) = (to.join(name), |path: &Path| Some(path.metadata().ok()?.rdev()));
        if device.is_dir() {
            fs::create_dir_all(&ours).and_then(|()| link_devices(&device, &ours))?;
        } else if number(&device).is_some_and(|theirs| number(&ours) != Some(theirs)) {
            fs::remove_file(&ours).ok();
            symlink(device, ours)?;
        }
    }
    Ok(())
}

fn entries(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| Some((entry.file_name().into_string().ok()?, entry.path())))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(files: &[&str]) -> (TempDir, HostDriver) {
        let mount = TempDir::new().unwrap();
        for file in files {
            let (name, target) = file.split_once(" -> ").unwrap_or((file, ""));
            let path = mount.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if target.is_empty() { fs::write(path, name) } else { symlink(target, path) }.unwrap();
        }
        let driver = HostDriver::under(mount.path(), Duration::MAX).unwrap();
        (mount, driver)
    }

    #[test]
    fn only_nvidias_files_are_borrowed_and_absolute_links_stay_within_the_node() {
        let (mount, driver) = node(&[
            "usr/lib64/libc.so.6",
            "usr/lib64/libcudart.so.12",
            "usr/lib64/libcuda.so.1 -> libcuda.so.1",
            "usr/lib64/libnvidia-ml.so.1 -> /etc/alternatives/nvml",
            "etc/alternatives/nvml -> ../../opt/nvml",
            "opt/nvml",
        ]);
        driver.borrow(mount.path()).unwrap();
        let read = |(name, link)| (name, fs::read_to_string(link).unwrap());
        let borrowed = Vec::from_iter(entries(driver.libraries()).map(read));
        assert_eq!(borrowed, [(NVML.to_owned(), "opt/nvml".to_owned())]);
        assert!(!driver.is_awaited());
    }

    #[test]
    fn the_drivers_of_bottlerocket_and_talos_are_found() {
        let sys_root = format!("{}-bottlerocket-linux-gnu/sys-root", env::consts::ARCH);
        for folder in [
            &format!("{sys_root}/usr/lib/nvidia/tesla"),
            &format!("{sys_root}/usr/lib"),
            "usr/lib/nvidia/tesla",
            "usr/local/glibc/usr/lib",
            "usr/local/lib",
        ] {
            let file = format!("{folder}/libnvidia-ml.so.580.65.06");
            let link = format!("{folder}/{NVML} -> libnvidia-ml.so.580.65.06");
            let (mount, driver) = node(&[&file, &link, "usr/lib/libc.so.6"]);
            driver.borrow(mount.path()).unwrap();
            assert_eq!(fs::read_to_string(driver.libraries().join(NVML)).unwrap(), file);
        }
    }

    #[test]
    fn a_missing_or_renumbered_device_is_replaced_by_the_drivers() {
        let (mount, driver) = node(&[
            "home/kubernetes/bin/nvidia/lib64/libnvidia-ml.so.1",
            "dev/nvidia-uvm -> /dev/zero",
            "dev/nvidia-caps/nvidia-cap1",
            "dev/nvidia0",
            "dev/sda",
            "ours/nvidia-uvm -> /dev/null",
            "ours/nvidia0",
        ]);
        let ours = mount.path().join("ours");
        driver.borrow(&ours).unwrap();
        assert_eq!(ours.join("nvidia-uvm").canonicalize().unwrap(), Path::new("/dev/zero"));
        assert!(ours.join("nvidia-caps/nvidia-cap1").exists());
        assert!(!ours.join("nvidia0").is_symlink() && !ours.join("sda").exists());
    }
}
