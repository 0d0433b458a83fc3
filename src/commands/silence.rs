//! `gpuvitals silence`: mutes alerts and the webhook for nodes that are being worked on.

use std::time::Duration;

use gpuvitals_model::{history::Silence, hostlist::fold, text::count};
use gpuvitals_proto::v1::{SilenceRequest, nodes_service_client::NodesServiceClient};

use super::acknowledge::AuthorArgs;
use crate::{
    access::{Access, LARGEST_ANSWER},
    exit::Exit,
    finding_pages::minute,
    output::Output,
};

#[derive(Debug, clap::Args)]
#[command(after_help = "Their health still shows, and the gate judges them as before.")]
#[command(group = clap::ArgGroup::new("what").args(["length", "undo"]).requires("nodes"))]
pub(crate) struct Args {
    /// Nodes or hostlists, as in gpu[04-07,12]. With none, lists the silences in force
    #[arg(value_name = "NODES", requires = "what")]
    nodes: Vec<String>,
    /// For how long, as in 4h or 3d
    #[arg(long = "for", value_name = "DURATION", value_parser = length, requires = "note")]
    length: Option<Duration>,
    /// Why. A new silence needs one
    #[arg(long, value_name = "TEXT", requires = "length")]
    note: Option<String>,
    /// End their silences now
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    author: AuthorArgs,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

fn length(text: &str) -> Result<Duration, String> {
    let length = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    Some(length).filter(|it| it.as_secs() > 0).ok_or_else(|| "give a second or more".into())
}

pub(crate) fn run(
    Args { nodes, length, note, undo, author, access, output }: Args,
) -> anyhow::Result<Exit> {
    let seconds = length.unwrap_or_default().as_secs();
    let request =
        SilenceRequest { nodes, seconds, note: note.unwrap_or_default(), author: author.name() };
    let answer = access.call(async |link| {
        let mut client = NodesServiceClient::new(link).max_decoding_message_size(LARGEST_ANSWER);
        Ok(client.silence(request).await?.into_inner())
    })?;
    let silences =
        answer.silences.into_iter().map(Silence::try_from).collect::<Result<Vec<_>, _>>()?;
    let named = count(answer.nodes.len(), "node");
    let row = |it: &Silence| {
        [
            fold(&it.nodes),
            it.until.map(minute).unwrap_or_default(),
            it.author.clone(),
            it.note.clone(),
        ]
    };
    output.print(&serde_json::json!({ "silences": silences }), |page| {
        if undo {
            page.line(format!("Ended the silence of {named}."));
        } else if seconds > 0 {
            page.line(format!("Silenced {named}."));
        }
        match &silences[..] {
            [] => page.line("No node is silenced."),
            all => page.table(["SILENCED", "UNTIL", "BY", "NOTE"], all.iter().map(row)),
        }
    })?;
    Ok(Exit::Fine)
}
