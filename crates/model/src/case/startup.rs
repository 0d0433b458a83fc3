//! The time and GPU memory that a process needs to start CUDA or one of its libraries.

use super::{
    keys::{Fields, Keys},
    spec::{Coverage, Gpus, Kind, Library, Pace, Spec, Subject},
};

crate::words! {
    /// What a process sets up before its first result.
    pub enum Stage { Context, Cublas, Cudnn }
}

impl Kind for Stage {
    const NAME: &'static str = "startup";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        keys.word("of", None)
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("of", self);
    }

    fn spec(&self) -> Spec {
        Spec {
            library: Some(match self {
                Self::Context => Library::Cuda,
                Self::Cublas => Library::Cublas,
                Self::Cudnn => Library::Cudnn,
            }),
            gpus: Gpus::One,
            coverage: Coverage::Incidental,
            subject: Subject::Startup,
            pace: Pace::Cpu,
            longest_seconds: 0.0,
        }
    }
}
