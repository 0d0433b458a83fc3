//! The cells of a row as names, words and numbers, with errors that say where they stand.

use std::{borrow::Cow, collections::HashMap, fmt::Display, str::FromStr};

use gpuvitals_model::CaseName;
use serde::de::DeserializeOwned;
use strum::VariantArray;

use super::{
    CellError, Error, Options, Result,
    column::{Column, Role},
    excerpt,
    header::Header,
    number::Numbers,
    split::Cells,
    spoilt,
    time::Times,
};

pub const LONGEST_NAME: usize = 1024;

/// What is learnt about a file as its rows are read.
pub(super) struct Conventions {
    pub(super) options: Options,
    pub(super) numbers: Numbers,
    pub(super) times: Times,
    /// Its delimiter leaves the comma free to be a decimal mark.
    pub(super) is_localised: bool,
    /// Making a name canonical costs more than the rest of a row.
    pub(super) cases: HashMap<String, CaseName>,
}

pub(super) struct Row<'a> {
    pub(super) cells: &'a Cells,
    pub(super) header: &'a Header,
    pub(super) file: &'a mut Conventions,
    /// The first cell that had two readings. The rest are still read, for what they may settle.
    pub(super) doubt: Option<Error>,
}

impl<'a> Row<'a> {
    pub(super) fn cell(&self, column: Column) -> Option<Cow<'a, str>> {
        self.header.cell(column, self.cells)
    }

    pub(super) fn name(&self, column: Column) -> Result<Option<String>> {
        let is_spoilt = |name: &str| {
            spoilt::is_error(name)
                && !self.file.options.is_undoing
                && !self.header.is_column_verbatim(column, self.cells)
        };
        match self.text(column, LONGEST_NAME)? {
            Some(name) if is_spoilt(&name) => {
                Err(self.error(column, format!("{} is a spreadsheet's error", excerpt(&name))))
            }
            name => Ok(name),
        }
    }

    pub(super) fn text(&self, column: Column, limit: usize) -> Result<Option<String>> {
        match self.cell(column) {
            Some(text) if text.len() > limit => Err(self.error(column, too_long(limit))),
            text => Ok(text.map(Cow::into_owned)),
        }
    }

    pub(super) fn word<W: FromStr + VariantArray + Display>(
        &self,
        column: Column,
    ) -> Result<Option<W>> {
        let Some(text) = self.cell(column) else { return Ok(None) };
        keyword(&text).parse().map(Some).map_err(|_| {
            let words: Vec<_> = W::VARIANTS.iter().map(W::to_string).collect();
            self.error(column, format!("{} is not one of {}", excerpt(&text), words.join(", ")))
        })
    }

    pub(super) fn flag(&self, column: Column) -> Result<bool> {
        match self.cell(column).map(|text| keyword(&text)).as_deref() {
            None | Some("false" | "no" | "0") => Ok(false),
            Some("true" | "yes" | "1") => Ok(true),
            Some(other) => {
                Err(self.error(column, format!("{} is not true or false", excerpt(other))))
            }
        }
    }

    pub(super) fn json<T: DeserializeOwned>(&self, column: Column) -> Result<Option<T>> {
        let parsed = self.cell(column).map(|text| serde_json::from_str(&text)).transpose();
        parsed.map_err(|error| self.error(column, format!("{error} of its JSON")))
    }

    pub(super) fn number(&mut self, column: Column, least: f64) -> Result<Option<f64>> {
        let Some(text) = self.text_of_number(column)? else { return Ok(None) };
        let number = self.file.numbers.read(&text);
        match self.settled(column, number)? {
            number if number < least => Err(self.error(column, format!("{text} is below {least}"))),
            // Adding zero turns -0 into 0.
            number => Ok(Some(number + 0.0)),
        }
    }

    pub(super) fn single(&mut self, column: Column, least: f64) -> Result<Option<f32>> {
        match self.number(column, least)?.map(|number| number as f32) {
            Some(number) if number.is_infinite() => Err(self.error(column, "it is too large")),
            number => Ok(number),
        }
    }

    /// A size may be a mean, and is rounded. A code or a count must be whole.
    pub(super) fn whole<T: TryFrom<u128> + FromStr>(
        &mut self,
        column: Column,
    ) -> Result<Option<T>> {
        let Some(text) = self.text_of_number(column)? else { return Ok(None) };
        if let Ok(exact) = text.parse() {
            return Ok(Some(exact));
        }
        let number = self.number(column, 0.0)?.unwrap_or_default();
        if number.fract() != 0.0 && !column.name().ends_with("_bytes") {
            return Err(self.error(column, format!("{text} is not a whole number")));
        }
        T::try_from(number.round() as u128)
            .map(Some)
            .map_err(|_| self.error(column, "it is too large"))
    }

    fn text_of_number(&self, column: Column) -> Result<Option<Cow<'a, str>>> {
        match self.cell(column) {
            Some(text) if text.len() > LONGEST_NAME => {
                Err(self.error(column, too_long(LONGEST_NAME)))
            }
            text => Ok(text),
        }
    }

    pub(super) fn settled<T: Default>(
        &mut self,
        column: Column,
        read: std::result::Result<T, CellError>,
    ) -> Result<T> {
        match read {
            Ok(value) => Ok(value),
            Err(CellError::Invalid(reason)) => Err(self.error(column, reason)),
            Err(CellError::Ambiguous(reason)) => {
                self.doubt = self.doubt.take().or(Some(self.error(column, reason)));
                Ok(T::default())
            }
        }
    }

    pub(super) fn error(&self, column: Column, reason: impl Into<String>) -> Error {
        self.error_at(&Role::Fixed(column), reason)
    }

    pub(super) fn error_at(&self, role: &Role, reason: impl Into<String>) -> Error {
        Error::Cell {
            line: self.cells.line,
            column: self.header.label(role),
            reason: reason.into(),
        }
    }
}

pub(super) fn too_long(limit: usize) -> String {
    format!("it is over {limit} bytes long")
}

pub(super) fn keyword(text: &str) -> String {
    text.trim_end_matches('.').to_ascii_lowercase().replace([' ', '_'], "-")
}
