//! A disk that is really full: a small tmpfs that only the process under test has mounted.

use std::{
    fs::{self, File},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::{Pid, geteuid};

use super::Site;
use crate::support::{
    daemon::{Daemon, wait_until},
    server::{Server, wrapped},
};

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn at(folder: &Path) -> Self {
        fs::create_dir(folder).unwrap();
        Self(folder.into())
    }

    fn under(&self, command: &Command) -> Command {
        let mut unshare = Command::new("unshare");
        unshare.arg(if geteuid().is_root() { "-m" } else { "-rm" });
        unshare
            .args(["sh", "-c", r#"mount -t tmpfs -o size=4m none "$0" && exec "$@""#])
            .arg(&self.0);
        wrapped(command, unshare)
    }

    /// The file that takes all the room.
    fn filler(&self, user: Pid) -> PathBuf {
        format!("/proc/{}/root{}/filler", user.as_raw_nonzero(), self.0.display()).into()
    }

    fn fill(&self, user: Pid) -> PathBuf {
        let path = self.filler(user);
        let mut zeros = io::Read::take(io::repeat(0), 8 << 20);
        let filled = io::copy(&mut zeros, &mut File::create(&path).unwrap());
        assert_eq!(filled.unwrap_err().kind(), ErrorKind::StorageFull);
        path
    }
}

#[test]
#[ignore = "mounts a disk: run .ci/privileged"]
fn privileged_runs_wait_in_the_spool_while_the_collectors_disk_is_full() {
    let mut site = Site::new(1);
    let disk = SmallDisk::at(&site.path("disk"));
    site.server = Server::launch(&disk.0, |collector| disk.under(&collector));
    site.once("").succeeded();
    let filler = disk.fill(site.server.pid());
    site.once("").assert_error("disk is full");
    assert_eq!((site.server.runs(), site.server.get("/readyz").0), (1, 503));

    fs::remove_file(filler).unwrap();
    site.once("").succeeded();
    assert_eq!((site.count("status", "pass"), site.server.get("/readyz").0), (3, 200));
}

#[test]
#[ignore = "mounts a disk: run .ci/privileged"]
fn privileged_an_agent_with_a_full_disk_says_so_and_delivers_from_memory() {
    let site = Site::new(1);
    let disk = SmallDisk::at(&site.path("state"));
    // From the start, since a spool that need not grow goes on working.
    let mut filling = Command::new("sh");
    filling.args(["-c", r#"cat /dev/zero >"$0/filler"; exec "$@""#]).arg(&disk.0);
    let agent =
        Daemon::start(&mut disk.under(&wrapped(&site.agent("--worker-user root"), filling)));
    wait_until("a run", || site.server.runs() == 1);
    assert_eq!(site.retest()["state"], "done");
    site.server.wait_for_reason("disk is full");
    assert_eq!(site.count("status", "pass"), 2);

    fs::remove_file(disk.filler(agent.pid())).unwrap();
    wait_until("the remark's end", || !site.server.node()["reasons"].to_string().contains("full"));
}
