//! Retention. A node's oldest records are folded into a digest, which is the state that they lead
//! to, and are then deleted. The state that follows from the digest and the rest is the very one
//! that followed from all of them, so pruning changes no finding, verdict or count.

use std::ops::ControlFlow;

use jiff::{SignedDuration, Timestamp};

use super::{Fleet, Result, node::NodeState};
use crate::store::{Digest, Horizon, Position};

impl Fleet {
    /// The nodes, and the time before which their records have expired. That is counted back from
    /// the fleet's newest record if the clock is later, so a clock that jumps ahead prunes nothing.
    pub(crate) fn expiry(&self, retain: SignedDuration) -> Result<(Vec<String>, Timestamp)> {
        self.refresh()?;
        let newest = self.replica.view().newest_record();
        let before =
            newest.and_then(|newest| newest.min(Timestamp::now()).checked_sub(retain).ok());
        let nodes = self.store.changes(Position::START)?.into_iter().map(|change| change.node);
        Ok((nodes.collect(), before.unwrap_or(Timestamp::MIN)))
    }

    /// Prunes the node's records from before `time`, and counts them. Ingest goes on meanwhile.
    pub(crate) fn prune(&self, node: &str, time: Timestamp) -> Result<u64> {
        let upkeep = self.store.upkeep();
        if !upkeep.has_records_before(node, time)? {
            return Ok(0);
        }
        let rewrite = self.store.last_rewrite(Some(node))?;
        let (mut state, from) = NodeState::digested(&*self.store, node, &self.analyst.pins(node))?;
        let (mut last_second, mut in_order) = (None, true);
        self.store.history(node, Position::START, &mut |position, packed| {
            match packed.unpack() {
                Ok(record) if record.time.as_second() >= time.as_second() => {
                    return ControlFlow::Break(());
                }
                Ok(record) => {
                    in_order &= state.observe(position, &record).is_ok();
                    last_second = Some(record.time.as_second());
                }
                Err(_damaged) => state.through = state.through.max(position),
            }
            ControlFlow::Continue(())
        })?;
        in_order &= self.store.last_rewrite(Some(node))? == rewrite;
        let Some((second, body)) = last_second.zip(state.encode()).filter(|_| in_order) else {
            return Ok(0);
        };
        let horizon = Horizon { second, position: state.through };
        let pruned =
            upkeep.prune(node, from, &Digest { horizon, format: NodeState::FORMAT, body })?;
        if pruned > 0 {
            self.replica.set_horizon(node, Some(horizon));
        }
        Ok(pruned)
    }

    /// Frees the room that pruning has left.
    pub(crate) fn reclaim(&self, before: Timestamp) -> Result<()> {
        Ok(self.store.upkeep().reclaim(before)?)
    }

    /// Rewrites the digests that an earlier release made, and counts them. The analysis comes first,
    /// since a digest must have the pins that its rollouts need.
    pub(crate) fn migrate_digests(&self) -> Result<usize> {
        let upkeep = self.store.upkeep();
        let nodes = upkeep.digests_in_format(NodeState::FORMAT_4)?;
        if !nodes.is_empty() {
            self.refresh()?;
        }
        for node in &nodes {
            let (state, horizon) =
                NodeState::digested(&*self.store, node, &self.analyst.pins(node))?;
            if let Some((horizon, body)) = horizon.zip(state.encode()) {
                upkeep.prune(
                    node,
                    Some(horizon),
                    &Digest { horizon, format: NodeState::FORMAT, body },
                )?;
            }
        }
        Ok(nodes.len())
    }
}
