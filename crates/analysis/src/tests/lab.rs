//! A seeded fleet in which the truth is known, for tests and for measuring power. Spreads follow
//! real V100s: 2% between GPUs, and heavy-tailed run noise, half of it shared within a node.

use std::{collections::BTreeMap, ops::Range};

use gpuvitals_model::{
    Body, CaseName, CaseResult, Gpu, Measure, Origin, Outcome, Record, RecordId, Run, Versions,
};
use jiff::Timestamp;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, StandardNormal, StudentT};

use super::{Analysis, collector::Collector};

pub(crate) const ROUND: i64 = 6 * 3600;
pub(crate) const RACK: usize = 10;

/// One run in the making, for effects to edit.
pub(crate) struct Draft {
    pub node: usize,
    pub round: usize,
    pub record: Record,
    pub run: Run,
    /// What else the node says in this round.
    pub others: Vec<Body>,
    pub rng: ChaCha8Rng,
}

impl Draft {
    pub(crate) fn runs(&self, component: &str, version: &str) -> bool {
        self.run.versions.get(component).is_some_and(|running| running == version)
    }

    /// Slows the results that `chosen` picks by their case and GPU.
    pub(crate) fn slow(&mut self, pct: f64, chosen: impl Fn(&str, u16) -> bool) {
        for result in &mut self.run.results {
            if let Some(Measure::Seconds(seconds)) = &mut result.measure
                && chosen(&result.case, result.gpu.unwrap_or(0))
            {
                *seconds *= 1.0 + pct / 100.0;
            }
        }
    }
}

type Effect = Box<dyn Fn(&mut Draft)>;

pub(crate) struct Lab {
    pub seed: u64,
    pub nodes: usize,
    pub gpus: u16,
    pub rounds: usize,
    /// The share of runs in which the GPUs are busy.
    pub busy: f64,
    /// Each case and its run noise.
    pub cases: Vec<(CaseName, f64)>,
    pub stacks: Vec<&'static str>,
    pub origin: Origin,
    /// The rounds in which a node is in the fleet, if not all.
    pub lives: BTreeMap<usize, Range<usize>>,
    changes: BTreeMap<usize, Vec<(usize, &'static str, &'static str)>>,
    effects: Vec<Effect>,
}

impl Lab {
    pub(crate) fn new(seed: u64, nodes: usize) -> Self {
        Self {
            seed,
            nodes,
            gpus: 4,
            rounds: 16,
            busy: 0.0,
            cases: [("a", 0.003), ("b", 0.008)]
                .map(|(name, noise)| (CaseName::new(name), noise))
                .into(),
            stacks: vec!["train"],
            origin: Origin::Import,
            lives: BTreeMap::new(),
            changes: BTreeMap::new(),
            effects: Vec::new(),
        }
    }

    /// Some nodes, by their places in an order that goes round the racks.
    pub(crate) fn scattered(&self, places: Range<usize>) -> Vec<usize> {
        let mut nodes = Vec::from_iter(0..self.nodes);
        nodes.sort_by_key(|node| node % RACK);
        nodes[places].to_vec()
    }

    pub(crate) fn upgrade(
        &mut self,
        nodes: impl IntoIterator<Item = usize>,
        round: usize,
        component: &'static str,
        to: &'static str,
    ) {
        for node in nodes {
            let changes = self.changes.entry(node).or_default();
            changes.push((round, component, to));
            changes.sort_by_key(|&(round, ..)| round);
        }
    }

    pub(crate) fn effect(&mut self, effect: impl Fn(&mut Draft) + 'static) {
        self.effects.push(Box::new(effect));
    }

    pub(crate) fn time(round: usize, seconds: i64) -> Timestamp {
        Timestamp::from_second(1_780_000_000 + round as i64 * ROUND + seconds).unwrap_or_default()
    }

    pub(crate) fn end(&self) -> Timestamp {
        Self::time(self.rounds - 1, 3600)
    }

