//! The site's own tests: commands that print results in the table format. Their results join the
//! stack's run, and so are attributed to upgrades like any others.

use std::{str::FromStr, time::Duration};

use gpuvitals_model::{
    Blame, Body, CaseName, CaseResult, Class, Failure, Outcome, Run, Versions, component,
    device::Device,
};
use gpuvitals_node::{
    child::shell::{Running, Unfinished},
    health::Watch,
    stack::Stack,
};
use gpuvitals_table::{LONGEST_NAME, Options, Reader};
use jiff::Timestamp;

use crate::{Control, Plan, runner::in_parallel};

/// Of one command on one GPU.
const MOST_RESULTS: usize = 1000;

/// `[STACK:]NAME=COMMAND`.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SiteTest {
    pub(crate) name: String,
    /// For `sh`. It runs once for each GPU, with the stack's variables.
    pub(crate) command: String,
    /// None for every stack.
    pub(crate) stack: Option<String>,
}

impl FromStr for SiteTest {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (head, command) = text.split_once('=').ok_or("expected [STACK:]NAME=COMMAND")?;
        let (stack, name) =
            head.split_once(':').map_or((None, head), |(stack, name)| (Some(stack), name));
        Ok(Self { name: name.into(), command: command.into(), stack: stack.map(Into::into) })
    }
}

impl SiteTest {
    /// Says what is wrong with them, for a node that has these stacks.
    pub fn check_all(tests: &[Self], stacks: &[&str]) -> Result<(), String> {
        tests.iter().enumerate().try_for_each(|(at, test)| test.check(stacks, &tests[..at]))
    }

    fn check(&self, stacks: &[&str], earlier: &[Self]) -> Result<(), String> {
        let Self { name, command, stack } = self;
        let fits = |c: char| c.is_alphanumeric() || "._-".contains(c);
        let clashes = |other: &Self| {
            other.name == *name
                && (stack.is_none() || other.stack.is_none() || other.stack == *stack)
        };
        let fault = if !(1..=64).contains(&name.len()) || !name.chars().all(fits) {
            "a name is 1 to 64 letters, digits or any of . _ -"
        } else if command.trim().is_empty() {
            "it has no command"
        } else if !stacks.iter().any(|name| self.is_for(name)) {
            "its stack is not one of those that are tested"
        } else if earlier.iter().any(clashes) {
            "another has that name"
        } else {
            return Ok(());
        };
        Err(format!("site test {name:?}: {fault}"))
    }

    /// The case that stands for the whole command.
    pub(crate) fn case(&self) -> CaseName {
        CaseName::verbatim(&format!("site:{}", self.name))
    }

    pub(crate) fn is_for(&self, stack: &str) -> bool {
        self.stack.as_ref().is_none_or(|own| own == stack)
    }

    /// What the command printed, with each case named after the test.
    fn read(&self, output: &[u8], has_succeeded: bool) -> Result<Printed, String> {
        let options = Options {
            time: Some(Timestamp::UNIX_EPOCH),
            node: Some("here".into()),
            has_succeeded,
            ..Options::default()
        };
        let mut printed = Printed::default();
        let output = String::from_utf8_lossy(output);
        for record in Reader::new(output.as_bytes(), &options).map_err(|error| error.to_string())? {
            let Body::Run(row) = record.map_err(|error| error.to_string())?.body else { continue };
            printed.versions.extend(row.versions);
            for result in row.results {
                let case = format!("{}/{}", self.case(), result.case);
                if case.len() > LONGEST_NAME || printed.results.len() == MOST_RESULTS {
                    return Err(format!(
                        "it has over {MOST_RESULTS} cases, or one too long a name"
                    ));
                }
                let case = CaseName::verbatim(&case);
                // Of two rows for one case the later counts, unless the earlier failed.
                printed.results.retain(|it| it.case != case || it.outcome.failure().is_some());
                if printed.results.iter().all(|it| it.case != case) {
                    printed.results.push(CaseResult { case, sweep: None, ..result });
                }
            }
        }
        if printed.results.is_empty() { Err("it holds no results".into()) } else { Ok(printed) }
    }
}

