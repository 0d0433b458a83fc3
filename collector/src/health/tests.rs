//! Each rule of node health, from records to status.

use gpuvitals_model::{
    Blame, Body, CaseName, CaseResult, Class, EventKind, Failure, GpuEvent, Origin, Outcome,
    Problem, Record, Run, Scope, SweepReport,
    finding::{Cause, Change, Finding, Kind, Standing},
    health::{Action, Concern, Health, Health::*, HealthReport},
    node::NodeStatus,
};

use super::*;
use crate::fixtures::{at, passing, record, run};

/// Of node `a`, at the time of the last record.
fn status_among(records: &[Record], findings: &[Finding], contact: Option<Contact>) -> NodeStatus {
    let mut states = std::collections::BTreeMap::from([("a", HealthState::default())]);
    for record in records {
        states.entry(&record.node).or_default().observe(record);
    }
    let now = records.last().map_or(at(0), |record| record.time);
    let (context, state) = (FleetContext::of(findings, states.values()), &states["a"]);
    state.with_gpus(context.assess("a", state, findings, contact, now))
}

fn status(records: &[Record]) -> NodeStatus {
    status_among(records, &[], None)
}

/// After each record in turn.
fn healths(records: &[Record]) -> Vec<Health> {
    (1..=records.len()).map(|count| status(&records[..count]).health).collect()
}

fn fails(blame: Blame) -> impl Fn(&mut Run) {
    let failure = Failure { blame, ..Failure::new(Class::WrongResult, "differs") };
    move |run| run.results[1].outcome = failure.clone().into()
}

fn skips(run: &mut Run) {
    run.results.iter_mut().for_each(|result| result.outcome = Outcome::Skipped("busy".into()));
}

fn has_problem(scope: Scope) -> impl Fn(&mut Run) {
    let (message, advice) = ("amiss".into(), String::new());
    let problem = Problem { scope, class: Class::Unknown, message, advice };
    move |run| (run.problems, run.results) = (vec![problem.clone()], Vec::new())
}

fn xid(hour: i64, code: u32) -> Record {
    let (gpu, message, versions) = (Some("g1".into()), String::new(), Default::default());
    let event =
        GpuEvent { kind: EventKind::Xid, code, count: 1, gpu, gpu_model: None, message, versions };
    record("a", hour, Body::Event(event))
}

fn upgrade(component: &str, to: &str, kind: Kind) -> Finding {
    Finding {
        changes: vec![Change { component: component.into(), from: "old".into(), to: to.into() }],
        nodes: vec!["a".into()],
        cases: vec![CaseName::new("a")],
        ..Finding::new("f", Cause::Upgrade, kind, Standing::Confirmed)
    }
}

#[test]
fn not_tested_is_not_passed() {
    assert_eq!(status(&[]).health, Untested);
    let new_driver = |run: &mut Run| drop(run.versions.insert("driver".into(), "580".into()));
    let records = [
        run("a", 0, has_problem(Scope::Untested)),
        run("a", 1, skips),
        run("a", 2, |run| run.results[1].outcome = Outcome::Unsupported("no".into())),
        passing("a", 3),
        run("a", 4, skips),
        run("a", 5, |run| (new_driver(run), skips(run)).0),
        run("a", 6, new_driver),
    ];
    assert_eq!(
        healths(&records),
        [Untested, Untested, Untested, Healthy, Healthy, Untested, Healthy]
    );
    assert_eq!(status(&records[..3]).stalest_test, None);
    assert_eq!(status(&records[..5]).stalest_test, Some(at(3)));
}

#[test]
fn a_sick_gpu_stays_faulty_until_the_same_case_passes_or_it_is_swapped() {
    let other_case = |run: &mut Run| run.results[1].case = CaseName::new("b");
    let mut records = vec![
        run("a", 0, fails(Blame::Gpu)),
        run("a", 1, skips),
        run("a", 2, other_case),
        run("a", 3, |run| run.stack = "other".into()),
    ];
    assert_eq!(healths(&records), [Faulty, Faulty, Faulty, Healthy]);
    let sick = status(&records[..3]);
    assert_eq!(
        (sick.action, sick.gpus[0].health, sick.gpus[1].health),
        (Action::Reset, Healthy, Faulty)
    );

    records[3] = run("a", 3, |run| run.gpus[1].uuid = "spare".into());
    assert_eq!((status(&records).health, status(&records).gpus.len()), (Healthy, 2));
}

