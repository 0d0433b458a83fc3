//! The site's own commands. Each runs in a process group that ends with it, and with the agent.

use std::{
    fs,
    io::{self, Read},
    os::unix::process::CommandExt,
    process::{Child, Command, ExitStatus, Stdio},
    sync::mpsc::{self, Receiver},
    thread,
    time::{Duration, Instant},
};

use rustix::process::{Pid, test_kill_process_group};

use super::{Launch, Stat, TIME_TO_DIE, tree};

const MOST_OUTPUT: u64 = 4 << 20;
const LAST_WORDS: usize = 400;
const POLL: Duration = Duration::from_millis(10);

pub struct Running {
    group: Group,
    pid: u32,
    stdout: Receiver<Vec<u8>>,
    stderr: Receiver<Vec<u8>>,
}

/// The keeper, and then the command. Dropping it kills them and all that they started, and waits
/// for that.
struct Group(Vec<Child>);

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unfinished {
    #[error("ended with {status}{}{last_words}", if last_words.is_empty() { "" } else { ": " })]
    Failed { status: ExitStatus, last_words: String, printed: Vec<u8> },
    #[error("did not end within {} s", .0.as_secs_f32())]
    TimedOut(Duration),
    #[error("{0}")]
    Stopped(String),
}

fn shell(script: &str, launch: &Launch) -> Command {
    let mut shell = Command::new("/bin/sh");
    launch.apply(shell.args(["-c", script]));
    shell
}

/// Joins the group, or with 0 leads one, and kills it when a pipe closes that only we hold open.
pub(super) fn keeper(group: i32, launch: &Launch) -> io::Result<Child> {
    let mut keeper = shell("read -r _; kill -9 0", launch);
    keeper
        .process_group(group)
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
}

impl Running {
    pub fn start(command: &str, launch: &Launch) -> io::Result<Self> {
        let keeper = keeper(0, launch)?;
        let (id, mut group) = (keeper.id().cast_signed(), Group(vec![keeper]));
        let mut child = (shell(command, launch).process_group(id).stdin(Stdio::null()))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let stdout = drain(child.stdout.take(), |mut pipe, kept| {
            pipe.by_ref().take(MOST_OUTPUT).read_to_end(kept).ok();
        });
        let stderr = drain(child.stderr.take(), |mut pipe, kept| {
            while matches!(pipe.by_ref().take(4096).read_to_end(kept), Ok(1..)) {
                kept.drain(..kept.len().saturating_sub(LAST_WORDS));
            }
        });
        let pid = child.id();
        group.0.push(child);
        Ok(Self { group, pid, stdout, stderr })
    }

    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Gives what it printed, unless it fails, runs out of time, or `reason_to_stop` gives one.
    pub fn finish(
        mut self,
        limit: Duration,
        reason_to_stop: impl Fn() -> Option<String>,
    ) -> Result<Vec<u8>, Unfinished> {
        let start = Instant::now();
        let status = loop {
            if let Some(reason) = reason_to_stop() {
                return Err(Unfinished::Stopped(reason));
            } else if let Some(status) =
                self.group.0.last_mut().and_then(|it| it.try_wait().ok()?)
            {
                break status;
            } else if start.elapsed() > limit {
                return Err(Unfinished::TimedOut(limit));
            }
            thread::sleep(POLL);
        };
        // What it left running would hold the pipes open.
        drop(self.group);
        let rest =
            |pipe: &Receiver<_>| pipe.recv_timeout(limit).map_err(|_| Unfinished::TimedOut(limit));
        let printed = rest(&self.stdout)?;
        if status.success() {
            return Ok(printed);
        }
        let words = String::from_utf8_lossy(&rest(&self.stderr)?).into_owned();
        Err(Unfinished::Failed {
            status,
            printed,
            last_words: Vec::from_iter(words.split_whitespace()).join(" "),
        })
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let mut members = std::mem::take(&mut self.0);
        // The keeper's group goes last, or the command's children could no longer be found.
        let killed = Vec::from_iter(members.iter().rev().map(Pid::from_child).flat_map(tree::kill));
        let start = Instant::now();
        while start.elapsed() < TIME_TO_DIE {
            members.retain_mut(|member| matches!(member.try_wait(), Ok(None)));
            if members.is_empty() && !killed.iter().copied().any(has_survivors) {
                return;
            }
            thread::sleep(POLL);
        }
        // One that is stuck in the driver must not hold us too.
        thread::spawn(move || members.into_iter().for_each(|mut member| drop(member.wait())));
    }
}

