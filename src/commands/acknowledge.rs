//! `gpuvitals acknowledge`: accepts a finding, so that it stops blocking and alerting.

use gpuvitals_model::finding::Finding;
use gpuvitals_proto::{required, v1::AcknowledgeRequest};

use super::regressions::client;
use crate::{access::Access, exit::Exit, output::Output, settings::variable};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The finding, as `gpuvitals regressions` lists it
    id: String,
    /// Why it is accepted
    #[arg(long, required_unless_present = "withdraw")]
    note: Option<String>,
    /// Take the acknowledgement back
    #[arg(long, conflicts_with = "note")]
    withdraw: bool,
    #[command(flatten)]
    author: AuthorArgs,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Args)]
pub(super) struct AuthorArgs {
    /// Who says so [default: the user who runs this]
    #[arg(long, value_name = "NAME")]
    author: Option<String>,
}

impl AuthorArgs {
    pub(super) fn name(self) -> String {
        let login = || ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(variable);
        self.author
            .or_else(login)
            .unwrap_or_else(|| format!("user {}", rustix::process::getuid().as_raw()))
    }
}

pub(crate) fn run(
    Args { id, note, withdraw, author, access, output }: Args,
) -> anyhow::Result<Exit> {
    let request =
        AcknowledgeRequest { id, note: note.unwrap_or_default(), withdraw, author: author.name() };
    let finding = access.call(async |link| {
        let answer = client(link).acknowledge(request).await?.into_inner();
        Ok(Finding::try_from(required("finding", answer.finding)?)?)
    })?;
    output.print(&serde_json::json!({ "findings": [&finding] }), |page| {
        page.line(format!("{}  {}", finding.id, finding.summary));
        page.line(match finding.acknowledged {
            Some(_) => "Acknowledged. It no longer blocks or alerts, unless it spreads to new cases, doubles or comes back.",
            None => "Not acknowledged. It blocks and alerts as before.",
        });
    })?;
    Ok(Exit::Fine)
}
