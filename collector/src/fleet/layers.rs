//! What each import has brought to a record, kept with the record so that it can be taken back.
//! The record is always its layers merged in order.

use gpuvitals_model::{Origin, Record, RecordId};
use gpuvitals_proto::v1::PackedRecord;
use serde::{Deserialize, Serialize};

use crate::store::{Entry, ImportId, Revision, Stored};

use super::Result;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Layer {
    /// None for what an agent sent, or release a5fd227 imported.
    pub(super) import: Option<ImportId>,
    pub(super) record: Record,
}

/// Stored data depends on this encoding.
#[derive(Serialize, Deserialize)]
struct Encoded {
    import: Option<ImportId>,
    /// None for the only layer, which is the record itself.
    record: Option<(RecordId, Vec<u8>)>,
}

impl Layer {
    pub(super) fn is_imported(&self) -> bool {
        self.import.is_some() || self.record.origin == Origin::Import
    }
}

/// The stored record that `rows` are of, and its layers.
pub(super) fn find(
    revision: &mut dyn Revision,
    rows: &Record,
) -> Result<Option<(Record, Vec<Layer>)>> {
    let at_that_time = revision.records_at(&rows.node, rows.time)?;
    Ok(at_that_time.into_iter().find_map(|Stored { packed, sources }| {
        let record = packed.unpack().ok().filter(|it| gpuvitals_table::is_same(it, rows))?;
        let layers = decode(&sources, &record)
            .unwrap_or_else(|| vec![Layer { import: None, record: record.clone() }]);
        Some((record, layers))
    }))
}

fn decode(sources: &[u8], whole: &Record) -> Option<Vec<Layer>> {
    let layer = |Encoded { import, record }| {
        let record = match record {
            Some((id, bytes)) => PackedRecord::new(id, bytes).unpack().ok()?,
            None => whole.clone(),
        };
        Some(Layer { import, record })
    };
    postcard::from_bytes::<Vec<Encoded>>(sources).ok()?.into_iter().map(layer).collect()
}

pub(super) fn merged(layers: &[Layer]) -> Option<Record> {
    let records = layers.iter().map(|layer| layer.record.clone());
    records.reduce(|below, above| gpuvitals_table::updated(&below, above).unwrap_or(below))
}

/// Stores the record that the layers make.
pub(super) fn put(revision: &mut dyn Revision, record: &Record, layers: &[Layer]) -> Result<()> {
    let encode = |Layer { import, record }: &Layer| Encoded {
        import: *import,
        record: (layers.len() > 1).then(|| (record.id, PackedRecord::pack(record).record.into())),
    };
    let sources =
        postcard::to_stdvec(&Vec::from_iter(layers.iter().map(encode))).unwrap_or_default();
    let packed = PackedRecord::pack(record);
    Ok(revision.put(&Entry { record: packed.unpack()?, packed }, &sources)?)
}
