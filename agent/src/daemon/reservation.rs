//! GPUs that a scheduler has given to a job which may not be on them yet. Whatever cannot be read
//! or understood reserves them all: jobs come first.

use std::{
    fs,
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use gpuvitals_model::device::Device;
use gpuvitals_node::child::Launch;
use gpuvitals_selftest;

use crate::kubernetes::{Allocation, Kubelet};
use gpuvitals_node::child::shell::Running;

const COMMAND_WITHIN: Duration = Duration::from_secs(10);
const MOST_BYTES: u64 = 1 << 20;
const ALL: &str = "all";

/// Where to learn of them. The first two list GPUs as `check --gpu` takes them, or say `all`.
#[derive(Clone, Debug, Default)]
pub struct Reservations {
    /// A file, or a folder of files. An empty file means all.
    pub file: Option<PathBuf>,
    /// For `sh`. It prints nothing when no GPU is reserved.
    pub command: Option<String>,
    pub kubelet: Option<Kubelet>,
}

#[derive(Debug, Default)]
pub(super) struct Reserved {
    /// Each GPU's name, and who gave it.
    names: Vec<(String, String)>,
    allocations: Vec<Allocation>,
    failure: Option<String>,
}

impl Reservations {
    pub(super) fn are_set(&self) -> bool {
        self.file.is_some() || self.command.is_some() || self.kubelet.is_some()
    }

    pub(super) fn read(&self) -> Reserved {
        let mut all = Reserved::default();
        for some in [self.ask_command(), self.ask_kubelet(), self.read_file()] {
            all.names.extend(some.names);
            all.allocations.extend(some.allocations);
            all.failure = some.failure.or(all.failure);
        }
        all
    }

    pub(super) fn ask_kubelet(&self) -> Reserved {
        match self.kubelet.as_ref().map_or(Ok(Vec::new()), Kubelet::allocations) {
            Ok(allocations) => Reserved { allocations, ..Reserved::default() },
            Err(why) => Reserved { failure: Some(why), ..Reserved::default() },
        }
    }

    pub(super) fn read_file(&self) -> Reserved {
        let mut reserved = Reserved::default();
        let Some(path) = &self.file else { return reserved };
        let files = match fs::read_dir(path) {
            Ok(folder) => folder.flatten().map(|file| file.path()).collect(),
            Err(_) => vec![path.clone()],
        };
        for file in files {
            let source = file.display().to_string();
            match read(&file) {
                Ok(list) if words(&list).is_empty() => reserved.add(ALL.as_bytes(), &source),
                Ok(list) => reserved.add(&list, &source),
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                Err(error) => reserved.failure = Some(format!("{source} cannot be read: {error}")),
            }
        }
        reserved
    }

    pub(super) fn ask_command(&self) -> Reserved {
        let mut reserved = Reserved::default();
        let Some(command) = &self.command else { return reserved };
        let running = Running::start(command, &Launch::default());
        match running.map(|running| running.finish(COMMAND_WITHIN, || None)) {
            Ok(Ok(list)) => reserved.add(&list, "the busy command"),
            Ok(Err(why)) => reserved.failure = Some(format!("the busy command {why}")),
            Err(why) => reserved.failure = Some(format!("the busy command cannot start: {why}")),
        }
        reserved
    }
}

impl Reserved {
    /// Why it is not known which GPUs are free.
    pub(super) fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    /// Why this device is not ours.
    pub(super) fn reason(&self, device: &Device) -> Option<String> {
        let names_it = |name: &str| name == ALL || gpuvitals_selftest::is_named(device, name);
        let source = self.names.iter().find(|(name, _)| names_it(name)).map(|(_, source)| source);
        let pod = self.allocations.iter().find(|it| it.covers(device)).map(|it| &it.pod);
        (source.map(|source| format!("the GPU is busy: it is reserved by {source}")))
            .or_else(|| pod.map(|pod| format!("the GPU is busy: it is allocated to pod {pod}")))
            .or_else(|| self.failure().map(|why| format!("the GPU may be busy: {why}")))
    }

    fn add(&mut self, list: &[u8], source: &str) {
        for name in words(list) {
            let is_gpu = name == ALL
                || name.parse::<u32>().is_ok()
                || name.starts_with("gpu-")
                || name.starts_with("mig-")
                || (name.contains(':') && name.contains('.'));
            if is_gpu {
                self.names.push((name, source.to_owned()));
            } else {
                let name: String = name.chars().take(40).collect();
                self.failure = Some(format!("{source} gives {name:?}, which names no GPU"));
            }
        }
    }
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(file)?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    let mut list = Vec::new();
    fs::File::open(file)?.take(MOST_BYTES).read_to_end(&mut list).map(|_| list)
}

fn words(list: &[u8]) -> Vec<String> {
    let text = encoding_rs::UTF_8.decode(list).0.to_lowercase();
    let words = text.split(|c: char| c.is_whitespace() || c == ',');
    words.filter(|word| !word.is_empty()).map(Into::into).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn busy(reservations: &Reservations) -> Vec<u32> {
        let device =
            |index| Device { index, selector: format!("GPU-ab{index}c"), ..Device::default() };
        let reserved = reservations.read();
        (0..4).filter(|&index| reserved.reason(&device(index)).is_some()).collect()
    }

    #[test]
    fn each_file_of_a_folder_reserves_what_it_names() {
        let folder = tempfile::tempdir().unwrap();
        let at =
            |name: &str| Reservations { file: Some(folder.path().join(name)), ..<_>::default() };
        assert_eq!((busy(&at("")), busy(&at("job-1"))), (vec![], vec![]));
        fs::write(folder.path().join("job-1"), "\u{feff}0, 7\r\n").unwrap();
        fs::write(folder.path().join("job-2"), "GPU-AB2c").unwrap();
        assert_eq!((busy(&at("")), busy(&at("job-1"))), (vec![0, 2], vec![0]));
        fs::write(folder.path().join("job-3"), "\n").unwrap();
        assert_eq!(busy(&at("")), [0, 1, 2, 3]);
    }

    #[test]
    fn a_command_that_fails_or_is_not_understood_reserves_everything() {
        let of = |command: &str| Reservations { command: Some(command.into()), ..<_>::default() };
        assert_eq!((busy(&of("true")), busy(&of("echo 1,3"))), (vec![], vec![1, 3]));
        for (command, failure) in
            [("exit 1", "exit status: 1"), ("echo 0-1", "\"0-1\", which names no")]
        {
            assert_eq!(busy(&of(command)), [0, 1, 2, 3]);
            assert!(of(command).read().failure().unwrap().contains(failure));
        }
    }
}
