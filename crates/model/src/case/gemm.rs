//! A matrix product in cuBLAS's column-major terms: C (m by n) = op(A) (m by k) · op(B) (k by n).

use super::{
    data_type::{
        DataType::{self, Bf16, F16, F32, F64, Fp8, I8, I32, Tf32},
        Values,
    },
    engine::EngineChoice,
    keys::{Fields, Keys, elements, ensure_addressable},
    spec::{Coverage, Gpus, Kind, Library, Pace, Spec, Subject, seconds_for},
};

const LEADING_KEYS: [&str; 3] = ["lda", "ldb", "ldc"];

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Gemm {
    pub m: u64,
    pub n: u64,
    pub k: u64,
    pub input: DataType,
    pub output: DataType,
    pub trans: Trans,
    pub batch: u64,
    pub api: Api,
    pub epilogue: Epilogue,
    /// Beta is 1: the product is added to C.
    pub accumulates: bool,
    /// How far the leading dimensions of A, B and C exceed their rows.
    pub gaps: [u64; 3],
    /// None for the default.
    pub workspace_mib: Option<u64>,
    pub scale: Scale,
    /// The bytes by which the scales lie past a 16-byte boundary.
    pub scale_offset: u64,
    pub values: Values,
    pub engine: EngineChoice,
}

/// A batch of matrices as it lies in memory.
#[derive(Clone, Copy, Debug)]
pub struct Stored {
    pub rows: u64,
    pub columns: u64,
    pub leading: u64,
    pub batch: u64,
}

impl Stored {
    /// From one matrix to the next.
    pub fn stride(self) -> u64 {
        self.leading * self.columns
    }

    /// From the first element to the last, gaps included.
    pub fn extent(self) -> u64 {
        self.stride() * self.batch - (self.leading - self.rows)
    }
}

crate::words! {
    /// What follows the product. The bias has a value for each row of C.
    pub enum Epilogue { None, Bias, BiasRelu, BiasGelu }
}

crate::words! {
    /// The factors of fp8 inputs: one for each of A and B, or one for each row and column of C.
    pub enum Scale { None, Tensor, Row }
}

crate::words! {
    /// Whether A and B are transposed. A linear layer is `tn`.
    pub enum Trans { Tn, Nn, Nt, Tt }
}

crate::words! {
    pub enum Api { Cublas, Lt }
}

impl Trans {
    pub fn of_a(self) -> bool {
        matches!(self, Self::Tn | Self::Tt)
    }

    pub fn of_b(self) -> bool {
        matches!(self, Self::Nt | Self::Tt)
    }
}

impl Gemm {
    /// With every optional key at its default.
    pub fn new(m: u64, n: u64, k: u64, input: DataType) -> Self {
        Self {
            m,
            n,
            k,
            input,
            output: outputs(input)[0],
            trans: Trans::Tn,
            batch: 1,
            api: if input == Fp8 { Api::Lt } else { Api::Cublas },
            epilogue: Epilogue::None,
            accumulates: false,
            gaps: [0; 3],
            workspace_mib: None,
            scale: Scale::None,
            scale_offset: 0,
            values: Values::Normal,
            engine: EngineChoice::First,
        }
    }

    /// A, B and C.
    pub fn stored(&self) -> [Stored; 3] {
        let Self { m, n, k, trans, batch, gaps, .. } = *self;
        let stored =
            |[rows, columns]: [u64; 2], gap| Stored { rows, columns, leading: rows + gap, batch };
        [
            stored(if trans.of_a() { [k, m] } else { [m, k] }, gaps[0]),
            stored(if trans.of_b() { [n, k] } else { [k, n] }, gaps[1]),
            stored([m, n], gaps[2]),
        ]
    }

    pub fn workspace_bytes(&self) -> u64 {
        self.workspace_mib.unwrap_or(self.default_workspace_mib()) << 20
    }

    /// What PyTorch gives each call on Hopper. The size decides how a long sum is split.
    fn default_workspace_mib(&self) -> u64 {
        if self.epilogue != Epilogue::None || self.scale != Scale::None { 1 } else { 32 }
    }

