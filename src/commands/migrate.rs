//! `gpuvitals migrate`: moves a fleet from SQLite to PostgreSQL.

use std::path::PathBuf;

use gpuvitals_collector::Migrated;
use gpuvitals_model::text::count;
use indicatif::ProgressBar;

use crate::{
    exit::{DamageCount, Exit},
    output::Output,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The SQLite database, whose collector must have stopped. It is left as it is
    file: PathBuf,
    /// The postgres:// URL of a database that holds no fleet yet
    #[arg(long, value_name = "URL", env = "GPUVITALS_DB", hide_env_values = true)]
    db: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(Args { file, db, output }: &Args) -> anyhow::Result<Exit> {
    let bar = ProgressBar::no_length();
    let progress = |copied, all| {
        bar.set_length(all);
        bar.set_position(copied);
    };
    let mut damaged = DamageCount::default();
    let migrated = gpuvitals_collector::migrate(file, db, progress, |damage| {
        bar.suspend(|| damaged.report(damage))
    });
    bar.finish_and_clear();
    let migrated @ Migrated { records, nodes, acknowledgements, tokens, identities } = migrated?;
    output.print(&migrated, |page| {
        page.line(format!(
            "Copied {} of {}, {}, {} and {}. Start the collectors with the new --db.",
            count(records as usize, "record"),
            count(nodes, "node"),
            count(acknowledgements, "acknowledgement"),
            count(tokens, "token"),
            count(identities, "enrolment"),
        ));
    })?;
    Ok(damaged.exit())
}
