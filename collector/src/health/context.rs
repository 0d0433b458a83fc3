//! What the rest of the fleet says about a node: the findings that name it, and whether its cohort
//! share its failures.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use gpuvitals_model::{
    Blame, CaseName, OpenFailure,
    finding::{Finding, Standing},
};

use super::{boards::Board, state::HealthState, versions::VersionSet};

#[derive(Debug, Default)]
pub(crate) struct FleetContext {
    /// By node, indexes into the findings that have not recovered.
    findings: HashMap<String, Vec<usize>>,
    /// Cases that fail on most nodes that run them under the same conditions.
    widespread: BTreeSet<(Cohort, CaseName)>,
    /// By UUID: GPUs that have left nodes after wrong results, and may turn up in another.
    pub(super) removed: BTreeMap<String, Vec<Board>>,
}

/// Nodes that should get the same answers: one GPU model, and one stack at the same versions.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Cohort {
    model: String,
    stack: String,
    versions: VersionSet,
}

impl Cohort {
    fn of(state: &HealthState, model: &str, stack: &str) -> Option<Self> {
        let versions = state.stacks.get(stack)?.versions.clone();
        Some(Self { model: model.to_owned(), stack: stack.to_owned(), versions })
    }

    fn include(&self, state: &HealthState) -> bool {
        state.stacks.get(&self.stack).is_some_and(|stack| stack.versions == self.versions)
            && state.gpus.values().any(|gpu| gpu.model == self.model && gpu.tested.is_some())
    }
}

impl FleetContext {
    pub(crate) fn of<'a>(
        findings: &[Finding],
        states: impl Iterator<Item = &'a HealthState> + Clone,
    ) -> Self {
        let mut context = Self::default();
        for (at, finding) in findings.iter().enumerate() {
            for node in finding.nodes.iter().filter(|_| finding.status != Standing::Recovered) {
                context.findings.entry(node.clone()).or_default().push(at);
            }
        }

        for state in states.clone() {
            // Other ids, as in imported tables, are not unique in a fleet.
            let has_left =
                |uuid: &String| uuid.starts_with("GPU-") && !state.gpus.contains_key(uuid);
            for (uuid, board) in state.boards.iter().filter(|(uuid, _)| has_left(uuid)) {
                context.removed.entry(uuid.clone()).or_default().push(board.clone());
            }
        }

        let mut failing: HashMap<Cohort, HashMap<&CaseName, usize>> = HashMap::new();
        for (cohort, case) in states.clone().flat_map(unplaced_failures) {
            *failing.entry(cohort).or_default().entry(case).or_default() += 1;
        }
        for (cohort, cases) in failing {
            let shared: Vec<_> = cases.into_iter().filter(|(_, nodes)| *nodes > 1).collect();
            if shared.is_empty() {
                continue;
            }
            let all = states.clone().filter(|state| cohort.include(state)).count();
            let widespread = shared.into_iter().filter(|(_, nodes)| 2 * nodes > all);
            context.widespread.extend(widespread.map(|(case, _)| (cohort.clone(), case.clone())));
        }
        context
    }

    pub(super) fn findings_of<'a>(&self, node: &str, findings: &'a [Finding]) -> Vec<&'a Finding> {
        let named = self.findings.get(node).into_iter().flatten();
        named.filter_map(|&at| findings.get(at)).collect()
    }

    pub(super) fn is_widespread(
        &self,
        state: &HealthState,
        model: &str,
        failure: &OpenFailure,
    ) -> bool {
        Cohort::of(state, model, &failure.stack)
            .is_some_and(|cohort| self.widespread.contains(&(cohort, failure.case.clone())))
    }
}

/// Each once, on however many of the node's GPUs it is.
fn unplaced_failures(state: &HealthState) -> BTreeSet<(Cohort, &CaseName)> {
    let failures = state.gpus.values().flat_map(|gpu| {
        let unplaced = gpu.failures.iter().filter(|open| open.blame == Blame::Unplaced);
        unplaced.filter_map(|open| Some((Cohort::of(state, &gpu.model, &open.stack)?, &open.case)))
    });
    failures.collect()
}
