//! Growth of GPU memory over cycles of creating a handle, running a case and destroying both.

use super::{
    keys::{Fields, Keys},
    spec::{Coverage, Family, Gpus, Kind, Pace, Spec, Subject},
};

const DEFAULT_CYCLES: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Leak {
    pub of: Family,
    pub cycles: u64,
}

impl Kind for Leak {
    const NAME: &'static str = "leak";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        let of = keys.word("of", None)?;
        Ok(Self { of, cycles: keys.number("cycles", Some(DEFAULT_CYCLES), 4..=10_000)? })
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("of", self.of).optional("cycles", self.cycles, DEFAULT_CYCLES);
    }

    fn spec(&self) -> Spec {
        Spec {
            library: Some(self.of.library()),
            gpus: Gpus::One,
            coverage: Coverage::Optional,
            subject: Subject::Bookkeeping,
            pace: Pace::Cpu,
            longest_seconds: self.cycles as f64 * 0.25,
        }
    }
}
