//! Situations of real fleets. Each is played with the harm and without, so neither silence nor false
//! alarms can pass.

use gpuvitals_model::{
    CaseName,
    finding::{Cause, Kind},
};
use rand_distr::StandardNormal;

use super::*;

const ROUNDS_A_DAY: usize = 4;

/// What must be true with the harm, and without.
#[derive(Clone, Copy)]
enum Expect {
    /// Stop, and otherwise go.
    Stops,
    /// Anything but go, and otherwise go.
    Holds,
    /// Stop, and otherwise anything else.
    StopsOnlyIfHarmful,
    Blames(&'static str),
    Finds(Kind),
    /// A finding is laid on node 0 or one of its GPUs.
    Sick,
}
use Expect::*;

#[track_caller]
fn play(nodes: usize, rounds: usize, expected: &[Expect], arrange: impl Fn(&mut Lab, bool)) {
    play_for(("driver", "580"), nodes, rounds, expected, arrange);
}

#[track_caller]
fn play_for(
    asked: (&str, &str),
    nodes: usize,
    rounds: usize,
    expected: &[Expect],
    arrange: impl Fn(&mut Lab, bool),
) {
    for (seed, harmful) in [(0, true), (0, false), (1, true), (1, false)] {
        let mut lab = Lab::new(seed, nodes);
        (lab.rounds, lab.busy) = (rounds, 0.05);
        arrange(&mut lab, harmful);
        let analysis = lab.analyse();
        let (gate, findings) =
            (analysis.gate(&GateQuery::new(asked.0, asked.1)), analysis.findings());
        for expected in expected {
            let is_right = match *expected {
                Stops => gate.verdict == if harmful { Verdict::Stop } else { Verdict::Go },
                Holds => (gate.verdict == Verdict::Go) != harmful,
                StopsOnlyIfHarmful => (gate.verdict == Verdict::Stop) == harmful,
                Blames(name) => {
                    findings.iter().flat_map(|it| &it.changes).any(|it| it.component == name)
                        == harmful
                }
                Finds(kind) => findings.iter().any(|it| it.kind == kind) == harmful,
                Sick => {
                    findings.iter().any(|it| {
                        matches!(it.cause, Cause::Gpu | Cause::Node) && it.nodes == ["n000"]
                    }) == harmful
                }
            };
            assert!(
                is_right,
                "seed {seed}, harmful: {harmful}: {:#?} {gate:#?}",
                verdicts(&analysis)
            );
        }
    }
}

impl Lab {
    fn slow_if(&mut self, harmful: bool, pct: f64, when: impl Fn(&Draft) -> bool + 'static) {
        self.slow_when(pct, move |draft| harmful && when(draft));
    }

    /// Edits the runs that `when` picks.
    fn edit(
        &mut self,
        when: impl Fn(&mut Draft) -> bool + 'static,
        edit: impl Fn(&mut Draft) + 'static,
    ) {
        self.effect(move |draft| {
            if when(draft) {
                edit(draft);
            }
        });
    }

    /// Adds noise to these cases that is alike on all GPUs of a node.
    fn jitter(&mut self, spread: f64, cases: &'static [&'static str]) {
        self.effect(move |draft| {
            for &noisy in cases {
                let pct = 100.0 * (spread * draft.rng.sample::<f64, _>(StandardNormal)).exp_m1();
                draft.slow(pct, |case, _| case == noisy);
            }
        });
    }

    /// Two waves a day and a half apart. Gives the rounds since a node's upgrade.
    fn two_waves(&mut self, each: usize) -> impl Fn(&Draft) -> usize + 'static {
        let first = self.scattered(0..each);
        self.upgrade(first.clone(), 8, "driver", "580");
        self.upgrade(self.scattered(each..2 * each), 14, "driver", "580");
        move |draft| draft.round.saturating_sub(if first.contains(&draft.node) { 8 } else { 14 })
    }

    /// These nodes come with the new driver in round 9.
    fn add_newcomers(&mut self, nodes: impl Iterator<Item = usize> + Clone) {
        self.lives.extend(nodes.clone().map(|node| (node, 9..self.rounds)));
        self.upgrade(nodes, 0, "driver", "580");
    }
}

