//! A digest is all that is left of pruned records, so a state that was stored must stay readable.
//! When this fails, raise the format, teach `NodeState::digested` the old one, and keep its file.

use std::fs;

use gpuvitals_model::{
    CaseResult, EventKind, GpuEvent, Outcome, Problem, Scope, SweepReport,
    finding::Kind,
    health::{Action, Concern, Health, HealthReport},
};
use strum::VariantArray;

use super::*;
use crate::{
    fixtures::record,
    store::{Digest, Horizon},
};

/// They put something in every part of a state.
fn varied_records() -> Vec<Record> {
    let versions = || [("driver".to_owned(), "580".to_owned())].into();
    let mut records = Vec::from_iter(history().into_iter().filter(|record| record.node == "a"));
    let swept = run("a", 20, |run| {
        let (sweep, shape) = (CaseName::new("sweep"), CaseName::new("shape"));
        let report =
            SweepReport { failed: vec![shape.clone()], not_run: vec![CaseName::new("big")] };
        let wrong = || Outcome::from(Failure::new(Class::WrongResult, "differs"));
        run.results.push(CaseResult {
            sweep: Some(report.into()),
            ..CaseResult::new(Some(0), sweep, wrong())
        });
        run.results.push(CaseResult::new(Some(0), shape, wrong()));
        (run.results[0].memory_bytes, run.results[0].digest) = (Some(1 << 20), Some(7));
        (run.revision, run.gpus[0].temperature_c) = (2.into(), Some(40.0));
        let (message, advice) = ("two cuDNNs".into(), "keep one".into());
        run.problems.push(Problem {
            scope: Scope::Stack,
            class: Class::LibraryMismatch,
            message,
            advice,
        });
    });
    records.push(Record { rack: Some("r1".into()), ..swept });
    for (hour, code) in [(21, 79), (22, 13)] {
        let (gpu, message) = (Some("g1".into()), "logged".into());
        let event = GpuEvent {
            kind: EventKind::Xid,
            code,
            count: 2,
            gpu,
            gpu_model: None,
            message,
            versions: versions(),
        };
        records.push(record("a", hour, Body::Event(event)));
    }
    let concern = Concern {
        code: "hot".into(),
        gpu: Some("g0".into()),
        health: Health::Degraded,
        class: Class::HardwareFault,
        message: "it is hot".into(),
        action: Action::Investigate,
    };
    records.push(record(
        "a",
        23,
        Body::Health(HealthReport {
            versions: versions(),
            concerns: vec![concern],
            gpus: vec![],
            booted: None,
        }),
    ));

    records
}

fn full_state() -> NodeState {
    let mut state = NodeState::default();
    for record in varied_records() {
        state.observe(Position::START.next(), &record).unwrap();
    }
    state
}

#[test]
fn a_digest_of_the_first_release_is_migrated_once_and_gives_the_same_node() {
    let (database, another) = (&Database::sqlite(), &Database::sqlite());
    let whole = open(another);
    whole.append(&Vec::from_iter(varied_records().into_iter().map(entry))).unwrap();

    let last = varied_records().pop().unwrap();
    let horizon = Horizon { second: last.time.as_second(), position: Position::START.next() };
    let body = include_bytes!("state-20004.bin").to_vec();
    let digest = Digest { horizon, format: NodeState::FORMAT_4, body };
    open(database).append(&[entry(last)]).unwrap();
    assert_eq!(open(database).store.upkeep().prune("a", None, &digest).unwrap(), 1);

    let unmigrated = answers(&open(database));
    assert_eq!(unmigrated.nodes, answers(&whole).nodes);
    assert_eq!([1, 0], [(); 2].map(|()| open(database).migrate_digests().unwrap()));
    assert_eq!(answers(&open(database)), unmigrated);
}

#[test]
fn a_stored_state_of_this_format_means_what_it_did() {
    let path =
        format!("{}/src/fleet/tests/state-{:x}.bin", env!("CARGO_MANIFEST_DIR"), NodeState::FORMAT);
    let state = full_state();
    if !fs::exists(&path).unwrap() {
        fs::write(&path, state.encode().unwrap()).unwrap();
        panic!("the format is new: commit {path}");
    }
    let stored: NodeState = postcard::from_bytes(&fs::read(path).unwrap()).unwrap();
    assert_eq!((&stored.summary, &stored.health_state), (&state.summary, &state.health_state));
    assert_eq!(stored.encode(), state.encode());
}

#[test]
fn words_are_stored_by_their_places_so_new_ones_go_last() {
    fn spelled<W: VariantArray + ToString>() -> String {
        Vec::from_iter(W::VARIANTS.iter().map(W::to_string)).join(" ")
    }
    for (now, stored) in [
        (
            spelled::<Class>(),
            "wrong-result crash hang out-of-memory shape-limit library-mismatch \
             library-missing library-bug arch-unsupported driver-too-old driver-mismatch \
             driver-fault fabric-manager container-gpu-access hardware-fault app-bug harmless \
             unknown network peer-failed host-limit scheduler",
        ),
        (spelled::<Blame>(), "gpu stack unplaced"),
        (spelled::<Kind>(), "wrong-result failure silent xid slower more-memory numerics-changed"),
        (spelled::<Scope>(), "node stack untested note"),
        (spelled::<Health>(), "healthy untested degraded silent faulty"),
        (spelled::<Action>(), "none investigate restart-job reset reboot replace"),
        (spelled::<EventKind>(), "xid sxid"),
    ] {
        assert!(now.starts_with(stored), "{now}");
    }
}
