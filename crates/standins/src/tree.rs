//! The files of a pretended machine: as much of /proc, /sys and /dev as the agent reads.

use std::{
    fs::{self, OpenOptions},
    io::Write,
    os::unix::fs::symlink,
    path::{Path, PathBuf},
};

use crate::script::Gpu;

/// Paths given to its methods are relative to its root. They panic on failure, as a test should.
#[derive(Debug)]
pub struct Tree {
    root: PathBuf,
}

impl Tree {
    pub const KERNEL: &str = "6.8.0-79-generic";

    pub(crate) fn at(root: PathBuf) -> Self {
        Self { root }
    }

    pub(crate) fn new(root: PathBuf) -> Self {
        let tree = Self::at(root);
        tree.write("proc/sys/kernel/osrelease", format!("{}\n", Self::KERNEL));
        tree.link("proc/self/ns/pid", "pid:[4026531836]");
        tree.boot("first-boot");
        fs::create_dir_all(tree.root.join("run/lock")).expect("our own folder");
        tree
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.make_room(path), contents).expect("our own folder");
    }

    pub fn link(&self, path: &str, target: &str) {
        self.remove(path);
        symlink(target, self.make_room(path)).expect("our own folder");
    }

    /// Removes a file or a whole folder, if it is there.
    pub fn remove(&self, path: &str) {
        let path = self.root.join(path);
        fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path)).ok();
    }

    /// Starts a boot, with an empty kernel log.
    pub fn boot(&self, id: &str) {
        self.write("proc/sys/kernel/random/boot_id", id);
        self.write("proc/uptime", "1000.00 900.00\n");
        self.write("dev/kmsg", "");
    }

    /// Lets time pass in this boot.
    pub fn wait(&self, seconds: u64) {
        let uptime = fs::read_to_string(self.root.join("proc/uptime")).expect("a booted tree");
        let before: u64 = uptime.split('.').next().and_then(|it| it.parse().ok()).unwrap_or(0);
        self.write("proc/uptime", format!("{}.00 900.00\n", before + seconds));
    }

    /// Appends a record, stamped with the present uptime, to the kernel log.
    pub fn log(&self, message: &str) {
        let read = |path| fs::read_to_string(self.root.join(path)).expect("a booted tree");
        let last =
            read("dev/kmsg").lines().last().and_then(|line| line.split(',').nth(1)?.parse().ok());
        let sequence = last.map_or(0, |last: u64| last + 1);
        let uptime = read("proc/uptime");
        let seconds = uptime.split('.').next().unwrap_or_default();
        let record = format!("4,{sequence},{seconds}000000,-;{message}\n");
        let log = OpenOptions::new().append(true).open(self.root.join("dev/kmsg"));
        log.and_then(|mut log| log.write_all(record.as_bytes())).expect("our own file");
    }

    /// Moves the agent into a PID namespace of its own.
    pub fn enter_container(&self) {
        self.link("proc/self/ns/pid", "pid:[4026532900]");
    }

    pub fn name_process(&self, pid: u32, name: &str) {
        self.write(&format!("proc/{pid}/comm"), &name[..name.len().min(15)]);
    }

    pub fn load_driver(&self, version: &str) {
        self.write("sys/module/nvidia/version", format!("{version}\n"));
        self.write("dev/nvidiactl", "");
        self.write("dev/nvidia-uvm", "");
    }

    /// Leaves the GPUs on the bus with nothing bound to them.
    pub fn unload_driver(&self) {
        self.remove("sys/module/nvidia");
        self.remove("proc/driver/nvidia");
        for device in
            fs::read_dir(self.root.join("sys/bus/pci/devices")).into_iter().flatten().flatten()
        {
            fs::remove_file(device.path().join("driver")).ok();
        }
    }

    /// Puts one of NVIDIA's PCI functions on the bus.
    pub fn add_function(&self, address: &str, class: u32, product: u32, driver: Option<&str>) {
        let file = |name| format!("sys/bus/pci/devices/{address}/{name}");
        // All functions hang from one port of 16 lanes.

        self.write("sys/bus/pci/devices/max_link_width", "16\n");
        self.write(&file("vendor"), "0x10de\n");
        self.write(&file("class"), format!("{class:#08x}\n"));
        self.write(&file("device"), format!("{product:#06x}\n"));
        self.write(&file("driver_override"), "(null)\n");
        self.write(&file("config"), [0xde, 0x10]);
        match driver {
            Some(driver) => self.link(&file("driver"), &format!("../../drivers/{driver}")),
            None => self.remove(&file("driver")),
        }
    }

    /// Puts a GPU on the bus, bound to NVIDIA's driver and open to this process.
    pub fn add_gpu(&self, gpu: &Gpu, minor: u32) {
        let address = gpu.pci_address();
        self.add_function(&address, 0x03_0200, 0x2330, Some("nvidia"));
        self.write(&format!("dev/nvidia{minor}"), "");
        self.write(
            &format!("proc/driver/nvidia/gpus/{address}/information"),
            format!(
                "Model: \t\t {}\nGPU UUID: \t {}\nDevice Minor: \t {minor}\nGPU Excluded:\t No\n",
                gpu.name, gpu.uuid
            ),
        );
    }

    fn make_room(&self, path: &str) -> PathBuf {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().expect("under the root")).expect("our own folder");
        path
    }
}
