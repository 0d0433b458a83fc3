//! `regressions`, `upgrades`, `gate` and `acknowledge`, on imported history.

use std::{
    fs,
    io::{BufRead, BufReader},
    path::Path,
    process::{Command, Stdio},
};

use crate::support::server::{Ran, Server, gpuvitals};

/// Four nodes run for `days` days. Two get driver 580.1 on day 6, which makes them `pct` slower.
fn history(folder: &Path, days: u32, pct: f64) -> String {
    let mut table = String::from("time,node,gpu_model,case,seconds,version.driver\n");
    for (day, node) in (1..=days).flat_map(|day| (0..4).map(move |node| (day, node))) {
        let (driver, cost) = if node < 2 && day >= 6 { ("580.1", pct) } else { ("570.2", 0.0) };
        let seconds = 1.0 + cost / 100.0 + f64::from((day * 7 + node) % 3) / 1e3;
        table +=
            &format!("2026-03-{day:02}T00:00:00Z,n{node},NVIDIA H100,step,{seconds},{driver}\n");
    }
    let path = folder.join("history.csv");
    fs::write(&path, table).unwrap();
    path.to_str().unwrap().to_owned()
}

/// Runs a line as a shell would, with no setting but the way to the binary.
pub(crate) fn paste(line: &str) -> Ran {
    let script = format!("gpuvitals() {{ \"$0\" \"$@\"; }}; {line}");
    Ran::of(Command::new("/bin/sh").env_clear().args(["-c", &script]).arg(crate::binary()))
}

#[test]
fn every_suggested_command_runs_as_pasted() {
    let folder = tempfile::tempdir().unwrap();
    let database = folder.path().join("our fleet.db");
    let server = Server::launch_on(database.clone(), |command| command);
    server.run(&format!("import {}", history(folder.path(), 9, 20.0))).succeeded();
    let id = server.finding("slower").unwrap()["id"].as_str().unwrap().to_owned();
    let by_file =
        |words: &str| Ran::of(gpuvitals(words.split(' ')).arg("--db").arg(&database)).stdout;
    let page =
        server.get(&format!("/findings/{id}")).1.replace("</code>", "`").replace("</pre>", "\n");
    let page = String::from_iter(page.split(['<', '>']).step_by(2));
    let page =
        page.split_once("What to do").unwrap().1.split_once("Evidence").unwrap().0.to_owned();
    let texts = [
        server.run("regressions").stdout,
        by_file("regressions"),
        by_file("gate driver=580"),
        by_file("nodes n0"),
        page,
    ];
    let commands =
        texts.iter().flat_map(|text| text.match_indices("gpuvitals ").map(|(at, _)| &text[at..]));
    let commands = Vec::from_iter(commands.filter_map(|rest| rest.split(['`', '\n']).next()));
    assert!(commands.len() >= 9, "{commands:#?}");
    for command in commands {
        let ran = paste(command).succeeded();
        assert!(
            !command.contains("history")
                || ran.stdout.contains("1.00 s") && ran.stdout.contains("1.20 s"),
            "{ran:?}"
        );
    }
    let overview = server.get("/").1;
    assert!(
        overview.contains("at a cost that was accepted")
            && overview.contains("Accepted: we accept"),
        "{overview}"
    );
    assert!(overview.contains("4 nodes went untested for"), "{overview}");
}

#[test]
fn a_regression_stops_the_gate_until_it_is_acknowledged() {
    let folder = tempfile::tempdir().unwrap();
    let run =
        |words: &[&str]| Ran::of(gpuvitals(words).arg("--db").arg(folder.path().join("fleet.db")));
    let findings = |words: &[&str]| {
        run(&[&["regressions", "--format", "json"], words].concat()).succeeded().json()["findings"]
            .clone()
    };
    let gate = || run(&["gate", "driver=580", "--min-nodes", "2"]).code;
    run(&["import", &history(folder.path(), 9, 20.0)]).succeeded();

    let all = findings(&[]);
    let id = all[0]["id"].as_str().unwrap();
    assert_eq!(
        all[0]["changes"],
        serde_json::json!([{"component": "driver", "from": "570.2", "to": "580.1"}])
    );
    assert_eq!(
        findings(&["--component", "driver", "--gpu-model", "h100", "--since", "2026-03-06"]),
        all
    );
    for filter in [["--component", "cudnn"], ["--gpu-model", "H10"], ["--since", "2026-03-07"]] {
        assert_eq!(findings(&filter), serde_json::json!([]));
    }
    let evidence = run(&["regressions", id]).succeeded().stdout;
    assert!(evidence.contains("1.20 s") && evidence.contains("control"), "{evidence}");
    assert_eq!(run(&["upgrades", "--format", "json"]).json()["upgrades"][0]["verdict"], "stop");

    assert_eq!(gate(), 1);
    run(&["acknowledge", id, "--note", "needed for a security fix"]).succeeded();
    assert_eq!(gate(), 0);
    run(&["acknowledge", id, "--withdraw"]).succeeded();
    assert_eq!(gate(), 1);

    assert!(run(&["gate", "driver==580"]).stderr.contains("use one ="));
    run(&["regressions", "nothing"]).assert_error("there is no finding \"nothing\"");
    run(&["acknowledge", id, "--note", " "]).assert_error("the note must say why");
    let unseen = run(&["gate", "driver=590", "--wait", "10ms"]);
    assert!(unseen.code == 3 && unseen.stdout.contains("570.2 and 580.1"), "{unseen:#?}");
}

#[test]
fn a_waiting_gate_opens_when_the_evidence_arrives() {
    let folder = tempfile::tempdir().unwrap();
    let server = Server::start(folder.path());
    let import =
        |days| Ran::of(server.command("import").arg(history(folder.path(), days, 0.0))).succeeded();
    import(6);
    let mut command = server.command("gate driver=580.1 --min-nodes 2 --wait 2m");
    let mut gate = command.stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
    let mut progress = BufReader::new(gate.stderr.take().unwrap()).lines();
    assert!(progress.next().unwrap().unwrap().starts_with("waiting: NVIDIA H100"));
    import(8);
    assert_eq!(gate.wait().unwrap().code(), Some(0));
}
