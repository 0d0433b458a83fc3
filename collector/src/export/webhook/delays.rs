//! Notifications that must wait, each finding on its own account.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use super::notification::Notification;

pub(super) const LONGEST_REST: Duration = Duration::from_secs(300);
/// A finding can drop out for a moment, as while its nodes deliver a backlog.
const WITHDRAWN_AFTER: Duration = Duration::from_secs(300);

/// The pauses between tries. They never run out.
pub(super) fn rests() -> ExponentialBackoff {
    ExponentialBuilder::new().with_max_delay(LONGEST_REST).without_max_times().build()
}

#[derive(Default)]
pub(super) struct Delays {
    missing_since: HashMap<String, Instant>,
    /// Until when each rests, and its next pauses.
    refused: HashMap<String, (Instant, ExponentialBackoff)>,
}

impl Delays {
    /// Takes all the news there is, and forgets the findings that have none.
    pub(super) fn due<'a>(
        &mut self,
        mut news: Vec<Notification<'a>>,
        now: Instant,
    ) -> Vec<Notification<'a>> {
        let mut earlier = std::mem::take(self);
        news.retain(|news| {
            let mut until = now;
            if news.finding.is_none() {
                let since = earlier.missing_since.remove(news.id).unwrap_or(now);
                self.missing_since.insert(news.id.to_owned(), since);
                until = since + WITHDRAWN_AFTER;
            }
            if let Some((id, refusal)) = earlier.refused.remove_entry(news.id) {
                until = until.max(refusal.0);
                self.refused.insert(id, refusal);
            }
            until <= now
        });
        news
    }

    /// Gives how long the finding now rests.
    pub(super) fn refuse(&mut self, id: &str, now: Instant) -> Duration {
        let (until, rests) = self.refused.entry(id.to_owned()).or_insert_with(|| (now, rests()));
        let rest = rests.next().unwrap_or(LONGEST_REST);
        *until = now + rest;
        rest
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use gpuvitals_model::finding::{Cause, Finding, Kind, Standing};

    use super::{super::notification::news, *};
    use crate::store::announcements::Announced;

    #[test]
    fn a_refused_finding_and_a_missing_one_wait_and_no_other_does() {
        let findings = ["refused", "other"]
            .map(|id| Finding::new(id, Cause::Node, Kind::Slower, Standing::Confirmed));
        let announced = BTreeMap::from([("missing".into(), Announced::Confirmed)]);
        let (mut delays, start) = (Delays::default(), Instant::now());
        let mut tries = Vec::new();
        for second in 0..900 {
            let now = start + Duration::from_secs(second);
            let due = delays.due(news(&findings, |_| None, &announced), now);
            let is_due = |id: &str| due.iter().any(|news| news.id == id);
            assert_eq!((is_due("other"), is_due("missing")), (true, second >= 300));
            if is_due("refused") {
                delays.refuse("refused", now);
                tries.push(second);
            }
        }
        assert_eq!(tries, [0, 1, 3, 7, 15, 31, 63, 127, 255, 511, 811]);
    }
}
