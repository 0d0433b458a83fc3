//! The fleet: a store, the [`Replica`] of its nodes in memory, and the [`Analyst`] that makes
//! snapshots of those.
//!
//! Records reach memory only through the store's feed, in commit order, so ingest, an import, a
//! restart and another process all lead to the same answers. Every method here may block.

mod admission;
mod analyst;
mod import;
mod layers;
mod node;
mod replica;
mod retention;
mod retirement;
mod selection;
mod silences;
mod snapshot;
mod status;
#[cfg(test)]
mod tests;
mod undo;
mod view;

use std::{path::Path, sync::Arc};

use gpuvitals_model::finding::Acknowledgement;
use gpuvitals_proto::Invalid;

use self::analyst::Analyst;
pub use self::snapshot::Snapshot;
pub(crate) use self::{admission::Admission, import::Imported, replica::Replica, undo::Undone};
use crate::{
    Bounds,
    agents::Agents,
    counters::Counters,
    lease::Lease,
    site::Site,
    store::{self, Entry, FleetKind, IfMissing, Store, StoreError, VisitChecked},
};

pub struct Fleet {
    store: Arc<dyn Store>,
    pub(crate) admission: Admission,
    pub(crate) replica: Replica,
    analyst: Analyst,
    /// Each record that is on its way in holds a clone.
    arrivals: Arc<()>,
    /// It was opened to be written, so it may save what spares the next process work.
    is_writer: bool,
    pub(crate) bounds: Bounds,
    pub(crate) agents: Agents,
    pub(crate) counters: Counters,
    pub(crate) lease: Lease,
    pub(crate) site: Site,
}

#[derive(Debug, thiserror::Error)]
pub enum FleetError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Invalid(#[from] Invalid),
    #[error("{0}")]
    NotFound(String),
    #[error(
        "this database holds a real fleet, so simulated records are refused; use a new database, \
         or start the collector with --allow-simulated"
    )]
    HoldsReal,
    #[error(
        "this database holds a simulated fleet, so real records are refused; use a new database, \
         or start the collector with --allow-simulated"
    )]
    HoldsSimulated,
    #[error(transparent)]
    Panicked(#[from] tokio::task::JoinError),
}

impl FleetError {
    pub(crate) fn invalid(reason: impl Into<String>) -> Self {
        Invalid::new(reason).into()
    }

    /// `what` is as in "no node".
    pub(crate) fn not_found(what: &str, name: &str) -> Self {
        Self::NotFound(format!("there is {what} named {:?}", format!("{name:.100}")))
    }

    pub(crate) fn unknown_node(name: &str) -> Self {
        Self::NotFound(format!(
            "{}; `gpuvitals nodes` lists them",
            Self::not_found("no node", name)
        ))
    }
}

type Result<T> = std::result::Result<T, FleetError>;

impl Fleet {
    /// Opens the database. Nodes are read when they are first needed.
    pub fn open(database: &Path, if_missing: IfMissing) -> Result<Self> {
        let store = Arc::from(store::open(database, if_missing)?);
        let replica = Replica::of(Arc::clone(&store))?;
        let contacts = store.contacts()?;
        contacts.iter().for_each(|(node, _)| replica.introduce(node));
        let agents = Agents::remembering(contacts);
        if let Some(peers) = store.peers() {
            agents.learn(None, &peers.membership(Default::default())?);
        }
        Ok(Self { is_writer: if_missing == IfMissing::Create, ..Self::of(store, replica, agents) })
    }

    /// Knows no node, and so can export the records whatever else in the database is damaged.
    pub fn open_to_export(database: &Path) -> Result<Self> {
        let store = Arc::from(store::open(database, IfMissing::Fail)?);
        Ok(Self::of(Arc::clone(&store), Replica::empty(store), Agents::default()))
    }

    fn of(store: Arc<dyn Store>, replica: Replica, agents: Agents) -> Self {
        Self {
            store,
            admission: Admission::default(),
            replica,
            analyst: Analyst::default(),
            arrivals: Arc::default(),
            is_writer: false,
            bounds: Bounds::default(),
            agents,
            lease: Lease::default(),
            counters: Counters::default(),
            site: Site::default(),
        }
    }

    /// Lets simulated and real records into one database.
    pub(crate) fn mixing_kinds(self, mixes_kinds: bool) -> Self {
        Self { admission: Admission::new(mixes_kinds), ..self }
    }

    pub(crate) fn at(self, site: Site) -> Self {
        Self { site, ..self }
    }

    pub(crate) fn within(self, bounds: Bounds) -> Self {
        Self { bounds, ..self }
    }

    /// Runs `work` on a thread that may block.
    pub(crate) async fn with<T: Send + 'static, E: From<FleetError> + Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Self) -> std::result::Result<T, E> + Send + 'static,
    ) -> std::result::Result<T, E> {
        let fleet = Arc::clone(self);
        tokio::task::spawn_blocking(move || work(&fleet)).await.map_err(FleetError::from)?
    }

    /// Replaces any earlier acknowledgement of the same finding. The next snapshot has it.
    pub(crate) fn acknowledge(&self, acknowledgement: &Acknowledgement) -> Result<()> {
        self.store.acknowledge(acknowledgement)?;
        self.refresh().map(drop)
    }

    /// Says whether the finding had an acknowledgement.
    pub(crate) fn withdraw_acknowledgement(&self, finding: &str) -> Result<bool> {
        let existed = self.store.withdraw_acknowledgement(finding)?;
        self.refresh().map(|_| existed)
    }

    /// Visits every record, node by node and in order of time, and what is damaged.
    pub(crate) fn records(&self, visit: VisitChecked<'_>) -> Result<()> {
        Ok(self.store.every_record(visit)?)
    }

    pub(crate) fn admit(&self, kind: FleetKind) -> Result<()> {
        self.admission.admit(&*self.store, kind)
    }

    /// To be held from when a record is accepted until it is in memory.
    pub(crate) fn announce_arrival(&self) -> Arc<()> {
        Arc::clone(&self.arrivals)
    }

    /// Stores the entries in one commit, and takes them into memory.
    pub(crate) fn append(&self, entries: &[Entry]) -> Result<()> {
        self.lease.check()?;
        let positions = self.store.append(entries)?;
        let stored =
            entries.iter().zip(positions).filter_map(|(entry, at)| Some((at?, &entry.record)));
        let stored = Vec::from_iter(stored);
        stored.iter().for_each(|(_, record)| self.counters.count_stored(record));
        Ok(self.replica.take(&stored)?)
    }

    pub(crate) fn credentials(&self) -> &dyn store::credentials::Credentials {
        &*self.store
    }

    pub(crate) fn announcements(&self) -> &dyn store::announcements::Announcements {
        &*self.store
    }

    pub(crate) fn peers(&self) -> Option<&dyn store::peers::Peers> {
        self.store.peers()
    }

    pub(crate) fn contacts_saved(&self) -> Result<Option<jiff::Timestamp>> {
        Ok(self.store.contacts_saved()?)
    }

    pub(crate) fn save_all(&self) -> Result<()> {
        // Those that share a store save contacts as they check in.
        if self.peers().is_none() {
            self.store.save_contacts(&self.agents.last_heard())?;
        }
        Ok(self.replica.save_checkpoints(0)?)
    }
}
