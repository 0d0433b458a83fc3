//! Nodes that came with the version, or came back with other GPUs. They have no past, so they are
//! compared with peers on an older version.

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::{compare_versions, component::CPU};
use rustc_hash::FxHashSet;

use super::{
    reader::Reader,
    trial::Trial,
    wave::{CONTROLS, Control, LEAST_CONTROLS, MOST_WAVES, Peers, Wave},
};
use crate::{
    clock::{DAY, HOUR, Tick, WEEK},
    history::{Arrivals, Stay, group_by},
    summary::Cohort,
    version::{SELF_TEST, VARIOUS, Version},
};

/// With more versions of a component than this in use at once, jobs are bringing their own.
const MOST_VERSIONS: usize = 8;

/// One wave for each day on which some came, while older versions were about.
pub(super) fn waves<'a>(
    reader: &Reader<'a>,
    target: &'a Version,
    cohort: &'a Cohort,
    arrivals: &Arrivals,
) -> Vec<Wave<'a>> {
    let history = reader.history;
    let Some(&(first_birth, _)) = arrivals.births.first().filter(|_| is_software(target)) else {
        return Vec::new();
    };
    let appeared =
        arrivals.steps.iter().map(|&id| history.stay(id).start).fold(first_birth, Tick::min);
    let older = older_versions(reader, target, cohort, appeared);
    let is_mixed = !older.values().any(|&is_established| is_established);

    let (mut waves, mut births) = (Vec::new(), arrivals.births.iter().peekable());
    while let Some(&&(start, _)) =
        births.peek().filter(|_| !older.is_empty() && waves.len() < MOST_WAVES)
    {
        let end = start.saturating_add(DAY);
        reader.read_until(end);
        let is_older = |stay: &Stay<'a>| {
            stay.versions.instead_of(target).is_some_and(|it| older.contains_key(it))
        };
        let mut peers = Vec::from_iter(
            history.stays(cohort, start.saturating_sub(WEEK)..=end).filter(is_older),
        );
        if peers.is_empty() {
            break;
        }
        let stays = std::iter::from_fn(|| births.next_if(|(time, _)| *time < end));
        let stays = Vec::from_iter(stays.map(|&(_, id)| history.stay(id)));
        stays.iter().for_each(|&stay| reader.read(stay));
        let old = |peer: &Stay<'a>| peer.epoch().versions.instead_of(target).unwrap_or(target);
        let own = FxHashSet::from_iter(stays.iter().flat_map(|stay| stay.epoch().versions.iter()));
        let is_like =
            |peer: &Stay<'a>| peer.versions.iter().all(|it| it == old(peer) || own.contains(it));
        prefer(&mut peers, |peer| !reader.is_blamed(old(peer)));
        let is_concurrent = prefer(&mut peers, |peer| peer.end >= start);
        let cpu = |stay: Stay<'a>| stay.epoch().versions.get(CPU);
        let cpus = group_by(&stays, |&&stay| cpu(stay)).into_iter();
        let usual_cpu = cpus.max_by_key(|(_, all)| all.len()).and_then(|(cpu, _)| cpu);
        let has_like_hosts = prefer(&mut peers, |&peer| cpu(peer) == usual_cpu);
        prefer(&mut peers, is_like);

        let commonest =
            group_by(&peers, |peer| old(peer)).into_iter().max_by_key(|(_, all)| all.len());
        let from = commonest.map_or(target, |(version, _)| version);
        let theirs =
            FxHashSet::from_iter(peers.iter().flat_map(|peer| peer.epoch().versions.iter()));
        let components = BTreeSet::from_iter(theirs.iter().map(|version| &version.component));
        let is_new = |it: &&Version| !theirs.contains(it) && components.contains(&it.component);
        let trial = |stay: Stay<'a>| {
            let change = stay.epoch().versions.iter().filter(is_new);
            let mut trial =
                Trial::newcomer(stay, from, change.filter(|it| is_software(it)).collect());
            trial.has_another_cpu = !has_like_hosts || cpu(stay) != usual_cpu;
            trial.inherits =
                reader.status(from).filter(|_| reader.is_blamed(from)).map(|it| (from, it));
            trial.end = Some((0, true));
            trial
        };
        // Other self-tests measure other things.
        let revision = stays
            .iter()
            .min_by_key(|stay| stay.order())
            .and_then(|it| it.epoch().versions.get(SELF_TEST));
        peers.retain(|peer| peer.versions.get(SELF_TEST) == revision);
        let mut wave = Wave::new(cohort, start, DAY / 4, stays.into_iter().map(trial).collect());
        let sample = wave.sample(peers, CONTROLS);
        sample.iter().for_each(|&stay| reader.read(stay));
        let control = |stay: Stay<'a>| Control {
            stay,
            start: None,
            before_gap: None,
            ends: vec![Some(&stay.epoch().cut)],
        };
        (wave.controls, wave.ends) = (sample.into_iter().map(control).collect(), vec![end]);
        wave.peers = Some(match (is_mixed, is_concurrent) {
            (true, _) => Peers::Mixed,
            (false, true) => Peers::Concurrent,
            (false, false) => Peers::Departed,
        });
        waves.push(wave);
    }
    waves
}

/// Other self-tests or another processor on a new machine are no rollout.
fn is_software(version: &Version) -> bool {
    ![SELF_TEST, CPU].contains(&version.component.as_str())
}

/// Keeps only these peers, if they are enough, and says whether they were.
fn prefer<'a>(peers: &mut Vec<Stay<'a>>, is_better: impl Fn(&Stay<'a>) -> bool) -> bool {
    let better = Vec::from_iter(peers.iter().copied().filter(is_better));
    let are_enough = better.len() >= LEAST_CONTROLS.min(peers.len());
    if are_enough {
        *peers = better;
    }
    are_enough
}

/// The versions that `target` can be taken to replace, and whether each was established before it.
/// Of two that appeared together, the lower is the older.
fn older_versions<'a>(
    reader: &Reader<'a>,
    target: &Version,
    cohort: &Cohort,
    appeared: Tick,
) -> BTreeMap<&'a Version, bool> {
    let until = appeared.saturating_add(HOUR);
    reader.read_until(until);
    let (mut older, mut seen) = (BTreeMap::new(), FxHashSet::default());
    for stay in reader.history.stays(cohort, appeared.saturating_sub(WEEK)..=until) {
        let other = stay.epoch().versions.instead_of(target);
        let Some(other) = other.filter(|it| it.number != VARIOUS) else { continue };
        if seen.insert(other) && seen.len() > MOST_VERSIONS {
            return BTreeMap::new();
        }
        let is_established =
            (1..appeared).contains(&stay.second_run) || appeared.saturating_sub(stay.start) >= HOUR;
        if is_established
            || (stay.index() == 0 && compare_versions(&other.number, &target.number).is_lt())
        {
            *older.entry(other).or_default() |= is_established;
        }
    }
    older
}
