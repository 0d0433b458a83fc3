//! How each node is doing, and why. Like the analysis it is pure: a node's records give its
//! [`HealthState`], and that, the findings and a time give its status.
//!
//! Two rules hold throughout. What was not tested has not passed. And a defect of a stack never
//! makes a node unhealthy, because draining the node would fix nothing.

mod assess;
mod boards;
mod context;
mod state;
#[cfg(test)]
mod tests;
mod versions;

pub(crate) use context::FleetContext;
use jiff::{SignedDuration, Timestamp};
pub(crate) use state::HealthState;

/// Several heartbeats, and longer than an agent's restart.
pub(crate) const SILENT_AFTER: SignedDuration = SignedDuration::from_mins(5);

/// What is known of an agent that stays connected, apart from its records.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Contact {
    pub(crate) heard: Timestamp,
    /// When its silence began to count: later than `heard` if the collector was down.
    pub(crate) presumed: Timestamp,
    pub(crate) connected: bool,
    pub(crate) busy: bool,
    pub(crate) clock_ahead: SignedDuration,
    /// The same for the dates on its records, which it keeps apart from a wrong clock.
    pub(crate) dates_ahead: SignedDuration,
    /// Records that its spool dropped undelivered.
    pub(crate) dropped: u64,
}

impl Contact {
    pub(crate) fn is_silent(&self, now: Timestamp) -> bool {
        now.duration_since(self.presumed) > SILENT_AFTER
    }
    pub(crate) fn at(heard: Timestamp) -> Self {
        Self {
            heard,
            presumed: heard,
            connected: false,
            busy: false,
            clock_ahead: SignedDuration::ZERO,
            dates_ahead: SignedDuration::ZERO,
            dropped: 0,
        }
    }
}
