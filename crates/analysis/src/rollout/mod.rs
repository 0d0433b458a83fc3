//! Judges one rollout: the spread of one version over the fleet.
//!
//! Each stay on the version is a `trial`, in a `wave` with controls or among `newcomers` with peers.
//! Every [`Signal`] is then put to the `shift` test, the `incidence` test or both. Harm that they
//! find goes through `blame` and becomes a claim; all that they saw is the gate's `evidence`.

mod blame;
mod costs;
mod creep;
mod events;
mod evidence;
mod harm;
mod incidence;
mod judgement;
mod newcomers;
mod numerics;
mod outcomes;
mod reader;
mod recovery;
mod samples;
mod shift;
mod silence;
mod trial;
mod wave;
mod xids;

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::finding::Kind;
use rustc_hash::FxHashSet;

use self::{
    events::{Exposure, Rules},
    harm::Assessment,
    trial::Trial,
    wave::{Control, Peers, Wave},
};
pub(crate) use self::{
    evidence::{Bound, Doubt, Evidence, ModelEvidence, RUNS_A_NODE},
    incidence::FAULTS_A_DAY,
    judgement::Judgement,
    outcomes::is_failing,
    reader::{Reader, Reads, Status, Statuses},
    recovery::as_it_stands,
    xids::is_serious,
};
use crate::{
    history::History,
    signal::{Probe, Signal},
    stats::mostly,
    summary::{Cohort, Metric},
    version::{Name, Version},
};

/// Which trials are tested together.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Cohort(&'a Cohort),
    Model(&'a Name),
    Fleet,
}

struct Question<'a> {
    signal: Signal,
    scope: Scope<'a>,
}

impl Question<'_> {
    fn metric(&self) -> Option<Metric> {
        if let Signal::Cost(_, metric) = self.signal { Some(metric) } else { None }
    }
}

type Keep<'k, 'a> = &'k (dyn Fn(&Trial<'a>) -> bool + Sync);

pub(crate) struct Rollout<'a> {
    history: &'a History,
    target: &'a Version,
    waves: Vec<Wave<'a>>,
    questions: Vec<Question<'a>>,
    /// How many times and memories are tested, and how many events have occurred.
    hypotheses: usize,
    events: usize,
}

/// The waves in one scope, and those of their trials that count.
struct Group<'k, 'r, 'a> {
    rollout: &'r Rollout<'a>,
    waves: Vec<&'r Wave<'a>>,
    keep: Keep<'k, 'a>,
}

/// Notes the pins that judging `target` needs.
pub(crate) fn plan<'a>(reader: &Reader<'a>, target: &Version) {
    reader.read_arrivals(target);
    for (cohort, arrivals) in reader.history.arrivals.get(target).into_iter().flatten() {
        wave::waves(reader, target, cohort, arrivals.steps.iter().copied());
    }
}

impl<'a> Rollout<'a> {
    fn of(reader: &Reader<'a>, target: &'a Version) -> Self {
        reader.read_arrivals(target);
        let mut waves = Vec::new();
        for (cohort, arrivals) in reader.history.arrivals.get(target).into_iter().flatten() {
            waves.extend(wave::waves(reader, target, cohort, arrivals.steps.iter().copied()));
            waves.extend(newcomers::waves(reader, target, cohort, arrivals));
        }
        let mut rollout = Self {
            history: reader.history,
            target,
            waves,
            questions: vec![],
            hypotheses: 0,
            events: 0,
        };
        if let Some(last) = rollout.trials().filter_map(silence::since).max() {
            reader.read_until(last.saturating_add(silence::SAME_TIME));
        }
        rollout.ask_of_cases();
        rollout.ask_of_events();
        rollout
    }

