//! What nccl-tests prints, as it ends up in a job's log: behind a launcher's labels, among other
//! output, broken by NCCL's own messages, and with several tests after or beside one another.

use std::{collections::BTreeMap, sync::LazyLock};

use gpuvitals_model::Class;
use regex::{Captures, Regex};

use super::{MOST_ITEMS, Parsed, Parser, Test, clipped, table::Layout, version_of};
use crate::{Result, cell, lines::Lines};

/// Of the tests that are open at once.
const MOST_TESTS: usize = 4096;
/// No line of its own is longer.
const LONGEST_LINE: usize = 4096;

macro_rules! patterns {
    ($($name:ident = $pattern:expr;)*) => {$(
        static $name: LazyLock<Regex> = LazyLock::new(|| Regex::new($pattern).expect("a valid pattern"));
    )*};
}

patterns! {
    COMMENT = r"#\s*((?:nccl-tests version|Collective test|nThread|Rank|size\s+count|Out of bounds|Avg bus)\s.*)";
    RANK = r"^Rank\s+([0-9]+)\s+(?:Group\s+([0-9]+)\s+)?Pid\s+[0-9]+\s+on\s+(\S+)\s+device\s+[0-9]+\s+\[[^\]]*\]\s*(.*)";
    ROW = r"(?:^|[\s:\]>|])([0-9]+\s+[0-9]+\s+(?:u?int[0-9]*|char|half|b?float[0-9a-z_]*|double|fp?[0-9]\w*)(?:\s.*|$))";
    REST_OF_ROW = r"(?:^|\s)([0-9]+(?:\.[0-9]+)?(?:e\+[0-9]+)?\s+[0-9]+\.[0-9]+\s.*)";
    MESSAGE = r"[A-Za-z][0-9A-Za-z_.-]*(?::[0-9]+:[0-9]+ \[-?[0-9]+\] |: Test )|NCCL version [0-9]|\[[0-9]{4}-[0-9-]+ [0-9:]+\] \S+:[0-9]+:[0-9]+ ";
    VERSION = r"NCCL version ([0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4})";
    FAILURE = r"([0-9A-Za-z_.-]+)(?: pid [0-9]+)?: (Test (?:\w+ )?(failure|timeout) .*)";
    DEATH = r"srun: error: .*task|Segmentation fault|Bus error|\(core dumped\)|exited on signal|exited with non-zero status|(DUE TO TIME LIMIT)";
    PROGRAM = r"(?-u:\b)((?:all_reduce|all_gather|reduce_scatter|reduce|broadcast|alltoallv?|sendrecv|gather|scatter|hypercube)_perf)";
    BUILD = r"\b(?:Linking|Compiling|nvcc) ";
    TIME = r"[0-9]{4}-[0-9]{2}-[0-9]{2}[T ][0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?(?:Z|[+-][0-9]{2}:?[0-9]{2})?";
    CLOCK = r"(?:[0-9]{4}-[0-9]{2}-[0-9]{2}[T ])?[0-9]{2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?|<std(?:out|err)>";
}

pub(super) struct Log {
    name: Option<String>,
    /// By the label that a launcher puts before their lines.
    open: BTreeMap<String, Open>,
    items: u64,
    /// From a line such as the command's own, for a test that does not print its name.
    next_program: Option<String>,
    /// One that came before the test's own lines, since processes do not write in order.
    next_version: Option<String>,
}

#[derive(Debug, Default)]
struct Open {
    test: Test,
    layout: Option<Layout>,
    /// The start of a row, and its line.
    broken_row: Option<(String, u64)>,
    has_rank_zero: bool,
    has_unread_rows: bool,
}

impl Parser for Log {
    fn advance(&mut self, lines: &mut Lines<'_>, parsed: &mut Parsed) -> Result<bool> {
        if !lines.advance_lossily()? {
            self.close(parsed, |_, _| true);
            return Ok(false);
        }
        let text = cell::tidied(&lines.text[..lines.text.floor_char_boundary(LONGEST_LINE)]);
        self.read(&text, lines.number, parsed).map_err(|reason| lines.error(reason))?;
        if self.is_full() {
            self.close(parsed, |_, open| open.test.has_ended || open.test.failure.is_some());
        }
        if self.is_full() {
            return Err(lines.error(format!(
                "it has over {MOST_TESTS} tests at once, or over {MOST_ITEMS} ranks and timings in them"
            )));
        }
        Ok(true)
    }
}

impl Log {
    pub(super) fn new(name: Option<String>) -> Self {
        Self { name, open: BTreeMap::new(), items: 0, next_program: None, next_version: None }
    }

    fn is_full(&self) -> bool {
        self.open.len() > MOST_TESTS || self.items > MOST_ITEMS
    }

