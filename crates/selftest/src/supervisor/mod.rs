//! Supervises the workers of one GPU and one stack. It knows which case was running when a worker
//! crashed or hung, and starts another for the rest.

mod compound;
mod kind;

use std::collections::BTreeMap;

use gpuvitals_model::{
    Case, CaseResult, Class, Failure, Outcome, Problem,
    case::{DriverPath, Library},
    device::{ComputeMode, Device},
};
use gpuvitals_node::{
    child::{self, Child, Ended, Exit, Killer},
    stack::{Lib, Stack},
};
use tempfile::TempDir;

pub(crate) use self::kind::{NoWorker, Worker};

use crate::{
    control::Control,
    deadline::NoReply,
    plan::Plan,
    protocol::{Mode, Reply, Request, Snapshot, Task},
    untested,
};

/// Every hang costs a whole deadline, so testing stops after this many.
const MOST_HANGS: u32 = 3;

pub(crate) struct Supervisor<'a> {
    plan: &'a Plan,
    stack: &'a Stack,
    control: &'a Control,
    kind: Worker,
    /// The selectors of its GPU and of that GPU's peers, if it has them.
    gpus: Vec<String>,
    worker: Option<Child<Request, Reply>>,
    folder: Option<TempDir>,
    /// The outcome for the cases of each library that does not load.
    unloadable: BTreeMap<Library, Outcome>,
    unstartable: Option<NoWorker>,
    snapshot: Snapshot,
    /// Why nothing more will be run.
    halted: Option<String>,
    slow_files: bool,
    hangs: u32,
    starts: u32,
}

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) results: Vec<CaseResult>,
    pub(crate) problems: Vec<Problem>,
    pub(crate) snapshot: Snapshot,
    /// The snapshot is also of a worker that loaded all the libraries.
    pub(crate) has_inventory: bool,
    /// Reading the libraries took too long.
    pub(crate) slow_files: bool,
}

impl Report {
    pub(crate) fn absorb(&mut self, other: Self) {
        self.results.extend(other.results);
        self.problems.extend(other.problems);
        self.problems.dedup();
        self.snapshot.absorb(other.snapshot);
        self.has_inventory |= other.has_inventory;
        self.slow_files |= other.slow_files;
    }
}

