//! The node daemon. It never loads an NVIDIA library, and none of its parts waits for another's
//! trouble: the [`health`] loop runs on one thread, the [`tester`] runs tests on another, and
//! the uplink and the socket for `check` run on the caller's runtime. They meet in the spool.

mod condition;
mod health;
mod pause;
mod reservation;
mod round;
mod tester;

use std::{
    fs::{self, File, TryLockError},
    future, io,
    path::{Path, PathBuf},
    pin::pin,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use gpuvitals_client::CollectorUrl;
use gpuvitals_model::{Case, Problem, Run, Suite, SuiteFile};
use tokio::{
    sync::{oneshot, watch},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use gpuvitals_node::{
    child::Account,
    host::Host,
    stack::{StackError, StackSpec},
    worker_user::WorkerUser,
};
use gpuvitals_selftest::{Deadlines, Sidecar, SiteTest, Target, untested};

pub use self::reservation::Reservations;
use self::{health::HealthLoop, pause::Pause, tester::Tester};
use crate::{
    export::{Export, ExportError, Exporters, LatestResults},
    handoff::{CheckListener, Socket, View},
    kubernetes::{Api, ApiError},
    outbox::{Outbox, Sender},
    spool::{Limits, Spool, SpoolError},
    uplink::{Credentials, Identity, TesterLink, Undelivered, Uplink},
};

/// At shutdown, for a stopped run to be spooled. A thread that a hung driver holds is left behind.
const GRACE: Duration = Duration::from_secs(3);

/// And then for the collector to be told that the agent has stopped.
const GOODBYE: Duration = Duration::from_secs(1);

/// Start from [`Settings::new`], since more may be added.
#[derive(Clone, Debug)]
pub struct Settings {
    /// Without one, results show only in the metrics.
    pub collector: Option<CollectorUrl>,
    pub export: Export,
    pub credentials: Credentials,
    /// Created if need be. One agent at a time may use it.
    pub state_dir: PathBuf,
    pub sender: Sender,
    /// The node is expected to go away.
    pub is_short_lived: bool,
    pub stacks: Vec<StackSpec>,
    /// Stacks in other containers.
    pub sidecars: Vec<Sidecar>,
    pub cases: Vec<Case>,
    pub suites: Vec<SuiteFile>,
    pub site_tests: Vec<SiteTest>,
    pub deadlines: Deadlines,
    /// Between runs, while nothing changes.
    pub interval: Duration,
    /// For a new stack or GPU, and after an upgrade.
    pub baseline_runs: u32,
    /// Between health probes. Every shorter delay is a share of it.
    pub probe_interval: Duration,
    pub reservations: Reservations,
    /// Test GPUs in exclusive compute mode even when no reservation can warn of a job.
    pub tests_exclusive_gpus: bool,
    /// Keep a condition on the Kubernetes node of the same name.
    pub sets_node_condition: bool,
    /// Whom workers run as. None lets an agent that is root choose for each stack.
    pub worker: Option<Account>,
    /// Where `check` hands in its runs.
    pub socket: Socket,
    pub spool: Limits,
    /// Its `launch.program` must name the `gpuvitals` binary, if this is another program.
    pub host: Host,
}

impl Settings {
    /// The standard suite on the system's stack, under the host's name.
    pub fn new(collector: Option<CollectorUrl>, state_dir: PathBuf) -> Self {
        Self {
            collector,
            export: Export::default(),
            credentials: Credentials::default(),
            sender: Sender::here(None, None),
            is_short_lived: false,
            stacks: vec![StackSpec::system()],
            sidecars: Vec::new(),
            cases: Suite::Standard.cases(None),
            suites: Vec::new(),
            site_tests: Vec::new(),
            deadlines: Deadlines::default(),
            interval: Duration::from_secs(6 * 3600),
            baseline_runs: 3,
            probe_interval: Duration::from_secs(60),
            reservations: Reservations::default(),
            tests_exclusive_gpus: false,
            sets_node_condition: false,
            worker: None,
            socket: Socket { path: state_dir.join("agent.sock"), group: None },
            spool: Limits::default(),
            host: Host::current(),
            state_dir,
        }
    }

    pub fn stack_names(&self) -> Vec<&str> {
        self.stacks
            .iter()
            .map(StackSpec::name)
            .chain(self.sidecars.iter().map(Sidecar::name))
            .collect()
    }

    /// How often the threads look for something to do.
    fn tick(&self) -> Duration {
        (self.probe_interval / 12).min(Duration::from_secs(5))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum AgentError {
    #[error("cannot use the state folder {0}: {1}")]
    StateDir(PathBuf, io::Error),
    #[error("another agent is using the state folder {0}")]
    Taken(PathBuf),
    #[error("{0}")]
    Settings(String),
    #[error(transparent)]
    Stack(#[from] StackError),
    #[error(transparent)]
    Spool(#[from] SpoolError),
    #[error(transparent)]
    Export(#[from] ExportError),
    #[error(transparent)]
    Kubernetes(#[from] ApiError),
    #[error("the driver is being installed or replaced")]
    DriverAwaited,
    #[error("probes are paused while {0} exists")]
    Paused(PathBuf),
    #[error("{reason} (still spooled for the next start: {spooled})")]
    Undelivered { reason: Undelivered, spooled: u64 },
    #[error("the agent's {0} thread has failed")]
    Thread(&'static str),
}

/// What the health loop and the tester share.
struct Shared {
    settings: Settings,
    worker_user: WorkerUser,
    identity: Option<Arc<Identity>>,
    outbox: Outbox,
    pause: Pause,
    health: HealthLoop,
    /// For the node's condition.
    api: Option<Api>,
    stop: CancellationToken,
    _state_lock: File,
}

impl Shared {
    /// One of its stacks, as it is now.
    fn find(&self, name: &str) -> Result<Target, Problem> {
        let Settings { stacks, sidecars, .. } = &self.settings;
        let advice = "Restore it, or take it out of the agent's settings.";
        let behind = || sidecars.iter().find(|it| it.name() == name).map(Target::behind);
        match stacks.iter().find(|spec| spec.name() == name) {
            Some(spec) => Target::find(spec, &self.worker_user).map_err(|why| why.to_string()),
            None => behind().ok_or_else(|| format!("there is no stack {name}")),
        }
        .map_err(|why| untested(why, advice))
    }
}

/// An agent whose settings have proved sound, and whose spool is open.
pub struct Agent(Arc<Shared>, Option<Box<Exporters>>);

impl Agent {
    /// Once `stop` is cancelled, tests give way and the agent ends.
    pub fn open(settings: Settings, stop: &CancellationToken) -> Result<Self, AgentError> {
        let worker_user =
            WorkerUser::new(settings.worker, settings.state_dir.clone(), settings.host.clone())
                .map_err(|why| AgentError::Settings(why.into()))?;
        check(&settings, &worker_user)?;
        let api = settings.sets_node_condition.then(Api::of_this_pod).transpose()?;
        let _state_lock = lock_state(&settings.state_dir)?;
        let Settings { collector, sender, credentials, state_dir, .. } = &settings;
        let identity = |url| Identity::new(url, &sender.node, credentials, Some(state_dir));
        let identity = collector.as_ref().map(identity).transpose();
        let identity = identity.map_err(|reason| AgentError::Settings(reason.0))?.map(Arc::new);
        let spool = settings.state_dir.join("spool.db");
        let spool = Spool::open(&spool, settings.spool, Instant::now())?;
        let health = HealthLoop::new(&settings, &spool);
        let stacks = settings.stack_names();
        let needs_board = settings.export.is_wanted() || api.is_some();
        let latest = needs_board.then(|| LatestResults::recalled(&spool, &stacks));
        let outbox = Outbox::new(settings.sender.clone(), spool, latest, identity.is_some());
        let exporters = Exporters::open(
            &settings.export,
            &outbox.sender.node,
            outbox.latest.clone(),
            outbox.counts(),
        )?;
        let (pause, stop) =
            (Pause::within(&settings.state_dir, settings.host.driver.clone()), stop.child_token());
        let shared = Shared {
            settings,
            worker_user,
            identity,
            outbox,
            pause,
            health,
            api,
            stop,
            _state_lock,
        };
        Ok(Self(Arc::new(shared), exporters))
    }

    /// Changes each time that the watch over the node's health has come round, for a watchdog. A
    /// run that hangs does not stop it: that is reported, and a restart would not help.
    pub fn pulse(&self) -> watch::Receiver<()> {
        self.0.health.pulse.subscribe()
    }

    /// Watches, tests and reports until it is stopped.
    pub async fn run(mut self) -> Result<(), AgentError> {
        let exporters = self.1.take();
        let Shared { settings, outbox, pause, health, stop, .. } = &*self.0;
        let _ends_the_threads = stop.drop_guard_ref();
        health.distrust_first_probe();
        let (node, host, pause_flag) = (health.node(), settings.host.clone(), pause.flag.clone());
        let view = View { node, host, pause_flag };
        let checks = CheckListener::open(&settings.socket, outbox.clone(), view);
        let ((requests, inbox), (busy, is_busy)) = (mpsc::channel(), watch::channel(false));
        let watching = self.on_thread("health", |shared| shared.health.run(shared))?;
        let mut testing =
            self.on_thread("tester", move |shared| Tester::new(shared).serve(&inbox, &busy))?;
        // The tester takes a closed line for the end, so it stays open without a collector too.
        let line = TesterLink { requests: requests.clone(), is_busy };
        let mut report = pin!(async {
            match self.uplink() {
                Some(uplink) => uplink.keep_up(line).await,
                None => future::pending().await,
            }
        });
        let export = async {
            Box::pin(exporters?.serve()).await;
            Some(())
        };
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            _ = watching => return Err(AgentError::Thread("health")),
            _ = &mut testing => return Err(AgentError::Thread("tester")),
            () = &mut report => return Ok(()),
            Some(()) = export => {}
            () = checks => {}
            () = condition::publish(&self.0) => {}
        }
        stop.cancel();
        drop(requests);
        let said = self.on_thread("goodbye", |shared| shared.health.report_own_concerns(shared))?;
        let goodbye = async {
            said.await.ok();
            outbox.counts().wait_for(|counts| counts.spooled == 0).await.ok();
        };
        tokio::select! {
            _ = async { tokio::join!(timeout(GRACE, testing), timeout(GOODBYE, goodbye)) } => {}
            () = report => {}
        }
        Ok(())
    }

    /// Makes one run of each stack, and delivers them with whatever was spooled before. Each comes
    /// with its verdict in words.
    pub async fn run_once(self) -> Result<Vec<(Run, String)>, AgentError> {
        let Shared { outbox, stop, .. } = &*self.0;
        let _ends_the_thread = stop.drop_guard_ref();
        let no_collector = || AgentError::Settings("a single run needs a collector".into());
        let uplink = self.uplink().ok_or_else(no_collector)?;
        let runs = self.on_thread("tester", tester::once)?.await;
        let runs = runs.map_err(|_| AgentError::Thread("tester"))??;
        let delivered = stop.run_until_cancelled(uplink.drain()).await;
        let delivered = delivered.unwrap_or(Err(Undelivered("the agent was stopped".into())));
        let spooled = outbox.counts().borrow().spooled;
        delivered.map(|()| runs).map_err(|reason| AgentError::Undelivered { reason, spooled })
    }

    fn uplink(&self) -> Option<Uplink> {
        Some(Uplink { identity: self.0.identity.clone()?, outbox: self.0.outbox.clone() })
    }

    /// Not one of the runtime's blocking threads, which it would wait for at exit.
    fn on_thread<T: Send + 'static>(
        &self,
        name: &'static str,
        work: impl FnOnce(&Shared) -> T + Send + 'static,
    ) -> Result<oneshot::Receiver<T>, AgentError> {
        let (shared, (done, outcome)) = (Arc::clone(&self.0), oneshot::channel());
        let thread = thread::Builder::new().name(name.into());
        thread
            .spawn(move || done.send(work(&shared)).ok())
            .map_err(|_| AgentError::Thread(name))?;
        Ok(outcome)
    }
}

fn check(settings: &Settings, worker_user: &WorkerUser) -> Result<(), AgentError> {
    settings.sender.check().map_err(AgentError::Settings)?;
    let names = settings.stack_names();
    if let Some((_, name)) = names.iter().enumerate().find(|(at, it)| names[..*at].contains(it)) {
        return Err(AgentError::Settings(format!("two stacks are called {name}")));
    }
    SiteTest::check_all(&settings.site_tests, &names).map_err(AgentError::Settings)?;
    settings.stacks.iter().try_for_each(|spec| Ok(Target::find(spec, worker_user).map(drop)?))
}

/// The kernel lets go of it however the process ends.
fn lock_state(folder: &Path) -> Result<File, AgentError> {
    let unusable = |error| AgentError::StateDir(folder.into(), error);
    fs::create_dir_all(folder).map_err(unusable)?;
    let lock = pause::open_lock(&folder.join("agent.lock")).map_err(unusable)?;
    match lock.try_lock() {
        Err(TryLockError::WouldBlock) => Err(AgentError::Taken(folder.into())),
        // Some network file systems have no locks.
        _ => Ok(lock),
    }
}
