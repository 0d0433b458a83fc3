//! Files read alike however they were saved, and a bad one says where it is bad.

use gpuvitals_model::{Class, EventKind, Measure, Origin, Status};
use proptest::prelude::*;

use super::*;

const CLEAN: &str = "\
time,node,rack,gpu,gpu_model,case,status,class,seconds,memory_bytes,xid,version.cudnn
2026-03-24T10:00:00Z,nœud,Zürich,0,NVIDIA H100,\"gemm:n=2,m=1,k=3,type=f32\",pass,,0.25,1048576,,9.10
2026-03-24T10:00:00Z,nœud,Zürich,1,NVIDIA H100,allreduce,fail,wrong-result,,,,
2026-03-24T11:00:00Z,nœud,Zürich,1,NVIDIA H100,,,,,,79,9.10
";

#[test]
fn rows_become_runs_and_events() {
    let [run, event] = &read(CLEAN)[..] else { panic!() };
    assert_eq!(
        (&*run.node, run.rack.as_deref(), run.origin),
        ("nœud", Some("Zürich"), Origin::Import)
    );
    let run = run_of(run);
    assert_eq!((&*run.stack, &*run.versions["cudnn"], run.gpus.len()), ("system", "9.10", 2));
    let [gemm, allreduce] = &run.results[..] else { panic!() };
    assert_eq!(&*gemm.case, "gemm:m=1,n=2,k=3,type=f32");
    assert_eq!((gemm.measure, gemm.memory_bytes), (Some(Measure::Seconds(0.25)), Some(1 << 20)));
    assert_eq!(
        (allreduce.gpu, allreduce.outcome.failure().unwrap().class),
        (Some(1), Class::WrongResult)
    );
    let Body::Event(event) = &event.body else { panic!() };
    assert_eq!((event.kind, event.code, event.count), (EventKind::Xid, 79, 1));
}

#[test]
fn files_as_people_save_them_read_as_the_clean_one() {
    let (header, rows) = CLEAN.split_once('\n').unwrap();
    let delimited = |delimiter: &str| {
        let pieces = CLEAN.split('"').enumerate();
        let piece = |(at, it): (usize, &str)| {
            if at % 2 == 0 { it.replace(',', delimiter) } else { it.into() }
        };
        pieces.map(piece).collect::<Vec<_>>().join("\"")
    };
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n \n,,,\n"),
        CLEAN.trim_end().into(),
        format!("\u{feff}{CLEAN}\u{feff}{CLEAN}"),
        format!("Nightly \"results, March\nnode,all\n\n{CLEAN}# done\n"),
        format!("```csv\n{CLEAN}```\n"),
        format!("{}\n{rows}", header.to_uppercase().replace('_', " ").replace(',', " ,")),
        delimited("\t"),
        delimited(", "),
        format!("sep=;\n{}", delimited(";"))
            .replace("0.25", "0,25")
            .replace("1048576", "1.048.576")
            .replace("9.10", "9,10"),
        CLEAN
            .replace('ü', "u\u{308}")
            .replace("A H", "A\u{a0}H")
            .replace("pass", "\x1b[32mOK\x1b[0m"),
        CLEAN.replace(",0,", ",0.0,").replace(",79,", ",79.0,").replace("9.10", "'9.10"),
        CLEAN.replace(",,,,\n", ",NA,n/a,0,nan\n").replace("wrong-result", "Wrong Result"),
    ];
    for table in texts {
        assert_eq!(read(&table), read(CLEAN), "{table}");
    }
}

#[test]
fn json_lines_read_as_csv_and_keep_versions_as_text() {
    let json = r#"{"time": 1772668800, "node": "a", "case": "x", "seconds": 1.234, "version.cudnn": 9.10, "rack": null}

        {"Case": "y", "node": "a", "time": "1772668800", "throughput": "7", "versions": {"driver": "580"}}"#;
    let csv = "time,node,case,seconds,throughput,version.cudnn,version.driver\n2026-03-05,a,x,1.234,,9.10,\n2026-03-05,a,y,,7,,580";
    assert_eq!(read(json), read(csv));
}

