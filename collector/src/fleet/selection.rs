//! Which nodes a request means: by name, by hostlist, or by what they are and run.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuvitals_model::{
    compare_versions, hostlist,
    node::{NodeFilter, NodeStatus},
    text::few,
    version_matches,
};

use super::{Fleet, FleetError, Result, Snapshot};
use crate::health::HealthState;

impl Fleet {
    /// Each node once, in order of name. A node's own name wins over what it would mean as a hostlist.
    pub(crate) fn resolve<'a>(
        &self,
        lists: impl IntoIterator<Item = &'a String>,
    ) -> Result<Vec<String>> {
        let mut nodes = BTreeSet::new();
        for list in lists {
            if self.replica.knows(list) {
                nodes.insert(list.clone());
                continue;
            }
            let names = hostlist::expand(list).map_err(|why| {
                FleetError::invalid(format!("the list of nodes is refused: {why}"))
            })?;
            if let Some(unknown) = names.iter().find(|name| !self.replica.knows(name)) {
                return Err(FleetError::unknown_node(unknown));
            }
            nodes.extend(names);
        }
        Ok(Vec::from_iter(nodes))
    }

    /// In order of name, with their GPUs. One that is named is listed even if it has left the fleet.
    pub(crate) fn select(
        &self,
        snapshot: &Snapshot,
        filter: &NodeFilter,
    ) -> Result<Vec<NodeStatus>> {
        let demands = filter
            .runs
            .iter()
            .map(|text| Demand::of(text, snapshot))
            .collect::<Result<Vec<_>>>()?;
        let is_empty = |rack: &&String| {
            !rack.is_empty() && snapshot.health_states.values().all(|it| it.rack() != Some(rack))
        };
        if let Some(rack) = filter.rack.as_ref().filter(is_empty) {
            return Err(FleetError::not_found("no rack", rack));
        }
        let mut nodes = match &filter.nodes {
            None => Vec::from_iter(self.nodes(snapshot)),
            Some(list) => {
                let names = self.resolve([list])?;
                let found =
                    names.iter().filter_map(|name| self.any_node(snapshot, name).transpose());
                found.map(|it| it.map(|(node, _)| node)).collect::<Result<_>>()?
            }
        };
        nodes.retain(|node| {
            filter.health.is_none_or(|health| node.health == health)
                && filter
                    .rack
                    .as_ref()
                    .is_none_or(|rack| node.rack.as_deref().unwrap_or_default() == rack)
                && demands
                    .iter()
                    .all(|demand| snapshot.running(&node.name).any(|it| demand.admits(it)))
        });
        if filter.differ {
            let census = Census::of(snapshot);
            nodes.retain_mut(|node| {
                node.differences.extend(
                    snapshot
                        .health_state(&node.name)
                        .into_iter()
                        .flat_map(|it| census.differences(it)),
                );
                !node.differences.is_empty()
            });
        }
        Ok(nodes)
    }
}

struct Demand<'a> {
    component: &'a str,
    version: &'a str,
    is_exact: bool,
}

impl<'a> Demand<'a> {
    /// A misspelt component must not read as "no node runs that".
    fn of(text: &'a str, snapshot: &Snapshot) -> Result<Self> {
        let (component, version) =
            text.split_once('=').filter(|(_, it)| !["", "="].contains(it)).ok_or_else(|| {
                FleetError::invalid("runs must be a component and a version, as in driver=580")
            })?;
        let components =
            || snapshot.health_states.values().flat_map(|it| it.running()).map(|(name, _)| name);
        if !components().any(|name| name.eq_ignore_ascii_case(component)) {
            let known = few(&Vec::from_iter(BTreeSet::from_iter(components())), 20);
            return Err(FleetError::invalid(format!(
                "no node reports a component {component:.100}; there are {known}"
            )));
        }
        let exact = version.strip_prefix('=');
        Ok(Self { component, version: exact.unwrap_or(version), is_exact: exact.is_some() })
    }

    fn admits(&self, (component, version): (&String, &String)) -> bool {
        component.eq_ignore_ascii_case(self.component)
            && (version == self.version
                || (!self.is_exact && version_matches(version, self.version)))
    }
}

/// A component among the nodes that have the same GPU models, in one stack or for the whole node.
type Slot<'a> = (Vec<&'a str>, Option<&'a str>, &'a str);

/// How many nodes run each version.
struct Census<'a>(HashMap<Slot<'a>, BTreeMap<&'a str, usize>>);

impl<'a> Census<'a> {
    fn of(snapshot: &'a Snapshot) -> Self {
        let mut census = HashMap::<_, BTreeMap<_, _>>::new();
        for (slot, version) in snapshot.health_states.values().flat_map(|it| Self::slots(it)) {
            *census.entry(slot).or_default().entry(version).or_default() += 1;
        }
        Self(census)
    }

    fn slots(state: &'a HealthState) -> impl Iterator<Item = (Slot<'a>, &'a str)> {
        let models = Vec::from_iter(state.models());
        let stacks = state.stack_versions().map(|(name, versions)| (Some(name.as_str()), versions));
        let all = [(None, state.node_versions())].into_iter().chain(stacks);
        let all = all.flat_map(|(stack, versions)| versions.iter().map(move |it| (stack, it)));
        all.map(move |(stack, (component, version))| {
            ((models.clone(), stack, component.as_str()), version.as_str())
        })
    }

    /// From the most common version, or of two that are as common, from the newer.
    fn differences(&self, state: &'a HealthState) -> impl Iterator<Item = String> {
        Self::slots(state).filter_map(|(slot, version)| {
            let counts = self.0.get(&slot)?;
            let (usual, nodes) =
                counts.iter().max_by(|a, b| a.1.cmp(b.1).then(compare_versions(a.0, b.0)))?;
            let ((_, stack, component), all) = (slot, counts.values().sum::<usize>());
            let stack = stack
                .filter(|it| !it.is_empty())
                .map_or_else(String::new, |it| format!(" in stack {it}"));
            (version != *usual).then(|| {
                format!("{component} {version}{stack}, where {nodes} of {all} have {usual}")
            })
        })
    }
}
