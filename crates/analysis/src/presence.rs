//! Whether a node is still reporting, by its agent's heartbeats or else by the pace of its runs.

use gpuvitals_model::CLOCK_TOLERANCE;
use jiff::Timestamp;

use crate::{
    clock::{DAY, HOUR, Tick, WEEK, tick},
    summary::Profile,
};

/// How many of its usual pauses a node may miss.
const MISSED: Tick = 3;
/// How long heartbeats may stop. A node's health turns `silent` much sooner, but a finding halts a
/// rollout, and most upgrades come with a reboot, which a GPU server can take many minutes over.
const REBOOT: Tick = HOUR / 2;

/// What is known of an agent that stays connected, apart from its records.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Contact {
    /// The collector's own downtime is excused.
    pub heard: Timestamp,
    /// It has hung up, or has missed several heartbeats.
    pub is_away: bool,
    /// No test could start on it now.
    pub is_busy: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Presence {
    Reporting,
    /// It was expected to report, and has not since then.
    Silent(Tick),
    /// It is retired, or has gone without being expected to stay.
    Left,
}

/// When the node was last heard from. A heartbeat overrules records that a wrong clock has dated
/// well after `now`.
pub(crate) fn last_heard(node: &Profile, contact: Option<Contact>, now: Tick) -> Tick {
    let is_believed = node.last_record.saturating_sub(now) < CLOCK_TOLERANCE.as_secs() as Tick;
    match contact.map(|contact| tick(contact.heard)) {
        Some(heard) if is_believed => heard.max(node.last_record),
        heard => heard.unwrap_or(node.last_record),
    }
}

fn patience(node: &Profile) -> Tick {
    let pauses = node.units.iter().map(|unit| unit.epochs[unit.last_run_epoch()].pause);
    pauses.max().unwrap_or(0).saturating_mul(MISSED)
}

/// Whether the node has been gone for so long that it leaves the fleet.
pub(crate) fn has_expired(node: &Profile, last_heard: Tick, now: Tick) -> bool {
    now.saturating_sub(last_heard) > patience(node).max(WEEK)
}

impl Presence {
    pub(crate) fn of(node: &Profile, contact: Option<Contact>, now: Tick) -> Self {
        let heard = last_heard(node, contact, now);
        // A new agent's first runs come in a burst, which says nothing of its schedule.
        let is_settled =
            || node.units.iter().any(|it| heard.saturating_sub(it.epochs[0].start) >= DAY);
        let patience = match contact {
            Some(_) => REBOOT,
            None => patience(node).max(if node.has_agent && is_settled() { HOUR } else { DAY }),
        };
        let is_overdue = now.saturating_sub(heard) > patience;
        let is_away = is_overdue || node.has_stopped || contact.is_some_and(|it| it.is_away);
        match () {
            () if node.is_short_lived && is_away => Self::Left,
            () if !is_overdue => Self::Reporting,
            () if is_expected(node) => Self::Silent(heard),
            () => Self::Left,
        }
    }
}

/// An agent is expected to go on reporting. Imported history makes no such promise, unless the node
/// kept to a schedule.
pub(crate) fn is_expected(node: &Profile) -> bool {
    let is_steady = || node.units.iter().any(|unit| unit.epochs[unit.last_run_epoch()].is_steady);
    !node.is_short_lived && (node.has_agent || is_steady())
}
