//! The driver's own paths, on the host's clock. Other work on the host only ever adds time, so the
//! time is a low quantile of many batches. Each path keeps clear of the others' calls where it can.

use std::{process, time::Instant};

use gpuvitals_model::{
    CaseResult, Measure,
    case::{DataType, DriverPath},
};
use gpuvitals_nvidia::{Buffer, Context, Error, Hardware, Kernels, Result, Sequence, Span, hash};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::{handles::Handles, oracle::Check};

const BATCHES: usize = 21;
const PROCESSORS: usize = 7;
const GRAPH_KERNELS: u64 = 16;
const BUILT_KERNELS: u64 = 200;
const ALLOCATED_BYTES: u64 = 64 << 20;
const PINNED_WORDS: u64 = 1 << 19;
const SHARED_WORDS: u64 = 1 << 20;
/// Mixed sizes, as a job's tensors have.
const POOLED_WORDS: [u64; 6] = [64, 3 << 20, 5000, 1 << 17, 700_001, 1 << 22];
const SEED: u64 = 11;

pub(super) fn run(handles: &Handles, path: DriverPath, result: &mut CaseResult) -> Result<Check> {
    let gpu = || handles.gpu().inspect(|gpu| gpu.context.close_arena());
    let (seconds, check) = match path {
        DriverPath::Launch => counted(gpu()?, |gpu, counter| {
            let seconds = low(&batches(&gpu.context, BATCHES, 200, || gpu.tick(counter))?);
            Ok((seconds, BATCHES as u64 * 200))
        }),
        DriverPath::Sync => counted(gpu()?, |gpu, counter| {
            let launch_and_wait = || gpu.tick(counter).and_then(|()| gpu.context.wait());
            Ok((low(&batches(&gpu.context, BATCHES, 40, launch_and_wait)?), BATCHES as u64 * 40))
        }),
        DriverPath::Graph => counted(gpu()?, |gpu, counter| {
            let graph = gpu.context.record(|| ticks(gpu, counter, GRAPH_KERNELS))?;
            let seconds = low(&batches(&gpu.context, BATCHES, 10, || graph.replay())?);
            Ok((seconds, BATCHES as u64 * 10 * GRAPH_KERNELS))
        }),
        DriverPath::GraphBuild => counted(gpu()?, |gpu, counter| {
            let build = || gpu.context.record(|| ticks(gpu, counter, BUILT_KERNELS));
            let seconds = low(&batches(&gpu.context, BATCHES, 1, || build().map(drop))?);
            build()?.replay().map(|()| (seconds, BUILT_KERNELS))
        }),
        DriverPath::Alloc => allocate(handles, gpu()?, BATCHES, low, result),
        DriverPath::AllocTail => allocate(handles, gpu()?, 10 * BATCHES, high, result),
        DriverPath::Pool => pool(gpu()?, result),
        DriverPath::Pin => pin(gpu()?),
        DriverPath::Copy => copy(&gpu()?.context),
        DriverPath::Jit => jit(handles),
        DriverPath::Ipc => Err(Error::Declined("it takes two workers")),
    }?;
    result.measure = Some(Measure::Seconds(seconds));
    Ok(check)
}

/// The time of one call in each batch, ascending. The GPU is idle at the start of each. They take
/// turns on several processors, since one may be far from the GPU or share its core with other work.
fn batches(
    context: &Context,
    count: usize,
    calls: u32,
    mut call: impl FnMut() -> Result<()>,
) -> Result<Vec<f64>> {
    let processors = Processors::allowed();
    let batch = |at| {
        processors.iter().for_each(|it| it.move_to(at * PROCESSORS / count));
        context.finish()?;
        let start = Instant::now();
        (0..calls).try_for_each(|_| call())?;
        Ok(start.elapsed().as_secs_f64() / f64::from(calls))
    };
    let mut times = (0..count).map(batch).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times)
}

/// Those that this thread may run on, as it may again once this is dropped.
struct Processors(CpuSet);

impl Processors {
    fn allowed() -> Option<Self> {
        sched_getaffinity(None).ok().map(Self)
    }

    /// The turns are spread evenly, and other GPUs' workers begin elsewhere.
    fn move_to(&self, turn: usize) {
        let all = Vec::from_iter((0..CpuSet::MAX_CPU).filter(|&it| self.0.is_set(it)));
        let mut one = CpuSet::new();
        one.set(all[(process::id() as usize + turn * all.len() / PROCESSORS) % all.len()]);
        sched_setaffinity(None, &one).ok();
    }
}

impl Drop for Processors {
    fn drop(&mut self) {
        sched_setaffinity(None, &self.0).ok();
    }
}

fn low(times: &[f64]) -> f64 {
    times[times.len() / 20]
}

fn high(times: &[f64]) -> f64 {
    times[times.len() * 9 / 10]
}

fn ticks(gpu: &Kernels, counter: Span, count: u64) -> Result<()> {
    (0..count).try_for_each(|_| gpu.tick(counter))
}

