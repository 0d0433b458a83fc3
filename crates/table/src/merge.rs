//! Joins rows into records. Within one table the outcome does not depend on their order.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    mem,
};

use gpuvitals_model::{Body, CaseName, CaseResult, Gpu, Origin, Record, RecordId, Run};
use jiff::Timestamp;
use xxhash_rust::xxh3::Xxh3;

use super::resolver::{Prefer, Resolver, by_text, is_unmeasured};

/// About what a record takes before its results, mostly in the first nodes of its maps.
const DRAFT_BYTES: usize = 5 << 10;

/// What rows of one record share. It orders records by node and time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key(String, Timestamp, RecordId, u8);

impl Key {
    pub fn of(record: &Record) -> Self {
        let kind = match record.body {
            Body::Run(_) => 0,
            Body::Event(_) => 1,
            Body::Health(_) => 2,
        };
        Self(record.node.clone(), record.time, record.id, kind)
    }
}

/// Rows of one run that give different versions. To pick one could blame the wrong change.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "version.{component} of {node} at {time} is both {:?} and {:?}; rows with the same time, node \
     and stack are one run, so give these different times or stacks",
    versions[0], versions[1]
)]
pub struct VersionConflict {
    node: String,
    time: Timestamp,
    component: String,
    versions: Box<[String; 2]>,
}

/// Collects rows, and parts of records, in any order.
#[derive(Debug, Default)]
pub struct Merger {
    drafts: BTreeMap<Key, Draft>,
    bytes: usize,
    disagreements: u64,
}

impl Merger {
    pub fn add(&mut self, record: Record) -> Result<(), VersionConflict> {
        self.bytes += weigh(&record);
        match self.drafts.entry(Key::of(&record)) {
            Entry::Vacant(place) => {
                self.bytes += DRAFT_BYTES;
                place.insert(Draft::new(record));
            }
            Entry::Occupied(mut draft) => {
                let mut resolver = Resolver::new(Prefer::Neither);
                draft.get_mut().absorb(record, &mut resolver)?;
                self.disagreements += u64::from(resolver.disagreed);
            }
        }
        Ok(())
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// How many additions gave another value for something that was known.
    pub fn disagreements(&self) -> u64 {
        self.disagreements
    }

    /// Takes out the records so far, in the order of their keys.
    pub fn drain(&mut self) -> impl Iterator<Item = Record> + use<> {
        self.bytes = 0;
        mem::take(&mut self.drafts).into_values().map(Draft::finish)
    }
}

/// About what a row adds to the record that it joins.
fn weigh(row: &Record) -> usize {
    let result = |result: &CaseResult| {
        let shapes = result.sweep.as_ref().map_or(0, |it| it.failed.len() + it.not_run.len());
        (3 + shapes) * size_of::<CaseResult>() + result.outcome.message().map_or(0, str::len)
    };
    match &row.body {
        Body::Run(run) => run.results.iter().map(result).sum::<usize>() + run.libraries.len() * 256,
        Body::Event(event) => event.message.len(),
        Body::Health(report) => (report.concerns.len() + report.gpus.len()) * 256,
    }
}

/// The id of a record whose rows give none. Stored data depends on how it is made.
pub(super) fn natural_id(node: &str, time: Timestamp, body: &Body) -> RecordId {
    let mut hasher = Xxh3::new();
    let mut add = |bytes: &[u8]| {
        hasher.update(&(bytes.len() as u64).to_le_bytes());
        hasher.update(bytes);
    };
    add(node.as_bytes());
    add(&time.as_nanosecond().to_le_bytes());
    match body {
        Body::Run(run) => add(run.stack.as_bytes()),
        Body::Event(event) => {
            add(<&str>::from(event.kind).as_bytes());
            add(&event.code.to_le_bytes());
            add(event.gpu.as_deref().unwrap_or_default().as_bytes());
        }
        Body::Health(_) => {}
    }
    RecordId(hasher.digest128().to_be_bytes())
}

/// Whether two records of one node and time are the same run or event. Two that each have an id
/// from an agent are the same only by that id.
pub fn is_same(one: &Record, other: &Record) -> bool {
    let natural = |record: &Record| natural_id(&record.node, record.time, &record.body);
    let has_own_id = |it: &Record| it.origin != Origin::Import && it.id != natural(it);
    one.id == other.id
        || (natural(one) == natural(other) && !(has_own_id(one) && has_own_id(other)))
}

/// A stored record with the rows of a later import, or none if they change nothing. They correct
/// what was imported, but only add to what an agent sent.
pub fn updated(stored: &Record, new: Record) -> Option<Record> {
    let prefer = if stored.origin == Origin::Import { Prefer::New } else { Prefer::Old };
    let mut draft = Draft::new(stored.clone());
    draft.absorb(new, &mut Resolver::new(prefer)).ok()?;
    let merged = draft.finish();
    (merged != Draft::new(stored.clone()).finish()).then_some(merged)
}

/// What is left of a stored record without the rows that say what these do. None if nothing is.
pub fn without(stored: &Record, rows: &Record) -> Option<Record> {
    let (mut left, rows_by_gpu) = (Draft::new(stored.clone()), Draft::new(rows.clone()).gpus);
    let mut has_removed = false;
    for (uuid, GpuResults { results, .. }) in rows_by_gpu {
        let Some(known) = left.gpus.get_mut(&uuid) else { continue };
        let before = known.results.len();
        known.results.retain(|case, old| {
            results.get(case).is_none_or(|row| {
                let mut merged = old.clone();
                Resolver::new(Prefer::New).result(&mut merged, row.clone());
                merged != *old || (is_unmeasured(row) && old.measure.is_some())
            })
        });
        has_removed |= known.results.len() < before;
        if known.results.is_empty() && before > 0 {
            left.gpus.remove(&uuid);
        }
    }
    let has_results = left.gpus.values().any(|it| !it.results.is_empty());
    match (has_results, has_removed) {
        (true, true) => Some(left.finish()),
        (false, true) => None,
        (false, false) if updated(stored, rows.clone()).is_none() => None,
        _ => Some(stored.clone()),
    }
}

/// The record as its rows would give it: GPUs and results in order, and none of them twice.
#[cfg(test)]
pub(super) fn in_order(record: Record) -> Record {
    Draft::new(record).finish()
}

/// A record whose GPUs and results are kept apart, by name, until it is finished.
#[derive(Debug)]
struct Draft {
    record: Record,
    /// By the GPU's UUID, which is empty for the whole node and for a GPU without a name.
    gpus: BTreeMap<String, GpuResults>,
}

#[derive(Debug, Default)]
struct GpuResults {
    gpu: Option<Gpu>,
    results: BTreeMap<CaseName, CaseResult>,
}

impl Draft {
    fn new(mut record: Record) -> Self {
        let mut gpus = BTreeMap::new();
        if let Body::Run(run) = &mut record.body {
            shelve(&mut gpus, run, &mut Resolver::new(Prefer::Neither));
        }
        Self { record, gpus }
    }

