//! The vocabulary that agent and collector share. Nothing here reads a clock, a file or a GPU.

pub mod case;
mod class;
pub mod device;
pub mod finding;
pub mod health;
pub mod history;
pub mod hostlist;
pub mod knowledge;
pub mod node;
mod open_failure;
pub mod readings;
mod record;
mod request;
mod revision;
pub mod rollout;
mod run;
mod suite;
mod suite_file;
pub mod text;
mod verdict;
mod version;

pub use case::{Case, CaseName};
pub use class::Class;
pub use open_failure::OpenFailure;
pub use record::{Body, CLOCK_TOLERANCE, EventKind, GpuEvent, Origin, Record, RecordId};
pub use request::{RunRequest, Tests};
pub use revision::{Revision, RevisionError};
pub use run::{
    Blame, CaseResult, Failure, Gpu, GpuCounters, Library, Measure, Outcome, Problem, Run, Scope,
    Status, SweepReport,
};
pub use suite::Suite;
pub use suite_file::{MOST_SUITE_CASES, SuiteEntry, SuiteError, SuiteFile};
pub use verdict::Verdict;
pub use version::{Versions, compare_versions, component, version_matches};

/// Declares an enum that is spelled the same, in kebab case, in JSON, on the command line and on
/// the screen. The calling crate needs `serde` and `strum`.
#[macro_export]
macro_rules! words {
    ($(#[$meta:meta])* $vis:vis enum $name:ident { $($variants:tt)* }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize)]
        #[derive(strum::Display, strum::EnumString, strum::IntoStaticStr, strum::VariantArray)]
        #[serde(rename_all = "kebab-case")]
        #[strum(serialize_all = "kebab-case", ascii_case_insensitive)]
        $(#[$meta])*
        $vis enum $name { $($variants)* }
    };
}
