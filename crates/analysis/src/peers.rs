//! GPUs and nodes beside their peers, for operators. Unlike a finding, this needs no significance.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use gpuvitals_model::{
    CaseName,
    case::Pace,
    finding::model_matches,
    history::{Outlier, OutlierQuery},
};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use crate::{
    Analysis, NodeSummary,
    history::{Member, Stay, group_by},
    stats::percent,
};

/// Nodes behind each median.
const SAMPLE: usize = 101;

type Summaries<'a> = &'a (dyn Fn(&str) -> Option<Arc<NodeSummary>> + Sync);
/// Each case, and the logarithm of what it usually costs a GPU.
type Usual = FxHashMap<CaseName, f32>;

impl Analysis {
    /// Up to `size` nodes for each stack and GPU model that one of these has, which may be among them.
    pub fn sample_of_peers(&self, nodes: &[String], size: usize) -> BTreeSet<String> {
        let asked = nodes.iter().filter_map(|node| self.fleet.member(node));
        let kinds = asked
            .flat_map(|it| it.node.units.iter().map(|unit| (it.node.is_simulated, &unit.cohort)));
        let sample = |(is_simulated, cohort)| {
            let is_alike = |it: &&Member| {
                it.node.is_simulated == is_simulated
                    && it.node.units.iter().any(|unit| &unit.cohort == cohort)
            };
            let alike = Vec::from_iter(self.fleet.members.iter().filter(is_alike));
            let step = alike.len().div_ceil(size).max(1);
            alike.into_iter().step_by(step).map(|it| it.node.name.to_string())
        };
        BTreeSet::from_iter(kinds).into_iter().flat_map(sample).collect()
    }

    /// Worst first, without their places. A GPU that has no peer is left out.
    pub fn outliers(&self, query: &OutlierQuery, summary: Summaries<'_>) -> Vec<Outlier> {
        let members = Vec::from_iter(self.fleet.members.iter().filter(|it| it.node.is_listed()));
        let is_asked = |stay: &Stay<'_>| {
            query.gpu_model.as_ref().is_none_or(|it| model_matches(&stay.unit.cohort.model, it))
        };
        let stays = members.iter().flat_map(|member| member.stays()).filter(is_asked);
        let kind = |it: &Stay<'_>| (it.node.is_simulated, it.unit.cohort.clone());
        let kinds = group_by(stays, kind).into_iter();
        let usual = BTreeMap::from_iter(
            kinds.map(|(kind, stays)| (kind, usual_costs(&stays, query, summary))),
        );
        let of_node = |member: &&Member| {
            let stays = member.stays().filter_map(|stay| Some((stay, usual.get(&kind(&stay))?)));
            summary(&member.node.name).map_or_else(Vec::new, |summary| lags(stays, &summary))
        };
        let mut all: Vec<_> = members.par_iter().flat_map_iter(of_node).collect();
        all.sort_by(|a, b| b.slower_pct.total_cmp(&a.slower_pct));
        all
    }
}

fn usual_costs(stays: &[Stay<'_>], query: &OutlierQuery, summary: Summaries<'_>) -> Usual {
    let mut costs = FxHashMap::<_, Vec<f32>>::default();
    for stay in stays.iter().step_by(stays.len().div_ceil(SAMPLE)) {
        let Some(summary) = summary(&stay.node.name) else { continue };
        for (case, gpus) in summary.gpu_costs(&stay.unit.cohort) {
            costs.entry(case.clone()).or_default().extend(gpus.map(|(_, cost)| cost));
        }
    }
    // Hosts differ where their GPUs do not, and a job's time is a sum of other cases.
    let is_asked = |case: &CaseName| match &query.case {
        Some(asked) => case == asked,
        None => case.pace() == Pace::Gpu && case.job().is_none(),
    };
    let compared = costs.into_iter().filter(|(case, costs)| costs.len() > 1 && is_asked(case));
    // Of two GPUs, the faster is the usual one.
    let lower_median = |mut costs: Vec<f32>| {
        let at = (costs.len() - 1) / 2;
        *costs.select_nth_unstable_by(at, f32::total_cmp).1
    };
    compared.map(|(case, costs)| (case, lower_median(costs))).collect()
}

/// Of one node's GPUs, over all its stacks.
fn lags<'a>(
    stays: impl Iterator<Item = (Stay<'a>, &'a Usual)>,
    summary: &NodeSummary,
) -> Vec<Outlier> {
    let mut gpus = BTreeMap::new();
    for (stay, usual) in stays {
        for (case, costs) in summary.gpu_costs(&stay.unit.cohort) {
            let Some(usual) = usual.get(case) else { continue };
            for (uuid, cost) in costs {
                let lag = cost - usual;
                let (_, sum, cases, worst) =
                    gpus.entry(uuid).or_insert((stay, 0.0, 0, (lag, case)));
                (*sum, *cases) = (*sum + lag, *cases + 1);
                if lag > worst.0 {
                    *worst = (lag, case);
                }
            }
        }
    }
    let outliers =
        gpus.into_iter().map(|(uuid, (stay, sum, cases, (worst, worst_case)))| Outlier {
            node: stay.node.name.to_string(),
            gpu: uuid.into(),
            index: None,
            pci_address: None,
            gpu_model: stay.unit.cohort.model.to_string(),
            slower_pct: percent(sum / cases as f32),
            cases,
            worst_case: worst_case.clone(),
            worst_pct: percent(worst),
            simulated: stay.node.is_simulated,
        });
    outliers.collect()
}
