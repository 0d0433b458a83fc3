//! Counts calls by case, in bounded memory.
//!
//! Calls that differ only in their lengths and got the same kernel form a group. A group that grows
//! too large merges its two closest cases, so lengths that vary are thinned, layers of different
//! sizes stay, and no kernel is lost.

use std::collections::{BTreeMap, HashMap};

use gpuvitals_model::{
    Case, MOST_SUITE_CASES,
    case::{Api, Attention, Axis, Conv, DataType, Gemm, Rnn},
};

use crate::call::{Call, Expressed};

pub(crate) const MOST_IN_A_GROUP: usize = 24;
/// Beyond this many the largest groups are thinned further.
pub(crate) const MOST_CASES: usize = 500;
const MOST_CALLERS: usize = 4096;
const MOST_KINDS: usize = 32;
const LONGEST_KIND: usize = 80;
/// Kernels have other code for a length that fills its last tile.
const TILE: u64 = 64;

/// A thread, in one library.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Caller {
    CublasLt(u64),
    Cudnn(u64),
}

#[derive(Debug, Default)]
pub struct Tally {
    /// Each caller's latest calls of one shape, which may yet prove to be an autotuner's trials.
    latest: BTreeMap<Caller, Counted>,
    places: HashMap<Group, usize>,
    /// In the order in which they were first seen.
    groups: Vec<Vec<Counted>>,
    cases: usize,
    pub(crate) summary: Summary,
}

#[derive(Debug, Default)]
pub(crate) struct Summary {
    pub(crate) calls: u64,
    /// How many calls are in no case, by kind.
    pub(crate) left_out: BTreeMap<String, u64>,
    /// How many calls had something that their cases lack.
    pub(crate) omitted: BTreeMap<&'static str, u64>,
    pub(crate) is_thinned: bool,
    /// Of logs that grew faster than they could be read.
    pub(crate) skipped_bytes: u64,
}

#[derive(Debug)]
pub(crate) struct Counted {
    pub(crate) case: Case,
    pub(crate) engine: String,
    pub(crate) calls: u64,
    pub(crate) is_autotuned: bool,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Group {
    without_lengths: Case,
    engine: String,
    fills_tiles: Vec<bool>,
}

impl Tally {
    pub(crate) fn add(&mut self, caller: Caller, call: Expressed) {
        self.summary.calls += 1;
        let Call { case, engine, omitted } = match call {
            Ok(call) => call,
            Err(kind) => return self.leave_out(&kind, 1),
        };
        omitted.into_iter().for_each(|what| *self.summary.omitted.entry(what).or_default() += 1);
        let mut new = Counted { case, engine, calls: 1, is_autotuned: false };
        match self.latest.remove(&caller) {
            Some(last) if (&last.case, &last.engine) == (&new.case, &new.engine) => {
                new = Counted { calls: last.calls + 1, ..last };
            }
            // An autotuner tries the engines in turn, and then the job runs the one that it chose.
            Some(last) if is_trial(&last, &new) => new.is_autotuned = true,
            Some(last) => self.count(last),
            None if self.latest.len() == MOST_CALLERS => self.settle(),
            None => {}
        }
        self.latest.insert(caller, new);
    }

    pub(crate) fn finish(mut self) -> (Vec<Counted>, Summary) {
        self.settle();
        (self.groups.into_iter().flatten().collect(), self.summary)
    }

    fn settle(&mut self) {
        std::mem::take(&mut self.latest).into_values().for_each(|counted| self.count(counted));
    }

    fn count(&mut self, new: Counted) {
        let (without_lengths, lengths) = split(&new.case);
        let fills_tiles = lengths.iter().map(|length| length.is_multiple_of(TILE)).collect();
        let group = Group { without_lengths, engine: new.engine.clone(), fills_tiles };
        if self.groups.len() == MOST_SUITE_CASES && !self.places.contains_key(&group) {
            return self.leave_out("more kinds of call than a suite holds", new.calls);
        }
        let place = *self.places.entry(group).or_insert(self.groups.len());
        self.groups.resize_with(self.places.len(), Vec::new);
        match self.groups[place].iter_mut().find(|known| known.case == new.case) {
            Some(known) => return known.absorb(&new),
            None => self.groups[place].push(new),
        }
        self.cases += 1;
        if self.groups[place].len() > MOST_IN_A_GROUP {
            self.thin(place);
        } else if self.cases > MOST_CASES {
            self.thin(
                (0..self.groups.len()).max_by_key(|&at| self.groups[at].len()).unwrap_or(place),
            );
        }
    }

