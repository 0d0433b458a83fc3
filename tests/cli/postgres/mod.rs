//! Collectors that share a real PostgreSQL server, which each test starts for itself on loopback.

mod access;
mod outages;
mod sharing;

use std::{
    env,
    fs::{self, OpenOptions},
    io::Write,
    net::TcpListener,
    os::unix::{fs::chown, process::CommandExt},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
};

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::support::server::{Ran, Server};

const NOBODY: u32 = 65534;

/// A server with a database `fleet`, which the plain role `gpuvitals` owns. It stops when dropped.
struct Cluster {
    folder: TempDir,
    port: u16,
}

impl Cluster {
    fn new() -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let cluster = Self { folder: tempdir().unwrap(), port };
        cluster.hand_over("");
        cluster
            .tool("initdb", "--no-sync --auth=trust --username=admin --encoding=UTF8 --locale=C");
        // An unsafe default, which collectors must override.
        cluster.configure(&format!(
            "port = {port}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''
             synchronous_commit = off\nwal_writer_delay = 10s\nfsync = off"
        ));
        cluster.start();
        for sql in ["CREATE ROLE gpuvitals LOGIN", "CREATE DATABASE fleet OWNER gpuvitals"] {
            cluster.psql("admin", "postgres", sql).succeeded();
        }
        cluster
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// PostgreSQL does not run as root.
    fn owner() -> Option<u32> {
        rustix::process::getuid().is_root().then_some(NOBODY)
    }

    fn hand_over(&self, name: &str) {
        chown(self.path(name), Self::owner(), Self::owner()).unwrap();
    }

    fn command(&self, tool: &str) -> Command {
        let tools = env::var("TEST_POSTGRES_BIN").expect("run this with .ci/postgres");
        let mut command = Command::new(PathBuf::from(tools).join(tool));
        Self::owner().map(|owner| command.uid(owner).gid(owner));
        command.current_dir(&self.folder).env_clear().env("PGDATA", self.path("data"));
        command
    }

    #[track_caller]
    fn tool(&self, tool: &str, words: &str) {
        let status = self.command(tool).args(words.split(' ')).stdout(Stdio::null()).status();
        assert!(status.unwrap().success(), "{:?}", fs::read_to_string(self.path("log")));
    }

    fn configure(&self, lines: &str) {
        let file = OpenOptions::new().append(true).open(self.path("data/postgresql.conf"));
        writeln!(file.unwrap(), "{lines}").unwrap();
    }

    fn start(&self) {
        self.tool("pg_ctl", "start --wait --timeout=120 --log=log");
    }

    /// Whatever it has not written to its log is lost.
    fn crash(&self) {
        self.tool("pg_ctl", "stop --mode=immediate");
    }

    fn url_as(&self, login: &str) -> String {
        format!("postgres://{login}@127.0.0.1:{}/fleet", self.port)
    }

    fn url(&self) -> String {
        self.url_as("gpuvitals")
    }

    fn psql(&self, role: &str, database: &str, sql: &str) -> Ran {
        let place = format!("host=127.0.0.1 port={} user={role} dbname={database}", self.port);
        Ran::of(self.command("psql").args(["-XAt", "-c", sql, &place]))
    }

    #[track_caller]
    fn sql(&self, sql: &str) -> String {
        self.psql("admin", "fleet", sql).succeeded().stdout.trim().to_owned()
    }

    /// They start at once.
    fn collectors<const N: usize>(&self, flags: &[&str]) -> [Server; N] {
        let start = || {
            Server::launch_on(self.url().into(), |mut command| {
                command.args(flags);
                command
            })
        };
        thread::scope(|scope| [(); N].map(|()| scope.spawn(start)).map(|it| it.join().unwrap()))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.command("pg_ctl").args(["stop", "--mode=immediate"]).output().ok();
    }
}

fn list_of<'a>(servers: impl IntoIterator<Item = &'a Server>) -> String {
    Vec::from_iter(servers.into_iter().map(|server| &*server.url)).join(",")
}

/// The findings and the nodes.
fn answers(server: &Server) -> [Value; 2] {
    [("regressions", "findings"), ("nodes", "nodes")].map(|(command, key)| {
        server.run(&format!("{command} --format json")).succeeded().json()[key].take()
    })
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn what_a_release_stored_gives_the_same_answers() {
    for release in crate::releases::Release::all() {
        let cluster = Cluster::new();
        let dump = release.unpack("postgres.sql", cluster.folder.path());
        let mut restore = cluster.command("psql");
        restore.args(["-Xq", "--set=ON_ERROR_STOP=1", &cluster.url(), "--file"]).arg(dump);
        Ran::of(&mut restore).succeeded();
        release.assert_answers("postgres", cluster.url().as_ref());
    }
}

#[test]
#[ignore = "needs PostgreSQL: run .ci/postgres"]
fn a_day_on_postgres() {
    let cluster = Cluster::new();
    crate::agent::day::go_through(cluster.url().into());
}
