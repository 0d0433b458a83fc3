//! Decides which of several changes is behind a harm, whatever kind of harm it is. Each is tried
//! without the other. One that does the harm alone explains the nodes that took it, and one is
//! cleared only on evidence.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Question, Rollout,
    harm::{Assessment, Harm, Strength},
    trial::Trial,
};
use crate::{history::group_by, stats::Estimate, summary::Metric, version::Version};

/// What some trials say about a harm that others have shown.
#[derive(Clone, Copy)]
enum Showing {
    Harm(Option<Estimate>),
    Clear,
    Unsure,
}

pub(super) struct Blame<'r, 'a> {
    /// The changes to name, in order.
    pub versions: BTreeSet<&'a Version>,
    /// Each was shown to be harmless without the others.
    pub is_combination: bool,
    /// On the trials that the blame rests on.
    pub assessment: Assessment<'r, 'a>,
}

/// The other versions that may have a part in it: those that many affected nodes took at the same
/// time, and those that they all have and some unaffected ones do not.
pub(super) fn companions<'a>(
    target: &Version,
    harm: &Harm<'_, 'a>,
    exposed: &[&Trial<'a>],
) -> BTreeSet<&'a Version> {
    let trials = || harm.affected.iter().map(|it| it.trial);
    let brought =
        group_by(trials().flat_map(|trial| &trial.change), |&&version| version).into_iter();
    let common =
        brought.filter(|(_, all)| 4 * all.len() >= harm.affected.len()).map(|(version, _)| version);
    let has = |trial: &Trial<'_>, version| trial.stay.versions.holds(version);
    let held = trials().take(1).flat_map(|trial| trial.stay.epoch().versions.iter());
    let held = held.filter(|&it| {
        trials().all(|trial| has(trial, it)) && !exposed.iter().all(|trial| has(trial, it))
    });
    common.chain(held).filter(|&version| version != target).collect()
}

/// None when the blame lies elsewhere.
pub(super) fn settle<'r, 'a>(
    rollout: &'r Rollout<'a>,
    others: &BTreeMap<&'a Version, Rollout<'a>>,
    question: &Question<'a>,
    found: Assessment<'r, 'a>,
) -> Option<Blame<'r, 'a>> {
    let (target, harm) = (rollout.target, found.harm.as_ref()?);
    let (mut versions, mut needed, mut dropped) =
        (BTreeSet::from([target]), Vec::new(), Vec::new());
    let mut excess = None;
    for other in companions(target, harm, &found.exposed) {
        let holds = |trial: &Trial<'_>, version| trial.stay.versions.holds(version);
        let affected = |chosen: &dyn Fn(&Trial<'_>) -> bool| {
            harm.affected.iter().filter(|it| chosen(it.trial)).count()
        };
        // Where it does strike, it strikes this share of the nodes.
        let share = affected(&|it| holds(it, other)) as f64
            / found.exposed.iter().filter(|it| holds(it, other)).count() as f64;
        let show = |rollout: &Rollout<'a>, keep: &(dyn Fn(&Trial<'a>) -> bool + Sync)| {
            showing(&rollout.assess(question, keep).0, harm.effect, share)
        };
        let theirs = &others[other];
        if affected(&|it| !holds(it, other)) == 0
            && matches!(show(rollout, &|it| !holds(it, other)), Showing::Clear)
            && matches!(show(theirs, &|it| !holds(it, target)), Showing::Clear)
        {
            versions.insert(other);
            needed.push(other);
            continue;
        }
        if affected(&|it| it.brings(other)) == 0 {
            continue;
        }
        let together = match show(rollout, &|it| it.brings(other)) {
            Showing::Harm(effect) => effect,
            _ => None,
        };
        let beyond = |part| excess_over(together?, part?, question.metric()?);
        match (show(rollout, &|it| !it.brings(other)), show(theirs, &|it| !it.brings(target))) {
            (Showing::Harm(_), Showing::Harm(_)) => dropped.push(other),
            (Showing::Harm(own), _) => dropped.extend(beyond(own).map(|_| other)),
            (_, Showing::Harm(theirs)) => match beyond(theirs) {
                Some(rest) => excess = Some((other, rest)),
                None => dropped.push(other),
            },
            (_, Showing::Clear) => {}
            (Showing::Clear, Showing::Unsure) => dropped.push(other),
            (Showing::Unsure, Showing::Unsure) => {
                versions.extend(
                    (2 * affected(&|it| it.brings(other)) > harm.affected.len()).then_some(other),
                );
            }
        }
    }

    let keep = |it: &Trial<'a>| {
        needed.iter().all(|other| it.stay.versions.holds(other))
            && !dropped.iter().any(|other| it.brings(other))
    };
    let mut assessment = if needed.is_empty() && dropped.is_empty() {
        found
    } else {
        rollout.assess(question, &keep).0
    };
    let harm = assessment.harm.as_mut().filter(|harm| harm.strength >= Strength::Suspected)?;
    versions.retain(|&version| {
        needed.contains(&version) || harm.affected.iter().any(|it| it.trial.brings(version))
    });
    if let Some((other, rest)) = excess {
        harm.effect = Some(rest);
        harm.notes.push(format!("The effect is what is left once that of {other} is taken off."));
    }
    let is_combination = !needed.is_empty() && needed.len() + 1 == versions.len();
    Some(Blame { versions, is_combination, assessment })
}

fn showing(assessment: &Assessment<'_, '_>, effect: Option<Estimate>, share: f64) -> Showing {
    let would_have_shown = (1.0 - share.min(0.96)).powi(assessment.exposed.len() as i32) <= 0.05;
    let is_ruled_out = effect.is_none_or(|effect| {
        assessment.change.is_some_and(|it| it.plus(2.0) < effect.median / 2.0)
    });
    match &assessment.harm {
        Some(harm) if harm.strength > Strength::Doubt => Showing::Harm(harm.effect),
        None if would_have_shown && is_ruled_out => Showing::Clear,
        _ => Showing::Unsure,
    }
}

/// What two changes cost together beyond what one costs alone, if that is clearly more.
fn excess_over(together: Estimate, part: Estimate, metric: Metric) -> Option<Estimate> {
    let rest =
        Estimate { median: together.median - part.median, error: together.error.hypot(part.error) };
    (rest.median > metric.limit().max(part.median / 2.0) && rest.plus(-4.0) > 0.0).then_some(rest)
}
