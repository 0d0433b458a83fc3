//! Later waves, and nodes that come and go.

use gpuvitals_model::{
    Origin, Record, RecordId,
    health::{Action, Concern, Health, HealthReport},
    rollout::Gate,
};
use jiff::{SignedDuration, Timestamp};

use super::{collector::Collector, *};

const WAVE: [&str; 3] = ["n003", "n013", "n023"];

/// Thirty agents, of which three canaries have passed.
fn after_canaries() -> (Collector, Timestamp) {
    let mut lab = Lab::new(0, 30);
    lab.origin = Origin::Agent;
    lab.roll_out(3);
    let mut collector = lab.collect();
    hear_all(&mut collector, lab.end());
    (collector, lab.end())
}

fn hear_all(collector: &mut Collector, heard: Timestamp) {
    for name in collector.nodes.keys() {
        let contact = collector.contacts.entry(name.clone()).or_insert(Contact {
            heard,
            is_away: false,
            is_busy: false,
        });
        contact.heard = if contact.is_away { contact.heard } else { heard };
    }
}

fn report(collector: &mut Collector, node: &str, time: Timestamp, driver: &str, remarks: &[&str]) {
    let remark = |code: &&str| Concern {
        code: (*code).into(),
        gpu: None,
        health: Health::Healthy,
        class: Class::Harmless,
        message: String::new(),
        action: Action::None,
    };
    let report = HealthReport {
        versions: [("driver".into(), driver.into())].into(),
        concerns: remarks.iter().map(remark).collect(),
        ..HealthReport::default()
    };
    let body = Body::Health(report);
    collector.add(Record {
        id: RecordId([0; 16]),
        node: node.into(),
        rack: None,
        time,
        origin: Origin::Agent,
        body,
    });
    collector.contacts.get_mut(node).unwrap().is_away = remarks.contains(&Concern::AGENT_STOPPED);
}

fn ask(collector: &mut Collector, now: Timestamp, nodes: &[&str]) -> Gate {
    hear_all(collector, now);
    let nodes = nodes.iter().map(|&node| node.into()).collect();
    collector.analyse(now).gate(&GateQuery { nodes, ..GateQuery::new("driver", "580") })
}

#[test]
fn it_waits_for_upgraded_nodes_that_can_be_tested_and_lists_those_that_cannot() {
    let (mut collector, now) = after_canaries();
    assert_eq!(ask(&mut collector, now, &[]).verdict, Verdict::Go);
    WAVE.iter().for_each(|node| report(&mut collector, node, now, "580", &[]));
    let gate = ask(&mut collector, now, &[]);
    assert_eq!(gate.verdict, Verdict::Wait);
    assert!(gate.reasons[0].contains("n003, n013, n023"), "{gate:?}");

    WAVE.iter().for_each(|node| collector.contacts.get_mut(*node).unwrap().is_busy = true);
    let gate = ask(&mut collector, now, &[]);
    assert_eq!((gate.verdict, gate.not_covered[0].contains("n003")), (Verdict::Go, true));
    assert_eq!(ask(&mut collector, now, &WAVE).verdict, Verdict::Wait);
}

#[test]
fn it_says_when_the_canaries_are_busy() {
    let mut lab = Lab::new(0, 30);
    lab.origin = Origin::Agent;
    let (mut collector, now) = (lab.collect(), lab.end());
    hear_all(&mut collector, now);
    WAVE.iter().for_each(|node| report(&mut collector, node, now, "580", &[]));
    let busy = "3 nodes too busy to test driver 580: n003, n013, n023.";
    for (is_busy, named) in [(false, &[][..]), (true, &[]), (true, &WAVE)] {
        collector.contacts.values_mut().for_each(|contact| contact.is_busy = is_busy);
        let gate = ask(&mut collector, now, named);
        let says_so = gate.reasons.iter().any(|reason| reason.starts_with(busy));
        assert_eq!((gate.verdict, says_so), (Verdict::Wait, is_busy), "{gate:?}");
    }
}

