//! A record as a row, and back. Its measures are cut out of its bytes and kept as an array, so the
//! views can read them, they are stored once, and the record still comes back byte for byte.

use gpuvitals_model::{Body, Measure, Record, Run};
use gpuvitals_proto::v1::PackedRecord;
use tokio_postgres::Row;

use super::{
    layout::Layout,
    values::{Fields, Json, Text, fields, split_time},
    weeks::Week,
};
use crate::store::{Entry, Result, Stored, body::seal, frame::Framer};

/// A record to store.
#[derive(Clone, Copy)]
pub(super) struct Incoming<'a> {
    pub(super) position: i64,
    pub(super) packed: &'a PackedRecord,
    pub(super) record: &'a Record,
    pub(super) sources: &'a [u8],
}

impl<'a> Incoming<'a> {
    pub(super) fn new(position: i64, Entry { record, packed }: &'a Entry) -> Self {
        Self { position, packed, record, sources: &[] }
    }

    pub(super) fn week(&self) -> Week {
        Week::of(self.record.time)
    }

    pub(super) fn run(&self) -> Option<&'a Run> {
        if let Body::Run(run) = &self.record.body { Some(run) } else { None }
    }

    /// A row of `records`.
    pub(super) fn row(
        self,
        layout: Option<&Layout<'_>>,
        framer: &mut Framer,
    ) -> Result<Fields<'a>> {
        let Self { position, packed, record, sources } = self;
        let (node, time) = (&record.node, record.time);
        let run = self.run();
        let results = run.map_or(&[][..], |run| &run.results);
        let measures = Vec::from_iter(results.iter().filter_map(|result| {
            result.measure.map(|(Measure::Seconds(value) | Measure::Throughput(value))| value)
        }));
        let (bytes, wanted) = (&packed.record[..], on_the_wire(&measures));
        let cut = memchr::memmem::find(bytes, &wanted).filter(|_| !wanted.is_empty());
        let body = match cut {
            Some(at) => seal(
                framer,
                packed,
                &[&bytes[..at], &bytes[at + wanted.len()..]].concat(),
                sources,
            )?,
            None => seal(framer, packed, bytes, sources)?,
        };
        let (micros, nanos) = split_time(time);
        let gpus = run.map_or(&[][..], |run| &run.gpus).iter();
        let known = |text: &'a str| Some(Text(text)).filter(|_| !text.is_empty());
        Ok(fields![
            position,
            micros,
            time.as_second(),
            nanos,
            Text(node),
            &packed.id[..],
            body,
            cut.map(|at| at as i32),
            measures,
            Week::of(time).start(),
            layout.map(|layout| layout.id.to_vec()),
            record.rack.as_deref().map(Text),
            run.map(|run| Text(&run.stack)),
            <&str>::from(record.origin),
            run.map(|run| Json::of(&run.versions)).transpose()?,
            Vec::from_iter(gpus.clone().map(|gpu| known(&gpu.uuid))),
            Vec::from_iter(gpus.clone().map(|gpu| known(&gpu.model))),
            Vec::from_iter(gpus.map(|gpu| gpu.temperature_c)),
        ])
    }
}

/// From a row that starts with `id, body, cut, measures`.
pub(super) fn stored_record(row: &Row) -> Result<Stored> {
    let cut: Option<i32> = row.try_get(2)?;
    Ok(Stored::open(row.try_get(0)?, row.try_get(1)?, |kept| {
        let Some(cut) = cut else { return Some(kept) };
        let (before, after) = kept.split_at_checked(cut.try_into().ok()?)?;
        Some([before, &on_the_wire(&row.try_get::<_, Vec<f64>>(3).ok()?), after].concat())
    }))
}

/// As protobuf packs them.
fn on_the_wire(measures: &[f64]) -> Vec<u8> {
    Vec::from_iter(measures.iter().map(|measure| measure.to_le_bytes())).into_flattened()
}
