//! The parent's end: starts a child, talks to it under deadlines and learns how it ended.

use std::{
    collections::VecDeque,
    fmt,
    io::{self, BufRead, BufReader, ErrorKind, PipeReader, Read, Write},
    marker::PhantomData,
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    path::{Path, PathBuf},
    process::{self, Command},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Launch, Role, Stuck,
    channel::encode,
    registry::{Process, TIME_TO_DIE},
};

const OUTPUT_KEPT: usize = 2048;

/// A running child. Dropping it kills it without waiting for its teardown: should it never die,
/// [`super::stuck`] will list it.
#[derive(Debug)]
pub struct Child<Request, Reply> {
    killer: Killer,
    replies: BufReader<UnixStream>,
    /// The start of a reply that a timeout cut short.
    line: Vec<u8>,
    output: mpsc::Receiver<String>,
    /// Ends a program that would not notice that we have gone.
    keeper: Option<process::Child>,
    types: PhantomData<fn(Request) -> Reply>,
}

/// Why no reply came.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ended {
    /// The child is still running, and may be waited for again.
    #[error("gave no answer in time")]
    TimedOut,
    /// `stderr` is the last of what it printed, on either stream.
    #[error("{exit}{}{stderr}", if stderr.is_empty() { "" } else { ": " })]
    Exited { exit: Exit, stderr: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

/// Kills a child from any thread.
#[derive(Clone, Debug)]
pub struct Killer {
    process: Arc<Process>,
    socket: Arc<UnixStream>,
}

impl Killer {
    /// Returns at once. A [`Child::recv`] in progress ends with [`Ended::Exited`].
    pub fn kill(&self) {
        self.process.kill();
        self.socket.shutdown(Shutdown::Both).ok();
    }
}

impl<Request: Serialize, Reply: DeserializeOwned> Child<Request, Reply> {
    pub fn spawn(role: Role, launch: &Launch) -> io::Result<Self> {
        let mut command = Command::new(launch.program.clone().map_or_else(own_binary, Ok)?);
        launch.apply(command.arg0("gpuvitals").args(["child", role.into()]));
        Self::start(command, role, launch.gpus())
    }

    /// For another program that speaks the same way.
    pub fn spawn_program(mut command: Command, role: Role, launch: &Launch) -> io::Result<Self> {
        launch.apply(&mut command);
        let mut child = Self::start(command, role, launch.gpus())?;
        child.keeper = super::shell::keeper(child.pid().cast_signed(), launch).ok();
        Ok(child)
    }

    fn start(mut command: Command, role: Role, gpus: Vec<String>) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        ours.set_write_timeout(Some(TIME_TO_DIE))?;
        let replies = BufReader::new(ours.try_clone()?);
        let (printed, printer) = io::pipe()?;
        command.stdin(OwnedFd::from(theirs)).stdout(printer.try_clone()?).stderr(printer);
        // Ctrl-C is for the parent alone: in a child it would look like a crash.
        let process = Process::register(command.process_group(0).spawn()?, role, gpus);
        drop(command);

        let (sender, output) = mpsc::channel();
        let killer = Killer { process: Arc::clone(&process), socket: ours.into() };
        let child =
            Self { killer, replies, line: Vec::new(), output, keeper: None, types: PhantomData };
        thread::Builder::new().name("child-output".into()).spawn(move || {
            sender.send(tail(printed)).ok();
            process.wait(TIME_TO_DIE);
        })?;
        Ok(child)
    }

    pub fn pid(&self) -> u32 {
        self.killer.process.pid
    }

    /// A child that has died is no error here: the next [`Self::recv`] says how it ended.
    pub fn send(&mut self, request: &Request) -> io::Result<()> {
        match (&*self.killer.socket).write_all(&encode(request)?) {
            Err(error) if is_hang_up(&error) => Ok(()),
            other => other,
        }
    }

    /// Replies sent before a child died are delivered before its death is.
    pub fn recv(&mut self, timeout: Duration) -> Result<Reply, Ended> {
        let start = Instant::now();
        loop {
            let left = timeout.saturating_sub(start.elapsed()).max(Duration::from_micros(1));
            self.replies.get_ref().set_read_timeout(Some(left)).ok();
            match self.replies.read_until(b'\n', &mut self.line) {
                Ok(_) if self.line.ends_with(b"\n") => return self.decode(),
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    if start.elapsed() >= timeout {
                        // A process that it forked can hold the socket open after its death.
                        let is_dead = self.killer.process.status().is_some();
                        return Err(if is_dead { self.ended() } else { Ended::TimedOut });
                    }
                }
                _ => return Err(self.ended()),
            }
        }
    }

    pub fn killer(&self) -> Killer {
        self.killer.clone()
    }

    /// Kills the child and waits, for a bounded time, until it and its GPU memory are gone.
    pub fn kill(self) -> Result<(), Stuck> {
        self.killer.kill();
        let process = &self.killer.process;
        process.wait(TIME_TO_DIE).map(drop).ok_or_else(|| process.as_stuck())
    }

    fn decode(&mut self) -> Result<Reply, Ended> {
        serde_json::from_slice(&std::mem::take(&mut self.line)).map_err(|error| {
            self.killer.kill();
            Ended::Exited { exit: Exit::KILLED, stderr: format!("unreadable reply: {error}") }
        })
    }

    fn ended(&self) -> Ended {
        // A process that is already dying keeps its own cause of death.
        let status = self.killer.process.wait(Duration::from_millis(100)).or_else(|| {
            self.killer.kill();
            self.killer.process.wait(TIME_TO_DIE)
        });
        let exit = status.map_or(Exit::KILLED, |status| {
            status
                .code()
                .map(Exit::Code)
                .or(status.signal().map(Exit::Signal))
                .unwrap_or(Exit::KILLED)
        });
        let stderr = self.output.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
        Ended::Exited { exit, stderr }
    }
}

