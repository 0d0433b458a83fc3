//! One line of JSON Lines as cells, so that it is read as a row of CSV is.

use std::{collections::HashMap, fmt};

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;

use super::{
    Error, cell,
    column::{MOST_COLUMNS, VERSION_PREFIX},
    excerpt,
    header::Header,
    lines::{Lines, is_remark},
    split::Cells,
};

/// An object's members, with their values unparsed: as a number, version 9.10 would be 9.1.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Object;

        impl<'de> de::Visitor<'de> for Object {
            type Value = Members<'de>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("an object")
            }

            fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Members)
            }
        }

        deserializer.deserialize_map(Object)
    }
}

/// Puts the current line's values into `cells`, if it holds data.
pub(super) fn read_object(
    lines: &Lines<'_>,
    header: &mut Header,
    positions: &mut HashMap<String, usize>,
    cells: &mut Cells,
) -> super::Result<bool> {
    let text = cell::trimmed(&lines.text);
    if text.is_empty() || is_remark(text) {
        return Ok(false);
    }
    let malformed = |error: serde_json::Error| {
        let reason = error.to_string();
        let reason = reason.split(" at line ").next().unwrap_or_default();
        Error::Cell {
            line: lines.number,
            column: error.column().to_string(),
            reason: format!(
                "{reason}; each line must be one whole JSON object, without NaN or Infinity"
            ),
        }
    };
    let mut members = Vec::new();
    for (key, value) in serde_json::from_str::<Members<'_>>(text).map_err(malformed)?.0 {
        if matches!(key.as_str(), "version" | "versions") && value.get().starts_with('{') {
            let nested: Members<'_> = serde_json::from_str(value.get()).map_err(malformed)?;
            members.extend(
                nested.0.into_iter().map(|(key, it)| (format!("{VERSION_PREFIX}{key}"), it)),
            );
        } else {
            members.push((key, value));
        }
    }

    let mut values = Vec::new();
    for (key, value) in members {
        let at = *positions
            .entry(key)
            .or_insert_with_key(|key| header.push(key).unwrap_or_else(|at| at));
        if positions.len() > MOST_COLUMNS {
            return Err(lines.error(format!("the file has over {MOST_COLUMNS} different keys")));
        }
        values.resize(values.len().max(at + 1), None);
        if values[at].replace(value.get()).is_some() {
            return Err(lines.error(format!("there are two keys {}", excerpt(&header.names[at]))));
        }
    }
    for value in values {
        match value.unwrap_or_default() {
            text if text.starts_with('"') => {
                cells.push(&serde_json::from_str::<String>(text).map_err(malformed)?);
            }
            other => cells.push(other),
        }
    }
    Ok(true)
}
