//! A recurrent network over a batch of equally long sequences.

use super::{
    data_type::{
        DataType::{self, Bf16, F16, F32, F64, Tf32},
        Values,
    },
    keys::{Fields, Keys, ensure_addressable},
    spec::{Coverage, Gpus, Kind, Library, Pace, Spec, Subject, seconds_for},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rnn {
    pub cell: Cell,
    pub seq: u64,
    pub batch: u64,
    pub input: u64,
    pub hidden: u64,
    pub data: DataType,
    pub layers: u64,
    pub directions: u64,
    pub pass: RnnPass,
    pub values: Values,
}

crate::words! {
    pub enum Cell { Lstm, Gru, Tanh }
}

crate::words! {
    pub enum RnnPass {
        Fwd,
        /// Forward, then the gradients of the input and the weights.
        Train,
    }
}

impl Cell {
    pub fn gates(self) -> u64 {
        match self {
            Self::Lstm => 4,
            Self::Gru => 3,
            Self::Tanh => 1,
        }
    }
}

impl Rnn {
    /// The width of each layer's output.
    pub fn output(&self) -> u64 {
        self.hidden * self.directions
    }

    /// The width of a layer's input.
    pub fn input_of(&self, layer: u64) -> u64 {
        if layer == 0 { self.input } else { self.output() }
    }
}

impl Kind for Rnn {
    const NAME: &'static str = "rnn";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        let rnn = Self {
            cell: keys.word("cell", None)?,
            seq: keys.size("seq", None)?,
            batch: keys.size("batch", None)?,
            input: keys.size("input", None)?,
            hidden: keys.number("hidden", None, 1..=1 << 24)?,
            data: keys.word_among("type", None, &[F64, F32, Tf32, F16, Bf16])?,
            layers: keys.number("layers", Some(1), 1..=1024)?,
            directions: keys.number("directions", Some(1), 1..=2)?,
            pass: keys.word("pass", Some(RnnPass::Fwd))?,
            values: keys.word("values", Some(Values::Normal))?,
        };
        let widest = rnn.input.max(rnn.output());
        ensure_addressable(&[rnn.layers, rnn.seq, rnn.batch, widest])?;
        ensure_addressable(&[rnn.layers, rnn.output(), widest]).map(|()| rnn)
    }

    fn write(&self, fields: &mut Fields) {
        fields
            .required("cell", self.cell)
            .required("seq", self.seq)
            .required("batch", self.batch)
            .required("input", self.input)
            .required("hidden", self.hidden)
            .required("type", self.data)
            .optional("layers", self.layers, 1)
            .optional("directions", self.directions, 1)
            .optional("pass", self.pass, RnnPass::Fwd)
            .optional("values", self.values, Values::Normal);
    }

    fn spec(&self) -> Spec {
        let step = seconds_for(&[12, self.batch, self.hidden, self.input + self.output()]);
        let steps = self.seq * self.layers * self.directions;
        Spec {
            library: Some(Library::Cudnn),
            gpus: Gpus::One,
            coverage: Coverage::Required,
            subject: Subject::GpuWork,
            pace: Pace::Gpu,
            longest_seconds: steps as f64 * (step + 1e-3),
        }
    }
}
