//! NVIDIA's libraries, loaded at run time and only ever in child processes.
//!
//! `sys` holds the raw function tables. The rest wraps them in types that own what they create.

#![allow(unsafe_code)]

mod arena;
mod cublas;
mod cuda;
mod cudnn;
mod error;
mod ipc;
mod kernels;
mod memory;
mod nccl;
pub mod nvml;
mod operation;
mod owned;
mod pool;
mod sys;

use std::ffi::OsString;

pub use cublas::{Cublas, CublasLibrary, GemmTensors};
pub use cuda::{Context, Driver};
pub use cudnn::{Cudnn, CudnnLibrary, Execution, Graph, Network, Signals, Wanted};
pub use error::{Error, Result};
pub use kernels::{
    Activation, Contraction, Expected, Finish, Hardware, Kernels, LANES, Matrix, Pattern, Sequence,
    Side, Softmax, SoftmaxStage, Step, Sums, Tally, Tiling, Unit, Window, hash,
};
pub use memory::{Buffer, Span};
pub use nccl::{Communicator, NcclLibrary};
pub use operation::{Engine, Operation};

/// Loads a library that we never call, so that it is in place as it would be in a job.
pub fn preload(candidates: &[OsString]) {
    // If it matters that this failed, the library that needs it will say so.
    let _ = sys::open("a library", candidates);
}
