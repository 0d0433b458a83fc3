//! Failures and wrong results, and cases that are no longer measured.

use gpuvitals_model::{Class, finding::Kind, text::count};

use super::{
    Group, Probe,
    events::{self, Count, Exposure, Rules, Runs},
    harm::{Affected, Assessment, Harm, Strength},
    incidence::{self, Onset, Subject, Test},
    trial::Trial,
    wave::{Control, Wave},
};
use crate::{
    history::{LOOKBACK, Stay, count_nodes},
    stats::{most, mostly},
    summary::{CheckKind, Cut, EARLY_RUNS, Metric, Trouble},
};

/// One check's runs at one cut.
#[derive(Clone, Copy)]
struct Outcomes<'a> {
    /// Wrong results, and then other failures.
    latest: [Runs; 2],
    early: [Runs; 2],
    trouble: Option<&'a Trouble>,
}

impl<'a> Outcomes<'a> {
    /// None if it was not tested.
    fn at(probe: &Probe, stay: Stay<'_>, cut: &'a Cut) -> Option<Self> {
        let tested = |check, hint| {
            let column = stay.unit.column(check, hint)?;
            let runs = cut.cases.get(column)?.runs;
            (runs.latest + runs.early > 0).then_some((column, runs))
        };
        let (runs, failures) = match (tested(&probe.check, probe.hint), probe.check.case()) {
            (Some((column, runs)), _) => (runs, cut.failures(column)),
            (None, None) => (Some(cut.runs).filter(|_| stay.unit.has_gpus())?, None),
            (None, Some(shape)) => {
                // Only an epoch's own cut knows which shapes its sweeps did not reach.
                let is_reached = !std::ptr::eq(cut, &stay.cut) || stay.has_reached(shape);
                (tested(probe.sweep.as_ref().filter(|_| is_reached)?, 0)?.1, None)
            }
        };
        let windows = |bits: [u16; 2], len: u8| bits.map(|events| Runs { events, len: len.into() });
        Some(Self {
            latest: windows(failures.map_or([0; 2], |it| it.latest), runs.latest),
            early: windows(failures.map_or([0; 2], |it| it.early), runs.early),
            trouble: failures.and_then(|it| it.trouble.as_ref()),
        })
    }

    fn of(probe: &Probe, stay: Stay<'a>) -> Option<Self> {
        Self::at(probe, stay, &stay.epoch().cut)
    }

    fn any(self) -> Runs {
        Runs { events: self.latest[0].events | self.latest[1].events, ..self.latest[0] }
    }

    /// Whether its last run already had this kind of harm. Any failure excuses a mere failure.
    fn already_had(self, kind: Kind) -> bool {
        let runs = if kind == Kind::WrongResult { self.latest[0] } else { self.any() };
        runs.last(1).is_full()
    }

    /// Whether it fails on most GPUs, where `before` only a few were at fault.
    fn has_spread_from(self, before: Self) -> bool {
        self.trouble.zip(before.trouble).is_some_and(|(now, before)| {
            !before.is_widespread()
                && (now.failing - before.failed).is_most_of(now.tested - before.failed)
        })
    }
}

/// Whether a stay's last run of this check failed. None if it has not run it.
pub(crate) fn is_failing(probe: &Probe, stay: Stay<'_>) -> Option<bool> {
    Outcomes::of(probe, stay).map(|outcomes| outcomes.already_had(Kind::Failure))
}

fn index(kind: Kind) -> usize {
    usize::from(kind != Kind::WrongResult)
}

/// The baseline's outcomes or, for a case that is run rarely, the last there were.
fn before<'a>(probe: &Probe, trial: &Trial<'a>) -> Option<Outcomes<'a>> {
    let baseline = trial.baseline?;
    [baseline]
        .into_iter()
        .chain(baseline.earlier())
        .take(LOOKBACK)
        .find_map(|it| Outcomes::of(probe, it))
}

fn of_trial<'r, 'a>(probe: &Probe, kind: Kind, trial: &'r Trial<'a>) -> Option<Exposure<'r, 'a>> {
    let after = Outcomes::of(probe, trial.stay).filter(|_| trial.can_fail(&probe.check))?;
    let before = before(probe, trial);
    let has_spread = before.is_some_and(|it| it.already_had(kind) && after.has_spread_from(it));
    let before = match before {
        // The controls' sweeps may not have reached the shape either.
        None if trial.baseline.is_some() && probe.sweep.is_some() => return None,
        None => None,
        Some(before) => {
            // Runs that left a version out may well have been the first on this one.
            let is_in_doubt = before
                .trouble
                .is_some_and(|it| it.versions_in_doubt && it.runs as usize <= EARLY_RUNS);
            match before.already_had(kind) {
                true if is_in_doubt || has_spread || trial.inherits_failure(&probe.check) => {
                    Some(Count::default())
                }
                true => return None,
                false => Some(before.latest[index(kind)].count()),
            }
        }
    };
    let (latest, trouble) =
        (after.latest[index(kind)], after.trouble.filter(|it| it.fault.kind <= kind));
    // A wrong result counts however long ago it was.
    let count = match trouble.filter(|_| kind == Kind::WrongResult) {
        Some(trouble) => Count { events: trouble.runs as usize, runs: trial.stay.runs as usize },
        None if kind == Kind::WrongResult => Count { events: 0, runs: trial.stay.runs as usize },
        None => latest.count(),
    };
    Some(Exposure {
        stay: trial.stay,
        trial: Some(trial),
        is_controlled: false,
        before,
        early: after.early[index(kind)],
        latest,
        count,
        first: trouble.map_or(0, |it| it.first),
        since: trouble.map_or(0, |it| it.since),
        // The old fault hides whether it spread with the first run.
        is_widespread: (trouble.is_some_and(Trouble::is_widespread) && !has_spread)
            || probe.check.case().is_none(),
    })
}

