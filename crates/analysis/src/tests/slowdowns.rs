//! One upgrade, and whether it cost time or memory.

use gpuvitals_model::{Measure, Outcome, rollout::Verdict};
use jiff::SignedDuration;

use super::{lab::ROUND, *};

#[test]
fn five_canaries_confirm_a_slowdown_with_its_size() {
    let analysis = expect(100, &[SLOWER], |lab| {
        lab.roll_out(5);
        lab.slow_when(8.0, upgraded);
    });
    let finding = &analysis.findings()[0];
    let [low, high] = finding.interval_pct.unwrap();
    assert!(7.0 < low && low < high && high < 9.0, "{finding:#?}");
    assert_eq!((finding.nodes.len(), finding.upgraded_nodes, finding.control_nodes), (5, 5, 95));
    assert_eq!(gate(&analysis, "driver", "580"), Verdict::Stop);
}

#[test]
fn a_reboot_a_speedup_and_a_warm_week_blame_no_upgrade() {
    for (pct, everyone, expected) in [
        (0.2, false, &[][..]),
        (-10.0, false, &[]),
        (5.0, true, &["suspected unknown slower [] [a]"]),
    ] {
        let analysis = expect(60, expected, |lab| {
            lab.roll_out(20);
            lab.slow_when(pct, move |draft| upgraded(draft) || (everyone && draft.round >= 9));
        });
        assert_eq!(gate(&analysis, "driver", "580"), Verdict::Go);
        assert_eq!(analysis.rollouts()[0].speedups.len(), usize::from(pct < 0.0));
    }
}

#[test]
fn staggered_waves_at_irregular_times_add_up_until_no_control_is_left() {
    expect(60, &[SLOWER], |lab| {
        lab.rounds = 24;
        (0..12).for_each(|wave| {
            lab.upgrade(lab.scattered(5 * wave..5 * wave + 5), 8 + wave, "driver", "580")
        });
        lab.effect(|draft| {
            draft.record.time += SignedDuration::from_secs(draft.rng.random_range(0..ROUND - 1800))
        });
        lab.slow_when(2.0, upgraded);
    });
}

#[test]
fn without_controls_a_step_is_only_suspected() {
    for (nodes, changed) in [(30, 30), (4, 2), (1, 1)] {
        expect(nodes, &[PERHAPS_SLOWER], |lab| {
            lab.roll_out(changed);
            lab.slow_when(10.0, upgraded);
        });
    }
}

#[test]
fn an_old_stack_beside_the_new_confirms_a_small_lab() {
    let analysis = expect(2, &["confirmed upgrade slower [cudnn 9.7 to 9.9] [a]"], |lab| {
        lab.stacks = vec!["train", "old"];
        lab.effect(|draft| {
            if draft.run.stack == "train" && draft.round >= 9 {
                draft.run.versions.insert("cudnn".into(), "9.9".into());
            }
        });
        lab.slow_when(10.0, |draft| draft.runs("cudnn", "9.9"));
    });
    assert_eq!(analysis.findings()[0].stacks, ["train"]);
}

#[test]
fn a_driver_that_slows_one_of_two_stacks_is_one_finding() {
    let analysis = expect(60, &[SLOWER], |lab| {
        lab.stacks = vec!["train", "serve"];
        lab.roll_out(10);
        lab.slow_when(6.0, |draft| upgraded(draft) && draft.run.stack == "serve");
    });
    assert_eq!(analysis.findings()[0].stacks, ["serve"]);
}

#[test]
fn new_machines_are_compared_with_the_old_pool() {
    for (replaced, pct, expected) in
        [(20, 10.0, &[SLOWER][..]), (60, 10.0, &[PERHAPS_SLOWER]), (20, 0.0, &[])]
    {
        expect(60 + replaced, expected, |lab| {
            lab.lives.extend(
                (0..replaced)
                    .map(|node| (node, 0..9))
                    .chain((60..60 + replaced).map(|node| (node, 9..16))),
            );
            lab.upgrade(60..60 + replaced, 0, "driver", "580");
            lab.effect(|draft| draft.record.rack = None);
            lab.slow_when(pct, upgraded);
        });
    }
}

#[test]
fn a_difference_in_a_fleet_that_was_mixed_from_the_start_is_shown_and_blames_nothing() {
    let analysis = expect(40, &["suspected unknown slower [] [a]"], |lab| {
        lab.upgrade(lab.scattered(0..15), 0, "driver", "580");
        lab.slow_when(10.0, upgraded);
    });
    assert_eq!((analysis.rollouts(), gate(&analysis, "driver", "580")), (&[][..], Verdict::Wait));
}

#[test]
fn only_the_model_that_suffers_is_listed() {
    let analysis = expect(100, &[SLOWER], |lab| {
        lab.roll_out(20);
        lab.effect(|draft| {
            draft
                .run
                .gpus
                .iter_mut()
                .filter(|_| draft.node >= 50)
                .for_each(|gpu| gpu.model = "A100".into())
        });
        lab.slow_when(9.0, |draft| upgraded(draft) && draft.node >= 50);
    });
    assert_eq!(analysis.findings()[0].gpu_models, ["A100"]);
}