#[test]
fn a_shape_that_a_sweep_found_is_cleared_by_that_sweep() {
    let sweep = CaseResult::new(Some(1), CaseName::new("sweep"), Outcome::Pass);
    let found = |run: &mut Run| {
        fails(Blame::Gpu)(run);
        let report = SweepReport { failed: vec![CaseName::new("a")], not_run: Vec::new() };
        let outcome = run.results[1].outcome.clone();
        run.results.push(CaseResult { outcome, sweep: Some(report.into()), ..sweep.clone() });
    };
    let records = [run("a", 0, found), run("a", 1, |run| run.results[1] = sweep.clone())];
    assert_eq!(healths(&records), [Faulty, Healthy]);

    let report = SweepReport { failed: Vec::new(), not_run: vec![CaseName::new("a")] };
    let without = CaseResult { sweep: Some(report.into()), ..sweep.clone() };
    let records = [run("a", 0, found), run("a", 1, |run| run.results[1] = without)];
    assert_eq!(healths(&records), [Faulty, Faulty]);
}

#[test]
fn a_defective_stack_is_a_remark_and_no_more() {
    for defective in [run("a", 1, fails(Blame::Stack)), run("a", 1, has_problem(Scope::Stack))] {
        let node = status(&[passing("a", 0), defective]);
        assert_eq!((node.health, node.action), (Healthy, Action::None));
        assert!(node.reasons[0].message.contains("stack train"), "{node:?}");
    }
}

#[test]
fn an_unplaced_failure_is_the_nodes_until_the_fleet_says_otherwise() {
    let fleet = |failing: &[&str]| {
        let failures = failing.iter().map(|node| run(node, 1, fails(Blame::Unplaced)));
        Vec::from_iter(
            ["a", "b", "c", "d"].map(|node| passing(node, 0)).into_iter().chain(failures),
        )
    };
    assert_eq!(status(&fleet(&["a", "b"])).health, Degraded);
    assert_eq!(status(&fleet(&["a", "b", "c"])).health, Healthy);
    let after = |component| {
        status_among(&fleet(&["a"]), &[upgrade(component, "570", Kind::WrongResult)], None).health
    };
    assert_eq!([after("cudnn"), after("driver")], [Healthy, Degraded]);
}

#[test]
fn a_slow_driver_degrades_the_nodes_that_still_run_it() {
    let health = |finding| status_among(&[passing("a", 0)], &[finding], None).health;
    assert_eq!(health(upgrade("driver", "570", Kind::Slower)), Degraded);
    assert_eq!(health(upgrade("driver", "580", Kind::Slower)), Healthy);
    assert_eq!(health(upgrade("cudnn", "9.1", Kind::Slower)), Healthy);
}

#[test]
fn only_the_agent_clears_a_problem_of_the_node() {
    let other = |hour| run("a", hour, |run| run.stack = "job".into());
    let check = Record { origin: Origin::Check, ..other(1) };
    let records = [run("a", 0, has_problem(Scope::Node)), check, other(2)];
    assert_eq!(healths(&records), [Faulty, Faulty, Healthy]);
}

fn by(origin: Origin, record: Record) -> Record {
    Record { origin, ..record }
}

#[test]
fn an_agent_that_sees_the_driver_work_clears_what_a_check_found() {
    let check = run("a", 1, |run| {
        has_problem(Scope::Node)(run);
        run.stack = "check:job".into();
    });
    let report = |hour, concern: Option<(&str, Health)>| {
        let concerns = Vec::from_iter(concern.map(|(code, health)| Concern {
            code: code.into(),
            gpu: None,
            health,
            class: Class::Unknown,
            message: String::new(),
            action: Action::None,
        }));
        let versions = [("driver".into(), "570".into())].into();
        record(
            "a",
            hour,
            Body::Health(HealthReport { versions, concerns, gpus: vec![], booted: None }),
        )
    };
    let finding = Finding {
        nodes: vec!["a".into()],
        ..Finding::new("f", Cause::Node, Kind::Failure, Standing::Confirmed)
    };
    let listing = run("a", 2, |run| run.results.clear());
    for (next, health) in [
        (by(Origin::Agent, listing.clone()), Healthy),
        (listing, Faulty),
        (report(2, None), Healthy),
        (report(0, None), Faulty),
        (report(2, Some((Concern::PROBES_PAUSED, Healthy))), Faulty),
        (report(2, Some(("no-gpu-access", Untested))), Faulty),
    ] {
        let records = [passing("a", 0), by(Origin::Check, check.clone()), next];
        let node = status_among(&records, std::slice::from_ref(&finding), None);
        assert_eq!(node.health, health, "{:?}", records[2]);
    }
}

#[test]
fn only_a_run_of_the_whole_node_forgets_a_gpu() {
    let one_gpu = run("a", 200, |run| {
        run.gpus.truncate(1);
        run.results.truncate(1);
    });
    let after =
        |origin| status(&[run("a", 0, fails(Blame::Gpu)), by(origin, one_gpu.clone())]).health;
    assert_eq!(
        [Origin::Check, Origin::Import, Origin::Agent].map(after),
        [Faulty, Faulty, Healthy]
    );
}

