//! What a test of one signal concludes.

use gpuvitals_model::finding::Role;
use internment::ArcIntern;
use rustc_hash::{FxHashMap, FxHashSet};

use super::trial::Trial;
use crate::{
    clock::Tick,
    history::Stay,
    report::{MOST_ROWS, Row, Seen},
    stats::Estimate,
    summary::Fault,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Strength {
    /// It withholds "go", and more nodes or runs will settle it.
    Doubt,
    /// It is real, but something other than the upgrade may be behind it.
    Unattributed,
    Suspected,
    Confirmed,
}

pub(super) struct Harm<'r, 'a> {
    pub strength: Strength,
    pub affected: Vec<Affected<'r, 'a>>,
    /// It concerns every trial, not only those in which it shows.
    pub is_general: bool,
    /// It began after the early runs.
    pub is_late: bool,
    pub effect: Option<Estimate>,
    pub fault: Option<ArcIntern<Fault>>,
    pub controls: usize,
    pub notes: Vec<String>,
    pub rows: Vec<Row>,
}

#[derive(Clone, Copy)]
pub(super) struct Affected<'r, 'a> {
    pub trial: &'r Trial<'a>,
    pub since: Tick,
    /// For time or memory: the level halfway back to the baseline's.
    pub recovers_below: f32,
}

/// One signal on some of a rollout's trials.
#[derive(Default)]
pub(super) struct Assessment<'r, 'a> {
    pub harm: Option<Harm<'r, 'a>>,
    /// Those that could have shown it.
    pub exposed: Vec<&'r Trial<'a>>,
    /// For time or memory: their change.
    pub change: Option<Estimate>,
}

impl<'r, 'a> Harm<'r, 'a> {
    pub(super) fn new(strength: Strength, affected: Vec<Affected<'r, 'a>>, note: String) -> Self {
        let (is_general, is_late, effect, fault, controls, rows) = Default::default();
        Self {
            strength,
            affected,
            is_general,
            is_late,
            effect,
            fault,
            controls,
            notes: vec![note],
            rows,
        }
    }

    /// The first of the strongest.
    pub(super) fn strongest(all: impl IntoIterator<Item = Option<Self>>) -> Option<Self> {
        all.into_iter()
            .flatten()
            .reduce(|best, next| if next.strength > best.strength { next } else { best })
    }

    /// Lists the first nodes of each GPU model in each role, a row a node. Controls are of the
    /// affected models only.
    pub(super) fn list(&mut self, rows: impl IntoIterator<Item = (Stay<'a>, Role, Tick, Seen)>) {
        let models =
            FxHashSet::from_iter(self.affected.iter().map(|it| &it.trial.stay.unit.cohort.model));
        let (mut counts, mut listed) = (FxHashMap::default(), FxHashSet::default());
        for (stay, role, at, seen) in rows {
            let model = &stay.unit.cohort.model;
            let room = match role {
                Role::Affected => MOST_ROWS,
                Role::Control if !models.contains(model) => 0,
                _ => MOST_ROWS / 4,
            };
            let count = counts.entry((role as usize, model)).or_insert(0);
            if *count < room && listed.insert(stay.id.unit.node) {
                *count += 1;
                self.rows.push(Row::new(stay, role, at, seen));
            }
        }
    }
}
