//! Whom workers run as. To load a stack is to run its code, and its files may be a user's, so root
//! gives each stack the least account that can read it.

mod account;

use std::{
    env,
    fs::{self, File, Permissions},
    io,
    os::{
        fd::AsRawFd,
        unix::fs::{MetadataExt, PermissionsExt, chown},
    },
    path::{Path, PathBuf},
    process::Command,
};

use rustix::{
    fs::{MemfdFlags, memfd_create},
    process::geteuid,
};
use tempfile::TempDir;

pub use self::account::{UnknownAccount, group_named, user_named};
use crate::{
    child::{Account, Launch, is_private},
    host::Host,
    stack::{Stack, StackError, StackSpec},
};

const NOBODY: Account = Account { uid: 65534, gid: 65534 };
const ROOT: u32 = 0;
const OWN_BINARY: &str = "/proc/self/exe";

#[derive(Clone, Debug)]
pub struct WorkerUser {
    /// None lets root choose for each stack.
    named: Option<Account>,
    /// Holds a home for each account.
    homes: PathBuf,
    host: Host,
}

/// How to start one stack's workers, and what must last as long as they do.
#[derive(Debug, Default)]
pub struct WorkerSetup {
    pub launch: Launch,
    _home: Option<TempDir>,
    _binary: Option<File>,
}

impl From<Launch> for WorkerSetup {
    fn from(launch: Launch) -> Self {
        Self { launch, ..Self::default() }
    }
}

impl WorkerUser {
    pub fn new(named: Option<Account>, homes: PathBuf, host: Host) -> Result<Self, &'static str> {
        let is_allowed = geteuid().is_root() || named.is_none_or(|it| it.uid == geteuid().as_raw());
        is_allowed
            .then_some(Self { named, homes, host })
            .ok_or("only root can run workers as another user")
    }

    /// Module files are scripts, so they too are run unprivileged.
    pub fn resolve(&self, spec: &StackSpec) -> Result<Stack, StackError> {
        self.host.borrow_driver();
        let account = geteuid().is_root().then(|| self.named.unwrap_or(NOBODY));
        spec.clone().with_modules_loaded_by(account).with_driver_from(&self.host).resolve()
    }

    /// For workers that read these paths. The error says why there can be none.
    pub fn prepare(&self, paths: &[&Path]) -> Result<WorkerSetup, String> {
        let mut launch = self.host.launch.clone();
        let private = env::vars_os().map(|(name, _)| name).filter(|name| is_private(name));
        launch.env.extend(private.map(|name| (name, "".into())));
        let account = geteuid().is_root().then(|| self.choose(paths)).transpose()?;
        match account.filter(|account| account.uid != ROOT) {
            None => Ok(launch.into()),
            Some(account) => furnish(launch, account, &self.homes)
                .map_err(|error| format!("workers cannot run as user {}: {error}", account.uid)),
        }
    }

    fn choose(&self, paths: &[&Path]) -> Result<Account, String> {
        // Some distributions open the GPUs only to a group.
        let devices = fs::metadata(self.host.path("/dev/nvidiactl")).ok();
        let group = devices.filter(|it| it.mode() & 0o006 != 0o006 && it.gid() != ROOT);
        let with_gpus =
            |it: Account| Account { gid: group.as_ref().map_or(it.gid, |it| it.gid()), ..it };

        let real = Vec::from_iter(paths.iter().filter_map(|path| path.canonicalize().ok()));
        let first = self.named.unwrap_or(with_gpus(NOBODY));
        let Some(closed) = first_denied(first, "-r", &real) else { return Ok(first) };
        // The owner gains nothing from running code that nobody else could have put there.
        let owner = (self.named.is_none().then(|| gatekeeper(&closed)).flatten())
            .filter(|&uid| paths.iter().all(|path| is_only_changed_by(uid, path)))
            .and_then(|uid| user_named(&uid.to_string()).ok().map(with_gpus))
            .filter(|&owner| first_denied(owner, "-r", &real).is_none());
        owner.ok_or_else(|| {
            format!("user {}, who runs the workers, cannot read {}", first.uid, closed.display())
        })
    }
}

