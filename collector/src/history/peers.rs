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
                    costs.extend(
                        by_model(run, case).map(|(kind, cost)| (kind, (record.time, cost))),
                    );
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

/// Each with its stack and GPU model.
fn by_model<'a>(
    run: &'a Run,
    case: &CaseName,
) -> impl Iterator<Item = ((String, String), f64)> + use<'a> {
    let results = run.results.iter().filter(|it| it.case == *case);
    let results = results.filter(|it| run.gpu_of(it).is_none_or(|gpu| !gpu.shared));
    let mut models = BTreeMap::<&str, Vec<f64>>::new();
    for (result, cost) in results.filter_map(|it| Some((it, it.cost()?))) {
        let model = run.gpu_of(result).or(run.gpus.first()).map_or("", |gpu| &gpu.model);
        models.entry(model).or_default().push(cost);
    }
    models.into_iter().map(|(model, costs)| {
        ((run.stack.clone(), model.into()), costs.iter().sum::<f64>() / costs.len() as f64)
    })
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

#[cfg(test)]
mod tests {
    use gpuvitals_model::Measure;

    use super::*;

    #[test]
    fn a_node_s_gpu_models_are_kept_apart() {
        let record = crate::fixtures::run("a", 0, |run| {
            for (at, (model, seconds)) in [("A100", 2.0), ("H100", 1.0)].into_iter().enumerate() {
                run.gpus[at].model = model.into();
                run.results[at].measure = Some(Measure::Seconds(seconds));
            }
        });
        let Body::Run(run) = &record.body else { unreachable!() };
        let costs = by_model(run, &run.results[0].case).map(|((_, model), cost)| (model, cost));
        assert_eq!(Vec::from_iter(costs), [("A100".into(), 2.0), ("H100".into(), 1.0)]);
    }
}
