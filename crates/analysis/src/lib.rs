//! Which change caused which regression. It has no clock and no I/O.
//!
//! One node's records fold into its [`NodeSummary`], which gives its [`Profile`]. The [`Analyzer`]
//! holds all profiles in a `history`, and judges a `rollout` again only when its evidence has
//! changed. `local` places the trouble that no upgrade explains, `report` makes findings of it all,
//! and the [`Analysis`] answers for the `gate`. docs/concepts/findings.md explains the method.

mod analysis;
mod analyzer;
mod clock;
mod evalue;
#[cfg(test)]
mod fixtures;
mod gate;
mod history;
mod levels;
mod local;
mod peers;
mod presence;
mod report;
mod reruns;
mod rollout;
mod roster;
mod signal;
mod stats;
mod summary;
#[cfg(test)]
mod tests;
mod version;

pub use analysis::Analysis;
pub use analyzer::{Analyzer, Overlay};
pub use levels::{Comparison, Subject};
pub use presence::Contact;
pub use reruns::{Rerun, RerunReason};
pub use summary::{Dimension, Footprint, Late, NodeSummary, Pins, Profile, SummaryFormat4};
