//! `compare`: two stacks in turn on one GPU, before any rollout.

use gpuvitals_model::finding::{Finding, Kind};
use gpuvitals_model::{Suite, case::Gpus, text::seconds};
use gpuvitals_selftest::compare::{Comparison, compare};

use crate::{
    exit::Exit,
    output::{Output, Page},
    stacks::StackArgs,
    testing::{SiteArgs, TestArgs, with_progress},
};

/// How many cases are listed under one finding.
const EXAMPLES: usize = 12;

#[derive(Debug, clap::Args)]
#[command(after_help = "Give --stack twice: the old one, then the new.\n\n\
    Exit codes: 0 the new stack is no worse; 1 it is worse; 2 a bad flag, case or stack; 3 no verdict.")]
pub(crate) struct Args {
    #[command(flatten)]
    stacks: StackArgs,
    #[command(flatten)]
    tests: TestArgs,
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    let stacks = args.stacks.resolve_pair()?;
    let ([old, new], (mut plan, _)) = (&stacks, args.tests.plan(&stacks, Suite::Standard)?);
    // What one stack ran alone could not be compared.
    plan.suites.iter_mut().for_each(|suite| suite.stack = None);
    plan.devices.sort_by_key(|device| device.busy().is_some());
    let idle = plan.devices.iter().filter(|device| device.busy().is_none()).count();
    let has_groups = plan.cases_for(old.name()).iter().any(|case| case.spec().gpus == Gpus::Group);
    plan.devices.truncate(if has_groups { idle.max(1) } else { 1 });
    // Both stacks get the same group, so its times compare whatever it leaves out.
    plan.node_gpus = plan.devices.len();
    (plan.first_gpu_only, plan.site_tests) = (true, args.site.for_stacks(&stacks)?);
    let comparison = with_progress(|control| compare([old, new], &plan, control));
    let (exit, verdict) = match &comparison {
        it if it.is_worse() => (Exit::Stop, format!("Stack {} is worse.", new.name())),
        Comparison { inconclusive: Some(why), .. } => {
            (Exit::NoVerdict, format!("No verdict: {why}."))
        }
        it => (
            Exit::Fine,
            format!(
                "Stack {} is no worse. Cases and shapes compared: {}.",
                new.name(),
                it.compared
            ),
        ),
    };
    args.output.print(&comparison, |page| {
        let changes: Vec<_> = comparison.changes.iter().map(ToString::to_string).collect();
        let changes =
            if changes.is_empty() { "no version differs".into() } else { changes.join(", ") };
        page.line(format!("From {} to {}: {changes}", old.name(), new.name()));
        describe(page, &comparison);
        page.line("");
        page.line(verdict);
    })?;
    Ok(exit)
}

fn describe(page: &mut Page, comparison: &Comparison) {
    for finding in &comparison.findings {
        list(page, &finding.kind.to_string(), finding);
        page.line(format!("  {}", finding.advice));
    }
    for improvement in &comparison.improvements {
        let gain = match improvement.kind {
            Kind::Slower => "faster",
            Kind::MoreMemory => "less memory",
            _ => "fixed",
        };
        list(page, gain, improvement);
    }
    for job in &comparison.jobs {
        let [old, new] = [job.old_seconds, job.new_seconds].map(seconds);
        page.line("");
        page.line(format!(
            "Job {}: its time in the libraries goes from about {old} to {new} ({:+.1}%).",
            job.name, job.change_pct
        ));
    }
    if !comparison.not_compared.is_empty() {
        page.line("");
        page.line("Not compared:");
        comparison.not_compared.iter().for_each(|reason| page.line(format!("  {reason}")));
    }
}

fn list(page: &mut Page, label: &str, finding: &Finding) {
    let notes = finding.evidence.as_ref().map_or(&[][..], |evidence| &evidence.notes);
    page.line("");
    page.line(format!("{label}: {}", finding.summary));
    notes.iter().take(EXAMPLES).for_each(|note| page.line(format!("  {note}")));
    if notes.len() > EXAMPLES {
        page.line(format!("  and {} more, which --format json lists", notes.len() - EXAMPLES));
    }
}
