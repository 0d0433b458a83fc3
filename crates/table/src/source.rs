//! Finds out what kind of table a file is and where it begins, and gives its rows as cells.

use std::collections::HashMap;

use super::{
    Error, Mapping, Options, Result, cell,
    column::{Column, MOST_COLUMNS},
    excerpt,
    header::{Header, RESULTS},
    json::read_object,
    lines::{LONGEST_ROW, Lines, is_remark},
    split::{Cells, Split, Splitter},
    tool::ToolRows,
};

const MOST_TITLE_LINES: u64 = 200;

pub(super) struct Source<'a> {
    pub(super) lines: Lines<'a>,
    pub(super) header: Header,
    syntax: Syntax,
}

enum Syntax {
    Delimited(Splitter),
    /// The header grows as keys appear.
    Json {
        positions: HashMap<String, usize>,
        first_is_unread: bool,
    },
    Tool(ToolRows),
}

pub(super) fn required(options: &Options) -> Vec<Column> {
    let columns = [(Column::Time, options.time.is_none()), (Column::Node, options.node.is_none())];
    columns.into_iter().filter(|(_, is_required)| *is_required).map(|(it, _)| it).collect()
}

impl<'a> Source<'a> {
    /// Skips whatever stands above the first line that names the required columns. `start` is how
    /// the input begins.
    pub(super) fn open(mut lines: Lines<'a>, start: &[u8], options: &Options) -> Result<Self> {
        if let Some(tool) = options.tool {
            let (rows, header) = ToolRows::new(tool, start, options)?;
            return Ok(Self { lines, header, syntax: Syntax::Tool(rows) });
        }
        let (mapping, required) = (&options.mapping, required(options));
        let mut closest: Option<(u64, Header)> = None;
        let mut is_empty = true;
        while lines.number < MOST_TITLE_LINES && lines.advance()? {
            let text = cell::trimmed(&lines.text);
            // A cell that goes on over several lines may begin with anything.
            let is_first = closest.as_ref().is_none_or(|(_, it)| it.known_columns() < 2);
            if is_first && text.starts_with('{') {
                let syntax = Syntax::Json { positions: HashMap::new(), first_is_unread: true };
                return Ok(Self { lines, header: Header::new(mapping), syntax });
            }
            let rest = text.strip_prefix('[').filter(|_| is_first);
            if rest.is_some_and(|rest| matches!(rest.trim_start().chars().next(), None | Some('{')))
            {
                return Err(lines.error("this is a JSON array; jq -c '.[]' makes JSON Lines of it"));
            }
            is_empty &= text.is_empty();
            for delimiter in *b",;\t|" {
                let (header, repeated) = header_of(&lines.text, delimiter, mapping);
                if header.known_columns() > 0 && header.missing(&required).is_empty() {
                    if let Some(name) = repeated {
                        return Err(
                            lines.error(format!("there are two columns {}", excerpt(&name)))
                        );
                    }
                    let syntax = Syntax::Delimited(Splitter::new(delimiter));
                    return Ok(Self { lines, header, syntax });
                }
                if likeness(&header) > closest.as_ref().map_or(0, |(_, it)| likeness(it)) {
                    closest = Some((lines.number, header));
                }
            }
        }
        Err(match closest {
            Some((line, header)) => {
                let mut missing = header.missing(&required);
                if !header.has_results() {
                    missing.push(RESULTS.into());
                }
                Error::Line { line, reason: header.refusal(&missing) }
            }
            None if is_empty => Error::File("it is empty".into()),
            None => Error::File(
                "it has no header; expected CSV with columns such as time, node, case and seconds, \
                 or JSON Lines, in UTF-8 or the --encoding given"
                    .into(),
            ),
        })
    }

    /// Whether its numbers were written by a program, and so with a decimal point.
    pub(super) fn has_decimal_point(&self) -> bool {
        !matches!(self.syntax, Syntax::Delimited(_))
    }

