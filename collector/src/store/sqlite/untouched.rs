//! Reading a file without writing to it or migrating it, even on a full or read-only disk.

use std::{
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use rusqlite::{Connection, ErrorCode, OpenFlags, backup::Backup, config::DbConfig};

use super::file::{self, Failure};
use crate::store::{IfMissing, Result, StoreError};

/// Of the file and its log.
type Stamp = [Option<(u64, Option<SystemTime>)>; 2];

pub(super) struct Untouched {
    path: PathBuf,
    original: Connection,
    schema: usize,
    /// How it stood when it was opened, if no lock keeps it from changing under us.
    stamp: Option<Stamp>,
    /// In today's schema, in a temporary file that has no name.
    copy: Option<Connection>,
}

impl Untouched {
    pub(super) fn open(path: &Path) -> Result<Self> {
        file::provide(path, IfMissing::Fail)?;
        let attach = |original: rusqlite::Result<Connection>, stamp| {
            let original = original?;
            // This lets SQLite read a file that is shorter than its header says.
            original.pragma_update(None, "writable_schema", true)?;
            let schema = file::schema_of(&original, path, IfMissing::Fail)?;
            Ok::<_, Failure>(Self { path: path.to_owned(), original, schema, stamp, copy: None })
        };
        // Only a connection that may write removes the log's files when it is the last to go.
        let opened = match attach(file::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE), None) {
            Err(failure) if failure.may_be_readable() => {
                let stamp = stamp(path);
                attach(without_locks(path, stamp[1].is_some()), Some(stamp))
            }
            opened => opened,
        };
        opened.map_err(|failure| failure.at(path))
    }

    /// Keeps every other process out from now on, or fails if one has the file open.
    pub(super) fn claim(&self) -> Result<()> {
        self.original.busy_timeout(Duration::ZERO)?;
        let sql = "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK";
        match self.original.execute_batch(sql).map_err(|error| (error.sqlite_error_code(), error)) {
            Err((Some(ErrorCode::DatabaseBusy), _)) => {
                Err(StoreError::InUse(self.path.display().to_string()))
            }
            Ok(()) | Err((Some(ErrorCode::ReadOnly), _)) => Ok(()),
            Err((_, error)) => Err(error.into()),
        }
    }

    /// From now on it reads as a file in today's schema would.
    pub(super) fn in_todays_schema(mut self) -> Result<Self> {
        if self.schema < file::SCHEMA.len() {
            let migrated = || {
                let mut copy = Connection::open("")?;
                copy.pragma_update(None, "writable_schema", true)?;
                Backup::new(&self.original, &mut copy)?.run_to_completion(
                    i32::MAX,
                    Duration::from_millis(100),
                    None,
                )?;
                file::migrate(&mut copy).map(|()| copy)
            };
            let copy = migrated().map_err(|failure| StoreError::Unopenable {
                location: self.path.display().to_string(),
                reason: format!(
                    "it has an older schema, and no copy could be migrated in TMPDIR: {}",
                    failure.reason(&std::env::temp_dir().join("copy"))
                ),
            })?;
            self.copy = Some(copy);
        }
        Ok(self)
    }

    pub(super) fn read<T>(&self, query: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let answer = query(self.copy.as_ref().unwrap_or(&self.original));
        if self.stamp.is_some_and(|then| then != stamp(&self.path)) {
            return Err(StoreError::Failed("it changed while it was read; try again".into()));
        }
        answer
    }
}

/// Locks and the log's shared index need a disk that takes writes.
fn without_locks(path: &Path, has_log: bool) -> rusqlite::Result<Connection> {
    let parameters = if has_log { "mode=ro&vfs=unix-none" } else { "mode=ro&immutable=1" };
    let connection = file::connect_with(path, parameters)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    // The index is then built in memory.
    connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
    Ok(connection)
}

fn stamp(path: &Path) -> Stamp {
    // The log lies beside the file itself, not beside a link to it.
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    ["", "-wal"].map(|suffix| {
        let mut name = path.as_os_str().to_owned();
        name.push(suffix);
        let file = fs::metadata(name).ok().filter(|file| file.len() > 0)?;
        Some((file.len(), file.modified().ok()))
    })
}
