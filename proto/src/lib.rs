//! The wire contract, gpuvitals.v1, and its conversions. Messages become model types through
//! `TryFrom`, which checks them, and never panics whatever they hold.

#[macro_use]
mod mirror;

mod codec;
mod field;
mod finding;
pub mod limits;
mod node;
mod record;
mod stream;

pub use field::{Invalid, required, word};

/// The generated messages, clients and servers.
#[allow(clippy::large_enum_variant)]
pub mod v1 {
    tonic::include_proto!("gpuvitals.v1");
}

/// The encoded `FileDescriptorSet` of the package, for gRPC reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
