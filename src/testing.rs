//! The flags and the progress bar of the commands that run self-tests.

use std::{
    io::{self, IsTerminal},
    sync::{
        Arc,
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::{Duration, Instant},
};

use gpuvitals_agent::outbox::Sender;
use gpuvitals_model::{Case, Suite, SuiteFile};
use gpuvitals_node::{health, host::Host, inventory::Node};
use gpuvitals_selftest::{Control, Deadlines, Plan, SiteTest, Target};
use indicatif::{ProgressBar, ProgressStyle};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
    iterator::Signals,
    low_level::emulate_default_handler,
};
use tracing_subscriber::filter::LevelFilter;

use crate::{
    settings::{period, text_or_table, variable},
    suites::{BurnInArgs, SuiteName},
};

#[derive(Debug, clap::Args)]
pub(crate) struct TestArgs {
    #[command(flatten)]
    cases: CaseArgs,

    /// A GPU's number in nvidia-smi, its PCI address, or the start of its UUID
    #[arg(long = "gpu", value_name = "GPU", value_delimiter = ',')]
    gpus: Vec<String>,

    /// Tests busy GPUs too. Their times stay out of any analysis
    #[arg(long)]
    force: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct CaseArgs {
    /// quick, standard, deep, burn-in, or a file such as `record` writes. May be repeated. STACK:FILE adds
    /// the file to one stack's tests
    #[arg(long, value_name = "SUITE")]
    suite: Vec<SuiteName>,

    /// Runs this in place of quick, standard or deep, as in gemm:m=64,n=8,k=4096,type=bf16
    #[arg(long = "case", value_name = "CASE")]
    cases: Vec<String>,

    #[command(flatten)]
    burn_in: BurnInArgs,

    /// Makes the suite's sweeps try other shapes
    #[arg(long)]
    seed: Option<u64>,

    /// How long a small case may take before it counts as hung [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    case_timeout: Option<Duration>,

    /// How long reading the libraries may take [default: 3m]
    #[arg(long, value_name = "DURATION", value_parser = period)]
    load_timeout: Option<Duration>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct SiteArgs {
    /// A command of your own that prints results in the import format
    #[arg(long = "site-test", value_name = "[STACK:]NAME=COMMAND")]
    #[arg(value_parser = text_or_table::<SiteTest>)]
    pub(crate) site_tests: Vec<SiteTest>,
}

impl SiteArgs {
    pub(crate) fn for_stacks(&self, stacks: &[Target]) -> anyhow::Result<Vec<SiteTest>> {
        let names = Vec::from_iter(stacks.iter().map(Target::name));
        SiteTest::check_all(&self.site_tests, &names).map_err(anyhow::Error::msg)?;
        Ok(self.site_tests.clone())
    }
}

/// Whose results they are, for a collector.
#[derive(Debug, clap::Args)]
pub(crate) struct SenderArgs {
    /// This node's name in the fleet [default: GPUVITALS_NODE, or its host name]
    #[arg(long, value_name = "NAME")]
    node: Option<String>,

    /// Its rack, so that trouble with power or cooling can be told from an upgrade's
    /// [default: GPUVITALS_RACK]
    #[arg(long, value_name = "RACK")]
    rack: Option<String>,
}

impl SenderArgs {
    pub(crate) fn sender(&self) -> Sender {
        let node = self.node.clone().or_else(|| variable("GPUVITALS_NODE"));
        Sender::here(node, self.rack.clone().or_else(|| variable("GPUVITALS_RACK")))
    }
}

impl CaseArgs {
    /// The cases for all of these stacks, and the suite files.
    pub(crate) fn tests(
        &self,
        default: Suite,
        stacks: &[&str],
    ) -> anyhow::Result<(Vec<Case>, Vec<SuiteFile>)> {
        let burn_in = self.burn_in.cases(&self.suite)?;
        let own = self.cases.iter().map(|name| name.parse()).collect::<Result<Vec<_>, _>>()?;
        let (mut cases, mut files) = (burn_in.unwrap_or_default(), Vec::new());
        for name in &self.suite {
            match name {
                SuiteName::BuiltIn(suite) if *suite == Suite::BurnIn || !own.is_empty() => {}
                SuiteName::BuiltIn(suite) => cases.extend(suite.cases(self.seed)),
                SuiteName::File(file) => files.push(file.read(stacks)?),
            }
        }
        cases.extend(own);
        if cases.is_empty() && files.iter().all(|file| file.stack.is_some()) {
            cases = default.cases(self.seed);
        }
        Ok((cases, files))
    }

    pub(crate) fn deadlines(&self) -> Deadlines {
        let usual = Deadlines::default();
        Deadlines {
            case: self.case_timeout.unwrap_or(usual.case),
            load: self.load_timeout.unwrap_or(usual.load),
        }
    }
}

impl TestArgs {
    /// Surveys the node, once the flags have proved sound.
    pub(crate) fn plan(&self, stacks: &[Target], default: Suite) -> anyhow::Result<(Plan, Node)> {
        crate::daemon::log_to_stderr(LevelFilter::WARN);
        let (cases, suites) =
            self.cases.tests(default, &Vec::from_iter(stacks.iter().map(Target::name)))?;
        let node = health::examine(&Host::current());
        let mut plan = Plan::new(cases, &node);
        plan.devices = gpuvitals_selftest::select(&node, &self.gpus)?;
        (plan.suites, plan.force, plan.deadlines) = (suites, self.force, self.cases.deadlines());
        Ok((plan, node))
    }
}

/// Shows on standard error how far `work` has come: a bar on a terminal, else a line now and then.
/// Ctrl-C and TERM stop the work before they end us, so that it leaves no processes or files behind.
pub(crate) fn with_progress<T>(work: impl FnOnce(&Control) -> T) -> T {
    const LINE_EVERY: Duration = Duration::from_secs(10);
    const TIME_TO_STOP: Duration = Duration::from_secs(2);
    let mut signals = Signals::new([SIGINT, SIGTERM]).ok();
    let (control, (finished, finishing)) = (Control::default(), mpsc::channel::<()>());
    let followed = control.clone();
    let follower = thread::spawn(move || {
        let style = ProgressStyle::with_template("testing {wide_bar} {percent}% {elapsed}");
        let bar = ProgressBar::no_length()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        let mut last_line = Instant::now();
        let mut signal = || signals.as_mut()?.pending().next();
        let interrupt = loop {
            let is_over = finishing.recv_timeout(Duration::from_millis(100))
                != Err(RecvTimeoutError::Timeout);
            match signal() {
                None if !is_over => {}
                signal => break signal,
            }
            let (done, total) = followed.progress();
            bar.set_length(total);
            bar.set_position(done);
            if !io::stderr().is_terminal() && last_line.elapsed() >= LINE_EVERY {
                eprintln!("testing: {}%", 100 * done / total.max(1));
                last_line = Instant::now();
            }
        };
        bar.finish_and_clear();
        if let Some(signal) = interrupt {
            followed.stop("interrupted");
            finishing.recv_timeout(TIME_TO_STOP).ok();
            emulate_default_handler(signal).ok();
        }
    });
    let outcome = work(&control);
    drop(finished);
    for signal in [SIGINT, SIGTERM] {
        flag::register_conditional_default(signal, Arc::new(true.into())).ok();
    }
    let _ = follower.join();
    outcome
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        cases: CaseArgs,
    }

    #[test]
    fn a_timeout_that_no_case_or_clock_could_meet_is_refused() {
        let deadlines = |flag, value| {
            Flags::try_parse_from(["test", flag, value]).map(|it| it.cases.deadlines())
        };
        assert_eq!(deadlines("--case-timeout", "500ms").unwrap().case, Duration::from_millis(500));
        for flag in ["--case-timeout", "--load-timeout"] {
            assert!(deadlines(flag, "0s").is_err() && deadlines(flag, "99999years").is_err());
        }
    }
}
