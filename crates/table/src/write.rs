//! Writes records as rows that read back as the same records.

use std::{
    borrow::Cow,
    collections::BTreeSet,
    io::{self, Write},
};

use gpuvitals_model::{
    Body, CaseResult, EventKind, Gpu, GpuEvent, Measure, Origin, Record, Run, Versions,
};
use serde::Serialize;
use strum::VariantArray;

use super::{
    Format, cell,
    column::{Column, VERSION_PREFIX},
    details::{FailureDetails, RunDetails},
    merge, spoilt,
};

/// The columns of a CSV file, which must be known before its first row: the fixed ones, and those
/// that some record needs.
#[derive(Clone, Debug)]
pub struct Columns {
    plain: BTreeSet<Column>,
    components: BTreeSet<String>,
}

impl Default for Columns {
    fn default() -> Self {
        let fixed = Column::VARIANTS.iter().copied().filter(|&column| column <= Column::Xid);
        Self { plain: fixed.collect(), components: BTreeSet::new() }
    }
}

impl Columns {
    pub fn make_room_for(&mut self, record: &Record) {
        for row in rows(record) {
            self.plain.extend(row.0.iter().map(|(column, _)| *column));
        }
        self.components.extend(versions(record).map(|(component, _)| component.clone()));
    }
}

pub struct Writer<W> {
    output: W,
    format: Format,
    columns: Columns,
}

impl<W: Write> Writer<W> {
    /// For CSV, `columns` must have room for every record that follows.
    pub fn new(mut output: W, format: Format, columns: Columns) -> io::Result<Self> {
        if format == Format::Csv {
            let plain = columns.plain.iter().map(|column| (column.name().into(), false));
            let versions = columns
                .components
                .iter()
                .map(|name| (format!("{VERSION_PREFIX}{name}").into(), false));
            write_csv(&mut output, plain.chain(versions))?;
        }
        Ok(Self { output, format, columns })
    }

    /// Gives the number of rows that the record took.
    pub fn write(&mut self, record: &Record) -> io::Result<u64> {
        let rows = rows(record);
        let versions: Vec<_> = versions(record).collect();
        for Cells(cells) in &rows {
            match self.format {
                Format::Csv => {
                    let plain = self.columns.plain.iter().map(|wanted| {
                        cells
                            .iter()
                            .find(|(column, _)| column == wanted)
                            .map_or("", |(_, it)| it.text())
                    });
                    let versions = self.columns.components.iter().map(|wanted| {
                        let found = versions.iter().find(|(name, _)| *name == wanted);
                        let version = found.map_or("", |(_, it)| it);
                        (version.into(), spoilt::version(wanted, version).is_some())
                    });
                    write_csv(
                        &mut self.output,
                        plain.map(|it| (it.into(), false)).chain(versions),
                    )?;
                }
                Format::Jsonl => write_json(&mut self.output, cells, &versions)?,
            }
        }
        Ok(rows.len() as u64)
    }

    pub fn finish(mut self) -> io::Result<W> {
        self.output.flush().map(|()| self.output)
    }
}

/// Each cell comes with whether it must be guarded whatever its text.
fn write_csv<'a>(
    output: &mut impl Write,
    cells: impl Iterator<Item = (Cow<'a, str>, bool)>,
) -> io::Result<()> {
    let mut line = String::new();
    for (text, is_guarded) in cells {
        let is_guarded = is_guarded || cell::needs_guard(&text);
        let text = if is_guarded { cell::guarded(&text).into() } else { text };
        if is_guarded || text.contains([',', ';', '"', '\t', '\r', '\n']) {
            line.extend(["\"", &text.replace('"', "\"\""), "\","]);
        } else {
            line.extend([&text, ","]);
        }
    }
    line.pop();
    writeln!(output, "{line}")
}

fn write_json(
    output: &mut impl Write,
    cells: &[(Column, Value<'_>)],
    versions: &[(&String, &String)],
) -> io::Result<()> {
    let string =
        |text: &str| json(&if cell::is_fragile(text) { cell::guarded(text) } else { text.into() });
    let plain = cells.iter().map(|(column, value)| match value {
        Value::Text(text) => format!("\"{}\":{}", column.name(), string(text)),
        Value::Json(text) => format!("\"{}\":{text}", column.name()),
    });
    let versions = versions.iter().map(|(component, version)| {
        let value = match spoilt::version(component, version) {
            Some(_) => json(&cell::guarded(version)),
            None => string(version),
        };
        format!("{}:{value}", json(&format!("{VERSION_PREFIX}{component}")))
    });
    writeln!(output, "{{{}}}", plain.chain(versions).collect::<Vec<_>>().join(","))
}

/// In ASCII, so that reading has nothing in it to tidy.
fn json(value: &impl Serialize) -> String {
    let text = serde_json::to_string(value).unwrap_or_default();
    if text.is_ascii() {
        return text;
    }
    let escaped = |unit: u16| match u8::try_from(unit) {
        Ok(byte @ ..128) => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    text.encode_utf16().map(escaped).collect()
}

#[derive(Clone)]
enum Value<'a> {
    Text(Cow<'a, str>),
    /// A number, `true`, or an object.
    Json(String),
}

impl Value<'_> {
    fn text(&self) -> &str {
        match self {
            Self::Text(text) => text,
            Self::Json(text) => text,
        }
    }
}

/// The cells of a row that are not empty, versions aside.
#[derive(Clone, Default)]
struct Cells<'a>(Vec<(Column, Value<'a>)>);

