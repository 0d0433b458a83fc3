//! Versions and their changes are the same on thousands of nodes, so each is kept once.

use gpuvitals_model::{Versions, node::VersionChange};
use internment::ArcIntern;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(super) type VersionSet = ArcIntern<Versions>;

/// Gives the version that the component had, if that was another.
pub(super) fn set(versions: &mut VersionSet, component: &str, version: &str) -> Option<String> {
    if versions.get(component).is_some_and(|known| known == version) {
        return None;
    }
    let mut changed = Versions::clone(versions);
    let former = changed.insert(component.into(), version.into());
    *versions = changed.into();
    former
}

/// A [`VersionChange`], and stored as one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Change {
    pub(super) time: Timestamp,
    pub(super) step: ArcIntern<Step>,
}

#[derive(Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Step {
    pub(super) stack: Option<String>,
    pub(super) component: String,
    pub(super) from: String,
    pub(super) to: String,
}

impl From<&Change> for VersionChange {
    fn from(Change { time, step }: &Change) -> Self {
        let Step { stack, component, from, to } = &**step;
        Self {
            time: *time,
            stack: stack.clone(),
            component: component.clone(),
            from: from.clone(),
            to: to.clone(),
        }
    }
}
