//! An operator's request for runs: passed on to the agents, with their answers streamed back.

use std::{collections::BTreeSet, sync::Arc};

use gpuvitals_model::RunRequest;
use gpuvitals_proto::v1::{self, RetestProgress, RetestRequest, RetestResponse, RunReply};
use tokio::{sync::mpsc, task::JoinSet};
use tonic::Status;

use super::unknown_node;
use crate::Fleet;

const MOST_RUNS: u32 = 100;

pub(super) fn start(
    fleet: &Arc<Fleet>,
    RetestRequest { nodes, all, runs, stacks, suite, cases }: RetestRequest,
    retired: &BTreeSet<String>,
) -> Result<mpsc::Receiver<Result<RetestResponse, Status>>, Status> {
    if !(1..=MOST_RUNS).contains(&runs) {
        return Err(Status::invalid_argument(format!("ask for 1 to {MOST_RUNS} runs, not {runs}")));
    }
    let reason = "an operator asked".into();
    let request = v1::RunRequest { id: 0, runs, reason, stacks, suite, cases };
    let request =
        RunRequest::try_from(request).map_err(|why| Status::invalid_argument(why.to_string()))?;
    if let Some(unknown) = nodes.iter().find(|node| !fleet.replica.knows(node)) {
        return Err(unknown_node(unknown));
    }
    let mut nodes = BTreeSet::from_iter(nodes);
    if all {
        let agents = fleet.agents.last_heard().into_iter().map(|(node, _)| node);
        nodes.extend(agents.filter(|node| !retired.contains(node)));
    }

    let mut working = JoinSet::new();
    let ask = |node: String| match fleet.agents.ask(&node, request.clone()) {
        Err(why) => {
            RetestProgress { node, finished: true, runs: 0, obstacle: Some(why.to_string()) }
        }
        Ok(reply) => {
            let name = node.clone();
            working.spawn(async move { outcome(name, runs, reply.await.ok()) });
            RetestProgress { node, finished: false, runs: 0, obstacle: None }
        }
    };
    let first = RetestResponse { nodes: nodes.into_iter().map(ask).collect() };

    let (updates, responses) = mpsc::channel(16);
    let fleet = Arc::clone(fleet);
    tokio::spawn(async move {
        let report = async {
            updates.send(Ok(first)).await?;
            while let Some(Ok(progress)) = working.join_next().await {
                updates.send(Ok(RetestResponse { nodes: vec![progress] })).await?;
            }
            // A gate that is asked next must know of these runs.
            match fleet.with(Fleet::refresh).await {
                Ok(_) => Ok(()),
                Err(error) => updates.send(Err(error.into())).await,
            }
        };
        tokio::select! {
            _ = report => {}
            () = updates.closed() => {}
        }
    });
    Ok(responses)
}

fn outcome(node: String, asked: u32, reply: Option<RunReply>) -> RetestProgress {
    let (runs, obstacle) = match reply {
        None => (0, Some("its agent disconnected before it had finished".to_owned())),
        Some(RunReply { runs, obstacle: None, .. }) if runs < asked => {
            (runs, Some("its agent gave no reason".to_owned()))
        }
        Some(RunReply { runs, obstacle, .. }) => (runs, obstacle),
    };
    RetestProgress { node, finished: true, runs, obstacle }
}
