//! Failures that no upgrade explains. One that is new, or that like machines do not share, is a
//! fault. One that a stack has had from its first run is old news, and becomes an advisory.

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::{
    Blame, Class,
    finding::{Advisory, Kind, Standing},
};
use rustc_hash::FxHashMap;

use super::{Cohorts, Explained, Present, Site, Symptom, some};
use crate::{
    clock::{Tick, WEEK},
    history::{count_nodes, group_by, names},
    rollout::is_failing,
    signal::Probe,
    stats::most,
    summary::{CheckKind, EARLY_RUNS, Fault, Trouble},
};

/// Failures in the latest 12 runs.
const OFTEN: u32 = 4;

/// A check that fails on a unit, or did lately.
#[derive(Clone, Copy)]
struct Ailment<'a> {
    unit: Present<'a>,
    column: usize,
    trouble: &'a Trouble,
}

pub(super) fn examine<'a>(
    cohorts: &Cohorts<'a>,
    explained: &Explained<'a>,
    now: Tick,
) -> (Vec<Symptom<'a>>, Vec<Advisory>) {
    let (mut symptoms, mut old_news) = (Vec::new(), Vec::new());
    for alike in cohorts.values().flat_map(BTreeMap::values) {
        let ailments = alike.iter().flat_map(|&unit| {
            unit.current.troubles.iter().map(move |(column, trouble)| Ailment {
                unit,
                column: *column,
                trouble,
            })
        });
        let lacking = ailments.clone().filter(|it| *it.check() == CheckKind::AllGpus).count();
        let mut peers = FxHashMap::default();
        for ailment in ailments.filter(|it| it.is_recent(now) && !it.is_explained(explained)) {
            let Ailment { unit, column, trouble } = ailment;
            let Fault { class, blame, known_defect, .. } = *trouble.fault;
            let has_passed = unit.current.cases[column].has_passed;
            let mut peers_pass = || {
                *peers.entry(ailment.check()).or_insert_with(|| {
                    let probe = Probe::of(unit.stay.unit, column);
                    let tried =
                        Vec::from_iter(some(alike).filter_map(|it| is_failing(&probe, it.stay)));
                    // The unit itself is one of them.
                    most(
                        tried.iter().filter(|&&failing| !failing).count(),
                        tried.len().saturating_sub(1),
                    )
                })
            };
            match ailment.check() {
                // Its health says that it is untested.
                CheckKind::Testable => {}
                // Imported runs need not name every GPU, so it counts only where nearly all do.
                CheckKind::AllGpus
                    if lacking > (alike.len() / 10).max(1) || trouble.since == trouble.last => {}
                CheckKind::AllGpus => {
                    let missing = (trouble.failing & unit.current.fitted).slots();
                    symptoms.extend(
                        missing.map(|slot| ailment.symptom(Site::Gpu(slot), Standing::Suspected)),
                    );
                }
                _ if class.is_none() && !has_passed => {}
                CheckKind::Driver => symptoms.extend(ailment.symptoms()),
                _ if blame == Blame::Gpu || (!known_defect && (has_passed || peers_pass())) => {
                    symptoms.extend(ailment.symptoms())
                }
                _ => old_news.push(ailment),
            }
        }
    }
    (symptoms, advisories(old_news))
}

