//! Work through PyTorch or JAX, which the stack's own Python runs.

use strum::VariantArray;

use super::{
    keys::{Fields, Keys},
    spec::{Coverage, Gpus, Kind, Library, Pace, Spec, Subject},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Torch {
    pub of: Workload,
    /// Only for attention. Without one, the case stands for all of them.
    pub with: Option<AttentionUse>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Jax {
    pub of: Workload,
}

crate::words! {
    pub enum Workload { Import, Train, Attention, Compile }
}

crate::words! {
    /// The ways in which jobs call PyTorch's attention.
    pub enum AttentionUse {
        NoMask,
        Causal,
        BoolMask,
        Bias,
        /// An `f32` mask with `f16` queries.
        MixedTypes,
        /// Repeated calls whose inputs have another memory layout.
        InputLayouts,
        /// The same for the incoming gradient.
        GradientLayouts,
        /// cuDNN's back end, recorded as a CUDA graph and replayed.
        CudnnGraph,
    }
}

impl Torch {
    /// The cases that it stands for, if it is compound.
    pub fn parts(&self) -> Option<Vec<Self>> {
        let parts = AttentionUse::VARIANTS.iter().map(|&with| Self { with: Some(with), ..*self });
        (self.of == Workload::Attention && self.with.is_none()).then(|| parts.collect())
    }
}

impl Workload {
    fn spec(self, library: Library) -> Spec {
        Spec {
            library: Some(library),
            gpus: Gpus::One,
            coverage: Coverage::Optional,
            subject: if self == Self::Import { Subject::Startup } else { Subject::GpuWork },
            pace: Pace::Cpu,
            longest_seconds: if self == Self::Compile { 180.0 } else { 60.0 },
        }
    }
}

impl Kind for Torch {
    const NAME: &'static str = "torch";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        let of = keys.word("of", None)?;
        let is_narrowed = of == Workload::Attention && keys.has("with");
        Ok(Self { of, with: is_narrowed.then(|| keys.word("with", None)).transpose()? })
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("of", self.of);
        self.with.map(|with| fields.required("with", with));
    }

    fn spec(&self) -> Spec {
        self.of.spec(if self.of == Workload::Compile { Library::Inductor } else { Library::Torch })
    }
}

impl Kind for Jax {
    const NAME: &'static str = "jax";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        Ok(Self { of: keys.word_among("of", None, &[Workload::Import, Workload::Train])? })
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("of", self.of);
    }

    fn spec(&self) -> Spec {
        self.of.spec(Library::Jax)
    }
}
