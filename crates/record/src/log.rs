//! Splits one stream of log into calls. It may hold both libraries' lines, among any others.

use std::{io, sync::LazyLock};

use memchr::memmem::Finder;

use crate::{
    Tally, cublaslt,
    cudnn::{self, Entry, Step},
    tally::Caller,
};

/// The rest of a longer line is dropped.
const LONGEST_LINE: usize = 16 << 10;

static MARKS: LazyLock<[Finder<'static>; 2]> =
    LazyLock::new(|| [cudnn::MARK, cublaslt::MARK].map(Finder::new));

#[derive(Debug, Default)]
pub(crate) struct Log {
    /// The start of a line whose end has not come.
    line: Vec<u8>,
    entry: Option<Entry>,
    /// The last line ended with CR, so an LF that follows ends no other.
    is_after_cr: bool,
    has_a_library_line: bool,
}

impl Log {
    pub(crate) fn feed(&mut self, mut bytes: &[u8], tally: &mut Tally) {
        while let Some(end) = memchr::memchr2(b'\n', b'\r', bytes) {
            self.keep(&bytes[..end]);
            let was_after_cr = std::mem::replace(&mut self.is_after_cr, bytes[end] == b'\r');
            if !(was_after_cr && self.line.is_empty() && bytes[end] == b'\n') {
                self.end_line(tally);
            }
            bytes = &bytes[end + 1..];
        }
        self.keep(bytes);
    }

    fn keep(&mut self, part: &[u8]) {
        self.line.extend(&part[..part.len().min(LONGEST_LINE - self.line.len())]);
    }

    pub(crate) fn end_line(&mut self, tally: &mut Tally) {
        let line = self.line.trim_ascii_end();
        let after = |mark: &Finder<'_>| {
            Some(String::from_utf8_lossy(&line[mark.find(line)? + mark.needle().len()..]))
        };
        if let Some(heading) = after(&MARKS[0]) {
            (self.entry, self.has_a_library_line) = (Entry::open(&heading), true);
        } else if let Some(trace) = after(&MARKS[1]) {
            self.has_a_library_line = true;
            if let Some((thread, call)) = cublaslt::read(&trace) {
                tally.add(Caller::CublasLt(thread), call);
            }
        } else if let Some(entry) = self.entry.take() {
            match entry.take(&String::from_utf8_lossy(line)) {
                Step::Open(entry) => self.entry = Some(entry),
                Step::Call(thread, call) => tally.add(Caller::Cudnn(thread), call),
                Step::Nothing => {}
            }
        }
        self.line.clear();
    }
}

impl Tally {
    /// Takes in a whole saved log. False if it holds something, and no line of either library.
    pub fn read(&mut self, mut saved: impl io::BufRead) -> io::Result<bool> {
        let (mut log, is_empty) = (Log::default(), saved.fill_buf()?.is_empty());
        while let chunk @ [_, ..] = saved.fill_buf()? {
            let length = chunk.len();
            log.feed(chunk, self);
            saved.consume(length);
        }
        log.end_line(self);
        Ok(is_empty || log.has_a_library_line)
    }
}
