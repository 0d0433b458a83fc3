//! Imports: records that merge into what is stored, all of them or none.

use gpuvitals_model::{CLOCK_TOLERANCE, Origin, Record};
use gpuvitals_proto::Invalid;
use jiff::Timestamp;

use super::{
    Fleet, FleetError,
    layers::{self, Layer},
};
use crate::store::{ImportId, Revision};

/// What became of an import's records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Imported {
    pub(crate) added: u64,
    /// Runs that were stored already, and gained or changed rows.
    pub(crate) merged: u64,
    pub(crate) unchanged: u64,
    /// Left out, because their nodes' records of that time have been pruned.
    pub(crate) too_old: u64,
}

impl Fleet {
    /// Stores the records, unless one of them is an error. A run joins the stored run of the same
    /// node, time and stack, so it may come in pieces. It corrects what was imported, but only adds
    /// to what an agent sent.
    ///
    /// Ingest waits meanwhile, so `records` should not wait for a network.
    pub(crate) fn import<E: From<FleetError>>(
        &self,
        import: ImportId,
        records: impl IntoIterator<Item = Result<Record, E>>,
    ) -> Result<Imported, E> {
        let mut records = records.into_iter().peekable();
        let Some(Ok(first)) = records.peek() else {
            return records.next().transpose().map(|_| Imported::default());
        };
        let origin = first.origin;
        self.admit(origin.into())?;
        let mut imported = Imported::default();
        let mut revision = self.store.revise().map_err(FleetError::from)?;
        for record in records {
            let record = record?;
            if (record.origin == Origin::Simulated) != (origin == Origin::Simulated) {
                let mixed = "an import cannot mix simulated and real records";
                return Err(FleetError::from(Invalid::new(mixed)).into());
            }
            if record.time.duration_since(Timestamp::now()) > CLOCK_TOLERANCE {
                let Record { node, time, .. } = record;
                let early = format!(
                    "a record of {node:?} is dated {time}, which is in the future by the collector's clock"
                );
                return Err(FleetError::from(Invalid::new(early)).into());
            }
            store_one(&mut *revision, Layer { import: Some(import), record }, &mut imported)?;
        }
        revision.note_import(import).and_then(|()| revision.commit()).map_err(FleetError::from)?;
        self.settle()?;
        Ok(imported)
    }

    /// After a revision, so that the next reader need not catch up.
    pub(super) fn settle(&self) -> Result<(), FleetError> {
        self.refresh()?;
        Ok(self.replica.save_checkpoints(0)?)
    }
}

fn store_one(
    revision: &mut dyn Revision,
    new: Layer,
    imported: &mut Imported,
) -> Result<(), FleetError> {
    if revision.is_pruned(&new.record.node, new.record.time)? {
        imported.too_old += 1;
        return Ok(());
    }
    let Some((stored, mut layers)) = layers::find(revision, &new.record)? else {
        imported.added += 1;
        return layers::put(revision, &new.record, std::slice::from_ref(&new));
    };
    let Some(merged) = gpuvitals_table::updated(&stored, new.record.clone()) else {
        imported.unchanged += 1;
        return Ok(());
    };
    imported.merged += 1;
    // Two files that keep correcting each other need no more than a layer each.
    layers.retain(|layer| *layer != new);
    layers.push(new);
    layers::put(revision, &merged, &layers)
}
