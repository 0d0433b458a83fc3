//! Tells a real difference between two stacks' runs from noise, case by case.
//!
//! A quantity has grown only if every sample of it lies beyond every sample of the other stack, by
//! a margin. With six samples a side, chance alone separates them once in 924 tries, and the margin
//! makes that negligible. Times on the host have outliers and a wide spread between processes, so
//! there each of twelve samples must be well beyond three quarters of the other stack's.

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::{
    Blame, Case, CaseName, CaseResult, Class, Failure, Measure, Outcome, Problem, Run, Scope,
    Status, SweepReport,
    case::{EngineChoice, Pace},
    finding::Kind,
    text,
};

#[derive(Clone, Debug)]
pub(super) struct Harm {
    pub(super) kind: Kind,
    /// None when the stack as a whole is at fault.
    pub(super) case: Option<CaseName>,
    pub(super) class: Option<Class>,
    pub(super) effect_pct: Option<f64>,
    pub(super) detail: String,
    pub(super) advice: Option<String>,
    /// The other stack gives a right answer, so going to it would be a fix.
    pub(super) passes_elsewhere: bool,
}

struct Quantity {
    kind: Kind,
    read: fn(&CaseResult) -> Option<f64>,
    /// The least growth that counts: as a factor, and on top of that in the quantity's own unit.
    margin: (f64, f64),
    show: fn(f64) -> String,
    label: &'static str,
}

pub(super) const SCREENING_ROUNDS: usize = 3;
const HOST_MARGIN: f64 = 1.15;
const QUANTITIES: [Quantity; 4] = [
    Quantity {
        kind: Kind::Slower,
        read: CaseResult::seconds,
        margin: (1.03, 0.5e-6),
        show: text::seconds,
        label: "",
    },
    Quantity {
        kind: Kind::Slower,
        read: |result| result.first_result_seconds.map(f64::from),
        margin: (1.5, 0.25),
        show: text::seconds,
        label: " until the first result",
    },
    Quantity {
        kind: Kind::Slower,
        read: |result| match result.measure? {
            Measure::Throughput(rate) => Some(rate.recip()),
            Measure::Seconds(_) => None,
        },
        margin: (1.03, 0.0),
        show: |cost| format!("{:.4}", cost.recip()),
        label: " in throughput",
    },
    Quantity {
        kind: Kind::MoreMemory,
        read: |result| result.memory_bytes.map(|bytes| bytes as f64),
        margin: (1.05, 4.0 * 1024.0 * 1024.0),
        show: |bytes| text::bytes(bytes as u64),
        label: "",
    },
];

/// Everything in which `after` is worse than `before`.
pub(super) fn harms(before: &[Run], after: &[Run]) -> Vec<Harm> {
    let mut harms = new_problems(before, after);
    let earlier = by_case(before);
    // A compound case that reached its parts is judged by them.
    let has_parts = |results: &[&CaseResult]| results.iter().any(|result| result.sweep.is_some());
    for (case, new) in by_case(after).into_iter().filter(|(_, new)| !has_parts(new)) {
        let old = earlier.get(case).map_or(&[][..], Vec::as_slice);
        // A shape that only one sweep failed is in the confirming rounds of both.
        let passes =
            old.iter().filter(|it| it.outcome == Outcome::Pass || it.sweep.is_some()).count();
        // An engine that is new is measured against those that the old stack offered.
        let is_unknown = old.is_empty()
            || names_an_engine(case)
                && old.iter().all(|it| it.outcome.status() == Status::Unsupported);
        let used_to_pass = 2 * passes > old.len() || is_unknown && was_swept(before, after, case);
        let harm = |kind, detail| Harm {
            kind,
            case: Some(case.clone()),
            class: None,
            effect_pct: None,
            detail,
            advice: None,
            passes_elsewhere: used_to_pass,
        };
        let is_wrong = |failure: &&Failure| failure.class == Class::WrongResult;
        let (old_failures, new_failures) = (failures(old), failures(&new));
        // One crash can be somebody's `kill`, so until the confirming rounds it is only a suspect.
        let is_repeated =
            new_failures.len() > old_failures.len() + usize::from(after.len() > SCREENING_ROUNDS);
        let newly_wrong = new_failures
            .iter()
            .copied()
            .find(is_wrong)
            .filter(|_| !old_failures.iter().any(is_wrong));
        // What the old stack declined or lacked, the new one may decline too, but not fail.
        let is_first_try = case.case().is_some()
            && !was_cut_short(before)
            && old.iter().all(|it| !it.outcome.has_run());
        let newly_failing =
            new_failures.first().filter(|_| is_repeated && (used_to_pass || is_first_try));
        if let Some(failure) = newly_wrong.or(newly_failing.copied()) {
            let kind = if is_wrong(&failure) { Kind::WrongResult } else { Kind::Failure };
            harms.push(Harm {
                class: Some(failure.class),
                advice: Some(failure.advice.clone()),
                ..harm(kind, failure.message.clone())
            });
        } else if used_to_pass
            && !was_cut_short(after)
            && !names_an_engine(case)
            && new.iter().all(|result| result.outcome != Outcome::Pass)
        {
            let why = new[0].outcome.message().unwrap_or_default();
            harms.push(harm(Kind::Failure, format!("does not run: {why}")));
        }

        let [old, new] = [old, &new].map(|all| {
            all.iter().copied().filter(|result| result.outcome == Outcome::Pass).collect::<Vec<_>>()
        });
        for quantity in QUANTITIES.iter().filter(|it| it.kind != Kind::Slower || !is_shared(after))
        {
            if let Some((from, to)) = quantity.growth(&old, &new, case.pace()) {
                let detail = format!(
                    "{} to {}{}",
                    (quantity.show)(from),
                    (quantity.show)(to),
                    quantity.label
                );
                harms.push(Harm {
                    effect_pct: (from > 0.0).then(|| (to / from - 1.0) * 100.0),
                    ..harm(quantity.kind, detail)
                });
            }
        }
        if steady_digest(&old).zip(steady_digest(&new)).is_some_and(|(old, new)| old != new) {
            harms.push(harm(Kind::NumericsChanged, "other bits, still correct".into()));
        }
    }
    harms.extend(newly_declined_shapes(before, after));
    harms.extend(lost_site_cases(before, after));
    harms
}

