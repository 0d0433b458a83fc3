//! Serious Xids that reboots and resets did not cure, remembered by GPU across boots.
//!
//! Times are the node's uptime added up over its boots, so neither a wrong clock nor days with the
//! power off can clear a GPU.

pub(super) mod files;

use std::{collections::BTreeSet, time::Duration};

use gpuvitals_model::{
    Class, EventKind, GpuEvent, component,
    health::{Action, Concern, Health},
    readings::{Readings, Recovery},
};
use serde::{Deserialize, Serialize};

use super::faults::Incident;

const HOUR: u64 = 3600;
/// The first time, and once more after each of two reboots or resets.
const EPISODES: usize = 3;
/// How close together those must be.
const WITHIN: Duration = Duration::from_secs(5 * 24 * HOUR);
/// A GPU that has gone this long without the Xid is cleared.
const KEPT: Duration = Duration::from_secs(30 * 24 * HOUR);
/// Events on several devices that are this close have one cause.
const TOGETHER: Duration = Duration::from_secs(60);
/// Bounds the checkpoint of a node that is reset in a loop.
const MOST_EPISODES: usize = 256;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Recurrence {
    /// When this boot began.
    booted_at: Duration,
    /// Moved on by whole hours and by episodes, since each change is a write.
    now: Duration,
    episodes: Vec<Episode>,
    /// The GPUs whose readings show something that only a reset takes back.
    awaiting_reset: BTreeSet<String>,
    relapses: Vec<Relapse>,
}

/// One serious event and its repeats, up to the next reboot or reset.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Episode {
    /// None for a switch.
    gpu: Option<String>,
    code: u32,
    at: Duration,
    /// The driver's version, for an Xid that is more often the driver's fault than the GPU's.
    blamed_driver: Option<String>,
    /// Another device failed first or in the same way, so this GPU may be sound.
    is_shared: bool,
    /// When the GPU was seen to have been reset.
    reset_at: Option<Duration>,
}

/// An Xid that has come back often enough.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Relapse {
    #[serde(flatten)]
    fault: RecurringXid,
    last_at: Duration,
    blamed_driver: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct RecurringXid {
    pub(super) gpu: String,
    xid: u32,
}

impl Recurrence {
    pub(super) fn reboot(&mut self) {
        // However short the boot was, its events are not together with those of the next.
        self.now += 2 * TOGETHER;
        self.booted_at = self.now;
        self.awaiting_reset.clear();
    }

    /// Takes an incident that is due, and the event that was made of it.
    pub(super) fn note(&mut self, incident: &Incident, event: &GpuEvent) {
        let meaning = incident.meaning();
        let gpu = event.gpu.clone().filter(|_| event.kind == EventKind::Xid);
        if meaning.health != Health::Faulty || meaning.follows_others {
            return;
        }
        let (code, last_at) = (event.code, self.booted_at + incident.last_at);
        let is_same = |old: &&Episode| (&old.gpu, old.code) == (&gpu, code);
        let was_reset = |old: &Episode| old.reset_at.is_some_and(|reset| reset < last_at);
        // A reboot, a reload of the driver or a reset that was logged starts a new incident.
        let at = if incident.is_new() {
            self.booted_at + incident.first_at
        } else if self.episodes.iter().rfind(is_same).is_some_and(was_reset) {
            last_at
        } else {
            return;
        };
        self.now = self.now.max(last_at);

        let mut is_shared = false;
        let is_near = |other: &&mut Episode| other.at.abs_diff(at) <= TOGETHER;
        for other in self.episodes.iter_mut().filter(is_near).filter(|other| other.gpu != gpu) {
            other.is_shared |= other.code == code;
            is_shared |= other.code == code || other.at <= at;
        }
        let driver = event.versions.get(component::DRIVER);
        let blamed_driver = driver.filter(|_| meaning.class == Class::DriverFault).cloned();
        self.episodes.push(Episode { gpu, code, at, blamed_driver, is_shared, reset_at: None });
        self.episodes.drain(..self.episodes.len().saturating_sub(MOST_EPISODES));
    }

