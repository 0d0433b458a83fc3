//! All that follows from the fleet's history at one time.

use std::{
    cmp::Reverse,
    sync::{Arc, OnceLock},
};

use gpuvitals_model::{
    finding::{Advisory, Filter, Finding},
    rollout::{Gate, GateQuery, Rollout},
    version_matches,
};

use crate::{
    NodeSummary, Rerun,
    clock::Tick,
    gate::{self, Population},
    report::Report,
    reruns,
    rollout::{Evidence, Judgement},
    roster::Fleet,
    version::Version,
};

/// What depends on the number of rollouts is worked out only when it is asked for.
#[derive(Debug)]
pub struct Analysis {
    pub(crate) now: Tick,
    report: Report,
    advisories: Vec<Advisory>,
    judgements: Vec<Arc<Judgement>>,
    pub(crate) fleet: Fleet,
    /// Every one that the fleet has run.
    pub(crate) versions: Vec<Version>,
    population: OnceLock<Population>,
    rollouts: OnceLock<Vec<Rollout>>,
}

impl Analysis {
    pub(crate) fn new(
        now: Tick,
        report: Report,
        advisories: Vec<Advisory>,
        judgements: Vec<Arc<Judgement>>,
        fleet: Fleet,
        versions: Vec<Version>,
    ) -> Self {
        let (population, rollouts) = Default::default();
        Self { now, report, advisories, judgements, fleet, versions, population, rollouts }
    }

    pub(crate) fn evidence(&self) -> impl Iterator<Item = &Evidence> {
        self.judgements.iter().filter_map(|judgement| judgement.evidence.as_ref())
    }

    /// The nodes in service.
    pub(crate) fn population(&self) -> &Population {
        self.population.get_or_init(|| Population::of(self.fleet.serving()))
    }

    /// With their evidence, the most pressing first.
    pub fn findings(&self) -> &[Finding] {
        &self.report.findings
    }

    /// The findings that `filter` admits, without their evidence.
    pub fn list(&self, filter: &Filter) -> Vec<Finding> {
        let admitted = self.findings().iter().filter(|finding| filter.admits(finding));
        admitted.map(|finding| Finding { evidence: None, ..finding.clone() }).collect()
    }

    /// The finding that has this id, or has grown or narrowed from the one that had it.
    pub fn finding(&self, id: &str) -> Option<&Finding> {
        Some(&self.findings()[self.report.place_of(id)?])
    }

    /// A finding's evidence has two medians for each node. This puts the runs around the change in
    /// their place, where the node's summary still has them.
    pub fn with_readings(
        &self,
        finding: &Finding,
        summary: impl Fn(&str) -> Option<Arc<NodeSummary>>,
    ) -> Finding {
        let mut finding = finding.clone();
        let nodes = finding.evidence.iter_mut().flat_map(|evidence| &mut evidence.nodes);
        for (node, row) in
            nodes.zip(self.report.rows(&finding.id)).filter(|(node, _)| node.change_pct.is_some())
        {
            if let Some(readings) = summary(&node.node).and_then(|summary| row.readings(&summary)) {
                node.readings = readings;
            }
        }
        finding
    }

    /// The newest first.
    pub fn rollouts(&self) -> &[Rollout] {
        self.rollouts.get_or_init(|| {
            let nodes =
                Population::of(self.fleet.members.iter().filter(|it| it.node.is_in_fleet()));
            let mut all =
                Vec::from_iter(self.evidence().filter_map(|it| gate::rollout(self, it, &nodes)));
            all.sort_by_key(|rollout| Reverse(rollout.started));
            all
        })
    }

    pub fn advisories(&self) -> &[Advisory] {
        &self.advisories
    }

    pub fn reruns(&self) -> Vec<Rerun> {
        reruns::wanted(self)
    }

    pub fn gate(&self, query: &GateQuery) -> Gate {
        let is_asked = |number: &str| version_matches(number, &query.version);
        let mut gate = gate::answer(self, query, is_asked);
        gate::add_versions_seen(self, &mut gate, is_asked);
        gate
    }

    /// The nodes to list, in order of name: not those that are retired, long gone, or short-lived and gone.
    pub fn nodes(&self) -> impl Iterator<Item = &str> {
        let nodes = self.fleet.members.iter().map(|member| &member.node);
        nodes.filter(|node| node.is_listed()).map(|node| &*node.profile.name)
    }
}
