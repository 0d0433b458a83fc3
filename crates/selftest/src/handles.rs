//! What a worker keeps between cases: the libraries, a context and handles, each set up when it is
//! first needed.

use std::{cell::OnceCell, env, ffi::OsString};

use gpuvitals_model::{Versions, case::Library, component};
use gpuvitals_node::host::Host;
use gpuvitals_nvidia::{
    Communicator, Context, Cublas, CublasLibrary, Cudnn, CudnnLibrary, Driver, Error, Kernels,
    NcclLibrary, Result, nvml::OwnMemory,
};

#[derive(Default)]
pub(crate) struct Handles {
    driver: Option<Driver>,
    cublas_library: Option<CublasLibrary>,
    cudnn_library: Option<CudnnLibrary>,
    nccl_library: Option<NcclLibrary>,
    communicator: OnceCell<Communicator>,
    cublas: OnceCell<Cublas>,
    cudnn: OnceCell<Cudnn>,
    gpu: OnceCell<Kernels>,
    own_memory: OnceCell<Option<OwnMemory>>,
}

impl Handles {
    pub(crate) fn load(
        &mut self,
        library: Library,
        first: &[OsString],
        candidates: &[OsString],
    ) -> Result<()> {
        gpuvitals_nvidia::preload(first);
        match library {
            Library::Cuda => self.driver = Some(Driver::load()?),
            Library::Cublas => self.cublas_library = Some(CublasLibrary::load(candidates)?),
            Library::Cudnn => self.cudnn_library = Some(CudnnLibrary::load(candidates)?),
            Library::Nccl => self.nccl_library = Some(NcclLibrary::load(candidates)?),
            Library::Torch | Library::Inductor | Library::Jax => {
                return Err(Error::Absent("Python"));
            }
        }
        Ok(())
    }

    /// As the libraries themselves give them.
    pub(crate) fn versions(&self) -> Versions {
        let cublas = self.cublas_library.and_then(|library| library.version().ok());
        let versions = [
            (component::CUBLAS, cublas),
            (component::CUDNN, self.cudnn_library.map(CudnnLibrary::version)),
        ];
        versions
            .into_iter()
            .filter_map(|(name, version)| Some((name.to_owned(), version?)))
            .collect()
    }

    pub(crate) fn driver(&self) -> Result<Driver> {
        self.driver.ok_or(Error::Absent("libcuda"))
    }

    /// The first GPU that the supervisor left visible.
    pub(crate) fn gpu(&self) -> Result<&Kernels> {
        // It has to see the GPU before our context is on it.
        self.own_memory();
        once(&self.gpu, || Kernels::load(Context::open(self.driver()?, 0)?))
    }

    pub(crate) fn open_context(&self) -> Option<&Context> {
        self.gpu.get().map(|gpu| &gpu.context)
    }

    pub(crate) fn cublas(&self) -> Result<&Cublas> {
        once(&self.cublas, || self.new_cublas())
    }

    pub(crate) fn cudnn(&self) -> Result<&Cudnn> {
        once(&self.cudnn, || self.new_cudnn())
    }

    pub(crate) fn nccl(&self) -> Result<NcclLibrary> {
        self.nccl_library.ok_or(Error::Absent("NCCL"))
    }

    pub(crate) fn join(&self, id: &[u8], rank: u64, ranks: u64) -> Result<()> {
        once(&self.communicator, || self.nccl()?.join(&self.gpu()?.context, id, rank, ranks))
            .map(drop)
    }

    pub(crate) fn communicator(&self) -> Result<&Communicator> {
        self.communicator.get().ok_or(Error::Declined("the worker is in no group"))
    }

    pub(crate) fn new_cublas(&self) -> Result<Cublas> {
        Cublas::create(self.cublas_library.ok_or(Error::Absent("cuBLAS"))?, &self.gpu()?.context)
    }

    pub(crate) fn new_cudnn(&self) -> Result<Cudnn> {
        Cudnn::create(self.cudnn_library.ok_or(Error::Absent("cuDNN"))?, &self.gpu()?.context)
    }

    /// The GPU memory of this process alone, where the driver can tell.
    pub(crate) fn own_bytes(&self) -> Option<u64> {
        self.own_memory()?.bytes()
    }

    fn own_memory(&self) -> Option<&OwnMemory> {
        let open = || {
            OwnMemory::open(
                env::var("CUDA_VISIBLE_DEVICES").ok()?.split(',').next()?,
                Host::current().sees_all_processes(),
            )
        };
        self.own_memory.get_or_init(open).as_ref()
    }
}

/// A failure is not kept: what failed for lack of memory may work for the next case.
fn once<T>(cell: &OnceCell<T>, make: impl FnOnce() -> Result<T>) -> Result<&T> {
    match cell.get() {
        Some(made) => Ok(made),
        None => make().map(|made| cell.get_or_init(|| made)),
    }
}
