//! What a stack inherits from the machine: variables, and the libraries on the loader's default
//! path.

use std::{
    collections::BTreeMap,
    env,
    ffi::{CStr, OsStr, OsString},
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::library::{self, LibraryFile, Place};

pub(super) const LIBRARY_PATH: &str = "LD_LIBRARY_PATH";

pub(super) type Variables = BTreeMap<OsString, OsString>;

#[derive(Clone)]
pub(super) struct Host {
    pub(super) variables: Variables,
    /// `/`, except in tests.
    pub(super) root: PathBuf,
}

/// Leaves the variables out, because they may hold secrets.
impl std::fmt::Debug for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Host").field("root", &self.root).finish_non_exhaustive()
    }
}

impl Host {
    pub(super) fn current() -> Self {
        Self { variables: env::vars_os().collect(), root: "/".into() }
    }

    /// A variable that is set and not empty.
    pub(super) fn get(&self, name: &str) -> Option<&OsStr> {
        let value = self.variables.get(OsStr::new(name))?;
        (!value.is_empty()).then_some(value)
    }

    /// The entries of a variable like `PATH`. An empty one means a job's own working folder, which
    /// ours says nothing about.
    pub(super) fn paths(&self, name: &str) -> Vec<PathBuf> {
        let entries = self.get(name).into_iter().flat_map(env::split_paths);
        entries.filter(|path| !path.as_os_str().is_empty()).collect()
    }

    pub(super) fn program(&self, name: &str) -> Option<PathBuf> {
        self.paths("PATH").into_iter().map(|folder| folder.join(name)).find(|it| it.is_file())
    }

    /// Follows `~/`, which a shell leaves alone after `NAME=` and a settings file always does.
    pub(super) fn expand_home(&self, path: &Path) -> PathBuf {
        match (path.strip_prefix("~"), self.get("HOME")) {
            (Ok(rest), Some(home)) => Path::new(home).join(rest),
            _ => path.to_owned(),
        }
    }

    /// What the loader finds when the library path has nothing: its cache, then its own folders.
    pub(super) fn default_libraries(&self) -> Vec<LibraryFile> {
        let cache = fs::read(self.root.join("etc/ld.so.cache")).unwrap_or_default();
        let mut files: Vec<_> = cached_paths(&cache)
            .filter_map(|path| LibraryFile::at(path, Place::System))
            .filter(|file| file.path.exists())
            .collect();
        let multiarch = format!("usr/lib/{}-linux-gnu", env::consts::ARCH);
        for folder in [&multiarch, "usr/lib64"] {
            files.extend(library::in_folder(&self.root.join(folder), Place::System));
        }
        files
    }
}

/// The 64-bit libraries in glibc's `ld.so.cache`, in the order in which it prefers them.
pub(super) fn cached_paths(file: &[u8]) -> impl Iterator<Item = &Path> {
    const MAGIC: &[u8] = b"glibc-ld.so.cache1.1";
    const HEADER_BYTES: usize = 48;
    const ENTRY_BYTES: usize = 24;
    const ABI_BITS: usize = 0xff00;

    fn number(bytes: &[u8], at: usize) -> Option<usize> {
        Some(u32::from_ne_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
    }

    // Up to glibc 2.31 a table in an older format comes first.
    let cache = memchr::memmem::find(file, MAGIC).map_or(&[][..], |start| &file[start..]);
    let entries = cache.get(HEADER_BYTES..).unwrap_or_default().chunks_exact(ENTRY_BYTES);
    entries.take(number(cache, MAGIC.len()).unwrap_or(0)).filter_map(move |entry| {
        number(entry, 0).filter(|flags| flags & ABI_BITS != 0)?;
        let path = CStr::from_bytes_until_nul(cache.get(number(entry, 8)?..)?).ok()?;
        Some(Path::new(OsStr::from_bytes(path.to_bytes())))
    })
}
