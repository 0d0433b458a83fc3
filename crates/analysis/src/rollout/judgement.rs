//! Puts every question to a rollout, and keeps the claims and the evidence that come of it.

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::finding::{Change, Standing};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::{
    Doubt, Evidence, ModelEvidence, Probe, Question, RUNS_A_NODE, Reader, Rollout, Scope, Signal,
    blame::{self, Blame},
    creep::{self, Chain},
    evidence::Bound,
    harm::{Assessment, Harm, Strength},
    outcomes,
    trial::Trial,
    wave::Peers,
};
use crate::{
    clock::{NEVER, Tick},
    history::{count_nodes, group_by, names},
    report::{Claim, Culprit},
    version::Version,
};

#[derive(Debug, Default)]
pub(crate) struct Judgement {
    pub claims: Vec<Claim>,
    /// None if no node has changed to the version.
    pub evidence: Option<Evidence>,
}

/// The answer to one question.
struct Answer<'r, 'a> {
    question: &'r Question<'a>,
    /// On all trials, if the upgrade is suspected.
    suspected: Option<Assessment<'r, 'a>>,
    /// On the trials that count for the gate.
    doubts: Vec<(&'a crate::version::Name, Doubt)>,
    unattributed: Option<Claim>,
    bound: Option<Bound>,
    is_exposed: bool,
}

impl Judgement {
    pub(crate) fn of<'a>(reader: &Reader<'a>, target: &'a Version) -> Self {
        let rollout = Rollout::of(reader, target);
        if rollout.waves.is_empty() {
            return Self::default();
        }
        // Nodes that took a blamed version too, or are compared with one, vouch for nothing.
        let mut companions = BTreeSet::from_iter(
            rustc_hash::FxHashSet::from_iter(rollout.trials().flat_map(|it| &it.change))
                .into_iter()
                .copied(),
        );
        companions.remove(target);
        let mut confounders =
            BTreeSet::from_iter(companions.iter().copied().filter(|it| reader.is_blamed(it)));
        let blamed = confounders.clone();
        let counts = |it: &Trial<'a>| {
            !it.inherits_costs() && !blamed.iter().any(|version| it.brings(version))
        };
        confounders.extend(
            rollout.trials().filter(|it| it.inherits_costs()).filter_map(|it| Some(it.inherits?.0)),
        );

        let answer =
            |question| Answer::to(&rollout, question, (!confounders.is_empty()).then_some(&counts));
        let mut answers: Vec<_> = rollout.questions.par_iter().map(answer).collect();
        let mut claims = blamed_claims(reader, &rollout, &mut answers);
        claims.extend(creep_claims(reader, &rollout, &answers, &claims));
        claims.extend(answers.iter_mut().filter_map(|answer| answer.unattributed.take()));

        let stays = || rollout.trials().map(|trial| trial.stay);
        let replaced = rollout.trials().flat_map(|it| {
            [
                Some(it.from),
                it.stay.earlier().next().and_then(|it| it.epoch().versions.instead_of(target)),
            ]
        });
        let origins = rollout.trials().flat_map(|it| {
            [
                origin(it, target),
                it.stay.earlier().next().and_then(|it| it.epoch().versions.origin_of(target)),
            ]
        });
        let origins = rustc_hash::FxHashSet::from_iter(origins.flatten());
        let evidence = Evidence {
            target: target.clone(),
            origins: names(origins.into_iter().map(|it| it.number.as_str())),
            from: BTreeSet::from_iter(rustc_hash::FxHashSet::from_iter(replaced.flatten()))
                .into_iter()
                .cloned()
                .collect(),
            started: stays().map(|stay| stay.start).fold(NEVER, Tick::min),
            latest: stays().map(|stay| stay.start).fold(0, Tick::max),
            nodes: count_nodes(stays()),
            is_simulated: stays().any(|stay| stay.node.is_simulated),
            is_mixed: rollout.waves.iter().all(|wave| wave.peers == Some(Peers::Mixed)),
            left_out: count_nodes(rollout.trials().filter(|it| !counts(it)).map(|it| it.stay)),
            fixes: fixes(&rollout),
            models: models(&rollout, answers, &counts),
            companions: companions.into_iter().cloned().collect(),
            confounders: confounders.into_iter().cloned().collect(),
        };
        Self { claims, evidence: Some(evidence) }
    }
}

