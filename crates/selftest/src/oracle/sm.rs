//! The checksum that each warp of `hardware.cu`'s `exercise` should reach, worked out on the CPU.

use std::array;

use gpuvitals_nvidia::{LANES, Unit, hash};

const SHARED_WORDS: u64 = 24;

/// None for the special functions, which every GPU model approximates in its own way.
pub(crate) fn warp_checksum(unit: Unit, steps: u64, seed: u64) -> Option<u64> {
    let mut sums: [u64; LANES as usize] = array::from_fn(|lane| lane as u64);
    for step in 0..steps {
        let values = match unit {
            Unit::Special => return None,
            Unit::Integer => {
                lanes(seed, step, |[a, b, c]| a.wrapping_mul(b).wrapping_add(c.count_ones().into()))
            }
            Unit::Float => lanes(seed, step, |random| {
                let [x, y, z] =
                    random.map(|it| f32::from_bits(it as u32 & 0x807f_ffff | 1f32.to_bits()));
                x.mul_add(y, z).to_bits().into()
            }),
            Unit::Double => lanes(seed, step, |random| {
                let [x, y, z] =
                    random.map(|it| f64::from_bits(it & 0x800f_ffff_ffff_ffff | 1f64.to_bits()));
                x.mul_add(y, z).to_bits()
            }),
            Unit::SharedMemory => array::from_fn(|lane| {
                let written =
                    step.checked_sub(SHARED_WORDS).map(|earlier| earlier * LANES + lane as u64);
                (hash(seed, written.unwrap_or(!(step * LANES + lane as u64))) as u32).into()
            }),
            Unit::TensorF16 => product(seed, step, [16, 8], 16, [8, 11]),
            Unit::TensorBf16 => product(seed, step, [16, 8], 16, [8, 8]),
            Unit::TensorTf32 => product(seed, step, [16, 4], 16, [8, 11]),
            Unit::TensorI8 => product(seed, step, [8, 16], 8, [7, 7]),
            Unit::TensorF64 => product(seed, step, [8, 4], 32, [24, 24]),
        };
        sums = array::from_fn(|lane| hash(sums[lane], values[lane]));
    }
    Some(sums.into_iter().fold(0, u64::wrapping_add))
}

fn lanes(seed: u64, step: u64, compute: fn([u64; 3]) -> u64) -> [u64; LANES as usize] {
    array::from_fn(|lane| {
        let first = hash(seed, step * LANES + lane as u64);
        compute([first, hash(first, 0), hash(first, 1)])
    })
}

/// A product with 8 columns, dealt out to the lanes as PTX's `mma` does: four lanes share a row of A
/// and a column of B, and each gets two neighbouring columns of the rows `r` and `r + 8`.
fn product(
    seed: u64,
    step: u64,
    [rows, depth]: [usize; 2],
    width: usize,
    bits: [u32; 2],
) -> [u64; LANES as usize] {
    let line = |index: usize, operand: usize| {
        let (bits, each) = (bits[usize::from((operand == 2) == (step % 2 == 1))], depth / 4);
        let randoms: [_; 4] = array::from_fn(|at| {
            hash(seed, (step * LANES + (4 * index + at) as u64) * 3 + operand as u64)
        });
        let mut values = [0; 16];
        for (k, value) in values[..depth].iter_mut().enumerate() {
            let raw = randoms[k / each] >> (k % each * width);
            *value = (raw >> 1 & ((1 << bits) - 1)) as i64 * if raw & 1 == 1 { -1 } else { 1 };
        }
        values
    };
    let (columns, mut outputs): ([_; 8], _) =
        (array::from_fn(|column| line(column, 2)), [0u64; LANES as usize]);
    for row in 0..rows {
        let a = line(row % 8, row / 8);
        for (column, b) in columns.iter().enumerate() {
            let sum: i64 = a[..depth].iter().zip(b).map(|(a, b)| a * b).sum();
            let (lane, weight) =
                (row % 8 * 4 + column / 2, 1 + 2 * (row / 8 * 2 + column % 2) as i64);
            outputs[lane] = outputs[lane].wrapping_add_signed(weight * sum);
        }
    }
    outputs
}
