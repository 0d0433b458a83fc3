//! What one node's records say of it now, in a size that does not grow with its history.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use gpuvitals_model::{
    Blame, Body, Case, CaseResult, Class, GpuEvent, OpenFailure, Origin, Outcome, Problem, Record,
    RecordId, Run, Scope, Versions, component,
    health::{Concern, Health, HealthReport},
    knowledge::xid_as_logged,
    node::{LoggedEvent, NodeHistory, StackStatus},
};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{
    boards::Boards,
    versions::{self, Change, Step, VersionSet},
};

/// A GPU or a stack that is missing from a node's runs for this long has left it.
const GONE_AFTER: SignedDuration = SignedDuration::from_hours(7 * 24);
const CHANGES_KEPT: usize = 100;
const EVENTS_KEPT: usize = 50;
const STACKS_KEPT: usize = 64;

/// Format 2 had no boards, and is read as `HealthState<()>`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct HealthState<B = Boards> {
    runs: u64,
    newest: Option<Timestamp>,
    pub(super) simulated: bool,
    pub(super) rack: Option<(Timestamp, String)>,
    /// The node-wide components.
    pub(super) versions: VersionSet,
    pub(super) stacks: BTreeMap<String, StackState>,
    /// By UUID. Results of the whole node are under the empty one.
    pub(super) gpus: BTreeMap<String, GpuState>,
    /// The most GPUs that one run has listed.
    most_gpus: usize,
    /// When a run or a health report last showed a working driver.
    worked: Option<Timestamp>,
    /// Of the latest health report.
    pub(super) concerns: Vec<Concern>,
    pub(super) reported: Option<(Timestamp, RecordId)>,
    /// The latest events that bear on health; a flood of harmless ones cannot push them out.
    pub(super) alarms: BTreeSet<LoggedEvent>,
    events: BTreeSet<LoggedEvent>,
    changes: VecDeque<Change>,
    /// Of the GPUs in `gpus`, and of those that were taken out soon after wrong results.
    pub(super) boards: B,
}

