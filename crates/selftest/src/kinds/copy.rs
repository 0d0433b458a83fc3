//! Copies through GPU memory, over the host link and between GPUs, with every word checked.

use gpuvitals_model::{
    CaseResult,
    case::{DataType, Route, Transfer},
};
use gpuvitals_nvidia::{Context, Kernels, Result, hash};

use crate::{
    handles::Handles,
    oracle::Check,
    timing::{self, Method},
};

const SEED: u64 = 7;
/// How many words of a copy that ends on the GPU the CPU checks as well.
const SAMPLED_WORDS: u64 = 4096;

pub(super) fn run(
    handles: &Handles,
    transfer: &Transfer,
    result: &mut CaseResult,
) -> Result<Check> {
    let gpu = handles.gpu()?;
    gpu.context.close_arena();
    copy_and_check(handles, transfer, |launch| {
        let sides_on_gpu = if transfer.route == Route::Memory { 2 } else { 1 };
        result.memory_bytes = Some(sides_on_gpu * (transfer.mib << 20));
        result.peak_bytes = handles.own_bytes();
        result.measure = Some(timing::time(gpu, Method::Direct, || Ok(()), launch)?);
        Ok(())
    })
}

/// Sets the copy up, lets `drive` launch it, and checks what arrived.
pub(super) fn copy_and_check(
    handles: &Handles,
    transfer: &Transfer,
    mut drive: impl FnMut(&dyn Fn() -> Result<()>) -> Result<()>,
) -> Result<Check> {
    let (gpu, words) = (handles.gpu()?, transfer.mib << 17);
    let context = &gpu.context;
    let stamped = |gpu: &Kernels| {
        let source = gpu.context.allocate(DataType::F64, words)?;
        gpu.stamp(source.span, SEED)?;
        gpu.context.finish().map(|()| source)
    };
    let mut arrives_on_gpu = |from| -> Result<u64> {
        let target = context.allocate(DataType::F64, words)?;
        context.set_bytes(target.span, 0)?;
        drive(&|| context.copy(from, target.span))?;
        let first = words - SAMPLED_WORDS;
        let tail = context.download(target.span.slice(first, SAMPLED_WORDS))?;
        let tail = tail.as_chunks().0.iter().copied().map(u64::from_ne_bytes);
        Ok(gpu.check_stamp(target.span, SEED)?.wrong.max(count_wrong(first, tail)))
    };
    let wrong = match transfer.route {
        Route::Memory => {
            let source = stamped(gpu)?;
            arrives_on_gpu(source.span)?
        }
        Route::ToGpu => {
            let mut host = context.pin(words)?;
            host.with_words(|all| {
                (0..).zip(all).for_each(|(index, word)| *word = hash(SEED, index))
            })?;
            arrives_on_gpu(host.span())?
        }
        Route::ToHost => {
            let (source, mut host) = (stamped(gpu)?, context.pin(words)?);
            host.with_words(|all| all.fill(0))?;
            drive(&|| context.copy(source.span, host.span()))?;
            host.with_words(|all| count_wrong(0, all.iter().copied()))?
        }
        Route::Peer => {
            let peer = Kernels::load(Context::open(handles.driver()?, 1)?)?;
            let source = stamped(&peer)?;
            context.reach(&peer.context)?;
            arrives_on_gpu(source.span)?
        }
    };
    Ok(Check::unless(wrong == 0, || format!("{wrong} of {words} words differ")))
}

fn count_wrong(first: u64, words: impl Iterator<Item = u64>) -> u64 {
    (first..).zip(words).filter(|&(index, word)| word != hash(SEED, index)).count() as u64
}
