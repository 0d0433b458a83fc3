//! Lines of UTF-8 text, with any line ends and a bounded length.

use std::io::{BufRead, BufReader, Read};

use super::{Error, Result};

/// Far above the largest exported row. It bounds the memory that a file without line ends takes.
pub(super) const LONGEST_ROW: usize = 16 << 20;

pub(super) struct Lines<'a> {
    pub(super) input: BufReader<Box<dyn Read + 'a>>,
    is_transcoded: bool,
    /// The current line. It always has a line end.
    pub(super) text: String,
    pub(super) number: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn new(input: impl Read + 'a, is_transcoded: bool) -> Self {
        let input = BufReader::with_capacity(64 << 10, Box::new(input) as Box<dyn Read>);
        Self { input, is_transcoded, text: String::new(), number: 0 }
    }

    /// Moves to the next line, if there is one.
    pub(super) fn advance(&mut self) -> Result<bool> {
        let Some(bytes) = self.next_bytes()? else { return Ok(false) };
        let is_valid =
            |text: &String| !(self.is_transcoded && text.contains(char::REPLACEMENT_CHARACTER));
        self.text = String::from_utf8(bytes).ok().filter(is_valid).ok_or_else(|| {
            self.error(
                "it is not valid text; give the file's --encoding, as in windows-1252, or unpack \
                 it or save it as CSV",
            )
        })?;
        Ok(true)
    }

    /// For a log, in which other programs may have written anything.
    pub(super) fn advance_lossily(&mut self) -> Result<bool> {
        let Some(bytes) = self.next_bytes()? else { return Ok(false) };
        self.text = String::from_utf8_lossy(&bytes).into_owned();
        Ok(true)
    }

    fn next_bytes(&mut self) -> Result<Option<Vec<u8>>> {
        let mut bytes = std::mem::take(&mut self.text).into_bytes();
        bytes.clear();
        self.number += 1;
        while !matches!(bytes.last(), Some(b'\n' | b'\r')) {
            let buffer = self.input.fill_buf()?;
            let taken = memchr::memchr2(b'\n', b'\r', buffer).map_or(buffer.len(), |end| end + 1);
            match (taken, bytes.len()) {
                (0, 0) => return Ok(None),
                (0, _) => bytes.push(b'\n'),
                _ => bytes.extend_from_slice(&buffer[..taken]),
            }
            self.input.consume(taken);
            if bytes.len() > LONGEST_ROW {
                return Err(self.error(format!("it is over {} MiB long", LONGEST_ROW >> 20)));
            }
        }
        if bytes.ends_with(b"\r") && self.input.fill_buf()?.starts_with(b"\n") {
            bytes.push(b'\n');
            self.input.consume(1);
        }
        Ok(Some(bytes))
    }

    pub(super) fn error(&self, reason: impl Into<String>) -> Error {
        Error::Line { line: self.number, reason: reason.into() }
    }
}

/// A comment, or the fence of a code block that was copied along.
pub(super) fn is_remark(line: &str) -> bool {
    ["#", "//", "```"].iter().any(|mark| line.starts_with(mark))
}
