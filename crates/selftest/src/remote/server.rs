//! The end inside the image. Its workers run as it does: the container is what confines them.

use std::{
    fs::{self, Permissions},
    io,
    os::{
        fd::AsFd,
        unix::{
            fs::{FileTypeExt, PermissionsExt},
            net::{UnixListener, UnixStream},
        },
    },
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::Duration,
};

use gpuvitals_model::{Problem, Run, component};
use gpuvitals_node::{
    child::{self, Role},
    host::{DriverLoad, Host},
    stack::{Stack, StackError, StackSpec},
};
use rustix::fs::Access;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{
    LONGEST_SILENCE, launcher,
    protocol::{Connection, Listener, Reply, Request, Stops},
    sidecar,
};
use crate::{Control, Plan, Target, session};

const SPEAK_EVERY: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum SidecarError {
    #[error(transparent)]
    Stack(#[from] StackError),
    #[error(
        "there is nothing to test: {0} has neither cuBLAS nor cuDNN. Use an image that has them, or \
         name the environment or folder that holds them"
    )]
    Empty(String),
    #[error(
        "its container has no libcuda. Start it under NVIDIA's container runtime or with \
         Apptainer's --nv, or give a sidecar the node's driver with --host-mount"
    )]
    NoDriver,
    #[error("the driver has been replaced, so its container restarts to get the new libraries")]
    Outdated,
    #[error("its container has lost its access to the GPUs, so it restarts to get that back")]
    Revoked,
    #[error("cannot listen at {0}: {1}")]
    Socket(PathBuf, io::Error),
}

/// Serves one stack to the agent beside it.
#[derive(Debug)]
pub struct SidecarServer {
    listener: UnixListener,
    socket: PathBuf,
    container: Container,
}

#[derive(Debug)]
struct Container {
    spec: StackSpec,
    image: Option<String>,
    host: Host,
    /// The one whose libraries and devices a container runtime has put in.
    driver_at_start: Option<DriverLoad>,
    /// Without it a restart would gain nothing, and would be followed by another.
    had_access: bool,
}

impl SidecarServer {
    /// Fails if the stack could never be tested from here.
    pub fn open(
        socket: &Path,
        spec: StackSpec,
        image: Option<String>,
        host: Host,
    ) -> Result<Self, SidecarError> {
        let container = Container::open(spec, image, host)?;
        let listener = bind(socket).map_err(|why| SidecarError::Socket(socket.into(), why))?;
        Ok(Self { listener, socket: socket.into(), container })
    }

    /// Returns when the container must be started anew.
    pub fn serve(&self) -> SidecarError {
        loop {
            let line = match self.listener.accept().and_then(|(socket, _)| Connection::new(socket))
            {
                Ok(line) => line,
                Err(error) => return SidecarError::Socket(self.socket.clone(), error),
            };
            let answered = self.container.answer(line.listen(), sidecar::ADVICE);
            if let Err(why @ (SidecarError::Outdated | SidecarError::Revoked)) = answered {
                return why;
            }
        }
    }
}

/// Makes one run for the process that started the launcher, whose socket is standard input.
pub fn serve_image() -> io::Result<()> {
    let line = Connection::new(io::stdin().as_fd().try_clone_to_owned()?.into())?;
    line.send(&Reply::Working)?;
    let mut requests = line.listen();
    let Some(Request::Open(inside)) = requests.receive(LONGEST_SILENCE)? else {
        return Err(io::Error::other("only gpuvitals itself can run this command"));
    };
    match Container::open(inside.into(), None, Host::current()) {
        Ok(container) => container.answer(requests, launcher::ADVICE).map_err(io::Error::other),
        Err(why) => {
            requests.receive::<Request>(LONGEST_SILENCE)?;
            line.send(&Reply::Cannot { message: why.to_string(), advice: launcher::ADVICE.into() })
        }
    }
}

impl Container {
    fn open(spec: StackSpec, image: Option<String>, host: Host) -> Result<Self, SidecarError> {
        let host = Host { is_known_container: true, ..host };
        let spec = spec.with_driver_from(&host);
        let stack = spec.resolve()?;
        if !stack.has_libraries_to_test() {
            return Err(SidecarError::Empty(image.unwrap_or(format!("stack {}", spec.name()))));
        } else if host.driver.is_none() && !stack.has_driver_library() {
            return Err(SidecarError::NoDriver);
        }
        let (driver_at_start, had_access) = (host.driver_load(), device_access(&host).is_ok());
        Ok(Self { spec, image, host, driver_at_start, had_access })
    }

