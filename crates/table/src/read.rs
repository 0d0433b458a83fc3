//! Reads a table row by row, in bounded memory.

use std::{
    collections::{HashMap, VecDeque},
    io::{Cursor, Read},
    rc::Rc,
};

use gpuvitals_model::{
    Body, Record,
    text::{count, few},
};

use super::{
    Decimal, Error, Options, Result, Tool,
    column::Column,
    field::{Conventions, Row},
    header::RESULTS,
    lines::Lines,
    number::Numbers,
    resolver::is_unmeasured,
    source::{self, Source},
    split::Cells,
    time::Times,
};

/// Of the rows that wait for a later one to show how dates or numbers are written.
const MOST_WAITING_BYTES: usize = 16 << 20;
/// Of the start of a file, in which a tool's output is recognised.
const START_BYTES: u64 = 4 << 20;

/// Gives each row as a record of its own, not always in the file's order, and ends at the first
/// error. A [`Merger`](super::Merger) makes runs of them.
pub struct Reader<'a> {
    source: Source<'a>,
    /// Kept until a row has been read, to explain why none can be.
    start: Option<Rc<[u8]>>,
    file: Conventions,
    cells: Cells,
    ready: VecDeque<Record>,
    waiting: VecDeque<Cells>,
    waiting_bytes: usize,
    rows: u64,
    /// Rows that a condition kept out.
    filtered: u64,
    unmeasured: u64,
    has_ended: bool,
}

impl<'a> Reader<'a> {
    /// Reads as far as the header. The format of a table is told from its contents.
    pub fn new(mut input: impl Read + 'a, options: &Options) -> Result<Self> {
        options.mapping.check().map_err(Error::File)?;
        let mut start = Vec::new();
        input.by_ref().take(START_BYTES).read_to_end(&mut start)?;
        let start = Rc::<[u8]>::from(start);
        let lines = Lines::new(Cursor::new(Rc::clone(&start)).chain(input), options.is_transcoded);
        let source =
            Source::open(lines, &start, options).map_err(|it| explain(it, &start, options))?;
        let decimal =
            if source.has_decimal_point() { Some(Decimal::Point) } else { options.decimal };
        let is_localised = source.leaves_comma_free();
        Ok(Self {
            source,
            start: Some(start),
            file: Conventions {
                options: options.clone(),
                numbers: Numbers { decimal, must_decide: false },
                times: Times::new(options),
                is_localised,
                cases: HashMap::new(),
            },
            cells: Cells::default(),
            ready: VecDeque::new(),
            waiting: VecDeque::new(),
            waiting_bytes: 0,
            rows: 0,
            filtered: 0,
            unmeasured: 0,
            has_ended: false,
        })
    }

    /// How many rows have been read so far.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The line of the record that was given last.
    pub fn line(&self) -> u64 {
        self.cells.line
    }

    /// What the user should know of how the file has been read so far.
    pub fn remarks(&self) -> Vec<String> {
        let (header, mut remarks) = (&self.source.header, self.source.remarks().to_vec());
        if !header.ignored.is_empty() {
            remarks.push(format!("unknown columns were ignored: {}", few(&header.ignored, 40)));
        }
        if self.filtered > 0 {
            remarks.push(format!("--where left out {}", count(self.filtered as usize, "row")));
        }
        if self.unmeasured > 0 {
            let rows = count(self.unmeasured as usize, "row");
            remarks.push(format!(
                "stored as skipped, having neither a measurement nor a status: {rows}"
            ));
        }
        remarks
    }

    /// Reads one more row, new or waiting. False when there are none.
    fn step(&mut self) -> Result<bool> {
        let is_fresh = self.waiting_bytes <= MOST_WAITING_BYTES
            && !self.file.numbers.must_decide
            && self.source.next_row(&mut self.cells)?;
        if is_fresh {
            let mut conditions = self.file.options.mapping.conditions.iter().enumerate();
            let cell = |index| self.source.header.wanted_cell(index, &self.cells);
            if !conditions.all(|(index, condition)| condition.holds_for(cell(index))) {
                self.filtered += 1;
                return Ok(true);
            }
            self.rows += 1;
        } else {
            let Some(cells) = self.waiting.pop_front() else {
                return self.check_columns().map(|()| false);
            };
            self.file.numbers.must_decide = true;
            self.waiting_bytes -= cells.bytes();
            self.cells = cells;
        }

        let header = &self.source.header;
        let mut row = Row { cells: &self.cells, header, file: &mut self.file, doubt: None };
        let (records, doubt) = (row.records(), row.doubt);
        // Only the rows of JSON show which columns it has.
        let records = records.map_err(|error| {
            match &header.missing(&source::required(&self.file.options))[..] {
                missing @ [_, ..] if self.start.is_some() => {
                    Error::Line { line: self.cells.line, reason: header.refusal(missing) }
                }
                _ => error,
            }
        })?;
        self.start = None;
        match doubt {
            None => {
                let says_nothing = |record: &Record| matches!(&record.body, Body::Run(run) if run.results.iter().any(is_unmeasured));
                self.unmeasured += u64::from(records.iter().any(says_nothing));
                self.ready.extend(records);
            }
            Some(doubt) if !is_fresh => return Err(doubt),
            Some(_) => {
                self.waiting_bytes += self.cells.bytes();
                self.waiting.push_back(self.cells.clone());
            }
        }
        // It holds only while the waiting rows are worked off.
        self.file.numbers.must_decide &= !self.waiting.is_empty();
        Ok(true)
    }

    /// Once all rows are read: whether the file's results may be in a column that was passed over.
    fn check_columns(&self) -> Result<()> {
        let header = &self.source.header;
        let mut missing = Vec::from_iter(header.not_found());
        if self.file.options.mapping.unit.is_some() && !header.has(Column::Seconds) {
            missing.push("seconds, which --unit is for".into());
        } else if self.unmeasured > 0
            && !header.has_results()
            && !header.ignored.is_empty()
            && !self.file.options.is_undoing
        {
            missing.push(RESULTS.into());
        }
        if missing.is_empty() { Ok(()) } else { Err(Error::File(header.refusal(&missing))) }
    }
}

/// In place of the error, names the flag for a file that is another tool's output.
fn explain(error: Error, start: &[u8], options: &Options) -> Error {
    match Tool::recognise(start).filter(|&tool| options.tool != Some(tool)) {
        Some(tool) if !matches!(error, Error::Io(_)) => {
            Error::File(format!("it looks like the output of {tool}; import it with --from {tool}"))
        }
        _ => error,
    }
}

impl Iterator for Reader<'_> {
    type Item = std::result::Result<Record, Error>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.is_empty() && !self.has_ended {
            match self.step() {
                Ok(has_more) => self.has_ended = !has_more,
                Err(error) => {
                    self.has_ended = true;
                    return Some(Err(match &self.start {
                        Some(start) => explain(error, start, &self.file.options),
                        None => error,
                    }));
                }
            }
        }
        self.ready.pop_front().map(Ok)
    }
}