impl<Request, Reply> Drop for Child<Request, Reply> {
    fn drop(&mut self) {
        self.killer.kill();
        self.keeper.take().map(|mut keeper| keeper.wait());
    }
}

impl Exit {
    /// By us, or by the kernel for want of memory.
    pub const KILLED: Self = Self::Signal(9);
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match *self {
            Self::Code(code) => return write!(f, "exited with code {code}"),
            Self::Signal(4) => "SIGILL",
            Self::Signal(6) => "SIGABRT",
            Self::Signal(7) => "SIGBUS",
            Self::Signal(8) => "SIGFPE",
            Self::Signal(9) => "SIGKILL",
            Self::Signal(11) => "SIGSEGV",
            Self::Signal(15) => "SIGTERM",
            Self::Signal(number) => return write!(f, "died of signal {number}"),
        };
        write!(f, "died of {name}")
    }
}

/// The link in /proc leads to the running code even after the file was replaced or removed, so
/// parent and child always speak the same protocol.
fn own_binary() -> io::Result<PathBuf> {
    let link = Path::new("/proc/self/exe");
    if link.exists() { Ok(link.into()) } else { std::env::current_exe() }
}

fn is_hang_up(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::BrokenPipe | ErrorKind::ConnectionReset)
}

/// Drains the pipe, so that a talkative library never blocks, and keeps the end.
fn tail(mut printed: PipeReader) -> String {
    let mut kept = VecDeque::new();
    let mut chunk = [0; 4096];
    loop {
        match printed.read(&mut chunk) {
            Ok(length @ 1..) => kept.extend(&chunk[..length]),
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            _ => return String::from_utf8_lossy(kept.make_contiguous()).trim().to_owned(),
        }
        kept.drain(..kept.len().saturating_sub(OUTPUT_KEPT));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PATIENCE: Duration = Duration::from_secs(60);

    fn shell(script: &str) -> Child<u32, u32> {
        let mut command = Command::new("sh");
        command.args(["-c", script]);
        Child::start(command, Role::Survey, Vec::new()).unwrap()
    }

    #[test]
    fn what_a_child_prints_is_never_taken_for_a_reply() {
        let mut child = shell("read n; echo 1; echo $((n + 1)) >&0; echo oops >&2; exit 3");
        child.send(&41).unwrap();
        assert_eq!(child.recv(PATIENCE), Ok(42));
        assert_eq!(child.recv(PATIENCE).unwrap_err().to_string(), "exited with code 3: 1\noops");
        child.send(&0).unwrap();
    }

    #[test]
    fn a_crash_comes_with_its_signal_and_the_end_of_the_output() {
        let mut child = shell("ulimit -c 0; seq 100000; kill -FPE $$");
        let Err(Ended::Exited { exit, stderr }) = child.recv(PATIENCE) else { panic!() };
        assert_eq!(exit.to_string(), "died of SIGFPE");
        assert!(stderr.ends_with("100000") && stderr.len() <= OUTPUT_KEPT);
    }

    #[test]
    fn a_timeout_loses_no_part_of_a_reply() {
        let mut child = shell("printf '0\\n12' >&0; read n; echo 34 >&0");
        assert_eq!(child.recv(PATIENCE), Ok(0));
        assert_eq!(child.recv(Duration::from_millis(20)), Err(Ended::TimedOut));
        child.send(&0).unwrap();
        assert_eq!(child.recv(PATIENCE), Ok(1234));
    }

    #[test]
    fn another_thread_can_end_the_wait() {
        let mut child = shell("exec sleep 600");
        let killer = child.killer();
        thread::spawn(move || killer.kill());
        assert!(matches!(child.recv(PATIENCE), Err(Ended::Exited { exit: Exit::KILLED, .. })));
        assert_eq!(child.kill(), Ok(()));
    }

    #[test]
    fn a_dropped_child_leaves_no_zombie() {
        let child = shell("exec sleep 600");
        let (entry, start) = (format!("/proc/{}", child.pid()), Instant::now());
        drop(child);
        while Path::new(&entry).exists() {
            assert!(start.elapsed() < PATIENCE);
            thread::sleep(Duration::from_millis(5));
        }
    }
}
