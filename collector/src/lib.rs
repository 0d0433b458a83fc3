//! Stores what agents send and finds which change caused which regression.

mod agents;
mod background;
mod bounds;
mod counters;
mod export;
#[cfg(test)]
mod fixtures;
mod fleet;
mod health;
mod history;
mod ingest;
mod lease;
mod peers;
mod query;
mod reruns;
mod security;
mod server;
mod site;
mod status;
mod store;
mod transfer;
mod web;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use bounds::Bounds;
pub use export::{Export, ExportError, WebhookError, WebhookUrl};
pub use fleet::{Fleet, FleetError, Snapshot};
pub(crate) use fleet::{Imported, Undone};
pub use query::services;
pub use security::{Protection, Security, SecurityError};
pub use server::{Collector, ServeError, Settings};
pub use site::PublicUrl;
pub use store::{Damage, IfMissing, Migrated, StoreError, back_up, migrate};
pub use transfer::{SortError, Sorted, Sorter, SpillReader, SpillWriter};

/// Ignores poisoning, so that one request's panic does not fail every later request.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
