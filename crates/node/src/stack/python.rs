//! A Python environment: where it looks for packages, and in which order its jobs get libraries.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    Host,
    layout::{Folder, prefix_folders, subfolders},
    library::Place,
};

/// The folders on `sys.path`, in order, and the program whose path that is, if there is one.
#[derive(Debug, Default)]
pub(super) struct Sites(pub(super) Vec<Folder>, pub(super) Option<PathBuf>);

impl Sites {
    /// None unless `prefix` is a venv, a conda environment or another installation of Python.
    pub(super) fn of_environment(prefix: &Path, job: &Host) -> Option<Self> {
        let config = fs::read_to_string(prefix.join("pyvenv.cfg")).ok();
        let setting = |key: &str| {
            let mut pairs = config.as_deref()?.lines().filter_map(|line| line.split_once('='));
            pairs.find(|(name, _)| name.trim() == key).map(|(_, value)| value.trim())
        };
        let python = interpreter(prefix, setting("version").or(setting("version_info")))?;

        // A distribution's Python serves /usr/local from /usr/bin.
        let own = [&python, "python3", "python"].map(|name| prefix.join("bin").join(name));
        let shared =
            job.program(&python).filter(|_| config.is_none() && prefix.ends_with("usr/local"));
        let mut sites =
            Self(Vec::new(), own.into_iter().find(|it| it.is_file() || it.is_symlink()).or(shared));
        sites.add(job.paths("PYTHONPATH"), Place::Overlay);
        if config.is_none() {
            sites.add(user_site(&python, job), Place::Overlay);
        }
        sites.add(site_folders(prefix, &python), Place::Own);
        if setting("include-system-site-packages").is_some_and(|on| on.eq_ignore_ascii_case("true"))
        {
            sites.add(user_site(&python, job), Place::Overlay);
            if let Some(base) = setting("home").and_then(|bin| Path::new(bin).parent()) {
                sites.add(site_folders(&base.join("local"), &python), Place::Own);
                sites.add(site_folders(base, &python), Place::Own);
            }
        }
        Some(sites)
    }

    /// Adds those of `paths` that exist, each followed by the folders that its `.pth` files name.
    pub(super) fn add(&mut self, paths: impl IntoIterator<Item = PathBuf>, place: Place) {
        for site in paths {
            let named = named_by_pth_files(&site);
            for path in [site].iter().chain(&named).filter_map(|path| path.canonicalize().ok()) {
                if self.0.iter().all(|known| known.path != path) {
                    self.0.push(Folder::new(path, place));
                }
            }
        }
    }

    /// The folders from which a framework gets its libraries, best first.
    pub(super) fn library_folders(&self, prefix: &Path) -> Vec<Folder> {
        let torch = self.torch();
        let mut sites: Vec<_> = self.0.iter().collect();
        // Without preloading, PyTorch's RPATH leads to the wheels beside it before any others.
        if let Some(torch) = torch.filter(|torch| !preloads_wheels(&torch.path)) {
            sites.sort_by_key(|site| site.path != torch.path);
        }
        let mut folders = Vec::new();
        for site in sites {
            folders.extend(wheel_folders(&site.path.join("nvidia"), site.place));
            if torch.is_some_and(|torch| torch.path == site.path) {
                folders.push(Folder::new(site.path.join("torch/lib"), site.place));
            }
        }
        // Conda's own builds of PyTorch know nothing of wheels.
        let from_conda =
            torch.is_some_and(|torch| torch.place == Place::Own) && has_conda_torch(prefix);
        let at = if from_conda { 0 } else { folders.len() };
        folders.splice(at..at, prefix_folders(prefix));
        folders
    }

    /// The major version of CUDA that PyTorch was built for.
    pub(super) fn built_for(&self) -> Option<u32> {
        let text = fs::read_to_string(self.torch()?.path.join("torch/version.py")).ok()?;
        let (_, value) = text.lines().find(|line| line.starts_with("cuda"))?.split_once('=')?;
        value.trim().trim_matches(['\'', '"']).split('.').next()?.parse().ok()
    }

    fn torch(&self) -> Option<&Folder> {
        self.0.iter().find(|site| site.path.join("torch/lib").is_dir())
    }
}

/// The `lib` folders under a site's `nvidia` folder. CUDA 13 has one for the whole toolkit
/// (`cu13`); earlier versions, cuDNN and NCCL have one each.
pub(super) fn wheel_folders(nvidia: &Path, place: Place) -> Vec<Folder> {
    let folder =
        |wheel: PathBuf| Folder::new(wheel.join("lib"), place).yielding(wheel.ends_with("cudnn"));
    subfolders(nvidia).into_iter().map(folder).collect()
}

/// As in `python3.12`. An environment that outlived an upgrade may hold several.
fn interpreter(prefix: &Path, configured: Option<&str>) -> Option<String> {
    let minor = |version: &str| -> Option<u32> {
        version.split('.').nth(1)?.trim_end_matches('t').parse().ok()
    };
    let linked = prefix.join("bin/python").canonicalize().ok();
    let wanted = configured.or_else(|| linked.as_deref()?.file_name()?.to_str()).and_then(minor);
    (subfolders(&prefix.join("lib")).iter())
        .filter_map(|folder| folder.file_name()?.to_str())
        .filter(|name| name.starts_with("python3."))
        .max_by_key(|name| (minor(name) == wanted, minor(name)))
        .map(str::to_owned)
}

fn site_folders(prefix: &Path, python: &str) -> [PathBuf; 4] {
    [
        format!("lib64/{python}/site-packages"),
        format!("lib/{python}/site-packages"),
        format!("lib/{python}/dist-packages"),
        "lib/python3/dist-packages".to_owned(),
    ]
    .map(|folder| prefix.join(folder))
}

fn user_site(python: &str, job: &Host) -> Option<PathBuf> {
    if job.get("PYTHONNOUSERSITE").is_some_and(|value| value != "0") {
        return None;
    }
    let base = job.get("PYTHONUSERBASE").map(PathBuf::from);
    let base = base.or_else(|| Some(Path::new(job.get("HOME")?).join(".local")))?;
    Some(base.join("lib").join(python).join("site-packages"))
}

fn named_by_pth_files(site: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(site).into_iter().flatten().flatten().map(|entry| entry.path());
    let mut files: Vec<_> =
        entries.filter(|path| path.extension().is_some_and(|ending| ending == "pth")).collect();
    files.sort();
    let is_path =
        |line: &&str| !line.is_empty() && !line.starts_with('#') && !line.starts_with("import ");
    (files.iter().filter_map(|file| fs::read_to_string(file).ok()))
        .flat_map(|text| -> Vec<_> {
            text.lines().map(str::trim_end).filter(is_path).map(|line| site.join(line)).collect()
        })
        .collect()
}

/// Recent versions of PyTorch open every wheel along `sys.path` before their own libraries.
fn preloads_wheels(site: &Path) -> bool {
    let source = fs::read(site.join("torch/__init__.py")).unwrap_or_default();
    memchr::memmem::find(&source, b" _preload_cuda_deps()").is_some()
}

fn has_conda_torch(prefix: &Path) -> bool {
    fs::read_dir(prefix.join("conda-meta")).into_iter().flatten().flatten().any(|entry| {
        let name = entry.file_name();
        let version = name.to_str().and_then(|name| name.strip_prefix("pytorch-"));
        version.is_some_and(|version| version.starts_with(|c: char| c.is_ascii_digit()))
    })
}
