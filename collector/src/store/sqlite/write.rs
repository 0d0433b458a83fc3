//! One write transaction, which gives out positions in commit order.

use std::{collections::BTreeSet, sync::MutexGuard};

use gpuvitals_model::Record;
use jiff::Timestamp;
use rusqlite::{Connection, params};

use super::stored_record;
use crate::store::{Entry, ImportId, Position, Result, Revision, Stored, body, frame::Framer};

pub(super) struct Writer {
    pub(super) connection: Connection,
    pub(super) framer: Framer,
}

/// It holds SQLite's one write lock from start to finish, and is undone when dropped.
pub(super) struct Write<'a> {
    writer: MutexGuard<'a, Writer>,
    head: Position,
    /// The nodes that have lost a record.
    rewritten: BTreeSet<i64>,
}

const ADD: &str = "INSERT INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6)
                   ON CONFLICT (node, seconds, nanos, id) DO NOTHING";
const REPLACE: &str = "INSERT OR REPLACE INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6)";

impl<'a> Write<'a> {
    pub(super) fn begin(writer: MutexGuard<'a, Writer>) -> Result<Self> {
        writer.connection.execute_batch("BEGIN IMMEDIATE")?;
        let mut write = Self { writer, head: Position::START, rewritten: BTreeSet::new() };
        write.head = super::head(write.connection())?;
        Ok(write)
    }

    pub(super) fn connection(&self) -> &Connection {
        &self.writer.connection
    }

    /// The node's number, which it is given if it has none.
    pub(super) fn node(&self, name: &str) -> Result<i64> {
        let mut find =
            self.connection().prepare_cached("SELECT node FROM nodes WHERE name = ?1")?;
        if let Some(row) = find.query([name])?.next()? {
            return Ok(row.get(0)?);
        }
        Ok(self
            .connection()
            .prepare_cached("INSERT INTO nodes (name) VALUES (?1)")?
            .insert([name])?)
    }

    /// Gives no position to a duplicate.
    pub(super) fn add(&mut self, entry: &Entry) -> Result<Option<Position>> {
        self.insert(ADD, entry, &[])
    }

    fn insert(
        &mut self,
        sql: &str,
        Entry { record, packed }: &Entry,
        sources: &[u8],
    ) -> Result<Option<Position>> {
        if self.is_pruned(&record.node, record.time)? {
            return Ok(None);
        }
        let (position, node) = (self.head.next(), self.node(&record.node)?);
        let body = body::seal(&mut self.writer.framer, packed, &packed.record, sources)?;
        let (seconds, nanos) = (record.time.as_second(), record.time.subsec_nanosecond());
        let row = params![position.0, node, seconds, nanos, record.id.0, body];
        if self.connection().prepare_cached(sql)?.execute(row)? == 0 {
            return Ok(None);
        }
        let sql = "UPDATE nodes SET newest = ?1, retired = iif(?3 > retired, NULL, retired)
                   WHERE node = ?2";
        self.connection().prepare_cached(sql)?.execute([position.0, node, seconds])?;
        self.head = position;
        Ok(Some(position))
    }

    pub(super) fn finish(mut self) -> Result<()> {
        for node in std::mem::take(&mut self.rewritten) {
            self.head = self.head.next();
            for sql in [
                "REPLACE INTO rewrites VALUES (?1, ?2)",
                "UPDATE nodes SET newest = ?2 WHERE node = ?1",
            ] {
                self.connection().prepare_cached(sql)?.execute([node, self.head.0])?;
            }
        }
        (self.connection().prepare_cached("UPDATE fleet SET head = ?1 WHERE head < ?1")?)
            .execute([self.head.0])?;
        Ok(self.connection().execute_batch("COMMIT")?)
    }
}

impl Revision for Write<'_> {
    fn records_at(&mut self, node: &str, time: Timestamp) -> Result<Vec<Stored>> {
        let mut select = self.connection().prepare_cached(
            "SELECT id, body FROM records JOIN nodes USING (node)
             WHERE name = ?1 AND seconds = ?2 AND nanos = ?3 ORDER BY id",
        )?;
        let at = params![node, time.as_second(), time.subsec_nanosecond()];
        Ok(select.query_map(at, stored_record)?.collect::<rusqlite::Result<_>>()?)
    }

    fn is_pruned(&mut self, node: &str, time: Timestamp) -> Result<bool> {
        let sql = "SELECT 1 FROM digests JOIN nodes USING (node) WHERE name = ?1 AND seconds >= ?2";
        Ok(self.connection().prepare_cached(sql)?.exists(params![node, time.as_second()])?)
    }

    fn put(&mut self, entry: &Entry, sources: &[u8]) -> Result<()> {
        self.insert(REPLACE, entry, sources).map(drop)
    }

    fn remove(&mut self, Record { node, time, id, .. }: &Record) -> Result<()> {
        let node = self.node(node)?;
        self.rewritten.insert(node);
        let sql = "DELETE FROM records WHERE node = ?1 AND seconds = ?2 AND nanos = ?3 AND id = ?4";
        let key = params![node, time.as_second(), time.subsec_nanosecond(), id.0];
        Ok(self.connection().prepare_cached(sql)?.execute(key).map(drop)?)
    }

    fn note_import(&mut self, import: ImportId) -> Result<()> {
        Ok(self
            .connection()
            .execute("INSERT OR IGNORE INTO imports VALUES (?1)", [import.0])
            .map(drop)?)
    }

    fn knows_import(&mut self, import: ImportId) -> Result<bool> {
        Ok(self.connection().prepare("SELECT 1 FROM imports WHERE id = ?1")?.exists([import.0])?)
    }

    fn commit(self: Box<Self>) -> Result<()> {
        self.finish()
    }
}

impl Drop for Write<'_> {
    fn drop(&mut self) {
        if !self.connection().is_autocommit()
            && let Err(error) = self.connection().execute_batch("ROLLBACK")
        {
            tracing::error!("cannot undo a write: {error}");
        }
    }
}