impl Draft {
    fn scale_memory(&mut self, factor: f64) {
        self.run.results[..4]
            .iter_mut()
            .for_each(|it| it.memory_bytes = Some((6e8 * factor) as u64));
    }
}

#[test]
fn a_minority_of_nodes_is_slower() {
    for (nodes, upgrades, hit, expected) in
        [(100, 40, 10, Stops), (100, 5, 2, Holds), (30, 30, 12, Holds)]
    {
        play(nodes, 20, &[expected], |lab, harmful| {
            lab.roll_out(upgrades);
            let hit = lab.scattered(0..hit);
            lab.slow_if(harmful, 20.0, move |draft| upgraded(draft) && hit.contains(&draft.node));
        });
    }
}

#[test]
fn one_gpu_in_eight_is_slower() {
    play(40, 20, &[Stops], |lab, harmful| {
        lab.gpus = 8;
        lab.roll_out(12);
        lab.edit(move |it| harmful && upgraded(it), |draft| draft.slow(20.0, |_, gpu| gpu == 0));
    });
}

#[test]
fn two_of_three_canaries_hang_once() {
    play(60, 12, &[Holds], |lab, harmful| {
        lab.busy = 0.0;
        lab.roll_out(3);
        lab.fail_when(Class::Hang, move |it| {
            harmful && [(0, 9), (10, 10)].contains(&(it.node, it.round))
        });
    });
}

#[test]
fn canaries_are_wrong_three_weeks_after_an_outage() {
    play(20, 24 * ROUNDS_A_DAY, &[Stops], |lab, harmful| {
        lab.gpus = 2;
        lab.upgrade(lab.scattered(0..10), lab.rounds - 6, "driver", "580");
        lab.fail_when(Class::LibraryMissing, |draft| (4..6).contains(&draft.round));
        lab.fail_when(Class::WrongResult, move |draft| harmful && upgraded(draft));
    });
}

#[test]
fn a_flaky_case_always_hangs_on_the_canaries() {
    play(60, 20, &[Stops], |lab, harmful| {
        lab.roll_out(3);
        let hang = Failure::new(Class::Hang, "").into();
        lab.edit(
            move |it| harmful && upgraded(it) || it.rng.random_bool(0.1),
            move |it| it.end("b", &hang, |_| true),
        );
    });
}

#[test]
fn repaired_canaries_hide_a_slowdown() {
    play(60, 28, &[Holds], |lab, harmful| {
        let canaries = lab.scattered(0..4);
        lab.upgrade(canaries.clone(), 18, "driver", "580");
        lab.slow_when(15.0, move |draft| {
            canaries.contains(&draft.node) && (8..18).contains(&draft.round)
        });
        lab.slow_if(harmful, 8.0, upgraded);
    });
}

#[test]
fn canaries_fell_sick_just_before_their_upgrade() {
    play(60, 22, &[StopsOnlyIfHarmful], |lab, harmful| {
        let canaries = lab.scattered(0..4);
        lab.upgrade(canaries.clone(), 13, "driver", "580");
        lab.slow_when(10.0, move |draft| canaries.contains(&draft.node) && draft.round >= 10);
        lab.slow_if(harmful, 10.0, upgraded);
    });
}

#[test]
fn a_fix_keeps_the_slowdown_or_the_failure() {
    for breaks in [false, true] {
        play_for(("driver", "590"), 60, 28, &[Stops], |lab, harmful| {
            lab.roll_out(20);
            lab.upgrade(lab.scattered(0..21), 18, "driver", "590");
            let is_bad =
                move |draft: &Draft| upgraded(draft) || (harmful && draft.runs("driver", "590"));
            if breaks { lab.fail_when(Class::Crash, is_bad) } else { lab.slow_when(10.0, is_bad) }
        });
    }
}

