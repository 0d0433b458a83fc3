//! One collector among several that share a store. They never talk to each other: twice a second
//! each checks in with the store, tells of its agents, learns of the others', and exchanges requests.
//! The one that has run longest leads: it does the work that needs doing only once.

#[cfg(test)]
mod postgres_tests;
mod publishing;
mod relay;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{task::spawn_blocking, time::sleep};
use tokio_util::sync::CancellationToken;

use self::relay::Relay;
use crate::{
    Fleet, FleetError, StoreError,
    store::peers::{CollectorId, MembershipVersion, Peers},
};

const CHECK_IN_EVERY: Duration = Duration::from_millis(500);
const RELOAD_HORIZONS_EVERY: Duration = Duration::from_secs(30);

pub(crate) struct Member {
    id: CollectorId,
    edition: MembershipVersion,
    collectors: Vec<CollectorId>,
    relay: Relay,
    horizons_loaded: Instant,
}

impl Member {
    /// None if the store takes only one collector. It may block.
    pub(crate) fn join(fleet: &Fleet) -> Result<Option<Self>, FleetError> {
        let Some(peers) = fleet.peers() else { return Ok(None) };
        let mut member = Self {
            id: CollectorId(rand::random()),
            edition: MembershipVersion::default(),
            collectors: Vec::new(),
            relay: Relay::default(),
            horizons_loaded: Instant::now(),
        };
        member.check_in(fleet, peers).map(|()| Some(member))
    }

    fn check_in(&mut self, fleet: &Fleet, peers: &dyn Peers) -> Result<(), FleetError> {
        fleet.replica.ensure_nothing_was_lost()?;
        let news = fleet.agents.news(self.id);
        peers.check_in(self.id, &news)?;
        fleet.agents.mark_published(&news);

        let mut membership = peers.membership(self.edition)?;
        // One that was taken for dead is back, and so are those of its agents that never left.
        if !membership.collectors.iter().all(|it| self.collectors.contains(it)) {
            membership = peers.membership(MembershipVersion::default())?;
        }
        membership.presences.iter().for_each(|presence| fleet.replica.introduce(&presence.node));
        fleet.agents.learn(Some(self.id), &membership);
        (self.edition, self.collectors) = (membership.edition, membership.collectors);

        self.relay.exchange(self.id, &self.collectors, peers, &fleet.agents)?;
        if self.horizons_loaded.elapsed() > RELOAD_HORIZONS_EVERY {
            fleet.replica.reload_horizons()?;
            self.horizons_loaded = Instant::now();
        }
        fleet.lease.confirm(self.collectors.first() == Some(&self.id));
        Ok(())
    }

    /// Fails only if this collector cannot go on. A failed turn excuses no agent's silence: only the
    /// store can tell whether another collector was listening.
    fn tick(&mut self, fleet: &Fleet) -> Result<(), FleetError> {
        let Some(peers) = fleet.peers() else { return Ok(()) };
        let Err(error) = self.check_in(fleet, peers) else { return Ok(()) };
        fleet.lease.lose(match &error {
            FleetError::Store(StoreError::Failed(reason)) => reason,
            other => other,
        });
        if fleet.lease.check_within_grace().is_err() {
            self.relay.give_up(&fleet.agents);
        }
        match error {
            FleetError::Store(StoreError::WentBack | StoreError::Replaced) => Err(error),
            _ => Ok(()),
        }
    }

    /// Spares the others the wait for its term to end.
    fn leave(self, fleet: &Fleet) {
        if let Some(peers) = fleet.peers().filter(|_| fleet.lease.check().is_ok())
            && let Err(error) = peers.check_out(self.id)
        {
            tracing::warn!("cannot check out: {error}");
        }
    }
}

/// Goes on until `stop`, which it cancels itself if it fails.
pub(crate) async fn run(
    member: Option<Member>,
    fleet: Arc<Fleet>,
    stop: CancellationToken,
) -> Result<(), FleetError> {
    let Some(mut member) = member else { return Ok(()) };
    let _stops_the_collector = stop.clone().drop_guard();
    tokio::spawn(stop.clone().run_until_cancelled_owned(publishing::run(Arc::clone(&fleet))));
    let crashed = |error: tokio::task::JoinError| StoreError::Failed(error.to_string());
    while stop.run_until_cancelled(sleep(CHECK_IN_EVERY)).await.is_some() {
        let fleet = Arc::clone(&fleet);
        let turn = spawn_blocking(move || member.tick(&fleet).map(|()| member));
        member = turn.await.map_err(crashed)??;
    }
    Ok(spawn_blocking(move || member.leave(&fleet)).await.map_err(crashed)?)
}
