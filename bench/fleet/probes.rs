//! What people and scripts wait for while the fleet is delivering.

use std::{
    collections::BTreeMap,
    ops::Range,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use gpuvitals_client::{Enrolment, Token};
use gpuvitals_model::{Blame, Body, Class, Failure};
use gpuvitals_proto::v1::{
    ListFindingsRequest, PackedRecord, SubmitRequest,
    findings_service_client::FindingsServiceClient, ingest_service_client::IngestServiceClient,
};
use gpuvitals_sim::Fleet;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tonic::Request;

use crate::{collector::Door, show};

const COMMANDS: [&str; 3] = ["regressions", "gate driver=580", "nodes"];
const BETWEEN_COMMANDS: Duration = Duration::from_millis(100);
const BETWEEN_POLLS: Duration = Duration::from_millis(50);

#[derive(Default)]
pub(crate) struct Times(BTreeMap<&'static str, Vec<Range<Instant>>>);

impl Times {
    fn add(&mut self, what: &'static str, since: Instant) {
        self.0.entry(what).or_default().push(since..Instant::now());
    }

    /// Of what was begun before the last record was acknowledged.
    pub(crate) fn show(self, end: Instant) {
        for (what, spans) in self.0 {
            let during = spans.into_iter().filter(|span| span.start < end);
            let mut times = Vec::from_iter(during.map(|span| span.end - span.start));
            if times.is_empty() {
                continue;
            }
            times.sort();
            let [median, p99] =
                [50, 99].map(|rank| times[(times.len() * rank).div_ceil(100) - 1].as_millis());
            show(what, format!("median {median} ms, p99 {p99} ms, of {}", times.len()));
        }
    }
}

/// Whole commands, from the start of the process to its end.
pub(crate) async fn commands(door: Door, done: CancellationToken) -> Result<Times> {
    let mut times = Times::default();
    for words in COMMANDS.into_iter().cycle().take_while(|_| !done.is_cancelled()) {
        let start = Instant::now();
        ask(&door, words).await?;
        times.add(words, start);
        sleep(BETWEEN_COMMANDS).await;
    }
    Ok(times)
}

pub(crate) async fn ask(door: &Door, words: &str) -> Result<()> {
    let status = door.command(words).stdout(Stdio::null()).status().await?;
    ensure!(status.code().is_some_and(|code| code != 2), "`{words}` failed");
    Ok(())
}

/// One node after another, beyond the fleet's own, reports a wrong result. Each is timed from its
/// acknowledgement until a query lists its finding.
pub(crate) async fn findings(door: Door, fleet: Fleet, done: CancellationToken) -> Result<Times> {
    let mut times = Times::default();
    let mut queries = FindingsServiceClient::new(door.dialer.connect(None).await?);
    let token = door.read_token().and_then(Token::parse);
    for index in (fleet.plan().nodes..).take_while(|_| !done.is_cancelled()) {
        let mut record = fleet.records(index, 0).pop().context("no record")?;
        // A node whose only run is a week behind the fleet's would count as long gone.
        let first = door.command("nodes sim0001 --format json").output().await?.stdout;
        let first: serde_json::Value = serde_json::from_slice(&first).unwrap_or_default();
        let latest = first["nodes"][0]["last_run"].as_str().map(str::parse).transpose()?;
        record.time = latest.unwrap_or(record.time);
        if let Body::Run(run) = &mut record.body {
            let failure = Failure::new(Class::WrongResult, "3 values differ");
            run.results[0].outcome = Failure { blame: Blame::Gpu, ..failure }.into();
        }
        let identity =
            door.enrol(&record.node).await?.as_ref().map(Enrolment::identity).transpose()?;
        let mut ingest = IngestServiceClient::new(door.dialer.connect(identity).await?);
        let sent = Instant::now();
        ingest.submit(SubmitRequest { record: Some(PackedRecord::pack(&record)) }).await?;
        times.add("a run, to its ack", sent);
        let stored = Instant::now();
        loop {
            let mut request = Request::new(ListFindingsRequest::default());
            token.iter().for_each(|token| *request.metadata_mut() = token.metadata());
            let listed = queries.list_findings(request).await?.into_inner().findings;
            if listed.iter().any(|finding| finding.nodes.contains(&record.node)) {
                break;
            }
            ensure!(stored.elapsed().as_secs() < 60, "{} got no finding", record.node);
            sleep(BETWEEN_POLLS).await;
        }
        times.add("its ack, to its finding", stored);
    }
    Ok(times)
}

/// The size of a page and the time that it took.
pub(crate) async fn fetch(door: &Door, path: &str) -> Result<(String, Duration)> {
    let mut request = crate::http_client()?.get(format!("{}{path}", door.http));
    if let Some(token) = door.read_token() {
        request = request.bearer_auth(token);
    }
    let start = Instant::now();
    Ok((request.send().await?.error_for_status()?.text().await?, start.elapsed()))
}
