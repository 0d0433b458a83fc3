//! The worker process: one GPU, one stack, one request at a time. It may crash or hang at any
//! point, so it keeps nothing that its supervisor needs.

use std::{collections::BTreeSet, fs, io, path::PathBuf};

use gpuvitals_model::{CaseName, CaseResult, Class, Failure, Outcome};
use gpuvitals_node::child::Channel;
use gpuvitals_nvidia::{Driver, Error, Result};

use crate::{
    classify,
    handles::Handles,
    kinds,
    oracle::Check,
    protocol::{Done, Reply, Request, Snapshot},
};

pub fn serve() -> io::Result<()> {
    let channel = &Channel::<Request, Reply>::open()?;
    let (mut handles, mut shared) = (Handles::default(), Vec::new());
    let handle = |made: Result<_>| Reply::Handle(made.map_err(|it| classify::outcome(&it, None)));
    loop {
        let request = channel.recv()?;
        let name = request.name();
        let reply = match request {
            Request::Load { library, first, candidates } => {
                let refusal = handles.load(library, &first, &candidates).err();
                Reply::Loaded(
                    refusal.map(|error| classify::outcome(&error, None)),
                    snapshot(&handles),
                )
            }
            Request::Run(case, mode) => {
                attempt(&handles, name, |result| kinds::run(&handles, &case, mode, result))
            }
            Request::ListEngines(case) => Reply::Engines(
                kinds::engine_ids(&handles, &case).map_err(|error| classify::outcome(&error, None)),
            ),
            Request::PlanAhead { cases, threads } => {
                // Each case meets the same error in its turn, and reports it.
                kinds::plan_ahead(&handles, &cases, threads).ok();
                Reply::Planned
            }
            Request::RunOwnKernels => {
                attempt(&handles, name, |_| kinds::own_kernels::run(&handles))
            }
            Request::Share => handle(kinds::driver::share(&handles).map(|(buffer, handle)| {
                shared.push(buffer);
                handle
            })),
            Request::OpenShared(handle) => attempt(&handles, name, |result| {
                kinds::driver::open_shared(&handles, &handle, result)
            }),
            Request::NewGroup => handle(handles.gpu().and_then(|_| handles.nccl()?.new_group())),
            Request::Join { id, rank, ranks } => attempt(&handles, name, |_| {
                handles.join(&id, rank, ranks).map(|()| Check::default())
            }),
            Request::TimeLink { peer, bytes } => attempt(&handles, name, |result| {
                kinds::nccl::time_link(&handles, peer, bytes, result)
            }),
            Request::Inspect => Reply::Inspected(snapshot(&handles)),
            Request::ListVisible => {
                let uuids = Driver::load().and_then(Driver::visible).ok();
                let spelled = |uuid| format!("{:032x}", u128::from_be_bytes(uuid));
                Reply::Visible(uuids.map(|uuids| uuids.into_iter().map(spelled).collect()))
            }
        };
        channel.send(&reply)?;
    }
}

fn attempt(
    handles: &Handles,
    name: CaseName,
    work: impl FnOnce(&mut CaseResult) -> Result<Check>,
) -> Reply {
    let mut result = CaseResult::new(None, name, Outcome::Pass);
    let check = work(&mut result);
    let error_share =
        check.as_ref().map_or(0.0, |check| check.error_share.min(f32::MAX.into()) as f32);
    let context = handles.open_context();
    let free_bytes = || context.and_then(|context| context.free_bytes().ok());
    // After a failed recording a library may fail its next call too. And NCCL's work may never end.
    let is_beyond_use = matches!(check, Err(Error::InGraph(_) | Error::Nccl { .. }));
    match check {
        Ok(Check { fault: None, .. }) => {}
        Ok(Check { fault: Some(fault), .. }) => {
            result.outcome =
                Failure { free_bytes: free_bytes(), ..Failure::new(Class::WrongResult, fault) }
                    .into();
        }
        Err(error) => {
            result = CaseResult::new(None, result.case, classify::outcome(&error, free_bytes()))
        }
    }
    if result.outcome != Outcome::Pass {
        result.measure = None;
    }
    let is_context_lost = is_beyond_use || context.is_some_and(|context| context.finish().is_err());
    Reply::Done(Box::new(Done { result, is_context_lost, error_share }))
}

fn snapshot(handles: &Handles) -> Snapshot {
    let maps = fs::read("/proc/self/maps").unwrap_or_default();
    let maps = String::from_utf8_lossy(&maps);
    let files = maps.lines().filter_map(|line| Some(&line[line.find('/')?..]));
    let libraries: BTreeSet<_> =
        files.filter(|path| path.contains(".so")).map(PathBuf::from).collect();
    Snapshot { mapped: libraries.into_iter().collect(), reported: handles.versions() }
}
