//! GPUs and nodes that are far slower than their peers on the same versions, whatever their past.

use std::collections::BTreeMap;

use gpuvitals_model::{
    case::Pace,
    finding::{Kind, Standing},
    text::count,
};

use super::{Cohorts, Explained, Present, Site, Symptom, some};
use crate::{
    history::group_by,
    report::Move,
    signal::Probe,
    stats::{centre_and_spread, median, most},
    summary::{EARLY_RUNS, Metric},
};

/// It must be this much slower, and this many robust deviations.
const FAR: f32 = 0.1;
const DEVIATIONS: f32 = 6.0;
/// For a GPU whose only peers are its siblings.
const FAR_WITHOUT_PEERS: f32 = 0.2;
const LEAST_NODES: usize = 3;

/// A symptom, with the number of runs that show it.
type Candidate<'a> = (Symptom<'a>, usize);

pub(super) fn symptoms<'a>(cohorts: &Cohorts<'a>, explained: &Explained<'a>) -> Vec<Symptom<'a>> {
    let mut candidates = Vec::new();
    for alike in cohorts.values().flat_map(BTreeMap::values) {
        let mut probes = BTreeMap::new();
        for unit in group_by(some(alike), |it| it.stay.unit.columns.len())
            .into_values()
            .map(|it| it[0].stay.unit)
        {
            probes.extend(
                unit.columns.iter().enumerate().map(|(at, it)| (&it.check, Probe::of(unit, at))),
            );
        }
        probes.values().for_each(|probe| candidates.extend(of_case(alike, probe)));
    }
    candidates.retain(|(it, _)| {
        let blamed = explained
            .epoch(it.unit.stay, (Kind::Slower, it.column.and_then(|at| it.unit.case(at)), None));
        blamed.is_none()
    });

    // Before its third run, most of its cases must agree.
    let key = |(it, _): &Candidate<'a>| {
        (it.unit.stay.order(), if let Site::Gpu(slot) = it.site { Some(slot) } else { None })
    };
    let mut symptoms = Vec::new();
    for own in group_by(candidates, key).into_values() {
        let timed = own[0].0.unit.stay.cut.cases.iter().filter(|case| case.time.runs > 0).count();
        let cases_agree = most(own.len(), timed) && own.len() >= EARLY_RUNS;
        symptoms.extend(own.into_iter().filter_map(|(symptom, runs)| match runs {
            EARLY_RUNS.. => Some(symptom),
            _ => cases_agree.then_some(Symptom { standing: Standing::Suspected, ..symptom }),
        }));
    }
    symptoms
}

fn of_case<'a>(alike: &[Present<'a>], probe: &Probe) -> Vec<Candidate<'a>> {
    let timed = |unit: &Present<'a>| {
        let column = unit.stay.unit.column(&probe.check, probe.hint)?;
        let windows = &unit.stay.epoch().cut.cases.get(column)?.time;
        Some((*unit, column, windows, windows.latest()?))
    };
    let peers = Vec::from_iter(some(alike).filter_map(timed));
    let noise = median(peers.iter().map(|it| it.2.noise.get())).unwrap_or(0.0);
    let bar = |values: Vec<f32>| {
        let (centre, spread) = centre_and_spread(values).filter(|_| peers.len() >= LEAST_NODES)?;
        Some((centre, FAR.max(DEVIATIONS * spread.max(noise))))
    };
    let of_nodes = bar(peers.iter().map(|it| it.3.value).collect());
    let of_gpus = bar(peers.iter().map(|it| it.0.current.cases[it.1].slowest.distance).collect());
    let (usual, apart) = of_gpus.unwrap_or((0.0, FAR_WITHOUT_PEERS.max(DEVIATIONS * noise)));

    let (mut found, mut all) = (Vec::new(), 0);
    for (unit, column, _, now) in alike.iter().filter_map(timed) {
        let latest = &unit.current.cases[column];
        let symptom = |site, before: f32, after: f32, note| Symptom {
            column: Some(column),
            shift: Some((Move::new(unit.stay, column, Metric::Time, before, after), noise)),
            // A GPU that has slowed is a straggler, so this one has always been behind.
            opened: if site == Site::Node {
                unit.slow_since(column, (before + after) / 2.0)
            } else {
                0
            },
            peers: peers.len() - 1,
            note: Some(note),
            ..Symptom::new(unit, site, Kind::Slower, Standing::Confirmed, unit.stay.start)
        };
        if let Some((centre, _)) = of_nodes.filter(|(centre, apart)| latest.least - centre > *apart)
        {
            let note = format!(
                "It is far slower than {} with the same GPUs and versions.",
                count(peers.len() - 1, "node")
            );
            found.push((symptom(Site::Node, centre, now.value, note), now.runs));
        }
        let gpu = latest.slowest;
        // One that has slowed is reported as that.
        let has_slowed = || {
            unit.current
                .stragglers
                .iter()
                .any(|(at, it)| (*at, it.slot) == (column, gpu.slot.into()))
        };
        if gpu.distance > (usual + apart).min(apart.max(2.0 * usual)) && !has_slowed() {
            let note = "It is far slower than its siblings.".into();
            found.push((
                symptom(Site::Gpu(gpu.slot.into()), now.value, now.value + gpu.distance, note),
                gpu.runs.into(),
            ));
        }
        all += 1;
    }
    // Many that are slower are another kind of machine. And hosts differ where their GPUs do not.
    let is_host_paced = || probe.check.case().is_some_and(|case| case.pace() != Pace::Gpu);
    if found.is_empty() || found.len() > (all / 4).max(1) || is_host_paced() {
        Vec::new()
    } else {
        found
    }
}
