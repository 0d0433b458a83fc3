//! The CUDA driver: devices, a context and its clock. All work goes to one stream, so it
//! runs in the order in which it was queued.

use std::{
    cell::RefCell,
    ffi::{CStr, c_int},
    ptr::null_mut,
};

use gpuvitals_model::knowledge::Api;

use super::{
    Error, Result,
    arena::Arena,
    owned::Owned,
    sys::{self, Handle, cuda::*},
};

const THREADS_PER_BLOCK: u64 = 256;
/// `CU_STREAM_PER_THREAD`. Unlike the default stream it can be recorded, and blocking copies wait for it.
pub(super) const STREAM: Handle = std::ptr::without_provenance_mut(2);

#[derive(Clone, Copy)]
pub struct Driver(&'static Functions);

impl Driver {
    pub fn load() -> Result<Self> {
        Ok(Self(Functions::bind(sys::open("libcuda", &["libcuda.so.1"])?, Api::Cuda)))
    }

    /// The UUIDs of the GPUs and MIG slices that `CUDA_VISIBLE_DEVICES` leaves visible.
    pub fn visible(self) -> Result<Vec<[u8; 16]>> {
        let mut count = 0;
        // SAFETY: every pointer is to a live local of the declared type.
        unsafe {
            match self.0.cuInit(0) {
                Err(Error::Status { code: CUDA_ERROR_NO_DEVICE, .. }) => return Ok(Vec::new()),
                started => started?,
            }
            self.0.cuDeviceGetCount(&mut count)?;
            let uuid_of = |ordinal| {
                let (device, mut uuid) = (self.device(ordinal)?, [0; 16]);
                // Only the newer call tells a MIG slice from its GPU.
                let named = self.0.cuDeviceGetUuid_v2(&mut uuid, device);
                named.or_else(|_| self.0.cuDeviceGetUuid(&mut uuid, device)).map(|()| uuid)
            };
            (0..count).map(uuid_of).collect()
        }
    }

    fn device(self, ordinal: c_int) -> Result<c_int> {
        let mut device = 0;
        // SAFETY: the pointer is to a live local.
        unsafe { self.0.cuDeviceGet(&mut device, ordinal) }.map(|()| device)
    }
}

/// A device's primary context, which is the one that cuBLAS and cuDNN use. It lasts as long as the
/// process, and so do its events and modules.
pub struct Context {
    pub(super) cuda: &'static Functions,
    pub(super) arena: RefCell<Option<Arena>>,
    pub(super) device: c_int,
    raw: Handle,
    events: [Handle; 2],
}

/// Makes a context the current one of any thread.
pub(crate) struct Current {
    cuda: &'static Functions,
    raw: usize,
}

impl Current {
    pub(crate) fn set(&self) -> Result<()> {
        // SAFETY: the context is never released.
        unsafe { self.cuda.cuCtxSetCurrent(std::ptr::with_exposed_provenance_mut(self.raw)) }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Module(Handle);

/// A kernel of a loaded module.
#[derive(Clone, Copy)]
pub(super) struct Kernel(Handle);

/// Work that was recorded instead of run.
pub struct Recording {
    cuda: &'static Functions,
    executable: Owned<Functions>,
}

impl Recording {
    /// Queues all of it at once.
    pub fn replay(&self) -> Result<()> {
        // SAFETY: the executable graph is live.
        unsafe { self.cuda.cuGraphLaunch(self.executable.raw, STREAM) }
    }
}

impl Context {
    /// Also makes it the calling thread's context.
    pub fn open(driver: Driver, ordinal: c_int) -> Result<Self> {
        let (cuda, mut raw, mut events) = (driver.0, null_mut(), [null_mut(); 2]);
        // SAFETY: every pointer is to a live local, and `raw` is retained before it is used.
        unsafe {
            cuda.cuInit(0)?;
            let device = driver.device(ordinal)?;
            cuda.cuDevicePrimaryCtxRetain(&mut raw, device)?;
            cuda.cuCtxSetCurrent(raw)?;
            events.iter_mut().try_for_each(|event| cuda.cuEventCreate(event, 0))?;
            Ok(Self { cuda, arena: RefCell::default(), device, raw, events })
        }
    }

    pub(crate) fn current(&self) -> Current {
        Current { cuda: self.cuda, raw: self.raw.expose_provenance() }
    }

    pub(super) fn attribute(&self, attribute: c_int) -> Result<u64> {
        let mut value = 0;
        // SAFETY: the pointer is to a live local.
        unsafe { self.cuda.cuDeviceGetAttribute(&mut value, attribute, self.device) }
            .map(|()| value as u64)
    }

    /// Lets this context reach the memory of `peer` directly.
    pub fn reach(&self, peer: &Self) -> Result<()> {
        let mut linked = 0;
        self.current().set()?;
        // SAFETY: the pointer is to a live local, and neither context is ever released.
        unsafe {
            self.cuda.cuDeviceCanAccessPeer(&mut linked, self.device, peer.device)?;
            if linked == 0 {
                return Err(Error::Declined("the two GPUs have no direct link"));
            }
            match self.cuda.cuCtxEnablePeerAccess(peer.raw, 0) {
                Err(Error::Status { code: CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED, .. }) => Ok(()),
                enabled => enabled,
            }
        }
    }

    /// Waits for all queued work. Once this fails, the context is beyond use.
    pub fn finish(&self) -> Result<()> {
        // SAFETY: it takes no arguments.
        unsafe { self.cuda.cuCtxSynchronize() }
    }

    /// Waits as frameworks do, for the stream alone.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: it takes no pointers.
        unsafe { self.cuda.cuStreamSynchronize(STREAM) }
    }

    /// The seconds that the GPU spends on what `queue` gives it.
    pub fn time(&self, queue: impl FnOnce() -> Result<()>) -> Result<f64> {
        let ([start, end], mut milliseconds) = (self.events, 0.0);
        // SAFETY: the events are never destroyed.
        unsafe { self.cuda.cuEventRecord(start, STREAM) }?;
        queue()?;
        // SAFETY: likewise, and the pointer is to a live local.
        unsafe {
            self.cuda.cuEventRecord(end, STREAM)?;
            self.cuda.cuEventSynchronize(end)?;
            self.cuda.cuEventElapsedTime(&mut milliseconds, start, end)?;
        }
        Ok(f64::from(milliseconds) / 1e3)
    }

    /// Records what `queue` gives the GPU as a CUDA graph.
    pub fn record(&self, queue: impl FnOnce() -> Result<()>) -> Result<Recording> {
        let cuda = self.cuda;
        // SAFETY: it takes no pointers, and the capture is ended below whatever `queue` does.
        unsafe { cuda.cuStreamBeginCapture_v2(STREAM, CU_STREAM_CAPTURE_MODE_RELAXED) }?;
        let queued = queue();
        // SAFETY: each constructor goes with its destructor.
        unsafe {
            let graph = Owned::new(
                cuda,
                |raw| cuda.cuStreamEndCapture(STREAM, raw),
                Functions::cuGraphDestroy,
            )?;
            queued?;
            let instantiate = |raw| cuda.cuGraphInstantiateWithFlags(raw, graph.raw, 0);
            Ok(Recording {
                cuda,
                executable: Owned::new(cuda, instantiate, Functions::cuGraphExecDestroy)?,
            })
        }
    }

    /// Compiles PTX for this GPU.
    pub(super) fn load(&self, ptx: &CStr) -> Result<Module> {
        let mut module = null_mut();
        // SAFETY: the text ends in NUL, and the other pointer is to a live local.
        unsafe { self.cuda.cuModuleLoadData(&mut module, ptx.as_ptr().cast()) }
            .map(|()| Module(module))
    }

    pub(super) fn kernel(&self, module: Module, name: &CStr) -> Result<Kernel> {
        let mut kernel = null_mut();
        // SAFETY: as in `load`, and modules are never unloaded.
        unsafe { self.cuda.cuModuleGetFunction(&mut kernel, module.0, name.as_ptr()) }
            .map(|()| Kernel(kernel))
    }

    /// # Safety
    /// The kernel's one parameter must be laid out as `T`.
    pub(super) unsafe fn launch<T>(
        &self,
        kernel: Kernel,
        threads: u64,
        mut parameter: T,
    ) -> Result<()> {
        let block = threads.clamp(1, THREADS_PER_BLOCK);
        let (grid, block) = (threads.div_ceil(block).max(1) as u32, block as u32);
        let mut parameters = [(&raw mut parameter).cast()];
        // SAFETY: the driver copies the parameter before it returns.
        unsafe {
            self.cuda.cuLaunchKernel(
                kernel.0,
                grid,
                1,
                1,
                block,
                1,
                1,
                0,
                STREAM,
                parameters.as_mut_ptr(),
                null_mut(),
            )
        }
    }
}
