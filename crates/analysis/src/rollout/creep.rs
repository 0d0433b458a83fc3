//! Upgrades of one component that each cost too little to see, and add up.

use gpuvitals_model::finding::Role;

use super::{
    Probe,
    harm::{Affected, Harm, Strength},
    reader::{Reader, Status},
    samples::{Difference, estimate},
    shift::CLEAR_STEP,
    trial::Trial,
};
use crate::{
    history::Stay,
    report::{Move, Seen},
    stats::{median, mostly},
    summary::Metric,
    version::{SELF_TEST, Version},
};

const MOST_EPOCHS: usize = 24;
pub(super) const MOST_NODES: usize = 64;

/// One node's latest upgrades of the component, back to one whose cost was accepted.
pub(super) struct Chain<'r, 'a> {
    pub trial: &'r Trial<'a>,
    /// The stays that they began, the latest first.
    steps: Vec<Stay<'a>>,
    pub from: &'a Version,
}

impl<'r, 'a> Chain<'r, 'a> {
    pub(super) fn of(reader: &Reader<'a>, target: &Version, trial: &'r Trial<'a>) -> Option<Self> {
        let version = |stay: Stay<'a>| {
            stay.epoch().versions.iter().find(|it| it.component == target.component)
        };
        let (mut steps, mut from, mut later) = (Vec::new(), None, trial.stay);
        for earlier in trial.stay.earlier().take(MOST_EPOCHS) {
            let (old, new) = (version(earlier), version(later)?);
            let is_accepted = new != target && reader.status(new) == Some(&Status::Accepted);
            if old.is_none()
                || is_accepted
                || earlier.versions.get(SELF_TEST) != later.versions.get(SELF_TEST)
            {
                break;
            }
            if old != Some(new) {
                steps.push(later);
                from = old;
            }
            later = earlier;
        }
        let is_step = steps.first().is_some_and(|step| step.id == trial.stay.id);
        (is_step && steps.len() >= 2 && trial.returns_to.is_none()).then_some(Self {
            trial,
            steps,
            from: from?,
        })
    }
}

pub(super) fn test<'r, 'a>(
    chains: &[Chain<'r, 'a>],
    probe: &Probe,
    metric: Metric,
    noise: f32,
) -> Option<Harm<'r, 'a>> {
    let ends = Vec::from_iter(chains.iter().filter_map(|chain| {
        let column = chain.trial.stay.unit.column(&probe.check, probe.hint)?;
        let before = level_before(*chain.steps.last()?, column, metric, noise)?;
        let now = chain
            .trial
            .stay
            .cut
            .windows(column, metric)?
            .within(usize::MAX)
            .filter(|it| it.runs >= 2)?;
        let error = before.error(noise).hypot(now.error(noise));
        Some((
            chain,
            column,
            before.value,
            Difference { value: now.value - before.value, error, shared: None },
        ))
    }));
    let whole = median(ends.iter().map(|it| it.3.value)).filter(|&whole| whole > metric.limit())?;

    // A larger step is judged on its own, with its controls.
    let small_step = |step: &Stay<'_>, column| {
        let early = step.cut.windows(column, metric)?.early()?;
        Some(early.value - level_before(*step, column, metric, noise)?.value)
            .filter(|it| it.abs() <= CLEAR_STEP + metric.margin())
    };
    let sums = Vec::from_iter(ends.iter().map(|&(chain, column, before, whole)| {
        let steps = Vec::from_iter(chain.steps.iter().filter_map(|step| small_step(step, column)));
        let value = steps.iter().sum::<f32>().min(whole.value);
        (chain, column, before, Difference { value, ..whole }, steps.len())
    }));
    // If the steps are the lesser part of it, it is the hall that drifts.
    let effect = estimate(sums.iter().map(|it| it.3))
        .filter(|it| it.plus(-4.0) > metric.limit() && it.median > whole / 2.0)?;
    if !mostly(sums.iter().map(|it| it.4 >= 2)) {
        return None;
    }
    let affected = sums.iter().map(|&(chain, _, before, ..)| Affected {
        trial: chain.trial,
        since: chain.trial.stay.start,
        recovers_below: before + effect.median / 2.0,
    });
    let note =
        "Each upgrade of this component cost too little to see, and together they cost this much.";
    let mut harm = Harm::new(Strength::Suspected, affected.collect(), note.into());
    harm.list(sums.iter().map(|&(chain, column, before, sum, _)| {
        let stay = chain.trial.stay;
        (
            stay,
            Role::Affected,
            stay.start,
            Seen::Move(Move::new(stay, column, metric, before, before + sum.value)),
        )
    }));
    Some(Harm { effect: Some(effect), is_general: true, ..harm })
}

fn level_before(
    step: Stay<'_>,
    column: usize,
    metric: Metric,
    noise: f32,
) -> Option<crate::summary::Level> {
    step.at(step.index() - 1).cut.windows(column, metric)?.baseline(noise)
}
