//! Time and memory. One case's samples go through the shift test, the incidence test for nodes
//! that are lastingly worse, and the same for spikes.

use gpuvitals_model::finding::Role;
use rustc_hash::FxHashSet;

use super::{
    Group, Probe,
    events::{self, Exposure, Rules, Runs},
    evidence::Bound,
    harm::{Assessment, Harm, Strength},
    incidence::{Onset, Subject, Test, troubled_racks, upper_rate},
    samples::{Difference, Sample, Samples, Spikes, Window, estimate},
    shift,
    wave::Peers,
};
use crate::{
    history::count_nodes,
    report::{Move, Seen},
    stats::{Estimate, median, mostly},
    summary::{EARLY_RUNS, Metric},
};

type Sampled<'s, 'r, 'a> = (&'s [&'s Sample<'r, 'a>], &'s [Sample<'r, 'a>]);

pub(super) fn assess<'r, 'a>(
    group: &Group<'_, 'r, 'a>,
    probe: &Probe,
    metric: Metric,
) -> (Assessment<'r, 'a>, Option<Bound>) {
    let samples = Samples::of(group, probe, metric);
    // A rack whose unchanged nodes moved too says nothing of the upgrade.
    let has_moved = |it: &Sample<'_, '_>| {
        let moved = it.now().or(it.get(Window::Early));
        moved.is_some_and(|it| {
            shift::is_clear(metric, Estimate { median: it.value, error: it.error })
        })
    };
    let mut seen = FxHashSet::default();
    let once = samples.controls.iter().filter(|it| seen.insert((it.stay.id, it.wave.0)));
    let any_moved = samples.controls.iter().any(has_moved);
    let troubled = if any_moved {
        troubled_racks(once.map(|it| (it.stay.rack_or_name(), has_moved(it))))
    } else {
        vec![]
    };
    let trials = Vec::from_iter(
        samples
            .trials
            .iter()
            .filter(|it| troubled.is_empty() || !troubled.contains(&it.stay.rack_or_name())),
    );
    let sampled = (&trials[..], &samples.controls[..]);

    let (general, particular) =
        (shift::test(group, metric, sampled), lasting(group, metric, sampled));
    let mut harm = match (general, particular) {
        // Where the typical node has much less of it than the harmed do, they are what to show.
        (Some(general), Some(particular)) => {
            let size = |harm: &Harm<'_, '_>| harm.effect.map_or(0.0, |it| it.median);
            let is_minority =
                particular.strength > Strength::Doubt && size(&particular) > 1.5 * size(&general);
            let (mut shown, other) =
                if is_minority { (particular, general) } else { (general, particular) };
            if other.strength > shown.strength {
                shown.strength = other.strength;
                shown.notes.extend(other.notes.last().cloned());
            }
            Some(shown)
        }
        (general, particular) => general.or(particular),
    };
    if harm.as_ref().is_none_or(|harm| harm.strength < Strength::Suspected) {
        let [of_nodes, of_gpus] =
            [false, true].map(|of_one_gpu| spikes(group, sampled, of_one_gpu));
        harm = Harm::strongest([harm, of_nodes, of_gpus, only_run(group, metric, &trials)]);
    }
    if let Some(harm) = &mut harm {
        let is_mixed = |it: &&Sample<'_, '_>| group.waves[it.wave.0].peers == Some(Peers::Mixed);
        if harm.strength > Strength::Unattributed && mostly(trials.iter().map(is_mixed)) {
            harm.strength = Strength::Unattributed;
            harm.notes.push(
                "The fleet has had both versions from the start, so its hardware may differ too."
                    .into(),
            );
        }
        list(harm, group, metric, sampled);
    }
    // Other nodes can show harm in a case that is new, but are too unlike to bound it closely.
    let is_new = |it: &Sample<'_, '_>| it.is_unpaired && group.waves[it.wave.0].peers.is_none();
    let bounded = Vec::from_iter(trials.iter().copied().filter(|it| !is_new(it)));
    let bound = bound(probe, metric, &bounded, samples.noise);
    let exposed = trials.iter().filter_map(|it| it.trial).collect();
    (Assessment { harm, exposed, change: bound.as_ref().map(|bound| bound.now) }, bound)
}

/// How much worse one node must be for that to be clear.
fn threshold(metric: Metric, change: Difference) -> f32 {
    metric.limit().max(metric.margin() + 5.0 * change.error.hypot(change.shared.unwrap_or(0.0)))
}

