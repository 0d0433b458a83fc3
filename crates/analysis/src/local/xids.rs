//! Nodes that keep logging a serious Xid which their peers hardly do.

use std::collections::BTreeMap;

use gpuvitals_model::finding::{Kind, Standing};

use super::{Explained, Present, Site, Symptom};
use crate::{
    clock::{HOUR, Tick, WEEK, days},
    history::Member,
    rollout::{FAULTS_A_DAY, is_serious},
    stats::binomial_tail,
};

/// Two weeks are cut into slots, so that one flood counts once.
const WATCHED: Tick = 2 * WEEK;
const SLOT: Tick = 6 * HOUR;
const LEAST_SLOTS: usize = 3;

pub(super) fn symptoms<'a>(
    members: &[&'a Member],
    explained: &Explained<'a>,
    now: Tick,
) -> Vec<Symptom<'a>> {
    let from = now.saturating_sub(WATCHED);
    let mut codes: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for &member in members {
        for (&code, sightings) in &member.node.events {
            let recent =
                &sightings[sightings.partition_point(|it| it.first / HOUR < from / HOUR)..];
            let slots = recent.chunk_by(|a, b| a.first / SLOT == b.first / SLOT).count();
            codes.entry(code).or_default().extend((slots > 0).then_some((member, recent, slots)));
        }
    }
    codes.retain(|&code, nodes| nodes.iter().any(|it| it.2 >= LEAST_SLOTS) && is_serious(code));

    let slots_of = |member: &Member| {
        let first = member.node.units.iter().map(|unit| unit.epochs[0].start).fold(now, Tick::min);
        ((now - first.max(from)) / SLOT + 1) as usize
    };
    let mut symptoms = Vec::new();
    for (code, nodes) in codes {
        let (logged, watched): (usize, usize) =
            (nodes.iter().map(|it| it.2).sum(), members.iter().map(|it| slots_of(it)).sum());
        for (member, sightings, slots) in nodes.into_iter().filter(|it| it.2 >= LEAST_SLOTS) {
            let usual = (logged - slots) as f64 / (watched - slots_of(member)).max(1) as f64;
            let chance = binomial_tail(
                slots,
                slots_of(member).max(slots),
                usual.clamp(FAULTS_A_DAY * days(SLOT), 1.0),
            );
            let is_recent = sightings.last().is_some_and(|it| now.saturating_sub(it.last) < WEEK);
            if is_recent
                && chance <= 0.001 / members.len() as f64
                && !explained.covers_node(member, (Kind::Xid, None, Some(code)))
            {
                // A week without it ends the finding.
                let all = &member.node.events[&code];
                let episode = all.chunk_by(|a, b| b.first.saturating_sub(a.last) < WEEK).last();
                symptoms.extend(Present::all(member).map(|unit| Symptom {
                    opened: episode.map_or(0, |sightings| sightings[0].first),
                    event: Some(code),
                    peers: members.len() - 1,
                    note: Some(format!("It was logged on {slots} occasions in two weeks.")),
                    ..Symptom::new(
                        unit,
                        Site::Node,
                        Kind::Xid,
                        Standing::Confirmed,
                        sightings[0].first,
                    )
                }));
            }
        }
    }
    symptoms
}
