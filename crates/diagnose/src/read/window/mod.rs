//! The stretch of the input that is in memory, kept in two forms: its lines without colours and
//! prefixes, for quoting, and its letters alone, for searching.
//!
//! The letters have no spaces, line breaks, case or punctuation but the full stop, so a message
//! reads the same however it was wrapped, quoted or escaped.

mod prefix;
mod statement;

use std::{borrow::Cow, ops::Range, sync::LazyLock};

use gpuvitals_model::text::printable;
use regex::bytes::{Regex, RegexBuilder};
pub(super) use statement::Statement;
use xxhash_rust::xxh3::xxh3_64;

use crate::{
    facts::{Origin, Quote},
    phrase::LETTERS,
};

/// Lines kept on either side of those being searched, for messages that span them.
const MARGIN: usize = 24;
const FULL_BYTES: usize = 1 << 19;
const FULL_LINES: usize = 1 << 13;
/// How many different lines are remembered, to tell a repeat.
const REMEMBERED: usize = 1 << 12;
/// No phrase spans more letters than this.
pub(super) const REACH: usize = 512;

static ESCAPE: LazyLock<Regex> =
    LazyLock::new(|| ascii_regex(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|\([A-Z])"));
/// A notebook or a rich traceback lists the source around a frame, messages that were never
/// raised included. So does code that is commented out, and `grep` names what it may not have found.
static LISTING: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(r"^\d{1,5}(   | \xe2\x94\x82)|^# ?[\w.]+ = |(^|[|$#+] *)[ez]?grep ")
});

/// What comes before an error that is only spoken of, and after the name of one that did not happen.
static SUPPOSED: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r"(?i)\b(if you (ever |still )?(see|get|hit|encounter|run into|receive)|to (avoid|prevent)|in case of|there (is|are|was|were) no|(saw|shows?|see|had) no|never (see|saw)|without any) [^:.;,]{0,40}$|\bno \x22[^\x22]*$|\bnon[- ]$|\s--([a-z][\w-]*([ =][\x27\x22][^\x27\x22]*)?)?$|(\.{3,}|=) *\[[\x27\x22][^\]]*$",
    )
});
static NEGATED: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r#"(?i)^\w*( errors?| events?| count)?["']? *([:=]|\.{3,})? *(0|false|none|null),? *$"#,
    )
});

pub(crate) fn ascii_regex(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the pattern is a valid constant")
}

#[derive(Clone, Debug)]
struct Line {
    number: u64,
    text: Range<usize>,
    first_letter: usize,
    prefix: Range<usize>,
    is_repeat: bool,
}

impl Line {
    /// With its prefix.
    fn width(&self) -> usize {
        self.prefix.len() + self.text.len()
    }
}

pub(super) struct Window {
    text: Vec<u8>,
    prefixes: Vec<u8>,
    letters: Vec<u8>,
    lines: Vec<Line>,
    /// How many letters came before the window.
    passed: u64,
    /// How many of its lines were searched with the window before it.
    searched: usize,
    /// The hashes of earlier lines' letters. A new one takes the slot of an old one.
    remembered: Vec<u64>,
}

/// The text around a letter, with single spaces.
pub(super) struct Passage {
    pub(super) text: String,
    /// Where in the text the letter is.
    pub(super) at: usize,
}

impl Window {
    pub(super) fn new() -> Self {
        let (text, prefixes, letters, lines) = Default::default();
        let remembered = vec![0; REMEMBERED];
        Self { text, prefixes, letters, lines, passed: 0, searched: 0, remembered }
    }

