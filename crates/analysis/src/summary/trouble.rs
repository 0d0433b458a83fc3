//! Why a check failed, on which GPUs, and since when.

use gpuvitals_model::{Blame, Class, Outcome, Problem, finding::Kind};
use internment::ArcIntern;
use serde::{Deserialize, Serialize};

use super::{EARLY_RUNS, GpuSet, Moment};
use crate::clock::{Tick, WEEK};

/// Failures in the latest 12 runs.
const OFTEN: u32 = 4;

/// One pass does not clear what has failed often, and has come back after passing. `runs` has a bit
/// for each run that failed, the latest lowest.
pub(crate) fn keeps_returning(runs: u16) -> bool {
    let streaks = (runs & !(runs >> 1)).count_ones();
    runs.count_ones() >= OFTEN && streaks >= 2 && (runs.trailing_zeros() as usize) < 2 * EARLY_RUNS
}

/// Ordered from gravest to mildest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct Fault {
    pub kind: Kind,
    /// None when the case was declined as unsupported.
    pub class: Option<Class>,
    pub blame: Blame,
    pub known_defect: bool,
    pub message: String,
    pub advice: String,
}

impl Fault {
    pub(super) fn of(outcome: &Outcome) -> Option<Self> {
        match outcome {
            Outcome::Pass | Outcome::Skipped(_) => None,
            Outcome::Unsupported(reason) => Some(Self::new(None, reason, "")),
            Outcome::Fail(failure) => Some(Self {
                blame: failure.blame,
                known_defect: failure.known_defect.is_some(),
                ..Self::new(Some(failure.class), &failure.message, &failure.advice)
            }),
        }
    }

    pub(super) fn of_problem(problem: &Problem) -> Self {
        Self::new(Some(problem.class), &problem.message, &problem.advice)
    }

    pub(super) fn new(class: Option<Class>, message: &str, advice: &str) -> Self {
        Self {
            kind: if class == Some(Class::WrongResult) { Kind::WrongResult } else { Kind::Failure },
            class,
            blame: Blame::Unplaced,
            known_defect: false,
            message: message.chars().take(500).collect(),
            advice: advice.chars().take(1000).collect(),
        }
    }

    fn gravity(&self) -> (Kind, bool) {
        (self.kind, self.class.is_none())
    }
}

/// What one run says of one check.
#[derive(Default)]
pub(super) struct Verdict {
    pub passed: GpuSet,
    pub failed: GpuSet,
    pub fault: Option<Fault>,
}

impl Verdict {
    pub(super) fn passing(passed: GpuSet) -> Self {
        Self { passed, ..Self::default() }
    }

    pub(super) fn fail(&mut self, gpus: GpuSet, fault: Fault) {
        self.failed = self.failed | gpus;
        let is_graver = |kept: &Fault| (fault.gravity(), &fault) < (kept.gravity(), kept);
        if self.fault.as_ref().is_none_or(is_graver) {
            self.fault = Some(fault);
        }
    }
}

/// A check's failures in the latest epoch that had any.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Trouble {
    /// The times of the epoch's first and last run that failed, and how many did.
    pub first: Tick,
    pub last: Tick,
    pub runs: u32,
    /// When it last went from passing everywhere to failing. That may be in an earlier epoch.
    pub since: Tick,
    /// The same, but going back over the passes that did not clear it.
    pub opened: Tick,
    /// The GPUs on which it failed in the epoch, those on which it did when last tested, and those
    /// on which it was tested.
    pub failed: GpuSet,
    pub failing: GpuSet,
    pub tested: GpuSet,
    /// Every run that failed left a version out, so it may have been the first on a new one.
    pub versions_in_doubt: bool,
    pub fault: ArcIntern<Fault>,
}

impl Trouble {
    /// Whether it failed on most of the node's GPUs.
    pub(crate) fn is_widespread(&self) -> bool {
        self.failed.is_most_of(self.tested)
    }

    /// `is_flaky` says whether it [`keeps_returning`], going by the runs before this one.
    pub(super) fn update(
        trouble: &mut Option<Box<Self>>,
        verdict: Verdict,
        is_flaky: bool,
        moment: &Moment<'_>,
    ) {
        let Verdict { passed, failed, fault } = verdict;
        if let Some(fault) = fault {
            let earlier = trouble.as_deref();
            let failing = earlier.map(|it| it.failing).unwrap_or_default();
            let unbroken = earlier.filter(|_| !(failing - moment.removed).is_empty());
            let same = earlier.filter(|it| it.last >= moment.epoch_start);
            // A wrong result that comes back is news however often it does.
            let uncleared = same.filter(|it| {
                is_flaky
                    && fault.kind != Kind::WrongResult
                    && moment.time.saturating_sub(it.last) < WEEK
                    && !(it.failed - moment.removed).is_empty()
            });
            let kept = same
                .map(|it| &it.fault)
                .filter(|kept| kept.gravity() < fault.gravity() || ***kept == fault);
            *trouble = Some(Box::new(Self {
                first: same.map_or(moment.time, |it| it.first),
                last: moment.time,
                runs: same.map_or(1, |it| it.runs + 1),
                since: unbroken.map_or(moment.time, |it| it.since),
                opened: unbroken.or(uncleared).map_or(moment.time, |it| it.opened),
                failed: same.map_or(failed, |it| it.failed | failed),
                failing,
                tested: same.map(|it| it.tested).unwrap_or_default(),
                versions_in_doubt: moment.versions_in_doubt
                    && same.is_none_or(|it| it.versions_in_doubt),
                fault: kept.cloned().unwrap_or_else(|| fault.into()),
            }));
        }
        if let Some(trouble) = trouble {
            trouble.failing = (trouble.failing - passed) | failed;
            trouble.tested = trouble.tested | passed | failed;
        }
    }
}

/// When a component differs from run to run: which of its versions a check's failures began with.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Relapses {
    pub count: u32,
    /// Components and their versions, and how many relapses came in a run that changed to each.
    pub with: Vec<((String, String), u32)>,
}

impl Relapses {
    const KEPT: usize = 8;

    pub(super) fn add(&mut self, arrived: &[(String, String)]) {
        self.count += 1;
        for version in arrived {
            match self.with.iter_mut().find(|(known, _)| known == version) {
                Some((_, count)) => *count += 1,
                None => self.with.push((version.clone(), 1)),
            }
        }
        self.with.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        self.with.truncate(Self::KEPT);
    }
}
