//! Trouble that no upgrade explains, laid on a GPU, a node, a rack or the whole hall. It is read
//! from the latest runs of the fleet's present nodes.

mod drift;
mod faults;
mod outliers;
mod varying;
mod xids;

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::{
    CaseName,
    case::Pace,
    finding::{Advisory, Kind, Role, Standing},
};
use internment::ArcIntern;
use rustc_hash::FxHashMap;

use crate::{
    clock::Tick,
    history::{Member, Stay, UnitId, count_nodes, group_by},
    presence::Presence,
    report::{Claim, Culprit, MOST_ROWS, Move, Row, Seen},
    signal::{Probe, Signal},
    stats::{Estimate, centre_and_spread, error_of_median, median, most},
    summary::{CaseCut, CheckKind, Cohort, Current, EventCode, Fault, Level},
    version::VersionSet,
};

/// Fewer nodes than this are not a rack or a hall moving together.
const CROWD: usize = 3;
/// Peers are a sample of this many.
const PEERS: usize = 128;

/// A unit's latest stay.
#[derive(Clone, Copy)]
struct Present<'a> {
    stay: Stay<'a>,
    current: &'a Current,
}

/// The units of each cohort, by the versions that they run. Each list is in order of name.
type Cohorts<'a> = BTreeMap<&'a Cohort, BTreeMap<&'a VersionSet, Vec<Present<'a>>>>;

/// One unit's trouble with one case.
struct Symptom<'a> {
    unit: Present<'a>,
    site: Site,
    kind: Kind,
    standing: Standing,
    column: Option<usize>,
    event: Option<EventCode>,
    since: Tick,
    /// When it last came after a time without it, or 0.
    opened: Tick,
    /// The move, and how far chance alone would take it.
    shift: Option<(Move, f32)>,
    fault: Option<&'a ArcIntern<Fault>>,
    peers: usize,
    note: Option<String>,
}

/// How far the trouble is known to reach.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Site {
    Gpu(usize),
    Node,
    Everywhere,
}

/// What has been laid on upgrades: for a kind of harm, a case or event, and a unit, the latest epoch
/// that brought it, and whether it began late in that.
#[derive(Default)]
struct Explained<'c>(FxHashMap<Subject<'c>, FxHashMap<UnitId, (usize, bool)>>);

type Subject<'c> = (Kind, Option<&'c CaseName>, Option<EventCode>);

impl<'c> Explained<'c> {
    fn add(&mut self, claim: &'c Claim) {
        let units = self.0.entry((claim.kind, claim.case.as_ref(), claim.event)).or_default();
        for stay in &claim.explains {
            let latest = units.entry(stay.unit).or_default();
            *latest = (stay.epoch as usize, claim.is_late).max(*latest);
        }
    }

    fn epoch(&self, stay: Stay<'_>, subject: Subject<'c>) -> Option<(usize, bool)> {
        self.0.get(&subject)?.get(&stay.id.unit).copied()
    }

    /// Whether any of the node's units has it from its latest change.
    fn covers_node(&self, member: &Member, subject: Subject<'c>) -> bool {
        member
            .stays()
            .any(|stay| self.epoch(stay, subject).is_some_and(|(epoch, _)| epoch >= stay.index()))
    }
}

