//! What readings say of a GPU's health. Every rule is a pure function of the present state, so a
//! concern is gone as soon as its cause is, and a reading that is absent raises none.

mod fabric;

use std::time::Duration;

use gpuvitals_model::{
    Class,
    health::{
        Action, Concern,
        Health::{self, Degraded, Faulty, Healthy},
    },
    readings::{Readings, Recovery, Throttle},
};

pub(super) use self::fabric::of_fabric_manager;
use crate::inventory::Survey;

/// The driver can retire little more than this.
const MANY_RETIRED_PAGES: u64 = 60;
/// A sound link replays a packet now and then.
const REPLAYS_PER_MINUTE: f64 = 60.0;

const TOO_HOT: &str = "too-hot";
const POWER_BRAKE: &str = "power-brake";
const PCIE_NARROW: &str = "pcie-narrow";
const PCIE_SLOW: &str = "pcie-slow";
const PCIE_REPLAYS: &str = "pcie-replays";

/// Whether the concern comes and goes with the load, while its cause stays.
pub(super) fn follows_load(concern: &Concern) -> bool {
    [TOO_HOT, POWER_BRAKE, PCIE_NARROW, PCIE_SLOW, PCIE_REPLAYS].contains(&&*concern.code)
}

pub(crate) fn of_gpus(survey: &Survey) -> Vec<Concern> {
    let gpus = &survey.node.readings;
    let of_gpu = |gpu: &Readings| {
        let siblings: Vec<_> = gpus.iter().filter(|other| other.model == gpu.model).collect();
        [
            recovery(gpu),
            row_remap(gpu),
            retired_pages(gpu),
            repairs(gpu),
            uncorrected_errors(gpu),
            worn_sram(gpu),
            heat(gpu),
            power_brake(gpu),
            pcie_width(gpu, &siblings),
            pcie_speed(gpu, &siblings),
            fabric::nvlinks(gpu, &siblings, survey),
            fabric::membership(gpu),
        ]
    };
    gpus.iter().flat_map(of_gpu).flatten().collect()
}

/// The count of replays means nothing, but its rate does.
pub(super) fn of_change(before: &Readings, now: &Readings, between: Duration) -> Option<Concern> {
    let replays = now.pcie.replays?.checked_sub(before.pcie.replays?)?;
    let rate = f64::from(replays) / (between.as_secs_f64() / 60.0).max(1.0);
    let what = format!("replays {rate:.0} PCIe packets a minute; reseat it and check its riser");
    (rate > REPLAYS_PER_MINUTE)
        .then(|| about(now, PCIE_REPLAYS, Degraded, Action::Investigate, &what))
}

fn about(gpu: &Readings, code: &str, health: Health, action: Action, what: &str) -> Concern {
    let (message, class) = (format!("GPU {} {what}", gpu.index), Class::HardwareFault);
    Concern { code: code.into(), gpu: Some(gpu.uuid.clone()), health, class, message, action }
}

fn recovery(gpu: &Readings) -> Option<Concern> {
    let (health, action, what) = match gpu.recovery? {
        Recovery::NotNeeded => return None,
        Recovery::Reset => (Faulty, Action::Reset, "a reset"),
        Recovery::Reboot => (Faulty, Action::Reboot, "the node rebooted"),
        Recovery::BusReset => (Faulty, Action::Reset, "a reset of its PCIe bus"),
        Recovery::SystemReboot => (Faulty, Action::Reboot, "the whole machine rebooted"),
        Recovery::RecoverImexDomain => (Degraded, Action::Investigate, "its IMEX domain recovered"),
        Recovery::Unknown => (Degraded, Action::Investigate, "a recovery that nvidia-smi -q names"),
        Recovery::DrainAndReset => (Faulty, Action::Reset, "a reset once its jobs have finished"),
        Recovery::DrainPeerTraffic => {
            (Degraded, Action::RestartJob, "all GPU-to-GPU traffic stopped")
        }
    };
    let concern =
        about(gpu, "recovery-pending", health, action, &format!("needs {what}, says the driver"));
    Some(Concern { class: Class::DriverFault, ..concern })
}

fn row_remap(gpu: &Readings) -> Option<Concern> {
    let remap = gpu.row_remap.as_ref()?;
    if remap.failed {
        let what = "has bad memory that could not be replaced by a spare row";
        return Some(about(gpu, "row-remap-failed", Faulty, Action::Replace, what));
    }
    let what = "has a bad row of memory, which a reset will replace";
    remap.pending.then(|| about(gpu, "row-remap-pending", Degraded, Action::Reset, what))
}

