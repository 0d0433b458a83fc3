//! `gpuvitals report`: what a vendor asks for, in Markdown.

use gpuvitals_proto::{required, v1::GetReportRequest};
use jiff::Timestamp;

use super::history::client;
use crate::{access::Access, exit::Exit, output::Output};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// A node's name, or a finding's id
    #[arg(value_name = "NODE|FINDING")]
    subject: String,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(Args { subject, access, output }: Args) -> anyhow::Result<Exit> {
    let report = access.call(async |link| {
        Ok(client(link).get_report(GetReportRequest { subject }).await?.into_inner())
    })?;
    let as_of = Timestamp::try_from(required("time", report.as_of)?)?;
    let answer = serde_json::json!({ "as_of": as_of, "markdown": report.markdown });
    output.print(&answer, |page| report.markdown.lines().for_each(|line| page.line(line)))?;
    Ok(Exit::Fine)
}
