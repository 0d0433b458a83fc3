//! Turns one node's records into events, the results of a case, and what a repair needs to know.

use std::{
    collections::{BTreeMap, BTreeSet},
    slice,
};

use gpuvitals_model::{
    Blame, Body, CaseName, Class, EventKind, Failure, Gpu, GpuEvent, Measure, Record, Run, Verdict,
    Versions, component,
    health::Health,
    history::{Event, HistoryQuery, Point, Topic},
    knowledge::xid_as_logged,
    node::Reason,
    text::{count, few, gpu_label},
};
use jiff::Timestamp;

use super::Peers;
use crate::{Snapshot, health::HealthState};

#[derive(Debug, Default)]
pub(crate) struct Past {
    pub(crate) events: Vec<Event>,
    pub(crate) points: Vec<Point>,
    /// At any time.
    pub(super) has_the_case: bool,
    /// By UUID, each as it was last seen. One that another has replaced is gone.
    pub(super) gpus: BTreeMap<String, Gpu>,
    pub(super) replaced: Vec<Gpu>,
    /// The node's own, as last reported. A driver that is broken has been in no run.
    pub(super) versions: Versions,
    /// By stack, the last run of the node's own tests.
    pub(crate) latest: BTreeMap<String, (Timestamp, Run)>,
    /// By GPU and case, with the latest of each.
    pub(super) failures: BTreeMap<(Option<String>, CaseName), Repeated<Failure>>,
    pub(super) xids: BTreeMap<(Option<String>, EventKind, u32), Repeated<String>>,
    pub(crate) pruned_until: Option<Timestamp>,
    pub(super) simulated: bool,
}

#[derive(Debug)]
pub(super) struct Repeated<T> {
    pub(super) first: Timestamp,
    pub(super) last: Timestamp,
    pub(super) times: u64,
    pub(super) latest: T,
}

fn repeat<K: Ord, T>(
    all: &mut BTreeMap<K, Repeated<T>>,
    key: K,
    last: Timestamp,
    times: u32,
    latest: T,
) {
    let (first, before) = all.get(&key).map_or((last, 0), |it| (it.first, it.times));
    all.insert(key, Repeated { first, last, times: before + u64::from(times), latest });
}

impl Past {
    pub(super) fn cases(&self) -> Vec<CaseName> {
        let results = self.latest.values().flat_map(|(_, run)| &run.results);
        Vec::from_iter(BTreeSet::from_iter(results.map(|result| result.case.clone())))
    }

    pub(super) fn label(&self, uuid: &str) -> String {
        let old = self
            .replaced
            .iter()
            .find(|it| it.uuid == uuid)
            .map(|it| format!("the former {}", label(it)));
        self.gpus.get(uuid).map(label).or(old).unwrap_or_else(|| gpu_label(uuid, None, None))
    }
}

fn label(gpu: &Gpu) -> String {
    gpu_label(&gpu.uuid, gpu.index, gpu.pci_address.as_deref())
}

pub(super) struct Replay<'a> {
    node: &'a str,
    query: &'a HistoryQuery,
    snapshot: &'a Snapshot,
    peers: &'a Peers,
    /// When its agent last made a run or a report. An Xid is dated by the kernel.
    reported: Option<Timestamp>,
    state: HealthState,
    /// Its worst reason so far. None before any record.
    health: Option<(Health, Option<Reason>)>,
    /// The start of the time that was asked about, until the records have reached it.
    start: Option<Timestamp>,
    /// By stack, or none for the node's own.
    versions: BTreeMap<Option<String>, Versions>,
    /// By stack: its failures' event, their wording, and how many runs in a row have had them.
    failing: BTreeMap<String, (usize, String, usize)>,
    past: Past,
}

impl<'a> Replay<'a> {
    /// `state` is that of the records which were pruned.
    pub(super) fn new(
        node: &'a str,
        query: &'a HistoryQuery,
        snapshot: &'a Snapshot,
        peers: &'a Peers,
        state: HealthState,
    ) -> Self {
        let stacks = state.stack_versions().map(|(name, it)| (Some(name.clone()), it.clone()));
        let versions = stacks.chain([(None, state.node_versions().clone())]).collect();
        let (health, failing, past) = Default::default();
        let mut replay = Self {
            node,
            query,
            snapshot,
            peers,
            reported: state.newest(),
            state,
            health,
            start: query.since,
            versions,
            failing,
            past,
        };
        let kept = replay.state.history();
        for it in kept.changes {
            replay.tell(
                it.time,
                Topic::Upgrade,
                None,
                change(it.stack.as_deref(), &it.component, &it.from, &it.to),
                None,
            );
        }
        for it in kept.events {
            let (gpu_model, versions) = Default::default();
            let event = GpuEvent {
                kind: it.kind,
                code: it.code,
                count: it.count,
                gpu: it.gpu,
                message: it.message,
                gpu_model,
                versions,
            };
            replay.take_xid(it.time, &event);
        }
        replay
    }

