//! Reads the summary that release a5fd227 stored for a node's pruned records.
//!
//! It holds a thinned series of real runs for each case, and each check's record by epoch. Those
//! are turned back into runs and folded as any others are. Every struct here is a stored format.

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::{
    CaseName, CaseResult, Class, Failure, Gpu, Measure, Origin, Outcome, Problem, Run, Scope,
    SweepReport, Versions,
};
use serde::Deserialize;

use super::{
    Cohort, EventCode, Fault, GpuSet, LATEST_RUNS, NodeSummary, Pins, RecordKey, gpus::Slot,
    node_wide, track::Track, windows::unpack,
};
use crate::{
    clock::Tick,
    version::{SELF_TEST, VersionSet},
};

#[derive(Debug, Deserialize)]
pub struct SummaryFormat4 {
    _name: String,
    rack: Option<(RecordKey, String)>,
    has_agent: bool,
    is_simulated: bool,
    last_heard: Tick,
    _has_heartbeat: bool,
    announced: Option<(RecordKey, Versions)>,
    latest_runs: BTreeMap<String, RecordKey>,
    tracks: Vec<OldTrack>,
    /// The first and last sighting in each period.
    events: BTreeMap<EventCode, (u8, BTreeMap<Tick, [Tick; 2]>)>,
}

#[derive(Debug, Deserialize)]
struct OldTrack {
    stack: String,
    model: String,
    epochs: Vec<OldEpoch>,
    gpus: Vec<Slot>,
    cases: Vec<OldCase>,
    driver: Vec<Stint>,
    libraries: Vec<Stint>,
    _pauses: [Tick; 8],
    early_temperatures: Vec<f32>,
    temperature: Option<f32>,
}

#[derive(Debug, Deserialize)]
struct OldEpoch {
    versions: Versions,
    start: Tick,
    end: Tick,
    _runs: u32,
    tested_runs: u32,
    _measured_runs: u32,
    /// The fewest and the most GPUs that one of its imported runs named.
    gpus_named: Option<(u8, u8)>,
    _assumed: Vec<String>,
    _exhaustive: bool,
}

#[derive(Debug, Deserialize)]
struct OldCase {
    name: CaseName,
    stints: Vec<Stint>,
    /// The first cost, and whether costs stand for a throughput.
    base: Option<(f32, bool)>,
    /// Each run's time, its cost relative to the base, and its memory.
    points: Vec<(Tick, i16, u16)>,
    _breaks: Vec<Tick>,
    siblings: Vec<OldSibling>,
    _noise: (f32, u8),
    shape_of: Option<CaseName>,
    /// For a sweep: an epoch, a time, the GPUs, and hashes of the shapes that were not run.
    swept: Vec<(usize, Tick, GpuSet, Vec<u32>)>,
}

#[derive(Debug, Deserialize)]
struct OldSibling {
    _runs: u8,
    offset: i16,
    _slowest: i16,
    /// Its distance from the level in its latest runs, newest first.
    recent: [i16; 3],
    _since: Tick,
}

/// A check's record over one epoch, or over several in which nothing happened to it.
#[derive(Debug, Deserialize)]
struct Stint {
    first_epoch: usize,
    last_epoch: usize,
    start: Tick,
    passed: GpuSet,
    digest: OldDigest,
    trouble: Option<OldTrouble>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
enum OldDigest {
    Unknown,
    Steady([u8; 8], #[expect(dead_code)] bool),
    Varies,
}

#[derive(Debug, Deserialize)]
struct OldTrouble {
    first: Tick,
    last: Tick,
    relapsed: Tick,
    _runs: u32,
    failed: GpuSet,
    failing: GpuSet,
    _versions_in_doubt: bool,
    fault: Fault,
}

impl SummaryFormat4 {
    pub const FORMAT: u32 = 4;

    /// Pins can be placed only now, while the old runs are at hand.
    pub fn migrate(self, pins: &Pins) -> NodeSummary {
        let mut summary = NodeSummary {
            rack: self.rack,
            has_agent: self.has_agent,
            is_simulated: self.is_simulated,
            last_record: self.last_heard,
            announced: self.announced.map(|(key, versions)| (key, node_wide(&versions))),
            latest_runs: self.latest_runs,
            pins: pins.0.iter().map(|pin| (pin.clone(), None)).collect(),
            ..NodeSummary::default()
        };
        for (code, (_, periods)) in self.events {
            for time in periods.into_values().flatten() {
                summary.add_sighting(code, time, &VersionSet::default());
            }
        }
        for (at, old) in self.tracks.into_iter().enumerate() {
            let cohort =
                Cohort { stack: old.stack.clone().into(), model: old.model.clone().into() };
            summary.tracks.push(Track::new(cohort));
            for (index, epoch) in old.epochs.iter().enumerate() {
                let origin =
                    if epoch.gpus_named.is_some() { Origin::Import } else { Origin::Agent };
                for time in old.times(index) {
                    summary.observe_on_track(at, &old.run(index, time), time, origin);
                    let swept = old.cases.iter().flat_map(|case| &case.swept);
                    let not_run =
                        swept.filter(|it| it.0 == index).flat_map(|it| it.3.iter().copied());
                    summary.tracks[at].open.unreached =
                        Vec::from_iter(BTreeSet::from_iter(not_run)).into();
                }
            }
            let gpus = &mut summary.tracks[at].gpus;
            (gpus.early_temperatures, gpus.temperature) = (old.early_temperatures, old.temperature);
        }
        summary
    }
}

impl OldTrack {
    /// The times of the epoch's runs that are known. Untimed ones are spread evenly.
    fn times(&self, index: usize) -> BTreeSet<Tick> {
        let OldEpoch { start, end, tested_runs, .. } = self.epochs[index];
        let points = self.cases.iter().flat_map(|case| &case.points).map(|point| point.0);
        let mut times = BTreeSet::from_iter(points.filter(|time| (start..=end).contains(time)));
        if times.is_empty() {
            let gaps = tested_runs.clamp(2, LATEST_RUNS as u32) - 1;
            times.extend((0..gaps).map(|run| start + (end - start) / gaps * run).chain([end]));
        }
        let stints = self.cases.iter().flat_map(|case| &case.stints);
        let troubles = stints.chain(&self.driver).chain(&self.libraries).flat_map(|it| &it.trouble);
        let failures = troubles.flat_map(|it| [it.first, it.relapsed, it.last]);
        times.extend(failures.filter(|time| (start..=end).contains(time)));
        times
    }