impl<'a> Ailment<'a> {
    fn check(&self) -> &'a CheckKind {
        &self.unit.stay.unit.columns[self.column].check
    }

    /// What has healed is let go after a week or at the next change, and what was last tried on
    /// other versions after a week.
    fn is_recent(&self, now: Tick) -> bool {
        let is_in_a_week = now.saturating_sub(self.trouble.last) < WEEK;
        let signs = [
            !self.trouble.failing.is_empty(),
            self.trouble.last >= self.unit.stay.start,
            is_in_a_week,
        ];
        signs.into_iter().filter(|&it| it).count() >= 2
    }

    /// Whether an upgrade is blamed for it, and it has not come anew in a later epoch.
    fn is_explained(&self, explained: &Explained<'a>) -> bool {
        let stay = self.unit.stay;
        [Kind::WrongResult, Kind::Failure].into_iter().any(|kind| {
            let epoch = explained.epoch(stay, (kind, self.check().case(), None));
            epoch.is_some_and(|(epoch, _)| {
                stay.unit.epochs.get(epoch + 1).is_none_or(|next| self.trouble.since < next.start)
            })
        })
    }

    /// One pass does not clear what has failed often, and has come back after passing.
    fn keeps_returning(&self) -> bool {
        let runs = self.unit.stay.cut.failures(self.column).map_or(0, |it| it.latest[1]);
        let streaks = (runs & !(runs >> 1)).count_ones();
        runs.count_ones() >= OFTEN
            && streaks >= 2
            && (runs.trailing_zeros() as usize) < 2 * EARLY_RUNS
    }

    fn symptom(&self, site: Site, standing: Standing) -> Symptom<'a> {
        let Self { unit, column, trouble } = *self;
        let symptom = Symptom::new(unit, site, trouble.fault.kind, standing, trouble.since);
        Symptom { column: Some(column), fault: Some(&trouble.fault), ..symptom }
    }

    fn symptoms(self) -> Vec<Symptom<'a>> {
        let (trouble, current, is_case) =
            (self.trouble, self.unit.current, self.check().case().is_some());
        let fitted = if is_case { current.fitted } else { trouble.failed };
        let (failing, failed) = (trouble.failing & fitted, trouble.failed & fitted);
        let (gpus, standing) = match (failing.is_empty(), trouble.fault.kind) {
            (false, _) if trouble.runs > 1 || trouble.since < trouble.first => {
                (failing, Standing::Confirmed)
            }
            (false, _) => (failing, Standing::Suspected),
            // A GPU that is right most of the time is the dangerous kind.
            (true, Kind::WrongResult) => (failed, Standing::Suspected),
            (true, _) if self.keeps_returning() => (failed, Standing::Suspected),
            (true, _) => (failed, Standing::Recovered),
        };
        let are_named = is_case && gpus.slots().all(|slot| !current.uuids[slot].is_empty());
        let is_one_gpu = trouble.fault.blame == Blame::Gpu && gpus.len() == 1;
        if are_named && (!gpus.is_most_of(trouble.tested & fitted) || is_one_gpu) {
            gpus.slots().map(|slot| self.symptom(Site::Gpu(slot), standing)).collect()
        } else {
            vec![self.symptom(Site::Node, standing)]
        }
    }

    /// The versions on which it last failed.
    fn versions(&self) -> &'a crate::version::VersionSet {
        let epochs = &self.unit.stay.unit.epochs;
        &epochs[epochs.partition_point(|epoch| epoch.start <= self.trouble.last).saturating_sub(1)]
            .versions
    }

    /// The library that does the case's work, and its version.
    fn library(&self) -> (&'a str, &'a str) {
        let name = self
            .check()
            .case()
            .and_then(|name| name.case()?.spec().library?.components().first().copied());
        let library = name.and_then(|name| Some((name, self.versions().get(name)?)));
        library.unwrap_or(("stack", &self.unit.stay.unit.cohort.stack))
    }
}

fn advisories(old_news: Vec<Ailment<'_>>) -> Vec<Advisory> {
    // Parsing a case's name is slow, so it is done once for all the units that share its versions.
    let mut alike: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for ailment in old_news {
        let unit = ailment.unit.stay.unit;
        alike
            .entry((&unit.columns[ailment.column].check, &unit.cohort, ailment.versions()))
            .or_default()
            .push(ailment);
    }
    let advisory = |((component, version), ailments): ((&str, &str), Vec<Vec<Ailment<'_>>>)| {
        let all = || ailments.iter().flatten();
        let cohorts = || ailments.iter().map(|alike| &alike[0].unit.stay.unit.cohort);
        let faults = rustc_hash::FxHashSet::from_iter(all().map(|ailment| &ailment.trouble.fault));
        let fault =
            faults.into_iter().min_by_key(|&fault| (fault.kind, fault.advice.is_empty(), fault))?;
        let cases =
            BTreeSet::from_iter(ailments.iter().filter_map(|alike| alike[0].check().case()));
        Some(Advisory {
            component: component.into(),
            version: version.into(),
            class: fault.class.unwrap_or(Class::Unknown),
            cases: cases.into_iter().cloned().collect(),
            stacks: names(cohorts().map(|cohort| cohort.stack.as_str())),
            gpu_models: names(cohorts().map(|cohort| cohort.model.as_str())),
            node_count: count_nodes(all().map(|ailment| ailment.unit.stay)) as u32,
            message: fault.message.clone(),
            advice: if fault.advice.is_empty() {
                "Avoid these cases on this version, or try another with `gpuvitals compare`.".into()
            } else {
                fault.advice.clone()
            },
        })
    };
    group_by(alike.into_values(), |alike| alike[0].library())
        .into_iter()
        .filter_map(advisory)
        .collect()
}