    fn close(&mut self, parsed: &mut Parsed, is_done: impl Fn(&str, &Open) -> bool) {
        for (_, mut open) in self.open.extract_if(.., |label, open| is_done(label, open)) {
            open.end_row();
            if open.has_unread_rows {
                parsed.remark("rows of its table that other output has garbled were left out");
            }
            // Headings alone are no test: the rest of them came under another label.
            if open.has_begun() {
                open.test.finish(self.name.as_deref(), parsed);
            }
        }
        self.items =
            self.open.values().map(|it| it.test.ranks + it.test.timings.len() as u64).sum();
    }

    fn read(
        &mut self,
        text: &str,
        line: u64,
        parsed: &mut Parsed,
    ) -> std::result::Result<(), String> {
        if let Some(found) = COMMENT.captures(text) {
            let prefix = &text[..found.get_match().start()];
            return self.read_comment(prefix, &found[1], line, parsed);
        }
        let (own, message) = text.split_at(self.start_of_message(text));
        let row = ROW.captures(own).and_then(|found| found.get(1));
        // A host's name may begin with a digit, which only a row before it makes doubtful.
        let report = if row.is_some() || REST_OF_ROW.is_match(own) && !message.is_empty() {
            message
        } else {
            text
        };
        if let Some(row) = row {
            self.items += 2;
            if let Some(open) = self.find(&own[..row.start()]) {
                if open.test.has_ended {
                    return Err(MIXED_UP.into());
                }
                open.end_row();
                open.extend_row(row.as_str(), line);
            } else {
                parsed.remark("rows that stand under no header of nccl-tests were left out");
            }
        } else if let Some(rest) = REST_OF_ROW.captures(own).and_then(|found| found.get(1)) {
            let open = self.find(&own[..rest.start()]).filter(|open| open.broken_row.is_some());
            open.into_iter().for_each(|open| open.extend_row(rest.as_str(), line));
        }

        if let Some(found) = VERSION.captures(message) {
            self.note_version(own, &found[1]);
        } else if let Some(found) = FAILURE.captures(report) {
            let prefix =
                row.map_or(&report[..found.get_match().start()], |row| &own[..row.start()]);
            self.note_failure(prefix.trim_end_matches([' ', '.']), &found, line, parsed);
        } else if let Some(found) = DEATH.captures(text) {
            let class = if found.get(1).is_some() { Class::Hang } else { Class::Crash };
            // Which of several it was is not known.
            if let [open] = &mut self.running()[..] {
                open.test.fail(class, &text[found.get_match().start()..]);
            }
        } else if let Some(found) = PROGRAM.captures(text).filter(|_| !BUILD.is_match(text)) {
            self.next_program = Some(found[1].to_owned());
        }
        Ok(())
    }

    /// Where NCCL's or the test's own message begins. Each begins with its host's name, and no
    /// space parts that from a row that it breaks into.
    fn start_of_message(&self, text: &str) -> usize {
        let Some(found) = MESSAGE.find(text) else { return text.len() };
        let end = found.start() + found.as_str().find(':').unwrap_or(0);
        let word = text[..end].trim_end_matches(|c: char| !c.is_whitespace()).len();
        let is_host = |at: &usize| {
            text.is_char_boundary(*at)
                && self.open.values().any(|it| it.test.hosts.contains(&text[*at..end]))
        };
        // Most lines have no row in them, and need not be searched.
        let follows_row = ROW.is_match(&text[..end]) || REST_OF_ROW.is_match(&text[..end]);
        (word.max(end.saturating_sub(255))..end)
            .filter(|_| follows_row)
            .find(is_host)
            .unwrap_or(found.start())
    }

    fn read_comment(
        &mut self,
        prefix: &str,
        comment: &str,
        line: u64,
        parsed: &mut Parsed,
    ) -> std::result::Result<(), String> {
        let label = label(prefix);
        let after = |key: &str| comment.split_once(key)?.1.split_whitespace().next();
        let number_after = |key| after(key)?.parse::<u64>().ok();
        let has_failed = comment.contains("FAILED");
        if let Some(open) = self.find(prefix) {
            if comment.starts_with("Out of bounds") {
                open.end_row();
                open.test.has_ended = has_failed || comment.ends_with("OK");
                if has_failed || number_after(":").is_some_and(|count| count > 0) {
                    open.test.note_wrong_values();
                }
            } else if comment.starts_with("Avg bus") && has_failed {
                open.test.note_low_bandwidth();
            } else if let Some(program) = after("concluded:").filter(|it| it.contains("_perf")) {
                open.test.program = Some(clipped(program));
            }
        }
        if ["Out of bounds", "Avg bus", "Collective test concluded"]
            .iter()
            .any(|it| comment.starts_with(it))
        {
            return Ok(());
        }

        let is_heading = !comment.starts_with("Rank") && !comment.starts_with("size");
        let starts_another = |open: &Open| {
            open.test.has_ended || !open.test.timings.is_empty() || (is_heading && open.has_begun())
        };
        if self.open.get(&label).is_some_and(starts_another) {
            self.close(parsed, |own, _| own == label);
        }
        let open = self.open.entry(label).or_insert_with(|| {
            let time = TIME.find(prefix).map_or("", |time| time.as_str()).into();
            let (program, nccl) = (self.next_program.take(), self.next_version.take());
            Open { test: Test { line, program, nccl, time, ..Test::default() }, ..Open::default() }
        });
        let test = &mut open.test;
        if let Some(rank) = RANK.captures(comment) {
            if &rank[1] == "0" && std::mem::replace(&mut open.has_rank_zero, true) {
                return Err(MIXED_UP.into());
            }
            (test.ranks, self.items) = (test.ranks + 1, self.items + 1);
            test.groups.extend(rank.get(2).and_then(|group| group.as_str().parse::<u64>().ok()));
            test.hosts.insert(clipped(&rank[3]));
            test.gpu_models.insert(super::model(&rank[4]));
        } else if comment.starts_with("size") {
            open.layout = Some(Layout::of(comment).ok_or("this header's columns are not known")?);
        } else if let Some(program) = after("starting:") {
            test.program = Some(clipped(program));
        } else if let Some(code) = number_after("nccl-library=") {
            test.nccl = version_of(code);
        } else if let Some(launches) = number_after("graph:") {
            test.graph_launches = launches;
        }
        Ok(())
    }

