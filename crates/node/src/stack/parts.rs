//! cuDNN and cuBLAS come in several files that must all be of one release.

use std::{fs::File, io::Read, path::Path};

use gpuvitals_model::{Class, Scope, compare_versions, component};

use super::{Lib, examine::Examination, library::LibraryFile};

/// The first part of each list is the one that answers `cudnnGetVersion`.
const CUDNN_8: &[&str] =
    &["ops_infer", "ops_train", "cnn_infer", "cnn_train", "adv_infer", "adv_train"];
const CUDNN_9: &[&str] =
    &["graph", "ops", "cnn", "adv", "heuristic", "engines_precompiled", "engines_runtime_compiled"];
const CUDNN_9_JIT_ONLY: &[&str] = &["graph", "engines_runtime_compiled"];

impl Examination<'_> {
    pub(super) fn check_cublas(&mut self) {
        let Some(cublas) = self.in_use(Lib::Cublas) else { return };
        // Whether a cuBLAS without cuBLASLt can work shows when the worker loads it.
        let Some(lt) = self.cublas_lt(&cublas) else { return };
        if self.same_release(&cublas, &lt) == Some(false) {
            self.report(
                Scope::Stack,
                Class::LibraryMismatch,
                format!("{} runs with {}", self.describe(&cublas), self.describe(&lt)),
                "Both must come from one release. Install cuBLAS again, or take the other copy off \
                 the library path.",
            );
        }
    }

    pub(super) fn check_cudnn(&mut self) {
        let Some(main) = self.in_use(Lib::Cudnn) else { return };
        let (mut missing, mut foreign, mut lent) = (Vec::new(), Vec::new(), Vec::new());
        let names = self.cudnn_part_names(&main);
        for name in &names {
            let Some(part) = self.cudnn_part(&main, name) else {
                missing.push(name.as_str());
                continue;
            };
            let is_outside = part.path.parent() != main.path.parent() && part.place != main.place;
            match self.same_release(&main, &part) {
                Some(false) => foreign.push(part),
                _ if is_outside && !has_beside(&main, name) => lent.push(part),
                _ => {}
            }
        }

        let whole = self.describe(&main);
        if !missing.is_empty() {
            self.report(
                Scope::Stack,
                Class::LibraryMissing,
                format!("{whole} is not whole: it lacks {}", missing.join(", ")),
                "Install cuDNN again. Some calls work without these parts, and others fail.",
            );
        }
        if let Some(first) = foreign.first() {
            let shadowed = foreign.iter().all(|part| {
                has_beside(&main, &part.name) && part.path.parent() != main.path.parent()
            });
            // The main library only forwards calls, so a whole newer cuDNN behind it works.
            let superseded = foreign.len() == names.len()
                && foreign.iter().all(|part| self.same_release(first, part) == Some(true))
                && (self.version_of(first).zip(self.version_of(&main)))
                    .is_some_and(|(parts, main)| compare_versions(&parts, &main).is_gt());
            let (verb, advice) = if shadowed {
                ("has its parts shadowed by", "Take that folder off LD_LIBRARY_PATH.")
            } else {
                ("is not whole, and gets", "Install cuDNN again, with every part from one release.")
            };
            let message = format!("{whole} {verb} {}", self.describe_all(&foreign));
            let scope = if superseded { Scope::Note } else { Scope::Stack };
            self.report(scope, Class::LibraryMismatch, message, advice);
        }
        if !lent.is_empty() {
            self.report(
                Scope::Note,
                Class::LibraryMissing,
                format!("{whole} is not whole, and borrows {}", self.describe_all(&lent)),
                "Install cuDNN again: it will break when that other copy is upgraded.",
            );
        }
    }

    /// The file whose version the library's own call reports.
    pub(super) fn answering_file(&self, lib: Lib) -> Option<LibraryFile> {
        let main = self.in_use(lib)?;
        let part = match lib {
            Lib::Cublas => self.cublas_lt(&main),
            Lib::Cudnn => {
                self.cudnn_part_names(&main).first().and_then(|name| self.cudnn_part(&main, name))
            }
            Lib::CublasLt | Lib::Cudart | Lib::Nccl => None,
        };
        part.or(Some(main))
    }

    /// Files copied out of a wheel say nothing of their version. Those beside the one that answered
    /// the worker are taken to be of its release.
    pub(super) fn version_of(&self, file: &LibraryFile) -> Option<String> {
        file.version().or_else(|| {
            let (lib, component) = [
                (Lib::Cudnn, component::CUDNN),
                (Lib::Cublas, component::CUBLAS),
                (Lib::Cudart, component::CUDART),
            ]
            .into_iter()
            .find(|(lib, _)| file.name.starts_with(lib.name()))?;
            let answering = self.answering_file(lib)?;
            let beside =
                answering.real_folder() == file.real_folder() && answering.major() == file.major();
            self.loaded.reported.get(component).filter(|_| beside).cloned()
        })
    }

    pub(super) fn describe(&self, file: &LibraryFile) -> String {
        self.describe_all(std::slice::from_ref(file))
    }

    /// As in `libcudnn_ops, libcudnn_adv 9.14.0 in /usr/lib`.
    fn describe_all(&self, files: &[LibraryFile]) -> String {
        let source = |file: &LibraryFile| {
            let version = self.version_of(file).map(|version| version + " ").unwrap_or_default();
            format!("{version}in {}", file.real_folder().display())
        };
        let describe = |group: &[LibraryFile]| {
            let names: Vec<_> = group.iter().map(|file| file.name.as_str()).collect();
            format!("{} {}", names.join(", "), source(&group[0]))
        };
        let groups = files.chunk_by(|one, next| source(one) == source(next));
        groups.map(describe).collect::<Vec<_>>().join(" and ")
    }

    fn cublas_lt(&self, cublas: &LibraryFile) -> Option<LibraryFile> {
        let (name, major) = (Lib::CublasLt.name(), cublas.major());
        let mapped = self.mapped(name, major).next();
        mapped.or_else(|| self.stack.loadable(name).find(|file| file.major() == major)).cloned()
    }

    fn cudnn_part_names(&self, main: &LibraryFile) -> Vec<String> {
        let jit_only =
            self.stack.job.get("CUDNN_LIB_CONFIG").is_some_and(|it| it == "GRAPH_JIT_ONLY");
        let parts = match main.major() {
            _ if !comes_in_parts(&main.path) => &[],
            8 => CUDNN_8,
            9 if jit_only => CUDNN_9_JIT_ONLY,
            9 => CUDNN_9,
            _ => &[],
        };
        parts.iter().map(|part| format!("libcudnn_{part}")).collect()
    }

    /// cuDNN asks for each part by its full version first, and then by its soname.
    fn cudnn_part(&self, main: &LibraryFile, name: &str) -> Option<LibraryFile> {
        let suffixes = main.version().into_iter().chain([main.major().to_string()]);
        let mut found =
            suffixes.filter_map(|suffix| self.stack.search(name, &suffix, main.path.parent()));
        self.mapped(name, main.major()).next().or_else(|| found.next()).cloned()
    }

    /// None when nothing on disk tells.
    fn same_release(&self, one: &LibraryFile, other: &LibraryFile) -> Option<bool> {
        if let (Some(one), Some(other)) = (self.version_of(one), self.version_of(other)) {
            return Some(compare_versions(&one, &other).is_eq());
        }
        let folders = [one.real_folder(), other.real_folder()];
        if folders[0] == folders[1] {
            return Some(true);
        }
        // Two copies of one release have files of the same sizes.
        let family = [Lib::Cudnn, Lib::Cublas].map(Lib::name);
        let family = family.into_iter().find(|family| one.name.starts_with(family))?;
        let size = |path: &Path| path.metadata().ok().map(|meta| meta.len());
        (super::library::in_folder(&folders[0], one.place).iter())
            .filter(|file| file.name.starts_with(family) && file.major() == one.major())
            .filter_map(|file| {
                Some(size(&file.path)? == size(&folders[1].join(file.path.file_name()?))?)
            })
            .reduce(|all, same| all && same)
    }
}

fn has_beside(main: &LibraryFile, part: &str) -> bool {
    main.path.with_file_name(format!("{part}.so.{}", main.major())).exists()
}

/// NVIDIA's `libcudnn` is a small file that names the parts it opens. A build in one piece does not.
fn comes_in_parts(main: &Path) -> bool {
    let mut start = Vec::new();
    let read = File::open(main).and_then(|file| file.take(1 << 20).read_to_end(&mut start));
    read.is_ok() && memchr::memmem::find(&start, b"libcudnn_ops").is_some()
}