fn of_control<'r, 'a>(
    probe: &Probe,
    kind: Kind,
    control: &Control<'a>,
    end: Option<usize>,
) -> Option<Exposure<'r, 'a>> {
    let end = end.and_then(|end| control.ends[end]);
    let last = end.and_then(|cut| Outcomes::at(probe, control.stay, cut));
    let first = control.start.and_then(|cut| Some((cut, Outcomes::at(probe, control.stay, cut)?)));
    let (before, early, latest) = match first.filter(|(_, first)| first.latest[0].len > 0) {
        None => (None, last?.early[index(kind)], last?.latest[index(kind)]),
        Some((_, first)) if first.already_had(kind) => return None,
        Some((start, first)) => {
            let early = first.early[index(kind)];
            let since =
                end.map_or(0, |end| end.runs_before.saturating_sub(start.runs_before) as usize);
            let later = last.filter(|_| since > early.len && early.len == EARLY_RUNS);
            (
                Some(first.latest[index(kind)].count()),
                early,
                later.map_or(early, |it| it.latest[index(kind)].last(since)),
            )
        }
    };
    let (stay, count) = (control.stay, latest.count());
    Some(Exposure {
        stay,
        trial: None,
        is_controlled: true,
        before,
        early,
        latest,
        count,
        first: 0,
        since: 0,
        is_widespread: false,
    })
}

pub(super) fn failures<'r, 'a>(
    group: &Group<'_, 'r, 'a>,
    probe: &Probe,
    kind: Kind,
) -> Assessment<'r, 'a> {
    let exposures = group.exposures(
        |_, trial| of_trial(probe, kind, trial),
        |_, control, end| of_control(probe, kind, control, end),
    );
    let faults = || {
        exposures
            .iter()
            .filter_map(|it| Outcomes::of(probe, it.trial?.stay)?.trouble)
            .map(|it| &it.fault)
    };
    // A slow file system, or a run split over two rows, can spoil one run.
    let may_be_a_hiccup = match *probe.check {
        CheckKind::AllGpus => true,
        CheckKind::Testable => faults().all(|fault| fault.class == Some(Class::Unknown)),
        _ => false,
    };
    let rules = Rules {
        lasting: Some(if may_be_a_hiccup { 2 } else { 1 }),
        intermittent: (!matches!(*probe.check, CheckKind::AllGpus | CheckKind::Testable))
            .then_some(1),
        is_grave: true,
        is_abnormal: kind == Kind::WrongResult,
        ..group.rules()
    };
    let (what, after) = match kind {
        Kind::WrongResult => ("turned wrong where the old version was right", "wrong result"),
        _ => ("failed where the old version passed", "fail"),
    };
    let harm = events::test(&exposures, rules, what).map(|(mut harm, subjects)| {
        incidence::list(&mut harm, &subjects, "pass", after);
        let troubles =
            harm.affected.iter().filter_map(|it| Outcomes::of(probe, it.trial.stay)?.trouble);
        harm.fault =
            troubles.map(|it| &it.fault).min_by_key(|fault| (fault.kind != kind, *fault)).cloned();
        let sat_out = |it: &Affected<'_, '_>| {
            before(probe, it.trial).is_some()
                && it.trial.baseline.is_some_and(|it| Outcomes::of(probe, it).is_none())
        };
        if mostly(harm.affected.iter().map(sat_out)) {
            harm.strength = harm.strength.min(Strength::Suspected);
            harm.notes.push(
                "The case last ran before an earlier change, which may be the cause instead."
                    .into(),
            );
        }
        harm
    });
    Assessment { harm, exposed: exposures.iter().filter_map(|it| it.trial).collect(), change: None }
}

/// Whether the case failed before on most nodes, and passes on them now.
pub(super) fn is_fixed(group: &Group<'_, '_, '_>, probe: &Probe) -> bool {
    mostly(group.trials().filter_map(|trial| {
        let (before, after) = (before(probe, trial)?, Outcomes::of(probe, trial.stay)?);
        Some(before.any().last(EARLY_RUNS).is_full() && after.trouble.is_none())
    }))
}

