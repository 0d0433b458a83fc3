//! `gpuvitals outliers`: GPUs by how far they lag their peers.

use gpuvitals_model::{
    history::Outlier,
    text::{count, gpu_label},
};
use gpuvitals_proto::{required, v1::ListOutliersRequest};
use jiff::Timestamp;
use serde::Serialize;

use super::history::client;
use crate::{access::Access, exit::Exit, output::Output};

const LISTED: u32 = 20;

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Only this GPU model; part of its name will do, as in H100
    #[arg(long, value_name = "MODEL")]
    gpu_model: Option<String>,
    /// Compare this case alone [default: the mean of all that the GPU's speed decides]
    #[arg(long, value_name = "CASE")]
    case: Option<String>,
    /// List every GPU in the table, and not only the worst 20. JSON always has them all
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, Serialize)]
struct Answer {
    as_of: Timestamp,
    gpus: Vec<Outlier>,
}

pub(crate) fn run(Args { gpu_model, case, all, access, output }: Args) -> anyhow::Result<Exit> {
    let request = ListOutliersRequest {
        gpu_model,
        case,
        worst: if all || output.is_json() { 0 } else { LISTED },
    };
    let found =
        access.call(async |link| Ok(client(link).list_outliers(request).await?.into_inner()))?;
    let answer = Answer {
        as_of: required("time", found.as_of)?.try_into()?,
        gpus: found.gpus.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
    };
    let row = |it: &Outlier| {
        [
            format!("{}{}", it.node, if it.simulated { " (simulated)" } else { "" }),
            gpu_label(&it.gpu, it.index, it.pci_address.as_deref()),
            it.gpu_model.clone(),
            format!("{:+.1}%", it.slower_pct),
            format!("{:+.1}% in {}", it.worst_pct, it.worst_case),
        ]
    };
    output.print(&answer, |page| {
        if answer.gpus.is_empty() {
            return page.line("No two GPUs of one model have been timed yet.");
        }
        page.table(["NODE", "GPU", "MODEL", "SLOWER", "WORST CASE"], answer.gpus.iter().map(row));
        page.line("");
        page.line(format!(
            "{} of {}, each against the median of its peers. Sound GPUs differ by a few percent.",
            answer.gpus.len(),
            count(found.compared as usize, "GPU")
        ));
    })?;
    Ok(Exit::Fine)
}
