//! The page and its JSON, over HTTP. `tests/page/walk.py` takes a browser through the page.

use std::{fs, path::Path};

use serde_json::{Value, json};
use tempfile::tempdir;

use crate::support::server::Server;

fn json_at(server: &Server, path: &str) -> Value {
    let (status, body) = server.get(&format!("/api/v1/{path}"));
    assert_eq!(status, 200, "{path}: {body}");
    serde_json::from_str(&body).unwrap()
}

#[track_caller]
fn assert_shows(server: &Server, path: &str, words: &[&str]) -> String {
    let (status, page) = server.get(path);
    assert_eq!(status, 200, "{path}: {page}");
    words.iter().for_each(|words| assert!(page.contains(words), "{path} lacks {words}: {page}"));
    page
}

fn import(server: &Server, folder: &Path, header: &str, rows: impl Iterator<Item = String>) {
    let table = folder.join("table.csv");
    fs::write(&table, format!("{header}\n{}\n", Vec::from_iter(rows).join("\n"))).unwrap();
    server.run(&format!("import {}", table.display())).succeeded();
}

/// Twelve nodes in three racks. Every fourth takes driver 580 and then crashes.
fn crashing_rollout(folder: &Path) -> Server {
    let server = Server::start(folder);
    let rows = (0..12).flat_map(|node| (0..6).map(move |day| (node, day))).map(|(node, day)| {
        let outcome = if node % 4 == 0 && day >= 3 { "580.65,fail,crash" } else { "570.172,pass," };
        format!("2020-03-0{}T02:00:00Z,gpu{node},r{},a,{outcome}", day + 1, node / 4)
    });
    import(&server, folder, "time,node,rack,case,version.driver,status,class", rows);
    server
}

#[test]
fn the_json_gives_what_the_commands_do() {
    let folder = tempdir().unwrap();
    let server = crashing_rollout(folder.path());
    let printed = |command: &str| server.run(&format!("{command} --format json")).json();

    assert_eq!(json_at(&server, "findings"), printed("regressions"));
    assert_eq!(json_at(&server, "findings?component=cudnn")["findings"], json!([]));
    assert_eq!(json_at(&server, "upgrades"), printed("upgrades"));
    let mut gate = json_at(&server, "gate?component=driver&version=580");
    assert_eq!(gate.as_object_mut().unwrap().remove("as_of").unwrap(), "2020-03-06T02:00:00Z");
    assert_eq!((&gate, &gate["verdict"]), (&printed("gate driver=580"), &json!("stop")));

    let summary = json_at(&server, "summary");
    assert_eq!((&summary["state"], &summary["imported"]), (&json!("trouble"), &json!(true)));
    assert_eq!(summary["health"]["healthy"], 9);
    let upgraded = &json_at(&server, "versions")["versions"]["driver"]["580.65"];
    assert_eq!(upgraded, &json!(["gpu0", "gpu4", "gpu8"]));
}

#[test]
fn filters_narrow_the_page_and_the_json_alike() {
    let folder = tempdir().unwrap();
    let server = crashing_rollout(folder.path());
    let id = json_at(&server, "findings")["findings"][0]["id"].as_str().unwrap().to_owned();
    for (filter, expected) in [
        ("runs=driver%3D580", &["gpu0", "gpu4", "gpu8"][..]),
        (&format!("finding={id}&rack=r1"), &["gpu4"]),
        ("health=healthy&rack=r0", &["gpu1", "gpu2", "gpu3"]),
        ("q=+GPU1", &["gpu1", "gpu10", "gpu11"]),
        ("rack=", &[]),
    ] {
        let nodes = json_at(&server, &format!("nodes?{filter}"));
        let names = nodes["nodes"].as_array().unwrap().iter().map(|node| &node["name"]);
        assert_eq!(Vec::from_iter(names), expected, "{filter}");
        let page = server.get(&format!("/nodes?{filter}")).1;
        let rows = page.split("<tr id=\"nodes/").skip(1).map(|row| row.split('"').next().unwrap());
        assert_eq!(Vec::from_iter(rows), expected, "{filter}");
    }
}

#[test]
fn history_is_shown_as_of_its_own_time_with_a_failure_beside_its_controls() {
    let folder = tempdir().unwrap();
    let server = crashing_rollout(folder.path());
    let headline = "The rollout of driver 580.65 must stop";
    let page = assert_shows(&server, "/", &[headline, "Imported history", "2 days ago"]);
    assert!(!page.contains("Simulated"));

    let id = json_at(&server, "findings")["findings"][0]["id"].as_str().unwrap().to_owned();
    let plotted = ["Failures (crash) after driver 580.65", "fail: 3", "Controls", "pass: 9"];
    assert_shows(&server, &format!("/findings/{id}"), &plotted);
    server.run(&format!("acknowledge {id} --note <i>known")).succeeded();
    assert!(!assert_shows(&server, "/", &["0 open findings", "Accepted: "]).contains(headline));
    assert_shows(&server, "/findings", &["Accepted: &lt;i&gt;known"]);
}

#[test]
fn a_large_fleet_is_mapped_by_rack_and_listed_by_the_page() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    let rows = (0..1100).map(|node| {
        let rack = if node < 1000 { format!("r{}", node / 10) } else { String::new() };
        format!("1583000000,n{node},{rack},a,{}", if node == 1070 { "skipped" } else { "pass" })
    });
    import(&server, folder.path(), "time,node,rack,case,status", rows);

    let words = ["No fault is known, but 1 node is untested", "from n1050: 1 untested, 49 healthy"];
    let page = assert_shows(&server, "/", &words);
    assert_eq!(page.matches("<a class=\"cell ").count(), 102);
    assert!(page.contains("href=\"nodes?page=2&amp;rack=&amp;sort=name\""));
    assert_shows(&server, "/nodes?page=2&rack=&sort=name", &["51 to 100 of 100", ">n1070<"]);
    let last = assert_shows(&server, "/nodes?page=999", &["1,051 to 1,100 of 1,100"]);
    assert_eq!(last.matches("<tr id=").count(), 50);
}

#[test]
fn an_empty_fleet_says_how_to_begin_and_a_bad_request_says_what_is_wrong() {
    let folder = tempdir().unwrap();
    let server = Server::start(folder.path());
    assert_shows(&server, "/", &["No node has reported yet", "Start an agent"]);
    for path in ["/findings", "/rollouts", "/nodes"] {
        assert_shows(&server, path, &["class=\"nothing\""]);
    }
    for (path, status, words) in [
        ("nodes/x", 404, "no node named"),
        ("findings/x", 404, "no finding"),
        ("nodes?health=sick", 400, "health must be healthy, untested"),
        ("nodes?runs=driver", 400, "as in driver=580"),
        ("findings?since=then", 400, "since must be a time"),
        ("elsewhere", 404, "there is no"),
    ] {
        for (root, start) in [("/", "<!DOCTYPE"), ("/api/v1/", "{\"error\"")] {
            let (code, body) = server.get(&format!("{root}{path}"));
            assert!(code == status && body.starts_with(start) && body.contains(words), "{body}");
        }
    }
    assert_eq!(server.get("/api/v1/gate?component=driver").0, 400);
    let (code, body) = server.get("/api/v1/gate?component=driver&version=580&min-nodes=20");
    assert!(code == 400 && body.contains("min-nodes") && body.contains("min_nodes"), "{body}");
}
