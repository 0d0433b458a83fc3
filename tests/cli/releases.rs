//! What each release stored opens whole, and gives the answers that the release gave.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::geteuid;
use serde_json::Value;
use tempfile::tempdir;

use crate::support::{
    checked::{self, GEMM},
    server::{Ran, Server, gpuvitals, wrapped},
};

/// A folder that `scripts/record-release.py` wrote.
pub(crate) struct Release(PathBuf);

impl Release {
    pub(crate) fn all() -> Vec<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/releases");
        let all = Vec::from_iter(fs::read_dir(folder).unwrap().map(|it| Self(it.unwrap().path())));
        assert!(!all.is_empty());
        all
    }

    fn read(&self, name: &str) -> Vec<u8> {
        zstd::decode_all(fs::File::open(self.0.join(format!("{name}.zst"))).unwrap()).unwrap()
    }

    pub(crate) fn unpack(&self, name: &str, folder: &Path) -> PathBuf {
        fs::create_dir_all(folder).unwrap();
        fs::write(folder.join(name), self.read(name)).unwrap();
        folder.join(name)
    }

    #[track_caller]
    pub(crate) fn assert_answers(&self, name: &str, database: &Path) {
        let finding = ["id", "cause", "kind", "status", "changes", "cases", "nodes", "gpus"];
        let node = ["name", "rack", "runs", "last_run", "versions"];
        for (command, list, keys) in
            [("regressions", "findings", &finding[..]), ("nodes", "nodes", &node)]
        {
            let essentials = |answer: Value| -> Vec<Vec<Value>> {
                // Whether a finding is confirmed yet is for the statistics to say, not the storage.
                let read =
                    |it: &Value| if it == "suspected" { "confirmed".into() } else { it.clone() };
                let of = |item: &Value| keys.iter().map(|key| read(&item[key])).collect();
                // The nodes have been silent since the recording was made.
                let items = answer[list].as_array().unwrap().iter();
                items.filter(|it| it["kind"] != "silent").map(of).collect()
            };
            let then = serde_json::from_slice(&self.read(&format!("{name}-{command}.json")));
            let now = Ran::of(gpuvitals([command, "--format", "json", "--db"]).arg(database));
            assert_eq!(essentials(now.json()), essentials(then.unwrap()), "{name}: {command}");
        }
        let (then, now) = (rows(&self.read(&format!("{name}-export.jsonl"))), export(database));
        assert_eq!(then.len(), now.len(), "{name}");
        for (then, now) in then.iter().zip(&now) {
            assert!(holds(now, then), "{name}: {then} became {now}");
        }
    }
}

fn rows(jsonl: &[u8]) -> Vec<Value> {
    serde_json::Deserializer::from_slice(jsonl).into_iter().map(Result::unwrap).collect()
}

fn export(database: &Path) -> Vec<Value> {
    let ran = Ran::of(gpuvitals(["export", "--format", "jsonl", "--db"]).arg(database));
    rows(ran.succeeded().stdout.as_bytes())
}

/// Whether `now` says all that `then` did. It may have new keys.
fn holds(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (_, Value::Object(then)) => then.iter().all(|(key, then)| holds(&now[key], then)),
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| holds(now, then))
        }
        _ => now == then,
    }
}

#[test]
fn a_database_gives_the_same_answers_whole_or_pruned() {
    for release in Release::all() {
        for name in ["fleet", "pruned"] {
            let folder = tempdir().unwrap();
            release.assert_answers(name, &release.unpack(&format!("{name}.db"), folder.path()));
        }
    }
}

#[test]
fn a_backup_is_whole_and_leaves_the_database_as_its_release_can_read_it() {
    for release in Release::all() {
        let folder = tempdir().unwrap();
        let (database, backup) =
            (release.unpack("pruned.db", folder.path()), folder.path().join("copy.db"));
        Ran::of(gpuvitals(["backup"]).arg(&backup).arg("--db").arg(&database)).succeeded();
        assert!(fs::read(&database).unwrap() == release.read("pruned.db"));
        release.assert_answers("pruned", &backup);
    }
}

#[test]
#[ignore = "mounts a disk: run .ci/privileged"]
fn privileged_a_database_on_a_full_or_read_only_disk_is_read_and_a_write_says_why_not() {
    let folder = tempdir().unwrap();
    let [old, killed, disk] = ["old", "killed", "disk"].map(|name| folder.path().join(name));
    let old = Release::all().remove(0).unpack("enrolled.db", &old);
    [&killed, &disk].iter().for_each(|folder| fs::create_dir(folder).unwrap());
    // Its records are still in the log.
    let mut server = Server::start(&killed);
    server.run("simulate --nodes 2 --rounds 2 --gpus 1 --cases 1").succeeded();
    server.stop(rustix::process::Signal::KILL);
    fs::remove_file(killed.join("fleet.db-shm")).unwrap();

    let troubles = [
        ("cat /dev/zero >filler 2>/dev/null", "full"),
        ("mount -o remount,ro \"$0\"", "read-only"),
    ];
    for (database, (trouble, cause)) in
        [&old, &server.database].into_iter().flat_map(|it| troubles.map(|trouble| (it, trouble)))
    {
        let on_the_disk = |words: &[&str]| {
            let script = format!(
                r#"mount -t tmpfs -o size=4m none "$0" && cp "$FROM"* "$0" && cd "$0" && {trouble}; exec "$@""#
            );
            let mut unshare = Command::new("unshare");
            unshare
                .args([if geteuid().is_root() { "-m" } else { "-rm" }, "sh", "-c", &script])
                .arg(&disk);
            let mut command = gpuvitals(words.iter().copied());
            command.arg("--db").arg(database.file_name().unwrap());
            Ran::of(wrapped(&command, unshare).env("FROM", database))
        };
        on_the_disk(&["nodes"]).succeeded();
        let backup = tempdir().unwrap();
        let backup = backup.path().join("copy.db");
        on_the_disk(&["backup", backup.to_str().unwrap()]).succeeded();
        let exported =
            rows(on_the_disk(&["export", "--format", "jsonl"]).succeeded().stdout.as_bytes());
        assert_eq!(exported, export(&backup));
        assert!(database == &old || !exported.is_empty());
        on_the_disk(&["import", "/dev/null"]).assert_error(&format!("its disk is {cause}"));
    }
}

#[test]
fn an_upgraded_agent_keeps_its_identity_and_delivers_its_spool() {
    for release in Release::all() {
        let rig = checked::node(2);
        let state = rig.path().join("state");
        release.unpack("identity.json", &state);
        release.unpack("spool.db", &state);
        let server = Server::launch_on(release.unpack("enrolled.db", rig.path()), |mut command| {
            command.arg("--secure");
            command
        });
        // Without a join token, only the stored identity lets it in.
        let words = ["agent", "--once", "--node", "gpu7", "--collector", &server.url];
        Ran::of(checked::command(&rig, &words, &[GEMM]).arg("--state-dir").arg(state)).succeeded();
        let stored = export(&server.database);
        let spooled = rows(&release.read("spooled.jsonl"));
        assert!(!spooled.is_empty());
        for row in spooled {
            assert!(stored.iter().any(|now| holds(now, &row)), "{row} was lost");
        }
    }
}
