//! Rollouts whose evidence is cut short: by a rollback, another upgrade, or runs that stop.

use super::*;

fn verdict(arrange: impl Fn(&mut Lab)) -> Verdict {
    let [first, others @ ..] = [0, 1, 2].map(|seed| {
        let mut lab = Lab::new(seed, 40);
        lab.rounds = 30;
        arrange(&mut lab);
        gate(&lab.analyse(), "driver", "580")
    });
    assert_eq!(others, [first; 2]);
    first
}

fn skip_when(lab: &mut Lab, when: impl Fn(&Draft) -> bool + 'static) {
    lab.effect(move |draft| {
        if when(draft) {
            ["a", "b"]
                .iter()
                .for_each(|case| draft.end(case, &Outcome::Skipped("busy".into()), |_| true));
        }
    });
}

#[test]
fn a_wave_that_is_far_slower_in_its_only_run_needs_another() {
    for (round, expected) in [(29, Verdict::Wait), (26, Verdict::Go)] {
        let first_run_is_slow = |lab: &mut Lab| {
            lab.roll_out(10);
            let wave = lab.scattered(10..16);
            lab.upgrade(wave.clone(), round, "driver", "580");
            lab.slow_when(40.0, move |draft| draft.round == round && wave.contains(&draft.node));
        };
        assert_eq!(verdict(first_run_is_slow), expected);
    }
}

#[test]
fn rolling_the_slow_canaries_back_at_once_does_not_clear_the_version() {
    for (pct, expected) in [(40.0, Verdict::Wait), (0.0, Verdict::Go)] {
        let rolled_back = |lab: &mut Lab| {
            lab.roll_out(12);
            let victims = lab.scattered(0..5);
            lab.upgrade(victims.clone(), 10, "driver", "570");
            lab.slow_when(pct, move |draft| upgraded(draft) && victims.contains(&draft.node));
        };
        assert_eq!(verdict(rolled_back), expected);
    }
}

#[test]
fn a_kernel_patch_does_not_hide_the_driver_s_later_harm() {
    let patched = |lab: &mut Lab| {
        lab.roll_out(8);
        lab.upgrade(0..40, 13, "kernel", "6.9");
    };
    let is_late = |draft: &Draft| upgraded(draft) && draft.round >= 18;
    let crashing = |lab: &mut Lab| {
        patched(lab);
        lab.fail_when(Class::Crash, is_late);
    };
    let slowing = |lab: &mut Lab| {
        patched(lab);
        lab.slow_when(12.0, is_late);
    };
    assert_eq!(verdict(patched), Verdict::Go);
    assert_eq!([verdict(crashing), verdict(slowing)], [Verdict::Wait; 2]);
}

#[test]
fn wrong_results_on_a_few_upgraded_nodes_are_weighed_against_the_others() {
    for (places, expected) in [([0, 1], Verdict::Wait), ([0, 20], Verdict::Go)] {
        let sporadic = |lab: &mut Lab| {
            lab.roll_out(10);
            let nodes = places.map(|place| lab.scattered(place..place + 1)[0]);
            lab.effect(move |draft| {
                let is_struck =
                    [(nodes[0], 13), (nodes[1], 23)].contains(&(draft.node, draft.round));
                let failure = Failure::new(Class::WrongResult, "it is off").into();
                draft.end("a", &failure, |gpu| is_struck && gpu == 0);
            });
        };
        assert_eq!(verdict(sporadic), expected);
    }
}

#[test]
fn what_the_hall_did_while_the_canaries_were_drained_is_not_the_driver_s() {
    for (hall, driver, expected) in [(4.0, 0.0, Verdict::Go), (-5.0, 5.0, Verdict::Stop)] {
        let drained = |lab: &mut Lab| {
            let canaries = lab.scattered(0..5);
            lab.upgrade(canaries.clone(), 20, "driver", "580");
            lab.slow_when(hall, |draft| draft.round >= 14);
            lab.slow_when(driver, upgraded);
            skip_when(lab, move |it| canaries.contains(&it.node) && (14..20).contains(&it.round));
        };
        assert_eq!(verdict(drained), expected);
    }
}

#[test]
fn a_stack_that_stops_on_the_upgraded_nodes_alone_withholds_go() {
    for (everywhere, expected) in [(false, Verdict::Wait), (true, Verdict::Go)] {
        let stopping = |lab: &mut Lab| {
            lab.stacks.push("serve");
            lab.roll_out(6);
            skip_when(lab, move |it| {
                it.run.stack == "serve" && it.round >= 9 && (everywhere || upgraded(it))
            });
        };
        assert_eq!(verdict(stopping), expected);
    }
}

const GEMM: &str = "gemm:m=8,n=8,k=8,type=f32";
const REDUCE: &str = "nccl:op=all-reduce,bytes=4096,type=f32";
const GATHER: &str = "nccl:op=all-gather,bytes=4096,type=f32";

/// Nodes 0 to 4 of 8 go from one NCCL to the next in round 9.
fn new_nccl() -> Lab {
    let mut lab = Lab::new(0, 8);
    lab.cases = [GEMM, REDUCE, GATHER].map(|it| (gpuvitals_model::CaseName::new(it), 0.003)).into();
    lab.upgrade(0..8, 0, "nccl", "2.27");
    lab.upgrade(0..5, 9, "nccl", "2.28");
    lab
}

#[test]
fn a_named_node_must_pass_a_case_that_runs_the_component() {
    let mut lab = new_nccl();
    lab.lives.insert(4, 12..16);
    lab.effect(|draft| {
        for case in [REDUCE, GATHER].into_iter().filter(|_| draft.node == 4).collect::<Vec<_>>() {
            draft.end(case, &Outcome::Skipped("no worker".into()), |_| true);
        }
    });
    let analysis = lab.analyse();
    let ask = |node: &str| {
        analysis.gate(&GateQuery { nodes: vec![node.into()], ..GateQuery::new("nccl", "2.28") })
    };
    assert_eq!(ask("n003").verdict, Verdict::Go);
    assert_eq!(ask("n004").verdict, Verdict::Wait);
    assert_eq!(ask("n004").reasons[0], "1 node yet to pass a case that runs nccl 2.28: n004.");
}

#[test]
fn a_new_case_that_fails_withholds_go_until_the_old_version_fails_it_too() {
    for (controls_run_it, expected) in [(false, Verdict::Wait), (true, Verdict::Go)] {
        let mut lab = new_nccl();
        lab.effect(move |draft| {
            draft.end(GATHER, &Failure::new(Class::WrongResult, "").into(), |_| true);
            if draft.round < 11 || (draft.node >= 5 && !controls_run_it) {
                draft.run.results.retain(|it| &*it.case != GATHER);
            }
        });
        assert_eq!(gate(&lab.analyse(), "nccl", "2.28"), expected);
    }
}

#[test]
fn go_on_a_driver_says_when_its_own_paths_were_not_timed() {
    for (case, is_listed) in [("b", true), ("driver:of=launch", false)] {
        let mut lab = Lab::new(0, 8);
        lab.cases[1].0 = gpuvitals_model::CaseName::new(case);
        lab.roll_out(5);
        let gaps = lab.analyse().gate(&GateQuery::new("driver", "580")).not_covered;
        assert_eq!(gaps.iter().any(|it| it.contains("launching")), is_listed, "{gaps:?}");
    }
}
