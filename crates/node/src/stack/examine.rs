//! What a stack holds and what is wrong with it.
//!
//! Libraries load their parts lazily, so a file that was not mapped is judged by where the loader
//! would find it. Versions and problems are therefore the same whichever cases ran.

use std::path::PathBuf;

use gpuvitals_model::{
    Class, Library, Problem, Scope, Versions, compare_versions, component, version_matches,
};

use super::{
    Lib, Stack,
    library::{DRIVER_LIBRARY, LibraryFile, Place},
    steering,
};

/// What a worker saw.
#[derive(Clone, Debug, Default)]
pub struct Loaded {
    /// The files in its `/proc/self/maps`. Repeats and files that are not CUDA's do no harm.
    pub mapped: Vec<PathBuf>,
    /// `cudnn`, `cublas` and `cudart` as the libraries' own calls gave them, in three parts.
    pub reported: Versions,
    /// The version of the kernel module.
    pub driver: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    pub versions: Versions,
    /// Those that were really mapped.
    pub libraries: Vec<Library>,
    pub problems: Vec<Problem>,
}

pub(super) struct Examination<'a> {
    pub(super) stack: &'a Stack,
    pub(super) loaded: &'a Loaded,
    mapped: Vec<LibraryFile>,
    problems: Vec<Problem>,
}

impl Stack {
    pub fn examine(&self, loaded: &Loaded) -> Contents {
        let mut exam = Examination::new(self, loaded);
        exam.check_driver_library();
        [Lib::Cublas, Lib::Cudnn, Lib::Nccl].into_iter().for_each(|lib| exam.check_links(lib));
        exam.check_cublas();
        exam.check_cudnn();
        exam.check_origin(Lib::Cublas);
        exam.check_origin(Lib::Cudnn);
        if exam.mapped(Lib::Nccl.name(), Lib::Nccl.majors()[0]).next().is_some() {
            exam.check_origin(Lib::Nccl);
        }
        exam.check_packages();
        Contents { versions: exam.versions(), libraries: exam.libraries(), problems: exam.problems }
    }
}

impl<'a> Examination<'a> {
    fn new(stack: &'a Stack, loaded: &'a Loaded) -> Self {
        let known: Vec<_> = stack.files.iter().map(|file| (file.real_path(), file)).collect();
        let mut paths: Vec<_> = loaded.mapped.iter().collect();
        paths.sort();
        paths.dedup();
        let identify = |path: &PathBuf| match known.iter().find(|(real, _)| real == path) {
            Some((_, file)) => Some((*file).clone()),
            None => LibraryFile::at(path, Place::System),
        };
        let mapped = paths.into_iter().filter_map(identify).collect();
        Self { stack, loaded, mapped, problems: Vec::new() }
    }

    pub(super) fn report(&mut self, scope: Scope, class: Class, message: String, advice: &str) {
        self.problems.push(Problem { scope, class, message, advice: advice.to_owned() });
    }

    /// The files of this name and major version that were mapped.
    pub(super) fn mapped(&self, name: &str, major: u32) -> impl Iterator<Item = &LibraryFile> {
        self.mapped.iter().filter(move |file| file.name == name && file.major() == major)
    }

    /// The file that the worker got for `lib`, or would have got.
    pub(super) fn in_use(&self, lib: Lib) -> Option<LibraryFile> {
        let expected = self.stack.expected(lib);
        let mapped = self.mapped.iter().filter(|file| file.name == lib.name());
        let likeness = |file: &&LibraryFile| {
            expected.map(|expected| (file.path == expected.path, file.major() == expected.major()))
        };
        mapped.max_by_key(likeness).or(expected).cloned()
    }

    fn driver_library(&self) -> Option<LibraryFile> {
        let mapped = self.mapped.iter().find(|file| file.name == DRIVER_LIBRARY);
        mapped.or_else(|| self.stack.search(DRIVER_LIBRARY, "1", None)).cloned()
    }

    /// The version of `libcuda` and that of the kernel module, if they differ.
    fn driver_skew(&self) -> Option<(String, &'a str)> {
        let (library, module) = (self.driver_library()?.version()?, self.loaded.driver.as_deref()?);
        compare_versions(&library, module).is_ne().then_some((library, module))
    }

    fn versions(&self) -> Versions {
        let mut versions = self.loaded.reported.clone();
        let libs = [
            (Lib::Cudnn, component::CUDNN),
            (Lib::Cublas, component::CUBLAS),
            (Lib::Cudart, component::CUDART),
            (Lib::Nccl, component::NCCL),
        ];
        for (lib, component) in libs {
            let Some(on_disk) = self.answering_file(lib).and_then(|file| file.version()) else {
                continue;
            };
            // The runtime's own call knows no patch number.
            let refines = |reported: &String| {
                let series = reported.strip_suffix(".0");
                lib == Lib::Cudart && series.is_some_and(|series| version_matches(&on_disk, series))
            };
            if versions.get(component).is_none_or(refines) {
                versions.insert(component.into(), on_disk);
            }
        }
        versions
            .extend(self.driver_skew().map(|(version, _)| (component::LIBCUDA.into(), version)));
        for package in &self.stack.packages {
            if let Some(framework) = package.framework() {
                versions.entry(framework.into()).or_insert_with(|| package.version.clone());
            }
        }
        versions.extend(steering::versions(&self.stack.job));
        versions
    }

