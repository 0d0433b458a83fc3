//! Upgrades that change a case's output bits and leave it correct.

use gpuvitals_model::finding::Role;

use super::{
    Group, Probe,
    harm::{Affected, Assessment, Harm, Strength},
    trial::Trial,
};
use crate::{
    history::{LOOKBACK, Stay, count_nodes, group_by},
    report::Seen,
    stats::mostly,
    summary::{Digest, EARLY_RUNS},
};

pub(crate) fn digest(probe: &Probe, stay: Stay<'_>) -> Digest {
    let column =
        stay.unit.column(&probe.check, probe.hint).filter(|&it| stay.cut.failures(it).is_none());
    column.and_then(|column| stay.cut.cases.get(column)).map_or(Digest::Unknown, |case| case.digest)
}

/// Whether a case that used to repeat has bits that the node never had. None if it cannot tell.
fn has_changed(probe: &Probe, trial: &Trial<'_>) -> Option<bool> {
    let baseline = trial.baseline.filter(|_| trial.can_compare(&probe.check))?;
    match (digest(probe, baseline), digest(probe, trial.stay)) {
        (Digest::Repeated(_), Digest::Varies) => {
            (baseline.runs as usize >= EARLY_RUNS).then_some(trial.returns_to.is_none())
        }
        (Digest::Repeated(old), Digest::Once(new) | Digest::Repeated(new)) => {
            let earlier = || [baseline].into_iter().chain(baseline.earlier().take(LOOKBACK));
            Some(old != new && earlier().all(|it| digest(probe, it).bits() != Some(new)))
        }
        _ => None,
    }
}

pub(super) fn assess<'r, 'a>(group: &Group<'_, 'r, 'a>, probe: &Probe) -> Assessment<'r, 'a> {
    let all = Vec::from_iter(
        group.trials().filter_map(|trial| Some((trial, has_changed(probe, trial)?))),
    );
    let exposed = all.iter().map(|&(trial, _)| trial).collect();
    if !all.iter().any(|&(_, has_changed)| has_changed) {
        return Assessment { exposed, ..Assessment::default() };
    }
    // Bits change alike on all nodes with the same versions.
    let alike = group_by(all, |(trial, _)| &trial.stay.epoch().versions).into_values();
    let changed =
        alike.filter(|alike| mostly(alike.iter().map(|it| it.1))).flatten().filter(|it| it.1);
    let affected = Vec::from_iter(changed.map(|(trial, _)| Affected {
        trial,
        since: trial.stay.start,
        recovers_below: f32::MAX,
    }));
    let stays = Vec::from_iter(affected.iter().map(|it| it.trial.stay));
    let varies = mostly(stays.iter().map(|&stay| digest(probe, stay) == Digest::Varies));
    let (now, after) = match varies {
        true => ("differs from run to run", "varying bits"),
        false => ("has other bits", "new bits"),
    };
    let strength = [Strength::Suspected, Strength::Confirmed]
        [usize::from(count_nodes(stays.iter().copied()) > 1)];
    let mut harm = Harm::new(
        strength,
        affected,
        format!("The output repeated bit for bit before the change, and now {now}."),
    );
    harm.list(stays.iter().map(|&stay| {
        (stay, Role::Affected, stay.start, Seen::Words { before: "old bits", after })
    }));
    Assessment { harm: (!stays.is_empty()).then_some(harm), exposed, change: None }
}
