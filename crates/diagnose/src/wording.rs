//! Reads an error that no rule knows by what it is about and what it says of that: a library that
//! is missing, a driver that is too old, a tensor that is too large. `tables/terms.toml` has the
//! words, and the rules of `tables/wording.toml` say what each combination means.

use std::{
    cell::OnceCell,
    collections::BTreeMap,
    sync::{LazyLock, OnceLock},
};

use regex::bytes::{Regex, RegexBuilder};
use serde::Deserialize;

/// How gravely a message is put, gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Tone {
    Error,
    /// It says that something failed, without a level. Programs often carry on after that.
    Failure,
    Plain,
    Warning,
    Info,
    /// A person's own words, which guess as often as they report.
    Talk,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TermsFile {
    tones: BTreeMap<Tone, Vec<String>>,
    subjects: BTreeMap<String, Vec<String>>,
    claims: BTreeMap<String, Vec<String>>,
    excuses: BTreeMap<String, Vec<String>>,
}

struct Term {
    name: String,
    spellings: Vec<String>,
    /// It plays a message down, and so does not count in an error.
    is_excuse: bool,
    compiled: OnceLock<Regex>,
}

struct Vocabulary {
    tones: BTreeMap<Tone, Regex>,
    terms: Vec<Term>,
}

static VOCABULARY: LazyLock<Vocabulary> = LazyLock::new(|| {
    let file: TermsFile =
        toml::from_str(include_str!("../tables/terms.toml")).expect("the tests parse every table");
    let tones = file.tones.into_iter().map(|(tone, marks)| (tone, compile(&marks.join("|"))));
    let groups = [(file.subjects, false), (file.claims, false), (file.excuses, true)];
    let terms = groups.into_iter().flat_map(|(group, is_excuse)| {
        let term =
            move |(name, spellings)| Term { name, spellings, is_excuse, compiled: OnceLock::new() };
        group.into_iter().map(term)
    });
    Vocabulary { tones: tones.collect(), terms: terms.collect() }
});

fn compile(pattern: &str) -> Regex {
    RegexBuilder::new(pattern).unicode(false).build().expect("the tests compile every term")
}

impl Tone {
    /// The level that a message gives itself.
    pub(super) fn stated(text: &[u8]) -> Option<Self> {
        Self::first_of(&[Self::Error, Self::Warning, Self::Info], text)
    }

    /// How a message without a level is put.
    pub(super) fn implied(text: &[u8]) -> Self {
        Self::first_of(&[Self::Talk, Self::Failure], text).unwrap_or(Self::Plain)
    }

    /// The first mark decides, because a warning often quotes an error.
    fn first_of(tones: &[Self], text: &[u8]) -> Option<Self> {
        let start = |tone: &Self| Some((VOCABULARY.tones.get(tone)?.find(text)?.start(), *tone));
        tones.iter().filter_map(start).min_by_key(|&(at, _)| at).map(|(_, tone)| tone)
    }
}

impl Term {
    fn regex(&self) -> &Regex {
        self.compiled.get_or_init(|| {
            compile(&format!(r"\b(?:{})\b", self.spellings.join("|").replace(' ', r"[\s-]*")))
        })
    }
}

/// Terms that one statement must have together, as in `driver|kernel-module missing !container`.
#[derive(Deserialize)]
#[serde(try_from = "String")]
pub(super) struct Combination(Vec<Choice>);

struct Choice {
    wanted: bool,
    terms: Vec<usize>,
}

impl TryFrom<String> for Combination {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let term = |name: &str| {
            let index = VOCABULARY.terms.iter().position(|term| term.name == name);
            index.ok_or(format!("no term is called {name}"))
        };
        let choice = |word: &str| {
            let terms = word.trim_start_matches('!').split('|').map(term);
            Ok(Choice {
                wanted: !word.starts_with('!'),
                terms: terms.collect::<Result<_, String>>()?,
            })
        };
        text.split_whitespace().map(choice).collect::<Result<_, _>>().map(Self)
    }
}

/// Tells which combinations a statement has, trying each term at most once.
pub(super) fn matcher(text: &str, tone: Tone) -> impl Fn(&Combination) -> bool {
    let text = spelled_out(text);
    let known = vec![OnceCell::new(); VOCABULARY.terms.len()];
    let has = move |&index: &usize| {
        let term = &VOCABULARY.terms[index];
        let counts = !(term.is_excuse && tone == Tone::Error);
        counts && *known[index].get_or_init(|| term.regex().is_match(text.as_bytes()))
    };
    move |Combination(choices)| {
        choices.iter().all(|choice| choice.terms.iter().any(&has) == choice.wanted)
    }
}

/// In lower case, with identifiers as words and every "not" standing alone.
fn spelled_out(text: &str) -> String {
    let forms =
        [("_", " "), ("’", "'"), ("can't", "cannot"), ("cannot", "can not"), ("n't", " not")];
    forms
        .into_iter()
        .fold(text.to_ascii_lowercase(), |text, (form, plain)| text.replace(form, plain))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tables::TABLES;

    #[test]
    fn every_term_compiles_and_has_a_use() {
        let choices = || TABLES.rules.iter().flat_map(|rule| &rule.reads).flat_map(|read| &read.0);
        for (index, term) in VOCABULARY.terms.iter().enumerate() {
            assert!(!term.regex().is_match(b"ok"), "{} matches anything", term.name);
            assert!(choices().any(|choice| choice.terms.contains(&index)), "{}", term.name);
        }
        assert!(Combination::try_from("driver astray".to_owned()).is_err());
    }

    #[test]
    fn the_first_mark_sets_the_tone() {
        let tone = |text: &str| Tone::stated(text.as_bytes());
        assert_eq!(tone("a.py:3: UserWarning: caught RuntimeError: x"), Some(Tone::Warning));
        assert_eq!(tone("RuntimeError: see the WARNING above"), Some(Tone::Error));
        assert_eq!(tone("I get RuntimeError: x"), Some(Tone::Error));
        assert_eq!(tone("the error went away"), None);
        assert_eq!(Tone::implied(b"I think that it failed to start"), Tone::Talk);
        assert_eq!(Tone::implied(b"Failed to start. We are sorry"), Tone::Failure);
        assert_eq!(Tone::implied(b"size  count  busbw  error"), Tone::Plain);
    }
}
