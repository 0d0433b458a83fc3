//! What a monitor remembers across restarts and reboots.

use std::{mem, time::Duration};

use gpuvitals_model::{GpuEvent, Versions, component, health::Health, readings::Readings};
use serde::{Deserialize, Serialize};

use super::{
    faults::{Faults, Incident},
    known_gpus::KnownGpus,
    log::Cursor,
    recurrence::Recurrence,
};
use crate::inventory::{Node, Survey, firmware};

/// A stored cursor that lags by more records than the log holds would look like an overrun.
const RECORDS_PER_WRITE: u64 = 256;

/// Keep it as JSON: fields may be added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    pub(super) cursor: Cursor,
    #[serde(rename = "ledger")]
    pub(super) faults: Faults,
    #[serde(rename = "roster")]
    pub(super) known_gpus: KnownGpus,
    pub(super) recurrence: Recurrence,
    /// The last known version of each node-wide component.
    versions: Versions,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    /// How long ago it was logged.
    pub age: Duration,
    pub event: GpuEvent,
}

impl Checkpoint {
    /// After a reboot, gives the repeats that were being held back when the node went down.
    pub(super) fn enter_boot(&mut self, boot_id: Option<String>, uptime: Duration) -> Vec<Event> {
        if boot_id == self.cursor.boot_id {
            return Vec::new();
        }
        let held = mem::take(&mut self.faults).take_due(Duration::MAX);
        let events = held.iter().map(|incident| self.event(incident, uptime, &[])).collect();
        self.cursor = Cursor { boot_id, sequence: 0 };
        self.known_gpus.reboot();
        self.recurrence.reboot();
        events
    }

    /// Losing a GPU flashes nothing, so while one is missing its firmware stays among the node's.
    pub(super) fn name_firmware(&self, survey: &mut Survey) {
        let is_whole = self.known_gpus.silent(survey).next().is_none()
            && survey.node.obstacles().all(|concern| concern.health == Health::Healthy);
        let Node { readings, versions, .. } = &mut survey.node;
        for (name, seen) in firmware(readings, versions.get(component::DRIVER)) {
            let covers =
                |known: &&String| seen.split('+').all(|it| known.split('+').any(|had| had == it));
            if is_whole {
                versions.insert(name, seen);
            } else if let Some(known) = self.versions.get(&name).filter(covers) {
                versions.insert(name, known.clone());
            }
        }
    }

    /// Says whether these versions are an upgrade. One that is unknown for now has not changed.
    pub(super) fn adopt(&mut self, versions: &Versions, node: &Node) -> bool {
        // With GPUs out of reach, the firmware that is named is only that of the rest.
        let is_whole = node.obstacles().all(|concern| concern.health == Health::Healthy);
        let is_firmware = |name: &str| [component::VBIOS, component::GSP].contains(&name);
        let known = &mut self.versions;
        let mut upgraded = false;
        if is_whole && versions.contains_key(component::VBIOS) {
            // It is named only while it differs from the driver, so its absence is a version too.
            upgraded = known.remove(component::GSP).as_ref() != versions.get(component::GSP)
                && known.contains_key(component::VBIOS);
        }
        for (name, version) in versions.iter().filter(|(name, _)| is_whole || !is_firmware(name)) {
            upgraded |=
                known.insert(name.clone(), version.clone()).is_some_and(|old| old != *version);
        }
        upgraded
    }

    /// A GPU that no longer answers is named from memory, or from the log itself.
    pub(super) fn event(&self, incident: &Incident, age: Duration, gpus: &[Readings]) -> Event {
        let answering = incident.gpu_among(gpus).map(|gpu| (&gpu.uuid, &gpu.model));
        let member = incident.pci_address.as_ref().and_then(|address| self.known_gpus.at(address));
        let (uuid, model) = answering.or(member.map(|it| (&it.uuid, &it.model))).unzip();
        let mut versions = self.versions.clone();
        versions.extend(incident.driver.clone().map(|driver| (component::DRIVER.into(), driver)));
        let event = GpuEvent {
            kind: incident.kind,
            code: incident.code,
            count: incident.unreported,
            gpu: uuid.or(incident.uuid.as_ref()).cloned(),
            gpu_model: model.cloned(),
            message: incident.message(),
            versions,
        };
        Event { age, event }
    }

    /// Records that changed nothing do no harm when they are read again.
    pub(super) fn is_worth_storing_over(&self, mut old: Self) -> bool {
        if old.cursor.sequence / RECORDS_PER_WRITE == self.cursor.sequence / RECORDS_PER_WRITE {
            old.cursor.sequence = self.cursor.sequence;
        }
        old != *self
    }
}