    /// A reset may leave no line in the log, and then only the readings show it.
    pub(super) fn see(&mut self, gpus: &[Readings], uptime: Duration) {
        for gpu in gpus {
            let signs = [
                gpu.recovery.map(Recovery::is_reset_or_reboot),
                gpu.ecc.uncorrected.map(|errors| errors > 0),
            ];
            // A GPU that stops telling has not been reset.
            let is_clear = gpu.temperature_c.is_some() && signs.contains(&Some(false));
            if signs.contains(&Some(true)) {
                self.awaiting_reset.insert(gpu.uuid.clone());
            } else if is_clear && self.awaiting_reset.remove(&gpu.uuid) {
                let own = self.episodes.iter_mut().filter(|it| it.gpu.as_ref() == Some(&gpu.uuid));
                own.for_each(|it| it.reset_at = it.reset_at.or(Some(self.booted_at + uptime)));
            }
        }
    }

    /// Finds the Xids that have come back, and forgets what no longer counts.
    pub(super) fn advance(&mut self, uptime: Duration, driver: Option<&String>) {
        let now = self.booted_at + uptime;
        if !self.episodes.is_empty() || !self.relapses.is_empty() {
            let whole_hours = Duration::from_secs(uptime.as_secs() / HOUR * HOUR);
            self.now = self.now.max(self.booted_at + whole_hours);
        }
        let is_current = |blamed: &Option<String>| {
            blamed.as_ref().zip(driver).is_none_or(|(blamed, driver)| blamed == driver)
        };
        self.episodes.retain(|it| is_current(&it.blamed_driver));
        // Recent ones wait, in case other GPUs are about to log the same.
        let is_settled = |it: &Episode| it.at + TOGETHER <= now;
        for episode in self.episodes.iter().filter(|it| !it.is_shared && is_settled(it)) {
            let Some(gpu) = episode.gpu.clone() else { continue };
            let fault = RecurringXid { gpu, xid: episode.code };
            let alike = self.episodes.iter().filter(|other| {
                (&other.gpu, other.code, other.is_shared) == (&episode.gpu, episode.code, false)
                    && episode.at.checked_sub(other.at).is_some_and(|gap| gap <= WITHIN)
            });
            match self.relapses.iter_mut().find(|old| old.fault == fault) {
                Some(old) => old.last_at = old.last_at.max(episode.at),
                None if alike.count() >= EPISODES => self.relapses.push(Relapse {
                    fault,
                    last_at: episode.at,
                    blamed_driver: episode.blamed_driver.clone(),
                }),
                None => {}
            }
        }
        self.episodes.retain(|it| now <= it.at + WITHIN + Duration::from_secs(HOUR));
        self.relapses.retain(|it| now <= it.last_at + KEPT && is_current(&it.blamed_driver));
    }

    /// Says whether anything was held against the GPU.
    pub(super) fn forget(&mut self, gpu: &str) -> bool {
        let before = self.episodes.len() + self.relapses.len();
        self.episodes.retain(|episode| episode.gpu.as_deref() != Some(gpu));
        self.relapses.retain(|relapse| relapse.fault.gpu != gpu);
        self.episodes.len() + self.relapses.len() < before
    }

    /// Also of GPUs that have left the node, in case they are put back.
    pub(super) fn faults(&self) -> Vec<RecurringXid> {
        self.relapses.iter().map(|relapse| relapse.fault.clone()).collect()
    }
}

impl RecurringXid {
    pub(super) fn concern(&self) -> Concern {
        let Self { gpu, xid } = self;
        Concern {
            code: format!("xid-{xid}-recurs"),
            gpu: Some(gpu.clone()),
            health: Health::Faulty,
            class: Class::HardwareFault,
            message: format!(
                "Xid {xid} came back on {gpu} after two reboots or resets; replace the GPU. After \
                 any other repair, create the file {} in the agent's state folder",
                files::repaired(gpu)
            ),
            action: Action::Replace,
        }
    }
}