#[test]
fn it_waits_for_a_wave_that_never_came_back_until_that_is_retired() {
    let (mut collector, now) = after_canaries();
    WAVE.iter()
        .for_each(|node| report(&mut collector, node, now, "570", &[Concern::AGENT_STOPPED]));
    for hours in [0, 1, 100] {
        let gate = ask(&mut collector, now + SignedDuration::from_hours(hours), &[]);
        assert_eq!(
            (gate.verdict, gate.reasons[0].contains("n003, n013, n023")),
            (Verdict::Wait, true),
            "{gate:?}"
        );
    }
    let now = now + SignedDuration::from_hours(100);
    assert_eq!(ask(&mut collector, now, &["n000", "n010"]).verdict, Verdict::Go);
    assert_eq!(ask(&mut collector, now, &["n000", "n003"]).verdict, Verdict::Wait);
    assert_eq!(ask(&mut collector, now, &["n000", "typo"]).verdict, Verdict::Wait);
    collector.retired = WAVE.map(String::from).into();
    assert_eq!(ask(&mut collector, now, &[]).verdict, Verdict::Go);
}

#[test]
fn canaries_that_passed_and_shut_down_are_no_evidence_and_those_that_vanished_are() {
    for (remarks, verdict) in [
        (&[Concern::AGENT_STOPPED][..], Verdict::Go),
        (&[Concern::SHORT_LIVED], Verdict::Go),
        (&[], Verdict::Stop),
    ] {
        let (mut collector, now) = after_canaries();
        for node in ["n000", "n010", "n020"] {
            report(&mut collector, node, now, "580", remarks);
            collector.contacts.get_mut(node).unwrap().is_away = true;
        }
        assert_eq!(
            ask(&mut collector, now + SignedDuration::from_hours(2), &[]).verdict,
            verdict,
            "{remarks:?}"
        );
    }
}

#[test]
fn a_short_lived_node_leaves_at_once_and_any_other_after_a_week() {
    let (mut collector, now) = after_canaries();
    report(&mut collector, "n005", now, "570", &[Concern::AGENT_STOPPED, Concern::SHORT_LIVED]);
    report(&mut collector, "n006", now, "570", &[Concern::AGENT_STOPPED]);
    for (days, nodes) in [(1, 29), (8, 28)] {
        let now = now + SignedDuration::from_hours(24 * days);
        hear_all(&mut collector, now);
        let analysis = collector.analyse(now);
        assert_eq!((analysis.nodes().count(), verdicts(&analysis)), (nodes, vec![]));
    }
}

#[test]
fn nodes_that_are_long_gone_keep_their_evidence() {
    let analysis = expect(30, &["recovered upgrade slower [driver 570 to 580] [a]"], |lab| {
        (lab.gpus, lab.rounds) = (1, 50);
        lab.roll_out(5);
        lab.lives.extend(lab.scattered(0..5).into_iter().map(|node| (node, 0..16)));
        lab.slow_when(8.0, upgraded);
    });
    assert_eq!((analysis.nodes().count(), gate(&analysis, "driver", "580")), (25, Verdict::Stop));
}

#[test]
fn a_noisy_case_that_looks_slower_is_run_more_often() {
    let mut lab = Lab::new(0, 30);
    (lab.origin, lab.rounds, lab.cases[0].1) = (Origin::Agent, 12, 0.12);
    lab.roll_out(3);
    lab.slow_when(12.0, upgraded);
    let mut collector = lab.collect();
    assert_eq!(ask(&mut collector, lab.end(), &[]).verdict, Verdict::Wait);
    let upgraded = collector
        .analyse(lab.end())
        .reruns()
        .into_iter()
        .filter(|it| it.reason == crate::RerunReason::Upgraded);
    assert_eq!(Vec::from_iter(upgraded.map(|it| it.node)), ["n000", "n010", "n020"]);
}
