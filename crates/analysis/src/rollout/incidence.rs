//! The incidence test: are more upgraded nodes harmed than chance explains? It finds harm to a
//! minority, which no median shows, and is the only test of events.

use gpuvitals_model::{finding::Role, text::count};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{
    harm::{Affected, Harm, Strength},
    trial::Trial,
    wave::LEAST_CONTROLS,
};
use crate::{
    clock::{DAY, HOUR, Tick, days},
    history::{Stay, count_nodes},
    report::Seen,
    stats::{binomial_tail, fisher, median, most, mostly},
    version::Name,
};

/// How often a node faults on its own, in a day.
pub(crate) const FAULTS_A_DAY: f64 = 0.004;

/// One stay, upgraded or a control.
#[derive(Clone)]
pub(super) struct Subject<'r, 'a> {
    pub stay: Stay<'a>,
    /// None for a control.
    pub trial: Option<&'r Trial<'a>>,
    pub harm: Option<Onset>,
    /// Of being harmed, going by how often the event came before the change.
    pub chance: f64,
    /// It was seen without the harm before the change.
    pub has_past: bool,
    /// Its wave has controls for the same hours.
    pub is_controlled: bool,
    pub recovers_below: f32,
}

#[derive(Clone, Copy)]
pub(super) struct Onset {
    pub at: Tick,
    /// It began within the early runs.
    pub is_early: bool,
    /// It was there from the first run, on most of the node's GPUs.
    pub is_outright: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Test {
    /// The chances at which there is doubt, and an upgrade is suspected.
    doubt: f64,
    suspect: f64,
    /// Lasting failures need no controls to be confirmed.
    is_grave: bool,
    /// The share of the harmed that must be early, when there are no controls.
    early_share: f64,
    /// The number of signals and models in the rollout.
    hypotheses: usize,
    /// The controls ran at another time.
    has_departed_controls: bool,
}

impl Test {
    /// For harm that stays.
    pub(super) fn lasting(is_grave: bool, hypotheses: usize) -> Self {
        Self {
            doubt: 0.03,
            suspect: 0.001,
            is_grave,
            early_share: 0.75,
            hypotheses,
            has_departed_controls: false,
        }
    }

    /// For harm that comes and goes. It was picked from so many `tries`.
    pub(super) fn intermittent(tries: usize, early_share: f64, hypotheses: usize) -> Self {
        let tries = tries.max(1) as f64;
        Self {
            doubt: 0.01 / tries,
            suspect: 0.0001 / tries,
            early_share,
            ..Self::lasting(false, hypotheses)
        }
    }

    pub(super) fn with_departed_controls(self, has_departed_controls: bool) -> Self {
        Self { has_departed_controls, ..self }
    }

    pub(super) fn for_doubt_only(self) -> Self {
        Self { suspect: -1.0, is_grave: false, ..self }
    }

    /// `what` ends the sentence "3 of 5 upgraded nodes, in 2 racks, ...".
    pub(super) fn apply<'r, 'a>(
        &self,
        subjects: &[Subject<'r, 'a>],
        what: &str,
    ) -> Option<Harm<'r, 'a>> {
        let upgraded = subjects.iter().filter(|it| it.trial.is_some());
        let (harmed, usual) = upgraded.fold((0.0, 0.0), |(harmed, usual), it| {
            (harmed + f64::from(u8::from(it.harm.is_some())), usual + it.chance)
        });
        if harmed == 0.0 || harmed <= usual {
            return None;
        }
        let has_late =
            subjects.iter().any(|it| it.trial.is_some() && it.harm.is_some_and(|it| !it.is_early));
        let looks = [true, false].into_iter().filter(|&early| early || has_late);
        Harm::strongest(looks.map(|early| self.look(subjects, early, what)))
    }

