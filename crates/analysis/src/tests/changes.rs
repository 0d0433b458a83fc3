//! What counts as a change, and which of several is to blame.

use gpuvitals_model::{CaseName, Library, Origin};

use super::*;

/// 24 nodes get the driver and 24 get cuDNN; 12 get both.
fn overlap(lab: &mut Lab, cudnn_round: usize) {
    lab.rounds = 18;
    lab.roll_out(24);
    lab.upgrade(lab.scattered(12..36), cudnn_round, "cudnn", "9.9");
}

#[test]
fn changes_that_always_came_together_are_named_together() {
    let analysis = expect(
        60,
        &["confirmed upgrade slower [driver 570 to 580, kernel 6.8 to 6.9] [a]"],
        |lab| {
            lab.roll_out(10);
            lab.upgrade(lab.scattered(0..10), 9, "kernel", "6.9");
            lab.slow_when(8.0, upgraded);
        },
    );
    assert!(analysis.findings()[0].advice.contains("driver 580 without kernel 6.9"));
}

#[test]
fn an_innocent_change_that_overlaps_is_cleared_and_may_go_on() {
    let slowed = expect(100, &[SLOWER], |lab| {
        overlap(lab, 9);
        lab.slow_when(8.0, upgraded);
    });
    let broken = expect(100, &["confirmed upgrade failure [driver 570 to 580] [a]"], |lab| {
        overlap(lab, 9);
        lab.fail_when(Class::Crash, upgraded);
    });
    assert_eq!([&slowed, &broken].map(|analysis| gate(analysis, "cudnn", "9.9")), [Verdict::Go; 2]);
}

#[test]
fn when_only_both_together_fail_it_says_so() {
    let both = |draft: &Draft| upgraded(draft) && draft.runs("cudnn", "9.9");
    for round in [9, 13] {
        let analysis = expect(
            100,
            &["confirmed upgrade slower [cudnn 9.7 to 9.9, driver 570 to 580] [a]"],
            |lab| {
                overlap(lab, round);
                lab.slow_when(8.0, both);
            },
        );
        assert!(analysis.findings()[0].advice.contains("only the combination"));
        expect(
            100,
            &["confirmed upgrade wrong-result [cudnn 9.7 to 9.9, driver 570 to 580] [a]"],
            |lab| {
                overlap(lab, round);
                lab.fail_when(Class::WrongResult, both);
            },
        );
    }
}

#[test]
fn two_guilty_changes_are_two_findings() {
    expect(100, &["confirmed upgrade slower [cudnn 9.7 to 9.9] [b]", SLOWER], |lab| {
        lab.upgrade(lab.scattered(0..24), 9, "driver", "580");
        lab.upgrade(lab.scattered(12..36), 9, "cudnn", "9.9");
        lab.slow_when(8.0, upgraded);
        lab.effect(|draft| {
            let slowed = draft.runs("cudnn", "9.9");
            draft.slow(12.0, |case, _| slowed && case == "b");
        });
    });
}

#[test]
fn nodes_that_took_two_changes_which_slow_one_case_are_no_mystery() {
    expect(100, &["confirmed upgrade slower [cudnn 9.7 to 9.9] [a]", SLOWER], |lab| {
        overlap(lab, 9);
        lab.slow_when(8.0, upgraded);
        lab.slow_when(6.0, |draft| draft.runs("cudnn", "9.9"));
    });
}

#[test]
fn one_finding_lists_every_version_that_nodes_came_from() {
    expect(60, &["confirmed upgrade slower [driver 550 to 580, driver 570 to 580] [a]"], |lab| {
        lab.upgrade(lab.scattered(0..5), 0, "driver", "550");
        lab.roll_out(12);
        lab.slow_when(8.0, upgraded);
    });
}

#[test]
fn an_empty_version_is_never_a_change() {
    let analysis = expect(30, &[], |lab| {
        lab.effect(|draft| {
            draft.run.versions.retain(|name, _| name != "cudnn" || draft.round % 3 == 1)
        });
    });
    assert_eq!(analysis.rollouts(), []);
}

#[test]
fn setting_a_variable_is_a_change_where_its_absence_is_known() {
    let expected = ["suspected upgrade slower [env.NVIDIA_TF32_OVERRIDE unset to 0] [a]"];
    let arrange = |lab: &mut Lab, origin| {
        lab.origin = origin;
        lab.slow_when(680.0, |draft| draft.round >= 9);
        lab.effect(|draft| {
            draft.run.libraries.push(Library {
                name: "libcublas".into(),
                path: String::new(),
                version: None,
                borrowed: false,
            });
            draft.run.versions.extend(
                (draft.round >= 9).then(|| ("env.NVIDIA_TF32_OVERRIDE".into(), "0".into())),
            );
        });
    };
    expect(1, &expected, |lab| arrange(lab, Origin::Agent));
    expect(1, &["suspected node slower [] [a]"], |lab| arrange(lab, Origin::Import));
}

