//! The move from SQLite to PostgreSQL.

use std::path::Path;

use serde::Serialize;

use super::{Damage, IfMissing, Location, Postgres, Result, Sqlite, StoreError};

/// Is told how many records have been copied, and how many there are.
pub(super) type Progress<'a> = &'a mut dyn FnMut(u64, u64);

/// What was copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Migrated {
    pub records: u64,
    pub nodes: usize,
    pub acknowledgements: usize,
    pub tokens: usize,
    pub identities: usize,
}

/// Copies all that is sound of a file that nobody else has open to an empty database, or else nothing.
pub fn migrate(
    file: &Path,
    url: &Path,
    mut progress: impl FnMut(u64, u64),
    mut damaged: impl FnMut(Damage),
) -> Result<Migrated> {
    let (Location::File(file), Location::Postgres(url)) = (Location::of(file)?, Location::of(url)?)
    else {
        return Err(StoreError::WrongWay);
    };
    let source = Sqlite::open_alone(file)?;
    Postgres::open(url, IfMissing::Create)?.fill(&source, &mut progress, &mut damaged)
}