pub(crate) fn examine(
    members: &[Member],
    upgrades: &[&Claim],
    now: Tick,
) -> (Vec<Claim>, Vec<Advisory>) {
    let is_kept = |it: &&Member| it.node.is_listed();
    let members = Vec::from_iter(members.iter().filter(is_kept));
    let units = Vec::from_iter(members.iter().flat_map(|member| Present::all(member)));
    let mut alike: FxHashMap<_, Vec<_>> = FxHashMap::default();
    units.iter().for_each(|&it| {
        alike.entry((&it.stay.unit.cohort, &it.stay.epoch().versions)).or_default().push(it)
    });
    let mut cohorts = Cohorts::new();
    alike.into_iter().for_each(|((cohort, versions), units)| {
        _ = cohorts.entry(cohort).or_default().insert(versions, units)
    });

    let varying = varying::claims(&units);
    let mut explained = Explained::default();
    upgrades.iter().copied().chain(&varying).for_each(|claim| explained.add(claim));
    let (mut symptoms, advisories) = faults::examine(&cohorts, &explained, now);
    let (drifting, outlying) = rayon::join(
        || drift::symptoms(&cohorts, &explained),
        || outliers::symptoms(&cohorts, &explained),
    );
    // Jobs on the host's processors slow such a case, and draining the node would fix nothing.
    let is_of_the_gpus = |it: &Symptom<'_>| {
        it.column
            .and_then(|column| it.unit.case(column))
            .is_none_or(|case| case.pace() != Pace::Cpu)
    };
    symptoms.extend(
        drifting
            .into_iter()
            .filter(is_of_the_gpus)
            .chain(outlying)
            .chain(xids::symptoms(&members, &explained, now)),
    );
    for member in members.iter().filter(|it| it.node.has_agent && !it.node.has_stopped) {
        if let Presence::Silent(since) = member.node.presence
            && !explained.covers_node(member, (Kind::Silent, None, None))
        {
            let silent =
                |unit| Symptom::new(unit, Site::Node, Kind::Silent, Standing::Confirmed, since);
            symptoms.extend(Present::all(member).map(silent));
        }
    }
    symptoms.sort_by_key(|symptom| symptom.unit.stay.order());
    let kinds =
        group_by(symptoms, |symptom| (symptom.kind, symptom.standing == Standing::Recovered));
    let placed = Vec::from_iter(kinds.values().flat_map(|symptoms| place(&units, symptoms)));
    ([varying, placed].concat(), advisories)
}

impl<'a> Present<'a> {
    fn all(member: &'a Member) -> impl Iterator<Item = Self> {
        member.stays().filter_map(|stay| Some(Self { stay, current: stay.unit.current.as_ref()? }))
    }

    fn case(self, column: usize) -> Option<&'a CaseName> {
        self.stay.unit.columns[column].check.case()
    }

    /// When a case that is slow now last rose above `level`, whatever changes came since. 0 if it
    /// was never below.
    fn slow_since(self, column: usize, level: f32) -> Tick {
        let is_below = |it: Option<Level>| it.is_some_and(|it| it.value < level);
        let early = self.stay.cut.cases.get(column).and_then(|case| case.time.early());
        if is_below(early) {
            return self.current.cases[column].risen_since;
        }
        let mut later = self.stay;
        for stay in self.stay.earlier() {
            let Some(case) = stay.epoch().cut.cases.get(column) else { break };
            if is_below(case.time.latest()) {
                return later.start;
            } else if is_below(case.time.early()) {
                // The delay is kept to about 2%, and must not come out too long.
                return stay.start + (0.97 * case.rose_after.get() * CaseCut::DELAY) as Tick;
            }
            later = stay;
        }
        0
    }
}

/// An even sample.
fn some<T>(units: &[T]) -> impl Iterator<Item = &T> + Clone {
    units.iter().step_by(units.len().div_ceil(PEERS).max(1))
}

impl<'a> Symptom<'a> {
    fn new(unit: Present<'a>, site: Site, kind: Kind, standing: Standing, since: Tick) -> Self {
        let (column, event, shift, fault, peers, note) = Default::default();
        Self {
            unit,
            site,
            kind,
            standing,
            column,
            event,
            since,
            opened: since,
            shift,
            fault,
            peers,
            note,
        }
    }
}

