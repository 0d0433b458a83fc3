//! How long a worker may take, and whether a late one hangs or is still reading its libraries.

use std::{
    fs,
    time::{Duration, Instant},
};

use gpuvitals_node::child::{Child, Ended, Stat};

use super::protocol::{Reply, Request};

/// Parts of the names of kernel functions in which a task waits for a file.
const FILE_WAITS: [&str; 7] =
    ["folio", "page_bit", "nfs", "rpc", "fuse", "request_wait", "cl_sync"];

const LONGEST_PLANNING: Duration = Duration::from_millis(500);

/// Without persistence mode, starting the GPUs can take most of this.
const OWN_KERNELS: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Deadlines {
    /// For a small case. Large ones get more.
    pub case: Duration,
    /// For reading libraries, which they go on doing during their first cases.
    pub load: Duration,
}

impl Default for Deadlines {
    fn default() -> Self {
        Self { case: Duration::from_secs(30), load: Duration::from_secs(180) }
    }
}

pub(crate) enum NoReply {
    Hung(Duration),
    SlowFiles,
    Died(Ended),
}

impl Deadlines {
    pub(crate) fn wait(
        &self,
        worker: &mut Child<Request, Reply>,
        request: &Request,
    ) -> Result<Reply, NoReply> {
        let allowed = match request {
            Request::Load { .. } => {
                return worker.recv(self.load).map_err(|ended| match ended {
                    Ended::TimedOut => NoReply::SlowFiles,
                    died => NoReply::Died(died),
                });
            }
            Request::Run(case, _) => self
                .case
                .saturating_add(Duration::from_secs_f64(case.spec().longest_seconds.min(3600.0))),
            Request::PlanAhead { cases, .. } => {
                self.case.saturating_add(LONGEST_PLANNING * cases.len() as u32)
            }
            // Their failure drains a node, so a short --timeout does not apply.
            Request::RunOwnKernels => self.case.max(OWN_KERNELS),
            // Finding the paths between many GPUs takes a while.
            Request::Join { .. } => self.case.saturating_mul(3),
            Request::ListEngines(_)
            | Request::Inspect
            | Request::ListVisible
            | Request::Share
            | Request::OpenShared(_)
            | Request::NewGroup
            | Request::TimeLink { .. } => self.case,
        };
        let (mut left, mut reading, mut faults) = (allowed, Duration::ZERO, None::<u64>);
        loop {
            let start = Instant::now();
            match worker.recv(left.min(allowed / 4).min(Duration::from_secs(1))) {
                Err(Ended::TimedOut) => {}
                other => return other.map_err(NoReply::Died),
            }
            let earlier = faults;
            faults = Stat::of(worker.pid()).map(|stat| stat.major_faults);
            if earlier.is_some() && earlier < faults || waits_for_a_file(worker.pid()) {
                reading += start.elapsed();
            } else {
                left = left.saturating_sub(start.elapsed());
            }
            if reading > self.load {
                return Err(NoReply::SlowFiles);
            } else if left.is_zero() {
                return Err(NoReply::Hung(allowed));
            }
        }
    }
}

fn waits_for_a_file(pid: u32) -> bool {
    let place = fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap_or_default();
    FILE_WAITS.iter().any(|wait| place.contains(wait))
}
