//! Where the fleet's history is kept. Nothing outside this module knows which database it is.
//!
//! A write that returns `Ok` is on disk. Checkpoints alone can be made again, from the records
//! and the digests of those that were pruned.

pub(crate) mod announcements;
mod backup;
mod body;
pub(crate) mod credentials;
mod frame;
mod migration;
pub(crate) mod peers;
mod postgres;
mod sqlite;
#[cfg(test)]
pub(crate) mod tests;
mod upkeep;

use std::{io, ops::ControlFlow, path::Path};

pub use backup::back_up;
pub use body::Damage;
pub(crate) use body::Stored;
use gpuvitals_model::{Origin, Record, finding::Acknowledgement, history::Silence};
use gpuvitals_proto::v1::PackedRecord;
use jiff::Timestamp;
pub use migration::{Migrated, migrate};
use serde::{Deserialize, Serialize};
pub(crate) use upkeep::{Digest, Horizon, Upkeep};

#[cfg(test)]
pub(crate) use self::postgres::scratch::Scratch;
use self::{postgres::Postgres, sqlite::Sqlite};

/// A place in the order in which records were committed, by whichever process. Positions start at
/// 1 and are given out without gaps, and whoever can see one can see all before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Position(i64);

impl Position {
    pub(crate) const START: Self = Self(0);

    pub(crate) fn next(self) -> Self {
        Self(self.0 + 1)
    }

    pub(crate) fn previous(self) -> Self {
        Self(self.0 - 1)
    }

    /// How many positions lie after `earlier`, up to this one.
    pub(crate) fn since(self, earlier: Self) -> u64 {
        (self.0 - earlier.0).max(0) as u64
    }
}

/// A checked record, in both its forms.
#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) record: Record,
    pub(crate) packed: PackedRecord,
}

/// The hash of all the records of one import.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ImportId(pub(crate) [u8; 16]);

/// A node, and the last of its records to be committed.
#[derive(Debug, PartialEq)]
pub(crate) struct Change {
    pub(crate) node: String,
    pub(crate) position: Position,
}

gpuvitals_model::words! {
    /// A database holds one kind of fleet, unless it is told to mix them.
    pub(crate) enum FleetKind {
        Real,
        Simulated,
    }
}

impl From<Origin> for FleetKind {
    fn from(origin: Origin) -> Self {
        if origin == Origin::Simulated { Self::Simulated } else { Self::Real }
    }
}

pub(crate) type Visit<'a> = &'a mut dyn FnMut(Position, PackedRecord) -> ControlFlow<()>;
pub(crate) type VisitChecked<'a> =
    &'a mut dyn FnMut(std::result::Result<PackedRecord, Damage>) -> ControlFlow<()>;

pub(crate) trait Store: announcements::Announcements + credentials::Credentials {
    /// Stores the entries in one commit. One with the node, time and id of a stored record is a
    /// duplicate: it changes nothing, and gets no position. Nor does one behind its node's horizon.
    fn append(&self, entries: &[Entry]) -> Result<Vec<Option<Position>>>;

    /// Whether anything was ever appended. An export of a live fleet, once imported, is history.
    fn is_live(&self) -> Result<bool>;

    /// Starts a change that is stored whole or not at all. Other such changes wait for it.
    fn revise(&self) -> Result<Box<dyn Revision + '_>>;

    /// The last position that was given out.
    fn head(&self) -> Result<Position>;

