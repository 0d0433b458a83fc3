//! Cases. A case's name is its full description, so whatever is reported can be run again.
//!
//! Parsing takes keys in any order and refuses shapes that cannot exist. Printing gives the
//! canonical form: keys in a fixed order, defaults left out.

mod attention;
mod burn;
mod conv;
mod copy;
mod data_type;
mod driver;
mod engine;
mod framework;
mod gemm;
mod hardware;
mod keys;
mod leak;
mod nccl;
mod rnn;
mod spec;
mod startup;
mod sweep;
#[cfg(test)]
mod tests;

use std::{fmt, ops::Deref, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};

pub use attention::{Attention, AttentionPass, HeadLayout, Mask, Scores};
pub use burn::{Burn, Load};
pub use conv::{Axis, Conv, ConvPass, Layout};
pub use copy::{Route, Transfer};
pub use data_type::{DataType, Values};
pub use driver::DriverPath;
pub use engine::EngineChoice;
pub use framework::{AttentionUse, Jax, Torch, Workload};
pub use gemm::{Api, Epilogue, Gemm, Scale, Stored, Trans};
pub use hardware::Hardware;
use keys::{Fields, Keys};
pub use leak::Leak;
pub use nccl::{Collective, CollectiveOp, MOST_RANKS};
pub use rnn::{Cell, Rnn, RnnPass};
use spec::Kind;
pub use spec::{Coverage, Family, Gpus, Library, Pace, Spec, Subject};
pub use startup::Stage;
pub use sweep::Sweep;

/// Declares [`Case`], and passes each question about a case on to its [`Kind`].
macro_rules! kinds {
    ($($variant:ident($kind:ty),)*) => {
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(into = "String", try_from = "String")]
        pub enum Case {
            $($variant($kind),)*
        }

        /// The name and the revision of each kind.
        pub const KINDS: &[(&str, u32)] = &[$((<$kind>::NAME, <$kind>::REVISION),)*];

        impl Case {
            pub fn kind(&self) -> &'static str {
                match self { $(Self::$variant(_) => <$kind>::NAME,)* }
            }

            pub fn spec(&self) -> Spec {
                match self { $(Self::$variant(case) => case.spec(),)* }
            }

            pub(crate) fn fields(&self) -> Fields {
                let mut fields = Fields::default();
                fields.derived("kind", self.kind());
                match self { $(Self::$variant(case) => case.write(&mut fields),)* }
                fields
            }

            fn reader(kind: &str) -> Option<fn(&mut Keys<'_>) -> Result<Self, String>> {
                $(if kind.eq_ignore_ascii_case(<$kind>::NAME) {
                    return Some(|keys| <$kind>::read(keys).map(Self::$variant));
                })*
                None
            }
        }
    };
}

kinds! {
    Gemm(Gemm),
    Conv(Conv),
    Rnn(Rnn),
    Attention(Attention),
    Sweep(Sweep),
    Startup(Stage),
    Leak(Leak),
    Copy(Transfer),
    Driver(DriverPath),
    Nccl(Collective),
    Torch(Torch),
    Jax(Jax),
    Hardware(Hardware),
    Burn(Burn),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("case {text:?}: {reason}")]
pub struct CaseError {
    text: String,
    reason: String,
}

impl Case {
    pub fn name(&self) -> CaseName {
        CaseName(self.to_string().into())
    }

    /// Whether a job that started meanwhile would find no memory.
    pub fn takes_all_memory(&self) -> bool {
        *self == Self::Hardware(Hardware::Memory)
    }

    fn parse(text: &str) -> Result<Self, String> {
        let kinds = || Vec::from_iter(KINDS.iter().map(|(name, _)| format!("{name}:"))).join(", ");
        let (kind, rest) = text.split_once(':').ok_or_else(|| {
            format!("it must start with {} as in gemm:m=64,n=64,k=64,type=f32", kinds())
        })?;
        let read = Self::reader(kind.trim())
            .ok_or_else(|| format!("unknown kind {kind:?}; use {}", kinds()))?;
        let mut keys = Keys::split(rest)?;
        let case = read(&mut keys)?;
        keys.finish().map(|()| case)
    }
}

