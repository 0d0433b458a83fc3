//! Fills an empty database from SQLite, in one transaction. Records keep their positions, which
//! digests and checkpoints refer to.

use std::collections::BTreeMap;

use super::{
    Postgres, acknowledge, announcements,
    connection::Connection,
    credentials, peers,
    row::Incoming,
    save_checkpoints,
    upkeep::{digest_row, set_retired},
    values::{Text, fields},
    write,
};
use crate::store::{
    Change, Damage, Migrated, Position, Result, Store, StoreError, Upkeep,
    announcements::Announcements,
    credentials::{Credential, Credentials, Edition},
    migration::Progress,
    sqlite::{Found, Sqlite},
};

impl Postgres {
    /// Nothing may write to `source` meanwhile.
    pub(in crate::store) fn fill(
        &self,
        source: &Sqlite,
        progress: Progress<'_>,
        damaged: &mut dyn FnMut(Damage),
    ) -> Result<Migrated> {
        let db = &mut *self.pool.get()?;
        db.be_patient()?;
        // Asked before the lock too, so that a database in use is not held up.
        self.ensure_empty(db)?;
        // It may take longer than a transaction may stand idle.
        let (records, total) = (&mut 0, source.count_records());
        db.begin()?;
        db.script("LOCK TABLE fleet, register, authority, acknowledgements, collectors")?;
        self.ensure_empty(db)?;

        let mut newest = BTreeMap::new();
        let mut copy = |batch: &[Found]| {
            let batch = Vec::from_iter(batch.iter().map(|it| Incoming {
                position: it.position.0,
                packed: &it.stored.packed,
                record: &it.record,
                sources: &it.stored.sources,
            }));
            for Incoming { record, position, .. } in &batch {
                newest.insert(record.node.clone(), *position);
            }
            self.partitions.provide(db, batch.iter().map(Incoming::week))?;
            let rows = write::rows(db, &batch)?;
            *records +=
                db.execute("INSERT INTO records SELECT * FROM unnest($1::records[])", &[&rows])?;
            progress(*records, total);
            Ok(())
        };
        source.dump(&mut copy, damaged)?;
        let nodes = copy_nodes(db, source, newest, damaged)?;
        db.execute(
            "INSERT INTO imports SELECT unnest($1::bytea[]) ON CONFLICT DO NOTHING",
            &[&source.imports()?],
        )?;

        let acknowledgements = source.acknowledgements()?;
        acknowledgements.iter().try_for_each(|it| acknowledge(db, it))?;
        source.silences(0)?.iter().try_for_each(|it| super::add_silence(db, it))?;
        let announced = source.announced()?.into_iter().map(|(id, state)| (id, Some(state)));
        announcements::note(db, &Vec::from_iter(announced))?;
        source.authority()?.map(|keys| credentials::found_authority(db, &keys)).transpose()?;
        let issued = source.changed(Edition::default())?;
        issued.iter().try_for_each(|(_, credential)| credentials::put(db, credential))?;
        let tokens = issued.iter().filter(|(_, it)| matches!(it, Credential::Token(_))).count();

        let kind = source.kind()?.map(<&str>::from);
        let sql = "UPDATE fleet SET head = $1, kind = $2, live = $3";
        db.execute(sql, &[&source.head()?.0, &kind, &source.is_live()?])?;
        db.commit()?;
        Ok(Migrated {
            records: *records,
            nodes,
            acknowledgements: acknowledgements.len(),
            tokens,
            identities: issued.len() - tokens,
        })
    }

    fn ensure_empty(&self, db: &mut Connection) -> Result<()> {
        let is_used: bool = db.value(
            "SELECT head > 0 OR edition > 0 OR EXISTS (SELECT FROM authority)
                 OR EXISTS (SELECT FROM acknowledgements) OR EXISTS (SELECT FROM contacts)
                 OR EXISTS (SELECT FROM collectors WHERE until > now())
             FROM fleet, register",
            &[],
        )?;
        if is_used { Err(StoreError::NotEmpty(self.pool.address.to_string())) } else { Ok(()) }
    }
}

/// `nodes` has the last position of each one's copied records.
fn copy_nodes(
    db: &mut Connection,
    source: &Sqlite,
    mut nodes: BTreeMap<String, i64>,
    damaged: &mut dyn FnMut(Damage),
) -> Result<usize> {
    for Change { node, position } in source.changes(Position::START)? {
        let newest = nodes.entry(node).or_default();
        *newest = position.0.max(*newest);
    }
    for (node, position) in source.rewrites()? {
        db.execute("INSERT INTO rewrites VALUES ($1, $2)", &[&Text(&node), &position])?;
    }
    let rows = Vec::from_iter(nodes.iter().map(|(node, newest)| fields![Text(node), *newest]));
    db.execute("INSERT INTO nodes SELECT * FROM unnest($1::nodes[])", &[&rows])?;
    for (node, _) in source.horizons()? {
        if let Some(digest) = source.digest(&node)? {
            if digest.body.is_empty() {
                damaged(Damage::of_digest(&node));
            }
            db.execute(
                "INSERT INTO digests SELECT ($1::digests).*",
                &[&digest_row(&node, &digest)?],
            )?;
        }
    }
    for (node, format) in source.checkpoint_formats()? {
        if let Some(body) = source.checkpoint(&node, format)? {
            save_checkpoints(db, format, &[(node, body)])?;
        }
    }
    for (node, since) in source.retirements()? {
        set_retired(db, &[node], Some(since))?;
    }
    peers::save_contacts(db, &source.contacts()?)?;
    // The last collector stopped then, and the first to check in excuses the time since.
    db.script(
        "UPDATE roster SET checked = least(now(), (
             SELECT max(moment) FROM contacts, to_timestamp(heard / 1e9) AS moment WHERE moment <= now()))",
    )?;
    Ok(nodes.len())
}
