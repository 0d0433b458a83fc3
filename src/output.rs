//! Results on standard output, as text or JSON. Text from nodes and users is made printable here.

use std::{
    borrow::Cow,
    io::{self, Write},
    iter,
};

use gpuvitals_model::text::{printable, with_access};
use serde::Serialize;
use unicode_width::UnicodeWidthStr;

const COLUMN_GAP: usize = 2;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Format {
    #[default]
    Table,
    Json,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Output {
    /// How to print the results
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

impl Output {
    pub(crate) fn json_if(is_json: bool) -> Self {
        Self { format: if is_json { Format::Json } else { Format::Table } }
    }
    pub(crate) fn is_json(&self) -> bool {
        self.format == Format::Json
    }

    /// Prints `answer` as JSON, or the page that `describe` writes.
    pub(crate) fn print(
        &self,
        answer: &impl Serialize,
        describe: impl FnOnce(&mut Page),
    ) -> anyhow::Result<()> {
        let mut page = Page::default();
        match self.format {
            Format::Table => {
                describe(&mut page);
                page.text =
                    with_access(&page.text, &printable(&crate::access::given_flags())).into();
            }
            Format::Json => page.text = serde_json::to_string_pretty(answer)? + "\n",
        }
        Ok(page.print()?)
    }
}

/// Where a line may be broken. A command between backticks stays whole, so that it can be pasted.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    let (mut is_code, is_paired) = (false, text.matches('`').count().is_multiple_of(2));
    let words = text.split(move |c| {
        is_code ^= c == '`' && is_paired;
        c == ' ' && !is_code
    });
    words.filter(|word| !word.is_empty())
}

/// Text for people. Nothing written to it can carry a control character to the terminal.
#[derive(Debug, Default)]
pub(crate) struct Page {
    text: String,
}

impl Page {
    pub(crate) fn line(&mut self, line: impl AsRef<str>) {
        self.text += printable(line.as_ref()).trim_end();
        self.text.push('\n');
    }

    pub(crate) fn table<const N: usize>(
        &mut self,
        header: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let shown = |cell: String| match printable(&cell) {
            Cow::Owned(escaped) => (escaped.width(), escaped),
            Cow::Borrowed(plain) if plain.is_ascii() => (plain.len(), cell),
            Cow::Borrowed(plain) => (plain.width(), cell),
        };
        let rows = iter::once(header.map(String::from)).chain(rows);
        let rows: Vec<_> = rows.map(|row| row.map(shown)).collect();
        let widths: [usize; N] =
            std::array::from_fn(|at| rows.iter().map(|row| row[at].0).max().unwrap_or(0));
        for row in rows {
            let start = self.text.len();
            for ((width, cell), widest) in row.into_iter().zip(widths) {
                self.text += &cell;
                self.text.extend(iter::repeat_n(' ', widest - width + COLUMN_GAP));
            }
            self.text.truncate(start + self.text[start..].trim_end().len());
            self.text.push('\n');
        }
    }

    /// A reader that stops early, as `head` does, must not change the exit code.
    pub(crate) fn print(&self) -> io::Result<()> {
        match io::stdout().lock().write_all(self.text.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            other => other,
        }
    }
}
