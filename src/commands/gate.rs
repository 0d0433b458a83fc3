//! `gpuvitals gate`: go, stop or wait, as an exit code for rollout scripts.

use std::{
    thread,
    time::{Duration, Instant},
};

use gpuvitals_model::{
    hostlist,
    rollout::{Gate, GateQuery, Verdict},
    text::printable,
};
use gpuvitals_proto::{required, v1::AskGateRequest};

use super::regressions::client;
use crate::{
    access::Access,
    exit::Exit,
    output::{Output, Page},
};

const POLL: Duration = Duration::from_secs(2);

#[derive(Debug, clap::Args)]
#[command(after_help = "Exit codes: 0 go, 1 stop, 2 no answer could be had, 3 wait.")]
pub(crate) struct Args {
    /// The version being rolled out; driver=580 stands for every 580.x
    #[arg(value_name = "COMPONENT=VERSION", value_parser = target)]
    target: GateQuery,
    /// Ask about this GPU model only; part of its name will do, as in H100
    #[arg(long, value_name = "MODEL")]
    gpu_model: Option<String>,
    /// Keep asking for up to this long while the answer is "wait", as in 30m
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    wait: Option<Duration>,
    /// The slowdown that must be ruled out, in percent
    #[arg(long, value_name = "PERCENT", value_parser = percentage, default_value_t = GateQuery::TOLERANCE_PCT)]
    tolerance: f64,
    /// How many nodes of each GPU model must have tried it, if there are as many
    #[arg(long, value_name = "N", default_value_t = GateQuery::MIN_NODES, value_parser = clap::value_parser!(u32).range(1..))]
    min_nodes: u32,
    /// The wave, as in gpu[04-07,12]: each of these must have been tested on the version [default:
    /// wait for untested and missing nodes]
    #[arg(long, value_name = "NODES", value_parser = nodes)]
    nodes: Option<String>,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    let Args { target, gpu_model, wait, tolerance, min_nodes, nodes, mut access, output } = args;
    let query = GateQuery { gpu_model, tolerance_pct: tolerance, min_nodes, ..target };
    let request = AskGateRequest { nodes, ..query.into() };
    let begun = Instant::now();
    let mut ask = || {
        wait.inspect(|wait| access.limit_to(wait.saturating_sub(begun.elapsed())));
        access.call(async |link| {
            let answer = client(link).ask_gate(request.clone()).await?.into_inner();
            anyhow::ensure!(
                answer.heeds_nodes || request.nodes.is_none(),
                "the collector is too old for --nodes; upgrade it"
            );
            Ok(Gate::try_from(required("gate", answer.gate)?)?)
        })
    };

    let mut answer = Ok(ask()?);
    let mut told = String::new();
    while let Some(left) = wait.and_then(|wait| wait.checked_sub(begun.elapsed())) {
        // Collectors restart during rollouts, so one that has answered once is waited for too.
        let why = match &answer {
            Ok(Gate { verdict: Verdict::Wait, reasons, .. }) => reasons.join(" "),
            Ok(_) => break,
            Err(error) => format!("{error:#}"),
        };
        if why != told {
            eprintln!("waiting: {}", printable(&why));
            told = why;
        }
        thread::sleep(POLL.min(left));
        answer = ask();
    }

    let gate = answer?;
    output.print(&gate, |page| describe(page, &gate))?;
    Ok(match gate.verdict {
        Verdict::Go => Exit::Fine,
        Verdict::Stop => Exit::Stop,
        Verdict::Wait => Exit::NoVerdict,
    })
}

fn describe(page: &mut Page, gate: &Gate) {
    let label = if gate.simulated { " (simulated)" } else { "" };
    page.line(format!("{}: {} {}{label}", gate.verdict, gate.component, gate.version));
    gate.reasons.iter().for_each(|reason| page.line(format!("  {reason}")));
    if let Some(id) = gate.findings.first() {
        page.line(format!("See the evidence and what to do: gpuvitals regressions {id}"));
    }
    if !gate.not_covered.is_empty() {
        page.line("Not vouched for:");
        gate.not_covered.iter().for_each(|gap| page.line(format!("  {gap}")));
    }
}

fn target(text: &str) -> Result<GateQuery, &'static str> {
    match text.split_once('=').map(|(component, version)| (component.trim(), version.trim())) {
        Some((_, version)) if version.starts_with('=') => {
            Err("use one =, as in cudnn=9.19; it stands for every 9.19.x")
        }
        Some((component, version)) if !component.is_empty() && !version.is_empty() => {
            Ok(GateQuery::new(component, version))
        }
        _ => Err("name a component and a version, as in driver=580.65.06"),
    }
}

fn nodes(text: &str) -> Result<String, hostlist::HostlistError> {
    hostlist::expand(text).map(|_| text.into())
}

fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim_end_matches('%').parse().ok();
    number
        .filter(|number: &f64| number.is_finite() && *number > 0.0)
        .ok_or("use a percentage above 0, as in 2.5")
}
