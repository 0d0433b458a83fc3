//! How a rollout's claim stands, given what its nodes have run since.

use std::borrow::Cow;

use gpuvitals_model::finding::Standing;

use super::{Signal, numerics::digest, outcomes::is_failing};
use crate::{
    history::{History, LOOKBACK, Stay},
    report::{Claim, Culprit},
    summary::Metric,
};

/// None for one with no culprit whose nodes have all moved on.
pub(crate) fn as_it_stands<'c>(claim: &'c Claim, history: &History) -> Option<Cow<'c, Claim>> {
    let affected = || claim.affected.iter().map(|&(id, level)| (history.stay(id), level));
    let (Culprit::Upgrade { versions, .. }, Some(signal)) = (&claim.culprit, &claim.signal) else {
        return affected()
            .any(|(stay, _)| stay.is_open() && stay.node.is_in_service())
            .then_some(Cow::Borrowed(claim));
    };
    let has_them = |stay: &Stay<'_>| versions.iter().all(|version| stay.versions.holds(version));
    let remaining = || affected().map(|(stay, _)| stay).filter(|stay| stay.node.is_in_fleet());
    let is_running = remaining().any(|stay| has_them(&stay.at(stay.unit.last_run_epoch())));
    let is_cost = matches!(signal, Signal::Cost(..));
    if matches!(signal, Signal::Silence)
        || (is_running && !(is_cost && claim.standing == Standing::Suspected))
    {
        return Some(Cow::Borrowed(claim));
    }

    let outcomes = Vec::from_iter(affected().filter_map(|(stay, level)| {
        let without =
            stay.later().filter(|later| later.runs > 0 && !has_them(later)).take(LOOKBACK);
        without.filter_map(|later| is_cured(signal, stay, later, level)).reduce(|a, b| a || b)
    }));
    let is_cured =
        !outcomes.is_empty() && 2 * outcomes.iter().filter(|&&it| it).count() >= outcomes.len();
    let (standing, note) = match (is_running, is_cured) {
        (true, true) => {
            (Standing::Confirmed, "Nodes that left the version have recovered, which confirms it.")
        }
        (false, true) => {
            (Standing::Recovered, "No affected node runs it now, and they have recovered.")
        }
        (false, false)
            if remaining().next().is_none()
                && outcomes.is_empty()
                && !runs_on_others(history, claim) =>
        {
            (Standing::Recovered, "No node runs it now.")
        }
        _ => return Some(Cow::Borrowed(claim)),
    };
    let mut claim = Claim { standing, ..claim.clone() };
    claim.notes.push(note.into());
    Some(Cow::Owned(claim))
}

/// In a pool that replaces its machines, others have the version when the affected are gone.
fn runs_on_others(history: &History, claim: &Claim) -> bool {
    let Culprit::Upgrade { versions, .. } = &claim.culprit else { return false };
    let births = versions
        .iter()
        .filter_map(|version| history.arrivals.get(version))
        .flat_map(|it| it.values());
    let latest = births.flat_map(|arrivals| arrivals.births.iter().rev().take(100));
    latest.map(|&(_, id)| history.stay(id)).any(|stay| stay.is_open() && stay.node.is_in_fleet())
}

/// None if `later` does not show.
fn is_cured(signal: &Signal, harmed: Stay<'_>, later: Stay<'_>, below: f32) -> Option<bool> {
    match signal {
        Signal::Cost(probe, metric) => {
            let column = later.unit.column(&probe.check, probe.hint)?;
            let lag =
                if *metric == Metric::Time { later.cut.cases.get(column)?.lag.get() } else { 0.0 };
            Some(later.cut.windows(column, *metric)?.latest()?.value + lag < below)
        }
        Signal::Failure(probe, _) | Signal::Absence(probe) => {
            is_failing(probe, later).map(|failing| !failing)
        }
        Signal::Numerics(probe) => {
            Some(digest(probe, later).bits()? == digest(probe, harmed.earlier().next()?).bits()?)
        }
        Signal::Xid(_) | Signal::Silence => Some(true),
    }
}
