//! Taking an import back. What agents sent is never touched.

use gpuvitals_model::Record;

use super::{
    Fleet, FleetError,
    layers::{self, Layer},
};
use crate::store::{ImportId, Revision};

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
        for rows in records {
            take_back(&mut *revision, &rows?, is_known.then_some(import), &mut undone)?;
        }
        revision.commit().map_err(FleetError::from)?;
        self.settle()?;
        Ok(undone)
    }
}

/// `import` is the one that brought the rows, if that is known.
fn take_back(
    revision: &mut dyn Revision,
    rows: &Record,
    import: Option<ImportId>,
    undone: &mut Undone,
) -> Result<(), FleetError> {
    if revision.is_pruned(&rows.node, rows.time)? {
        undone.too_old += 1;
        return Ok(());
    }
    let Some((stored, before)) = layers::find(revision, rows)? else {
        undone.absent += 1;
        return Ok(());
    };
    let left = |layer: &Layer| match import {
        Some(_) if layer.import == import => None,
        None if layer.is_imported() => (gpuvitals_table::without(&layer.record, rows))
            .map(|record| Layer { import: layer.import, record }),
        _ => Some(layer.clone()),
    };
    let after = Vec::from_iter(before.iter().filter_map(left));
    if after == before {
        undone.kept += 1;
        return Ok(());
    }
    revision.remove(&stored)?;
    match layers::merged(&after) {
        Some(record) => {
            layers::put(revision, &record, &after)?;
            undone.restored += 1;
        }
        None => undone.removed += 1,
    }
    Ok(())
}
