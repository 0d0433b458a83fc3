//! `gpuvitals retest`: asks agents for runs now.

use std::{collections::BTreeMap, time::Duration};

use gpuvitals_model::{Case, text::count};
use gpuvitals_proto::v1::{
    RetestProgress, RetestRequest, nodes_service_client::NodesServiceClient,
};
use indicatif::ProgressBar;
use serde::Serialize;

use crate::{
    access::{LARGEST_ANSWER, Link, Remote},
    exit::Exit,
    output::{Output, Page},
    suites::SuiteName,
};

/// Without --wait, long enough to hear from agents that cannot run at all.
const FIRST_ANSWERS: Duration = Duration::from_secs(1);

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The nodes to test
    #[arg(value_name = "NODE", required_unless_present = "all", conflicts_with = "all")]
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
    /// Run this built-in suite, or the cases in this file, in place of the node's own tests
    #[arg(long, value_name = "SUITE", conflicts_with = "cases")]
    suite: Option<SuiteName>,
    /// Run this case in place of the node's own tests. May be repeated
    #[arg(long = "case", value_name = "CASE")]
    cases: Vec<Case>,
    /// Return only when the runs are stored and analysed
    #[arg(long)]
    wait: bool,
    /// Wait no longer than this
    #[arg(long, value_name = "DURATION", default_value = "1h", requires = "wait")]
    timeout: humantime::Duration,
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
}

#[derive(Debug, Serialize)]
struct Answer {
    nodes: Vec<Node>,
}

impl From<RetestProgress> for Node {
    fn from(RetestProgress { node: name, finished, runs, obstacle }: RetestProgress) -> Self {
        let state = match (finished, &obstacle) {
            (false, _) => State::Running,
            (true, None) => State::Done,
            (true, Some(_)) => State::CouldNot,
        };
        Self { name, state, runs, obstacle }
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    let answer = Answer { nodes: args.remote.call(async |link| ask(link, &args).await)? };
    args.output.print(&answer, |page| describe(page, &answer.nodes, args.runs))?;
    let served =
        |node: &Node| node.state == State::Done || (node.state == State::Running && !args.wait);
    let all_served = !answer.nodes.is_empty() && answer.nodes.iter().all(served);
    Ok(if all_served { Exit::Fine } else { Exit::NoVerdict })
}

async fn ask(link: Link, args: &Args) -> anyhow::Result<Vec<Node>> {
    let (suite, cases) = match &args.suite {
        Some(SuiteName::BuiltIn(suite)) => (Some(suite.to_string()), Vec::new()),
        Some(SuiteName::File(file)) => {
            (None, file.read(&[])?.entries.into_iter().map(|entry| entry.case).collect())
        }
        None => (None, args.cases.clone()),
    };
    let request = RetestRequest {
        nodes: args.nodes.clone(),
        all: args.all,
        runs: args.runs,
        stacks: args.stacks.clone(),
        suite,
        cases: cases.iter().map(Case::to_string).collect(),
    };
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
    let patience = if args.wait { *args.timeout } else { FIRST_ANSWERS };
    let followed = tokio::time::timeout(patience, follow).await;
    bar.finish_and_clear();
    followed.unwrap_or(Ok(()))?;
    Ok(nodes.into_values().map(Node::from).collect())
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
        (State::CouldNot, format!("could not make {runs}:")),
    ] {
        match those(state).count() {
            0 => {}
            number => page.line(format!("{} {did}", count(number, "node"))),
        }
    }
    if those(State::CouldNot).next().is_some() {
        page.line("");
        let row = |node: &Node| {
            [node.name.clone(), node.runs.to_string(), node.obstacle.clone().unwrap_or_default()]
        };
        page.table(["NODE", "RUNS", "WHY"], those(State::CouldNot).map(row));
    }
}
