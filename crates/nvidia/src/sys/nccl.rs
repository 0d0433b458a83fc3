//! `nccl.h`.

use std::ffi::{c_char, c_int};

use gpuvitals_model::knowledge::Api;

use super::{Address, Error, Handle, Result};

pub(crate) const ncclSum: c_int = 0;
pub(crate) const ncclFloat16: c_int = 6;
pub(crate) const ncclFloat32: c_int = 7;
pub(crate) const ncclFloat64: c_int = 8;
pub(crate) const ncclBfloat16: c_int = 9;

/// `ncclUniqueId`
#[repr(C)]
pub(crate) struct UniqueId {
    pub(crate) internal: [c_char; 128],
}

pub(crate) type GetErrorString = unsafe extern "C" fn(code: c_int) -> *const c_char;
pub(crate) type GetLastError = unsafe extern "C" fn(communicator: Handle) -> *const c_char;

functions!(Functions {
    fn ncclGetUniqueId(id: *mut UniqueId);
    fn ncclCommInitRank(communicator: *mut Handle, ranks: c_int, id: UniqueId, rank: c_int);
    fn ncclGroupStart();
    fn ncclGroupEnd();
    fn ncclAllReduce(from: Address, to: Address, count: usize, data: c_int, op: c_int, communicator: Handle, stream: Handle);
    fn ncclReduceScatter(from: Address, to: Address, count: usize, data: c_int, op: c_int, communicator: Handle, stream: Handle);
    fn ncclAllGather(from: Address, to: Address, count: usize, data: c_int, communicator: Handle, stream: Handle);
    fn ncclSend(from: Address, count: usize, data: c_int, peer: c_int, communicator: Handle, stream: Handle);
    fn ncclRecv(to: Address, count: usize, data: c_int, peer: c_int, communicator: Handle, stream: Handle);
});