impl<'r, 'a> Answer<'r, 'a> {
    fn to(
        rollout: &'r Rollout<'a>,
        question: &'r Question<'a>,
        counts: Option<&(impl Fn(&Trial<'a>) -> bool + Sync)>,
    ) -> Self {
        let (all, bound) = rollout.assess(question, &|_| true);
        let (counted, bound) = match counts.map(|counts| rollout.assess(question, counts)) {
            Some((counted, bound)) => (Some(counted), bound),
            None => (None, bound),
        };
        let seen = counted.as_ref().unwrap_or(&all);
        let harm = seen.harm.as_ref().filter(|_| !matches!(question.signal, Signal::Numerics(_)));
        let doubts = harm.into_iter().flat_map(|harm| {
            let models = group_by(harm.affected.iter().map(|it| it.trial.stay), |stay| {
                &stay.unit.cohort.model
            });
            models.into_iter().map(|(model, stays)| {
                let nodes = BTreeSet::from_iter(stays.iter().map(|stay| stay.node.name.clone()));
                let doubt = Doubt {
                    kind: question.signal.kind(),
                    case: question.signal.probe().and_then(|probe| probe.check.case().cloned()),
                    event: question.signal.event(),
                    nodes: nodes.into_iter().collect(),
                    note: harm.notes.join(" "),
                };
                (model, doubt)
            })
        });
        let doubts = doubts.collect();
        let unattributed =
            harm.filter(|harm| harm.strength == Strength::Unattributed).map(|harm| {
                let mut claim = claim(Culprit::Unknown, &question.signal, harm, &seen.exposed);
                claim.notes.push(format!("These nodes have {}.", rollout.target));
                claim
            });
        let is_suspected =
            all.harm.as_ref().is_some_and(|harm| harm.strength >= Strength::Suspected);
        let (is_exposed, suspected) = (!all.exposed.is_empty(), is_suspected.then_some(all));
        Self { question, suspected, doubts, unattributed, bound, is_exposed }
    }
}

fn blamed_claims<'r, 'a>(
    reader: &Reader<'a>,
    rollout: &'r Rollout<'a>,
    answers: &mut [Answer<'r, 'a>],
) -> Vec<Claim> {
    let suspected = answers.iter().filter_map(|answer| answer.suspected.as_ref());
    let companions = suspected
        .filter_map(|it| Some(blame::companions(rollout.target, it.harm.as_ref()?, &it.exposed)));
    let companions = BTreeSet::from_iter(companions.flatten()).into_iter();
    let others = BTreeMap::from_iter(companions.map(|other| (other, Rollout::of(reader, other))));
    let claim = |answer: &mut Answer<'r, 'a>| {
        let found = answer.suspected.take()?;
        // Whichever change is to blame for them, these nodes are no mystery.
        let explains = explained(found.harm.as_ref()?, &found.exposed);
        let Blame { versions, is_combination, assessment } =
            blame::settle(rollout, &others, answer.question, found)?;
        let harm = assessment.harm.as_ref()?;
        let changes = versions.iter().flat_map(|&version| {
            let own = harm.affected.iter().filter_map(|it| origin(it.trial, version));
            let mut origins = BTreeSet::from_iter(own);
            if origins.is_empty() {
                origins.extend(
                    others
                        .get(version)
                        .into_iter()
                        .flat_map(Rollout::trials)
                        .map(|trial| trial.from),
                );
            }
            origins.into_iter().map(move |from| change(from, version))
        });
        let culprit = Culprit::Upgrade {
            versions: versions.iter().copied().cloned().collect(),
            is_combination,
        };
        let claim = claim(culprit, &answer.question.signal, harm, &assessment.exposed);
        Some(Claim { changes: changes.collect(), explains, ..claim })
    };
    answers.par_iter_mut().filter_map(claim).collect()
}

/// What a trial had in place of a version that it brings.
fn origin<'a>(trial: &Trial<'a>, version: &Version) -> Option<&'a Version> {
    match trial.baseline {
        Some(baseline) => baseline.epoch().versions.origin_of(version),
        None => Some(trial.from).filter(|from| from.component == version.component),
    }
}

fn change(from: &Version, to: &Version) -> Change {
    Change { component: to.component.to_string(), from: from.number.clone(), to: to.number.clone() }
}

