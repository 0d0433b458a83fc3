//! Tests of the GPU itself, with no library in them.

use super::{
    keys::{Fields, Keys},
    spec::{Coverage, Gpus, Kind, Pace, Spec, Subject},
};

crate::words! {
    pub enum Hardware {
        /// Every SM does the same work on each of its units.
        Sm,
        /// Patterns over all free memory, which leaves none for a job.
        Memory,
    }
}

impl Kind for Hardware {
    const NAME: &'static str = "hardware";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        keys.word("of", None)
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("of", self);
    }

    fn spec(&self) -> Spec {
        Spec {
            library: None,
            gpus: Gpus::One,
            coverage: Coverage::Incidental,
            subject: Subject::GpuWork,
            pace: Pace::Gpu,
            longest_seconds: 30.0,
        }
    }
}
