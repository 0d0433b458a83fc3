//! Self-tests: runs cases on every GPU with every stack, and says whose fault each failure is.
//!
//! Only `worker` processes load NVIDIA's libraries. A `supervisor` runs the workers of one GPU. In a
//! worker, a module of `kinds` runs the case and an `oracle` checks what the library computed.

mod blame;
mod classify;
pub mod compare;
mod control;
mod deadline;
mod frameworks;
mod gpu_lock;
mod group;
mod handles;
mod job_time;
mod kinds;
mod oracle;
mod plan;
mod protocol;
mod remote;
mod runner;
mod selection;
mod session;
mod site;
mod stragglers;
mod supervisor;
mod target;
mod timing;
mod worker;

pub use control::Control;
pub use deadline::Deadlines;
pub use plan::Plan;
pub use remote::{Sidecar, SidecarError, SidecarServer, serve_image};
pub use selection::{UnknownGpu, is_named, select};
pub use session::run;
pub use site::SiteTest;
pub use target::{Target, untested};
pub use worker::serve;
