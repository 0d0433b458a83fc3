//! What the results view needs of a run besides its measures: which case ran on which GPU, and how
//! it ended. Nearly all runs of a suite agree on that, so it is stored once a week and not with each.

use std::collections::BTreeMap;

use gpuvitals_model::{CaseResult, Measure, Run};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

use super::{
    connection::Connection,
    row::Incoming,
    values::{Fields, Text, fields},
    weeks::Week,
};
use crate::store::Result;

/// The record itself keeps all of a message.
const MESSAGE_BYTES: usize = 1024;
/// A small record can name a long case very often. These two keep a statement below the server's
/// limit, so that such a record stays out of the view and blocks nothing.
const LARGEST_BYTES: usize = 32 << 20;
const STORED_AT_ONCE: usize = 8;

pub(super) struct Layout<'a> {
    pub(super) id: [u8; 16],
    week: Week,
    run: &'a Run,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Answer<'a> {
    case: &'a str,
    status: &'static str,
    class: Option<&'static str>,
    message: Option<&'a str>,
    memory_bytes: Option<i64>,
    is_throughput: Option<bool>,
}

impl<'a> From<&'a CaseResult> for Answer<'a> {
    fn from(CaseResult { case, outcome, memory_bytes, measure, .. }: &'a CaseResult) -> Self {
        Self {
            case,
            status: outcome.status().into(),
            class: outcome.failure().map(|failure| failure.class.into()),
            message: outcome.message().map(|it| &it[..it.floor_char_boundary(MESSAGE_BYTES)]),
            memory_bytes: memory_bytes.and_then(|bytes| bytes.try_into().ok()),
            is_throughput: measure.map(|measure| matches!(measure, Measure::Throughput(_))),
        }
    }
}

impl<'a> Layout<'a> {
    pub(super) fn of(incoming: &Incoming<'a>, scratch: &mut Vec<u8>) -> Option<Self> {
        let run = incoming.run().filter(|run| !run.results.is_empty())?;
        scratch.clear();
        for result in &run.results {
            let Answer { case, status, class, message, memory_bytes, is_throughput } =
                result.into();
            for text in [case, status, class.unwrap_or_default(), message.unwrap_or_default()] {
                scratch.extend_from_slice(text.as_bytes());
                // No UTF-8 has this byte.
                scratch.push(0xff);
            }
            scratch.extend_from_slice(&memory_bytes.unwrap_or(-1).to_le_bytes());
            scratch.extend_from_slice(&slot(result).to_le_bytes());
            scratch.push(is_throughput.map_or(2, u8::from));
            if scratch.len() > LARGEST_BYTES {
                return None;
            }
        }
        Some(Self { id: xxh3_128(scratch).to_le_bytes(), week: incoming.week(), run })
    }

    /// A row of `layouts`.
    fn row(&self) -> Fields<'a> {
        let mut results = Vec::from_iter(&self.run.results);
        results.sort_by_key(|result| result.measure.is_none());
        let (mut numbers, mut answers) = (FxHashMap::default(), Vec::new());
        let number = |&result: &&'a CaseResult| {
            *numbers.entry(Answer::from(result)).or_insert_with_key(|answer| {
                answers.push(*answer);
                answers.len() as i32
            })
        };
        let numbered = Vec::from_iter(results.iter().map(number));
        fields![
            self.week.start(),
            self.id.to_vec(),
            Vec::from_iter(results.into_iter().map(slot)),
            numbered,
            Vec::from_iter(answers.iter().map(|answer| Text(answer.case))),
            Vec::from_iter(answers.iter().map(|answer| answer.status)),
            Vec::from_iter(answers.iter().map(|answer| answer.class)),
            Vec::from_iter(answers.iter().map(|answer| answer.message.map(Text))),
            Vec::from_iter(answers.iter().map(|answer| answer.memory_bytes)),
            Vec::from_iter(answers.iter().map(|answer| answer.is_throughput)),
        ]
    }
}

fn slot(result: &CaseResult) -> i32 {
    result.gpu.map_or(0, |index| i32::from(index) + 1)
}

/// Stores those that the database lacks.
pub(super) fn provide(db: &mut Connection, layouts: &[Option<Layout<'_>>]) -> Result<()> {
    let distinct = BTreeMap::from_iter(layouts.iter().flatten().map(|it| ((it.week, it.id), it)));
    let distinct = Vec::from_iter(distinct.into_values());
    let weeks = Vec::from_iter(distinct.iter().map(|layout| layout.week.start()));
    let ids = Vec::from_iter(distinct.iter().map(|layout| &layout.id[..]));
    let missing: Vec<i64> = db.value(
        "SELECT array(
             SELECT place - 1
             FROM unnest($1::timestamptz[], $2::bytea[]) WITH ORDINALITY AS new (week, id, place)
             WHERE (SELECT true FROM layouts WHERE week = new.week AND id = new.id) IS NULL)",
        &[&weeks, &ids],
    )?;
    // In one order for all collectors, so that two who bring the same ones do not deadlock.
    for places in missing.chunks(STORED_AT_ONCE) {
        let rows = Vec::from_iter(places.iter().map(|&at| distinct[at as usize].row()));
        let sql = "INSERT INTO layouts SELECT * FROM unnest($1::layouts[]) ON CONFLICT DO NOTHING";
        db.execute(sql, &[&rows])?;
    }
    Ok(())
}
