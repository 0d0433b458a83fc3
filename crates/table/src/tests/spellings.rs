//! The ways in which times and numbers are spelled, and how a doubt between them is settled.

use proptest::prelude::*;

use super::*;

fn times(cells: &[&str], options: &Options) -> std::result::Result<Vec<String>, String> {
    let rows = cells.iter().enumerate().map(|(at, cell)| format!("{cell};{at};x\n"));
    let records = read_with(format!("time;node;case\n{}", rows.collect::<String>()), options)?;
    Ok(records.iter().map(|record| record.time.to_string()).collect())
}

fn numbers(cells: &[&str], decimal: Option<Decimal>) -> std::result::Result<Vec<f64>, String> {
    let rows = cells.iter().enumerate().map(|(at, cell)| format!("177436620{at};a;x;{cell}\n"));
    let table = format!("time;node;case;seconds\n{}", rows.collect::<String>());
    let records = read_with(table, &Options { decimal, ..Options::default() })?;
    Ok(results(&records).iter().filter_map(CaseResult::seconds).collect())
}

#[test]
fn the_usual_spellings_of_a_time_agree() {
    for cell in [
        "2026-03-24T15:30:00Z",
        "2026-03-24 21:00:00+05:30",
        "2026-03-24 11:30:00 -0400",
        "2026-03-24 15:30",
        "2026-03-24 15:30:00.000 UTC",
        "2026-03-24 16:30:00 +0100 CET",
        "2026/03/24 15:30:00",
        "24.03.2026 15:30",
        "3/24/26 15:30",
        "26年3月24日 15:30",
        "202603241530",
        "202603241530.0",
        "20260324153000000",
        "3/24/2026 3:30 PM",
        "24-Mar-26 15:30",
        "March 24th, 2026 at 3:30 p.m.",
        "Tue Mar 24 15:30:00 UTC 2026",
        "Tue Mar 24 15:30:00 2026",
        "Tue, 24 Mar 2026 15:30:00 GMT",
        "24/Mar/2026:15:30:00 +0000",
        "15:30 March 24, 2026",
        "2026年3月24日 15:30",
        "20260324T153000Z",
        "20260324153000",
        "1774366200",
        "1774366200,0",
        "1,774,366,200",
        "1.7743662e9",
        "1774366200000",
        "1774366200000000000",
    ] {
        assert_eq!(
            times(&[cell], &Options::default()),
            Ok(vec!["2026-03-24T15:30:00Z".into()]),
            "{cell}"
        );
    }
    assert_eq!(
        times(&["20260324", "1774366200.123456789", "3/24/2026 12:05 AM"], &Options::default())
            .unwrap(),
        ["2026-03-24T00:00:00Z", "2026-03-24T15:30:00.123456789Z", "2026-03-24T00:05:00Z"]
    );
}

#[test]
fn times_that_cannot_be_are_refused() {
    for cell in [
        "2026-02-30",
        "13/13/2026",
        "2026-03-24 25:00",
        "10:00",
        "3/24/2026 13:00 PM",
        "46085.5",
        "46085",
        "9999-01-01",
        "35.20",
        "16215",
        "260324",
        "24032026",
        "260324153000",
        "01032026153000",
        "1.77437E+09",
        "2.02603E+11",
    ] {
        assert!(times(&[cell], &Options::default()).is_err(), "{cell}");
    }
}

#[test]
fn day_and_month_are_settled_by_any_row_or_by_the_flag() {
    let unsettled = Options::default();
    let message = times(&["04/04/2026", "03/04/2026"], &unsettled).unwrap_err();
    assert!(
        message.starts_with("line 3, column time") && message.contains("--date-order"),
        "{message}"
    );
    assert_eq!(
        times(&["03/04/2026", "24/04/2026"], &unsettled).unwrap()[0],
        "2026-04-03T00:00:00Z"
    );
    assert_eq!(
        times(&["03/04/2026", "04/24/2026"], &unsettled).unwrap()[0],
        "2026-03-04T00:00:00Z"
    );
    assert!(times(&["24/04/2026", "04/24/2026"], &unsettled).unwrap_err().contains("one order"));
    let mdy = Options { date_order: Some(DateOrder::Mdy), ..Options::default() };
    assert_eq!(times(&["03/04/2026"], &mdy).unwrap(), ["2026-03-04T00:00:00Z"]);
}