    /// Looks at the early harm alone, which chance had less time to do, or at all of it.
    fn look<'r, 'a>(
        &self,
        subjects: &[Subject<'r, 'a>],
        early: bool,
        what: &str,
    ) -> Option<Harm<'r, 'a>> {
        let onset = |it: &Subject<'r, 'a>| it.harm.filter(|onset| !early || onset.is_early);
        let (mut upgraded, controls): (Vec<_>, Vec<_>) =
            subjects.iter().partition(|it| it.trial.is_some());
        let controls = by_node(&controls, &onset, 0);
        let troubled = troubled_racks(controls.iter().map(|node| (node.rack, node.is_harmed)));
        upgraded.retain(|it| !troubled.contains(&it.stay.rack_or_name()));
        let controls =
            Vec::from_iter(controls.into_iter().filter(|it| !troubled.contains(&it.rack)));

        let harmed = Vec::from_iter(upgraded.iter().filter_map(|&it| Some((it, onset(it)?))));
        let delay =
            harmed.iter().map(|(it, onset)| onset.at.saturating_sub(it.stay.start)).max()?;
        let nodes = by_node(&upgraded, &onset, if early { 0 } else { delay });
        let is_controlled = mostly(harmed.iter().map(|(it, _)| it.is_controlled));
        let has_past = mostly(harmed.iter().map(|(it, _)| it.has_past));
        let chance = |nodes: &[NodeOutcome<'_>]| chance(nodes, &controls, is_controlled, has_past);

        // Where few racks have it, each may have a fault of its own. But a rack that fails as it
        // comes back from its upgrade speaks for itself.
        let (by_rack, is_in_few_racks) = by_rack(&nodes);
        let each = chance(&nodes);
        let fair =
            if is_in_few_racks && !(self.is_grave && early) { chance(&by_rack) } else { each };
        let harmed_nodes = nodes.iter().filter(|node| node.is_harmed);
        let mut racks = Vec::from_iter(harmed_nodes.clone().map(|node| node.rack));
        racks.sort_unstable();
        racks.dedup();

        let is_beyond_controls = || exact(&by_rack, &controls) <= 0.001 / self.hypotheses as f64;
        let is_outright =
            self.is_grave && early && harmed.iter().any(|(_, onset)| onset.is_outright);
        let mut strength = match () {
            () if racks.len() >= 2
                && !self.has_departed_controls
                && fair <= self.suspect
                && (self.is_grave || is_beyond_controls()) =>
            {
                Strength::Confirmed
            }
            () if harmed_nodes.clone().count() >= 2 && fair <= self.suspect => Strength::Suspected,
            () if is_outright && fair <= 0.02 => Strength::Suspected,
            () if fair <= self.doubt || (early && each <= self.doubt) => Strength::Doubt,
            () => return None,
        };
        let all = Vec::from_iter(upgraded.iter().filter_map(|it| Some((it.stay.start, it.harm?))));
        let early_count = all.iter().filter(|(_, onset)| onset.is_early).count();
        let began_early =
            early_count > 0 && early_count as f64 >= self.early_share * all.len() as f64;
        let follows = || follow_upgrades(all.iter().map(|(start, onset)| (*start, onset.at)));
        if !(is_controlled || early || began_early || follows()) {
            strength = strength.min(Strength::Unattributed);
        }

        let odds = match fair.min(if early { each } else { 1.0 }) {
            ..1e-6 => "less than one time in a million".into(),
            chance => format!("one time in {:.0}", chance.recip()),
        };
        let note = format!(
            "{} of {}, in {}, {what}. Nodes that fault on their own would do that {odds}.",
            harmed_nodes.count(),
            count(nodes.len(), "upgraded node"),
            count(racks.len(), "rack"),
        );
        // Nodes that were harmed later are taken to have the same harm.
        let affected = upgraded.iter().filter_map(|it| {
            Some(Affected {
                trial: it.trial?,
                since: it.harm?.at,
                recovers_below: it.recovers_below,
            })
        });
        let harm = Harm::new(strength, affected.collect(), note);
        let models = FxHashSet::from_iter(
            harm.affected.iter().map(|it| it.trial.stay.unit.cohort.model.as_str()),
        );
        let controls = controls.iter().filter(|it| models.contains(it.model.as_str())).count();
        Some(Harm { controls, is_late: !began_early, ..harm })
    }
}

/// All that was seen of one node.
#[derive(Clone, Copy)]
struct NodeOutcome<'a> {
    rack: (bool, &'a str),
    model: &'a Name,
    is_harmed: bool,
    chance: f64,
    is_controlled: bool,
}

/// A node has had as long to fault on its own as the last of the harmed took, and at least a day.
fn by_node<'r, 'a>(
    subjects: &[&Subject<'r, 'a>],
    onset: &impl Fn(&Subject<'r, 'a>) -> Option<Onset>,
    delay: Tick,
) -> Vec<NodeOutcome<'a>> {
    let (mut places, mut nodes) = (FxHashMap::default(), Vec::<(NodeOutcome<'a>, f64)>::new());
    for &it in subjects {
        let place = *places.entry(it.stay.id.unit.node).or_insert(nodes.len());
        if place == nodes.len() {
            let (rack, model) = (it.stay.rack_or_name(), &it.stay.unit.cohort.model);
            nodes.push((
                NodeOutcome { rack, model, is_harmed: false, chance: 0.0, is_controlled: false },
                0.0,
            ));
        }
        let (node, floor) = &mut nodes[place];
        let last = onset(it).map_or(it.stay.end, |onset| onset.at.max(it.stay.end));
        *floor = floor.max(FAULTS_A_DAY * days((last - it.stay.start).min(delay).max(DAY)));
        node.is_harmed |= onset(it).is_some();
        node.chance += it.chance;
        node.is_controlled |= it.is_controlled;
    }
    let settle = |(node, floor): (NodeOutcome<'a>, f64)| NodeOutcome {
        chance: node.chance.max(floor).min(1.0),
        ..node
    };
    nodes.into_iter().map(settle).collect()
}

/// The racks in which most controls are harmed, unless half of all racks are such.
pub(super) fn troubled_racks<'a>(
    controls: impl Iterator<Item = ((bool, &'a str), bool)>,
) -> Vec<(bool, &'a str)> {
    let racks = tally(controls);
    let troubled = racks.iter().filter(|(_, (harmed, all))| *harmed >= 2 && most(*harmed, *all));
    let troubled = Vec::from_iter(troubled.map(|(&rack, _)| rack));
    if 2 * troubled.len() < racks.len() { troubled } else { Vec::new() }
}

fn tally<'a>(
    nodes: impl Iterator<Item = ((bool, &'a str), bool)>,
) -> FxHashMap<(bool, &'a str), (usize, usize)> {
    let mut racks: FxHashMap<_, (usize, usize)> = FxHashMap::default();
    for (rack, is_harmed) in nodes {
        let (harmed, all) = racks.entry(rack).or_default();
        (*harmed, *all) = (*harmed + usize::from(is_harmed), *all + 1);
    }
    racks
}

/// The same, with each mostly harmed rack as one node, and whether those are at most half the racks.
fn by_rack<'a>(nodes: &[NodeOutcome<'a>]) -> (Vec<NodeOutcome<'a>>, bool) {
    let racks = tally(nodes.iter().map(|node| (node.rack, node.is_harmed)));
    let harmed = racks.iter().filter(|(_, (harmed, all))| most(*harmed, *all));
    let mut is_counted = FxHashMap::from_iter(harmed.map(|(&rack, _)| (rack, false)));
    let is_in_few = 2 * is_counted.len() <= racks.len();
    let counts = |node: &NodeOutcome<'a>| match is_counted.get_mut(&node.rack) {
        Some(is_counted) => node.is_harmed && !std::mem::replace(is_counted, true),
        None => true,
    };
    (nodes.iter().copied().filter(counts).collect(), is_in_few)
}

fn count_harmed<'n, 'a: 'n>(nodes: impl Iterator<Item = &'n NodeOutcome<'a>>) -> (usize, usize) {
    nodes.fold((0, 0), |(harmed, all), node| (harmed + usize::from(node.is_harmed), all + 1))
}

fn exact(nodes: &[NodeOutcome<'_>], controls: &[NodeOutcome<'_>]) -> f64 {
    fisher(
        count_harmed(nodes.iter().filter(|node| node.is_controlled)),
        count_harmed(controls.iter()),
    )
}

/// The chance of so many harmed nodes, if the upgrade did nothing.
fn chance(
    nodes: &[NodeOutcome<'_>],
    controls: &[NodeOutcome<'_>],
    is_controlled: bool,
    has_past: bool,
) -> f64 {
    let ((harmed, all), (also, compared)) =
        (count_harmed(nodes.iter()), count_harmed(controls.iter()));
    let usual = nodes.iter().map(|node| node.chance).sum::<f64>() / all.max(1) as f64;
    let binomial = binomial_tail(harmed, all, usual.max(upper_rate(also, compared)).min(1.0));
    match (has_past, is_controlled) {
        (false, _) => fisher((harmed, all), (also, compared)),
        (true, true) if also > 0 => exact(nodes, controls),
        (true, true) => binomial.min(exact(nodes, controls)),
        (true, false) => binomial,
    }
}

/// A rate that has been seen so often is unlikely to be higher than this. It is 0 if it never was.
pub(super) fn upper_rate(events: usize, runs: usize) -> f64 {
    ((events as f64 + (events as f64).sqrt()) / runs.max(1) as f64).min(1.0)
}

/// Whether harm begins at a like delay after each node's upgrade, and not at one time for all.
pub(super) fn follow_upgrades(onsets: impl Iterator<Item = (Tick, Tick)> + Clone) -> bool {
    let Some(origin) = onsets.clone().map(|(start, _)| start).min() else { return false };
    // The mean distance, since a median would see only the larger of two waves.
    let scatter = |times: &[f32]| {
        let centre = median(times.iter().copied()).unwrap_or_default();
        (centre, times.iter().map(|time| (time - centre).abs()).sum::<f32>() / times.len() as f32)
    };
    let delays = Vec::from_iter(onsets.clone().map(|(start, at)| at.saturating_sub(start) as f32));
    let (delay, of_delays) = scatter(&delays);
    let (_, of_onsets) =
        scatter(&Vec::from_iter(onsets.map(|(_, at)| at.saturating_sub(origin) as f32)));
    // Onsets are known only roughly, so the upgrades must be well apart.
    delays.len() >= 4 && of_onsets > (2.0 * of_delays).max(delay / 10.0).max(HOUR as f32)
}

/// Whether a wave has enough of these to speak for the hall.
pub(super) fn are_enough<'a>(controls: impl Iterator<Item = Stay<'a>>) -> bool {
    count_nodes(controls) >= LEAST_CONTROLS
}

/// Lists the subjects with a word for each state.
pub(super) fn list<'a>(
    harm: &mut Harm<'_, 'a>,
    subjects: &[Subject<'_, 'a>],
    before: &'static str,
    after: &'static str,
) {
    let when = harm.affected.iter().map(|it| it.trial.stay.start).min().unwrap_or(0);
    let row = |it: &Subject<'_, 'a>| {
        let role = match (it.trial, it.harm) {
            (None, _) => Role::Control,
            (_, Some(_)) => Role::Affected,
            (_, None) => Role::Unaffected,
        };
        let after = if it.harm.is_some() { after } else { before };
        (it.stay, role, it.trial.map_or(when, |_| it.stay.start), Seen::Words { before, after })
    };
    let (mut rows, others): (Vec<_>, Vec<_>) =
        subjects.iter().map(row).partition(|row| row.1 == Role::Affected);
    rows.extend(others.iter().filter(|row| row.1 == Role::Unaffected).cloned());
    rows.extend(others.into_iter().filter(|row| row.1 == Role::Control));
    harm.list(rows);
}
