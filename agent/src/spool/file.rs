//! The spool's SQLite file: whose it is, which schema it has, and all the SQL.

use std::{
    collections::BTreeMap,
    fs, io,
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
};

use gpuvitals_model::RecordId;
use rusqlite::{Connection, ErrorCode, OptionalExtension, params};
use rusqlite_migration::{M, Migrations};
use xxhash_rust::xxh3::xxh3_64;

use super::Entry;

/// "gpus", in the file's header.
const APPLICATION_ID: i32 = 0x6770_7573;
/// Never edit a released step; add one.
const SCHEMA: [&str; 1] = [include_str!("schema-1.sql")];
/// SQLite's default, which every spool has.
pub(super) const PAGE_BYTES: usize = 4096;
/// The spool holds the node's results and the agent's own state.
const PRIVATE: u32 = 0o600;

#[derive(Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error("{0}")]
    Damaged(String),
    /// The disk is full or failing, which may pass.
    #[error("{0}")]
    Disk(String),
    #[error("{0}")]
    Unusable(String),
}

impl From<rusqlite::Error> for Fault {
    fn from(error: rusqlite::Error) -> Self {
        let reason = error.to_string();
        match error.sqlite_error_code() {
            Some(ErrorCode::DiskFull | ErrorCode::SystemIoFailure) => Self::Disk(reason),
            // The last two come of a schema or a row that we never wrote.
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase | ErrorCode::Unknown)
            | None => Self::Damaged(reason),
            Some(_) => Self::Unusable(reason),
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            PermissionDenied | ReadOnlyFilesystem | NotFound | NotADirectory | IsADirectory => {
                Self::Unusable(error.to_string())
            }
            _ => Self::Disk(error.to_string()),
        }
    }
}

type Result<T> = std::result::Result<T, Fault>;

#[derive(Debug)]
pub(super) struct File(Connection);

