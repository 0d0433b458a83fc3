//! What is watched on every node.

use gpuvitals_model::finding::Kind;

use crate::summary::{Check, EventCode, Metric, Unit};

/// A check, and how to find it in any unit.
#[derive(Clone, Debug)]
pub(crate) struct Probe {
    pub check: Check,
    /// Its column in the unit that it was taken from.
    pub hint: usize,
    pub sweep: Option<Check>,
}

impl Probe {
    pub(crate) fn of(unit: &Unit, column: usize) -> Self {
        let own = &unit.columns[column];
        Self { check: own.check.clone(), hint: column, sweep: own.sweep.clone() }
    }
}

/// Something that an upgrade can make worse.
#[derive(Clone, Debug)]
pub(crate) enum Signal {
    Cost(Probe, Metric),
    /// Wrong results, or other failures.
    Failure(Probe, Kind),
    /// A case is no longer measured.
    Absence(Probe),
    Numerics(Probe),
    Xid(EventCode),
    Silence,
}

impl Signal {
    pub(crate) fn kind(&self) -> Kind {
        match *self {
            Self::Cost(_, metric) => metric.kind(),
            Self::Failure(_, kind) => kind,
            Self::Absence(_) => Kind::Failure,
            Self::Numerics(_) => Kind::NumericsChanged,
            Self::Xid(_) => Kind::Xid,
            Self::Silence => Kind::Silent,
        }
    }

    pub(crate) fn probe(&self) -> Option<&Probe> {
        match self {
            Self::Cost(probe, _)
            | Self::Failure(probe, _)
            | Self::Absence(probe)
            | Self::Numerics(probe) => Some(probe),
            Self::Xid(_) | Self::Silence => None,
        }
    }

    pub(crate) fn event(&self) -> Option<EventCode> {
        if let Self::Xid(code) = *self { Some(code) } else { None }
    }
}
