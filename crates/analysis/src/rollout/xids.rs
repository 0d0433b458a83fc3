//! Xids. They come between runs, so time is cut into slots of one usual pause, which stand for runs.

use gpuvitals_model::{health::Health, knowledge::xid_as_logged};
use rustc_hash::FxHashSet;

use super::{
    Group,
    events::{self, Count, Exposure, Rules, Runs},
    harm::Assessment,
    incidence,
    trial::Trial,
    wave::{Control, Wave},
};
use crate::{
    clock::{DAY, HOUR, NEVER, Tick},
    history::Stay,
    summary::{EARLY_RUNS, EventCode, LATEST_RUNS, Sighting},
};

/// Whether it says something of the GPU or driver, and not only of a job.
pub(crate) fn is_serious((kind, code): EventCode) -> bool {
    xid_as_logged(kind, code, "").health != Health::Healthy
}

/// When the node logged the code during a stay, ascending. Between two epochs the versions that it
/// was logged on say which it belongs to.
pub(super) fn times(code: EventCode, stay: Stay<'_>) -> Vec<Tick> {
    let Some(sightings) = stay.node.events.get(&code) else { return Vec::new() };
    let previous = stay.index().checked_sub(1).map(|at| stay.at(at));
    let from = previous.map_or(stay.start, |previous| previous.end.saturating_add(1));
    let until = stay.later().next().map_or(NEVER, |next| next.start);
    let fits =
        |it: &Sighting, stay: Stay<'_>| it.versions.changes_from(&stay.versions).next().is_none();
    let nearby = sightings[sightings.partition_point(|it| it.first / HOUR < from / HOUR)..].iter();
    let own = nearby.take_while(|it| it.first / HOUR <= until / HOUR).filter(|it| fits(it, stay));
    let mut times = Vec::from_iter(own.flat_map(|it| {
        let from =
            if previous.is_some_and(|previous| !fits(it, previous)) { from } else { stay.start };
        [it.first, it.last].into_iter().filter(move |time| (from..until).contains(time))
    }));
    times.sort_unstable();
    times
}

/// The early and the latest slots from `start` to `end`, and the count over them all.
fn slots(times: &[Tick], start: Tick, end: Tick, slot: Tick) -> (Runs, Runs, Count) {
    let place = |time: Tick| (time.saturating_sub(start).saturating_add(slot / 2) / slot) as usize;
    let mut places = Vec::from_iter(times.iter().map(|&time| place(time)));
    places.dedup();
    let all = place(end) + 1;
    let window = |from: usize, to: usize| {
        let within = places.iter().filter(|place| (from..to).contains(place));
        Runs { events: within.fold(0, |bits, place| bits | 1 << (to - 1 - place)), len: to - from }
    };
    let settled =
        all.saturating_sub(LATEST_RUNS).max(if all >= 2 * EARLY_RUNS { EARLY_RUNS } else { 0 });
    (
        window(0, all.min(EARLY_RUNS)),
        window(settled, all),
        Count { events: places.len(), runs: all },
    )
}

struct Slots {
    code: EventCode,
    is_serious: bool,
}

impl Slots {
    /// `before` gives the start, the end and the sightings of the time before the change.
    fn exposure<'r, 'a>(
        &self,
        wave: &Wave<'_>,
        stay: Stay<'a>,
        before: Option<(Tick, Tick, &[Tick])>,
        (start, end, times): (Tick, Tick, &[Tick]),
    ) -> Option<Exposure<'r, 'a>> {
        let slot = wave.pause.clamp(HOUR, DAY);
        let before = before.map(|(start, end, times)| slots(times, start, end, slot).1);
        let (early, latest, all) = slots(times, start, end, slot);
        let first = times.first().copied().unwrap_or(0);
        before.is_none_or(|it| !it.last(1).is_full()).then(|| Exposure {
            stay,
            trial: None,
            is_controlled: true,
            before: before.map(Runs::count),
            early,
            latest,
            // A serious one counts however long ago it was.
            count: if self.is_serious { all } else { latest.count() },
            first,
            since: first,
            is_widespread: false,
        })
    }

    fn of_trial<'r, 'a>(&self, wave: &Wave<'_>, trial: &'r Trial<'a>) -> Option<Exposure<'r, 'a>> {
        let span = |stay: Stay<'_>| {
            let times = times(self.code, stay);
            (stay.start, times.last().map_or(stay.end, |&last| last.max(stay.end)), times)
        };
        let (before, (start, end, times)) = (trial.baseline.map(span), span(trial.stay));
        let before =
            before.as_ref().filter(|_| trial.inherits.is_none()).map(|it| (it.0, it.1, &it.2[..]));
        let exposure = self.exposure(wave, trial.stay, before, (start, end, &times))?;
        let before = trial.baseline.map(|_| exposure.before.unwrap_or_default());
        Some(Exposure { trial: Some(trial), before, ..exposure })
    }

    fn of_control<'r, 'a>(
        &self,
        wave: &Wave<'_>,
        control: &Control<'a>,
        end: Option<usize>,
    ) -> Option<Exposure<'r, 'a>> {
        let (stay, times) = (control.stay, times(self.code, control.stay));
        if control.start.is_none() {
            return self.exposure(
                wave,
                stay,
                None,
                (stay.start, times.last().map_or(stay.end, |&it| it.max(stay.end)), &times),
            );
        }
        let end = wave.ends[end.filter(|&end| control.ends[end].is_some())?];
        let (before, after) = times.split_at(times.partition_point(|&time| time < wave.start));
        let after = &after[..after.partition_point(|&time| time < end)];
        self.exposure(wave, stay, Some((stay.start, wave.start, before)), (wave.start, end, after))
    }
}

pub(super) fn assess<'r, 'a>(group: &Group<'_, 'r, 'a>, code: EventCode) -> Assessment<'r, 'a> {
    let slots = Slots { code, is_serious: is_serious(code) };
    let mut exposures = group.exposures(
        |wave, trial| slots.of_trial(wave, trial),
        |wave, control, end| slots.of_control(wave, control, end),
    );
    // Every stack of a node sees the same events.
    let mut seen = FxHashSet::default();
    exposures.retain(|it| {
        it.trial.is_none() || seen.insert((it.stay.id.unit.node, it.stay.start / DAY))
    });
    let rules = Rules {
        lasting: Some(EARLY_RUNS),
        // One faulty job logs an application's Xid on many nodes at once.
        intermittent: Some(if slots.is_serious { 1 } else { 2 }),
        ..group.rules()
    };
    let what = format!("logged {} {}", code.0.title(), code.1);
    let harm = events::test(&exposures, rules, &what).map(|(mut harm, subjects)| {
        incidence::list(&mut harm, &subjects, "not logged", "logged");
        harm
    });
    Assessment { harm, exposed: exposures.iter().filter_map(|it| it.trial).collect(), change: None }
}