#[test]
fn a_rollback_recovers_and_the_version_stays_barred() {
    for (pct, expected) in
        [(10.0, &["recovered upgrade slower [driver 570 to 580] [a]"][..]), (-10.0, &[])]
    {
        let analysis = expect(60, expected, |lab| {
            lab.rounds = 18;
            lab.roll_out(10);
            lab.upgrade(lab.scattered(0..10), 13, "driver", "570");
            lab.slow_when(pct, upgraded);
        });
        assert_eq!(gate(&analysis, "driver", "580") == Verdict::Stop, pct > 0.0);
        assert_eq!(gate(&analysis, "driver", "570"), Verdict::Go);
    }
}

#[test]
fn a_wave_of_whole_racks_votes_by_rack() {
    expect(100, &["confirmed rack slower [] [a]"], |lab| {
        lab.upgrade(0..30, 9, "driver", "580");
        lab.slow_when(8.0, |draft| draft.node < 10 && draft.round >= 9);
    });
    for (racks, expected) in [(1, PERHAPS_SLOWER), (4, SLOWER)] {
        expect(100, &[expected], |lab| {
            lab.upgrade(0..10 * racks, 9, "driver", "580");
            lab.slow_when(8.0, upgraded);
        });
    }
}

#[test]
fn throughput_of_whole_nodes_is_judged_like_time() {
    for (pct, expected) in [(6.0, &[SLOWER][..]), (-6.0, &[])] {
        expect(60, expected, |lab| {
            lab.gpus = 1;
            lab.roll_out(10);
            lab.slow_when(pct, upgraded);
            lab.effect(|draft| {
                draft.run.gpus.clear();
                for result in &mut draft.run.results {
                    (result.gpu, result.measure) =
                        (None, result.seconds().map(|seconds| Measure::Throughput(1.0 / seconds)));
                }
            });
        });
    }
}

#[test]
fn memory_has_a_wider_margin() {
    for (mib, expected) in
        [(620, &[][..]), (840, &["confirmed upgrade more-memory [driver 570 to 580] [a]"])]
    {
        expect(60, expected, |lab| {
            lab.roll_out(10);
            lab.effect(move |draft| {
                if upgraded(draft) {
                    draft.run.results[..4]
                        .iter_mut()
                        .for_each(|result| result.memory_bytes = Some(mib << 20));
                }
            });
        });
    }
}

#[test]
fn shared_and_busy_gpus_neither_accuse_the_upgrade_nor_vouch_for_it() {
    let edits: [fn(&mut Draft); 2] = [
        |draft| draft.run.gpus.iter_mut().for_each(|gpu| gpu.shared = true),
        |draft| {
            ["a", "b"]
                .iter()
                .for_each(|case| draft.end(case, &Outcome::Skipped("busy".into()), |_| true))
        },
    ];
    for edit in edits {
        let analysis = expect(30, &[], |lab| {
            lab.roll_out(8);
            lab.slow_when(10.0, upgraded);
            lab.effect(move |draft| {
                if upgraded(draft) {
                    edit(draft)
                }
            });
        });
        assert_eq!(gate(&analysis, "driver", "580"), Verdict::Wait);
    }
}

#[test]
fn one_run_from_six_months_earlier_changes_no_verdict() {
    for old in ["560", "570", "580"] {
        let analysis = expect(30, &[SLOWER], |lab| {
            lab.upgrade(0..30, 0, "driver", old);
            lab.upgrade(0..30, 1, "driver", "570");
            lab.roll_out(5);
            lab.slow_when(8.0, upgraded);
            lab.effect(|draft| {
                draft.record.time -=
                    SignedDuration::from_hours(if draft.round == 0 { 4400 } else { 0 })
            });
        });
        assert_eq!(gate(&analysis, "driver", "580"), Verdict::Stop);
    }
}

#[test]
fn gpus_that_take_turns_keep_one_level() {
    for (pct, expected) in [(0.0, &[][..]), (3.0, &[SLOWER])] {
        expect(60, expected, |lab| {
            lab.rounds = 32;
            lab.upgrade(lab.scattered(0..10), 20, "driver", "580");
            lab.slow_when(pct, upgraded);
            lab.effect(|draft| {
                draft.run.results.retain(|result| result.gpu == Some(draft.round as u16 % 4))
            });
        });
    }
}

#[test]
fn an_old_rollout_keeps_its_verdict() {
    for (harmful, expected) in [(true, &[SLOWER][..]), (false, &[])] {
        let mut lab = Lab::new(1, 30);
        (lab.gpus, lab.rounds) = (1, 400);
        lab.upgrade(lab.scattered(0..10), 50, "driver", "580");
        lab.slow_when(
            4.0,
            move |draft| if harmful { upgraded(draft) } else { (50..54).contains(&draft.round) },
        );
        assert_eq!(verdicts(&lab.analyse()), expected);
    }
}
