//! A rollout is judged through a [`Reader`], which notes what the judgement rests on. It then holds
//! until one of those things changes.

use std::{cell::RefCell, collections::BTreeSet};

use gpuvitals_model::CaseName;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    clock::Tick,
    history::{Changes, History, NodeId, Stay, UnitId},
    summary::Cut,
    version::Version,
};

/// What the findings say of a version.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Status {
    Blamed {
        /// For time or memory.
        costs: bool,
        /// The cases that it broke. None stands for the checks that are no cases.
        failures: BTreeSet<Option<CaseName>>,
    },
    /// Its findings are acknowledged.
    Accepted,
}

pub(crate) type Statuses = FxHashMap<Version, Status>;

#[derive(Debug, Default)]
pub(crate) struct Reads {
    /// Anything about the fleet up to this time.
    until: Tick,
    /// And whatever these nodes report next. Ascending.
    nodes: Vec<NodeId>,
    /// The versions whose nodes were listed.
    versions: FxHashSet<Version>,
}

impl Reads {
    pub(crate) fn are_outdated_by(&self, changes: &Changes) -> bool {
        changes.from <= self.until
            || self.versions.iter().any(|version| changes.versions.contains(version))
            || (!self.nodes.is_empty()
                && changes.nodes.iter().any(|node| self.nodes.binary_search(node).is_ok()))
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.until = self.until.max(other.until);
        self.versions.extend(other.versions);
        self.nodes.extend(other.nodes);
        self.nodes.sort_unstable();
        self.nodes.dedup();
        self.nodes.shrink_to_fit();
    }
}

pub(crate) struct Reader<'a> {
    pub history: &'a History,
    statuses: &'a Statuses,
    pub reads: RefCell<Reads>,
    /// The versions whose status was asked for.
    pub asked: RefCell<FxHashSet<&'a Version>>,
    /// The cuts of controls that were asked for, whether or not they are there.
    pub pins: RefCell<Vec<(UnitId, Tick)>>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(history: &'a History, statuses: &'a Statuses) -> Self {
        let (reads, asked, pins) = Default::default();
        Self { history, statuses, reads, asked, pins }
    }

    pub(super) fn read_arrivals(&self, version: &Version) {
        self.reads.borrow_mut().versions.insert(version.clone());
    }

    pub(super) fn read_until(&self, time: Tick) {
        let until = &mut self.reads.borrow_mut().until;
        *until = time.max(*until);
    }

    /// All of an epoch, however far it goes on.
    pub(super) fn read(&self, stay: Stay<'_>) {
        if stay.is_open() {
            self.reads.borrow_mut().nodes.push(stay.id.unit.node);
        }
        self.read_until(if stay.is_open() { stay.start } else { stay.at(stay.index() + 1).start });
    }

    pub(super) fn pin(&self, stay: Stay<'a>, time: Tick) -> Option<&'a Cut> {
        self.pins.borrow_mut().push((stay.id.unit, time));
        self.read_until(time);
        stay.unit.pin(time)
    }

    pub(super) fn status(&self, version: &'a Version) -> Option<&'a Status> {
        self.asked.borrow_mut().insert(version);
        self.statuses.get(version)
    }

    pub(super) fn is_blamed(&self, version: &'a Version) -> bool {
        matches!(self.status(version), Some(Status::Blamed { .. }))
    }
}
