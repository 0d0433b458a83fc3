//! Slurm's notation for a set of nodes, as in `gpu[04-07,12],login1`.

use std::collections::{BTreeMap, BTreeSet};

/// The most nodes that one list may name.
pub const MOST_NODES: usize = 100_000;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostlistError {
    #[error("it names no node")]
    Empty,
    #[error("its brackets do not match; write it as in gpu[04-07,12],login1")]
    Brackets,
    #[error("{0:?} is not a number or a rising range, as in 12 or 04-07")]
    Range(String),
    #[error("it names more than {MOST_NODES} nodes")]
    TooMany,
}

/// Each node once, in order of name. White space separates too, so a file's lines will do.
pub fn expand(list: &str) -> Result<Vec<String>, HostlistError> {
    let mut is_in_brackets = false;
    let terms = list.trim_start_matches('\u{feff}').split(|c: char| {
        is_in_brackets = c == '[' || (is_in_brackets && c != ']');
        !is_in_brackets && (c == ',' || c.is_whitespace())
    });
    let (mut nodes, mut named) = (BTreeSet::new(), 0);
    for term in terms.filter(|term| !term.is_empty()) {
        let names = expand_term(term, MOST_NODES - named)?;
        named += names.len();
        nodes.extend(names);
    }
    if nodes.is_empty() { Err(HostlistError::Empty) } else { Ok(Vec::from_iter(nodes)) }
}

/// The list that names these nodes. Each name's last number is folded, as Slurm does it.
pub fn fold(nodes: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let nodes = Vec::from_iter(nodes);
    let mut groups = BTreeMap::<_, BTreeSet<_>>::new();
    for name in nodes.iter().map(AsRef::as_ref) {
        let end = name.trim_end_matches(|c: char| !c.is_ascii_digit()).len();
        let start = name[..end].trim_end_matches(|c: char| c.is_ascii_digit()).len();
        match name[start..end].parse::<u32>() {
            Ok(number) if end - start <= 20 => {
                let around = (&name[..start], Some(&name[end..]));
                groups.entry(around).or_default().insert((end - start, u64::from(number)));
            }
            _ => _ = groups.entry((name, None)).or_default(),
        }
    }
    let terms = groups.into_iter().map(|((before, after), numbers)| {
        // Each is the width of its first number, that number and its last.
        let mut ranges: Vec<(usize, u64, u64)> = Vec::new();
        for &(digits, number) in &numbers {
            match ranges.last_mut() {
                Some((width, _, last))
                    if *last + 1 == number && digits == number.to_string().len().max(*width) =>
                {
                    *last = number;
                }
                _ => ranges.push((digits, number, number)),
            }
        }
        let ranges = ranges.into_iter().map(|(width, first, last)| match last - first {
            0 => format!("{first:0width$}"),
            _ => format!("{first:0width$}-{last:0width$}"),
        });
        let (ranges, after) = (Vec::from_iter(ranges).join(","), after.unwrap_or_default());
        if numbers.len() > 1 {
            format!("{before}[{ranges}]{after}")
        } else {
            format!("{before}{ranges}{after}")
        }
    });
    Vec::from_iter(terms).join(",")
}

/// Whether a list can name it.
pub fn is_plain(name: &str) -> bool {
    !name.contains(|c: char| "[],\u{feff}".contains(c) || c.is_whitespace() || c.is_control())
}

fn expand_term(mut term: &str, room: usize) -> Result<Vec<String>, HostlistError> {
    let mut names = vec![String::new()];
    while !term.is_empty() {
        let (text, rest) =
            term.split_once('[').map_or((term, None), |(text, rest)| (text, Some(rest)));
        let (ranges, rest) = match rest.map(|rest| rest.split_once(']')) {
            _ if text.contains(']') => return Err(HostlistError::Brackets),
            Some(None) => return Err(HostlistError::Brackets),
            Some(Some((ranges, rest))) => (numbers(ranges, room / names.len())?, rest),
            None if names.len() > room => return Err(HostlistError::TooMany),
            None => (vec![String::new()], ""),
        };
        names = names
            .iter()
            .flat_map(|name| ranges.iter().map(move |it| format!("{name}{text}{it}")))
            .collect();
        term = rest;
    }
    Ok(names)
}

/// A range is padded to the width of its first number.
fn numbers(ranges: &str, room: usize) -> Result<Vec<String>, HostlistError> {
    let mut numbers = Vec::new();
    for range in ranges.split(',').map(str::trim) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let read = |text: &str| {
            text.parse::<u64>().ok().filter(|_| text.len() <= 20 && !text.starts_with('+'))
        };
        let ends = read(first).zip(read(last)).filter(|(from, to)| from <= to);
        let (from, to) =
            ends.ok_or_else(|| HostlistError::Range(range.chars().take(40).collect()))?;
        if to - from >= (room - numbers.len()) as u64 {
            return Err(HostlistError::TooMany);
        }
        numbers.extend((from..=to).map(|number| format!("{number:0width$}", width = first.len())));
    }
    Ok(numbers)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn lists_expand_as_slurm_expands_them() {
        for (list, nodes) in [
            ("gpu[08-10,3],login1", "gpu08 gpu09 gpu10 gpu3 login1"),
            ("r[1-2]n[9-10].site", "r1n10.site r1n9.site r2n10.site r2n9.site"),
            ("\u{feff}a\r\nb, a\n", "a b"),
        ] {
            assert_eq!(expand(list).unwrap().join(" "), nodes);
        }
    }

    #[test]
    fn lists_fold_as_slurm_folds_them() {
        for list in
            ["gpu[04-07,12],login1", "n[8-11]", "n[1,01-02]", "head,r1n[1-2].site,r2n1.site"]
        {
            assert_eq!(fold(expand(list).unwrap()), list);
        }
    }

    #[test]
    fn a_bad_list_is_refused_with_its_cause() {
        for (list, error) in [
            (" ,", HostlistError::Empty),
            ("gpu[1-3", HostlistError::Brackets),
            ("gpu1]", HostlistError::Brackets),
            ("gpu[3-1]", HostlistError::Range("3-1".into())),
            ("gpu[]", HostlistError::Range(String::new())),
            ("gpu[0-18446744073709551615]", HostlistError::TooMany),
            ("a[1-1000]b[1-1000]", HostlistError::TooMany),
            ("a[1-100000],b", HostlistError::TooMany),
        ] {
            assert_eq!(expand(list), Err(error), "{list}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_folded_expands_to_the_same_nodes(
            nodes in prop::collection::btree_set("[aé]?[019]{0,3}[a-]?[01]{1,2}b?|9{10,22}", 1..40),
        ) {
            prop_assert_eq!(expand(&fold(&nodes)), Ok(Vec::from_iter(nodes)));
        }

        #[test]
        fn what_expands_does_so_to_plain_names(list in r"[ab12\[\], -]{0,16}") {
            if let Ok(nodes) = expand(&list) {
                prop_assert_eq!(expand(&nodes.join(",")), Ok(nodes));
            }
        }
    }
}