#[test]
fn a_noisy_case_takes_three_times_as_long() {
    for (nodes, upgrades) in [(10, 3), (8, 8)] {
        play(nodes, 20, &[StopsOnlyIfHarmful], |lab, harmful| {
            lab.roll_out(upgrades);
            lab.jitter(0.25, &["a"]);
            lab.slow_if(harmful, 200.0, upgraded);
        });
    }
}

#[test]
fn a_fifth_of_the_runs_stall_or_take_twice_the_memory() {
    let edits: [fn(&mut Draft); 2] =
        [|draft| draft.slow(50.0, |case, _| case == "a"), |draft| draft.scale_memory(2.1)];
    for edit in edits {
        play(60, 30, &[Holds], |lab, harmful| {
            lab.roll_out(20);
            lab.edit(move |draft| harmful && upgraded(draft) && draft.rng.random_bool(0.2), edit);
        });
    }
}

#[test]
fn a_case_becomes_skipped() {
    play(60, 20, &[Holds, Finds(Kind::Failure)], |lab, harmful| {
        lab.roll_out(20);
        lab.edit(
            move |it| harmful && upgraded(it),
            |it| it.end("a", &Outcome::Skipped("no room".into()), |_| true),
        );
    });
}

#[test]
fn three_canaries_keep_falling_off_the_bus() {
    play(20, 30, &[Stops], |lab, harmful| {
        lab.roll_out(3);
        lab.log_xids(79, move |draft| if harmful && upgraded(draft) { 0.5 } else { 0.0 });
    });
}

#[test]
fn a_case_loses_its_determinism() {
    play(60, 20, &[Finds(Kind::NumericsChanged)], |lab, harmful| {
        lab.roll_out(20);
        lab.effect(move |draft| {
            let is_loose = harmful && upgraded(draft);
            draft
                .run
                .results
                .iter_mut()
                .for_each(|it| it.digest = Some(if is_loose { draft.rng.random() } else { 1 }));
        });
    });
}

#[test]
fn a_slowdown_begins_two_days_after_each_upgrade() {
    for nodes in [60, 20] {
        play(nodes, 32, &[Stops], |lab, harmful| {
            let since = lab.two_waves(10);
            lab.slow_if(harmful, 15.0, move |draft| {
                upgraded(draft) && since(draft) >= 2 * ROUNDS_A_DAY
            });
        });
    }
}

#[test]
fn three_canaries_slow_down_a_day_later() {
    play(60, 24, &[Holds], |lab, harmful| {
        lab.roll_out(3);
        lab.slow_if(harmful, 15.0, |draft| upgraded(draft) && draft.round >= 9 + ROUNDS_A_DAY);
    });
}

#[test]
fn memory_leaks_for_days() {
    play(60, 32, &[Stops, Finds(Kind::MoreMemory)], |lab, harmful| {
        let since = lab.two_waves(10);
        lab.effect(move |it| {
            it.scale_memory(if harmful && upgraded(it) {
                1.0 + 0.03 * since(it) as f64
            } else {
                1.0
            })
        });
    });
}

#[test]
fn nodes_are_slow_just_after_a_reboot_or_on_a_warm_day() {
    for (nodes, upgrades, rounds) in [(60, 10, 9..12), (30, 30, 9..13)] {
        play(nodes, 30, &[Stops], |lab, harmful| {
            lab.roll_out(upgrades);
            let rounds = rounds.clone();
            lab.slow_when(6.0, move |draft| {
                upgraded(draft) && (harmful || rounds.contains(&draft.round))
            });
        });
    }
}

#[test]
fn a_buggy_job_runs_on_the_canaries() {
    play(60, 30, &[Stops], |lab, harmful| {
        lab.roll_out(16);
        lab.log_xids(13, move |draft| f64::from(upgraded(draft) && (harmful || draft.round == 9)));
    });
}

