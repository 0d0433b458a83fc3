//! Records on their way to the collector, and the notes that the agent keeps across restarts.
//!
//! - A record is on the disk before it is offered for sending. Only while the disk refuses it is
//!   it offered from memory, and every later write tries again.
//! - It leaves when it is acknowledged, or else is counted as dropped.
//! - Records and the note that came with them are written in one transaction.
//! - Once open, the spool never fails: what goes wrong is its [`Trouble`].

mod clock;
mod dates;
mod file;
mod salvage;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, VecDeque},
    mem,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use gpuvitals_model::{Body, Record, RecordId};
use gpuvitals_proto::{limits, v1::PackedRecord};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use clock::{Moment, TOLERANCE as CLOCK_TOLERANCE};
pub(crate) use dates::Dates;

use self::file::{Fault, File};

/// Of the records that wait in memory while the disk takes none.
const UNWRITTEN_BYTES: u64 = 2 * limits::RECORD_BYTES as u64;
const DAMAGE_IS_NEWS_FOR: Duration = Duration::from_secs(24 * 3600);
const DROPPED: &str = "dropped";

/// Past either limit the oldest records are dropped.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Counted while the agent runs, so that a wrong clock drops nothing.
    pub age: Duration,
    pub bytes: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self { age: Duration::from_secs(7 * 24 * 3600), bytes: 256 << 20 }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot use the spool {path}: {reason}")]
