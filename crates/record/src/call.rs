//! One logged call, as a case.

use std::{collections::HashMap, sync::LazyLock};

use gpuvitals_model::Case;

#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) case: Case,
    /// The id of the engine or algorithm that ran it. Empty if the log does not say.
    pub(crate) engine: String,
    /// What the call had and the case lacks.
    pub(crate) omitted: Vec<&'static str>,
}

/// The error names a kind of call that no case expresses.
pub(crate) type Expressed = Result<Call, String>;

impl Call {
    /// Going through the name leaves the rules on what can exist in one place.
    pub(crate) fn named(name: &str, engine: String, omitted: &[(bool, &'static str)]) -> Expressed {
        let kind = name.split(':').next().unwrap_or_default();
        let case = name.parse().map_err(|_| format!("{kind} of an unusual shape or type"))?;
        let omitted =
            omitted.iter().filter_map(|&(is_there, what)| is_there.then_some(what)).collect();
        Ok(Self { case, engine, omitted })
    }
}

/// The number of a setting's value, such as `MATMUL_TILE_128x64`.
pub(crate) fn number_of(name: &str) -> Option<usize> {
    static NUMBERS: LazyLock<HashMap<String, usize>> = LazyLock::new(|| {
        let lists: HashMap<String, String> =
            toml::from_str(include_str!("../tables/settings.toml"))
                .expect("tests parse settings.toml");
        let numbered = lists.iter().flat_map(|(prefix, names)| {
            names
                .split_whitespace()
                .enumerate()
                .map(move |(at, name)| (format!("{prefix}_{name}"), at))
        });
        numbered.collect()
    });
    NUMBERS.get(name).copied()
}
