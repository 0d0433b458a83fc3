//! What launchers and log shippers put before each line, and what that says of the line: its log
//! level, its host and its time. Only the cutting is done for every line.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::{MARGIN, Window, ascii_regex};
use crate::{
    facts::Origin,
    origin::{LoggedTime, host_in},
    wording::Tone,
};

/// How far into a message its host and its time stamp are looked for.
const HOST_REACH: usize = 200;
const STAMP_REACH: usize = 24;

const PREFIXES: &[&str] = &[
    r">",
    r"\xe2\x94\x82",                               // the frame of a rich traceback
    r"\[[0-9;]*m",                                 // a colour that has lost its escape
    r"\[[^\[\]]{0,40}\d[^\[\]]{0,24}\](<\w+>)?:?", // [rank0]: [12.5] [1,3]<stdout>:
    r"\[(INFO|WARNING|ERROR|stderr|stdout)\]:?",
    r"\([^()]{0,60}pid=[^()]{0,60}\)",          // Ray, vLLM
    r"(INFO|WARNING|ERROR) \d\d-\d\d [\d:]{8}", // vLLM
    r"\d{4}[-/]\d\d[-/]\d\d[T ][\d:]{8}[\d.,]*(Z|[+-]\d\d:?\d\d)?:?( std(out|err) [FP])?",
    r"\d\d:\d\d:\d\d[\d.,]*",
    r"[A-Z][a-z]{2} [ \d]\d [\d:]{8}( \S+ \S+:)?", // syslog
    r"\d{1,2},\d+,\d+,[-c+][^; ]*;",               // /dev/kmsg
    r"(\d{1,5}|[a-z][a-z\d-]*\d|\d+\.\d+\.\d+\.\d+):\s", // srun --label, pdsh
    r"[\w.-]+[-_]\d+ +\|",                         // docker compose
];

static PREFIX: LazyLock<Regex> =
    LazyLock::new(|| ascii_regex(&format!(r"^(?:\s*(?:{}))*\s*", PREFIXES.join("|"))));
/// vLLM labels every line of a traceback as an error, source code too, so its ERROR says nothing.
static LABELS: LazyLock<[(Tone, Regex); 3]> = LazyLock::new(|| {
    [
        (Tone::Warning, r"WARN|\[W\d{3,4} "),
        (Tone::Info, r"INFO|\[I\d{3,4} "),
        (Tone::Failure, r"\[ERROR\]|\[[EF]\d{3,4} "),
    ]
    .map(|(tone, marks)| (tone, ascii_regex(marks)))
});

/// The prefix and the message.
pub(super) fn split(line: &[u8]) -> (&[u8], &[u8]) {
    line.split_at(PREFIX.find(line).map_or(0, |prefix| prefix.end()))
}

impl Window {
    fn prefix(&self, line: usize) -> &[u8] {
        &self.prefixes[self.lines[line].prefix.clone()]
    }

    /// The log level that a line's prefix names.
    pub(super) fn label(&self, line: usize) -> Option<Tone> {
        LABELS.iter().find(|(_, marks)| marks.is_match(self.prefix(line))).map(|(tone, _)| *tone)
    }

    fn opening(&self, line: usize) -> Vec<u8> {
        let message = self.line(line);
        [self.prefix(line), &message[..message.len().min(HOST_REACH)]].concat()
    }

    /// The host that a line names, and the line's number.
    pub(in crate::read) fn host(&self, line: usize) -> Option<(String, u64)> {
        Some((host_in(&self.opening(line))?, self.lines[line].number))
    }

    /// The host and the time of a line, or else of the nearest that has them.
    pub(super) fn origin(&self, line: usize) -> Origin {
        let around = (1..=MARGIN).flat_map(|by| [line.checked_sub(by), Some(line + by)]);
        let mut nearest =
            [line].into_iter().chain(around.flatten()).filter(|&line| line < self.lines.len());
        // What follows an error is logged within moments, and what precedes it may be days old.
        let earlier = (line.saturating_sub(MARGIN)..line).rev();
        let mut later_first = (line..self.lines.len().min(line + MARGIN + 1)).chain(earlier);
        let time = |line| {
            let reach = self.prefix(line).len() + STAMP_REACH;
            LoggedTime::in_line(&self.opening(line), reach, self.lines[line].number)
        };
        Origin { host: nearest.find_map(|line| self.host(line)), time: later_first.find_map(time) }
    }
}