#[test]
fn a_small_cost_in_one_of_sixty_cases_was_rolled_back_days_ago() {
    play(30, 30 * ROUNDS_A_DAY, &[StopsOnlyIfHarmful], |lab, harmful| {
        (lab.gpus, lab.busy) = (1, 0.0);
        lab.upgrade(lab.scattered(0..10), 101, "driver", "580");
        lab.upgrade(lab.scattered(0..10), 104, "driver", "570");
        lab.slow_if(harmful, 1.5, upgraded);
        lab.effect(|draft| {
            draft.run.results[1].case = CaseName::verbatim(&(draft.round % 60).to_string())
        });
    });
}

#[test]
fn a_slowdown_comes_through_a_version_that_ran_once() {
    play_for(("driver", "590"), 20, 20, &[Stops, Blames("driver")], |lab, harmful| {
        lab.roll_out(20);
        lab.upgrade(0..20, 10, "driver", "590");
        lab.slow_if(harmful, 10.0, |draft| !draft.runs("driver", "570"));
    });
}

#[test]
fn a_slow_driver_follows_a_harmless_cudnn_everywhere() {
    play(20, 20, &[Stops, Blames("driver")], |lab, harmful| {
        lab.roll_out(20);
        lab.upgrade(0..20, 7, "cudnn", "9.9");
        lab.slow_if(harmful, 10.0, upgraded);
    });
}

#[test]
fn taking_back_the_driver_clears_the_kernel_that_came_with_it() {
    let arrange = |lab: &mut Lab, harmful| {
        lab.roll_out(15);
        lab.upgrade(lab.scattered(0..15), 9, "kernel", "6.9");
        lab.upgrade(lab.scattered(0..15), 14, "driver", "570");
        lab.slow_if(harmful, 8.0, upgraded);
    };
    play(60, 24, &[Blames("driver")], arrange);
    let analysis = expect(60, &["recovered upgrade slower [driver 570 to 580] [a]"], |lab| {
        lab.rounds = 24;
        arrange(lab, true);
    });
    assert_eq!(gate(&analysis, "kernel", "6.9"), Verdict::Go);
}

#[test]
fn a_second_change_adds_to_the_cost_of_the_first() {
    play(60, 20, &[Blames("cudnn")], |lab, harmful| {
        lab.roll_out(20);
        lab.upgrade(lab.scattered(0..10), 9, "cudnn", "9.9");
        lab.slow_when(5.0, upgraded);
        lab.slow_if(harmful, 20.0, |draft| draft.runs("cudnn", "9.9"));
    });
}

#[test]
fn small_costs_add_up() {
    const VERSIONS: [&str; 12] = ["a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"];
    for (pct, steps, stagger) in [(0.45, 12, 4), (1.0, 8, 0)] {
        play(16, 10 + 8 * steps, &[Blames("driver")], |lab, harmful| {
            (lab.gpus, lab.cases) = (2, lab.cases[..1].into());
            for (step, version) in (1..=steps).zip(VERSIONS) {
                lab.upgrade(lab.scattered(0..5), 8 * step, "driver", version);
                lab.upgrade(lab.scattered(5..16), 8 * step + stagger, "driver", version);
                lab.slow_if(harmful, pct, move |draft| {
                    VERSIONS[step - 1..].iter().any(|it| draft.runs("driver", it))
                });
            }
        });
    }
}

#[test]
fn nodes_come_back_under_their_names_with_other_gpus() {
    play(60, 20, &[Stops], |lab, harmful| {
        lab.roll_out(20);
        lab.edit(
            |it| upgraded(it),
            |draft| {
                draft.run.gpus.iter_mut().for_each(|gpu| gpu.uuid += "-new");
                draft.slow((draft.node % 7) as f64 / 2.0 - 1.5, |_, _| true);
            },
        );
        lab.slow_if(harmful, 15.0, upgraded);
    });
}

