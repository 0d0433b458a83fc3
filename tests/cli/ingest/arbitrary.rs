//! Whatever agents send, each record gets its answer and every query still works.

use std::collections::BTreeSet;

use gpuvitals_model::{
    Blame, Body, CaseName, CaseResult, Class, EventKind, Failure, Gpu, GpuEvent, Measure, Outcome,
    Problem, RecordId, Run, Scope, SweepReport, Versions, health::HealthReport,
};
use gpuvitals_proto::v1::Heartbeat;
use rand::{Rng, SeedableRng, seq::IndexedRandom};
use rand_chacha::ChaCha8Rng;

use super::*;

/// Draws from few values, so that records meet in the analysis, and most of those are extremes.
struct Dice(ChaCha8Rng);

impl Dice {
    fn of<T: Clone>(&mut self, values: &[T]) -> T {
        values.choose(&mut self.0).unwrap().clone()
    }

    fn maybe<T>(&mut self, draw: impl FnOnce(&mut Self) -> T) -> Option<T> {
        self.0.random_bool(0.6).then(|| draw(self))
    }

    fn some<T, C: FromIterator<T>>(&mut self, most: usize, draw: impl Fn(&mut Self) -> T) -> C {
        (0..self.0.random_range(0..=most)).map(|_| draw(self)).collect()
    }

    fn text(&mut self) -> String {
        self.of(&["a", "a", "a", "", "MIG-é\u{202e}", "'\"\0\n<b>", "99999999999999999999999.1"])
            .into()
    }

    fn case(&mut self) -> CaseName {
        CaseName::verbatim(&self.text())
    }

    fn time(&mut self) -> Timestamp {
        let usual = 1_780_000_000 + 3600 * self.0.random_range(0..200);
        let extreme = self.of(&[0, -1, 1 << 31, (1 << 32) - 2, 1 << 32, 200_000_000_000]);
        Timestamp::from_second(if self.0.random_bool(0.9) { usual } else { extreme }).unwrap()
    }

    fn versions(&mut self) -> Versions {
        let names = ["driver", "driver", "libcuda", "cudnn", "env.X", "self-test"];
        self.some(3, |dice| (dice.of(&names).to_owned(), dice.text()))
    }

    fn class(&mut self) -> Class {
        self.of(&[Class::WrongResult, Class::Crash, Class::DriverMismatch, Class::Harmless])
    }

    fn result(&mut self, gpus: u16) -> CaseResult {
        let blame = self.of(&[Blame::Gpu, Blame::Stack]);
        let failure = Failure { blame, ..Failure::new(self.class(), "failed") };
        let (skipped, unsupported) = (Outcome::Skipped("".into()), Outcome::Unsupported("".into()));
        let outcome =
            self.of(&[Outcome::Pass, Outcome::Pass, failure.into(), skipped, unsupported]);
        let gpu = Some(self.0.random_range(0..=gpus)).filter(|&gpu| gpu < gpus);
        let sweep = |dice: &mut Self| {
            Box::new(SweepReport {
                failed: dice.some(2, Self::case),
                not_run: dice.some(2, Self::case),
            })
        };
        let measures = [Measure::Seconds(0.001), Measure::Seconds(0.0), Measure::Seconds(3e38)];
        let throughput = Measure::Throughput(self.of(&[0.0, 1.0, f64::MIN_POSITIVE, f64::MAX]));
        let seconds = self.of(&measures);
        CaseResult {
            measure: self.of(&[None, Some(seconds), Some(seconds), Some(throughput)]),
            memory_bytes: self.maybe(|dice| dice.of(&[0, 1 << 20, u64::MAX])),
            digest: self.maybe(|dice| dice.of(&[0, u64::MAX])),
            sweep: self.0.random_bool(0.2).then(|| sweep(self)),
            ..CaseResult::new(gpu, self.case(), outcome)
        }
    }

