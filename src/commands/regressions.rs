//! `gpuvitals regressions`: what got worse and why, or one finding with its evidence.

use gpuvitals_model::{
    finding::{Advisory, Filter, Finding},
    text::count,
};
use gpuvitals_proto::{
    required,
    v1::{GetFindingRequest, ListFindingsRequest, findings_service_client::FindingsServiceClient},
};
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::Serialize;

use crate::{
    access::{Access, LARGEST_ANSWER, Link},
    exit::Exit,
    finding_pages,
    output::Output,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// Show this finding's evidence, node by node
    #[arg(conflicts_with_all = ["component", "gpu_model", "since"])]
    id: Option<String>,
    /// Only findings that blame this component, as in driver
    #[arg(long)]
    component: Option<String>,
    /// Only findings on this GPU model; part of its name will do, as in H100
    #[arg(long, value_name = "MODEL")]
    gpu_model: Option<String>,
    /// Only findings that began since: 2026-03-04, an RFC 3339 time, Unix seconds, or 7d for a week ago
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// List those that have recovered or are acknowledged too. JSON always has them all
    #[arg(long)]
    all: bool,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, Serialize)]
pub(super) struct Answer {
    pub(super) as_of: Timestamp,
    pub(super) findings: Vec<Finding>,
    pub(super) advisories: Vec<Advisory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warning: Option<String>,
}

pub(crate) fn run(
    Args { id, component, gpu_model, since, all, access, output }: Args,
) -> anyhow::Result<Exit> {
    let one = id.is_some();
    let answer = access.call(async |link| match id {
        Some(id) => get(link, id).await,
        None => list(link, Filter { component, gpu_model, since }).await,
    })?;
    output.print(&answer, |page| match &answer.findings[..] {
        [finding] if one => finding_pages::in_full(page, finding),
        findings => {
            answer.warning.iter().for_each(|warning| page.line(warning));
            let listed =
                Vec::from_iter(findings.iter().filter(|it| all || it.needs_attention()).cloned());
            finding_pages::list(page, &listed, &answer.advisories);
            if listed.len() < findings.len() {
                let others = count(findings.len() - listed.len(), "finding");
                page.line(format!("--all adds {others}, recovered or acknowledged."));
            }
        }
    })?;
    Ok(Exit::Fine)
}

pub(super) fn client(link: Link) -> FindingsServiceClient<Link> {
    FindingsServiceClient::new(link).max_decoding_message_size(LARGEST_ANSWER)
}

pub(super) async fn list(link: Link, filter: Filter) -> anyhow::Result<Answer> {
    let answer = client(link).list_findings(ListFindingsRequest::from(filter)).await?.into_inner();
    Ok(Answer {
        as_of: required("time", answer.as_of)?.try_into()?,
        findings: answer.findings.into_iter().map(TryInto::try_into).collect::<Result<_, _>>()?,
        advisories: answer
            .advisories
            .into_iter()
            .map(TryInto::try_into)
            .collect::<Result<_, _>>()?,
        warning: answer.warning,
    })
}

async fn get(link: Link, id: String) -> anyhow::Result<Answer> {
    let answer = client(link).get_finding(GetFindingRequest { id }).await?.into_inner();
    Ok(Answer {
        as_of: required("time", answer.as_of)?.try_into()?,
        findings: vec![required("finding", answer.finding)?.try_into()?],
        advisories: Vec::new(),
        warning: None,
    })
}

/// A time with no zone is in UTC.
pub(super) fn time(text: &str) -> Result<Timestamp, &'static str> {
    let civil = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let unix = || Timestamp::from_second(text.parse().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    (text.parse().ok().or_else(civil).or_else(unix).or_else(ago))
        .ok_or("use a date as in 2026-03-04, an RFC 3339 time, Unix seconds, or an age as in 7d")
}
