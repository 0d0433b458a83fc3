//! `gpuvitals history`: what happened to nodes, or each of their results of one case.

use gpuvitals_model::{
    CaseName,
    history::{History, HistoryQuery, Point},
    text::{gpu_label, seconds},
};
use gpuvitals_proto::{
    required,
    v1::{GetHistoryRequest, history_service_client::HistoryServiceClient},
};
use jiff::Timestamp;
use serde::Serialize;

use super::regressions::time;
use crate::{
    access::{Access, LARGEST_ANSWER, Link},
    exit::Exit,
    finding_pages::minute,
    output::{Output, Page},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A node, or a hostlist as in gpu[04-07,12]
    nodes: String,
    /// List this case's results beside those of the nodes' peers
    #[arg(long, value_name = "CASE")]
    case: Option<String>,
    /// From this time on: 2026-03-04, an RFC 3339 time, Unix seconds, or 7d for a week ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, Serialize)]
pub(super) struct Answer {
    as_of: Timestamp,
    #[serde(flatten)]
    pub(super) history: History,
}

pub(crate) fn run(
    Args { nodes, case, since, until, access, output }: Args,
) -> anyhow::Result<Exit> {
    let query = HistoryQuery { nodes, case: case.as_deref().map(CaseName::new), since, until };
    let answer = access.call(async |link| get(link, query).await)?;
    output.print(&answer, |page| describe(page, &answer.history))?;
    Ok(Exit::Fine)
}

pub(super) fn client(link: Link) -> HistoryServiceClient<Link> {
    HistoryServiceClient::new(link).max_decoding_message_size(LARGEST_ANSWER)
}

pub(super) async fn get(link: Link, query: HistoryQuery) -> anyhow::Result<Answer> {
    let answer = client(link).get_history(GetHistoryRequest::from(query)).await?.into_inner();
    Ok(Answer {
        as_of: required("time", answer.as_of)?.try_into()?,
        history: required("history", answer.history)?.try_into()?,
    })
}

fn describe(page: &mut Page, History { events, points, pruned_until, simulated, .. }: &History) {
    let second = |time: Timestamp| time.strftime("%Y-%m-%d %H:%M:%S").to_string();
    if !points.is_empty() {
        let row = |it: &Point| {
            let spell = |value: f64| {
                if it.throughput.is_some() { format!("{value:.2}") } else { seconds(value) }
            };
            let gpu = it.gpu.as_ref().map(|uuid| gpu_label(uuid, it.gpu_index, None));
            let slower = if it.shared {
                Some("shared".into())
            } else {
                it.slower_pct().map(|it| format!("{it:+.1}%"))
            };
            let [gpu, own, peers, slower] =
                [gpu, it.value().map(spell), it.peers.map(spell), slower]
                    .map(|it| it.unwrap_or("-".into()));
            [
                second(it.time),
                it.node.clone(),
                gpu,
                it.stack.clone(),
                it.status.to_string(),
                own,
                peers,
                slower,
            ]
        };
        let measure =
            if points.iter().any(|it| it.throughput.is_some()) { "THROUGHPUT" } else { "TIME" };
        page.table(
            ["WHEN (UTC)", "NODE", "GPU", "STACK", "RESULT", measure, "PEERS", "SLOWER"],
            points.iter().map(row),
        );
        page.line("");
        page.line("Peers are the other nodes with the same GPUs and stack, at that time.");
        events.iter().for_each(|it| {
            page.line(format!("{} on {}: {}", second(it.time), it.node, it.message))
        });
    } else if events.is_empty() {
        page.line("Nothing is recorded for that time.");
    } else {
        let rows = events
            .iter()
            .map(|it| [second(it.time), it.node.clone(), it.kind.to_string(), it.message.clone()]);
        page.table(["WHEN (UTC)", "NODE", "KIND", "WHAT"], rows);
    }
    pruned_until.inspect(|&it| {
        page.line(format!("Up to {}, only upgrades and Xids are kept.", minute(it)))
    });
    if *simulated {
        page.line("This history is simulated.");
    }
}
