//! The driver's own paths, timed on the host. Replayed graphs leave them out of every other case.

use super::{
    keys::{Fields, Keys},
    spec::{Coverage, Gpus, Kind, Library, Pace, Spec, Subject},
};

crate::words! {
    pub enum DriverPath {
        /// Queuing a kernel.
        Launch,
        /// Queuing one and waiting for it.
        Sync,
        /// Queuing a recorded graph.
        Graph,
        GraphBuild,
        /// Allocating and freeing GPU memory.
        Alloc,
        /// The slowest of those.
        AllocTail,
        /// The same from the driver's pool.
        Pool,
        Pin,
        /// A few bytes to the GPU and back.
        Copy,
        /// Compiling PTX with the cache off.
        Jit,
        /// Opening another process's GPU memory.
        Ipc,
    }
}

impl Kind for DriverPath {
    const NAME: &'static str = "driver";
    const REVISION: u32 = 1;

    fn read(keys: &mut Keys<'_>) -> Result<Self, String> {
        keys.word("of", None)
    }

    fn write(&self, fields: &mut Fields) {
        fields.required("of", self);
    }

    fn spec(&self) -> Spec {
        Spec {
            library: Some(Library::Cuda),
            gpus: Gpus::One,
            coverage: Coverage::Incidental,
            subject: Subject::GpuWork,
            pace: Pace::Cpu,
            longest_seconds: if *self == Self::Jit { 30.0 } else { 0.0 },
        }
    }
}
