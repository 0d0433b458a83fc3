//! Turns what cuBLASLt and cuDNN log of a job's calls into a suite, in bounded memory.
//!
//! A `Log` splits bytes into calls, which `cublaslt` and `cudnn` express as cases. The `Tally` counts
//! and thins them, and `suite` chooses which to time. A `LogFolder` follows a running job's logs.

mod call;
mod cublaslt;
mod cudnn;
mod folder;
mod log;
mod signals;
mod suite;
mod tally;
#[cfg(test)]
mod tests;

pub use folder::LogFolder;
pub use signals::Relay;
pub use suite::Recording;
pub use tally::Tally;