/// Lays symptoms of one kind on the widest thing of which most parts show them.
fn place<'a>(units: &[Present<'a>], symptoms: &[Symptom<'a>]) -> Vec<Claim> {
    let rack = |stay: &Stay<'a>| stay.node.profile.rack.as_ref();
    let sick = || symptoms.iter().filter(|it| it.site == Site::Node).map(|it| it.unit.stay);
    let serving = || units.iter().map(|unit| unit.stay).filter(|stay| stay.node.is_in_service());
    let is_crowd = |sick: &[Stay<'a>], is_part: &dyn Fn(&Stay<'a>) -> bool| {
        let sick = count_nodes(sick.iter().copied());
        sick >= CROWD && most(sick, count_nodes(serving().filter(is_part)))
    };
    let mut sick_racks = group_by(sick(), rack);
    sick_racks.retain(|&name, sick| {
        name.is_some()
            && is_crowd(sick, &|it| rack(it) == name)
            && units.iter().any(|it| rack(&it.stay) != name)
    });
    let mut sick_cohorts = group_by(sick(), |stay| &stay.unit.cohort);
    sick_cohorts.retain(|&cohort, sick| {
        let is_one_rack = sick.iter().all(|it| rack(it) == rack(&sick[0]))
            && sick_racks.contains_key(&rack(&sick[0]));
        !is_one_rack && is_crowd(sick, &|it| it.unit.cohort == *cohort)
    });

    let culprit = |Symptom { unit: Present { stay, current }, site, .. }: &Symptom<'a>| match (
        *site,
        rack(stay),
    ) {
        (Site::Gpu(slot), _) => {
            Culprit::Gpu { node: stay.node.name.clone(), uuid: current.uuids[slot].clone() }
        }
        (site, _) if site == Site::Everywhere || sick_cohorts.contains_key(&stay.unit.cohort) => {
            Culprit::Unknown
        }
        (_, Some(name)) if sick_racks.contains_key(&Some(name)) => Culprit::Rack(name.clone()),
        _ => Culprit::Node(stay.node.name.clone()),
    };
    let groups =
        group_by(symptoms, |it| (culprit(it), it.column.and_then(|at| it.unit.case(at)), it.event));
    groups.into_iter().map(|((culprit, ..), symptoms)| claim(culprit, &symptoms)).collect()
}

fn claim(culprit: Culprit, symptoms: &[&Symptom<'_>]) -> Claim {
    let first = symptoms[0];
    let gravest = symptoms.iter().min_by_key(|symptom| symptom.standing).unwrap_or(&first);
    let shifts = || symptoms.iter().filter_map(|symptom| symptom.shift.as_ref());
    let noise = median(shifts().map(|(_, noise)| *noise)).unwrap_or(0.0);
    let effect = centre_and_spread(shifts().map(|(moved, _)| moved.after - moved.before));
    let effect = effect.map(|(median, spread)| Estimate {
        median,
        error: error_of_median(spread.max(noise), shifts().count()),
    });

    let temperatures = || {
        symptoms.iter().filter(|_| effect.is_some()).filter_map(|it| it.unit.current.temperatures)
    };
    let heat = median(temperatures().map(|it| it.0)).zip(median(temperatures().map(|it| it.1)));
    let heat = heat.map(|(then, now)| {
        format!("The GPUs ran at {then:.0} °C at first, and at {now:.0} °C now.")
    });
    let row = |symptom: &&Symptom<'_>| {
        let words = |before, after| Seen::Words { before, after };
        let seen = match (&symptom.shift, symptom.kind, symptom.standing) {
            (Some((moved, _)), ..) => Seen::Move(moved.clone()),
            (_, Kind::Silent, _) => words("reporting", "silent"),
            (_, Kind::Xid, _) => words("", "logged"),
            (_, _, Standing::Recovered) => words("fail", "pass"),
            (_, Kind::WrongResult, _) => words("", "wrong result"),
            _ => words("", "fail"),
        };
        Row::new(symptom.unit.stay, Role::Affected, symptom.since, seen)
    };
    let mut listed = BTreeSet::new();
    let rows =
        symptoms.iter().filter(|it| listed.insert(it.unit.stay.id.unit.node)).take(MOST_ROWS);
    let probe = first.column.map(|column| Probe::of(first.unit.stay.unit, column));
    Claim {
        case: first.column.and_then(|column| first.unit.case(column)).cloned(),
        event: first.event,
        signal: probe
            .filter(|it| *it.check == CheckKind::AllGpus)
            .map(|it| Signal::Failure(it, first.kind)),
        effect,
        fault: symptoms.iter().filter_map(|symptom| symptom.fault).min().cloned(),
        affected: symptoms.iter().map(|symptom| (symptom.unit.stay.id, f32::MAX)).collect(),
        since: symptoms.iter().map(|symptom| symptom.since).fold(first.since, Tick::min),
        opened: symptoms.iter().map(|symptom| symptom.opened).fold(first.opened, Tick::min),
        controls: first.peers,
        notes: gravest.note.clone().into_iter().chain(heat).collect(),
        rows: rows.map(row).collect(),
        ..Claim::new(culprit, first.kind, gravest.standing)
    }
}