    pub(super) fn take(&mut self, record: Record) {
        let (time, previous) = (record.time, self.reported);
        if !matches!(record.body, Body::Event(_)) {
            self.reported = Some(time);
        }
        if self.start.is_some_and(|start| start <= time) {
            self.tell_health_at_start();
        }
        self.state.observe(&record);
        match record.body {
            Body::Event(event) => self.take_xid(time, &event),
            Body::Health(report) => {
                if let Some((booted, _)) =
                    report.booted.zip(previous).filter(|(it, last)| it > last)
                {
                    self.tell(booted, Topic::Reboot, None, "the machine started".into(), None);
                }
                self.take_versions(time, None, &report.versions);
                self.take_gpus(time, &report.gpus);
            }
            Body::Run(run) => {
                self.take_versions(time, Some(&run.stack), &run.versions);
                self.take_gpus(time, &run.gpus);
                self.take_failures(time, &run);
                self.take_points(time, &run);
                if run.is_a_burn_in() {
                    // The run alone cannot show that the node was healthy.
                    let verdict = match Verdict::of(slice::from_ref(&run), &[]) {
                        Verdict::Healthy => "Its tests passed".into(),
                        _ => Verdict::explain(slice::from_ref(&run), &[]),
                    };
                    self.tell(
                        time,
                        Topic::BurnIn,
                        None,
                        format!("on stack {}. {verdict}", run.stack),
                        None,
                    );
                }
                if !run.partial && !run.results.is_empty() {
                    self.past.latest.insert(run.stack.clone(), (time, run));
                }
            }
        }
        let worst = self.snapshot.worst_reason(self.node, &self.state, time);
        let health = worst.as_ref().map_or(Health::Healthy, |reason| reason.health);
        if self.health.replace((health, worst)).is_none_or(|(before, _)| before != health) {
            self.tell_health(time, "");
        }
    }

    pub(super) fn finish(mut self) -> Past {
        self.tell_health_at_start();
        let versions = self.versions.remove(&None).unwrap_or_default();
        Past { simulated: self.state.is_simulated(), versions, ..self.past }
    }

    fn tell(
        &mut self,
        time: Timestamp,
        kind: Topic,
        gpu: Option<String>,
        message: String,
        class: Option<Class>,
    ) {
        let event = Event { time, node: self.node.into(), kind, gpu, message, class };
        self.past.events.extend(self.query.covers(time).then_some(event));
    }

    /// A quiet stretch must not read as a healthy one.
    fn tell_health_at_start(&mut self) {
        let is_unwell = self.health.as_ref().is_some_and(|(health, _)| *health != Health::Healthy);
        if let Some(start) = self.start.take().filter(|_| is_unwell) {
            self.tell_health(start, "already ");
        }
    }

    fn tell_health(&mut self, time: Timestamp, already: &str) {
        let Some((_, Some(Reason { health, gpu, message, .. }))) = self.health.clone() else {
            return self.tell(time, Topic::Health, None, Health::Healthy.to_string(), None);
        };
        let class = if gpu.is_some() { Class::HardwareFault } else { Class::DriverFault };
        let message = format!("{already}{health}: {}{message}", self.place(gpu.as_deref()));
        self.tell(time, Topic::Health, gpu, message, (health == Health::Faulty).then_some(class));
    }

    fn place(&self, gpu: Option<&str>) -> String {
        gpu.map_or_else(String::new, |uuid| self.past.label(uuid) + ": ")
    }

    fn take_xid(&mut self, time: Timestamp, event: &GpuEvent) {
        let GpuEvent { kind, code, count, gpu, message, .. } = event;
        let xid = xid_as_logged(*kind, *code, message);
        let times = if *count > 1 { format!(", {count} times") } else { String::new() };
        let words = format!(
            "{}{} {code}{times}: {}",
            self.place(gpu.as_deref()),
            kind.title(),
            xid.meaning
        );
        self.tell(
            time,
            Topic::Xid,
            gpu.clone(),
            words,
            (xid.health != Health::Healthy).then_some(xid.class),
        );
        repeat(&mut self.past.xids, (gpu.clone(), *kind, *code), time, *count, message.clone());
    }

    fn take_versions(&mut self, time: Timestamp, stack: Option<&str>, versions: &Versions) {
        let mut changes = Vec::new();
        for (component, to) in versions.iter().filter(|(_, version)| !version.is_empty()) {
            let stack = stack.filter(|_| !component::is_node_wide(component));
            let known = self.versions.entry(stack.map(String::from)).or_default();
            let from = known.insert(component.clone(), to.clone()).filter(|from| from != to);
            changes.extend(from.map(|from| change(stack, component, &from, to)));
        }
        if !changes.is_empty() {
            self.tell(time, Topic::Upgrade, None, changes.join(", "), None);
        }
    }

