//! The name of a set of hosts. It has no comma or bracket, so that a hostlist can name it.

use std::collections::BTreeSet;

use xxhash_rust::xxh3::xxh3_64;

const SPELLED_OUT: usize = 8;
const LONGEST_BYTES: usize = 256;

/// As in `gpu01+gpu02`, or `gpu01..gpu16+gpu20` for many. Stored data depends on how it is made.
pub(super) fn name(hosts: &BTreeSet<String>) -> String {
    let mut hosts = Vec::from_iter(hosts.iter().map(String::as_str));
    hosts.sort_by_key(|host| numbered(host));
    let follows = |one: &&str, next: &&str| {
        let ((stem, number), (next_stem, next_number)) = (numbered(one), numbered(next));
        hosts.len() > SPELLED_OUT
            && stem == next_stem
            && number.and_then(|it| it.checked_add(1)).is_some_and(|it| Some(it) == next_number)
    };
    let ranges = hosts.chunk_by(follows).map(|range| match range {
        [first, _, .., last] => format!("{first}..{last}"),
        few => few.join("+"),
    });
    let name = Vec::from_iter(ranges).join("+");
    match &hosts[..] {
        [first, rest @ ..] if name.len() > LONGEST_BYTES && !rest.is_empty() => {
            format!("{first}+{}-more-{:016x}", rest.len(), xxh3_64(name.as_bytes()))
        }
        _ => name,
    }
}

fn numbered(host: &str) -> (&str, Option<u64>) {
    let stem = host.trim_end_matches(|c: char| c.is_ascii_digit());
    (stem, host[stem.len()..].parse().ok())
}
