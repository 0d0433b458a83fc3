//! The store in one SQLite file: a compressed row for each record, written ahead and fully synced.
//! One connection writes, and readers never wait for it.

mod announcements;
mod backup;
mod credentials;
mod dump;
mod file;
mod scan;
mod untouched;
mod upkeep;
mod write;

use std::{
    path::{Path, PathBuf},
    sync::Mutex,
};

pub(super) use backup::Backup;
use gpuvitals_model::{finding::Acknowledgement, history::Silence};
use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Params, Row, params};
pub(super) use scan::Found;
use untouched::Untouched;
use write::{Write, Writer};

use super::{
    Change, Entry, FleetKind, IfMissing, Position, Result, Revision, Store, StoreError, Stored,
    Upkeep, Visit, VisitChecked,
    frame::{Framer, unframe},
};
use crate::lock;

pub(super) struct Sqlite {
    path: PathBuf,
    connections: Connections,
}

enum Connections {
    Usual {
        // Dropped first, so that the writer is last out and folds the log into the file.
        idle_readers: Mutex<Vec<Connection>>,
        writer: Mutex<Writer>,
    },
    ReadOnly {
        file: Mutex<Untouched>,
        reason: String,
    },
}

impl Sqlite {
    /// A file that cannot be written is opened for reading, unless it is asked for to store records.
    pub(super) fn open(path: &Path, if_missing: IfMissing) -> Result<Self> {
        file::provide(path, if_missing)?;
        match file::writer(path, if_missing) {
            Ok(connection) => {
                let writer = Mutex::new(Writer { connection, framer: Framer::new()? });
                let connections = Connections::Usual { idle_readers: Mutex::default(), writer };
                Ok(Self { path: path.to_owned(), connections })
            }
            Err(failure) if if_missing == IfMissing::Fail && failure.may_be_readable() => {
                Self::read_only(path, Untouched::open(path)?, failure.reason(path))
            }
            Err(failure) => Err(failure.at(path)),
        }
    }

    fn read_only(path: &Path, file: Untouched, reason: String) -> Result<Self> {
        let file = file.in_todays_schema()?.into();
        Ok(Self { path: path.to_owned(), connections: Connections::ReadOnly { file, reason } })
    }

    /// `query` must not call the store.
    fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle_readers = match &self.connections {
            Connections::Usual { idle_readers, .. } => idle_readers,
            Connections::ReadOnly { file, .. } => return lock(file).read(query),
        };
        let idle = lock(idle_readers).pop();
        let reader = idle.map_or_else(|| file::reader(&self.path), Ok)?;
        let answer = query(&reader);
        lock(idle_readers).push(reader);
        answer
    }

    fn begin(&self) -> Result<Write<'_>> {
        match &self.connections {
            Connections::Usual { writer, .. } => Write::begin(lock(writer)),
            Connections::ReadOnly { reason, .. } => Err(StoreError::Unwritable {
                location: self.path.display().to_string(),
                reason: reason.clone(),
            }),
        }
    }

    /// For a query of `id, body, position`.
    fn visit(&self, sql: &str, params: impl Params, visit: Visit<'_>) -> Result<()> {
        self.read(|reader| {
            let mut select = reader.prepare_cached(sql)?;
            let mut rows = select.query(params)?;
            while let Some(row) = rows.next()? {
                if visit(Position(row.get(2)?), stored_record(row)?.packed).is_break() {
                    break;
                }
            }
            Ok(())
        })
    }

    fn write<T>(&self, change: impl FnOnce(&mut Write<'_>) -> Result<T>) -> Result<T> {
        let mut write = self.begin()?;
        let answer = change(&mut write)?;
        write.finish().map(|()| answer)
    }
}

impl Store for Sqlite {
    fn append(&self, entries: &[Entry]) -> Result<Vec<Option<Position>>> {
        self.write(|write| {
            let sql = "UPDATE fleet SET live = 1 WHERE NOT live";
            write.connection().prepare_cached(sql)?.execute([])?;
            entries.iter().map(|entry| write.add(entry)).collect()
        })
    }