/// Nodes on which some GPU is clearly worse, over two runs or more.
fn lasting<'r, 'a>(
    group: &Group<'_, 'r, 'a>,
    metric: Metric,
    (trials, controls): Sampled<'_, 'r, 'a>,
) -> Option<Harm<'r, 'a>> {
    let worst = |it: &Sample<'_, '_>| {
        let now = it.now().or(it.get(Window::Early))?;
        (it.runs >= 2 && now.value + it.lag > threshold(metric, now))
            .then_some(Difference { value: now.value + it.lag, ..now })
    };
    trials.iter().find_map(|it| worst(it))?;
    let subject = |it: &Sample<'r, 'a>| {
        let harm = worst(it).map(|worst| {
            let soon =
                it.stay.start.saturating_add(EARLY_RUNS as u32 * group.waves[it.wave.0].pause);
            let lag = if it.trial.is_none() || it.rose_at.is_some_and(|at| at < soon) {
                it.lag
            } else {
                0.0
            };
            let is_early =
                it.get(Window::Early).is_some_and(|early| early.value + lag >= worst.value / 2.0);
            let at = if is_early { it.stay.start } else { it.rose_at.unwrap_or(it.stay.end) };
            Onset { at, is_early, is_outright: false }
        });
        // Early harm needs only early controls.
        let window = if harm.is_some_and(|it| !it.is_early) { Window::Now } else { Window::Early };
        Subject {
            stay: it.stay,
            trial: it.trial,
            harm,
            chance: 0.0,
            has_past: !it.is_unpaired,
            is_controlled: it.get(window).is_some_and(|it| it.shared.is_some()),
            recovers_below: it.before + worst(it).map_or(0.0, |it| it.value / 2.0),
        }
    };
    let subjects = Vec::from_iter(
        trials.iter().copied().chain(controls).filter(|it| it.runs >= 2).map(subject),
    );
    let test = Test::lasting(false, group.rollout.hypotheses)
        .with_departed_controls(group.rules().has_departed_controls);
    let harm = test.apply(&subjects, ["turned slower", "take more memory"][metric as usize])?;
    Some(Harm { effect: estimate(trials.iter().filter_map(|it| worst(it))), ..harm })
}

/// Nodes that were clearly worse in their only run on the version. One run accuses nobody, since a
/// node can be slow just after its upgrade, but it calls for another.
fn only_run<'r, 'a>(
    group: &Group<'_, 'r, 'a>,
    metric: Metric,
    trials: &[&Sample<'r, 'a>],
) -> Option<Harm<'r, 'a>> {
    let excess = |it: &Sample<'_, '_>| {
        it.get(Window::Early).filter(|&change| change.value > threshold(metric, change))
    };
    let has_run_again = |it: &Sample<'_, '_>| {
        it.stay.later().any(|later| later.runs > 0 && later.versions.holds(group.rollout.target))
    };
    let once =
        trials.iter().filter(|it| it.stay.runs == 1 && !it.is_unpaired && !has_run_again(it));
    once.clone().find_map(|it| excess(it))?;
    let before = trials.iter().map(|it| it.spikes[0].before);
    let (events, runs) = before.fold((0, 0), |sum, it| (sum.0 + it.events, sum.1 + it.runs));
    let subjects = Vec::from_iter(once.clone().map(|it| Subject {
        stay: it.stay,
        trial: it.trial,
        harm: excess(it).map(|_| Onset { at: it.stay.start, is_early: true, is_outright: false }),
        chance: upper_rate(events, runs) + 0.5 / (runs + 1) as f64,
        has_past: true,
        is_controlled: false,
        recovers_below: f32::MAX,
    }));
    let hypotheses = group.rollout.hypotheses;
    let test = Test::intermittent(hypotheses, 0.0, hypotheses).for_doubt_only();
    let mut harm = test.apply(&subjects, "were far worse in their only run on it")?;
    harm.notes.push("Another run of these nodes on it will settle that.".into());
    Some(Harm { effect: estimate(once.filter_map(|it| excess(it))), ..harm })
}

