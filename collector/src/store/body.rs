//! A record's bytes as they are stored, under a checksum that also covers its id and whatever a
//! store keeps of it in other columns.
//!
//! A body is [`TAG`], the checksum, the length of the record's part of the frame, and the frame.
//! Release a5fd227 stored the frame alone, whose own checksum covers only what is in it.

use std::{fmt, io};

use gpuvitals_model::RecordId;
use gpuvitals_proto::v1::PackedRecord;
use jiff::Timestamp;
use xxhash_rust::xxh3::Xxh3Default;

use super::frame::{Framer, unframe};

/// Every bit differs from the first byte of a frame.
const TAG: u8 = 0xd7;

/// A record as a store gives it back. A damaged one is empty, so that its reader refuses that one
/// record and goes on.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Stored {
    pub(crate) packed: PackedRecord,
    /// Which imports it came from, in the fleet's own encoding. Empty if none is known.
    pub(crate) sources: Vec<u8>,
}

impl Stored {
    /// `complete` puts back what was kept out of the frame.
    pub(super) fn open(
        id: &[u8],
        body: &[u8],
        complete: impl FnOnce(Vec<u8>) -> Option<Vec<u8>>,
    ) -> Self {
        let id = RecordId(id.try_into().unwrap_or_default());
        let parts = || {
            let Some(body) = body.strip_prefix(&[TAG]) else {
                return Some((complete(unframe(body).ok()?)?, Vec::new()));
            };
            let (expected, body) = body.split_first_chunk()?;
            let (length, frame) = body.split_first_chunk()?;
            let (mut framed, length) = (unframe(frame).ok()?, u32::from_le_bytes(*length) as usize);
            let sources = framed.get(length..)?.to_vec();
            framed.truncate(length);
            let record = complete(framed)?;
            (checksum(&id.0, &record, &sources) == *expected).then_some((record, sources))
        };
        let (record, sources) = parts().unwrap_or_default();
        Self { packed: PackedRecord::new(id, record), sources }
    }

    pub(super) fn is_damaged(&self) -> bool {
        self.packed.record.is_empty()
    }
}

/// `kept` is what the frame is to hold of the record.
pub(super) fn seal(
    framer: &mut Framer,
    packed: &PackedRecord,
    kept: &[u8],
    sources: &[u8],
) -> io::Result<Vec<u8>> {
    let frame = match sources {
        [] => framer.frame(kept)?,
        _ => framer.frame(&[kept, sources].concat())?,
    };
    let length = u32::try_from(kept.len()).map_err(io::Error::other)?.to_le_bytes();
    Ok([&[TAG][..], &checksum(&packed.id, &packed.record, sources), &length, &frame].concat())
}

fn checksum(id: &[u8], record: &[u8], sources: &[u8]) -> [u8; 8] {
    let mut hasher = Xxh3Default::new();
    [id, &(record.len() as u64).to_le_bytes(), record, sources]
        .iter()
        .for_each(|part| hasher.update(part));
    hasher.digest().to_le_bytes()
}

/// Something in a database that cannot be read, in words for its operator.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage(pub(super) String);

impl Damage {
    pub(super) fn of_record(id: &[u8], node: Option<&str>, time: Option<Timestamp>) -> Self {
        let id = RecordId(id.try_into().unwrap_or_default());
        let node = node.map(|node| format!(" of node {node:?}")).unwrap_or_default();
        let time = time.map(|time| format!(" at {time}")).unwrap_or_default();
        Self(format!("record {id}{node}{time} is damaged, and was left out"))
    }

    pub(super) fn of_digest(node: &str) -> Self {
        Self(format!("the summary of the pruned records of node {node:?} is damaged"))
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::passing;

    #[test]
    fn no_flipped_bit_changes_a_record_unnoticed() {
        let sound = Stored { packed: PackedRecord::pack(&passing("a", 1)), sources: vec![1, 2, 3] };
        let (kept, apart) = sound.packed.record.split_at(40);
        let body = seal(&mut Framer::new().unwrap(), &sound.packed, kept, &sound.sources).unwrap();
        let row = [&sound.packed.id, apart, &body].concat();
        let open = |row: &[u8]| {
            let (apart, body) = row[16..].split_at(apart.len());
            Stored::open(&row[..16], body, |kept| Some([&kept, apart].concat()))
        };
        assert_eq!(open(&row), sound);
        for bit in 0..8 * row.len() {
            let mut row = row.clone();
            row[bit / 8] ^= 1 << (bit % 8);
            let read = open(&row);
            assert!(read.is_damaged() || read == sound, "bit {bit}");
        }
    }
}
