//! A trial is one stay on the version, with what it is compared with.

use std::cmp::Reverse;

use gpuvitals_model::{Revision, case::Pace, component::CPU};

use super::{
    reader::{Reader, Status},
    wave::Control,
};
use crate::{
    clock::{DAY, Tick},
    history::{LOOKBACK, Stay},
    summary::{CheckKind, Epoch},
    version::{SELF_TEST, Version},
};

/// Going back to a version after longer than this is an upgrade like any other.
const LONGEST_ABSENCE: Tick = 30 * DAY;

pub(super) struct Trial<'a> {
    pub stay: Stay<'a>,
    /// None for a newcomer, which has no past on its GPUs.
    pub baseline: Option<Stay<'a>>,
    /// For a rollback: its last stay on the version.
    pub returns_to: Option<Stay<'a>>,
    /// The baseline's version of the component, and every version that the baseline lacks.
    pub from: &'a Version,
    pub change: Vec<&'a Version>,
    /// The baseline's version, when that is blamed and there was no better.
    pub inherits: Option<(&'a Version, &'a Status)>,
    /// Those of the baseline's self-tests and its own, if they differ.
    revisions: Option<Box<[Revision; 2]>>,
    tests_revisions: bool,
    /// What it is compared with had another processor.
    pub has_another_cpu: bool,
    /// Which of its wave's ends it shares, and whether its runs lasted until then.
    pub end: Option<(usize, bool)>,
    /// An unchanged stack on the same GPUs.
    pub witness: Option<Box<Control<'a>>>,
}

impl<'a> Trial<'a> {
    pub(super) fn newcomer(stay: Stay<'a>, from: &'a Version, change: Vec<&'a Version>) -> Self {
        let (baseline, returns_to, inherits, revisions, end, witness) = Default::default();
        Self {
            stay,
            baseline,
            returns_to,
            from,
            change,
            inherits,
            revisions,
            tests_revisions: false,
            has_another_cpu: false,
            end,
            witness,
        }
    }

    /// For a stay that has `target`. None if an earlier stay with `target` is as close to it as any
    /// without, so that it says nothing new.
    pub(super) fn paired(reader: &Reader<'a>, target: &Version, stay: Stay<'a>) -> Option<Self> {
        let own = &stay.epoch().versions;
        let blamed = |earlier: Stay<'a>| {
            earlier.epoch().versions.changes_from(own).find(|version| reader.is_blamed(version))
        };
        // A version that is blamed, or ran only once, would vouch for too much.
        let distance = |earlier: &Stay<'a>| {
            (
                blamed(*earlier).is_some(),
                earlier.runs < 2,
                own.changes_from(&earlier.versions).count(),
            )
        };
        let earlier = stay.earlier().take(LOOKBACK);
        let previous = earlier.clone().next()?;
        let is_step = previous.versions.instead_of(target).is_some();
        let with = earlier.clone().filter(|it| it.versions.holds(target));
        let is_recent = |it: &Stay<'a>| it.runs >= 2 && stay.start - it.end <= LONGEST_ABSENCE;
        let returns_to = with.clone().find(is_recent).filter(|_| is_step);
        let without = earlier.clone().filter(|it| it.versions.instead_of(target).is_some());
        let baseline = match returns_to {
            Some(_) => previous,
            None if is_step && distance(&previous) == (false, false, 1) => previous,
            None => without.min_by_key(|it| (distance(it), Reverse(it.id.epoch)))?,
        };
        if !is_step {
            let others = earlier.skip_while(|it| it.versions == *own);
            let mut others = others.filter(|it| it.versions.holds(target));
            if stay.runs == 0 || others.any(|it| distance(&it) < distance(&baseline)) {
                return None;
            }
        }
        reader.read(stay);

        let before: &'a Epoch = baseline.epoch();
        let tests_revisions = *target.component == SELF_TEST;
        let is_tested = |version: &&Version| (*version.component == SELF_TEST) == tests_revisions;
        let is_revised = own.changes_from(&before.versions).any(|it| *it.component == SELF_TEST);
        let revisions =
            is_revised.then(|| Some(Box::new([before.versions.revision()?, own.revision()?])));
        let inherits = returns_to.is_none().then(|| blamed(baseline)).flatten();
        Some(Self {
            baseline: Some(baseline),
            returns_to,
            inherits: inherits.and_then(|version| Some((version, reader.status(version)?))),
            revisions: revisions.flatten(),
            tests_revisions,
            has_another_cpu: own.changes_from(&before.versions).any(|it| *it.component == CPU),
            ..Self::newcomer(
                stay,
                before.versions.instead_of(target)?,
                own.changes_from(&before.versions).filter(is_tested).collect(),
            )
        })
    }

    pub(super) fn brings(&self, version: &Version) -> bool {
        self.change.contains(&version)
    }

    /// Whether its baseline ended just before it, as its controls' did.
    pub(super) fn is_adjacent(&self) -> bool {
        self.baseline.is_none_or(|baseline| baseline.index() + 1 == self.stay.index())
    }

    fn is_revised(&self, check: &CheckKind) -> bool {
        let revisions = self.revisions.as_deref().zip(check.case());
        revisions.is_some_and(|([old, new], case)| old.of(case) != new.of(case))
    }

    /// What a revised case reports is laid on the self-tests alone, and nothing else is.
    pub(super) fn can_fail(&self, check: &CheckKind) -> bool {
        self.is_revised(check) == self.tests_revisions
    }

    pub(super) fn can_compare(&self, check: &CheckKind) -> bool {
        let is_of_the_cpu = || check.case().is_some_and(|case| case.pace() == Pace::Cpu);
        !(self.tests_revisions || self.is_revised(check) || self.has_another_cpu && is_of_the_cpu())
    }

    /// Whether its baseline's failures of this check are a blamed version's, and so no excuse.
    pub(super) fn inherits_failure(&self, check: &CheckKind) -> bool {
        matches!(self.inherits, Some((_, Status::Blamed { failures, .. })) if failures.contains(&check.case().cloned()))
    }

    pub(super) fn inherits_costs(&self) -> bool {
        matches!(self.inherits, Some((_, Status::Blamed { costs: true, .. })))
    }
}
