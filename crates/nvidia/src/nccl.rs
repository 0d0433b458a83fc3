//! NCCL: one rank's end of a group. Every call queues work that ends only when all ranks have made it.

use std::{
    ffi::{CStr, OsString, c_char, c_int},
    ptr::null_mut,
};

use gpuvitals_model::{case::DataType, knowledge::Api};

use super::{
    Context, Error, Result, Span,
    cuda::STREAM,
    sys::{self, Handle, nccl::*},
};

#[derive(Clone, Copy)]
pub struct NcclLibrary {
    nccl: &'static Functions,
    library: &'static libloading::Library,
}

/// It lasts as long as the process: destroying one waits for the other ranks, which may be dead.
pub struct Communicator {
    library: NcclLibrary,
    raw: Handle,
    pub rank: u64,
    pub ranks: u64,
}

impl NcclLibrary {
    pub fn load(candidates: &[OsString]) -> Result<Self> {
        let library = sys::open("NCCL", candidates)?;
        Ok(Self { nccl: Functions::bind(library, Api::Nccl), library })
    }

    /// What the ranks of a new group find each other by. This process must be one of them.
    pub fn new_group(self) -> Result<Vec<u8>> {
        let mut id = UniqueId { internal: [0; _] };
        // SAFETY: the pointer is to a live local.
        self.explain(unsafe { self.nccl.ncclGetUniqueId(&mut id) })?;
        Ok(id.internal.map(|byte| byte as u8).into())
    }

    /// Returns when all ranks have joined.
    pub fn join(self, context: &Context, id: &[u8], rank: u64, ranks: u64) -> Result<Communicator> {
        context.current().set()?;
        let (id, mut raw) =
            (UniqueId { internal: std::array::from_fn(|at| id[at] as c_char) }, null_mut());
        // SAFETY: the pointer is to a live local.
        self.explain(unsafe {
            self.nccl.ncclCommInitRank(&mut raw, ranks as c_int, id, rank as c_int)
        })?;
        Ok(Communicator { library: self, raw, rank, ranks })
    }

    /// NCCL's few statuses say little. The cause is in its last warning, which it keeps from 2.13 on.
    fn explain(self, status: Result<()>) -> Result<()> {
        let Err(Error::Status { call, code, .. }) = status else { return status };
        // SAFETY: these are the functions' signatures, and each returns a static C string.
        let texts = unsafe {
            let name =
                self.library.get::<GetErrorString>(b"ncclGetErrorString").map(|get| get(code));
            let last =
                self.library.get::<GetLastError>(b"ncclGetLastError").map(|get| get(null_mut()));
            [name, last].map(|text| Some(CStr::from_ptr(text.ok()?).to_string_lossy()))
        };
        let reason =
            Vec::from_iter(texts.into_iter().flatten().filter(|it| !it.is_empty())).join(". ");
        Err(Error::Nccl { call, code, reason })
    }
}

impl Communicator {
    pub fn all_reduce(&self, from: Span, to: Span) -> Result<()> {
        let count = from.count.min(to.count) as usize;
        // SAFETY: here and below, NCCL reaches GPU memory alone, and the communicator is live.
        self.library.explain(unsafe {
            self.library.nccl.ncclAllReduce(
                from.address,
                to.address,
                count,
                code(to)?,
                ncclSum,
                self.raw,
                STREAM,
            )
        })
    }

    pub fn reduce_scatter(&self, from: Span, to: Span) -> Result<()> {
        let count = to.count as usize;
        // SAFETY: as above.
        self.library.explain(unsafe {
            self.library.nccl.ncclReduceScatter(
                from.address,
                to.address,
                count,
                code(to)?,
                ncclSum,
                self.raw,
                STREAM,
            )
        })
    }

    pub fn all_gather(&self, from: Span, to: Span) -> Result<()> {
        let count = from.count as usize;
        // SAFETY: as above.
        self.library.explain(unsafe {
            self.library.nccl.ncclAllGather(
                from.address,
                to.address,
                count,
                code(to)?,
                self.raw,
                STREAM,
            )
        })
    }

    /// Sends to some ranks and receives from some, all at once.
    pub fn exchange(&self, sends: &[(u64, Span)], receives: &[(u64, Span)]) -> Result<()> {
        let nccl = self.library.nccl;
        // SAFETY: as above.
        let grouped = || unsafe {
            nccl.ncclGroupStart()?;
            for &(peer, it) in sends {
                nccl.ncclSend(
                    it.address,
                    it.count as usize,
                    code(it)?,
                    peer as c_int,
                    self.raw,
                    STREAM,
                )?;
            }
            for &(peer, it) in receives {
                nccl.ncclRecv(
                    it.address,
                    it.count as usize,
                    code(it)?,
                    peer as c_int,
                    self.raw,
                    STREAM,
                )?;
            }
            nccl.ncclGroupEnd()
        };
        self.library.explain(grouped())
    }
}

fn code(span: Span) -> Result<c_int> {
    match span.data {
        DataType::F64 => Ok(ncclFloat64),
        DataType::F32 => Ok(ncclFloat32),
        DataType::F16 => Ok(ncclFloat16),
        DataType::Bf16 => Ok(ncclBfloat16),
        _ => Err(Error::Declined("NCCL is not tested with this type")),
    }
}
