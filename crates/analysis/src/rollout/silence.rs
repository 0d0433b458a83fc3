//! Nodes that stop reporting after the change.

use std::collections::BTreeSet;

use super::{
    Group,
    harm::Assessment,
    incidence::{self, Onset, Subject, Test, are_enough},
    trial::Trial,
};
use crate::{
    clock::{DAY, Tick, WEEK, days},
    history::Stay,
    presence::{Presence, is_expected},
    stats::middle,
};

/// An imported node may simply have been retired, unless its rows end this soon after the change.
const RUNS_AFTER_CHANGE: u32 = 4;
/// Like nodes that fall silent this close to the upgraded ones do so at the same time.
pub(super) const SAME_TIME: Tick = DAY;

fn silent_since(stay: Stay<'_>) -> Option<Tick> {
    let Presence::Silent(since) = stay.node.presence() else { return None };
    // One that passed and then shut down cleanly was scaled down.
    let has_left = stay.node.has_stopped && stay.passed_runs > 0;
    (stay.later().next().is_none() && !has_left).then_some(since)
}

pub(super) fn since(trial: &Trial<'_>) -> Option<Tick> {
    let is_soon = trial.stay.node.has_agent || trial.stay.runs <= RUNS_AFTER_CHANGE;
    silent_since(trial.stay).filter(|_| is_soon && counts(trial))
}

fn counts(trial: &Trial<'_>) -> bool {
    let node = trial.stay.node;
    !node.is_short_lived && (node.has_agent || trial.baseline.is_some_and(|it| it.is_steady))
}

pub(super) fn assess<'r, 'a>(group: &Group<'_, 'r, 'a>) -> Assessment<'r, 'a> {
    let exposed = Vec::from_iter(group.trials().filter(|trial| counts(trial)));
    let Some(when) = middle(exposed.iter().filter_map(|trial| since(trial))) else {
        return Assessment { exposed, ..Assessment::default() };
    };
    let (from, opens, closes) =
        (when.saturating_sub(WEEK), when.saturating_sub(SAME_TIME), when.saturating_add(SAME_TIME));
    let cohorts = BTreeSet::from_iter(group.waves.iter().map(|wave| wave.cohort));
    let others =
        cohorts.into_iter().flat_map(|cohort| group.rollout.history.stays(cohort, from..=when));
    let mut others = Vec::from_iter(others.filter(|it| !it.versions.holds(group.rollout.target)));
    others.sort_by_key(|stay| stay.order());

    let gone_by = |stay: &Stay<'_>, time| {
        stay.is_open() && stay.node.presence != Presence::Reporting && stay.node.last_heard < time
    };
    let gone = others.iter().filter(|it| gone_by(it, opens) && !it.node.is_short_lived).count();
    let watched: f64 = others
        .iter()
        .map(|it| days(it.end.min(when) - it.start.max(from).min(it.end.min(when))))
        .sum();
    let usual = (gone as f64 / watched.max(1.0)).min(1.0);
    // What is missing from imported history counts only where nearly all nodes stay in it.
    let imported = || others.iter().filter(|it| !it.node.has_agent);
    let is_complete =
        10 * imported().filter(|it| gone_by(it, closes)).count() <= imported().count();

    let onset = |stay: Stay<'_>, at: Tick| {
        let is_early = at.saturating_sub(stay.start) <= DAY;
        Onset { at, is_early, is_outright: is_early }
    };
    let stayed = |it: &&Stay<'a>| {
        it.later().next().is_none_or(|next| next.start > closes) && !gone_by(it, opens)
    };
    let controls =
        others.iter().filter(stayed).filter(|it| !it.node.has_agent || is_expected(it.node));
    let mut subjects = Vec::from_iter(controls.map(|&stay| {
        let harm = silent_since(stay)
            .filter(|&at| at <= closes)
            .map(|at| Onset { is_early: true, ..onset(stay, at) });
        Subject {
            stay,
            trial: None,
            harm,
            chance: 0.0,
            has_past: true,
            is_controlled: true,
            recovers_below: f32::MAX,
        }
    }));
    let is_controlled = are_enough(subjects.iter().map(|it| it.stay));
    subjects.extend(exposed.iter().map(|&trial| {
        let at =
            since(trial).filter(|_| trial.stay.node.has_agent || (is_complete && is_controlled));
        let harm = at.map(|at| onset(trial.stay, at));
        Subject {
            stay: trial.stay,
            trial: Some(trial),
            harm,
            chance: usual,
            has_past: trial.baseline.is_some(),
            is_controlled,
            recovers_below: f32::MAX,
        }
    }));
    let mut harm = Test::lasting(true, 1).apply(&subjects, "stopped reporting after the change");
    harm.iter_mut().for_each(|harm| incidence::list(harm, &subjects, "reporting", "silent"));
    Assessment { harm, exposed, change: None }
}
