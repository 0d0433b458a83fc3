//! What a store keeps for the webhook: what has been said of each open finding, and which
//! collector may speak.

use std::{collections::BTreeMap, time::Duration};

use super::Result;

gpuvitals_model::words! {
    /// How an open finding stood when the webhook last dealt with it.
    pub(crate) enum Announced {
        Suspected,
        Confirmed,
        /// After it was told.
        Acknowledged,
        /// A withdrawn finding is no longer there to say that it was simulated.
        SimulatedSuspected,
        SimulatedConfirmed,
        /// These two are of nodes.
        Faulty,
        Silent,
    }
}

/// One run of one collector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Speaker(pub(crate) i64);

impl Speaker {
    pub(crate) fn random() -> Self {
        Self(rand::random())
    }
}

pub(crate) trait Announcements: Send + Sync {
    /// Gives `speaker` the floor for `term` from now, unless another's term is still running, and
    /// says whether it did. Of those who ask at once, one gets it. Terms run by one clock for all,
    /// and a term of zero gives the floor up.
    fn take_floor(&self, speaker: Speaker, term: Duration) -> Result<bool>;

    /// By the finding's id.
    fn announced(&self) -> Result<BTreeMap<String, Announced>>;

    /// In one commit. None forgets a finding.
    fn note_announced(&self, changes: &[(String, Option<Announced>)]) -> Result<()>;
}
