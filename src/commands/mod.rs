//! The command line: a file per command, each with its `Args` and a `run`.

mod acknowledge;
mod agent;
mod backup;
mod check;
mod child;
mod collector;
mod compare;
mod completions;
mod demo;
mod diagnose;
mod export;
mod gate;
mod history;
mod identity;
mod import;
mod inventory;
mod man_pages;
mod migrate;
mod nodes;
mod outliers;
mod provision;
mod record;
mod regressions;
mod report;
mod retest;
mod retire;
mod sidecar;
mod silence;
mod simulate;
mod token;
mod upgrades;

use std::fmt::Write;

use clap::CommandFactory;

use crate::exit::Exit;

/// The commands by task, as `--help` lists them.
const TASKS: [(&str, &[&str]); 6] = [
    ("Test a node", &["check", "inventory", "compare", "record", "diagnose"]),
    ("Roll out an upgrade", &["gate", "upgrades", "regressions", "acknowledge"]),
    (
        "Look after a fleet",
        &["nodes", "history", "outliers", "silence", "retest", "report", "retire"],
    ),
    ("Run the services", &["agent", "sidecar", "collector", "token", "identity", "provision"]),
    ("Move data", &["import", "export", "backup", "migrate"]),
    ("Try and learn", &["demo", "simulate", "completions", "man-pages"]),
];

/// Self-tests GPUs through the libraries that jobs really load, and names the upgrade behind a
/// regression.
#[derive(Debug, clap::Parser)]
#[command(name = "gpuvitals", version)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Test this node's GPUs now, by default with the quick suite
    Check(check::Args),
    /// List this node's GPUs and versions, and the libraries that each stack loads
    Inventory(inventory::Args),
    /// Run two stacks in turn on one GPU, by default with the standard suite
    Compare(compare::Args),
    /// Run a job, and write the library calls that it makes as a suite
    Record(record::Args),
    /// Run the node daemon, by default with the standard suite on the system's stack
    Agent(Box<agent::Args>),
    /// Test a container image's stack from inside it, for the agent in the same pod
    Sidecar(sidecar::Args),
    /// Run the server that agents report to
    Collector(collector::Args),
    /// Show what got worse and why, or one finding's evidence
    Regressions(regressions::Args),
    /// Show each rollout and the verdict on it so far
    Upgrades(upgrades::Args),
    /// Say whether a rollout may go on: go, stop or wait
    Gate(gate::Args),
    /// Accept a finding, so that it stops blocking and alerting
    Acknowledge(acknowledge::Args),
    /// List nodes with their health, or show one in full
    Nodes(nodes::Args),
    /// Show what happened to nodes, or their results of one case
    History(history::Args),
    /// List GPUs by how far they lag their peers
    Outliers(outliers::Args),
    /// Mute alerts and the webhook for nodes that are being worked on
    Silence(silence::Args),
    /// Write what a vendor asks for about a node or a finding
    Report(report::Args),
    /// Ask agents for runs now, and with --wait give each node's verdict
    Retest(retest::Args),
    /// Take nodes out of the fleet, keeping what they reported as evidence
    Retire(retire::Args),
    /// Copy a SQLite database, even while a collector is using it
    Backup(backup::Args),
    /// Copy a whole SQLite database to an empty PostgreSQL one
    Migrate(migrate::Args),
    /// Bring in results from CSV or JSON Lines
    Import(import::Args),
    /// Write all results as CSV or JSON Lines
    Export(export::Args),
    /// Create, list and revoke the tokens that a collector accepts
    #[command(subcommand)]
    Token(token::Args),
    /// List, revoke and release the identities of nodes
    #[command(subcommand)]
    Identity(identity::Args),
    /// Keep valid tokens in folders or Kubernetes Secrets
    Provision(provision::Args),
    /// Send a simulated fleet to a collector, for load tests
    Simulate(simulate::Args),
    /// Find the likely causes of a pasted error or a log
    Diagnose(diagnose::Args),
    /// See it all at work on a simulated fleet; needs no GPU
    Demo(demo::Args),
    /// Print a script that completes these commands in a shell
    Completions(completions::Args),
    /// Write a manual page for each command
    ManPages(man_pages::Args),
    #[command(hide = true)]
    Child(child::Args),
}