impl<'a> Cells<'a> {
    fn text(&mut self, column: Column, text: Option<impl Into<Cow<'a, str>>>) {
        let text = text.map(Into::into).filter(|text| !text.is_empty());
        self.0.extend(text.map(|text| (column, Value::Text(text))));
    }

    fn json(&mut self, column: Column, value: Option<impl Serialize>) {
        self.0.extend(value.map(|value| (column, Value::Json(json(&value)))));
    }

    fn add_gpu(&mut self, gpu: &'a Gpu) {
        self.text(Column::Gpu, Some(&gpu.uuid));
        self.text(Column::GpuModel, Some(&gpu.model));
        self.json(Column::TemperatureC, gpu.temperature_c);
        self.json(Column::GpuShared, gpu.shared.then_some(true));
    }

    fn add_result(&mut self, result: &'a CaseResult) {
        let failure = result.outcome.failure();
        self.text(Column::Case, Some(&*result.case));
        self.text(Column::Status, Some(<&str>::from(result.outcome.status())));
        self.text(Column::Class, failure.map(|failure| <&str>::from(failure.class)));
        match result.measure {
            Some(Measure::Throughput(rate)) => self.json(Column::Throughput, Some(rate)),
            _ => self.json(Column::Seconds, result.seconds()),
        }
        self.json(Column::MemoryBytes, result.memory_bytes);
        self.text(Column::Digest, result.digest.map(|digest| format!("{digest:016x}")));
        self.text(Column::Message, result.outcome.message());
        self.json(Column::WorkspaceBytes, result.workspace_bytes);
        self.json(Column::PeakBytes, result.peak_bytes);
        self.json(Column::FirstResultSeconds, result.first_result_seconds);
        self.text(Column::Engine, result.engine.as_deref());
        let details = failure.map(FailureDetails::of);
        self.json(Column::FailureDetails, details.filter(|it| *it != FailureDetails::default()));
        self.json(Column::SweepReport, result.sweep.as_ref());
    }

    fn add_event(&mut self, event: &'a GpuEvent) {
        self.text(Column::Gpu, event.gpu.as_ref());
        self.text(Column::GpuModel, event.gpu_model.as_ref());
        self.json(
            if event.kind == EventKind::Xid { Column::Xid } else { Column::Sxid },
            Some(event.code),
        );
        self.json(Column::XidCount, (event.count != 1).then_some(event.count));
        self.text(Column::Message, Some(&event.message));
    }
}

/// A health report keeps its versions in its own cell.
fn versions(record: &Record) -> impl Iterator<Item = (&String, &String)> {
    let versions: Option<&Versions> = match &record.body {
        Body::Run(run) => Some(&run.versions),
        Body::Event(event) => Some(&event.versions),
        Body::Health(_) => None,
    };
    versions.into_iter().flatten()
}

fn rows(record: &Record) -> Vec<Cells<'_>> {
    let Record { id, node, rack, time, origin, body } = record;
    let mut shared = Cells::default();
    shared.text(Column::Time, Some(time.to_string()));
    shared.text(Column::Node, Some(node));
    shared.text(Column::Rack, rack.as_ref());
    shared.text(Column::RecordOrigin, (*origin != Origin::Import).then(|| <&str>::from(origin)));
    shared.text(
        Column::RecordId,
        (*id != merge::natural_id(node, *time, body)).then(|| id.to_string()),
    );
    match body {
        Body::Run(run) => return run_rows(run, shared),
        Body::Event(event) => shared.add_event(event),
        Body::Health(report) => shared.json(Column::HealthReport, Some(report)),
    }
    vec![shared]
}

fn run_rows<'a>(run: &'a Run, mut shared: Cells<'a>) -> Vec<Cells<'a>> {
    shared.text(Column::Stack, Some(&run.stack));
    if run.revision.by_kind.is_empty() {
        shared.json(Column::TestRevision, run.revision.is_known().then_some(run.revision.base));
    } else {
        shared.text(Column::TestRevision, Some(run.revision.to_string()));
    }
    shared.json(Column::PartialRun, run.partial.then_some(true));
    let mut rows = vec![shared; run.results.len().max(1)];
    for (row, result) in rows.iter_mut().zip(&run.results) {
        run.gpu_of(result).into_iter().for_each(|gpu| row.add_gpu(gpu));
        row.add_result(result);
    }

    let fits_in_rows = |at: usize, gpu: &Gpu| {
        let Gpu { uuid, model, temperature_c, shared, .. } = gpu.clone();
        *gpu == Gpu { uuid, model, temperature_c, shared, ..Gpu::default() }
            && *gpu != Gpu::default()
            && run.results.iter().any(|result| result.gpu.map(usize::from) == Some(at))
    };
    let gpus = run.gpus.iter().enumerate().filter(|(at, gpu)| !fits_in_rows(*at, gpu));
    let details = RunDetails {
        gpus: gpus.map(|(_, gpu)| gpu.clone()).collect(),
        libraries: run.libraries.clone(),
        problems: run.problems.clone(),
    };
    let is_needed = run.results.is_empty() || details != RunDetails::default();
    rows[0].json(Column::RunDetails, is_needed.then_some(details));
    rows
}