    fn take_gpus(&mut self, time: Timestamp, listed: &[Gpu]) {
        let is_whole = |gpu: &&Gpu| !gpu.uuid.is_empty() && !gpu.uuid.starts_with("MIG-");
        // Imported rows may name one GPU at a time.
        let lists_all = listed.len() >= self.past.gpus.len()
            && listed.iter().any(|it| self.past.gpus.contains_key(&it.uuid));
        for gpu in listed.iter().filter(is_whole) {
            if self.past.gpus.insert(gpu.uuid.clone(), gpu.clone()).is_some() {
                continue;
            }
            let had_its_place = |old: &&Gpu| {
                listed.iter().all(|it| it.uuid != old.uuid)
                    && old.pci_address == gpu.pci_address
                    && (lists_all || gpu.pci_address.is_some())
            };
            if let Some(old) = self.past.gpus.values().find(had_its_place).cloned() {
                let name = |it: &Gpu| {
                    it.uuid.clone()
                        + &it
                            .serial
                            .as_ref()
                            .map_or_else(String::new, |it| format!(" (serial {it})"))
                };
                let message =
                    format!("{}: {} took the place of {}", label(gpu), name(gpu), name(&old));
                self.tell(time, Topic::Swap, Some(gpu.uuid.clone()), message, None);
                self.past.replaced.extend(self.past.gpus.remove(&old.uuid));
            }
        }
    }

    /// Runs in a row that fail alike are one event.
    fn take_failures(&mut self, time: Timestamp, run: &Run) {
        let (mut cases, mut gpus, mut gravest) =
            (BTreeSet::new(), BTreeMap::new(), None::<&Failure>);
        for result in &run.results {
            let Some(failure) = result.outcome.failure() else { continue };
            let gpu = run.gpu_of(result).filter(|gpu| !gpu.uuid.is_empty());
            let key = (gpu.map(|gpu| gpu.uuid.clone()), result.case.clone());
            repeat(&mut self.past.failures, key, time, 1, failure.clone());
            cases.insert(format!("{} in {}", failure.class, result.case));
            gpus.extend(gpu.map(|gpu| (label(gpu), gpu.uuid.clone())));
            gravest = gravest.filter(|it| it.blame == Blame::Gpu).or(Some(failure));
        }
        let Some(gravest) = gravest.filter(|_| self.query.covers(time)) else {
            self.failing.remove(&run.stack);
            return;
        };
        let place = match gpus.len() {
            0 => String::new(),
            1 => gpus.keys().map(|it| format!("{it}: ")).collect(),
            several => count(several, "GPU") + ": ",
        };
        let stack =
            if run.stack.is_empty() { String::new() } else { format!(", on stack {}", run.stack) };
        let message = format!("{place}{}{stack}", few(&Vec::from_iter(cases), 2));
        match self.failing.get_mut(&run.stack).filter(|(_, earlier, _)| *earlier == message) {
            Some((at, _, runs)) => {
                *runs += 1;
                let until = time.strftime("%Y-%m-%d %H:%M UTC");
                self.past.events[*at].message =
                    format!("{message}; in {runs} runs in a row, until {until}");
            }
            None => {
                self.failing
                    .insert(run.stack.clone(), (self.past.events.len(), message.clone(), 1));
                let (gpu, is_the_gpus) =
                    (gpus.values().next().filter(|_| gpus.len() == 1), gravest.blame == Blame::Gpu);
                self.tell(
                    time,
                    Topic::Failure,
                    gpu.cloned(),
                    message,
                    is_the_gpus.then_some(Class::HardwareFault),
                );
            }
        }
    }

    fn take_points(&mut self, time: Timestamp, run: &Run) {
        let Some(case) = &self.query.case else { return };
        for result in run.results.iter().filter(|result| result.case == *case) {
            self.past.has_the_case = true;
            let gpu = run.gpu_of(result);
            let model = gpu.or(run.gpus.first()).map_or("", |gpu| &gpu.model);
            let cost = || self.peers.cost_at(self.node, &run.stack, model, time);
            let throughput = if let Some(Measure::Throughput(rate)) = result.measure {
                Some(rate)
            } else {
                None
            };
            self.past.points.extend(self.query.covers(time).then(|| {
                Point {
                    time,
                    node: self.node.into(),
                    gpu: gpu.map(|gpu| gpu.uuid.clone()).filter(|uuid| !uuid.is_empty()),
                    gpu_index: gpu.and_then(|gpu| gpu.index),
                    stack: run.stack.clone(),
                    case: case.clone(),
                    status: result.outcome.status(),
                    seconds: result.seconds(),
                    throughput,
                    peers: result
                        .measure
                        .and_then(|_| cost())
                        .map(|cost| if throughput.is_some() { cost.recip() } else { cost }),
                    shared: gpu.is_some_and(|gpu| gpu.shared),
                }
            }));
        }
    }
}

fn change(stack: Option<&str>, component: &str, from: &str, to: &str) -> String {
    let stack =
        stack.filter(|it| !it.is_empty()).map_or_else(String::new, |it| format!(" in stack {it}"));
    format!("{component} {from} to {to}{stack}")
}