impl Quantity {
    /// The medians before and after, if it grew.
    fn growth(&self, old: &[&CaseResult], new: &[&CaseResult], pace: Pace) -> Option<(f64, f64)> {
        let [old, new] = [old, new].map(|results| {
            let mut samples: Vec<_> = results.iter().copied().filter_map(self.read).collect();
            samples.sort_by(f64::total_cmp);
            samples
        });
        let median = |samples: &[f64]| samples[samples.len() / 2];
        let is_apart = match (self.kind, pace) {
            (Kind::Slower, Pace::Cpu) => {
                *new.first()? > HOST_MARGIN * old[old.len().checked_sub(1)? * 3 / 4]
            }
            _ => new.first()? > old.last()?,
        };
        let (from, to, (factor, floor)) = (median(&old), median(&new), self.margin);
        (is_apart && new[0] > from * factor + floor).then_some((from, to))
    }
}

fn new_problems(before: &[Run], after: &[Run]) -> Vec<Harm> {
    let defects = |runs: &[Run]| {
        runs[..1]
            .iter()
            .flat_map(|run| run.problems.clone())
            .filter(|it| it.scope == Scope::Stack)
            .collect::<Vec<_>>()
    };
    let known: BTreeSet<_> = defects(before).iter().map(|problem| problem.class).collect();
    let harm = |problem: Problem| Harm {
        kind: Kind::Failure,
        case: None,
        class: Some(problem.class),
        effect_pct: None,
        detail: problem.message,
        advice: Some(problem.advice),
        passes_elsewhere: true,
    };
    defects(after).into_iter().filter(|problem| !known.contains(&problem.class)).map(harm).collect()
}

/// Shapes that one sweep ran and the other did not, until a confirming round has said why.
fn newly_declined_shapes(before: &[Run], after: &[Run]) -> Vec<Harm> {
    const FOLLOWED_UP: usize = 32;
    let rerun = by_case(after);
    let not_run = after[0]
        .results
        .iter()
        .flat_map(|result| result.sweep.iter().flat_map(|sweep| &sweep.not_run));
    let lost = not_run.filter(|shape| {
        was_swept(before, after, shape)
            && !names_an_engine(shape)
            && !was_cut_short(after)
            && after.len() <= SCREENING_ROUNDS
            && !rerun.contains_key(shape)
    });
    lost.take(FOLLOWED_UP).map(no_longer_runs).collect()
}

/// Those that passed, and that the same site test no longer prints.
fn lost_site_cases(before: &[Run], after: &[Run]) -> Vec<Harm> {
    let printed = by_case(after);
    let is_lost = |(case, old): &(&CaseName, Vec<&CaseResult>)| {
        let test =
            case.split_once('/').and_then(|(test, _)| printed.get(&CaseName::verbatim(test)));
        test.is_some_and(|it| it[0].outcome == Outcome::Pass)
            && !printed.contains_key(case)
            && old.iter().all(|it| it.outcome == Outcome::Pass)
    };
    by_case(before).into_iter().filter(is_lost).map(|(case, _)| no_longer_runs(case)).collect()
}

fn no_longer_runs(case: &CaseName) -> Harm {
    Harm {
        kind: Kind::Failure,
        case: Some(case.clone()),
        class: None,
        effect_pct: None,
        detail: "does not run".into(),
        advice: None,
        passes_elsewhere: true,
    }
}

