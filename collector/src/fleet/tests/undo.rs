//! Undoing an import leaves what there would be without it, in every process.

use super::*;
use crate::Undone;

on_both_stores![
    undoing_any_import_leaves_what_the_others_would_have,
    rows_that_were_there_before_stay_however_often_it_is_undone,
    what_an_agent_sent_stays_as_it_was,
    rows_of_no_known_import_are_taken_out_by_what_they_say,
    pruned_rows_stay_and_later_ones_go,
];

fn undo(fleet: &Fleet, records: impl IntoIterator<Item = Record>) -> Undone {
    let records = Vec::from_iter(records);
    fleet.undo_import(import_id(&records), records.into_iter().map(Ok::<_, FleetError>)).unwrap()
}

fn timed(node: &str, hour: i64, case: &str, seconds: f64) -> Record {
    run(node, hour, |run| {
        for result in &mut run.results {
            (result.case, result.measure) = (CaseName::new(case), Some(Measure::Seconds(seconds)));
        }
    })
}

fn undoing_any_import_leaves_what_the_others_would_have(database: &Database) {
    let files = [
        history(),
        vec![timed("a", 2, "a", 7.0), timed("new", 5, "a", 1.0)],
        vec![timed("a", 2, "a", 9.0), timed("b", 9, "b", 1.0), timed("c", 900, "a", 1.0)],
    ];
    for undone in 0..files.len() {
        let (database, without) = (&database.another(), &database.another());
        let (fleet, other_process, expected) = (open(database), open(database), open(without));
        for (at, file) in files.iter().enumerate() {
            import(&fleet, file.clone());
            if at != undone {
                import(&expected, file.clone());
            }
        }
        other_process.refresh().unwrap();
        undo(&fleet, files[undone].clone());
        // Its checkpoints are void by now.
        other_process.replica.save_checkpoints(0).unwrap();
        assert_eq!(stored(&fleet), stored(&expected), "file {undone}");
        for fleet in [&open(database), &fleet, &other_process] {
            assert_eq!(answers(fleet), answers(&expected), "file {undone}");
        }
        for fleet in [&fleet, &expected] {
            fleet.append(&[entry(passing("new", 20)), entry(passing("a", 20))]).unwrap();
        }
        assert_eq!(answers(&fleet), answers(&expected), "file {undone}, and later runs");
    }
}

fn rows_that_were_there_before_stay_however_often_it_is_undone(database: &Database) {
    let (fleet, grown) = (open(database), [passing("a", 1), passing("a", 2)]);
    import(&fleet, [passing("a", 1)]);
    import(&fleet, grown.clone());
    import(&fleet, grown.clone());
    assert_eq!(undo(&fleet, grown.clone()), Undone { removed: 1, kept: 1, ..Undone::default() });
    assert_eq!(undo(&fleet, grown), Undone { absent: 1, kept: 1, ..Undone::default() });
    assert_eq!(stored(&fleet), [passing("a", 1)]);
}

fn what_an_agent_sent_stays_as_it_was(database: &Database) {
    let fleet = open(database);
    let sent =
        Record { id: gpuvitals_model::RecordId([9; 16]), origin: Origin::Agent, ..passing("a", 1) };
    fleet.append(&[entry(sent.clone())]).unwrap();
    import(&fleet, [timed("a", 1, "b", 1.0)]);
    assert_eq!(undo(&fleet, [timed("a", 1, "b", 1.0)]).restored, 1);
    assert_eq!(undo(&fleet, [sent.clone()]).kept, 1);
    assert_eq!(stored(&fleet), [sent]);
}

fn rows_of_no_known_import_are_taken_out_by_what_they_say(database: &Database) {
    let (fleet, future) = (open(database), passing("a", 320_000));
    assert!(fleet.import(ImportId([0; 16]), [Ok::<_, FleetError>(future.clone())]).is_err());
    // As the last release imported them.
    fleet.append(&[entry(passing("a", 1)), entry(future.clone())]).unwrap();
    import(&fleet, [timed("a", 1, "b", 1.0)]);
    assert_eq!(undo(&fleet, [timed("a", 1, "a", 5.0)]).kept, 1);
    let undone = undo(&fleet, [passing("a", 1), future]);
    assert_eq!(undone, Undone { removed: 1, restored: 1, ..Undone::default() });
    assert_eq!(stored(&fleet), [timed("a", 1, "b", 1.0)]);
}

fn pruned_rows_stay_and_later_ones_go(database: &Database) {
    let (fleet, file) = (open(database), [1, 2, 3].map(|hour| passing("a", hour)));
    import(&fleet, file.clone());
    assert_eq!(fleet.prune("a", at(2)).unwrap(), 1);
    assert_eq!(undo(&fleet, file), Undone { removed: 2, too_old: 1, ..Undone::default() });
    assert_eq!(answers(&fleet).nodes[0].0.runs, 1);
}
