//! One case's time or memory on each trial: how far it moved, net of how far the controls did.

use super::{
    Group, Probe,
    events::Count,
    trial::Trial,
    wave::{Control, LEAST_CONTROLS, Wave},
};
use crate::{
    clock::Tick,
    history::Stay,
    stats::{Coarse, Estimate, centre_and_spread, error_of_median, median, middle},
    summary::{CaseCut, Cut, EARLY_RUNS, Level, Metric, Windows},
};

/// With this many values, their own spread is a floor on the error of each.
const ENOUGH_FOR_A_SPREAD: usize = 10;
/// With fewer differences between the baselines' runs, noise is learned from the new version too.
const ENOUGH_JUMPS: usize = 20;
/// Cuts keep logarithms no finer than this.
const LEAST_NOISE: f32 = 0.0003;

/// Which runs are compared with the baseline.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Window {
    /// The first three.
    Early,
    /// The last 3, 6 or 12: as many as there have been since the change.
    Now,
    /// The last three.
    Latest,
    /// As `Now`, against the baseline's first runs instead of its last.
    SinceFirst,
}

#[derive(Clone, Copy)]
pub(super) struct Difference {
    pub value: f32,
    pub error: f32,
    /// The error of the controls' median, which all the wave shares. None without controls.
    pub shared: Option<f32>,
}

/// One stay, upgraded or a control.
pub(super) struct Sample<'r, 'a> {
    pub stay: Stay<'a>,
    /// None for a control.
    pub trial: Option<&'r Trial<'a>>,
    /// The place of its wave in the group, and the end that it shares.
    pub wave: (usize, Option<usize>),
    pub column: usize,
    /// The level that it is compared with, the controls' move included.
    pub before: f32,
    /// By window.
    differences: [Option<Difference>; 4],
    /// How far its early runs moved, the controls aside.
    pub raw: f32,
    pub runs: usize,
    /// How much further its slowest GPU has fallen behind.
    pub lag: f32,
    pub rose_at: Option<Tick>,
    /// Of the whole node, and of single GPUs.
    pub spikes: [Spikes; 2],
    /// It has no past in this case, so its level is compared with other nodes'.
    pub is_unpaired: bool,
}

/// Single runs that stood far above the rest.
#[derive(Clone, Copy)]
pub(super) struct Spikes {
    pub before: Count,
    pub after: Count,
    pub highest: Coarse,
}

impl Sample<'_, '_> {
    pub(super) fn get(&self, window: Window) -> Option<Difference> {
        self.differences[window as usize]
    }

    /// What it is accused by. With two runs that is the lower.
    pub(super) fn now(&self) -> Option<Difference> {
        self.get(if self.runs < EARLY_RUNS { Window::Early } else { Window::Now })
    }
}

pub(super) struct Samples<'r, 'a> {
    pub trials: Vec<Sample<'r, 'a>>,
    pub controls: Vec<Sample<'r, 'a>>,
    /// The standard deviation of one run before the change.
    pub noise: f32,
}

/// The median of some trials' differences.
pub(super) fn estimate(differences: impl Iterator<Item = Difference> + Clone) -> Option<Estimate> {
    let count = differences.clone().count();
    let (centre, spread) = centre_and_spread(differences.clone().map(|it| it.value))?;
    let some = differences.step_by(count.div_ceil(64));
    let each = median(some.clone().map(|it| it.error))?.max(if count >= ENOUGH_FOR_A_SPREAD {
        spread
    } else {
        0.0
    });
    let shared = median(some.map(|it| it.shared.unwrap_or(0.0)))?;
    Some(Estimate { median: centre, error: error_of_median(each, count).hypot(shared) })
}

/// A case at one cut.
#[derive(Clone, Copy)]
struct Side<'a> {
    windows: &'a Windows,
    case: &'a CaseCut,
}

