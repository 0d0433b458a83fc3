//! `diagnose`: the likely causes of a pasted error or a log.

use std::{
    fs::File,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use anyhow::Context;
use gpuvitals_diagnose::{Cause, Diagnosis, FleetNews, NodeNews};
use gpuvitals_model::{Suite, finding::Filter, hostlist};
use gpuvitals_node::stack::StackSpec;
use jiff::{Timestamp, tz::TimeZone};

use super::{history, nodes, regressions};
use crate::{
    access::{Link, Remote},
    credentials::TokenArgs,
    exit::Exit,
    input::EncodingArgs,
    output::{Output, Page},
    stacks::StackArgs,
    testing::{TestArgs, with_progress},
};

const WIDTH: usize = 100;

#[derive(Debug, clap::Args)]
#[command(after_help = "Only --stack makes it test anything on this machine.")]
#[command(group = clap::ArgGroup::new("testing").multiple(true).requires("stacks")
    .args(["suite", "cases", "seed", "gpus", "force"]))]
pub(crate) struct Args {
    /// A traceback, a job log or a kernel log. Standard input without it, or with -
    file: Option<PathBuf>,

    #[command(flatten)]
    encoding: EncodingArgs,

    #[command(flatten)]
    stacks: StackArgs,

    #[command(flatten)]
    tests: TestArgs,

    /// Adds what the log's hosts were doing at its time, and what is known of its versions
    #[arg(long, value_name = "URL")]
    collector: Option<String>,

    #[command(flatten)]
    output: Output,

    #[command(flatten)]
    token: TokenArgs,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    let specs = args.stacks.specs_or(Vec::new())?;
    let mut diagnosis = read(args.file.as_deref(), args.encoding)?;
    if !specs.is_empty() {
        test(&mut diagnosis, &specs, args)?;
    }
    if let Some(url) = &args.collector {
        Remote::at(url, &args.token).call(async |link| consult(link, &mut diagnosis).await)?;
    }
    args.output.print(&diagnosis, |page| describe(page, &diagnosis))?;
    Ok(Exit::Fine)
}

async fn consult(link: Link, diagnosis: &mut Diagnosis) -> anyhow::Result<()> {
    let known = regressions::list(link.clone(), Filter::default()).await?;
    diagnosis.consult(known.findings, known.advisories);
    let (fleet, zone, now) =
        (nodes::list(link.clone(), false).await?.nodes, TimeZone::system(), Timestamp::now());
    let (mut nodes, mut events) = (Vec::new(), Vec::new());
    for query in diagnosis.question(&Vec::from_iter(fleet.iter().map(|it| &*it.name)), &zone, now) {
        let history = match history::get(link.clone(), query).await {
            Err(error)
                if error
                    .downcast_ref::<tonic::Status>()
                    .is_some_and(|it| it.code() == tonic::Code::NotFound) =>
            {
                continue;
            }
            answer => answer?.history,
        };
        nodes.extend(history.nodes);
        events.extend(history.events);
    }
    diagnosis.weigh_nodes(nodes, events, &zone, now);
    Ok(())
}

fn read(file: Option<&Path>, encoding: EncodingArgs) -> anyhow::Result<Diagnosis> {
    if let Some(path) = file.filter(|&path| path != "-") {
        let cannot = || format!("cannot diagnose {}", path.display());
        let file = File::open(path).with_context(cannot)?;
        return Diagnosis::of(encoding.decode(file)).with_context(cannot);
    }
    if io::stdin().is_terminal() {
        eprintln!("Paste the error, then press Ctrl-D on an empty line.");
    }
    Diagnosis::of(encoding.decode(io::stdin().lock())).context("cannot diagnose standard input")
}

fn test(diagnosis: &mut Diagnosis, specs: &[StackSpec], args: &Args) -> anyhow::Result<()> {
    let stacks = args.stacks.resolve()?;
    let (mut plan, node) = args.tests.plan(&stacks, Suite::Quick)?;
    plan.cases.extend(diagnosis.facts.case.clone());
    let runs = with_progress(|control| gpuvitals_selftest::run(&stacks, &plan, control));
    diagnosis.weigh(&specs.iter().zip(&runs).collect::<Vec<_>>(), &node.concerns);
    Ok(())
}

fn describe(page: &mut Page, diagnosis: &Diagnosis) {
    for (at, cause) in diagnosis.causes.iter().enumerate() {
        if at > 0 {
            page.line("");
        }
        page.line(format!("{}. {} ({})", at + 1, cause.class, cause.confidence));
        describe_cause(page, cause);
    }
    for trial in &diagnosis.trials {
        page.line("");
        page.line(format!("Stack {} on this machine: {}", trial.stack, trial.verdict));
        paragraph(page, "   ", &trial.summary);
    }
    if let Some(NodeNews { nodes, events }) = &diagnosis.nodes {
        let mut lines = Vec::from_iter(
            events.iter().map(|it| format!("{:.0} {}: {}", it.time, it.node, it.message)),
        );
        lines.extend(events.is_empty().then(|| "No fault is recorded around that time.".into()));
        list(page, &format!("On {}", hostlist::fold(nodes)), &lines);
    }
    if let Some(news) = &diagnosis.fleet {
        list(page, "In the fleet, with these versions", &fleet_lines(news));
    }
    list(page, "Ruled out", &diagnosis.ruled_out);
    list(page, "Notes", &diagnosis.notes);
    if let Some(command) = &diagnosis.check {
        page.line("");
        page.line("To test it on the machine where it happened");
        page.line(format!("   {command}"));
    }
}

fn describe_cause(page: &mut Page, cause: &Cause) {
    paragraph(page, "   ", &cause.summary);
    for (at, evidence) in cause.evidence.iter().enumerate() {
        match cause.lines.get(at) {
            Some(line) => page.line(format!("     line {line}: {evidence}")),
            None => page.line(format!("     {evidence}")),
        }
    }
    paragraph(page, "   Next: ", &cause.advice);
    if let Some(source) = cause.source.as_ref().filter(|source| source.starts_with("https:")) {
        page.line(format!("   See:  {source}"));
    }
}

fn fleet_lines(FleetNews { findings, advisories, has_versions }: &FleetNews) -> Vec<String> {
    if *has_versions && findings.is_empty() && advisories.is_empty() {
        return vec!["Nothing is known against them.".into()];
    }
    let findings = findings.iter().map(|finding| {
        let label = if finding.simulated { ", simulated" } else { "" };
        format!(
            "{} ({}{label}): {} {}",
            finding.id, finding.status, finding.summary, finding.advice
        )
    });
    let advisories = advisories.iter().map(|advisory| {
        format!(
            "{} {}: {} {}",
            advisory.component, advisory.version, advisory.message, advisory.advice
        )
    });
    findings.chain(advisories).collect()
}

fn list(page: &mut Page, heading: &str, items: &[String]) {
    if !items.is_empty() {
        page.line("");
        page.line(heading);
    }
    items.iter().for_each(|item| paragraph(page, " - ", item));
}

/// Wraps `text` so that it hangs after `lead`.
fn paragraph(page: &mut Page, lead: &str, text: &str) {
    let mut line = lead.to_owned();
    for word in crate::output::words(text) {
        if line.len() > lead.len() && line.len() + word.len() > WIDTH {
            page.line(&line);
            line = " ".repeat(lead.len());
        }
        line.extend([word, " "]);
    }
    page.line(line);
}
