//! Two stacks in turn on one GPU: what would an upgrade change?
//!
//! Every sample comes from a process of its own, and the stacks take turns going first, so that
//! warmth and drift favour neither. A few rounds screen all cases; more rounds confirm the candidates.

mod differences;
mod findings;

use gpuvitals_model::{
    Case, CaseName, Outcome, Run,
    case::{Library, Pace, Subject},
    component,
    finding::{Change, Finding, Kind},
};
use gpuvitals_node::{inventory::Node, stack::Stack};
use serde::Serialize;

use self::differences::{Harm, SCREENING_ROUNDS};
use crate::{SiteTest, control::Control, plan::Plan, session::Session};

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
}

impl Comparison {
    pub fn is_worse(&self) -> bool {
        self.findings.iter().any(|finding| finding.kind != Kind::NumericsChanged)
    }
}

/// The plan should test only its first GPU alone.
pub fn compare(stacks: [&Stack; 2], plan: &Plan, node: &Node, control: &Control) -> Comparison {
    let session = Session::open(plan, node, control);
    let mut runs: [Vec<Run>; 2] = Default::default();
    let play = |runs: &mut [Vec<Run>; 2], rounds: &[&[Case]], site_tests: &[SiteTest]| {
        control.expect(2 * rounds.iter().map(|cases| session.steps(cases)).sum::<u64>());
        for cases in rounds.iter().filter(|cases| !cases.is_empty() || !site_tests.is_empty()) {
            for side in if runs[0].len().is_multiple_of(2) { [0, 1] } else { [1, 0] } {
                runs[side].push(session.test(stacks[side], cases, site_tests));
            }
        }
    };
    // Compound cases and leak probes give no times, so once is enough.
    let timed: Vec<_> = plan
        .cases
        .iter()
        .filter(|case| !case.is_compound() && !matches!(case, Case::Leak(_)))
        .cloned()
        .collect();
    let mut screening = [&timed[..]; SCREENING_ROUNDS];
    screening[0] = &plan.cases;
    play(&mut runs, &screening, &plan.site_tests);

    let mut confirm = |rounds: usize, is_due: fn(&Harm) -> bool| {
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

    let [old, new] = &runs;
    let mut improvements = findings::of(new, old, |harm| harm.passes_elsewhere);
    improvements.retain(|finding| finding.kind != Kind::NumericsChanged);
    improvements.iter_mut().for_each(|it| it.changes = findings::changes(old, new));
    let (compared, not_compared) = differences::coverage(old, new);
    let changes = findings::changes(old, new);
    let passed =
        || new.iter().flat_map(|run| &run.results).filter(|it| it.outcome == Outcome::Pass);
    let is_untested = |Change { component, .. }: &&Change| {
        component::needs_its_own_cases(component)
            && new[0].versions.contains_key(component)
            && passed().all(|result| result.case.exercises(component) == Some(false))
    };
    Comparison {
        untested: changes.iter().filter(is_untested).cloned().collect(),
        changes,
        findings: findings::of(old, new, |_| true),
        improvements,
        compared,
        not_compared,
    }
}

fn framework(case: &Case) -> Option<Library> {
    case.spec().library?.framework()
}