impl HealthState<()> {
    pub(crate) fn migrate(self) -> HealthState {
        let Self {
            runs,
            newest,
            simulated,
            rack,
            versions,
            stacks,
            gpus,
            most_gpus,
            worked,
            concerns,
            reported,
            alarms,
            events,
            changes,
            boards: (),
        } = self;
        let boards = Boards::new();
        HealthState {
            runs,
            newest,
            simulated,
            rack,
            versions,
            stacks,
            gpus,
            most_gpus,
            worked,
            concerns,
            reported,
            alarms,
            events,
            changes,
            boards,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct StackState {
    pub(super) last_run: Timestamp,
    pub(super) versions: VersionSet,
    pub(super) problems: Vec<Problem>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct GpuState {
    pub(super) model: String,
    pub(super) pci_address: Option<String>,
    listed: Timestamp,
    pub(super) tested: Option<Timestamp>,
    /// When a case last passed on it.
    pub(super) passed: Option<Timestamp>,
    /// Those of the GPU's own making come first.
    pub(super) failures: Vec<OpenFailure>,
}

impl HealthState {
    /// Changes whenever stored states can no longer be read.
    pub(crate) const FORMAT: u32 = 3;

    /// Runs must come in order of time; events and health reports may come in any.
    pub(crate) fn observe(&mut self, record: &Record) {
        self.newest = self.newest.max(Some(record.time));
        self.simulated |= record.origin == Origin::Simulated;
        self.rack = self.rack.take().max(record.rack.clone().map(|rack| (record.time, rack)));
        if matches!(&record.body, Body::Health(report) if shows_a_working_driver(report)) {
            self.worked = self.worked.max(Some(record.time));
        }
        match &record.body {
            Body::Run(run) => self.observe_run(record, run),
            Body::Event(event) => self.observe_event(record.time, event),
            Body::Health(report) if self.reported < Some((record.time, record.id)) => {
                self.reported = Some((record.time, record.id));
                self.concerns.clone_from(&report.concerns);
            }
            Body::Health(_) => {}
        }
    }

    pub(crate) fn runs(&self) -> u64 {
        self.runs
    }

    pub(crate) fn newest(&self) -> Option<Timestamp> {
        self.newest
    }

    /// Each component and its version: the node's own, then those of each stack.
    pub(crate) fn running(&self) -> impl Iterator<Item = (&String, &String)> {
        self.versions.iter().chain(self.stacks.values().flat_map(|stack| stack.versions.iter()))
    }

    pub(crate) fn rack(&self) -> Option<&String> {
        self.rack.as_ref().map(|(_, rack)| rack)
    }

    /// The built-in cases that a GPU has failed, by its own fault or nobody's yet, and not passed since.
    pub(crate) fn failing_cases(&self) -> Vec<Case> {
        let open =
            self.gpus.values().flat_map(|gpu| &gpu.failures).filter(|it| it.blame != Blame::Stack);
        let names = BTreeSet::from_iter(open.map(|it| &it.case).filter(|it| !it.is_burn()));
        names.into_iter().filter_map(|name| name.case()).collect()
    }

    pub(crate) fn is_simulated(&self) -> bool {
        self.simulated
    }

    /// A GPU's index and PCI address.
    pub(crate) fn place_of(&self, uuid: &str) -> (Option<u32>, Option<String>) {
        (
            self.boards.get(uuid).and_then(|it| it.index),
            self.gpus.get(uuid).and_then(|it| it.pci_address.clone()),
        )
    }

    pub(crate) fn node_versions(&self) -> &Versions {
        &self.versions
    }

    /// Each stack's own components.
    pub(crate) fn stack_versions(&self) -> impl Iterator<Item = (&String, &Versions)> {
        self.stacks.iter().map(|(name, stack)| (name, &*stack.versions))
    }

    pub(crate) fn models(&self) -> BTreeSet<&str> {
        self.gpus.values().map(|gpu| gpu.model.as_str()).filter(|it| !it.is_empty()).collect()
    }

    pub(crate) fn open_failures(&self) -> impl Iterator<Item = (Class, Blame)> {
        self.gpus.values().flat_map(|gpu| &gpu.failures).map(|open| (open.class, open.blame))
    }

    /// Oldest first.
    pub(crate) fn events(&self) -> impl Iterator<Item = &LoggedEvent> {
        self.events.union(&self.alarms)
    }

    pub(crate) fn history(&self) -> NodeHistory {
        let stacks = self.stacks.iter().map(|(name, stack)| StackStatus {
            name: name.clone(),
            last_run: stack.last_run,
            versions: Versions::clone(&stack.versions),
        });
        let mut stacks: Vec<_> = stacks.collect();
        stacks.sort_by_key(|stack| stack.last_run);
        NodeHistory {
            stacks,
            changes: self.changes.iter().map(Into::into).collect(),
            events: self.events().cloned().collect(),
        }
    }

    /// When the node last changed its driver. A pass from before says nothing about this one.
    pub(super) fn driver_changed(&self) -> Option<Timestamp> {
        let change = self.changes.iter().rfind(|change| change.step.component == component::DRIVER);
        change.map(|change| change.time)
    }

    /// Those of a stack's last run, less the node's own if its driver has worked since.
    pub(super) fn problems<'a>(
        &self,
        stack: &'a StackState,
    ) -> impl Iterator<Item = &'a Problem> + use<'a> {
        let has_healed = self.worked > Some(stack.last_run);
        stack.problems.iter().filter(move |problem| !has_healed || problem.scope != Scope::Node)
    }

    /// Whether the driver has worked since any run last found fault with it.
    pub(super) fn driver_works(&self) -> bool {
        let mut problems = self.stacks.values().flat_map(|stack| self.problems(stack));
        self.worked.is_some() && problems.all(|problem| problem.scope != Scope::Node)
    }

    fn observe_event(&mut self, time: Timestamp, event: &GpuEvent) {
        let GpuEvent { kind, code, count, gpu, message, .. } = event.clone();
        let harmless = xid_as_logged(kind, code, &message).health == Health::Healthy;
        let kept = if harmless { &mut self.events } else { &mut self.alarms };
        kept.insert(LoggedEvent { time, kind, code, count, gpu, message });
        if kept.len() > EVENTS_KEPT {
            kept.pop_first();
        }
    }

    fn observe_run(&mut self, record: &Record, run: &Run) {
        self.runs += 1;
        self.note_versions(record.time, run);
        self.note_gpus(record.time, run);
        self.forget_gpus(record, run);
        self.note_boards(record.time, run);
        self.note_results(record.time, run);
        if is_an_agents(record) && is_unhindered(run) && !run.partial {
            self.gpus.iter_mut().for_each(|(uuid, gpu)| gpu.drop_retired_cases(uuid, run));
        }

        // A one-off check may see only some of the GPUs, so it cannot vouch for the node.
        // An agent lists only GPUs that answer, whether or not it may test them.
        let node_works = record.origin != Origin::Check
            && (run.results.iter().any(|result| result.outcome == Outcome::Pass)
                || (is_an_agents(record) && !run.gpus.is_empty()))
            && run.problems.iter().all(|problem| problem.scope != Scope::Node);
        self.worked = self.worked.max(node_works.then_some(record.time));
        for (name, stack) in &mut self.stacks {
            if *name == run.stack {
                stack.last_run = record.time;
                stack.problems.clone_from(&run.problems);
            } else if node_works {
                stack.problems.retain(|problem| problem.scope != Scope::Node);
            }
        }
        self.forget_stacks(record.time);
    }

    fn note_versions(&mut self, time: Timestamp, run: &Run) {
        let stack = self.stacks.entry(run.stack.clone()).or_default();
        for (component, version) in &run.versions {
            let node_wide = component::is_node_wide(component);
            let known = if node_wide { &mut self.versions } else { &mut stack.versions };
            if let Some(from) = versions::set(known, component, version) {
                let stack = (!node_wide).then(|| run.stack.clone());
                let (component, to) = (component.clone(), version.clone());
                self.changes
                    .push_back(Change { time, step: Step { stack, component, from, to }.into() });
            }
        }
        self.changes.drain(..self.changes.len().saturating_sub(CHANGES_KEPT));
    }

    /// A GPU has gone when another has its slot. MIG slices share a slot, so one does not displace
    /// another.
    fn note_gpus(&mut self, time: Timestamp, run: &Run) {
        for gpu in &run.gpus {
            if !self.gpus.contains_key(&gpu.uuid) && gpu.pci_address.is_some() {
                self.gpus.retain(|uuid, known| {
                    known.pci_address != gpu.pci_address
                        || known.listed == time
                        || (is_slice(uuid) && is_slice(&gpu.uuid))
                });
            }
            let known = self.gpus.entry(gpu.uuid.clone()).or_default();
            known.listed = time;
            known.pci_address.clone_from(&gpu.pci_address);
            if !gpu.model.is_empty() {
                known.model.clone_from(&gpu.model);
            }
        }
    }

    /// Only a run that lists the whole node shows that a GPU is missing. Slices come and go, so
    /// any run forgets those that nothing stands against.
    fn forget_gpus(&mut self, record: &Record, run: &Run) {
        if run.gpus.is_empty() {
            return;
        }
        self.most_gpus = self.most_gpus.max(run.gpus.len());
        let lists_all = is_unhindered(run)
            && match record.origin {
                Origin::Agent | Origin::Simulated => true,
                Origin::Import => run.gpus.len() == self.most_gpus,
                Origin::Check => false,
            };
        self.gpus.retain(|uuid, gpu| {
            record.time.duration_since(gpu.listed) < GONE_AFTER
                || !(lists_all || (is_slice(uuid) && gpu.failures.is_empty()))
        });
    }

    /// To be called before the run's results have changed the open failures.
    fn note_boards(&mut self, time: Timestamp, run: &Run) {
        self.boards.retain(|uuid, board| self.gpus.contains_key(uuid) || board.was_wrong(time));
        for gpu in run.gpus.iter().filter(|gpu| gpu.index.is_some()) {
            self.boards.entry(gpu.uuid.clone()).or_default().index = gpu.index;
        }
        let is_its_fault = |class, blame| (class, blame) == (Class::WrongResult, Blame::Gpu);
        let wrong = run
            .results
            .iter()
            .filter(|it| it.outcome.failure().is_some_and(|it| is_its_fault(it.class, it.blame)));
        for gpu in wrong.filter_map(|result| run.gpu_of(result)) {
            let mut open = self.gpus.get(&gpu.uuid).into_iter().flat_map(|it| &it.failures);
            let had_recovered = !open.any(|it| is_its_fault(it.class, it.blame));
            self.boards.entry(gpu.uuid.clone()).or_default().note_wrong_result(time, had_recovered);
        }
    }

    fn note_results(&mut self, time: Timestamp, run: &Run) {
        for results in run.results.chunk_by(|left, right| left.gpu == right.gpu) {
            let uuid = run.gpu_of(&results[0]).map_or("", |gpu| &gpu.uuid);
            let gpu = self.gpus.entry(uuid.to_owned()).or_default();
            gpu.listed = time;
            for result in results {
                gpu.failures.retain(|open| !open.is_superseded_by(result, &run.stack));
                match &result.outcome {
                    Outcome::Pass if run.partial => {}
                    Outcome::Pass => (gpu.tested, gpu.passed) = (Some(time), Some(time)),
                    Outcome::Fail(_) => gpu.tested = Some(time),
                    Outcome::Unsupported(_) | Outcome::Skipped(_) => {}
                }
                if let Some(failure) = OpenFailure::of(result, run) {
                    failure.join(&mut gpu.failures);
                }
            }
        }
    }

    fn forget_stacks(&mut self, time: Timestamp) {
        let known = self.stacks.len();
        self.stacks.retain(|_, stack| time.duration_since(stack.last_run) < GONE_AFTER);
        if self.stacks.len() > STACKS_KEPT
            && let Some((oldest, _)) = self.stacks.iter().min_by_key(|(_, stack)| stack.last_run)
        {
            self.stacks.remove(&oldest.clone());
        }
        if self.stacks.len() < known {
            let stands = |open: &OpenFailure| {
                open.blame == Blame::Gpu || self.stacks.contains_key(&open.stack)
            };
            self.gpus.values_mut().for_each(|gpu| gpu.failures.retain(stands));
        }
    }
}

fn is_slice(uuid: &str) -> bool {
    uuid.starts_with("MIG-")
}

fn is_an_agents(record: &Record) -> bool {
    matches!(record.origin, Origin::Agent | Origin::Simulated)
}

/// Nothing kept it from a GPU or from a case.
fn is_unhindered(run: &Run) -> bool {
    run.problems.iter().all(|problem| !matches!(problem.scope, Scope::Node | Scope::Untested))
}

fn shows_a_working_driver(report: &HealthReport) -> bool {
    let casts_doubt = |concern: &Concern| {
        matches!(concern.health, Health::Faulty | Health::Untested)
            || concern.code == Concern::PROBES_PAUSED
    };
    report.versions.contains_key(component::DRIVER) && !report.concerns.iter().any(casts_doubt)
}

impl GpuState {
    /// An agent's run names each case of its settings, if only as skipped. One that it leaves out
    /// was removed or renamed, and can never pass again.
    fn drop_retired_cases(&mut self, uuid: &str, run: &Run) {
        let may_go = |open: &OpenFailure| open.blame != Blame::Gpu && open.stack == run.stack;
        let is_here = |result: &&CaseResult| {
            uuid.is_empty() || run.gpu_of(result).is_some_and(|gpu| gpu.uuid == uuid && !gpu.shared)
        };
        let results = || run.results.iter().filter(is_here);
        if self.failures.iter().any(may_go) && results().any(|result| result.outcome.has_run()) {
            self.failures.retain(|open| !may_go(open) || results().any(|it| open.is_kept_by(it)));
        }
    }
}