/// The owner of the outermost part of a path that is closed to others.
fn gatekeeper(path: &Path) -> Option<u32> {
    let parts = path.ancestors().filter_map(|part| part.metadata().ok());
    let closed = parts.filter(|part| part.mode() & if part.is_dir() { 0o001 } else { 0o004 } == 0);
    closed.last().or_else(|| path.metadata().ok()).map(|part| part.uid())
}

/// Whether no user but this one and root could put another file at `path`, or into it.
fn is_only_changed_by(uid: u32, path: &Path) -> bool {
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    [path, &real].into_iter().all(|path| {
        let parts = path.ancestors().filter_map(|part| part.symlink_metadata().ok());
        parts.enumerate().all(|(height, part)| {
            let is_open =
                part.mode() & 0o002 != 0 || (part.mode() & 0o020 != 0 && part.gid() != uid);
            let keeps_entries = height > 0 && part.mode() & 0o1000 != 0;
            [ROOT, uid].contains(&part.uid()) && (!is_open || keeps_entries || part.is_symlink())
        })
    })
}

/// Asks a process of that account, since modes do not tell of access lists or network mounts.
fn first_denied(account: Account, test: &str, paths: &[PathBuf]) -> Option<PathBuf> {
    let script = r#"n=0; for path; do test "$0" "$path" || { printf $n; exit; }; n=$((n+1)); done"#;
    let mut shell = Command::new("/bin/sh");
    Launch { run_as: Some(account), ..Launch::default() }.apply(&mut shell);
    let said = shell.env_clear().args(["-c", script, test]).args(paths).output().ok()?.stdout;
    paths.get(String::from_utf8(said).ok()?.parse::<usize>().ok()?).cloned()
}

/// Gives the account a home for the driver's cache of compiled kernels, and a binary it may run.
fn furnish(mut launch: Launch, account: Account, homes: &Path) -> io::Result<WorkerSetup> {
    let hand_over = |folder: &Path| {
        fs::set_permissions(folder, Permissions::from_mode(0o700))?;
        chown(folder, Some(account.uid), Some(account.gid))
    };
    let mut home = std::path::absolute(homes)?.join(format!("home-{}", account.uid));
    let is_usable = fs::create_dir_all(&home).and_then(|()| hand_over(&home)).is_ok()
        && first_denied(account, "-w", std::slice::from_ref(&home)).is_none();
    let _home = (!is_usable).then(|| TempDir::with_prefix("gpuvitals-")).transpose()?;
    if let Some(temporary) = &_home {
        hand_over(temporary.path())?;
        home = temporary.path().into();
    }
    launch.run_as = Some(account);
    launch.env.push(("CUDA_CACHE_PATH".into(), home.join("cuda").into()));
    launch.env.push(("HOME".into(), home.into()));

    // Started as /proc/self/exe, the binary need not be in a folder that the account can enter.
    let program = launch.program.clone().unwrap_or(OWN_BINARY.into());
    let is_closed = match &launch.program {
        None => program.metadata().is_ok_and(|binary| binary.mode() & 0o005 != 0o005),
        Some(other) => first_denied(account, "-x", std::slice::from_ref(other)).is_some(),
    };
    let _binary = is_closed.then(|| copy_in_memory(&program)).transpose()?;
    if let Some(copy) = &_binary {
        launch.program = Some(format!("/proc/self/fd/{}", copy.as_raw_fd()).into());
    }
    Ok(WorkerSetup { launch, _home, _binary })
}

fn copy_in_memory(program: &Path) -> io::Result<File> {
    let mut copy = File::from(memfd_create("gpuvitals", MemfdFlags::CLOEXEC)?);
    io::copy(&mut File::open(program)?, &mut copy)?;
    copy.set_permissions(Permissions::from_mode(0o555))?;
    File::open(format!("/proc/self/fd/{}", copy.as_raw_fd()))
}
