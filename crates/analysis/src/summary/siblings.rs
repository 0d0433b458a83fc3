//! Splits one run's times for a case into the node's level and each GPU's distance from it. GPUs
//! differ far more than their runs do, so each has an offset, learned from its first runs. The
//! level then means the same whichever GPUs were idle.

use serde::{Deserialize, Serialize};

use super::windows::{pack, unpack};
use crate::{
    clock::Tick,
    stats::{JUMP_TO_SIGMA, median, median_of, middle},
};

/// The least move that is worth a finding when no upgrade is to blame.
pub(crate) const APART: f32 = 0.03;
/// It must be this many standard deviations too.
pub(crate) const DEVIATIONS: f32 = 5.0;
const BEYOND_ITS_SLOWEST: f32 = 0.02;
/// Sound GPUs of one model are no further from each other than this.
const NATURAL_OFFSET: f32 = 0.06;
/// How many runs fix a GPU's offset, and how many must then agree that it has left it.
const RUNS: u8 = 3;
/// A GPU that is slow on and off counts once it was in this many of its last 12 runs.
const OFTEN: u32 = 6;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Siblings {
    /// By slot.
    gpus: Box<[Sibling]>,
    /// How much a GPU's distance from the level varies between runs.
    noise: f32,
    noise_runs: u8,
    /// When a GPU last fell behind with none behind in the 12 runs before.
    since: Tick,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Sibling {
    runs: u8,
    offset: i16,
    /// How far beyond its offset it was, in the slowest of the runs that fixed that.
    slowest: i16,
    /// Its distance from the level in its latest runs, newest first.
    recent: [i16; RUNS as usize],
    /// The last 12 runs in which it was clearly behind its offset: a bit a run.
    behind: u16,
}

/// A GPU that has become slower than its offset.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Straggler {
    pub slot: usize,
    pub excess: f32,
    pub since: Tick,
}

/// The GPU that is furthest above its siblings, by the least of its latest runs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Slowest {
    pub slot: u8,
    pub runs: u8,
    pub distance: f32,
}

impl Siblings {
    /// Takes each GPU's slot and cost. `lately` gives the level of the runs just before, which
    /// stands in for the siblings of a GPU that ran alone.
    pub(super) fn level(
        &mut self,
        costs: &[(usize, f32)],
        time: Tick,
        lately: impl FnOnce() -> Option<f32>,
    ) -> Option<f32> {
        let slots = costs.iter().map(|&(slot, _)| slot + 1).max()?;
        if self.gpus.len() < slots {
            self.gpus =
                (0..slots).map(|slot| self.gpus.get(slot).copied().unwrap_or_default()).collect();
        }
        let known = costs.iter().filter(|&&(slot, _)| self.gpus[slot].runs > 0);
        let mut levels = Vec::with_capacity(costs.len());
        levels.extend(known.map(|&(slot, cost)| cost - unpack(self.gpus[slot].offset)));
        let some_absent = self.gpus.iter().filter(|gpu| gpu.runs > 0).count() > levels.len();
        if !some_absent && costs.iter().all(|&(slot, _)| self.gpus[slot].runs < RUNS) {
            levels = costs.iter().map(|&(_, cost)| cost).collect();
        }
        let level = consensus(&mut levels);
        let is_alone = some_absent && (level.is_none() || costs.len() == 1);
        if let Some(reference) = if is_alone { lately() } else { level } {
            self.compare(costs, reference, time);
        }
        level
    }

    fn compare(&mut self, costs: &[(usize, f32)], level: f32, time: Tick) {
        let (threshold, was_calm) = (self.threshold(), self.gpus.iter().all(|gpu| gpu.behind == 0));
        let mut jumps = Vec::with_capacity(costs.len());
        for &(slot, cost) in costs {
            let gpu = &mut self.gpus[slot];
            let [previous, older, _] = gpu.recent;
            let distance = pack(cost - level);
            gpu.recent = [distance, previous, older];
            if gpu.runs > 0 {
                jumps.push((unpack(distance) - unpack(previous)).abs());
            }
            gpu.runs = gpu.runs.saturating_add(1).min(2 * RUNS);
            if gpu.runs <= RUNS {
                let mut seen = gpu.recent;
                seen[..gpu.runs.into()].sort_unstable();
                gpu.offset = seen[usize::from(gpu.runs - 1) / 2];
            }
            let is_behind = gpu.excess(distance) - unpack(gpu.slowest) > threshold;
            gpu.behind = (gpu.behind << 1 | u16::from(is_behind)) & 0xfff;
            if was_calm && gpu.excess(distance) > APART && gpu.excess(previous) <= APART {
                self.since = time;
            }
        }
        self.note_slowest(costs);
        if let Some(noise) = median_of(&mut jumps).map(|jump| jump * JUMP_TO_SIGMA) {
            // A running mean that one wild run cannot drag far.
            let noise =
                if self.noise_runs < RUNS { noise } else { noise.min(3.0 * self.noise + 0.002) };
            self.noise_runs = (self.noise_runs + 1).min(16);
            self.noise += (noise - self.noise) / f32::from(self.noise_runs);
        }
    }

