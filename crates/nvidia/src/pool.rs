//! The driver's stream-ordered allocator.

use std::ptr::null_mut;

use gpuvitals_model::case::DataType;

use super::{
    Context, Result, Span,
    cuda::STREAM,
    sys::{Handle, cuda::*},
};

/// The GPU's default pool. While this lives it keeps what is freed, as frameworks have it do.
pub struct Pool<'a> {
    context: &'a Context,
    raw: Handle,
}

impl Context {
    pub fn pool(&self) -> Result<Pool<'_>> {
        let (mut raw, mut keep) = (null_mut(), u64::MAX);
        // SAFETY: both pointers are to live locals, and the attribute is 64 bits wide.
        unsafe {
            self.cuda.cuDeviceGetDefaultMemPool(&mut raw, self.device)?;
            self.cuda.cuMemPoolSetAttribute(
                raw,
                CU_MEMPOOL_ATTR_RELEASE_THRESHOLD,
                (&raw mut keep).cast(),
            )?;
        }
        Ok(Pool { context: self, raw })
    }
}

impl Pool<'_> {
    /// `count` 64-bit words.
    pub fn allocate(&self, count: u64) -> Result<Span> {
        let mut address = 0;
        // SAFETY: the pointer is to a live local.
        unsafe { self.context.cuda.cuMemAllocAsync(&mut address, count as usize * 8, STREAM) }?;
        Ok(Span { address, data: DataType::F64, count })
    }

    pub fn free(&self, span: Span) -> Result<()> {
        // SAFETY: it concerns GPU memory alone, and the driver refuses an address that is not the pool's.
        unsafe { self.context.cuda.cuMemFreeAsync(span.address, STREAM) }
    }

    /// What it has taken from the GPU, in use or not.
    pub fn held_bytes(&self) -> Result<u64> {
        let mut bytes = 0u64;
        let value = (&raw mut bytes).cast();
        // SAFETY: the pointer is to a live local, and the attribute is 64 bits wide.
        unsafe {
            self.context.cuda.cuMemPoolGetAttribute(
                self.raw,
                CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT,
                value,
            )
        }?;
        Ok(bytes)
    }
}

impl Drop for Pool<'_> {
    fn drop(&mut self) {
        // SAFETY: the default pool is never destroyed.
        let _ = self
            .context
            .finish()
            .and_then(|()| unsafe { self.context.cuda.cuMemPoolTrimTo(self.raw, 0) });
    }
}
