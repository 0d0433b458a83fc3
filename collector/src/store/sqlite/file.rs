//! Opening the file: whose it is, which schema it has, and how its connections are set up.

use std::{
    fs::{self, File},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    time::Duration,
};

use percent_encoding::{NON_ALPHANUMERIC, percent_encode};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use rusqlite_migration::{M, Migrations};
use rustix::fs::{Access, AtFlags, CWD, StatVfsMountFlags};

use crate::store::{IfMissing, Result, StoreError};

/// "gpuv", in the file's header.
pub(super) const APPLICATION_ID: i32 = 0x6770_7576;
/// Never edit a released step; add one.
pub(super) const SCHEMA: [&str; 2] = [include_str!("schema-1.sql"), include_str!("step-2.sql")];
/// How long a writer waits for one in another process, such as an import.
const PATIENCE: Duration = Duration::from_secs(60);
/// With less, SQLite may have no room for its log and the log's index.
const LEAST_ROOM_BYTES: u64 = 128 << 10;

const DAMAGED: &str =
    "it is damaged; `gpuvitals backup` makes a sound copy of all that can be read";

/// Why a file could not be opened.
#[derive(Debug)]
pub(super) enum Failure {
    Refused(StoreError),
    Sqlite(rusqlite::Error),
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self::Sqlite(error)
    }
}

impl Failure {
    /// Whether reading alone may work all the same.
    pub(super) fn may_be_readable(&self) -> bool {
        use ErrorCode::*;
        matches!(self, Self::Sqlite(error) if matches!(
            error.sqlite_error_code(),
            Some(CannotOpen | ReadOnly | SystemIoFailure | DiskFull | DatabaseCorrupt)
        ))
    }

    /// SQLite's own words name no cause.
    pub(super) fn reason(&self, path: &Path) -> String {
        match self {
            Self::Refused(error) => error.to_string(),
            Self::Sqlite(error) if is_corrupt(error) => DAMAGED.into(),
            Self::Sqlite(error) => (obstacle(path).filter(|_| self.may_be_readable()))
                .map_or_else(|| error.to_string(), str::to_owned),
        }
    }

    pub(super) fn at(self, path: &Path) -> StoreError {
        let location = path.display().to_string();
        match self {
            Self::Refused(error) => error,
            Self::Sqlite(error) if error.sqlite_error_code() == Some(ErrorCode::NotADatabase) => {
                StoreError::Foreign(location)
            }
            other => StoreError::Unopenable { location, reason: other.reason(path) },
        }
    }
}

pub(super) fn is_corrupt(error: &rusqlite::Error) -> bool {
    error.sqlite_error_code() == Some(ErrorCode::DatabaseCorrupt)
}

/// A node whose name is damaged would drop out of every answer without an error. Its name is in the
/// table and in an index, which must agree.
pub(super) fn check_nodes(connection: &Connection, path: &Path) -> Result<()> {
    let sql = "PRAGMA integrity_check(nodes)";
    match connection.query_row(sql, [], |row| row.get::<_, String>(0)) {
        Ok(answer) if answer == "ok" => Ok(()),
        Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) => {
            Err(error.into())
        }
        _ => Err(StoreError::Unopenable {
            location: path.display().to_string(),
            reason: DAMAGED.into(),
        }),
    }
}

/// What keeps this process from reading or writing the file.
fn obstacle(path: &Path) -> Option<&'static str> {
    let path = Path::new(".").join(path);
    let folder = path.parent()?;
    let is_denied = |path: &Path, access| {
        rustix::fs::accessat(CWD, path, access, AtFlags::EACCESS) == Err(rustix::io::Errno::ACCESS)
    };
    let disk = rustix::fs::statvfs(folder).ok()?;
    let is_full = (disk.f_blocks > 0
        && disk.f_bavail.saturating_mul(disk.f_frsize) < LEAST_ROOM_BYTES)
        || (disk.f_files > 0 && disk.f_favail == 0);
    let obstacles = [
        (is_denied(&path, Access::READ_OK), "this user may not read it; run this as its owner"),
        (disk.f_flag.contains(StatVfsMountFlags::RDONLY), "its disk is read-only"),
        (is_denied(&path, Access::WRITE_OK), "this user may not write to it"),
        (is_denied(folder, Access::WRITE_OK), "this user may not write to its folder"),
        (is_full, "its disk is full"),
    ];
    obstacles.into_iter().find(|(holds, _)| *holds).map(|(_, words)| words)
}