#[test]
fn a_case_that_the_agent_no_longer_runs_stops_counting_unless_the_gpu_failed_it() {
    let after = |blame, origin, case: &str, outcome: Outcome| {
        let failed = run("a", 1, |run| {
            fails(blame)(run);
            run.results[1].case = CaseName::verbatim("site:old/x");
        });
        let next = run("a", 2, |run| {
            run.results.push(CaseResult::new(Some(1), CaseName::verbatim(case), outcome));
        });
        status(&[passing("a", 0), failed, by(origin, next)]).health
    };
    let (unplaced, skipped) = (Blame::Unplaced, Outcome::Skipped("busy".into()));
    assert_eq!(after(unplaced, Origin::Agent, "site:new", Outcome::Pass), Healthy);
    assert_eq!(after(unplaced, Origin::Agent, "site:old", Outcome::Pass), Healthy);
    assert_eq!(after(unplaced, Origin::Agent, "site:old", skipped.clone()), Degraded);
    assert_eq!(after(unplaced, Origin::Agent, "site:old/x", skipped), Degraded);
    assert_eq!(after(unplaced, Origin::Check, "site:new", Outcome::Pass), Degraded);
    assert_eq!(after(Blame::Gpu, Origin::Agent, "site:new", Outcome::Pass), Faulty);
}

#[test]
fn a_hardware_xid_stands_until_a_pass_and_no_flood_hides_it() {
    let records = [passing("a", 0), xid(1, 13), xid(2, 48), passing("a", 3)];
    assert_eq!(healths(&records), [Healthy, Healthy, Faulty, Healthy]);
    let flooded = records[..3].iter().cloned().chain((3..100).map(|hour| xid(hour, 13)));
    assert_eq!(status(&Vec::from_iter(flooded)).health, Faulty);
}

#[test]
fn the_latest_health_report_replaces_the_others_whenever_it_arrives() {
    let concern = Concern {
        code: "xid-48".into(),
        gpu: Some("g1".into()),
        health: Degraded,
        class: Class::HardwareFault,
        message: "recovered".into(),
        action: Action::Investigate,
    };
    let report = |hour, concerns| {
        record("a", hour, Body::Health(HealthReport { concerns, ..Default::default() }))
    };
    let (sick, well) = (report(2, vec![concern]), report(3, Vec::new()));
    let records = [passing("a", 0), xid(1, 48), sick.clone(), well, sick, xid(4, 13)];
    assert_eq!(healths(&records)[1..4], [Faulty, Degraded, Healthy]);
    assert_eq!(status(&records).health, Healthy);
}

#[test]
fn only_an_agent_that_stays_connected_can_go_silent() {
    let health = |contact| status_among(&[passing("a", 1)], &[], contact).health;
    let (recent, lost) = (Contact::at(at(1)), Contact::at(at(0)));
    let excused = Contact { presumed: at(1), ..lost };
    assert_eq!(
        [None, Some(recent), Some(lost), Some(excused)].map(health),
        [Healthy, Healthy, Silent, Healthy]
    );
}

#[test]
fn an_agent_that_dates_its_records_before_its_newest_vouches_for_nothing() {
    let health = |hours_behind: i64| {
        let dates_ahead = SignedDuration::from_hours(-hours_behind);
        let contact = Contact { dates_ahead, ..Contact::at(at(30)) };
        status_among(&[passing("a", 28), passing("b", 30)], &[], Some(contact)).health
    };
    assert_eq!([0, 1, 24].map(health), [Healthy, Healthy, Untested]);
}

#[test]
fn a_pass_from_the_future_vouches_for_nothing() {
    let node = status(&[passing("a", 100), passing("b", 0)]);
    assert_eq!(
        (node.health, &*node.reasons[0].message),
        (Untested, "a record dated 4 days from now hides newer ones")
    );
}

#[test]
fn a_run_of_chosen_cases_does_not_show_that_a_node_is_healthy() {
    let partial = run("a", 0, |run| run.partial = true);
    assert_eq!(healths(&[partial, run("a", 1, |_| {})]), [Untested, Healthy]);
}

#[test]
fn a_fault_that_returns_follows_its_gpu_into_another_node() {
    let with = |node, hour, uuid: &'static str, is_wrong: bool| {
        run(node, hour, move |run| {
            (run.gpus[1].uuid, run.gpus[1].pci_address) =
                (uuid.into(), Some("0000:28:00.0".into()));
            if is_wrong {
                fails(Blame::Gpu)(run);
            }
        })
    };
    for (there, is_wrong_here, action) in [
        (&[true, false, true][..], false, Action::Replace),
        (&[true], true, Action::Replace),
        (&[false], true, Action::Reset),
        (&[true], false, Action::None),
    ] {
        let mut records =
            Vec::from_iter((0..).zip(there).map(|(hour, &it)| with("b", hour, "GPU-1", it)));
        records.extend([with("b", 5, "GPU-2", false), with("a", 5, "GPU-1", is_wrong_here)]);
        assert_eq!(status(&records).action, action, "{there:?}");
    }
}
