//! Versions, and sets of them. They are the same on thousands of nodes, so each is interned: it is
//! kept once, and compared by its address.

use std::fmt;

use gpuvitals_model::{Revision, Versions, component};
use internment::ArcIntern;
use serde::{Deserialize, Serialize};

/// The component under which the self-tests' own revision is followed.
pub(crate) const SELF_TEST: &str = "self-test";
/// The version of a component that differs from run to run.
pub(crate) const VARIOUS: &str = "various";

/// That of a component which is reported only while it differs from the driver.
pub(crate) const AS_DRIVER: &str = "same as driver";

pub(crate) type Name = ArcIntern<String>;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ComponentVersion {
    pub component: Name,
    pub number: String,
}

/// One version of one component.
pub(crate) type Version = ArcIntern<ComponentVersion>;

pub(crate) fn version(component: &str, number: &str) -> Version {
    Version::new(ComponentVersion { component: Name::from_ref(component), number: number.into() })
}

impl fmt::Display for ComponentVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.component, self.number)
    }
}

/// In order of component. One that is absent is unknown, and so differs from nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Versions", into = "Versions")]
pub(crate) struct VersionSet(ArcIntern<Vec<Version>>);

impl VersionSet {
    pub(crate) fn iter(&self) -> std::slice::Iter<'_, Version> {
        self.0.iter()
    }

    pub(crate) fn holds(&self, version: &Version) -> bool {
        self.0.contains(version)
    }

    pub(crate) fn get(&self, component: &str) -> Option<&str> {
        self.iter().find(|it| *it.component == component).map(|it| it.number.as_str())
    }

    /// The version of the same component that it has instead of this one.
    pub(crate) fn instead_of(&self, version: &Version) -> Option<&Version> {
        self.iter().find(|it| it.component == version.component).filter(|&it| it != version)
    }

    /// The same for people: a libcuda that is the driver's has the driver's version.
    pub(crate) fn origin_of(&self, version: &Version) -> Option<&Version> {
        let own = self.instead_of(version)?;
        let driver = self.iter().find(|it| *it.component == component::DRIVER);
        driver.filter(|_| own.number == AS_DRIVER).or(Some(own))
    }

    /// Its versions that take the place of others in `earlier`.
    pub(crate) fn changes_from<'a>(
        &'a self,
        earlier: &Self,
    ) -> impl Iterator<Item = &'a Version> + Clone {
        self.iter().filter(|it| earlier.instead_of(it).is_some())
    }

    pub(crate) fn with<'t>(&self, versions: impl IntoIterator<Item = (&'t str, &'t str)>) -> Self {
        let mut news =
            versions.into_iter().filter(|&(name, to)| self.get(name) != Some(to)).peekable();
        if news.peek().is_none() {
            return self.clone();
        }
        let mut all = Versions::from(self.clone());
        all.extend(news.map(|(name, to)| (name.into(), to.into())));
        all.into()
    }

    pub(crate) fn revision(&self) -> Option<Revision> {
        self.get(SELF_TEST)?.parse().ok()
    }
}

impl From<Versions> for VersionSet {
    fn from(versions: Versions) -> Self {
        Self(ArcIntern::new(versions.iter().map(|(name, number)| version(name, number)).collect()))
    }
}

impl From<VersionSet> for Versions {
    fn from(set: VersionSet) -> Self {
        set.iter().map(|it| (it.component.to_string(), it.number.clone())).collect()
    }
}
