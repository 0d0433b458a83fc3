//! Gets the intact records out of a damaged spool. SQLite stops at the first page that it cannot
//! follow, so this reads each page by itself, as <https://sqlite.org/fileformat2.html> lays them
//! out. A record counts only if its checksum holds.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use gpuvitals_model::RecordId;
use gpuvitals_proto::limits;

use super::{
    Entry,
    file::{PAGE_BYTES, checksum, with_suffix},
};

const TABLE_LEAF: u8 = 0x0d;
const LOG_HEADER_BYTES: u64 = 32;
const FRAME_HEADER_BYTES: usize = 24;

/// Moves the file aside, and gives where to and the records in it, oldest first.
pub(super) fn salvage(path: &Path) -> (PathBuf, Vec<Entry>) {
    let aside = path.with_extension("damaged");
    let [file, log] = ["", "-wal"].map(|suffix| {
        let to = with_suffix(&aside, suffix);
        fs::remove_file(&to).ok();
        fs::rename(with_suffix(path, suffix), &to).ok();
        File::open(to).ok()
    });
    let pages = Pages::of(file, log);
    let mut found = Vec::from_iter(pages.numbers().flat_map(|number| pages.entries_on(number)));
    found.sort_by_key(|(place, _)| *place);
    let mut ids = HashSet::new();
    (aside, found.into_iter().map(|(_, entry)| entry).filter(|it| ids.insert(it.id)).collect())
}

struct Pages {
    file: Option<File>,
    log: Option<File>,
    /// Where the log has the last committed version of a page.
    logged: BTreeMap<u32, u64>,
    in_file: u32,
}

impl Pages {
    fn of(file: Option<File>, log: Option<File>) -> Self {
        let bytes = file.as_ref().and_then(|file| file.metadata().ok()).map_or(0, |it| it.len());
        let in_file = bytes.div_ceil(PAGE_BYTES as u64).try_into().unwrap_or(u32::MAX);
        let mut pages = Self { file, log, logged: BTreeMap::new(), in_file };
        let header = read(&pages.log, 0, LOG_HEADER_BYTES as usize);
        let mut uncommitted = Vec::new();
        for at in (LOG_HEADER_BYTES..).step_by(FRAME_HEADER_BYTES + PAGE_BYTES) {
            let frame = read(&pages.log, at, FRAME_HEADER_BYTES + PAGE_BYTES);
            // A frame with another salt is left over from before the log began again.
            if frame.len() < FRAME_HEADER_BYTES + PAGE_BYTES
                || frame.get(8..16) != header.get(16..24)
            {
                break;
            }
            uncommitted.push((number(&frame[..4]) as u32, at + FRAME_HEADER_BYTES as u64));
            if let size @ 1.. = number(&frame[4..8]) as u32 {
                pages.logged.extend(uncommitted.drain(..));
                pages.logged.retain(|&page, _| page <= size);
                pages.in_file = in_file.min(size);
            }
        }
        pages
    }

    fn numbers(&self) -> impl Iterator<Item = u32> {
        (1..=self.in_file).chain(self.logged.keys().copied().filter(|&page| page > self.in_file))
    }

    /// As much of it as there is.
    fn page(&self, number: u32) -> Vec<u8> {
        match (self.logged.get(&number), number.checked_sub(1)) {
            (Some(&at), _) => read(&self.log, at, PAGE_BYTES),
            (None, Some(before)) => {
                read(&self.file, u64::from(before) * PAGE_BYTES as u64, PAGE_BYTES)
            }
            (None, None) => Vec::new(),
        }
    }

    /// Each with its place in the table.
    fn entries_on(&self, page: u32) -> Vec<(u64, Entry)> {
        let page = self.page(page);
        let Some((header @ [TABLE_LEAF, ..], pointers)) = page.split_first_chunk::<8>() else {
            return Vec::new();
        };
        let [cells, first_cell] = [&header[3..5], &header[5..7]].map(|it| number(it) as usize);
        // Either figure may be what is damaged. A deleted cell lies before the first, or is overwritten.
        let is_live = |&(nth, at): &(usize, usize)| {
            nth < cells || (at >= first_cell && 8 + 2 * nth < first_cell)
        };
        let pointers = pointers.chunks_exact(2).map(|at| number(at) as usize).enumerate();
        pointers.filter(is_live).filter_map(|(_, at)| self.entry(page.get(at..)?)).collect()
    }

    fn entry(&self, mut cell: &[u8]) -> Option<(u64, Entry)> {
        let (size, place) = (varint(&mut cell)? as usize, varint(&mut cell)?);
        let payload = self.payload(cell, Some(size).filter(|&it| it <= limits::MESSAGE_BYTES)?)?;
        let [_, id, kept_at, is_health, expected, record] = columns(&payload)?;
        let entry = Entry {
            id: RecordId(id.1.try_into().ok()?),
            kept_at: integer(kept_at)?.try_into().ok()?,
            is_health: integer(is_health)? != 0,
            bytes: record.1.len() as u32,
            unwritten: Some(record.1.to_vec()),
        };
        (integer(expected)? == checksum(record.1)).then_some((place, entry))
    }

    /// What does not fit into the cell goes on in a chain of pages.
    fn payload(&self, cell: &[u8], size: usize) -> Option<Vec<u8>> {
        const MOST: usize = PAGE_BYTES - 35;
        const LEAST: usize = (PAGE_BYTES - 12) * 32 / 255 - 23;
        if size <= MOST {
            return cell.get(..size).map(Vec::from);
        }
        let local = Some(LEAST + (size - LEAST) % (PAGE_BYTES - 4)).filter(|&it| it <= MOST);
        let (local, rest) = cell.split_at_checked(local.unwrap_or(LEAST))?;
        let (mut payload, mut next) = (local.to_vec(), number(rest.get(..4)?));
        while payload.len() < size {
            let page = self.page(next as u32);
            payload.extend(page.get(4..PAGE_BYTES.min(4 + size - payload.len()))?);
            next = number(&page[..4]);
        }
        Some(payload)
    }
}

fn read(file: &Option<File>, at: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    let read = file.as_ref().and_then(|file| file.read_at(&mut bytes, at).ok());
    bytes.truncate(read.unwrap_or(0));
    bytes
}

fn number(big_endian: &[u8]) -> u64 {
    big_endian.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// None of ours needs the ninth byte.
fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let digits = bytes.split_off(..=bytes.iter().take(8).position(|&byte| byte < 0x80)?)?;
    Some(digits.iter().fold(0, |number, byte| number << 7 | u64::from(byte & 0x7f)))
}

/// The serial type and the bytes of each column of `records`.
fn columns(payload: &[u8]) -> Option<[(u64, &[u8]); 6]> {
    let (mut header, mut values) = payload.split_at_checked(usize::from(*payload.first()?))?;
    varint(&mut header)?;
    let column = || {
        let kind = varint(&mut header)?;
        let length = match kind {
            0..=4 => kind,
            5 => 6,
            6 | 7 => 8,
            _ => kind.saturating_sub(12) / 2,
        };
        Some((kind, values.split_off(..length as usize)?))
    };
    Vec::from_iter(std::iter::from_fn(column)).try_into().ok()
}

fn integer((kind, bytes): (u64, &[u8])) -> Option<i64> {
    match kind {
        8 | 9 => Some(kind as i64 - 8),
        1..=6 => {
            let unused = 64 - 8 * bytes.len();
            Some((number(bytes) << unused).cast_signed() >> unused)
        }
        _ => None,
    }
}
