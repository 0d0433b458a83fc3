//! GPUs and nodes that have left their own past, net of peers with the same version history.
//! Temperatures and clocks are not factored out: they are evidence, and a driver can move them.

use gpuvitals_model::{
    finding::{Kind, Standing},
    text::count,
};
use rustc_hash::FxHashMap;

use super::{Cohorts, Explained, Present, Site, Symptom, some};
use crate::{
    report::Move,
    stats::{median, mostly},
    summary::{APART, DEVIATIONS, EARLY_RUNS, Metric},
    version::VersionSet,
};

/// The runs that it takes to see a node being slow on and off.
const ON_AND_OFF_RUNS: usize = 9;

/// How one case has gone on one unit.
#[derive(Clone, Copy)]
struct Course<'a> {
    unit: Present<'a>,
    column: usize,
    /// The versions that it had in the past, and its level then.
    from: &'a VersionSet,
    past: f32,
    /// The level of its very first runs, if that is higher. They set the GPUs' offsets, and one GPU
    /// that was slow in them makes its sibling look slow ever after.
    outset: f32,
    /// The median and the fastest of its last three runs.
    now: f32,
    least: f32,
    /// The lower of `now` and the median of many more runs.
    usually: Option<f32>,
    noise: f32,
}

impl<'a> Course<'a> {
    /// Its past is its outset, or else the runs that an upgrade has been blamed for.
    fn of(unit: Present<'a>, column: usize, explained: &Explained<'a>) -> Option<Self> {
        match explained.epoch(unit.stay, (Kind::Slower, unit.case(column), None)) {
            Some((epoch, true)) if epoch >= unit.stay.index() => None,
            Some((epoch, _)) => Self::since(unit, column, epoch, None),
            None => {
                let outset = unit.current.cases[column].outset?;
                let epoch =
                    unit.stay.unit.epochs.partition_point(|epoch| epoch.start < outset.epoch_start);
                Self::since(unit, column, epoch, Some(outset.level))
            }
        }
    }

    fn since(unit: Present<'a>, column: usize, epoch: usize, past: Option<f32>) -> Option<Self> {
        let (then, is_same) = (unit.stay.unit.epochs.get(epoch)?, epoch == unit.stay.index());
        let (old, new) =
            (then.cut.windows(column, Metric::Time)?, unit.stay.cut.windows(column, Metric::Time)?);
        let now = new
            .latest()
            .filter(|_| usize::from(new.runs) >= EARLY_RUNS * (1 + usize::from(is_same)))?
            .value;
        let early = old.early()?.value;
        let past = past.or(if is_same {
            Some(early)
        } else {
            old.latest().map(|it| it.value.max(early))
        })?;
        Some(Self {
            unit,
            column,
            from: &then.versions,
            past,
            outset: past.max(early),
            now,
            least: unit.current.cases[column].least,
            usually: new.long().filter(|it| it.runs >= ON_AND_OFF_RUNS).map(|it| it.value.min(now)),
            noise: new.noise.get(),
        })
    }

    fn change(&self) -> f32 {
        self.now - self.past
    }

    fn has_changed_versions(&self) -> bool {
        *self.from != self.unit.stay.versions
    }

    /// Being slow on and off makes a node's own noise large, so only its peers' is held against that.
    fn has_moved(&self, peers: f32, usual_noise: Option<f32>) -> bool {
        let is_apart =
            |level: f32, noise: f32| level - self.past - peers > APART.max(DEVIATIONS * noise);
        is_apart(self.least, self.noise.max(usual_noise.unwrap_or(0.0)))
            || self.usually.zip(usual_noise).is_some_and(|(level, noise)| is_apart(level, noise))
    }

    fn symptom(
        &self,
        site: Site,
        standing: Standing,
        (peers, change): (usize, f32),
    ) -> Symptom<'a> {
        let Self { unit, column, .. } = *self;
        let net = if peers > 0 {
            format!(", net of {} with the same version history", count(peers, "node"))
        } else {
            String::new()
        };
        Symptom {
            column: Some(column),
            shift: Some((
                Move::new(unit.stay, column, Metric::Time, self.past + change, self.now),
                self.noise,
            )),
            opened: unit.slow_since(column, (self.past + change + self.now) / 2.0),
            peers,
            note: Some(format!("Its latest runs were slower than its first ones{net}.")),
            ..Symptom::new(
                unit,
                site,
                Kind::Slower,
                standing,
                unit.current.cases[column].risen_since,
            )
        }
    }
}

/// Like units' courses of one case.
struct Peers<'a> {
    /// Those with the same version history, and those of the cohort that have had no change.
    alike: Vec<Course<'a>>,
    unchanged: Vec<Course<'a>>,
    noise: Option<f32>,
    have_all_moved: bool,
}