#[test]
fn new_self_tests_are_never_blamed_on_the_driver() {
    let arrange = |lab: &mut Lab| {
        lab.roll_out(10);
        lab.effect(|draft| draft.run.revision = (1 + u32::from(upgraded(draft))).into());
    };
    expect(60, &[], |lab| {
        arrange(lab);
        lab.slow_when(20.0, upgraded);
    });
    expect(60, &["confirmed upgrade failure [self-test 1 to 2] [a]"], |lab| {
        arrange(lab);
        lab.fail_when(Class::Crash, upgraded);
    });
}

#[test]
fn a_revised_kind_leaves_the_baselines_of_other_kinds_alone() {
    let slower = |kind: &'static str| {
        move |lab: &mut Lab| {
            lab.cases = ["x:a", "y:a"].map(|name| (CaseName::new(name), 0.003)).into();
            lab.effect(move |draft| {
                let is_revised = draft.round >= 10;
                draft.run.revision = if is_revised { "1 x=2" } else { "1" }.parse().unwrap();
                if is_revised && draft.node == 0 {
                    draft.slow(7.0, |case, _| case.starts_with(kind));
                }
            });
        }
    };
    expect(20, &[], slower("x"));
    expect(20, &["confirmed node slower [] [y:a]"], slower("y"));
}

#[test]
fn a_driver_that_is_installed_but_not_loaded_is_no_upgrade() {
    let analysis = expect(4, &[], |lab| {
        lab.upgrade(0..4, 0, "libcuda", "570");
        lab.upgrade(0..2, 9, "libcuda", "580");
        lab.effect(|draft| draft.run.results.truncate(4));
        lab.fail_when(Class::DriverMismatch, |draft| draft.runs("libcuda", "580"));
    });
    assert_eq!(analysis.rollouts(), []);
}

#[test]
fn an_id_answers_after_the_evidence_narrows() {
    let play = |rounds| {
        let mut lab = Lab::new(0, 60);
        lab.rounds = rounds;
        lab.roll_out(8);
        lab.upgrade(lab.scattered(0..8), 9, "kernel", "6.9");
        lab.upgrade(lab.scattered(8..16), 13, "kernel", "6.9");
        lab.slow_when(8.0, upgraded);
        lab.analyse()
    };
    let (early, late) = (play(13), play(17));
    assert_eq!((early.findings()[0].changes.len(), verdicts(&late)), (2, vec![SLOWER.into()]));
    assert_eq!(late.finding(&early.findings()[0].id), late.findings().first());
    assert_eq!(late.finding("0000000000"), None);
}

#[test]
fn an_empty_version_does_not_part_changes_that_came_together() {
    expect(60, &["confirmed upgrade slower [driver 570 to 580, kernel 6.8 to 6.9] [a]"], |lab| {
        lab.roll_out(12);
        lab.upgrade(lab.scattered(0..12), 9, "kernel", "6.9");
        lab.slow_when(8.0, upgraded);
        lab.effect(|draft| {
            draft.run.versions.retain(|name, _| name != "driver" || draft.round != 9);
        });
    });
}

/// Each run has one of so many versions of cuDNN, as job images bring.
fn vary_cudnn(lab: &mut Lab, versions: u32) {
    lab.rounds = 40;
    lab.effect(move |draft| {
        let version = format!("9.{}", draft.rng.random_range(0..versions));
        draft.run.versions.insert("cudnn".into(), version);
    });
}

#[test]
fn a_component_that_differs_from_run_to_run_hides_no_other_change() {
    for versions in [2, 5, 100_000] {
        for (pct, expected, verdict) in
            [(8.0, &[SLOWER][..], Verdict::Stop), (0.0, &[], Verdict::Go)]
        {
            let analysis = expect(30, expected, |lab| {
                vary_cudnn(lab, versions);
                lab.upgrade(lab.scattered(0..10), 30, "driver", "580");
                lab.slow_when(pct, upgraded);
            });
            assert_eq!(gate(&analysis, "driver", "580"), verdict);
            assert!(analysis.rollouts().len() <= 8, "{versions}: {}", analysis.rollouts().len());
        }
    }
}

#[test]
fn one_of_several_versions_that_take_turns_is_blamed_for_what_it_breaks() {
    let mut lab = Lab::new(0, 10);
    vary_cudnn(&mut lab, 5);
    lab.fail_when(Class::WrongResult, |draft| draft.round > 20 && draft.runs("cudnn", "9.3"));
    assert_eq!(
        verdicts(&lab.analyse()),
        ["confirmed upgrade wrong-result [cudnn various to 9.3] [a]"]
    );
}
