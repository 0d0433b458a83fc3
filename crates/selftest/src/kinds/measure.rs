//! The steps that kinds of test share: first result, time, memory and checks.

use std::time::Instant;

use gpuvitals_model::CaseResult;
use gpuvitals_nvidia::{Error, Kernels, Operation, Result, Span, hash};

use crate::{
    handles::Handles,
    oracle::{Check, Inputs, ProductOracle},
    protocol::Mode,
    timing::{self, Method},
};

/// Holds nearly every shape of a sweep.
const ARENA_BYTES: u64 = 512 << 20;

pub(super) fn gpu_for(handles: &Handles, mode: Mode) -> Result<&Kernels> {
    let gpu = handles.gpu()?;
    match mode {
        Mode::Checked => gpu.context.open_arena(ARENA_BYTES),
        Mode::Measured => gpu.context.close_arena(),
    }
    Ok(gpu)
}

pub(super) fn test_product<'a>(
    handles: &Handles,
    product: &ProductOracle<'_>,
    mode: Mode,
    result: &mut CaseResult,
    prepare: impl FnOnce() -> Result<Box<dyn Operation + 'a>>,
) -> Result<Check> {
    let (gpu, start) = (handles.gpu()?, Instant::now());
    let operation = prepare()?;
    let engine = operation.engine();
    let mut on_reals = Check::default();
    if mode == Mode::Measured {
        operation.launch()?;
        let tensor_bytes = product.tensors().into_iter().map(Span::bytes).sum();
        note_first_result(handles, &*operation, start, tensor_bytes, result)?;
        let fill = || product.fill(Inputs::Reals, &engine);
        // What gets checked is the output of the last timed launch: work done under load.
        result.measure = Some(timing::time(gpu, Method::Recorded, fill, || operation.launch())?);
        if product.accumulates() {
            fill()?;
            timing::replay_once(gpu, || operation.launch())?;
        }
        let (survey, digest) = product.survey()?;
        on_reals = survey.and(product.check(Inputs::Reals, &engine)?);
        on_reals.fault = on_reals.fault.map(|fault| format!("on real-valued inputs, {fault}"));
        result.digest = (!engine.unrepeatable).then_some(digest);
    }
    product.fill(Inputs::Trits, &engine)?;
    operation.launch()?;
    let mut exact = match product.check(Inputs::Trits, &engine) {
        Err(Error::NoRoom { .. }) if on_reals.fault.is_some() => Check::default(),
        Ok(exact) if product.has_gaps() => exact.and(product.survey()?.0),
        other => other?,
    };
    if mode == Mode::Measured && exact.fault.is_none() && on_reals.fault.is_none() {
        exact = exact.and(check_in_a_graph(gpu, product, &*operation)?);
    }
    if exact.fault.is_some() {
        result.digest = Some(gpu.digest(product.output())?.digest);
    }
    result.engine = engine.name.map(Into::into);
    Ok(exact.and(on_reals))
}

/// The output holds the right answer on integers, so the same bits from a graph need no check.
fn check_in_a_graph(
    gpu: &Kernels,
    product: &ProductOracle<'_>,
    operation: &dyn Operation,
) -> Result<Check> {
    let (right, engine) = (gpu.digest(product.output())?.digest, operation.engine());
    product.fill(Inputs::Trits, &engine)?;
    timing::replay_once(gpu, || operation.launch())?;
    if gpu.digest(product.output())?.digest == right {
        return Ok(Check::default());
    }
    let check = product.check(Inputs::Trits, &engine)?;
    Ok(Check { fault: check.fault.map(|fault| format!("{}: {fault}", Error::IN_GRAPH)), ..check })
}

/// Awaits the first launch, which began at `start`, and notes the time and memory that it took.
pub(super) fn note_first_result(
    handles: &Handles,
    operation: &dyn Operation,
    start: Instant,
    tensor_bytes: u64,
    result: &mut CaseResult,
) -> Result<()> {
    handles.gpu()?.context.finish()?;
    result.first_result_seconds = Some(start.elapsed().as_secs_f32());
    result.workspace_bytes = operation.engine().workspace_bytes;
    result.memory_bytes = Some(tensor_bytes + result.workspace_bytes.unwrap_or(0));
    result.peak_bytes = handles.own_bytes();
    Ok(())
}

pub(super) fn digest(gpu: &Kernels, outputs: &[Span]) -> Result<u64> {
    outputs.iter().try_fold(0, |all, &output| Ok(hash(all, gpu.digest(output)?.digest)))
}
