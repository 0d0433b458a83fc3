//! The shift test: has the typical upgraded node moved? Ranks among the controls confirm it, and
//! without enough of those a clear step is suspected.

use gpuvitals_model::text::count;

use super::{
    Group,
    harm::{Affected, Harm, Strength},
    incidence::follow_upgrades,
    samples::{Difference, Sample, Window, estimate},
    wave::{LEAST_CONTROLS, Peers},
};
use crate::{
    evalue::{Ranking, e_value},
    history::{count_nodes, group_by},
    stats::{Estimate, median, mostly},
    summary::Metric,
};

/// The e-values that confirm, for each hypothesis: together they allow one false alarm in 100.
const CONFIRMS_EARLY: f64 = 125.0;
const CONFIRMS_NOW: f64 = 500.0;
/// The least step that is suspected on its size alone, or believed of other machines.
pub(super) const CLEAR_STEP: f32 = 0.02;

pub(super) fn is_clear(metric: Metric, change: Estimate) -> bool {
    change.median > CLEAR_STEP && change.plus(-4.0) > metric.margin()
}

pub(super) fn test<'r, 'a>(
    group: &Group<'_, 'r, 'a>,
    metric: Metric,
    (trials, controls): (&[&Sample<'r, 'a>], &[Sample<'r, 'a>]),
) -> Option<Harm<'r, 'a>> {
    let now = estimate(trials.iter().filter_map(|it| it.now()))
        .filter(|it| it.median > metric.margin() / 2.0)?;
    let early = estimate(trials.iter().filter_map(|it| it.get(Window::Early)))?;
    let peers = |sample: &Sample<'_, '_>| group.waves[sample.wave.0].peers;
    let is_unpaired = mostly(trials.iter().map(|it| it.is_unpaired));
    let has_departed_peers = mostly(trials.iter().map(|it| peers(it) == Some(Peers::Departed)));

    let look = |window: Window, change: Estimate, needed: f64| {
        let read =
            |it: &Sample<'_, '_>| if window == Window::Early { it.get(window) } else { it.now() };
        let (evidence, needed) = (
            evidence(group, metric, (trials, controls), window, &read),
            needed * group.rollout.hypotheses as f64,
        );
        // One run can be a mishap, though not on several new machines.
        let repeated = trials.iter().filter(|it| it.runs >= 2 || it.is_unpaired);
        let step = estimate(repeated.clone().filter_map(|it| read(it)));
        let is_clear = step.is_some_and(|it| is_clear(metric, it))
            && (!is_unpaired || count_nodes(repeated.map(|it| it.stay)) >= 2);
        let is_ranked =
            evidence >= needed && change.median > if is_unpaired { CLEAR_STEP } else { 0.0 };
        let (strength, note) = match (is_ranked, has_departed_peers) {
            (true, false) => (
                Strength::Confirmed,
                "Upgraded nodes did worse than the others too consistently for chance, which confirms it.",
            ),
            (true, true) => (
                Strength::Suspected,
                "The old nodes ran at another time, so the hall itself may have changed.",
            ),
            _ if is_clear => (Strength::Suspected, "The step is clear and lasting."),
            _ => return None,
        };
        Some(Harm::new(strength, Vec::new(), note.into()))
    };
    let has_lasted = now.median >= early.median / 2.0;
    let first = (has_lasted && early.median > metric.margin())
        .then(|| look(Window::Early, early, CONFIRMS_EARLY));
    let mut later =
        (now.median > metric.margin()).then(|| look(Window::Now, now, CONFIRMS_NOW)).flatten();

    let moved = Vec::from_iter(
        trials.iter().filter(|it| it.now().is_some_and(|it| it.value >= now.median / 2.0)),
    );
    let is_late = early.median < now.median / 2.0;
    let onset = |it: &Sample<'_, '_>| {
        if is_late { it.rose_at.unwrap_or(it.stay.end) } else { it.stay.start }
    };
    let is_controlled =
        mostly(moved.iter().map(|it| it.now().is_some_and(|it| it.shared.is_some())));
    let onsets = moved.iter().filter_map(|it| Some((it.stay.start, it.rose_at?)));
    if let Some(harm) = later.as_mut().filter(|it| is_late && it.strength < Strength::Confirmed)
        && !is_controlled
        && !follow_upgrades(onsets)
    {
        harm.strength = Strength::Unattributed;
        harm.notes
            .push("It began some time after the change, and no unchanged node ran then.".into());
    }

    let mut harm = Harm::strongest([first.flatten(), later])?;
    if harm.strength == Strength::Suspected
        && mostly(moved.iter().map(|it| it.trial.is_some_and(|it| it.witness.is_some())))
    {
        harm.strength = Strength::Confirmed;
        harm.notes =
            vec!["An unchanged stack on the same GPUs did not move, which confirms it.".into()];
    }
    harm.controls = count_nodes(controls.iter().map(|it| it.stay));
    harm.notes.insert(0, match (is_unpaired, count(harm.controls, "node")) {
        (true, others) => format!("The nodes have no past in this case, so each is compared with {others} on the old version."),
        _ if harm.controls < LEAST_CONTROLS => "Each node is compared with its own past; too few unchanged nodes ran in the same hours.".into(),
        (_, others) => format!("Each node is compared with its own past, net of {others} that did not change."),
    });
    let affected = moved.iter().filter_map(|it| {
        Some(Affected {
            trial: it.trial?,
            since: onset(it),
            recovers_below: it.before + now.median / 2.0,
        })
    });
    Some(Harm {
        affected: affected.collect(),
        is_general: true,
        is_late,
        effect: Some(now),
        ..harm
    })
}

