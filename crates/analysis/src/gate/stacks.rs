//! Stacks that upgraded nodes have stopped running. The stacks that go on cannot vouch for them.

use std::collections::BTreeMap;

use gpuvitals_model::{component, rollout::GateQuery, text::few};

use super::is_about;
use crate::{clock::Tick, rollout::Evidence, roster::Fleet, stats::most, summary::Cohort};

/// A stack has stopped once it has missed this many of its runs.
const MISSED_RUNS: Tick = 3;
const NAMED: usize = 5;

#[derive(Default)]
struct Tally<'f> {
    /// The upgraded nodes that had it, those on which it stopped, and when it first did.
    upgraded: usize,
    stopped: Vec<&'f str>,
    overdue: Option<Tick>,
    /// Its last run on any other node.
    elsewhere: Tick,
}

pub(super) fn stopped(fleet: &Fleet, rollout: &Evidence, query: &GateQuery) -> Vec<String> {
    let target = &rollout.target;
    let mut cohorts: BTreeMap<&Cohort, Tally<'_>> = BTreeMap::new();
    for member in fleet.serving().filter(|_| component::is_node_wide(&target.component)) {
        let took = member.stays().filter_map(|stay| stay.unit.took(target)).min();
        let last_run = member.stays().map(|stay| stay.end).max().unwrap_or(0);
        for stay in
            member.stays().filter(|it| it.runs > 0 && is_about(query, &it.unit.cohort.model))
        {
            let tally = cohorts.entry(&stay.unit.cohort).or_default();
            let overdue = stay.end.saturating_add(stay.pause.saturating_mul(MISSED_RUNS));
            match took {
                None => tally.elsewhere = tally.elsewhere.max(stay.end),
                Some(took) if overdue < took => {}
                Some(took) => {
                    tally.upgraded += 1;
                    if stay.end < took && overdue < last_run {
                        tally.stopped.push(&member.node.name);
                        tally.overdue = Some(tally.overdue.map_or(overdue, |it| it.min(overdue)));
                    }
                }
            }
        }
    }
    let reason = |(cohort, tally): (&Cohort, Tally<'_>)| {
        (most(tally.stopped.len(), tally.upgraded) && tally.elsewhere > tally.overdue?).then(|| {
            format!(
                "Stack {} has not run on {} since they took {target}, and other nodes still run it.",
                cohort.stack,
                few(&tally.stopped, NAMED)
            )
        })
    };
    cohorts.into_iter().filter_map(reason).collect()
}
