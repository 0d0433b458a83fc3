//! The nodes that a request asks for, and which of them run each version.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, HashSet},
};

use gpuvitals_model::{
    finding::{Finding, model_matches},
    hostlist,
    node::{NodeFilter, NodeStatus},
    version_matches,
};

use super::{
    error::HttpError,
    query::{self, Query},
};
use crate::{Fleet, Snapshot};

pub(super) const FILTERS: [&str; 7] = ["q", "nodes", "health", "rack", "runs", "differ", "finding"];
/// A few digits are in most UUIDs.
const SHORTEST_UUID: usize = 8;

/// Those that meet every condition that is given.
pub(super) fn nodes(
    fleet: &Fleet,
    snapshot: &Snapshot,
    query: &Query,
) -> Result<Vec<NodeStatus>, HttpError> {
    let filter = NodeFilter {
        nodes: query.get("nodes").map(String::from),
        health: query.health()?,
        rack: query.get("rack").map(String::from),
        runs: query.get("runs").map(String::from).into_iter().collect(),
        differ: query.parse("differ", "true or false")?.unwrap_or(false),
    };
    let mut nodes = fleet.select(snapshot, &filter)?;
    if let Some(id) = query.get("finding") {
        let named = HashSet::<_>::from_iter(&query::finding(snapshot, id)?.nodes);
        nodes.retain(|node| named.contains(&node.name));
    }
    if let Some(text) = query.get("q") {
        let listed = hostlist::expand(text.trim()).unwrap_or_default();
        let named = findings_like(snapshot, text).flat_map(|finding| &finding.nodes);
        let (named, part) =
            (HashSet::<_>::from_iter(named.chain(&listed)), text.trim().to_lowercase());
        nodes.retain(|node| named.contains(&node.name) || mentions(snapshot, node, &part));
    }
    Ok(nodes)
}

/// By id, or by whole words of the summary, of which some must be more than a number.
pub(super) fn findings_like<'a>(
    snapshot: &'a Snapshot,
    text: &str,
) -> impl Iterator<Item = &'a Finding> {
    let by_id = snapshot.analysis.finding(&text.trim().to_ascii_lowercase());
    let has_words =
        text.contains(char::is_alphabetic) && snapshot.health_state(text.trim()).is_none();
    snapshot.analysis.findings().iter().filter(move |finding| {
        by_id.is_some_and(|it| it.id == finding.id)
            || (has_words && model_matches(&finding.summary, text))
    })
}

/// `part` is in lower case. A version may have its component before it.
fn mentions(snapshot: &Snapshot, node: &NodeStatus, part: &str) -> bool {
    let holds = |text: &String| text.to_lowercase().contains(part);
    let (component, version) =
        part.split_once([' ', '=']).map_or((None, part), |(name, it)| (Some(name), it.trim()));
    let mut running = snapshot.running(&node.name);
    let is_a_model = part.contains(char::is_alphabetic);
    [&node.name].into_iter().chain(&node.rack).any(holds)
        || running.any(|(name, it)| {
            component.is_none_or(|asked| asked == name)
                && version_matches(&it.to_lowercase(), version)
        })
        || (part.len() >= SHORTEST_UUID && node.gpus.iter().any(|gpu| holds(&gpu.uuid)))
        || (is_a_model
            && node
                .gpus
                .chunk_by(|a, b| a.model == b.model)
                .any(|it| model_matches(&it[0].model, part)))
}

pub(super) fn rack_of(node: &NodeStatus) -> &str {
    node.rack.as_deref().unwrap_or_default()
}

/// By component and version, the names of the nodes that run it in any stack.
pub(super) fn versions<'s>(
    fleet: &Fleet,
    snapshot: &'s Snapshot,
) -> BTreeMap<&'s str, BTreeMap<&'s str, Vec<String>>> {
    let mut components: BTreeMap<&str, BTreeMap<&str, Vec<String>>> = BTreeMap::new();
    for node in fleet.nodes_in_brief(snapshot) {
        for (component, version) in snapshot.running(&node.name) {
            let nodes = components.entry(component).or_default().entry(version).or_default();
            if nodes.last() != Some(&node.name) {
                nodes.push(node.name.clone());
            }
        }
    }
    components
}

/// Orders names as people do: `gpu9` comes before `gpu10`.
pub(super) fn compare_names(left: &str, right: &str) -> Ordering {
    fn parts(name: &str) -> impl Iterator<Item = (Option<usize>, &[u8])> {
        let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit());
        parts.map(|part| {
            let zeros = part.iter().take_while(|&&byte| byte == b'0').count();
            (part[0].is_ascii_digit().then_some(part.len() - zeros), &part[zeros..])
        })
    }
    parts(left).cmp(parts(right)).then_with(|| left.cmp(right))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_are_ordered_by_size() {
        let mut names = ["r10n1", "r2n10", "r2n9", "r02n9", "r2", "", "rü"];
        names.sort_by(|a, b| compare_names(a, b));
        assert_eq!(names, ["", "r2", "r02n9", "r2n9", "r2n10", "r10n1", "rü"]);
    }
}
