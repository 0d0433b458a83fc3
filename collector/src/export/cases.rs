//! The metrics of cases: their times by GPU model and version, and across each rollout.

use std::collections::BTreeSet;

use gpuvitals_analysis::{Comparison, Subject};
use gpuvitals_model::{
    component::{CUBLAS, CUDNN, DRIVER},
    rollout::Rollout,
};
use gpuvitals_telemetry::MetricSet;

use super::{findings::live_rollouts, mark, metrics};
use crate::Snapshot;

/// The rollouts whose cases are shown.
const ROLLOUTS: usize = 10;

pub(super) fn describe(snapshot: &Snapshot, set: &mut MetricSet) {
    let mut components = BTreeSet::from([DRIVER, CUBLAS, CUDNN]);
    for Rollout { component, to, .. } in live_rollouts(snapshot).take(ROLLOUTS) {
        components.insert(component);
        for (subject, comparison) in snapshot.analysis.times_across(component, to) {
            let Subject { simulated, stack, model, case } = subject;
            let Comparison { seconds, time_change, memory_change } = comparison;
            let labels = |which| [component, to, model, stack, case, which, mark(simulated)];
            for (side, seconds) in ["before", "after"].into_iter().zip(seconds.iter().flatten()) {
                set.put(metrics::ROLLOUT_CASE_TIME, labels(side), *seconds);
            }
            set.put_known(metrics::ROLLOUT_CASE_CHANGE, labels("time"), time_change);
            set.put_known(metrics::ROLLOUT_CASE_CHANGE, labels("memory"), memory_change);
        }
    }
    for component in components {
        for (version, subject, seconds) in snapshot.analysis.current_times(component) {
            let Subject { simulated, stack, model, case } = subject;
            let labels = [component, version, model, stack, case, mark(simulated)];
            set.put(metrics::CASE_TIME, labels, seconds);
        }
    }
}