/// Each trial has one vote, less the margin, which is ranked among its wave's controls.
fn evidence<'r, 'a>(
    group: &Group<'_, 'r, 'a>,
    metric: Metric,
    (trials, controls): (&[&Sample<'r, 'a>], &[Sample<'r, 'a>]),
    window: Window,
    read: &impl Fn(&Sample<'r, 'a>) -> Option<Difference>,
) -> f64 {
    // Early runs are the same whenever a trial ended.
    let key = |it: &Sample<'_, '_>| (it.wave.0, it.wave.1.filter(|_| window != Window::Early));
    let is_timely = |it: &Sample<'_, '_>| {
        it.trial.is_some_and(|it| {
            it.is_adjacent() && (window == Window::Early || it.end.is_some_and(|end| end.1))
        })
    };
    let mut returns = Vec::new();
    for (place, mut voters) in
        group_by(trials.iter().copied().filter(|it| is_timely(it)), |it| key(it))
    {
        let own = controls.iter().filter(|it| it.wave == voters[0].wave).filter_map(read);
        let Some(usual_error) =
            median(own.clone().filter(|it| it.shared.is_some()).map(|it| it.error))
        else {
            continue;
        };
        let mut ranking = Ranking::among(&Vec::from_iter(own.map(|it| it.value)));
        // A vote from fewer runs than the controls' strays further, so it is scaled down.
        let vote = |it: &&Sample<'r, 'a>| {
            read(it).map(|it| (it.value - metric.margin()) * (usual_error / it.error).min(1.0))
        };
        voters.sort_by_key(|it| it.stay.order());
        let whole_racks = &group.waves[place.0].whole_racks;
        let rack = |it: &&Sample<'r, 'a>| {
            it.stay.node.profile.rack.as_ref().filter(|rack| whole_racks.contains(rack))
        };
        for (rack, voters) in group_by(voters, rack) {
            let votes = Vec::from_iter(voters.iter().filter_map(vote));
            let votes = if rack.is_some() { Vec::from_iter(median(votes)) } else { votes };
            returns.extend(votes.into_iter().map(|vote| ranking.bet(vote)));
        }
    }
    e_value(returns)
}