    /// The default comes first.
    fn apis(&self) -> &'static [Api] {
        let needs_lt = self.input == Fp8
            || self.epilogue != Epilogue::None
            || self.engine != EngineChoice::First;
        if needs_lt { &[Api::Lt] } else { &[Api::Cublas, Api::Lt] }
    }

    fn ensure_possible(&self) -> Result<(), String> {
        if self.input == I8 && (self.epilogue != Epilogue::None || self.values != Values::Normal) {
            return Err("type=i8 takes neither an epilogue nor extreme values".into());
        }
        if self.scale != Scale::None && self.input != Fp8 {
            return Err("scale needs type=fp8".into());
        }
        if self.scale == Scale::Row && self.batch > 1 {
            return Err("scale=row needs batch=1".into());
        }
        if self.scale_offset > 0 && self.scale == Scale::None
            || !self.scale_offset.is_multiple_of(4)
        {
            return Err("scale-offset needs a scale, and must be 4, 8 or 12".into());
        }
        self.stored()
            .iter()
            .try_for_each(|it| ensure_addressable(&[it.leading, it.columns, it.batch]))
    }
}

/// The default comes first.
fn outputs(input: DataType) -> &'static [DataType] {
    match input {
        F64 => &[F64],
        F32 => &[F32],
        Tf32 => &[Tf32, F32],
        F16 => &[F16, F32],
        Bf16 => &[Bf16, F32],
        Fp8 => &[Bf16, F16, F32],
        I8 | I32 => &[I32, F32],
    }
}

impl Kind for Gemm {
    const NAME: &'static str = "gemm";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        let (m, n, k) = (keys.size("m", None)?, keys.size("n", None)?, keys.size("k", None)?);
        let input = keys.word_among("type", None, &[F64, F32, Tf32, F16, Bf16, Fp8, I8])?;
        let plain = Self::new(m, n, k, input);
        let output = keys.word_among("out", Some(plain.output), outputs(input))?;
        let mut gemm = Self {
            output: if input == Tf32 { Tf32 } else { output },
            trans: keys.word("trans", Some(plain.trans))?,
            batch: keys.size("batch", Some(1))?,
            epilogue: keys.word("epilogue", Some(plain.epilogue))?,
            accumulates: keys.number("beta", Some(0), 0..=1)? == 1,
            scale: keys.word("scale", Some(plain.scale))?,
            scale_offset: keys.number("scale-offset", Some(0), 0..=12)?,
            values: keys.word("values", Some(plain.values))?,
            engine: keys.engine()?,
            ..plain
        };
        gemm.api = keys.word_among("api", Some(gemm.apis()[0]), gemm.apis())?;
        for (at, Stored { rows, .. }) in gemm.stored().into_iter().enumerate() {
            gemm.gaps[at] =
                keys.number(LEADING_KEYS[at], Some(rows), rows..=i32::MAX as u64)? - rows;
        }
        let default = gemm.default_workspace_mib();
        gemm.workspace_mib =
            Some(keys.number("workspace", Some(default), 0..=4096)?).filter(|&mib| mib != default);
        gemm.ensure_possible().map(|()| gemm)
    }

    fn write(&self, fields: &mut Fields) {
        let Self { m, n, k, input, .. } = *self;
        let plain = Self::new(m, n, k, input);
        fields.required("m", m).required("n", n).required("k", k).required("type", input);
        fields
            .optional("out", self.output, plain.output)
            .optional("trans", self.trans, plain.trans)
            .optional("batch", self.batch, plain.batch)
            .optional("api", self.api, self.apis()[0])
            .optional("epilogue", self.epilogue, plain.epilogue)
            .optional("beta", u8::from(self.accumulates), 0);
        let stored = self.stored();
        for (key, matrix) in LEADING_KEYS.into_iter().zip(stored) {
            fields.optional(key, matrix.leading, matrix.rows);
        }
        fields
            .optional("workspace", self.workspace_bytes() >> 20, self.default_workspace_mib())
            .optional("scale", self.scale, plain.scale)
            .optional("scale-offset", self.scale_offset, 0)
            .optional("values", self.values, plain.values)
            .optional("engine", &self.engine, &plain.engine)
            .derived("leading", stored.iter().fold(0, |most, it| it.leading.max(most)))
            .derived("narrow-side", m.min(n))
            .derived("outputs", elements(&[m, n]))
            .derived("elements", elements(&[m.max(n), k.max(m.min(n))]));
    }

    fn spec(&self) -> Spec {
        Spec {
            library: Some(Library::Cublas),
            gpus: Gpus::One,
            coverage: Coverage::Required,
            subject: Subject::GpuWork,
            pace: Pace::Gpu,
            longest_seconds: seconds_for(&[self.m, self.n, self.k, self.batch]),
        }
    }
}
