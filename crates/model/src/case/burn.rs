//! Checked matrix products on fresh, dense data, for as long as it takes to heat the GPU.

use super::{
    data_type::DataType::{self, Bf16, F16, F32, F64, Fp8, I8, Tf32},
    keys::{Fields, Keys},
    spec::{Coverage, Gpus, Kind, Library, Pace, Spec, Subject},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Burn {
    pub data: DataType,
    pub seconds: u64,
    pub load: Load,
}

crate::words! {
    pub enum Load {
        Steady,
        /// All of the node's GPUs start and stop together.
        Pulsed,
    }
}

impl Burn {
    /// A GPU can be right in one of them and wrong in another.
    pub const TYPES: [DataType; 7] = [Bf16, F16, Tf32, Fp8, I8, F32, F64];
    pub const LONGEST_SECONDS: u64 = 3000;
}

impl Kind for Burn {
    const NAME: &'static str = "burn";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        Ok(Self {
            data: keys.word_among("type", None, &Self::TYPES)?,
            seconds: keys.number("seconds", None, 1..=Self::LONGEST_SECONDS)?,
            load: keys.word("load", Some(Load::Steady))?,
        })
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("type", self.data).required("seconds", self.seconds);
        fields.optional("load", self.load, Load::Steady);
    }

    fn spec(&self) -> Spec {
        Spec {
            library: Some(Library::Cublas),
            gpus: Gpus::One,
            coverage: Coverage::Required,
            subject: Subject::GpuWork,
            pace: Pace::Gpu,
            longest_seconds: self.seconds as f64 + 60.0,
        }
    }
}
