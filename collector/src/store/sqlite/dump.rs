//! What only a move to another store needs to read.

use std::path::Path;

use jiff::Timestamp;
use rusqlite::Row;

use super::{
    Sqlite,
    scan::{self, Found},
    untouched::Untouched,
};
use crate::store::{Damage, FleetKind, Result};

const BATCH_RECORDS: usize = 256;
const BATCH_BYTES: usize = 4 << 20;

impl Sqlite {
    /// For reading only. It refuses a file that a collector has open, whose later records would be
    /// left behind.
    pub(in crate::store) fn open_alone(path: &Path) -> Result<Self> {
        let file = Untouched::open(path)?;
        file.claim()?;
        file.read(|reader| super::file::check_nodes(reader, path))?;
        Self::read_only(path, file, "it is being migrated".into())
    }

    /// For a progress bar, so zero will do if damage is in the way.
    pub(in crate::store) fn count_records(&self) -> u64 {
        let sql = "SELECT count(*) FROM records";
        self.read(|reader| Ok(reader.query_row(sql, [], |row| row.get::<_, i64>(0))? as u64))
            .unwrap_or(0)
    }

    /// Visits every sound record, a few at a time.
    pub(in crate::store) fn dump(
        &self,
        visit: &mut dyn FnMut(&[Found]) -> Result<()>,
        damaged: &mut dyn FnMut(Damage),
    ) -> Result<()> {
        let (mut batch, mut bytes) = (Vec::new(), 0);
        self.read(|reader| {
            scan::scan(reader, &|_| false, &mut |found| {
                match found {
                    Ok(found) => {
                        bytes += found.stored.packed.record.len() + found.stored.sources.len();
                        batch.push(found);
                    }
                    Err(damage) => damaged(damage),
                }
                if batch.len() == BATCH_RECORDS || bytes > BATCH_BYTES {
                    visit(&batch)?;
                    (batch, bytes) = Default::default();
                }
                Ok(())
            })
        })?;
        visit(&batch)
    }

    pub(in crate::store) fn imports(&self) -> Result<Vec<Vec<u8>>> {
        let sql = "SELECT id FROM imports";
        self.read(|reader| {
            reader.prepare(sql)?.query_and_then([], |row| Ok(row.get(0)?))?.collect()
        })
    }

    pub(in crate::store) fn rewrites(&self) -> Result<Vec<(String, i64)>> {
        let sql = "SELECT name, position FROM rewrites JOIN nodes USING (node)";
        self.read(|reader| {
            reader.prepare(sql)?.query_and_then([], |row| Ok(row.try_into()?))?.collect()
        })
    }

    pub(in crate::store) fn kind(&self) -> Result<Option<FleetKind>> {
        let kind: Option<String> = self
            .read(|reader| Ok(reader.query_row("SELECT kind FROM fleet", [], |row| row.get(0))?))?;
        Ok(kind.map(|kind| kind.parse().unwrap_or(FleetKind::Real)))
    }

    pub(in crate::store) fn checkpoint_formats(&self) -> Result<Vec<(String, u32)>> {
        let sql = "SELECT name, format FROM checkpoints JOIN nodes USING (node)";
        self.read(|reader| {
            reader.prepare(sql)?.query_and_then([], |row| Ok(row.try_into()?))?.collect()
        })
    }

    pub(in crate::store) fn retirements(&self) -> Result<Vec<(String, Timestamp)>> {
        let sql = "SELECT name, retired FROM nodes WHERE retired IS NOT NULL";
        let retirement = |row: &Row<'_>| Ok((row.get(0)?, Timestamp::from_second(row.get(1)?)?));
        self.read(|reader| reader.prepare(sql)?.query_and_then([], retirement)?.collect())
    }
}
