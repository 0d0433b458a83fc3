//! A copy through GPU memory or over a link.

use super::{
    keys::{Fields, Keys},
    spec::{Coverage, Gpus, Kind, Pace, Spec, Subject},
};

const SLOWEST_MIB_PER_SECOND: f64 = 100.0;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Transfer {
    pub route: Route,
    pub mib: u64,
}

crate::words! {
    pub enum Route {
        /// Within the GPU's memory.
        Memory,
        ToGpu,
        ToHost,
        /// From the node's next GPU.
        Peer,
    }
}

impl Kind for Transfer {
    const NAME: &'static str = "copy";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        Ok(Self { route: keys.word("route", None)?, mib: keys.number("mib", None, 1..=1 << 20)? })
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("route", self.route).required("mib", self.mib);
    }

    fn spec(&self) -> Spec {
        Spec {
            library: None,
            gpus: if self.route == Route::Peer { Gpus::Pair } else { Gpus::One },
            coverage: Coverage::Incidental,
            subject: Subject::GpuWork,
            pace: if matches!(self.route, Route::Memory) { Pace::Gpu } else { Pace::Link },
            longest_seconds: self.mib as f64 / SLOWEST_MIB_PER_SECOND,
        }
    }
}
