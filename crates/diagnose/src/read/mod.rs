//! Reads the input once, in constant memory, and notes what it says: facts, statuses, Xids and the
//! wording of rules. One automaton finds every cue; only the text around a cue, and the lines at
//! either end of the input, are looked at closely.

mod cues;
mod input;
mod window;

use std::{
    collections::{BTreeMap, BTreeSet},
    io::Read,
    ops::Range,
};

use cues::{Cue, Match, matches};
use gpuvitals_model::{
    EventKind,
    knowledge::{self, KernelLine, Xid},
};
pub use input::InputError;
pub(crate) use window::ascii_regex;
use window::{REACH, Statement, Window};

use super::{
    facts::{Event, Facts, Host, Reading},
    tables::{self, TABLES},
    wording::Tone,
};

/// A shorter phrase could be the inside of other words, so it must stand apart.
const DISTINCTIVE: usize = 16;
/// How often a pattern may be tried at the start and at the end of the input, and how often in each
/// window between. Otherwise a cue on every line would set the pace.
const TRIES_AT_ENDS: u32 = 500;
const TRIES_BETWEEN: u32 = 4;
/// How many lines at either end of the input have their wording read even without a word of failure.
const LINES_AT_ENDS: usize = 500;
const XID_ADDRESS: usize = "xidpci00003b00".len();
/// Lines with one address and code can go on to say different things, so a few of them are read in
/// every window.
const XID_REPEATS: u64 = 4;

pub(super) fn facts(input: impl Read) -> Result<Facts, InputError> {
    let tries = vec![TRIES_AT_ENDS; TABLES.patterns.len()];
    let mut scan = Scan { tries, ..Scan::default() };
    let mut window = Window::new();
    input::for_each_line(input, |number, line| {
        scan.facts.last_line = number;
        window.push(number, line);
        if window.is_full() {
            scan.search(&window, false);
            window.advance();
        }
    })?;
    if window.is_blank() {
        return Err(InputError::Empty);
    }
    scan.search(&window, true);
    Ok(scan.facts)
}

fn is_settled(window: &Window, line: usize, matches: &[Match]) -> bool {
    let letters = window.letters_of_lines(line..line + 1);
    let from = matches.partition_point(|(span, _)| span.start + REACH < letters.start);
    (matches[from..].iter())
        .take_while(|(span, _)| span.start < letters.end)
        .any(|(span, cue)| cue.settles_its_message() && span.end > letters.start)
}

#[derive(Default)]
struct Scan {
    facts: Facts,
    /// The tries left to each pattern.
    tries: Vec<u32>,
    /// How often each opening of an Xid line has been met.
    xids: BTreeMap<Vec<u8>, u64>,
    /// The codes that have been met. Real ones fit 16 bits, which bounds the set.
    codes: BTreeSet<u16>,
}

impl Scan {
    fn search(&mut self, window: &Window, ended: bool) {
        let least = if ended { TRIES_AT_ENDS } else { TRIES_BETWEEN };
        self.tries.iter_mut().for_each(|tries| *tries = least.max(*tries));
        self.xids.clear();
        let due = window.due(ended);
        // At the ends, repeats are read for their wording too, which needs their matches.
        let stretches = match ended || window.is_first() {
            true => vec![window.letters_of_lines(due.clone())],
            false => window.fresh(due.clone()),
        };
        let is_spent = |cue| match cue {
            Cue::Rule(index, _) => self.facts.said.contains_key(&index) && !cue.is_harmless(),
            Cue::Mark(fact, _) => self.facts.has(fact),
            _ => false,
        };
        let matches: Vec<_> = stretches
            .into_iter()
            .flat_map(|due| matches(window.letters(), due, is_spent))
            .collect();
        self.read_wording(window, ended, &matches);
        for (span, cue) in matches {
            let at = span.start;
            let stands = || span.len() >= DISTINCTIVE || window.is_whole_words(&span);
            let was_raised = || stands() && !window.is_only_named(&span);
            match cue {
                Cue::Rule(index, _)
                    if !self.facts.said.contains_key(&index)
                        && was_raised()
                        && (cue.is_harmless()
                            || window.level(at) <= TABLES.rules[index].down_to) =>
                {
                    self.facts.said.insert(index, window.quote_error(at));
                }
                Cue::Mark(fact, _) if !self.facts.has(fact) && was_raised() => {
                    self.facts.note(fact, "", [window.quote_error(at)]);
                }
                // nvidia-smi prints this in place of a reading that only root may have.
                Cue::StatusText(status)
                    if status.name == "NVML_ERROR_NO_PERMISSION" && window.is_in_report(at) => {}
                Cue::StatusName(status) | Cue::StatusText(status)
                    if self.facts.status(status).is_none() && was_raised() =>
                {
                    self.facts.statuses.push((status, window.quote_error(at)));
                }
                Cue::Pattern(index) if self.tries[index] > 0 => {
                    self.tries[index] -= 1;
                    self.read_value(window, at, index);
                }
                Cue::Xid => self.read_xid(window, at),
                Cue::SwitchError(severity) => self.read_switch_error(window, span, severity),
                _ => {}
            }
        }
    }

