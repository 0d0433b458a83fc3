//! Every node's profile, indexed by time and by version, and what has changed since it was last asked.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Deref, RangeInclusive},
    sync::Arc,
};

use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    clock::{NEVER, Tick, WEEK},
    presence::{Contact, Presence},
    summary::{Cohort, Epoch, Profile, Unit, first_difference},
    version::Version,
};

/// How many epochs back a baseline may be.
pub(crate) const LOOKBACK: usize = 8;

/// Numbers follow the order of arrival, so no result may depend on their order.
pub(crate) type NodeId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct UnitId {
    pub node: NodeId,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StayId {
    pub unit: UnitId,
    pub epoch: u32,
}

#[derive(Clone, Debug)]
pub(crate) struct Node {
    pub profile: Arc<Profile>,
    pub presence: Presence,
    pub last_heard: Tick,
    pub is_retired: bool,
    /// False once it is long gone. It is then only evidence.
    pub is_member: bool,
}

impl Deref for Node {
    type Target = Profile;

    fn deref(&self) -> &Profile {
        &self.profile
    }
}

impl Node {
    pub(crate) fn presence(&self) -> Presence {
        if self.is_retired { Presence::Left } else { self.presence }
    }

    pub(crate) fn is_listed(&self) -> bool {
        !(self.is_retired || self.is_short_lived && self.presence == Presence::Left)
    }

    /// It counts as running its last known versions, even if the import that named it has ended.
    pub(crate) fn is_in_fleet(&self) -> bool {
        self.is_member && self.is_listed()
    }

    /// An imported node leaves service by not being named again.
    pub(crate) fn is_in_service(&self) -> bool {
        self.is_member
            && match self.presence() {
                Presence::Reporting => true,
                Presence::Silent(_) => self.has_agent,
                Presence::Left => false,
            }
    }
}

/// A node of the fleet, as of one analysis.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub id: NodeId,
    pub node: Node,
    pub contact: Option<Contact>,
}

impl Member {
    pub(crate) fn can_be_tested(&self) -> bool {
        self.node.is_in_service()
            && !self.node.has_stopped
            && self.contact.is_some_and(|contact| !contact.is_away && !contact.is_busy)
    }

    /// Its agent is connected, and says that no test could start.
    pub(crate) fn is_busy(&self) -> bool {
        self.node.is_in_service()
            && !self.node.has_stopped
            && self.contact.is_some_and(|contact| !contact.is_away && contact.is_busy)
    }

    /// Each unit's latest epoch with runs, unless the node has gone on without that stack or those GPUs.
    pub(crate) fn stays(&self) -> impl Iterator<Item = Stay<'_>> {
        let all = (0..).zip(&self.node.units).map(|(index, unit)| {
            let id = StayId {
                unit: UnitId { node: self.id, index },
                epoch: unit.last_run_epoch() as u32,
            };
            Stay { id, node: &self.node, unit }
        });
        let last_run = all.clone().map(|stay| stay.end).max().unwrap_or(0);
        all.filter(move |stay| {
            let patience = stay.pause.saturating_mul(3).max(WEEK);
            last_run - stay.end <= if stay.unit.has_gpus() { patience } else { 0 }
        })
    }
}

/// One epoch of one unit.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stay<'a> {
    pub id: StayId,
    pub node: &'a Node,
    pub unit: &'a Unit,
}

impl Deref for Stay<'_> {
    type Target = Epoch;

    fn deref(&self) -> &Epoch {
        self.epoch()
    }
}

impl<'a> Stay<'a> {
    pub(crate) fn index(self) -> usize {
        self.id.epoch as usize
    }

