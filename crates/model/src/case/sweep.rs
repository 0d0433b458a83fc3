//! Many shapes from a seeded generator, checked but not timed.

use super::{
    keys::{Fields, Keys},
    spec::{Coverage, Family, Gpus, Kind, Pace, Spec, Subject},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Sweep {
    pub of: Family,
    pub shapes: u64,
    pub seed: u64,
    /// The generator's version. With the seed it fixes every shape.
    pub generator: u64,
}

impl Kind for Sweep {
    const NAME: &'static str = "sweep";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        let of = keys.word_among("of", None, &[Family::Gemm, Family::Conv, Family::Attention])?;
        let generators = if of == Family::Gemm { 2 } else { 1 };
        Ok(Self {
            of,
            shapes: keys.number("shapes", None, 1..=100_000)?,
            seed: keys.number("seed", Some(1), 0..=u64::MAX)?,
            generator: keys.number("generator", Some(1), 1..=generators)?,
        })
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("of", self.of).required("shapes", self.shapes);
        fields.required("seed", self.seed).required("generator", self.generator);
    }

    fn spec(&self) -> Spec {
        Spec {
            library: Some(self.of.library()),
            gpus: Gpus::One,
            coverage: Coverage::Optional,
            subject: Subject::GpuWork,
            pace: Pace::Gpu,
            // Each shape has its own deadline.
            longest_seconds: 0.0,
        }
    }
}
