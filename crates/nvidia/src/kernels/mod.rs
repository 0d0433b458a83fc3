//! Our own kernels, which owe nothing to the libraries under test. `kernels.cu` says what each does.

mod attention;
mod finish;
mod hardware;
mod jobs;
mod pattern;

use std::{ffi::CStr, time::Duration};

use gpuvitals_model::case::{Cell, DataType, Rnn};

pub use attention::{Expected, Softmax, SoftmaxStage, Tiling};
pub use finish::{Activation, Finish};
pub use hardware::{Hardware, LANES, Sequence, Unit};
pub use jobs::{Contraction, Matrix, Side, Window};
pub use pattern::{Pattern, Sums, hash};

use super::{Buffer, Context, Result, Span, cuda::Kernel};

const PTX: &CStr = ptx(concat!(include_str!("kernels.ptx"), "\0"));

const fn ptx(text: &str) -> &CStr {
    match CStr::from_bytes_with_nul(text.as_bytes()) {
        Ok(ptx) => ptx,
        Err(_) => panic!("the PTX holds a NUL"),
    }
}

/// Enough to fill any GPU. Beyond that, each thread takes several items.
const MOST_THREADS: u64 = 1 << 20;
/// For kernels in which every thread ends by updating one shared word.
const FEW_THREADS: u64 = 1 << 16;

/// What a checking kernel found.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub wrong: u64,
    /// The least index of a wrong value.
    pub first: u64,
    pub digest: u64,
    /// From `compare` in the values' own unit, and from other kernels as a share of what is allowed.
    pub worst_error: f64,
    /// The greatest size of an expected value.
    pub largest: f64,
}

/// The tensors of one step of a recurrent network's reference.
pub struct Step {
    pub from_x: Span,
    pub from_h: Span,
    /// The hidden state and the cell state.
    pub old: [Span; 2],
    pub new: [Span; 2],
    pub y: Matrix,
    /// Of the state. With them, the step goes backward.
    pub gradients: Option<[Span; 2]>,
}

/// A context with our kernels loaded.
pub struct Kernels {
    pub context: Context,
    tally: Buffer,
    fill: Kernel,
    stamp: Kernel,
    sums: Kernel,
    tick: Kernel,
    digest: Kernel,
    spin: Kernel,
    pack: Kernel,
    contract: Kernel,
    multiply: Kernel,
    step: Kernel,
    compare: Kernel,
    softmax: Kernel,
    tile: Kernel,
    compare_tiled: Kernel,
}

impl Kernels {
    pub fn load(context: Context) -> Result<Self> {
        let module = context.load(PTX)?;
        let kernel = |name| context.kernel(module, name);
        Ok(Self {
            tally: context.allocate(DataType::F64, 5)?,
            fill: kernel(c"fill")?,
            stamp: kernel(c"stamp")?,
            sums: kernel(c"sums")?,
            tick: kernel(c"tick")?,
            digest: kernel(c"digest")?,
            spin: kernel(c"spin")?,
            pack: kernel(c"pack")?,
            contract: kernel(c"contract")?,
            multiply: kernel(c"multiply")?,
            step: kernel(c"step")?,
            compare: kernel(c"compare")?,
            softmax: kernel(c"softmax")?,
            tile: kernel(c"tile")?,
            compare_tiled: kernel(c"compare_tiled")?,
            context,
        })
    }

    pub fn fill(&self, span: Span, pattern: Pattern) -> Result<()> {
        self.launch(self.fill, span.count, jobs::Fill(span.into(), span.count, pattern))
    }

    /// Sets word `i` to `hash(seed, i)`.
    pub fn stamp(&self, words: Span, seed: u64) -> Result<()> {
        self.launch(self.stamp, words.count, [words.address, words.count, seed, 0])
    }

    pub fn check_stamp(&self, words: Span, seed: u64) -> Result<Tally> {
        self.tallied(|tally| {
            self.launch(self.stamp, words.count, [words.address, words.count, seed, tally])
        })
    }

    pub fn write_sums(&self, span: Span, sums: Sums) -> Result<()> {
        self.launch(self.sums, span.count, jobs::Sum(span.into(), span.count, sums, 0))
    }

    pub fn check_sums(&self, span: Span, sums: Sums) -> Result<Tally> {
        self.tallied(|tally| {
            self.launch(self.sums, span.count, jobs::Sum(span.into(), span.count, sums, tally))
        })
    }

    /// Adds one to a 64-bit word.
    pub fn tick(&self, counter: Span) -> Result<()> {
        self.launch(self.tick, 1, counter.address)
    }

    /// The values that it counts as wrong are those that are not finite.
    pub fn digest(&self, span: Span) -> Result<Tally> {
        let threads = span.count.div_ceil(16).min(FEW_THREADS);
        self.tallied(|tally| {
            self.launch(self.digest, threads, jobs::Digest(span.into(), span.count, tally))
        })
    }

