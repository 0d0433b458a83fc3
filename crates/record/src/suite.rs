//! Makes a suite of the counted calls, and says what is not in it.

use std::{
    collections::{HashMap, HashSet},
    fmt, mem,
};

use gpuvitals_model::{
    Case, MOST_SUITE_CASES, SuiteEntry, SuiteFile,
    case::{Api, Attention, AttentionPass, DataType, Epilogue, Gemm, Rnn, RnnPass},
    text::{bytes, count, printable},
};

use crate::tally::{Counted, MOST_CASES, MOST_IN_A_GROUP, Summary, Tally};

/// The share of the estimated time that the timed cases are to cover.
const TIMED_SHARE: f64 = 0.95;
const MOST_TIMED: usize = 80;

#[derive(Debug)]
pub struct Recording {
    /// The costliest case first.
    pub suite: SuiteFile,
    summary: Summary,
    inner_calls: u64,
}

impl From<Tally> for Recording {
    fn from(tally: Tally) -> Self {
        let (mut counted, summary) = tally.finish();
        fold_forward_passes(&mut counted);
        let inner_calls = uncount_inner_products(&mut counted);
        let mut entries = with_engines(&counted);
        entries.truncate(MOST_SUITE_CASES);
        let cost = |entry: &SuiteEntry| entry.calls as f64 * rough_seconds(&entry.case);
        entries.sort_by(|a, b| cost(b).total_cmp(&cost(a)));
        let mut to_cover = TIMED_SHARE * entries.iter().map(cost).sum::<f64>();
        for (rank, entry) in entries.iter_mut().enumerate() {
            entry.timed = to_cover > 0.0 && entry.calls > 0 && rank < MOST_TIMED;
            to_cover -= cost(entry);
        }
        Self { suite: SuiteFile { entries, ..SuiteFile::default() }, summary, inner_calls }
    }
}

/// A training case runs the forward pass too.
fn fold_forward_passes(counted: &mut Vec<Counted>) {
    for at in 0..counted.len() {
        let forward = match counted[at].case.clone() {
            Case::Attention(it) if it.is_training() => {
                Case::Attention(Attention { pass: AttentionPass::Fwd, ..it })
            }
            Case::Rnn(it) if it.pass == RnnPass::Train => {
                Case::Rnn(Rnn { pass: RnnPass::Fwd, ..it })
            }
            _ => continue,
        };
        let steps = counted[at].calls;
        if let Some(forward) = counted.iter_mut().find(|it| it.case == forward && !it.is_autotuned)
        {
            forward.calls = forward.calls.saturating_sub(steps);
        }
    }
    counted.retain(|it| it.calls > 0);
}

/// A case names its engine if the job tuned it, or ran it on several. Else the library chooses.
fn with_engines(counted: &[Counted]) -> Vec<SuiteEntry> {
    let mut choices = HashMap::<_, usize>::new();
    counted.iter().for_each(|it| *choices.entry(&it.case).or_default() += 1);
    let (mut entries, mut tuned) = (Vec::<SuiteEntry>::new(), Vec::new());
    for it in counted {
        let is_chosen = it.can_name_its_engine() && (it.is_autotuned || choices[&it.case] > 1);
        let named = is_chosen.then(|| it.case.on_engine(&it.engine.parse().ok()?)).flatten();
        let case = named.unwrap_or_else(|| it.case.clone());
        // The job may get any of the engines that its autotuner tries.
        let top = case.on_top_engines().filter(|_| it.is_autotuned);
        match entries.iter_mut().find(|entry| case.is_same_call(&entry.case, it.is_autotuned)) {
            Some(entry) => entry.calls += it.calls,
            None => entries.push(SuiteEntry { case, calls: it.calls, timed: false }),
        }
        tuned.extend(top.filter(|it| !tuned.contains(it)));
    }
    entries.extend(tuned.into_iter().map(|case| SuiteEntry { case, calls: 0, timed: false }));
    entries
}

