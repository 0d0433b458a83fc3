//! What is remembered of each GPU for the sake of repairs.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

/// Wrong results that come back within this time are the same fault, and it counts for as long again.
pub(super) const RELAPSE_WITHIN: SignedDuration = SignedDuration::from_hours(30 * 24);

/// By UUID.
pub(crate) type Boards = BTreeMap<String, Board>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Board {
    pub(super) index: Option<u32>,
    /// When it was last to blame for a wrong result.
    last_wrong: Option<Timestamp>,
    /// That was after it had passed again.
    has_relapsed: bool,
}

impl Board {
    pub(super) fn note_wrong_result(&mut self, time: Timestamp, had_recovered: bool) {
        let is_recent =
            self.last_wrong.is_some_and(|it| it < time && time.duration_since(it) < RELAPSE_WITHIN);
        if self.last_wrong != Some(time) {
            self.has_relapsed = is_recent && (self.has_relapsed || had_recovered);
        }
        self.last_wrong = Some(time);
    }

    pub(super) fn was_wrong(&self, now: Timestamp) -> bool {
        self.last_wrong.is_some_and(|it| now.duration_since(it) < RELAPSE_WITHIN)
    }

    pub(super) fn has_relapsed(&self, now: Timestamp) -> bool {
        self.has_relapsed && self.was_wrong(now)
    }
}
