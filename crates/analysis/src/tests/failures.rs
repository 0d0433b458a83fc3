//! Failures, wrong results, silence, Xids and changed bits after an upgrade.

use gpuvitals_model::{
    CaseName, CaseResult, Origin, Problem, Scope, SweepReport, health::HealthReport,
};

use super::*;

#[test]
fn one_gpu_and_two_runs_name_a_downgrade_at_once() {
    let analysis =
        expect(1, &["suspected upgrade wrong-result [cudnn 9.19.0 to 9.14.0] [a]"], |lab| {
            (lab.gpus, lab.rounds, lab.origin) = (1, 2, Origin::Agent);
            lab.upgrade([0], 0, "cudnn", "9.19.0");
            lab.upgrade([0], 1, "cudnn", "9.14.0");
            lab.fail_when(Class::WrongResult, |draft| draft.round == 1);
        });
    assert_eq!(gate(&analysis, "cudnn", "9.14"), Verdict::Stop);
    assert_eq!(analysis.advisories(), []);
}

#[test]
fn the_count_of_upgraded_nodes_decides_between_upgrade_and_node() {
    let cases = [
        (1, 1, "suspected upgrade failure [driver 570 to 580] [a]"),
        (2, 2, "confirmed upgrade failure [driver 570 to 580] [a]"),
        (20, 1, "confirmed node failure [] [a]"),
    ];
    let analyses = cases.map(|(changed, broken, expected)| {
        expect(30, &[expected], |lab| {
            lab.roll_out(changed);
            let broken = lab.scattered(0..broken);
            lab.fail_when(Class::Crash, move |draft| {
                upgraded(draft) && broken.contains(&draft.node)
            });
        })
    });
    let first = &analyses[0].findings()[0].id;
    assert!(analyses.iter().all(|analysis| analysis.finding(first).is_some()));
}

#[test]
fn a_canary_s_one_bad_gpu_is_no_excuse_for_the_others() {
    for class in [Class::Crash, Class::WrongResult] {
        for (spreads, verdict) in [(true, Verdict::Stop), (false, Verdict::Go)] {
            let mut lab = Lab::new(0, 30);
            lab.roll_out(3);
            let canaries = lab.scattered(0..3);
            lab.effect(move |draft| {
                let (is_canary, is_all) =
                    (canaries.contains(&draft.node), spreads && upgraded(draft));
                let failure = Failure::new(class, "it broke").into();
                draft.end("a", &failure, |gpu| is_canary && (is_all || gpu == 0));
            });
            let answer = lab.analyse().gate(&GateQuery::new("driver", "580"));
            assert_eq!(answer.verdict, verdict, "{answer:?}");
        }
    }
}

#[test]
fn a_rare_model_that_breaks_is_not_lost_among_the_sound_nodes_of_a_large_rollout() {
    expect(400, &["confirmed upgrade failure [driver 570 to 580] [a]"], |lab| {
        (lab.gpus, lab.rounds) = (1, 11);
        lab.roll_out(400);
        let is_rare = |draft: &Draft| [0, 200].contains(&draft.node);
        lab.effect(move |draft| {
            if is_rare(draft) {
                draft.run.gpus[0].model = "L4".into();
            }
        });
        lab.fail_when(Class::Crash, move |draft| upgraded(draft) && is_rare(draft));
    });
}

#[test]
fn becoming_unsupported_or_losing_the_driver_is_a_failure() {
    expect(30, &["confirmed upgrade failure [driver 570 to 580] [a]"], |lab| {
        lab.roll_out(3);
        lab.effect(|draft| {
            if upgraded(draft) {
                draft.end("a", &Outcome::Unsupported("too long".into()), |_| true)
            }
        });
    });
    expect(30, &["confirmed upgrade failure [kernel 6.8 to 6.9] []"], |lab| {
        lab.upgrade(lab.scattered(0..3), 9, "kernel", "6.9");
        lab.effect(|draft| {
            if draft.runs("kernel", "6.9") {
                (draft.run.gpus, draft.run.results) = Default::default();
                draft.run.versions.remove("driver");
                let (message, advice) = Default::default();
                draft.run.problems.push(Problem {
                    scope: Scope::Node,
                    class: Class::DriverFault,
                    message,
                    advice,
                });
            }
        });
    });
}

#[test]
fn an_outage_during_a_rollout_is_not_its_doing() {
    expect(40, &["confirmed unknown failure [] [a]"], |lab| {
        lab.roll_out(8);
        lab.fail_when(Class::Hang, |draft| draft.round >= 9);
    });
}

