//! The table format: results and GPU events as CSV or JSON Lines, one a row.
//!
//! A [`Reader`] gives each row as a record of its own, a [`Merger`] joins those that belong
//! together whatever their order, and a [`Writer`] writes rows that read back as the same records.

mod cell;
mod column;
mod date;
mod details;
mod field;
mod header;
mod json;
mod lines;
mod mapping;
mod merge;
mod number;
mod read;
mod resolver;
mod row;
mod source;
mod split;
mod spoilt;
#[cfg(test)]
mod tests;
mod time;
mod tool;
mod write;

use std::io;

pub use field::LONGEST_NAME;
use jiff::{Timestamp, tz::TimeZone};
pub use mapping::{Assignment, Condition, Mapping, Unit};
pub use merge::{Key, Merger, VersionConflict, is_same, updated, without};
pub use read::Reader;
pub use tool::Tool;
pub use write::{Columns, Writer};

/// The stack of a row that names none.
const DEFAULT_STACK: &str = "system";
/// Why a row that has only a case's name counts as skipped.
const UNMEASURED: &str = "the row has neither a measurement nor a status";

gpuvitals_model::words! {
    pub enum Format {
        Csv,
        Jsonl,
    }
}

gpuvitals_model::words! {
    /// How to read 03/04/26.
    pub enum DateOrder {
        Dmy,
        Mdy,
        Ymd,
    }
}

gpuvitals_model::words! {
    /// The mark before the fraction of a number.
    pub enum Decimal {
        Point,
        Comma,
    }
}

/// What a file may not say about itself.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Without it, the file's other dates decide.
    pub date_order: Option<DateOrder>,
    /// Without it, the file's other numbers decide.
    pub decimal: Option<Decimal>,
    /// Of times that carry no offset. UTC by default.
    pub time_zone: Option<TimeZone>,
    /// The text was converted to UTF-8, so U+FFFD marks bytes that were not valid.
    pub is_transcoded: bool,
    /// Makes the column optional, for rows that are read as they are measured.
    pub time: Option<Timestamp>,
    /// Likewise.
    pub node: Option<String>,
    /// The rows are those of a command that has succeeded, so one that only names a case is a pass.
    pub has_succeeded: bool,
    pub mapping: Mapping,
    /// Whose output it is, if it is no table.
    pub tool: Option<Tool>,
    /// When the file was last written, for a tool that does not say when it ran.
    pub modified: Option<Timestamp>,
    /// With it, a row from the future is refused.
    pub now: Option<Timestamp>,
    /// Lets future times and spoilt versions through, so that stored ones can be taken back.
    pub is_undoing: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("line {line}, column {column}: {reason}")]
    Cell { line: u64, column: String, reason: String },
    #[error("line {line}: {reason}")]
    Line { line: u64, reason: String },
    #[error("{0}")]
    File(String),
    #[error(transparent)]
    Io(#[from] io::Error),
}

type Result<T> = std::result::Result<T, Error>;

/// Why a cell could not be read.
#[derive(Debug, PartialEq)]
enum CellError {
    Invalid(String),
    /// It has two readings, and a later row may tell which is meant.
    Ambiguous(String),
}

/// The start of a value, quoted, for a message.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(48) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