    fn libraries(&self) -> Vec<Library> {
        let describe = |file: &LibraryFile| Library {
            name: file.name.clone(),
            path: file.real_path().to_string_lossy().into_owned(),
            version: self.version_of(file),
            borrowed: self.is_borrowed(file),
        };
        let mut libraries: Vec<_> = self.mapped.iter().map(describe).collect();
        libraries.sort();
        libraries
    }

    /// The driver's own library belongs to every stack.
    fn is_borrowed(&self, file: &LibraryFile) -> bool {
        let drivers = file.name == DRIVER_LIBRARY && self.driver_skew().is_none();
        !self.stack.is_system && file.place != Place::Own && !drivers
    }

    fn check_driver_library(&mut self) {
        let Some(file) = self.driver_library() else { return };
        let (path, folder) = (file.real_path(), file.real_folder());
        if folder.ends_with("stubs") {
            return self.report(
                Scope::Stack,
                Class::LibraryMismatch,
                format!("libcuda is {}, a stub that is only for linking", path.display()),
                "Take the stubs folder, and any link into it, off the library path.",
            );
        }
        let Some((library, module)) = self.driver_skew() else { return };
        let message =
            format!("{} is libcuda {library}, but the driver is {module}", path.display());
        let (scope, class, advice) = match (file.place, compare_versions(&library, module).is_lt())
        {
            (Place::System, _) if !folder.iter().any(|part| part == "compat") => (
                // The node's trouble, not the stack's.
                Scope::Note,
                Class::DriverMismatch,
                "If the driver was just upgraded, reboot or reload its kernel modules.",
            ),
            (_, true) => (
                Scope::Stack,
                Class::DriverMismatch,
                "Take that folder off the library path: a compat libcuda must be newer than the driver.",
            ),
            (_, false) => (
                Scope::Note,
                Class::Harmless,
                "This is forward compatibility, which needs a data-centre GPU and a supported driver.",
            ),
        };
        self.report(scope, class, message, advice);
    }

    /// A link that an upgrade left beside a working copy does no harm.
    fn check_links(&mut self, lib: Lib) {
        let link = self.stack.broken_links.iter().find(|link| link.name == lib.name());
        let has_its_own = self.stack.loadable(lib.name()).any(|file| file.place == Place::Own);
        if let Some(link) = link.filter(|_| !has_its_own) {
            self.report(
                Scope::Stack,
                Class::LibraryMissing,
                format!("{} is a link to a file that does not exist", link.path.display()),
                "Install the library again, or remove the link if jobs do without it.",
            );
        }
    }

    /// Says so when a library is not the stack's own.
    fn check_origin(&mut self, lib: Lib) {
        let Some(used) = self.in_use(lib).filter(|file| self.is_borrowed(file)) else { return };
        let (name, from) = (lib.name(), used.real_folder());
        let own = self.stack.loadable(name).find(|file| file.place == Place::Own);
        let expected = self.stack.expected(lib).filter(|file| file.place == Place::Own);
        match (expected, own) {
            (Some(own), _) => self.report(
                Scope::Stack,
                Class::LibraryMissing,
                format!("{} did not load; the one in {} did", own.path.display(), from.display()),
                "Run ldd on it to see what it lacks, or install it again.",
            ),
            (None, Some(own)) => self.report(
                Scope::Note,
                Class::LibraryMismatch,
                format!("{} is shadowed by {}", self.describe(own), self.describe(&used)),
                "Jobs get the latter. If that is not meant, remove it, or set PYTHONNOUSERSITE=1 \
                 and unset PYTHONPATH.",
            ),
            (None, None) => self.report(
                Scope::Note,
                Class::Harmless,
                format!("the stack has no {name} of its own and borrows {}", self.describe(&used)),
                "Its results will change when that copy does.",
            ),
        }
    }

    fn check_packages(&mut self) {
        let packages = &self.stack.packages;
        for (at, first) in packages.iter().enumerate() {
            let rival = packages[at + 1..].iter().find(|other| {
                other.slot() == first.slot()
                    && (&other.name, &other.version) != (&first.name, &first.version)
                    // Which site's libraries win is told by the files themselves.
                    && (other.site == first.site || first.framework().is_some())
            });
            let Some(other) = rival else { continue };
            let [one, two] = [first, other].map(|it| format!("{} {}", it.name, it.version));
            let (site, other_site) = (first.site.display(), other.site.display());
            let (message, advice) = if first.site == other.site {
                (
                    format!("{one} and {two} are both installed in {site}, over the same files"),
                    "Uninstall both, then install the one that you want.",
                )
            } else {
                (
                    format!("{two} in {other_site} is shadowed by {one} in {site}"),
                    "Jobs get the latter. If that is not meant, uninstall it.",
                )
            };
            self.report(Scope::Note, Class::LibraryMismatch, message, advice);
        }
    }
}
