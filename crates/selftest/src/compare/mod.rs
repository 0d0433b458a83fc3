//! Two stacks in turn on one GPU: what would an upgrade change?
//!
//! Every sample comes from a process of its own, and the stacks take turns going first, so that
//! warmth and drift favour neither. A few rounds screen all cases; more rounds confirm the candidates.

mod differences;
mod findings;

use std::collections::BTreeMap;

use gpuvitals_model::{
    Case, CaseName, Class, Outcome, Run,
    case::{Library, Pace, Subject},
    component,
    finding::{Change, Finding, Kind},
};
use serde::Serialize;

use self::differences::{Harm, SCREENING_ROUNDS};
use crate::{Control, Plan, SiteTest, Target, gpu_lock::GpuLock, session};

const CONFIRMING_ROUNDS: usize = 3;
/// Times on the host differ more between processes, so they get this many rounds more.
const HOST_ROUNDS: usize = 6;

#[derive(Clone, Debug, Default, Serialize)]
pub struct Comparison {
    pub changes: Vec<Change>,
    /// Where the new stack is worse, or merely different.
    pub findings: Vec<Finding>,
    /// Where the new stack is better. Each has the kind of the harm that the old one does.
    pub improvements: Vec<Finding>,
    /// How many cases and swept shapes both stacks ran.
    pub compared: u64,
    /// What kept cases from being compared, a sentence each.
    pub not_compared: Vec<String>,
    /// The changes of which no case passed, so that nothing is known of them.
    pub untested: Vec<Change>,
    /// Why nothing being worse does not show that the new stack is no worse, if it does not.
    pub inconclusive: Option<String>,
    /// For each suite with call counts whose timed cases passed on both.
    pub jobs: Vec<JobTime>,
}

/// A job's estimated time in the libraries.
#[derive(Clone, Debug, Serialize)]
pub struct JobTime {
    pub name: String,
    pub old_seconds: f64,
    pub new_seconds: f64,
    pub change_pct: f64,
}

impl Comparison {
    pub fn is_worse(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind != Kind::NumericsChanged)
    }
}

/// The plan should test only its first GPU alone, and its suites should be for every stack.
pub fn compare(stacks: [&Target; 2], plan: &Plan, control: &Control) -> Comparison {
    let _locks = GpuLock::take_all(plan, control);
    let mut runs: [Vec<Run>; 2] = Default::default();
    let play = |runs: &mut [Vec<Run>; 2], rounds: &[&[Case]], site_tests: &[SiteTest]| {
        let rounds = rounds.iter().filter(|cases| !cases.is_empty() || !site_tests.is_empty());
        let rounds = Vec::from_iter(rounds.map(|cases| narrowed(plan, cases, site_tests)));
        control.expect(2 * rounds.iter().map(|it| session::steps(it, stacks[0])).sum::<u64>());
        for round in rounds {
            for side in if runs[0].len().is_multiple_of(2) { [0, 1] } else { [1, 0] } {
                let mut cases = round.cases_for(stacks[side].name());
                cases.retain(|case| is_worth_repeating(case, &runs[side], &runs[1 - side]));
                let own = narrowed(&round, &cases, site_tests);
                let [all, left] = [&round, &own].map(|it| session::steps(it, stacks[side]));
                control.advance(all - left);
                runs[side].push(session::test(stacks[side], &own, control));
            }
        }
    };
    // Where there are no times, once is enough.
    let all = plan.cases_for(stacks[0].name());
    let is_timed = |case: &&Case| {
        !case.is_compound()
            && !matches!(case, Case::Leak(_))
            && plan.is_timed(stacks[0].name(), case)
    };
    let timed = Vec::from_iter(all.iter().filter(is_timed).cloned());
    let mut screening = [&timed[..]; SCREENING_ROUNDS];
    screening[0] = &all;
    play(&mut runs, &screening, &plan.site_tests);
    let jobs = take_job_times(&mut runs);

    let mut confirm = |rounds: usize, is_due: fn(&Harm) -> bool| {
        take_job_times(&mut runs);
        let [old, new] = &runs;
        let mut harms = [differences::harms(old, new), differences::harms(new, old)].concat();
        harms.retain(is_due);
        let names = || harms.iter().filter_map(|harm| harm.case.as_ref());
        let mut cases = Vec::from_iter(names().filter_map(CaseName::case));
        // Without these, the first suspect would be charged for starting its library.
        let starts = |case: &&Case| {
            let is_same_framework = |other: &Case| framework(other) == framework(case);
            case.spec().subject == Subject::Startup && cases.iter().any(is_same_framework)
        };
        cases.extend(Vec::from_iter(timed.iter().filter(starts).cloned()));
        let has_site_case = names().any(|name| name.case().is_none());
        play(
            &mut runs,
            &vec![&cases[..]; rounds],
            if has_site_case { &plan.site_tests } else { &[] },
        );
    };
    confirm(CONFIRMING_ROUNDS, |_| true);
    confirm(HOST_ROUNDS, |harm| {
        harm.kind == Kind::Slower && harm.case.as_ref().is_some_and(|case| case.pace() == Pace::Cpu)
    });

    take_job_times(&mut runs);
    let [old, new] = &runs;
    let mut improvements = findings::of(new, old, |harm| harm.passes_elsewhere);
    improvements.retain(|finding| finding.kind != Kind::NumericsChanged);
    improvements.iter_mut().for_each(|it| it.changes = findings::changes(old, new));
    let (compared, mut not_compared) = differences::coverage(old, new);
    let changes = findings::changes(old, new);
    let passed =
        || new.iter().flat_map(|run| &run.results).filter(|it| it.outcome == Outcome::Pass);
    let is_untested = |Change { component, .. }: &&Change| {
        component::needs_its_own_cases(component)
            && new[0].versions.contains_key(component)
            && passed().all(|result| result.case.exercises(component) == Some(false))
    };
    let untested = Vec::from_iter(changes.iter().filter(is_untested).cloned());
    if changes.iter().any(|it| component::is_the_driver(&it.component))
        && !passed().any(|it| it.case.is_a_driver_path())
    {
        not_compared.push(CaseName::DRIVER_PATHS.into());
    }
    let inconclusive = match () {
        () if compared == 0 => Some("nothing could be compared".into()),
        () if !untested.is_empty() => {
            let changes = Vec::from_iter(untested.iter().map(Change::to_string)).join(", ");
            Some(format!("nothing is worse, but no case passed that runs these: {changes}"))
        }
        () if passed().next().is_none() => Some("no case passed on the new stack".into()),
        () => without_a_pass(plan, stacks[1].name(), &Vec::from_iter(passed().map(|it| &it.case)))
            .map(|name| format!("nothing is worse, but no case of {name} passed"))
            .or_else(|| lost_call(plan, old, new)),
    };
    Comparison {
        untested,
        inconclusive,
        changes,
        findings: findings::of(old, new, |_| true),
        improvements,
        compared,
        not_compared,
        jobs,
    }
}

