//! Which nodes are in the fleet. One that is long gone leaves it, and only its evidence is kept.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use crate::{
    Contact, Overlay,
    clock::{DAY, NEVER, Tick, tick, timestamp},
    history::{History, Member, NodeId},
    presence::{Presence, has_expired, last_heard},
};

#[derive(Debug)]
pub(crate) struct Roster {
    members: BTreeMap<Arc<str>, NodeId>,
    retired: BTreeSet<String>,
    /// When the fleet's first run was, and the last time that any node was heard.
    oldest: Tick,
    newest: Tick,
    /// By day: how many of the nodes that are long gone fell silent then.
    departures: BTreeMap<Tick, usize>,
}

/// The fleet as of one analysis.
#[derive(Debug, Default)]
pub(crate) struct Fleet {
    /// In order of name.
    pub members: Vec<Member>,
    pub retired: BTreeSet<String>,
    pub oldest: Tick,
    pub departures: BTreeMap<Tick, usize>,
}

impl Default for Roster {
    fn default() -> Self {
        let (members, retired, departures) = Default::default();
        Self { members, retired, oldest: NEVER, newest: 0, departures }
    }
}

impl Roster {
    pub(crate) fn admit(&mut self, history: &mut History, id: NodeId) {
        let node = &mut history.nodes[id as usize];
        self.oldest =
            node.units.iter().map(|unit| unit.epochs[0].start).fold(self.oldest, Tick::min);
        if !std::mem::replace(&mut node.is_member, true) {
            if let Presence::Silent(since) = node.presence {
                self.departures.entry(since / DAY).and_modify(|count| *count -= 1);
            }
            node.is_retired = self.retired.contains(&*node.name);
            self.members.insert(Arc::clone(&node.name), id);
        }
    }

    /// Brings every node's presence up to date, and names those that have just left the fleet.
    pub(crate) fn update(&mut self, history: &mut History, overlay: Overlay<'_>) -> Vec<Arc<str>> {
        let now = tick(overlay.now);
        let mut changed = Vec::new();
        for name in self.retired.symmetric_difference(overlay.retired) {
            if let Some(id) = history.id(name) {
                history.nodes[id as usize].is_retired = overlay.retired.contains(name);
                changed.push(id);
            }
        }
        if self.retired != *overlay.retired {
            self.retired.clone_from(overlay.retired);
        }
        for (name, &id) in &self.members {
            let (node, contact) = (&mut history.nodes[id as usize], (overlay.contact)(name));
            // The collector forgets the heartbeats of a node that is long gone.
            let remembered =
                Contact { heard: timestamp(node.last_heard), is_away: true, is_busy: false };
            let contact = contact.or((node.last_heard > node.last_record).then_some(remembered));
            let presence = Presence::of(node, contact, now);
            let heard = last_heard(node, contact, now);
            // While a node reports, its heartbeats change nothing.
            if presence != node.presence
                || (presence != Presence::Reporting && heard != node.last_heard)
            {
                changed.push(id);
            }
            (node.presence, node.last_heard, self.newest) =
                (presence, heard, self.newest.max(heard));
        }
        for id in changed {
            let last_runs =
                history.node(id).units.iter().map(|unit| unit.epochs[unit.last_run_epoch()].end);
            history.note_change(id, last_runs.fold(NEVER, Tick::min));
        }

        // A fleet that has stopped altogether stays as it was.
        let (until, mut gone) = (self.newest.min(now), Vec::new());
        self.members.retain(|name, &mut id| {
            let node = &mut history.nodes[id as usize];
            node.is_member = !has_expired(node, node.last_heard, until);
            if !node.is_member {
                if let Presence::Silent(since) = node.presence {
                    *self.departures.entry(since / DAY).or_default() += 1;
                }
                Arc::make_mut(&mut node.profile)
                    .units
                    .iter_mut()
                    .for_each(|unit| unit.current = None);
                gone.push(Arc::clone(name));
            }
            node.is_member
        });
        gone
    }

    pub(crate) fn members(&self, history: &History, overlay: Overlay<'_>) -> Vec<Member> {
        let member = |(name, &id): (&Arc<str>, _)| Member {
            id,
            node: history.node(id).clone(),
            contact: (overlay.contact)(name),
        };
        self.members.iter().map(member).collect()
    }

    pub(crate) fn snapshot(&self, members: Vec<Member>) -> Fleet {
        Fleet {
            members,
            retired: self.retired.clone(),
            oldest: self.oldest,
            departures: self.departures.clone(),
        }
    }
}

impl Fleet {
    pub(crate) fn member(&self, name: &str) -> Option<&Member> {
        Some(&self.members[self.members.binary_search_by(|it| (*it.node.name).cmp(name)).ok()?])
    }

    pub(crate) fn serving(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.node.is_in_service())
    }
}
