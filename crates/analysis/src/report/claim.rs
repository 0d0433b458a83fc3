//! What the tests hand in: one culprit, one kind of harm, one case.

use std::{collections::BTreeSet, sync::Arc};

use gpuvitals_model::{
    CaseName,
    finding::{Change, Kind, Standing},
};
use internment::ArcIntern;

use super::Row;
use crate::{
    clock::{NEVER, Tick},
    history::StayId,
    signal::Signal,
    stats::Estimate,
    summary::{EventCode, Fault},
    version::{Name, Version},
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Culprit {
    Upgrade {
        /// In order.
        versions: Vec<Version>,
        /// Each is harmless without the others.
        is_combination: bool,
    },
    Gpu {
        node: Arc<str>,
        uuid: String,
    },
    Node(Arc<str>),
    Rack(Name),
    Unknown,
}

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub culprit: Culprit,
    pub kind: Kind,
    pub standing: Standing,
    pub case: Option<CaseName>,
    pub event: Option<EventCode>,
    /// For a claim that comes from a rollout.
    pub signal: Option<Signal>,
    pub effect: Option<Estimate>,
    pub fault: Option<ArcIntern<Fault>>,
    /// Each with the time or memory below which it has recovered.
    pub affected: Vec<(StayId, f32)>,
    /// The stays whose harm needs no other explanation.
    pub explains: Vec<StayId>,
    /// It began after the early runs.
    pub is_late: bool,
    pub changes: BTreeSet<Change>,
    /// The sets of changes that it may have been blamed on, on less evidence.
    pub suspects: BTreeSet<Vec<Version>>,
    pub since: Tick,
    /// For trouble that no upgrade explains: when it last came after a time without it. 0 if no
    /// such time is known.
    pub opened: Tick,
    pub upgraded: usize,
    pub controls: usize,
    pub notes: Vec<String>,
    pub rows: Vec<Row>,
}

impl Claim {
    pub(crate) fn new(culprit: Culprit, kind: Kind, standing: Standing) -> Self {
        let (case, event, signal, effect, fault, affected, explains) = Default::default();
        let (is_late, changes, suspects, upgraded, controls, notes, rows) = Default::default();
        Self {
            culprit,
            kind,
            standing,
            case,
            event,
            signal,
            effect,
            fault,
            affected,
            explains,
            is_late,
            changes,
            suspects,
            since: NEVER,
            opened: 0,
            upgraded,
            controls,
            notes,
            rows,
        }
    }
}
