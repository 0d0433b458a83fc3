//! The GPUs that a track has seen, each in a numbered slot.

use gpuvitals_model::Gpu;
use serde::{Deserialize, Serialize};

use super::GpuSet;
use crate::{clock::Tick, stats::median};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Gpus {
    /// Results of the whole node have a slot with no UUID.
    pub slots: Vec<Slot>,
    /// How many the last run named, and the most that two runs in a row have.
    named: usize,
    pub usual: usize,
    /// Their temperature in the first runs, and in the latest.
    pub early_temperatures: Vec<f32>,
    pub temperature: Option<f32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Slot {
    pub uuid: String,
    pub first_seen: Tick,
    pub last_seen: Tick,
}

impl Gpus {
    /// Whether the node has come back with none of the GPUs that it ever had.
    pub(super) fn are_all_new(&self, named: &[&Gpu]) -> bool {
        let known = || self.slots.iter().filter(|slot| !slot.uuid.is_empty());
        !named.is_empty()
            && known().next().is_some()
            && named.iter().all(|gpu| known().all(|slot| slot.uuid != gpu.uuid))
    }

    pub(super) fn count(&mut self, named: usize, are_new: bool) {
        self.usual = if are_new { 0 } else { self.usual.max(named.min(self.named)) };
        self.named = named;
    }

    /// The GPU's slot, and whether it was taken from another GPU.
    pub(super) fn slot(&mut self, uuid: &str, time: Tick) -> (usize, bool) {
        if let Some(slot) = self.slots.iter().position(|slot| slot.uuid == uuid) {
            self.slots[slot].last_seen = time;
            return (slot, false);
        }
        let new = Slot { uuid: uuid.into(), first_seen: time, last_seen: time };
        if self.slots.len() < GpuSet::SLOTS {
            self.slots.push(new);
            return (self.slots.len() - 1, false);
        }
        let stalest = (0..GpuSet::SLOTS).min_by_key(|&at| self.slots[at].last_seen).unwrap_or(0);
        self.slots[stalest] = new;
        (stalest, true)
    }

    /// Those that have not been swapped out: none has turned up since they were last seen.
    pub(super) fn fitted(&self) -> GpuSet {
        let named = self.slots.iter().filter(|slot| !slot.uuid.is_empty());
        let newest = named.map(|slot| slot.first_seen).max().unwrap_or(0);
        self.matching(|slot| slot.uuid.is_empty() || slot.last_seen >= newest)
    }

    pub(super) fn matching(&self, wanted: impl Fn(&Slot) -> bool) -> GpuSet {
        (0..self.slots.len()).filter(|&at| wanted(&self.slots[at])).collect()
    }

    pub(super) fn note_temperatures(&mut self, gpus: &[&Gpu]) {
        let idle = gpus.iter().filter(|gpu| !gpu.shared).filter_map(|gpu| gpu.temperature_c);
        if let Some(celsius) = median(idle.filter(|celsius| celsius.is_finite())) {
            self.temperature = Some(celsius);
            if self.early_temperatures.len() < 3 {
                self.early_temperatures.push(celsius);
            }
        }
    }
}
