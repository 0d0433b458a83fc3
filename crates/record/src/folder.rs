//! The folder in which a running job's processes each write their logs.
//!
//! They are files, because a pipe would block the job when it is full and kill it when we are gone.
//! What has been read is punched out of them, so they take next to no room.

use std::{
    collections::HashMap,
    ffi::OsString,
    fs::{self, File},
    io,
    os::unix::{fs::FileExt, process::CommandExt},
    path::PathBuf,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{FallocateFlags, fallocate};

use crate::{Tally, log::Log};

const CHUNK: u64 = 1 << 20;
/// A file's backlog beyond this is dropped unread.
const LONGEST_BACKLOG: u64 = 256 << 20;

/// Waits until we have gone, by whatever means. Then it keeps the logs empty for as long as any
/// process writes them, and removes the folder.
const CLEANER: &str = r#"
    trap '' HUP; read -r _
    while [ -n "$(find /proc/[0-9]*/fd -lname "$0/*" -print -quit)" ]; do truncate -c -s 0 "$0"/*; sleep 1; done
    rm -rf "$0"
"#;

#[derive(Debug)]
pub struct LogFolder {
    path: PathBuf,
    /// How far each file has been read.
    files: HashMap<OsString, (u64, Log)>,
    cleaner: Child,
}

impl LogFolder {
    /// In the folder for temporary files.
    pub fn create() -> io::Result<Self> {
        let folder = tempfile::TempDir::with_prefix("gpuvitals-record-")?;
        free(&tempfile::tempfile_in(&folder)?, 1)?;
        let path = folder.path().canonicalize()?;
        let mut cleaner = Command::new("/bin/sh");
        cleaner.args(["-c", CLEANER]).arg(&path).process_group(0).current_dir("/");
        let cleaner =
            cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        drop(folder.keep());
        Ok(Self { path, files: HashMap::new(), cleaner })
    }

    /// Turns the libraries' logging on for a command and its children. `%i` is the process's id.
    pub fn attach(&self, job: &mut Command) {
        job.env("CUBLASLT_LOG_LEVEL", "2").env("CUBLASLT_LOG_FILE", self.path.join("cublaslt.%i"));
        job.env("CUDNN_LOGLEVEL_DBG", "3").env("CUDNN_LOGDEST_DBG", self.path.join("cudnn.%i"));
        // The mask would override the level. cuDNN 8 has a variable for each level.
        job.env_remove("CUBLASLT_LOG_MASK").env("CUDNN_LOGINFO_DBG", "1");
    }

    /// Reads up to where each log now ends, or without a tally discards that much.
    pub fn drain(&mut self, mut tally: Option<&mut Tally>) {
        let mut behind = Vec::new();
        for entry in fs::read_dir(&self.path).into_iter().flatten().flatten() {
            let Some(end) = entry.metadata().ok().filter(|it| it.is_file()).map(|it| it.len())
            else {
                continue;
            };
            let (offset, log) = self.files.entry(entry.file_name()).or_default();
            // A process that runs another program starts its log again.
            if end < *offset {
                (*offset, *log) = Default::default();
            }
            behind.extend((end > *offset).then(|| (entry.file_name(), end)));
        }
        // A chunk from each in turn, so that no rank's log piles up behind another's.
        while !behind.is_empty() {
            behind.retain(|(name, end)| {
                self.advance(name, tally.as_deref_mut()).is_some_and(|it| it < *end)
            });
        }
    }

    /// The new offset. None if the file has gone or shrunk.
    fn advance(&mut self, name: &OsString, tally: Option<&mut Tally>) -> Option<u64> {
        let file = File::options().read(true).write(true).open(self.path.join(name)).ok()?;
        let (offset, log) = self.files.get_mut(name)?;
        let backlog =
            file.metadata().ok()?.len().checked_sub(*offset).filter(|&bytes| bytes > 0)?;
        match tally {
            Some(tally) if backlog <= LONGEST_BACKLOG => {
                let mut chunk = vec![0; backlog.min(CHUNK) as usize];
                file.read_exact_at(&mut chunk, *offset).ok()?;
                log.feed(&chunk, tally);
                *offset += chunk.len() as u64;
            }
            tally => {
                tally.into_iter().for_each(|tally| tally.summary.skipped_bytes += backlog);
                (*offset, *log) = (*offset + backlog, Log::default());
            }
        }
        free(&file, *offset).ok();
        Some(*offset)
    }
}

/// Where no process is left, the folder has gone when this returns.
impl Drop for LogFolder {
    fn drop(&mut self) {
        let start = Instant::now();
        self.cleaner.stdin = None;
        while matches!(self.cleaner.try_wait(), Ok(None))
            && start.elapsed() < Duration::from_secs(1)
        {
            thread::sleep(Duration::from_millis(5));
        }
    }
}

fn free(file: &File, bytes: u64) -> io::Result<()> {
    Ok(fallocate(file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, 0, bytes)?)
}
