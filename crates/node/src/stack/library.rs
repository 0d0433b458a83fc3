//! The files of CUDA's libraries: what their names say, and which release each belongs to.

use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
};

use super::packages;

pub(super) const DRIVER_LIBRARY: &str = "libcuda";
const NCCL: &str = "libnccl";

/// A library that a worker opens itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lib {
    Cublas,
    CublasLt,
    Cudnn,
    Cudart,
    Nccl,
}

impl Lib {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Cublas => "libcublas",
            Self::CublasLt => "libcublasLt",
            Self::Cudnn => "libcudnn",
            Self::Cudart => "libcudart",
            Self::Nccl => NCCL,
        }
    }

    /// The major versions that the self-tests can call, newest first.
    pub(super) fn majors(self) -> &'static [u32] {
        match self {
            Self::Cudnn => &[9, 8],
            Self::Nccl => &[2],
            Self::Cublas | Self::CublasLt | Self::Cudart => &[13, 12, 11],
        }
    }

    /// Whether its major version is CUDA's.
    pub(super) fn is_of_the_toolkit(self) -> bool {
        !matches!(self, Self::Cudnn | Self::Nccl)
    }

    pub(super) fn soname(self, major: u32) -> String {
        let minor = if (self, major) == (Self::Cudart, 11) { ".0" } else { "" };
        format!("{}.so.{major}{minor}", self.name())
    }
}

/// How a file comes to be within a job's reach.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    Own,
    /// The user site or `PYTHONPATH`: Python looks there, though the environment does not hold it.
    Overlay,
    /// The caller's `LD_LIBRARY_PATH`.
    Inherited,
    System,
}

impl Place {
    /// Whether the stack leads to it, rather than the loader's own search.
    pub(super) fn is_stack(self) -> bool {
        matches!(self, Self::Own | Self::Overlay)
    }
}

#[derive(Clone, Debug)]
pub(super) struct LibraryFile {
    /// As in `libcudnn_adv`.
    pub(super) name: String,
    /// What follows `.so.`; empty if nothing does.
    pub(super) suffix: String,
    pub(super) path: PathBuf,
    pub(super) place: Place,
}

impl LibraryFile {
    /// None unless the file is named like one of CUDA's libraries.
    pub(super) fn at(path: &Path, place: Place) -> Option<Self> {
        let (name, suffix) = split_name(path.file_name()?.to_str()?)?;
        Some(Self { name: name.into(), suffix: suffix.into(), path: path.to_owned(), place })
    }

    pub(super) fn major(&self) -> u32 {
        self.suffix.split('.').next().and_then(|major| major.parse().ok()).unwrap_or(0)
    }

    pub(super) fn is_soname(&self) -> bool {
        !self.suffix.contains('.') || self.suffix == "11.0"
    }

    pub(super) fn real_path(&self) -> PathBuf {
        self.path.canonicalize().unwrap_or_else(|_| self.path.clone())
    }

    pub(super) fn real_folder(&self) -> PathBuf {
        self.real_path().parent().map(Path::to_owned).unwrap_or_default()
    }

    /// From the name of the file behind any links, or else from the wheel that installed it.
    pub(super) fn version(&self) -> Option<String> {
        let real = Self::at(&self.real_path(), self.place)?;
        let dots = real.suffix.matches('.').count();
        if self.name == DRIVER_LIBRARY {
            // Some drivers have two numbers. So has WSL's libcuda.so.1.1, which is no version.
            return (dots > 0 && real.major() >= 100).then_some(real.suffix);
        }
        let version =
            if dots > 1 { real.suffix } else { packages::installer_of(&real.path)?.version };
        Some(three_parts(&version))
    }
}

/// The libraries in a folder: of each, the newest major version first, and its soname before the
/// longer names. Links that lead nowhere are left out, as the loader leaves them out.
pub(super) fn in_folder(folder: &Path, place: Place) -> Vec<LibraryFile> {
    let mut files = named_in(folder, place);
    files.retain(|file| file.path.is_file());
    files
}

pub(super) fn broken_links(folder: &Path, place: Place) -> Vec<LibraryFile> {
    let mut files = named_in(folder, place);
    // A target that only the worker's user may see is an error here, and not a broken link.
    files.retain(|file| file.path.try_exists().is_ok_and(|exists| !exists));
    files
}

fn named_in(folder: &Path, place: Place) -> Vec<LibraryFile> {
    let mut files: Vec<_> = (fs::read_dir(folder).into_iter().flatten().flatten())
        .filter(|entry| entry.file_name().to_str().and_then(split_name).is_some())
        .filter_map(|entry| LibraryFile::at(&entry.path(), place))
        .filter(|file| !file.suffix.is_empty())
        .collect();
    files.sort_by_cached_key(|file| {
        (file.name.clone(), Reverse(file.major()), file.suffix.len(), file.path.clone())
    });
    files
}

fn split_name(file_name: &str) -> Option<(&str, &str)> {
    const NAMES: [&str; 8] = [
        DRIVER_LIBRARY,
        NCCL,
        "libcublas",
        "libcublasLt",
        "libcudart",
        "libcudnn",
        "libnvJitLink",
        "libnvrtc",
    ];
    let (stem, suffix) = file_name.split_once(".so")?;
    // Wheels that bundle a library add a hash: libcudart-d0da41ae.so.11.0.
    let name = match stem.split_once('-') {
        Some((name, hash)) if hash.len() == 8 && hash.chars().all(|c| c.is_ascii_hexdigit()) => {
            name
        }
        _ => stem,
    };
    let known = NAMES.contains(&name) || name.starts_with("libcudnn_");
    let numeric = suffix.chars().all(|c| c == '.' || c.is_ascii_digit());
    (known && numeric).then(|| (name, suffix.trim_start_matches('.')))
}

/// Drops the build number, which the libraries' own calls do not report.
fn three_parts(version: &str) -> String {
    version.split('.').take(3).collect::<Vec<_>>().join(".")
}
