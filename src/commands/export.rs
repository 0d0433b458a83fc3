//! `gpuvitals export`: the fleet's history as a table that `import` reads back.

use std::io::{self, BufWriter, IsTerminal, Write};

use gpuvitals_collector::{Fleet, SpillReader, SpillWriter};
use gpuvitals_model::text::printable;
use gpuvitals_proto::{
    limits, required,
    v1::{ExportRequest, ExportResponse, transfer_service_client::TransferServiceClient},
};
use gpuvitals_table::{self, Columns, Writer};
use indicatif::{ProgressBar, ProgressStyle};

use crate::{
    access::{Access, Link},
    exit::{DamageCount, Exit},
};

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// How to write the rows
    #[arg(long, value_enum, default_value_t)]
    format: Format,
    #[command(flatten)]
    access: Access,
}

#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Format {
    #[default]
    #[value(alias = "table")]
    Csv,
    /// JSON Lines
    #[value(alias = "json")]
    Jsonl,
}

pub(crate) fn run(Args { format, access }: Args) -> anyhow::Result<Exit> {
    let format = match format {
        Format::Csv => gpuvitals_table::Format::Csv,
        Format::Jsonl => gpuvitals_table::Format::Jsonl,
    };
    // A bar would garble rows that go to the same terminal.
    let to_terminal = io::stdout().is_terminal();
    let bar = if to_terminal { ProgressBar::hidden() } else { ProgressBar::no_length() };
    bar.set_style(ProgressStyle::with_template("fetching {pos} runs and events")?);
    let mut damaged = DamageCount::default();
    let (columns, records) = access
        .call_on(Fleet::open_to_export, async |link| fetch(link, &bar, &mut damaged).await)?;

    bar.set_style(ProgressStyle::with_template("writing {bar:40} {pos}/{len} runs and events")?);
    bar.set_length(records.records_left());
    bar.reset();
    let write = || {
        let stdout = io::stdout().lock();
        let output: Box<dyn Write> =
            if to_terminal { Box::new(Screen(stdout)) } else { Box::new(BufWriter::new(stdout)) };
        let mut writer = Writer::new(output, format, columns)?;
        for packed in bar.wrap_iter(records) {
            writer.write(&packed?.unpack().map_err(io::Error::other)?)?;
        }
        writer.finish().map(drop)
    };
    match write() {
        // A reader that stops early, as `head` does, is no error.
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(damaged.exit()),
    }
}

/// Takes in every record before any is written: a header needs them all, and a broken connection
/// must not leave what looks like a whole table.
async fn fetch(
    link: Link,
    bar: &ProgressBar,
    damaged: &mut DamageCount,
) -> anyhow::Result<(Columns, SpillReader)> {
    let mut client =
        TransferServiceClient::new(link).max_decoding_message_size(limits::MESSAGE_BYTES);
    let mut responses = client.export(ExportRequest {}).await?.into_inner();
    let (mut columns, mut spill) = (Columns::default(), SpillWriter::new()?);
    while let Some(ExportResponse { record, damage }) = responses.message().await? {
        if !damage.is_empty() {
            bar.suspend(|| damaged.report(damage));
            continue;
        }
        let packed = required("record", record)?;
        match packed.unpack() {
            Ok(record) => {
                columns.make_room_for(&record);
                spill.push(&packed)?;
            }
            Err(reason) => {
                let id = packed.record_id()?;
                bar.suspend(|| {
                    damaged
                        .report(format!("record {id} cannot be read, and was left out: {reason}"))
                });
            }
        }
        bar.inc(1);
    }
    Ok((columns, spill.rewind()?))
}

/// Spells out control characters, which a file keeps as they are.
struct Screen<W>(W);

impl<W: Write> Write for Screen<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        let lines: Vec<_> = text.split('\n').map(printable).collect();
        self.0.write_all(lines.join("\n").as_bytes()).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
