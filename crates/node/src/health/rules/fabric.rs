//! The rules for NVLinks, the NVSwitch fabric and its Fabric Manager.

use std::time::Duration;

use gpuvitals_model::{
    Class,
    health::{
        Action, Concern,
        Health::{Degraded, Faulty, Healthy},
    },
    readings::{FabricFlag, FabricHealth, FabricState, FabricSummary, Readings},
};

use super::about;
use crate::inventory::{FabricManager, Survey, Switches};

/// How long after a boot Fabric Manager may still be bringing the links up.
const LINK_TRAINING: Duration = Duration::from_secs(600);

/// Links are often left unwired, so only a sibling shows how many should be up. Where there are
/// switches, at least one should.
pub(super) fn nvlinks(gpu: &Readings, siblings: &[&Readings], survey: &Survey) -> Option<Concern> {
    let best = siblings.iter().filter_map(|other| Some(other.nvlinks?.up)).max()?;
    // A driver may decline to describe links that are down, but a GPU on a fabric has them.
    let up =
        gpu.nvlinks.map(|links| links.up).or((gpu.fabric.is_some() && best > 0).then_some(0))?;
    // MIG mode turns links off, and a PCIe card may simply have no bridge.
    if gpu.mig_mode || up == 0 && survey.switches == Switches::None {
        return None;
    }
    let (health, action, what) = if best == 0 {
        let health = if survey.taken_at < LINK_TRAINING { Degraded } else { Faulty };
        let what =
            "has no NVLink up, and neither has any other; check Fabric Manager and the switches";
        (health, Action::Investigate, what.into())
    } else if up < best {
        let health = if up == 0 && survey.taken_at >= LINK_TRAINING { Faulty } else { Degraded };
        (health, Action::Reset, format!("has {up} NVLinks up where its siblings have {best}"))
    } else {
        return None;
    };
    Some(about(gpu, "nvlink-down", health, action, &what))
}

pub(super) fn membership(gpu: &Readings) -> Option<Concern> {
    let fabric = gpu.fabric.as_ref().filter(|_| !gpu.mig_mode)?;
    let concern = match fabric.state {
        FabricState::Joined => health(gpu, &fabric.health)?,
        FabricState::Waiting => {
            let what = "has not joined the NVLink fabric; check Fabric Manager";
            about(gpu, "fabric-waiting", Degraded, Action::Investigate, what)
        }
        FabricState::Failed(status) => {
            let what = format!("failed to join the NVLink fabric (NVML status {status})");
            about(gpu, "fabric-failed", Faulty, Action::Reset, &what)
        }
    };
    Some(Concern { class: Class::FabricManager, ..concern })
}

/// The driver's own summary says how grave it is. Drivers before 580 give only the flags.
fn health(gpu: &Readings, FabricHealth { summary, flags }: &FabricHealth) -> Option<Concern> {
    let is_grave = |flag: &FabricFlag| {
        matches!(flag, FabricFlag::RouteUnhealthy | FabricFlag::IncorrectConfiguration)
    };
    let amiss = summary.filter(|&summary| summary != FabricSummary::Healthy);
    let signs = amiss.into_iter().map(<&str>::from).chain(flags.iter().map(<&str>::from));
    let signs = Vec::from_iter(signs).join(", ").replace('-', " ");
    let is_faulty = summary.map_or(flags.iter().any(is_grave), |it| it == FabricSummary::Unhealthy);
    let (code, health) =
        if is_faulty { ("fabric-unhealthy", Faulty) } else { ("fabric-degraded", Degraded) };
    let what = format!("has trouble with the NVLink fabric ({signs}); see Fabric Manager's log");
    (!signs.is_empty()).then(|| about(gpu, code, health, Action::Investigate, &what))
}

pub(crate) fn of_fabric_manager(
    manager: &FabricManager,
    driver: &str,
    switches: Switches,
) -> Option<Concern> {
    let is_needed = switches == Switches::Local;
    let is_missed = is_needed && manager.is_running == Some(false);
    let (code, health, message) = match manager.installed.as_deref().filter(|it| *it != driver) {
        Some(installed) => {
            let (health, effect) = match (is_needed, is_missed) {
                (false, _) => (Healthy, "this node has no NVSwitch of its own to manage"),
                (true, false) => (Degraded, "it cannot start again until they match"),
                (true, true) => (Faulty, "it cannot start, and without it neither can CUDA"),
            };
            let message = format!(
                "half-done upgrade: Fabric Manager {installed} is installed but driver {driver} \
                 is loaded; {effect}"
            );
            ("fabric-manager-mismatch", health, message)
        }
        None if is_missed => {
            ("fabric-manager-stopped", Degraded, "Fabric Manager is not running".into())
        }
        None => return None,
    };
    let (class, action) = (Class::FabricManager, Action::Investigate);
    Some(Concern { code: code.into(), gpu: None, health, class, message, action })
}
