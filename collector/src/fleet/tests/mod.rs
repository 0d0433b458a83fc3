//! The view follows from the history alone, and imports merge.

mod format;
mod undo;
mod upkeep;

use std::ops::ControlFlow;

use gpuvitals_model::{
    Blame, Body, CaseName, Class, Failure, Measure, Origin, Record,
    finding::{Advisory, Finding},
    node::{NodeHistory, NodeStatus},
    rollout::Rollout,
};
use gpuvitals_proto::v1::PackedRecord;
use rand::{Rng, SeedableRng, seq::SliceRandom};
use rand_chacha::ChaCha8Rng;

use super::{node::NodeState, *};
use crate::{
    fixtures::{at, entry, passing, run},
    store::{
        ImportId, Position,
        tests::{Database, on_both_stores},
    },
};

on_both_stores![
    order_duplicates_restarts_and_other_writers_change_nothing,
    a_run_may_be_imported_in_pieces_and_again,
    an_import_never_changes_or_doubles_what_an_agent_sent,
    an_import_with_one_bad_record_stores_nothing,
    imported_history_stands_at_its_newest_row_and_a_live_fleet_at_the_clock,
];

fn open(database: &Database) -> Fleet {
    Fleet::open(&database.path(), IfMissing::Create).unwrap()
}

fn import_id(records: &[Record]) -> ImportId {
    ImportId(xxhash_rust::xxh3::xxh3_128(format!("{records:?}").as_bytes()).to_be_bytes())
}

fn import(fleet: &Fleet, records: impl IntoIterator<Item = Record>) -> Imported {
    let records = Vec::from_iter(records);
    fleet.import(import_id(&records), records.into_iter().map(Ok::<_, FleetError>)).unwrap()
}

fn stored(fleet: &Fleet) -> Vec<Record> {
    let mut records = Vec::new();
    let mut keep = |packed: std::result::Result<PackedRecord, _>| {
        records.push(packed.unwrap().unpack().unwrap());
        ControlFlow::Continue(())
    };
    fleet.records(&mut keep).unwrap();
    records
}

#[derive(Debug, PartialEq)]
struct Answers {
    findings: Vec<Finding>,
    rollouts: Vec<Rollout>,
    advisories: Vec<Advisory>,
    nodes: Vec<(NodeStatus, NodeHistory)>,
}

fn answers(fleet: &Fleet) -> Answers {
    let snapshot = fleet.refresh().unwrap();
    Answers {
        findings: snapshot.analysis.findings().to_vec(),
        rollouts: snapshot.analysis.rollouts().to_vec(),
        advisories: snapshot.analysis.advisories().to_vec(),
        nodes: fleet.nodes_with_history(&snapshot).collect(),
    }
}

/// Two of four nodes take a driver that is slower and breaks a GPU now and then.
fn history() -> Vec<Record> {
    let nodes = ["a", "b", "c", "d"].into_iter();
    let runs = nodes.flat_map(|node| (0..10).map(move |hour| (node, hour)));
    let record = |(node, hour): (&str, i64)| {
        run(node, hour, |run| {
            if node < "c" && hour >= 6 {
                run.versions.insert("driver".into(), "580".into());
                run.results
                    .iter_mut()
                    .for_each(|result| result.measure = Some(Measure::Seconds(0.002)));
            }
            if node == "a" && hour % 2 == 1 {
                let failure = Failure { blame: Blame::Gpu, ..Failure::new(Class::Crash, "died") };
                run.results[1].outcome = failure.into();
            }
        })
    };
    runs.map(record).collect()
}

fn order_duplicates_restarts_and_other_writers_change_nothing(database: &Database) {
    let in_order = open(database);
    in_order.append(&Vec::from_iter(history().into_iter().map(entry))).unwrap();
    let expected = answers(&in_order);
    assert_eq!(expected.nodes.len(), 4);

    for seed in 0..12 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut records = [history(), history()[..15].to_vec()].concat();
        // Nearly in order as well, which is when checkpoints are of use.
        records.sort_by_cached_key(|record| record.time.as_second() + rng.random_range(0..8000));
        if seed % 2 == 0 {
            records.shuffle(&mut rng);
        }
        let database = &database.another();
        let mut fleet = open(database);
        for batch in records.chunks(3) {
            match rng.random_range(0..6) {
                0 => fleet = open(database),
                1 => fleet.replica.save_checkpoints(rng.random_range(0..4)).unwrap(),
                2 | 3 => drop(fleet.refresh().unwrap()),
                _ => {}
            }
            if rng.random_bool(0.2) {
                import(&open(database), batch.to_vec());
            } else {
                fleet.append(&Vec::from_iter(batch.iter().cloned().map(entry))).unwrap();
            }
        }
        assert_eq!(answers(&fleet), expected, "seed {seed}");
        assert_eq!(answers(&open(database)), expected, "seed {seed}, restarted");
    }
}

