//! Pruning and retiring nodes, in SQLite.

use std::collections::BTreeSet;

use jiff::Timestamp;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::Sqlite;
use crate::store::{
    Digest, Horizon, Position, Result, Upkeep,
    frame::{Framer, unframe},
};

impl Upkeep for Sqlite {
    fn horizon(&self, node: &str) -> Result<Option<Horizon>> {
        self.read(|reader| horizon(reader, node))
    }

    fn horizons(&self) -> Result<Vec<(String, Horizon)>> {
        self.read(|reader| {
            let sql = "SELECT seconds, position, name FROM digests JOIN nodes USING (node)";
            let pair = |row: &Row<'_>| Ok((row.get(2)?, stored_horizon(row)?));
            reader.prepare(sql)?.query_and_then([], pair)?.collect()
        })
    }

    fn digest(&self, node: &str) -> Result<Option<Digest>> {
        self.read(|reader| {
            let sql = "SELECT seconds, position, format, body FROM digests JOIN nodes USING (node)
                       WHERE name = ?1";
            let digest = |row: &Row<'_>| {
                let body = unframe(&row.get::<_, Vec<u8>>(3)?).unwrap_or_default();
                Ok(Digest { horizon: stored_horizon(row)?, format: row.get(2)?, body })
            };
            Ok(reader.prepare_cached(sql)?.query_row([node], digest).optional()?)
        })
    }

    fn digests_in_format(&self, format: u32) -> Result<Vec<String>> {
        let sql = "SELECT name FROM digests JOIN nodes USING (node) WHERE format = ?1";
        self.read(|reader| {
            reader.prepare(sql)?.query_and_then([format], |row| Ok(row.get(0)?))?.collect()
        })
    }

    fn has_records_before(&self, node: &str, time: Timestamp) -> Result<bool> {
        let sql = "SELECT 1 FROM records JOIN nodes USING (node) WHERE name = ?1 AND seconds < ?2";
        self.read(|reader| {
            Ok(reader.prepare_cached(sql)?.exists(params![node, time.as_second()])?)
        })
    }

    fn prune(&self, name: &str, from: Option<Horizon>, digest: &Digest) -> Result<u64> {
        let Horizon { second, position: Position(position) } = digest.horizon;
        let frame = Framer::new()?.frame(&digest.body)?;
        self.write(|write| {
            let (node, connection) = (write.node(name)?, write.connection());
            // The plus keeps the planner on the node's index.
            let sql = "SELECT 1 FROM records WHERE node = ?1 AND seconds <= ?2 AND +position > ?3";
            let overtaken = connection.prepare_cached(sql)?.exists([node, second, position])?;
            if overtaken || horizon(connection, name)? != from {
                return Ok(0);
            }
            let sql = "INSERT OR REPLACE INTO digests VALUES (?1, ?2, ?3, ?4, ?5)";
            connection.execute(sql, params![node, second, position, digest.format, frame])?;
            let sql = "DELETE FROM records WHERE node = ?1 AND seconds <= ?2";
            Ok(connection.execute(sql, [node, second])? as u64)
        })
    }

    fn reclaim(&self, _: Timestamp) -> Result<()> {
        Ok(())
    }

    fn retired(&self) -> Result<BTreeSet<String>> {
        self.read(|reader| {
            let sql = "SELECT name FROM nodes WHERE retired IS NOT NULL";
            reader.prepare_cached(sql)?.query_and_then([], |row| Ok(row.get(0)?))?.collect()
        })
    }

    fn set_retired(&self, nodes: &[String], since: Option<Timestamp>) -> Result<()> {
        self.write(|write| {
            for node in nodes {
                let row = params![write.node(node)?, since.map(Timestamp::as_second)];
                write.connection().execute("UPDATE nodes SET retired = ?2 WHERE node = ?1", row)?;
            }
            Ok(())
        })
    }
}

fn horizon(connection: &Connection, node: &str) -> Result<Option<Horizon>> {
    let sql = "SELECT seconds, position FROM digests JOIN nodes USING (node) WHERE name = ?1";
    Ok(connection.prepare_cached(sql)?.query_row([node], stored_horizon).optional()?)
}

fn stored_horizon(row: &Row<'_>) -> rusqlite::Result<Horizon> {
    Ok(Horizon { second: row.get(0)?, position: Position(row.get(1)?) })
}
