//! What findings, rollouts and the gate say, apart from their verdicts.

use std::collections::BTreeSet;

use gpuvitals_model::{
    Measure,
    finding::{Acknowledgement, Evidence, Role},
};

use super::*;

impl Lab {
    /// Nodes from the 30th on have A100s.
    fn mix_models(&mut self) {
        self.gpus = 1;
        self.effect(|draft| {
            if draft.node >= 30 {
                draft.run.gpus[0].model = "A100".into();
            }
        });
    }
}

fn evidence(analysis: &Analysis) -> &Evidence {
    analysis.findings()[0].evidence.as_ref().unwrap()
}

fn models_in(analysis: &Analysis, role: Role) -> Vec<&str> {
    let rows = evidence(analysis).nodes.iter().filter(|row| row.role == role);
    BTreeSet::from_iter(rows.map(|row| &*row.gpu_model)).into_iter().collect()
}

#[test]
fn controls_are_of_the_affected_models() {
    const FAILS: &str = "confirmed upgrade failure [driver 570 to 580] [a]";
    for (finding, harmed, models) in
        [(SLOWER, 30, &["H100"][..]), (FAILS, 30, &["H100"]), (FAILS, 70, &["A100", "H100"])]
    {
        let analysis = expect(70, &[finding], |lab| {
            lab.mix_models();
            lab.roll_out(21);
            let when = move |draft: &Draft| upgraded(draft) && draft.node < harmed;
            if finding == SLOWER {
                lab.slow_when(8.0, when)
            } else {
                lab.fail_when(Class::Crash, when)
            }
        });
        assert_eq!([Role::Affected, Role::Control].map(|it| models_in(&analysis, it)), [models; 2]);
        assert_eq!(analysis.findings()[0].gpu_models, models);
        assert_eq!(analysis.findings()[0].control_nodes as usize, harmed * 7 / 10);
    }
}

#[test]
fn a_cost_accepted_on_one_model_is_neither_listed_nor_excused_on_another() {
    let mut lab = Lab::new(0, 70);
    lab.mix_models();
    lab.roll_out(21);
    lab.slow_when(8.0, |draft| upgraded(draft) && draft.node < 30);
    let mut collector = lab.collect();
    let finding = collector.analyse(lab.end()).findings()[0].clone();
    collector.acknowledgements = vec![Acknowledgement::of(&finding, "worth it", lab.end())];
    let gate = collector.analyse(lab.end()).gate(&GateQuery::new("driver", "580"));
    let accepted = Vec::from_iter(gate.not_covered.iter().filter(|it| it.contains("acknowledged")));
    assert_eq!(accepted, ["H100, in an acknowledged finding: a"]);
    assert_eq!(gate.verdict, Verdict::Go);
    assert!(gate.reasons[0].starts_with("A100") && gate.reasons[0].ends_with("on 2 cases."));
}

#[test]
fn imported_nodes_run_their_last_versions_after_the_import_ends() {
    let mut lab = Lab::new(0, 30);
    lab.rounds = 24;
    lab.roll_out(5);
    lab.lives.extend(lab.scattered(0..5).into_iter().map(|node| (node, 0..16)));
    lab.slow_when(8.0, upgraded);
    for now in [lab.end(), Lab::time(60, 0)] {
        let analysis = lab.collect().analyse(now);
        let rollout = &analysis.rollouts()[0];
        assert_eq!((rollout.nodes_running, rollout.nodes_remaining), (5, 25));
        assert_eq!((verdicts(&analysis), rollout.verdict), (vec![SLOWER.into()], Verdict::Stop));
    }
}

#[test]
fn a_confirmed_finding_says_what_confirmed_it() {
    let settled = |analysis: &Analysis| {
        let notes = evidence(analysis).notes.join(" ");
        assert!(!notes.contains("e-value") && !notes.contains("to confirm"), "{notes}");
        notes
    };
    let by_controls = expect(60, &[SLOWER], |lab| {
        lab.roll_out(10);
        lab.slow_when(8.0, upgraded);
    });
    assert!(settled(&by_controls).ends_with("too consistently for chance, which confirms it."));

    let by_going_back = expect(2, &[SLOWER], |lab| {
        lab.roll_out(2);
        lab.upgrade([0], 13, "driver", "570");
        lab.slow_when(8.0, upgraded);
    });
    assert!(settled(&by_going_back).ends_with("have recovered, which confirms it."));

    // Two A100s are the worst hit, and too few to confirm anything.
    let by_another_model = expect(32, &[SLOWER], |lab| {
        lab.mix_models();
        lab.upgrade([0, 1, 2, 10, 11, 12, 20, 21, 22, 30, 31], 9, "driver", "580");
        lab.slow_when(8.0, upgraded);
        lab.slow_when(8.0, |draft| upgraded(draft) && draft.node >= 30);
    });
    let notes = settled(&by_another_model);
    assert!(notes.contains("stronger in a on H100.") && notes.ends_with("confirms it."), "{notes}");
}

#[test]
fn the_evidence_says_whether_it_is_of_a_throughput() {
    for is_throughput in [false, true] {
        let analysis = expect(30, &[SLOWER], |lab| {
            lab.roll_out(10);
            lab.slow_when(8.0, upgraded);
            lab.effect(move |draft| {
                for result in draft.run.results.iter_mut().filter(|_| is_throughput) {
                    result.measure = result.seconds().map(|it| Measure::Throughput(1.0 / it));
                }
            });
        });
        assert_eq!(evidence(&analysis).is_throughput, is_throughput);
    }
}
