//! Installed Python packages, read from their metadata without running Python.

use std::{
    cmp::Reverse,
    fs,
    path::{Path, PathBuf},
};

use gpuvitals_model::component;

/// A framework, or one of NVIDIA's wheels.
#[derive(Clone, Debug, Hash)]
pub(super) struct Package {
    /// In lower case with hyphens, as in `nvidia-cudnn-cu13`.
    pub(super) name: String,
    pub(super) version: String,
    pub(super) site: PathBuf,
    metadata: PathBuf,
}

impl Package {
    fn at(metadata: PathBuf) -> Option<Self> {
        let folder = metadata.file_name()?.to_str()?;
        let stem = folder.strip_suffix(".dist-info").or(folder.strip_suffix(".egg-info"))?;
        let mut words = stem.split('-');
        let name = words.next()?.to_ascii_lowercase().replace('_', "-");
        let version = words.next()?.to_owned();
        let package = Self { name, version, site: metadata.parent()?.to_owned(), metadata };
        (package.name.starts_with("nvidia-") || package.framework().is_some()).then_some(package)
    }

    /// The component under which its version is reported, if it is a framework or works with one.
    pub(super) fn framework(&self) -> Option<&'static str> {
        match self.name.as_str() {
            "torch" => Some(component::TORCH),
            "jax" => Some(component::JAX),
            "tensorflow" | "tensorflow-gpu" | "tf-nightly" => Some(component::TENSORFLOW),
            "triton" | "pytorch-triton" => Some(component::TRITON),
            "vllm" => Some(component::VLLM),
            "flash-attn" => Some(component::FLASH_ATTN),
            "transformer-engine" => Some(component::TRANSFORMER_ENGINE),
            _ => None,
        }
    }

    /// The same for packages that install the same files. The wheels of cuDNN and NCCL for
    /// different CUDA versions do; those of cuBLAS do not.
    pub(super) fn slot(&self) -> &str {
        let shared = ["nvidia-cudnn", "nvidia-nccl"]
            .into_iter()
            .find(|stem| self.name.strip_prefix(stem).is_some_and(|rest| rest.starts_with("-cu")));
        shared.or(self.framework()).unwrap_or(&self.name)
    }

    /// The size that the package recorded for a file, given relative to its site.
    fn recorded_size(&self, file: &str) -> Option<u64> {
        let record = fs::read_to_string(self.metadata.join("RECORD")).ok()?;
        let rest = record.lines().find_map(|line| line.strip_prefix(file)?.strip_prefix(','))?;
        rest.rsplit(',').next()?.parse().ok()
    }
}

/// The packages in a `site-packages` folder, the one installed last first.
pub(super) fn in_site(site: &Path) -> Vec<Package> {
    let entries = fs::read_dir(site).into_iter().flatten().flatten();
    let mut packages: Vec<_> = entries.filter_map(|entry| Package::at(entry.path())).collect();
    packages.sort_by_cached_key(|package| {
        let installed = package.metadata.metadata().and_then(|meta| meta.modified()).ok();
        Reverse((installed, package.metadata.clone()))
    });
    packages
}

/// The wheel that put this very file at `SITE/nvidia/PACKAGE/lib/FILE`. Sizes tell apart wheels
/// that overwrote each other, and disown a file that was replaced by hand.
pub(super) fn installer_of(file: &Path) -> Option<Package> {
    let site = file.ancestors().nth(3).filter(|folder| folder.ends_with("nvidia"))?.parent()?;
    let relative = file.strip_prefix(site).ok()?.to_str()?;
    let size = file.metadata().ok()?.len();
    (in_site(site).into_iter().filter(|package| package.framework().is_none()))
        .find(|package| package.recorded_size(relative) == Some(size))
}
