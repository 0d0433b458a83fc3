//! The store in PostgreSQL, which any number of collectors may share: a row for each record, in
//! weekly partitions, under views that others may read.

mod address;
mod announcements;
mod connection;
mod credentials;
mod filling;
mod layout;
mod peers;
mod pool;
mod row;
mod schema;
#[cfg(test)]
pub(super) mod scratch;
mod servers;
mod tls;
mod upkeep;
mod values;
mod weeks;
mod write;

use std::{ops::ControlFlow, time::SystemTime};

use gpuvitals_model::{finding::Acknowledgement, history::Silence};
use jiff::Timestamp;

use self::{
    address::Address,
    connection::{Connection, Params},
    pool::Pool,
    row::stored_record,
    values::{Text, fields, text},
    weeks::Partitions,
};
use super::{
    Change, Damage, Entry, FleetKind, IfMissing, Position, Result, Revision, Store, StoreError,
    Upkeep, Visit, VisitChecked,
    frame::{Framer, unframe},
    peers::Peers,
};

pub(super) struct Postgres {
    pool: Pool,
    partitions: Partitions,
}

impl Postgres {
    pub(super) fn open(url: &str, if_missing: IfMissing) -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let pool = Pool::new(Address::parse(url, variable)?);
        let location = pool.address.to_string();
        // The pool's connections need the schema.
        let first = Connection::open(&pool.address);
        match first.and_then(|mut db| schema::prepare(&mut db, &location, if_missing)) {
            Ok(()) => Ok(Self { pool, partitions: Partitions::default() }),
            Err(StoreError::Failed(reason)) => Err(StoreError::Unopenable { location, reason }),
            Err(refusal) => Err(refusal),
        }
    }

    /// For a query of `id, body, cut, measures, position`.
    fn visit(&self, sql: &'static str, params: Params<'_>, visit: Visit<'_>) -> Result<()> {
        let mut db = self.pool.get()?;
        db.each(sql, params, |row| Ok(visit(Position(row.try_get(4)?), stored_record(row)?.packed)))
    }
}

impl Store for Postgres {
    fn append(&self, entries: &[Entry]) -> Result<Vec<Option<Position>>> {
        write::append(self, entries)
    }

    fn is_live(&self) -> Result<bool> {
        self.pool.get()?.value("SELECT live FROM fleet", &[])
    }

