//! Makes whole records of rows that come in any order: an external merge sort.

use std::{cmp::Reverse, collections::BinaryHeap, io};

use gpuvitals_model::Record;
use gpuvitals_proto::{Invalid, limits, v1::PackedRecord};
use gpuvitals_table::{Key, Merger, VersionConflict};
use jiff::Timestamp;

use super::{SpillReader, SpillWriter};

/// Of the rows that are merged in memory before they go to a spill.
const BATCH_BYTES: usize = 48 << 20;
/// Keeps well within the usual limit on open files.
const MOST_SPILLS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum SortError {
    #[error(transparent)]
    VersionConflict(#[from] VersionConflict),
    #[error("the run of {node} at {time} cannot be stored: {reason}")]
    Invalid { node: String, time: Timestamp, reason: Invalid },
    #[error(transparent)]
    Io(#[from] io::Error),
}

#[derive(Debug)]
pub struct Sorter {
    merger: Merger,
    batch_bytes: usize,
    /// Each in order of key.
    spills: Vec<SpillReader>,
}

#[derive(Debug)]
pub struct Sorted {
    /// Whole, and node by node in order of time.
    pub records: SpillReader,
    /// About how many rows gave another value than an earlier row.
    pub disagreements: u64,
}

impl Default for Sorter {
    fn default() -> Self {
        Self { merger: Merger::default(), batch_bytes: BATCH_BYTES, spills: Vec::new() }
    }
}

impl Sorter {
    pub fn add(&mut self, row: Record) -> Result<(), SortError> {
        self.merger.add(row)?;
        if self.merger.bytes() >= self.batch_bytes {
            self.spill()?;
        }
        if self.spills.len() >= MOST_SPILLS {
            self.spills = vec![self.join()?];
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Sorted, SortError> {
        self.spill()?;
        let records = if self.spills.len() == 1 { self.spills.remove(0) } else { self.join()? };
        Ok(Sorted { records, disagreements: self.merger.disagreements() })
    }

    fn spill(&mut self) -> Result<(), SortError> {
        let mut spill = SpillWriter::new()?;
        self.drain_to(&mut spill)?;
        self.spills.push(spill.rewind()?);
        Ok(())
    }

    fn drain_to(&mut self, spill: &mut SpillWriter) -> Result<(), SortError> {
        for record in self.merger.drain() {
            let packed = PackedRecord::pack(&record);
            let checked = match packed.record.len() {
                // Only a large record can be past a limit that reading its rows did not check.
                ..limits::ITEMS => Ok(()),
                _ => packed.unpack().map(drop),
            };
            let Record { node, time, .. } = record;
            checked.map_err(|reason| SortError::Invalid { node, time, reason })?;
            spill.push(&packed)?;
        }
        Ok(())
    }

    /// Merges all spills into one. The merger must be empty.
    fn join(&mut self) -> Result<SpillReader, SortError> {
        let mut heads = Heads::of(std::mem::take(&mut self.spills))?;
        let (mut joined, mut current) = (SpillWriter::new()?, None);
        while let Some((key, part)) = heads.pop()? {
            if current.as_ref() != Some(&key) {
                self.drain_to(&mut joined)?;
                current = Some(key);
            }
            self.merger.add(part)?;
        }
        self.drain_to(&mut joined)?;
        Ok(joined.rewind()?)
    }
}

/// The next record of each spill.
struct Heads {
    spills: Vec<(SpillReader, Option<Record>)>,
    order: BinaryHeap<Reverse<(Key, usize)>>,
}

impl Heads {
    fn of(spills: Vec<SpillReader>) -> io::Result<Self> {
        let spills = spills.into_iter().map(|spill| (spill, None)).collect();
        let mut heads = Self { spills, order: BinaryHeap::new() };
        for at in 0..heads.spills.len() {
            heads.advance(at)?;
        }
        Ok(heads)
    }

    fn pop(&mut self) -> io::Result<Option<(Key, Record)>> {
        let Some(Reverse((key, at))) = self.order.pop() else { return Ok(None) };
        Ok(self.advance(at)?.map(|record| (key, record)))
    }

    /// Gives the head that it replaces.
    fn advance(&mut self, at: usize) -> io::Result<Option<Record>> {
        let (spill, head) = &mut self.spills[at];
        let next =
            spill.next().map(|packed| packed?.unpack().map_err(io::Error::other)).transpose()?;
        self.order.extend(next.as_ref().map(|record| Reverse((Key::of(record), at))));
        Ok(std::mem::replace(head, next))
    }
}

#[cfg(test)]
mod tests {
    use gpuvitals_table::{Options, Reader};

    use super::*;

    fn sort(table: &str, batch_bytes: usize) -> Result<Vec<Record>, SortError> {
        let mut sorter = Sorter { batch_bytes, ..Sorter::default() };
        for row in Reader::new(table.as_bytes(), &Options::default()).unwrap() {
            sorter.add(row.unwrap())?;
        }
        Ok(sorter.finish()?.records.map(|packed| packed.unwrap().unpack().unwrap()).collect())
    }

    #[test]
    fn the_size_of_a_batch_changes_nothing() {
        let row = |at: usize| {
            format!("177436620{},n{},g{},c{},{}\n", at % 5, at % 7, at % 2, at % 3, at % 11)
        };
        let table =
            String::from("time,node,gpu,case,seconds\n") + &(0..600).map(row).collect::<String>();
        let whole = sort(&table, usize::MAX).unwrap();
        assert_eq!(whole.len(), 35);
        for batch_bytes in [0, 20_000] {
            assert_eq!(sort(&table, batch_bytes).unwrap(), whole);
        }
    }

    #[test]
    fn versions_clash_across_spills_too() {
        let table = "time,node,case,version.driver\n2026-03-01,a,x,570\n2026-03-02,a,x,570\n2026-03-01,a,y,580\n";
        assert!(matches!(sort(table, 0), Err(SortError::VersionConflict(_))));
    }
}