    fn run(&mut self) -> Run {
        let gpus: Vec<_> = self.some(3, |dice| Gpu {
            uuid: dice.text(),
            model: dice.of(&["H100", "H100", "", "A100"]).into(),
            pci_address: dice.maybe(Self::text),
            temperature_c: dice.maybe(|dice| dice.of(&[40.0, f32::MIN, f32::MAX])),
            shared: dice.0.random_bool(0.1),
            ..Gpu::default()
        });
        Run {
            stack: self.of(&["train", "train", ""]).into(),
            revision: self.of(&[0, 0, 0, u32::MAX]).into(),
            partial: self.of(&[false, false, true]),
            versions: self.versions(),
            results: self.some(8, |dice| dice.result(gpus.len() as u16)),
            problems: self.some(1, |dice| Problem {
                scope: dice.of(&[Scope::Node, Scope::Stack]),
                class: dice.class(),
                message: dice.text(),
                advice: dice.text(),
            }),
            gpus,
            ..Run::default()
        }
    }

    fn record(&mut self, node: &str) -> PackedRecord {
        let body = match self.0.random_range(0..8) {
            0 => Body::Health(HealthReport { versions: self.versions(), ..Default::default() }),
            1 => Body::Event(GpuEvent {
                kind: self.of(&[EventKind::Xid, EventKind::Sxid]),
                code: self.of(&[0, 79, u32::MAX]),
                count: self.of(&[0, 1, u32::MAX]),
                gpu: self.maybe(Self::text),
                gpu_model: self.maybe(Self::text),
                message: self.text(),
                versions: self.versions(),
            }),
            _ => Body::Run(self.run()),
        };
        let (id, time) = (RecordId(self.0.random()), self.time());
        let origin = self.of(&[Origin::Agent, Origin::Agent, Origin::Check, Origin::Import]);
        let record =
            Record { id, node: node.into(), rack: self.maybe(Self::text), time, origin, body };
        let mut bytes = PackedRecord::pack(&record).record.to_vec();
        for _ in 0..self.of(&[0, 0, 0, 1, 9]) {
            let at = self.0.random_range(0..bytes.len());
            bytes[at] = self.0.random();
        }
        PackedRecord::new(id, bytes)
    }

    /// One that calls for no answer.
    fn aside(&mut self) -> ReportRequest {
        let time = self.maybe(|dice| dice.time().into());
        let (number, busy) = (self.of(&[0, 1, u64::MAX]), self.0.random());
        let heartbeat =
            Heartbeat { time, record_time: time, busy, spooled: number, dropped: number };
        let reply = RunReply {
            id: number,
            runs: number as u32,
            obstacle: self.maybe(Self::text),
            kept_to_scope: true,
        };
        ReportRequest {
            up: self.of(&[None, Some(Up::Heartbeat(heartbeat)), Some(Up::RunReply(reply))]),
        }
    }
}

/// Whether it is acknowledged.
async fn deliver(agent: &mut Agent, record: &PackedRecord) -> bool {
    agent.up.send(Up::Record(record.clone()).into()).unwrap();
    loop {
        match agent.hear().await.unwrap() {
            Down::Ack(ack) if ack.ids == [record.id.clone()] => return true,
            Down::Refusal(refusal) if refusal.id == record.id => return false,
            Down::RunRequest(_) => {}
            other => panic!("{other:?}"),
        }
    }
}

#[tokio::test]
async fn arbitrary_messages_are_answered_and_leave_every_query_working() {
    for seed in 0..4 {
        eprintln!("seed {seed}");
        let (mut dice, folder) = (Dice(ChaCha8Rng::seed_from_u64(seed)), tempdir().unwrap());
        let server = Server::start(folder.path());
        let (mut runs, mut refused) = (BTreeSet::new(), 0);
        for node in ["a", "b", "c", "d", "e", "f"] {
            let mut agent = Agent::connect(&server, node).await.unwrap();
            for _ in 0..40 {
                agent.up.send(dice.aside()).unwrap();
                let record = dice.record(node);
                if !deliver(&mut agent, &record).await {
                    refused += 1;
                } else if let Body::Run(_) = record.unpack().unwrap().body {
                    runs.insert(record.id);
                }
            }
        }
        assert!(runs.len() > 40 && refused > 10, "{} runs, {refused} refused", runs.len());

        let nodes = command(&server, "nodes --format json").await.succeeded().json();
        let counted =
            nodes["nodes"].as_array().unwrap().iter().map(|it| it["runs"].as_u64().unwrap());
        assert_eq!(counted.sum::<u64>(), runs.len() as u64);
        for query in ["nodes a", "regressions", "upgrades", "export"] {
            command(&server, query).await.succeeded();
        }
        let gate = command(&server, "gate driver=a").await;
        assert!([0, 1, 3].contains(&gate.code), "{gate:?}");
    }
}