    pub(crate) fn epoch(self) -> &'a Epoch {
        &self.unit.epochs[self.index()]
    }

    /// Another epoch of the same unit.
    pub(crate) fn at(self, epoch: usize) -> Self {
        Self { id: StayId { epoch: epoch as u32, ..self.id }, ..self }
    }

    /// The epochs before it on the same GPUs, the latest first.
    pub(crate) fn earlier(self) -> impl Iterator<Item = Self> + Clone {
        let follow = (1..=self.index()).rev().take_while(move |&at| !self.at(at).has_new_gpus);
        follow.map(move |at| self.at(at - 1))
    }

    pub(crate) fn later(self) -> impl Iterator<Item = Self> {
        (self.index() + 1..self.unit.epochs.len()).map(move |at| self.at(at))
    }

    /// Whether a further run may add to it.
    pub(crate) fn is_open(self) -> bool {
        self.index() >= self.unit.last_run_epoch()
    }

    /// Sorts by this, where the order matters.
    pub(crate) fn order(self) -> (u64, &'a str, &'a Cohort, u32) {
        (self.node.order, &self.node.profile.name, &self.unit.cohort, self.id.epoch)
    }

    /// A node whose rack is unknown counts as having its own.
    pub(crate) fn rack_or_name(self) -> (bool, &'a str) {
        let node: &'a Profile = &self.node.profile;
        node.rack.as_ref().map_or((false, &node.name), |rack| (true, rack))
    }
}

/// How one version came to one cohort.
#[derive(Debug, Default)]
pub(crate) struct Arrivals {
    /// In place of another version, on the same GPUs.
    pub steps: BTreeSet<StayId>,
    /// With a new node or new GPUs, by time.
    pub births: BTreeSet<(Tick, StayId)>,
    /// Where the component had not been known.
    others: usize,
}

/// What has changed in the history.
#[derive(Debug)]
pub(crate) struct Changes {
    /// Nothing has that concerns an earlier time.
    pub from: Tick,
    pub nodes: FxHashSet<NodeId>,
    /// Those that may have gained or lost a node.
    pub versions: FxHashSet<Version>,
}

impl Default for Changes {
    fn default() -> Self {
        Self { from: NEVER, nodes: FxHashSet::default(), versions: FxHashSet::default() }
    }
}

#[derive(Debug, Default)]
pub(crate) struct History {
    pub nodes: Vec<Node>,
    ids: FxHashMap<Arc<str>, NodeId>,
    /// The units whose runs span each week.
    weeks: FxHashMap<Cohort, BTreeMap<Tick, BTreeSet<UnitId>>>,
    pub arrivals: FxHashMap<Version, BTreeMap<Cohort, Arrivals>>,
    pub changes: Changes,
}

impl History {
    pub(crate) fn id(&self, name: &str) -> Option<NodeId> {
        self.ids.get(name).copied()
    }

    pub(crate) fn node(&self, id: NodeId) -> &Node {
        &self.nodes[id as usize]
    }