impl<'a> Peers<'a> {
    fn of(
        course: &Course<'a>,
        alike: &[Present<'a>],
        cohort: &[Present<'a>],
        explained: &Explained<'a>,
    ) -> Self {
        let check = &course.unit.stay.unit.columns[course.column].check;
        let course_of = |it: &Present<'a>| {
            Course::of(*it, it.stay.unit.column(check, course.column)?, explained)
        };
        let unchanged = Vec::from_iter(
            some(cohort).filter_map(course_of).filter(|it| !it.has_changed_versions()),
        );
        let alike =
            Vec::from_iter(some(alike).filter_map(course_of).filter(|it| it.from == course.from));
        let noises = Vec::from_iter(alike.iter().chain(&unchanged).map(|it| it.noise));
        let noise = median(noises).filter(|_| alike.len().max(unchanged.len()) > 2);
        let have_all_moved =
            alike.len() >= 2 && mostly(alike.iter().map(|it| it.has_moved(0.0, noise)));
        Self { alike, unchanged, noise, have_all_moved }
    }

    /// How many peers a unit has and how far they moved: those in other racks, if there are any. When
    /// only its own rack shares its version history, unchanged nodes elsewhere stand in.
    fn of_unit(&self, unit: Present<'_>) -> (usize, f32) {
        let is_elsewhere =
            |it: &&Course<'_>| it.unit.stay.rack_or_name() != unit.stay.rack_or_name();
        let choices = [
            Vec::from_iter(self.alike.iter().filter(is_elsewhere)),
            Vec::from_iter(
                self.unchanged.iter().filter(is_elsewhere).filter(|_| self.alike.len() > 1),
            ),
            Vec::from_iter(self.alike.iter().filter(|it| it.unit.stay.id != unit.stay.id)),
        ];
        let peers = choices.into_iter().find(|peers| !peers.is_empty()).unwrap_or_default();
        (peers.len(), median(peers.iter().map(|it| it.change())).unwrap_or(0.0))
    }
}

pub(super) fn symptoms<'a>(cohorts: &Cohorts<'a>, explained: &Explained<'a>) -> Vec<Symptom<'a>> {
    let mut symptoms = Vec::new();
    for groups in cohorts.values() {
        let cohort = Vec::from_iter(groups.values().flatten().copied());
        for alike in groups.values() {
            let mut known = FxHashMap::default();
            for &unit in alike {
                let mut peers_of = |course: &Course<'a>| {
                    let key = (&unit.stay.unit.columns[course.column].check, course.from);
                    let peers = known
                        .entry(key)
                        .or_insert_with(|| Peers::of(course, alike, &cohort, explained));
                    (peers.of_unit(unit), peers.noise, peers.have_all_moved)
                };
                for course in
                    restless(unit).filter_map(|column| Course::of(unit, column, explained))
                {
                    if course.change() > APART / 2.0 {
                        symptoms.extend(of_node(course, &mut peers_of));
                    }
                }
                for &(column, gpu) in &unit.current.stragglers {
                    if explained
                        .epoch(unit.stay, (Kind::Slower, unit.case(column), None))
                        .is_some_and(|it| it.0 >= unit.stay.index())
                    {
                        continue;
                    }
                    // It must not be its siblings that got faster.
                    let course = Course::of(unit, column, explained);
                    let node_change =
                        course.map_or(0.0, |it| it.now - it.outset - peers_of(&it).0.1);
                    let windows = unit.stay.cut.cases[column].time;
                    let Some(now) = windows.latest().filter(|_| gpu.excess + node_change > APART)
                    else {
                        continue;
                    };
                    symptoms.push(Symptom {
                        column: Some(column),
                        shift: Some((
                            Move::new(
                                unit.stay,
                                column,
                                Metric::Time,
                                now.value,
                                now.value + gpu.excess,
                            ),
                            windows.noise.get(),
                        )),
                        note: Some(
                            "Its latest runs were slower than its first ones, net of its siblings."
                                .into(),
                        ),
                        ..Symptom::new(
                            unit,
                            Site::Gpu(gpu.slot),
                            Kind::Slower,
                            Standing::Confirmed,
                            gpu.since,
                        )
                    });
                }
            }
        }
    }
    symptoms
}

/// The columns that are worth a closer look.
fn restless(unit: Present<'_>) -> impl Iterator<Item = usize> {
    let cases = unit.current.cases.iter().zip(&unit.stay.epoch().cut.cases).enumerate();
    cases.filter_map(|(column, (latest, case))| {
        let (past, now) = (latest.outset?.level, case.time.latest()?.value);
        let usually = case.time.long()?.value.min(now);
        (latest.least.max(usually) - past > APART / 2.0).then_some(column)
    })
}

type Comparison = ((usize, f32), Option<f32>, bool);

fn of_node<'a>(
    course: Course<'a>,
    peers_of: &mut impl FnMut(&Course<'a>) -> Comparison,
) -> Option<Symptom<'a>> {
    let (peers, noise, have_all_moved) = peers_of(&course);
    // Without a peer, what a node's own upgrades did to it cannot be told from anything else.
    if peers.0 == 0 && course.has_changed_versions() {
        let since_change =
            Course::since(course.unit, course.column, course.unit.stay.index(), None)?;
        return of_node(since_change, peers_of).filter(|_| since_change.change() > APART / 2.0);
    }
    if course.has_moved(peers.1, noise) {
        let standing = if peers.0 >= 2 { Standing::Confirmed } else { Standing::Suspected };
        return Some(course.symptom(Site::Node, standing, peers));
    }
    (have_all_moved && course.has_moved(0.0, noise))
        .then(|| course.symptom(Site::Everywhere, Standing::Suspected, (0, 0.0)))
}
