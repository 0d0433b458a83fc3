//! What a test can make go wrong in CUDA, cuBLAS and cuDNN, and where.
//!
//! ```text
//! rig.inject(WrongValue.on("conv:pass=wgrad").version("9.14"));
//! rig.inject(Status(803).on("cuInit"));
//! rig.inject(ErraticValue.on("*").gpu(1));      // a sick GPU
//! ```

use std::time::Duration;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Effect {
    /// One output value is off by one, with the same bits every time. Here and in the next two,
    /// one of our own kernels skips an item, and a copy gets one word wrong.
    WrongValue,
    /// One output value is wrong, by another amount each time.
    ErraticValue,
    /// The output is left as it was.
    Unwritten,
    /// The whole output is NaN.
    NotANumber,
    /// Zeros are written over what was NaN, such as the gaps between an output's columns.
    Zeros,
    /// A GEMM leaves this many last terms out of its sums.
    DroppedTerms(usize),
    /// The last bit of one rounded value differs, which is no error.
    OtherBits,
    /// The call returns this in place of doing its job.
    Status(u32),
    /// The call succeeds but breaks the context. From then on the driver returns this CUDA error,
    /// and the libraries that execution failed.
    Sticky(u32),
    /// The process dies of this signal.
    Signal(i32),
    Hang,
    /// The call takes this much longer on the wall clock.
    Delay(Duration),
    /// The work takes so many times as long on the GPU's clock.
    Slower(f64),
    /// Planning asks for this many more bytes of workspace.
    Workspace(u64),
    /// Each call takes this many bytes of GPU memory for good.
    Leak(u64),
}

impl Effect {
    /// `target` is a function's name, `*` for all work, or one kind of work with conditions on its
    /// facts, as in `gemm:api=lt,k>1024,m<64`.
    ///
    /// | kind | facts |
    /// |---|---|
    /// | `gemm` | `m`, `n`, `k`, `batch`, `type`, `api`, `epilogue`, `workspace` (MiB), `engine` |
    /// | `attention` | `q`, `kv`, `dim`, `type`, `pass` (`fwd`, `bwd`), `engine` |
    /// | `conv` | `x`, `w` (as in `8x3x5x5`), `batch`, `type`, `pass`, `engine` |
    /// | `rnn` | `seq`, `batch`, `input`, `hidden`, `layers`, `type`, `pass` (`fwd`, `dgrad`, `wgrad`) |
    /// | `copy` | `route`, `mib` |
    /// | `kernel` | `name` |
    /// | `nccl` | for each message that a rank receives: `op`, `ranks`, `link` (as in `2-5`) |
    /// | `shared`, `pool` | none: another process's memory is opened, or the pool is measured |
    /// | `load` | `library` (`cuda`, `cublas`, `cudnn`) |
    pub fn on(self, target: &str) -> Fault {
        let (head, conditions) = target.split_once(':').unwrap_or((target, ""));
        Fault {
            effect: self,
            head: head.into(),
            conditions: conditions.split_terminator(',').map(Condition::parse).collect(),
            gpu: None,
            stack: None,
            version: None,
            output: None,
            odds: Odds::Always,
        }
    }
}

/// An effect and where it strikes. Each method narrows that further.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    pub(crate) effect: Effect,
    pub(crate) head: String,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) gpu: Option<usize>,
    pub(crate) stack: Option<String>,
    pub(crate) version: Option<String>,
    pub(crate) output: Option<String>,
    pub(crate) odds: Odds,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Odds {
    Always,
    Chance { share: f64, seed: u64 },
    FirstProcess,
}

impl Fault {
    /// By its place in [`Script::devices`](crate::script::Script::devices).
    pub fn gpu(self, index: usize) -> Self {
        Self { gpu: Some(index), ..self }
    }

    /// In the libraries of this [`Rig::stack`](crate::Rig::stack).
    pub fn stack(self, name: &str) -> Self {
        Self { stack: Some(name.into()), ..self }
    }

    /// In this version of the library that is called; `9.14` covers 9.14.0.
    pub fn version(self, version: &str) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// In one of an RNN's outputs: `y`, `hy`, `cy`, `dx`, `dhx`, `dcx` or `dw`.
    pub fn output(self, name: &str) -> Self {
        Self { output: Some(name.into()), ..self }
    }

    /// In this share of calls, like a race. The seed fixes each GPU's draws across processes.
    pub fn sometimes(self, share: f64, seed: u64) -> Self {
        Self { odds: Odds::Chance { share, seed }, ..self }
    }

    /// In the first process that meets it on each GPU, so that a rerun passes.
    pub fn once(self) -> Self {
        Self { odds: Odds::FirstProcess, ..self }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Condition {
    pub(crate) fact: String,
    relation: char,
    operand: String,
}

impl Condition {
    fn parse(text: &str) -> Self {
        let at = text.find(['=', '<', '>']).expect("a condition has one of =, < and >");
        let relation = text.as_bytes()[at].into();
        Self { fact: text[..at].into(), relation, operand: text[at + 1..].into() }
    }

    pub(crate) fn holds_for(&self, value: &str) -> bool {
        let number = |text: &str| text.parse::<u64>().expect("< and > compare numbers");
        match self.relation {
            '<' => number(value) < number(&self.operand),
            '>' => number(value) > number(&self.operand),
            _ => value == self.operand,
        }
    }
}