impl File {
    /// Nothing is written until the file is known to be ours, and no newer than this build.
    pub(super) fn open(path: &Path) -> Result<Self> {
        let path = &Path::new(".").join(path);
        let log = with_suffix(path, "-wal");
        let has_log = fs::metadata(&log).is_ok_and(|log| log.len() > 0);
        let bytes = match fs::metadata(path) {
            Ok(file) if !file.is_file() => return Err(Fault::Unusable("it is not a file".into())),
            Ok(file) => file.len(),
            Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error.into()),
            Err(_) if has_log => 0,
            Err(_) => create(path)?,
        };
        // SQLite would take it for a new file, and delete its log.
        if bytes < 512 {
            return Err(Fault::Damaged(format!("it has been cut to {bytes} bytes")));
        }
        let mut connection = Connection::open(path)?;
        // Without it the log needs a shared-memory file, which a full disk would refuse.
        connection.pragma_update(None, "locking_mode", "EXCLUSIVE")?;
        connection.pragma_update(None, "cache_size", -128)?;
        let (owner, version): (i32, u32) = connection.query_row(
            "SELECT * FROM pragma_application_id, pragma_user_version",
            [],
            |row| row.try_into(),
        )?;
        let is_blank = (owner, version) == (0, 0)
            && !connection.prepare("SELECT 1 FROM sqlite_schema")?.exists([])?;
        if owner != APPLICATION_ID && !is_blank {
            return Err(Fault::Unusable("it is another program's database".into()));
        }
        if version as usize > SCHEMA.len() {
            return Err(Fault::Unusable(format!(
                "a newer gpuvitals wrote it (schema {version}, and this one knows {}); upgrade, or \
                 move the file away",
                SCHEMA.len()
            )));
        }
        // With a log, a full disk may have stopped a checkpoint in the middle of a page.
        if !has_log && !bytes.is_multiple_of(PAGE_BYTES as u64) {
            return Err(Fault::Damaged("it ends in the middle of a page".into()));
        }
        let verdict: String =
            connection.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict != "ok" {
            return Err(Fault::Damaged(verdict.replace('\n', " ")));
        }
        if is_blank {
            initialise(&connection)?;
        }
        // Release a5fd227 left that to the umask.
        for file in [path, &log] {
            fs::set_permissions(file, fs::Permissions::from_mode(PRIVATE)).ok();
        }
        // Each commit goes on into the file at once, since a log that was cut looks like a crash.
        connection.execute_batch(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = FULL;
             PRAGMA wal_autocheckpoint = 1;
             PRAGMA journal_size_limit = 1048576;",
        )?;
        Migrations::new(SCHEMA.map(M::up).into()).to_latest(&mut connection).map_err(|error| {
            match error {
                rusqlite_migration::Error::RusqliteError { err, .. } => err.into(),
                other => Fault::Unusable(other.to_string()),
            }
        })?;
        Ok(Self(connection))
    }

    pub(super) fn entries(&self) -> Result<Vec<Entry>> {
        let query = "SELECT id, kept_at, is_health, length(record) FROM records ORDER BY place";
        Ok(self.0.prepare(query)?.query_map([], entry)?.collect::<rusqlite::Result<_>>()?)
    }

    pub(super) fn notes(&self) -> Result<BTreeMap<String, String>> {
        let mut query = self.0.prepare("SELECT name, value FROM notes")?;
        Ok(query.query_map([], |row| row.try_into())?.collect::<rusqlite::Result<_>>()?)
    }

    /// None when it is missing, or not as it was written.
    pub(super) fn record(&self, id: RecordId) -> Result<Option<Vec<u8>>> {
        let query = "SELECT checksum, record FROM records WHERE id = ?";
        let row = self.0.query_row(query, [id.0], |row| Ok(checked(row.get(0)?, row.get(1)?)));
        row.optional()?.ok_or_else(|| Fault::Damaged("its index has lost a record".into()))
    }

    /// All of it or nothing, and on the disk when it returns.
    pub(super) fn write<'a>(
        &mut self,
        removed: &[RecordId],
        added: impl Iterator<Item = (&'a Entry, &'a [u8])>,
        notes: &BTreeMap<String, String>,
    ) -> Result<()> {
        let change = self.0.transaction()?;
        for id in removed {
            change.execute("DELETE FROM records WHERE id = ?", [id.0])?;
        }
        for (entry, record) in added {
            change.execute(
                "INSERT OR IGNORE INTO records (id, kept_at, is_health, checksum, record)
                 VALUES (?, ?, ?, ?, ?)",
                params![entry.id.0, entry.kept_at, entry.is_health, checksum(record), record],
            )?;
        }
        for note in notes {
            change.execute(
                "INSERT INTO notes VALUES (?, ?)
                 ON CONFLICT DO UPDATE SET value = excluded.value WHERE value != excluded.value",
                note,
            )?;
        }
        Ok(change.commit()?)
    }

    /// Makes the file act as if its disk had room for this many pages.
    #[cfg(test)]
    pub(super) fn limit_pages(&self, pages: u32) {
        self.0.pragma_update(None, "max_page_count", pages).unwrap();
    }

    /// Makes reading this record fail, while the file stays sound. None puts an end to that.
    #[cfg(test)]
    pub(super) fn fail_to_read(&self, id: Option<RecordId>) {
        let sql = id.map_or("DROP VIEW temp.records".into(), |id| {
            let id = u128::from_be_bytes(id.0);
            format!(
                "CREATE TEMP VIEW records AS SELECT id, checksum,
                 iif(id = x'{id:032x}', zeroblob(length(id) << 30), record) record FROM main.records"
            )
        });
        self.0.execute_batch(&sql).unwrap();
    }
}

/// Gives the new file's size. It appears with its first page, so an empty file has always been cut.
fn create(path: &Path) -> Result<u64> {
    let new = with_suffix(path, ".new");
    fs::remove_file(&new).ok();
    fs::File::options().write(true).create_new(true).mode(PRIVATE).open(&new)?;
    let connection = Connection::open(&new)?;
    connection.pragma_update(None, "journal_mode", "OFF")?;
    initialise(&connection)?;
    drop(connection);
    fs::rename(new, path)?;
    Ok(fs::metadata(path)?.len())
}

fn initialise(connection: &Connection) -> rusqlite::Result<()> {
    connection.pragma_update(None, "auto_vacuum", "FULL")?;
    connection.pragma_update(None, "application_id", APPLICATION_ID)
}

pub(super) fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn entry(row: &rusqlite::Row<'_>) -> rusqlite::Result<Entry> {
    let (id, kept_at, is_health, bytes) = row.try_into()?;
    Ok(Entry { id: RecordId(id), kept_at, is_health, bytes, unwritten: None })
}

/// SQLite does not notice a changed bit inside a value, and a changed measurement would be believed.
pub(super) fn checksum(record: &[u8]) -> i64 {
    xxh3_64(record).cast_signed()
}

fn checked(expected: i64, record: Vec<u8>) -> Option<Vec<u8>> {
    (checksum(&record) == expected).then_some(record)
}
