//! Keeps each rollout's judgement until something that it rests on changes, and lays the clock,
//! heartbeats and acknowledgements over the result.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use gpuvitals_model::finding::{Acknowledgement, Cause, Finding, Kind};
use jiff::Timestamp;
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    Analysis, Contact, Pins, Profile,
    clock::{Tick, tick},
    history::{History, NodeId, UnitId},
    local,
    report::{Culprit, Report},
    rollout::{self, Judgement, Reader, Reads, Status, Statuses, as_it_stands},
    roster::Roster,
    version::{Version, version},
};

/// Blame moves baselines, which can move blame. This many rounds settle any real history.
const MOST_ROUNDS: usize = 8;

/// What is known apart from the records.
#[derive(Clone, Copy)]
pub struct Overlay<'a> {
    pub now: Timestamp,
    /// By node.
    pub contact: &'a dyn Fn(&str) -> Option<Contact>,
    /// Nodes that an operator took out of the fleet. What they reported is still evidence.
    pub retired: &'a BTreeSet<String>,
    pub acknowledgements: &'a [Acknowledgement],
    /// What to call a GPU, given its node and its UUID.
    pub gpu_label: &'a dyn Fn(&str, &str) -> String,
}

/// One rollout, as far as it has been judged.
#[derive(Debug, Default)]
struct Kept {
    reads: Reads,
    judgements: Vec<(Assumptions, Arc<Judgement>)>,
}

/// The statuses that a judgement depends on.
type Assumptions = Vec<(Version, Option<Status>)>;

/// Whatever it has been given before, it answers as a new one would for the latest profiles.
#[derive(Debug, Default)]
pub struct Analyzer {
    history: History,
    roster: Roster,
    rollouts: FxHashMap<Version, Kept>,
    /// The pins that each rollout needs, and how many rollouts need each.
    pins: FxHashMap<Version, Box<[(UnitId, Tick)]>>,
    pin_counts: BTreeMap<(UnitId, Tick), u32>,
    /// Nodes whose pins may not be those that are needed.
    to_check: FxHashSet<NodeId>,
    judged: u64,
}

impl Analyzer {
    /// Takes a node's latest profile. One that had left the fleet is back until the next `expire`.
    pub fn update(&mut self, profile: Profile) {
        let id = self.history.update(profile);
        self.roster.admit(&mut self.history, id);
        self.to_check.insert(id);
    }

    /// Lets go of the nodes that are long gone, but for their evidence, and names them.
    pub fn expire(&mut self, overlay: Overlay<'_>) -> Vec<Arc<str>> {
        self.roster.update(&mut self.history, overlay)
    }

    /// The nodes whose summaries do not have the pins that the rollouts need. Give them those and
    /// `update` them, or the next analysis goes without these controls.
    pub fn missing_pins(&mut self) -> Vec<(Arc<str>, Pins)> {
        self.plan();
        let ids = std::mem::take(&mut self.to_check).into_iter();
        let differing = ids.filter_map(|id| {
            let (node, needed) = (self.history.node(id), self.pins_of(id));
            let has = node
                .units
                .iter()
                .flat_map(|unit| unit.pins.iter().map(|pin| (&unit.cohort, pin.0)));
            let is_right = has.clone().count() == needed.0.len()
                && has.into_iter().all(|(cohort, time)| needed.0.contains(&(cohort.clone(), time)));
            (!is_right).then(|| (node.name.clone(), needed))
        });
        differing.collect()
    }

    /// The pins that the node needed when `missing_pins` was last asked.
    pub fn pins(&self, node: &str) -> Pins {
        self.history.id(node).map(|id| self.pins_of(id)).unwrap_or_default()
    }

    fn pins_of(&self, node: NodeId) -> Pins {
        let (first, last) = (UnitId { node, index: 0 }, UnitId { node, index: u32::MAX });
        let needed =
            self.pin_counts.range((first, 0)..(last, 0)).filter_map(|(&(unit, time), _)| {
                Some((self.history.node(node).units.get(unit.index as usize)?.cohort.clone(), time))
            });
        Pins(needed.collect())
    }

    /// How many times a rollout has been judged.
    pub fn judged(&self) -> u64 {
        self.judged
    }