/// Not once it has an answer that the other stack cannot give, as with a framework that only one has.
fn is_worth_repeating(case: &Case, own: &[Run], other: &[Run]) -> bool {
    let is_answer = |outcome: &Outcome| {
        *outcome == Outcome::Pass
            || outcome.failure().is_some_and(|it| it.class == Class::WrongResult)
    };
    outcomes(own, case).map(is_answer).min() != Some(true)
        || outcomes(other, case).map(Outcome::has_run).max() != Some(false)
}

fn outcomes<'a>(runs: &'a [Run], case: &Case) -> impl Iterator<Item = &'a Outcome> + use<'a> {
    let name = case.name();
    runs.iter().flat_map(|run| &run.results).filter(move |it| it.case == name).map(|it| &it.outcome)
}

/// A call of a recorded job that the new stack has no engine for.
fn lost_call(plan: &Plan, old: &[Run], new: &[Run]) -> Option<String> {
    plan.suites.iter().find_map(|suite| {
        let passes = |runs, case| outcomes(runs, case).any(|it| *it == Outcome::Pass);
        let mut calls = suite.entries.iter().filter(|it| it.calls > 0).map(|it| &it.case);
        let lost = calls.find(|case| passes(old, case) && !passes(new, case))?;
        Some(format!("only the old stack passes {lost}, of the suite {}", suite.name))
    })
}

/// A suite file or a site test that was asked for, and of which nothing passed.
fn without_a_pass(plan: &Plan, stack: &str, passed: &[&CaseName]) -> Option<String> {
    let suite = plan
        .suites
        .iter()
        .find(|suite| suite.entries.iter().all(|it| !passed.contains(&&it.case.name())));
    let tests = plan.site_tests.iter().filter(|test| test.is_for(stack));
    let mut tests = tests.map(|test| test.case().to_string());
    let has_a_pass = |test: &String| {
        passed.iter().any(|it| it.split_once('/').is_some_and(|(whole, _)| whole == test))
    };
    suite
        .map(|it| format!("the suite {}", it.name))
        .or_else(|| tests.find(|test| !has_a_pass(test)))
}

/// The plan with only these tests. A case of a suite stays in it, and so is run in the same way.
fn narrowed(plan: &Plan, cases: &[Case], site_tests: &[SiteTest]) -> Plan {
    let mut plan = Plan { site_tests: site_tests.into(), ..plan.clone() };
    plan.suites.iter_mut().for_each(|suite| suite.entries.retain(|it| cases.contains(&it.case)));
    let is_in_a_suite =
        |case: &Case| plan.suites.iter().flat_map(|it| &it.entries).any(|it| it.case == *case);
    let own = cases.iter().filter(|case| plan.cases.contains(case) || !is_in_a_suite(case));
    Plan { cases: own.cloned().collect(), ..plan }
}

/// Takes the estimates out of the runs, since they are no cases, and gives their medians.
fn take_job_times(runs: &mut [Vec<Run>; 2]) -> Vec<JobTime> {
    let [old, new] = runs.each_mut().map(|runs| {
        let mut times = BTreeMap::<_, Vec<f64>>::new();
        for result in
            runs.iter_mut().flat_map(|run| run.results.extract_if(.., |it| it.case.job().is_some()))
        {
            times.entry(result.case.clone()).or_default().extend(result.seconds());
        }
        times.values_mut().for_each(|times| times.sort_by(f64::total_cmp));
        times
    });
    let job = |(case, old): (&CaseName, &Vec<f64>)| {
        let [old_seconds, new_seconds] = [old, new.get(case)?].map(|times| times[times.len() / 2]);
        let change_pct = (new_seconds / old_seconds - 1.0) * 100.0;
        Some(JobTime { name: case.job()?.into(), old_seconds, new_seconds, change_pct })
    };
    old.iter().filter_map(job).collect()
}

fn framework(case: &Case) -> Option<Library> {
    case.spec().library?.framework()
}
