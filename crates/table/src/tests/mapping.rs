//! Tables with their own names and units, and rows that must not be believed.

use gpuvitals_model::Status;

use super::*;

const THEIRS: &str = "\
Day,Clock,cabinet,node,kernel,size,Time (ms),metric,drv
2026-03-24,10:00,c2,9,gemm,64,0.35,speed,580.65.06
2026-03-24,10:00,c2,9,gemm,64,512,memory,580.65.06
";

fn mapped(columns: &str, values: &str, conditions: &str, unit: Option<Unit>) -> Options {
    fn each<T: std::str::FromStr<Err: std::fmt::Debug>>(list: &str) -> Vec<T> {
        list.split_terminator(';').map(|it| it.parse().unwrap()).collect()
    }
    let mapping = Mapping {
        columns: each(columns),
        values: each(values),
        conditions: each(conditions),
        unit,
    };
    Options { mapping, ..Options::default() }
}

#[test]
fn any_table_reads_as_ours_with_the_flags() {
    let columns = "time=day;time=clock;node=cabinet;node=node;rack=cabinet;case=kernel;case=size;\
                   seconds=time_ms;version.driver=drv";
    let ours = "time,node,rack,gpu_model,case,seconds,version.driver\n\
                2026-03-24T10:00Z,c2-9,c2,H100,gemm/64,0.00035,580.65.06";
    let json = r#"{"Day":"2026-03-24","Clock":"10:00","cabinet":"c2","node":9,"kernel":"gemm","size":64,"Time (ms)":0.35,"metric":"speed","drv":"580.65.06"}"#;
    for (table, condition) in [(THEIRS, "metric=speed"), (THEIRS, "metric!=memory"), (json, "")] {
        let options = mapped(columns, "gpu_model=H100", condition, Some(Unit::Ms));
        assert_eq!(read_with(table, &options), Ok(read(ours)));
    }
}

#[test]
fn a_throughput_that_a_flag_asks_for_is_taken_over_a_column_called_seconds() {
    let options = mapped("throughput=tokens", "time=2026-03-24;node=a", "", None);
    let ours = "time,node,case,throughput\n2026-03-24,a,x,900";
    assert_eq!(read_with("case,seconds,tokens\nx,60,900", &options), Ok(read(ours)));
}

#[test]
fn a_whole_number_gives_one_name_however_it_is_written() {
    let options = mapped("case=kernel;case=size", "time=2026-03-24;node=a", "", None);
    let records =
        read_with("kernel;size;seconds\nx;4096;1\nx;4096.0;1\nx;4\u{a0}096;1\nx;0.5;1", &options);
    let cases = results(&records.unwrap()).into_iter().map(|it| it.case.to_string());
    assert_eq!(Vec::from_iter(cases), ["x/0.5", "x/4096"]);
}

#[test]
fn a_column_called_time_may_hold_durations() {
    let table = "node,case,time\na,x,35.20\na,y,63896\na,z,16215000\n";
    assert!(error(table).contains("If it is a duration, give --column seconds="));
    let options = mapped("seconds=time", "time=2026-03-24;node=b", "", Some(Unit::Us));
    let ours = "time,node,case,seconds\n2026-03-24,b,x,0.0000352\n2026-03-24,b,y,0.063896\n2026-03-24,b,z,16.215";
    assert_eq!(read_with(table, &options), Ok(read(ours)));
}

