//! NVIDIA's hardware on the PCI bus, which is there whether or not a driver works.

use std::{
    fs::{self, File},
    io::Read,
};

use rustix::fs::Access;

use crate::host::Host;

const DEVICES: &str = "/sys/bus/pci/devices";

#[derive(Debug, Default)]
pub(super) struct Bus {
    pub(super) gpus: Vec<BusGpu>,
    /// NVSwitches that this machine's own driver runs. Blackwell's are not on the bus.
    pub(super) switches: usize,
}

#[derive(Debug)]
pub(super) struct BusGpu {
    /// As in `0000:3b:00.0`.
    pub(super) address: String,
    /// The product's PCI id.
    pub(super) product: Option<String>,
    /// It has display outputs, so it may be there for a console alone.
    pub(super) is_vga: bool,
    /// The driver that holds it, or that it is reserved for.
    pub(super) driver: Option<String>,
}

/// What NVIDIA's module says of a GPU that it holds.
#[derive(Debug)]
pub(super) struct Registration {
    pub(super) uuid: Option<String>,
    /// This process may use it: it is neither excluded nor withheld by a container or a cgroup.
    pub(super) is_ours: bool,
}

impl Bus {
    pub(super) fn scan(host: &Host) -> Self {
        let mut bus = Self::default();
        for address in host.list(DEVICES) {
            let path = |file: &str| format!("{DEVICES}/{address}/{file}");
            let is_nvidia = host.read(path("vendor")).is_some_and(|vendor| vendor == "0x10de");
            // A virtual function is a share of a GPU for a guest, not a GPU of ours.
            if !is_nvidia || host.path(path("physfn")).exists() {
                continue;
            }
            let bound = fs::read_link(host.path(path("driver")))
                .ok()
                .and_then(|link| Some(link.file_name()?.to_str()?.to_owned()));
            let driver =
                bound.or(host.read(path("driver_override")).filter(|name| name != "(null)"));
            match host.read(path("class")).as_deref().and_then(|class| class.get(..6)) {
                Some(class @ ("0x0300" | "0x0302")) => {
                    let product = host.read(path("device"));
                    bus.gpus.push(BusGpu { address, product, is_vga: class == "0x0300", driver });
                }
                Some("0x0680") if driver.as_deref() == Some("nvidia-nvswitch") => bus.switches += 1,
                _ => {}
            }
        }
        bus
    }
}

impl Host {
    /// The lanes of the port above a device, whose folder holds the device's own.
    pub(crate) fn slot_width(&self, address: &str) -> Option<u32> {
        let lanes = self.read(format!("{DEVICES}/{address}/../max_link_width"))?.parse().ok();
        lanes.filter(|lanes| (1..=32).contains(lanes))
    }
}

impl BusGpu {
    pub(super) fn is_held_by(&self, driver: &str) -> bool {
        self.driver.as_deref() == Some(driver)
    }

    /// A device that no longer answers reads as all ones.
    pub(super) fn is_off_the_bus(&self, host: &Host) -> bool {
        let mut vendor = [0; 2];
        File::open(host.path(format!("{DEVICES}/{}/config", self.address)))
            .and_then(|mut config| config.read_exact(&mut vendor))
            .is_ok_and(|()| vendor == [0xff; 2])
    }

    /// The file takes the driver's lock, so ask only once NVML has been seen to answer.
    pub(super) fn registration(&self, host: &Host) -> Registration {
        let text = host.read(format!("/proc/driver/nvidia/gpus/{}/information", self.address));
        let field = |name: &str| {
            let mut lines = text.as_deref()?.lines();
            lines.find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(':')?.trim()))
        };
        // The kernel asks the device cgroup too, and unlike `open` this wakes no GPU.
        let may_use = |name: &str| {
            let device = host.path(format!("/dev/nvidia{name}"));
            rustix::fs::access(device, Access::READ_OK | Access::WRITE_OK).is_ok()
        };
        let is_excluded = field("GPU Excluded").or(field("Blacklisted")) == Some("Yes");
        Registration {
            uuid: field("GPU UUID").filter(|uuid| !uuid.contains('?')).map(str::to_owned),
            is_ours: !is_excluded && may_use("ctl") && field("Device Minor").is_some_and(may_use),
        }
    }
}
