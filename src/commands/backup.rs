//! `gpuvitals backup`: copies a database, even while a collector is using it.

use std::path::PathBuf;

use indicatif::HumanBytes;

use crate::{
    exit::{DamageCount, Exit},
    output::Output,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The file to write, which must not exist. To restore it, give it to a collector as its --db
    file: PathBuf,
    /// The database to copy
    #[arg(long, value_name = "PATH")]
    db: PathBuf,
    #[command(flatten)]
    output: Output,
}

pub(crate) fn run(Args { file, db, output }: &Args) -> anyhow::Result<Exit> {
    let mut damaged = DamageCount::default();
    let bytes = gpuvitals_collector::back_up(db, file, |damage| damaged.report(damage))?;
    let file = file.display().to_string();
    output.print(
        &serde_json::json!({ "file": file, "bytes": bytes, "damaged": damaged.0 }),
        |page| {
            let lack = if damaged.0 > 0 { ", with all that could be read" } else { "" };
            page.line(format!("Wrote {file}, {}{lack}.", HumanBytes(bytes)));
        },
    )?;
    Ok(damaged.exit())
}
