//! Findings that blame no upgrade, and yet are mostly on the upgraded nodes. A rollout's own tests
//! follow a node only until its next change, so harm that comes later shows here.

use std::collections::BTreeSet;

use gpuvitals_model::{
    finding::{Cause, Finding, Kind},
    rollout::GateQuery,
    text::{count, few},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::is_about;
use crate::{
    Analysis,
    clock::{Tick, WEEK, tick},
    history::group_by,
    rollout::Evidence,
    stats::fisher,
};

/// Trouble that begins longer after a node's upgrade is not held against it.
const LONGEST_DELAY: Tick = 2 * WEEK;
const NAMED: usize = 5;

/// The chance, by Fisher's test, that withholds "go". Wrong results are too rare and too costly to
/// wait for as many.
fn doubt(kind: Kind) -> Option<f64> {
    match kind {
        Kind::WrongResult => Some(0.1),
        Kind::Failure | Kind::Slower | Kind::MoreMemory => Some(0.01),
        Kind::Silent | Kind::Xid | Kind::NumericsChanged => None,
    }
}

pub(super) fn concentrated(
    analysis: &Analysis,
    rollout: &Evidence,
    query: &GateQuery,
) -> Vec<String> {
    let began = |finding: &Finding| finding.since.map_or(0, tick);
    let open = analysis.findings().iter().filter(|it| {
        matches!(it.cause, Cause::Gpu | Cause::Node | Cause::Unknown)
            && it.needs_attention()
            && began(it) >= rollout.started
            && it.gpu_models.iter().any(|model| is_about(query, model))
    });
    let weigh = |(kind, findings): (Kind, Vec<&Finding>)| {
        let doubt = doubt(kind)?;
        let models = FxHashSet::from_iter(findings.iter().flat_map(|it| &it.gpu_models));
        let by_node =
            findings.iter().flat_map(|&it| it.nodes.iter().map(move |node| (&**node, it)));
        let by_node = Some(FxHashMap::from_iter(by_node)).filter(|nodes| nodes.len() >= 2)?;
        let (mut harmed, mut upgraded, mut others) = (Vec::new(), 0, (0, 0));
        for member in analysis.fleet.serving() {
            let units =
                || member.stays().map(|it| it.unit).filter(|it| models.contains(&*it.cohort.model));
            let finding = by_node.get(&*member.node.name).copied();
            match units().filter_map(|unit| unit.took(&rollout.target)).min() {
                // Drained nodes are the first to be upgraded.
                Some(took) if finding.is_some_and(|it| began(it) < took) => {}
                Some(took) => {
                    upgraded += 1;
                    harmed.extend(
                        finding.filter(|it| began(it) - took <= LONGEST_DELAY).map(|it| &it.id),
                    );
                }
                None if units()
                    .any(|unit| rollout.from.iter().any(|it| unit.latest().versions.holds(it))) =>
                {
                    others = (others.0 + usize::from(finding.is_some()), others.1 + 1);
                }
                None => {}
            }
        }
        (harmed.len() >= 2 && fisher((harmed.len(), upgraded), others) <= doubt).then(|| {
            let ids = BTreeSet::from_iter(&harmed);
            format!(
                "Since taking {}, {} of {} have had {kind} findings, against {} of {} without it: {}. Repair or roll back these nodes, or acknowledge the findings.",
                rollout.target,
                harmed.len(),
                count(upgraded, "node"),
                others.0,
                others.1,
                few(&Vec::from_iter(ids), NAMED),
            )
        })
    };
    group_by(open, |finding| finding.kind).into_iter().filter_map(weigh).collect()
}
