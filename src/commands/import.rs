//! `gpuvitals import`: tables of results into the fleet's history, each file whole or not at all.

use std::{
    fs::File,
    io::{self, Read},
    path::{Path, PathBuf},
    str::FromStr,
};

use anyhow::{Context, bail};
use gpuvitals_collector::{IfMissing, SortError, Sorted, Sorter, SpillReader};
use gpuvitals_model::text::{count, printable};
use gpuvitals_proto::v1::{
    ImportRequest, ImportResponse, PackedRecord, UndoImportRequest, UndoImportResponse,
    transfer_service_client::TransferServiceClient,
};
use gpuvitals_table::{
    Assignment, Condition, DateOrder, Decimal, Mapping, Options, Reader, Tool, Unit,
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;
use tokio_stream::Stream;
use tonic::Code;

use crate::{
    access::{Access, Link},
    exit::{self, Exit},
    input::EncodingArgs,
    output::Output,
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// CSV or JSON Lines, one result a row, or a tool's output; - is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Take back what importing the files did. Give the flags that they were imported with
    #[arg(long)]
    undo: bool,
    #[command(flatten)]
    reading: ReadingArgs,
    #[command(flatten)]
    encoding: EncodingArgs,
    #[command(flatten)]
    access: Access,
    #[command(flatten)]
    output: Output,
}

#[derive(Debug, clap::Args)]
struct ReadingArgs {
    /// The tool whose output the files are
    #[arg(long, value_name = "nccl-tests|superbench", value_parser = word::<Tool>("nccl-tests or superbench"))]
    #[arg(conflicts_with_all = ["columns", "unit", "decimal"])]
    from: Option<Tool>,
    /// Take one of our columns from one of the file's, as in seconds=latency. Several for one name
    /// are joined
    #[arg(long = "column", value_name = "OURS=THEIRS")]
    columns: Vec<Assignment>,
    /// Give every row this value, as in version.driver=580.65.06
    #[arg(long = "set", value_name = "COLUMN=VALUE")]
    values: Vec<Assignment>,
    /// Read only the rows that have this value, or with != those that do not
    #[arg(long = "where", value_name = "THEIRS=VALUE")]
    conditions: Vec<Condition>,
    /// The unit of the column that gives seconds [default: s]
    #[arg(long, value_name = "s|ms|us|ns", value_parser = word::<Unit>("s, ms, us or ns"))]
    unit: Option<Unit>,
    /// How to read a date like 03/04/26, if no other date in the file shows it
    #[arg(long, value_name = "dmy|mdy|ymd", value_parser = word::<DateOrder>("dmy, mdy or ymd"))]
    date_order: Option<DateOrder>,
    /// How to read a number like 1,234, if no other number in the file shows it
    #[arg(long, value_name = "point|comma", value_parser = word::<Decimal>("point or comma"))]
    decimal: Option<Decimal>,
    /// The zone of times without an offset, as in Europe/Berlin [default: UTC]
    #[arg(long, value_name = "ZONE", value_parser = TimeZone::get)]
    time_zone: Option<TimeZone>,
}

fn word<W: FromStr>(choices: &'static str) -> impl Fn(&str) -> Result<W, String> + Clone {
    move |text| text.parse().map_err(|_| format!("expected {choices}"))
}

impl From<ReadingArgs> for Options {
    fn from(args: ReadingArgs) -> Self {
        let ReadingArgs { from, columns, values, conditions, unit, date_order, decimal, time_zone } =
            args;
        let mapping = Mapping { columns, values, conditions, unit };
        Self { tool: from, mapping, date_order, decimal, time_zone, ..Self::default() }
    }
}

#[derive(Debug, Default, Serialize)]
struct Answer {
    files: Vec<Done>,
}

#[derive(Debug, Serialize)]
struct Done {
    file: String,
    rows: u64,
    #[serde(flatten)]
    records: Counts,
    too_old: u64,
}

/// Of runs and events.
#[derive(Debug, Serialize)]
#[serde(untagged)]
enum Counts {
    Stored { added: u64, merged: u64, unchanged: u64 },
    Undone { removed: u64, restored: u64, kept: u64, absent: u64 },
}

impl Done {
    fn lines(&self) -> Vec<String> {
        let Self { file, rows, records, too_old } = self;
        let (counts, fate) = match records {
            Counts::Stored { added, merged, unchanged } => {
                (format!("{added} new, {merged} updated, {unchanged} already there"), "left out")
            }
            Counts::Undone { removed, restored, kept, absent } => (
                format!(
                    "{removed} removed, {restored} restored, {kept} kept as from elsewhere, {absent} not there"
                ),
                "cannot be taken back",
            ),
        };
        let mut lines =
            vec![format!("{file}: {}; runs and events: {counts}", count(*rows as usize, "row"))];
        if *too_old > 0 {
            lines.push(format!("{file}: {too_old} {fate}, since history that old has been pruned"));
        }
        if let Counts::Undone { removed: 0, restored: 0, .. } = records {
            lines.push(format!(
                "{file}: nothing was taken back; --undo needs the flags that it was imported with"
            ));
        }
        lines
    }
}

pub(crate) fn run(args: Args) -> anyhow::Result<Exit> {
    let Args { files, undo, reading, encoding, access, output } = args;
    let options =
        Options { is_transcoded: encoding.transcodes(), is_undoing: undo, ..reading.into() };
    let (if_missing, verb) =
        if undo { (IfMissing::Fail, "taken back") } else { (IfMissing::Create, "imported") };
    let (mut answer, mut exit, mut storing) = (Answer::default(), Exit::Fine, None);
    let outcome = access.call_or(if_missing, async |link| {
        for path in files {
            let (file, options) = (path.display().to_string(), options.clone());
            // On a thread of its own, so that the connection stays alive meanwhile.
            match tokio::task::spawn_blocking(move || read(&path, encoding, options)).await? {
                Ok((rows, records)) => {
                    storing = Some(file.clone());
                    let (records, too_old) = send(link.clone(), records, undo).await?;
                    storing = None;
                    answer.files.push(Done { file, rows, records, too_old });
                }
                Err(error) => exit = exit::report(&error.context(format!("{file} was not {verb}"))),
            }
        }
        Ok(())
    });
    if !answer.files.is_empty() {
        output.print(&answer, |page| {
            for line in answer.files.iter().flat_map(Done::lines) {
                page.line(line);
            }
        })?;
    }
    outcome.map(|()| exit).map_err(|error| match storing {
        Some(file) => error.context(format!("stopped at {file}")),
        None => error,
    })
}

/// Checks the whole file, and gives its number of rows and its records.
fn read(
    path: &Path,
    encoding: EncodingArgs,
    options: Options,
) -> anyhow::Result<(u64, SpillReader)> {
    let Input { bytes, modified, bar } = open(path)?;
    let options = Options { modified, now: Some(Timestamp::now()), ..options };
    let mut reader = Reader::new(encoding.decode(bar.wrap_read(bytes)), &options)?;
    let mut sorter = Sorter::default();
    while let Some(row) = reader.next() {
        match sorter.add(row?) {
            Err(SortError::VersionConflict(conflict)) => {
                bail!("line {}, column {conflict}", reader.line())
            }
            other => other?,
        }
    }
    let Sorted { records, disagreements } = sorter.finish()?;
    bar.finish_and_clear();

    let mut remarks = reader.remarks();
    if disagreements > 0 {
        remarks.push(format!(
            "{} gave other values for the same time, node, stack, GPU and case; a failure was kept \
             over a pass, and the best of the measurements",
            count(disagreements as usize, "row")
        ));
    }
    for remark in remarks {
        eprintln!("{}", printable(&format!("warning: {}: {remark}", path.display())));
    }
    Ok((reader.rows(), records))
}

struct Input {
    bytes: Box<dyn Read>,
    /// None for a pipe.
    modified: Option<Timestamp>,
    bar: ProgressBar,
}

fn open(path: &Path) -> anyhow::Result<Input> {
    let (bytes, metadata): (Box<dyn Read>, _) = if path == Path::new("-") {
        (Box::new(io::stdin()), None)
    } else {
        let file = File::open(path).context("cannot open it")?;
        let metadata = Some(file.metadata()?).filter(|it| it.is_file());
        (Box::new(file), metadata)
    };
    let modified = metadata.as_ref().and_then(|it| it.modified().ok()?.try_into().ok());
    let size = metadata.map_or(0, |it| it.len());
    let template =
        if size == 0 { "reading {bytes}" } else { "reading {bar:40} {bytes}/{total_bytes}" };
    Ok(Input { bytes, modified, bar: progress(size, template)? })
}

/// Also gives how many were too old.
async fn send(link: Link, records: SpillReader, undo: bool) -> anyhow::Result<(Counts, u64)> {
    let bar = progress(records.records_left(), "sending {bar:40} {pos}/{len} runs and events")?;
    let mut client = TransferServiceClient::new(link);
    if undo {
        let requests = requests(records, bar, |record, last| UndoImportRequest { record, last });
        let response = match client.undo_import(requests).await {
            Err(status) if status.code() == Code::Unimplemented => {
                bail!("the collector is too old to undo an import; upgrade it first")
            }
            response => response?.into_inner(),
        };
        let UndoImportResponse { removed, restored, kept, absent, too_old } = response;
        Ok((Counts::Undone { removed, restored, kept, absent }, too_old))
    } else {
        let requests = requests(records, bar, |record, last| ImportRequest { record, last });
        let ImportResponse { added, merged, unchanged, too_old } =
            client.import(requests).await?.into_inner();
        Ok((Counts::Stored { added, merged, unchanged }, too_old))
    }
}

fn requests<R>(
    records: SpillReader,
    bar: ProgressBar,
    request: fn(Option<PackedRecord>, bool) -> R,
) -> impl Stream<Item = R> {
    let records = bar.wrap_iter(records).map(|packed| packed.map(Some)).chain([Ok(None)]);
    // After an error the last message is never sent, so the collector changes nothing.
    let records =
        records.map_while(|record| record.map_err(|error| exit::report(&error.into())).ok());
    tokio_stream::iter(records.map(move |record| {
        let last = record.is_none();
        request(record, last)
    }))
}

fn progress(length: u64, template: &str) -> anyhow::Result<ProgressBar> {
    let bar = ProgressBar::new(length).with_style(ProgressStyle::with_template(template)?);
    Ok(bar.with_finish(ProgressFinish::AndClear))
}