    /// The test with this label, or the only one, since a prefix may differ from line to line.
    fn find(&mut self, prefix: &str) -> Option<&mut Open> {
        match self.open.len() {
            1 => self.open.values_mut().next(),
            _ => self.open.get_mut(&label(prefix)),
        }
    }

    fn running(&mut self) -> Vec<&mut Open> {
        self.open.values_mut().filter(|open| !open.test.has_ended).collect()
    }

    fn note_version(&mut self, prefix: &str, version: &str) {
        let mut running = self.running();
        if let [open] = &mut running[..] {
            open.test.nccl = Some(version.into());
        } else if let Some(open) = self.open.get_mut(&label(prefix)).filter(|it| !it.test.has_ended)
        {
            open.test.nccl = Some(version.into());
        } else if self.open.is_empty() {
            self.next_version = Some(version.into());
        }
    }

    /// Any rank may report a failure, under a label of its own.
    fn note_failure(&mut self, prefix: &str, found: &Captures<'_>, line: u64, parsed: &mut Parsed) {
        let (host, own) = (&found[1], label(prefix));
        let class = if &found[3] == "timeout" { Class::Hang } else { Class::Crash };
        // A test that ended well on other hosts is over, and this is the next.
        self.close(parsed, |label, it| {
            label == own && it.test.has_ended && !it.test.hosts.contains(host)
        });
        let fits = |(label, open): &(&String, &Open)| {
            **label == own || open.test.hosts.contains(host) || open.test.ranks == 0
        };
        let likeliest = self.open.iter().filter(fits).max_by_key(|(label, open)| {
            (!open.test.has_ended, **label == own, open.test.hosts.contains(host), open.test.line)
        });
        let label = likeliest.map_or(own.clone(), |(label, _)| label.clone());
        let Open { test, .. } = self.open.entry(label).or_insert_with(|| Open {
            test: Test { line, program: self.next_program.take(), ..Test::default() },
            ..Open::default()
        });
        // It died before it listed its devices.
        if test.ranks == 0 && test.hosts.len() < MOST_TESTS {
            test.hosts.insert(clipped(host));
        }
        test.fail(class, format!("{host}: {}", &found[2]));
    }
}

const MIXED_UP: &str = "the output of several tests is mixed up here; if they were meant as one, \
                        build nccl-tests with MPI=1, and otherwise run them with srun --label";

/// What is the same in the prefixes of all of one process's lines.
fn label(prefix: &str) -> String {
    let label = CLOCK.replace_all(prefix, "");
    label.split_whitespace().collect::<String>().chars().take(256).collect()
}

impl Open {
    fn has_begun(&self) -> bool {
        let test = &self.test;
        test.ranks > 0 || test.has_ended || test.failure.is_some() || !test.timings.is_empty()
    }

    fn extend_row(&mut self, text: &str, line: u64) {
        let (row, line) = self.broken_row.get_or_insert((String::new(), line));
        row.extend([" ", text]);
        let read = self.layout.as_ref().and_then(|layout| layout.read(row, *line));
        if read.is_none_or(|row| row.is_whole()) {
            self.end_row();
        }
    }

    fn end_row(&mut self) {
        let Some((text, line)) = self.broken_row.take() else { return };
        let row =
            self.layout.as_ref().and_then(|layout| layout.read(&text, line)).unwrap_or_default();
        self.has_unread_rows |= !row.is_whole() && self.test.failure.is_none();
        if let Some(time) = row.time.filter(|_| self.test.time.is_empty()) {
            self.test.time = time;
        }
        self.test.timings.extend(row.timings);
    }
}
