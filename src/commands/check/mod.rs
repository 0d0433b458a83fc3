//! `check`: tests this node now.

mod json;
mod load;
mod text;

use std::path::PathBuf;

use gpuvitals_agent::handoff::Recipient;
use gpuvitals_model::Verdict;
use gpuvitals_model::{
    Case, CaseResult, Class, Run, Status, Suite,
    knowledge::{self, Defect},
    text::printable,
};
use gpuvitals_node::{health::recurring_faults, host::Host};

pub(super) use self::{json::Inventory, text::describe_inventory};
use crate::{
    credentials::NodeArgs,
    exit::Exit,
    output::Output,
    stacks::StackArgs,
    testing::{SenderArgs, SiteArgs, TestArgs, with_progress},
};

#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit codes: 0 healthy; 1 the node is faulty, drain it; 2 the check could not \
    be made; 3 no verdict; 4 the GPUs are fine but a stack is defective."
)]
pub(crate) struct Args {
    #[command(flatten)]
    stacks: StackArgs,
    #[command(flatten)]
    tests: TestArgs,
    #[command(flatten)]
    site: SiteArgs,
    #[command(flatten)]
    output: Output,
    /// Hands the runs to the local agent's socket, or to a collector. The exit code is the same
    /// whether or not that works
    #[arg(long, value_name = "SOCKET|URL", env = "GPUVITALS_REPORT_TO")]
    #[arg(help_heading = "Reporting")]
    report_to: Option<String>,
    #[command(flatten, next_help_heading = "Reporting")]
    sender: SenderArgs,
    /// The agent's state folder, with the Xids that recur and the key for reporting straight to a
    /// secured collector
    #[arg(long, value_name = "DIR", env = "GPUVITALS_STATE_DIR")]
    state_dir: Option<PathBuf>,
    #[command(flatten)]
    credentials: NodeArgs,
}

pub(crate) fn run(args: &Args) -> anyhow::Result<Exit> {
    let stacks = args.stacks.resolve()?;
    let (mut plan, mut node) = args.tests.plan(&stacks, Suite::Quick)?;
    node.concerns.extend(recurring_faults(&Host::current(), &node, args.state_dir.as_deref()));
    plan.site_tests = args.site.for_stacks(&stacks)?;
    let test = || with_progress(|control| gpuvitals_selftest::run(&stacks, &plan, control));
    let mut cases = stacks.iter().flat_map(|stack| plan.cases_for(stack.name()));
    let burns = cases.any(|case| matches!(case, Case::Burn(_)));
    let (runs, load) = if burns { load::watching(&mut node, test) } else { (test(), Vec::new()) };
    let verdict = Verdict::of(&runs, &node.concerns);
    let mut report = json::Report::new(&runs, &node, verdict);
    report.load = load;
    args.output.print(&report, |page| text::describe(page, &runs, &plan, &node, &report))?;
    if let Err(error) = hand_in(&runs, args) {
        eprintln!("warning: the run was not handed in: {}", printable(&error.to_string()));
    }
    Ok(match verdict {
        Verdict::Healthy => Exit::Fine,
        Verdict::Faulty => Exit::Stop,
        Verdict::NoVerdict => Exit::NoVerdict,
        Verdict::StackDefective => Exit::StackDefective,
    })
}

/// The documented limit that explains why a case was declined, if one does.
fn known_limit(run: &Run, result: &CaseResult) -> Option<&'static Defect> {
    let case = result.case.case().filter(|_| result.outcome.status() == Status::Unsupported)?;
    knowledge::known_defect(&run.versions, &case, Class::ShapeLimit, &run.gpu_of(result)?.model)
}

/// In bytes a second, for a result of NCCL's that has a time.
fn bus_bandwidth(run: &Run, result: &CaseResult) -> Option<f64> {
    let Case::Nccl(case) = result.case.case()? else { return None };
    let timed = run.results.iter().filter(|it| it.case == result.case && it.measure.is_some());
    Some(case.bus_bandwidth(case.ranks.unwrap_or(timed.count() as u64), result.seconds()?))
}

fn hand_in(runs: &[Run], args: &Args) -> anyhow::Result<()> {
    let Some(recipient) = args.report_to.as_ref().filter(|it| !it.is_empty()) else {
        return Ok(());
    };
    let recipient: Recipient = recipient.parse()?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (sender, credentials) = (args.sender.sender(), args.credentials.credentials()?);
    let taken =
        runtime.block_on(recipient.take(runs, &sender, &credentials, args.state_dir.as_deref()));
    // A name lookup may still be under way.
    runtime.shutdown_background();
    Ok(taken?)
}