/// What a sample is made from.
struct Sides<'a> {
    column: usize,
    /// None without a past.
    before: Option<Side<'a>>,
    /// For a rollback: where it was on this version.
    also_before: Option<Side<'a>>,
    first: Option<Level>,
    early: Option<Level>,
    /// With the number of runs since the change.
    after: Option<(Side<'a>, usize)>,
}

struct Sampler<'p> {
    probe: &'p Probe,
    metric: Metric,
    /// Of one run, before and after the change.
    noise: [f32; 2],
}

impl<'r, 'a> Samples<'r, 'a> {
    pub(super) fn of(group: &Group<'_, 'r, 'a>, probe: &Probe, metric: Metric) -> Self {
        let mut sampler = Sampler { probe, metric, noise: [0.0; 2] };
        let sides = |wave: &&'r Wave<'a>| {
            let all = group.trials_of(wave).filter_map(|it| Some((it, sampler.of_trial(it)?)));
            let mut all = Vec::from_iter(all);
            if all.iter().any(|(_, sides)| sides.before.is_some()) {
                all.retain(|(_, sides)| sides.before.is_some());
            }
            all
        };
        let waves = Vec::from_iter(group.waves.iter().map(sides));
        let mut samples = Self { trials: Vec::new(), controls: Vec::new(), noise: 0.0 };
        if waves.iter().all(Vec::is_empty) {
            return samples;
        }
        let controls = group.waves.iter().flat_map(|wave| &wave.controls).filter_map(|control| {
            let is_peer = control.start.is_none();
            let sides = sampler.of_control(control, is_peer.then_some(0), is_peer)?;
            sides.before.or(sides.after.map(|(side, _)| side))
        });
        let trials = || waves.iter().flatten().map(|(_, sides)| sides);
        let mut before = Vec::from_iter(
            trials().filter_map(|it| it.before).chain(controls).map(|it| it.windows),
        );
        let after = Vec::from_iter(trials().filter_map(|it| Some(it.after?.0.windows)));
        if jumps(&before) < ENOUGH_JUMPS {
            before.extend(&after);
        }
        samples.noise = noise(&before).unwrap_or(0.0);
        let later = noise(&after).filter(|_| jumps(&after) >= ENOUGH_JUMPS).unwrap_or(0.0);
        sampler.noise = [samples.noise, samples.noise.max(later)];

        for (at, (wave, trials)) in group.waves.iter().zip(waves).enumerate() {
            let mut ends =
                Vec::from_iter(trials.iter().map(|(trial, _)| trial.end.map(|end| end.0)));
            ends.sort_unstable();
            ends.dedup();
            for end in ends {
                let own = trials.iter().filter(|(trial, _)| trial.end.map(|end| end.0) == end);
                samples.add(&sampler, wave, (at, end), own);
            }
        }
        samples
    }

    fn add<'s>(
        &mut self,
        sampler: &Sampler<'_>,
        wave: &Wave<'a>,
        place: (usize, Option<usize>),
        trials: impl Iterator<Item = &'s (&'r Trial<'a>, Sides<'a>)> + Clone,
    ) where
        'r: 's,
    {
        let is_unpaired = trials.clone().all(|(_, sides)| sides.before.is_none());
        let of_control = |it: &Control<'a>| {
            sampler.sample(it.stay, None, place, &sampler.of_control(it, place.1, is_unpaired)?)
        };
        let mut controls = Vec::from_iter(wave.controls.iter().filter_map(of_control));
        let halls = [0, 1, 2, 3].map(|window| {
            hall(controls.iter().filter_map(|it| it.differences[window]), is_unpaired)
        });
        controls.iter_mut().for_each(|control| control.subtract(&halls));
        self.controls.append(&mut controls);
        for (trial, sides) in trials {
            let Some(mut sample) = sampler.sample(trial.stay, Some(trial), place, sides) else {
                continue;
            };
            let witness = trial
                .witness
                .as_deref()
                .filter(|_| !is_unpaired)
                .and_then(of_control)
                .map(|witness| {
                    witness.differences.map(|it| {
                        it.map(|it| Difference { shared: Some(0.0), error: it.error * 1.4, ..it })
                    })
                });
            sample.subtract(&witness.unwrap_or(halls));
            // Without a past, only peers say what its level should be; and one run says nothing of noise.
            if if is_unpaired { halls[0].is_some() } else { self.noise > 0.0 } {
                self.trials.push(sample);
            }
        }
    }
}

