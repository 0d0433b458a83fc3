//! Silences. They decide only who is told: the analysis and a node's health never see them.

use std::{collections::HashMap, sync::Arc};

use gpuvitals_model::{
    finding::{Cause, Finding},
    history::Silence,
};
use jiff::Timestamp;

use super::{Fleet, Result, Snapshot};

#[derive(Clone, Debug, Default)]
pub(crate) struct Silences {
    /// All there have been, in the store's order.
    log: Vec<Arc<Silence>>,
    by_node: HashMap<String, Vec<usize>>,
}

impl Silences {
    /// Oldest first.
    pub(crate) fn all_of(&self, node: &str) -> impl DoubleEndedIterator<Item = &Silence> {
        self.by_node.get(node).into_iter().flatten().map(|&at| &*self.log[at])
    }

    /// The one in force.
    pub(crate) fn of(&self, node: &str) -> Option<&Silence> {
        self.all_of(node).next_back().filter(|it| it.until > Some(Timestamp::now()))
    }

    /// Each with the nodes that it still holds for.
    pub(crate) fn in_force(&self) -> impl Iterator<Item = Silence> {
        self.log.iter().filter_map(|silence| {
            let holds =
                |node: &&String| self.of(node).is_some_and(|it| std::ptr::eq(it, &**silence));
            let nodes = Vec::from_iter(silence.nodes.iter().filter(holds).cloned());
            (!nodes.is_empty()).then(|| Silence { nodes, ..Silence::clone(silence) })
        })
    }

    /// An upgrade's finding is about every node that has yet to take it, so none mutes that.
    pub(crate) fn mute(&self, finding: &Finding) -> bool {
        finding.cause != Cause::Upgrade
            && !finding.nodes.is_empty()
            && finding.nodes.iter().all(|node| self.of(node).is_some())
    }
}

impl Fleet {
    /// The next snapshot has it.
    pub(crate) fn silence(&self, silence: &Silence) -> Result<()> {
        Ok(self.store.add_silence(silence)?)
    }

    /// The same as `known`, if the store has no more.
    pub(super) fn silences_since(&self, mut known: Arc<Silences>) -> Result<Arc<Silences>> {
        for silence in self.store.silences(known.log.len())? {
            let Silences { log, by_node } = Arc::make_mut(&mut known);
            silence
                .nodes
                .iter()
                .for_each(|node| by_node.entry(node.clone()).or_default().push(log.len()));
            log.push(silence.into());
        }
        Ok(known)
    }
}

impl Snapshot {
    pub(crate) fn silences(&self) -> &Silences {
        &self.silences
    }
}
