//! A database takes real or simulated records, whichever came first. One that has been allowed to
//! mix them counts as real from then on.

use std::sync::Mutex;

use super::{FleetError, Result};
use crate::{
    lock,
    store::{FleetKind, Store},
};

#[derive(Debug, Default)]
pub(crate) struct Admission {
    admitted: Mutex<Vec<FleetKind>>,
    mixes_kinds: bool,
}

impl Admission {
    pub(super) fn new(mixes_kinds: bool) -> Self {
        Self { mixes_kinds, ..Self::default() }
    }

    pub(super) fn admit(&self, store: &dyn Store, kind: FleetKind) -> Result<()> {
        if self.has_admitted(kind) {
            return Ok(());
        }
        match store.claim(kind, self.mixes_kinds && kind == FleetKind::Real)? {
            held if held == kind || self.mixes_kinds => lock(&self.admitted).push(kind),
            FleetKind::Real => return Err(FleetError::HoldsReal),
            FleetKind::Simulated => return Err(FleetError::HoldsSimulated),
        }
        Ok(())
    }

    /// Never blocks for long.
    pub(crate) fn has_admitted(&self, kind: FleetKind) -> bool {
        lock(&self.admitted).contains(&kind)
    }
}
