//! How the hardware is doing: rules over NVML's readings and the kernel log's Xids, a [`Monitor`]
//! that applies them over time, and a [`Watch`] that looks out for jobs while tests run.

mod checkpoint;
mod debounce;
mod faults;
mod known_gpus;
mod log;
mod monitor;
mod recurrence;
mod rules;
mod watch;

use std::{io::ErrorKind, path::Path};

use gpuvitals_model::{
    Class,
    health::{Action, Concern, Health},
};

pub use checkpoint::{Checkpoint, Event};
pub use monitor::{Monitor, Update};
pub use watch::serve as serve_watch;
pub use watch::{Alarm, Watch};

use self::{
    faults::Faults,
    log::{Cursor, KernelLog},
};
use crate::{
    host::Host,
    inventory::{Node, Survey},
};

/// Reads the node and this boot's kernel log. Errors on the way become concerns.
pub fn examine(host: &Host) -> Node {
    let mut survey = survey(host);
    let xids = unresolved_xids(host, &survey);
    survey.node.concerns.extend(xids);
    survey.node
}

/// What the node's agent holds against these GPUs from earlier boots. Its state folder is the
/// packaged one unless given.
pub fn recurring_faults(host: &Host, node: &Node, state_dir: Option<&Path>) -> Vec<Concern> {
    let folder = state_dir.map_or_else(|| host.path("/var/lib/gpuvitals"), Path::to_owned);
    match recurrence::files::read(&folder) {
        Ok(mut faults) => {
            faults.retain(|fault| node.readings.iter().any(|gpu| gpu.uuid == fault.gpu));
            faults.iter().map(|fault| fault.concern()).collect()
        }
        // There is no agent, or its folder is closed to ordinary users.
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) => {
            Vec::new()
        }
        Err(error) => {
            let message = format!(
                "the Xids of earlier boots cannot be read in {}: {error}",
                folder.display()
            );
            vec![remark("xid-history-unreadable", message)]
        }
    }
}

/// Takes a survey and applies the health rules to its readings.
fn survey(host: &Host) -> Survey {
    let mut survey = Survey::take(host);
    let mut concerns = rules::of_gpus(&survey);
    if let Some((manager, driver)) = survey.fabric_manager.as_ref().zip(host.loaded_driver()) {
        concerns.extend(rules::of_fabric_manager(manager, &driver, survey.switches));
    }
    survey.node.concerns.extend(concerns);
    survey
}

/// The Xids of this boot that are still unresolved.
fn unresolved_xids(host: &Host, survey: &Survey) -> Vec<Concern> {
    let mut faults = Faults::default();
    match KernelLog::default().read(host, &Cursor::default(), |at, line| faults.note(at, line)) {
        Ok(reading) => faults.concerns(reading.uptime, survey),
        Err(error) => Vec::from_iter(log_unreadable(&error, survey)),
    }
}

fn log_unreadable(error: &std::io::Error, survey: &Survey) -> Option<Concern> {
    let has_gpus = !survey.node.readings.is_empty() || !survey.on_bus.is_empty();
    let message = format!(
        "Xids go unseen, because the kernel log cannot be read: /dev/kmsg: {error}; it takes root \
         or CAP_SYSLOG, and a container must be given the device"
    );
    has_gpus.then(|| remark("kernel-log-unreadable", message))
}

/// Worth knowing about the node, and no fault.
fn remark(code: &str, message: String) -> Concern {
    let (health, class, action) = (Health::Healthy, Class::Harmless, Action::None);
    Concern { code: code.into(), gpu: None, health, class, message, action }
}
