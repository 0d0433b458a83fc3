//! Scaled dot-product attention: softmax(Q · Kᵀ / √dim, masked) · V.

use super::{
    data_type::DataType::{self, Bf16, F16},
    engine::EngineChoice,
    keys::{Fields, Keys, ensure_addressable},
    spec::{Coverage, Gpus, Kind, Library, Pace, Spec, Subject, seconds_for},
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Attention {
    pub batch: u64,
    pub heads: u64,
    /// The number of queries.
    pub q: u64,
    /// The number of keys and values.
    pub kv: u64,
    pub dim: u64,
    pub data: DataType,
    pub kv_heads: u64,
    pub v_dim: u64,
    pub mask: Mask,
    /// How many keys a query sees, its own included. 0 for no limit; otherwise the mask is causal.
    pub window: u64,
    pub scores: Scores,
    pub layout: HeadLayout,
    pub pass: AttentionPass,
    /// In training, of the backward pass.
    pub engine: EngineChoice,
}

crate::words! {
    pub enum Mask {
        None,
        /// Query i sees keys 0 to i.
        Causal,
        /// Each sequence of the batch has its own length.
        Padding,
        /// A tensor is added to the scores.
        Bias,
    }
}

crate::words! {
    /// A shift of every score leaves the softmax as it was, unless a kernel overflows.
    pub enum Scores { Normal, Low, High }
}

crate::words! {
    /// The order in memory of batch, sequence, heads and the head's dimension.
    pub enum HeadLayout { Bshd, Bhsd }
}

crate::words! {
    pub enum AttentionPass { Fwd, Train }
}

impl HeadLayout {
    /// Of a dense tensor whose shape is written batch, heads, sequence, dimension.
    pub fn strides(self, [_, heads, length, dim]: [u64; 4]) -> [u64; 4] {
        match self {
            Self::Bshd => [heads * length * dim, dim, heads * dim, 1],
            Self::Bhsd => [heads * length * dim, length * dim, dim, 1],
        }
    }
}

impl Attention {
    /// With every optional key at its default.
    pub fn new([batch, heads, q, kv, dim]: [u64; 5], data: DataType) -> Self {
        Self {
            batch,
            heads,
            q,
            kv,
            dim,
            data,
            kv_heads: heads,
            v_dim: dim,
            mask: Mask::None,
            window: 0,
            scores: Scores::Normal,
            layout: HeadLayout::Bshd,
            pass: AttentionPass::Fwd,
            engine: EngineChoice::First,
        }
    }

    /// Of Q, K, V and the output, each as batch, heads, sequence, dimension.
    pub fn shapes(&self) -> [[u64; 4]; 4] {
        let Self { batch, heads, q, kv, dim, kv_heads, v_dim, .. } = *self;
        [
            [batch, heads, q, dim],
            [batch, kv_heads, kv, dim],
            [batch, kv_heads, kv, v_dim],
            [batch, heads, q, v_dim],
        ]
    }

    /// All heads share one bias, as they share a mask.
    pub fn bias_shape(&self) -> [u64; 4] {
        [self.batch, 1, self.q, self.kv]
    }

    /// As the library gets it.
    pub fn scale(&self) -> f32 {
        (1.0 / (self.dim as f64).sqrt()) as f32
    }

    pub fn is_training(&self) -> bool {
        self.pass == AttentionPass::Train
    }

    fn ensure_possible(&self) -> Result<(), String> {
        let Self { batch, heads, kv_heads, q, kv, window, .. } = *self;
        if heads % kv_heads != 0 {
            return Err(format!("{heads} heads do not divide among kv-heads={kv_heads}"));
        }
        if window > 0 && self.mask != Mask::Causal {
            return Err(format!("a window needs mask=causal, not mask={}", self.mask));
        }
        if window > 0 && q > kv {
            return Err(format!("a window needs no more queries than keys, but q={q} and kv={kv}"));
        }
        ensure_addressable(&[batch, heads, q, kv])?;
        self.shapes().iter().try_for_each(|shape| ensure_addressable(shape))
    }
}

impl Kind for Attention {
    const NAME: &'static str = "attention";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        let [batch, heads, q, kv, dim] =
            ["batch", "heads", "q", "kv", "dim"].map(|key| keys.size(key, None));
        let sizes = [batch?, heads?, q?, kv?, dim?];
        let plain = Self::new(sizes, keys.word_among("type", None, &[Bf16, F16])?);
        let (mask, window) = (keys.word("mask", Some(plain.mask))?, keys.size("window", Some(0))?);
        let attention = Self {
            kv_heads: keys.size("kv-heads", Some(plain.kv_heads))?,
            v_dim: keys.size("v-dim", Some(plain.v_dim))?,
            mask: if window > 0 && mask == Mask::None { Mask::Causal } else { mask },
            window,
            scores: keys.word("scores", Some(plain.scores))?,
            layout: keys.word("layout", Some(plain.layout))?,
            pass: keys.word("pass", Some(plain.pass))?,
            engine: keys.engine()?,
            ..plain
        };
        attention.ensure_possible().map(|()| attention)
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("batch", self.batch).required("heads", self.heads);
        fields.required("q", self.q).required("kv", self.kv).required("dim", self.dim);
        fields
            .required("type", self.data)
            .optional("kv-heads", self.kv_heads, self.heads)
            .optional("v-dim", self.v_dim, self.dim)
            .optional("mask", self.mask, Mask::None)
            .optional("window", self.window, 0)
            .optional("scores", self.scores, Scores::Normal)
            .optional("layout", self.layout, HeadLayout::Bshd)
            .optional("pass", self.pass, AttentionPass::Fwd)
            .optional("engine", &self.engine, &EngineChoice::First)
            .derived("kv-mod-128", self.kv % 128);
    }

    fn spec(&self) -> Spec {
        let Self { batch, heads, q, kv, dim, v_dim, .. } = *self;
        Spec {
            library: Some(Library::Cudnn),
            gpus: Gpus::One,
            coverage: Coverage::Optional,
            subject: Subject::GpuWork,
            pace: Pace::Gpu,
            longest_seconds: seconds_for(&[batch, heads, q, kv, dim + v_dim, 5]),
        }
    }
}
