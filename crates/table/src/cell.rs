//! The text of one cell. Reading tidies it; a leading apostrophe, as in a spreadsheet, keeps it
//! from being tidied or run as a formula.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;
use unicode_normalization::UnicodeNormalization;

use super::spoilt;

/// What a program leaves in its output when it takes a pipe for a terminal.
static COLOUR: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"\x1b\[[0-9;]*m").expect("a valid pattern"));

/// What a spreadsheet in another locale would split a cell at.
const BREAKS: [char; 4] = [';', '\t', '\r', '\n'];

/// The value of a cell, or none if it is empty or says that it has no value.
pub(super) fn value(cell: &str) -> Option<Cow<'_, str>> {
    if let Some(guarded) = cell.strip_prefix('\'') {
        let text = unguarded(guarded);
        if needs_guard(&text)
            || text.starts_with(|c: char| c.is_ascii_digit())
            || spoilt::version("", &text).is_some()
        {
            return Some(text.into());
        }
    }
    Some(tidied(cell)).filter(|text| !text.is_empty() && !means_nothing(text))
}

/// Evens out what a person cannot see, so that it does not make two names of one.
pub(super) fn tidied(cell: &str) -> Cow<'_, str> {
    if cell.is_ascii() && !cell.contains('\x1b') {
        return trimmed(cell).into();
    }
    let plain = COLOUR.replace_all(cell, "").replace(['\u{a0}', '\u{202f}'], " ");
    trimmed(&plain).nfc().collect::<String>().into()
}

pub(super) fn trimmed(cell: &str) -> &str {
    let is_padding = |c: char| c.is_whitespace() || matches!(c, '\0' | '\u{200b}' | '\u{feff}');
    let text = cell.trim_matches(is_padding);
    // Excel's way to keep 9.10 from becoming 9.1.
    text.strip_prefix("=\"").and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

fn means_nothing(text: &str) -> bool {
    const WORDS: [&str; 10] =
        ["-", "<na>", "[not supported]", "na", "n/a", "#n/a", "[n/a]", "null", "none", "\\n"];
    text.len() <= 5 && WORDS.iter().any(|word| text.eq_ignore_ascii_case(word))
}

/// Whether reading would change the text.
pub(super) fn is_fragile(text: &str) -> bool {
    text.starts_with('\'') || tidied(text) != text || means_nothing(text) || spoilt::is_error(text)
}

pub(super) fn needs_guard(text: &str) -> bool {
    let is_formula = |piece: &str| {
        let start = piece.trim_start_matches(|c: char| c.is_whitespace() || c == '"');
        start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
    };
    is_fragile(text) || text.split(BREAKS).any(is_formula)
}

/// Puts an apostrophe wherever a spreadsheet might see a cell begin.
pub(super) fn guarded(text: &str) -> String {
    text.split_inclusive(BREAKS).flat_map(|piece| ["'", piece]).collect()
}

fn unguarded(text: &str) -> String {
    let pieces = text.split_inclusive(BREAKS).enumerate();
    pieces.map(|(at, piece)| piece.strip_prefix('\'').filter(|_| at > 0).unwrap_or(piece)).collect()
}
