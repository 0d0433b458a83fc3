//! Taking an import back. What agents sent is never touched.

use gpuvitals_model::Record;

use super::{
    Fleet, FleetError,
    layers::{self, Layer},
};
use crate::store::ImportId;

/// What became of the records that the rows are of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Undone {
    pub(crate) removed: u64,
    /// Put back as they would be without the rows.
    pub(crate) restored: u64,
    /// An agent or another import brought them.
    pub(crate) kept: u64,
    pub(crate) absent: u64,
    /// They are in their nodes' digests for good.
    pub(crate) too_old: u64,
}

impl Fleet {
    /// Takes back what the import of these very records changed. If there has been none, as with a
    /// file that was edited since, it takes out each imported row that says what one of these does.
    pub(crate) fn undo_import<E: From<FleetError>>(
        &self,
        import: ImportId,
        records: impl IntoIterator<Item = Result<Record, E>>,
    ) -> Result<Undone, E> {
        let mut undone = Undone::default();
        let mut revision = self.store.revise().map_err(FleetError::from)?;
        let is_known = revision.knows_import(import).map_err(FleetError::from)?;
        let mut take_back = |rows: Record| {
            if revision.is_pruned(&rows.node, rows.time)? {
                return Ok(undone.too_old += 1);
            }
            let Some((stored, before)) = layers::find(&mut *revision, &rows)? else {
                return Ok(undone.absent += 1);
            };
            let left = |layer: &Layer| match is_known {
                true if layer.import == Some(import) => None,
                false if layer.is_imported() => (gpuvitals_table::without(&layer.record, &rows))
                    .map(|record| Layer { import: layer.import, record }),
                _ => Some(layer.clone()),
            };
            let after = Vec::from_iter(before.iter().filter_map(left));
            if after == before {
                return Ok(undone.kept += 1);
            }
            revision.remove(&stored)?;
            let Some(record) = layers::merged(&after) else { return Ok(undone.removed += 1) };
            undone.restored += 1;
            layers::put(&mut *revision, &record, &after)
        };
        records.into_iter().try_for_each(|rows| Ok::<_, E>(take_back(rows?)?))?;
        revision.commit().map_err(FleetError::from)?;
        self.settle()?;
        Ok(undone)
    }
}
