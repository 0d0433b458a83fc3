//! `gpuvitals retest`: asks agents for runs now.

use std::{collections::BTreeMap, time::Duration};

use gpuvitals_model::{Case, Verdict, text::count};
use gpuvitals_proto::v1::{
    RetestProgress, RetestRequest, nodes_service_client::NodesServiceClient,
};
use indicatif::ProgressBar;
use serde::Serialize;

use crate::{
    access::{LARGEST_ANSWER, Link, Remote},
    exit::Exit,
    output::{Output, Page},
    suites::{BurnInArgs, SuiteName},
};

/// Without --wait, long enough to hear from agents that cannot run at all.
const FIRST_ANSWERS: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit codes with --wait: 0 all passed; 1 a node is faulty or computed wrong results; \
    2 the collector could not be asked; 3 a node has no verdict; 4 a stack is defective in the --suite or --case."
)]
pub(crate) struct Args {
    /// Nodes or hostlists, as in gpu[04-07,12]
    #[arg(value_name = "NODES", required_unless_present = "all", conflicts_with = "all")]
    nodes: Vec<String>,
    /// Test every node that has an agent
    #[arg(long)]
    all: bool,
    /// How many runs each should make
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100))]
    runs: u32,
    /// Test only this stack of each node. May be repeated
    #[arg(long = "stack", value_name = "NAME")]
    stacks: Vec<String>,
    /// Run this built-in suite, or the cases in this file, in place of the node's own tests. Those
    /// follow burn-in, so that a repaired node is healthy again
    #[arg(long, value_name = "SUITE", conflicts_with = "cases")]
    suite: Option<SuiteName>,
    #[command(flatten)]
    burn_in: BurnInArgs,
    /// Run this case in place of the node's own tests. May be repeated
    #[arg(long = "case", value_name = "CASE")]
    cases: Vec<Case>,
    /// Return only when the runs are stored and analysed
    #[arg(long)]
    wait: bool,
    /// Wait no longer than this [default: 1h, and for burn-in 1d]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration, requires = "wait")]
    timeout: Option<Duration>,
    #[command(flatten)]
    remote: Remote,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
enum State {
    Running,
    Done,
    CouldNot,
}

#[derive(Debug, Serialize)]
struct Node {
    name: String,
    state: State,
    runs: u32,
    obstacle: Option<String>,
    /// None until it has made a run.
    verdict: Option<Verdict>,
    summary: Option<String>,
}

#[derive(Debug, Serialize)]
struct Answer {
    nodes: Vec<Node>,
}

impl Node {
    fn standing(&self) -> Verdict {
        self.verdict.unwrap_or(Verdict::NoVerdict)
    }
}

impl From<RetestProgress> for Node {
    fn from(
        RetestProgress { node: name, finished, runs, obstacle, verdict, summary }: RetestProgress,
    ) -> Self {
        let state = match (finished, &obstacle) {
            (false, _) => State::Running,
            (true, None) => State::Done,
            (true, Some(_)) => State::CouldNot,
        };
        let unjudged =
            "No verdict: its runs have no results, or the collector is too old to judge them";
        let summary = summary.or_else(|| (state == State::Done).then(|| unjudged.into()));
        Self {
            name,
            state,
            runs,
            obstacle,
            verdict: verdict.and_then(|it| it.parse().ok()),
            summary,
        }
    }
}

pub(crate) fn run(mut args: Args) -> anyhow::Result<Exit> {
    let request = request(&args)?;
    let patience = match args.timeout {
        _ if !args.wait => FIRST_ANSWERS,
        None => Duration::from_hours(if request.then_own_tests { 24 } else { 1 }),
        Some(timeout) => timeout,
    };
    if args.wait {
        args.remote.limit_to(patience);
    }
    let answer =
        Answer { nodes: args.remote.call(async |link| ask(link, request, patience).await)? };
    args.output.print(&answer, |page| describe(page, &answer.nodes, args.runs))?;
    Ok(exit(&answer.nodes, &args))
}

