//! What every store must do.

use std::{thread, time::Duration};

use gpuvitals_model::{
    Body, CaseName, CaseResult, Outcome,
    finding::{Cause, Finding, Kind, Standing},
};

use super::*;
use crate::{
    fixtures::{at, record, run},
    store::credentials::{AuthorityKeys, Credential, Edition, Identity},
};

on_both_stores![
    one_collector_has_the_floor_until_its_term_ends,
    announcements_are_kept_until_they_are_forgotten,
    a_record_is_stored_once_however_often_it_comes,
    the_feed_is_in_commit_order_and_a_history_in_order_of_time,
    a_revision_counts_only_once_it_is_committed,
    checkpoints_acknowledgements_contacts_and_the_kind_of_fleet_outlive_a_restart,
    records_come_back_byte_for_byte_whatever_they_hold,
    writers_that_race_leave_no_gap_for_a_reader_and_store_nothing_twice,
    of_those_who_start_at_once_one_founds_the_authority_and_no_amendment_is_lost,
    pruning_needs_the_horizon_that_it_started_from_and_bars_what_is_behind_it,
];

fn one_collector_has_the_floor_until_its_term_ends(database: &Database) {
    use announcements::Speaker;
    let hour = Duration::from_secs(3600);
    let stores = [(); 4].map(|()| database.connect());
    let asks = |at: usize, term| stores[at].take_floor(Speaker(at as i64 + 1), term).unwrap();
    let granted = thread::scope(|scope| {
        [0, 1, 2, 3].map(|at| scope.spawn(move || asks(at, hour))).map(|it| it.join().unwrap())
    });
    let [holder] = Vec::from_iter((0..4).filter(|&at| granted[at]))[..] else {
        panic!("{granted:?}")
    };
    let other = (holder + 1) % 4;
    assert!(asks(holder, hour) && !asks(other, Duration::ZERO) && !asks(other, hour));
    assert!(asks(holder, Duration::ZERO) && asks(other, hour) && !asks(holder, hour));
}

fn announcements_are_kept_until_they_are_forgotten(database: &Database) {
    use announcements::Announced::{Confirmed, Suspected};
    let note = |changes: &[_]| database.connect().note_announced(changes).unwrap();
    note(&[("a".into(), Some(Suspected)), ("b".into(), Some(Suspected))]);
    note(&[("a".into(), None), ("b".into(), Some(Confirmed)), ("c".into(), None)]);
    assert_eq!(database.connect().announced().unwrap(), [("b".into(), Confirmed)].into());
}

fn a_record_is_stored_once_however_often_it_comes(database: &Database) {
    let first = append(&*database.connect(), &[("a", 1), ("a", 1), ("b", 1)]);
    assert_eq!(first, [Some(1), None, Some(2)]);
    let store = database.connect();
    assert_eq!(append(&*store, &[("b", 1), ("a", 2)]), [None, Some(3)]);
    assert_eq!(history(&*store, "a", 0), [passing("a", 1), passing("a", 2)]);
}

fn the_feed_is_in_commit_order_and_a_history_in_order_of_time(database: &Database) {
    let (one, other) = (database.connect(), database.connect());
    let hostile = "b'; DROP TABLE records; --";
    append(&*one, &[("a", 5), (hostile, 9)]);
    append(&*other, &[("a", -600_000)]);
    assert_eq!(feed(&*one, 0), [format!("{hostile}@2"), "a@3".into()]);
    assert_eq!(feed(&*one, 2), ["a@3"]);
    assert!(feed(&*one, 3).is_empty());
    assert_eq!(history(&*one, "a", 0), [passing("a", -600_000), passing("a", 5)]);
    assert_eq!(history(&*one, "a", 1), [passing("a", -600_000)]);
}

fn a_revision_counts_only_once_it_is_committed(database: &Database) {
    let store = &*database.connect();
    append(store, &[("a", 1)]);
    let changed = run("a", 1, |run| run.revision = 9.into());
    for commits in [false, true] {
        let mut revision = store.revise().unwrap();
        revision.put(&entry(changed.clone()), &[7]).unwrap();
        revision.put(&entry(passing("b", 1)), &[]).unwrap();
        assert_eq!(
            revision.records_at("a", at(1)).unwrap(),
            [Stored { packed: PackedRecord::pack(&changed), sources: vec![7] }]
        );
        assert_eq!(feed(store, 0), ["a@1"]);
        if commits {
            revision.commit().unwrap();
        }
    }
    assert_eq!(feed(store, 1), ["a@2", "b@3"]);
    assert_eq!(history(store, "a", 0), [changed]);
}

fn checkpoints_acknowledgements_contacts_and_the_kind_of_fleet_outlive_a_restart(
    database: &Database,
) {
    let finding = Finding::new("f", Cause::Gpu, Kind::Slower, Standing::Confirmed);
    let [first, second] = ["soon", "later"].map(|note| Acknowledgement::of(&finding, note, at(0)));
    let store = database.connect();
    store.save_checkpoints(7, &[("a".into(), vec![1, 2])]).unwrap();
    store.acknowledge(&first).and(store.acknowledge(&second)).unwrap();
    let future = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(720);
    store.save_contacts(&[future, at(2), at(1)].map(|heard| ("a".into(), heard))).unwrap();
    assert_eq!(store.claim(FleetKind::Simulated, false).unwrap(), FleetKind::Simulated);

    let store = database.connect();
    assert_eq!(
        [7, 8].map(|format| store.checkpoint("a", format).unwrap()),
        [Some(vec![1, 2]), None]
    );
    assert_eq!(store.acknowledgements().unwrap(), [second]);
    assert_eq!([(); 2].map(|()| store.withdraw_acknowledgement("f").unwrap()), [true, false]);
    assert_eq!(store.contacts().unwrap(), [("a".into(), at(2))]);
    assert_eq!(store.claim(FleetKind::Real, false).unwrap(), FleetKind::Simulated);
    assert_eq!(store.claim(FleetKind::Real, true).unwrap(), FleetKind::Real);
}

