//! What the tests of the table format share.

mod mapping;
mod merging;
mod nccl_tests;
mod reading;
mod round_trip;
mod spellings;
mod superbench;

use gpuvitals_model::{Body, CaseResult, Record, Run};
use proptest::test_runner::{Config, RngSeed};

use super::*;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn read_with(
    table: impl AsRef<[u8]>,
    options: &Options,
) -> std::result::Result<Vec<Record>, String> {
    let mut merger = Merger::default();
    for row in Reader::new(table.as_ref(), options).map_err(|error| error.to_string())? {
        merger.add(row.map_err(|error| error.to_string())?).map_err(|clash| clash.to_string())?;
    }
    Ok(merger.drain().collect())
}

#[track_caller]
fn read(table: impl AsRef<[u8]>) -> Vec<Record> {
    read_with(table, &Options::default()).unwrap()
}

#[track_caller]
fn error(table: impl AsRef<[u8]>) -> String {
    read_with(table, &Options::default()).unwrap_err()
}

#[track_caller]
fn run_of(record: &Record) -> &Run {
    let Body::Run(run) = &record.body else { panic!("{record:?}") };
    run
}

fn results(records: &[Record]) -> Vec<CaseResult> {
    records.iter().flat_map(|record| run_of(record).results.clone()).collect()
}
