//! Copies a database row by row, so that the copy is compact, and sound even if the original is not.

use std::{collections::HashMap, path::Path};

use rusqlite::{Connection, ErrorCode, params, params_from_iter, types::ToSqlOutput};

use super::{
    file::{self, is_corrupt},
    scan::{self, Found, bytes},
    untouched::Untouched,
};
use crate::store::{Damage, Result, frame::unframe};

pub(in crate::store) struct Backup(Untouched);

impl Backup {
    pub(in crate::store) fn of(database: &Path) -> Result<Self> {
        Untouched::open(database).map(Self)
    }

    /// Opens an empty file in such a way that it needs no name afterwards.
    pub(in crate::store) fn target(file: &Path) -> Result<Connection> {
        let target = file::connect_with(file, "mode=rw&vfs=unix-none")?;
        target.execute_batch(
            "PRAGMA journal_mode = OFF;
             PRAGMA synchronous = OFF;
             PRAGMA locking_mode = EXCLUSIVE;
             PRAGMA cache_size = -65536;",
        )?;
        Ok(target)
    }

    /// Copies the database as it stands at one moment. Its writers do not wait.
    pub(in crate::store) fn copy_to(
        &self,
        target: Connection,
        damaged: &mut dyn FnMut(Damage),
    ) -> Result<()> {
        self.0.read(|source| {
            let _one_moment = source.unchecked_transaction()?;
            let change = target.unchecked_transaction()?;
            target.pragma_update(None, "application_id", file::APPLICATION_ID)?;
            let schema: u32 = source.pragma_query_value(None, "user_version", |row| row.get(0))?;
            target.pragma_update(None, "user_version", schema)?;
            for name in create_tables(&target, schema)? {
                if !copy_table(source, &target, &name)? {
                    damaged(Damage(format!(
                        "the table {name} is damaged, and some of it was left out"
                    )));
                }
            }
            copy_records(source, &target, damaged)?;
            if file::check_nodes(source, Path::new("")).is_err() {
                let what = "the list of nodes is damaged, and was made anew from the records";
                damaged(Damage(what.into()));
                target.execute_batch(
                    "DELETE FROM checkpoints;
                     DELETE FROM nodes WHERE node NOT IN
                         (SELECT node FROM records UNION SELECT node FROM digests)",
                )?;
            }
            // Nothing opens without this row.
            target.execute_batch(
                "INSERT INTO fleet (head) SELECT (SELECT coalesce(max(newest), 0) FROM nodes)
                 WHERE NOT EXISTS (SELECT 1 FROM fleet)",
            )?;
            check_digests(&target, damaged)?;
            Ok(change.commit()?)
        })
    }
}

/// Makes them empty, and names all but `records`. The source's own schema may be damaged.
fn create_tables(target: &Connection, schema: u32) -> rusqlite::Result<Vec<String>> {
    file::SCHEMA.iter().take(schema as usize).try_for_each(|step| target.execute_batch(step))?;
    target.execute("DELETE FROM fleet", [])?;
    let sql = "SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'records'";
    target.prepare(sql)?.query_map([], |row| row.get(0))?.collect()
}

/// Says whether all of it could be read.
fn copy_table(source: &Connection, target: &Connection, name: &str) -> Result<bool> {
    let sql = format!("SELECT * FROM {name} NOT INDEXED");
    let width = target.prepare(&sql)?.column_count();
    let Some(mut select) = source.prepare(&sql).ok().filter(|it| it.column_count() == width) else {
        return Ok(false);
    };
    let marks = vec!["?"; width].join(", ");
    let mut insert = target.prepare(&format!("INSERT INTO {name} VALUES ({marks})"))?;
    let (mut rows, mut is_whole) = (select.query([])?, true);
    loop {
        let row = match rows.next() {
            Ok(Some(row)) => row,
            Ok(None) => return Ok(is_whole),
            Err(error) if is_corrupt(&error) => return Ok(false),
            Err(error) => return Err(error.into()),
        };
        let values = (0..width).map(|at| row.get_ref(at).map(ToSqlOutput::Borrowed));
        let values = values.collect::<rusqlite::Result<Vec<_>>>()?;
        match insert.execute(params_from_iter(values)) {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::ConstraintViolation) => {
                is_whole = false;
            }
            inserted => drop(inserted?),
        }
    }
}

fn copy_records(
    source: &Connection,
    target: &Connection,
    damaged: &mut dyn FnMut(Damage),
) -> Result<()> {
    let mut number_of = target.prepare(
        "INSERT INTO nodes (name) VALUES (?1) ON CONFLICT DO UPDATE SET name = name RETURNING node",
    )?;
    let mut insert =
        target.prepare("INSERT OR IGNORE INTO records VALUES (?1, ?2, ?3, ?4, ?5, ?6)")?;
    // Each node's number and newest position.
    let mut nodes = HashMap::<String, (i64, i64)>::new();
    scan::scan(source, &|_| false, &mut |found| {
        let Found { position, record, body, .. } = match found {
            Ok(found) => found,
            Err(damage) => {
                damaged(damage);
                return Ok(());
            }
        };
        let node = match nodes.get(&record.node) {
            Some(&(node, _)) => node,
            None => number_of.query_row([&record.node], |row| row.get(0))?,
        };
        let (seconds, nanos) = (record.time.as_second(), record.time.subsec_nanosecond());
        if insert.execute(params![position.0, node, seconds, nanos, record.id.0, body])? == 0 {
            damaged(Damage::of_record(&record.id.0, Some(&record.node), Some(record.time)));
        }
        nodes.insert(record.node, (node, position.0));
        Ok(())
    })?;
    let mut advance =
        target.prepare("UPDATE nodes SET newest = ?2 WHERE node = ?1 AND newest < ?2")?;
    nodes.into_values().try_for_each(|node| Ok(advance.execute(node).map(drop)?))
}

/// A damaged one stays, so that queries fail rather than answer without it.
fn check_digests(database: &Connection, damaged: &mut dyn FnMut(Damage)) -> Result<()> {
    let mut select = database.prepare("SELECT name, body FROM digests JOIN nodes USING (node)")?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        if unframe(bytes(row.get_ref(1)?)).is_err() {
            damaged(Damage::of_digest(&String::from_utf8_lossy(bytes(row.get_ref(0)?))));
        }
    }
    Ok(())
}
