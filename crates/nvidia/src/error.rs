//! What can go wrong in a call into an NVIDIA library.

use gpuvitals_model::{
    knowledge::{self, Api},
    text::bytes,
};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error("the stack has no {0}")]
    Absent(&'static str),
    #[error("{library} does not load: {reason}")]
    Unloadable { library: &'static str, reason: String },
    #[error("the library has no function {0}")]
    NoSymbol(&'static str),
    #[error("{call} returned {code}{}", spelled(*api, *code))]
    Status { api: Api, call: &'static str, code: i32 },
    #[error("{call} returned {code}: {reason}")]
    Nccl { call: &'static str, code: i32, reason: String },
    /// The library has no way to do what was asked, and said so without a status.
    #[error("{0}")]
    Declined(&'static str),
    #[error("it does not fit: {} more are needed, and {} of GPU memory are free", bytes(*needed), bytes(*free))]
    NoRoom { needed: u64, free: u64 },
    /// The same work had just run without a graph.
    #[error("{}: {}", Self::IN_GRAPH, .0)]
    InGraph(Box<Error>),
}

impl Error {
    /// Starts the message of any fault that the same work did not have outside a graph.
    pub const IN_GRAPH: &str = "only in a recorded CUDA graph";
    /// Whether a library turned the request down, as opposed to failing at it. Our arguments are
    /// valid by construction, so "bad parameter" is how some versions spell "not supported".
    pub fn is_refusal(&self) -> bool {
        match *self {
            Self::Declined(_) => true,
            // Without a handle nothing works, whatever the status is called.
            Self::Status { call: "cublasCreate_v2" | "cudnnCreate", .. } => false,
            Self::Status { api: Api::Cublas, code: 7, .. }
            | Self::Status { api: Api::Cudnn8, code: 3, .. }
            | Self::Status { api: Api::Cudnn9, code: 2000..=2999, .. } => true,
            Self::Status { api, code, .. } => {
                knowledge::status(api, code).is_some_and(|status| status.unsupported)
            }
            _ => false,
        }
    }
}

fn spelled(api: Api, code: i32) -> String {
    knowledge::status(api, code).map_or_else(String::new, |status| format!(" ({})", status.name))
}
