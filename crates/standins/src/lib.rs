//! Stand-ins for NVIDIA's libraries, for tests only.
//!
//! This crate is built twice over. As a shared library, the real loader opens it under NVIDIA's
//! sonames. As an ordinary crate, it gives tests the [`Rig`] that sets that up and scripts it.

#![allow(unsafe_code)]

mod call;
mod cublas;
mod cuda;
mod cudnn;
mod device;
mod error;
mod fault;
mod nccl;
mod nvml;
mod own_file;
mod rig;
pub mod script;
mod tensor;
mod tree;
mod work;

pub use fault::{Effect, Fault};
pub use rig::{Library, Rig};
pub use tree::Tree;
