//! Measures the analysis on simulated fleets: `cargo bench --bench attribution -- [alarms] [power]
//! [misses]`. With no part named, it runs all three. Every figure is seeded.

#[path = "../src/tests/collector.rs"]
#[allow(dead_code)]
mod collector;
#[path = "../src/tests/lab.rs"]
#[allow(dead_code)]
mod lab;

use collector::Collector;
use gpuvitals_analysis::{Analysis, Analyzer, Contact, NodeSummary, Overlay, Pins};
use gpuvitals_model::{
    CaseName,
    finding::{Cause, Standing},
    rollout::{GateQuery, Verdict},
};
use lab::Lab;
use rayon::prelude::*;

const CASES: usize = 60;
const CONTROLS: usize = 200;
const ALARM_TRIALS: u64 = 100;
const POWER_TRIALS: u64 = 20;
/// Power is measured on this many cases of a fleet at once: each is judged alone.
const SLOWED: usize = 10;
/// The round in which the driver changes.
const CHANGE: usize = 8;
const LOOKS: usize = 16;

fn main() {
    let asked: Vec<String> =
        std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    for (name, measure) in [("alarms", alarms as fn()), ("power", power), ("misses", misses)] {
        if asked.is_empty() || asked.iter().any(|word| word == name) {
            measure();
        }
    }
}

/// 8 runs before the change and 3 after, on nodes of one GPU.
fn rollout(seed: u64, upgraded: usize, noise: impl Fn(usize) -> f64) -> Lab {
    let mut lab = Lab::new(seed, CONTROLS + upgraded);
    (lab.gpus, lab.rounds) = (1, CHANGE + 3);
    lab.cases =
        (0..CASES).map(|case| (CaseName::verbatim(&format!("{case:02}")), noise(case))).collect();
    lab.upgrade(lab.scattered(0..upgraded), CHANGE, "driver", "580");
    lab
}

/// From 0.1% for the first case to 12% for the last.
fn mixed_noise(case: usize) -> f64 {
    0.001 * 120f64.powf(case as f64 / (CASES - 1) as f64)
}

/// What one analysis says.
struct Look {
    confirmed: bool,
    suspected: bool,
    other_finding: bool,
    verdict: Verdict,
}

/// Analyses the fleet after each round since the change, as a running collector would.
fn looks(mut lab: Lab) -> Vec<Look> {
    lab.rounds = CHANGE + LOOKS;
    let mut records = Vec::from_iter((0..lab.nodes).flat_map(|node| lab.records(node)));
    records.sort_by_key(|record| record.time);
    let (mut records, mut collector) = (records.into_iter().peekable(), Collector::default());
    let look = |round| {
        let now = Lab::time(round, 3600);
        while let Some(record) = records.next_if(|record| record.time <= now) {
            collector.add(record);
        }
        let analysis = collector.analyse(now);
        let (blamed, others): (Vec<_>, Vec<_>) =
            analysis.findings().iter().partition(|finding| finding.cause == Cause::Upgrade);
        Look {
            confirmed: blamed.iter().any(|finding| finding.status == Standing::Confirmed),
            suspected: blamed.iter().any(|finding| finding.status == Standing::Suspected),
            other_finding: !others.is_empty(),
            verdict: analysis.gate(&GateQuery::new("driver", "580")).verdict,
        }
    };
    (CHANGE..lab.rounds).map(look).collect()
}

fn alarms() {
    println!("{ALARM_TRIALS} harmless rollouts that cost 0.2%, each looked at {LOOKS} times");
    println!(
        "nodes  ever confirmed  ever suspected  ever another finding  go after 2, 3, 6, 16 runs"
    );
    for upgraded in [3, 10, 50] {
        let trial = |seed| {
            let mut lab = rollout(seed + 1000 * upgraded as u64, upgraded, mixed_noise);
            lab.effect(|draft| {
                draft.slow(if draft.runs("driver", "580") { 0.2 } else { 0.0 }, |_, _| true)
            });
            looks(lab)
        };
        let trials: Vec<_> = (0..ALARM_TRIALS).into_par_iter().map(trial).collect();
        let ever = |said: fn(&Look) -> bool| trials.iter().filter(|it| it.iter().any(said)).count();
        let go = [2, 3, 6, LOOKS]
            .map(|runs| trials.iter().filter(|it| it[runs - 1].verdict == Verdict::Go).count());
        println!(
            "{upgraded:5}  {:14}  {:14}  {:20}  {go:?}",
            ever(|look| look.confirmed),
            ever(|look| look.suspected),
            ever(|look| look.other_finding),
        );
    }
}

/// How often a harmful rollout is let through at any look.
fn misses() {
    println!(
        "{POWER_TRIALS} rollouts that slow one case of {CASES}: how many ever got go, for 3 and 10 nodes"
    );
    for (case, pct) in [(14, 4.0), (28, 5.0), (42, 10.0), (59, 15.0), (59, 40.0)] {
        let let_through = [3, 10].map(|upgraded| {
            let ever_got_go = |&seed: &u64| {
                let mut lab = rollout(seed, upgraded, mixed_noise);
                lab.effect(move |draft| {
                    let is_upgraded = draft.runs("driver", "580");
                    draft.slow(pct, |name, _| is_upgraded && name.parse() == Ok(case));
                });
                looks(lab).iter().any(|look| look.verdict == Verdict::Go)
            };
            (0..POWER_TRIALS).into_par_iter().filter(ever_got_go).count()
        });
        println!("{pct}% slower, noise {:.1}%: {let_through:?}", mixed_noise(case) * 100.0);
    }
}

fn power() {
    const SIZES: [f64; CASES / SLOWED * 2] =
        [0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.5, 2.0, 2.5, 3.0, 4.0, 6.0];
    println!("Least slowdown found 80% of the time, margin included, for 3, 5, 10 and 50 nodes");
    for noise in [0.003, 0.01] {
        let least = [3, 5, 10, 50].map(|upgraded| {
            let mut found = [0; SIZES.len()];
            for seed in 0..2 * POWER_TRIALS {
                let size = move |case: &str| {
                    case.parse::<usize>().unwrap_or(0) / SLOWED * 2 + seed as usize % 2
                };
                let mut lab = rollout(seed, upgraded, |_| noise);
                lab.effect(move |draft| {
                    for (at, pct) in SIZES.into_iter().enumerate() {
                        if draft.runs("driver", "580") {
                            draft.slow(pct, |case, _| size(case) == at);
                        }
                    }
                });
                for case in blamed_cases(&lab) {
                    found[size(&case)] += 1;
                }
            }
            let enough = POWER_TRIALS as usize * SLOWED * 4 / 5;
            SIZES
                .iter()
                .zip(found)
                .find(|&(_, found)| found >= enough)
                .map_or("none".into(), |(pct, _)| format!("{pct}%"))
        });
        println!("noise {:.1}%: {}", noise * 100.0, least.join("  "));
    }
}

fn blamed_cases(lab: &Lab) -> Vec<CaseName> {
    let analysis = lab.analyse();
    let upgrades = analysis.findings().iter().filter(|finding| finding.cause == Cause::Upgrade);
    let cases = upgrades
        .filter_map(|finding| finding.evidence.as_ref())
        .flat_map(|evidence| &evidence.cases);
    cases.map(|case| case.case.clone()).collect()
}
