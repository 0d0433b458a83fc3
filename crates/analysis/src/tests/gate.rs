//! The gate, acknowledgements, and the runs that are asked for.

use gpuvitals_model::{Origin, finding::Acknowledgement};

use super::*;
use crate::RerunReason;

#[test]
fn it_waits_for_enough_nodes_with_enough_runs() {
    for (nodes, changed, rounds, verdict) in [
        (30, 3, 10, Verdict::Wait),
        (30, 2, 16, Verdict::Wait),
        (30, 3, 11, Verdict::Go),
        (2, 2, 16, Verdict::Go),
    ] {
        let analysis = expect(nodes, &[], |lab| {
            lab.rounds = rounds;
            lab.roll_out(changed);
        });
        assert_eq!(
            gate(&analysis, "driver", "580"),
            verdict,
            "{changed} of {nodes}, {rounds} rounds"
        );
    }
}

#[test]
fn partial_runs_do_not_open_the_gate() {
    let analysis = expect(30, &[], |lab| {
        lab.roll_out(10);
        lab.effect(|draft| draft.run.partial = upgraded(draft));
    });
    assert_eq!(gate(&analysis, "driver", "580"), Verdict::Wait);
}

#[test]
fn every_model_must_have_tried_it_unless_one_is_named() {
    let analysis = expect(40, &[], |lab| {
        lab.upgrade([0, 1, 10, 11], 9, "driver", "580.65.06");
        lab.effect(|draft| {
            draft
                .run
                .gpus
                .iter_mut()
                .filter(|_| draft.node >= 20)
                .for_each(|gpu| gpu.model = "Tesla V100".into())
        });
    });
    let ask = |model: Option<&str>| {
        analysis
            .gate(&GateQuery {
                gpu_model: model.map(Into::into),
                ..GateQuery::new("driver", "580")
            })
            .verdict
    };
    assert_eq!(
        [None, Some("h100"), Some("V100"), Some("B200")].map(ask),
        [Verdict::Wait, Verdict::Go, Verdict::Wait, Verdict::Wait]
    );
    let unseen = analysis.gate(&GateQuery::new("driver", "58"));
    assert_eq!(
        (unseen.verdict, unseen.versions_seen),
        (Verdict::Wait, vec!["570".into(), "580.65.06".into()])
    );
}

#[test]
fn a_noisy_case_is_listed_and_cannot_vouch_alone() {
    for (noisy, verdict) in [(1..2, Verdict::Go), (0..2, Verdict::Wait)] {
        let analysis = expect(40, &[], |lab| {
            lab.cases[noisy.clone()].iter_mut().for_each(|(_, noise)| *noise = 0.12);
            lab.roll_out(5);
        });
        let gate = analysis.gate(&GateQuery::new("driver", "580"));
        assert_eq!((gate.verdict, gate.not_covered[0].contains("too noisy")), (verdict, true));
    }
}

#[test]
fn an_acknowledgement_holds_until_the_harm_spreads_or_doubles() {
    let play = |pct, both: bool, acknowledgements: &[Acknowledgement]| {
        let mut lab = Lab::new(0, 60);
        lab.roll_out(10);
        lab.effect(move |draft| {
            let slowed = upgraded(draft);
            draft.slow(pct, |case, _| slowed && (both || case == "a"));
        });
        let mut collector = lab.collect();
        collector.acknowledgements = acknowledgements.into();
        collector.analyse(lab.end())
    };
    let accepted =
        [Acknowledgement::of(&play(6.0, false, &[]).findings()[0], "worth it", Lab::time(16, 0))];
    let verdicts = [(8.0, false), (14.0, false), (6.0, true)]
        .map(|(pct, both)| gate(&play(pct, both, &accepted), "driver", "580"));
    assert_eq!(verdicts, [Verdict::Go, Verdict::Stop, Verdict::Stop]);

    let answer = play(8.0, false, &accepted).gate(&GateQuery::new("driver", "580"));
    assert!(answer.reasons[0].ends_with("ruled out on 1 case."), "{}", answer.reasons[0]);
    assert_eq!(answer.not_covered[0], "H100, in an acknowledged finding: a");
}

#[test]
fn upgraded_nodes_and_a_few_controls_are_asked_to_run_until_they_have() {
    let asked = |rounds| {
        let mut lab = Lab::new(0, 60);
        (lab.rounds, lab.origin) = (rounds, Origin::Agent);
        lab.roll_out(3);
        let analysis = lab.analyse();
        [RerunReason::Upgraded, RerunReason::Control]
            .map(|reason| analysis.reruns().iter().filter(|rerun| rerun.reason == reason).count())
    };
    assert_eq!([9, 10, 13].map(asked), [[0, 0], [3, 30], [0, 0]]);
}

#[test]
fn a_version_that_keeps_a_regression_stops_and_one_that_cures_it_goes() {
    for (cures, findings, verdict) in [
        (false, &[SLOWER, "confirmed upgrade slower [driver 570 to 590] [a]"][..], Verdict::Stop),
        (true, &["recovered upgrade slower [driver 570 to 580] [a]"], Verdict::Go),
    ] {
        let analysis = expect(60, findings, |lab| {
            lab.rounds = 18;
            lab.roll_out(10);
            lab.upgrade(lab.scattered(0..10), 13, "driver", "590");
            lab.slow_when(8.0, move |draft| {
                upgraded(draft) || (!cures && draft.runs("driver", "590"))
            });
        });
        assert_eq!(gate(&analysis, "driver", "590"), verdict);
    }
}

#[test]
fn an_accepted_cost_is_not_held_against_the_next_version() {
    let mut lab = Lab::new(0, 60);
    lab.rounds = 18;
    lab.roll_out(10);
    lab.upgrade(lab.scattered(0..10), 13, "driver", "590");
    lab.slow_when(8.0, |draft| !draft.runs("driver", "570"));
    let mut collector = lab.collect();
    let analysis = collector.analyse(lab.end());
    let first = analysis.findings().iter().find(|it| it.upgrade() == "driver 580").unwrap();
    collector.acknowledgements = vec![Acknowledgement::of(first, "worth it", lab.end())];
    let analysis = collector.analyse(lab.end());
    assert_eq!(
        (verdicts(&analysis), gate(&analysis, "driver", "590")),
        (vec![SLOWER.into()], Verdict::Go)
    );
}

#[test]
fn a_late_slowdown_stops_holds_or_spares_the_rollout_as_the_controls_say() {
    const UNKNOWN: &str = "suspected unknown slower [] [a]";
    for (nodes, everywhere, finding, verdict) in [
        (8, false, SLOWER, Verdict::Stop),
        (8, true, UNKNOWN, Verdict::Go),
        (60, false, UNKNOWN, Verdict::Wait),
    ] {
        let mut lab = Lab::new(0, 60);
        lab.rounds = 24;
        lab.roll_out(nodes);
        lab.slow_when(12.0, move |draft| (everywhere || upgraded(draft)) && draft.round >= 17);
        let mut collector = lab.collect();
        let analysis = collector.analyse(lab.end());
        assert_eq!(verdicts(&analysis), [finding]);
        assert_eq!(gate(&analysis, "driver", "580"), verdict, "{nodes} nodes, {everywhere}");

        collector.acknowledgements =
            vec![Acknowledgement::of(&analysis.findings()[0], "a fan", lab.end())];
        assert_eq!(gate(&collector.analyse(lab.end()), "driver", "580"), Verdict::Go);
    }
}