    fn absorb(&mut self, new: Record, resolver: &mut Resolver) -> Result<(), VersionConflict> {
        let old = &mut self.record;
        resolver.fill(&mut old.rack, new.rack);
        if resolver.prefer == Prefer::Neither {
            // Simulated comes last, and must stay labelled.
            resolver.pick(&mut old.origin, new.origin, |one, other| other.cmp(one));
        }
        let versions = match (&mut old.body, new.body) {
            (Body::Run(old), Body::Run(mut new)) => {
                shelve(&mut self.gpus, &mut new, resolver);
                resolver.fill(&mut old.stack, new.stack);
                resolver.fill(&mut old.revision, new.revision);
                resolver.fill(&mut old.partial, new.partial);
                resolver.fill(&mut old.libraries, new.libraries);
                resolver.fill_by(&mut old.problems, new.problems, by_text);
                resolver.versions(&mut old.versions, new.versions)
            }
            (Body::Event(old), Body::Event(new)) => resolver.event(old, new),
            (old, new) => {
                resolver.pick(old, new, by_text);
                Ok(())
            }
        };
        versions.map_err(|(component, versions)| VersionConflict {
            node: new.node,
            time: new.time,
            component,
            versions: versions.into(),
        })
    }

    fn finish(mut self) -> Record {
        if let Body::Run(run) = &mut self.record.body {
            for GpuResults { gpu, results } in self.gpus.into_values() {
                let place =
                    gpu.is_some().then(|| u16::try_from(run.gpus.len()).unwrap_or(u16::MAX));
                run.gpus.extend(gpu);
                run.results.extend(results.into_values().map(|it| CaseResult { gpu: place, ..it }));
            }
        }
        self.record
    }
}

/// Moves a run's GPUs and results onto the by_gpu.
fn shelve(by_gpu: &mut BTreeMap<String, GpuResults>, run: &mut Run, resolver: &mut Resolver) {
    for result in mem::take(&mut run.results) {
        let uuid = run.gpu_of(&result).map(|gpu| gpu.uuid.clone()).unwrap_or_default();
        let result = CaseResult { gpu: None, ..result };
        match by_gpu.entry(uuid).or_default().results.entry(result.case.clone()) {
            Entry::Vacant(place) => drop(place.insert(result)),
            Entry::Occupied(mut known) => resolver.result(known.get_mut(), result),
        }
    }
    for gpu in mem::take(&mut run.gpus) {
        match &mut by_gpu.entry(gpu.uuid.clone()).or_default().gpu {
            Some(known) => resolver.gpu(known, gpu),
            empty => *empty = Some(gpu),
        }
    }
}
