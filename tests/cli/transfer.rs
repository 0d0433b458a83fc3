//! `import` and `export`, on a database and through a collector.

use std::{fs, path::Path};

use gpuvitals_collector::{Fleet, IfMissing};
use gpuvitals_proto::v1::{ImportRequest, transfer_service_client::TransferServiceClient};
use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::server::{Ran, Server, gpuvitals};

const HEADER: &str = "time,node,gpu,case,seconds,version.driver\n";

/// Runs in `folder`, on the database `copy.db` there.
fn offline(folder: &Path, words: &str) -> Ran {
    Ran::of(gpuvitals(words.split(' ')).args(["--db", "copy.db"]).current_dir(folder))
}

/// A row that starts with a single digit is of that day in March.
fn write(folder: &Path, name: &str, rows: &str) {
    let dated =
        |row: &str| format!("{}{row}\n", if row.find(',') == Some(1) { "2026-03-0" } else { "" });
    let rows = String::from_iter(rows.lines().map(dated));
    fs::write(folder.join(name), format!("{HEADER}{rows}")).unwrap();
}

fn counts(ran: Ran) -> Value {
    let file = &ran.succeeded().json()["files"][0];
    json!([file["rows"], file["added"], file["merged"], file["unchanged"]])
}

#[test]
fn rows_merge_across_files_and_repeats_change_nothing() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    write(folder, "one.csv", "2,a,g,x,1,580\n1,a,g,x,1,570\n2,a,h,x,1,\n");
    write(folder, "two.csv", "2,a,g,y,3,\n");
    assert_eq!(counts(offline(folder, "import one.csv --format json")), json!([3, 2, 0, 0]));
    assert_eq!(counts(offline(folder, "import two.csv --format json")), json!([1, 0, 1, 0]));
    let exported = offline(folder, "export").succeeded().stdout;
    assert_eq!(exported.lines().filter(|row| row.ends_with(",580")).count(), 3);

    assert_eq!(counts(offline(folder, "import one.csv --format json")), json!([3, 0, 0, 2]));
    assert_eq!(offline(folder, "export").stdout, exported);
}

#[test]
fn nothing_of_a_bad_file_is_stored_and_the_others_are() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    write(folder, "bad.csv", "1,lost,g,x,1,\n2,lost,g,x,NaN,\n");
    write(folder, "clash.csv", "1,lost,g,x,1,570\n1,lost,g,y,1,580\n");
    write(folder, "good.csv", "1,kept,g,x,1,\n");
    offline(folder, "import bad.csv")
        .assert_error("bad.csv was not imported: line 3, column seconds");
    offline(folder, "import clash.csv").assert_error("line 3, column version.driver");
    offline(folder, "import absent.csv")
        .assert_error("absent.csv was not imported: cannot open it");
    assert_eq!(offline(folder, "import bad.csv good.csv").code, 2);
    let exported = offline(folder, "export").stdout;
    assert!(exported.contains("kept") && !exported.contains("lost"));
}

#[test]
fn the_flag_that_a_message_names_settles_it() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    write(folder, "dates.csv", "03/04/2026,a,g,x,\"1,250\",\n");
    offline(folder, "import dates.csv").assert_error("--date-order dmy");
    offline(folder, "import dates.csv --date-order dmy").assert_error("--decimal comma");
    offline(folder, "import dates.csv --date-order dmy --decimal comma").succeeded();
    let row = offline(folder, "export --format jsonl").json();
    assert_eq!((&row["time"], &row["seconds"]), (&json!("2026-04-03T00:00:00Z"), &json!(1.25)));
}

#[test]
fn a_foreign_table_goes_in_with_flags_and_comes_out_again_through_a_collector() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    let server = Server::start(folder);
    let run = |words: &str| Ran::of(server.command(words).current_dir(folder));
    write(folder, "ours.csv", "1,a,,x,1,570\n");
    run("import ours.csv").succeeded();
    let before = ["export", "nodes --format json"].map(|words| run(words).stdout);

    fs::write(folder.join("theirs.csv"), "host,time\na,2500\nb,3500\n").unwrap();
    run("import theirs.csv").assert_error("Columns found: host, time");
    let import = "import theirs.csv --column node=host --column seconds=time --unit ms --set case=x --set time";
    run(&format!("{import}=2062-03-01")).assert_error("in the future");
    assert_eq!(counts(run(&format!("{import}=2026-03-01 --format json"))), json!([2, 1, 1, 0]));
    assert!(run("export").stdout.contains(",x,pass,,2.5,"));
    assert!(
        run(&format!("{import}=2026-03-01 --undo"))
            .succeeded()
            .stdout
            .contains("1 removed, 1 restored")
    );
    assert_eq!(["export", "nodes --format json"].map(|words| run(words).stdout), before);
}

#[test]
fn export_and_backup_name_a_damaged_record_and_carry_on() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    write(folder, "rows.csv", "1,first,g,x,1,\n1,hit,g,x,1,\n1,last,g,x,1,\n");
    offline(folder, "import rows.csv").succeeded();
    let sql = "UPDATE records SET body = substr(body, 1, length(body) - 1) WHERE position = 2";
    rusqlite::Connection::open(folder.join("copy.db")).unwrap().execute_batch(sql).unwrap();
    let [export, backup] = ["export", "backup backup.db"].map(|words| offline(folder, words));
    for ran in [&export, &backup] {
        assert!(ran.code == 2 && ran.stderr.contains("of node \"hit\" at 2026-03-01"), "{ran:?}");
    }
    assert_eq!(export.stdout.lines().count(), 3);
    let restored = Ran::of(gpuvitals(["export", "--db", "backup.db"]).current_dir(folder));
    assert_eq!(restored.succeeded().stdout, export.stdout);
}

#[test]
fn export_then_import_gives_the_same_findings() {
    let folder = tempdir().unwrap();
    let folder = folder.path();
    let server = Server::start(folder);
    server.run("simulate --nodes 24 --rounds 20 --gpus 2 --cases 6 --rollouts").succeeded();
    let findings = |database: &Path| {
        let fleet = Fleet::open(database, IfMissing::Fail).unwrap();
        fleet.refresh().unwrap().analysis.findings().to_vec()
    };
    let live = findings(&server.database);
    assert!(!live.is_empty());

    for format in ["csv", "jsonl"] {
        let exported = server.run(&format!("export --format {format}")).succeeded().stdout;
        fs::write(folder.join("table"), &exported).unwrap();
        let again =
            counts(Ran::of(server.command("import table --format json").current_dir(folder)));
        assert_eq!((&again[1], &again[2]), (&json!(0), &json!(0)));

        let copy = folder.join(format);
        fs::create_dir(&copy).unwrap();
        offline(&copy, "import ../table").succeeded();
        assert_eq!(findings(&copy.join("copy.db")), live);
    }
}

#[tokio::test]
async fn an_import_that_is_cut_short_stores_nothing() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    let table = format!("{HEADER}2026-03-01,a,g,x,1,\n");
    let mut rows = gpuvitals_table::Reader::new(table.as_bytes(), &Default::default()).unwrap();
    let record = Some(gpuvitals_proto::v1::PackedRecord::pack(&rows.next().unwrap().unwrap()));

    let mut client = TransferServiceClient::connect(server.url.clone()).await.unwrap();
    let answer = client.import(tokio_stream::iter([ImportRequest { record, last: false }])).await;
    assert_eq!(answer.unwrap_err().code(), tonic::Code::Aborted);
    assert_eq!(server.run("export").succeeded().stdout.lines().count(), 1);
}
