//! Exit codes. Scripts drain nodes and halt rollouts on these, so their meanings never change.

use std::{fmt::Display, process::ExitCode};

use gpuvitals_model::text::printable;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Exit {
    /// Fine, or a query answered, whatever it found.
    Fine = 0,
    /// The node is faulty, the new stack is worse, or the rollout must stop.
    Stop = 1,
    /// The command could not do its job.
    Error = 2,
    NoVerdict = 3,
    /// The GPU is fine but a stack is defective, so draining would fix nothing.
    StackDefective = 4,
}

impl From<Exit> for ExitCode {
    fn from(exit: Exit) -> Self {
        Self::from(exit as u8)
    }
}

/// For a command that carries on past damage in a database: names each piece, and counts them.
#[derive(Debug, Default)]
pub(crate) struct DamageCount(pub(crate) u64);

impl DamageCount {
    pub(crate) fn report(&mut self, damage: impl Display) {
        self.0 += 1;
        eprintln!("error: {}", printable(&damage.to_string()));
    }

    pub(crate) fn exit(&self) -> Exit {
        if self.0 == 0 { Exit::Fine } else { Exit::Error }
    }
}

pub(crate) fn report(error: &anyhow::Error) -> Exit {
    for (at, line) in format!("{error:#}").lines().enumerate() {
        eprintln!("{}{}", if at == 0 { "error: " } else { "" }, printable(line));
    }
    Exit::Error
}
