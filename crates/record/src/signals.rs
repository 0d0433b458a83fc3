//! Passes signals on to a job, so that it gets each once.

use std::{
    io,
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use rustix::process::{Pid, Signal, kill_process};
use signal_hook::iterator::Signals;

/// Those that would end us, and that can be caught.
const PASSED_ON: [Signal; 12] = [
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::ABORT,
    Signal::USR1,
    Signal::USR2,
    Signal::ALARM,
    Signal::TERM,
    Signal::XCPU,
    Signal::VTALARM,
    Signal::PROF,
    Signal::POWER,
];

/// How long a sender may take to reach every process.
const SENDING: Duration = Duration::from_millis(100);

/// A terminal, `timeout`, Slurm and systemd signal the job as well as us, and a second TERM can abort
/// a checkpoint. A signal does not say who else got it, so an idle process beside the job tells: what
/// ends that one has reached the job too.
#[derive(Debug)]
pub struct Relay {
    signals: Signals,
    idle: Child,
}

impl Relay {
    /// Start the job first, so that it inherits the signals that were ignored, as under nohup.
    pub fn start() -> io::Result<Self> {
        Ok(Self { signals: Signals::new(PASSED_ON.map(Signal::as_raw))?, idle: idle()? })
    }

    pub fn pass_on(&mut self, job: &Child) {
        let mut pending = Vec::from_iter(self.signals.pending());
        if pending.is_empty() {
            return;
        }
        thread::sleep(SENDING);
        pending.extend(self.signals.pending());
        pending.dedup();
        if matches!(self.idle.try_wait(), Ok(Some(_)))
            && let Ok(next) = idle()
        {
            self.idle = next;
            return;
        }
        for signal in pending.into_iter().filter_map(Signal::from_named_raw) {
            kill_process(Pid::from_child(job), signal).ok();
        }
    }
}

/// It ends when we do.
fn idle() -> io::Result<Child> {
    let mut shell = Command::new("/bin/sh");
    shell.args(["-c", "ulimit -c 0; exec cat"]).current_dir("/");
    shell.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
}
