//! What is said to the binary in an image and by it, in JSON lines. Both ends are copies of one binary.

use std::{
    collections::BTreeMap,
    io::{self, BufRead, BufReader, ErrorKind, Read, Write},
    net::Shutdown,
    os::unix::net::UnixStream,
    time::Duration,
};

use gpuvitals_model::Run;
use gpuvitals_node::stack::InImage;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Control, Plan};

const LONGEST_MESSAGE: u64 = 64 << 20;
const WRITE_WITHIN: Duration = Duration::from_secs(10);

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Request {
    /// The first to a launcher's process. A sidecar takes none.
    Open(InImage),
    Look,
    /// With the stops that came before it, so that no worker starts on a reserved GPU.
    Test {
        stack: String,
        plan: Box<Plan>,
        stops: Stops,
    },
    Stop(Stops),
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Seen {
        fingerprint: u64,
    },
    Working,
    /// Sent once the workers have gone.
    Done(Box<Run>, Stops),
    Cannot {
        message: String,
        advice: String,
    },
}

/// Why a run was stopped, as a whole and on each GPU.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Stops {
    whole: Option<String>,
    gpus: BTreeMap<String, String>,
}

impl Stops {
    pub(super) fn of(control: &Control, plan: &Plan) -> Self {
        let whole = control.reason_to_stop(&[]);
        let gpus = plan.devices.iter().filter_map(|device| {
            let reason = control.reason_to_stop(std::slice::from_ref(&device.selector));
            Some((device.selector.clone(), reason.filter(|it| Some(it) != whole.as_ref())?))
        });
        Self { gpus: gpus.collect(), whole }
    }

    pub(super) fn apply(&self, control: &Control) {
        self.gpus.iter().for_each(|(gpu, reason)| control.stop_gpu(gpu, reason));
        self.whole.iter().for_each(|reason| control.stop(reason));
    }
}

/// One connection.
pub(super) struct Connection(UnixStream);

pub(super) struct Listener<'a> {
    pub(super) connection: &'a Connection,
    reader: BufReader<&'a UnixStream>,
    /// The start of a message that a timeout cut short.
    partial: Vec<u8>,
}

impl Connection {
    pub(super) fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_write_timeout(Some(WRITE_WITHIN)).map(|()| Self(socket))
    }

    pub(super) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let mut line = serde_json::to_vec(message)?;
        line.push(b'\n');
        (&self.0).write_all(&line)
    }

    pub(super) fn listen(&self) -> Listener<'_> {
        Listener { connection: self, reader: BufReader::new(&self.0), partial: Vec::new() }
    }

    /// Ends a wait in [`Listener::receive`] on another thread.
    pub(super) fn stop_listening(&self) {
        self.0.shutdown(Shutdown::Read).ok();
    }
}

impl Listener<'_> {
    /// None if the other side has kept quiet for so long.
    pub(super) fn receive<T: DeserializeOwned>(&mut self, wait: Duration) -> io::Result<Option<T>> {
        self.reader.get_ref().set_read_timeout(Some(wait))?;
        let room = LONGEST_MESSAGE - self.partial.len() as u64;
        match self.reader.by_ref().take(room).read_until(b'\n', &mut self.partial) {
            Ok(_) if self.partial.ends_with(b"\n") => {
                Ok(Some(serde_json::from_slice(&std::mem::take(&mut self.partial))?))
            }
            Ok(_) => Err(io::Error::other("the connection has ended")),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
            Err(error) => Err(error),
        }
    }
}
