//! What a spreadsheet leaves in place of a value that it has destroyed.

use std::sync::LazyLock;

use gpuvitals_model::component;
use regex::Regex;

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// As in `#VALUE!`, in any language, or the `#####` of a column that was too narrow.
pub(super) fn is_error(text: &str) -> bool {
    static ERROR: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(#\S+[!?]|#{3,}|Err:5[0-9]{2})$"));
    text.starts_with(['#', 'E']) && ERROR.is_match(text)
}

/// What has become of a version, if it is no longer one.
pub(super) fn version(component: &str, text: &str) -> Option<&'static str> {
    static NUMBER: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"^[0-9]+([.,][0-9]+)?[eE][+-][0-9]+$"));
    // 570.172.08 with its full stops taken for marks between thousands.
    static DRIVER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r"^([0-9]{7,9}|[0-9]{1,2}([., ][0-9]{3}){2}|[0-9]+(,[0-9]+){2})([.,]0+)?$")
    });
    static DATE: LazyLock<Regex> = LazyLock::new(|| {
        let month = "(?i:jan|feb|m[aä]r|mrz|apr|ma[iy]|jun|jul|aug|sep|o[ck]t|nov|de[cz])";
        pattern(&format!(
            r"^([0-9]{{1,2}}[-. ]+{month}|{month}[- ][0-9]{{2}}|[0-9]{{1,2}}/[0-9]{{1,2}}/[0-9]{{4}})$"
        ))
    });
    static MESSAGE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?i)\b(failed|error|not found|unable to|no such|mismatch)\b.* | .*\b(failed|not found)\b",
        )
    });
    if MESSAGE.is_match(text) {
        Some("a command's error message")
    } else if is_error(text) {
        Some("a spreadsheet's error")
    } else if NUMBER.is_match(text) || (component == component::DRIVER && DRIVER.is_match(text)) {
        Some("a version that a spreadsheet has made a number of")
    } else {
        DATE.is_match(text).then_some("a version that a spreadsheet has made a date of")
    }
}
