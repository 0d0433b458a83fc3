//! Cuts the window into statements: one message each, however many lines it was wrapped to, and
//! without what would mislead a reading of its words, such as source code and the folders of paths.

use std::{
    ops::{Range, RangeInclusive},
    sync::LazyLock,
};

use regex::bytes::Regex;

use super::{Line, Window, ascii_regex, single_spaced};
use crate::wording::Tone;

const MOST_LINES: usize = 10;
const MOST_BYTES: usize = 1000;
/// No terminal or editor wraps text narrower than this.
const NARROWEST_WRAP: usize = 40;
const USUAL_WRAPS: RangeInclusive<usize> = 56..=120;

/// A setting or a reading, in a list of arguments, a report, JSON or XML.
const FIELD: &str =
    r#"[\w .-]+ \.{4,}|[A-Z][a-z]*[\w/().-]*( [\w/().-]+)* {4,}: |"[\w .-]+": *[^"\s]|</?\w+>"#;

/// What can only be the start of a message.
static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    let starts = [
        r#"File "|Traceback|\$ |```"#,
        r"[\w.]+(Error|Warning|Exception):",
        r"\S+:\d+: \w*Warning",
        r"[A-Z][A-Za-z ]{0,30}: |\[(pip3|conda)\]",
        r"[EFIW](\d{4})? \S*[/:]|(- )?(WARN|ERROR|INFO)|NVRM|\S+:\d+ +(UCX|NCCL) ",
        r"[\w-]+ [0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.\d", // the kernel, of a PCI device
        r"(Why|How|What|Does|Any|My|Our|We) ",
        // A table's rows are all as wide, like wrapped text. Only one with an empty first cell goes on.
        r"\| ?[^ |].*\||\+[-=]{3}",
        FIELD,
    ];
    ascii_regex(&format!("^({})", starts.join("|")))
});
/// The same, unless a colon leads up to it.
static FAILURE: LazyLock<Regex> =
    LazyLock::new(|| ascii_regex(r"^(Could not|Couldn't|Cannot|Can't|Failed to|Unable to) "));
/// Commands, stack frames, source code and lists of settings, which name many things and claim none.
static CODE: LazyLock<Regex> = LazyLock::new(|| {
    let starts = [
        r#"File "|\S+\.py"?(:\d+)?,? in |Cell In|(frame )?#|at \S+\(|@ +0x"#,
        r"\$ |>>> |\S+@\S+[$#] |-*> *\d+ |\d+ {2,}",
        r"(if|elif|return|raise|assert|import|def|except) |self\.|warnings\.warn|[\w.]+ = |Namespace\(",
        r".{0,40}Could not collect|export \w+=",
        FIELD,
    ];
    ascii_regex(&format!("^({})", starts.join("|")))
});
/// Names of trouble that report none: counters at zero, and log levels in the environment.
static IDLE: LazyLock<Regex> = LazyLock::new(|| {
    let word = r"(?i:errors?|fail(s|ed|ures?)?|timed out|killed|aborted)";
    let nothing = r"(0|N/A|No|None|[Ff]alse|null)";
    ascii_regex(&format!(
        r#"\b{word}( \w+){{0,2}}["']? *[:=] *{nothing}( *([,|;)}}]|$)| -|  | \w+[:=])|(^|[,;:=(] ?)(0|[Nn]o) {word}\b|\b[A-Z_]+=["']?[A-Z]+\b"#
    ))
});
/// The same, or a row of a table or of CSV.
static REPORT: LazyLock<Regex> =
    LazyLock::new(|| ascii_regex(&format!(r"^({FIELD}|\|)|, \[[A-Z][A-Za-z ]+\](,|$)")));