    /// Forgets the judgements that are out of date, and works out what their rollouts need now.
    fn plan(&mut self) {
        let changes = std::mem::take(&mut self.history.changes);
        let outdated =
            self.rollouts.iter().filter(|(_, kept)| kept.reads.are_outdated_by(&changes));
        let mut targets = FxHashSet::from_iter(outdated.map(|(target, _)| target.clone()));
        targets.extend(changes.versions);
        let (history, statuses) = (&self.history, &Statuses::default());
        let plans: Vec<_> = (Vec::from_iter(targets).into_par_iter())
            .map(|target| {
                let reader = Reader::new(history, statuses);
                rollout::plan(&reader, &target);
                let (reads, pins) = (reader.reads.into_inner(), reader.pins.into_inner());
                (target, reads, pins)
            })
            .collect();
        for (target, reads, pins) in plans {
            let old = self.pins.remove(&target).unwrap_or_default();
            if *old != *pins {
                pins.iter().for_each(|&pin| *self.pin_counts.entry(pin).or_default() += 1);
                for pin in &old {
                    if self.pin_counts.get_mut(pin).is_some_and(|count| {
                        *count -= 1;
                        *count == 0
                    }) {
                        self.pin_counts.remove(pin);
                    }
                }
                self.to_check.extend(pins.iter().chain(&old).map(|(unit, _)| unit.node));
            }
            self.rollouts.remove(&target);
            if self.history.arrivals.contains_key(&target) {
                let mut kept = Kept::default();
                kept.reads.merge(reads);
                self.pins.extend((!pins.is_empty()).then(|| (target.clone(), pins.into())));
                self.rollouts.insert(target, kept);
            }
        }
    }

    /// Call `expire` first, with the same overlay.
    pub fn analyse(&mut self, overlay: Overlay<'_>) -> Analysis {
        self.plan();
        let (mut statuses, mut judgements) = (Statuses::default(), Vec::new());
        let mut used = Vec::new();
        for _ in 0..MOST_ROUNDS {
            judgements = self.judge(&statuses);
            used.extend(judgements.iter().filter(|it| it.evidence.is_some()).cloned());
            let blamed = judgements
                .iter()
                .flat_map(|it| &it.claims)
                .filter(|it| it.culprit != Culprit::Unknown);
            let found = statuses_of(&Report::of(&self.history, blamed, overlay).findings);
            if found == statuses {
                break;
            }
            statuses = found;
        }
        let used = FxHashSet::from_iter(used.iter().map(Arc::as_ptr));
        for kept in self.rollouts.values_mut() {
            kept.judgements
                .retain(|(_, it)| it.evidence.is_none() || used.contains(&Arc::as_ptr(it)));
        }

        judgements.retain(|judgement| judgement.evidence.is_some());
        judgements.sort_by(|a, b| {
            a.evidence.as_ref().map(|it| &it.target).cmp(&b.evidence.as_ref().map(|it| &it.target))
        });
        let (now, members) = (tick(overlay.now), self.roster.members(&self.history, overlay));
        let claims = judgements.iter().flat_map(|judgement| &judgement.claims);
        let claims = Vec::from_iter(claims.filter_map(|claim| as_it_stands(claim, &self.history)));
        let claims = Vec::from_iter(claims.iter().map(|claim| &**claim));
        let (unexplained, advisories) = local::examine(&members, &claims, now);
        let report = Report::of(&self.history, claims.into_iter().chain(&unexplained), overlay);
        let versions = self.history.arrivals.keys().cloned().collect();
        Analysis::new(now, report, advisories, judgements, self.roster.snapshot(members), versions)
    }

    /// Every rollout, given these statuses.
    fn judge(&mut self, statuses: &Statuses) -> Vec<Arc<Judgement>> {
        let find = |kept: &Kept| {
            let holds = |asked: &[(Version, Option<Status>)]| {
                asked.iter().all(|(version, status)| statuses.get(version) == status.as_ref())
            };
            kept.judgements
                .iter()
                .find(|(asked, _)| holds(asked))
                .map(|(_, judgement)| Arc::clone(judgement))
        };
        let mut unjudged =
            Vec::from_iter(self.rollouts.iter_mut().filter(|(_, kept)| find(kept).is_none()));
        self.judged += unjudged.len() as u64;
        let history = &self.history;
        unjudged.par_iter_mut().for_each(|(target, kept)| {
            let reader = Reader::new(history, statuses);
            let judgement = Arc::new(Judgement::of(&reader, target));
            let asked =
                reader.asked.take().into_iter().map(|it| (it.clone(), statuses.get(it).cloned()));
            kept.judgements.push((asked.collect(), judgement));
            kept.reads.merge(reader.reads.take());
        });
        self.rollouts.values().filter_map(find).collect()
    }
}

fn statuses_of(findings: &[Finding]) -> Statuses {
    let mut statuses = Statuses::default();
    for finding in
        findings.iter().filter(|it| it.cause == Cause::Upgrade && it.kind != Kind::NumericsChanged)
    {
        for change in &finding.changes {
            let status =
                statuses.entry(version(&change.component, &change.to)).or_insert(Status::Accepted);
            if finding.stops_rollout() && *status == Status::Accepted {
                *status = Status::Blamed { costs: false, failures: BTreeSet::new() };
            }
            if let Status::Blamed { costs, failures } = status
                && finding.stops_rollout()
            {
                *costs |= matches!(finding.kind, Kind::Slower | Kind::MoreMemory);
                if matches!(finding.kind, Kind::WrongResult | Kind::Failure) {
                    failures.extend(
                        finding
                            .cases
                            .iter()
                            .cloned()
                            .map(Some)
                            .chain(finding.cases.is_empty().then_some(None)),
                    );
                }
            }
        }
    }
    statuses
}