    /// Keeps the GPU waiting, so that work can be queued behind it.
    pub fn spin(&self, time: Duration) -> Result<()> {
        self.launch(self.spin, 1, time.as_nanos() as u64)
    }

    /// Checks every output against integer arithmetic on inputs from {-1, 0, 1}. A value is wrong
    /// if it is off by the tolerance of `finish`, and by more than the share `rounding` of itself.
    pub fn check_contraction(
        &self,
        contraction: &Contraction,
        [a, b, out]: [Span; 3],
        rounding: f64,
        finish: Finish,
    ) -> Result<Tally> {
        let Contraction { groups, depth, .. } = *contraction;
        let (words, outputs) = (depth.div_ceil(32), contraction.outputs());
        let pack = |from: Span, side: Side| {
            let to =
                self.context.allocate(DataType::F64, groups * words * side.rows * side.places())?;
            let job = jobs::Pack { from: from.into(), side, groups, depth, to: to.span.address };
            self.launch(self.pack, to.span.count, job).map(|()| to)
        };
        let packed = [pack(a, contraction.a)?, pack(b, contraction.b)?];
        let trits = packed.each_ref().map(|buffer| buffer.span.address);
        let contract = |shares: [u64; 2], sums, tally| {
            let job = jobs::Contract {
                trits,
                contraction: *contraction,
                shares,
                sums,
                output: out.into(),
                rounding,
                finish,
                tally,
            };
            self.launch(self.contract, outputs * shares[0] * shares[1], job)
        };

        let spare_threads = (MOST_THREADS / 4 / outputs).max(1);
        let tap_shares = spare_threads.min(contraction.b.extent[0] * contraction.b.extent[1]);
        let word_shares = (spare_threads / tap_shares).min(words.div_ceil(16));
        if tap_shares * word_shares == 1 {
            return self.tallied(|tally| contract([1, 1], 0, tally));
        }
        let sums = self.context.allocate(DataType::F64, outputs)?;
        self.context.set_bytes(sums.span, 0)?;
        contract([tap_shares, word_shares], sums.span.address, 0)?;
        self.tallied(|tally| contract([1, 1], sums.span.address, tally))
    }

    /// `out += a · b`, where `out` is `rows` by `columns`.
    pub fn multiply(&self, a: Matrix, b: Matrix, out: Matrix, sizes: [u64; 3]) -> Result<()> {
        let [rows, columns, _depth] = sizes;
        self.launch(self.multiply, rows * columns, jobs::Multiply([a, b, out], sizes, 0))
    }

    /// Likewise, with each element of `b` squared.
    pub fn multiply_squares(
        &self,
        a: Matrix,
        b: Matrix,
        out: Matrix,
        sizes: [u64; 3],
    ) -> Result<()> {
        self.launch(self.multiply, sizes[0] * sizes[1], jobs::Multiply([a, b, out], sizes, 1))
    }

    pub fn step(&self, rnn: &Rnn, step: &Step) -> Result<()> {
        let Step { from_x, from_h, old, new, y, gradients } = *step;
        let job = jobs::Step {
            cell: match rnn.cell {
                Cell::Lstm => 0,
                Cell::Gru => 1,
                Cell::Tanh => 2,
            },
            batch: rnn.batch,
            hidden: rnn.hidden,
            spans: [from_x, from_h, old[0], old[1], new[0], new[1]].map(|span| span.address),
            y,
            gradients: gradients.map_or([0; 2], |spans| spans.map(|span| span.address)),
        };
        self.launch(self.step, rnn.batch * rnn.hidden, job)
    }

    /// Counts the values that are further than `allowed` from the `f64` ones expected.
    pub fn compare(&self, output: Span, expected: Span, allowed: f64) -> Result<Tally> {
        let count = output.count;
        self.tallied(|tally| {
            let job = jobs::Compare {
                output: output.into(),
                expected: expected.address,
                count,
                allowed,
                tally,
            };
            self.launch(self.compare, count.div_ceil(16).min(FEW_THREADS), job)
        })
    }

    fn tallied(&self, launch: impl FnOnce(u64) -> Result<()>) -> Result<Tally> {
        self.context.set_bytes(self.tally.span, 0)?;
        launch(self.tally.span.address)?;
        let bytes = self.context.download(self.tally.span)?;
        let word = |at: usize| u64::from_ne_bytes(bytes.as_chunks().0[at]);
        Ok(Tally {
            wrong: word(0),
            first: !word(1),
            digest: word(2),
            worst_error: f64::from_bits(word(3)),
            largest: f64::from_bits(word(4)),
        })
    }

    fn launch<Job>(&self, kernel: Kernel, items: u64, job: Job) -> Result<()> {
        // SAFETY: every caller, all in this module, gives the job that mirrors the kernel's own.
        unsafe { self.context.launch(kernel, items.min(MOST_THREADS), job) }
    }
}
