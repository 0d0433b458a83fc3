//! How long cases take under each version, for dashboards. These are plain medians over nodes:
//! unlike a finding they have no controls and claim no cause.

use std::collections::BTreeMap;

use gpuvitals_model::CaseName;

use crate::{
    Analysis,
    history::{Member, group_by},
    stats::median,
    summary::{Cohort, Metric},
};

/// Nodes behind each median.
const SAMPLE: usize = 101;

/// One case, on one stack and GPU model.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Subject<'a> {
    pub simulated: bool,
    pub stack: &'a str,
    pub model: &'a str,
    pub case: &'a CaseName,
}

/// A case on the same nodes, just before and just after they took a version.
#[derive(Debug, Default, PartialEq)]
pub struct Comparison {
    /// None for a case that is measured as a throughput.
    pub seconds: Option<[f64; 2]>,
    /// As fractions: 0.07 is 7% more.
    pub time_change: Option<f64>,
    pub memory_change: Option<f64>,
}

fn subject<'a>(simulated: bool, cohort: &'a Cohort, case: &'a CaseName) -> Subject<'a> {
    Subject { simulated, stack: &cohort.stack, model: &cohort.model, case }
}

impl Analysis {
    /// The seconds that cases take now, under each version of `component` that is in service.
    pub fn current_times(&self, component: &str) -> Vec<(&str, Subject<'_>, f64)> {
        let stays = self.fleet.serving().flat_map(Member::stays);
        let versioned =
            stays.filter_map(|stay| Some((stay.epoch().versions.get(component)?, stay)));
        let mut times = Vec::new();
        let key = |&(version, stay): &(_, crate::history::Stay<'_>)| {
            (version, stay.node.is_simulated, stay.unit.cohort.clone())
        };
        for ((version, simulated, _), stays) in group_by(versioned, key) {
            let mut cases: BTreeMap<_, Vec<_>> = BTreeMap::new();
            for (_, stay) in stays.iter().step_by(stays.len().div_ceil(SAMPLE)) {
                for (column, case) in stay
                    .unit
                    .columns
                    .iter()
                    .zip(&stay.epoch().cut.cases)
                    .filter(|it| !it.0.is_throughput)
                {
                    if let Some((name, level)) = column.check.case().zip(case.time.latest()) {
                        cases
                            .entry(subject(simulated, &stay.unit.cohort, name))
                            .or_default()
                            .push(level.value);
                    }
                }
            }
            times.extend(cases.into_iter().filter_map(|(subject, logs)| {
                Some((version, subject, f64::from(median(logs)?).exp()))
            }));
        }
        times
    }

    /// What became of each case on the nodes that took this version.
    pub fn times_across(&self, component: &str, to: &str) -> Vec<(Subject<'_>, Comparison)> {
        let mut comparisons: BTreeMap<_, Comparison> = BTreeMap::new();
        for rollout in
            self.evidence().filter(|it| *it.target.component == component && it.target.number == to)
        {
            for bound in rollout
                .models
                .values()
                .flat_map(|model| &model.bounds)
                .filter(|it| it.raw_change.is_some())
            {
                let comparison = comparisons
                    .entry(subject(rollout.is_simulated, &bound.cohort, &bound.case))
                    .or_default();
                let change = bound.raw_change.map(|log| f64::from(log).exp_m1());
                match bound.metric {
                    Metric::Time => {
                        (comparison.time_change, comparison.seconds) =
                            (change, bound.seconds.map(|it| it.map(|log| f64::from(log).exp())))
                    }
                    Metric::Memory => comparison.memory_change = change,
                }
            }
        }
        comparisons.into_iter().collect()
    }
}
