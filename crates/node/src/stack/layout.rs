//! From what the user named to the folders that hold libraries. `stubs` and `compat` folders are
//! never guessed at: they count only when named, or when already on the library path.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use super::{
    StackSpec, Unresolved,
    host::{Host, LIBRARY_PATH, Variables},
    library::{self, Lib, Place},
    modules,
    packages::{self, Package},
    python::{self, Sites},
    spec::Source,
};
use crate::child::Account;

/// Modules that do not touch the library path, as Spack's by default, name their prefix in these.
const PREFIX_VARIABLES: [&str; 8] = [
    "VIRTUAL_ENV",
    "CONDA_PREFIX",
    "CUDNN_ROOT",
    "CUDNN_HOME",
    "CUDA_HOME",
    "CUDA_PATH",
    "CUDA_ROOT",
    "CMAKE_PREFIX_PATH",
];

#[derive(Clone, Debug)]
pub(super) struct Folder {
    pub(super) path: PathBuf,
    pub(super) place: Place,
    /// Jobs open its main library by path, but that library looks for its parts on the caller's
    /// library path first. So it is with cuDNN's wheels, which have a RUNPATH and no RPATH.
    pub(super) yields: bool,
    /// A framework finds it by itself, so it is not on a job's library path.
    is_pythons: bool,
}

impl Folder {
    pub(super) fn new(path: PathBuf, place: Place) -> Self {
        Self { path, place, yields: false, is_pythons: false }
    }

    pub(super) fn yielding(self, yields: bool) -> Self {
        Self { yields, ..self }
    }
}

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) job: Host,
    pub(super) variables: Variables,
    /// Best first.
    pub(super) folders: Vec<Folder>,
    pub(super) packages: Vec<Package>,
    pub(super) built_for: Option<u32>,
    /// The program that sees the first of its packages.
    pub(super) python: Option<PathBuf>,
}

impl Layout {
    pub(super) fn of(spec: &StackSpec, job: Host) -> Result<Self, Unresolved> {
        let mut layout = Self {
            job,
            variables: Variables::new(),
            folders: Vec::new(),
            packages: Vec::new(),
            built_for: None,
            python: None,
        };
        let own: Variables =
            spec.env.iter().map(|(key, value)| (key.into(), value.into())).collect();
        layout.set(&own);
        match &spec.source {
            Source::System => {}
            Source::Paths(paths) => {
                for path in paths {
                    layout.add_root(&existing_folder(&layout.job.expand_home(path))?);
                }
            }
            Source::Modules(names) => layout.add_modules(names, &own, spec.loader)?,
        }
        for path in layout.job.paths(LIBRARY_PATH) {
            layout.add([Folder::new(path, Place::Inherited)]);
        }
        layout.add(spec.driver.clone().map(|folder| Folder::new(folder, Place::System)));
        Ok(layout)
    }

    pub(super) fn library_path(&self) -> Result<Vec<PathBuf>, Unresolved> {
        let mut folders: Vec<_> = self.folders.iter().collect();
        // A folder yields to the caller's path, but not to the rest of the stack.
        let inherits = |folder: &&Folder| folder.place == Place::Inherited && holds_cudnn(folder);
        if folders.iter().any(inherits) && self.cudnn_yields() {
            folders.sort_by_key(|folder| match folder.place {
                Place::Inherited => 1,
                _ if holds_cudnn(folder) => 2,
                _ => 0,
            });
        }
        let mut paths = Vec::new();
        for Folder { path, .. } in folders {
            if path.to_string_lossy().contains([':', ';']) {
                return Err(Unresolved::Unsearchable(path.clone()));
            }
            if !paths.contains(path) {
                paths.push(path.clone());
            }
        }
        Ok(paths)
    }

    /// With the wheels on it, a framework that cannot find them for a job would find them for us.
    pub(super) fn python_library_path(&self) -> Vec<PathBuf> {
        let named = self.folders.iter().filter(|it| !it.is_pythons && it.place != Place::Inherited);
        let (driver, own): (Vec<_>, Vec<_>) = named.partition(|it| it.place == Place::System);
        let [own, driver] = [own, driver].map(|all| all.into_iter().map(|it| it.path.clone()));
        own.chain(self.job.paths(LIBRARY_PATH)).chain(driver).collect()
    }

    fn cudnn_yields(&self) -> bool {
        self.folders.iter().find(|folder| holds_cudnn(folder)).is_some_and(|folder| folder.yields)
    }

    fn set(&mut self, variables: &Variables) {
        self.job.variables.extend(variables.clone());
        self.variables.extend(variables.clone());
    }

