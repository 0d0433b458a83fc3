//! Decides which versions a run was made on, and whether that is a change. A component that a run
//! does not mention keeps the version that it last had.

use std::collections::BTreeMap;

use gpuvitals_model::{Class, Origin, Outcome, Run, Versions, compare_versions, component};
use serde::{Deserialize, Serialize};

use super::Epoch;
use crate::version::{AS_DRIVER, SELF_TEST, VARIOUS, VersionSet};

/// A new version that is first stated this few runs after a change may have come with it.
const RUNS_OF_DOUBT: u32 = 3;
/// A component that changes in 5 of 8 runs varies, as job images make it, until 12 runs agree.
pub(super) const CHURN_RUNS: usize = 8;
const CHANGES_TO_VARY: u32 = 5;
const RUNS_TO_SETTLE: u32 = 12;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct VersionLog {
    /// Components that no run of the open epoch has mentioned, so their versions are carried over.
    assumed: Vec<String>,
    /// A run of the open epoch would have mentioned the optional components, had they been set.
    is_exhaustive: bool,
    /// The components that have changed lately.
    churn: BTreeMap<String, Churn>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Churn {
    last: String,
    /// A bit a run, the latest lowest.
    changes: u16,
    varies: bool,
}

pub(super) struct Stated {
    versions: Versions,
    is_exhaustive: bool,
    /// Components that have just been found to vary.
    pub began_to_vary: Vec<String>,
    /// The versions that varying components changed to in this run.
    pub arrived: Vec<(String, String)>,
}

impl VersionLog {
    /// `lacks_gpus` says that the run names fewer GPUs than usual.
    pub(super) fn read(
        &mut self,
        run: &Run,
        origin: Origin,
        known: &VersionSet,
        lacks_gpus: bool,
    ) -> Stated {
        let is_exhaustive = origin != Origin::Import && !run.libraries.is_empty();
        let mut versions = run.versions.clone();
        versions.retain(|_, version| !version.is_empty());
        for old in known.iter() {
            match (versions.get_mut(&*old.component), when_absent(&old.component)) {
                (None, Some(meaning)) if is_exhaustive => {
                    versions.insert(old.component.to_string(), meaning.into());
                }
                // The GPU that had another firmware has gone, which flashes nothing.
                (Some(new), _)
                    if lacks_gpus && only_lost_members(&old.component, &old.number, new) =>
                {
                    new.clone_from(&old.number);
                }
                _ => {}
            }
        }
        let mut stated = Stated { versions, is_exhaustive, began_to_vary: vec![], arrived: vec![] };
        self.pool_what_varies(&mut stated, known);
        if run.revision.is_known() {
            stated.versions.insert(SELF_TEST.into(), run.revision.to_string());
        }
        stated
    }

    fn pool_what_varies(&mut self, stated: &mut Stated, known: &VersionSet) {
        for (name, version) in &mut stated.versions {
            let last = self.churn.get(name).map(|it| &*it.last).or_else(|| known.get(name));
            let has_changed = last.is_some_and(|last| last != version && last != VARIOUS);
            if !has_changed && !self.churn.contains_key(name) {
                continue;
            }
            let churn = self.churn.entry(name.clone()).or_default();
            churn.changes = (churn.changes << 1 | u16::from(has_changed)) % (1 << RUNS_TO_SETTLE);
            churn.last.clone_from(version);
            if churn.changes == 0 {
                self.churn.remove(name);
                continue;
            }
            if !churn.varies && (churn.changes % (1 << CHURN_RUNS)).count_ones() >= CHANGES_TO_VARY
            {
                churn.varies = true;
                stated.began_to_vary.push(name.clone());
            }
            if churn.varies {
                stated.arrived.extend(has_changed.then(|| (name.clone(), version.clone())));
                *version = VARIOUS.into();
            }
        }
    }

    /// Gives the run's versions if they are a change. Otherwise they are now those of `open`.
    pub(super) fn compare(&mut self, stated: &Stated, open: &mut Epoch) -> Option<VersionSet> {
        let named = || stated.versions.iter().map(|(name, to)| (name.as_str(), to.as_str()));
        let unknown =
            named().filter(|(name, _)| self.is_exhaustive && open.versions.get(name).is_none());
        open.versions =
            open.versions.with(unknown.filter_map(|(name, _)| Some((name, when_absent(name)?))));

        let came_unseen =
            |name| open.runs <= RUNS_OF_DOUBT && self.assumed.iter().any(|it| it == name);
        let differs = |(name, to)| {
            open.versions.get(name).is_some_and(|from| from != to) && !came_unseen(name)
        };
        let is_change = named().any(differs);
        let versions = open.versions.with(named());
        self.assumed.retain(|name| !stated.versions.contains_key(name));
        self.is_exhaustive |= stated.is_exhaustive;
        if is_change {
            return Some(versions);
        }
        open.versions = versions;
        None
    }

    pub(super) fn begin_epoch(&mut self, stated: &Stated, versions: &VersionSet) {
        self.assumed = stated.left_out(versions).map(String::from).collect();
        self.is_exhaustive = stated.is_exhaustive;
    }
}

impl Stated {
    pub(super) fn left_out<'v>(&self, versions: &'v VersionSet) -> impl Iterator<Item = &'v str> {
        let names = versions.iter().map(|version| version.component.as_str());
        names.filter(|&name| !self.versions.contains_key(name))
    }
}

/// What it means when an agent leaves out a component that it reports only while it is set.
fn when_absent(name: &str) -> Option<&'static str> {
    match name {
        component::LIBCUDA | component::GSP => Some(AS_DRIVER),
        _ => name.starts_with(component::ENV_PREFIX).then_some("unset"),
    }
}

/// For the components that list the versions of all a node's GPUs.
fn only_lost_members(name: &str, old: &str, new: &str) -> bool {
    matches!(name, component::VBIOS | component::GSP)
        && new.split('+').all(|member| old.split('+').any(|had| had == member))
}

/// What a node would run with the versions that it has announced since, if those are a change.
pub(super) fn announced(known: &VersionSet, news: &VersionSet) -> Option<VersionSet> {
    let is_change = |name, to| {
        known.get(name).is_some_and(|from| from != VARIOUS && !only_lost_members(name, from, to))
    };
    let news = news.iter().map(|it| (it.component.as_str(), it.number.as_str()));
    Some(known.with(news.filter(|&(name, to)| is_change(name, to)))).filter(|with| with != known)
}

/// Whether a newer driver is installed while the old one is still loaded. Such a run tests neither.
pub(super) fn awaits_reboot(run: &Run) -> bool {
    let version = |name| run.versions.get(name);
    let newer = version(component::LIBCUDA)
        .zip(version(component::DRIVER))
        .is_some_and(|(library, driver)| compare_versions(library, driver).is_gt());
    let failures = || run.results.iter().filter_map(|result| result.outcome.failure());
    newer
        && !run.results.iter().any(|result| result.outcome == Outcome::Pass)
        && (run.problems.iter().map(|problem| problem.class))
            .chain(failures().map(|failure| failure.class))
            .any(|class| class == Class::DriverMismatch)
}
