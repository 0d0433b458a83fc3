//! Whether the latest wave has been looked at. Canaries that pass say nothing of later nodes which
//! are untested, or never came back.

use gpuvitals_model::{
    component,
    rollout::GateQuery,
    text::{count, few},
};

use super::is_about;
use crate::{
    clock::{DAY, HOUR, Tick, WEEK, days},
    history::{LOOKBACK, Member, Stay},
    presence::Presence,
    rollout::{Evidence, FAULTS_A_DAY, RUNS_A_NODE},
    roster::Fleet,
    stats::poisson_tail,
    summary::CheckKind,
    version::{Version, VersionSet},
};

/// Nodes are named up to this many.
const NAMED: usize = 10;
/// A node that has run this often with nothing to time will not do better next time.
const MOST_TRIES: u32 = 4;
/// A wave goes down this long before its first node reports the new version.
const LEAD: Tick = 2 * HOUR;
/// How often nodes usually go missing is learned from this long before the rollout.
const USUAL_SPAN: Tick = 4 * WEEK;

/// A node's runs on the version that it has now.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
struct Progress {
    passed: u16,
    measured: u16,
    runs: u32,
    /// It has no working driver, or the stack does not load, so more runs would say no more.
    is_broken: bool,
    covers_all_gpus: bool,
}

impl Progress {
    /// That of its best stack. None if it does not have the version.
    fn of(member: &Member, has_it: &impl Fn(&VersionSet) -> bool) -> Option<Self> {
        let of_unit = |stay: Stay<'_>| {
            let epochs = stay
                .unit
                .epochs
                .iter()
                .rev()
                .take(LOOKBACK)
                .take_while(|epoch| has_it(&epoch.versions));
            let failures =
                stay.unit.latest().cut.failures.iter().filter(|it| it.latest[1] & 1 == 1);
            let mut failing = failures.map(|it| &*stay.unit.columns[it.column as usize].check);
            let is_broken =
                failing.any(|check| matches!(check, CheckKind::Driver | CheckKind::Libraries));
            let covers_all_gpus = stay.unit.current.as_ref().is_none_or(|it| !it.has_untested_gpus);
            epochs.fold(Self { is_broken, covers_all_gpus, ..Self::default() }, |sum, epoch| Self {
                passed: sum.passed.saturating_add(epoch.passed_runs),
                measured: sum.measured.saturating_add(epoch.measured_runs),
                runs: sum.runs + epoch.runs,
                ..sum
            })
        };
        let units = member.stays().filter(|stay| has_it(&stay.unit.latest().versions));
        units.map(of_unit).reduce(|best, next| if next > best { next } else { best })
    }

    fn needs_runs(self) -> bool {
        usize::from(self.measured) < RUNS_A_NODE && self.runs < MOST_TRIES && !self.is_broken
    }
}

fn sentence(nodes: &[&str], what: &str) -> Option<String> {
    (!nodes.is_empty())
        .then(|| format!("{} {what}: {}.", count(nodes.len(), "node"), few(nodes, NAMED)))
}

/// Whether a case that runs the component passes on the node, or none could.
fn runs_it(member: &Member, component: &str, has_it: &impl Fn(&VersionSet) -> bool) -> bool {
    let passes = |stay: Stay<'_>| {
        let (unit, cut) = (stay.unit, &stay.unit.latest().cut);
        let is_alone = unit.current.as_ref().is_some_and(|it| it.fitted.len() < 2);
        let mut cases = unit.columns.iter().zip(&cut.cases).enumerate();
        (component == component::NCCL && is_alone)
            || cases.any(|(at, (column, case))| {
                case.runs.latest > 0
                    && cut.failures(at).is_none_or(|it| (it.latest[0] | it.latest[1]) & 1 == 0)
                    && column.check.case().is_some_and(|it| it.exercises(component) != Some(false))
            })
    };
    !component::needs_its_own_cases(component)
        || member.stays().filter(|stay| has_it(&stay.unit.latest().versions)).any(passes)
}