#[test]
fn single_gpu_machines_are_replaced() {
    play(120, 20, &[Stops], |lab, harmful| {
        lab.gpus = 1;
        lab.lives.extend((0..120).step_by(3).map(|node| (node, 0..9)));
        lab.add_newcomers((1..120).step_by(3));
        lab.slow_if(harmful, 10.0, upgraded);
    });
}

#[test]
fn machines_live_for_one_run() {
    play(200, 20, &[Stops], |lab, harmful| {
        lab.busy = 0.0;
        lab.lives.extend((0..200).map(|node| (node, node % 20..node % 20 + 1)));
        lab.upgrade(
            (0..200).filter(|node| node % 20 >= 10 && node / 20 % 2 == 0),
            0,
            "driver",
            "580",
        );
        lab.slow_if(harmful, 10.0, upgraded);
    });
}

#[test]
fn half_the_fleet_has_been_wrong_from_the_first_day() {
    play_for(("cudnn", "9.9"), 60, 20, &[StopsOnlyIfHarmful], |lab, harmful| {
        lab.upgrade(lab.scattered(0..30), 0, "cudnn", "9.9");
        lab.fail_when(Class::WrongResult, move |draft| harmful && draft.runs("cudnn", "9.9"));
    });
}

#[test]
fn a_lab_has_only_two_runs_before_its_upgrade() {
    play(8, 12, &[Stops], |lab, harmful| {
        lab.busy = 0.0;
        lab.upgrade(0..8, 2, "driver", "580");
        lab.slow_if(harmful, 30.0, upgraded);
    });
}

#[test]
fn every_benchmark_is_noisy() {
    play(100, 20, &[Stops], |lab, harmful| {
        lab.gpus = 1;
        lab.roll_out(50);
        lab.jitter(0.03, &["a", "b"]);
        lab.slow_if(harmful, 10.0, upgraded);
    });
}

#[test]
fn a_workstation_is_slower_in_a_case_with_some_noise() {
    play(1, 30, &[Stops], |lab, harmful| {
        (lab.gpus, lab.cases[0].1) = (1, 0.015);
        lab.roll_out(1);
        lab.slow_if(harmful, 8.0, upgraded);
    });
}

#[test]
fn a_gpu_is_slow_always_or_in_two_runs_of_three() {
    let slow_runs: [fn(usize) -> bool; 2] = [|_| true, |round| round >= 9 && round % 3 > 0];
    for (is_slow, gpus) in slow_runs.into_iter().flat_map(|it| [(it, 4), (it, 1)]) {
        play(60, 30, &[Sick], |lab, harmful| {
            lab.gpus = gpus;
            lab.edit(
                move |it| harmful && it.node == 0 && is_slow(it.round),
                |it| it.slow(25.0, |_, gpu| gpu == 0),
            );
        });
    }
}

#[test]
fn a_gpu_falls_off_the_bus_every_day() {
    play(30, 10 * ROUNDS_A_DAY, &[Sick], |lab, harmful| {
        lab.gpus = 1;
        lab.log_xids(79, move |draft| {
            f64::from(harmful && draft.node == 0 && draft.round % ROUNDS_A_DAY == 1)
        });
    });
}

#[test]
fn a_gpu_disappears_and_takes_its_firmware_with_it() {
    play(60, 20, &[Sick, Finds(Kind::Failure)], |lab, harmful| {
        lab.upgrade(0..60, 0, "vbios", "74");
        lab.upgrade([0], 0, "vbios", "74+99");
        lab.edit(
            move |it| harmful && it.node == 0 && it.round >= 17,
            |draft| {
                draft.lose_last_gpu();
                draft.run.versions.insert("vbios".into(), "74".into());
            },
        );
    });
}

