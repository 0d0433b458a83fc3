//! Keeps two checks from testing one GPU at once.

use std::{
    fs::{File, Permissions, TryLockError},
    os::unix::fs::PermissionsExt,
    path::Path,
};

use gpuvitals_model::device::Device;
use rustix::fs::{Mode, OFlags};

use crate::{Control, Plan};

/// The kernel releases it when the process ends.
pub(crate) struct GpuLock {
    _file: Option<File>,
}

impl GpuLock {
    /// Stops the testing of each GPU that cannot be had.
    pub(crate) fn take_all(plan: &Plan, control: &Control) -> Vec<Self> {
        let take = |device: &Device| {
            Self::take(plan, device).inspect_err(|why| control.stop_gpu(&device.selector, why)).ok()
        };
        let has_work = !plan.cases.is_empty() || !plan.suites.is_empty();
        plan.devices.iter().filter(|_| has_work).filter_map(take).collect()
    }

    /// The error says why the GPU cannot be tested.
    fn take(plan: &Plan, device: &Device) -> Result<Self, String> {
        let name = format!("gpuvitals-{}.lock", device.selector.replace('/', "-"));
        let file = ["/run/lock", "/tmp"]
            .into_iter()
            .find_map(|folder| open_lock(&plan.host.path(folder).join(&name)));
        if let Some(Err(TryLockError::WouldBlock)) = file.as_ref().map(File::try_lock) {
            return Err("the GPU is busy: another check is testing it".into());
        }
        match device.busy() {
            Some(busy) if !(plan.force && busy.can_be_forced()) => {
                Err(format!("the GPU is busy: {busy}"))
            }
            _ => Ok(Self { _file: file }),
        }
    }
}

/// Every user locks the same file. The folder is open to all, so the file is never written, and
/// neither a link nor a pipe in its place is followed or waited for.
fn open_lock(path: &Path) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let open = |flags| rustix::fs::open(path, flags, Mode::empty()).map(File::from);
    match open(flags | OFlags::CREATE | OFlags::EXCL) {
        Ok(file) => file.set_permissions(Permissions::from_mode(0o444)).ok().map(|()| file),
        Err(_) => open(flags).ok(),
    }
}
