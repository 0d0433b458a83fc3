//! Two kinds of file in the agent's state folder. One tells `check` which Xids recur, since it sees
//! a single boot and would return the node to its scheduler. With the other, an operator says that
//! a GPU has been repaired.

use std::{
    fs::{self, File, Permissions},
    io::{self, Read},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use rustix::fs::{Mode, OFlags};
use tempfile::NamedTempFile;

use super::{Recurrence, RecurringXid};

const FAULTS: &str = "recurring-xids.json";
const REPAIRED: &str = "repaired-";
const MOST_BYTES: u64 = 1 << 20;

pub(super) fn repaired(gpu: &str) -> String {
    format!("{REPAIRED}{gpu}")
}

/// The agent's side.
#[derive(Debug)]
pub(in crate::health) struct StateFolder {
    path: PathBuf,
    published: Option<Vec<RecurringXid>>,
}

impl StateFolder {
    pub(in crate::health) fn at(path: PathBuf) -> Self {
        Self { path, published: None }
    }

    pub(in crate::health) fn exchange(&mut self, recurrence: &mut Recurrence) {
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let name = entry.file_name();
            // The file stays for one more poll, by when the checkpoint has been stored.
            if let Some(gpu) = name.to_str().and_then(|name| name.strip_prefix(REPAIRED))
                && !recurrence.forget(gpu)
            {
                fs::remove_file(entry.path()).ok();
            }
        }
        let faults = recurrence.faults();
        // A failure is tried again at the next poll, and the spool reports an unwritable folder.
        if self.published.as_ref() != Some(&faults) && self.publish(&faults).is_ok() {
            self.published = Some(faults);
        }
    }

    fn publish(&self, faults: &[RecurringXid]) -> io::Result<()> {
        let path = self.path.join(FAULTS);
        if faults.is_empty() {
            return if path.exists() { fs::remove_file(path) } else { Ok(()) };
        }
        let draft = NamedTempFile::new_in(&self.path)?;
        serde_json::to_writer(&draft, faults)?;
        draft.as_file().set_permissions(Permissions::from_mode(0o644))?;
        draft.as_file().sync_all()?;
        draft.persist(path).map(drop).map_err(|failure| failure.error)
    }
}

/// What the agent last published, less the GPUs that have been repaired since.
pub(in crate::health) fn read(folder: &Path) -> io::Result<Vec<RecurringXid>> {
    // Stacks may be able to write there, so a link is not followed and a pipe not waited for.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(rustix::fs::open(folder.join(FAULTS), flags, Mode::empty())?);
    let mut faults: Vec<RecurringXid> =
        serde_json::from_reader(io::BufReader::new(file.take(MOST_BYTES)))?;
    faults.retain(|fault| !folder.join(repaired(&fault.gpu)).exists());
    Ok(faults)
}
