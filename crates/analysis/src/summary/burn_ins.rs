//! When each of a node's GPUs last passed a burn-in, on whichever stack.

use std::collections::BTreeMap;

use gpuvitals_model::{Case, CaseResult, Run, case::Burn};
use serde::{Deserialize, Serialize};

use super::GpuSet;
use crate::clock::Tick;

/// By UUID.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct BurnIns(BTreeMap<String, Tick>);

impl BurnIns {
    /// A GPU has passed if it burned in every type that it supports, and failed no case of the run.
    pub(super) fn observe(&mut self, run: &Run, time: Tick) {
        if !run.is_a_burn_in() {
            return;
        }
        let burned_type =
            |result: &CaseResult| match result.case.is_burn().then(|| result.case.case())?? {
                Case::Burn(burn) => Some(burn.data),
                _ => None,
            };
        let with_gaps = Vec::from_iter(run.gaps_in_burn_in().map(|(_, gap)| gap.gpu));
        for (at, gpu) in (0..).zip(&run.gpus) {
            let own = || run.results.iter().filter(|result| result.gpu == Some(at));
            let types = Vec::from_iter(own().filter_map(burned_type));
            if !Burn::TYPES.iter().all(|it| types.contains(it))
                || own().any(|result| result.outcome.failure().is_some())
                || with_gaps.contains(&Some(at))
            {
                continue;
            }
            let latest = self.0.entry(gpu.uuid.clone()).or_default();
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
