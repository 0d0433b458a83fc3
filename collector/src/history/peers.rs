//! What a case has cost other nodes over time, from the records of a few of them.

use std::collections::BTreeMap;

use gpuvitals_model::{Body, CaseName, Run};
use jiff::{SignedDuration, Timestamp};
use rayon::prelude::*;

use crate::{Fleet, FleetError, Snapshot};

/// Of each stack and GPU model.
const SAMPLE: usize = 10;
/// A peer's run that is further off says nothing of that time.
const NEAR: SignedDuration = SignedDuration::from_hours(48);

/// A node's runs in order, each with its mean cost over the GPUs.
type Costs = Vec<(Timestamp, f64)>;

/// By stack and GPU model, and then by node.
#[derive(Debug, Default)]
pub(crate) struct Peers(BTreeMap<(String, String), BTreeMap<String, Costs>>);

impl Fleet {
    pub(crate) fn peers_of(
        &self,
        snapshot: &Snapshot,
        nodes: &[String],
        case: Option<&CaseName>,
    ) -> Result<Peers, FleetError> {
        let mut peers = Peers::default();
        let Some(case) = case else { return Ok(peers) };
        let read = |node: String| {
            let mut costs = Vec::new();
            self.each_record(&node, Default::default(), |record| {
                if let Body::Run(run) = &record.body {
                    costs.extend(cost(run, case).map(|(kind, cost)| (kind, (record.time, cost))));
                }
            })?;
            Ok((node, costs))
        };
        let sample = snapshot.analysis.sample_of_peers(nodes, SAMPLE).into_par_iter();
        for (node, costs) in sample.map(read).collect::<Result<Vec<_>, FleetError>>()? {
            for (kind, cost) in costs {
                peers.0.entry(kind).or_default().entry(node.clone()).or_default().push(cost);
            }
        }
        Ok(peers)
    }
}

fn cost(run: &Run, case: &CaseName) -> Option<((String, String), f64)> {
    let results = run.results.iter().filter(|it| it.case == *case);
    let results = results.filter(|it| run.gpu_of(it).is_none_or(|gpu| !gpu.shared));
    let costs = Vec::from_iter(results.filter_map(|it| it.cost()));
    let model = run.gpus.first().map(|gpu| gpu.model.clone()).unwrap_or_default();
    let mean = costs.iter().sum::<f64>() / costs.len() as f64;
    (!costs.is_empty()).then(|| ((run.stack.clone(), model), mean))
}

impl Peers {
    /// The median of the others' nearest runs, in seconds or as the inverse of a throughput.
    pub(super) fn cost_at(
        &self,
        node: &str,
        stack: &str,
        model: &str,
        time: Timestamp,
    ) -> Option<f64> {
        let nearest = |costs: &Costs| {
            let next = costs.partition_point(|(at, _)| *at < time);
            let near = costs[next.saturating_sub(1)..].iter().take(2);
            let near = near.map(|&(at, cost)| (at.duration_since(time).abs(), cost));
            near.min_by_key(|(gap, _)| *gap).filter(|(gap, _)| *gap <= NEAR).map(|(_, cost)| cost)
        };
        let others =
            self.0.get(&(stack.into(), model.into()))?.iter().filter(|(it, _)| *it != node);
        let mut costs = Vec::from_iter(others.filter_map(|(_, costs)| nearest(costs)));
        costs.sort_by(f64::total_cmp);
        Some(costs.get(costs.len() / 2)?.midpoint(costs[(costs.len() - 1) / 2]))
    }
}
