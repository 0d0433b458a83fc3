//! A site's own suite: a TOML file of cases, each with how often a job makes that call.

use std::{
    collections::{HashMap, HashSet},
    fmt,
};

use serde::{Deserialize, Serialize};
use toml::{Spanned, Value};

use crate::Case;

pub const MOST_SUITE_CASES: usize = 2000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SuiteFile {
    /// Of the job.
    pub name: String,
    /// The stack that it is for. None for every stack.
    pub stack: Option<String>,
    /// No case is in it twice.
    pub entries: Vec<SuiteEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SuiteEntry {
    pub case: Case,
    /// 0 if unknown.
    #[serde(default)]
    pub calls: u64,
    /// Otherwise it is only checked.
    #[serde(default = "yes")]
    pub timed: bool,
}

fn yes() -> bool {
    true
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {reason}")]
pub struct SuiteError {
    line: usize,
    reason: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Layout {
    cases: Spanned<Vec<Spanned<Value>>>,
}

impl SuiteFile {
    pub fn parse(name: &str, text: &str) -> Result<Self, SuiteError> {
        let at = |offset: usize, reason: &str| SuiteError {
            line: text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1,
            reason: reason.trim().into(),
        };
        let Layout { cases } = toml::from_str(text)
            .map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        if !(1..=MOST_SUITE_CASES).contains(&cases.get_ref().len()) {
            let reason = format!("a suite has 1 to {MOST_SUITE_CASES} cases");
            return Err(at(cases.span().start, &reason));
        }
        let (mut entries, mut places) = (Vec::<SuiteEntry>::new(), HashMap::new());
        for value in cases.into_inner() {
            let offset = value.span().start;
            let entry = SuiteEntry::read(value.into_inner()).map_err(|why| at(offset, &why))?;
            let place = *places.entry(entry.case.clone()).or_insert(entries.len());
            match entries.get_mut(place) {
                Some(same) => {
                    same.calls = same.calls.saturating_add(entry.calls);
                    same.timed |= entry.timed;
                }
                None => entries.push(entry),
            }
        }
        Ok(Self { name: name.into(), stack: None, entries })
    }

    /// Adds another rank's cases, as far as there is room. Ranks run side by side, so counts do not
    /// add up, and each tunes for itself.
    pub fn join(&mut self, other: Self) {
        let known = HashSet::<_>::from_iter(self.entries.iter().map(|it| it.case.clone()));
        for entry in other.entries {
            let is_tuned = entry.case.on_top_engines().is_some_and(|it| known.contains(&it));
            match self.entries.iter_mut().find(|it| entry.case.is_same_call(&it.case, is_tuned)) {
                Some(same) => {
                    (same.calls, same.timed) =
                        (same.calls.max(entry.calls), same.timed || entry.timed)
                }
                None => self.entries.push(entry),
            }
        }
        self.entries.truncate(MOST_SUITE_CASES);
    }

    pub fn is_for(&self, stack: &str) -> bool {
        self.stack.as_ref().is_none_or(|own| own == stack)
    }
}

impl SuiteEntry {
    fn read(value: Value) -> Result<Self, String> {
        let table = match value {
            Value::String(_) => toml::Table::from_iter([("case".into(), value)]),
            Value::Table(table) => table,
            _ => return Err(r#"expected "CASE" or { calls = N, case = "CASE" }"#.into()),
        };
        let entry: Self =
            table.try_into().map_err(|error: toml::de::Error| error.message().to_owned())?;
        if entry.calls > 0 && entry.case.is_compound() {
            return Err("a case of many parts has no time, so it takes no calls".into());
        }
        Ok(entry)
    }
}

impl fmt::Display for SuiteFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "cases = [")?;
        for SuiteEntry { case, calls, timed } in &self.entries {
            let timed = if *timed { "" } else { "timed = false, " };
            writeln!(f, r#"  {{ calls = {calls}, {timed}case = "{case}" }},"#)?;
        }
        writeln!(f, "]")
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const GEMM: &str = "gemm:m=8,n=8,k=8,type=f32";

    #[test]
    fn a_case_that_is_listed_twice_counts_once_with_all_its_calls() {
        let text = format!(
            "cases = [\r\n  {{ calls = 2, timed = false, case = '{GEMM}' }},\r\n  'driver:of=sync', # why\r\n  \
             {{ calls = 3, case = 'GEMM:k=8,m=8,n=8,type=f32' }},\r\n]"
        );
        let suite = SuiteFile::parse("job", &text).unwrap();
        let listed = suite.entries.iter().map(|it| (it.case.to_string(), it.calls, it.timed));
        assert_eq!(
            Vec::from_iter(listed),
            [(GEMM.into(), 5, true), ("driver:of=sync".into(), 0, true)]
        );
        assert_eq!(SuiteFile::parse("job", &suite.to_string()), Ok(suite));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (third_line, said) in [
            ("'gemm:m=8'", "line 3: case \"gemm:m=8\": n= is missing"),
            (&*format!("{{ call = 1, case = '{GEMM}' }}"), "line 3: unknown field `call`"),
            (&*format!("{{ calls = -1, case = '{GEMM}' }}"), "line 3: invalid value"),
            (
                &*format!("{{ calls = 1, case = '{GEMM},engine=top' }}"),
                "line 3: a case of many parts",
            ),
            ("7", "line 3: expected \"CASE\""),
            ("'unclosed", "line 3: "),
        ] {
            let text = format!("cases = [\n'{GEMM}',\n{third_line}\n]");
            let error = SuiteFile::parse("job", &text).unwrap_err().to_string();
            assert!(error.starts_with(said), "{error}");
        }
        let error = |text| SuiteFile::parse("job", text).unwrap_err().to_string();
        assert_eq!(error("\ncases = []"), "line 2: a suite has 1 to 2000 cases");
        assert!(error("# none\ncase = []").starts_with("line 2: unknown field `case`"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn a_damaged_file_is_refused_or_prints_as_it_reads(at in 0..70usize, noise in "\\PC{0,3}") {
            let mut text = format!("cases = [\n  {{ calls = 12, timed = false, case = '{GEMM}' }},\n]");
            text.insert_str(at, &noise);
            match SuiteFile::parse("job", &text) {
                Ok(suite) => prop_assert_eq!(SuiteFile::parse("job", &suite.to_string()), Ok(suite)),
                Err(error) => prop_assert!(error.line <= 3),
            }
        }
    }
}
