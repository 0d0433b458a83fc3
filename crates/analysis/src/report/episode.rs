//! When a finding's present episode began. An acknowledgement from before then was given for an
//! episode that has ended, and no longer holds.

use std::cmp::Reverse;

use gpuvitals_model::finding::{Kind, Standing};

use super::{Claim, Culprit, stays};
use crate::{
    clock::{NEVER, Tick},
    history::{History, Stay},
    version::Version,
};

/// `claims` are those of one finding, the worst first.
pub(super) fn began(history: &History, claims: &[&Claim]) -> Tick {
    let is_past = |claim: &Claim| claim.standing == Standing::Recovered;
    match (&claims[0].culprit, claims[0].kind) {
        // The cost of a version is accepted for every node that takes it, at any time.
        (Culprit::Upgrade { .. }, Kind::Slower | Kind::MoreMemory | Kind::NumericsChanged) => 0,
        (Culprit::Upgrade { versions, .. }, _) if claims.iter().all(|it| it.signal.is_some()) => {
            running_since(claims.iter().flat_map(|claim| stays(history, claim)), versions)
        }
        _ => {
            let present = claims.iter().filter(|claim| is_past(claim) == is_past(claims[0]));
            present.map(|claim| claim.opened).min().unwrap_or(0)
        }
    }
}

/// The start of the latest span in which one of these stays' nodes always had the versions.
fn running_since<'h>(harmed: impl Iterator<Item = Stay<'h>>, versions: &[Version]) -> Tick {
    let lacks_them = |stay: &Stay<'_>| !versions.iter().all(|it| stay.versions.holds(it));
    let mut spans = Vec::from_iter(
        harmed.map(|stay| (stay.start, stay.later().find(lacks_them).map_or(NEVER, |it| it.start))),
    );
    spans.sort_unstable_by_key(|&(_, end)| Reverse(end));
    let mut since = spans.first().map_or(0, |span| span.0);
    for (start, end) in spans {
        if end >= since {
            since = since.min(start);
        }
    }
    since
}
