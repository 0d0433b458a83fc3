//! Imports: records that merge into what is stored, all of them or none.

use gpuvitals_model::{Origin, Record};
use gpuvitals_proto::v1::PackedRecord;

use super::{Fleet, FleetError};
use crate::store::{Entry, Revision};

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
                return Err(FleetError::from(gpuvitals_proto::Invalid::new(mixed)).into());
            }
            store_one(&mut *revision, record, &mut imported)?;
        }
        revision.commit().map_err(FleetError::from)?;
        // So that the next reader need not catch up.
        self.refresh()?;
        self.replica.save_checkpoints(0).map_err(FleetError::from)?;
        Ok(imported)
    }
}

fn store_one(
    revision: &mut dyn Revision,
    record: Record,
    imported: &mut Imported,
) -> Result<(), FleetError> {
    if revision.is_pruned(&record.node, record.time)? {
        imported.too_old += 1;
        return Ok(());
    }
    let stored = revision.records_at(&record.node, record.time)?;
    let mut stored = stored.iter().filter_map(|packed| packed.unpack().ok());
    let (record, tally) = match stored.find(|stored| gpuvitals_table::is_same(stored, &record)) {
        None => (record, &mut imported.added),
        Some(stored) => match gpuvitals_table::updated(&stored, record) {
            Some(merged) => (merged, &mut imported.merged),
            None => {
                imported.unchanged += 1;
                return Ok(());
            }
        },
    };
    *tally += 1;
    let packed = PackedRecord::pack(&record);
    Ok(revision.put(&Entry { record: packed.unpack()?, packed })?)
}
