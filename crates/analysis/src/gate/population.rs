//! How many nodes run each version.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{
    history::Member,
    version::{Name, Version, VersionSet},
};

/// Most nodes have the same GPUs and versions as many others, so they are counted in groups.
#[derive(Debug)]
pub(crate) struct Population(Vec<(Vec<(Name, VersionSet)>, usize)>);

impl Population {
    pub(crate) fn of<'m>(members: impl Iterator<Item = &'m Member>) -> Self {
        let mut groups: FxHashMap<Vec<_>, usize> = FxHashMap::default();
        for member in members {
            let units = member
                .stays()
                .filter(|stay| stay.unit.has_gpus() || stay.runs > 0)
                .map(|stay| stay.unit);
            *groups
                .entry(units.map(|it| (&it.cohort.model, &it.latest().versions)).collect())
                .or_default() += 1;
        }
        let own = |units: Vec<(&Name, &VersionSet)>| {
            units.into_iter().map(|(model, set)| (model.clone(), set.clone())).collect()
        };
        Self(groups.into_iter().map(|(units, nodes)| (own(units), nodes)).collect())
    }

    /// Those that run any of these versions.
    pub(crate) fn running(&self, versions: &[Version]) -> usize {
        let runs = |set: &VersionSet| versions.iter().any(|version| set.holds(version));
        self.0
            .iter()
            .filter(|(units, _)| units.iter().any(|(_, set)| runs(set)))
            .map(|(_, nodes)| nodes)
            .sum()
    }

    pub(crate) fn by_model(&self, counts: impl Fn(&VersionSet) -> bool) -> BTreeMap<&Name, usize> {
        let mut models = BTreeMap::new();
        for (units, nodes) in &self.0 {
            let own = std::collections::BTreeSet::from_iter(
                units.iter().filter(|(_, set)| counts(set)).map(|it| &it.0),
            );
            own.into_iter().for_each(|model| *models.entry(model).or_default() += nodes);
        }
        models
    }
}
