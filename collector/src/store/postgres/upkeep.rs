//! Pruning and retiring nodes, in PostgreSQL. Pruning only moves a node's horizon; the records go
//! when their whole week can.

use std::{collections::BTreeSet, time::SystemTime};

use jiff::Timestamp;
use tokio_postgres::Row;

use super::{
    Postgres,
    connection::Connection,
    schema::REVISION_LOCK,
    values::{Fields, Text, fields, text},
    weeks::Week,
};
use crate::store::{
    Digest, Horizon, Position, Result, Upkeep,
    frame::{Framer, unframe},
};

impl Upkeep for Postgres {
    fn horizon(&self, node: &str) -> Result<Option<Horizon>> {
        let sql = "SELECT seconds, position FROM digests WHERE node = $1";
        self.pool.get()?.rows(sql, &[&Text(node)])?.first().map(stored_horizon).transpose()
    }

    fn horizons(&self) -> Result<Vec<(String, Horizon)>> {
        let rows = self.pool.get()?.rows("SELECT seconds, position, node FROM digests", &[])?;
        rows.iter().map(|row| Ok((text(row, 2)?, stored_horizon(row)?))).collect()
    }

    fn digest(&self, node: &str) -> Result<Option<Digest>> {
        let sql = "SELECT seconds, position, format, body FROM digests WHERE node = $1";
        let digest = |row: &Row| {
            let (format, frame): (i64, &[u8]) = (row.try_get(2)?, row.try_get(3)?);
            let body = unframe(frame).unwrap_or_default();
            Ok(Digest { horizon: stored_horizon(row)?, format: format as u32, body })
        };
        self.pool.get()?.rows(sql, &[&Text(node)])?.first().map(digest).transpose()
    }

    fn digests_in_format(&self, format: u32) -> Result<Vec<String>> {
        let sql = "SELECT node FROM digests WHERE format = $1";
        self.pool.get()?.rows(sql, &[&i64::from(format)])?.iter().map(|row| text(row, 0)).collect()
    }

    fn has_records_before(&self, node: &str, time: Timestamp) -> Result<bool> {
        let sql = "SELECT EXISTS (SELECT FROM unpruned WHERE node = $1 AND seconds < $2)";
        self.pool.get()?.value(sql, &[&Text(node), &time.as_second()])
    }

    fn prune(&self, node: &str, from: Option<Horizon>, digest: &Digest) -> Result<u64> {
        let (second, position) = from.map(|from| (from.second, from.position.0)).unzip();
        let digest = digest_row(node, digest)?;
        let pruned: i64 =
            self.pool.get()?.value("SELECT prune($1, $2, $3)", &[&digest, &second, &position])?;
        Ok(pruned as u64)
    }

    fn reclaim(&self, before: Timestamp) -> Result<()> {
        let db = &mut *self.pool.get()?;
        db.be_patient()?;
        // PostgreSQL's dates do not go back as far as ours.
        let before = Week::of(before.max(Timestamp::UNIX_EPOCH)).start();
        let sql = "SELECT week FROM partitions WHERE week < $1
                   UNION SELECT week FROM layouts WHERE week < $1";
        for week in db.rows(sql, &[&before])? {
            let week: SystemTime = week.try_get(0)?;
            db.execute("SELECT drop_week($1, $2)", &[&week, &REVISION_LOCK])?;
        }
        Ok(())
    }

    fn retired(&self) -> Result<BTreeSet<String>> {
        let rows = self.pool.get()?.rows("SELECT node FROM retirements", &[])?;
        rows.iter().map(|row| text(row, 0)).collect()
    }

    fn set_retired(&self, nodes: &[String], since: Option<Timestamp>) -> Result<()> {
        set_retired(&mut *self.pool.get()?, nodes, since)
    }
}

fn stored_horizon(row: &Row) -> Result<Horizon> {
    Ok(Horizon { second: row.try_get(0)?, position: Position(row.try_get(1)?) })
}

pub(super) fn digest_row<'a>(node: &'a str, digest: &Digest) -> Result<Fields<'a>> {
    let (Horizon { second, position }, format) = (digest.horizon, i64::from(digest.format));
    Ok(fields![Text(node), second, position.0, format, Framer::new()?.frame(&digest.body)?])
}

pub(super) fn set_retired(
    db: &mut Connection,
    nodes: &[String],
    since: Option<Timestamp>,
) -> Result<()> {
    let nodes = Vec::from_iter(nodes.iter().map(|node| Text(node)));
    let retire = "INSERT INTO retirements SELECT DISTINCT unnest($1::text[]), $2::bigint
                  ON CONFLICT (node) DO UPDATE SET seconds = excluded.seconds";
    let changed = match since {
        Some(since) => db.execute(retire, &[&nodes, &since.as_second()]),
        None => db.execute("DELETE FROM retirements WHERE node = ANY ($1)", &[&nodes]),
    };
    changed.map(drop)
}