pub(super) fn has_passed(group: &Group<'_, '_, '_>, probe: &Probe) -> bool {
    group.trials().filter_map(|trial| Outcomes::of(probe, trial.stay)).any(|it| !it.any().is_full())
}

/// Whether it fails on upgraded nodes, and has been tried on no node without the version.
pub(super) fn fails_with_no_precedent(group: &Group<'_, '_, '_>, probe: &Probe) -> bool {
    let mut troubles = group.trials().filter_map(|it| Outcomes::of(probe, it.stay)?.trouble);
    let mut controls = group.waves.iter().flat_map(|wave| &wave.controls);
    probe.sweep.is_none()
        && troubles.any(|it| it.fault.class.is_some())
        && group.trials().all(|trial| before(probe, trial).is_none())
        && controls.all(|control| Outcomes::of(probe, control.stay).is_none())
}

/// How much of a case there is in a stay's latest runs.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Coverage {
    NotRun,
    Failing,
    Passing,
    Timed,
}

fn coverage(probe: &Probe, stay: Stay<'_>, cut: &Cut) -> Coverage {
    let column = stay.unit.column(&probe.check, probe.hint);
    match column.filter(|&column| cut.cases.get(column).is_some_and(|case| case.is_regular)) {
        None => Coverage::NotRun,
        Some(_) if Outcomes::at(probe, stay, cut).is_none_or(|it| it.any().is_full()) => {
            Coverage::Failing
        }
        Some(column) if cut.windows(column, Metric::Time).is_some_and(|it| it.runs > 0) => {
            Coverage::Timed
        }
        Some(_) => Coverage::Passing,
    }
}

/// A case that passed before the change must still pass, and be timed if it was. That is no proof
/// of harm, since a site may have dropped it.
pub(super) fn absence<'r, 'a>(group: &Group<'_, 'r, 'a>, probe: &Probe) -> Assessment<'r, 'a> {
    let own = |stay: Stay<'_>| coverage(probe, stay, &stay.cut);
    let expected_by = |wave: &Wave<'_>| {
        let is_met = |level| mostly(wave.controls.iter().map(|it| own(it.stay) >= level));
        let dropped = wave.controls.iter().filter_map(|it| {
            let (start, end) = (it.start?, it.ends.iter().flatten().next_back()?);
            Some(
                coverage(probe, it.stay, start) > Coverage::NotRun
                    && coverage(probe, it.stay, end) == Coverage::NotRun,
            )
        });
        let of_peers = [Coverage::Timed, Coverage::Passing]
            .into_iter()
            .find(|&it| wave.peers.is_some() && is_met(it));
        (!mostly(dropped)).then_some(of_peers)
    };
    let (mut subjects, mut lacking, mut not_run) = (Vec::new(), Vec::new(), 0);
    for (wave, of_peers) in group.waves.iter().filter_map(|wave| Some((wave, expected_by(wave)?))) {
        for trial in group
            .trials_of(wave)
            .filter(|it| it.stay.measured_runs > 0 && it.can_compare(&probe.check))
        {
            let expected = trial.baseline.map(own).or(of_peers);
            let Some(expected) = expected.filter(|&it| it >= Coverage::Passing) else { continue };
            let (stay, has) = (trial.stay, own(trial.stay));
            let has_stopped =
                has < expected && has != Coverage::Failing && stay.runs as usize >= EARLY_RUNS;
            let harm =
                has_stopped.then_some(Onset { at: stay.start, is_early: true, is_outright: false });
            subjects.push(Subject {
                stay,
                trial: Some(trial),
                harm,
                chance: 0.0,
                has_past: trial.baseline.is_some(),
                is_controlled: false,
                recovers_below: f32::MAX,
            });
            lacking.extend((has < expected).then_some(Affected {
                trial,
                since: stay.start,
                recovers_below: f32::MAX,
            }));
            not_run += usize::from(has_stopped);
        }
    }
    let mut harm = Test::lasting(false, 1).apply(&subjects, "no longer measure it");
    if most(lacking.len(), subjects.len()) {
        let nodes = count(count_nodes(lacking.iter().map(|it| it.trial.stay)), "upgraded node");
        let strength =
            if most(not_run, lacking.len()) { Strength::Unattributed } else { Strength::Doubt };
        harm = Some(Harm::new(
            strength,
            lacking,
            format!("It passed before the change, and {nodes} no longer measure it."),
        ));
    }
    if let Some(harm) = &mut harm {
        harm.strength = harm.strength.min(Strength::Unattributed);
        incidence::list(harm, &subjects, "pass", "not run");
    }
    Assessment { harm, exposed: subjects.iter().filter_map(|it| it.trial).collect(), change: None }
}
