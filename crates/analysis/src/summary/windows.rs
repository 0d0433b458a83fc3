//! The medians of one measurement's runs on either side of a moment.

use serde::{Deserialize, Serialize};

use crate::stats::{Coarse, JUMP_TO_SIGMA, error_of_median, median_of, sort_few};

/// The first runs after a change, and the most that are read before a moment.
pub(crate) const EARLY_RUNS: usize = 3;
pub(crate) const LATEST_RUNS: usize = 12;
const STEPS: f32 = 4096.0;

/// Keeps a logarithm to 0.025%, up to a factor of 3,000 either way.
pub(super) fn pack(log: f32) -> i16 {
    ((log * STEPS).round() as i16).max(i16::MIN + 1)
}

pub(super) fn unpack(packed: i16) -> f32 {
    f32::from(packed) / STEPS
}

/// The runs in which events are counted: the latest, less the first three once there are six.
pub(crate) fn settled<T>(runs: &[T]) -> &[T] {
    let early = if runs.len() >= 2 * EARLY_RUNS { EARLY_RUNS } else { 0 };
    &runs[early.max(runs.len().saturating_sub(LATEST_RUNS))..]
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Windows {
    /// The median of the last 12 runs, in steps.
    level: i32,
    /// Those of the last 6, the last 3 and the early runs, relative to it.
    offsets: [i16; 3],
    pub runs: u8,
    early_runs: u8,
    /// The standard deviation of one run.
    pub noise: Coarse,
    /// How far the three highest runs were above the level.
    peaks: [Coarse; 3],
}

/// The median of some runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Level {
    pub value: f32,
    pub runs: usize,
}

impl Level {
    pub(crate) fn error(self, noise: f32) -> f32 {
        error_of_median(noise, self.runs)
    }
}

impl Windows {
    /// Both are oldest first. Of two early runs the lower counts, so that one mishap accuses nobody.
    pub(super) fn of(before: &[f32], early: &mut [f32]) -> Self {
        let tail = |runs: usize| &before[before.len().saturating_sub(runs)..];
        let mut scratch = [0.0; LATEST_RUNS];
        let mut median = |values: &[f32]| {
            scratch[..values.len()].copy_from_slice(values);
            median_of(&mut scratch[..values.len()])
        };
        sort_few(early);
        let first = early.get(early.len().saturating_sub(1) / 2).copied();
        let Some(level) = median(tail(LATEST_RUNS)).or(first) else { return Self::default() };
        let level = (level * STEPS).round();
        let offset = |value: Option<f32>| value.map_or(0, |value| pack(value - level / STEPS));
        let offsets = [median(tail(6)), median(tail(EARLY_RUNS)), first].map(offset);

        let latest = tail(LATEST_RUNS);
        let mut jumps = [0.0; LATEST_RUNS];
        latest
            .windows(2)
            .zip(&mut jumps)
            .for_each(|(pair, jump)| *jump = (pair[1] - pair[0]).abs());
        let jump = median(&jumps[..latest.len().saturating_sub(1)]).unwrap_or(0.0);

        // A node can be slow in its first run after an upgrade, and never again.
        let counted = match settled(before) {
            _ if latest.len() < EARLY_RUNS => &[],
            runs if runs.len() == before.len() => &runs[1..],
            runs => runs,
        };
        let highest = &mut scratch[..counted.len()];
        highest.copy_from_slice(counted);
        sort_few(highest);
        let mut highest = highest.iter().rev().map(|value| Coarse::of(value - level / STEPS));
        Self {
            level: level as i32,
            offsets,
            runs: latest.len() as u8,
            early_runs: early.len() as u8,
            noise: Coarse::of(jump * JUMP_TO_SIGMA),
            peaks: [(); 3].map(|()| highest.next().unwrap_or_default()),
        }
    }

    fn level(&self, offset: i16, runs: usize) -> Option<Level> {
        (runs > 0).then(|| Level { value: self.level as f32 / STEPS + unpack(offset), runs })
    }

    pub(crate) fn early(&self) -> Option<Level> {
        self.level(self.offsets[2], self.early_runs.into())
    }

    /// The last three runs.
    pub(crate) fn latest(&self) -> Option<Level> {
        self.level(self.offsets[1], EARLY_RUNS.min(self.runs.into()))
    }

    /// The last twelve.
    pub(crate) fn long(&self) -> Option<Level> {
        self.level(0, self.runs.into())
    }

    /// The longest window that fits in the last `runs`.
    pub(crate) fn within(&self, runs: usize) -> Option<Level> {
        match runs.min(self.runs.into()) {
            LATEST_RUNS.. => self.long(),
            6.. => self.level(self.offsets[0], 6),
            _ => self.latest(),
        }
    }

    /// What a later run is compared with. A node that has just turned slow stays so after a change.
    pub(crate) fn baseline(&self, noise: f32) -> Option<Level> {
        let (long, latest) = (self.long()?, self.latest()?);
        Some(if latest.value - long.value > 2.0 * latest.error(noise) { latest } else { long })
    }

    /// How many runs, up to three, were more than `threshold` above the rest, and the highest.
    pub(crate) fn spikes(&self, threshold: Coarse) -> (usize, Coarse) {
        (self.peaks.iter().filter(|&&peak| peak > threshold).count(), self.peaks[0])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_window_reads_its_own_runs() {
        let runs = [9.0, 9.0, 9.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0, 2.0, 2.0, 3.0, 3.0, 3.0];
        let windows = Windows::of(&runs, &mut [5.0, 4.0]);
        let levels = [windows.long(), windows.within(7), windows.within(5), windows.early()];
        assert_eq!(levels.map(|level| level.unwrap().value), [1.0, 2.5, 3.0, 4.0]);
        assert_eq!(windows.baseline(0.1).unwrap().value, 3.0);
        assert_eq!(windows.baseline(2.0).unwrap().value, 1.0);
        assert_eq!([1.5, 2.5].map(|above| windows.spikes(Coarse::of(above)).0), [3, 0]);
    }
}
