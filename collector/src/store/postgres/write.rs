//! Storing records: a batch from nodes in one statement, or an import through a table of its own.

use std::collections::{BTreeSet, HashSet};

use gpuvitals_model::Record;
use jiff::Timestamp;

use super::{
    Postgres,
    connection::Connection,
    layout::{self, Layout},
    pool::Pooled,
    row::{Incoming, stored_record},
    schema::REVISION_LOCK,
    values::{Fields, Text, split_time},
    weeks::Week,
};
use crate::store::{Entry, ImportId, Position, Result, Revision, Stored, frame::Framer};

/// Gives rows of `records`, once the layouts that they name are stored.
pub(super) fn rows<'a>(db: &mut Connection, batch: &[Incoming<'a>]) -> Result<Vec<Fields<'a>>> {
    let (mut scratch, mut framer) = (Vec::new(), Framer::new()?);
    let layouts = Vec::from_iter(batch.iter().map(|it| Layout::of(it, &mut scratch)));
    layout::provide(db, &layouts)?;
    batch.iter().zip(&layouts).map(|(it, layout)| it.row(layout.as_ref(), &mut framer)).collect()
}

pub(super) fn append(store: &Postgres, entries: &[Entry]) -> Result<Vec<Option<Position>>> {
    let mut seen = HashSet::new();
    let firsts = (0..)
        .zip(entries)
        .filter(|(_, Entry { record, .. })| seen.insert((&record.node, record.time, record.id)));
    let batch = Vec::from_iter(firsts.map(|(place, entry)| Incoming::new(place, entry)));
    let db = &mut *store.pool.get()?;
    store.partitions.provide(db, batch.iter().map(Incoming::week))?;
    let batch = rows(db, &batch)?;
    let given = db.one("SELECT * FROM append($1)", &[&batch])?;
    let column =
        |at: usize| given.try_get::<_, Option<Vec<i64>>>(at).map(Option::unwrap_or_default);
    let mut positions = vec![None; entries.len()];
    for (place, position) in column(0)?.into_iter().zip(column(1)?) {
        positions[place as usize] = Some(Position(position));
    }
    Ok(positions)
}

/// Its records wait in a temporary table, which goes with its connection. Other revisions wait for
/// all of it, and ingest only for its commit.
pub(super) struct Staging<'a> {
    store: &'a Postgres,
    db: Pooled,
    weeks: BTreeSet<Week>,
    staged: i64,
    /// The nodes that have lost a record.
    rewritten: BTreeSet<String>,
    import: Option<ImportId>,
}

impl<'a> Staging<'a> {
    pub(super) fn begin(store: &'a Postgres) -> Result<Self> {
        let mut db = store.pool.get()?;
        db.be_patient()?;
        db.execute("SELECT pg_advisory_lock($1)", &[&REVISION_LOCK])?;
        db.script(
            "SET enable_seqscan = off;
             CREATE TEMPORARY TABLE staged (
                 LIKE records INCLUDING STORAGE, PRIMARY KEY (node, time, nanos, id));
             CREATE TEMPORARY TABLE removed AS SELECT node, time, nanos, id FROM staged;
             CREATE INDEX ON removed (node, time, nanos)",
        )?;
        Ok(Self {
            store,
            db,
            weeks: BTreeSet::new(),
            staged: 0,
            rewritten: BTreeSet::new(),
            import: None,
        })
    }
}

impl Revision for Staging<'_> {
    fn records_at(&mut self, node: &str, time: Timestamp) -> Result<Vec<Stored>> {
        let (micros, nanos) = split_time(time);
        let found = self.db.rows(
            "SELECT DISTINCT ON (id) id, body, cut, measures
             FROM (SELECT 1 AS rank, * FROM staged UNION ALL SELECT 2, * FROM unpruned) either
             WHERE node = $1 AND time = $2 AND nanos = $3
               AND (rank = 1 OR id NOT IN (
                   SELECT id FROM removed WHERE node = $1 AND time = $2 AND nanos = $3))
             ORDER BY id, rank",
            &[&Text(node), &micros, &nanos],
        )?;
        found.iter().map(stored_record).collect()
    }

    fn is_pruned(&mut self, node: &str, time: Timestamp) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM digests WHERE node = $1 AND seconds >= $2)";
        self.db.value(sql, &[&Text(node), &time.as_second()])
    }

    fn put(&mut self, entry: &Entry, sources: &[u8]) -> Result<()> {
        self.staged += 1;
        self.weeks.insert(Week::of(entry.record.time));
        let row = rows(&mut self.db, &[Incoming { sources, ..Incoming::new(self.staged, entry) }])?;
        // Counting what was deleted makes that happen first.
        let sql = "WITH replaced AS (
                       DELETE FROM staged s USING unnest($1::records[]) n
                       WHERE s.node = n.node AND s.time = n.time AND s.nanos = n.nanos
                         AND s.id = n.id
                       RETURNING 1)
                   INSERT INTO staged SELECT n.* FROM unnest($1) n, (SELECT count(*) FROM replaced) c";
        self.db.execute(sql, &[&row]).map(drop)
    }

    fn remove(&mut self, Record { node, time, id, .. }: &Record) -> Result<()> {
        self.rewritten.insert(node.clone());
        let (micros, nanos) = split_time(*time);
        let sql = "WITH unstaged AS (
                       DELETE FROM staged WHERE node = $1 AND time = $2 AND nanos = $3 AND id = $4)
                   INSERT INTO removed VALUES ($1, $2, $3, $4)";
        self.db.execute(sql, &[&Text(node), &micros, &nanos, &&id.0[..]]).map(drop)
    }

    fn note_import(&mut self, import: ImportId) -> Result<()> {
        self.import = Some(import);
        Ok(())
    }

    fn knows_import(&mut self, import: ImportId) -> Result<bool> {
        self.db.value("SELECT EXISTS (SELECT FROM imports WHERE id = $1)", &[&&import.0[..]])
    }

    fn commit(self: Box<Self>) -> Result<()> {
        let Self { store, mut db, weeks, rewritten, import, .. } = *self;
        store.partitions.provide(&mut db, weeks)?;
        let (import, nodes) =
            (import.map(|it| it.0.to_vec()), Vec::from_iter(rewritten.iter().map(|it| Text(it))));
        db.execute("SELECT commit_revision($1, $2)", &[&import, &nodes]).map(drop)
    }
}