/// What keeps the named nodes from counting as tested.
pub(super) fn named(
    fleet: &Fleet,
    query: &GateQuery,
    version: &str,
    has_it: impl Fn(&VersionSet) -> bool,
) -> Vec<String> {
    let [mut unknown, mut without, mut untested, mut unrun, mut partly, mut away] =
        [(); 6].map(|()| Vec::new());
    let component = query.component.to_ascii_lowercase();
    for name in &query.nodes {
        let Some(member) = fleet.member(name) else {
            unknown.push(name.as_str());
            continue;
        };
        match Progress::of(member, &has_it) {
            None => without.push(name.as_str()),
            Some(it) if it.passed == 0 || (it.needs_runs() && member.can_be_tested()) => {
                untested.push(name)
            }
            Some(_) if !runs_it(member, &component, &has_it) => unrun.push(name),
            Some(it) if !it.covers_all_gpus => partly.push(name),
            Some(_) if has_vanished(member) && !member.node.has_stopped => away.push(name),
            Some(_) => {}
        }
    }
    let sentences = [
        sentence(&unknown, "not in the fleet"),
        sentence(&without, &format!("yet to report {version}")),
        sentence(&untested, &format!("yet to pass tests on {version}")),
        sentence(&unrun, &format!("yet to pass a case that runs {version}")),
        sentence(&partly, &format!("with GPUs that are yet to pass tests on {version}")),
        sentence(&away, "no longer reporting"),
    ];
    sentences.into_iter().flatten().collect()
}

/// Names the nodes that have the version, and whose jobs keep them from testing it.
pub(super) fn busy(
    fleet: &Fleet,
    query: &GateQuery,
    version: &str,
    has_it: impl Fn(&VersionSet) -> bool,
) -> Option<String> {
    let members = match &query.nodes[..] {
        [] => Vec::from_iter(&fleet.members),
        named => named.iter().filter_map(|name| fleet.member(name)).collect(),
    };
    let busy = members.into_iter().filter(|member| {
        member.is_busy()
            && member.stays().any(|stay| is_about(query, &stay.unit.cohort.model))
            && Progress::of(member, &has_it).is_some_and(Progress::needs_runs)
    });
    let names = Vec::from_iter(busy.map(|member| &*member.node.name));
    sentence(&names, &format!("too busy to test {version}"))
        .map(|it| format!("{it} Drain them, or wait for their jobs to end."))
}

fn has_vanished(member: &Member) -> bool {
    let is_away = member.node.has_stopped || member.contact.is_some_and(|contact| contact.is_away);
    match member.node.presence() {
        Presence::Reporting => is_away,
        Presence::Silent(_) => true,
        Presence::Left => false,
    }
}

/// What to wait for when no nodes are named, and what "go" would not cover.
pub(super) fn unnamed(
    fleet: &Fleet,
    evidence: &Evidence,
    query: &GateQuery,
    now: Tick,
) -> (Vec<String>, Vec<String>) {
    let target = &evidence.target;
    let has_it = |versions: &VersionSet| versions.holds(target);
    let members = || {
        fleet
            .members
            .iter()
            .filter(|it| it.stays().any(|stay| is_about(query, &stay.unit.cohort.model)))
    };
    let [mut untested, mut busy, mut partly, mut broken] = [(); 4].map(|()| Vec::new());
    for member in members()
        .filter(|member| member.node.is_in_service() && member.stays().any(|it| it.unit.has_gpus()))
    {
        let name = &*member.node.name;
        match Progress::of(member, &has_it) {
            Some(it) if it.needs_runs() && member.can_be_tested() => untested.push(name),
            Some(it) if it.needs_runs() && it.runs == 0 => busy.push(name),
            Some(it) if !it.covers_all_gpus => partly.push(name),
            None if may_have_broken(member, evidence) => broken.push(name),
            _ => {}
        }
    }
    let missing = missing(fleet, members(), evidence, now);
    let advice = "Bring them back or retire them, or name the wave with --nodes.";
    let reasons = [
        sentence(&untested, &format!("took {target} and can be tested, but not enough yet")),
        sentence(&missing, "went missing during the rollout, more than usual")
            .map(|it| format!("{it} {advice}")),
        sentence(&broken, "began to fail during the rollout, and left a version out")
            .map(|it| format!("{it} {advice}")),
    ];
    let gaps = [
        sentence(&busy, "took it and cannot be tested now"),
        sentence(&partly, "with GPUs that have not been tested on it"),
    ];
    (reasons.into_iter().flatten().collect(), gaps.into_iter().flatten().collect())
}