/// Orphans may never be reaped in a container, so those that have ended do not count.
fn has_survivors(group: Pid) -> bool {
    test_kill_process_group(group).is_ok()
        && (fs::read_dir("/proc").into_iter().flatten().flatten())
            .filter_map(|entry| Stat::of(entry.file_name().to_str()?.parse().ok()?))
            .any(|stat| stat.group == group.as_raw_nonzero().get() && !stat.has_ended)
}

fn drain<Pipe: Read + Send + 'static>(
    pipe: Option<Pipe>,
    read: fn(Pipe, &mut Vec<u8>),
) -> Receiver<Vec<u8>> {
    let (done, output) = mpsc::channel();
    thread::spawn(move || {
        let mut kept = Vec::new();
        pipe.into_iter().for_each(|pipe| read(pipe, &mut kept));
        done.send(kept)
    });
    output
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn start(command: &str) -> Running {
        Running::start(command, &Launch::default()).unwrap()
    }

    #[test]
    fn output_comes_back_although_a_background_process_holds_the_pipe() {
        assert_eq!(start("sleep 600 & echo 'a  b'").finish(PATIENCE, || None).unwrap(), b"a  b\n");
    }

    #[test]
    fn a_failure_comes_with_its_last_words() {
        let failure = start("seq 99999 >&2; exit 3").finish(PATIENCE, || None).unwrap_err();
        let message = failure.to_string();
        assert!(message.starts_with("ended with exit status: 3") && message.ends_with(" 99999"));
        assert!(message.len() < 2 * LAST_WORDS);
    }

    #[test]
    fn a_command_ends_at_its_limit_or_when_told() {
        assert_eq!(start("sleep 600").finish(POLL, || None), Err(Unfinished::TimedOut(POLL)));
        let stopped = start("sleep 600").finish(PATIENCE, || Some("a job".into()));
        assert_eq!(stopped, Err(Unfinished::Stopped("a job".into())));
    }

    #[test]
    fn a_stopped_command_has_gone_with_all_that_it_started() {
        let running = start("sleep 600 & sleep 600");
        let (group, pid) = (Pid::from_child(&running.group.0[0]), running.pid());
        assert!(has_survivors(group));
        running.finish(PATIENCE, || Some("a pause".into())).unwrap_err();
        assert!(!has_survivors(group) && !fs::exists(format!("/proc/{pid}")).unwrap());
    }

    #[test]
    fn what_has_left_the_group_is_stopped_too() {
        for wrapper in ["exec timeout 600", "timeout 600", "setsid", "setsid timeout 600"] {
            let file = tempfile::NamedTempFile::new().unwrap();
            let script = format!("echo $$ > {}; exec sleep 600", file.path().display());
            let running = start(&format!("{wrapper} sh -c '{script}'; true"));
            let pid = || fs::read_to_string(&file).ok()?.strip_suffix('\n')?.parse().ok();
            running.finish(PATIENCE, || pid().map(|_| "a job".into())).unwrap_err();
            assert!(Stat::of(pid().unwrap()).is_none_or(|it| it.has_ended), "{wrapper}");
        }
    }

    #[test]
    fn a_command_does_not_outlive_the_agent() {
        let mut running = start("sleep 600");
        running.group.0[0].stdin = None;
        let failure = running.finish(PATIENCE, || None).unwrap_err().to_string();
        assert!(failure.contains("SIGKILL"), "{failure}");
    }
}