#[test]
fn a_refusal_lists_the_columns_found_and_those_missing() {
    let refusal = |table, columns, values, unit| {
        read_with(table, &mapped(columns, values, "", unit)).unwrap_err()
    };
    let all = "time=2026-03-24;node=a;case=x";
    for (message, expected) in [
        (
            error("Results\nhost;when;score\na;1;2\n"),
            "line 2: columns are missing: time, node, case, seconds or throughput or status. Columns found: host, when, score.",
        ),
        (
            error(r#"{"host": "a", "case": "x", "seconds": 1}"#),
            "missing: time, node. Columns found: host, case, seconds.",
        ),
        (
            error("time,node,case,latency\n2026-03-24,a,x,1"),
            "missing: seconds or throughput or status. Columns found: time, node, case, latency.",
        ),
        (refusal(THEIRS, "seconds=typo", all, None), "missing: \"typo\". Columns found: Day,"),
        (refusal(r#"{"seconds": 1}"#, "gpu=typo", all, None), "missing: \"typo\""),
        (refusal(THEIRS, "throughput=size", all, Some(Unit::Ms)), "seconds, which --unit is for"),
        (
            refusal(THEIRS, "seconds=metric", all, None),
            "line 2, column metric (seconds): \"speed\"",
        ),
        (refusal(THEIRS, "node=cabinet", all, None), "node is given more than once"),
        (refusal(THEIRS, "seconds=size;seconds=size", all, None), "takes one --column"),
        (refusal("ms,MS\n1,2", "seconds=ms", all, Some(Unit::Ms)), "two columns \"MS\""),
        (error("1,2,3\n4,5,6\n"), "it has no header"),
    ] {
        assert!(message.contains(expected), "{message}");
    }
    assert!("driver=580".parse::<Assignment>().unwrap_err().contains("version.COMPONENT"));
}

#[test]
fn a_row_with_neither_a_measurement_nor_a_status_is_no_pass_and_undoes_none() {
    let rows = |rows: &str| {
        read(format!("time,node,case,seconds,status\n{}", rows.replace('@', "2026-03-24,a")))
    };
    let statuses = results(&rows("@,w,,\n@,x,1,\n@,y,,pass\n@,z,NA,"));
    let statuses = statuses.iter().map(|result| result.outcome.status());
    assert!(statuses.eq([Status::Skipped, Status::Pass, Status::Pass, Status::Skipped]));
    assert_eq!(rows("@,x,,\n@,x,1,"), rows("@,x,1,"));
    assert_eq!(updated(&rows("@,x,1,")[0], rows("@,x,,").remove(0)), None);
}

#[test]
fn words_in_place_of_a_version_or_a_unit_in_a_name_are_not_taken_at_face_value() {
    let table = |version| {
        format!(
            "time,node,case,status,latency_ms,version.driver\n1780000000,n,a,pass,2,{version}\n"
        )
    };
    assert!(run_of(&read(table("Unknown"))[0]).versions.is_empty());
    for message in [
        "Failed to initialize NVML: Driver/library version mismatch",
        "sh: nvidia-smi: command not found",
    ] {
        assert!(error(table(message)).contains("error message"), "{message}");
    }
    let refusal = read_with(table("570"), &mapped("seconds=latency_ms", "", "", None)).unwrap_err();
    assert!(refusal.to_string().contains("--unit ms"), "{refusal}");
}

#[test]
fn a_version_that_a_spreadsheet_spoilt_is_refused_unless_it_is_marked_as_text() {
    let table = |version: &str| {
        format!("time;node;case;seconds;version.driver\n2026-03-24;a;x;1;{version}")
    };
    for spoilt in [
        "#VALUE!",
        "#NAME?",
        "#¡VALOR!",
        "####",
        "Err:502",
        "5.7017208E+07",
        "5,70E+07",
        "57017208",
        "57.017.208",
        "570,172,08",
        "10-Sep",
        "2/5/2001",
    ] {
        assert!(error(table(spoilt)).contains("spreadsheet"), "{spoilt}");
        let marked = read(table(&format!("'{spoilt}")));
        assert_eq!(run_of(&marked[0]).versions["driver"], spoilt);
        assert!(
            read_with(table(spoilt), &Options { is_undoing: true, ..Options::default() }).is_ok()
        );
        for format in [Format::Csv, Format::Jsonl] {
            assert_eq!(read(round_trip::write(&marked, format)), marked);
        }
    }
    for sound in ["570.172.08", "535.104.12", "580", "5017e08", "#1 SMP", "24.03", "2.8.0+cu128"] {
        assert_eq!(run_of(&read(table(sound))[0]).versions["driver"], sound);
    }
    assert!(error(table("580").replace(";a;", ";#REF!;")).contains("column node: \"#REF!\""));
}