fn a_run_may_be_imported_in_pieces_and_again(database: &Database) {
    let fleet = open(database);
    let piece = |slot: usize| {
        run("a", 1, |run| {
            run.gpus = vec![run.gpus[slot].clone()];
            run.results.truncate(1);
        })
    };
    assert_eq!(import(&fleet, [piece(0)]), Imported { added: 1, ..Imported::default() });
    assert_eq!(
        import(&fleet, [piece(1), piece(0)]),
        Imported { merged: 1, unchanged: 1, ..Imported::default() }
    );
    assert_eq!(stored(&fleet), [passing("a", 1)]);
    let (node, _) = fleet.node(&fleet.snapshot().unwrap(), "a").unwrap();
    assert_eq!((node.runs, node.gpus.len()), (1, 2));

    let corrected = run("a", 1, |run| run.results[1].measure = Some(Measure::Seconds(7.0)));
    assert_eq!(import(&fleet, [corrected.clone()]).merged, 1);
    assert_eq!(stored(&fleet), [corrected]);
}

fn an_import_never_changes_or_doubles_what_an_agent_sent(database: &Database) {
    let fleet = open(database);
    let id = gpuvitals_model::RecordId([9; 16]);
    let sent = Record { id, origin: Origin::Agent, ..passing("a", 1) };
    fleet.append(&[entry(sent.clone())]).unwrap();
    let edited = run("a", 1, |run| run.results[0].measure = Some(Measure::Seconds(7.0)));
    assert_eq!(import(&fleet, [sent.clone(), edited]).unchanged, 2);
    assert_eq!(stored(&fleet), [sent]);

    let longer = run("a", 1, |run| run.results[0].case = CaseName::new("another"));
    assert_eq!(import(&fleet, [longer]).merged, 1);
    let [Record { id: kept, origin: Origin::Agent, .. }] = stored(&fleet)[..] else { panic!() };
    assert_eq!(kept, id);
}

fn an_import_with_one_bad_record_stores_nothing(database: &Database) {
    let fleet = open(database);
    let negative = run("b", 1, |run| run.results[0].measure = Some(Measure::Seconds(-1.0)));
    for last in [Ok(negative), Err(FleetError::HoldsReal)] {
        assert!(fleet.import(ImportId([0; 16]), [Ok(passing("a", 1)), last]).is_err());
        assert_eq!(stored(&fleet), []);
    }
}

fn imported_history_stands_at_its_newest_row_and_a_live_fleet_at_the_clock(database: &Database) {
    let fleet = open(database);
    let exported = Record { origin: Origin::Agent, ..passing("b", -9005) };
    import(&fleet, [passing("a", -9000), exported]);
    assert_eq!(fleet.snapshot().unwrap().now(), at(-9000));
    let before = jiff::Timestamp::now();
    let body = Body::Health(Default::default());
    fleet.append(&[entry(Record { origin: Origin::Agent, body, ..passing("c", -9000) })]).unwrap();
    assert!(fleet.snapshot().unwrap().now() >= before);
}

#[test]
fn a_damaged_row_costs_only_its_own_record() {
    let database = &Database::sqlite();
    open(database).append(&[1, 2, 3].map(|hour| entry(passing("a", hour)))).unwrap();
    let file = rusqlite::Connection::open(database.path()).unwrap();
    file.execute_batch("UPDATE records SET body = x'28b52ffd00' WHERE position = 3").unwrap();
    let fleet = open(database);
    assert_eq!(fleet.node(&fleet.snapshot().unwrap(), "a").unwrap().0.runs, 2);
}