    /// Answers one request. The error, which the caller has been told, is about the stack.
    fn answer(&self, mut requests: Listener<'_>, advice: &str) -> Result<(), SidecarError> {
        let line = requests.connection;
        let Ok(Some(request)) = requests.receive(LONGEST_SILENCE) else { return Ok(()) };
        let found = self.stack();
        let reply = match (&found, request) {
            (Err(why), _) => Reply::Cannot { message: why.to_string(), advice: advice.into() },
            (Ok(found), Request::Test { stack, plan, stops }) => {
                let (control, plan) =
                    (Control::default(), Plan { host: self.host.clone(), ..*plan });
                stops.apply(&control);
                let stack = found.clone().renamed(&stack);
                match attend(requests, &control, || self.test(stack, &plan, &control)) {
                    Ok(run) => Reply::Done(run.into(), Stops::of(&control, &plan)),
                    Err(Problem { message, advice, .. }) => Reply::Cannot { message, advice },
                }
            }
            (Ok(stack), Request::Look | Request::Open(_) | Request::Stop(_)) => {
                let image = self.image.as_deref().unwrap_or_default().as_bytes();
                Reply::Seen { fingerprint: xxh3_64_with_seed(image, stack.fingerprint()) }
            }
        };
        // A caller that has gone will ask again.
        line.send(&reply).ok();
        found.map(drop)
    }

    /// Stale libraries would fail every case, and the new driver would get the blame.
    fn stack(&self) -> Result<Stack, SidecarError> {
        let is_new = |load| Some(load) != self.driver_at_start;
        if self.host.driver.is_none() && self.host.driver_load().is_some_and(is_new) {
            return Err(SidecarError::Outdated);
        }
        // systemd forgets the devices that NVIDIA's legacy hook has added whenever it reloads.
        let is_refusal = |error: io::Error| error.kind() == io::ErrorKind::PermissionDenied;
        if self.had_access && device_access(&self.host).is_err_and(is_refusal) {
            return Err(SidecarError::Revoked);
        }
        self.host.borrow_driver();
        Ok(self.spec.resolve()?)
    }

    fn test(&self, stack: Stack, plan: &Plan, control: &Control) -> Result<Run, Problem> {
        let target = Target::here(stack, self.host.launch.clone());
        let mut run = target.while_unchanged(|| {
            let run = session::test(&target, plan, control);
            child::dismiss(&[Role::SelfTest, Role::Watch]);
            run
        })?;
        run.versions.extend(self.image.clone().map(|image| (component::IMAGE.to_owned(), image)));
        Ok(run)
    }
}

/// Asks the same rules as opening would, the cgroup's included, yet cannot keep the module loaded.
fn device_access(host: &Host) -> io::Result<()> {
    Ok(rustix::fs::access(host.path("/dev/nvidiactl"), Access::READ_OK | Access::WRITE_OK)?)
}

/// While `work` lasts, takes the agent's stops and lets it know that we are still there.
fn attend<T>(mut requests: Listener<'_>, control: &Control, work: impl FnOnce() -> T) -> T {
    let (working, finished) = mpsc::channel::<()>();
    let (control, line) = (control.clone(), requests.connection);
    thread::scope(|scope| {
        scope.spawn(move || {
            while finished.try_recv() == Err(mpsc::TryRecvError::Empty) {
                match requests.receive(SPEAK_EVERY) {
                    Ok(Some(Request::Stop(stops))) => stops.apply(&control),
                    Ok(_) => drop(line.send(&Reply::Working)),
                    Err(_) if finished.try_recv() != Err(mpsc::TryRecvError::Empty) => {}
                    Err(_) => return control.stop("the agent has gone"),
                }
            }
        });
        let outcome = work();
        drop(working);
        line.stop_listening();
        outcome
    })
}

/// A restarted container finds its old socket.
fn bind(path: &Path) -> io::Result<UnixListener> {
    let is_socket = path.symlink_metadata().is_ok_and(|it| it.file_type().is_socket());
    if is_socket && UnixStream::connect(path).is_err() {
        fs::remove_file(path)?;
    }
    let listener = UnixListener::bind(path)?;
    fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
}