    pub(super) fn push(&mut self, number: u64, line: &[u8]) {
        let line = match memchr::memchr2(0x1b, 0xc2, line) {
            Some(_) => plain(line),
            None => Cow::Borrowed(line),
        };
        let (prefix, message) = prefix::split(&line);
        let first_letter = self.letters.len();
        self.letters.resize(first_letter + message.len(), 0);
        let mut end = first_letter;
        for &byte in message {
            let letter = LETTERS[usize::from(byte)];
            self.letters[end] = letter;
            end += usize::from(letter != 0);
        }
        self.letters.truncate(end);
        if !message.is_empty() {
            let text = self.text.len()..self.text.len() + message.len();
            self.text.extend_from_slice(message);
            let hash = xxh3_64(&self.letters[first_letter..]);
            let slot = &mut self.remembered[hash as usize % REMEMBERED];
            let is_repeat = std::mem::replace(slot, hash) == hash;
            let start = self.prefixes.len();
            self.prefixes.extend_from_slice(prefix);
            let prefix = start..self.prefixes.len();
            self.lines.push(Line { number, text, first_letter, prefix, is_repeat });
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.text.len().max(self.prefixes.len()) >= FULL_BYTES || self.lines.len() >= FULL_LINES
    }

    pub(super) fn is_blank(&self) -> bool {
        self.lines.is_empty()
    }

    pub(super) fn letters(&self) -> &[u8] {
        &self.letters
    }

    pub(super) fn is_first(&self) -> bool {
        self.searched == 0
    }

    pub(super) fn is_repeat(&self, line: usize) -> bool {
        self.lines[line].is_repeat
    }

    fn line(&self, index: usize) -> &[u8] {
        &self.text[self.lines[index].text.clone()]
    }

    /// The lines to search now. Those before have been searched, and those after lack what follows
    /// them, unless the input has ended.
    pub(super) fn due(&self, ended: bool) -> Range<usize> {
        self.searched..self.lines.len() - if ended { 0 } else { MARGIN }
    }

    pub(super) fn letters_of_lines(&self, lines: Range<usize>) -> Range<usize> {
        let start_of =
            |line| self.lines.get(line).map_or(self.letters.len(), |line: &Line| line.first_letter);
        start_of(lines.start)..start_of(lines.end)
    }

    /// The letters of these lines at which a match could tell something new: those on, or shortly
    /// before, a line that is no repeat. That is how a flood of one warning stays cheap.
    pub(super) fn fresh(&self, lines: Range<usize>) -> Vec<Range<usize>> {
        let all = self.letters_of_lines(lines.clone());
        let mut stretches = Vec::<Range<usize>>::new();
        for line in (lines.start..self.lines.len()).filter(|&line| !self.lines[line].is_repeat) {
            let own = self.letters_of_lines(line..line + 1);
            let start = own.start.saturating_sub(REACH).clamp(all.start, all.end);
            let end = own.end.min(all.end);
            match stretches.last_mut() {
                Some(last) if start <= last.end + 2 * REACH => last.end = end,
                _ => stretches.push(start..end),
            }
        }
        stretches
    }

    /// Forgets all of a full window but the lines that the next search needs.
    pub(super) fn advance(&mut self) {
        self.lines.drain(..self.lines.len() - 2 * MARGIN);
        let (bytes, letters) = (self.lines[0].text.start, self.lines[0].first_letter);
        let prefixes = self.lines[0].prefix.start;
        self.text.drain(..bytes);
        self.prefixes.drain(..prefixes);
        self.letters.drain(..letters);
        for line in &mut self.lines {
            line.text = line.text.start - bytes..line.text.end - bytes;
            line.prefix = line.prefix.start - prefixes..line.prefix.end - prefixes;
            line.first_letter -= letters;
        }
        self.passed += letters as u64;
        self.searched = MARGIN;
    }

    pub(super) fn line_of(&self, letter: usize) -> usize {
        self.lines.partition_point(|line| line.first_letter <= letter) - 1
    }

    /// The line that a letter is on, and the letter's place in the text.
    fn locate(&self, letter: usize) -> (usize, usize) {
        let index = self.line_of(letter);
        let line = &self.lines[index];
        let mut places = line.text.clone().filter(|&at| LETTERS[usize::from(self.text[at])] != 0);
        (index, places.nth(letter - line.first_letter).unwrap_or(line.text.start))
    }

    pub(super) fn is_source_listing(&self, letter: usize) -> bool {
        LISTING.is_match(self.line(self.line_of(letter)))
    }

    /// Whether these letters name an error without reporting it, as source code, advice and a
    /// counter at zero do.
    pub(super) fn is_only_named(&self, letters: &Range<usize>) -> bool {
        let ((first, start), (last, end)) =
            (self.locate(letters.start), self.locate(letters.end - 1));
        self.is_source_listing(letters.start)
            || SUPPOSED.is_match(&self.text[self.lines[first].text.start..start])
            || (self.text[end].is_ascii_alphabetic()
                && NEGATED.is_match(&self.text[end + 1..self.lines[last].text.end]))
    }

    /// Whether these letters are whole words in the text, and not a part of longer ones.
    pub(super) fn is_whole_words(&self, letters: &Range<usize>) -> bool {
        let ((first, start), (last, end)) =
            (self.locate(letters.start), self.locate(letters.end - 1));
        let outside = |line: usize, at: usize| {
            !self.lines[line].text.contains(&at) || !self.text[at].is_ascii_alphanumeric()
        };
        outside(first, start.wrapping_sub(1)) && outside(last, end + 1)
    }

    /// A quote with its host and time, which are too dear to read for every version and step.
    pub(super) fn quote_error(&self, letter: usize) -> Quote {
        Quote { origin: self.origin(self.line_of(letter)), ..self.quote(letter) }
    }

    /// The line that a letter is on, cut down to the part around it and safe to print.
    pub(super) fn quote(&self, letter: usize) -> Quote {
        const LONGEST: usize = 200;
        let (index, at) = self.locate(letter);
        let Line { number, text: ref whole, .. } = self.lines[index];
        let start = at.saturating_sub(60).min(whole.end.saturating_sub(LONGEST)).max(whole.start);
        let end = whole.end.min(start + LONGEST);
        let dots = |cut| if cut { "…" } else { "" };
        let text = single_spaced(&self.text[start..end]);
        let text = printable(text.trim_matches([' ', char::REPLACEMENT_CHARACTER]));
        Quote {
            position: self.passed + letter as u64,
            line: number,
            origin: Origin::default(),
            text: format!("{}{text}{}", dots(start > whole.start), dots(end < whole.end)),
        }
    }

    /// The text around a letter, read in both ways that a line break can be: as a break between
    /// words, and as a terminal's cut through one. The likelier reading comes first.
    pub(super) fn passages(&self, letter: usize) -> impl Iterator<Item = Passage> {
        let (index, at) = self.locate(letter);
        let near = &self.lines[index.saturating_sub(8)..self.lines.len().min(index + 9)];
        let widest = |width: fn(&Line) -> usize| {
            let most = near.iter().map(width).max().unwrap_or(0);
            (most, near.iter().filter(|line| width(line) == most).count())
        };
        let (outer, inner) = (widest(Line::width), widest(|line| line.text.len()));
        let is_cut = move |line: &Line| {
            line.text.len() >= 30 && (line.width() == outer.0 || line.text.len() == inner.0)
        };
        let looks_cut = outer.1.max(inner.1) > 1;
        [looks_cut, !looks_cut].into_iter().map(move |join| {
            let read = |range: Range<usize>| {
                let mut bytes = Vec::with_capacity(range.len() + near.len());
                for line in near.iter().filter(|line| line.text.end > range.start) {
                    if line.text.start >= range.end {
                        break;
                    }
                    let end = line.text.end.min(range.end);
                    bytes.extend(&self.text[line.text.start.max(range.start)..end]);
                    if end == line.text.end && !(join && is_cut(line)) {
                        bytes.push(b'\n');
                    }
                }
                single_spaced(&bytes)
            };
            let before = read(at.saturating_sub(200)..at);
            Passage { at: before.len(), text: before + &read(at..at + 400) }
        })
    }
}

/// Without colours, and with ordinary spaces for the no-break spaces of web pages.
fn plain(line: &[u8]) -> Cow<'_, [u8]> {
    static NO_BREAK: LazyLock<Regex> = LazyLock::new(|| ascii_regex(r"\xc2\xa0"));
    let line = ESCAPE.replace_all(line, &b""[..]);
    match memchr::memchr(0xc2, &line) {
        Some(_) => NO_BREAK.replace_all(&line, &b" "[..]).into_owned().into(),
        None => line,
    }
}

fn single_spaced(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for c in String::from_utf8_lossy(bytes).chars() {
        if c == '\n' || !c.is_whitespace() {
            text.push(c);
        } else if !text.ends_with(' ') {
            text.push(' ');
        }
    }
    text
}