    fn trials(&self) -> impl Iterator<Item = &Trial<'a>> + Clone {
        self.waves.iter().flat_map(|wave| &wave.trials)
    }

    /// Every case that a cohort's upgraded nodes or their peers have run.
    fn ask_of_cases(&mut self) {
        for waves in self.waves.chunk_by(|a, b| a.cohort == b.cohort) {
            let trials = || waves.iter().flat_map(|wave| &wave.trials).map(|trial| trial.stay);
            let peers =
                waves.iter().filter(|wave| wave.peers.is_some()).flat_map(|wave| &wave.controls);
            let (mut seen, mut probes) = (FxHashSet::default(), BTreeMap::new());
            for stay in trials().chain(peers.map(|peer| peer.stay)) {
                // Only as many columns as there were then, so that later cases change nothing.
                let (columns, memories) = (stay.cut.cases.len(), stay.cut.memory.len());
                if seen.insert((&stay.unit.columns, columns, memories)) {
                    for column in
                        (0..columns).filter(|&at| stay.unit.columns[at].check.case().is_some())
                    {
                        let probe = || (Probe::of(stay.unit, column), false);
                        probes.entry(&stay.unit.columns[column].check).or_insert_with(probe).1 |=
                            column < memories;
                    }
                }
            }
            for (probe, has_memory) in probes.into_values() {
                let metrics = &Metric::ALL[..1 + usize::from(has_memory)];
                self.hypotheses += metrics.len();
                let costs = metrics.iter().map(|&metric| Signal::Cost(probe.clone(), metric));
                let signals =
                    costs.chain([Signal::Absence(probe.clone()), Signal::Numerics(probe.clone())]);
                self.questions.extend(
                    signals
                        .map(|signal| Question { signal, scope: Scope::Cohort(waves[0].cohort) }),
                );
            }
        }
        self.hypotheses = self.hypotheses.max(1);
    }

    /// Every event that an upgraded node has had, on each model and on all together.
    fn ask_of_events(&mut self) {
        let (mut failures, mut codes) = (BTreeMap::new(), BTreeSet::new());
        for stay in self.trials().map(|trial| trial.stay) {
            for failed in &stay.epoch().cut.failures {
                let column = failed.column as usize;
                let is_wrong =
                    failed.trouble.as_ref().is_some_and(|it| it.fault.kind == Kind::WrongResult);
                let kinds = [(Kind::WrongResult, is_wrong), (Kind::Failure, failed.latest[1] > 0)];
                for (kind, _) in kinds.into_iter().filter(|(_, occurred)| *occurred) {
                    let probe = failures
                        .entry((&stay.unit.columns[column].check, kind))
                        .or_insert_with(|| Probe::of(stay.unit, column));
                    probe.sweep = probe.sweep.take().max(stay.unit.columns[column].sweep.clone());
                }
            }
            for &code in stay.node.events.keys() {
                if !codes.contains(&code) && !xids::times(code, stay).is_empty() {
                    codes.insert(code);
                }
            }
        }
        self.events = failures.len() + codes.len();
        let failures = failures.into_iter().map(|((_, kind), probe)| Signal::Failure(probe, kind));
        let models = BTreeSet::from_iter(self.waves.iter().map(|wave| &wave.cohort.model));
        let scopes = || {
            [Scope::Fleet]
                .into_iter()
                .chain(models.iter().filter(|_| models.len() > 1).map(|it| Scope::Model(it)))
        };
        for signal in failures.chain(codes.into_iter().map(Signal::Xid)).chain([Signal::Silence]) {
            self.questions.extend(scopes().map(|scope| Question { signal: signal.clone(), scope }));
        }
    }

    fn group<'k>(&self, scope: Scope<'_>, keep: Keep<'k, 'a>) -> Group<'k, '_, 'a> {
        let is_within = |wave: &&Wave<'_>| match scope {
            Scope::Cohort(cohort) => wave.cohort == cohort,
            Scope::Model(model) => wave.cohort.model == *model,
            Scope::Fleet => true,
        };
        Group { rollout: self, waves: self.waves.iter().filter(is_within).collect(), keep }
    }

    fn assess(
        &self,
        question: &Question<'_>,
        keep: Keep<'_, 'a>,
    ) -> (Assessment<'_, 'a>, Option<Bound>) {
        let group = self.group(question.scope, keep);
        match &question.signal {
            Signal::Cost(probe, metric) => costs::assess(&group, probe, *metric),
            Signal::Failure(probe, kind) => (outcomes::failures(&group, probe, *kind), None),
            Signal::Absence(probe) => (outcomes::absence(&group, probe), None),
            Signal::Numerics(probe) => (numerics::assess(&group, probe), None),
            Signal::Xid(code) => (xids::assess(&group, *code), None),
            Signal::Silence => (silence::assess(&group), None),
        }
    }
}

impl<'r, 'a> Group<'_, 'r, 'a> {
    fn trials_of(&self, wave: &'r Wave<'a>) -> impl Iterator<Item = &'r Trial<'a>> {
        wave.trials.iter().filter(|trial| (self.keep)(trial))
    }

    fn trials(&self) -> impl Iterator<Item = &'r Trial<'a>> {
        self.waves.iter().flat_map(|wave| self.trials_of(wave))
    }

    /// Those that suit most events.
    fn rules(&self) -> Rules {
        Rules {
            lasting: Some(1),
            intermittent: Some(1),
            is_grave: false,
            is_abnormal: false,
            signals: self.rollout.events,
            hypotheses: self.rollout.hypotheses + self.rollout.events,
            has_departed_controls: mostly(
                self.waves.iter().map(|it| it.peers == Some(Peers::Departed)),
            ),
        }
    }

    /// Those of the trials, and of the controls for each end that a trial has.
    fn exposures(
        &self,
        of_trial: impl Fn(&Wave<'a>, &'r Trial<'a>) -> Option<Exposure<'r, 'a>>,
        of_control: impl Fn(&Wave<'a>, &Control<'a>, Option<usize>) -> Option<Exposure<'r, 'a>>,
    ) -> Vec<Exposure<'r, 'a>> {
        let (mut all, mut controls) = (Vec::new(), Vec::new());
        for &wave in &self.waves {
            let mut ends = BTreeMap::new();
            for (trial, exposure) in
                self.trials_of(wave).filter_map(|it| Some((it, of_trial(wave, it)?)))
            {
                let end = trial.end.map(|end| end.0);
                let (for_early, for_now) = *ends.entry(end).or_insert_with(|| {
                    let own = Vec::from_iter(
                        wave.controls
                            .iter()
                            .filter_map(|it| Some((it, of_control(wave, it, end)?))),
                    );
                    let ran = own.iter().filter(|(_, exposure)| exposure.latest.len > 0);
                    let lasted = ran
                        .clone()
                        .filter(|(control, _)| end.is_some_and(|end| control.ends[end].is_some()));
                    let enough = (
                        ran.count() >= wave::LEAST_CONTROLS,
                        lasted.count() >= wave::LEAST_CONTROLS,
                    );
                    controls.extend(own.into_iter().map(|(_, exposure)| exposure));
                    enough
                });
                // Harm that began early needs only early controls.
                let is_late = exposure.early.events == 0 && exposure.count.events > 0;
                all.push(Exposure {
                    is_controlled: if is_late { for_now } else { for_early },
                    ..exposure
                });
            }
        }
        all.extend(controls);
        all
    }
}
