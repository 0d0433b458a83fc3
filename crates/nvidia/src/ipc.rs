//! GPU memory that two processes share.

use std::ffi::c_char;

use gpuvitals_model::case::DataType;

use super::{Buffer, Context, Result, Span, sys::cuda::*};

/// Another process's memory, mapped into this one.
pub struct Shared<'a> {
    context: &'a Context,
    pub span: Span,
}

impl Context {
    /// The bytes by which another process can open a buffer from [`Context::allocate_apart`].
    pub fn share(&self, buffer: &Buffer) -> Result<Vec<u8>> {
        let mut handle = IpcHandle { reserved: [0; _] };
        // SAFETY: the pointer is to a live local.
        unsafe { self.cuda.cuIpcGetMemHandle(&mut handle, buffer.span.address) }?;
        Ok(handle.reserved.map(|byte| byte as u8).into())
    }

    /// It holds `count` 64-bit words.
    pub fn open_shared(&self, handle: &[u8], count: u64) -> Result<Shared<'_>> {
        let handle = IpcHandle { reserved: std::array::from_fn(|at| handle[at] as c_char) };
        let mut address = 0;
        // SAFETY: the pointer is to a live local.
        unsafe {
            self.cuda.cuIpcOpenMemHandle_v2(
                &mut address,
                handle,
                CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS,
            )
        }?;
        Ok(Shared { context: self, span: Span { address, data: DataType::F64, count } })
    }
}

impl Drop for Shared<'_> {
    fn drop(&mut self) {
        // SAFETY: the address came from `cuIpcOpenMemHandle` and is closed once.
        let _ = unsafe { self.context.cuda.cuIpcCloseMemHandle(self.span.address) };
    }
}
