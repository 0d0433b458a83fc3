//! The agent's end of a sidecar, which chooses its stack itself: a request names no path.

use std::{io, os::unix::net::UnixStream, path::PathBuf, str::FromStr, time::Duration};

use gpuvitals_model::{Problem, Run};
use gpuvitals_node::stack;

use super::{
    LONGEST_SILENCE, Link,
    protocol::{Connection, Listener, Reply, Request},
    refusal, silence,
};
use crate::{Control, Plan, untested};

pub(super) const ADVICE: &str =
    "See whether its container has started, and read that container's log.";

/// `NAME=SOCKET`: a stack's name, and where its sidecar listens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sidecar {
    name: String,
    socket: PathBuf,
}

impl FromStr for Sidecar {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parts = text.split_once('=').filter(|(_, socket)| !socket.is_empty());
        let (name, socket) = parts.ok_or("expected NAME=SOCKET")?;
        Ok(Self { name: stack::checked_name(name)?, socket: socket.into() })
    }
}

impl Link for Listener<'_> {
    fn send(&mut self, request: &Request) -> io::Result<()> {
        self.connection.send(request)
    }

    fn next(&mut self, wait: Duration) -> io::Result<Option<Reply>> {
        self.receive(wait)
    }
}

impl Sidecar {
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Changes with the stack, and with the name of its image.
    pub(crate) fn fingerprint(&self) -> Result<u64, Problem> {
        self.ask(|link| {
            link.send(&Request::Look)?;
            match link.next(LONGEST_SILENCE)?.ok_or_else(|| silence(LONGEST_SILENCE))? {
                Reply::Seen { fingerprint } => Ok(Ok(fingerprint)),
                other => refusal(&self.name, other).map(Err),
            }
        })
    }

    pub(crate) fn test(&self, plan: &Plan, control: &Control) -> Result<Run, Problem> {
        self.ask(|link| super::test(link, &self.name, plan, control, LONGEST_SILENCE))
    }

    fn ask<T>(
        &self,
        converse: impl FnOnce(&mut Listener<'_>) -> io::Result<Result<T, Problem>>,
    ) -> Result<T, Problem> {
        let Self { name, socket } = self;
        let connection = UnixStream::connect(socket).and_then(Connection::new);
        connection.and_then(|connection| converse(&mut connection.listen())).map_err(|error| {
            let socket = socket.display();
            untested(
                format!("stack {name}: its sidecar at {socket} does not answer: {error}"),
                ADVICE,
            )
        })?
    }
}