#[test]
fn a_short_year_may_come_first() {
    let now = Options { now: "2026-12-31T00:00:00Z".parse().ok(), ..Options::default() };
    for cell in ["26-03-24", "26/03/24", "26.03.24"] {
        let message = times(&[cell], &now).unwrap_err();
        assert!(
            message.ends_with("dmy for 2024-03-26 or --date-order ymd for 2026-03-24"),
            "{message}"
        );
    }
    let ymd = Options { date_order: Some(DateOrder::Ymd), ..now.clone() };
    for (cells, options) in [
        (&["26-03-24"][..], &ymd),
        (&["26-03-24", "26-03-30"], &now),
        (&["24/03/26", "30/03/26"], &now),
    ] {
        assert_eq!(times(cells, options).unwrap()[0], "2026-03-24T00:00:00Z");
    }
    assert_eq!(times(&["2026032415"], &now).unwrap(), ["2026-03-24T15:00:00Z"]);
}

#[test]
fn a_time_in_the_future_is_refused_unless_it_is_being_taken_back() {
    let now = Options { now: "2026-03-24T12:00:00Z".parse().ok(), ..Options::default() };
    assert!(times(&["2026-03-24 12:04"], &now).is_ok());
    assert!(times(&["2026-03-24 13:00"], &now).unwrap_err().contains("--time-zone"));
    assert!(times(&["2062-03-24"], &now).unwrap_err().contains("is in the future"));
    assert!(times(&["2062-03-24"], &Options { is_undoing: true, ..now }).is_ok());
}

#[test]
fn a_zones_short_name_needs_the_zone() {
    let cells =
        ["2026-07-01 12:00", "Sun Oct 25 02:30:00 CET 2026", "Sun Oct 25 02:30:00 CEST 2026"];
    assert!(times(&cells, &Options::default()).unwrap_err().contains("--time-zone"));
    let time_zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").ok();
    assert_eq!(
        times(&cells, &Options { time_zone, ..Options::default() }).unwrap(),
        ["2026-07-01T10:00:00Z", "2026-10-25T01:30:00Z", "2026-10-25T00:30:00Z"]
    );
}

#[test]
fn the_decimal_mark_is_settled_by_any_row_or_by_the_flag() {
    for cell in ["1234.5", "1234,5", "1,234.5", "1.234,5", "1\u{a0}234,5", "1'234.5", "1,2345E+03"]
    {
        assert_eq!(numbers(&[cell], None), Ok(vec![1234.5]), "{cell}");
    }
    assert_eq!(numbers(&["1,234", "0,125"], None).unwrap(), [1.234, 0.125]);
    assert_eq!(numbers(&["1,234", "0.125"], None).unwrap(), [1234.0, 0.125]);
    assert_eq!(numbers(&["1.234", "2,5"], None).unwrap(), [1234.0, 2.5]);
    assert_eq!(numbers(&["1.234", "7"], None).unwrap(), [1.234, 7.0]);
    assert_eq!(numbers(&["1,234"], Some(Decimal::Comma)).unwrap(), [1.234]);
    for cells in [&["1,234"][..], &["0.5", "0,5"]] {
        assert!(numbers(cells, None).unwrap_err().contains("--decimal"));
    }
    for cell in ["1,2,3", "1.2.3", "12 34", "5 ms"] {
        assert!(numbers(&[cell], None).is_err(), "{cell}");
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn a_spelled_out_time_reads_back(second in 946_684_800..2_000_000_000i64, layout in prop::sample::select(&[
        "%s", "%F %T", "%Y/%m/%d %T", "%d.%m.%Y %T", "%b %-d, %Y %-I:%M:%S %p", "%a %b %e %T %Y",
    ][..])) {
        let time = Timestamp::from_second(second).unwrap();
        let cell = time.strftime(layout).to_string();
        prop_assert_eq!(times(&[&cell], &Options::default()), Ok(vec![time.to_string()]));
    }

    #[test]
    fn whatever_is_accepted_is_in_range(cell in "([0-9]{1,5}|[-+:/., Te]|pm|mar|Z|−|é){1,12}") {
        for number in numbers(&[&cell], None).unwrap_or_default() {
            prop_assert!(number.is_finite() && number >= 0.0);
        }
        for time in times(&[&cell], &Options::default()).unwrap_or_default() {
            prop_assert!(("1970".."9000").contains(&time.as_str()));
        }
    }
}
