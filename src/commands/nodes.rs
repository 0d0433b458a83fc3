//! `gpuvitals nodes`: the health of the fleet or of some nodes, or one node in full.

use std::collections::BTreeMap;

use gpuvitals_model::{
    health::Health,
    hostlist,
    node::{NodeFilter, NodeHistory, NodeStatus},
};
use gpuvitals_proto::{
    required,
    v1::{GetNodeRequest, ListNodesRequest, nodes_service_client::NodesServiceClient},
    word,
};
use jiff::Timestamp;
use serde::Serialize;
use tonic::{Code, Status};

use crate::{
    access::{Access, LARGEST_ANSWER, Link},
    exit::Exit,
    node_pages,
    output::Output,
};

const LISTED: u32 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    #[default]
    Table,
    Json,
    Hostlist,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// One node, to show it in full, or a hostlist as in gpu[04-07,12]
    nodes: Option<String>,
    /// Only nodes with this health: healthy, untested, degraded, silent or faulty
    #[arg(long, value_parser = |text: &str| word::<Health>("health", text))]
    health: Option<Health>,
    /// Only nodes that run this in any stack. cudnn=9.1 stands for every 9.1.x, and cudnn==9.1 for
    /// just that. May be repeated
    #[arg(long, value_name = "COMPONENT=VERSION")]
    runs: Vec<String>,
    /// Only nodes in this rack
    #[arg(long)]
    rack: Option<String>,
    /// Only nodes with a version that most nodes with their GPUs do not have
    #[arg(long)]
    differ: bool,
    /// List every node in the table, and not only the worst 1,000. Other formats always have them all
    #[arg(long)]
    all: bool,
    /// How to print the results. A hostlist is one line for scontrol or pdsh
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(Debug, Serialize)]
pub(super) struct Answer {
    pub(super) as_of: Timestamp,
    pub(super) nodes: Vec<NodeStatus>,
    #[serde(skip_serializing_if = "Option::is_none")]
    history: Option<NodeHistory>,
    #[serde(skip)]
    unlisted: BTreeMap<Health, usize>,
}

pub(crate) fn run(
    Args { nodes, health, runs, rack, differ, all, format, access }: Args,
) -> anyhow::Result<Exit> {
    let name = nodes
        .clone()
        .filter(|_| (health, &rack, differ) == (None, &None, false) && runs.is_empty());
    let filter = Some(NodeFilter { nodes, health, runs, rack, differ })
        .filter(|it| *it != NodeFilter::default());
    let is_filtered = filter.is_some();
    let answer = access.call(async |link| {
        if let Some(name) = name {
            // A node's own name may look like a list.
            let is_a_list = !hostlist::is_plain(&name);
            match get(link.clone(), name).await {
                Err(error)
                    if is_a_list
                        && error
                            .downcast_ref()
                            .is_some_and(|it: &Status| it.code() == Code::NotFound) => {}
                answer => return answer,
            }
        }
        let worst = if all || format != Format::Table { 0 } else { LISTED };
        ask(
            link,
            ListNodesRequest {
                with_gpus: format == Format::Json,
                worst,
                filter: filter.map(Into::into),
            },
        )
        .await
    })?;
    let names = || answer.nodes.iter().map(|node| &node.name);
    if let Some(name) = names().find(|name| format == Format::Hostlist && !hostlist::is_plain(name))
    {
        anyhow::bail!("no hostlist can name the node {name:?}; use --format json");
    }
    Output::json_if(format == Format::Json).print(&answer, |page| {
        match (&answer.nodes[..], &answer.history) {
            _ if format == Format::Hostlist => page.line(hostlist::fold(names())),
            ([node], Some(history)) => node_pages::node(page, node, history, answer.as_of),
            ([], _) if is_filtered => page.line("No node matches."),
            (nodes, _) => node_pages::fleet(page, nodes, &answer.unlisted, answer.as_of),
        }
    })?;
    Ok(Exit::Fine)
}

pub(super) async fn list(link: Link, with_gpus: bool) -> anyhow::Result<Answer> {
    ask(link, ListNodesRequest { with_gpus, worst: 0, filter: None }).await
}

async fn ask(link: Link, request: ListNodesRequest) -> anyhow::Result<Answer> {
    let mut client = NodesServiceClient::new(link).max_decoding_message_size(LARGEST_ANSWER);
    let has_filter = request.filter.is_some();
    let answer = client.list_nodes(request).await?.into_inner();
    anyhow::ensure!(
        answer.filtered || !has_filter,
        "the collector is too old for filters; upgrade it"
    );
    let counted =
        |(health, nodes): (String, u32)| anyhow::Ok((word("health", &health)?, nodes as usize));
    Ok(Answer {
        as_of: required("time", answer.as_of)?.try_into()?,
        nodes: answer.nodes.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
        history: None,
        unlisted: answer.unlisted.into_iter().map(counted).collect::<Result<_, _>>()?,
    })
}

async fn get(link: Link, name: String) -> anyhow::Result<Answer> {
    let mut client = NodesServiceClient::new(link).max_decoding_message_size(LARGEST_ANSWER);
    let answer = client.get_node(GetNodeRequest { name }).await?.into_inner();
    Ok(Answer {
        as_of: required("time", answer.as_of)?.try_into()?,
        nodes: vec![required("node", answer.node)?.try_into()?],
        history: Some(required("history", answer.history)?.try_into()?),
        unlisted: BTreeMap::new(),
    })
}