#[derive(Debug, Default)]
struct Printed {
    results: Vec<CaseResult>,
    versions: Versions,
}

impl Printed {
    /// A command that tested nothing must not vouch for the GPU.
    fn outcome(&self) -> Outcome {
        if self.results.iter().any(|it| it.outcome.has_run()) {
            Outcome::Pass
        } else {
            Outcome::Skipped("none of its cases ran".into())
        }
    }
}

/// The GPUs of a round, while they are still claimed and watched.
pub(super) struct SiteRunner<'a> {
    pub(super) plan: &'a Plan,
    pub(super) stack: &'a Stack,
    pub(super) control: &'a Control,
    pub(super) watch: Option<&'a Watch>,
}

impl SiteRunner<'_> {
    pub(super) fn extend(&self, run: &mut Run, tests: &[SiteTest]) {
        for test in tests.iter().filter(|test| test.is_for(self.stack.name())) {
            let endings = in_parallel(self.plan.tested_alone(), |device| self.run(test, device));
            for (gpu, ending) in (0..).zip(endings) {
                // The command is a case too, so that one that dies before it prints still fails.
                let (outcome, Printed { results, versions }) =
                    ending.unwrap_or_else(|it| (it, Printed::default()));
                let whole = test.case();
                let results = results.into_iter().chain([CaseResult::new(None, whole, outcome)]);
                run.results.extend(results.map(|it| CaseResult { gpu: Some(gpu), ..it }));
                for (name, version) in
                    versions.into_iter().filter(|it| !component::is_node_wide(&it.0))
                {
                    run.versions.entry(name).or_insert(version);
                }
            }
        }
        run.results.sort_by_key(|result| result.gpu);
    }

    /// The command's own outcome, and what it printed if that can be read.
    fn run(&self, test: &SiteTest, device: &Device) -> Result<(Outcome, Printed), Outcome> {
        let gpus = std::slice::from_ref(&device.selector);
        let reason_to_stop = || self.control.reason_to_stop(gpus);
        reason_to_stop().map_or(Ok(()), |reason| Err(Outcome::Skipped(reason.into())))?;
        let running = Running::start(&test.command, &self.plan.launch_for(self.stack, gpus))
            .map_err(|error| Outcome::Skipped(format!("it cannot be started: {error}").into()))?;
        self.watch.inspect(|watch| watch.admit(running.pid(), &device.selector));

        let limit: Duration = self.plan.deadlines.load.saturating_add(self.plan.deadlines.case);
        let failure = |class, why: String| Outcome::from(Failure::new(class, why));
        // A command that is missing or misspeaks says nothing against the node.
        let mistake = |why: String| {
            Outcome::from(Failure { blame: Blame::Stack, ..Failure::new(Class::AppBug, why) })
        };
        match running.finish(limit, reason_to_stop) {
            Ok(output) => (test.read(&output, true).map(|it| (it.outcome(), it)))
                .map_err(|why| mistake(format!("its output cannot be read: {why}"))),
            Err(Unfinished::Stopped(reason)) => Err(Outcome::Skipped(reason.into())),
            Err(why @ Unfinished::TimedOut(_)) => Err(failure(Class::Hang, format!("it {why}"))),
            Err(why @ Unfinished::Failed { status, .. })
                if matches!(status.code(), Some(126 | 127)) =>
            {
                Err(mistake(format!("it {why}")))
            }
            // Test runners exit 1 for any failure, and their rows say which.
            Err(ref why @ Unfinished::Failed { ref printed, .. }) => Ok((
                failure(Class::Crash, format!("it {why}")),
                test.read(printed, false).unwrap_or_default(),
            )),
        }
    }
}
