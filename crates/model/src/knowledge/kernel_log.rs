//! Reads one line of the kernel log. It looks for the driver's own words anywhere in the line, so
//! whatever dmesg, /dev/kmsg, syslog or the journal put before them makes no difference.

use std::{fmt, str::FromStr};

use super::{Xid, xid_as_logged};
use crate::EventKind;

/// A device on the PCI bus. The function is left out, as it is in Xid lines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub(crate) domain: u32,
    pub(crate) bus: u8,
    pub(crate) device: u8,
}

impl FromStr for PciAddress {
    type Err = String;

    /// Takes the spellings of the kernel log (`PCI:0000:3b:00`), sysfs (`0000:3b:00.0`) and NVML
    /// (`00000000:3B:00.0`).
    fn from_str(text: &str) -> Result<Self, String> {
        let read = || {
            let mut parts = text.strip_prefix("PCI:").unwrap_or(text).split('.').next()?.split(':');
            let mut part = || u32::from_str_radix(parts.next()?, 16).ok();
            let (domain, bus, device) =
                (part()?, part()?.try_into().ok()?, part()?.try_into().ok()?);
            parts.next().is_none().then_some(Self { domain, bus, device })
        };
        read().ok_or_else(|| format!("{text:?} is not a PCI address such as 0000:3b:00.0"))
    }
}

impl fmt::Display for PciAddress {
    /// As sysfs names the device's first function.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.0", self.domain, self.bus, self.device)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KernelLine<'a> {
    Event(LoggedEvent<'a>),
    /// The driver names a GPU once, just before its first Xid.
    Identity {
        pci: PciAddress,
        uuid: &'a str,
    },
    /// It can come with no Xid 79. The address is absent when it was on an earlier line.
    FellOffBus {
        pci: Option<PciAddress>,
    },
}

/// An Xid or SXid line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoggedEvent<'a> {
    pub kind: EventKind,
    pub code: u32,
    pub pci: Option<PciAddress>,
    /// Everything after the code.
    pub text: &'a str,
}

impl LoggedEvent<'_> {
    pub fn meaning(&self) -> &'static Xid {
        xid_as_logged(self.kind, self.code, self.text)
    }

    /// A switch follows the line that says what happened, and how grave it is, with its registers.
    pub fn is_detail(&self) -> bool {
        self.kind == EventKind::Sxid
            && ["Severity ", "Data ", "SOE HALT data"].iter().any(|it| self.text.starts_with(it))
    }
}

impl<'a> KernelLine<'a> {
    /// None for any other line, such as those that the driver logs when it loads.
    pub fn parse(line: &'a str) -> Option<Self> {
        if let Some(event) = event(line) {
            return Some(Self::Event(event));
        }
        let (_, message) = line.split_once("NVRM:")?;
        if message.contains("fallen off the bus") {
            return Some(Self::FellOffBus { pci: first_address(message) });
        }
        let (address, uuid) = message.trim_start().strip_prefix("GPU at ")?.split_once(": ")?;
        let uuid = uuid.split(|c: char| !c.is_ascii_alphanumeric() && c != '-').next()?;
        uuid.starts_with("GPU-").then_some(Self::Identity { pci: address.parse().ok()?, uuid })
    }
}

fn event(line: &str) -> Option<LoggedEvent<'_>> {
    let (before, rest) = line.split_once("Xid (")?;
    let (device, rest) = rest.split_once("):")?;
    let rest = rest.trim_start();
    let (code, text) =
        rest.split_at(rest.find(|c: char| !c.is_ascii_digit()).unwrap_or(rest.len()));
    Some(LoggedEvent {
        kind: if before.ends_with('S') { EventKind::Sxid } else { EventKind::Xid },
        code: code.parse().ok()?,
        pci: first_address(device),
        text: text.trim_start_matches(',').trim(),
    })
}

fn first_address(text: &str) -> Option<PciAddress> {
    // /dev/kmsg spells a line break inside a message as \x0a.
    text.split([' ', '\\', '\n']).find_map(|word| word.trim_end_matches(':').parse().ok())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const PCI: PciAddress = PciAddress { domain: 0, bus: 0x3b, device: 0 };

    #[test]
    fn every_spelling_gives_the_same_event() {
        let prefixes = [
            "",
            "[91200.100100] ",
            "[Mon Jan  5 10:00:00 2026] ",
            "4,1843,91200100100,-;",
            "<4>[91200.100100] ",
            "Jan  5 10:00:00 node01 kernel: [430954.531001] ",
            "2026-01-05T10:00:00+0000 node01 kernel: ",
        ];
        let event =
            LoggedEvent { kind: EventKind::Xid, code: 94, pci: Some(PCI), text: "pid=7, SM" };
        for prefix in prefixes {
            for device in ["PCI:0000:3b:00", "0000:3B:00", "PCI:0000:3b:00 GPU-I:05 GPU-CI:00"] {
                let line = format!("{prefix}NVRM: Xid ({device}): 94, pid=7, SM\r\n");
                assert_eq!(KernelLine::parse(&line), Some(KernelLine::Event(event)), "{line}");
            }
        }
    }

    #[test]
    fn a_switch_logs_sxids() {
        let line = "nvidia-nvswitch0: SXid (PCI:0000:3b:00.0): 20034, Fatal";
        let event =
            LoggedEvent { kind: EventKind::Sxid, code: 20034, pci: Some(PCI), text: "Fatal" };
        assert_eq!(KernelLine::parse(line), Some(KernelLine::Event(event)));
    }

    #[test]
    fn a_gpu_can_fall_off_the_bus_without_an_xid() {
        for line in [
            "[1.5] NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.",
            "NVRM: GPU at 0000:3b:00.0 has fallen off the bus.",
            r"4,9,1,-;NVRM: The NVIDIA GPU 0000:3b:00.0\x0aNVRM: (PCI ID: 10de:2330) installed in this system has\x0aNVRM: fallen off the bus and is not responding to commands.",
        ] {
            assert_eq!(KernelLine::parse(line), Some(KernelLine::FellOffBus { pci: Some(PCI) }));
        }
    }

    #[test]
    fn a_gpu_is_named_and_boot_lines_are_nothing() {
        assert_eq!(
            KernelLine::parse("kernel: NVRM: GPU at PCI:0000:3b:00: GPU-0a1b-2c\n"),
            Some(KernelLine::Identity { pci: PCI, uuid: "GPU-0a1b-2c" })
        );
        assert_eq!(KernelLine::parse("NVRM: loading NVIDIA UNIX Kernel Module  580.65.06"), None);
        assert_eq!(KernelLine::parse("r8169 eth0: RTL8168h, XID 541, IRQ 130"), None);
    }

    #[test]
    fn an_address_is_the_same_however_it_is_spelled() {
        assert_eq!("00000000:3B:00.0".parse(), Ok(PCI));
        assert_eq!(PCI.to_string(), "0000:3b:00.0");
        assert!("10de:2330".parse::<PciAddress>().is_err());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_text_of_an_event_cannot_change_its_code(
            code: u32,
            text in r"(NVRM: |S?Xid \(|\): 79|fallen off the bus|\PC){0,12}",
        ) {
            let line = format!("NVRM: Xid (PCI:0000:3b:00): {code}, {text}");
            let parsed = KernelLine::parse(&line);
            prop_assert!(matches!(parsed, Some(KernelLine::Event(event)) if event.code == code));
            KernelLine::parse(&text);
        }
    }
}