static FRAME: LazyLock<Regex> = LazyLock::new(|| ascii_regex(r#"^File ".*", line \d+"#));
/// The file that logged a message, after the letter of its level.
static SOURCE_PATH: LazyLock<Regex> = LazyLock::new(|| ascii_regex(r"^(\w )?\S*/\S*$"));
static FOLDERS: LazyLock<Regex> = LazyLock::new(|| ascii_regex(r"([/\\]+[\w.+~-]+){2,}[/\\]+"));

pub(in crate::read) struct Statement {
    pub(in crate::read) lines: Range<usize>,
    pub(in crate::read) tone: Tone,
    /// The line that sets the tone, which is the one to quote.
    pub(in crate::read) key_line: usize,
    /// Empty if it is code.
    pub(in crate::read) text: String,
}

impl Statement {
    /// Whether it is code, or is logged at a level that plays it down.
    pub(in crate::read) fn is_mild(&self) -> bool {
        self.text.is_empty() || matches!(self.tone, Tone::Warning | Tone::Info)
    }
}

impl Window {
    /// The lines that seem to be one message with this one.
    pub(in crate::read) fn message_lines(&self, line: usize) -> Range<usize> {
        let before = (0..line).rev().take(MOST_LINES).take_while(|&line| self.runs_on(line));
        let after = (line..).take(MOST_LINES).take_while(|&line| self.runs_on(line));
        line - before.count()..line + 1 + after.count()
    }

    pub(in crate::read) fn statement(&self, lines: Range<usize>) -> Statement {
        let pieces: Vec<_> = lines.clone().map(|line| self.line(line)).collect();
        let joined = |gap: &[u8]| {
            let whole = pieces.join(gap);
            whole[..whole.len().min(MOST_BYTES)].to_vec()
        };
        let spaced = joined(b" ");
        let is_in_frame = lines.start > 0 && FRAME.is_match(self.line(lines.start - 1));
        let is_code = CODE.is_match(&spaced);
        let spaced = claims(&spaced);
        let stated = Tone::stated(&spaced);
        if is_code || (is_in_frame && stated.is_none()) {
            return Statement {
                key_line: lines.start,
                lines,
                tone: Tone::Plain,
                text: String::new(),
            };
        }
        let tone = stated.or(self.label(lines.start)).unwrap_or_else(|| Tone::implied(&spaced));
        let sets_tone = |piece: &&[u8]| {
            let piece = claims(&piece[..piece.len().min(MOST_BYTES)]);
            Tone::stated(&piece).unwrap_or_else(|| Tone::implied(&piece)) == tone
        };
        let place = if pieces.len() > 1 { pieces.iter().position(sets_tone) } else { None };
        let key_line = lines.start + place.unwrap_or(0);
        // A line break may stand for a space or cut through a word, so both readings are there.
        let both =
            if pieces.len() > 1 { [spaced, claims(&joined(b""))].join(&b'\n') } else { spaced };
        let text = single_spaced(&FOLDERS.replace_all(&both, &b" "[..]));
        Statement { lines, tone, key_line, text }
    }

    /// Whether a part of a message is unlikely to be a message of its own: it is only a path,
    /// or it ends a sentence and does not open with a failure.
    pub(in crate::read) fn is_fragment(&self, lines: Range<usize>) -> bool {
        let (first, last) = (self.line(lines.start), self.line(lines.end - 1).trim_ascii_end());
        let is_path = lines.len() == 1 && SOURCE_PATH.is_match(first);
        let ends_sentence = (last.ends_with(b".") || last.ends_with(b".)"))
            && lines.start.checked_sub(1).is_some_and(|before| self.runs_on(before));
        let reports_failure = || match self.statement(lines).tone {
            Tone::Error => true,
            Tone::Failure => !first[0].is_ascii_lowercase(),
            _ => false,
        };
        is_path || (ends_sentence && !reports_failure())
    }

    /// The level at which a letter's line is logged.
    pub(in crate::read) fn level(&self, letter: usize) -> Tone {
        let line = self.line_of(letter);
        let text = self.line(line);
        Tone::stated(&text[..text.len().min(MOST_BYTES)])
            .or(self.label(line))
            .unwrap_or(Tone::Plain)
    }

    pub(in crate::read) fn is_in_report(&self, letter: usize) -> bool {
        REPORT.is_match(self.line(self.line_of(letter)))
    }

    /// Whether the next line goes on with this one.
    fn runs_on(&self, line: usize) -> bool {
        if line + 1 >= self.lines.len() || OPENING.is_match(self.line(line + 1)) {
            return false;
        }
        let is_wrapped =
            || self.is_wrapped(line, |line| line.text.len()) || self.is_wrapped(line, Line::width);
        // Each piece of a wrapped message has the level of the first in its prefix, or none.
        let keeps_level = || self.label(line + 1).is_none_or(|next| self.label(line) == Some(next));
        self.line(line).trim_ascii_end().ends_with(b":")
            || (is_wrapped() && !FAILURE.is_match(self.line(line + 1)) && keeps_level())
    }

    /// Whether a line ends because the next word did not fit. Text is wrapped before or after it
    /// gets its prefixes, and so there are two widths.
    fn is_wrapped(&self, line: usize, width: fn(&Line) -> usize) -> bool {
        let near = line.saturating_sub(8)..self.lines.len().min(line + 9);
        let widest = self.lines[near.clone()].iter().map(width).max().unwrap_or(0);
        let is_full = |line: usize| {
            let next = self.lines.get(line + 1).map(|_| self.line(line + 1));
            let word = next.and_then(|next| next.split(|&byte| byte == b' ').next());
            let width = width(&self.lines[line]);
            width >= NARROWEST_WRAP && word.is_some_and(|word| width + word.len() + 2 > widest)
        };
        // The longest line is always full, so it takes a second sign.
        is_full(line)
            && (self.line(line + 1)[0].is_ascii_lowercase()
                || (USUAL_WRAPS.contains(&widest) && !self.line(line).ends_with(b"."))
                || near.filter(|&line| is_full(line)).count() > 1)
    }
}

fn claims(text: &[u8]) -> Vec<u8> {
    IDLE.replace_all(text, &b" "[..]).into_owned()
}
