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
    summary::{CheckKind, Fault, GpuSet, Trouble, keeps_returning},
};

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
                CheckKind::Driver => symptoms.extend(ailment.symptoms(now)),
                _ if blame == Blame::Gpu || (!known_defect && (has_passed || peers_pass())) => {
                    symptoms.extend(ailment.symptoms(now))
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
    /// other versions after a week. A repair is a change too, but what it has healed stays on record.
    fn is_recent(&self, now: Tick) -> bool {
        let is_in_a_week = now.saturating_sub(self.trouble.last) < WEEK;
        let is_of_a_gpu = self.trouble.fault.blame == Blame::Gpu;
        let signs = [
            !self.trouble.failing.is_empty(),
            self.trouble.last >= self.unit.stay.start || (is_of_a_gpu && is_in_a_week),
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

    /// The GPUs that its failures still concern. A check that is no case has one, for the node.
    fn fitted(&self) -> GpuSet {
        if self.check().case().is_some() { self.unit.current.fitted } else { self.trouble.failed }
    }

    /// When each of the GPUs behind these slots last passed a burn-in. A failure that names none
    /// concerns all.
    fn burn_ins(&self, gpus: GpuSet) -> impl Iterator<Item = Tick> {
        let current = self.unit.current;
        let gpus = if self.are_named(gpus) { gpus } else { current.fitted };
        gpus.slots().filter(|&slot| !current.uuids[slot].is_empty()).map(|at| current.burned_in[at])
    }

    fn are_named(&self, gpus: GpuSet) -> bool {
        self.check().case().is_some()
            && gpus.slots().all(|slot| !self.unit.current.uuids[slot].is_empty())
    }

    /// Whether these GPUs fail often, in this case or in one case after another.
    fn keeps_returning_on(&self, gpus: GpuSet) -> bool {
        let cut = &self.unit.stay.epoch().cut;
        let passing_again = cut.failures.iter().filter(|it| {
            it.trouble
                .as_ref()
                .is_some_and(|it| it.failing.is_empty() && !(it.failed & gpus).is_empty())
        });
        cut.failures(self.column).is_some_and(|it| keeps_returning(it.latest[1]))
            || keeps_returning(passing_again.fold(0, |runs, it| runs | it.latest[1]))
    }

    /// How it stands on these GPUs, on which it has failed, and why.
    fn standing(&self, gpus: GpuSet) -> (Standing, &'static str) {
        let (Self { unit, trouble, .. }, fitted) = (*self, self.fitted());
        let is_burned_in = self.burn_ins(gpus & fitted).min().is_some_and(|it| it > trouble.last);
        let is_repeated = trouble.runs > 1 || trouble.since < trouble.first;
        // Routine patching does not mend a GPU.
        let corrupts = (trouble.fault.kind, trouble.fault.blame) == (Kind::WrongResult, Blame::Gpu);
        match () {
            // The next one may have another length, and so another name.
            () if is_burned_in && self.check().case().is_some_and(|it| it.is_burn()) => {
                (Standing::Recovered, "It has passed a burn-in since.")
            }
            () if !(trouble.failing & gpus & fitted).is_empty() && is_repeated => {
                (Standing::Confirmed, "It has failed in more than one run, and not passed since.")
            }
            () if !(trouble.failing & gpus & fitted).is_empty() => {
                (Standing::Suspected, "It has failed in one run, and not passed since.")
            }
            () if (gpus & fitted).is_empty() => {
                (Standing::Recovered, "What failed has been replaced.")
            }
            () if is_burned_in => {
                (Standing::Recovered, "It passes again, and has passed a burn-in.")
            }
            () if trouble.last < unit.stay.start && !corrupts => {
                (Standing::Recovered, "It passes again, after a change.")
            }
            () if trouble.fault.kind == Kind::WrongResult => (
                Standing::Suspected,
                "It passes again, but a GPU that is right most of the time can still spoil jobs.",
            ),
            () if self.keeps_returning_on(gpus) => {
                (Standing::Suspected, "It passes again, but keeps coming back.")
            }
            () => (Standing::Recovered, "It passes again."),
        }
    }

    fn symptom(&self, site: Site, standing: Standing) -> Symptom<'a> {
        let Self { unit, column, trouble } = *self;
        let symptom = Symptom::new(unit, site, trouble.fault.kind, standing, trouble.since);
        Symptom {
            column: Some(column),
            fault: Some(&trouble.fault),
            opened: trouble.opened,
            ..symptom
        }
    }

    fn symptom_on(&self, site: Site, gpus: GpuSet) -> Symptom<'a> {
        let (&Trouble { opened, since, .. }, (standing, note)) =
            (self.trouble, self.standing(gpus));
        // A burn-in clears what passes alone do not, so a failure after it is a relapse.
        let was_cleared = self.burn_ins(gpus).min().is_some_and(|it| it > opened);
        let opened = if was_cleared { since } else { opened };
        Symptom { opened, note: Some(note.into()), ..self.symptom(site, standing) }
    }

    /// Whether failures on these GPUs, of those that were tested, are the node's and not their own.
    fn is_of_the_node(&self, gpus: GpuSet, tested: GpuSet) -> bool {
        let is_one_gpu = self.trouble.fault.blame == Blame::Gpu && gpus.len() == 1;
        !self.are_named(gpus) || (gpus.is_most_of(tested) && !is_one_gpu)
    }

    fn on_each(&self, gpus: GpuSet) -> Vec<Symptom<'a>> {
        gpus.slots().map(|slot| self.symptom_on(Site::Gpu(slot), GpuSet::only(slot))).collect()
    }

    fn symptoms(self, now: Tick) -> Vec<Symptom<'a>> {
        let (trouble, fitted) = (self.trouble, self.fitted());
        let failing = trouble.failing & fitted;
        let gpus = if failing.is_empty() { trouble.failed & fitted } else { failing };
        let mut symptoms = self.of_removed_gpus(now);
        match self.is_of_the_node(gpus, trouble.tested & fitted) {
            true => symptoms.push(self.symptom_on(Site::Node, gpus)),
            false => symptoms.extend(self.on_each(gpus)),
        }
        symptoms
    }

    /// What failed on GPUs that were swapped out stays on record for a week.
    fn of_removed_gpus(&self, now: Tick) -> Vec<Symptom<'a>> {
        let (trouble, seen) = (self.trouble, &self.unit.current.seen);
        let removed = (trouble.failed - self.fitted()).slots();
        let removed =
            GpuSet::from_iter(removed.filter(|&at| now.saturating_sub(seen[at].1) < WEEK));
        let Some(left) = removed.slots().map(|at| seen[at].1).max() else { return Vec::new() };
        let old = GpuSet::from_iter(trouble.tested.slots().filter(|&at| seen[at].0 <= left));
        if !self.is_of_the_node(trouble.failed & old, old) {
            return self.on_each(removed);
        }
        // New GPUs clear a fault of the whole node only by passing the case.
        let symptom = self.symptom_on(Site::Node, removed);
        if !(trouble.failing & removed).is_empty() && (trouble.tested - old).is_empty() {
            let note = Some("The new GPUs have not run this case yet.".into());
            vec![Symptom { standing: Standing::Suspected, note, ..symptom }]
        } else if (trouble.failed & self.fitted()).is_empty() {
            vec![symptom]
        } else {
            Vec::new()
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