    /// For the GPUs whose offsets have just been fixed. A freak time moves the level of its run, so
    /// each run is taken net of what their distances have in common.
    fn note_slowest(&mut self, costs: &[(usize, f32)]) {
        let slots = costs.iter().map(|&(slot, _)| slot);
        let settled = Vec::from_iter(slots.filter(|&slot| self.gpus[slot].runs == RUNS));
        for run in 0..usize::from(RUNS) {
            let excess = |gpu: &Sibling| gpu.excess(gpu.recent[run]);
            let Some(common) = median(settled.iter().map(|&slot| excess(&self.gpus[slot]))) else {
                return;
            };
            for &slot in &settled {
                let gpu = &mut self.gpus[slot];
                gpu.slowest = gpu.slowest.max(pack(excess(gpu) - common));
            }
        }
    }

    fn threshold(&self) -> f32 {
        APART.max(DEVIATIONS * self.noise)
    }

    /// How far the worst of these GPUs was behind in each of its last `runs`, if clearly at all.
    pub(super) fn lag(&self, costs: &[(usize, f32)], runs: usize) -> f32 {
        let lag =
            |gpu: &Sibling| Some(gpu.least(runs, 2)? - unpack(gpu.offset).min(NATURAL_OFFSET));
        let lags = costs.iter().filter_map(|&(slot, _)| lag(self.gpus.get(slot)?));
        Some(lags.fold(0.0, f32::max)).filter(|&lag| lag > self.threshold()).unwrap_or(0.0)
    }

    /// How far the worst of these GPUs was behind in this run and not in the two before, if clearly.
    pub(super) fn spike(&self, costs: &[(usize, f32)]) -> f32 {
        let spike = |gpu: &Sibling| {
            let [now, previous, older] = gpu.recent;
            unpack(now) - unpack(gpu.offset.max(previous.min(older)))
        };
        let spikes = costs.iter().filter_map(|&(slot, _)| self.gpus.get(slot)).map(spike);
        Some(spikes.fold(0.0, f32::max)).filter(|&spike| spike > self.threshold()).unwrap_or(0.0)
    }

    /// Each slot that has run, and the middle of its latest distances from the level.
    pub(super) fn distances(&self) -> impl Iterator<Item = (usize, f32)> {
        self.gpus.iter().enumerate().filter(|(_, gpu)| gpu.runs > 0).map(|(slot, gpu)| {
            let (mut recent, runs) = (gpu.recent, usize::from(gpu.runs.min(RUNS)));
            recent[..runs].sort_unstable();
            (slot, unpack(recent[(runs - 1) / 2]))
        })
    }

    pub(super) fn slowest(&self, is_fitted: impl Fn(usize) -> bool + Copy) -> Slowest {
        let fitted = self.gpus.iter().enumerate().filter(move |&(slot, _)| is_fitted(slot));
        // A wrong offset moves the level, so the siblings' own distances are what counts.
        let latest = fitted.clone().filter(|(_, gpu)| gpu.runs > 0).map(|(_, gpu)| gpu.recent[0]);
        let usual = middle(latest).map_or(0.0, unpack);
        let distances = fitted.filter_map(|(slot, gpu)| {
            Some(Slowest {
                slot: slot as u8,
                runs: gpu.runs,
                distance: gpu.least(usize::MAX, 1)? - usual,
            })
        });
        distances.max_by(|a, b| a.distance.total_cmp(&b.distance)).unwrap_or_default()
    }

    /// A few GPUs lie closer to their own median than chance moves them, so the noise of the node's
    /// level is a floor.
    pub(super) fn stragglers(&self, node_noise: f32) -> impl Iterator<Item = Straggler> {
        let threshold = self.threshold().max(DEVIATIONS * node_noise);
        let settled = self.gpus.iter().enumerate().filter(|(_, gpu)| gpu.runs == 2 * RUNS);
        settled.filter_map(move |(slot, gpu)| {
            let mut excess = gpu.recent.map(|distance| gpu.excess(distance));
            excess.sort_unstable_by(f32::total_cmp);
            // Among millions of series, some have two freakishly fast runs of their first three.
            let always = excess[0] > threshold.max(unpack(gpu.slowest) + BEYOND_ITS_SLOWEST);
            let often = gpu.behind.count_ones() >= OFTEN && excess[2] > threshold;
            let excess = excess[if always { 1 } else { 2 }];
            (always || often).then_some(Straggler { slot, excess, since: self.since })
        })
    }

    pub(super) fn forget(&mut self, slot: usize) {
        if let Some(gpu) = self.gpus.get_mut(slot) {
            *gpu = Sibling::default();
        }
    }
}

impl Sibling {
    fn excess(&self, distance: i16) -> f32 {
        unpack(distance) - unpack(self.offset)
    }

    /// Its least distance in its last `runs`, if it has `needed` of them.
    fn least(&self, runs: usize, needed: usize) -> Option<f32> {
        let recent = &self.recent[..runs.min(self.runs.min(RUNS).into())];
        recent.iter().min().filter(|_| recent.len() >= needed).map(|&least| unpack(least))
    }
}

/// The median, except that GPUs split into two equal groups take the faster: a node has slowed only
/// when most of its GPUs have.
fn consensus(levels: &mut [f32]) -> Option<f32> {
    let median = median_of(levels)?;
    let lower = levels.iter().copied().filter(|&level| level <= median).fold(f32::MIN, f32::max);
    Some(if median - lower > APART / 2.0 { lower } else { median })
}
