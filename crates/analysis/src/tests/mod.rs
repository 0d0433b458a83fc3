//! Situations with a known truth, each played with several seeds.

mod changes;
mod collector;
mod failures;
mod field;
mod gaps;
mod gate;
mod lab;
mod local;
mod properties;
mod repairs;
mod reports;
mod slowdowns;
mod waves;

use gpuvitals_model::{
    Body, Class, EventKind, Failure, GpuEvent, Outcome,
    finding::Finding,
    rollout::{GateQuery, Verdict},
};
use lab::{Draft, Lab};
use rand::Rng;

use crate::{Analysis, Analyzer, Contact, NodeSummary, Overlay, Pins};

/// Each finding as `status cause kind [changes] [cases]`.
fn verdicts(analysis: &Analysis) -> Vec<String> {
    let line = |Finding { status, cause, kind, changes, cases, .. }: &Finding| {
        let changes = Vec::from_iter(changes.iter().map(ToString::to_string)).join(", ");
        let mut cases = Vec::from_iter(cases.iter().map(ToString::to_string));
        cases.sort();
        format!("{status} {cause} {kind} [{changes}] [{}]", cases.join(", "))
    };
    let mut lines = Vec::from_iter(analysis.findings().iter().map(line));
    lines.sort();
    lines
}

/// Plays a situation with three seeds, demands exactly these findings, and returns the last.
#[track_caller]
fn expect(nodes: usize, expected: &[&str], arrange: impl Fn(&mut Lab)) -> Analysis {
    let play = |seed| {
        let mut lab = Lab::new(seed, nodes);
        arrange(&mut lab);
        lab.analyse()
    };
    let [first, second, last] = [0, 1, 2].map(play);
    assert_eq!([&first, &second, &last].map(verdicts), [expected; 3]);
    last
}

fn gate(analysis: &Analysis, component: &str, version: &str) -> Verdict {
    analysis.gate(&GateQuery::new(component, version)).verdict
}

const SLOWER: &str = "confirmed upgrade slower [driver 570 to 580] [a]";
const PERHAPS_SLOWER: &str = "suspected upgrade slower [driver 570 to 580] [a]";

impl Lab {
    /// Gives this many scattered nodes driver 580 in round 9.
    fn roll_out(&mut self, nodes: usize) {
        self.upgrade(self.scattered(0..nodes), 9, "driver", "580");
    }

    /// Slows case `a` in the runs that `when` picks.
    fn slow_when(&mut self, pct: f64, when: impl Fn(&Draft) -> bool + 'static) {
        self.effect(move |draft| {
            let slowed = when(draft);
            draft.slow(pct, |case, _| slowed && case == "a");
        });
    }

    /// Fails case `a` on every GPU in the runs that `when` picks.
    fn fail_when(&mut self, class: Class, when: impl Fn(&Draft) -> bool + 'static) {
        self.effect(move |draft| {
            if when(draft) {
                draft.end("a", &Failure::new(class, "it broke").into(), |_| true);
            }
        });
    }
}

impl Lab {
    /// Logs the Xid in a round with the chance that `chance` gives.
    fn log_xids(&mut self, code: u32, chance: impl Fn(&Draft) -> f64 + 'static) {
        self.effect(move |draft| {
            let chance = chance(draft);
            if draft.rng.random_bool(chance) {
                let ((gpu, gpu_model, message), versions) =
                    (Default::default(), draft.run.versions.clone());
                let event = GpuEvent {
                    kind: EventKind::Xid,
                    code,
                    count: 1,
                    gpu,
                    gpu_model,
                    message,
                    versions,
                };
                draft.others.push(Body::Event(event));
            }
        });
    }
}

impl Draft {
    fn lose_last_gpu(&mut self) {
        self.run.gpus.pop();
        let lost = self.run.gpus.len() as u16;
        self.run.results.retain(|result| result.gpu != Some(lost));
    }
    fn end(&mut self, case: &str, outcome: &Outcome, on_gpu: impl Fn(u16) -> bool) {
        for result in self
            .run
            .results
            .iter_mut()
            .filter(|result| &*result.case == case && result.gpu.is_none_or(&on_gpu))
        {
            (result.outcome, result.measure) = (outcome.clone(), None);
        }
    }
}

fn upgraded(draft: &Draft) -> bool {
    draft.runs("driver", "580")
}