pub struct SpoolError {
    path: PathBuf,
    reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Trouble {
    #[error("the spool cannot be written, so a restart would lose what is undelivered: {0}")]
    Unwritable(String),
    #[error("some records cannot be read from the spool, and wait there: {0}")]
    Unreadable(String),
    #[error("the spool was damaged, and undelivered records may be lost; it is kept as {0}")]
    Damaged(PathBuf),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Counts {
    pub(crate) spooled: u64,
    /// Ever, undelivered.
    pub(crate) dropped: u64,
}

#[derive(Debug)]
struct Entry {
    id: RecordId,
    kept_at: u32,
    is_health: bool,
    bytes: u32,
    /// The record itself, until it is on the disk.
    unwritten: Option<Vec<u8>>,
}

#[derive(Debug)]
pub(crate) struct Spool {
    path: PathBuf,
    limits: Limits,
    file: Option<File>,
    /// Oldest first.
    entries: VecDeque<Entry>,
    notes: BTreeMap<String, String>,
    /// Gone from `entries`, and still in the file.
    removed: Vec<RecordId>,
    dropped: u64,
    /// The running time at which an earlier agent left off, and when this one took over.
    clock: (u32, Instant),
    write_error: Option<String>,
    /// Passed over until a retry can read one, each with its error.
    unreadable: VecDeque<(RecordId, String)>,
    damage: Option<(PathBuf, Instant)>,
}

impl Spool {
    pub(crate) fn open(path: &Path, limits: Limits, now: Instant) -> Result<Self, SpoolError> {
        let mut spool = Self {
            path: path.to_owned(),
            limits,
            file: None,
            entries: VecDeque::new(),
            notes: BTreeMap::new(),
            removed: Vec::new(),
            dropped: 0,
            clock: (0, now),
            write_error: None,
            unreadable: VecDeque::new(),
            damage: None,
        };
        match spool.attach() {
            Ok(()) => {}
            Err(Fault::Unusable(reason)) => return Err(SpoolError { path: path.into(), reason }),
            Err(fault) => spool.suffer(fault),
        }
        spool.clock.0 = spool.entries.iter().map(|entry| entry.kept_at).max().unwrap_or(0);
        Ok(spool)
    }

    /// Takes the records, and the notes made since the last write.
    pub(crate) fn keep(&mut self, records: &[Record], now: Instant) {
        let running = now.saturating_duration_since(self.clock.1).as_secs();
        let kept_at = self.clock.0.saturating_add(running as u32);
        for record in records {
            let packed: Vec<u8> = PackedRecord::pack(record).record.into();
            if packed.len() > limits::RECORD_BYTES {
                tracing::warn!("dropped a record of {} bytes: no collector takes it", packed.len());
                self.dropped += 1;
            } else if self.entries.iter().all(|entry| entry.id != record.id) {
                self.entries.push_back(Entry {
                    id: record.id,
                    kept_at,
                    is_health: matches!(record.body, Body::Health(_)),
                    bytes: packed.len() as u32,
                    unwritten: Some(packed),
                });
            }
        }
        let Limits { age, bytes } = self.limits;
        self.shed(
            |_| true,
            |entry, total| {
                total > bytes || u64::from(kept_at.saturating_sub(entry.kept_at)) > age.as_secs()
            },
        );
        self.write();
    }

    /// It is written with the next [`Self::keep`].
    pub(crate) fn note(&mut self, name: &str, value: &impl Serialize) {
        self.notes.extend(serde_json::to_string(value).ok().map(|json| (name.to_owned(), json)));
    }

    /// A note that cannot be read is as good as none.
    pub(crate) fn recall<T: DeserializeOwned + Default>(&self, name: &str) -> T {
        self.notes.get(name).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
    }

    /// The oldest record that is not among those sent, and that the disk gives up.
    pub(crate) fn next(&mut self, sent: &[RecordId]) -> Option<PackedRecord> {
        loop {
            let is_unreadable = |id| self.unreadable.iter().any(|(unread, _)| *unread == id);
            let entry =
                self.entries.iter().find(|it| !sent.contains(&it.id) && !is_unreadable(it.id))?;
            let id = entry.id;
            match self.read(entry) {
                Ok(Some(record)) => return Some(PackedRecord::new(id, record)),
                Err(fault @ Fault::Damaged(_)) => self.suffer(fault),
                Err(fault) => self.unreadable.push_back((id, fault.to_string())),
                Ok(None) => {
                    tracing::warn!("dropped record {id}, which is damaged in the spool");
                    self.discard(id);
                }
            }
        }
    }

    /// Only for a record that has never been sent: its date is part of what makes it the same one.
    fn redate(&mut self, id: RecordId, time: Timestamp, now: Instant) {
        let Some(entry) = self.entries.iter().find(|entry| entry.id == id) else { return };
        let packed = self.read(entry).ok().flatten().map(|bytes| PackedRecord::new(id, bytes));
        if let Some(record) = packed.and_then(|packed| packed.unpack().ok()) {
            self.remove(|entry| entry.id == id);
            self.keep(&[Record { time, ..record }], now);
        }
    }

    fn read(&self, entry: &Entry) -> Result<Option<Vec<u8>>, Fault> {
        match (&entry.unwritten, &self.file) {
            (None, Some(file)) => file.record(entry.id),
            (unwritten, _) => Ok(unwritten.clone()),
        }
    }

    /// The collector has these on its disk.
    pub(crate) fn release(&mut self, ids: &[RecordId]) {
        self.remove(|entry| ids.contains(&entry.id));
        self.write();
    }

    /// It will never be delivered.
    pub(crate) fn discard(&mut self, id: RecordId) {
        self.dropped += self.remove(|entry| entry.id == id);
        self.write();
    }

    pub(crate) fn counts(&self) -> Counts {
        Counts { spooled: self.entries.len() as u64, dropped: self.dropped }
    }

    pub(crate) fn troubles(&self) -> Vec<Trouble> {
        let damage = self.damage.iter().filter(|(_, at)| at.elapsed() < DAMAGE_IS_NEWS_FOR);
        let damage = damage.map(|(aside, _)| Trouble::Damaged(aside.clone()));
        let unwritable = self.write_error.iter().cloned().map(Trouble::Unwritable);
        unwritable.chain(self.read_trouble()).chain(damage).collect()
    }

    pub(crate) fn read_trouble(&self) -> Option<Trouble> {
        self.unreadable.front().map(|(_, why)| Trouble::Unreadable(why.clone()))
    }

    /// Tries again what the disk has refused.
    pub(crate) fn retry(&mut self) {
        if self.write_error.is_some() {
            self.write();
        }
        // One at a time, since a failing disk can take long over each.
        let read = |(id, _): &(RecordId, _)| Some(self.file.as_ref()?.record(*id));
        match self.unreadable.front().and_then(read) {
            Some(Err(Fault::Disk(_) | Fault::Unusable(_))) => self.unreadable.rotate_left(1),
            _ => self.unreadable.clear(),
        }
    }

    /// Opens the file, and puts what it holds before what has come since.
    fn attach(&mut self) -> Result<(), Fault> {
        let file = File::open(&self.path)?;
        let (entries, mut notes) = (file.entries()?, file.notes()?);
        self.dropped += notes.remove(DROPPED).and_then(|count| count.parse().ok()).unwrap_or(0);
        notes.append(&mut self.notes);
        self.entries = entries.into_iter().chain(mem::take(&mut self.entries)).collect();
        (self.file, self.notes) = (Some(file), notes);
        Ok(())
    }

    fn write(&mut self) {
        match self.try_write() {
            Ok(()) if self.write_error.take().is_some() => {
                tracing::info!("the spool can be written again");
            }
            Ok(()) => {}
            Err(fault) => self.suffer(fault),
        }
    }

    fn try_write(&mut self) -> Result<(), Fault> {
        if self.file.is_none() {
            self.attach()?;
        }
        self.note(DROPPED, &{ self.dropped });
        let added = self.entries.iter().filter_map(|it| Some((it, it.unwritten.as_deref()?)));
        if let Some(file) = &mut self.file {
            file.write(&self.removed, added, &self.notes)?;
        }
        self.removed = Vec::new();
        self.entries.iter_mut().for_each(|entry| entry.unwritten = None);
        Ok(())
    }

    fn suffer(&mut self, mut fault: Fault) {
        if let Fault::Damaged(reason) = &fault {
            self.start_afresh(reason);
            match self.try_write() {
                Ok(()) => return self.write_error = None,
                Err(next) => fault = next,
            }
        }
        if self.write_error.replace(fault.to_string()).is_none() {
            tracing::warn!("{}", Trouble::Unwritable(fault.to_string()));
        }
        self.shed(|entry| entry.unwritten.is_some(), |_, total| total > UNWRITTEN_BYTES);
    }

    fn start_afresh(&mut self, reason: &str) {
        self.file = None;
        let known = self.entries.len();
        self.entries.retain(|entry| entry.unwritten.is_some());
        let (aside, mut rescued) = salvage::salvage(&self.path);
        rescued.retain(|entry| !self.removed.contains(&entry.id));
        self.entries = rescued.into_iter().chain(mem::take(&mut self.entries)).collect();
        self.dropped += known.saturating_sub(self.entries.len()) as u64;
        tracing::warn!("{}: {reason}", Trouble::Damaged(aside.clone()));
        self.damage = Some((aside, Instant::now()));
    }

    /// Drops the oldest of the entries that count for as long as they are in excess, given their
    /// total size. The latest health report stays: no other is made until something changes.
    fn shed(&mut self, counts: impl Fn(&Entry) -> bool, is_excess: impl Fn(&Entry, u64) -> bool) {
        let health = self.entries.iter().rfind(|entry| entry.is_health).map(|entry| entry.id);
        let sizes = self.entries.iter().filter(|entry| counts(entry));
        let mut total: u64 = sizes.map(|entry| u64::from(entry.bytes)).sum();
        let shed = self.remove(|entry| {
            let goes = counts(entry) && Some(entry.id) != health && is_excess(entry, total);
            total -= if goes { entry.bytes.into() } else { 0 };
            goes
        });
        if shed > 0 {
            self.dropped += shed;
            tracing::warn!("the spool is at its limit, and dropped its {shed} oldest undelivered");
        }
    }

    fn remove(&mut self, mut goes: impl FnMut(&Entry) -> bool) -> u64 {
        let before = self.entries.len();
        self.entries.retain(|entry| {
            let goes = goes(entry);
            self.removed.extend((goes && entry.unwritten.is_none()).then_some(entry.id));
            !goes
        });
        (before - self.entries.len()) as u64
    }
}
