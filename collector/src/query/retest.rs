//! An operator's request for runs: passed on to the agents, with their answers streamed back.

use std::{collections::BTreeSet, sync::Arc};

use gpuvitals_model::{
    Blame, Body, Class, Run, RunRequest, Tests, Verdict,
    finding::{Cause, Kind},
    health::Health,
    node::Reason,
};
use gpuvitals_proto::v1::{self, RetestProgress, RetestRequest, RetestResponse, RunReply};
use tokio::{sync::mpsc, task::JoinSet};
use tonic::Status;

use crate::{Fleet, FleetError, store::Position};

const MOST_RUNS: u32 = 100;
const REASON: &str = "an operator asked";

pub(super) async fn start(
    fleet: &Arc<Fleet>,
    RetestRequest { nodes, all, runs, stacks, suite, cases, then_own_tests }: RetestRequest,
) -> Result<mpsc::Receiver<Result<RetestResponse, Status>>, Status> {
    if !(1..=MOST_RUNS).contains(&runs) {
        return Err(Status::invalid_argument(format!("ask for 1 to {MOST_RUNS} runs, not {runs}")));
    }
    let request = v1::RunRequest { id: 0, runs, reason: REASON.into(), stacks, suite, cases };
    let request =
        RunRequest::try_from(request).map_err(|why| Status::invalid_argument(why.to_string()))?;
    let (retired, before) =
        fleet.with(|fleet| Ok::<_, FleetError>((fleet.retired()?, fleet.head()?))).await?;
    let mut nodes = BTreeSet::from_iter(fleet.resolve(&nodes)?);
    if all {
        let agents = fleet.agents.last_heard().into_iter().map(|(node, _)| node);
        nodes.extend(agents.filter(|node| !retired.contains(node)));
    }

    let mut working = JoinSet::new();
    let ask = |node: String| match fleet.agents.ask(&node, request.clone()) {
        Err(why) => RetestProgress {
            node,
            finished: true,
            obstacle: Some(why.to_string()),
            ..Default::default()
        },
        Ok(reply) => {
            let (fleet, name) = (Arc::clone(fleet), node.clone());
            working.spawn(async move {
                let mut progress = outcome(name, runs, reply.await.ok());
                if then_own_tests && progress.obstacle.is_none() {
                    progress.obstacle = follow_up(&fleet, &progress.node).await.err();
                }
                progress
            });
            RetestProgress { node, ..Default::default() }
        }
    };
    let first = RetestResponse { nodes: nodes.into_iter().map(ask).collect() };

    let (updates, responses) = mpsc::channel(16);
    let fleet = Arc::clone(fleet);
    // It goes on when the caller leaves, since the nodes' own tests may still be due.
    tokio::spawn(async move {
        updates.send(Ok(first)).await.ok();
        while let Some(next) = working.join_next().await {
            let others = std::iter::from_fn(|| working.try_join_next());
            let finished = Vec::from_iter([next].into_iter().chain(others).flatten());
            if !updates.is_closed() {
                let judged = fleet.with(move |fleet| judge(fleet, finished, before)).await;
                updates
                    .send(judged.map(|nodes| RetestResponse { nodes }).map_err(Status::from))
                    .await
                    .ok();
            }
        }
    });
    Ok(responses)
}

/// What else a repaired node must pass: the cases that it has failed, and its own tests.
async fn follow_up(fleet: &Arc<Fleet>, node: &str) -> Result<(), String> {
    let snapshot = fleet.with(Fleet::refresh).await.map_err(|why| why.to_string())?;
    let failing =
        snapshot.health_state(node).map(|it| it.failing_cases()).filter(|it| !it.is_empty());
    drop(snapshot);
    for tests in failing.map(Tests::Cases).into_iter().chain([Tests::Configured]) {
        let request = RunRequest { tests, ..RunRequest::full(1, REASON) };
        let reply = fleet.agents.ask(node, request).map_err(|why| why.to_string())?;
        outcome(node.into(), 1, reply.await.ok()).obstacle.map_or(Ok(()), Err)?;
    }
    Ok(())
}

