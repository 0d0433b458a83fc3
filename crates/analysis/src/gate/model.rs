//! What vouches for a version on one GPU model, or else what is missing.

use gpuvitals_model::{
    CaseName, component,
    finding::{Cause, Finding, Kind},
    rollout::GateQuery,
    text::{count, few},
};

use crate::{
    Analysis,
    clock::tick,
    reruns,
    rollout::{Bound, Doubt, Evidence, ModelEvidence, RUNS_A_NODE},
    stats::percent,
    summary::Metric,
    version::Version,
};

/// Cases and nodes are named up to this many.
const NAMED: usize = 3;

pub(super) struct ModelCheck<'a> {
    pub analysis: &'a Analysis,
    pub query: &'a GateQuery,
    pub rollout: &'a Evidence,
    /// Empty if the model is not known.
    pub name: &'a str,
    pub model: &'a ModelEvidence,
    /// The model's nodes that have the version or could take it.
    pub nodes: usize,
}

impl ModelCheck<'_> {
    /// What vouches for it, or else all that is missing.
    pub(super) fn vouch(&self) -> Result<String, Vec<String>> {
        let (version, tolerance) = (&self.rollout.target, self.query.tolerance_pct);
        let needed = self.nodes.max(self.model.nodes).min(self.query.min_nodes as usize).max(1);
        let mut missing = Vec::from_iter(
            self.model.doubts.iter().filter(|it| !self.is_excused(it)).map(describe),
        );
        missing.dedup();
        if missing.len() > NAMED {
            let more = missing.drain(NAMED..).count();
            missing.push(format!("{more} more in doubt."));
        }
        if self.model.nodes > 0 && self.exercises(version) == Some(false) {
            missing.push(format!(
                "no case that runs {0} has passed on it. Use a suite that has one, or a site test named {0}.", version.component
            ));
        }
        let is_open = |case: &&CaseName| {
            case.exercises(&version.component) == Some(true)
                && self.acknowledged(Kind::Failure, Some(case)).next().is_none()
        };
        let failing = Vec::from_iter(self.model.failing.iter().filter(is_open));
        if !failing.is_empty() {
            let cases = few(&failing, NAMED);
            missing.push(format!("what fails on {version} has not been tried without it: {cases}. Run that on a node with the older version."));
        }
        let bounds =
            Vec::from_iter(self.model.bounds.iter().filter(|bound| !self.is_accepted(bound)));
        let times = || {
            self.model.bounds.iter().filter(|it| it.metric == Metric::Time && it.nodes >= needed)
        };
        if self.model.runs < RUNS_A_NODE * needed {
            let (nodes, runs) = (count(needed, "node"), count(self.model.runs, "run"));
            missing.push(format!("it takes {nodes} with {RUNS_A_NODE} measured runs of {version}, and there are {runs} on {}.", count(self.model.nodes, "node")));
        } else if times().next().is_none() {
            let nodes = count(needed, "node");
            missing.push(format!("fewer than {nodes} have times to compare with: that takes runs before the change or peers on the older version, on the same self-tests."));
        } else if missing.is_empty() {
            let unsettled = bounds.iter().filter_map(|bound| {
                Some((bound.now.plus(2.0) - self.limit(bound), self.unsettled(bound)?))
            });
            missing
                .extend(unsettled.max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, sentence)| sentence));
        }
        let proven =
            times().filter(|bound| !self.is_accepted(bound) && self.is_within_limit(bound));
        let proven = std::collections::BTreeSet::from_iter(proven.map(|bound| &bound.case)).len();
        if missing.is_empty() && proven == 0 && !times().any(|bound| self.is_accepted(bound)) {
            missing.push(format!("no case is quiet enough to rule out a slowdown of {tolerance}%. Try more runs, or a higher --tolerance."));
        }
        let nodes = count(self.model.nodes, "node");
        match missing.is_empty() {
            true => Ok(format!(
                "{nodes} tried {version}, and slowdowns above {tolerance}% are ruled out on {}.",
                count(proven, "case")
            )),
            false => Err(missing),
        }
    }

    pub(super) fn not_covered(&self) -> Vec<String> {
        let (accepted, others): (Vec<_>, Vec<_>) =
            self.model.bounds.iter().partition(|bound| self.is_accepted(bound));
        let noisy = others
            .into_iter()
            .filter(|bound| !self.is_within_limit(bound) && 2.0 * bound.noise > self.limit(bound));
        let noisy = noisy.map(|it| {
            format!(
                "{}, too noisy to rule out more than this: {:.0}% {}",
                it.case,
                percent(it.now.plus(2.0)).ceil(),
                worse(it)
            )
        });
        let list = |what, cases: Vec<&CaseName>| {
            let cases = Vec::from_iter(std::collections::BTreeSet::from_iter(cases));
            (!cases.is_empty()).then(|| format!("{what}: {}", few(&cases, NAMED)))
        };
        let accepted =
            list("in an acknowledged finding", accepted.iter().map(|bound| &bound.case).collect());
        let versions = self.rollout.companions.iter().chain([&self.rollout.target]);
        let unrun = versions.filter_map(|version| match self.exercises(version) {
            Some(true) => (!self.is_timed(version)).then(|| format!("the speed of {version}")),
            Some(false) => Some(format!("{version}, which no case has run")),
            None => Some(format!("{version}, unless your imported cases run it")),
        });
        unrun
            .chain(noisy)
            .chain(accepted)
            .chain(list("never passed on it", self.model.unproven.iter().collect()))
            .chain(list("not timed before the change", self.model.new_cases.iter().collect()))
            .collect()
    }

    /// Whether a case that runs it has passed. None if only imported cases can have, and none that
    /// is known to run it was tried.
    fn exercises(&self, version: &Version) -> Option<bool> {
        let component = version.component.as_str();
        let any =
            |cases: &[CaseName], answer| cases.iter().any(|it| it.exercises(component) == answer);
        let ModelEvidence { proven, unproven, .. } = self.model;
        match () {
            () if !component::needs_its_own_cases(component) || any(proven, Some(true)) => {
                Some(true)
            }
            () if any(unproven, Some(true)) || !any(proven, None) => Some(false),
            () => None,
        }
    }

    fn is_timed(&self, version: &Version) -> bool {
        let runs_it = |it: &Bound| {
            it.metric == Metric::Time && it.case.exercises(&version.component) != Some(false)
        };
        !component::needs_its_own_cases(&version.component) || self.model.bounds.iter().any(runs_it)
    }

    fn limit(&self, bound: &Bound) -> f32 {
        let tolerance = (self.query.tolerance_pct / 100.0).ln_1p() as f32;
        if bound.metric == Metric::Time { tolerance } else { tolerance.max(bound.metric.limit()) }
    }

    fn is_within_limit(&self, bound: &Bound) -> bool {
        bound.now.plus(2.0) < self.limit(bound)
    }

    /// A noisy case is held only to what its noise allows, but it must not look worse.
    fn unsettled(&self, bound: &Bound) -> Option<String> {
        let (limit, case, worse) = (self.limit(bound), &bound.case, worse(bound));
        let loose = limit.max(2.0 * bound.noise);
        let at_most = percent(bound.now.plus(2.0));
        let is_explained = || self.acknowledged(bound.metric.kind(), Some(case)).next().is_some();
        let can_run_more =
            || !reruns::for_more_evidence(self.analysis, self.rollout, &bound.cohort).is_empty();
        if bound.now.plus(2.0) >= loose || bound.now.plus(-2.5) > limit {
            Some(format!(
                "{case} could still be {at_most:.1}% {worse}. More nodes or runs will settle it."
            ))
        } else if bound.latest.plus(-2.5) > limit {
            Some(format!(
                "{case} was {:.1}% {worse} in the latest runs.",
                percent(bound.latest.median)
            ))
        } else if let Some(first) =
            bound.since_first.filter(|it| it.plus(-2.0) > loose && !is_explained())
        {
            let by = percent(first.median);
            Some(format!(
                "{case} is {by:.1}% {worse} than when these nodes first ran the old version. Try it on nodes that have not slowed."
            ))
        } else {
            (!self.is_within_limit(bound) && bound.now.median > limit / 2.0 && can_run_more())
                .then(|| format!("{case} is noisy and could be {at_most:.1}% {worse}. More runs are being made."))
        }
    }

    /// What was accepted on other GPU models excuses nothing on this one.
    fn acknowledged<'f>(
        &'f self,
        kind: Kind,
        case: Option<&'f CaseName>,
    ) -> impl Iterator<Item = &'f Finding> {
        let is_failure = |kind| matches!(kind, Kind::WrongResult | Kind::Failure);
        self.analysis.findings().iter().filter(move |finding| {
            finding.acknowledged.is_some()
                && (self.name.is_empty() || finding.gpu_models.iter().any(|it| it == self.name))
                && (finding.kind == kind || (kind == Kind::Failure && is_failure(finding.kind)))
                && case.is_none_or(|case| finding.cases.contains(case))
        })
    }

    /// Whether it names this version or one that came with it.
    fn names_it(&self, finding: &Finding) -> bool {
        let versions = || self.rollout.companions.iter().chain([&self.rollout.target]);
        finding.changes.iter().any(|change| {
            versions().any(|it| *it.component == change.component && it.number == change.to)
        })
    }

    /// A finding with another cause counts only if it was accepted with this rollout in view.
    fn was_accepted_since(&self, finding: &Finding) -> bool {
        finding.cause != Cause::Upgrade
            && finding.acknowledged.as_ref().is_some_and(|it| tick(it.time) >= self.rollout.started)
    }

    fn is_accepted(&self, bound: &Bound) -> bool {
        let mut findings = self.acknowledged(bound.metric.kind(), Some(&bound.case));
        findings.any(|it| {
            self.names_it(it) || (it.cause == Cause::Unknown && self.was_accepted_since(it))
        })
    }

    fn is_excused(&self, doubt: &Doubt) -> bool {
        let event = doubt.event.map(|(kind, code)| format!("{} {code}", kind.title()));
        let findings = self.acknowledged(doubt.kind, doubt.case.as_ref());
        let findings = Vec::from_iter(
            findings.filter(|it| event.as_ref().is_none_or(|event| it.events.contains(event))),
        );
        let is_excused = |node: &str| {
            self.analysis.fleet.retired.contains(node)
                || findings.iter().any(|it| {
                    self.was_accepted_since(it)
                        && (it.cause == Cause::Unknown || it.nodes.iter().any(|it| it == node))
                })
        };
        findings.iter().any(|finding| self.names_it(finding))
            || doubt.nodes.iter().all(|node| is_excused(node))
    }
}

fn worse(bound: &Bound) -> &'static str {
    ["slower", "larger in memory"][bound.metric as usize]
}

fn describe(doubt: &Doubt) -> String {
    let case = doubt.case.as_ref().map(|case| format!(" in {case}")).unwrap_or_default();
    format!("there is doubt about {}{case}. {}", few(&doubt.nodes, NAMED), doubt.note)
}