    /// One node's history, oldest first.
    pub(crate) fn records(&self, node: usize) -> Vec<Record> {
        let mut rng = ChaCha8Rng::seed_from_u64(self.seed << 32 | node as u64);
        let speeds: Vec<f64> =
            (0..self.gpus).map(|_| 0.02 * rng.sample::<f64, _>(StandardNormal)).collect();
        let mut records = Vec::new();
        for round in self.lives.get(&node).cloned().unwrap_or(0..self.rounds) {
            for stack in &self.stacks {
                let record = Record {
                    id: RecordId(rng.random()),
                    node: format!("n{node:03}"),
                    rack: Some(format!("r{}", node / RACK)),
                    time: Self::time(round, rng.random_range(0..1800)),
                    origin: self.origin,
                    body: Body::Run(Run::default()),
                };
                let run = self.run(node, round, stack, &speeds, &mut rng);
                let rng = ChaCha8Rng::from_rng(&mut rng);
                let mut draft = Draft { node, round, record, run, others: Vec::new(), rng };
                self.effects.iter().for_each(|effect| effect(&mut draft));
                let has_changed =
                    self.changes.get(&node).is_some_and(|it| it.iter().any(|it| it.0 == round));
                if self.busy > 0.0 && !has_changed && draft.rng.random_bool(self.busy) {
                    draft
                        .run
                        .results
                        .iter_mut()
                        .for_each(|it| it.outcome = Outcome::Skipped("busy".into()));
                }
                for body in draft.others {
                    records.push(Record {
                        id: RecordId(draft.rng.random()),
                        body,
                        ..draft.record.clone()
                    });
                }
                records.push(Record { body: Body::Run(draft.run), ..draft.record });
            }
        }
        records.sort_by_key(|record| (record.time, record.id));
        records
    }

    fn run(
        &self,
        node: usize,
        round: usize,
        stack: &str,
        speeds: &[f64],
        rng: &mut ChaCha8Rng,
    ) -> Run {
        let first = [(0, "driver", "570"), (0, "kernel", "6.8"), (0, "cudnn", "9.7")];
        let changes = first.iter().chain(self.changes.get(&node).into_iter().flatten());
        let versions: Versions = changes
            .filter(|(since, ..)| *since <= round)
            .map(|&(_, name, to)| (name.into(), to.into()))
            .collect();
        let hall: f64 =
            ChaCha8Rng::seed_from_u64(!(self.seed << 32 | round as u64)).sample(StandardNormal);
        // Student's t with four degrees of freedom has variance 2, and two of them are summed.
        let tails = StudentT::new(4.0).ok();
        let draw = |rng: &mut ChaCha8Rng| tails.map_or(0.0, |tails| tails.sample(rng) / 2.0);
        let mut results = Vec::with_capacity(self.cases.len() * speeds.len());
        for (case, noise) in &self.cases {
            let shared = draw(rng);
            for (gpu, speed) in (0..).zip(speeds) {
                let mishap = if rng.random_bool(0.005) { rng.random_range(0.05..0.3) } else { 0.0 };
                let log = speed + 0.002 * hall + noise * (shared + draw(rng)) + mishap;
                results.push(CaseResult {
                    measure: Some(Measure::Seconds(1e-3 * log.exp())),
                    memory_bytes: Some(600 << 20),
                    ..CaseResult::new(Some(gpu), case.clone(), Outcome::Pass)
                });
            }
        }
        let gpu = |slot| Gpu {
            uuid: format!("GPU-{node}-{slot}"),
            model: "H100".into(),
            temperature_c: Some(55.0),
            ..Gpu::default()
        };
        Run {
            stack: stack.into(),
            versions,
            gpus: (0..self.gpus).map(gpu).collect(),
            results,
            ..Run::default()
        }
    }

    /// A collector that has been given every record.
    pub(crate) fn collect(&self) -> Collector {
        let mut collector = Collector::default();
        (0..self.nodes).flat_map(|node| self.records(node)).for_each(|it| collector.add(it));
        collector
    }

    pub(crate) fn analyse(&self) -> Analysis {
        self.collect().analyse(self.end())
    }
}