/// cuDNN has cuBLASLt multiply by the weights of RNNs and of 1×1 convolutions, so both log that work.
/// Only their sizes tell these products from the job's own, so they are still checked.
fn uncount_inner_products(counted: &mut [Counted]) -> u64 {
    // The two sizes of the weights, and the third if it is known.
    let products = |it: &Counted| match &it.case {
        Case::Conv(it) if it.axes.iter().all(|axis| axis.filter == 1) => {
            let pixels = it.y_shape()[2..].iter().product::<u64>();
            [pixels, pixels * it.batch].map(|rows| ([it.filters, it.channels], Some(rows))).into()
        }
        Case::Rnn(it) => [it.input, it.hidden, it.hidden * it.directions]
            .map(|columns| ([it.cell.gates() * it.hidden, columns], None))
            .into(),
        _ => Vec::new(),
    };
    let products = HashSet::<_>::from_iter(counted.iter().flat_map(products));
    let is_inner = |&[a, b, third]: &[u64; 3]| {
        [None, Some(third)].into_iter().any(|third| products.contains(&([a, b], third)))
    };
    let mut calls = 0;
    for it in counted {
        if let Case::Gemm(Gemm { m, n, k, api: Api::Lt, epilogue: Epilogue::None, .. }) = it.case
            && [[m, n, k], [n, m, k], [m, k, n], [k, m, n], [n, k, m], [k, n, m]]
                .iter()
                .any(is_inner)
        {
            calls += mem::take(&mut it.calls);
            it.is_autotuned = false;
        }
    }
    calls
}

/// Of one call on a recent GPU. It only ranks the cases, since the logs have no times.
fn rough_seconds(case: &Case) -> f64 {
    const LAUNCH: f64 = 4e-6;
    const BYTES_A_SECOND: f64 = 3e12;
    let product = |sizes: &[u64]| sizes.iter().map(|&size| size as f64).product::<f64>();
    let (data, multiplies, elements, launches) = match case {
        Case::Gemm(it) => {
            let elements =
                it.stored().iter().map(|it| product(&[it.rows, it.columns, it.batch])).sum();
            (it.input, product(&[it.m, it.n, it.k, it.batch]), elements, 1.0)
        }
        Case::Conv(it) => {
            let elements =
                [it.x_shape(), it.w_shape(), it.y_shape()].iter().map(|it| product(it)).sum();
            (it.data, product(&it.y_shape()) * product(&it.w_shape()[1..]), elements, 1.0)
        }
        Case::Attention(it) => {
            let passes = if it.is_training() { 3.5 } else { 1.0 };
            let elements = it.shapes().iter().map(|it| product(it)).sum::<f64>();
            (
                it.data,
                passes * product(&[it.batch, it.heads, it.q, it.kv, it.dim + it.v_dim]),
                passes * elements,
                passes,
            )
        }
        Case::Rnn(it) => {
            let passes = if it.pass == RnnPass::Train { 3 } else { 1 };
            let steps = product(&[passes, it.seq, it.layers, it.directions]);
            (
                it.data,
                steps * product(&[it.cell.gates(), it.batch, it.hidden, it.input + it.hidden]),
                0.0,
                steps,
            )
        }
        _ => return LAUNCH,
    };
    let multiplies_a_second = match data {
        DataType::F64 | DataType::F32 => 2.5e13,
        DataType::Tf32 => 1.5e14,
        DataType::F16 | DataType::Bf16 => 3e14,
        DataType::Fp8 | DataType::I8 | DataType::I32 => 6e14,
    };
    launches * LAUNCH
        + f64::max(
            multiplies / multiplies_a_second,
            elements * data.bytes() as f64 / BYTES_A_SECOND,
        )
}

impl Recording {
    /// What is in the suite and what is not, a sentence each.
    pub fn notes(&self) -> Vec<String> {
        let Summary { calls, left_out, omitted, is_thinned, skipped_bytes } = &self.summary;
        let (entries, in_calls) =
            (&self.suite.entries, |number: u64| count(number as usize, "call"));
        let mut notes = vec![format!(
            "Recorded {} as {}, {} of them timed. Could not express {}.",
            in_calls(*calls),
            count(entries.len(), "case"),
            entries.iter().filter(|entry| entry.timed).count(),
            in_calls(left_out.values().sum()),
        )];
        notes.extend(
            left_out
                .iter()
                .map(|(kind, &n)| format!("Left out: {}, {}.", printable(kind), in_calls(n))),
        );
        notes.extend(
            omitted.iter().map(|(what, &n)| format!("Tested without {what}: {}.", in_calls(n))),
        );
        notes.extend((self.inner_calls > 0).then(|| {
            format!(
                "Taken for cuDNN's own products, and not counted: {}.",
                in_calls(self.inner_calls)
            )
        }));
        notes.extend(is_thinned.then(|| {
            format!("Lengths were thinned to {MOST_IN_A_GROUP} for each kernel, or fewer beyond {MOST_CASES} cases.")
        }));
        notes.extend((*skipped_bytes > 0).then(|| {
            format!(
                "Skipped {} of log that came faster than it could be read.",
                bytes(*skipped_bytes)
            )
        }));
        notes
    }
}

/// The suite's file.
impl fmt::Display for Recording {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.notes().iter().try_for_each(|note| writeln!(f, "# {note}"))?;
        self.suite.fmt(f)
    }
}