    /// Visits the records after `after` and up to `through`, in commit order. Those that have been
    /// replaced, removed or pruned since may be missing.
    fn feed(&self, after: Position, through: Position, visit: Visit<'_>) -> Result<()>;

    /// The feed in brief: the nodes with records after `after`, in commit order.
    fn changes(&self, after: Position) -> Result<Vec<Change>>;

    /// Visits a node's records that were committed after `after`, in order of time and id, as
    /// they stood at one moment.
    fn history(&self, node: &str, after: Position, visit: Visit<'_>) -> Result<()>;

    /// Visits every record, node by node and in order of time, and whatever is damaged. Records
    /// that are found past damage may come last.
    fn every_record(&self, visit: VisitChecked<'_>) -> Result<()>;

    /// When a record of this node, or of any, was last removed. What was derived from its records
    /// before that position is void.
    fn last_rewrite(&self, node: Option<&str>) -> Result<Position>;

    /// What was last derived from the node's records, if that was saved in this format.
    fn checkpoint(&self, node: &str, format: u32) -> Result<Option<Vec<u8>>>;
    fn save_checkpoints(&self, format: u32, checkpoints: &[(String, Vec<u8>)]) -> Result<()>;

    /// The latest of each finding.
    fn acknowledgements(&self) -> Result<Vec<Acknowledgement>>;
    fn acknowledge(&self, acknowledgement: &Acknowledgement) -> Result<()>;
    /// Says whether there was one.
    fn withdraw_acknowledgement(&self, finding: &str) -> Result<bool>;

    /// All but the first `known`, in the order in which they were added.
    fn silences(&self, known: usize) -> Result<Vec<Silence>>;
    fn add_silence(&self, silence: &Silence) -> Result<()>;

    /// When each node's agent was last heard from.
    fn contacts(&self) -> Result<Vec<(String, Timestamp)>>;
    /// Never moves a contact back in time, unless a wrong clock has put it in the future.
    fn save_contacts(&self, contacts: &[(String, Timestamp)]) -> Result<()>;
    /// When a collector last did that, and so was still listening. A store with peers tells it otherwise.
    fn contacts_saved(&self) -> Result<Option<Timestamp>> {
        Ok(None)
    }

    /// Makes the database one of this kind if it has none yet, or if `overrule` is set, and gives
    /// the kind that it then has.
    fn claim(&self, kind: FleetKind, overrule: bool) -> Result<FleetKind>;

    fn upkeep(&self) -> &dyn Upkeep;

    /// None for a store that takes only one collector.
    fn peers(&self) -> Option<&dyn peers::Peers> {
        None
    }
}

/// Dropping it undoes it.
pub(crate) trait Revision {
    /// The node's records of exactly this time, those of this revision included.
    fn records_at(&mut self, node: &str, time: Timestamp) -> Result<Vec<Stored>>;
    /// Whether the node's records of this time have been pruned.
    fn is_pruned(&mut self, node: &str, time: Timestamp) -> Result<bool>;
    /// Adds a record, or replaces the one with its node, time and id. Either is a change in the feed.
    fn put(&mut self, entry: &Entry, sources: &[u8]) -> Result<()>;
    /// The commit then gives its node a position that no record has, as its last rewrite.
    fn remove(&mut self, record: &Record) -> Result<()>;
    fn note_import(&mut self, import: ImportId) -> Result<()>;
    /// Whether an earlier revision has noted it.
    fn knows_import(&mut self, import: ImportId) -> Result<bool>;
    fn commit(self: Box<Self>) -> Result<()>;
}

/// What to do when there is no database yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IfMissing {
    Create,
    Fail,
}

/// What `--db` names.
enum Location<'a> {
    File(&'a Path),
    Postgres(&'a str),
}

impl<'a> Location<'a> {
    /// It may hold a password, so no more than its scheme is repeated.
    fn of(given: &'a Path) -> Result<Self> {
        let text = given.to_str().unwrap_or_default().trim();
        let is_keyword = |word: &str| ["host=", "password="].iter().any(|it| word.starts_with(it));
        let is_mistyped = matches!(
            text.split_once(':'),
            Some(("postgres" | "postgresql", rest)) if !rest.starts_with("//")
        );
        match text.split_once("://") {
            _ if is_mistyped || text.split(' ').any(is_keyword) => {
                Err(StoreError::BadUrl("write it as postgres://USER@HOST/DATABASE".into()))
            }
            Some(("postgres" | "postgresql", _)) => Ok(Self::Postgres(text)),
            Some((scheme, _)) => Err(StoreError::UnknownScheme(scheme.to_owned())),
            None => Ok(Self::File(given)),
        }
    }
}

pub(crate) fn open(location: &Path, if_missing: IfMissing) -> Result<Box<dyn Store>> {
    Ok(match Location::of(location)? {
        Location::File(path) => Box::new(Sqlite::open(path, if_missing)?),
        Location::Postgres(url) => Box::new(Postgres::open(url, if_missing)?),
    })
}

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("there is no database at {0}; `gpuvitals collector` and `gpuvitals import` make one")]
    Missing(String),
    #[error("{0} is not a gpuvitals database, and was left as it is")]
    Foreign(String),
    #[error(
        "{location} was written by a newer gpuvitals (schema {found}; this one reads up to \
         {known}), and was left as it is"
    )]
    Newer { location: String, found: usize, known: usize },
    #[error("{0}:// databases are not supported; give the path of a file, or a postgres:// URL")]
    UnknownScheme(String),
    #[error("the database's URL cannot be used: {0}")]
    BadUrl(String),
    #[error(
        "`backup` copies SQLite files; back up PostgreSQL with `pg_dump --format=custom`, or with \
         whatever backs up that server"
    )]
    BackUpOtherwise,
    #[error("a migration goes from a SQLite file to a postgres:// URL")]
    WrongWay,
    #[error("{0} is in use; stop its collector first, so that no record is left behind")]
    InUse(String),
    #[error(
        "{0} already holds a fleet or has a collector, and was left as it is; give an empty database"
    )]
    NotEmpty(String),
    #[error("the database is away: {0}")]
    Away(String),
    #[error(
        "the database has lost records that it had, as after a restore or a failover to a replica \
         that lagged; start the collector again to go on from what is left"
    )]
    WentBack,
    #[error(
        "the database has failed over or been restored, and may have lost records; start the \
         collector again to go on from what it holds now"
    )]
    Replaced,
    #[error("cannot open the database {location}: {reason}")]
    Unopenable { location: String, reason: String },
    #[error("cannot write to the database {location}: {reason}")]
    Unwritable { location: String, reason: String },
    #[error(
        "the database is damaged ({0}); `gpuvitals backup` makes a sound copy of all that can be read"
    )]
    Damaged(String),
    #[error("cannot write the backup {location}: {reason}")]
    NoBackup { location: String, reason: String },
    #[error(
        "the summary of the pruned records of node {0:?} is damaged, or was written by another \
         version of gpuvitals; use that version, or restore a backup"
    )]
    UnreadableDigest(String),
    #[error("the database failed: {0}")]
    Failed(String),
}

macro_rules! failures {
    ($($error:ty),*) => {$(
        impl From<$error> for StoreError {
            fn from(error: $error) -> Self {
                Self::Failed(error.to_string())
            }
        }
    )*};
}

failures!(io::Error, serde_json::Error, jiff::Error);

impl From<rusqlite::Error> for StoreError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(rusqlite::ErrorCode::DatabaseCorrupt) => Self::Damaged(error.to_string()),
            // The tables are strict, so only damage changes a value's type.
            _ if matches!(error, rusqlite::Error::InvalidColumnType(..)) => {
                Self::Damaged(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}
