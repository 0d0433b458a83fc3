//! Answers depend only on the history and the time asked about, and work follows what changed.

use gpuvitals_model::{Measure, Origin, Record, finding::Acknowledgement};
use jiff::{SignedDuration, Timestamp};
use proptest::{prelude::*, test_runner::RngSeed};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::{collector::Collector, lab::ROUND, *};

/// A fleet to which a little of everything happens, some of it absurd, often in the same second.
fn chaos(seed: u64) -> Lab {
    let (mut lab, mut rng) = (Lab::new(seed, 14), ChaCha8Rng::seed_from_u64(seed));
    (lab.gpus, lab.rounds, lab.stacks) = (2, 64, vec!["train", "serve"]);
    lab.origin = [Origin::Import, Origin::Agent][seed as usize % 2];
    for (component, to) in [
        ("driver", "580"),
        ("kernel", "6.9"),
        ("driver", "570"),
        ("driver", "590"),
        ("cudnn", "9.8"),
    ] {
        let (first, round) = (rng.random_range(0..10), rng.random_range(3..56));
        lab.upgrade(first..first + 4, round, component, to);
        lab.upgrade(first + 2..(first + 7).min(12), round + rng.random_range(1..8), component, to);
    }
    for node in [1, 6, 9] {
        let born = rng.random_range(0..40);
        lab.lives.insert(node, born..born + rng.random_range(1..24));
    }
    lab.slow_when(9.0, upgraded);
    lab.fail_when(Class::WrongResult, |draft| draft.runs("cudnn", "9.9"));
    lab.log_xids(119, |draft| if draft.runs("kernel", "6.9") { 0.3 } else { 0.01 });
    lab.effect(|draft| {
        draft.record.time = Lab::time(draft.round, 0);
        match draft.rng.random_range(0..if draft.node % 3 == 0 { 30 } else { 400 }) {
            0 => draft.record.time = Lab::time(draft.round + 1, 0),
            1 => draft.run.gpus.iter_mut().for_each(|gpu| gpu.uuid += "-new"),
            2 => draft.run.versions.clear(),
            3 => draft.run.gpus.clear(),
            4 => draft.run.gpus[0].model = "A100".into(),
            5 => {
                draft.run.results[0].measure =
                    Some(Measure::Seconds([0.0, f64::NAN, 1e300][draft.round % 3]))
            }
            6 => draft.run.results[0].measure = Some(Measure::Throughput(5.0)),
            7 => draft.run.revision = (1 + draft.round as u32 % 2).into(),
            8 | 9 => draft.run.versions.extend([("cudnn".into(), "9.9".into())]),
            10 => draft.end("b", &Failure::new(Class::Crash, "").into(), |gpu| gpu == 0),
            11 => draft.run.results.clear(),
            12 => draft.lose_last_gpu(),
            13 => draft.run.partial = true,
            _ => {}
        }
    });
    lab
}

/// All that can be asked.
fn answers(analysis: &Analysis) -> String {
    let gate = |version: &crate::version::Version| {
        analysis.gate(&GateQuery::new(&*version.component, &version.number))
    };
    let gates = Vec::from_iter(
        std::collections::BTreeSet::from_iter(&analysis.versions).into_iter().map(gate),
    );
    let nodes = Vec::from_iter(analysis.nodes());
    format!(
        "{:#?}",
        (
            analysis.findings(),
            analysis.rollouts(),
            analysis.advisories(),
            analysis.reruns(),
            gates,
            nodes
        )
    )
}

fn stored(summary: &NodeSummary) -> NodeSummary {
    postcard::from_bytes(&postcard::to_stdvec(summary).unwrap()).unwrap()
}

