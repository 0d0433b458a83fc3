//! What is particular to PostgreSQL: its schema, partitions and views, and what collectors share.

use gpuvitals_model::{CaseName, CaseResult, Class, Failure, Measure, Outcome};
use gpuvitals_proto::v1::RunReply;
use jiff::SignedDuration;

use super::*;
use crate::{
    Fleet,
    fixtures::{at, run},
    health::Contact,
    store::{
        announcements::Announced,
        credentials::{AuthorityKeys, Edition, Identity},
        peers::{CollectorId, Presence, RelayBatch, RelayedRequest, RequestId},
    },
};

const WEEK: i64 = 7 * 24;

fn connect(scratch: &Scratch) -> Box<dyn Store> {
    open(scratch.url.as_ref(), IfMissing::Create).unwrap()
}

/// How many rows each table of records has, the oldest week first and the other dates last.
fn rows_by_table(scratch: &Scratch) -> Vec<String> {
    scratch.lines(
        "SELECT (SELECT count(*) FROM records r WHERE r.tableoid = inhrelid)::text
         FROM pg_inherits WHERE inhparent = 'records'::regclass ORDER BY inhrelid::regclass::text",
    )
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn an_empty_foreign_or_newer_database_is_refused_untouched() {
    let refusal = |scratch: &Scratch, if_missing| {
        let tables = || scratch.lines("SELECT relname::text FROM pg_class ORDER BY oid");
        let before = tables();
        let refusal = open(scratch.url.as_ref(), if_missing).err().unwrap().to_string();
        assert_eq!(tables(), before);
        refusal
    };
    let scratch = Scratch::new();
    assert!(refusal(&scratch, IfMissing::Fail).contains("there is no database"));
    scratch.run("CREATE SCHEMA gpuvitals; CREATE TABLE gpuvitals.mine ()");
    assert!(refusal(&scratch, IfMissing::Create).contains("not a gpuvitals database"));
    scratch.run("DROP TABLE gpuvitals.mine");
    connect(&scratch);
    scratch.run("UPDATE schema_version SET version = 99");
    assert!(refusal(&scratch, IfMissing::Create).contains("a newer gpuvitals (schema 99"));
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn commits_wait_for_the_disk_whatever_the_url_says() {
    for (asked, got) in [("off", "on"), ("remote_apply", "remote_apply")] {
        let url = format!("{}?options=-csynchronous_commit%3D{asked}", Scratch::new().url);
        assert_eq!(Scratch { url }.lines("SHOW synchronous_commit"), [got]);
    }
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn far_dates_share_a_table_and_a_week_is_dropped_once_every_node_is_done_with_it() {
    let (scratch, now) = (Scratch::new(), this_hour());
    let fleet = Fleet::open(scratch.url.as_ref(), IfMissing::Create).unwrap();
    let store = &*connect(&scratch);
    for weeks in [-900, -800, -3, 0, 50] {
        append(store, &[("a", now + weeks * WEEK), ("b", now + weeks * WEEK)]);
    }
    assert_eq!(rows_by_table(&scratch), ["2", "2", "6"]);
    scratch.run("SELECT make_partition((SELECT max(week) FROM records))");
    assert_eq!(rows_by_table(&scratch), ["2", "2", "2", "4"]);

    let prune = |node| {
        assert_eq!(fleet.prune(node, at(now - WEEK)).unwrap(), 3);
        fleet.reclaim(at(now - WEEK)).unwrap();
        scratch.lines("SELECT count(DISTINCT (node, time))::text FROM gpuvitals.results")
    };
    assert_eq!(prune("a"), ["7"]);
    assert_eq!(rows_by_table(&scratch), ["2", "2", "2", "2"]);
    assert_eq!(prune("b"), ["4"]);
    assert_eq!(rows_by_table(&scratch), ["2", "2", "0"]);
    assert_eq!(scratch.lines("SELECT count(*)::text FROM layouts"), ["2"]);
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn each_result_is_a_row_of_the_view_and_its_measure_is_stored_once() {
    let scratch = Scratch::new();
    let mixed = run("a", 0, |run| {
        let result = |gpu, case, outcome| CaseResult::new(gpu, CaseName::new(case), outcome);
        let crash = result(Some(1), "b", Failure::new(Class::Crash, "died").into());
        let measure = Some(Measure::Throughput(5.0));
        run.results.insert(0, crash);
        run.results[2].measure = Some(Measure::Seconds(0.25));
        run.results.push(CaseResult {
            measure,
            memory_bytes: Some(9),
            ..result(None, "c", Outcome::Pass)
        });
        run.gpus[1].temperature_c = Some(40.5);
    });
    connect(&scratch).append(&[entry(mixed)]).unwrap();
    let rows = scratch.lines(
        "SELECT (case_name, gpu, gpu_model, status, class, message, seconds, throughput,
                 memory_bytes, temperature_c, stack, versions ->> 'driver')::text
         FROM gpuvitals.results ORDER BY case_name, gpu",
    );
    let expected = [
        "(a,g0,H100,pass,,,0.001,,,,train,570)",
        "(a,g1,H100,pass,,,0.25,,,40.5,train,570)",
        "(b,g1,H100,fail,crash,died,,,,40.5,train,570)",
        "(c,,,pass,,,,5,9,,train,570)",
    ];
    assert_eq!(rows, expected);
    assert_eq!(scratch.lines("SELECT (cut IS NOT NULL)::text FROM records"), ["true"]);
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn a_time_without_any_collector_is_no_silence_of_those_who_were_there_until_then() {
    let (scratch, me, now) = (Scratch::new(), CollectorId(1), Timestamp::now());
    let store = connect(&scratch);
    let peers = store.peers().unwrap();
    let ago = |minutes| now - SignedDuration::from_mins(minutes);
    let heard = |node: &str, minutes| Presence {
        node: node.into(),
        contact: Contact::at(ago(minutes)),
        at: None,
    };
    peers.check_in(me, &[heard("gone", 70), heard("there", 61)]).unwrap();
    scratch.run("UPDATE roster SET checked = now() - interval '1 hour'");
    peers.check_in(me, &[]).unwrap();
    let mut presences = peers.membership(Default::default()).unwrap().presences;
    presences.sort_by_key(|presence| presence.contact.heard);
    let [gone, there] = [0, 1].map(|at| presences[at].contact);
    assert_eq!((gone.presumed, there.heard), (ago(70), ago(61)));
    assert!(there.presumed >= now);
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn a_relayed_request_that_is_sent_again_arrives_once() {
    let store = connect(&Scratch::new());
    let (sender, target, id) = (CollectorId(1), CollectorId(2), RequestId(7));
    let twice = |me, batch: &RelayBatch, settled: &[_]| {
        let [_, again] =
            [(); 2].map(|()| store.peers().unwrap().exchange(me, batch, settled).unwrap());
        (Vec::from_iter(again.requests.into_iter().map(|it| it.node)), again.replies)
    };
    let relayed = RelayedRequest {
        id,
        target,
        node: "a\0".into(),
        request: gpuvitals_model::RunRequest::full(3, ""),
    };
    let request = RelayBatch { requests: vec![relayed], ..RelayBatch::default() };
    assert_eq!(twice(sender, &request, &[]), Default::default());
    assert_eq!(twice(target, &RelayBatch::default(), &[]).0, ["a\0"]);
    let replies = vec![(
        id,
        Some(RunReply { id: 0, runs: 1, obstacle: Some("\0".into()), kept_to_scope: true }),
    )];
    let reply = RelayBatch { replies: replies.clone(), ..RelayBatch::default() };
    assert_eq!(twice(target, &reply, &[]), Default::default());
    assert_eq!(twice(sender, &request, &[]).1, replies);
    assert_eq!(twice(sender, &RelayBatch::default(), &[id]), Default::default());
}

/// All that a store can be asked.
fn contents(store: &dyn Store) -> String {
    let (upkeep, nodes) = (store.upkeep(), ["a", "b\0"]);
    let all: [&dyn std::fmt::Debug; 13] = [
        &(store.head(), store.is_live(), store.claim(FleetKind::Real, false)),
        &store.changes(Position::START),
        &visited(|visit| store.feed(Position(1), Position(99), visit)),
        &nodes.map(|node| history(store, node, 0)),
        &nodes.map(|node| store.checkpoint(node, 7)),
        &nodes.map(|node| upkeep.digest(node)),
        &upkeep.retired(),
        &(
            store.last_rewrite(Some("a")),
            store
                .revise()
                .map(|mut it| (it.knows_import(ImportId([1; 16])), it.records_at("a", at(2)))),
        ),
        &store.acknowledgements(),
        &store.contacts(),
        &store.announced(),
        &store.authority().unwrap().map(|keys| (keys.certificate, keys.key)),
        &store.changed(Edition::default()),
    ];
    format!("{all:#?}")
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn a_migration_is_whole_or_nothing_and_needs_an_idle_file_and_an_empty_database() {
    use gpuvitals_model::finding::{Cause, Finding, Kind, Standing};
    let (file, target) = (Database::sqlite(), Database::postgres());
    let source = file.connect();
    source.claim(FleetKind::Simulated, false).unwrap();
    append(&*source, &[("a", 1), ("a", this_hour()), ("b\0", 2)]);
    let mut revision = source.revise().unwrap();
    revision.put(&entry(passing("a", 2)), &[7]).unwrap();
    revision.remove(&passing("a", 3)).unwrap();
    revision.note_import(ImportId([1; 16])).unwrap();
    revision.commit().unwrap();
    let horizon = Horizon { second: at(1).as_second(), position: Position(1) };
    source.upkeep().prune("a", None, &Digest { horizon, format: 7, body: vec![1] }).unwrap();
    source.upkeep().set_retired(&["b\0".into()], Some(at(3))).unwrap();
    source.save_checkpoints(7, &[("a".into(), vec![2])]).unwrap();
    source.save_contacts(&[("a".into(), at(4))]).unwrap();
    let finding = Finding::new("f", Cause::Gpu, Kind::Slower, Standing::Confirmed);
    source.acknowledge(&Acknowledgement::of(&finding, "\0", at(0))).unwrap();
    source.note_announced(&[("f".into(), Some(Announced::Confirmed))]).unwrap();
    source.found_authority(&AuthorityKeys { certificate: "c".into(), key: "k".into() }).unwrap();
    source.amend_identity("a", &mut |old, _| Some(Identity { revoked: true, ..old })).unwrap();
    let expected = contents(&*source);

    let copy = || migrate(&file.path(), &target.path(), |_, _| {}, drop);
    assert!(matches!(copy(), Err(StoreError::InUse(_))));
    drop(source);
    let interrupted = || migrate(&file.path(), &target.path(), |_, _| panic!("interrupted"), drop);
    assert!(std::panic::catch_unwind(interrupted).is_err());
    let copied = Migrated { records: 3, nodes: 2, acknowledgements: 1, tokens: 0, identities: 1 };
    assert_eq!(copy().unwrap(), copied);
    assert!(matches!(copy(), Err(StoreError::NotEmpty(_))));
    assert_eq!([&target, &file].map(|it| contents(&*it.connect())), [&*expected; 2]);
    assert_eq!(
        append(&*target.connect(), &[("a", 0), ("b\0", 2), ("a", 5)]),
        [None, None, Some(6)]
    );
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn the_time_that_a_migration_takes_is_no_silence_of_those_who_were_there_until_then() {
    let (file, target, now) = (Database::sqlite(), Database::postgres(), Timestamp::now());
    let ago =
        |(node, minutes): (&str, i64)| (node.into(), now - SignedDuration::from_mins(minutes));
    file.connect().save_contacts(&[("gone", 70), ("there", 61), ("last", 60)].map(ago)).unwrap();
    migrate(&file.path(), &target.path(), |_, _| {}, drop).unwrap();
    let store = target.connect();
    store.peers().unwrap().check_in(CollectorId(1), &[]).unwrap();
    let mut presences = store.peers().unwrap().membership(Default::default()).unwrap().presences;
    presences.sort_by_key(|presence| presence.contact.heard);
    let excused = presences.iter().map(|presence| presence.contact.presumed >= now);
    assert_eq!(Vec::from_iter(excused), [false, true, true]);
}
