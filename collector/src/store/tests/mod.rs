//! A database of either kind for a test, and the way to run a test on both.

mod damage;
mod file;
mod postgres;
mod suite;

use std::path::PathBuf;

use tempfile::{TempDir, tempdir};

use super::*;
use crate::fixtures::{entry, passing};

/// Makes two tests of each function that takes a [`Database`].
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $test() {
                super::$test(&super::Database::sqlite());
            })*
        }

        mod postgres {
            $(#[test]
            #[ignore = "needs PostgreSQL: run .ci/postgres"]
            fn $test() {
                super::$test(&super::Database::postgres());
            })*
        }
    };
}
pub(crate) use on_both_stores;

pub(crate) enum Database {
    Sqlite(TempDir),
    Postgres(Scratch),
}

impl Database {
    pub(crate) fn sqlite() -> Self {
        Self::Sqlite(tempdir().unwrap())
    }

    pub(crate) fn postgres() -> Self {
        Self::Postgres(Scratch::new())
    }

    /// An empty one of the same kind.
    pub(crate) fn another(&self) -> Self {
        if self.is_file() { Self::sqlite() } else { Self::postgres() }
    }

    fn is_file(&self) -> bool {
        matches!(self, Self::Sqlite(_))
    }

    /// For `--db`.
    pub(crate) fn path(&self) -> PathBuf {
        match self {
            Self::Sqlite(folder) => folder.path().join("fleet.db"),
            Self::Postgres(scratch) => scratch.url.clone().into(),
        }
    }

    /// Each call stands for another process.
    fn connect(&self) -> Box<dyn Store> {
        open(&self.path(), IfMissing::Create).unwrap()
    }
}

fn append(store: &dyn Store, runs: &[(&str, i64)]) -> Vec<Option<i64>> {
    let entries = Vec::from_iter(runs.iter().map(|&(node, hour)| entry(passing(node, hour))));
    store.append(&entries).unwrap().into_iter().map(|position| Some(position?.0)).collect()
}

fn visited(read: impl FnOnce(Visit<'_>) -> Result<()>) -> Vec<PackedRecord> {
    let mut records = Vec::new();
    let mut keep = |_, packed| {
        records.push(packed);
        ControlFlow::Continue(())
    };
    read(&mut keep).unwrap();
    records
}

fn history(store: &dyn Store, node: &str, after: i64) -> Vec<Record> {
    let records = visited(|visit| store.history(node, Position(after), visit));
    records.iter().map(|packed| packed.unpack().unwrap()).collect()
}

fn feed(store: &dyn Store, after: i64) -> Vec<String> {
    let changes = store.changes(Position(after)).unwrap();
    changes.iter().map(|change| format!("{}@{}", change.node, change.position.0)).collect()
}

/// Only recent weeks get partitions.
fn this_hour() -> i64 {
    Timestamp::now().duration_since(crate::fixtures::at(0)).as_hours()
}
