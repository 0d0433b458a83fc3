//! One reading of all GPUs, taken by a child that reports as it goes, so that whatever it learned
//! before a hang or a crash is kept.

use std::{collections::BTreeMap, io, path::PathBuf, thread};

use gpuvitals_nvidia::nvml::{Card, Library, Nvml, Refusal};
use serde::{Deserialize, Serialize};

use super::fabric_manager::FabricManager;
use crate::{
    child::{self, Channel, Child, Ended, Exit, Role, Stuck},
    host::Host,
};

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Request {
    root: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Progress {
    Loaded { file: Option<String> },
    Started { driver: Option<String>, gpus: u32 },
    Refused(Refusal),
    Gpu(u32, Result<Box<Card>, Refusal>),
    Done(Option<FabricManager>),
}

/// As much as the child found out.
#[derive(Debug, Default)]
pub(super) struct Probe {
    pub(super) library_loaded: bool,
    pub(super) library_file: Option<String>,
    pub(super) driver: Option<String>,
    /// By index. A GPU that has not answered is `None`.
    pub(super) gpus: BTreeMap<u32, Option<Result<Box<Card>, Refusal>>>,
    pub(super) fabric_manager: Option<FabricManager>,
    pub(super) failure: Option<ProbeFailure>,
}

#[derive(Debug)]
pub(super) enum ProbeFailure {
    Refused(Refusal),
    Hung,
    Crashed(String),
    /// For a reason that says nothing about the driver.
    NotRun(String),
}

impl Probe {
    pub(super) fn take(host: &Host) -> Self {
        let mut probe = Self::default();
        let is_hung = |it: &Stuck| it.role == Role::Survey && it.since_killed >= host.nvml_timeout;
        if child::stuck().iter().any(is_hung) {
            return Self { library_loaded: true, failure: Some(ProbeFailure::Hung), ..probe };
        }
        if let Err(error) = probe.follow(host) {
            probe.failure = Some(ProbeFailure::NotRun(format!("could not start: {error}")));
        }
        probe
    }

    pub(super) fn cards(&self) -> impl Iterator<Item = &Card> {
        self.gpus.values().flatten().flatten().map(Box::as_ref)
    }

    fn follow(&mut self, host: &Host) -> io::Result<()> {
        let mut child = Child::spawn(Role::Survey, &host.launch)?;
        child.send(&Request { root: host.root.clone() })?;
        loop {
            match child.recv(host.nvml_timeout) {
                Ok(Progress::Loaded { file }) => {
                    (self.library_loaded, self.library_file) = (true, file);
                }
                Ok(Progress::Started { driver, gpus }) => {
                    self.driver = driver;
                    self.gpus = (0..gpus).map(|index| (index, None)).collect();
                }
                Ok(Progress::Refused(refusal)) => {
                    self.failure = Some(ProbeFailure::Refused(refusal))
                }
                Ok(Progress::Gpu(index, card)) => drop(self.gpus.insert(index, Some(card))),
                Ok(Progress::Done(fabric_manager)) => {
                    self.fabric_manager = fabric_manager;
                    return Ok(());
                }
                Err(ended) => {
                    let has_all = !self.gpus.is_empty() && self.gpus.values().all(Option::is_some);
                    if !has_all && self.failure.is_none() {
                        self.failure = Some(self.blame(&ended));
                    }
                    return Ok(());
                }
            }
        }
    }

    fn blame(&self, ended: &Ended) -> ProbeFailure {
        match ended {
            _ if !self.library_loaded => ProbeFailure::NotRun(ended.to_string()),
            Ended::TimedOut => ProbeFailure::Hung,
            // SIGILL to SIGSEGV, without SIGKILL and SIGUSR1, which come from outside.
            Ended::Exited { exit: Exit::Signal(4..=8 | 11), .. } => {
                ProbeFailure::Crashed(ended.to_string())
            }
            Ended::Exited { .. } => ProbeFailure::NotRun(ended.to_string()),
        }
    }
}

pub fn serve() -> io::Result<()> {
    let channel = &Channel::<Request, Progress>::open()?;
    let host = Host::at(channel.recv()?.root);
    let started = match Library::load() {
        Ok(library) => {
            channel.send(&Progress::Loaded { file: library.file() })?;
            library.start().and_then(|nvml| Ok((nvml.gpu_count()?, nvml)))
        }
        Err(refusal) => Err(refusal),
    };
    match &started {
        Ok((gpus, nvml)) => read_gpus(nvml, *gpus, &host, channel)?,
        Err(refusal) => channel.send(&Progress::Refused(refusal.clone()))?,
    }
    channel.send(&Progress::Done(FabricManager::find(&host)))
}

/// A thread each: eight GPUs take little longer than one, and one that hangs hides no other.
fn read_gpus(
    nvml: &Nvml,
    gpus: u32,
    host: &Host,
    channel: &Channel<Request, Progress>,
) -> io::Result<()> {
    channel.send(&Progress::Started { driver: nvml.driver_version(), gpus })?;
    thread::scope(|scope| {
        (0..gpus).try_for_each(|index| {
            let read = move || channel.send(&Progress::Gpu(index, read_gpu(nvml, index, host)));
            thread::Builder::new().spawn_scoped(scope, read).map(drop)
        })
    })
}

fn read_gpu(nvml: &Nvml, index: u32, host: &Host) -> Result<Box<Card>, Refusal> {
    let mut card = nvml.card(index, host.sees_all_processes())?;
    let address = card.readings.pci_address.as_ref();
    card.readings.pcie.slot_width = address.and_then(|at| host.slot_width(at));
    card.readings.is_in_guest |= host.is_virtual_machine();
    card.devices.iter_mut().for_each(|device| host.name_processes(&mut device.usage));
    Ok(card.into())
}
