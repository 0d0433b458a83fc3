//! Stacks: which CUDA libraries a job would get, and what is wrong with them.
//!
//! Nothing here loads a library. [`StackSpec::resolve`] says how to start a worker, and
//! [`Stack::examine`] makes sense of what that worker loaded.

mod examine;
mod host;
mod image;
mod launcher;
mod layout;
mod library;
mod modules;
mod packages;
mod parts;
mod python;
mod spec;
mod steering;
#[cfg(test)]
mod tests;

use std::{
    ffi::OsString,
    hash::{Hash, Hasher},
    io,
    path::{Path, PathBuf},
};

pub use examine::Loaded;
use host::{Host, Variables};
pub use launcher::{InImage, Launcher};
use layout::Layout;
pub use library::Lib;
use library::{LibraryFile, Place};
use packages::Package;
pub use spec::checked_name;
pub use spec::{SpecError, StackSpec};

/// A stack as it is on disk at one moment. Its links are already followed, so that an upgrade
/// during a run cannot mix two versions.
#[derive(Clone, Debug)]
pub struct Stack {
    name: String,
    is_system: bool,
    /// What the stack sets, on top of the caller's environment.
    variables: Variables,
    /// The whole environment of its jobs.
    job: Host,
    library_path: Vec<PathBuf>,
    /// Every CUDA library within reach, in the order in which a job prefers them.
    files: Vec<LibraryFile>,
    /// In its own folders.
    broken_links: Vec<LibraryFile>,
    /// In the order in which Python finds them.
    packages: Vec<Package>,
    /// The major version of CUDA that its framework was built for.
    built_for: Option<u32>,
    python: Option<PathBuf>,
    python_library_path: Vec<PathBuf>,
}

/// How a job starts the stack's Python.
#[derive(Debug)]
pub struct Python<'a> {
    pub program: &'a Path,
    /// To be set after [`Stack::environment`].
    pub environment: [(OsString, OsString); 1],
}

#[derive(Debug, thiserror::Error)]
#[error("stack {stack}: {reason}")]
pub struct StackError {
    stack: String,
    reason: Unresolved,
}

#[derive(Debug, thiserror::Error)]
enum Unresolved {
    #[error("there is no folder {0}")]
    Missing(PathBuf),
    /// As in a command copied from a finding, since the collector knows stacks only by name.
    #[error("there is no folder {0}; if that is the name of an agent's stack, write {0}=PATH")]
    MissingOrName(PathBuf),
    #[error("{link} is a link to {target}, which does not exist")]
    BrokenLink { link: PathBuf, target: PathBuf },
    #[error("{0} is a file; name the environment or the folder that holds the libraries")]
    NotAFolder(PathBuf),
    #[error("cannot read {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("the loader cannot search {0}, because its name holds a colon or a semicolon")]
    Unsearchable(PathBuf),
    #[error("cannot load the modules {modules}: {reason}")]
    Modules { modules: String, reason: String },
}

