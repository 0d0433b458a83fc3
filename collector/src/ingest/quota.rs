//! What one node may send. Past its daily allowance it is told to come back, and loses nothing. A
//! record with too many new names is refused for good, and those with known names still get in.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use gpuvitals_analysis::{Dimension, Footprint};
use gpuvitals_model::Record;
use gpuvitals_proto::Invalid;
use tonic::Status;

use crate::{Bounds, Fleet, lock};

const DAY: Duration = Duration::from_secs(24 * 3600);
/// However small a record is, it takes a row and a share of a commit.
const LEAST_CHARGE: usize = 4096;
const GPU_MODELS: u32 = 32;
const COMPONENTS: u32 = 1024;
const EVENT_CODES: u32 = 1024;
/// A full table lets go of the nodes that have left, and then has room for this many more.
const LEAST_ROOM: usize = 256;

pub(super) struct Quotas {
    fleet: Arc<Fleet>,
    /// When each node will have its whole allowance again.
    replenished: Mutex<HashMap<String, Instant>>,
    /// Apart from the view, which lacks the records that are in flight or came late.
    footprints: Mutex<HashMap<String, Footprint>>,
}

impl Quotas {
    pub(super) fn new(fleet: Arc<Fleet>) -> Self {
        Self { fleet, replenished: Mutex::default(), footprints: Mutex::default() }
    }

    /// Takes a record off the node's allowance, which comes back evenly over a day.
    pub(super) fn charge(&self, node: &str, bytes: usize, now: Instant) -> Result<(), Status> {
        let limit = self.fleet.bounds.daily_mib;
        let share = bytes.max(LEAST_CHARGE) as f64 / (f64::from(limit.get()) * f64::from(1 << 20));
        let mut nodes = lock(&self.replenished);
        if nodes.len() == nodes.capacity() {
            nodes.retain(|_, replenished| *replenished > now);
            nodes.reserve(LEAST_ROOM);
        }
        let replenished = nodes.entry(node.to_owned()).or_insert(now);
        // The last record may overdraw, so that none is too large ever to get in.
        if replenished.saturating_duration_since(now) < DAY {
            *replenished = now.max(*replenished) + DAY.mul_f64(share);
            return Ok(());
        }
        drop(nodes);
        tracing::warn!(node, "a node is past its {limit} MiB a day, and its records must wait");
        Err(Status::resource_exhausted(format!(
            "node {node:?} has sent its {limit} MiB a day (the collector's --max-daily-mib); \
             send this record again later"
        )))
    }

    /// Counts the names that the node has sent to other collectors since it was last here.
    pub(super) fn recount(&self, node: &str) {
        if let Some(known) = lock(&self.footprints).get_mut(node) {
            known.merge(self.fleet.replica.footprint(node));
        }
    }

    pub(super) fn admit(&self, record: &Record) -> Result<(), Invalid> {
        if self.fleet.replica.is_too_old(record) {
            return Err(Invalid::new(format!(
                "the record is dated {}, and this node's history of that time has been pruned (the \
                 collector's --retain); if the record is new, check the node's clock",
                record.time
            )));
        }
        let offered = Footprint::from(record);
        let mut nodes = lock(&self.footprints);
        if nodes.len() == nodes.capacity() {
            // One that is not known at all has its first record in flight.
            nodes.retain(|node, _| {
                self.fleet.replica.holds(node) || !self.fleet.replica.knows(node)
            });
            nodes.reserve(LEAST_ROOM);
        }
        let known = nodes
            .entry(record.node.clone())
            .or_insert_with(|| self.fleet.replica.footprint(&record.node));
        for (dimension, what, limit, setting) in limits(self.fleet.bounds) {
            if let Some(count) = known.grown(&offered, dimension).filter(|&it| it > limit as usize)
            {
                return Err(Invalid::new(format!(
                    "the record would give its node {count} {what}, and the limit is {limit}{setting}"
                )));
            }
        }
        known.merge(offered);
        Ok(())
    }
}

fn limits(bounds: Bounds) -> [(Dimension, &'static str, u32, &'static str); 5] {
    [
        (Dimension::Stacks, "stacks", bounds.stacks.get(), " (the collector's --max-stacks)"),
        (Dimension::Cases, "cases", bounds.cases.get(), " (the collector's --max-cases)"),
        (Dimension::GpuModels, "GPU models", GPU_MODELS, ""),
        (Dimension::Components, "components", COMPONENTS, ""),
        (Dimension::EventCodes, "kinds of event", EVENT_CODES, ""),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::IfMissing;

    #[test]
    fn an_allowance_comes_back_evenly_and_cannot_be_saved_up() {
        let folder = tempfile::tempdir().unwrap();
        let fleet = Fleet::open(&folder.path().join("fleet.db"), IfMissing::Create).unwrap();
        let (quotas, start) = (Quotas::new(Arc::new(fleet)), Instant::now());
        let mib_taken = |node, after| {
            (0..).take_while(|_| quotas.charge(node, 1 << 20, start + after).is_ok()).count()
        };
        assert_eq!(mib_taken("a", Duration::ZERO), 512);
        assert_eq!(mib_taken("b", Duration::ZERO), 512);
        assert_eq!(mib_taken("a", DAY / 4), 128);
        assert_eq!(mib_taken("a", DAY * 30), 512);
    }
}
