//! Repairs that close findings, and relapses that outlast an acknowledgement.

use std::ops::Range;

use gpuvitals_model::{Blame, CaseName, CaseResult, Origin, case::Burn, finding::Acknowledgement};

use super::*;

impl Lab {
    /// Node 0 fails case `a` on the GPUs that `on` picks, in these rounds.
    fn break_gpus(&mut self, class: Class, rounds: Range<usize>, on: fn(u16) -> bool) {
        self.effect(move |draft| {
            if draft.node == 0 && rounds.contains(&draft.round) {
                let advice = "Drain the node and replace the GPU.".into();
                let failure = Failure { blame: Blame::Gpu, advice, ..Failure::new(class, "") };
                draft.end("a", &failure.into(), on);
            }
        });
    }

    /// Node 0's run of the last stack in this round is a burn-in, with that outcome on GPU 2.
    fn burn_in(&mut self, round: usize, outcome: Outcome) {
        let stack = *self.stacks.last().unwrap();
        self.effect(move |draft| {
            if (draft.node, draft.round) == (0, round) && draft.run.stack == stack {
                let burn = |gpu, data| {
                    let case = CaseName::new(&format!("burn:type={data},seconds=75"));
                    let is_it = gpu == 2 && case.contains("bf16");
                    CaseResult::new(
                        Some(gpu),
                        case,
                        if is_it { outcome.clone() } else { Outcome::Pass },
                    )
                };
                let burns = (0..4).flat_map(|gpu| Burn::TYPES.map(|data| burn(gpu, data)));
                (draft.run.results, draft.run.partial) = (burns.collect(), true);
            }
        });
    }

    fn swap_gpus(&mut self, round: usize, on: fn(u16) -> bool) {
        self.effect(move |draft| {
            for (at, gpu) in (0..).zip(&mut draft.run.gpus) {
                if draft.node == 0 && draft.round >= round && on(at) {
                    gpu.uuid += "-new";
                }
            }
        });
    }
}

#[test]
fn a_wrong_result_is_closed_by_a_burn_in_and_a_pass_of_its_case_and_by_neither_alone() {
    let skipped = || Outcome::Skipped("busy".into());
    for (burn_in, rounds, status) in [
        (Some((12, Outcome::Pass)), 14, "recovered"),
        (Some((12, Outcome::Pass)), 13, "confirmed"),
        (None, 14, "suspected"),
        (Some((12, skipped())), 14, "suspected"),
        (Some((5, Outcome::Pass)), 14, "suspected"),
    ] {
        expect(5, &[&format!("{status} gpu wrong-result [] [a]")], |lab| {
            lab.rounds = rounds;
            lab.break_gpus(Class::WrongResult, 9..12, |gpu| gpu == 2);
            burn_in.iter().for_each(|(round, outcome)| lab.burn_in(*round, outcome.clone()));
        });
    }
}

#[test]
fn a_burn_in_on_one_stack_counts_for_all_and_one_that_fails_for_none() {
    let crash = Failure { blame: Blame::Gpu, ..Failure::new(Class::Crash, "") };
    let failed = "suspected gpu failure [] [burn:type=bf16,seconds=75]";
    for (outcome, expected) in [
        (Outcome::Pass, &["recovered gpu wrong-result [] [a]"][..]),
        (crash.into(), &[failed, "suspected gpu wrong-result [] [a]"]),
    ] {
        expect(5, expected, |lab| {
            lab.stacks = vec!["train", "serve"];
            lab.break_gpus(Class::WrongResult, 9..12, |gpu| gpu == 2);
            lab.burn_in(12, outcome.clone());
        });
    }
}

#[test]
fn the_finding_of_a_swapped_gpu_recovers_and_stays_on_record_for_a_week() {
    for gpus in [1, 4] {
        let arrange = |lab: &mut Lab| {
            lab.gpus = gpus;
            lab.break_gpus(Class::WrongResult, 9..12, |gpu| gpu == 0);
            lab.swap_gpus(12, |gpu| gpu == 0);
        };
        let analysis = expect(3, &["recovered gpu wrong-result [] [a]"], arrange);
        assert_eq!(analysis.findings()[0].gpus, ["GPU-0-0"]);
        expect(3, &[], |lab| {
            arrange(lab);
            lab.rounds = 42;
        });
    }
}

#[test]
fn new_gpus_close_a_fault_of_the_whole_node_only_by_passing_its_case() {
    for (rounds, status) in [(13, "suspected"), (14, "recovered")] {
        expect(5, &[&format!("{status} node failure [] [a]")], |lab| {
            lab.rounds = rounds;
            lab.break_gpus(Class::Crash, 9..12, |_| true);
            lab.swap_gpus(12, |_| true);
            lab.burn_in(12, Outcome::Pass);
        });
    }
}

#[test]
fn neither_an_upgrade_nor_part_of_a_burn_in_clears_a_gpu_s_wrong_results() {
    for (burns, status) in [(0, "suspected"), (1, "suspected"), (usize::MAX, "recovered")] {
        expect(5, &[&format!("{status} gpu wrong-result [] [a]")], |lab| {
            lab.break_gpus(Class::WrongResult, 9..12, |gpu| gpu == 2);
            lab.upgrade([0], 12, "driver", "580");
            lab.burn_in(13, Outcome::Pass);
            lab.effect(move |draft| {
                let is_kept = |it: &CaseResult| {
                    Burn::TYPES
                        .iter()
                        .take(burns)
                        .any(|data| it.case.contains(&format!("={data},")))
                };
                draft.run.results.retain(|it| !it.case.is_burn() || is_kept(it));
            });
        });
    }
}