/// How far the controls moved, with their spread as the error.
fn hall(
    controls: impl Iterator<Item = Difference> + Clone,
    is_unpaired: bool,
) -> Option<Difference> {
    let count = Some(controls.clone().count()).filter(|&count| count >= LEAST_CONTROLS)?;
    let (value, spread) = centre_and_spread(controls.clone().map(|it| it.value))?;
    let error = match is_unpaired {
        true => spread.max(LEAST_NOISE) * (1.0 + 2.0 / count as f32),
        false if count >= ENOUGH_FOR_A_SPREAD => spread,
        false => 0.0,
    };
    let each = median(controls.map(|it| it.error))?.max(error);
    Some(Difference { value, error, shared: Some(error_of_median(each, count)) })
}

fn jumps(windows: &[&Windows]) -> usize {
    windows.iter().map(|it| usize::from(it.runs).saturating_sub(1)).sum()
}

/// It is raised when it rests on few runs.
fn noise(windows: &[&Windows]) -> Option<f32> {
    let each = windows.iter().filter(|it| it.runs > 1).map(|it| it.noise);
    let typical = if windows.len() < ENOUGH_JUMPS {
        median(each.map(Coarse::get))
    } else {
        middle(each).map(Coarse::get)
    };
    Some(typical?.max(LEAST_NOISE) * (1.0 + 2.0 / jumps(windows) as f32))
}

impl Sample<'_, '_> {
    fn subtract(&mut self, halls: &[Option<Difference>; 4]) {
        for (own, hall) in self.differences.iter_mut().zip(halls) {
            if let Some((own, hall)) = own.as_mut().zip(*hall) {
                *own = Difference {
                    value: own.value - hall.value,
                    error: own.error.max(hall.error),
                    shared: hall.shared,
                };
            }
        }
        let window = if self.runs < EARLY_RUNS { Window::Early } else { Window::Now };
        self.before += halls[window as usize].map_or(0.0, |hall| hall.value);
    }
}

