//! Ids of findings. An id is a hash of the kind and the culprit, so it does not change as nodes and
//! cases are added. When the culprit itself is revised, the finding also answers to the ids that it
//! may have had before. Acknowledgements are stored by id, so the hash must never change.

use std::collections::BTreeSet;

use gpuvitals_model::finding::{Finding, Kind};
use xxhash_rust::xxh3::Xxh3;

use super::Culprit;
use crate::version::Version;

/// Sets of changes up to this size are tried in every combination.
const MOST_COMBINED: usize = 6;

fn id<'s>(kind: Kind, parts: impl IntoIterator<Item = &'s str>) -> String {
    let mut hash = Xxh3::new();
    for part in [<&str>::from(kind)].into_iter().chain(parts) {
        hash.update(part.as_bytes());
        hash.update(&[0]);
    }
    format!("{:010x}", hash.digest() >> 24)
}

fn of_upgrade<'v>(kind: Kind, versions: impl IntoIterator<Item = &'v Version>) -> String {
    let parts = versions.into_iter().flat_map(|it| [it.component.as_str(), it.number.as_str()]);
    id(kind, ["upgrade"].into_iter().chain(parts))
}

pub(super) fn of(kind: Kind, culprit: &Culprit) -> String {
    match culprit {
        Culprit::Upgrade { versions, .. } => of_upgrade(kind, versions),
        Culprit::Gpu { node, uuid } => id(kind, ["gpu", node, uuid]),
        Culprit::Node(node) => id(kind, ["node", node]),
        Culprit::Rack(rack) => id(kind, ["rack", rack]),
        Culprit::Unknown => id(kind, ["unknown"]),
    }
}

/// What else a finding may have been blamed on, beside its nodes and racks.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Suspects {
    pub changes: BTreeSet<Vec<Version>>,
    /// Those of its one node.
    pub gpus: Vec<String>,
}

/// The ids under which the same trouble may have been reported on less evidence.
pub(super) fn former(finding: &Finding, suspects: &Suspects) -> Vec<String> {
    let kind = finding.kind;
    let mut ids = vec![id(kind, ["unknown"])];
    for node in &finding.nodes {
        ids.push(id(kind, ["node", node]));
        ids.extend(suspects.gpus.iter().map(|uuid| id(kind, ["gpu", node, uuid])));
    }
    ids.extend(finding.racks.iter().map(|rack| id(kind, ["rack", rack])));
    for versions in &suspects.changes {
        ids.push(of_upgrade(kind, versions));
        ids.extend(versions.iter().map(|alone| of_upgrade(kind, [alone])));
        for chosen in 1..if versions.len() <= MOST_COMBINED { 1 << versions.len() } else { 0 } {
            let some = versions.iter().enumerate().filter(|(at, _)| chosen >> at & 1 == 1);
            ids.push(of_upgrade(kind, some.map(|(_, version)| version)));
        }
    }
    ids
}
