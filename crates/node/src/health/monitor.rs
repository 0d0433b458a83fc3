//! Follows a node's health over time. Between probes it has no child, holds no GPU and has read
//! only a few small files, so it never stands in the way of a driver upgrade.

use std::{
    fs, mem,
    path::PathBuf,
    time::{Duration, Instant, SystemTime},
};

use gpuvitals_model::{
    Class, Versions, component,
    health::{Action, Concern, Health, HealthReport},
};

use super::{
    checkpoint::{Checkpoint, Event},
    debounce::{Debounce, is_same},
    known_gpus::lasting,
    log::KernelLog,
    log_unreadable,
    recurrence::files::StateFolder,
    remark, rules,
};
use crate::{
    child::{self, Role},
    host::Host,
    inventory::{Node, Survey},
};

/// In probe intervals: how seldom GPUs are probed when each probe must wake them.
const COLD_PROBE_INTERVALS: u32 = 30;
/// In probe intervals: how long something that comes and goes is kept in the report.
const LINGER_INTERVALS: u32 = 10;

/// What one poll found. Store all of it in one transaction, and each event counts exactly once.
#[derive(Debug, Default)]
pub struct Update {
    /// Present after the first probe, and whenever it has changed.
    pub report: Option<HealthReport>,
    pub events: Vec<Event>,
    /// A node-wide component now runs in another version, so the tests should run again.
    pub upgraded: bool,
    /// Present when it has changed in a way that is worth a write.
    pub checkpoint: Option<Checkpoint>,
}

/// Changes when a probe is worth taking early, and costs no more than a few `stat` calls.
#[derive(Debug, Default, PartialEq)]
struct Fingerprint {
    loaded: Versions,
    bound_to_driver: Vec<String>,
    libraries_installed_at: Option<SystemTime>,
}

#[derive(Debug)]
pub struct Monitor {
    host: Host,
    interval: Duration,
    is_paused: bool,
    checkpoint: Checkpoint,
    log: KernelLog,
    overrun_at: Option<Instant>,
    fingerprint: Fingerprint,
    survey: Survey,
    probed_at: Option<Instant>,
    is_probe_wanted: bool,
    debounce: Debounce,
    reported: Option<HealthReport>,
    state_folder: Option<StateFolder>,
}

impl Monitor {
    /// `interval` is the usual time between probes through NVML, and scales the other delays.
    pub fn new(host: Host, interval: Duration, checkpoint: Checkpoint) -> Self {
        Self {
            host,
            interval,
            is_paused: false,
            checkpoint,
            log: KernelLog::default(),
            overrun_at: None,
            fingerprint: Fingerprint::default(),
            survey: Survey::default(),
            probed_at: None,
            is_probe_wanted: true,
            debounce: Debounce::new(interval / 2, interval * LINGER_INTERVALS),
            reported: None,
            state_folder: None,
        }
    }

    /// Has it tell `check` there which Xids recur, and look there for word of repairs.
    pub fn with_state_dir(self, folder: PathBuf) -> Self {
        Self { state_folder: Some(StateFolder::at(folder)), ..self }
    }

    /// Call it every few seconds. It reads the kernel log, and probes if that is due or something
    /// has changed. A probe of a hung driver blocks for [`Host::nvml_timeout`].
    pub fn poll(&mut self, now: Instant) -> Update {
        let before = self.checkpoint.clone();
        let mut events = self.checkpoint.enter_boot(self.host.boot_id(), self.host.uptime());
        self.is_probe_wanted |= self.checkpoint.cursor.boot_id != before.cursor.boot_id;

        let Checkpoint { cursor, faults, .. } = &mut self.checkpoint;
        let reading = self.log.read(&self.host, cursor, |at, line| faults.note(at, line));
        let uptime = reading.as_ref().map_or_else(|_| self.host.uptime(), |it| it.uptime);
        if let Ok(reading) = &reading {
            cursor.clone_from(&reading.cursor);
            self.overrun_at = (reading.lost > 0).then_some(now).or(self.overrun_at);
        }
        let due = faults.take_due(uptime);
        self.is_probe_wanted |= due.iter().any(|it| it.meaning().health != Health::Healthy);

        if !self.is_paused && self.is_probe_due(now) {
            self.probe(now);
        }
        let believed = self.debounce.report();
        let (has_seen, mut report) = (believed.is_some(), believed.unwrap_or_default());
        let upgraded = self.checkpoint.adopt(&report.versions, &self.survey.node);
        for incident in &due {
            let age = uptime.saturating_sub(incident.last_at);
            let event = self.checkpoint.event(incident, age, &self.survey.node.readings);
            self.checkpoint.recurrence.note(incident, &event.event);
            events.push(event);
        }
        report.gpus = self.checkpoint.known_gpus.describe(&self.survey);
        let recurring = self.recurring_faults(uptime, &report);
        report.concerns.extend(recurring);
        report.concerns.extend(self.checkpoint.faults.concerns(uptime, &self.survey));
        report
            .concerns
            .extend(reading.err().and_then(|error| log_unreadable(&error, &self.survey)));
        report.concerns.extend(self.own_concerns(now));

        let checkpoint =
            self.checkpoint.is_worth_storing_over(before).then(|| self.checkpoint.clone());
        // Paused or in doubt from its start, it has seen nothing that could clear the last report.
        let report = has_seen.then(|| self.if_changed(report)).flatten();
        Update { report, events, upgraded, checkpoint }
    }

    /// As of the last probe: its readings, devices and versions.
    pub fn node(&self) -> &Node {
        &self.survey.node
    }