/// Makes sure that there is a file. A new one is private, since it will hold the authority's key.
pub(super) fn provide(path: &Path, if_missing: IfMissing) -> Result<()> {
    let location = || path.display().to_string();
    let unopenable = |reason: String| StoreError::Unopenable { location: location(), reason };
    if path.is_dir() {
        return Err(unopenable("it is a folder; give the path of a file".into()));
    }
    match (path.try_exists().map_err(|error| unopenable(error.to_string()))?, if_missing) {
        (true, _) => Ok(()),
        (false, IfMissing::Fail) => Err(StoreError::Missing(location())),
        (false, IfMissing::Create) => (path.parent().map_or(Ok(()), fs::create_dir_all))
            .and_then(|()| File::options().create(true).append(true).mode(0o600).open(path))
            .map(drop)
            .map_err(|error| unopenable(error.to_string())),
    }
}

/// The connection that writes. Nothing is written until the file is known to be ours.
pub(super) fn writer(
    path: &Path,
    if_missing: IfMissing,
) -> std::result::Result<Connection, Failure> {
    let mut connection = connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
    let found = schema_of(&connection, path, if_missing)?;
    if connection.is_readonly("main")? {
        let code = rusqlite::ffi::Error::new(rusqlite::ffi::SQLITE_READONLY);
        return Err(rusqlite::Error::SqliteFailure(code, None).into());
    }
    connection.pragma_update(None, "synchronous", "FULL")?;
    if found < SCHEMA.len() {
        connection.pragma_update(None, "application_id", APPLICATION_ID)?;
        migrate(&mut connection)?;
    }
    connection.execute_batch(
        "PRAGMA journal_mode = WAL;
         PRAGMA journal_size_limit = 67108864;
         PRAGMA wal_autocheckpoint = 8192;
         PRAGMA cache_size = -16384;",
    )?;
    Ok(connection)
}

/// Refuses a file that is not ours, or is newer than this build.
pub(super) fn schema_of(
    connection: &Connection,
    path: &Path,
    if_missing: IfMissing,
) -> std::result::Result<usize, Failure> {
    let (owner, version, tables): (i32, u32, u32) = connection.query_row(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
         FROM pragma_application_id, pragma_user_version",
        [],
        |row| row.try_into(),
    )?;
    let (location, found, known) = (path.display().to_string(), version as usize, SCHEMA.len());
    let blank = (owner, version, tables) == (0, 0, 0);
    if owner != APPLICATION_ID && !(blank && if_missing == IfMissing::Create) {
        Err(Failure::Refused(StoreError::Foreign(location)))
    } else if found > known {
        Err(Failure::Refused(StoreError::Newer { location, found, known }))
    } else {
        Ok(found)
    }
}

pub(super) fn migrate(connection: &mut Connection) -> std::result::Result<(), Failure> {
    Migrations::new(SCHEMA.map(M::up).into()).to_latest(connection).map_err(|error| match error {
        rusqlite_migration::Error::RusqliteError { err, .. } => err.into(),
        other => Failure::Refused(StoreError::Failed(other.to_string())),
    })
}

pub(super) fn reader(path: &Path) -> rusqlite::Result<Connection> {
    connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)
}

pub(super) fn connect(path: &Path, flags: OpenFlags) -> rusqlite::Result<Connection> {
    // With a folder in front, names such as `:memory:` are files like any other.
    let path = Path::new(".").join(path);
    let connection = Connection::open_with_flags(path, flags | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(PATIENCE)?;
    Ok(connection)
}

/// With the parameters of one of SQLite's URIs.
pub(super) fn connect_with(path: &Path, parameters: &str) -> rusqlite::Result<Connection> {
    let path = Path::new(".").join(path);
    let path = percent_encode(path.as_os_str().as_encoded_bytes(), NON_ALPHANUMERIC);
    Connection::open(format!("file:{path}?{parameters}"))
}