#[test]
fn a_bad_row_is_named_by_line_and_column() {
    let long = format!("2026-03-01,{},x,,", "n".repeat(1025));
    for (row, expected) in [
        ("2026-03-01,a,x,NaN,", "column seconds: \"NaN\" is not a number"),
        ("2026-03-01,a,x,1e999,", "column seconds: \"1e999\" is not a number"),
        ("2026-03-01,a,x,-0.5,", "column seconds: -0.5 is below 0"),
        ("-1,a,x,,", "column time: \"-1\" is before 1970"),
        ("soon,a,x,,", "column time: \"soon\" is not a time"),
        ("2026-03-01,,x,,", "column node: it is empty"),
        ("2026-03-01,a,,,", "column case: it is empty"),
        ("2026-03-01,a,x,,good", "column status: \"good\" is not one of pass, fail"),
        (&long, "column node: it is over 1024 bytes"),
        ("2026-03-01,a,x", "column seconds: the row has 3 cells and the header 5"),
        ("2026-03-01,a,gemm:m=1,n=2,k=3,1,pass", "column 6: the row has 7 cells"),
        ("2026-03-01,a,\"x,,\n2026-03-02,a,x,,", "column case: a quote is never closed"),
        ("2026-03-01,a,\"x,,\n2026-03-02,a,\"x\",,", "column case: a quote is not closed"),
    ] {
        let message = error(format!(
            "Title\rtime,node,case,seconds,status\r\n2026-03-01,a,\"x\ny\",,\n\n{row}\n"
        ));
        assert!(message.starts_with(&format!("line 6, {expected}")), "{message}");
    }
}

#[test]
fn a_file_that_is_no_table_says_what_it_is() {
    for (file, expected) in [
        (&b" \n"[..], "it is empty"),
        (b"hello", "no header"),
        (b"Title\ntime,host,case\n", "line 2: columns are missing: node"),
        (b"time,node,case,Node\n", "two columns \"Node\""),
        (b"[\n{}\n]", "JSON array"),
        (b"{\"time\": 1, \"time\": 2}", "two keys"),
        (b"{\"time\": 1,\n", "line 1, column 11"),
        (b"\x1f\x8b", "unpack it"),
        (b"t\0i\0m\0e\0", "--encoding"),
        (
            b"time,node,case\n2026-03-01,n\xe9,x\n",
            "line 2: it is not valid text; give the file's --encoding",
        ),
    ] {
        assert!(error(file).contains(expected), "{}", error(file));
    }
}

#[test]
fn a_line_without_end_is_refused_before_it_fills_the_memory() {
    let error = Reader::new(io::repeat(b'x'), &Options::default()).err().unwrap();
    assert_eq!(error.to_string(), "line 1: it is over 16 MiB long");
}

#[test]
fn unknown_columns_are_remarked_on() {
    let reader = Reader::new(&b"time,node,case,second\n"[..], &Options::default()).unwrap();
    assert_eq!(reader.remarks(), ["unknown columns were ignored: second"]);
}

#[test]
fn text_that_its_encoding_could_not_decode_is_refused() {
    let table = "time,node,case\n2026-03-01,n\u{fffd},x\n";
    let options = Options { is_transcoded: true, ..Options::default() };
    assert!(read_with(table, &options).unwrap_err().starts_with("line 2: it is not valid text"));
    assert_eq!(read(table)[0].node, "n\u{fffd}");
}

#[test]
fn a_command_on_a_node_need_not_say_when_or_where() {
    let options =
        Options { time: Some(Timestamp::UNIX_EPOCH), node: Some("a".into()), ..Options::default() };
    let records = read_with("warming up\ncase,seconds\nx,1\n", &options).unwrap();
    assert_eq!(records, read("time,node,case,seconds\n1970-01-01,a,x,1"));
}

#[test]
fn nothing_that_tells_of_trouble_is_dropped() {
    let records =
        read("time,node,case,class,seconds,xid\n2026-03-01,a,x,crash,,\n2026-03-02,a,x,,1,48\n");
    assert_eq!(run_of(&records[0]).results[0].outcome.status(), Status::Fail);
    assert_eq!(records.iter().filter(|it| matches!(it.body, Body::Event(_))).count(), 1);
    assert_eq!(records.len(), 3);
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn damage_is_an_error_or_loses_no_line(at in 90..CLEAN.len(), junk in "[,;\"'\r\n\t{0-9e. é-]{1,3}") {
        let mut table = CLEAN.as_bytes().to_vec();
        table.splice(at..at, junk.bytes());
        let mut reader = Reader::new(&table[..], &Options::default()).unwrap();
        if reader.by_ref().all(|row| row.is_ok()) {
            prop_assert_eq!(reader.rows(), 3);
        }
    }
}
