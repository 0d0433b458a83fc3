//! Test inputs. Every value is a function of a seed and its index, so the GPU can fill a tensor
//! and the CPU can know any element of it without reading it back.

use gpuvitals_model::case::DataType;

/// SplitMix64, as in `kernels.cu`.
pub fn hash(seed: u64, index: u64) -> u64 {
    let z = seed.wrapping_add(index.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    let z = (z ^ (z >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    z ^ (z >> 31)
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Pattern {
    seed: u64,
    /// A mask for the size of a value in units, or 0 for sizes of 0 and 1.
    magnitudes: u64,
    /// A size is 1 when these random bits are all clear.
    gaps: u64,
    depth_stride: u64,
    /// The depth, with the gap that follows it.
    period: u64,
    depth: u64,
    dense_ends: u64,
    pinned_every: u64,
    unit: f64,
    centre: f64,
    pinned: f64,
}

/// Element `i` is the sum of `terms` values of a pattern: the one at `first + i`, and those that
/// follow it at each `stride`.
#[repr(C)]
#[derive(Clone, Copy, Debug)]
pub struct Sums {
    pub first: u64,
    pub stride: u64,
    pub terms: u64,
    pub pattern: Pattern,
}

impl Pattern {
    pub fn constant(value: f64) -> Self {
        Self::default().around(value)
    }

    /// Whole numbers from -3 to 3.
    pub fn small_integers(seed: u64) -> Self {
        Self { seed: hash(0, seed), magnitudes: 3, unit: 1.0, ..Self::default() }
    }

    pub fn around(self, centre: f64) -> Self {
        Self { centre, ..self }
    }

    pub fn times(self, factor: f64) -> Self {
        Self { unit: self.unit * factor, ..self }
    }

    /// Gives `value` to each element whose index is a multiple of `every`.
    pub fn pinned(self, every: u64, value: f64) -> Self {
        Self { pinned_every: every, pinned: value, ..self }
    }
    /// Values from {-1, 0, 1}, of which one in 2^`sparsity` is not 0.
    pub fn trits(seed: u64, sparsity: u32) -> Self {
        Self { seed: hash(0, seed), gaps: (1 << sparsity) - 1, unit: 1.0, ..Self::default() }
    }

    /// Leaves no zeros at either end of the axis that is summed over, where tiles are cut.
    pub fn with_dense_ends(self, depth: u64, depth_stride: u64, gap: u64) -> Self {
        Self { dense_ends: 32, depth, depth_stride, period: depth + gap, ..self }
    }

    /// Uniform within ±`bound`, a power of two, using every bit of precision that `data` has.
    /// Integers span their whole range instead.
    pub fn uniform(seed: u64, data: DataType, bound: f64) -> Self {
        let bits = match data {
            DataType::F64 => 53,
            DataType::F32 | DataType::I32 => 24,
            DataType::Tf32 | DataType::F16 => 11,
            DataType::Bf16 => 8,
            DataType::I8 => 7,
            DataType::Fp8 => 4,
        };
        let unit = if data == DataType::I8 { 1.0 } else { bound / (1u64 << bits) as f64 };
        Self { seed: hash(0, seed), magnitudes: (1 << bits) - 1, unit, ..Self::default() }
    }

    /// The root mean square of a uniform pattern.
    pub fn typical(&self) -> f64 {
        self.magnitudes as f64 * self.unit / 3f64.sqrt()
    }

    pub fn value(&self, index: u64) -> f64 {
        if self.pinned_every > 0 && index.is_multiple_of(self.pinned_every) {
            return self.pinned;
        }
        let random = hash(self.seed, index);
        let size = match self.magnitudes {
            0 => u64::from(random >> 1 & self.gaps == 0 || self.is_at_an_end(index)),
            mask => random >> 1 & mask,
        };
        let sign = 1 - 2 * (random & 1) as i64;
        self.centre + (sign * size as i64) as f64 * self.unit
    }

    fn is_at_an_end(&self, index: u64) -> bool {
        self.dense_ends > 0 && {
            let along = index / self.depth_stride % self.period;
            along < self.dense_ends || along + self.dense_ends >= self.depth
        }
    }
}
