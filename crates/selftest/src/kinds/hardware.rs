//! Tests every SM, and all free memory, on fresh data.

use std::{
    collections::{BTreeMap, BTreeSet},
    env,
    hash::{BuildHasher, RandomState},
    time::Instant,
};

use gpuvitals_model::{
    CaseResult, Measure,
    case::{self, DataType},
    text::{bytes, count, few},
};
use gpuvitals_nvidia::{Buffer, Context, Error, Hardware, Result, Sequence, Unit};

use crate::{
    handles::Handles,
    oracle::{Check, warp_checksum},
};

const STEPS: u64 = 512;
/// For the driver's own needs.
const SPARE_BYTES: u64 = 64 << 20;
const LEAST_BLOCK: u64 = 2 << 20;
/// A pass may leave out this much for contexts and libraries, or a tenth of the memory if that is more.
const MOST_UNTESTED: u64 = 2 << 30;

pub(super) fn run(
    handles: &Handles,
    part: case::Hardware,
    result: &mut CaseResult,
) -> Result<Check> {
    let context = &handles.gpu()?.context;
    context.close_arena();
    let hardware = Hardware::load(context)?;
    match part {
        case::Hardware::Sm => test_sms(&hardware),
        case::Hardware::Memory => test_memory(context, &hardware, result),
    }
}

pub(super) fn fresh_seed() -> u64 {
    RandomState::new().hash_one(0)
}

/// The SM, or the word of memory, in which to flip a bit. It proves the tests on a healthy GPU.
fn bit_to_flip() -> Option<u64> {
    env::var("GPUVITALS_FLIP_BIT").ok()?.parse().ok()
}

pub(super) fn test_sms(hardware: &Hardware<'_>) -> Result<Check> {
    let (mut faults, mut least_reached) = (Vec::new(), u64::MAX);
    for &unit in hardware.units() {
        let seed = fresh_seed();
        let warps = hardware.exercise(unit, STEPS, seed, bit_to_flip())?;
        let most_common = || {
            let mut counts = BTreeMap::<_, usize>::new();
            warps.iter().for_each(|warp| *counts.entry(warp.checksum).or_default() += 1);
            counts.into_iter().max_by_key(|it| it.1).map(|it| it.0)
        };
        let right = warp_checksum(unit, STEPS, seed).or_else(most_common);
        let sms = |is_wanted: &dyn Fn(u64) -> bool| {
            BTreeSet::from_iter(warps.iter().filter(|it| is_wanted(it.checksum)).map(|it| it.sm))
        };
        let (reached, wrong) = (sms(&|_| true).len(), Vec::from_iter(sms(&|it| Some(it) != right)));
        least_reached = least_reached.min(reached as u64);
        if !wrong.is_empty() {
            let who = if wrong.len() == reached {
                "every SM".into()
            } else {
                format!("SM {}", few(&wrong, 8))
            };
            faults.push(format!("{} is wrong on {who}", describe(unit)));
        }
    }
    if faults.is_empty() && least_reached < hardware.sms {
        return Err(Error::Declined("the work did not reach every SM"));
    }
    Ok(Check::unless(faults.is_empty(), || faults.join("; ")))
}

fn describe(unit: Unit) -> &'static str {
    match unit {
        Unit::Integer => "integer arithmetic",
        Unit::Float => "f32 arithmetic",
        Unit::Double => "f64 arithmetic",
        Unit::Special => "the special-function unit",
        Unit::SharedMemory => "shared memory",
        Unit::TensorF16 => "the tensor core in f16",
        Unit::TensorI8 => "the tensor core in i8",
        Unit::TensorBf16 => "the tensor core in bf16",
        Unit::TensorTf32 => "the tensor core in tf32",
        Unit::TensorF64 => "the tensor core in f64",
    }
}

/// Each pattern is written everywhere before any is read, so that two addresses of one cell show.
fn test_memory(
    context: &Context,
    hardware: &Hardware<'_>,
    result: &mut CaseResult,
) -> Result<Check> {
    const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
    if hardware.is_integrated {
        return Err(Error::Declined("this GPU's memory is the host's"));
    }
    let (blocks, total) = take_free_memory(context)?;
    let (seed, start) = (fresh_seed(), Instant::now());
    let patterns = [("addresses", 0, 8), ("random words", seed, GOLDEN)];
    let patterns = patterns.into_iter().flat_map(|it| [(it, 0), (it, u64::MAX)]);
    for ((name, first, step), flip) in patterns.clone() {
        let at = |offset: u64| Sequence {
            start: first.wrapping_add(step.wrapping_mul(offset / 8)),
            step,
            flip,
        };
        blocks.iter().try_for_each(|(offset, block)| hardware.write(block.span, at(*offset)))?;
        if let Some(word) = bit_to_flip().filter(|&word| word < blocks[0].1.span.count) {
            let span = blocks[0].1.span.slice(word, 1);
            let mut bytes = context.download(span)?;
            bytes[0] ^= 1;
            context.write(&bytes, span)?;
        }
        let (mut wrong, mut places) = (0, Vec::new());
        for (offset, block) in &blocks {
            let damage = hardware.check(block.span, at(*offset))?;
            wrong += damage.wrong_words;
            places.extend(
                damage
                    .examples
                    .iter()
                    .map(|(word, bits)| format!("{:#x} (bits {bits:#x})", offset + 8 * word)),
            );
        }
        if wrong > 0 {
            let (inverse, words) =
                (if flip == 0 { "" } else { "inverted " }, count(wrong as usize, "word"));
            return Ok(Check::unless(false, || {
                format!(
                    "{words} wrong in {} of {inverse}{name}, such as at {}",
                    bytes(total),
                    few(&places, 8)
                )
            }));
        }
    }
    let (_, all) = context.free_and_total_bytes()?;
    let needed = all.saturating_sub(MOST_UNTESTED.max(all / 10));
    if total < needed {
        return Err(Error::NoRoom { needed, free: total });
    }
    let moved = 2 * patterns.count() as u64 * total;
    result.measure = Some(Measure::Throughput(moved as f64 / start.elapsed().as_secs_f64()));
    result.peak_bytes = Some(total);
    Ok(Check::default())
}

/// At least one block, each with its offset, and the size of all.
fn take_free_memory(context: &Context) -> Result<(Vec<(u64, Buffer)>, u64)> {
    let free = context.free_bytes()?;
    let (wanted, mut blocks, mut total, mut most) =
        (free.saturating_sub(SPARE_BYTES), Vec::new(), 0, u64::MAX);
    while let size @ LEAST_BLOCK.. = most.min(wanted - total) / LEAST_BLOCK * LEAST_BLOCK {
        match context.allocate(DataType::F64, size / 8) {
            Ok(block) => {
                blocks.push((total, block));
                total += size;
            }
            Err(Error::NoRoom { .. }) => most = size / 2,
            Err(error) => return Err(error),
        }
    }
    if blocks.is_empty() {
        Err(Error::NoRoom { needed: SPARE_BYTES + LEAST_BLOCK, free })
    } else {
        Ok((blocks, total))
    }
}