#[track_caller]
fn assert_same(incremental: &Analysis, fresh: &Analysis) {
    let (incremental, fresh) = (answers(incremental), answers(fresh));
    let differs = incremental.lines().zip(fresh.lines()).position(|(a, b)| a != b);
    let around = |text: &str| {
        Vec::from_iter(text.lines().skip(differs.unwrap_or(0).saturating_sub(12)).take(24))
            .join("\n")
    };
    assert!(
        incremental == fresh,
        "{}\n\nand from scratch:\n{}",
        around(&incremental),
        around(&fresh)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 6, rng_seed: RngSeed::Fixed(4), failure_persistence: None, max_shrink_iters: 0, ..ProptestConfig::default() })]

    #[test]
    fn order_duplicates_restarts_and_retention_change_nothing(seed in 0..1u64 << 32) {
        let (lab, mut rng) = (chaos(seed), ChaCha8Rng::seed_from_u64(seed));
        // Most records come at once, some up to three days late, and some twice.
        let mut queue: Vec<(Timestamp, Record)> = Vec::new();
        for record in (0..lab.nodes).flat_map(|node| lab.records(node)) {
            for _ in 0..1 + u8::from(rng.random_bool(0.05)) {
                let delay = if rng.random_bool(0.03) { rng.random_range(0..12 * ROUND) } else { rng.random_range(0..60) };
                queue.push((record.time + SignedDuration::from_secs(delay), record.clone()));
            }
        }
        queue.sort_by_key(|(arrival, _)| *arrival);

        let mut collector = Collector::default();
        for (at, (now, record)) in queue.iter().enumerate() {
            collector.add(record.clone());
            if !rng.random_bool(0.05) {
                continue;
            }
            let analysis = collector.analyse(*now);
            match rng.random_range(0..40) {
                0 | 1 => collector.restart(stored),
                2..6 => collector.prune(*now - SignedDuration::from_secs(24 * ROUND)),
                6 => _ = collector.retired.insert(record.node.clone()),
                7 => collector.acknowledgements.extend(analysis.findings().first().map(|it| Acknowledgement::of(it, "", *now))),
                8..14 => {
                    let mut fresh = Collector::default();
                    (fresh.retired, fresh.acknowledgements) = (collector.retired.clone(), collector.acknowledgements.clone());
                    let mut records = Vec::from_iter(queue[..=at].iter().map(|(_, record)| record.clone()));
                    records.sort_by_key(|record| (record.time, record.id));
                    records.into_iter().for_each(|record| fresh.add(record));
                    assert_same(&analysis, &fresh.analyse(*now));
                }
                _ => {}
            }
        }
    }
}

#[test]
fn the_first_and_last_instants_break_nothing() {
    let mut lab = chaos(1);
    lab.effect(|draft| {
        if draft.node < 4 && draft.round % 20 == 9 {
            draft.record.time = [Timestamp::MIN, Timestamp::MAX][draft.node % 2];
        }
    });
    for now in [Timestamp::MIN, lab.end(), Timestamp::MAX] {
        assert!(answers(&lab.collect().analyse(now)).contains("driver"));
    }
}

#[test]
fn a_record_has_only_its_open_rollout_judged_again_and_a_late_one_only_those_since() {
    const VERSIONS: [&str; 6] = ["571", "572", "573", "574", "575", "576"];
    let mut lab = Lab::new(0, 12);
    (lab.gpus, lab.rounds) = (1, 76);
    for (at, version) in VERSIONS.into_iter().enumerate() {
        lab.upgrade(0..4, 10 * at + 10, "driver", version);
        lab.upgrade(4..12, 10 * at + 14, "driver", version);
    }
    let mut collector = Collector::default();
    let mut records = Vec::from_iter((0..lab.nodes).flat_map(|node| lab.records(node)));
    records.sort_by_key(|record| record.time);
    let (last, late) = (records.pop().unwrap(), records.remove(57 * lab.nodes));
    for record in records {
        let now = record.time;
        collector.add(record);
        collector.analyse(now);
    }
    assert_eq!(collector.replays, 0, "controls are pinned in time");
    let judged = [last, late].map(|record| {
        let before = collector.analyzer.judged();
        collector.add(record);
        assert_eq!(collector.analyse(lab.end()).rollouts().len(), VERSIONS.len());
        collector.analyzer.judged() - before
    });
    assert_eq!(judged, [1, 3]);
}

#[test]
fn a_small_slowdown_that_was_rolled_back_stays_barred_when_its_runs_are_long_pruned() {
    let mut lab = Lab::new(0, 40);
    (lab.gpus, lab.rounds) = (1, 200);
    lab.roll_out(12);
    lab.upgrade(lab.scattered(0..12), 12, "driver", "570");
    lab.slow_when(1.8, upgraded);
    let mut collector = lab.collect();
    collector.analyse(lab.end());
    collector.prune(lab.end());
    collector.restart(stored);
    assert_eq!(
        verdicts(&collector.analyse(lab.end())),
        ["recovered upgrade slower [driver 570 to 580] [a]"]
    );
}

#[test]
fn a_summary_stops_growing() {
    let size = |rounds| {
        let mut lab = Lab::new(0, 1);
        lab.rounds = rounds;
        lab.fail_when(Class::Crash, |draft| draft.round % 3 == 0);
        postcard::to_stdvec(&lab.collect().nodes["n000"].summary).unwrap().len()
    };
    assert!(size(2400) < size(60) * 11 / 10);
}
