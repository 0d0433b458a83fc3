//! A pretended GPU node in a temporary folder, for a test to run the real binary on.

use std::{
    env,
    ffi::OsString,
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use tempfile::TempDir;

use crate::{
    Fault, Tree,
    script::{CONTEXTS_FOLDER, Context, FOLDER_VARIABLE, Gpu, JOURNAL_FILE, SCRIPT_FILE, Script},
};

const HOST_FOLDER: &str = "host";

/// A part of a stack, with its version.
#[derive(Clone, Copy, Debug)]
pub enum Library<'a> {
    Cublas(&'a str),
    Cudnn(&'a str),
    Nccl(&'a str),
    /// A libcuda that hides the driver's own, as a toolkit's `compat` folder does.
    Cuda(&'a str),
}

impl Library<'_> {
    pub const RECENT: &'static [Library<'static>] =
        &[Library::Cublas("13.1.0"), Library::Cudnn("9.19.0")];

    fn install(self, folder: &Path) {
        let (names, version) = match self {
            Self::Cublas(version) => (&["libcublas", "libcublasLt"][..], version),
            Self::Cudnn(version) => (&["libcudnn"][..], version),
            Self::Nccl(version) => (&["libnccl"][..], version),
            Self::Cuda(version) => (&["libcuda"][..], version),
        };
        let major = if let Self::Cuda(_) = self { Some("1") } else { version.split('.').next() };
        for name in names {
            let soname = format!("{name}.so.{}", major.unwrap_or_default());
            Rig::install(folder, &soname, &format!("{name}.so.{version}"));
        }
    }
}

/// Its methods panic on failure, as a test should.
#[derive(Debug)]
pub struct Rig {
    folder: PathBuf,
    _temporary: Option<TempDir>,
    /// The node's /proc, /sys and /dev.
    pub tree: Tree,
}

impl Rig {
    pub const DRIVER: &str = "580.65.06";

    /// A healthy node with this many idle H100s, and no stack yet.
    pub fn new(gpus: u32) -> Self {
        Self::without_driver().with_gpus(gpus)
    }

    /// As [`Rig::new`], in a folder that outlives it. A rig that is already there is left as it is.
    pub fn at(folder: &Path, gpus: u32) -> Self {
        if folder.join(SCRIPT_FILE).exists() {
            let tree = Tree::at(folder.join(HOST_FOLDER));
            return Self { tree, folder: folder.into(), _temporary: None };
        }
        Self::empty(folder.into(), None).with_gpus(gpus)
    }

    fn with_gpus(self, gpus: u32) -> Self {
        let gpus: Vec<_> = (0..gpus).map(Gpu::h100).collect();
        self.install_driver(Self::DRIVER);
        (0..).zip(&gpus).for_each(|(minor, gpu)| self.tree.add_gpu(gpu, minor));
        self.edit(|script| script.gpus = gpus);
        self
    }

    /// Installs its libraries and loads its module.
    pub fn install_driver(&self, version: &str) {
        self.tree.load_driver(version);
        self.edit(|script| script.driver = version.into());
        self.install_nvml(version);
        Library::Cuda(version).install(&self.libraries());
    }

    /// A machine with no GPU and nothing of NVIDIA's.
    pub fn without_driver() -> Self {
        let folder = tempfile::tempdir().expect("a temporary folder");
        Self::empty(folder.path().into(), Some(folder))
    }

    fn empty(folder: PathBuf, _temporary: Option<TempDir>) -> Self {
        let rig = Self { tree: Tree::new(folder.join(HOST_FOLDER)), folder, _temporary };
        // A worker may run as another user.
        for (name, mode) in [("", 0o755), ("lib", 0o755), (CONTEXTS_FOLDER, 0o777)] {
            let path = rig.path().join(name);
            fs::create_dir_all(&path).expect("a new folder");
            fs::set_permissions(&path, Permissions::from_mode(mode)).expect("our own folder");
        }
        rig.save(&Script::default());
        // A file that cannot be loaded ends the loader's search, and so hides a real driver.
        fs::write(rig.libraries().join("libnvidia-ml.so.1"), "").expect("our own folder");
        rig
    }

    /// The temporary folder, which tests may add to.
    pub fn path(&self) -> &Path {
        &self.folder
    }

    /// The folder that is on the library path.
    pub fn libraries(&self) -> PathBuf {
        self.path().join("lib")
    }

    /// Puts a copy of the stand-ins in `folder` as `file`, and points `soname` at it. It is a copy
    /// because the loader takes links to one file for one library.
    pub fn install(folder: &Path, soname: &str, file: &str) {
        let built =
            env::current_exe().expect("the test's path").with_file_name("libgpuvitals_standins.so");
        fs::create_dir_all(folder).expect("a folder for libraries");
        for old in [soname, file] {
            fs::remove_file(folder.join(old)).ok();
        }
        fs::copy(built, folder.join(file)).expect("cargo builds the stand-ins beside the tests");
        if soname != file {
            symlink(file, folder.join(soname)).expect("a new link");
        }
    }

    /// Changes the library on the disk, and neither the script nor the loaded module.
    pub fn install_nvml(&self, version: &str) {
        Self::install(
            &self.libraries(),
            "libnvidia-ml.so.1",
            &format!("libnvidia-ml.so.{version}"),
        );
    }

    /// Installs a stack and gives its `--stack` argument. Doing so again is an upgrade. The stack
    /// called `system` goes on the library path, where the others can borrow from it.
    pub fn stack(&self, name: &str, libraries: &[Library<'_>]) -> String {
        let is_system = name == "system";
        let folder =
            if is_system { self.libraries() } else { self.path().join("stacks").join(name) };
        fs::create_dir_all(&folder).expect("a new folder");
        for file in fs::read_dir(&folder).expect("our own folder").flatten() {
            let name = file.file_name().to_string_lossy().into_owned();
            if !is_system || name.starts_with("libcublas") || name.starts_with("libcudnn") {
                fs::remove_file(file.path()).expect("our own file");
            }
        }
        libraries.iter().for_each(|library| library.install(&folder));
        if is_system { name.into() } else { format!("{name}={}", folder.display()) }
    }

    pub fn inject(&self, fault: Fault) {
        self.edit(|script| script.faults.push(fault));
    }

    /// Every context so far, oldest first.
    pub fn contexts(&self) -> Vec<Context> {
        let journal = fs::read_to_string(self.path().join(CONTEXTS_FOLDER).join(JOURNAL_FILE));
        let read = |line| serde_json::from_str(line).expect("our own JSON");
        journal.as_deref().unwrap_or_default().lines().map(read).collect()
    }

    /// The ids of the real processes that are alive and have a context on any GPU.
    pub fn holders(&self) -> Vec<u32> {
        let files = fs::read_dir(self.path().join(CONTEXTS_FOLDER)).expect("our own folder");
        let pids =
            files.filter_map(|it| it.ok()?.file_name().to_str()?.split_once('@')?.0.parse().ok());
        pids.filter(|pid| Path::new(&format!("/proc/{pid}")).exists()).collect()
    }

    pub fn script(&self) -> Script {
        let text = fs::read(self.path().join(SCRIPT_FILE)).expect("the script");
        serde_json::from_slice(&text).expect("our own JSON")
    }

    /// Takes effect at once, also in processes that are running.
    pub fn edit(&self, change: impl FnOnce(&mut Script)) {
        let mut script = self.script();
        change(&mut script);
        self.save(&script);
    }

    /// The variables that put a process on this node.
    pub fn env(&self) -> Vec<(OsString, OsString)> {
        [
            ("LD_LIBRARY_PATH", self.libraries()),
            ("GPUVITALS_HOST_ROOT", self.tree.root().into()),
            (FOLDER_VARIABLE, self.path().into()),
        ]
        .map(|(name, path)| (name.into(), path.into()))
        .into()
    }

    /// A command on this node, free of the caller's own GPU choice and Python environment.
    pub fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut command = Command::new(program.as_ref());
        for name in ["CUDA_VISIBLE_DEVICES", "VIRTUAL_ENV", "CONDA_PREFIX"] {
            command.env_remove(name);
        }
        command.envs(self.env());
        command
    }

    fn save(&self, script: &Script) {
        let draft = self.path().join("script.draft");
        fs::write(&draft, serde_json::to_vec(script).expect("plain data"))
            .and_then(|()| fs::rename(&draft, self.path().join(SCRIPT_FILE)))
            .expect("our own folder");
    }
}