/// A node that an upgrade has broken may be unable to say which version it has.
fn may_have_broken(member: &Member, evidence: &Evidence) -> bool {
    let stays =
        member.stays().filter(|stay| evidence.from.iter().any(|it| stay.versions.holds(it)));
    stays.filter_map(|stay| stay.unit.current.as_ref()).flat_map(|it| &it.troubles).any(
        |(_, it)| {
            it.versions_in_doubt
                && !it.failing.is_empty()
                && it.since.saturating_add(LEAD) >= evidence.started
        },
    )
}

/// The nodes that have gone missing since the rollout began, if they are more than usually do.
fn missing<'f>(
    fleet: &Fleet,
    members: impl Iterator<Item = &'f Member>,
    evidence: &Evidence,
    now: Tick,
) -> Vec<&'f str> {
    let runs = |stay: &Stay<'_>, versions: &[Version]| {
        versions.iter().any(|it| stay.unit.latest().versions.holds(it))
    };
    let target = std::slice::from_ref(&evidence.target);
    let began = evidence.started.saturating_sub(LEAD);
    let from = began.saturating_sub(USUAL_SPAN).max(fleet.oldest.min(began));
    let (mut missing, mut earlier, mut newcomers, mut nodes) = (Vec::new(), 0, 0, 0);
    for member in members {
        // A node's units are in the order of their arrival, on which nothing may depend.
        let running =
            |versions| member.stays().filter(|it| runs(it, versions)).min_by_key(|it| it.order());
        let Some(stay) = running(target).or_else(|| running(&evidence.from)) else { continue };
        nodes += 1;
        let (is_upgraded, firsts) =
            (runs(&stay, target), member.node.units.iter().map(|it| &it.epochs[0]));
        let is_new = firsts.clone().all(|it| it.start >= began)
            && firsts.clone().any(|it| it.versions.holds(&target[0]));
        // An imported node was last heard a round before it went.
        let heard = member.node.last_heard;
        let went = heard.saturating_add(if member.contact.is_some() { 0 } else { stay.pause });
        let has_proved_it = stay.unit.latest().passed_runs > 0
            && (member.node.has_stopped || heard.saturating_sub(stay.start) > DAY);
        match has_vanished(member) {
            false => newcomers += usize::from(is_new),
            true if went < began => earlier += usize::from(went >= from),
            true if is_upgraded && has_proved_it => {}
            true => missing.push((heard, &*member.node.name)),
        }
    }
    let gone: usize = fleet.departures.range(from / DAY..began / DAY).map(|(_, count)| count).sum();
    let a_day = ((earlier + gone) as f64 / days(began - from).max(1.0))
        .max(FAULTS_A_DAY * f64::from(nodes));

    // In a pool, new machines take the place of old ones. And a wave goes missing all at once.
    missing.sort_unstable();
    let elapsed = days(now.saturating_sub(began).max(LEAD));
    let in_an_hour =
        |first: usize| missing[first..].partition_point(|it| it.0 - missing[first].0 <= HOUR);
    let at_once = (0..missing.len()).map(in_an_hour).max().unwrap_or(0);
    let is_unusual = poisson_tail(missing.len().saturating_sub(newcomers), a_day * elapsed) <= 0.05
        || poisson_tail(at_once.saturating_sub(newcomers), a_day / 24.0) * elapsed * 24.0 <= 0.01;
    let mut names =
        Vec::from_iter(missing.into_iter().filter(|_| is_unusual).map(|(_, name)| name));
    names.sort_unstable();
    names
}