    fn run(&self, index: usize, time: Tick) -> Run {
        let mut versions = self.epochs[index].versions.clone();
        let revision = versions.remove(SELF_TEST).and_then(|text| text.parse().ok());
        let mut run = Run { versions, revision: revision.unwrap_or_default(), ..Run::default() };
        let is_present = |slot: &Slot| (slot.first_seen..=slot.last_seen).contains(&time);
        let slots = Vec::from_iter((0..self.gpus.len()).filter(|&at| is_present(&self.gpus[at])));
        let gpu = |&at: &usize| Gpu {
            uuid: self.gpus[at].uuid.clone(),
            model: self.model.clone(),
            ..Gpu::default()
        };
        run.gpus = slots.iter().map(gpu).collect();

        for (scope, stints) in [(Scope::Node, &self.driver), (Scope::Stack, &self.libraries)] {
            let fault = Stint::at(stints, index, time).and_then(|stint| stint.fault(0, time));
            run.problems.extend(fault.cloned().map(|Fault { class, message, advice, .. }| {
                Problem { scope, class: class.unwrap_or(Class::Unknown), message, advice }
            }));
        }
        let mut shapes: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for case in &self.cases {
            for (gpu, &slot) in (0..).zip(&slots) {
                let Some(result) = case.result(index, time, slot) else { continue };
                if let Some(sweep) =
                    case.shape_of.as_ref().filter(|_| result.outcome != Outcome::Pass)
                {
                    shapes.entry((sweep, gpu)).or_default().push(case.name.clone());
                }
                run.results.push(CaseResult { gpu: Some(gpu), ..result });
            }
        }
        for result in &mut run.results {
            let failed = result.gpu.and_then(|gpu| shapes.get(&(&result.case, gpu))).cloned();
            result.sweep = failed.map(|failed| Box::new(SweepReport { failed, not_run: vec![] }));
        }
        run
    }
}

impl OldCase {
    fn result(&self, index: usize, time: Tick, slot: usize) -> Option<CaseResult> {
        let stint = Stint::at(&self.stints, index, time)?;
        let result = |outcome| CaseResult::new(None, self.name.clone(), outcome);
        if let Some(fault) = stint.fault(slot, time) {
            let Fault { class, blame, known_defect, message, advice, .. } = fault.clone();
            let Some(class) = class else {
                return Some(result(Outcome::Unsupported(message.into())));
            };
            let known_defect = known_defect.then(String::new);
            let failure = Failure { blame, known_defect, advice, ..Failure::new(class, message) };
            return Some(result(failure.into()));
        }
        let at = self.points.binary_search_by_key(&time, |point| point.0).ok();
        if !stint.passed.holds(slot) || (at.is_none() && !self.points.is_empty()) {
            return None;
        }
        let (_, cost, memory) = at.map_or((0, i16::MIN, 0), |at| self.points[at]);
        let distance = self.siblings.get(slot).zip(at).map_or(0, |(gpu, at)| {
            *gpu.recent.get(self.points.len() - 1 - at).unwrap_or(&gpu.offset)
        });
        let measure = self.base.filter(|_| cost != i16::MIN).map(|(base, is_throughput)| {
            let cost = f64::from(base + unpack(cost) + unpack(distance)).exp();
            if is_throughput { Measure::Throughput(cost.recip()) } else { Measure::Seconds(cost) }
        });
        let digest = match stint.digest {
            OldDigest::Unknown => None,
            OldDigest::Steady(bits, _) => Some(u64::from_le_bytes(bits)),
            OldDigest::Varies => Some(u64::from(time) << 8 | slot as u64),
        };
        let memory_bytes = memory.checked_sub(1).map(|log| (f64::from(log) / 1024.0).exp() as u64);
        Some(CaseResult { measure, memory_bytes, digest, ..result(Outcome::Pass) })
    }
}

impl Stint {
    fn at(stints: &[Self], index: usize, time: Tick) -> Option<&Self> {
        stints
            .iter()
            .find(|it| (it.first_epoch..=it.last_epoch).contains(&index) && it.start <= time)
    }

    /// Only its first failure and its latest streak are known.
    fn fault(&self, slot: usize, time: Tick) -> Option<&Fault> {
        let trouble = self.trouble.as_ref()?;
        let gpus = if time == trouble.first || trouble.failing.is_empty() {
            trouble.failed
        } else {
            trouble.failing
        };
        let failed = time == trouble.first || (trouble.relapsed..=trouble.last).contains(&time);
        (failed && gpus.holds(slot)).then_some(&trouble.fault)
    }
}
