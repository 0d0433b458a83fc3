//! The Xids of one boot: which have yet to be reported, and which still stand against a GPU.
//! Times are since the boot, and nothing here reads a clock or a file.

use std::{collections::BTreeMap, time::Duration};

use gpuvitals_model::{
    Class, EventKind,
    health::{Action, Concern, Health},
    knowledge::{KernelLine, LoggedEvent, Xid, xid_as_logged},
    readings::{Readings, Recovery},
};
use serde::{Deserialize, Serialize};

use crate::{host::driver_version_in, inventory::Survey};

/// Repeats of an event are reported together, this often.
const FLOOD_WINDOW: Duration = Duration::from_secs(60);
/// Only readings taken this long after an Xid can speak against it.
const READINGS_LAG: Duration = Duration::from_secs(120);
const REMARK_LIFE: Duration = Duration::from_secs(3600);
const DEGRADED_LIFE: Duration = Duration::from_secs(24 * 3600);

const FELL_OFF_BUS: u32 = 79;
const RECOVERY_CHANGED: u32 = 154;
/// Each of these raises the count of uncorrectable errors, which only a reset takes back.
const COUNTED_BY_ECC: [u32; 4] = [48, 95, 171, 172];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Faults {
    incidents: Vec<Incident>,
    /// By PCI address, as the log names them.
    uuids: BTreeMap<String, String>,
    /// As the log last announced it, which dates events from before the agent ran.
    driver: Option<String>,
}

/// All the events of one meaning on one device.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Incident {
    pub(super) kind: EventKind,
    pub(super) code: u32,
    pub(super) pci_address: Option<String>,
    /// As the log gave it.
    pub(super) uuid: Option<String>,
    pub(super) driver: Option<String>,
    /// Of the first event that has not been reported.
    text: String,
    #[serde(default)]
    pub(super) first_at: Duration,
    pub(super) last_at: Duration,
    pub(super) unreported: u32,
    reported_at: Option<Duration>,
    /// The log has since shown the device to start afresh.
    is_over: bool,
}

impl Faults {
    pub(super) fn note(&mut self, at: Duration, line: &str) {
        match KernelLine::parse(line) {
            Some(KernelLine::Event(event)) => self.count(at, event),
            Some(KernelLine::FellOffBus { pci }) => {
                let text = "GPU has fallen off the bus.";
                self.count(at, LoggedEvent { kind: EventKind::Xid, code: FELL_OFF_BUS, pci, text });
            }
            Some(KernelLine::Identity { pci, uuid }) => {
                self.uuids.insert(pci.to_string(), uuid.into());
            }
            None if line.contains("NVRM: loading NVIDIA") => {
                self.driver =
                    line.split_once("NVRM:").and_then(|(_, rest)| driver_version_in(rest));
                self.end(|incident| incident.meaning().action != Action::Replace);
            }
            None => {}
        }
    }

    /// Takes what is to be reported now: a new event at once, and its repeats once a window.
    pub(super) fn take_due(&mut self, now: Duration) -> Vec<Incident> {
        let mut due = Vec::new();
        for incident in self.incidents.iter_mut().filter(|incident| incident.unreported > 0) {
            if incident.reported_at.is_none_or(|at| now.saturating_sub(at) >= FLOOD_WINDOW) {
                due.push(incident.clone());
                (incident.unreported, incident.reported_at) = (0, Some(now));
            }
        }
        self.incidents.retain(|incident| incident.unreported > 0 || !incident.is_over);
        due
    }

    pub(super) fn concerns(&self, now: Duration, survey: &Survey) -> Vec<Concern> {
        let is_ours = |incident: &&Incident| {
            incident.pci_address.as_ref().is_none_or(|address| !survey.withheld.contains(address))
        };
        let concerns = self.incidents.iter().filter(is_ours).filter_map(|incident| {
            let gpu = incident.gpu_among(&survey.node.readings);
            let is_later = survey.taken_at >= incident.last_at + READINGS_LAG;
            let (health, action, sequel) = incident.standing(now, gpu.filter(|_| is_later))?;
            let concern = Concern {
                code: format!("{}-{}", incident.kind, incident.code),
                gpu: gpu.map(|gpu| gpu.uuid.clone()).or_else(|| incident.uuid.clone()),
                health,
                class: incident.meaning().class,
                message: format!("{}: {}{sequel}", incident.title(), incident.meaning().meaning),
                action,
            };
            Some((incident.meaning().follows_others, concern))
        });
        // Causes come before their consequences.
        let (consequences, causes): (Vec<_>, Vec<_>) = concerns.partition(|(follows, _)| *follows);
        causes.into_iter().chain(consequences).map(|(_, concern)| concern).collect()
    }

