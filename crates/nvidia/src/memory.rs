//! GPU memory, and host memory that the GPU can reach.

use std::{ptr::null_mut, rc::Rc, slice};

use gpuvitals_model::case::DataType;

use super::{
    Context, Error, Result,
    arena::{Arena, Block},
    cuda::STREAM,
    sys::{Address, cuda::CUDA_ERROR_OUT_OF_MEMORY},
};

/// What PyTorch's allocator guarantees, so the libraries choose the same kernels.
const ALIGNMENT: u64 = 512;

/// A run of elements in GPU memory. It does not keep that memory alive: using it after its
/// [`Buffer`] is gone fails on the GPU, and cannot touch the host's memory.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub(super) address: Address,
    pub data: DataType,
    pub count: u64,
}

impl Span {
    pub fn bytes(self) -> u64 {
        self.count * self.data.bytes()
    }

    pub fn slice(self, first: u64, count: u64) -> Self {
        debug_assert!(first + count <= self.count);
        Self { address: self.address + first * self.data.bytes(), count, ..self }
    }

    /// The `index`th of its consecutive parts of `count` elements.
    pub fn part(self, index: u64, count: u64) -> Self {
        self.slice(index * count, count)
    }
}

pub struct Buffer {
    pub span: Span,
    _block: Rc<Block>,
}

impl Context {
    pub fn free_bytes(&self) -> Result<u64> {
        self.free_and_total_bytes().map(|(free, _)| free)
    }

    pub fn free_and_total_bytes(&self) -> Result<(u64, u64)> {
        let (mut free, mut total) = (0, 0);
        // SAFETY: both pointers are to live locals.
        unsafe { self.cuda.cuMemGetInfo_v2(&mut free, &mut total) }
            .map(|()| (free as u64, total as u64))
    }

    pub fn allocate(&self, data: DataType, count: u64) -> Result<Buffer> {
        let bytes = (count * data.bytes()).max(1).next_multiple_of(ALIGNMENT);
        let cut = self.arena.borrow_mut().as_mut().and_then(|arena| arena.take(bytes));
        let (address, block) = match cut {
            Some(cut) => cut,
            None => self.block(bytes).map(|block| (block.address, block))?,
        };
        Ok(Buffer { span: Span { address, data, count }, _block: block })
    }

    pub(crate) fn allocate_bytes(&self, bytes: u64) -> Result<Buffer> {
        self.allocate(DataType::I8, bytes)
    }

    /// Straight from the driver, never from the arena.
    pub fn allocate_apart(&self, bytes: u64) -> Result<Buffer> {
        let block = self.block(bytes)?;
        Ok(Buffer {
            span: Span { address: block.address, data: DataType::I8, count: bytes },
            _block: block,
        })
    }

    /// Serves allocations from one block while they fit it, because the driver's allocator costs
    /// more than a small case does. Where there is no room for the block, nothing changes.
    pub fn open_arena(&self, bytes: u64) {
        let mut arena = self.arena.borrow_mut();
        if arena.is_none() {
            *arena = self.block(bytes).ok().map(|block| Arena::new(block, bytes));
        }
    }

    pub fn close_arena(&self) {
        self.arena.take();
    }

    fn block(&self, bytes: u64) -> Result<Rc<Block>> {
        let mut address = 0;
        // SAFETY: the pointer is to a live local.
        match unsafe { self.cuda.cuMemAlloc_v2(&mut address, bytes as usize) } {
            Ok(()) => Ok(Rc::new(Block { cuda: self.cuda, address })),
            Err(Error::Status { code: CUDA_ERROR_OUT_OF_MEMORY, .. }) => {
                Err(Error::NoRoom { needed: bytes, free: self.free_bytes()? })
            }
            Err(error) => Err(error),
        }
    }

    pub fn set_bytes(&self, span: Span, byte: u8) -> Result<()> {
        // SAFETY: it writes GPU memory alone.
        unsafe { self.cuda.cuMemsetD8Async(span.address, byte, span.bytes() as usize, STREAM) }
    }

    /// Waits for queued work first.
    pub fn download(&self, span: Span) -> Result<Vec<u8>> {
        let mut bytes = vec![0; span.bytes() as usize];
        // SAFETY: the vector has room for all that is copied.
        unsafe { self.cuda.cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), span.address, bytes.len()) }?;
        Ok(bytes)
    }

    pub fn upload(&self, bytes: &[u8]) -> Result<Buffer> {
        let buffer = self.allocate_bytes(bytes.len() as u64)?;
        self.write(bytes, buffer.span).map(|()| buffer)
    }

    pub fn write(&self, bytes: &[u8], to: Span) -> Result<()> {
        // SAFETY: the slice holds all that is copied.
        unsafe { self.cuda.cuMemcpyHtoD_v2(to.address, bytes.as_ptr().cast(), bytes.len()) }
    }

    /// Queues a copy. Either side may be [`Pinned`] memory or belong to a peer.
    pub fn copy(&self, from: Span, to: Span) -> Result<()> {
        let bytes = from.bytes().min(to.bytes()) as usize;
        // SAFETY: it stays within both spans, and the driver refuses host memory that is no longer pinned.
        unsafe { self.cuda.cuMemcpyAsync(to.address, from.address, bytes, STREAM) }
    }

    /// `count` 64-bit words of page-locked host memory.
    pub fn pin(&self, count: u64) -> Result<Pinned<'_>> {
        let mut words = null_mut();
        // SAFETY: the pointer is to a live local.
        match unsafe { self.cuda.cuMemHostAlloc(&mut words, count as usize * 8, 0) } {
            Err(Error::Status { code: CUDA_ERROR_OUT_OF_MEMORY, .. }) => {
                Err(Error::Declined("the host cannot lock that much memory"))
            }
            pinned => pinned.map(|()| Pinned { context: self, words: words.cast(), count }),
        }
    }
}

pub struct Pinned<'a> {
    context: &'a Context,
    words: *mut u64,
    count: u64,
}

impl Pinned<'_> {
    pub fn span(&self) -> Span {
        Span { address: self.words as Address, data: DataType::F64, count: self.count }
    }

    /// Lends the words to `work` once the GPU has done with them.
    pub fn with_words<T>(&mut self, work: impl FnOnce(&mut [u64]) -> T) -> Result<T> {
        self.context.finish()?;
        // SAFETY: the memory is ours, the driver has mapped its pages, and no copy is in flight.
        Ok(work(unsafe { slice::from_raw_parts_mut(self.words, self.count as usize) }))
    }
}

impl Drop for Pinned<'_> {
    fn drop(&mut self) {
        // SAFETY: the pointer came from `cuMemHostAlloc` and is freed once.
        let _ = unsafe { self.context.cuda.cuMemFreeHost(self.words.cast()) };
    }
}
