//! The columns, and the ways to spell their names.

use std::fmt;

use gpuvitals_model::component;

pub(super) const VERSION_PREFIX: &str = "version.";
pub(super) const MOST_COLUMNS: usize = 4096;

/// Those after `Xid` carry the rest of what agents report. Their names keep clear of the ones that
/// a benchmark's own table is likely to use for something else.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    strum::EnumString,
    strum::IntoStaticStr,
    strum::EnumCount,
    strum::VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Column {
    Time,
    Node,
    Rack,
    Stack,
    Gpu,
    GpuModel,
    Case,
    Status,
    Class,
    Seconds,
    Throughput,
    MemoryBytes,
    TemperatureC,
    Digest,
    Xid,
    Sxid,
    XidCount,
    Message,
    GpuShared,
    WorkspaceBytes,
    PeakBytes,
    FirstResultSeconds,
    Engine,
    TestRevision,
    PartialRun,
    RecordOrigin,
    RecordId,
    FailureDetails,
    SweepReport,
    RunDetails,
    HealthReport,
}

impl Column {
    pub(super) fn name(self) -> &'static str {
        self.into()
    }
}

/// What a column of a file holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Fixed(Column),
    Version(String),
}

impl Role {
    pub(super) fn of(name: &str) -> Option<Self> {
        component_of(name).map(Self::Version).or_else(|| words(name).parse().ok().map(Self::Fixed))
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fixed(column) => f.write_str(column.name()),
            Self::Version(component) => write!(f, "{VERSION_PREFIX}{component}"),
        }
    }
}

/// `GPU Model`, `gpuModel` and `Temperature (°C)` as `gpu_model` and `temperature_c`.
pub(super) fn words(name: &str) -> String {
    let mut spaced = String::new();
    for c in name.chars() {
        if c.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(c);
    }
    let words = spaced.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
    words.collect::<Vec<_>>().join("_").to_lowercase()
}

fn component_of(name: &str) -> Option<String> {
    let (first, rest) = name.split_once(['.', ' ', '_'])?;
    let rest = rest.trim_start_matches(['.', ' ']).to_lowercase();
    if !first.eq_ignore_ascii_case("version") || rest.is_empty() {
        return None;
    }
    Some(match rest.strip_prefix(component::ENV_PREFIX) {
        Some(variable) => format!("{}{}", component::ENV_PREFIX, variable.to_uppercase()),
        None => rest,
    })
}
