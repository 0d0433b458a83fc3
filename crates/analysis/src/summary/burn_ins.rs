//! When each of a node's GPUs last passed a burn-in, on whichever stack.

use std::collections::BTreeMap;

use gpuvitals_model::{Outcome, Run};
use serde::{Deserialize, Serialize};

use super::GpuSet;
use crate::clock::Tick;

/// By UUID.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BurnIns(BTreeMap<String, Tick>);

impl BurnIns {
    /// A GPU has passed if it ran every burn that it supports, and failed no case of the run.
    pub(super) fn observe(&mut self, run: &Run, time: Tick) {
        if !run.results.iter().any(|result| result.case.is_burn()) {
            return;
        }
        // For each GPU: whether it passed a burn, and whether anything spoils that.
        let mut gpus: BTreeMap<&str, (bool, bool)> = BTreeMap::new();
        for result in &run.results {
            let Some(gpu) = run.gpu_of(result) else { continue };
            let (has_passed, is_spoiled) = gpus.entry(&gpu.uuid).or_default();
            match result.outcome {
                Outcome::Pass => *has_passed |= result.case.is_burn(),
                Outcome::Skipped(_) => *is_spoiled |= result.case.is_vital_to_burn_in(),
                Outcome::Fail(_) => *is_spoiled = true,
                Outcome::Unsupported(_) => {}
            }
        }
        for (uuid, _) in gpus.into_iter().filter(|&(_, outcome)| outcome == (true, false)) {
            let latest = self.0.entry(uuid.into()).or_default();
            *latest = time.max(*latest);
            if self.0.len() > GpuSet::SLOTS
                && let Some((oldest, _)) = self.0.iter().min_by_key(|&(_, time)| time)
            {
                self.0.remove(&oldest.clone());
            }
        }
    }

    /// 0 if it never has.
    pub(super) fn latest(&self, uuid: &str) -> Tick {
        self.0.get(uuid).copied().unwrap_or(0)
    }
}