fn retired_pages(gpu: &Readings) -> Option<Concern> {
    let pages = gpu.retired_pages.as_ref()?;
    if pages.pending {
        let what = "has a bad page of memory, which stays in use until a reset";
        return Some(about(gpu, "page-retirement-pending", Degraded, Action::Reset, what));
    }
    let what = format!("has retired {} pages of memory, and can retire few more", pages.count);
    (pages.count >= MANY_RETIRED_PAGES)
        .then(|| about(gpu, "many-retired-pages", Healthy, Action::Investigate, &what))
}

fn repairs(gpu: &Readings) -> Option<Concern> {
    let repairs = &gpu.repairs;
    if repairs.unrepairable_memory == Some(true) {
        let what = "has bad memory that cannot be repaired";
        return Some(about(gpu, "memory-unrepairable", Faulty, Action::Replace, what));
    }
    let parts = [(repairs.channel_pending, "memory channel"), (repairs.tpc_pending, "pair of SMs")];
    let (_, part) = parts.into_iter().find(|(is_pending, _)| *is_pending == Some(true))?;
    let what = format!("has a bad {part}, which a reset will replace");
    Some(about(gpu, "repair-pending", Degraded, Action::Reset, &what))
}

fn uncorrected_errors(gpu: &Readings) -> Option<Concern> {
    let errors = gpu.ecc.uncorrected.filter(|&errors| errors > 0)?;
    // GPUs that remap rows also fence off the bad page at once. Older ones go on using it.
    let health = if gpu.row_remap.is_some() { Degraded } else { Faulty };
    let what = format!("has had uncorrectable memory errors since its last reset ({errors})");
    Some(about(gpu, "ecc-uncorrected", health, Action::Reset, &what))
}

fn worn_sram(gpu: &Readings) -> Option<Concern> {
    let what = "is past NVIDIA's limit for uncorrectable SRAM errors";
    (gpu.ecc.sram_threshold_exceeded?)
        .then(|| about(gpu, "sram-worn-out", Faulty, Action::Replace, what))
}

fn heat(gpu: &Readings) -> Option<Concern> {
    let has = |throttle| gpu.throttles.contains(&throttle);
    let is_hot = has(Throttle::HardwareThermal)
        || has(Throttle::SoftwareThermal) && !has(Throttle::Idle)
        || (gpu.temperature_c.zip(gpu.slowdown_temperature_c))
            .is_some_and(|(now, limit)| limit > 0 && now >= limit);
    let degrees = gpu.temperature_c.map(|degrees| format!(" at {degrees} °C")).unwrap_or_default();
    let what = format!("is slowed by heat{degrees}; check its cooling");
    is_hot.then(|| about(gpu, TOO_HOT, Degraded, Action::Investigate, &what))
}

fn power_brake(gpu: &Readings) -> Option<Concern> {
    let what = "is slowed by the power brake; check the power supplies";
    (gpu.throttles.contains(&Throttle::PowerBrake))
        .then(|| about(gpu, POWER_BRAKE, Degraded, Action::Investigate, what))
}

fn is_working(gpu: &Readings) -> bool {
    gpu.utilization_pct.is_some_and(|percent| percent >= 50)
}

fn pcie_width(gpu: &Readings, siblings: &[&Readings]) -> Option<Concern> {
    let link = Some(&gpu.pcie).filter(|_| !gpu.has_c2c)?;
    // Without the slot's own width, a card in a narrow slot would pass for a damaged one. A guest
    // cannot see the real slot, so there it is taken to be as wide as most siblings' links.
    let widths = || siblings.iter().filter_map(|other| other.pcie.width);
    let is_usual = |width: &u32| 2 * widths().filter(|it| it >= width).count() > siblings.len();
    let slot = if gpu.is_in_guest { widths().filter(is_usual).max() } else { link.slot_width };
    let (width, possible) = (link.width?, link.max_width?.min(slot?));
    let saves_power = !is_working(gpu) && link.generation != link.max_generation;
    let what = format!("has a PCIe link of x{width} where x{possible} is possible; reseat it");
    (width > 0 && width < possible && !saves_power)
        .then(|| about(gpu, PCIE_NARROW, Degraded, Action::Investigate, &what))
}

/// Firmware can cap a whole machine's speed, so only a sibling shows what is possible.
fn pcie_speed(gpu: &Readings, siblings: &[&Readings]) -> Option<Concern> {
    let now = gpu.pcie.generation.filter(|_| !gpu.has_c2c)?;
    let best = siblings.iter().filter_map(|other| other.pcie.generation).max()?;
    let possible = best.min(gpu.pcie.max_generation?);
    let what = format!("runs PCIe generation {now} under load where {possible} is possible");
    (now < possible && is_working(gpu))
        .then(|| about(gpu, PCIE_SLOW, Degraded, Action::Investigate, &what))
}

#[cfg(test)]
mod tests;