    pub fn probed_at(&self) -> Option<Instant> {
        self.probed_at
    }

    /// Whether every GPU is in persistence mode; none when no GPU says.
    pub fn persistence_mode(&self) -> Option<bool> {
        self.node().readings.iter().filter_map(|gpu| gpu.persistence_mode).min()
    }

    /// While paused it starts no child, and only reads the kernel log.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_probe_wanted |= self.is_paused && !is_paused;
        self.is_paused = is_paused;
    }

    /// Has a fault settle even if the first probe shows it: the driver may still be loading.
    pub fn distrust_first_probe(&mut self) {
        self.debounce.distrusts_first_probe = true;
    }

    /// Has the next poll probe, as is wise after a test has failed.
    pub fn probe_soon(&mut self) {
        self.is_probe_wanted = true;
    }

    fn is_probe_due(&mut self, now: Instant) -> bool {
        let fingerprint = Fingerprint::of(&self.host);
        let has_changed = mem::replace(&mut self.fingerprint, fingerprint) != self.fingerprint;
        let node = self.node();
        let is_awake = node.devices.iter().all(|device| device.busy().is_some());
        let mut reported = self.reported.iter().flat_map(|report| &report.concerns);
        let is_well = node.concerns.iter().all(|concern| concern.health == Health::Healthy)
            && reported.all(|concern| concern.health != Health::Faulty);
        let wait = if self.debounce.is_in_doubt() {
            self.debounce.settle
        } else if self.persistence_mode() == Some(false) && !is_awake && is_well {
            self.interval * COLD_PROBE_INTERVALS
        } else {
            self.interval
        };
        has_changed
            || self.is_probe_wanted
            || self.probed_at.is_none_or(|at| now.duration_since(at) >= wait)
    }

    fn probe(&mut self, now: Instant) {
        let mut survey = super::survey(&self.host);
        let vanished = self.checkpoint.known_gpus.call(&survey);
        self.checkpoint.name_firmware(&mut survey);
        self.checkpoint.recurrence.see(&survey.node.readings, survey.taken_at);
        let Node { concerns, readings, .. } = &mut survey.node;
        concerns.extend(vanished);
        let between = self.probed_at.map_or(Duration::ZERO, |at| now.duration_since(at));
        concerns.extend(readings.iter().filter_map(|gpu| {
            let before = self.node().readings.iter().find(|old| old.uuid == gpu.uuid)?;
            rules::of_change(before, gpu, between)
        }));
        self.debounce.observe(now, &survey.node);
        (self.survey, self.probed_at, self.is_probe_wanted) = (survey, Some(now), false);
    }

    fn recurring_faults(&mut self, uptime: Duration, report: &HealthReport) -> Vec<Concern> {
        let recurrence = &mut self.checkpoint.recurrence;
        recurrence.advance(uptime, report.versions.get(component::DRIVER));
        self.state_folder.iter_mut().for_each(|folder| folder.exchange(recurrence));
        let mut faults = recurrence.faults();
        faults.retain(|fault| report.gpus.iter().any(|gpu| gpu.uuid == fault.gpu));
        faults.iter().map(|fault| fault.concern()).collect()
    }

    /// What is amiss with the watching itself.
    fn own_concerns(&self, now: Instant) -> Vec<Concern> {
        let had_overrun = (self.overrun_at)
            .is_some_and(|at| now.duration_since(at) < self.interval * LINGER_INTERVALS);
        let remarks = [
            (
                had_overrun,
                "kernel-log-overrun",
                "the kernel overwrote log records before they were read, so Xids may have been missed",
            ),
            (
                self.is_paused,
                Concern::PROBES_PAUSED,
                "probes are paused, so this is the health as last seen",
            ),
            (
                self.persistence_mode() == Some(false),
                "persistence-mode-off",
                "persistence mode is off, so idle GPUs are probed rarely: each probe must start them anew",
            ),
        ];
        let remarks = remarks.into_iter().filter(|(applies, ..)| *applies);
        // A stuck survey shows as a hung NVML.
        let stuck = child::stuck().into_iter().filter(|child| {
            child.role != Role::Survey && child.since_killed >= self.host.nvml_timeout
        });
        let stuck = stuck.map(|child| Concern {
            code: "process-stuck".into(),
            gpu: (self.node().devices.iter().find(|device| child.gpus.contains(&device.selector)))
                .map(|device| device.physical_uuid().into()),
            health: Health::Faulty,
            class: Class::Hang,
            message: child.to_string(),
            action: Action::Reboot,
        });
        stuck.chain(remarks.map(|(_, code, message)| remark(code, message.into()))).collect()
    }

    fn if_changed(&mut self, report: HealthReport) -> Option<HealthReport> {
        let is_known = self.reported.as_ref().is_some_and(|old| {
            old.versions == report.versions
                && (self.debounce.is_in_doubt()
                    || old.gpus.iter().map(lasting).eq(report.gpus.iter().map(lasting)))
                && old.concerns.len() == report.concerns.len()
                && old.concerns.iter().zip(&report.concerns).all(|(old, new)| is_same(old, new))
        });
        (!is_known).then(|| self.reported.insert(report).clone())
    }
}

impl Fingerprint {
    fn of(host: &Host) -> Self {
        let cache = fs::metadata(host.path("/etc/ld.so.cache"));
        Self {
            loaded: host.loaded_versions(),
            bound_to_driver: host.list("/sys/bus/pci/drivers/nvidia"),
            libraries_installed_at: cache.and_then(|cache| cache.modified()).ok(),
        }
    }
}
