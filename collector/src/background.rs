//! What a running collector does unasked: it keeps the analysis fresh, asks for the runs that the
//! analysis wants, saves what makes a restart quick, and prunes old records. Of collectors that share
//! a store, only the one that leads saves and prunes.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::SignedDuration;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::{Fleet, FleetError, reruns::Pacer};

const SHORTEST_REST: Duration = Duration::from_millis(250);
/// What a run should at most wait for its finding: one analysis that missed it, a rest, and the next.
const FINDINGS_WITHIN: Duration = Duration::from_millis(1600);
const AFTER_FAILURE: Duration = Duration::from_secs(2);
const CHECK_UNSAVED_EVERY: Duration = Duration::from_millis(500);
const SAVE_EVERY: Duration = Duration::from_secs(60);
/// Records that a restart may have to read again: about two seconds of work.
const UNSAVED_RECORDS: u64 = 25_000;
/// Each pruning rewrites every node's digest.
const PRUNE_EVERY: Duration = Duration::from_secs(12 * 3600);

pub(crate) async fn run(fleet: Arc<Fleet>, stop: CancellationToken) {
    tokio::join!(
        keep_fresh(&fleet, &stop),
        keep_saved(&fleet, &stop),
        stop.run_until_cancelled(keep_pruned(&fleet))
    );
}

async fn keep_pruned(fleet: &Arc<Fleet>) {
    while !fleet.lease.leads() {
        sleep(AFTER_FAILURE).await;
    }
    match fleet.with(Fleet::migrate_digests).await {
        Ok(0) => {}
        Ok(nodes) => tracing::info!("migrated the pruned history of {nodes} nodes"),
        Err(error) => tracing::error!("cannot migrate pruned history: {error}"),
    }
    let Some(retain) = fleet.bounds.retain else { return };
    let retain = SignedDuration::try_from(retain).unwrap_or(SignedDuration::MAX);
    loop {
        while !fleet.lease.leads() {
            sleep(AFTER_FAILURE).await;
        }
        match prune(fleet, retain).await {
            Ok(0) => {}
            Ok(records) => tracing::info!("pruned {records} records"),
            Err(error) => tracing::error!("cannot prune: {error}"),
        }
        // If it no longer leads, it was cut short, and may have to go on.
        if fleet.lease.leads() {
            sleep(PRUNE_EVERY).await;
        }
    }
}

/// A node at a time, so that neither ingest nor shutdown waits for the rest.
async fn prune(fleet: &Arc<Fleet>, retain: SignedDuration) -> Result<u64, FleetError> {
    let (nodes, before) = fleet.with(move |fleet| fleet.expiry(retain)).await?;
    let mut pruned = 0;
    for node in nodes.into_iter().take_while(|_| fleet.lease.leads()) {
        match fleet.with(move |fleet| fleet.prune(&node, before)).await {
            Ok(records) => pruned += records,
            Err(error) => tracing::error!("cannot prune a node: {error}"),
        }
    }
    fleet.with(move |fleet| fleet.reclaim(before)).await.map(|()| pruned)
}

async fn keep_fresh(fleet: &Arc<Fleet>, stop: &CancellationToken) {
    let mut pacer = Pacer::default();
    loop {
        let begun = Instant::now();
        let rest = match fleet.with(Fleet::refresh).await {
            Ok(snapshot) => {
                pacer.ask(&snapshot.analysis.reruns(), &fleet.agents, Instant::now());
                rest_after(begun.elapsed())
            }
            // That has been logged, and costs nothing to ask about again.
            Err(_) if fleet.lease.check().is_err() => SHORTEST_REST,
            Err(error) => {
                tracing::error!("the analysis failed: {error}");
                AFTER_FAILURE
            }
        };
        if stop.run_until_cancelled(sleep(rest)).await.is_none() {
            return;
        }
    }
}

/// Leaves ingest as much of the processor as prompt findings allow.
fn rest_after(analysis: Duration) -> Duration {
    let affordable = FINDINGS_WITHIN.saturating_sub(2 * analysis);
    (4 * analysis).min(affordable).max(analysis / 2).max(SHORTEST_REST)
}

async fn keep_saved(fleet: &Arc<Fleet>, stop: &CancellationToken) {
    let (mut saved_all, mut rest) = (Instant::now(), CHECK_UNSAVED_EVERY);
    while stop.run_until_cancelled(sleep(rest)).await.is_some() {
        if !fleet.lease.leads() {
            continue;
        }
        let saved = if saved_all.elapsed() < SAVE_EVERY {
            fleet.with(|fleet| Ok(fleet.replica.save_checkpoints(UNSAVED_RECORDS)?)).await
        } else {
            saved_all = Instant::now();
            fleet.with(Fleet::save_all).await
        };
        let saved = saved.inspect_err(|error| tracing::error!("cannot save: {error}"));
        rest = if saved.is_ok() { CHECK_UNSAVED_EVERY } else { AFTER_FAILURE };
    }
}