#[test]
fn a_defect_from_the_first_run_is_one_advisory_and_its_cure_is_a_fix() {
    let analysis = expect(20, &[], |lab| {
        lab.roll_out(4);
        lab.fail_when(Class::WrongResult, |draft| !upgraded(draft));
    });
    assert_eq!(
        Vec::from_iter(analysis.advisories().iter().map(|advisory| advisory.node_count)),
        [16]
    );
    assert_eq!(analysis.rollouts()[0].fixes, [CaseName::new("a")]);
}

#[test]
fn a_failure_recovers_with_a_rollback_and_is_news_on_the_way_back() {
    let arrange = |lab: &mut Lab| {
        lab.roll_out(3);
        lab.upgrade(lab.scattered(0..3), 13, "driver", "570");
    };
    expect(30, &["recovered upgrade failure [driver 570 to 580] [a]"], |lab| {
        arrange(lab);
        lab.fail_when(Class::Crash, upgraded);
    });
    expect(30, &["confirmed upgrade failure [driver 580 to 570] [a]"], |lab| {
        arrange(lab);
        lab.fail_when(Class::Crash, |draft| !upgraded(draft));
    });
}

#[test]
fn new_machines_that_fail_what_the_old_pool_passes_blame_their_version() {
    expect(30, &["confirmed upgrade failure [driver 570 to 580] [a]"], |lab| {
        let new = lab.scattered(0..3);
        lab.lives.extend(new.iter().map(|&node| (node, 9..16)));
        lab.upgrade(new, 0, "driver", "580");
        lab.fail_when(Class::Crash, upgraded);
    });
}

#[test]
fn a_sweep_is_attributed_by_the_shapes_that_it_had_passed() {
    const SHAPE: &str = "gemm:m=64,n=8,k=14088,type=bf16";
    let analysis = expect(
        30,
        &[&format!("confirmed upgrade wrong-result [driver 570 to 580] [{SHAPE}]")],
        |lab| {
            lab.roll_out(3);
            lab.effect(|draft| {
                let [old, new, unreached] = ["always", SHAPE, "unreached"].map(CaseName::new);
                let (failed, not_run) = if upgraded(draft) {
                    (vec![old, new, unreached], vec![])
                } else {
                    (vec![old], vec![unreached])
                };
                let wrong = |case| {
                    CaseResult::new(
                        Some(0),
                        case,
                        Failure::new(Class::WrongResult, "differs").into(),
                    )
                };
                draft.run.results.extend(failed.iter().cloned().map(wrong));
                let sweep = Some(Box::new(SweepReport { failed, not_run }));
                draft
                    .run
                    .results
                    .push(CaseResult { sweep, ..wrong(CaseName::new("sweep:of=gemm,shapes=100")) });
            });
        },
    );
    assert_eq!(
        analysis.findings()[0].reproduce,
        Some(format!("gpuvitals history n000 --case {SHAPE}"))
    );
    assert_eq!(analysis.advisories()[0].cases, ["always", "unreached"].map(CaseName::new));
}

#[test]
fn nodes_that_fall_silent_after_a_change_count_unless_imported_nodes_come_and_go() {
    let silent = ["confirmed upgrade silent [driver 570 to 580] []"];
    let arrange = |lab: &mut Lab| {
        lab.roll_out(3);
        lab.lives.extend(lab.scattered(0..3).into_iter().map(|node| (node, 0..10)));
    };
    for origin in [Origin::Agent, Origin::Import] {
        expect(30, &silent, |lab| {
            lab.origin = origin;
            arrange(lab);
        });
    }
    expect(30, &[], |lab| {
        arrange(lab);
        lab.lives.extend((1..7).map(|node| (node, 0..4)));
    });
}

#[test]
fn gpus_that_vanish_from_imported_runs_are_lost_unless_gpus_come_and_go() {
    let arrange = |lab: &mut Lab, vanishes: fn(&Draft) -> bool| {
        lab.roll_out(3);
        lab.effect(move |draft| {
            if vanishes(draft) {
                draft.lose_last_gpu();
            }
        });
    };
    expect(30, &["confirmed upgrade failure [driver 570 to 580] []"], |lab| arrange(lab, upgraded));
    expect(30, &["recovered upgrade failure [driver 570 to 580] []"], |lab| {
        arrange(lab, upgraded);
        lab.upgrade(lab.scattered(0..3), 12, "driver", "570");
    });
    expect(30, &[], |lab| arrange(lab, |draft| draft.round >= 9 + draft.node % 5));
}

