//! Robust statistics. Measurements are logarithms, so a difference is a relative change.

use serde::{Deserialize, Serialize};
use statrs::distribution::{Binomial, DiscreteCDF, Hypergeometric, Poisson};

/// Turns a median absolute deviation into a standard deviation, for normal data.
const MAD_TO_SIGMA: f32 = 1.4826;
/// The same for the median distance between neighbours in time, which a step hardly moves.
pub(crate) const JUMP_TO_SIGMA: f32 = MAD_TO_SIGMA / std::f32::consts::SQRT_2;

const FEW: usize = 12;

/// Reorders `values`. None when there are none.
pub(crate) fn median_of(values: &mut [f32]) -> Option<f32> {
    let count = values.len();
    if count == 0 {
        return None;
    }
    if count <= FEW {
        sort_few(values);
        return Some(values[(count - 1) / 2].midpoint(values[count / 2]));
    }
    let (below, &mut upper, _) = values.select_nth_unstable_by(count / 2, f32::total_cmp);
    let lower = if count % 2 == 1 { upper } else { below.iter().copied().fold(f32::MIN, f32::max) };
    Some(lower.midpoint(upper))
}

/// Sorts without a branch that depends on the values, which for noise would be mispredicted half
/// the time. Summarising a run takes hundreds of these.
pub(crate) fn sort_few(values: &mut [f32]) {
    for end in 1..values.len() {
        let mut carried = values[end];
        for kept in &mut values[..end] {
            let (low, high) = (*kept, carried);
            *kept = if high < low { high } else { low };
            carried = if low > high { low } else { high };
        }
        values[end] = carried;
    }
}

pub(crate) fn median(values: impl IntoIterator<Item = f32>) -> Option<f32> {
    median_of(&mut Vec::from_iter(values))
}

/// The median, and the robust standard deviation of one value.
pub(crate) fn centre_and_spread(values: impl IntoIterator<Item = f32>) -> Option<(f32, f32)> {
    let mut values = Vec::from_iter(values);
    let centre = median_of(&mut values)?;
    values.iter_mut().for_each(|value| *value = (*value - centre).abs());
    Some((centre, median_of(&mut values)? * MAD_TO_SIGMA))
}

/// The lower median, for values that cannot be averaged.
pub(crate) fn middle<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = Vec::from_iter(values);
    let at = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable(at).1)
}

/// Whether `part` is more than half of `whole`.
pub(crate) fn most(part: usize, whole: usize) -> bool {
    2 * part > whole
}

/// Whether more than half of the items say yes.
pub(crate) fn mostly(items: impl IntoIterator<Item = bool>) -> bool {
    let (yes, all) = items.into_iter().fold((0, 0), |(yes, all), it| (yes + it as usize, all + 1));
    most(yes, all)
}

/// The standard error of the median of `count` values.
pub(crate) fn error_of_median(deviation: f32, count: usize) -> f32 {
    deviation * if count > 2 { 1.25 } else { 1.0 } / (count.max(1) as f32).sqrt()
}

/// A median and its standard error.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Estimate {
    pub median: f32,
    pub error: f32,
}

impl Estimate {
    /// The median, moved by this many standard errors.
    pub(crate) fn plus(self, errors: f32) -> f32 {
        self.median + errors * self.error
    }

    /// The 95% interval.
    pub(crate) fn interval_pct(self) -> [f64; 2] {
        [-1.96, 1.96].map(|errors| percent(self.plus(errors)))
    }
}

/// A difference of logarithms as a percentage, to two decimals.
pub(crate) fn percent(change: f32) -> f64 {
    (f64::from(change.min(30.0)).exp_m1() * 1e4).round() / 100.0 + 0.0
}

/// A size from 0.0001 to 6 in one byte, to within about 2%.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub(crate) struct Coarse(u8);

impl Coarse {
    pub(crate) const ZERO: Self = Self(0);
    const UNIT: f32 = 1e-4;

    pub(crate) fn of(size: f32) -> Self {
        if size > 0.0 {
            Self((16.0 * (size / Self::UNIT + 1.0).log2()).round() as u8)
        } else {
            Self(0)
        }
    }

    pub(crate) fn get(self) -> f32 {
        if self.0 == 0 { 0.0 } else { ((f32::from(self.0) / 16.0).exp2() - 1.0) * Self::UNIT }
    }
}

/// The chance of at least `hits` in `tries`.
pub(crate) fn binomial_tail(hits: usize, tries: usize, chance: f64) -> f64 {
    match (hits.checked_sub(1), Binomial::new(chance, tries as u64)) {
        (Some(fewer), Ok(binomial)) => binomial.sf(fewer as u64),
        _ => 1.0,
    }
}

/// The chance of at least `hits` where `expected` are usual.
pub(crate) fn poisson_tail(hits: usize, expected: f64) -> f64 {
    match (hits.checked_sub(1), Poisson::new(expected.max(1e-12))) {
        (Some(fewer), Ok(poisson)) => poisson.sf(fewer as u64),
        _ => 1.0,
    }
}

/// Fisher's exact test, one-sided. Each pair is the hits in a group, and its size.
pub(crate) fn fisher((hits, size): (usize, usize), others: (usize, usize)) -> f64 {
    let draws =
        Hypergeometric::new((size + others.1) as u64, size as u64, (hits + others.0) as u64);
    match (hits.checked_sub(1), draws) {
        (Some(fewer), Ok(draws)) => draws.sf(fewer as u64).min(1.0),
        _ => 1.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wild_value_moves_neither_centre_nor_spread() {
        assert_eq!(centre_and_spread([1.0, 2.0, 3.0, 4.0, 900.0]), Some((3.0, MAD_TO_SIGMA)));
        assert_eq!(median([4.0, 1.0, 2.0, 3.0]), Some(2.5));
        assert_eq!(median([]), None);
    }

    #[test]
    fn the_median_is_the_middle_of_the_sorted_values_however_many_there_are() {
        for count in 1..3 * FEW {
            let values = Vec::from_iter((0..count).map(|at| (at * 7 % 11) as f32 - 4.0));
            let mut sorted = values.clone();
            sorted.sort_by(f32::total_cmp);
            assert_eq!(median(values), Some((sorted[(count - 1) / 2] + sorted[count / 2]) / 2.0));
        }
    }

    #[test]
    fn each_tail_includes_its_first_term() {
        for (tail, exact) in [
            (binomial_tail(1, 1, 0.004), 0.004),
            (binomial_tail(2, 3, 0.5), 0.5),
            (poisson_tail(1, 2.0), 1.0 - (-2f64).exp()),
            (fisher((3, 3), (0, 17)), 1.0 / 1140.0),
            (fisher((1, 2), (1, 2)), 5.0 / 6.0),
            (fisher((2, 2), (0, 0)), 1.0),
        ] {
            assert!((tail - exact).abs() < 1e-9, "{tail} is not {exact}");
        }
    }

    #[test]
    fn a_coarse_size_is_close() {
        for size in [0.003, 0.03, 0.5, 5.0] {
            assert!((Coarse::of(size).get() / size - 1.0).abs() < 0.025, "{size}");
        }
        assert_eq!([-1.0, f32::NAN].map(Coarse::of), [Coarse::ZERO; 2]);
    }
}