fn request(args: &Args) -> anyhow::Result<RetestRequest> {
    let burn_in = args.burn_in.cases(args.suite.as_slice())?;
    let then_own_tests = burn_in.is_some();
    let (suite, cases) = match &args.suite {
        _ if then_own_tests => (None, burn_in.unwrap_or_default()),
        Some(SuiteName::BuiltIn(suite)) => (Some(suite.to_string()), Vec::new()),
        Some(SuiteName::File(file)) => {
            (None, file.read(&[])?.entries.into_iter().map(|entry| entry.case).collect())
        }
        None => (None, args.cases.clone()),
    };
    Ok(RetestRequest {
        nodes: args.nodes.clone(),
        all: args.all,
        runs: args.runs,
        stacks: args.stacks.clone(),
        suite,
        cases: cases.iter().map(Case::to_string).collect(),
        then_own_tests,
    })
}

async fn ask(link: Link, request: RetestRequest, patience: Duration) -> anyhow::Result<Vec<Node>> {
    let mut client = NodesServiceClient::new(link).max_decoding_message_size(LARGEST_ANSWER);
    let mut updates = client.retest(request).await?.into_inner();
    let first = updates.message().await?.unwrap_or_default().nodes;
    let bar = ProgressBar::new(first.iter().filter(|node| !node.finished).count() as u64);
    let mut nodes: BTreeMap<_, _> =
        first.into_iter().map(|node| (node.node.clone(), node)).collect();
    let follow = async {
        while let Some(update) = updates.message().await? {
            bar.inc(update.nodes.len() as u64);
            nodes.extend(update.nodes.into_iter().map(|node| (node.node.clone(), node)));
        }
        anyhow::Ok(())
    };
    let followed = tokio::time::timeout(patience, follow).await;
    bar.finish_and_clear();
    followed.unwrap_or(Ok(()))?;
    Ok(nodes.into_values().map(Node::from).collect())
}

fn exit(nodes: &[Node], args: &Args) -> Exit {
    let served =
        |node: &Node| node.state == State::Done || (node.state == State::Running && !args.wait);
    let all_served = !nodes.is_empty() && nodes.iter().all(served);
    let any = |verdict| args.wait && nodes.iter().any(|node| node.standing() == verdict);
    match () {
        () if any(Verdict::Faulty) => Exit::Stop,
        () if !all_served || any(Verdict::NoVerdict) => Exit::NoVerdict,
        // In a node's own tests, a stack's defect is for the gate to judge.
        () if any(Verdict::StackDefective) && (args.suite.is_some() || !args.cases.is_empty()) => {
            Exit::StackDefective
        }
        () => Exit::Fine,
    }
}

fn describe(page: &mut Page, nodes: &[Node], runs: u32) {
    if nodes.is_empty() {
        return page.line("No agent has connected to this collector, so nothing was asked.");
    }
    let those = |state| nodes.iter().filter(move |node| node.state == state);
    let runs = count(runs as usize, "run");
    for (state, did) in [
        (State::Done, format!("made {runs}")),
        (State::Running, format!("took the request for {runs}, not yet finished")),
        (State::CouldNot, format!("could not make {runs}")),
    ] {
        match those(state).count() {
            0 => {}
            number => page.line(format!("{} {did}", count(number, "node"))),
        }
    }
    let mut finished = Vec::from_iter(
        nodes.iter().filter(|node| node.summary.is_some() || node.obstacle.is_some()),
    );
    finished.sort_by_key(|node| node.standing());
    if !finished.is_empty() {
        page.line("");
        let row = |node: &Node| {
            let words =
                Vec::from_iter(node.summary.iter().chain(&node.obstacle).cloned()).join("; ");
            [node.name.clone(), node.runs.to_string(), words]
        };
        page.table(["NODE", "RUNS", "VERDICT"], finished.into_iter().map(row));
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        args: Args,
    }

    #[test]
    fn runs_that_nobody_judged_are_no_pass() {
        let Flags { args } = Flags::parse_from(["retest", "n1", "--wait"]);
        for (verdict, code) in [(None, Exit::NoVerdict), (Some("healthy".into()), Exit::Fine)] {
            let progress =
                RetestProgress { finished: true, runs: 1, verdict, ..Default::default() };
            assert_eq!(exit(&[progress.into()], &args), code);
        }
    }
}
