//! Reading every record of a file that may be damaged. The table alone says what there is, since
//! a damaged index can hide records without any error.

use std::{collections::HashMap, ops::ControlFlow};

use gpuvitals_model::{Record, text::count};
use jiff::Timestamp;
use rusqlite::{Connection, Row, types::ValueRef};

use super::{file::is_corrupt, stored_record};
use crate::store::{Damage, Position, Result, Stored, VisitChecked};

/// Past an unreadable page, each of this many positions is tried before the steps grow.
const SINGLE_STEPS: i64 = 1 << 16;

/// A sound record. Its node and time are those that its checksum covers.
pub(in crate::store) struct Found {
    pub(in crate::store) position: Position,
    pub(in crate::store) record: Record,
    pub(in crate::store) stored: Stored,
    pub(super) body: Vec<u8>,
}

type VisitFound<'a> = &'a mut dyn FnMut(std::result::Result<Found, Damage>) -> Result<()>;

/// Visits the records whose positions are not to be skipped, in commit order.
pub(super) fn scan(
    connection: &Connection,
    is_skipped: &dyn Fn(i64) -> bool,
    visit: VisitFound<'_>,
) -> Result<()> {
    let last_row = |_| {
        connection.query_row("SELECT coalesce(max(position), 0) FROM records", [], |row| row.get(0))
    };
    let head: i64 = super::head(connection).map(|it| it.0).or_else(last_row)?;
    let mut select =
        connection.prepare("SELECT position FROM records NOT INDEXED WHERE position >= ?1")?;
    let (mut from, mut last, mut rows_read) = (i64::MIN, 0, 0_i64);
    let (mut lost_from, mut is_whole) = (None, true);
    let lost = |first: i64, last: i64| {
        Damage(format!(
            "the records between positions {first} and {last} are on damaged pages, and were left out"
        ))
    };
    'attempts: while from <= head {
        let mut rows = select.query([from])?;
        loop {
            let position: i64 = match rows.next() {
                Ok(Some(row)) => row.get(0)?,
                Ok(None) => break 'attempts,
                Err(error) if is_corrupt(&error) => break,
                Err(error) => return Err(error.into()),
            };
            if let Some(first) = lost_from.take() {
                visit(Err(lost(first, position.saturating_sub(1))))?;
            }
            rows_read += 1;
            if !(1..=head).contains(&position) || position <= last {
                visit(Err(Damage(format!(
                    "a record near position {last} is misplaced, and was left out"
                ))))?;
            } else if !is_skipped(position) {
                visit(record_at(connection, position)?)?;
            }
            last = if (1..=head).contains(&position) { position } else { last };
        }
        let first = *lost_from.get_or_insert(last + 1);
        from = from.max(first);
        from += 1 + (from - first) / SINGLE_STEPS;
        is_whole = false;
    }
    if let Some(first) = lost_from {
        visit(Err(lost(first, head.max(first))))?;
    }
    // A page can also lose count of its rows, which the index still lists.
    let listed = connection.query_row("SELECT count(*) FROM records", [], |row| row.get(0));
    match listed.unwrap_or(0_i64) - rows_read {
        missing @ 1.. if is_whole => {
            let records = count(missing as usize, "record");
            visit(Err(Damage(format!("a damaged page has lost {records}"))))
        }
        _ => Ok(()),
    }
}

fn record_at(connection: &Connection, position: i64) -> Result<std::result::Result<Found, Damage>> {
    let found = |row: &Row<'_>| {
        let (stored, body) = (stored_record(row)?, bytes(row.get_ref(1)?).to_vec());
        let record = stored.packed.unpack().ok();
        Ok(record.map(|record| Found { position: Position(position), record, stored, body }))
    };
    let sql = "SELECT id, body FROM records WHERE position = ?1";
    match connection.prepare_cached(sql)?.query_row([position], found) {
        Ok(Some(found)) => return Ok(Ok(found)),
        Ok(None) | Err(rusqlite::Error::QueryReturnedNoRows) => {}
        Err(error) if is_corrupt(&error) => {}
        Err(error) => return Err(error.into()),
    }
    let named = |row: &Row<'_>| {
        let time = row.get(2).ok().zip(row.get(3).ok());
        let time = time.and_then(|(seconds, nanos)| Timestamp::new(seconds, nanos).ok());
        Ok(Damage::of_record(bytes(row.get_ref(0)?), row.get::<_, String>(1).ok().as_deref(), time))
    };
    let sql = "SELECT id, name, seconds, nanos FROM records LEFT JOIN nodes USING (node)
               WHERE position = ?1";
    Ok(Err(connection.query_row(sql, [position], named).unwrap_or_else(|_| {
        Damage(format!("the record at position {position} is damaged, and was left out"))
    })))
}

pub(super) fn bytes(value: ValueRef<'_>) -> &[u8] {
    value.as_bytes().unwrap_or_default()
}

/// Node by node and in order of time as far as the index leads to sound records, and then the rest.
pub(super) fn in_order(connection: &Connection, visit: VisitChecked<'_>) -> Result<()> {
    let _one_moment = connection.unchecked_transaction()?;
    // A bit for each position.
    let mut seen = HashMap::<i64, u64>::new();
    let place = |position: i64| (position >> 6, 1 << (position & 63));
    let mut nodes = connection.prepare("SELECT node FROM nodes ORDER BY name")?;
    let mut history = connection.prepare(
        "SELECT id, body, position FROM records WHERE node = ?1 ORDER BY seconds, nanos, id",
    )?;
    for node in nodes.query_map([], |row| row.get::<_, i64>(0))?.map_while(|node| node.ok()) {
        let rows = history.query_map([node], |row| Ok((stored_record(row)?, row.get(2)?)))?;
        for (stored, position) in rows.map_while(|row| row.ok()) {
            let (word, bit) = place(position);
            let word = seen.entry(word).or_default();
            if *word & bit == 0 && !stored.is_damaged() {
                *word |= bit;
                if visit(Ok(stored.packed)).is_break() {
                    return Ok(());
                }
            }
        }
    }
    let is_seen = |position| {
        let (word, bit) = place(position);
        seen.get(&word).is_some_and(|word| word & bit != 0)
    };
    let mut flow = ControlFlow::Continue(());
    scan(connection, &is_seen, &mut |found| {
        if flow.is_continue() {
            flow = visit(found.map(|found| found.stored.packed));
        }
        Ok(())
    })
}