/// Nodes on which single runs stand far above the others more often than they used to.
fn spikes<'r, 'a>(
    group: &Group<'_, 'r, 'a>,
    (trials, controls): Sampled<'_, 'r, 'a>,
    of_one_gpu: bool,
) -> Option<Harm<'r, 'a>> {
    let spikes = |it: &Sample<'_, '_>| it.spikes[usize::from(of_one_gpu)];
    let rate = |count: fn(Spikes) -> events::Count| {
        let counts = trials.iter().map(|it| count(spikes(it)));
        let (events, runs) = counts.fold((0, 1), |sum, it| (sum.0 + it.events, sum.1 + it.runs));
        events as f64 / runs as f64
    };
    if rate(|it| it.after) <= 1.25 * rate(|it| it.before) {
        return None;
    }
    let exposure = |it: &Sample<'r, 'a>| Exposure {
        stay: it.stay,
        trial: it.trial,
        is_controlled: it.get(Window::Now).is_some_and(|it| it.shared.is_some()),
        before: Some(spikes(it).before).filter(|_| !it.is_unpaired),
        early: Runs::default(),
        latest: Runs::default(),
        count: spikes(it).after,
        first: it.stay.end,
        since: it.stay.end,
        is_widespread: false,
    };
    let exposures = Vec::from_iter(trials.iter().copied().chain(controls).map(exposure));
    let rules = Rules {
        lasting: None,
        intermittent: Some(1),
        signals: 2 * group.rollout.hypotheses,
        ..group.rules()
    };
    let what = if of_one_gpu {
        "had a GPU far behind the others"
    } else {
        "rose far above their usual level"
    };
    let (mut harm, _) = events::test(&exposures, rules, what)?;
    let affected = FxHashSet::from_iter(harm.affected.iter().map(|it| it.trial.stay.id));
    let spiking = trials.iter().filter(|it| affected.contains(&it.stay.id));
    harm.effect = estimate(
        spiking.filter_map(|it| Some(Difference { value: spikes(it).highest.get(), ..it.now()? })),
    );
    harm.notes.push("The effect is that of those runs.".into());
    Some(harm)
}

fn list<'a>(
    harm: &mut Harm<'_, 'a>,
    group: &Group<'_, '_, 'a>,
    metric: Metric,
    (trials, controls): Sampled<'_, '_, 'a>,
) {
    let affected = FxHashSet::from_iter(harm.affected.iter().map(|it| it.trial.stay.id));
    let (affected, unaffected): (Vec<_>, Vec<_>) =
        trials.iter().copied().partition(|it| affected.contains(&it.stay.id));
    let roles = [
        (Role::Affected, affected),
        (Role::Unaffected, unaffected),
        (Role::Control, controls.iter().collect()),
    ];
    let rows = roles.into_iter().flat_map(|(role, samples)| {
        samples.into_iter().filter_map(move |it| {
            let after = it.before + it.now().or(it.get(Window::Early))?.value + it.lag;
            let at = if it.trial.is_some() { it.stay.start } else { group.waves[it.wave.0].start };
            Some((
                it.stay,
                role,
                at,
                Seen::Move(Move::new(it.stay, it.column, metric, it.before, after)),
            ))
        })
    });
    harm.list(rows);
}

fn bound(probe: &Probe, metric: Metric, trials: &[&Sample<'_, '_>], noise: f32) -> Option<Bound> {
    let change = |window| estimate(trials.iter().filter_map(|it| it.get(window)));
    let paired = || {
        trials.iter().step_by(trials.len().div_ceil(101).max(1)).filter_map(|it| {
            let windows = it.trial?.baseline?.epoch().cut.windows(it.column, metric)?;
            Some((windows.baseline(noise)?.value, it.raw))
        })
    };
    let first = trials.first()?;
    let in_seconds = metric == Metric::Time && !first.stay.unit.columns[first.column].is_throughput;
    let levels = median(paired().map(|it| it.0)).zip(median(paired().map(|it| it.0 + it.1)));
    Some(Bound {
        cohort: first.stay.unit.cohort.clone(),
        case: probe.check.case()?.clone(),
        metric,
        noise,
        nodes: if trials.len() < 64 {
            count_nodes(trials.iter().map(|it| it.stay))
        } else {
            trials.len()
        },
        now: change(Window::Now)?,
        latest: change(Window::Latest)?,
        since_first: change(Window::SinceFirst),
        raw_change: median(paired().map(|it| it.1)),
        seconds: levels.filter(|_| in_seconds).map(Into::into),
    })
}
