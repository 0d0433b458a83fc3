//! The file of a backup. It has no name until it is whole and on disk, so however the process
//! ends, nothing is left behind.

use std::{
    fs::{self, File},
    io::{self, Read, Seek, SeekFrom},
    os::fd::AsRawFd,
    path::Path,
};

use rustix::fs::{AtFlags, CWD, Mode, OFlags};

use super::{Damage, Location, Result, StoreError, sqlite::Backup};

const PARTIAL_PREFIX: &str = ".partial-backup-";
/// The room that a backup needs beyond its own size.
const MOVED_AT_ONCE: u64 = 8 << 20;

/// Copies all that can be read of a database to a new file that only its owner can read, and gives
/// the size of that. The database is not changed, nor migrated.
pub fn back_up(database: &Path, backup: &Path, mut damaged: impl FnMut(Damage)) -> Result<u64> {
    let Location::File(database) = Location::of(database)? else {
        return Err(StoreError::BackUpOtherwise);
    };
    let source = Backup::of(database)?;
    let mut write = || {
        let backup = std::path::absolute(backup)?;
        if backup.try_exists()? {
            return Err(io::Error::other("it exists, and was left as it is; give a new name"));
        }
        let folder = backup.parent().unwrap_or(&backup);
        let opened_folder = File::open(folder)?;
        remove_abandoned(folder);
        let flags = OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC;
        let nameless = rustix::fs::open(folder, flags, Mode::RUSR | Mode::WUSR).map(File::from);
        // SQLite can open only a file that has a name.
        let partial = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(folder)?;
        partial.as_file().lock().ok();
        let target = Backup::target(partial.path()).map_err(io::Error::other)?;
        let mut copy = |target| source.copy_to(target, &mut damaged).map_err(io::Error::other);
        let file = match nameless.ok().filter(|file| Path::new(&path_of(file)).exists()) {
            Some(nameless) => {
                let unlinked = partial.into_file();
                copy(target)?;
                move_contents(&unlinked, &nameless)?;
                nameless.sync_all()?;
                rustix::fs::linkat(CWD, path_of(&nameless), CWD, &backup, AtFlags::SYMLINK_FOLLOW)?;
                nameless
            }
            // NFS has no files without a name.
            None => {
                copy(target)?;
                partial.as_file().sync_all()?;
                partial.persist_noclobber(&backup)?
            }
        };
        opened_folder.sync_all()?;
        Ok(file.metadata()?.len())
    };
    write().map_err(|error: io::Error| StoreError::NoBackup {
        location: backup.display().to_string(),
        reason: error.to_string(),
    })
}

fn path_of(file: &File) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}

/// A file that was unlinked cannot get a name again. Going from the end frees its room on the way.
fn move_contents(mut from: &File, mut to: &File) -> io::Result<()> {
    let mut end = from.metadata()?.len();
    while end > 0 {
        let start = end.saturating_sub(MOVED_AT_ONCE);
        from.seek(SeekFrom::Start(start))?;
        to.seek(SeekFrom::Start(start))?;
        io::copy(&mut from.take(end - start), &mut to)?;
        from.set_len(start)?;
        end = start;
    }
    Ok(())
}

/// Removes what interrupted backups have left. One that is under way holds a lock.
fn remove_abandoned(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_name().as_encoded_bytes().starts_with(PARTIAL_PREFIX.as_bytes())
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && File::options().write(true).open(entry.path()).is_ok_and(|it| it.try_lock().is_ok())
        {
            fs::remove_file(entry.path()).ok();
        }
    }
}