    fn read_wording(&mut self, window: &Window, ended: bool, matches: &[Match]) {
        let due = window.due(ended);
        let tries = if ended || window.is_first() { TRIES_AT_ENDS } else { TRIES_BETWEEN };
        let failures = matches.iter().filter(|(_, cue)| matches!(cue, Cue::Failure));
        let lines = failures.map(|(span, _)| window.line_of(span.start));
        let mut lines: BTreeSet<_> =
            lines.filter(|&line| !window.is_repeat(line)).take(tries as usize).collect();
        lines.extend(due.clone().take(if window.is_first() { LINES_AT_ENDS } else { 0 }));
        lines.extend(due.clone().rev().take(if ended { LINES_AT_ENDS } else { 0 }));

        let mut read_to = 0;
        for line in lines {
            if line < read_to {
                continue;
            }
            let message = window.message_lines(line);
            read_to = message.end;
            if message.start < due.start {
                continue;
            }
            // That lines are one message is a guess, so a known phrase settles only its own lines.
            let lines: Vec<_> =
                message.map(|line| (line, is_settled(window, line, matches))).collect();
            for part in lines.chunk_by(|(_, one), (_, next)| one == next) {
                let (first, is_settled) = part[0];
                let part = first..first + part.len();
                let is_settled =
                    is_settled || (part.len() < lines.len() && window.is_fragment(part.clone()));
                self.read_statement(window, part, is_settled);
            }
        }
    }

    fn read_statement(&mut self, window: &Window, lines: Range<usize>, is_settled: bool) {
        let statement = window.statement(lines.clone());
        for (name, line) in lines.clone().filter_map(|line| window.host(line)) {
            let is_on_error = statement.tone <= Tone::Failure;
            self.facts.note_host(Host { name, line, is_on_error });
        }
        if is_settled {
            return;
        }
        self.note_reading(window, &statement);
        // Nor may one line play down the others, which could be messages of their own.
        if statement.is_mild() {
            let others = [lines.start..statement.key_line, statement.key_line + 1..lines.end];
            for lines in others {
                if !lines.is_empty() && !window.is_fragment(lines.clone()) {
                    self.read_statement(window, lines, false);
                }
            }
        }
    }

    fn note_reading(&mut self, window: &Window, statement: &Statement) {
        let letters = window.letters_of_lines(statement.lines.clone());
        if letters.is_empty() || statement.text.is_empty() {
            return;
        }
        let rules = tables::rules_fitting(&statement.text, statement.tone);
        let is_new = !rules.is_empty() && !self.facts.has_reading(&rules, statement.tone);
        if is_new && !window.is_source_listing(letters.start) {
            let key = window.letters_of_lines(statement.key_line..statement.lines.end);
            let quote = window.quote_error(key.start);
            let end = quote.position + key.len() as u64;
            self.facts.note_reading(Reading { rules, tone: statement.tone, quote, end });
        }
    }

    fn read_value(&mut self, window: &Window, at: usize, index: usize) {
        let pattern = &TABLES.patterns[index];
        let value =
            window.passages(at).find_map(|passage| pattern.value(&passage.text, passage.at));
        let is_new =
            |value: &String| self.facts.all(pattern.fact).iter().all(|it| it.value != *value);
        if let Some(value) = value.filter(is_new) {
            let quote =
                if pattern.fact.is_error() { window.quote_error(at) } else { window.quote(at) };
            self.facts.note(pattern.fact, value, [quote]);
        }
    }

    fn read_xid(&mut self, window: &Window, at: usize) {
        // A flood repeats the address and the code, and only they are cheap to get at. A MIG slice
        // is named between the two, so its lines are all read.
        let letters = &window.letters()[at..];
        let code_length =
            letters.iter().skip(XID_ADDRESS).take(9).position(u8::is_ascii_alphabetic);
        if let Some(length @ 1..) = code_length {
            // The next letter tells a fatal SXid from a non-fatal one of the same code.
            let repeats = self.xids.entry(letters[..=XID_ADDRESS + length].to_vec()).or_default();
            *repeats += 1;
            if *repeats > XID_REPEATS {
                return;
            }
        }
        let event = window.passages(at).find_map(|passage| {
            let start = passage.at - usize::from(passage.text[..passage.at].ends_with('S'));
            let (own, later) = passage.text[start..].split_at_checked(4)?;
            let line = format!("{own}{}", later.split("Xid").next()?).replace('\n', " ");
            let KernelLine::Event(event) = KernelLine::parse(&line)? else { return None };
            Some((event.kind, event.code, event.meaning(), event.is_detail()))
        });
        let Some((kind, code, meaning, is_detail)) = event else { return };
        let is_new = self.codes.insert(code as u16);
        if is_new || !is_detail {
            self.note_event(window, at, kind, code, meaning);
        }
    }

    fn read_switch_error(&mut self, window: &Window, cue: Range<usize>, severity: &str) {
        let mut words = window.letters()[cue.end..].splitn(2, |letter| !letter.is_ascii_digit());
        if let Some(code) =
            words.next().and_then(|digits| str::from_utf8(digits).ok()?.parse().ok())
        {
            let meaning = knowledge::xid_as_logged(EventKind::Sxid, code, severity);
            self.note_event(window, cue.start, EventKind::Sxid, code, meaning);
        }
    }

    fn note_event(
        &mut self,
        window: &Window,
        at: usize,
        kind: EventKind,
        code: u32,
        meaning: &'static Xid,
    ) {
        if !self.facts.events.iter().any(|seen| std::ptr::eq(seen.meaning, meaning)) {
            let quote = window.quote_error(at);
            self.facts.events.push(Event { kind, code, meaning, may_be_fatal: false, quote });
        }
    }
}
