//! `gpuvitals retire`: takes nodes out of the fleet, or puts them back.

use gpuvitals_model::text::count;
use gpuvitals_proto::v1::{
    RetireRequest, RetireResponse, nodes_service_client::NodesServiceClient,
};

use crate::{access::Access, exit::Exit, output::Output};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Nodes or hostlists, as in gpu[04-07,12]. With none, lists the nodes that are retired
    #[arg(value_name = "NODES")]
    nodes: Vec<String>,
    /// Put them back
    #[arg(long, requires = "nodes")]
    undo: bool,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(Args { nodes, undo, access, output }: Args) -> anyhow::Result<Exit> {
    let request = RetireRequest { nodes, undo };
    let RetireResponse { retired, nodes } = access
        .call(async |link| Ok(NodesServiceClient::new(link).retire(request).await?.into_inner()))?;
    output.print(&serde_json::json!({ "retired": retired }), |page| {
        match count(nodes.len(), "node") {
            nodes if undo => page.line(format!("Put {nodes} back.")),
            named if !nodes.is_empty() => {
                page.line(format!("Retired {named}. A node that reports again is back by itself."));
            }
            _ if retired.is_empty() => page.line("No node is retired."),
            _ => retired.iter().for_each(|node| page.line(node)),
        }
    })?;
    Ok(Exit::Fine)
}
