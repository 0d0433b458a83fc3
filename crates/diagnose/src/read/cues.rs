//! One automaton over the letters that finds the opening of every phrase, pattern, status and Xid.

use std::{cmp::Reverse, collections::BTreeMap, ops::Range, sync::LazyLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind, Input};
use gpuvitals_model::{
    Class,
    knowledge::{self, Api, StatusCode},
};
use memchr::memmem;

use super::window::REACH;
use crate::{
    facts::Fact,
    phrase::{Phrase, letters_of},
    tables::TABLES,
};

#[derive(Clone, Copy)]
pub(super) enum Cue {
    Rule(usize, &'static Phrase),
    Mark(Fact, &'static Phrase),
    Pattern(usize),
    StatusName(&'static StatusCode),
    StatusText(&'static StatusCode),
    Xid,
    /// An SXid as Fabric Manager logs it, with the word that the driver has for its severity.
    SwitchError(&'static str),
    /// A word that makes its line worth reading wherever it stands.
    Failure,
}

impl Cue {
    /// Whether the tables say all that there is to say of the message, whatever its wording.
    pub(super) fn settles_its_message(self) -> bool {
        self.is_harmless() || matches!(self, Self::Xid | Self::SwitchError(_))
    }

    pub(super) fn is_harmless(self) -> bool {
        matches!(self, Self::Rule(index, _) if TABLES.rules[index].class == Class::Harmless)
    }
}

pub(super) type Match = (Range<usize>, Cue);

struct Cues {
    automaton: AhoCorasick,
    /// What each of the automaton's patterns stands for.
    meanings: Vec<Vec<Cue>>,
}

static CUES: LazyLock<Cues> = LazyLock::new(|| {
    let mut cues = BTreeMap::<Vec<u8>, Vec<Cue>>::new();
    let mut add = |letters: &[u8], cue| cues.entry(letters.to_vec()).or_default().push(cue);
    for (index, rule) in TABLES.rules.iter().enumerate() {
        for phrase in &rule.says {
            phrase.openings().iter().for_each(|opening| add(opening, Cue::Rule(index, phrase)));
        }
    }
    for mark in &TABLES.marks {
        for phrase in &mark.says {
            phrase.openings().iter().for_each(|opening| add(opening, Cue::Mark(mark.fact, phrase)));
        }
    }
    for (index, pattern) in TABLES.patterns.iter().enumerate() {
        pattern.cue.openings().iter().for_each(|opening| add(opening, Cue::Pattern(index)));
    }
    for status in knowledge::statuses() {
        add(&letters_of(&status.name), Cue::StatusName(status));
        if let Some(text) = &status.text {
            add(&letters_of(text.trim_end_matches('.')), Cue::StatusText(status));
        }
    }
    add(b"xidpci", Cue::Xid);
    add(b"xid000", Cue::Xid);
    add(b"detectednvswitchfatalerror", Cue::SwitchError("Fatal"));
    add(b"detectednvswitchnonfatalerror", Cue::SwitchError("Non-fatal"));
    for word in ["error", "fatal"] {
        add(word.as_bytes(), Cue::Failure);
    }
    let automaton = AhoCorasick::builder().kind(Some(AhoCorasickKind::DFA)).build(cues.keys());
    Cues { automaton: automaton.expect("the cues are few"), meanings: cues.into_values().collect() }
});

/// Every match that starts at a letter that is `due`, in order, but for those that are only a part of
/// something else: a status inside a longer one, and an error inside a harmless warning.
pub(super) fn matches(
    letters: &[u8],
    due: Range<usize>,
    is_spent: impl Fn(Cue) -> bool,
) -> Vec<Match> {
    let around = due.start.saturating_sub(REACH)..letters.len().min(due.end + REACH);
    let mut found = Vec::new();
    for hit in CUES.automaton.find_overlapping_iter(Input::new(letters).span(around)) {
        for &cue in &CUES.meanings[hit.pattern().as_usize()] {
            let end = match cue {
                _ if is_spent(cue) => None,
                Cue::Rule(_, phrase) | Cue::Mark(_, phrase) => phrase.end(letters, hit.end()),
                Cue::StatusText(status) if !is_of_library(status, letters, hit.range()) => None,
                _ => Some(hit.end()),
            };
            let Some(end) = end else { continue };
            if cue.is_harmless() && end > hit.end() {
                drop_longer_match(&mut found, hit.start()..end, cue);
            }
            insert_in_order(&mut found, (hit.start()..end, cue));
        }
    }
    let (mut harmless_to, mut status_to) = (0, 0);
    found.retain(|(span, cue)| match *cue {
        cue if cue.is_harmless() => {
            harmless_to = span.end.max(harmless_to);
            true
        }
        Cue::Pattern(_) | Cue::Xid | Cue::SwitchError(_) | Cue::Failure => true,
        Cue::Rule(..) | Cue::Mark(..) => span.end > harmless_to,
        Cue::StatusName(_) | Cue::StatusText(_) => {
            let stands_alone = span.start >= harmless_to && span.end > status_to;
            status_to = span.end.max(status_to);
            stands_alone
        }
    });
    // A warning that began earlier still says that its last lines are harmless.
    found.retain(|(span, cue)| {
        due.contains(&span.start) || (cue.is_harmless() && span.contains(&due.start))
    });
    found
}

/// Matches come almost in order, so this is much faster than sorting them afterwards.
fn insert_in_order(found: &mut Vec<Match>, new: Match) {
    let key = |(span, cue): &Match| (span.start, !cue.is_harmless(), Reverse(span.end));
    let before = found.iter().rposition(|earlier| key(earlier) <= key(&new));
    found.insert(before.map_or(0, |before| before + 1), new);
}

/// The gap in a phrase can reach from an error into the next message, if that opens in the same words.
fn drop_longer_match(found: &mut Vec<Match>, span: Range<usize>, cue: Cue) {
    let mut near = found.iter().rev().take_while(|(earlier, _)| earlier.start + REACH > span.start);
    let is_longer = |(earlier, other): &Match| match (cue, *other) {
        (Cue::Rule(_, phrase), Cue::Rule(_, other)) => {
            std::ptr::eq(phrase, other) && earlier.end == span.end
        }
        _ => false,
    };
    if let Some(back) = near.position(is_longer) {
        found.remove(found.len() - 1 - back);
    }
}

/// Words such as "unknown error" are a status only just after the name of the library.
fn is_of_library(status: &StatusCode, letters: &[u8], text: Range<usize>) -> bool {
    let (names, reach): (&[&str], _) = match status.api {
        Api::Nvml => (&["nvml"], 8),
        _ => (
            &["cuda", "cublas", "cuinit", "cudevice", "cuctx", "cumem", "cumodule", "gpuassert"],
            28,
        ),
    };
    let before = &letters[text.start.saturating_sub(reach + 8)..text.start];
    text.len() >= 22 || names.iter().any(|name| memmem::find(before, name.as_bytes()).is_some())
}