    fn thin(&mut self, place: usize) {
        let group = &mut self.groups[place];
        let scaled =
            |it: &Counted| Vec::from_iter(split(&it.case).1.into_iter().map(|it| (it as f64).ln()));
        let points = Vec::from_iter(group.iter().map(scaled));
        let distance = |(a, b): (usize, usize)| {
            points[a].iter().zip(&points[b]).map(|(a, b)| (a - b).abs()).sum::<f64>()
        };
        let pairs = (0..group.len()).flat_map(|a| (0..a).map(move |b| (a, b)));
        let Some((a, b)) = pairs.min_by(|&one, &other| distance(one).total_cmp(&distance(other)))
        else {
            return;
        };
        let (kept, merged) = if group[a].calls > group[b].calls { (a, b) } else { (b, a) };
        let merged_case = group.remove(merged);
        group[kept - usize::from(merged < kept)].absorb(&merged_case);
        (self.cases, self.summary.is_thinned) = (self.cases - 1, true);
    }

    fn leave_out(&mut self, kind: &str, calls: u64) {
        let (kinds, kind) =
            (&mut self.summary.left_out, String::from_iter(kind.chars().take(LONGEST_KIND)));
        let has_room = kinds.len() < MOST_KINDS || kinds.contains_key(&kind);
        *kinds.entry(if has_room { kind } else { "others".into() }).or_default() += calls;
    }
}

impl Counted {
    /// Plain cuBLAS offers no choice.
    pub(crate) fn can_name_its_engine(&self) -> bool {
        !self.engine.is_empty()
            && !matches!(&self.case, Case::Gemm(gemm) if gemm.api == Api::Cublas)
    }
    fn absorb(&mut self, other: &Self) {
        self.calls += other.calls;
        self.is_autotuned |= other.is_autotuned;
    }
}

/// Only an engine's notes tell `tf32` from `f32`, so trials of one convolution can be of both.
fn is_trial(earlier: &Counted, later: &Counted) -> bool {
    let untyped = |case: &Case| match case {
        Case::Conv(conv) if conv.data == DataType::Tf32 => {
            Case::Conv(Conv { data: DataType::F32, ..conv.clone() })
        }
        other => other.clone(),
    };
    earlier.can_name_its_engine()
        && later.can_name_its_engine()
        && untyped(&earlier.case) == untyped(&later.case)
}

/// A case without the sizes that can vary within a job, and those sizes.
fn split(case: &Case) -> (Case, Vec<u64>) {
    match case.clone() {
        Case::Gemm(it) => {
            let (lengths, gaps) = (vec![it.m, it.n, it.k, it.batch], it.gaps.map(|gap| gap.min(1)));
            (Case::Gemm(Gemm { m: 0, n: 0, k: 0, batch: it.batch.min(2), gaps, ..it }), lengths)
        }
        Case::Attention(it) => {
            let lengths = vec![it.batch, it.q, it.kv];
            (Case::Attention(Attention { batch: 0, q: it.q.min(2), kv: 0, ..it }), lengths)
        }
        Case::Conv(it) => {
            let lengths = [vec![it.batch], it.per_axis(|axis| axis.input)].concat();
            let axes = it.axes.iter().map(|&axis| Axis { input: 0, ..axis }).collect();
            (Case::Conv(Conv { batch: 0, axes, ..it }), lengths)
        }
        Case::Rnn(it) => (Case::Rnn(Rnn { seq: 0, batch: 0, ..it }), vec![it.seq, it.batch]),
        without_lengths => (without_lengths, Vec::new()),
    }
}