fn records_come_back_byte_for_byte_whatever_they_hold(database: &Database) {
    let store = &*database.connect();
    let node = "a\0\u{1}0\\u0000";
    let with_nul = run(node, 1, |run| {
        run.stack = node.into();
        run.versions.insert(node.into(), node.into());
        run.gpus[0].model = node.into();
        run.results[0] =
            CaseResult::new(None, CaseName::verbatim(node), Outcome::Skipped(node.into()));
    });
    let mut from_the_future = entry(passing(node, 2));
    // Field 1000, which this version does not know.
    from_the_future.packed.record =
        [&from_the_future.packed.record[..], b"\xc2\x3e\x02hi"].concat().into();
    let times = [
        "0001-01-01T00:00:00Z",
        "1969-12-31T23:59:59.999999998Z",
        "1969-12-31T23:59:59.999999999Z",
        "8999-12-31T00:00:00Z",
    ];
    let [first, early, later, last] =
        times.map(|time| entry(Record { time: time.parse().unwrap(), ..passing(node, 0) }));
    let health = entry(record(node, 3, Body::Health(Default::default())));
    let entries = [first, early, later, entry(with_nul), from_the_future, health, last];
    assert!(store.append(&entries).unwrap().iter().all(Option::is_some));
    assert!(store.append(&entries).unwrap().iter().all(Option::is_none));

    let sent = entries.map(|entry| entry.packed);
    assert_eq!(visited(|visit| store.history(node, Position::START, visit)), sent);
    assert_eq!(visited(|visit| store.feed(Position(1), Position(5), visit)), sent[1..5]);
    assert_eq!(feed(store, 0), [format!("{node}@7")]);
}

fn writers_that_race_leave_no_gap_for_a_reader_and_store_nothing_twice(database: &Database) {
    const WRITERS: i64 = 4;
    const BATCHES: i64 = 20;
    let (reader, this_hour) = (database.connect(), this_hour());
    let write = |writer: i64| {
        let store = database.connect();
        // They cross into new weeks together, and each sends the shared node's runs too.
        let hours = (0..BATCHES).map(|batch| this_hour - 48 * batch);
        let given =
            hours.flat_map(|hour| append(&*store, &[("all", hour), (&writer.to_string(), hour)]));
        Vec::from_iter(given.flatten())
    };
    let all = (WRITERS + 1) * BATCHES;
    let mut given: Vec<i64> = thread::scope(|scope| {
        let writers = Vec::from_iter((0..WRITERS).map(|writer| scope.spawn(move || write(writer))));
        while !writers.iter().all(|writer| writer.is_finished()) {
            let head = reader.head().unwrap();
            assert_eq!(
                visited(|visit| reader.feed(Position::START, head, visit)).len() as i64,
                head.0
            );
        }
        writers.into_iter().flat_map(|writer| writer.join().unwrap()).collect()
    });
    given.sort_unstable();
    assert_eq!(given, Vec::from_iter(1..=all));
}

fn of_those_who_start_at_once_one_founds_the_authority_and_no_amendment_is_lost(
    database: &Database,
) {
    // SQLite's file is made by its one collector.
    if database.is_file() {
        database.connect();
    }
    let start = |name: &str| {
        let store = database.connect();
        let keys = AuthorityKeys { certificate: name.into(), key: name.into() };
        let mut count = |old: Identity, _| Some(Identity { takeovers: old.takeovers + 1, ..old });
        store.amend_identity("a\0", &mut count).unwrap();
        store.found_authority(&keys).unwrap().key
    };
    let keys = thread::scope(|scope| {
        ["a", "b", "c", "d"]
            .map(|name| scope.spawn(move || start(name)))
            .map(|it| it.join().unwrap())
    });
    let store = database.connect();
    assert_eq!(keys, [(); 4].map(|()| store.authority().unwrap().unwrap().key));
    let changed = store.changed(Edition::default()).unwrap();
    let [(edition, Credential::Node(Identity { takeovers: 4, .. }))] = changed[..] else {
        panic!("{changed:?}")
    };
    assert_eq!(store.changed(edition).unwrap(), []);
}

fn pruning_needs_the_horizon_that_it_started_from_and_bars_what_is_behind_it(database: &Database) {
    let store = &*database.connect();
    append(store, &[("a", 1), ("a", 2), ("b", 1), ("a", 3)]);
    let digest = |hour, position| Digest {
        horizon: Horizon { second: at(hour).as_second(), position: Position(position) },
        format: u32::MAX,
        body: vec![7],
    };
    let prune = |from, digest| store.upkeep().prune("a", from, &digest).unwrap();
    assert_eq!([prune(None, digest(1, 1)), prune(None, digest(2, 2))], [1, 0]);
    assert_eq!(prune(Some(digest(1, 1).horizon), digest(2, 2)), 1);
    assert_eq!(append(store, &[("a", 0), ("a", 2), ("b", 0)]), [None, None, Some(5)]);
    assert_eq!(history(store, "a", 0), [passing("a", 3)]);
    let Digest { format, body, .. } = store.upkeep().digest("a").unwrap().unwrap();
    assert_eq!((format, body), (u32::MAX, vec![7]));
}