    fn revise(&self) -> Result<Box<dyn Revision + '_>> {
        Ok(Box::new(write::Staging::begin(self)?))
    }

    fn head(&self) -> Result<Position> {
        self.pool.get()?.value("SELECT head FROM fleet", &[]).map(Position)
    }

    fn changes(&self, after: Position) -> Result<Vec<Change>> {
        let sql = "SELECT name, newest FROM nodes WHERE newest > $1 ORDER BY newest";
        let rows = self.pool.get()?.rows(sql, &[&after.0])?;
        let change = |row| Ok(Change { node: text(row, 0)?, position: Position(row.try_get(1)?) });
        rows.iter().map(change).collect()
    }

    fn feed(&self, after: Position, through: Position, visit: Visit<'_>) -> Result<()> {
        let sql = "SELECT id, body, cut, measures, position FROM records
                   WHERE position > $1 AND position <= $2 ORDER BY position";
        self.visit(sql, &[&after.0, &through.0], visit)
    }

    fn history(&self, node: &str, after: Position, visit: Visit<'_>) -> Result<()> {
        // The sum keeps the planner on the node's index, rather than on everybody's rows.
        let sql = "SELECT id, body, cut, measures, position FROM unpruned
                   WHERE node = $1 AND position + 0 > $2 ORDER BY time, nanos, id";
        self.visit(sql, &[&Text(node), &after.0], visit)
    }

    fn every_record(&self, visit: VisitChecked<'_>) -> Result<()> {
        let mut nodes =
            Vec::from_iter(self.changes(Position::START)?.into_iter().map(|it| it.node));
        nodes.sort();
        let sql = "SELECT id, body, cut, measures, time FROM unpruned
                   WHERE node = $1 ORDER BY time, nanos, id";
        let mut flow = ControlFlow::Continue(());
        for node in nodes {
            self.pool.get()?.each(sql, &[&Text(&node)], |row| {
                let (stored, time) = (stored_record(row)?, row.try_get::<_, SystemTime>(4)?);
                flow = visit(match stored.is_damaged() {
                    true => {
                        Err(Damage::of_record(&stored.packed.id, Some(&node), time.try_into().ok()))
                    }
                    false => Ok(stored.packed),
                });
                Ok(flow)
            })?;
            if flow.is_break() {
                break;
            }
        }
        Ok(())
    }

    fn last_rewrite(&self, node: Option<&str>) -> Result<Position> {
        let sql = match node {
            Some(_) => "SELECT coalesce(max(position), 0) FROM rewrites WHERE node = $1",
            None => "SELECT coalesce(max(position), 0) FROM rewrites WHERE $1::text IS NULL",
        };
        self.pool.get()?.value(sql, &[&node.map(Text)]).map(Position)
    }

    fn checkpoint(&self, node: &str, format: u32) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT (SELECT body FROM checkpoints WHERE node = $1 AND format = $2)";
        let frame: Option<Vec<u8>> =
            self.pool.get()?.value(sql, &[&Text(node), &i64::from(format)])?;
        Ok(frame.and_then(|frame| unframe(&frame).ok()))
    }

    fn save_checkpoints(&self, format: u32, checkpoints: &[(String, Vec<u8>)]) -> Result<()> {
        save_checkpoints(&mut *self.pool.get()?, format, checkpoints)
    }

    fn acknowledgements(&self) -> Result<Vec<Acknowledgement>> {
        let sql = "SELECT json FROM acknowledgements ORDER BY finding";
        let rows = self.pool.get()?.rows(sql, &[])?;
        rows.iter().map(|row| Ok(serde_json::from_str(row.try_get(0)?)?)).collect()
    }

    fn acknowledge(&self, acknowledgement: &Acknowledgement) -> Result<()> {
        acknowledge(&mut *self.pool.get()?, acknowledgement)
    }

    fn withdraw_acknowledgement(&self, finding: &str) -> Result<bool> {
        let sql = "DELETE FROM acknowledgements WHERE finding = $1";
        Ok(self.pool.get()?.execute(sql, &[&Text(finding)])? > 0)
    }

    fn silences(&self, known: usize) -> Result<Vec<Silence>> {
        let sql = "SELECT json FROM silences WHERE number >= $1 ORDER BY number";
        let rows = self.pool.get()?.rows(sql, &[&(known as i64)])?;
        rows.iter().map(|row| Ok(serde_json::from_str(row.try_get(0)?)?)).collect()
    }

    fn add_silence(&self, silence: &Silence) -> Result<()> {
        let db = &mut *self.pool.get()?;
        db.begin()?;
        db.script("LOCK TABLE silences IN EXCLUSIVE MODE")?;
        add_silence(db, silence)?;
        db.commit()
    }

    fn contacts(&self) -> Result<Vec<(String, Timestamp)>> {
        let presences = self.membership(Default::default())?.presences.into_iter();
        Ok(presences.map(|presence| (presence.node, presence.contact.heard)).collect())
    }

    fn save_contacts(&self, contacts: &[(String, Timestamp)]) -> Result<()> {
        peers::save_contacts(&mut *self.pool.get()?, contacts)
    }

    fn claim(&self, kind: FleetKind, overrule: bool) -> Result<FleetKind> {
        let sql = "UPDATE fleet SET kind = CASE WHEN $2 THEN $1 ELSE coalesce(kind, $1) END
                   RETURNING kind";
        let held: String = self.pool.get()?.value(sql, &[&kind.to_string(), &overrule])?;
        Ok(held.parse().unwrap_or(FleetKind::Real))
    }

    fn upkeep(&self) -> &dyn Upkeep {
        self
    }

    fn peers(&self) -> Option<&dyn Peers> {
        Some(self)
    }
}

fn save_checkpoints(db: &mut Connection, format: u32, saved: &[(String, Vec<u8>)]) -> Result<()> {
    let (mut framer, mut rows) = (Framer::new()?, Vec::new());
    for (node, body) in saved {
        rows.push(fields![Text(node), i64::from(format), framer.frame(body)?]);
    }
    let sql = "INSERT INTO checkpoints SELECT * FROM unnest($1::checkpoints[]) ORDER BY node
               ON CONFLICT (node) DO UPDATE SET format = excluded.format, body = excluded.body";
    db.execute(sql, &[&rows]).map(drop)
}

fn add_silence(db: &mut Connection, silence: &Silence) -> Result<()> {
    let sql = "INSERT INTO silences SELECT count(*), $1 FROM silences";
    db.execute(sql, &[&serde_json::to_string(silence)?]).map(drop)
}

fn acknowledge(db: &mut Connection, acknowledgement: &Acknowledgement) -> Result<()> {
    let sql = "INSERT INTO acknowledgements VALUES ($1, $2)
               ON CONFLICT (finding) DO UPDATE SET json = excluded.json";
    let json = serde_json::to_string(acknowledgement)?;
    db.execute(sql, &[&Text(&acknowledgement.finding), &json]).map(drop)
}