    pub(crate) fn stay(&self, id: StayId) -> Stay<'_> {
        let node = self.node(id.unit.node);
        Stay { id, node, unit: &node.profile.units[id.unit.index as usize] }
    }

    /// The cohort's epochs that have runs within `times`, or on both sides of them. In no order.
    pub(crate) fn stays(
        &self,
        cohort: &Cohort,
        times: RangeInclusive<Tick>,
    ) -> impl Iterator<Item = Stay<'_>> {
        let (from, to) = times.into_inner();
        let weeks = self
            .weeks
            .get(cohort)
            .into_iter()
            .flat_map(move |it| it.range(from / WEEK..=to / WEEK));
        let units = weeks.flat_map(move |(&week, units)| {
            let first = units.iter().map(|&unit| self.stay(StayId { unit, epoch: 0 }));
            first.filter(move |first| week == first.start.max(from) / WEEK)
        });
        units.flat_map(move |first| {
            let epochs = &first.unit.epochs;
            let all = (epochs.partition_point(|epoch| epoch.end < from)..epochs.len())
                .map(move |at| first.at(at));
            all.take_while(move |stay| stay.start <= to && stay.runs > 0)
        })
    }

    /// Adds a node, or replaces its profile.
    pub(crate) fn update(&mut self, profile: Profile) -> NodeId {
        let profile = Arc::new(profile);
        let (id, old) = match self.id(&profile.name) {
            Some(id) => (
                id,
                Some(std::mem::replace(&mut self.nodes[id as usize].profile, Arc::clone(&profile))),
            ),
            None => {
                let id = self.nodes.len() as NodeId;
                self.ids.insert(Arc::clone(&profile.name), id);
                let (presence, last_heard) = (Presence::Reporting, 0);
                let profile = Arc::clone(&profile);
                self.nodes.push(Node {
                    profile,
                    presence,
                    last_heard,
                    is_retired: false,
                    is_member: false,
                });
                (id, None)
            }
        };
        let from = profile.differs_from(old.as_deref());
        if from != NEVER {
            self.note_change(id, from);
        }
        let old_units = old.as_ref().map_or(&[][..], |old| &old.units);
        for index in 0..profile.units.len().max(old_units.len()) {
            self.reindex(
                UnitId { node: id, index: index as u32 },
                old_units.get(index),
                profile.units.get(index),
            );
        }
        id
    }

    pub(crate) fn note_change(&mut self, node: NodeId, from: Tick) {
        self.changes.from = self.changes.from.min(from);
        self.changes.nodes.insert(node);
    }

    fn reindex(&mut self, id: UnitId, old: Option<&Unit>, new: Option<&Unit>) {
        let alike = old.zip(new).filter(|(old, new)| old.cohort == new.cohort);
        let same = |a: &Arc<Epoch>, b: &Arc<Epoch>| {
            let key = |it: &Epoch| (it.start, it.has_new_gpus, it.runs > 0);
            Arc::ptr_eq(a, b) || (a.versions == b.versions && key(a) == key(b))
        };
        let first =
            alike.map_or(Some(0), |(old, new)| first_difference(&old.epochs, &new.epochs, same));
        for (unit, other, is_new) in [(old, new, false), (new, old, true)] {
            let Some(unit) = unit else { continue };
            for epoch in first.map_or(0..0, |first| first..unit.epochs.len()) {
                self.index_arrivals(unit, StayId { unit: id, epoch: epoch as u32 }, is_new);
            }
            let weeks =
                |it: &Unit| it.epochs[0].start / WEEK..=it.epochs[it.last_run_epoch()].end / WEEK;
            let shared = other.filter(|_| alike.is_some()).map(weeks);
            let index = self.weeks.entry(unit.cohort.clone()).or_default();
            for week in
                weeks(unit).filter(|week| shared.as_ref().is_none_or(|it| !it.contains(week)))
            {
                let units = index.entry(week).or_default();
                _ = if is_new { units.insert(id) } else { units.remove(&id) };
            }
        }
    }

    fn index_arrivals(&mut self, unit: &Unit, id: StayId, is_new: bool) {
        let (earlier, epoch) = (&unit.epochs[..id.epoch as usize], &unit.epochs[id.epoch as usize]);
        let previous = earlier.last().filter(|_| !epoch.has_new_gpus);
        for version in epoch.versions.iter() {
            let mut recent = earlier.iter().rev().take(LOOKBACK);
            if previous.is_none() || recent.any(|it| !it.versions.holds(version)) {
                self.changes.versions.insert(version.clone());
            }
            if previous.is_some_and(|previous| previous.versions.holds(version)) {
                continue;
            }
            let cohorts = self.arrivals.entry(version.clone()).or_default();
            let Arrivals { steps, births, others } =
                cohorts.entry(unit.cohort.clone()).or_default();
            match (previous.map(|it| it.versions.instead_of(version)), is_new) {
                (None, true) => _ = births.insert((epoch.start, id)),
                (None, false) => _ = births.remove(&(epoch.start, id)),
                (Some(Some(_)), true) => _ = steps.insert(id),
                (Some(Some(_)), false) => _ = steps.remove(&id),
                (Some(None), true) => *others += 1,
                (Some(None), false) => *others -= 1,
            }
            if steps.is_empty() && births.is_empty() && *others == 0 {
                cohorts.remove(&unit.cohort);
                if cohorts.is_empty() {
                    self.arrivals.remove(version);
                }
            }
        }
    }
}

/// How many nodes these stays are on.
pub(crate) fn count_nodes<'a>(stays: impl IntoIterator<Item = Stay<'a>>) -> usize {
    FxHashSet::from_iter(stays.into_iter().map(|stay| stay.id.unit.node)).len()
}

/// Each once and in order, leaving out the unknown.
pub(crate) fn names<'n>(names: impl Iterator<Item = &'n str>) -> Vec<String> {
    let known = BTreeSet::from_iter(names.filter(|name| !name.is_empty()));
    known.into_iter().map(String::from).collect()
}

/// Groups in the order of their keys, each in the order that it came.
pub(crate) fn group_by<K: Ord, T>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> BTreeMap<K, Vec<T>> {
    let mut groups: BTreeMap<K, Vec<T>> = BTreeMap::new();
    items.into_iter().for_each(|item| groups.entry(key(&item)).or_default().push(item));
    groups
}