/// How many cases and shapes both sides gave an answer to, and why others have none.
pub(super) fn coverage(old: &[Run], new: &[Run]) -> (u64, Vec<String>) {
    let has_answer = |result: &CaseResult| {
        // A site's command that is missing or misspeaks has said nothing of either stack.
        let counts = |it: &Failure| bears_on_the_stack(it) && it.class != Class::AppBug;
        result.outcome == Outcome::Pass || result.outcome.failure().is_some_and(counts)
    };
    let (mut compared, mut unanswered) = (0, BTreeMap::<&str, usize>::new());
    let mut failing = 0;
    let failed_shapes: BTreeSet<_> = old[0]
        .results
        .iter()
        .flat_map(|result| result.sweep.iter().flat_map(|sweep| &sweep.failed))
        .collect();
    let (firsts, seconds) = (by_case(&old[..1]), by_case(&new[..1]));
    for first in firsts.values().map(|it| it[0]).filter(|it| !failed_shapes.contains(&it.case)) {
        let Some(second) = seconds.get(&first.case).map(|it| it[0]) else {
            continue;
        };
        match ([first, second].into_iter().find(|result| !has_answer(result)), first.case.case()) {
            (Some(result), _) => {
                *unanswered.entry(result.outcome.message().unwrap_or_default()).or_default() += 1
            }
            (None, Some(Case::Sweep(sweep))) => {
                let not_run: BTreeSet<_> = [first, second]
                    .into_iter()
                    .flat_map(|it| it.sweep.iter().flat_map(|sweep| &sweep.not_run))
                    .collect();
                compared += sweep.shapes - not_run.len() as u64;
            }
            (None, _) => {
                compared += 1;
                failing +=
                    usize::from([first, second].iter().all(|it| it.outcome != Outcome::Pass));
            }
        }
    }
    for (_, only) in
        seconds.iter().filter(|(case, _)| case.case().is_none() && !firsts.contains_key(*case))
    {
        let why = only[0].outcome.message().unwrap_or("only the new stack has it");
        *unanswered.entry(why).or_default() += 1;
    }
    let spoilt = old.iter().chain(new).flat_map(|run| &run.problems).filter(|it| cuts_short(it));
    let obstacles = (old[0].problems.iter().chain(&new[0].problems))
        .filter(|it| matches!(it.scope, Scope::Node | Scope::Untested))
        .chain(spoilt);
    let obstacles: BTreeSet<_> = obstacles.map(|problem| problem.message.clone()).collect();
    let reasons = unanswered
        .into_iter()
        .map(|(reason, cases)| format!("{}: {reason}", text::count(cases, "case")));
    let shared =
        is_shared(new).then(|| "all times, because another process was on the GPU".to_owned());
    let failing = (failing > 0).then(|| {
        format!(
            "the times of {} that both stacks fail: `check` says how",
            text::count(failing, "case")
        )
    });
    let compared = if was_cut_short(old) || was_cut_short(new) { 0 } else { compared };
    (compared, obstacles.into_iter().chain(reasons).chain(failing).chain(shared).collect())
}

/// A full or a sick GPU would fail any stack.
fn bears_on_the_stack(failure: &Failure) -> bool {
    !failure.class.is_shortage() && failure.blame != Blame::Gpu
}

fn failures<'a>(results: &[&'a CaseResult]) -> Vec<&'a Failure> {
    results
        .iter()
        .filter(|result| result.sweep.is_none())
        .filter_map(|result| result.outcome.failure())
        .filter(|failure| bears_on_the_stack(failure))
        .collect()
}

fn is_shared(runs: &[Run]) -> bool {
    runs.iter().flat_map(|run| &run.gpus).any(|gpu| gpu.shared)
}

/// As a slow file system does, which unlike a declined suite is no property of the stack.
fn cuts_short(problem: &Problem) -> bool {
    problem.scope == Scope::Untested && problem.class != Class::ShapeLimit
}

fn was_cut_short(runs: &[Run]) -> bool {
    runs.iter().flat_map(|run| &run.problems).any(cuts_short)
}

/// One result from each run. Of a group's, which are one for each GPU, the most telling.
fn by_case(runs: &[Run]) -> BTreeMap<&CaseName, Vec<&CaseResult>> {
    let mut cases: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for run in runs {
        let mut results = Vec::from_iter(&run.results);
        results.sort_by_key(|it| (&it.case, it.outcome.failure().is_none(), it.outcome.status()));
        results.dedup_by_key(|it| &it.case);
        results.into_iter().for_each(|it| cases.entry(&it.case).or_default().push(it));
    }
    cases
}

/// Versions offer different engines, so one that is gone is no harm.
fn names_an_engine(case: &CaseName) -> bool {
    case.case().is_some_and(|case| matches!(case.engine(), EngineChoice::Named(_)))
}

/// Whether the compound case that lists `part` in `after` had nothing against it `before`.
fn was_swept(before: &[Run], after: &[Run], part: &CaseName) -> bool {
    let lists_it =
        |report: &SweepReport| report.failed.contains(part) || report.not_run.contains(part);
    let mut wholes = after[0].results.iter().filter(|it| it.sweep.as_deref().is_some_and(lists_it));
    wholes.any(|whole| {
        let earlier = before[0].results.iter().find(|it| it.case == whole.case);
        earlier.and_then(|it| it.sweep.as_deref()).is_some_and(|report| !lists_it(report))
    })
}

/// The one digest that several runs all gave.
fn steady_digest(results: &[&CaseResult]) -> Option<u64> {
    let [first, _, ..] = results else { return None };
    first.digest.filter(|_| results.iter().all(|result| result.digest == first.digest))
}
