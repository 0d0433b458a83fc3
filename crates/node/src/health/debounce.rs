//! Keeps health from flapping. A driver that is being reloaded looks broken for some seconds, and
//! a badly cooled GPU looks well between jobs.

use std::time::{Duration, Instant};

use gpuvitals_model::health::{Concern, Health, HealthReport};

use super::rules::follows_load;
use crate::inventory::{NVML_HUNG, Node};

#[derive(Debug)]
pub(super) struct Debounce {
    /// How long GPUs must be out of reach before that is believed.
    pub(super) settle: Duration,
    /// An agent that stays may have started before the driver, and can afford a second look.
    pub(super) distrusts_first_probe: bool,
    /// How long a concern that follows the load outlasts its last sign.
    linger: Duration,
    report: Option<HealthReport>,
    /// The concerns in `report` that kept GPUs out of reach.
    obstacles: Vec<Concern>,
    doubted_since: Option<Instant>,
    symptoms: Vec<Symptom>,
}

#[derive(Debug)]
struct Symptom {
    concern: Concern,
    seen_at: Instant,
    is_confirmed: bool,
}

impl Debounce {
    pub(super) fn new(settle: Duration, linger: Duration) -> Self {
        Self {
            settle,
            distrusts_first_probe: false,
            linger,
            report: None,
            obstacles: vec![],
            doubted_since: None,
            symptoms: vec![],
        }
    }

    pub(super) fn report(&self) -> Option<HealthReport> {
        self.report.clone()
    }

    /// The last look showed trouble that a second look must confirm.
    pub(super) fn is_in_doubt(&self) -> bool {
        self.doubted_since.is_some()
    }

    pub(super) fn observe(&mut self, now: Instant, node: &Node) {
        let is_first = self.report.is_none();
        let obstacles: Vec<_> = node.obstacles().cloned().collect();
        let is_new = |it: &Concern| !self.obstacles.iter().any(|old| is_same(old, it));
        // A hang has had its time to settle already.
        let least = if is_first { Health::Faulty } else { Health::Untested };
        let is_doubtful = |it: &Concern| is_new(it) && it.code != NVML_HUNG && it.health >= least;
        if (!is_first || self.distrusts_first_probe)
            && obstacles.iter().any(is_doubtful)
            && now.duration_since(*self.doubted_since.get_or_insert(now)) < self.settle
        {
            return;
        }
        (self.obstacles, self.doubted_since) = (obstacles, None);

        let (symptoms, mut concerns): (Vec<_>, Vec<_>) =
            node.concerns.iter().cloned().partition(follows_load);
        self.symptoms.retain(|old| now.duration_since(old.seen_at) < self.linger);
        for concern in symptoms {
            match self.symptoms.iter_mut().find(|old| is_same(&old.concern, &concern)) {
                Some(old) => (old.seen_at, old.is_confirmed) = (now, true),
                None => {
                    self.symptoms.push(Symptom { concern, seen_at: now, is_confirmed: is_first })
                }
            }
        }
        concerns
            .extend(self.symptoms.iter().filter(|it| it.is_confirmed).map(|it| it.concern.clone()));
        self.report = Some(HealthReport {
            versions: node.versions.clone(),
            concerns,
            gpus: vec![],
            booted: None,
        });
    }
}

/// Messages hold figures that change from one look to the next, and so are left out.
pub(super) fn is_same(left: &Concern, right: &Concern) -> bool {
    (&left.code, &left.gpu, left.health, left.action)
        == (&right.code, &right.gpu, right.health, right.action)
}
