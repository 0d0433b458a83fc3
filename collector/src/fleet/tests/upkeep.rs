//! Pruning changes no answer, and retiring a node takes no evidence away.

use gpuvitals_model::{
    Outcome,
    finding::Cause,
    rollout::{GateQuery, Verdict},
};
use jiff::SignedDuration;

use super::*;
use crate::store::{Digest, Horizon};

on_both_stores![
    pruning_changes_no_answer_whatever_comes_late_or_again,
    a_record_that_arrives_during_pruning_is_not_deleted_unread,
    age_counts_from_the_newest_record_or_the_clock_whichever_is_earlier,
    a_retired_node_is_still_evidence_and_comes_back_with_a_newer_record,
];

fn append(fleet: &Fleet, records: impl IntoIterator<Item = Record>) {
    fleet.append(&Vec::from_iter(records.into_iter().map(entry))).unwrap();
}

fn prune(fleet: &Fleet, hour: i64) -> u64 {
    let (nodes, _) = fleet.expiry(SignedDuration::ZERO).unwrap();
    nodes.iter().map(|node| fleet.prune(node, at(hour)).unwrap()).sum()
}

/// All eight nodes take a driver that gives wrong results, and the first has a bad GPU as well.
fn bad_rollout() -> Vec<Record> {
    let runs = (0..12).flat_map(|hour| (0..8).map(move |node| (node, hour)));
    let record = |(node, hour): (i64, i64)| {
        run(&format!("n{node}"), hour, |run| {
            let fail = |blame| Failure { blame, ..Failure::new(Class::WrongResult, "differs") };
            if hour >= 4 + node / 2 {
                run.versions.insert("driver".into(), "580".into());
                run.results.iter_mut().for_each(|it| it.outcome = fail(Blame::Stack).into());
            }
            let mut own = run.results[1].clone();
            own.case = CaseName::new("b");
            own.outcome = if node == 0 { fail(Blame::Gpu).into() } else { Outcome::Pass };
            run.results.push(own);
        })
    };
    runs.map(record).collect()
}

fn verdict(fleet: &Fleet) -> Verdict {
    fleet.refresh().unwrap().analysis.gate(&GateQuery::new("driver", "580")).verdict
}

fn pruning_changes_no_answer_whatever_comes_late_or_again(database: &Database) {
    let whole = open(database);
    append(&whole, bad_rollout());
    let expected = answers(&whole);
    assert_eq!(verdict(&whole), Verdict::Stop);

    for seed in 0..10 {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut records = bad_rollout();
        records.sort_by_cached_key(|record| record.time.as_second() + rng.random_range(0..12_000));
        let database = &database.another();
        // The reader stands for another process, which hears of no pruning.
        let (mut fleet, reader, mut pruned) = (open(database), open(database), 0);
        for sent in (0..records.len()).step_by(4) {
            let due = records[sent..].iter().map(|record| record.time).min().unwrap();
            match rng.random_range(0..7) {
                0 => fleet = open(database),
                1 => fleet.replica.save_checkpoints(0).unwrap(),
                2 => drop(fleet.refresh().unwrap()),
                3 => drop(reader.refresh().unwrap()),
                _ => pruned += prune(&fleet, due.duration_since(at(0)).as_hours()),
            }
            append(&fleet, records[sent..sent + 4].to_vec());
            append(&fleet, [records[rng.random_range(0..=sent)].clone()]);
        }
        assert!(pruned > 0 && pruned as usize + stored(&fleet).len() == records.len());
        assert_eq!(answers(&fleet), expected, "seed {seed}");

        prune(&fleet, 99);
        append(&fleet, bad_rollout());
        assert_eq!(import(&fleet, bad_rollout()), Imported { too_old: 96, ..Imported::default() });
        assert_eq!(stored(&fleet), []);
        assert_eq!(answers(&reader), expected, "seed {seed}, in another process");
        assert_eq!(answers(&open(database)), expected, "seed {seed}, restarted");
    }
}

fn a_record_that_arrives_during_pruning_is_not_deleted_unread(database: &Database) {
    let fleet = open(database);
    append(&fleet, [passing("a", 2), passing("a", 1)]);
    let horizon = Horizon { second: at(2).as_second(), position: Position::START.next() };
    let stale = Digest { horizon, format: NodeState::FORMAT, body: Vec::new() };
    assert_eq!(fleet.store.upkeep().prune("a", None, &stale).unwrap(), 0);
    assert_eq!(stored(&fleet).len(), 2);
}

fn age_counts_from_the_newest_record_or_the_clock_whichever_is_earlier(database: &Database) {
    let (fleet, day) = (open(database), SignedDuration::from_hours(24));
    append(&fleet, [passing("a", -9000)]);
    assert_eq!(fleet.expiry(day).unwrap().1, at(-9024));
    append(&fleet, [passing("b", 500_000)]);
    assert!(fleet.expiry(day).unwrap().1 <= jiff::Timestamp::now() - day);
}

#[test]
fn a_damaged_digest_is_an_error_and_never_an_empty_history() {
    let database = &Database::sqlite();
    append(&open(database), bad_rollout());
    prune(&open(database), 99);
    let file = rusqlite::Connection::open(database.path()).unwrap();
    file.execute_batch("UPDATE digests SET body = x'00' WHERE node = 1").unwrap();
    let error = open(database).refresh().err().unwrap().to_string();
    assert!(error.contains("pruned records of node \"n0\""), "{error}");
}

fn a_retired_node_is_still_evidence_and_comes_back_with_a_newer_record(database: &Database) {
    let fleet = open(database);
    append(&fleet, bad_rollout());
    let listed = |fleet: &Fleet| answers(fleet).nodes.len();
    let blames_a_gpu = || answers(&fleet).findings.iter().any(|it| it.cause == Cause::Gpu);
    assert!(blames_a_gpu());

    let nodes = Vec::from_iter((0..8).map(|node| format!("n{node}")));
    fleet.set_retired(&nodes, Some(at(20))).unwrap();
    assert_eq!((listed(&fleet), blames_a_gpu(), verdict(&fleet)), (0, false, Verdict::Stop));
    append(&fleet, [passing("n0", -1), passing("n1", 21)]);
    assert_eq!([listed(&fleet), listed(&open(database))], [1, 1]);
    open(database).set_retired(&nodes, None).unwrap();
    assert_eq!((listed(&fleet), blames_a_gpu()), (8, true));
}