impl Cli {
    /// The command line with its commands grouped in `--help`, which clap cannot do itself.
    pub(crate) fn definition() -> clap::Command {
        let cli = Self::command();
        let heading = *cli.get_styles().get_header();
        let mut help = String::from("{about-with-newline}\n{usage-heading} {usage}\n");
        for (task, names) in TASKS {
            let _ = writeln!(help, "\n{heading}{task}:{heading:#}");
            for command in names.iter().filter_map(|name| cli.find_subcommand(name)) {
                let about = command.get_about().unwrap_or_default();
                let _ = writeln!(help, "  {:13}{about}", command.get_name());
            }
        }
        cli.help_template(format!("{help}\n{heading}Options:{heading:#}\n{{options}}"))
    }
    pub(crate) fn run(self) -> anyhow::Result<Exit> {
        match self.command {
            Command::Check(args) => check::run(&args),
            Command::Inventory(args) => inventory::run(&args),
            Command::Compare(args) => compare::run(&args),
            Command::Record(args) => record::run(&args),
            Command::Agent(args) => agent::run(*args),
            Command::Sidecar(args) => sidecar::run(args),
            Command::Collector(args) => collector::run(args),
            Command::Regressions(args) => regressions::run(args),
            Command::Upgrades(args) => upgrades::run(args),
            Command::Gate(args) => gate::run(args),
            Command::Acknowledge(args) => acknowledge::run(args),
            Command::Nodes(args) => nodes::run(args),
            Command::History(args) => history::run(args),
            Command::Outliers(args) => outliers::run(args),
            Command::Silence(args) => silence::run(args),
            Command::Report(args) => report::run(args),
            Command::Retest(args) => retest::run(args),
            Command::Retire(args) => retire::run(args),
            Command::Backup(args) => backup::run(&args),
            Command::Migrate(args) => migrate::run(&args),
            Command::Import(args) => import::run(args),
            Command::Export(args) => export::run(args),
            Command::Token(args) => token::run(args),
            Command::Identity(args) => identity::run(args),
            Command::Provision(args) => provision::run(args),
            Command::Simulate(args) => simulate::run(args),
            Command::Diagnose(args) => diagnose::run(&args),
            Command::Demo(args) => demo::run(args),
            Command::Completions(args) => completions::run(&args),
            Command::ManPages(args) => man_pages::run(&args),
            Command::Child(args) => child::run(&args),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_listed_under_one_task() {
        let cli = Cli::command();
        let shown = cli.get_subcommands().filter(|command| !command.is_hide_set());
        let mut shown: Vec<_> = shown.map(clap::Command::get_name).collect();
        let mut listed: Vec<_> = TASKS.iter().flat_map(|(_, names)| *names).copied().collect();
        shown.sort_unstable();
        listed.sort_unstable();
        assert_eq!(shown, listed);
    }

    /// The manual's page of commands. `UPDATE_EXPECT=1 cargo test` writes it again.
    #[test]
    fn the_reference_shows_every_command_s_help() {
        fn describe(command: &clap::Command, page: &mut String) {
            let name = command.get_bin_name().unwrap_or("gpuvitals");
            let help = command.clone().term_width(110).render_long_help().to_string();
            let help: Vec<_> =
                help.lines().map(str::trim_end).filter(|it| !it.is_empty()).collect();
            write!(page, "\n## {name}\n\n```text\n{}\n```\n", help.join("\n")).unwrap();
            let is_shown = |it: &&clap::Command| !it.is_hide_set() && it.get_name() != "help";
            command.get_subcommands().filter(is_shown).for_each(|inner| describe(inner, page));
        }
        let mut page = String::from(
            "# Commands and settings\n\nThis page is generated from `--help`. Each flag of `agent` and \
             `collector` is also a variable and a key of\nthe settings file: see `--config`.\n",
        );
        let mut cli = Cli::definition();
        cli.build();
        describe(&cli, &mut page);
        expect_test::expect_file!["../../docs/reference/commands.md"].assert_eq(&page);
    }
}