    fn add(&mut self, folders: impl IntoIterator<Item = Folder>) {
        for folder in folders {
            let Ok(path) = folder.path.canonicalize() else { continue };
            // Where the caller lists one of the stack's folders decides whether it is shadowed.
            let repeats = |known: &Folder| known.path == path && folder.place != Place::Inherited;
            if !self.folders.iter().any(repeats) {
                self.folders.push(Folder { path, ..folder });
            }
        }
    }

    fn add_root(&mut self, root: &Path) {
        if let Some(sites) = Sites::of_environment(root, &self.job) {
            self.add_sites(&sites, root);
        } else if root.join("torch/lib").is_dir() || holds_wheels(&root.join("nvidia")) {
            self.add_sites(&Sites(vec![Folder::new(root.to_owned(), Place::Own)], None), root);
        } else {
            self.add([Folder::new(root.to_owned(), Place::Own)]);
            self.add(prefix_folders(root));
            if root.ends_with("nvidia") {
                let wheels = python::wheel_folders(root, Place::Own).into_iter();
                self.add(wheels.map(|folder| Folder { yields: false, ..folder }));
            }
        }
    }

    fn add_sites(&mut self, sites: &Sites, prefix: &Path) {
        self.add(
            sites.library_folders(prefix).into_iter().map(|it| Folder { is_pythons: true, ..it }),
        );
        if self.packages.is_empty() {
            self.python.clone_from(&sites.1);
        }
        self.packages.extend(sites.0.iter().flat_map(|site| packages::in_site(&site.path)));
        self.built_for = self.built_for.or(sites.built_for());
    }

    fn add_modules(
        &mut self,
        names: &[String],
        own: &Variables,
        loader: Option<Account>,
    ) -> Result<(), Unresolved> {
        let change = modules::load(names, &self.job, loader)
            .map_err(|reason| Unresolved::Modules { modules: names.join(", "), reason })?;
        self.set(&change.variables(&self.job));
        self.set(own);

        let mut sites = Sites(Vec::new(), self.job.program("python3"));
        sites.add(change.added("PYTHONPATH"), Place::Own);
        if let Some(first) = sites.0.first() {
            self.add_sites(&sites, &first.path);
        }
        // A module may append as well as prepend, so the order is the variable's.
        let added = change.added(LIBRARY_PATH);
        for path in self.job.paths(LIBRARY_PATH) {
            let place = if added.contains(&path) { Place::Own } else { Place::Inherited };
            self.add([Folder::new(path, place)]);
        }
        for prefix in PREFIX_VARIABLES.into_iter().flat_map(|name| change.added(name)) {
            self.add_root(&prefix);
        }
        Ok(())
    }
}

/// Where a toolkit, a conda environment, an unpacked archive or the HPC SDK keeps its libraries.
pub(super) fn prefix_folders(prefix: &Path) -> Vec<Folder> {
    let arch = env::consts::ARCH;
    let target = if arch == "aarch64" { "sbsa" } else { arch };
    [
        "lib64",
        "lib",
        &format!("targets/{target}-linux/lib"),
        &format!("lib/{arch}-linux-gnu"),
        "cuda/lib64",
        "math_libs/lib64",
    ]
    .into_iter()
    .map(|folder| Folder::new(prefix.join(folder), Place::Own))
    .collect()
}

/// In the order of their names.
pub(super) fn subfolders(folder: &Path) -> Vec<PathBuf> {
    let mut folders: Vec<_> = (fs::read_dir(folder).into_iter().flatten().flatten())
        .filter(|entry| entry.file_type().is_ok_and(|kind| !kind.is_file()))
        .map(|entry| entry.path())
        .collect();
    folders.sort();
    folders
}

fn holds_cudnn(folder: &Folder) -> bool {
    let files = library::in_folder(&folder.path, folder.place);
    files.iter().any(|file| file.name.starts_with(Lib::Cudnn.name()))
}

/// A system's library folder may have an `nvidia` folder too, for the driver.
fn holds_wheels(nvidia: &Path) -> bool {
    subfolders(nvidia).iter().any(|wheel| wheel.join("lib").is_dir())
}

fn existing_folder(path: &Path) -> Result<PathBuf, Unresolved> {
    let opened = fs::read_dir(path).and_then(|_| path.canonicalize());
    opened.map_err(|error| match (error.kind(), fs::read_link(path)) {
        (io::ErrorKind::NotFound, Ok(target)) => {
            Unresolved::BrokenLink { link: path.into(), target }
        }
        (io::ErrorKind::NotFound, Err(_)) if path.parent() == Some(Path::new("")) => {
            Unresolved::MissingOrName(path.into())
        }
        (io::ErrorKind::NotFound, Err(_)) => Unresolved::Missing(path.into()),
        (io::ErrorKind::NotADirectory, _) => Unresolved::NotAFolder(path.into()),
        _ => Unresolved::Unreadable(path.into(), error),
    })
}