impl Stack {
    fn resolve(spec: &StackSpec, host: Host) -> Result<Self, Unresolved> {
        let layout = Layout::of(spec, host)?;
        let library_path = layout.library_path()?;
        let python_library_path = layout.python_library_path();
        let Layout { job, variables, folders, packages, built_for, python } = layout;
        let mut files: Vec<_> = folders
            .iter()
            .flat_map(|folder| library::in_folder(&folder.path, folder.place))
            .collect();
        files.extend(job.default_libraries());
        let own = folders.iter().filter(|folder| folder.place == Place::Own);
        Ok(Self {
            broken_links: own.flat_map(|it| library::broken_links(&it.path, it.place)).collect(),
            name: spec.name().to_owned(),
            is_system: spec.is_system(),
            variables,
            job,
            library_path,
            files,
            packages,
            built_for,
            python,
            python_library_path,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn renamed(self, name: &str) -> Self {
        Self { name: name.to_owned(), ..self }
    }

    pub fn has_libraries_to_test(&self) -> bool {
        self.expected(Lib::Cublas).or(self.expected(Lib::Cudnn)).is_some()
    }

    pub fn has(&self, lib: Lib) -> bool {
        self.expected(lib).is_some()
    }

    /// The error says why this framework cannot be run.
    pub fn python_with(&self, framework: &str) -> Result<Python<'_>, String> {
        if self.packages.iter().all(|package| package.framework() != Some(framework)) {
            return Err(format!("the stack has no {framework}"));
        }
        let program = self
            .python
            .as_deref()
            .ok_or(format!("the stack has {framework}, but no Python to run it"))?;
        Ok(Python { program, environment: [library_path(&self.python_library_path)] })
    }

    pub fn has_driver_library(&self) -> bool {
        self.search(library::DRIVER_LIBRARY, "1", None).is_some()
    }

    /// The variables to set on a worker, on top of those that it inherits.
    pub fn environment(&self) -> Vec<(OsString, OsString)> {
        let mut variables = self.variables.clone();
        variables.extend([library_path(&self.library_path)]);
        variables.into_iter().collect()
    }

    /// The folders that its workers search, the libraries that they find there, and its packages' folders.
    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        let files = self.files.iter().filter(|file| file.place != Place::System);
        let files = files.map(|file| &file.path).chain(self.packages.iter().map(|it| &it.site));
        self.library_path.iter().chain(files).map(PathBuf::as_path)
    }

    /// What to hand to `dlopen`, best first: the stack's own file, then sonames. As frameworks do,
    /// open [`Lib::CublasLt`] before [`Lib::Cublas`].
    pub fn candidates(&self, lib: Lib) -> Vec<OsString> {
        let own = self.expected(lib).filter(|file| file.place.is_stack());
        let sonames = self.majors(lib).into_iter().map(|major| lib.soname(major).into());
        own.map(|file| file.path.clone().into()).into_iter().chain(sonames).collect()
    }

    /// Changes when a library, a framework or a variable that steers CUDA does. It reads no file's
    /// contents, and compares only between stacks resolved by the same build.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        for file in &self.files {
            let stamp = file.path.metadata().ok().map(|meta| (meta.len(), meta.modified().ok()));
            (file.real_path(), stamp).hash(&mut hasher);
        }
        (&self.packages, steering::versions(&self.job)).hash(&mut hasher);
        hasher.finish()
    }

    /// The major versions of `lib` to try, best first. The libraries of the toolkit all follow one
    /// order, so that cuBLAS never gets the cuBLASLt of another.
    fn majors(&self, lib: Lib) -> Vec<u32> {
        let leaders: &[Lib] =
            if lib.is_of_the_toolkit() { &[Lib::Cublas, Lib::Cudart] } else { &[lib] };
        let mut at_hand: Vec<_> =
            leaders.iter().flat_map(|leader| self.loadable(leader.name())).collect();
        at_hand.sort_by_key(|file| (!file.place.is_stack(), file.place == Place::System));
        let wanted = self.built_for.filter(|_| lib.is_of_the_toolkit());
        let mut majors = Vec::new();
        let at_hand = at_hand.into_iter().map(LibraryFile::major);
        for major in wanted.into_iter().chain(at_hand).chain(lib.majors().iter().copied()) {
            if lib.majors().contains(&major) && !majors.contains(&major) {
                majors.push(major);
            }
        }
        majors
    }

    fn loadable(&self, name: &str) -> impl Iterator<Item = &LibraryFile> {
        self.files
            .iter()
            .filter(move |file| file.name == name && (file.place.is_stack() || file.is_soname()))
    }

    /// The file that the first working candidate should lead to.
    fn expected(&self, lib: Lib) -> Option<&LibraryFile> {
        let of_major = |major| self.loadable(lib.name()).find(|file| file.major() == major);
        self.majors(lib).into_iter().find_map(of_major)
    }

    /// The file that the loader gives a library in the folder `origin` that asks for
    /// `name.so.suffix`. NVIDIA's libraries carry a RUNPATH, which yields to the library path.
    fn search(&self, name: &str, suffix: &str, origin: Option<&Path>) -> Option<&LibraryFile> {
        let mut named = self.files.iter().filter(|file| file.name == name && file.suffix == suffix);
        (self.library_path.iter().map(PathBuf::as_path).chain(origin))
            .find_map(|folder| named.clone().find(|file| file.path.parent() == Some(folder)))
            .or_else(|| named.find(|file| file.place == Place::System))
    }
}

fn library_path(folders: &[PathBuf]) -> (OsString, OsString) {
    let folders = Vec::from_iter(folders.iter().map(|path| path.as_os_str()));
    (host::LIBRARY_PATH.into(), folders.join(":".as_ref()))
}