#[test]
fn single_gpus_that_are_slow_now_and_then() {
    play(40, 21, &[Stops], |lab, harmful| {
        lab.roll_out(10);
        lab.effect(move |draft| {
            let slow = draft.rng.random_range(0..8);
            let is_harmed = harmful && upgraded(draft);
            draft.slow(50.0, |_, gpu| is_harmed && gpu == slow);
        });
    });
}

#[test]
fn new_machines_that_keep_logging_an_xid() {
    play(40, 24, &[StopsOnlyIfHarmful], |lab, harmful| {
        lab.lives.extend(lab.scattered(0..10).into_iter().map(|node| (node, 12..24)));
        lab.roll_out(10);
        lab.log_xids(79, move |draft| if harmful && upgraded(draft) { 0.3 } else { 0.002 });
    });
}

#[test]
fn a_case_that_is_added_as_the_rollout_begins() {
    for is_wrong in [true, false] {
        play(40, 16, &[Stops], |lab, harmful| {
            lab.roll_out(10);
            lab.fail_when(Class::WrongResult, move |it| harmful && is_wrong && upgraded(it));
            lab.slow_when(50.0, move |it| harmful && upgraded(it));
            lab.effect(|it| it.run.results.retain(|result| it.round >= 9 || &*result.case != "a"));
        });
    }
}

#[test]
fn nodes_that_the_driver_broke_report_no_version() {
    play(40, 16, &[Holds], |lab, harmful| {
        let broken = lab.scattered(5..10);
        lab.roll_out(10);
        lab.fail_when(Class::DriverMismatch, move |it| {
            harmful && upgraded(it) && broken.contains(&it.node)
        });
        lab.effect(|draft| {
            if draft.run.results.iter().any(|result| result.outcome.failure().is_some()) {
                draft.run.versions.remove("driver");
            }
        });
    });
}

#[test]
fn one_pass_does_not_clear_a_node_that_keeps_failing() {
    let standing = |fails: fn(usize) -> bool| {
        let mut lab = Lab::new(0, 10);
        lab.fail_when(Class::Hang, move |it| {
            it.node == 0 && (6..15).contains(&it.round) && fails(it.round)
        });
        verdicts(&lab.analyse())
    };
    assert_eq!(standing(|round| round % 3 != 0), ["suspected node failure [] [a]"]);
    assert_eq!(standing(|_| true), ["recovered node failure [] [a]"]);
}

#[test]
fn a_named_node_must_have_passed_on_all_its_gpus() {
    let mut lab = Lab::new(0, 20);
    lab.roll_out(6);
    lab.effect(|draft| {
        if draft.node == 0 && upgraded(draft) {
            for case in ["a", "b"] {
                draft.end(case, &Outcome::Skipped("busy".into()), |gpu| gpu > 0);
            }
        }
    });
    let analysis = lab.analyse();
    let ask = |nodes: &[&str]| {
        let nodes = nodes.iter().map(ToString::to_string).collect();
        analysis.gate(&GateQuery { nodes, ..GateQuery::new("driver", "580") })
    };
    assert_eq!([&["n000"], &["n001"]].map(|it| ask(it).verdict), [Verdict::Wait, Verdict::Go]);
    assert!(ask(&[]).not_covered.iter().any(|gap| gap.ends_with("tested on it: n000.")));
}

#[test]
fn a_time_on_the_host_is_compared_only_among_like_processors() {
    play(40, 24, &[Stops], |lab, harmful| {
        let new = lab.scattered(0..10);
        lab.lives.extend(new.iter().map(|&node| (node, 12..24)));
        lab.cases.push((CaseName::new("driver:of=launch"), 0.05));
        lab.roll_out(10);
        lab.effect(move |draft| {
            let is_new = upgraded(draft);
            let cpu = if is_new && !harmful { "slower" } else { "usual" };
            draft.run.versions.insert("cpu".into(), cpu.into());
            draft.slow(60.0, |case, _| is_new && case == "driver:of=launch");
        });
    });
}