/// How far a case moves the progress count. A sweep's shapes are far quicker than timed cases.
pub(crate) fn steps(case: &Case) -> u64 {
    match case {
        Case::Sweep(sweep) => sweep.shapes,
        Case::Burn(burn) => 1000 * burn.seconds,
        _ => 50,
    }
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new<'d>(
        plan: &'a Plan,
        stack: &'a Stack,
        control: &'a Control,
        kind: Worker,
        devices: impl IntoIterator<Item = &'d Device>,
    ) -> Self {
        Self {
            plan,
            stack,
            control,
            gpus: devices.into_iter().map(|device| device.selector.clone()).collect(),
            kind,
            worker: None,
            folder: None,
            unloadable: BTreeMap::new(),
            unstartable: None,
            snapshot: Snapshot::default(),
            halted: None,
            slow_files: false,
            hangs: 0,
            starts: 0,
        }
    }

    /// The task's result; for a compound case, followed by those of the parts that failed.
    pub(crate) fn perform(&mut self, task: &Task) -> Vec<CaseResult> {
        let Task::Case(case) = task else {
            return vec![self.result_of(None, &Request::RunOwnKernels)];
        };
        let results = match case {
            Case::Sweep(sweep) => return self.sweep(sweep),
            Case::Torch(torch) if case.is_compound() => {
                let parts = torch.parts().into_iter().flatten().map(Case::Torch);
                self.run_parts(case, &Vec::from_iter(parts), "uses")
            }
            _ if case.is_compound() => self.every_engine(case),
            _ if case.takes_all_memory() && self.device().is_some_and(|it| it.busy().is_some()) => {
                let why = "it would leave no memory for the process that is on the GPU";
                vec![CaseResult::new(None, case.name(), Outcome::Skipped(why.into()))]
            }
            Case::Driver(DriverPath::Ipc) => {
                vec![
                    self.share_memory().unwrap_or_else(|it| CaseResult::new(None, case.name(), it)),
                ]
            }
            _ => vec![self.run_as_planned(case)],
        };
        self.control.advance(steps(case));
        results
    }

    fn run_as_planned(&mut self, case: &Case) -> CaseResult {
        let (plan, stack) = (self.plan, self.stack.name());
        let mode = if plan.is_timed(stack, case) { Mode::Measured } else { Mode::Checked };
        let result = self.run(case, mode);
        match result.outcome {
            Outcome::Unsupported(_) if plan.is_autotuned(stack, case) => {
                self.autotune(case, mode).unwrap_or(result)
            }
            _ => result,
        }
    }

    fn device(&self) -> Option<&'a Device> {
        self.plan.devices.iter().find(|it| self.gpus.first() == Some(&it.selector))
    }

    /// Has a second worker open the first one's memory.
    fn share_memory(&mut self) -> Result<CaseResult, Outcome> {
        let device = self.device();
        if device.is_some_and(|it| it.compute_mode == ComputeMode::Exclusive) {
            return Err(Outcome::Skipped("the GPU takes one process at a time".into()));
        }
        let handle = self.handle(Library::Cuda, &Request::Share)?;
        let mut second = Self::new(self.plan, self.stack, self.control, Worker::Driver, device);
        let result = second.result_of(None, &Request::OpenShared(handle));
        self.slow_files |= second.close().slow_files;
        Ok(result)
    }

    /// Ends the worker. The report says how loading went, and holds no results.
    pub(crate) fn close(mut self) -> Report {
        if !matches!(self.kind, Worker::Python(_))
            && let Ok(Reply::Inspected(snapshot)) = self.ask(&Request::Inspect)
        {
            self.snapshot.absorb(snapshot);
        }
        self.stop_worker();
        let Self { snapshot, slow_files, kind, stack, unstartable, .. } = self;
        let problems = match unstartable {
            Some(NoWorker::Host(error)) => vec![untested(
                format!("a worker of stack {} cannot be started: {error}", stack.name()),
                "The worker user must be able to run the stack's Python, and to write in TMPDIR.",
            )],
            _ => Vec::new(),
        };
        let has_inventory = kind == Worker::Libraries && !snapshot.mapped.is_empty();
        Report { snapshot, has_inventory, slow_files, problems, results: Vec::new() }
    }

    pub(crate) fn killer(&self) -> Option<Killer> {
        self.worker.as_ref().map(Child::killer)
    }

    /// Makes sure that there is a worker with every library that loads, unless the supervisor halts.
    pub(crate) fn load(&mut self) {
        while self.worker.is_none() && self.unstartable.is_none() && self.reason_to_halt().is_none()
        {
            self.start();
            for library in self.kind.libraries() {
                if self.worker.is_some() && !self.unloadable.contains_key(&library) {
                    self.load_library(library);
                }
            }
        }
    }

    fn load_library(&mut self, library: Library) {
        let stack = self.stack;
        let (first, candidates) = match library {
            Library::Cuda => (stack.candidates(Lib::Cudart), Vec::new()),
            Library::Cublas => (stack.candidates(Lib::CublasLt), stack.candidates(Lib::Cublas)),
            Library::Cudnn => (Vec::new(), stack.candidates(Lib::Cudnn)),
            Library::Nccl => (Vec::new(), stack.candidates(Lib::Nccl)),
            Library::Torch | Library::Inductor | Library::Jax => Default::default(),
        };
        let request = Request::Load { library, first, candidates };
        let refusal = match self.ask(&request) {
            Ok(Reply::Framework(answer)) => {
                Some(answer.into_result(request.name()).outcome).filter(|it| *it != Outcome::Pass)
            }
            Ok(Reply::Loaded(refusal, snapshot)) => {
                self.snapshot.absorb(snapshot);
                refusal
            }
            Ok(_) => Some(unexpected_reply()),
            Err(outcome) => Some(outcome),
        };
        self.unloadable.extend(refusal.map(|outcome| (library, outcome)));
    }

    fn run(&mut self, case: &Case, mode: Mode) -> CaseResult {
        self.result_of(case.spec().library, &Request::Run(case.clone(), mode))
    }

    /// Asks a worker that has loaded the driver and `library`.
    fn ask_of(&mut self, library: Option<Library>, request: &Request) -> Result<Reply, Outcome> {
        self.load();
        let obstacle = self.reason_to_halt().map(|reason| Outcome::Skipped(reason.into()));
        let obstacle = obstacle.or_else(|| self.unstartable.as_ref().map(NoWorker::outcome));
        let mut needed = self.kind.libraries().into_iter().take(1).chain(library);
        let obstacle = obstacle.or_else(|| needed.find_map(|it| self.unloadable.get(&it).cloned()));
        obstacle.map_or_else(|| self.ask(request), Err)
    }

    pub(crate) fn handle(
        &mut self,
        library: Library,
        request: &Request,
    ) -> Result<Vec<u8>, Outcome> {
        match self.ask_of(Some(library), request)? {
            Reply::Handle(handle) => handle,
            _ => Err(unexpected_reply()),
        }
    }

    pub(crate) fn result_of(&mut self, library: Option<Library>, request: &Request) -> CaseResult {
        let name = request.name();
        match self.ask_of(library, request) {
            Ok(Reply::Framework(answer)) => {
                tracing::debug!(case = %name, "checked");
                if answer.needs_a_new_worker() {
                    self.stop_worker();
                }
                answer.into_result(name)
            }
            Ok(Reply::Done(done)) => {
                tracing::debug!(case = %name, error_share = done.error_share, "checked");
                if done.is_context_lost {
                    self.stop_worker();
                }
                done.result
            }
            Ok(_) => CaseResult::new(None, name, unexpected_reply()),
            Err(outcome) => CaseResult::new(None, name, outcome),
        }
    }

    /// Without a reply the worker is gone, and the error is the request's outcome.
    fn ask(&mut self, request: &Request) -> Result<Reply, Outcome> {
        let worker = self.worker.as_mut().ok_or(Outcome::Skipped("there is no worker".into()))?;
        // If it cannot be written to, it will not reply either.
        let _ = worker.send(request);
        let no_reply = match self.plan.deadlines.wait(worker, request) {
            Ok(reply) => return Ok(reply),
            Err(no_reply) => no_reply,
        };
        let stuck = self.stop_worker().map(|stuck| format!("; {stuck}")).unwrap_or_default();
        if let Some(reason) = self.control.reason_to_stop(&self.gpus) {
            return Err(Outcome::Skipped(reason.into()));
        }
        Err(match no_reply {
            NoReply::Died(ended) => death(&ended).into(),
            NoReply::Hung(allowed) => {
                self.hangs += 1;
                if self.hangs == MOST_HANGS {
                    self.halted = Some(format!("{MOST_HANGS} cases have hung on this GPU"));
                }
                Failure::new(
                    Class::Hang,
                    format!("no result within {:.0} s{stuck}", allowed.as_secs_f64()),
                )
                .into()
            }
            NoReply::SlowFiles => {
                self.slow_files = true;
                Outcome::Skipped(
                    self.halted.insert("the libraries did not load in time".into()).as_str().into(),
                )
            }
        })
    }

    fn start(&mut self) {
        let launch = self.plan.launch_for(self.stack, &self.gpus);
        self.starts += 1;
        match self.kind.start(self.stack, launch) {
            Ok((worker, folder)) => {
                self.control.register(worker.pid(), self.gpus.clone(), worker.killer());
                (self.worker, self.folder) = (Some(worker), folder);
            }
            Err(why) => self.unstartable = Some(why),
        }
    }

    /// Waits until the GPU is free again.
    fn stop_worker(&mut self) -> Option<child::Stuck> {
        let worker = self.worker.take()?;
        let pid = worker.pid();
        let stuck = worker.kill().err();
        self.control.unregister(pid);
        stuck
    }

    fn reason_to_halt(&self) -> Option<String> {
        let stuck = || {
            self.gpus.iter().filter(|_| self.worker.is_none()).find_map(|gpu| child::stuck_on(gpu))
        };
        (self.control.reason_to_stop(&self.gpus))
            .or_else(|| self.halted.clone())
            .or_else(|| stuck().map(|stuck| stuck.to_string()))
    }
}

/// cuDNN and the loader end the process when a part is missing, and say so only on standard error.
fn death(ended: &Ended) -> Failure {
    let says = |phrases: &[&str]| matches!(ended, Ended::Exited { stderr, .. } if phrases.iter().any(|it| stderr.contains(it)));
    let class = if says(&["undefined symbol", "symbol lookup error"]) {
        Class::LibraryMismatch
    } else if says(&[
        "Could not load library",
        "Unable to load any of",
        "cannot open shared object",
    ]) {
        Class::LibraryMissing
    } else {
        Class::Crash
    };
    let killer = match ended {
        Ended::Exited { exit: Exit::KILLED, .. } => {
            " (sent by another process, or by the kernel for lack of host memory)"
        }
        _ => "",
    };
    Failure::new(class, format!("the worker {ended}{killer}"))
}

fn unexpected_reply() -> Outcome {
    Failure::new(Class::Crash, "the worker sent an unexpected reply").into()
}
