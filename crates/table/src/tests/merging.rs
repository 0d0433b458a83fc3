//! Rows join into the same records whatever their order, and however often they come.

use gpuvitals_model::{Origin, RecordId, Status};
use proptest::prelude::*;

use super::*;

const HEADER: &str =
    "time,node,gpu,case,status,seconds,memory_bytes,temperature_c,version.driver\n";

/// Each row starts with a digit, which stands for that second of 1970.
fn table(rows: &str) -> String {
    HEADER.to_owned()
        + &String::from_iter(
            rows.lines().map(|row| format!("1970-01-01T00:00:0{}Z{}\n", &row[..1], &row[1..])),
        )
}

fn rows(rows: &str) -> Vec<Record> {
    read(table(rows))
}

#[test]
fn rows_of_one_result_fill_each_others_gaps() {
    assert_eq!(rows("1,a,g,x,,2,,50,\n1,a,g,x,,,9,55,580"), rows("1,a,g,x,,2,9,55,580"));
}

#[test]
fn of_repeats_a_failure_stands_and_else_the_best_time() {
    let results = results(&rows("1,a,g,x,,3,,,\n1,a,g,x,,2,,,\n1,a,g,y,fail,,,,\n1,a,g,y,,1,,,"));
    assert_eq!(results[0].seconds(), Some(2.0));
    assert_eq!((results[1].outcome.status(), results[1].seconds()), (Status::Fail, None));
}

#[test]
fn one_run_cannot_have_two_versions() {
    let message = error(table("1,a,g,x,,,,,570\n1,a,g,y,,,,,580"));
    assert!(
        message.starts_with("version.driver of a at 1970-01-01T00:00:01Z is both"),
        "{message}"
    );
}

#[test]
fn a_later_file_corrects_an_import_but_only_adds_to_an_agents_run() {
    let run = |text| rows(text).remove(0);
    let (stored, later) = (run("1,a,g,x,,2,9,,570"), run("1,a,g,x,,3,,,580\n1,a,h,x,,4,,,"));
    assert_eq!(updated(&stored, stored.clone()), None);
    assert_eq!(updated(&stored, later.clone()), Some(run("1,a,g,x,,3,9,,580\n1,a,h,x,,4,,,")));

    let sent = |record| Record { id: RecordId([1; 16]), origin: Origin::Agent, ..record };
    assert!(is_same(&sent(stored.clone()), &later));
    assert!(!is_same(
        &sent(stored.clone()),
        &Record { id: RecordId([2; 16]), ..sent(stored.clone()) }
    ));
    assert_eq!(updated(&sent(stored), later), Some(sent(run("1,a,g,x,,2,9,,570\n1,a,h,x,,4,,,"))));
}

#[test]
fn only_rows_that_say_the_same_are_taken_out() {
    let run = |text| rows(text).remove(0);
    let stored = run("1,a,g,x,,2,,,570\n1,a,h,x,,4,,,");
    assert_eq!(without(&stored, &stored), None);
    assert_eq!(without(&stored, &run("1,a,h,x,,4,,,")), Some(run("1,a,g,x,,2,,,570")));
    for other in ["1,a,h,x,,5,,,", "1,a,h,x,,,,,", "1,a,h,y,,4,,,"] {
        assert_eq!(without(&stored, &run(other)).as_ref(), Some(&stored));
    }
}

#[test]
fn ids_stay_as_stored_data_has_them() {
    assert_eq!(rows("1,a,g,x,,,,,")[0].id.to_string(), "d60fba588ac26911b676f155265f7aee");
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn order_and_duplicates_change_nothing(
        (lines, shuffled) in prop::collection::vec("[12],a,[gh]?,[xy],(fail|skipped|),[123]?,[45]?,[67]?,(580)?\n", 1..16)
            .prop_flat_map(|lines| (Just(lines.clone()), Just([&lines[..], &lines[..]].concat()).prop_shuffle()))
    ) {
        prop_assert_eq!(rows(&lines.concat()), rows(&shuffled.concat()));
    }
}
