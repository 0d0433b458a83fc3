//! E-values: the winnings of bets against "nothing changed". If nothing did, the chance that they
//! ever reach `E` is at most `1/E`, so they may be looked at after every node.

use std::{array, sync::OnceLock};

use statrs::distribution::{ContinuousCDF, Normal};

/// The shifts, in standard deviations, on which four of the five bets are placed.
const SHIFTS: [f64; 4] = [0.5, 1.0, 2.0, 4.0];
/// Caps what one node can win, however extreme it is.
const HIGHEST_SCORE: f64 = 2.17;
/// Each bet keeps this much back, so that one contrary node does not ruin it.
const RESERVE: f64 = 0.1;
/// The share of ranks that counts as the top.
const TOP_SHARE: f64 = 0.015;
/// Further references would add work and no power.
const MOST_REFERENCES: usize = 400;

/// The logarithm of what each bet returned on one observation.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Returns([f32; 5]);

/// The average of the five bets, each of which started with 1.
pub(crate) fn e_value(returns: impl IntoIterator<Item = Returns>) -> f64 {
    let add =
        |logs: [f64; 5], Returns(step)| array::from_fn(|bet| logs[bet] + f64::from(step[bet]));
    let logs = returns.into_iter().fold([0.0; 5], add);
    logs.iter().map(|log| log.min(700.0).exp()).sum::<f64>() / 5.0
}

/// Ranks each vote among the controls and the votes before it, and bets on high ranks.
pub(crate) struct Ranking {
    /// Ascending.
    references: Vec<f32>,
    highest_control: f32,
    /// How many of the references are votes that beat every control.
    beyond_controls: usize,
}

impl Ranking {
    pub(crate) fn among(controls: &[f32]) -> Self {
        let highest_control = controls.iter().copied().fold(f32::MIN, f32::max);
        let mut references = Vec::from_iter(controls.iter().copied().take(MOST_REFERENCES));
        references.sort_unstable_by(f32::total_cmp);
        Self { references, highest_control, beyond_controls: 0 }
    }

    pub(crate) fn bet(&mut self, vote: f32) -> Returns {
        let count = self.references.len();
        let below = self.references.partition_point(|&reference| reference < vote);
        let rank = count - below;

        let places = (count + 1) as f64;
        let top = (self.beyond_controls + 1).max((TOP_SHARE * places) as usize);
        let on_top = if rank < top { places / top as f64 } else { 0.0 };
        let [a, b, c, d] = shift_returns(count)[rank];

        if count < MOST_REFERENCES {
            self.references.insert(below, vote);
            self.beyond_controls += usize::from(vote > self.highest_control);
        }
        Returns([a, b, c, d, hedged(on_top)])
    }
}

fn hedged(payout: f64) -> f32 {
    (RESERVE + (1.0 - RESERVE) * payout).ln() as f32
}

/// What the bets on a shift return for each rank among so many references.
fn shift_returns(references: usize) -> &'static [[f32; 4]] {
    static TABLES: [OnceLock<Vec<[f32; 4]>>; MOST_REFERENCES + 1] =
        [const { OnceLock::new() }; MOST_REFERENCES + 1];
    TABLES[references].get_or_init(|| {
        let places = (references + 1) as f64;
        let score = |rank| Normal::standard().inverse_cdf(1.0 - (rank as f64 + 0.5) / places);
        let scores: Vec<f64> =
            (0..=references).map(|rank| score(rank).min(HIGHEST_SCORE)).collect();
        let means =
            SHIFTS.map(|shift| scores.iter().map(|z| (shift * z).exp()).sum::<f64>() / places);
        let returns = |z: &f64| array::from_fn(|bet| hedged((SHIFTS[bet] * z).exp() / means[bet]));
        scores.iter().map(returns).collect()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn controls(count: u16) -> Vec<f32> {
        (0..count).map(f32::from).collect()
    }

    #[test]
    fn nodes_far_slower_than_200_controls_give_22_and_then_934() {
        let mut ranking = Ranking::among(&controls(200));
        let returns = [ranking.bet(1e3), ranking.bet(2e3)];
        assert_eq!(e_value([returns[0]]).round(), 22.0);
        assert_eq!(e_value(returns).round(), 934.0);
    }

    #[test]
    fn the_bets_are_fair_when_every_rank_is_equally_likely() {
        for count in [1, 7, 200] {
            let bet = |place| Ranking::among(&controls(count)).bet(f32::from(place) - 0.5);
            let total: f64 = (0..=count).map(|place| e_value([bet(place)])).sum();
            assert!((total / f64::from(count + 1) - 1.0).abs() < 1e-5, "{count} controls");
        }
    }
}
