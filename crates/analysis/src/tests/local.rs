//! Trouble that strikes during a harmless rollout.

use gpuvitals_model::CaseName;

use super::*;

#[test]
fn a_slow_gpu_is_named_until_it_is_swapped() {
    for gpus in [2, 4] {
        let arrange = |lab: &mut Lab| {
            lab.gpus = gpus;
            lab.roll_out(12);
            lab.effect(|draft| {
                let sick = draft.node == 0 && draft.round >= 9;
                draft.slow(25.0, |case, gpu| sick && case == "a" && gpu == 1);
            });
        };
        assert_eq!(
            expect(40, &["confirmed gpu slower [] [a]"], arrange).findings()[0].gpus,
            ["GPU-0-1"]
        );
        expect(40, &[], |lab| {
            arrange(lab);
            lab.effect(|draft| {
                if draft.node == 0 && draft.round >= 14 {
                    draft.run.gpus[1].uuid = "new".into()
                }
            });
        });
    }
}

#[test]
fn two_fast_runs_at_the_start_accuse_no_gpu() {
    expect(20, &[], |lab| {
        lab.effect(|draft| {
            let freak = draft.node == 0 && [0, 2].contains(&draft.round);
            draft.slow(-6.0, |case, gpu| freak && case == "a" && gpu == 1);
        });
    });
}

#[test]
fn a_noisy_case_accuses_no_gpu() {
    expect(200, &[], |lab| lab.cases.iter_mut().for_each(|(_, noise)| *noise = 0.02));
}

#[test]
fn a_slow_node_is_named_whether_or_not_it_was_upgraded() {
    for node in [0, 39] {
        let analysis = expect(40, &["confirmed node slower [] [a]"], |lab| {
            lab.roll_out(12);
            lab.slow_when(10.0, move |draft| draft.node == node && draft.round >= 9);
        });
        assert_eq!(analysis.findings()[0].nodes, [format!("n{node:03}")]);
        assert_eq!(gate(&analysis, "driver", "580"), Verdict::Go);
    }
}

#[test]
fn a_hot_rack_is_named_with_its_temperatures_even_around_the_only_canary() {
    for changed in [1, 12] {
        let analysis = expect(60, &["confirmed rack slower [] [a]"], |lab| {
            lab.roll_out(changed);
            let hot = |draft: &Draft| draft.node < 10 && draft.round >= 9;
            lab.slow_when(8.0, hot);
            lab.effect(move |draft| {
                if hot(draft) {
                    draft.run.gpus.iter_mut().for_each(|gpu| gpu.temperature_c = Some(77.0))
                }
            });
        });
        let notes = &analysis.findings()[0].evidence.as_ref().unwrap().notes;
        assert!(
            notes.iter().any(|note| note.contains("55 °C at first, and at 77 °C now")),
            "{notes:?}"
        );
    }
}

#[test]
fn a_gpu_that_was_once_wrong_stays_suspected_and_one_that_crashed_recovers() {
    for (class, expected) in [
        (Class::WrongResult, "suspected gpu wrong-result [] [a]"),
        (Class::Crash, "recovered gpu failure [] [a]"),
    ] {
        expect(10, &[expected], |lab| {
            lab.roll_out(1);
            lab.effect(move |draft| {
                if (draft.node, draft.round) == (0, 9) {
                    draft.end("a", &Failure::new(class, "").into(), |gpu| gpu == 2)
                }
            });
        });
    }
}

#[test]
fn a_node_that_never_passed_what_its_peers_pass_is_at_fault() {
    expect(10, &["confirmed node failure [] [a]"], |lab| {
        lab.fail_when(Class::Crash, |draft| draft.node == 3)
    });
}

#[test]
fn a_hot_rack_is_named_when_the_whole_wave_stands_in_it() {
    for changed in [5, 7] {
        let analysis = expect(100, &["confirmed rack slower [] [a]"], |lab| {
            lab.upgrade(0..changed, 9, "driver", "580");
            lab.slow_when(8.0, |draft| draft.node < 10 && draft.round >= 9);
        });
        assert_eq!(analysis.findings()[0].nodes.len(), 10);
    }
}

#[test]
fn a_gpu_that_began_slowly_does_not_accuse_its_sibling() {
    expect(10, &[], |lab| {
        lab.gpus = 2;
        lab.effect(|draft| {
            let cold = draft.node == 0 && draft.round < 2;
            draft.slow(20.0, |_, gpu| cold && gpu == 0);
        });
    });
}

#[test]
fn upgraded_nodes_that_slow_down_together_much_later_are_reported_once() {
    for at_once in [0.0, 5.0] {
        expect(60, &[SLOWER], |lab| {
            lab.rounds = 24;
            lab.roll_out(8);
            lab.slow_when(at_once, upgraded);
            lab.slow_when(12.0, |draft| upgraded(draft) && draft.round >= 17);
        });
    }
}

#[test]
fn a_gpu_or_a_node_that_is_far_slower_than_its_peers_is_named_whatever_its_past() {
    let twice_as_slow = |lab: &mut Lab, from, on: fn(u16) -> bool| {
        lab.effect(move |draft| {
            let is_sick = draft.node == 0 && draft.round >= from;
            for (_, gpu) in (0..).zip(&mut draft.run.gpus).filter(|(at, _)| is_sick && on(*at)) {
                gpu.uuid += "-new";
            }
            draft.slow(100.0, |_, gpu| is_sick && on(gpu));
        });
    };
    for from in [0, 12] {
        for nodes in [1, 20] {
            expect(nodes, &["confirmed gpu slower [] [a, b]"], |lab| {
                twice_as_slow(lab, from, |gpu| gpu == 1)
            });
        }
        expect(20, &["confirmed node slower [] [a, b]"], |lab| twice_as_slow(lab, from, |_| true));
    }
}

#[test]
fn one_run_is_enough_when_every_case_agrees() {
    expect(1, &["suspected gpu slower [] [a, b, c]"], |lab| {
        lab.rounds = 1;
        lab.cases.push((CaseName::new("c"), 0.003));
        lab.effect(|draft| draft.slow(100.0, |_, gpu| gpu == 1));
    });
}

#[test]
fn slower_hosts_and_another_kind_of_machine_are_no_outliers() {
    expect(20, &[], |lab| lab.slow_when(30.0, |draft| draft.node % 3 == 0));
    expect(20, &[], |lab| {
        lab.cases[1].0 = CaseName::new("startup:of=context");
        lab.effect(|draft| {
            let is_slow = draft.node == 0;
            draft.slow(100.0, |case, _| is_slow && case != "a");
        });
    });
}

#[test]
fn a_gpu_that_crashes_in_one_case_after_another_has_not_recovered() {
    for (every, standing) in [(3, "suspected"), (7, "recovered")] {
        expect(10, &[&format!("{standing} gpu failure [] [a, b]")], |lab| {
            lab.effect(move |draft| {
                let is_struck = draft.node == 3 && draft.round % every == 2;
                let case = ["a", "b"][draft.round / every % 2];
                draft.end(case, &Failure::new(Class::Crash, "it broke").into(), |gpu| {
                    is_struck && gpu == 0
                });
            });
        });
    }
}