fn explained(harm: &Harm<'_, '_>, exposed: &[&Trial<'_>]) -> Vec<crate::history::StayId> {
    match harm.is_general {
        true => exposed.iter().map(|trial| trial.stay.id).collect(),
        false => harm.affected.iter().map(|it| it.trial.stay.id).collect(),
    }
}

fn claim(culprit: Culprit, signal: &Signal, harm: &Harm<'_, '_>, exposed: &[&Trial<'_>]) -> Claim {
    let standing = if harm.strength == Strength::Confirmed {
        Standing::Confirmed
    } else {
        Standing::Suspected
    };
    let suspects =
        harm.affected.iter().take(100).map(|it| it.trial.change.iter().copied().cloned().collect());
    Claim {
        case: signal.probe().and_then(|probe| probe.check.case().cloned()),
        event: signal.event(),
        signal: Some(signal.clone()),
        effect: harm.effect,
        fault: harm.fault.clone(),
        affected: harm.affected.iter().map(|it| (it.trial.stay.id, it.recovers_below)).collect(),
        is_late: harm.is_late,
        suspects: suspects.collect(),
        since: harm.affected.iter().map(|it| it.since).fold(NEVER, Tick::min),
        upgraded: count_nodes(exposed.iter().map(|trial| trial.stay)),
        controls: harm.controls,
        notes: harm.notes.clone(),
        rows: harm.rows.clone(),
        ..Claim::new(culprit, signal.kind(), standing)
    }
}

fn creep_claims<'a>(
    reader: &Reader<'a>,
    rollout: &Rollout<'a>,
    answers: &[Answer<'_, 'a>],
    claims: &[Claim],
) -> Vec<Claim> {
    let mut chains = FxHashMap::default();
    let claim = |answer: &Answer<'_, 'a>| {
        let (Signal::Cost(probe, metric), Scope::Cohort(cohort)) =
            (&answer.question.signal, answer.question.scope)
        else {
            return None;
        };
        let is_known = claims
            .iter()
            .any(|it| it.kind == metric.kind() && it.case.as_ref() == probe.check.case());
        let noise = answer.bound.as_ref().filter(|_| !is_known)?.noise;
        let (trials, chains) = chains.entry(cohort).or_insert_with(|| {
            let trials =
                Vec::from_iter(rollout.trials().filter(|trial| trial.stay.unit.cohort == *cohort));
            let chains = trials
                .iter()
                .take(creep::MOST_NODES)
                .filter_map(|trial| Chain::of(reader, rollout.target, trial));
            let chains = Vec::from_iter(chains);
            (trials, chains)
        });
        let harm = creep::test(chains, probe, *metric, noise)?;
        let culprit =
            Culprit::Upgrade { versions: vec![rollout.target.clone()], is_combination: false };
        let changes = chains.iter().map(|chain| change(chain.from, rollout.target)).collect();
        Some(Claim {
            changes,
            explains: explained(&harm, trials),
            ..claim(culprit, &answer.question.signal, &harm, trials)
        })
    };
    answers.iter().filter_map(claim).collect()
}

fn fixes(rollout: &Rollout<'_>) -> Vec<gpuvitals_model::CaseName> {
    let mut probes = BTreeMap::new();
    for baseline in rollout.trials().take(100).filter_map(|trial| trial.baseline) {
        for column in baseline.cut.failures.iter().map(|failed| failed.column as usize) {
            probes
                .entry(&baseline.unit.columns[column].check)
                .or_insert_with(|| Probe::of(baseline.unit, column));
        }
    }
    let group = rollout.group(Scope::Fleet, &|_| true);
    probes
        .values()
        .filter(|probe| outcomes::is_fixed(&group, probe))
        .filter_map(|probe| probe.check.case().cloned())
        .collect()
}

fn models<'a>(
    rollout: &Rollout<'a>,
    answers: Vec<Answer<'_, 'a>>,
    counts: &(impl Fn(&Trial<'a>) -> bool + Sync),
) -> BTreeMap<crate::version::Name, ModelEvidence> {
    let mut models = BTreeMap::new();
    for (model, waves) in group_by(&rollout.waves, |wave| &wave.cohort.model) {
        let trials = || waves.iter().flat_map(|wave| &wave.trials);
        let mut units: FxHashMap<_, usize> = FxHashMap::default();
        for stay in trials().filter(|trial| counts(trial)).map(|trial| trial.stay) {
            *units.entry(stay.id.unit).or_default() += usize::from(stay.measured_runs);
        }
        let mut nodes: FxHashMap<_, usize> = FxHashMap::default();
        for (unit, runs) in units.into_iter().filter(|(_, runs)| *runs > 0) {
            let best = nodes.entry(unit.node).or_default();
            *best = runs.min(RUNS_A_NODE).max(*best);
        }
        if trials()
            .any(|trial| !model.is_empty() || trial.stay.measured_runs + trial.stay.passed_runs > 0)
        {
            let evidence = ModelEvidence {
                nodes: nodes.len(),
                runs: nodes.values().sum(),
                ..ModelEvidence::default()
            };
            models.insert(model.clone(), evidence);
        }
    }
    for Answer { question, doubts, bound, is_exposed, .. } in answers {
        doubts
            .into_iter()
            .for_each(|(model, doubt)| models.entry(model.clone()).or_default().doubts.push(doubt));
        let Scope::Cohort(cohort) = question.scope else { continue };
        let Some(model) = models.get_mut(&cohort.model) else { continue };
        if let (Signal::Cost(probe, _), None, true) = (&question.signal, &bound, is_exposed) {
            model.new_cases.extend(probe.check.case().cloned());
        }
        model.bounds.extend(bound);
        if let Signal::Absence(probe) = &question.signal {
            let group = rollout.group(question.scope, counts);
            let has_passed = outcomes::has_passed(&group, probe);
            if !has_passed && outcomes::fails_with_no_precedent(&group, probe) {
                model.failing.extend(probe.check.case().cloned());
            }
            let cases = if has_passed { &mut model.proven } else { &mut model.unproven };
            cases.extend(probe.check.case().cloned());
        }
    }
    models
}
