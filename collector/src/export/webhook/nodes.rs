//! Nodes that turn faulty or silent, and that come back. Those of one storm make one message.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use gpuvitals_model::{health::Health, node::NodeStatus};

use crate::store::announcements::Announced;

/// Keeps them apart from the ids of findings.
const PREFIX: &str = "node:";
const LOOK_EVERY: Duration = Duration::from_secs(3);
/// A storm's nodes fall silent over one period of heartbeats.
const LONGEST_GATHERING: Duration = Duration::from_secs(60);

gpuvitals_model::words! {
    #[allow(clippy::enum_variant_names)] // They are spelled so in the body.
    pub(super) enum NodeEvent {
        NodesFaulty,
        NodesSilent,
        /// No longer either, or no longer in the fleet.
        NodesCleared,
    }
}

#[derive(Debug)]
pub(super) struct NodeNews {
    /// None if it is only to be remembered that they are acknowledged, so that a new fault is told.
    pub(super) event: Option<NodeEvent>,
    pub(super) nodes: Vec<String>,
    /// The worst reason of the first.
    pub(super) example: Option<String>,
    pub(super) simulated: bool,
}

impl NodeNews {
    /// What to remember once it has been said.
    pub(super) fn changes(&self) -> Vec<(String, Option<Announced>)> {
        self.nodes.iter().map(|node| (format!("{PREFIX}{node}"), state(self.event))).collect()
    }
}

fn state(event: Option<NodeEvent>) -> Option<Announced> {
    match event {
        Some(NodeEvent::NodesFaulty) => Some(Announced::Faulty),
        Some(NodeEvent::NodesSilent) => Some(Announced::Silent),
        Some(NodeEvent::NodesCleared) => None,
        None => Some(Announced::Acknowledged),
    }
}

/// Takes the nodes out of what has been announced, which leaves the findings.
pub(super) fn take_announced(
    announced: &mut BTreeMap<String, Announced>,
) -> BTreeMap<String, Announced> {
    let nodes = announced.extract_if(.., |key, _| key.starts_with(PREFIX));
    nodes.map(|(key, state)| (key[PREFIX.len()..].to_owned(), state)).collect()
}

/// Each node comes with whether its worst trouble is acknowledged. What a silence held back is told when that ends.
pub(super) fn news(
    nodes: impl Iterator<Item = (NodeStatus, bool)>,
    announced: &BTreeMap<String, Announced>,
) -> Vec<NodeNews> {
    let (mut gone, mut all) = (BTreeSet::from_iter(announced.keys()), BTreeMap::new());
    let mut add = |event, simulated, node: String, example| {
        let new = || NodeNews { event, nodes: Vec::new(), example, simulated };
        all.entry((event, simulated)).or_insert_with(new).nodes.push(node);
    };
    for (node, is_acknowledged) in nodes {
        gone.remove(&node.name);
        let event = match node.health {
            Health::Faulty => NodeEvent::NodesFaulty,
            Health::Silent => NodeEvent::NodesSilent,
            _ => NodeEvent::NodesCleared,
        };
        let (event, said) =
            ((!is_acknowledged).then_some(event), announced.get(&node.name).copied());
        if node.silenced_until.is_none()
            && state(event) != said
            && (event.is_some() || said.is_some())
        {
            let worst = node.reasons.first().filter(|_| state(event).is_some());
            let example = worst.map(|reason| format!("{}: {}", node.name, node.explain(reason)));
            add(event, node.simulated, node.name, example);
        }
    }
    gone.into_iter().for_each(|node| add(Some(NodeEvent::NodesCleared), false, node.clone(), None));
    all.into_values().collect()
}

/// Holds news back while more of it keeps coming.
#[derive(Default)]
pub(super) struct Gathering {
    looked: Option<Instant>,
    /// Since when there has been any, when it last grew, and of how many nodes it is.
    pending: Option<(Instant, Instant, usize)>,
}

impl Gathering {
    /// `look` assesses every node, so it is not called each time. It counts the nodes with news.
    pub(super) fn is_due(&mut self, now: Instant, look: impl FnOnce() -> usize) -> bool {
        if self.looked.is_some_and(|it| now - it < LOOK_EVERY) {
            return false;
        }
        let nodes = look();
        let (since, grew, before) = self.pending.unwrap_or((now, now, 0));
        let grew = if nodes > before { now } else { grew };
        (self.looked, self.pending) = (Some(now), (nodes > 0).then_some((since, grew, nodes)));
        let calm = if nodes > 1 { 3 * LOOK_EVERY } else { LOOK_EVERY };
        nodes > 0 && (now - grew >= calm || now - since >= LONGEST_GATHERING)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn news_waits_until_a_storm_has_stopped_growing_but_not_for_ever() {
        let told_after = |nodes: fn(u64) -> usize| {
            let (mut gathering, start) = (Gathering::default(), Instant::now());
            (0..200).find(|&second| {
                gathering.is_due(start + Duration::from_secs(second), || nodes(second))
            })
        };
        assert_eq!(told_after(|_| 0), None);
        assert_eq!(told_after(|_| 1), Some(3));
        assert_eq!(told_after(|second| 10 * second.min(30) as usize + 2), Some(39));
        assert_eq!(told_after(|second| second as usize + 1), Some(60));
    }
}