impl Sampler<'_> {
    fn side<'a>(&self, cut: &'a Cut, column: usize) -> Option<Side<'a>> {
        Some(Side { windows: cut.windows(column, self.metric)?, case: cut.cases.get(column)? })
    }

    fn of_trial<'a>(&self, trial: &Trial<'a>) -> Option<Sides<'a>> {
        let column = trial.stay.unit.column(&self.probe.check, self.probe.hint)?;
        let own = |stay: Stay<'a>| {
            self.side(&stay.epoch().cut, column).filter(|side| side.windows.runs > 0)
        };
        let after = own(trial.stay).filter(|_| trial.can_compare(&self.probe.check))?;
        let before = trial.baseline.and_then(own);
        let runs = after.windows.runs.into();
        Some(Sides {
            column,
            before,
            also_before: before.and(trial.returns_to).and_then(own),
            first: before.filter(|_| trial.returns_to.is_none()).and_then(first_runs),
            early: after.windows.early().or(after.windows.latest()),
            after: Some((after, runs)),
        })
    }

    fn of_control<'a>(
        &self,
        control: &Control<'a>,
        end: Option<usize>,
        as_peer: bool,
    ) -> Option<Sides<'a>> {
        let column = control.stay.unit.column(&self.probe.check, self.probe.hint)?;
        let end = end.and_then(|end| control.ends[end]);
        let after = end.and_then(|cut| self.side(cut, column)).filter(|side| side.windows.runs > 0);
        let Some(start) = control.start.filter(|_| !as_peer) else {
            let after = Some((after?, usize::MAX));
            return Some(Sides {
                column,
                before: None,
                also_before: None,
                first: None,
                early: after?.0.windows.long(),
                after,
            });
        };
        let timed = |cut| self.side(cut, column).filter(|side| side.windows.runs > 0);
        let before = timed(start)?;
        let early = before.windows.early()?;
        let since = end.map_or(0, |end| end.runs_before.saturating_sub(start.runs_before) as usize);
        let own = self
            .side(&control.stay.epoch().cut, column)
            .filter(|_| before.windows.runs as usize >= EARLY_RUNS);
        Some(Sides {
            column,
            before: control.before_gap.and_then(timed).or(Some(before)),
            also_before: None,
            first: own.and_then(|it| it.windows.early()),
            early: Some(early),
            after: after.map(|side| {
                (side, if early.runs < EARLY_RUNS { since.min(early.runs) } else { since })
            }),
        })
    }

    fn sample<'r, 'a>(
        &self,
        stay: Stay<'a>,
        trial: Option<&'r Trial<'a>>,
        wave: (usize, Option<usize>),
        sides: &Sides<'a>,
    ) -> Option<Sample<'r, 'a>> {
        let [old_noise, noise] = self.noise;
        let baselines = sides
            .before
            .iter()
            .chain(&sides.also_before)
            .filter_map(|it| it.windows.baseline(old_noise));
        let before = baselines.max_by(|a, b| a.value.total_cmp(&b.value));
        // A control that has run less than three times since the change has only its early runs.
        let after = |level: fn(&Windows, usize) -> Option<Level>| match sides.after? {
            (_, ..EARLY_RUNS) if trial.is_none() => sides.early,
            (side, runs) => level(side.windows, runs),
        };
        let difference = |before: Option<Level>, after: Option<Level>| {
            let (level, error) = before.map_or((0.0, 0.0), |it| (it.value, it.error(old_noise)));
            Some(Difference {
                value: after?.value - level,
                error: after?.error(noise).hypot(error),
                shared: None,
            })
        };
        let now = after(Windows::within);
        let early = difference(before, sides.early)?;
        let lag = |side: Option<Side<'_>>| {
            side.filter(|_| self.metric == Metric::Time).map_or(0.0, |it| it.case.lag.get())
        };
        let threshold = Coarse::of(self.metric.limit().max(6.0 * old_noise));
        let last = sides.after.map(|(side, _)| side);
        let spikes = |read: &dyn Fn(Side<'_>) -> (usize, Coarse)| {
            let [(before, _), (after, highest)] = [sides.before, last].map(|side| {
                let (events, highest) = side.map(read).unwrap_or_default();
                (Count { events, runs: side.map_or(0, |it| it.case.runs.latest.into()) }, highest)
            });
            Spikes { before, after, highest }
        };
        let of_gpus = |side: Side<'_>| match (self.metric, side.case.gpu_spikes) {
            (Metric::Time, (runs, highest)) => (runs.into(), highest),
            (Metric::Memory, _) => Default::default(),
        };
        let delay = last
            .map(|it| it.case.rose_after)
            .filter(|&it| it > Coarse::ZERO && self.metric == Metric::Time);
        Some(Sample {
            stay,
            trial,
            wave,
            column: sides.column,
            before: before.map_or(0.0, |it| it.value),
            differences: [
                Some(early),
                difference(before, now),
                difference(before, after(|windows, _| windows.latest())),
                sides.first.and_then(|first| difference(Some(first), now)),
            ],
            raw: early.value,
            runs: sides
                .after
                .map_or(sides.early?.runs, |(side, runs)| runs.min(side.windows.runs.into())),
            lag: (lag(last) - lag(sides.before)).max(0.0),
            rose_at: delay.map(|it| {
                stay.start.saturating_add((it.get() * CaseCut::DELAY) as Tick).min(stay.end)
            }),
            spikes: [spikes(&|side| side.windows.spikes(threshold)), spikes(&of_gpus)],
            is_unpaired: sides.before.is_none(),
        })
    }
}

fn first_runs(side: Side<'_>) -> Option<Level> {
    side.windows.early().filter(|it| it.runs == EARLY_RUNS)
}