#[test]
fn a_failure_that_names_no_gpu_is_one_of_them_all() {
    expect(30, &["confirmed upgrade failure [driver 570 to 580] [a]"], |lab| {
        lab.roll_out(3);
        lab.fail_when(Class::DriverFault, upgraded);
        lab.effect(|draft| {
            if upgraded(draft) {
                draft.run.gpus = vec![Default::default()];
                draft.run.results.truncate(1);
            }
        });
    });
}

#[test]
fn a_node_that_announces_a_driver_and_dies_before_its_first_run_counts() {
    let mut lab = Lab::new(0, 10);
    lab.origin = Origin::Agent;
    lab.lives.insert(0, 0..9);
    let mut collector = lab.collect();
    let mut report = lab.records(0).remove(0);
    report.time = Lab::time(9, 0);
    report.body = Body::Health(HealthReport {
        versions: [("driver".into(), "580".into())].into(),
        ..HealthReport::default()
    });
    collector.add(report);
    assert_eq!(
        verdicts(&collector.analyse(lab.end())),
        ["suspected upgrade silent [driver 570 to 580] []"]
    );
}

#[test]
fn a_driver_that_breaks_nvml_is_blamed_and_stays_so_after_the_rollback() {
    for (back, status) in [(16, "confirmed"), (12, "recovered")] {
        let analysis =
            expect(30, &[&format!("{status} upgrade failure [driver 570 to 580] []")], |lab| {
                lab.origin = Origin::Agent;
                lab.roll_out(3);
                lab.upgrade(lab.scattered(0..3), back, "driver", "570");
                lab.effect(|draft| {
                    if upgraded(draft) {
                        let ((message, advice), class) =
                            (Default::default(), Class::LibraryMissing);
                        (draft.run.gpus, draft.run.results) = Default::default();
                        draft.run.problems.push(Problem {
                            scope: Scope::Untested,
                            class,
                            message,
                            advice,
                        });
                    }
                });
            });
        assert_eq!(gate(&analysis, "driver", "580"), Verdict::Stop);
    }
}

#[test]
fn xids_count_by_node() {
    for (changed, status) in [(20, "confirmed"), (80, "suspected")] {
        let analysis =
            expect(80, &[&format!("{status} upgrade xid [driver 570 to 580] []")], |lab| {
                lab.roll_out(changed);
                lab.log_xids(119, |draft| if upgraded(draft) { 0.2 } else { 0.002 });
            });
        assert_eq!(analysis.findings()[0].events, ["Xid 119"]);
    }
    expect(80, &["confirmed node xid [] []"], |lab| {
        lab.roll_out(5);
        lab.log_xids(119, |draft| if upgraded(draft) && draft.node == 0 { 1.0 } else { 0.01 });
    });
}

#[test]
fn the_evidence_of_a_failure_or_an_xid_lists_controls() {
    let rows = |analysis: Analysis| {
        let rows = &analysis.findings()[0].evidence.as_ref().unwrap().nodes;
        let alike = rows.chunk_by(|a, b| (a.role, &a.after) == (b.role, &b.after));
        Vec::from_iter(
            alike.map(|rows| format!("{} {} {}", rows.len(), rows[0].role, rows[0].after)),
        )
    };
    let failure = expect(20, &["confirmed upgrade failure [driver 570 to 580] [a]"], |lab| {
        lab.roll_out(3);
        lab.fail_when(Class::Crash, upgraded);
    });
    assert_eq!(rows(failure), ["3 affected fail", "17 control pass"]);
    let xid = expect(80, &["confirmed upgrade xid [driver 570 to 580] []"], |lab| {
        lab.roll_out(20);
        lab.log_xids(119, |draft| if upgraded(draft) { 1.0 } else { 0.0 });
    });
    assert_eq!(rows(xid), ["20 affected logged", "25 control not logged"]);
}

#[test]
fn new_bits_are_reported_and_do_not_stop_the_gate() {
    let analysis =
        expect(30, &["confirmed upgrade numerics-changed [driver 570 to 580] [a]"], |lab| {
            lab.roll_out(5);
            lab.effect(|draft| {
                let bits = u64::from(upgraded(draft));
                for result in &mut draft.run.results {
                    result.digest =
                        Some(if &*result.case == "a" { bits } else { draft.rng.random() });
                }
            });
        });
    assert_eq!(gate(&analysis, "driver", "580"), Verdict::Go);
}
