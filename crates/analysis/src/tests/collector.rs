//! Drives the analysis as a collector does, with its records in memory.

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::{Record, finding::Acknowledgement};
use jiff::Timestamp;

use super::{Analysis, Analyzer, Contact, NodeSummary, Overlay, Pins};

#[derive(Default)]
pub(crate) struct Collector {
    pub analyzer: Analyzer,
    pub nodes: BTreeMap<String, Node>,
    pub contacts: BTreeMap<String, Contact>,
    pub retired: BTreeSet<String>,
    pub acknowledgements: Vec<Acknowledgement>,
    /// How often a node's records had to be read again.
    pub replays: usize,
    changed: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Node {
    pub summary: NodeSummary,
    /// That of the records which were pruned, and those that were not.
    digest: NodeSummary,
    records: Vec<Record>,
}

impl Node {
    fn fold(&self, pins: &Pins, records: &[Record]) -> NodeSummary {
        let mut summary = self.digest.clone();
        summary.pin_as_far_as_possible(pins);
        records.iter().for_each(|record| assert_eq!(summary.observe(record), Ok(())));
        summary
    }
}

impl Collector {
    pub(crate) fn add(&mut self, record: Record) {
        let node = self.nodes.entry(record.node.clone()).or_default();
        let key = |record: &Record| (record.time, record.id);
        let is_late = node.summary.observe(&record).is_err();
        self.changed.insert(record.node.clone());
        if let Err(at) = node.records.binary_search_by_key(&key(&record), key) {
            node.records.insert(at, record);
        }
        if is_late {
            node.summary = node.fold(&node.summary.pins(), &node.records);
            self.replays += 1;
        }
    }

    pub(crate) fn analyse(&mut self, now: Timestamp) -> Analysis {
        for name in std::mem::take(&mut self.changed) {
            self.analyzer.update(self.nodes[&name].summary.profile(&name));
        }
        let contact = |name: &str| self.contacts.get(name).copied();
        let (retired, acknowledgements) = (&self.retired, &self.acknowledgements[..]);
        let gpu_label = &|_: &str, uuid: &str| uuid.to_owned();
        let overlay = Overlay { now, contact: &contact, retired, acknowledgements, gpu_label };
        for (name, pins) in self.analyzer.missing_pins() {
            let Some(node) = self.nodes.get_mut(&*name) else { continue };
            if node.summary.pin(&pins).is_err() {
                node.summary = node.fold(&pins, &node.records);
                self.replays += 1;
            }
            node.summary.unpin_all_but(&pins);
            self.analyzer.update(node.summary.profile(&name));
        }
        self.analyzer.expire(overlay);
        self.analyzer.analyse(overlay)
    }

    /// Keeps only what is stored.
    pub(crate) fn restart(&mut self, store: impl Fn(&NodeSummary) -> NodeSummary) {
        self.analyzer = Analyzer::default();
        for (name, node) in &mut self.nodes {
            (node.summary, node.digest) = (store(&node.summary), store(&node.digest));
            self.changed.insert(name.clone());
        }
    }

    /// To be called after an analysis. No record from before then may come later.
    pub(crate) fn prune(&mut self, before: Timestamp) {
        for (name, node) in &mut self.nodes {
            let old = node.records.partition_point(|record| record.time < before);
            node.digest = node.fold(&self.analyzer.pins(name), &node.records[..old]);
            node.records.drain(..old);
        }
    }
}
