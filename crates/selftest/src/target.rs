//! A stack that is about to be tested, wherever it is.

use std::sync::Arc;

use gpuvitals_model::{Class, Problem, Run, Scope};
use gpuvitals_node::{
    child::Launch,
    stack::{InImage, Launcher, Stack, StackError, StackSpec},
    worker_user::{WorkerSetup, WorkerUser},
};

use crate::remote::Sidecar;

#[derive(Clone, Debug)]
pub struct Target {
    name: String,
    pub(crate) place: Place,
    pub(crate) setup: Arc<WorkerSetup>,
}

#[derive(Clone, Debug)]
pub(crate) enum Place {
    Here(Box<Stack>),
    Image(Launcher, InImage),
    Sidecar(Sidecar),
}

impl Target {
    /// Looks at the disk as it is now.
    pub fn find(spec: &StackSpec, user: &WorkerUser) -> Result<Self, StackError> {
        let place = match spec.in_image() {
            Some((launcher, inside)) => Place::Image(launcher.clone(), inside),
            None => Place::Here(user.resolve(spec)?.into()),
        };
        Ok(Self { name: spec.name().into(), place, setup: Arc::default() })
    }

    pub fn behind(sidecar: &Sidecar) -> Self {
        let place = Place::Sidecar(sidecar.clone());
        Self { name: sidecar.name().into(), place, setup: Arc::default() }
    }

    pub(crate) fn here(stack: Stack, launch: Launch) -> Self {
        let setup = Arc::new(launch.into());
        Self { name: stack.name().into(), place: Place::Here(stack.into()), setup }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// Chooses whom its workers run as. It starts a few processes, so do it only before a test.
    pub fn with_workers(self, user: &WorkerUser) -> Result<Self, Problem> {
        let paths = match &self.place {
            Place::Here(stack) => stack.paths().collect(),
            Place::Image(launcher, _) => vec![launcher.image()],
            Place::Sidecar(_) => return Ok(self),
        };
        let setup = user.prepare(&paths).map_err(|why| {
            untested(why, "Make its files readable to all, or name a user with --worker-user.")
        })?;
        Ok(Self { setup: setup.into(), ..self })
    }

    /// Changes with the stack.
    pub fn fingerprint(&self) -> Result<u64, Problem> {
        match &self.place {
            Place::Here(stack) => Ok(stack.fingerprint()),
            Place::Image(launcher, _) => Ok(launcher.fingerprint()),
            Place::Sidecar(sidecar) => sidecar.fingerprint(),
        }
    }

    /// Throws the run away if the stack changes while it is made. A sidecar sees to that itself.
    pub fn while_unchanged(&self, test: impl FnOnce() -> Run) -> Result<Run, Problem> {
        if let Place::Sidecar(_) = self.place {
            return Ok(test());
        }
        let (before, run) = (self.fingerprint()?, test());
        if self.fingerprint()? != before {
            let message = format!("stack {} changed while it was being tested", self.name);
            return Err(untested(message, "It is tested again once it keeps still."));
        }
        Ok(run)
    }
}

/// What keeps a stack from being tested.
pub fn untested(message: String, advice: &str) -> Problem {
    Problem { scope: Scope::Untested, class: Class::Unknown, message, advice: advice.into() }
}