    fn count(&mut self, at: Duration, event: LoggedEvent) {
        let address = event.pci.map(|pci| pci.to_string());
        if self.is_echo(at, &event, address.as_ref()) {
            return;
        }
        let meaning = event.meaning();
        if (event.kind, event.code) == (EventKind::Xid, RECOVERY_CHANGED) {
            self.change_recovery(&address, meaning);
        }
        let same = self.incidents.iter_mut().find(|it| {
            (it.kind, it.code, &it.pci_address, it.is_over)
                == (event.kind, event.code, &address, false)
                && it.meaning() == meaning
        });
        if let Some(incident) = same {
            if incident.unreported == 0 {
                event.text.clone_into(&mut incident.text);
            }
            (incident.last_at, incident.unreported) = (at, incident.unreported.saturating_add(1));
            return;
        }
        self.incidents.push(Incident {
            kind: event.kind,
            code: event.code,
            uuid: address.as_ref().and_then(|address| self.uuids.get(address)).cloned(),
            pci_address: address,
            driver: self.driver.clone(),
            text: event.text.into(),
            first_at: at,
            last_at: at,
            unreported: 1,
            reported_at: None,
            is_over: false,
        });
    }

    /// The driver takes back a request for a reset once that is done, which cures what it was asked
    /// for. It says nothing about earlier faults, and neither does the end of a milder request.
    fn change_recovery(&mut self, address: &Option<String>, wanted: &Xid) {
        let is_open = |it: &Incident| !it.is_over && it.pci_address == *address;
        let is_superseded = |it: &Incident| it.code == RECOVERY_CHANGED && it.meaning() != wanted;
        let needs_reset = |it: &Incident| it.meaning().action == Action::Reset;
        let reset_asked_at = (self.incidents.iter())
            .find(|it| is_open(it) && is_superseded(it) && needs_reset(it))
            .map(|request| request.first_at)
            .filter(|_| wanted.action == Action::None);
        let is_cured = |it: &Incident| {
            needs_reset(it) && reset_asked_at.is_some_and(|at| it.last_at + FLOOD_WINDOW >= at)
        };
        self.end(|it| is_open(it) && (is_superseded(it) || is_cured(it)));
    }

    /// Whether the line only says more about an event that has been counted.
    fn is_echo(&self, at: Duration, event: &LoggedEvent, address: Option<&String>) -> bool {
        (event.is_detail() || (event.kind, event.code) == (EventKind::Xid, FELL_OFF_BUS))
            && self.incidents.iter().any(|it| {
                (it.kind, it.code, it.is_over) == (event.kind, event.code, false)
                    && (address.is_none() || address == it.pci_address.as_ref())
                    && at.saturating_sub(it.last_at) < FLOOD_WINDOW
            })
    }

    fn end(&mut self, is_over: impl Fn(&Incident) -> bool) {
        self.incidents.iter_mut().for_each(|it| it.is_over = it.is_over || is_over(it));
    }
}

impl Incident {
    pub(super) fn meaning(&self) -> &'static Xid {
        xid_as_logged(self.kind, self.code, &self.text)
    }

    /// Whether it is due for the first time.
    pub(super) fn is_new(&self) -> bool {
        self.reported_at.is_none()
    }

    /// What the driver logged, without the kernel's prefixes.
    pub(super) fn message(&self) -> String {
        format!("{}: {}", self.title(), self.text)
    }

    pub(super) fn gpu_among<'a>(&self, gpus: &'a [Readings]) -> Option<&'a Readings> {
        gpus.iter().find(|gpu| gpu.pci_address.is_some() && gpu.pci_address == self.pci_address)
    }

    fn title(&self) -> String {
        let place = self.pci_address.as_ref().map(|address| format!(" at {address}"));
        format!("{} {}{}", self.kind.title(), self.code, place.unwrap_or_default())
    }

    /// What it makes of the device now, with a sentence to add. `gpu` holds later readings.
    fn standing(
        &self,
        now: Duration,
        gpu: Option<&Readings>,
    ) -> Option<(Health, Action, &'static str)> {
        let (&Xid { health, action, class, .. }, age) =
            (self.meaning(), now.saturating_sub(self.last_at));
        if self.is_over || class == Class::AppBug || action == Action::None {
            return None;
        }
        if health != Health::Faulty {
            let is_answered = gpu.is_some_and(|gpu| gpu.recovery == Some(Recovery::NotNeeded));
            if self.code == RECOVERY_CHANGED && is_answered {
                return None;
            }
            let life = if health == Health::Healthy { REMARK_LIFE } else { DEGRADED_LIFE };
            return (age < life).then_some((health, action, ""));
        }
        // A reset leaves no line in the log, so it must be told from the GPU's present state.
        let Some(gpu) = gpu.filter(|_| action != Action::Replace) else {
            return Some((health, action, ""));
        };
        if COUNTED_BY_ECC.contains(&self.code) && gpu.ecc.uncorrected == Some(0) {
            return None;
        }
        // One that was off the bus, or whose firmware was dead, could not have answered.
        let answer_is_proof = self.code == FELL_OFF_BUS || class == Class::DriverFault;
        match gpu.recovery {
            Some(Recovery::NotNeeded) => {}
            None if answer_is_proof => {}
            None => {
                return Some((health, action, " Reloading the driver, or a reboot, clears this."));
            }
            Some(_) => return Some((health, action, "")),
        }
        (age < DEGRADED_LIFE).then_some((
            Health::Degraded,
            Action::Investigate,
            " It has since recovered.",
        ))
    }
}

#[cfg(test)]
mod tests;