/// `work` gives its time, and how many kernels it should have run.
fn counted(
    gpu: &Kernels,
    work: impl FnOnce(&Kernels, Span) -> Result<(f64, u64)>,
) -> Result<(f64, Check)> {
    let counter = gpu.context.upload(&[0; 8])?;
    let (seconds, launched) = work(gpu, counter.span)?;
    let ran = u64::from_ne_bytes(gpu.context.download(counter.span)?.as_chunks().0[0]);
    Ok((seconds, Check::unless(ran == launched, || format!("{ran} of {launched} kernels ran"))))
}

/// Whether the memory keeps what is written to it.
fn holds_data(gpu: &Kernels, spans: &[Span]) -> Result<Check> {
    (SEED..).zip(spans).try_for_each(|(seed, &span)| gpu.stamp(span, seed))?;
    let wrong = (SEED..).zip(spans).map(|(seed, &span)| Ok(gpu.check_stamp(span, seed)?.wrong));
    Ok(words_differ(wrong.sum::<Result<_>>()?))
}

fn words_differ(wrong: u64) -> Check {
    Check::unless(wrong == 0, || format!("{wrong} words differ from what was written"))
}

/// Its memory is what one buffer takes after all the cycles, so what they left behind counts.
fn allocate(
    handles: &Handles,
    gpu: &Kernels,
    cycles: usize,
    quantile: fn(&[f64]) -> f64,
    result: &mut CaseResult,
) -> Result<(f64, Check)> {
    let (context, before) = (&gpu.context, handles.own_bytes());
    let times = batches(context, cycles, 1, || context.allocate_apart(ALLOCATED_BYTES).map(drop))?;
    let buffer = context.allocate(DataType::F64, ALLOCATED_BYTES / 8)?;
    result.memory_bytes =
        handles.own_bytes().zip(before).map(|(now, then)| now.saturating_sub(then));
    Ok((quantile(&times), holds_data(gpu, &[buffer.span])?))
}

/// Its memory is what the pool still holds once all is freed.
fn pool(gpu: &Kernels, result: &mut CaseResult) -> Result<(f64, Check)> {
    let pool = gpu.context.pool()?;
    let allocate =
        || POOLED_WORDS.iter().map(|&words| pool.allocate(words)).collect::<Result<Vec<_>>>();
    let free = |spans: Vec<Span>| spans.into_iter().try_for_each(|span| pool.free(span));
    let times = batches(&gpu.context, BATCHES, 10, || free(allocate()?))?;
    let spans = allocate()?;
    let check = holds_data(gpu, &spans)?;
    free(spans).and_then(|()| gpu.context.finish())?;
    result.memory_bytes = Some(pool.held_bytes()?);
    Ok((low(&times) / POOLED_WORDS.len() as f64, check))
}

fn pin(gpu: &Kernels) -> Result<(f64, Check)> {
    let context = &gpu.context;
    let times = batches(context, BATCHES, 1, || context.pin(PINNED_WORDS).map(drop))?;
    let (mut host, target) =
        (context.pin(PINNED_WORDS)?, context.allocate(DataType::F64, PINNED_WORDS)?);
    host.with_words(|words| (0..).zip(words).for_each(|(at, word)| *word = hash(SEED, at)))?;
    context.copy(host.span(), target.span)?;
    Ok((low(&times), words_differ(gpu.check_stamp(target.span, SEED)?.wrong)))
}

fn copy(context: &Context) -> Result<(f64, Check)> {
    let (buffer, mut sent, mut wrong) = (context.allocate(DataType::F64, 1)?, 0, 0);
    let times = batches(context, BATCHES, 20, || {
        sent += 1;
        let word = hash(SEED, sent).to_ne_bytes();
        context.write(&word, buffer.span)?;
        wrong += u64::from(context.download(buffer.span)? != word);
        Ok(())
    })?;
    Ok((low(&times), words_differ(wrong)))
}

/// Its worker has the cache off, so loading the hardware tests' kernels compiles them.
fn jit(handles: &Handles) -> Result<(f64, Check)> {
    let (context, start) = (Context::open(handles.driver()?, 0)?, Instant::now());
    let hardware = Hardware::load(&context)?;
    let seconds = start.elapsed().as_secs_f64();
    let (buffer, words) =
        (context.allocate(DataType::F64, 4096)?, Sequence { start: SEED, step: 1, flip: 0 });
    hardware.write(buffer.span, words)?;
    Ok((seconds, words_differ(hardware.check(buffer.span, words)?.wrong_words)))
}

/// Memory for another worker to open, and its handle.
pub(crate) fn share(handles: &Handles) -> Result<(Buffer, Vec<u8>)> {
    let gpu = handles.gpu()?;
    gpu.context.close_arena();
    let buffer = gpu.context.allocate(DataType::F64, SHARED_WORDS)?;
    gpu.stamp(buffer.span, SEED).and_then(|()| gpu.context.finish())?;
    gpu.context.share(&buffer).map(|handle| (buffer, handle))
}

pub(crate) fn open_shared(
    handles: &Handles,
    handle: &[u8],
    result: &mut CaseResult,
) -> Result<Check> {
    let gpu = handles.gpu()?;
    let open = || gpu.context.open_shared(handle, SHARED_WORDS);
    let times = batches(&gpu.context, BATCHES, 1, || open().map(drop))?;
    result.measure = Some(Measure::Seconds(low(&times)));
    let shared = open()?;
    Ok(words_differ(gpu.check_stamp(shared.span, SEED)?.wrong))
}
