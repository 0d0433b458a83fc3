//! One rank's part in a collective. Every rank makes the same calls, whatever it finds.
//!
//! All ranks' inputs are consecutive runs of one pattern, so each rank knows what it must receive.

use gpuvitals_model::{
    CaseResult, Measure,
    case::{Collective, CollectiveOp::*, DataType},
};
use gpuvitals_nvidia::{Context, Pattern, Result, Span, Sums};

use crate::{
    handles::Handles,
    oracle::{Check, poison},
    protocol::Mode,
};

const BATCHES: usize = 5;
/// A batch moves about this much, in a few calls at most.
const BATCH_BYTES: u64 = 16 << 20;
const MOST_CALLS: u64 = 8;
const SEED: u64 = 13;

pub(super) fn run(
    handles: &Handles,
    case: &Collective,
    mode: Mode,
    result: &mut CaseResult,
) -> Result<Check> {
    let (gpu, group) = (handles.gpu()?, handles.communicator()?);
    let (rank, ranks, whole) = (group.rank, group.ranks, case.elements(group.ranks));
    let (share, next, previous) = (whole / ranks, (rank + 1) % ranks, (rank + ranks - 1) % ranks);
    let sent = if case.op == AllGather { share } else { whole };
    let input = gpu.context.allocate(case.data, sent)?;
    let output =
        gpu.context.allocate(case.data, if case.op == ReduceScatter { share } else { whole })?;
    let (from, to) = (input.span, output.span);
    let shares = |span: Span| Vec::from_iter((0..ranks).map(|peer| (peer, span.part(peer, share))));
    let call = || match case.op {
        AllReduce => group.all_reduce(from, to),
        AllGather => group.all_gather(from, to),
        ReduceScatter => group.reduce_scatter(from, to),
        AllToAll => group.exchange(&shares(from), &shares(to)),
        SendReceive => group.exchange(&[(next, from)], &[(previous, to)]),
    };

    // Small integers add up exactly, in any order. What is only moved can use every bit.
    let pattern = match case.op {
        AllReduce | ReduceScatter => Pattern::small_integers(SEED),
        AllGather | AllToAll | SendReceive => Pattern::uniform(SEED, case.data, 1.0),
    };
    let sums = |first, terms| Sums { first, stride: sent, terms, pattern };
    let expected = match case.op {
        AllReduce => vec![(to, sums(0, ranks))],
        ReduceScatter => vec![(to, sums(rank * share, ranks))],
        AllGather => vec![(to, sums(0, 1))],
        AllToAll => Vec::from_iter(
            shares(to).into_iter().map(|(peer, it)| (it, sums(peer * sent + rank * share, 1))),
        ),
        SendReceive => vec![(to, sums(previous * sent, 1))],
    };
    let checked_call = || {
        poison(&gpu.context, to).and_then(|()| call())?;
        let wrong = expected.iter().map(|&(span, sums)| Ok(gpu.check_sums(span, sums)?.wrong));
        let wrong: u64 = wrong.sum::<Result<_>>()?;
        Ok(Check::unless(wrong == 0, || {
            format!("rank {rank} of {ranks} got {wrong} wrong values of {}", to.count)
        }))
    };

    gpu.write_sums(from, sums(rank * sent, 1))?;
    let first = checked_call()?;
    if mode == Mode::Checked {
        return Ok(first);
    }
    result.measure = Some(Measure::Seconds(times(&gpu.context, case.bytes, call)?[BATCHES / 2]));
    (result.memory_bytes, result.peak_bytes) = (handles.own_bytes(), handles.own_bytes());
    Ok(first.and(checked_call()?))
}

/// The least time in which it swaps this many bytes with one other rank.
pub(crate) fn time_link(
    handles: &Handles,
    peer: u64,
    bytes: u64,
    result: &mut CaseResult,
) -> Result<Check> {
    let (context, group) = (&handles.gpu()?.context, handles.communicator()?);
    let [from, to] =
        [context.allocate(DataType::F32, bytes / 4)?, context.allocate(DataType::F32, bytes / 4)?];
    let swap = || group.exchange(&[(peer, from.span)], &[(peer, to.span)]);
    result.measure = Some(Measure::Seconds(times(context, bytes, swap)?[0]));
    Ok(Check::default())
}

/// The time of one call in each batch, ascending.
fn times(context: &Context, bytes: u64, call: impl Fn() -> Result<()>) -> Result<Vec<f64>> {
    let calls = (BATCH_BYTES / bytes).clamp(1, MOST_CALLS);
    // The call before the clock starts brings the ranks into step.
    let batch = |_| call().and_then(|()| context.time(|| (0..calls).try_for_each(|_| call())));
    let mut times = (0..BATCHES).map(batch).collect::<Result<Vec<_>>>()?;
    times.sort_by(f64::total_cmp);
    Ok(times.into_iter().map(|seconds| seconds / calls as f64).collect())
}
