//! The runs that would bring a verdict sooner than the nodes' schedules do.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;

use crate::{
    Analysis,
    clock::{DAY, Tick},
    history::{Member, Stay},
    rollout::{Bound, Evidence},
    summary::{Cohort, EARLY_RUNS, LATEST_RUNS},
};

/// A run that would bring a verdict sooner.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rerun {
    pub node: String,
    pub reason: RerunReason,
    /// The time of the node's last run, in seconds since 1970. It moves when a request has worked.
    pub last_run: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RerunReason {
    /// It has changed, and has too few runs since.
    Upgraded,
    /// It has not, and too few such nodes have run since others did.
    Control,
}

/// Enough for five upgraded nodes to confirm a large slowdown among 60 cases.
const CONTROLS: usize = 30;
/// The upgraded nodes that go on running while a case is in doubt.
const FOR_MORE_EVIDENCE: usize = 10;
/// A node that has run this often with nothing to time will not do better next time.
const MOST_TRIES: u32 = 2 * EARLY_RUNS as u32;

fn is_recent(analysis: &Analysis, time: Tick) -> bool {
    analysis.now.saturating_sub(time) < DAY
}

/// Whether its unit has taken the version within a day.
fn has_just_taken(analysis: &Analysis, stay: Stay<'_>, rollout: &Evidence) -> bool {
    stay.unit
        .took(&rollout.target)
        .is_some_and(|time| time >= rollout.started && is_recent(analysis, time))
}

/// The first few upgraded units that can be tested, as far as their windows have room for more runs.
pub(crate) fn for_more_evidence<'a>(
    analysis: &'a Analysis,
    rollout: &Evidence,
    cohort: &Cohort,
) -> Vec<Stay<'a>> {
    let stays = analysis
        .fleet
        .members
        .iter()
        .filter(|member| member.can_be_tested())
        .flat_map(Member::stays);
    let upgraded = stays
        .filter(|&stay| stay.unit.cohort == *cohort && has_just_taken(analysis, stay, rollout));
    upgraded
        .take(FOR_MORE_EVIDENCE)
        .filter(|stay| (stay.unit.latest().runs as usize) < LATEST_RUNS)
        .collect()
}

pub(crate) fn wanted(analysis: &Analysis) -> Vec<Rerun> {
    let rollouts = Vec::from_iter(
        analysis.evidence().filter(|it| !it.is_mixed && is_recent(analysis, it.latest)),
    );
    if rollouts.is_empty() {
        return Vec::new();
    }
    let is_reachable = |it: &&Member| {
        it.node.has_agent && !it.node.has_stopped && is_recent(analysis, it.node.last_heard)
    };
    let stays = analysis.fleet.serving().filter(is_reachable).flat_map(Member::stays);
    let (upgraded, steady): (Vec<_>, Vec<_>) =
        stays.partition(|&stay| rollouts.iter().any(|it| has_just_taken(analysis, stay, it)));

    let is_short = |stay: &&Stay<'_>| {
        let epoch = stay.unit.latest();
        usize::from(epoch.measured_runs) < EARLY_RUNS && epoch.runs < MOST_TRIES
    };
    let mut wanted =
        Vec::from_iter(upgraded.iter().filter(is_short).map(|&stay| (stay, RerunReason::Upgraded)));
    for (rollout, model) in
        rollouts.iter().flat_map(|it| it.models.values().map(move |model| (it, model)))
    {
        let is_barred = || {
            analysis.findings().iter().any(|finding| {
                finding.stops_rollout()
                    && finding.changes.iter().any(|it| {
                        it.to == rollout.target.number && it.component == *rollout.target.component
                    })
            })
        };
        let is_open = |it: &&Bound| {
            it.now.plus(2.0) >= it.metric.limit() && it.now.median > it.metric.limit() / 2.0
        };
        let mut cohorts = Vec::from_iter(
            model
                .bounds
                .iter()
                .filter(|it| !model.doubts.is_empty() || is_open(it))
                .map(|it| &it.cohort),
        );
        cohorts.dedup();
        for cohort in cohorts.into_iter().filter(|_| !is_barred()) {
            wanted.extend(
                for_more_evidence(analysis, rollout, cohort)
                    .into_iter()
                    .map(|stay| (stay, RerunReason::Upgraded)),
            );
        }
    }

    let mut waves: FxHashMap<_, (Tick, Vec<_>)> = FxHashMap::default();
    for stay in upgraded {
        let wave = &mut waves.entry(&stay.unit.cohort).or_default().0;
        *wave = stay.unit.latest().start.max(*wave);
    }
    for stay in steady.into_iter().filter(|stay| usize::from(stay.measured_runs) >= EARLY_RUNS) {
        if let Some(((wave, controls), current)) =
            waves.get_mut(&stay.unit.cohort).zip(stay.unit.current.as_ref())
        {
            controls.push((current.last_runs.iter().filter(|&time| time >= wave).count(), stay));
        }
    }
    for (_, mut controls) in waves.into_values() {
        // Those that have begun go first, so that the same few are asked until they are done. One
        // whose GPUs are busy gives up its place.
        controls.retain(|(runs, stay)| {
            *runs > 0
                || analysis
                    .fleet
                    .member(&stay.node.name)
                    .is_some_and(|it| it.contact.is_none_or(|it| !it.is_busy))
        });
        controls.sort_by_key(|&(runs, stay)| (Reverse(runs), stay.node.order));
        let short = controls.into_iter().take(CONTROLS).filter(|&(runs, _)| runs < EARLY_RUNS);
        wanted.extend(short.map(|(_, stay)| (stay, RerunReason::Control)));
    }

    let rerun = |(stay, reason): (Stay<'_>, _)| Rerun {
        node: stay.node.name.to_string(),
        reason,
        last_run: stay.end,
    };
    let mut reruns = Vec::from_iter(wanted.into_iter().map(rerun));
    reruns.sort();
    reruns.dedup_by(|a, b| a.node == b.node);
    reruns
}
