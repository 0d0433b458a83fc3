//! The `key=value,...` part of a case's name.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use strum::VariantArray;

use super::engine::EngineChoice;

/// The libraries take sizes as 32-bit signed integers.
const LARGEST_SIZE: u64 = i32::MAX as u64;
/// Far beyond any GPU, and small enough that sizes in bytes cannot overflow.
const MOST_ELEMENTS: u64 = 1 << 44;

pub(super) struct Keys<'a> {
    unread: Vec<(&'a str, &'a str)>,
    known: Vec<&'static str>,
}

impl<'a> Keys<'a> {
    pub(super) fn split(text: &'a str) -> Result<Self, String> {
        let mut unread: Vec<(&str, &str)> = Vec::new();
        for pair in text.split(',').map(str::trim).filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or(format!("{pair:?} is not key=value"))?;
            let key = key.trim();
            if unread.iter().any(|(seen, _)| seen.eq_ignore_ascii_case(key)) {
                return Err(format!("{key:?} is given twice"));
            }
            unread.push((key, value.trim()));
        }
        Ok(Self { unread, known: Vec::new() })
    }

    pub(super) fn has(&self, key: &str) -> bool {
        self.unread.iter().any(|(given, _)| given.eq_ignore_ascii_case(key))
    }

    /// A number from 1 up. Without a default the key is required, here and below.
    pub(super) fn size(&mut self, key: &'static str, default: Option<u64>) -> Result<u64, String> {
        self.number(key, default, 1..=LARGEST_SIZE)
    }

    pub(super) fn number(
        &mut self,
        key: &'static str,
        default: Option<u64>,
        range: RangeInclusive<u64>,
    ) -> Result<u64, String> {
        self.read(key, default, |text| whole_number(key, text, &range))
    }

    /// Numbers joined by `x`.
    pub(super) fn sizes(
        &mut self,
        key: &'static str,
        default: Option<u64>,
        least: u64,
    ) -> Result<Vec<u64>, String> {
        self.read(key, default.map(|size| vec![size]), |text| {
            let parts = text.split(['x', 'X']);
            parts.map(|part| whole_number(key, part, &(least..=LARGEST_SIZE))).collect()
        })
    }

    pub(super) fn word<T>(&mut self, key: &'static str, default: Option<T>) -> Result<T, String>
    where
        T: FromStr + VariantArray + PartialEq + fmt::Display,
    {
        self.word_among(key, default, T::VARIANTS)
    }

    pub(super) fn word_among<T: FromStr + PartialEq + fmt::Display>(
        &mut self,
        key: &'static str,
        default: Option<T>,
        allowed: &[T],
    ) -> Result<T, String> {
        self.read(key, default, |text| {
            let word = text.parse().ok().filter(|word| allowed.contains(word));
            word.ok_or_else(|| {
                format!("{key} is {text:?} but must be one of {}", join(allowed, ", "))
            })
        })
    }

    pub(super) fn engine(&mut self) -> Result<EngineChoice, String> {
        self.read("engine", Some(EngineChoice::First), str::parse)
    }

    pub(super) fn finish(self) -> Result<(), String> {
        match self.unread.first() {
            Some((key, _)) => {
                Err(format!("unknown key {key:?}; the keys are {}", self.known.join(", ")))
            }
            None => Ok(()),
        }
    }

    fn read<T>(
        &mut self,
        key: &'static str,
        default: Option<T>,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<T, String> {
        self.known.push(key);
        match self.unread.iter().position(|(given, _)| given.eq_ignore_ascii_case(key)) {
            Some(at) => parse(self.unread.remove(at).1),
            None => default.ok_or_else(|| format!("{key}= is missing")),
        }
    }
}

fn whole_number(key: &str, text: &str, range: &RangeInclusive<u64>) -> Result<u64, String> {
    text.trim().parse().ok().filter(|number| range.contains(number)).ok_or_else(|| {
        format!(
            "{key} has {text:?} where a whole number from {} to {} belongs",
            range.start(),
            range.end()
        )
    })
}

/// Refuses a tensor so large that arithmetic on its size could overflow.
pub(super) fn ensure_addressable(sizes: &[u64]) -> Result<(), String> {
    if elements(sizes) > MOST_ELEMENTS {
        return Err(format!("a tensor of {} is beyond any GPU", join(sizes, "x")));
    }
    Ok(())
}

pub(super) fn join<T: fmt::Display>(items: &[T], separator: &str) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(separator)
}

/// The number of elements in a tensor.
pub(super) fn elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |all, &size| all.saturating_mul(size))
}

/// A case's keys with their values, from which come its name and its match with known defects.
#[derive(Default)]
pub(crate) struct Fields(Vec<Field>);

struct Field {
    key: &'static str,
    value: String,
    is_in_name: bool,
}

impl Fields {
    pub(super) fn required(&mut self, key: &'static str, value: impl ToString) -> &mut Self {
        self.0.push(Field { key, value: value.to_string(), is_in_name: true });
        self
    }

    /// The name leaves it out while it has its default.
    pub(super) fn optional<T: PartialEq + ToString>(
        &mut self,
        key: &'static str,
        value: T,
        default: T,
    ) -> &mut Self {
        self.0.push(Field { key, value: value.to_string(), is_in_name: value != default });
        self
    }

    /// Follows from other keys. Only the table of known defects uses it.
    pub(super) fn derived(&mut self, key: &'static str, value: impl ToString) -> &mut Self {
        self.0.push(Field { key, value: value.to_string(), is_in_name: false });
        self
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|field| field.key == key).map(|field| &*field.value)
    }
}

impl fmt::Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.0.iter().filter(|field| field.is_in_name);
        named.enumerate().try_for_each(|(at, Field { key, value, .. })| {
            write!(f, "{}{key}={value}", if at == 0 { "" } else { "," })
        })
    }
}