    pub(super) fn leaves_comma_free(&self) -> bool {
        matches!(&self.syntax, Syntax::Delimited(splitter) if splitter.delimiter != ',')
    }

    pub(super) fn remarks(&self) -> &[String] {
        if let Syntax::Tool(rows) = &self.syntax { rows.remarks() } else { &[] }
    }

    /// Reads the next row that holds data, if there is one.
    pub(super) fn next_row(&mut self, cells: &mut Cells) -> Result<bool> {
        let Self { lines, header, syntax } = self;
        loop {
            let holds_data = match syntax {
                Syntax::Tool(rows) => return rows.next_row(lines, cells),
                Syntax::Json { positions, first_is_unread } => {
                    if !std::mem::take(first_is_unread) && !lines.advance()? {
                        return Ok(false);
                    }
                    cells.begin(lines.number);
                    read_object(lines, header, positions, cells)?
                }
                Syntax::Delimited(splitter) => {
                    if !lines.advance()? {
                        return Ok(false);
                    }
                    cells.begin(lines.number);
                    read_delimited(lines, &header.names, splitter, cells)?
                }
            };
            if holds_data {
                return Ok(true);
            }
        }
    }
}

/// How much a line looks like a header: it has several cells, none of which is a number.
fn likeness(header: &Header) -> usize {
    let names = header.names.iter().filter(|name| !name.is_empty());
    let is_name = |name: &String| {
        name.len() <= 64 && name.contains(char::is_alphabetic) && !name.contains('\0')
    };
    let (all, known) = (names.clone().count(), header.known_columns());
    let words = names.filter(|name| is_name(name)).count();
    2 * known + if all > 1 && (words == all || known > 0) { words } else { 0 }
}

/// Splits the row that begins on the current line. False if it holds no data.
fn read_delimited(
    lines: &mut Lines<'_>,
    names: &[String],
    splitter: &mut Splitter,
    cells: &mut Cells,
) -> Result<bool> {
    let (line, delimiter) = (cells.line, splitter.delimiter);
    let in_cell = |at: usize, reason: &str| {
        let name = names.get(at).filter(|name| !name.is_empty());
        let column = name.cloned().unwrap_or_else(|| (at + 1).to_string());
        Error::Cell { line, column, reason: reason.into() }
    };
    loop {
        let problem = match splitter.split(&lines.text, cells) {
            Split::Complete => break,
            Split::Open if cells.bytes() <= LONGEST_ROW && lines.advance()? => continue,
            Split::Open => "a quote is never closed",
            Split::BadQuote => "a quote is not closed, or one inside is not doubled",
        };
        return Err(in_cell(cells.len(), problem));
    }

    // Files that were joined with `cat` repeat their header.
    let repeats_header = || cells.iter().zip(names).all(|(cell, name)| cell::trimmed(cell) == name);
    let width = names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
    let fits = cells.len() >= width && cells.iter().skip(names.len()).all(str::is_empty);
    if cells.is_blank() || repeats_header() || (!fits && is_remark(cells.get(0))) {
        return Ok(false);
    }
    if !fits {
        let (found, expected) = (cells.len(), names.len());
        let hint = if found > expected {
            format!("; a value that holds {delimiter:?} needs quotes")
        } else {
            String::new()
        };
        let reason = format!("the row has {found} cells and the header {expected}{hint}");
        return Err(in_cell(found.min(expected), &reason));
    }
    Ok(true)
}

/// The line read as a header, and a column that it repeats.
fn header_of(line: &str, delimiter: u8, mapping: &Mapping) -> (Header, Option<String>) {
    let (mut header, mut cells, mut repeated) = (Header::new(mapping), Cells::default(), None);
    Splitter::new(delimiter).split(line, &mut cells);
    for name in cells.iter().take(MOST_COLUMNS) {
        if header.push(name).is_err() {
            repeated = Some(name.to_owned());
        }
    }
    (header, repeated)
}
