//! Tests a signal that a run either has or has not. The harm is lasting if it fills a node's last
//! runs, and intermittent if it comes more often than it used to.

use rustc_hash::FxHashMap;

use super::{
    harm::Harm,
    incidence::{Onset, Subject, Test, upper_rate},
    trial::Trial,
};
use crate::{clock::Tick, history::Stay, stats::binomial_tail, summary::EARLY_RUNS};

/// A node has an event too often if its old rate would reach that count this rarely. Two higher
/// counts are tried as well.
const RARELY: f64 = 0.05;
const COUNTS_TRIED: usize = 3;

/// Some runs in a row: a bit a run, the latest lowest.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Runs {
    pub events: u16,
    pub len: usize,
}

impl Runs {
    /// The latest `len` of them.
    pub(super) fn last(self, len: usize) -> Self {
        let len = len.min(self.len);
        Self { events: self.events & ((1 << len) - 1), len }
    }

    pub(super) fn count(self) -> Count {
        Count { events: self.events.count_ones() as usize, runs: self.len }
    }

    pub(super) fn is_full(self) -> bool {
        self.len > 0 && self.count().events == self.len
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Count {
    pub events: usize,
    pub runs: usize,
}

/// What one stay, upgraded or a control, has shown.
pub(super) struct Exposure<'r, 'a> {
    pub stay: Stay<'a>,
    pub trial: Option<&'r Trial<'a>>,
    pub is_controlled: bool,
    /// None without a past.
    pub before: Option<Count>,
    pub early: Runs,
    pub latest: Runs,
    /// Usually that of `latest`.
    pub count: Count,
    /// When it first had the event, and when its present streak began.
    pub first: Tick,
    pub since: Tick,
    pub is_widespread: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Rules {
    /// The fewest runs that make lasting harm, and the fewest events that make intermittent harm.
    pub lasting: Option<usize>,
    pub intermittent: Option<usize>,
    /// A lasting one is a failure.
    pub is_grave: bool,
    /// A sound node never has it, so a short baseline is no reason to expect it.
    pub is_abnormal: bool,
    /// The signals that it was picked from, and all that the rollout is tested for.
    pub signals: usize,
    pub hypotheses: usize,
    pub has_departed_controls: bool,
}

impl<'r, 'a> Exposure<'r, 'a> {
    fn subject(&self, harm: Option<Onset>, chance: f64) -> Subject<'r, 'a> {
        let Self { stay, trial, is_controlled, .. } = *self;
        let has_past = self.before.is_some();
        Subject { stay, trial, harm, chance, has_past, is_controlled, recovers_below: f32::MAX }
    }
}

/// The harm, and the subjects of the test that found it.
pub(super) fn test<'r, 'a>(
    exposures: &[Exposure<'r, 'a>],
    rules: Rules,
    what: &str,
) -> Option<(Harm<'r, 'a>, Vec<Subject<'r, 'a>>)> {
    exposures
        .iter()
        .find(|it| it.trial.is_some() && (it.count.events > 0 || it.latest.events > 0))?;
    // Peers stand in for the past that newcomers lack.
    let usual = |it: &Exposure<'_, '_>| it.before.or(it.trial.is_none().then_some(it.count));
    let sum =
        |count: fn(Count) -> usize| exposures.iter().filter_map(usual).map(count).sum::<usize>();
    let (events, runs) = (sum(|it| it.events), sum(|it| it.runs));
    let rate = upper_rate(events, runs);
    let Rules { hypotheses, has_departed_controls, .. } = rules;
    let apply = |test: Test, subjects: Vec<_>, what: &str| {
        Some((test.with_departed_controls(has_departed_controls).apply(&subjects, what)?, subjects))
    };

    let mut found = Vec::new();
    if let Some(least) = rules.lasting {
        let test = Test::lasting(rules.is_grave, hypotheses);
        found.push(apply(test, streaks(exposures, least, EARLY_RUNS, rate), what));
        // A streak that has only just begun calls for another run.
        let begun = streaks(exposures, 1, 1, rate);
        found.push(rules.is_grave.then(|| apply(test.for_doubt_only(), begun, what)).flatten());
    }
    if let Some(least) = rules.intermittent {
        let rate = if rules.is_abnormal { rate } else { (rate + 0.5 / (runs + 1) as f64).min(1.0) };
        // If it has had its new rate from the start, some of the harmed had it in their early runs.
        let harmed = exposures.iter().filter(|it| it.trial.is_some() && it.count.events > 0);
        let (events, runs) =
            harmed.fold((0, 1), |sum, it| (sum.0 + it.count.events, sum.1 + it.count.runs));
        let test = Test::intermittent(
            rules.signals * COUNTS_TRIED,
            (events as f64 / runs as f64).min(0.33),
            hypotheses,
        );
        for extra in 0..COUNTS_TRIED {
            let subjects = counts(exposures, least, extra, rate);
            found.push(apply(test, subjects, &format!("{what} in some runs")));
        }
    }
    found
        .into_iter()
        .flatten()
        .reduce(|best, next| if next.0.strength > best.0.strength { next } else { best })
}

/// Harm is a streak of `full` runs, or of all the `least` or more that there are.
fn streaks<'r, 'a>(
    exposures: &[Exposure<'r, 'a>],
    least: usize,
    full: usize,
    rate: f64,
) -> Vec<Subject<'r, 'a>> {
    let subject = |it: &Exposure<'r, 'a>| {
        let last = it.latest.last(full);
        let onset = (last.len >= least && last.is_full()).then(|| Onset {
            at: it.since.max(it.stay.start),
            is_early: it.early.events & 1 == 1,
            is_outright: it.early.is_full() && it.is_widespread,
        });
        it.subject(onset, rate.powi(last.len as i32))
    };
    exposures.iter().map(subject).collect()
}

/// Harm is `extra` more events than the fewest that are unlikely.
fn counts<'r, 'a>(
    exposures: &[Exposure<'r, 'a>],
    least: usize,
    extra: usize,
    rate: f64,
) -> Vec<Subject<'r, 'a>> {
    let mut thresholds = FxHashMap::default();
    let subject = |it: &Exposure<'r, 'a>| {
        let Count { events, runs } = it.count;
        let (threshold, chance) = *thresholds.entry(runs).or_insert_with(|| {
            let unlikely =
                (least..=runs).find(|&events| binomial_tail(events, runs, rate) <= RARELY);
            let threshold = unlikely.unwrap_or(runs + 1) + extra;
            (threshold, binomial_tail(threshold, runs, rate))
        });
        let has_risen =
            it.before.is_none_or(|it| it.runs == 0 || events * it.runs > it.events * runs);
        let onset = Onset {
            at: it.first.max(it.stay.start),
            is_early: it.early.events > 0,
            is_outright: false,
        };
        it.subject((events >= threshold && has_risen).then_some(onset), chance)
    };
    exposures.iter().map(subject).collect()
}