impl FromStr for Case {
    type Err = CaseError;

    fn from_str(text: &str) -> Result<Self, CaseError> {
        Self::parse(text).map_err(|reason| CaseError { text: text.to_owned(), reason })
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.kind(), self.fields())
    }
}

impl From<Case> for String {
    fn from(case: Case) -> Self {
        case.to_string()
    }
}

impl TryFrom<String> for Case {
    type Error = CaseError;

    fn try_from(text: String) -> Result<Self, CaseError> {
        text.parse()
    }
}

/// The name under which results are kept: a canonical case, or any name from imported history.
/// Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CaseName(Arc<str>);

impl CaseName {
    /// Makes a name that parses canonical, and keeps any other as it is.
    pub fn new(text: &str) -> Self {
        Case::parse(text).map_or_else(|_| Self::verbatim(text), |case| case.name())
    }

    /// For a name that has been through [`CaseName::new`] before.
    pub fn verbatim(text: &str) -> Self {
        Self(text.into())
    }

    /// For the estimate of a job's time in the libraries. The digest is of what it sums.
    pub fn of_job(job: &str, digest: u32) -> Self {
        Self::verbatim(&format!("job:{job}@{digest:08x}"))
    }

    /// The job whose time it estimates, if it does.
    pub fn job(&self) -> Option<&str> {
        let (job, digest) = self.strip_prefix("job:")?.rsplit_once('@')?;
        (digest.len() == 8 && u32::from_str_radix(digest, 16).is_ok()).then_some(job)
    }

    /// Whether it is the long, hot load of a burn-in. This is asked of every result, so it parses nothing.
    pub fn is_burn(&self) -> bool {
        self.starts_with("burn:")
    }

    /// What goes unchecked in a change of driver, unless some case [`Self::is_a_driver_path`].
    pub const DRIVER_PATHS: &str =
        "The speed of launching, waiting and allocating, since no `driver` case was timed.";

    pub fn is_a_driver_path(&self) -> bool {
        self.starts_with("driver:")
    }

    /// Whether a burn-in that skipped it has proved nothing of that GPU.
    pub(crate) fn is_vital_to_burn_in(&self) -> bool {
        self.is_burn() || self.starts_with("hardware:")
    }

    /// Whether it is the same burn, for at least as long.
    pub(crate) fn outlasts(&self, other: &Self) -> bool {
        let burn = |name: &Self| match name.is_burn().then(|| name.case())?? {
            Case::Burn(Burn { data, load, seconds }) => Some(((data, load), seconds)),
            _ => None,
        };
        burn(other).zip(burn(self)).is_some_and(|(other, own)| own.0 == other.0 && own.1 >= other.1)
    }

    /// The built-in case of this name, if it is one.
    pub fn case(&self) -> Option<Case> {
        Case::parse(&self.0).ok()
    }

    /// An imported case or a site's is taken to be work on the GPU.
    pub fn pace(&self) -> Pace {
        self.case().map_or(Pace::Gpu, |case| case.spec().pace)
    }

    /// Whether a pass is evidence on this component. A site's cases are if their test is named after
    /// it. None for an imported case, which may run anything.
    pub fn exercises(&self, component: &str) -> Option<bool> {
        if let Some(own) = self.strip_prefix("site:") {
            return Some(own.split_once('/').is_some_and(|(test, _)| test == component));
        } else if self.job().is_some() {
            return Some(false);
        }
        let Spec { library, coverage, .. } = self.case()?.spec();
        let runs_it = library.is_some_and(|library| library.components().contains(&component));
        Some(runs_it && coverage != Coverage::Incidental)
    }
}

impl Deref for CaseName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for CaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