fn outcome(node: String, asked: u32, reply: Option<RunReply>) -> RetestProgress {
    let (runs, obstacle) = match reply {
        None => (0, Some("its agent disconnected before it had finished".to_owned())),
        Some(RunReply { runs, obstacle: None, .. }) if runs < asked => {
            (runs, Some("its agent gave no reason".to_owned()))
        }
        Some(RunReply { runs, obstacle, .. }) => (runs, obstacle),
    };
    RetestProgress { node, finished: true, runs, obstacle, ..Default::default() }
}

/// By the runs that each has made since `before`, and by all else that stands against it. A gate that
/// is asked next knows of those runs.
fn judge(
    fleet: &Fleet,
    mut nodes: Vec<RetestProgress>,
    before: Position,
) -> Result<Vec<RetestProgress>, FleetError> {
    let snapshot = fleet.refresh()?;
    for progress in &mut nodes {
        let mut runs = Vec::new();
        fleet.each_record(&progress.node, before, |record| match record.body {
            Body::Run(run) if !run.results.is_empty() => runs.push(run),
            _ => {}
        })?;
        let status = fleet.node(&snapshot, &progress.node).map(|(status, _)| status);
        let worst = status
            .as_ref()
            .and_then(|node| Some((node.health, node.explain(node.reasons.first()?))));
        let fault =
            worst.clone().filter(|(health, _)| *health == Health::Faulty).map(|(_, why)| why);
        // Whoever is to blame, a GPU that computed wrong results has not passed.
        let wrong = runs.iter().flat_map(|run| &run.results).find_map(|result| {
            let failure = result.outcome.failure()?;
            (failure.class == Class::WrongResult && failure.blame != Blame::Stack)
                .then(|| format!("{} in {}", failure.class, result.case))
        });
        let (verdict, summary) = match fault.or(wrong) {
            Some(reason) => (Verdict::Faulty, format!("Faulty: {reason}")),
            None if runs.is_empty()
                || (progress.obstacle.is_some() && Verdict::of(&runs, &[]) == Verdict::Healthy) =>
            {
                continue;
            }
            None => (Verdict::of(&runs, &[]), Verdict::explain(&runs, &[])),
        };
        let reasons = status.iter().flat_map(|node| &node.reasons);
        let doubt =
            reasons.filter_map(|it| snapshot.analysis.finding(it.finding.as_ref()?)).find(|it| {
                it.kind == Kind::WrongResult && matches!(it.cause, Cause::Gpu | Cause::Node)
            });
        let is_its_own = |it: &&Reason| {
            let finding = it.finding.as_ref().and_then(|id| snapshot.analysis.finding(id));
            it.health != Health::Healthy
                && finding.is_none_or(|it| matches!(it.cause, Cause::Gpu | Cause::Node))
        };
        // A burn-in is the proof for returning a node to service.
        let blemish =
            (status.as_ref().filter(|_| runs.iter().any(Run::is_a_burn_in))).and_then(|node| {
                node.reasons.iter().find(is_its_own).map(|it| (it.health, node.explain(it)))
            });
        let (verdict, summary) = match (verdict, doubt, blemish.as_ref().or(worst.as_ref())) {
            (Verdict::Healthy | Verdict::StackDefective, Some(finding), _) => (
                Verdict::NoVerdict,
                format!("No verdict until it passes --suite burn-in: {}", finding.summary),
            ),
            (Verdict::Healthy, _, Some((health, why))) if blemish.is_some() => (
                Verdict::NoVerdict,
                format!("No verdict: these tests passed, but it is still {health}: {why}"),
            ),
            (Verdict::Healthy, _, Some((health, why))) if *health != Health::Healthy => {
                (verdict, format!("These tests passed, but it is {health}: {why}"))
            }
            _ => (verdict, summary),
        };
        (progress.verdict, progress.summary) = (Some(verdict.to_string()), Some(summary));
    }
    Ok(nodes)
}