#[test]
fn the_advice_on_a_broken_gpu_says_drain_once() {
    let analysis = expect(5, &["confirmed gpu wrong-result [] [a]"], |lab| {
        lab.break_gpus(Class::WrongResult, 9..16, |gpu| gpu == 2);
    });
    assert_eq!(
        analysis.findings()[0].advice,
        "Drain the node and replace the GPU. After a repair, a burn-in that passes closes this finding."
    );
}

/// Acknowledges the only finding after so many rounds, and says whether that holds at the end, when
/// the finding must be open.
#[track_caller]
fn holds(nodes: usize, given: usize, rounds: usize, arrange: impl Fn(&mut Lab)) -> bool {
    let play = |rounds, acknowledgements: Vec<_>| {
        let mut lab = Lab::new(0, nodes);
        lab.rounds = rounds;
        arrange(&mut lab);
        let mut collector = lab.collect();
        collector.acknowledgements = acknowledgements;
        let analysis = collector.analyse(lab.end());
        assert_eq!(analysis.findings().len(), 1, "{:?}", verdicts(&analysis));
        (analysis.findings()[0].clone(), lab.end())
    };
    let (finding, time) = play(given, vec![]);
    let acknowledgement = Acknowledgement::of(&finding, "known", time);
    assert!(play(given, vec![acknowledgement.clone()]).0.acknowledged.is_some());
    let (later, _) = play(rounds, vec![acknowledgement.clone()]);
    assert!(acknowledgement.covers(&later) && later.id == finding.id, "{later:?}");
    assert_eq!(later.needs_attention(), later.acknowledged.is_none(), "{later:?}");
    later.acknowledged.is_some()
}

#[test]
fn a_failure_that_recovered_and_came_back_is_no_longer_acknowledged() {
    let crashes = |spans: &'static [(usize, usize)]| {
        move |lab: &mut Lab| {
            spans.iter().for_each(|it| lab.break_gpus(Class::Crash, it.0..it.1, |gpu| gpu == 2))
        }
    };
    assert!(!holds(3, 11, 16, crashes(&[(9, 12), (14, 16)])));
    assert!(holds(3, 15, 18, crashes(&[(9, 12), (14, 18)])));
    // It has come and gone so often that its passes no longer clear it.
    assert!(holds(3, 16, 20, crashes(&[(9, 12), (14, 16), (17, 18), (19, 20)])));
    assert!(holds(3, 11, 16, |lab| {
        crashes(&[(9, 16)])(lab);
        lab.upgrade(0..3, 13, "driver", "580");
    }));
    assert!(!holds(3, 11, 16, |lab| {
        [9..12, 14..16].into_iter().for_each(|it| lab.break_gpus(Class::Crash, it, |_| true));
        lab.swap_gpus(12, |gpu| gpu == 0);
    }));
}

#[test]
fn wrong_results_stay_acknowledged_only_until_they_come_back_after_a_pass() {
    let wrong = |again: usize| {
        move |lab: &mut Lab| {
            for rounds in [9..12, again..again + 1] {
                lab.break_gpus(Class::WrongResult, rounds, |gpu| gpu == 2);
            }
        }
    };
    assert!(holds(3, 11, 13, wrong(12)));
    assert!(!holds(3, 11, 16, wrong(15)));
    assert!(!holds(3, 11, 46, wrong(45)));
    assert!(!holds(3, 11, 16, |lab| {
        wrong(15)(lab);
        lab.burn_in(12, Outcome::Pass);
    }));
}

#[test]
fn a_slow_node_stays_acknowledged_over_an_upgrade_but_not_over_a_recovery() {
    for (well, upgrade, expected) in
        [(0..0, 16, true), (14..18, 99, false), (14..18, 18, false), (14..18, 23, false)]
    {
        let held = holds(12, 13, 27, |lab| {
            let well = well.clone();
            lab.upgrade(0..12, upgrade, "driver", "580");
            lab.slow_when(20.0, move |it| {
                it.node == 0 && it.round >= 9 && !well.contains(&it.round)
            });
        });
        assert_eq!(held, expected, "well in {well:?}, upgraded in {upgrade}");
    }
}

#[test]
fn xids_stay_acknowledged_until_a_week_goes_by_without_them() {
    for (quiet, expected) in [(0..0, true), (16..70, false)] {
        let held = holds(4, 14, 76, |lab| {
            let quiet = quiet.clone();
            (lab.gpus, lab.origin) = (1, Origin::Agent);
            lab.log_xids(119, move |it| {
                f64::from(it.node == 0 && it.round >= 9 && !quiet.contains(&it.round))
            });
        });
        assert_eq!(held, expected);
    }
}

#[test]
fn a_second_try_that_breaks_nodes_stops_the_rollout_again_and_an_accepted_cost_never_does() {
    for (breaks, goes_back, expected) in
        [(true, true, false), (true, false, true), (false, true, true), (false, false, true)]
    {
        let held = holds(60, 15, 21, |lab| {
            lab.gpus = 1;
            lab.roll_out(10);
            lab.upgrade(lab.scattered(0..if goes_back { 10 } else { 0 }), 13, "driver", "570");
            lab.upgrade(lab.scattered(10..25), 17, "driver", "580");
            if breaks {
                lab.fail_when(Class::Crash, upgraded)
            } else {
                lab.slow_when(8.0, upgraded)
            }
        });
        assert_eq!(held, expected, "breaks: {breaks}, goes back: {goes_back}");
    }
}