    fn is_live(&self) -> Result<bool> {
        self.read(|reader| Ok(reader.query_row("SELECT live FROM fleet", [], |row| row.get(0))?))
    }

    fn revise(&self) -> Result<Box<dyn Revision + '_>> {
        Ok(Box::new(self.begin()?))
    }

    fn head(&self) -> Result<Position> {
        self.read(head)
    }

    fn changes(&self, after: Position) -> Result<Vec<Change>> {
        self.read(|reader| {
            if after == Position::START {
                file::check_nodes(reader, &self.path)?;
            }
            if head(reader)? <= after {
                return Ok(Vec::new());
            }
            let sql = "SELECT name, newest FROM nodes WHERE newest > ?1 ORDER BY newest";
            let change =
                |row: &Row<'_>| Ok(Change { node: row.get(0)?, position: Position(row.get(1)?) });
            reader.prepare_cached(sql)?.query_and_then([after.0], change)?.collect()
        })
    }

    fn history(&self, node: &str, after: Position, visit: Visit<'_>) -> Result<()> {
        // The plus keeps the planner on the node's index, rather than on everybody's rows.
        let sql = "SELECT id, body, position FROM records
                   WHERE node = (SELECT node FROM nodes WHERE name = ?1) AND +position > ?2
                   ORDER BY seconds, nanos, id";
        self.visit(sql, params![node, after.0], visit)
    }

    fn feed(&self, after: Position, through: Position, visit: Visit<'_>) -> Result<()> {
        let sql = "SELECT id, body, position FROM records
                   WHERE position > ?1 AND position <= ?2 ORDER BY position";
        self.visit(sql, [after.0, through.0], visit)
    }

    fn every_record(&self, visit: VisitChecked<'_>) -> Result<()> {
        self.read(|reader| scan::in_order(reader, visit))
    }

    fn last_rewrite(&self, node: Option<&str>) -> Result<Position> {
        let sql = match node {
            Some(_) => "SELECT max(position) FROM rewrites JOIN nodes USING (node) WHERE name = ?1",
            None => "SELECT max(position) FROM rewrites WHERE ?1 IS NULL",
        };
        let last: Option<i64> = self.read(|reader| {
            Ok(reader.prepare_cached(sql)?.query_row([node], |row| row.get(0))?)
        })?;
        Ok(last.map_or(Position::START, Position))
    }

    fn checkpoint(&self, node: &str, format: u32) -> Result<Option<Vec<u8>>> {
        self.read(|reader| {
            let mut select = reader.prepare_cached(
                "SELECT body FROM checkpoints JOIN nodes USING (node)
                 WHERE name = ?1 AND format = ?2",
            )?;
            let frame: Option<Vec<u8>> =
                select.query_row(params![node, format], |row| row.get(0)).optional()?;
            Ok(frame.and_then(|frame| unframe(&frame).ok()))
        })
    }

    fn save_checkpoints(&self, format: u32, checkpoints: &[(String, Vec<u8>)]) -> Result<()> {
        // Compressed first, so that ingest does not wait for that.
        let mut framer = Framer::new()?;
        let frames = checkpoints.iter().map(|(node, body)| Ok((node, framer.frame(body)?)));
        let frames: Vec<_> = frames.collect::<Result<_>>()?;
        self.write(|write| {
            let sql = "INSERT OR REPLACE INTO checkpoints VALUES (?1, ?2, ?3)";
            let mut insert = write.connection().prepare_cached(sql)?;
            for (node, frame) in frames {
                insert.execute(params![write.node(node)?, format, frame])?;
            }
            Ok(())
        })
    }

    fn acknowledgements(&self) -> Result<Vec<Acknowledgement>> {
        self.read(|reader| {
            let sql = "SELECT json FROM acknowledgements ORDER BY finding";
            let parse = |row: &Row<'_>| Ok(serde_json::from_str(&row.get::<_, String>(0)?)?);
            reader.prepare_cached(sql)?.query_and_then([], parse)?.collect()
        })
    }

    fn acknowledge(&self, acknowledgement: &Acknowledgement) -> Result<()> {
        let row = [&acknowledgement.finding, &serde_json::to_string(acknowledgement)?];
        let sql = "INSERT OR REPLACE INTO acknowledgements VALUES (?1, ?2)";
        self.write(|write| Ok(write.connection().execute(sql, row).map(drop)?))
    }

    fn withdraw_acknowledgement(&self, finding: &str) -> Result<bool> {
        let sql = "DELETE FROM acknowledgements WHERE finding = ?1";
        self.write(|write| Ok(write.connection().execute(sql, [finding])? > 0))
    }

    fn silences(&self, known: usize) -> Result<Vec<Silence>> {
        self.read(|reader| {
            let sql = "SELECT json FROM silences WHERE number >= ?1 ORDER BY number";
            let parse = |row: &Row<'_>| Ok(serde_json::from_str(&row.get::<_, String>(0)?)?);
            reader.prepare_cached(sql)?.query_and_then([known as i64], parse)?.collect()
        })
    }

    fn add_silence(&self, silence: &Silence) -> Result<()> {
        let (sql, json) = (
            "INSERT INTO silences SELECT count(*), ?1 FROM silences",
            serde_json::to_string(silence)?,
        );
        self.write(|write| Ok(write.connection().execute(sql, [&json]).map(drop)?))
    }

    fn contacts(&self) -> Result<Vec<(String, Timestamp)>> {
        self.read(|reader| {
            let sql = "SELECT name, heard FROM nodes WHERE heard IS NOT NULL ORDER BY name";
            let contact = |row: &Row<'_>| Ok((row.get(0)?, Timestamp::from_second(row.get(1)?)?));
            reader.prepare(sql)?.query_and_then([], contact)?.collect()
        })
    }

    fn save_contacts(&self, contacts: &[(String, Timestamp)]) -> Result<()> {
        self.write(|write| {
            let mut upsert = write.connection().prepare(
                "INSERT INTO nodes (name, heard) VALUES (?1, ?2)
                 ON CONFLICT (name) DO UPDATE SET heard = iif(heard BETWEEN ?2 AND ?3, heard, ?2)",
            )?;
            let now = Timestamp::now().as_second();
            for (node, heard) in contacts {
                upsert.execute(params![node, heard.as_second(), now])?;
            }
            write.connection().execute("UPDATE fleet SET contacts_saved = ?1", [now])?;
            Ok(())
        })
    }

    fn contacts_saved(&self) -> Result<Option<Timestamp>> {
        let sql = "SELECT contacts_saved FROM fleet";
        let saved: Option<i64> =
            self.read(|reader| Ok(reader.query_row(sql, [], |row| row.get(0))?))?;
        Ok(saved.map(Timestamp::from_second).transpose()?)
    }

    fn claim(&self, kind: FleetKind, overrule: bool) -> Result<FleetKind> {
        let sql = "UPDATE fleet SET kind = iif(?2, ?1, coalesce(kind, ?1)) RETURNING kind";
        let held: String = self.write(|write| {
            let claim = params![kind.to_string(), overrule];
            Ok(write.connection().query_row(sql, claim, |row| row.get(0))?)
        })?;
        Ok(held.parse().unwrap_or(FleetKind::Real))
    }

    fn upkeep(&self) -> &dyn Upkeep {
        self
    }
}

fn head(connection: &Connection) -> Result<Position> {
    let mut select = connection.prepare_cached("SELECT head FROM fleet")?;
    Ok(Position(select.query_row([], |row| row.get(0))?))
}

/// From a row that starts with an id and a body.
fn stored_record(row: &Row<'_>) -> rusqlite::Result<Stored> {
    Ok(Stored::open(scan::bytes(row.get_ref(0)?), scan::bytes(row.get_ref(1)?), Some))
}
