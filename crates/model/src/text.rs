//! Text for people: counts, sizes and times, and what keeps text from nodes and users inert.

use std::{borrow::Cow, fmt::Display};

/// Spells out control and text-direction characters, so that they cannot drive a terminal or
/// forge a line.
pub fn printable(text: &str) -> Cow<'_, str> {
    let steers =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) || !text.contains(steers) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if steers(c) { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// `1 node`, `2 nodes`: for nouns whose plural takes an s.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// The first `shown` items, and how many more there are.
pub fn few(items: &[impl Display], shown: usize) -> String {
    let names = Vec::from_iter(items.iter().take(shown).map(ToString::to_string)).join(", ");
    if items.len() > shown { format!("{names} and {} more", items.len() - shown) } else { names }
}

/// Enough of `GPU-6a1f…` to tell a node's GPUs apart.
pub fn short_uuid(uuid: &str) -> &str {
    uuid.get(..12).filter(|_| uuid.len() == 40).unwrap_or(uuid)
}

/// As in `GPU 3 (0000:4c:00.0)`, or with as much of that as is known.
pub fn gpu_label(uuid: &str, index: Option<u32>, pci_address: Option<&str>) -> String {
    let name = index.filter(|_| !uuid.starts_with("MIG-")).map(|index| format!("GPU {index}"));
    let name = name.unwrap_or_else(|| short_uuid(uuid).into());
    pci_address.map_or(name.clone(), |address| format!("{name} ({address})"))
}

/// As one word of a shell's command. Names come from nodes, and commands get pasted.
pub fn shell_word(word: &str) -> String {
    let plain = word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.,:=/".contains(c));
    if plain && !word.is_empty() {
        word.into()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

/// Gives `flags`, which say where the fleet is, to each command in `text` that asks about it.
pub fn with_access<'t>(text: &'t str, flags: &str) -> Cow<'t, str> {
    const ASKING: [&str; 11] = [
        "acknowledge",
        "gate",
        "history",
        "nodes",
        "outliers",
        "regressions",
        "report",
        "retest",
        "retire",
        "silence",
        "upgrades",
    ];
    if flags.is_empty() {
        return text.into();
    }
    let mut pieces = text.split("gpuvitals ");
    let mut whole = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let (name, rest) =
            piece.split_at(piece.find(|c: char| !c.is_alphabetic()).unwrap_or(piece.len()));
        // Only a running collector can reach agents.
        let takes_them = ASKING.contains(&name) && !(name == "retest" && flags.starts_with("--db"));
        whole.extend(["gpuvitals ", name]);
        whole.extend(if takes_them { [" ", flags, rest] } else { ["", "", rest] });
    }
    whole.into()
}

/// A size in the largest binary unit that it fills.
pub fn bytes(size: u64) -> String {
    match size {
        0..0x400 => format!("{size} B"),
        0x400..0x10_0000 => format!("{} KiB", size >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", size >> 20),
        _ => format!("{:.1} GiB", size as f64 / f64::from(1 << 30)),
    }
}

/// A measured time in the unit that suits it.
pub fn seconds(time: f64) -> String {
    match time {
        ..1e-3 => format!("{:.1} µs", time * 1e6),
        ..1.0 => format!("{:.3} ms", time * 1e3),
        _ => format!("{time:.2} s"),
    }
}

/// A stretch of time, rounded down to the unit that suits it.
pub fn span(time: jiff::SignedDuration) -> String {
    match time.as_secs().max(0) {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_cannot_reach_a_terminal() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}"), r"a\u{1b}[2J\nb\u{202e}");
        assert_eq!(printable("nœud-7"), "nœud-7");
    }

    #[test]
    fn a_long_list_is_cut() {
        assert_eq!([few(&["a", "b"], 2), few(&["a", "b", "c"], 1)], ["a, b", "a and 2 more"]);
    }

    #[test]
    fn quantities_take_the_unit_that_suits_them() {
        assert_eq!([bytes(5), bytes(32 << 20), bytes(3 << 29)], ["5 B", "32 MiB", "1.5 GiB"]);
        assert_eq!(
            [seconds(2.13e-5), seconds(1.386e-3), seconds(4.0)],
            ["21.3 µs", "1.386 ms", "4.00 s"]
        );
    }
}
