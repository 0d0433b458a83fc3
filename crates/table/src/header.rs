//! Where a file has each column, by its own names and by the user's [`Mapping`].

use std::{borrow::Cow, sync::LazyLock};

use gpuvitals_model::text::few;
use regex::Regex;
use strum::EnumCount;

use super::{
    Mapping, cell,
    column::{Column, Role, words},
    excerpt,
    split::Cells,
};

const NAMES_SHOWN: usize = 40;
/// What a table needs one of.
pub(super) const RESULTS: &str = "seconds or throughput or status";

#[derive(Debug)]
pub(super) enum Place {
    At(usize),
    /// Indexes into the header's wanted columns.
    Wanted(Vec<usize>),
    Value(String),
}

/// A column of the file that a flag names.
#[derive(Debug)]
struct Wanted {
    name: String,
    at: Option<usize>,
    /// It is all of one of our columns, so its own name does not make it another.
    is_renamed: bool,
}

#[derive(Debug)]
pub(super) struct Header {
    /// As the file spells them.
    pub(super) names: Vec<String>,
    fixed: [Option<Place>; Column::COUNT],
    pub(super) versions: Vec<(String, Place)>,
    /// Those of the conditions come first, in their order.
    wanted: Vec<Wanted>,
    pub(super) ignored: Vec<String>,
}

impl Header {
    pub(super) fn new(mapping: &Mapping) -> Self {
        let wanted = |name: &str, is_renamed| Wanted { name: name.into(), at: None, is_renamed };
        let mut header = Self {
            names: Vec::new(),
            fixed: [const { None }; Column::COUNT],
            versions: Vec::new(),
            wanted: mapping.conditions.iter().map(|it| wanted(&it.column, false)).collect(),
            ignored: Vec::new(),
        };
        let first = header.wanted.len();
        for given in &mapping.columns {
            let parts = (first..).zip(&mapping.columns).filter(|(_, it)| it.role == given.role);
            let parts = Vec::from_iter(parts.map(|(index, _)| index));
            header.wanted.push(wanted(&given.text, parts.len() == 1));
            if header.place(&given.role).is_none() {
                header.put(given.role.clone(), Place::Wanted(parts));
            }
        }
        for given in &mapping.values {
            header.put(given.role.clone(), Place::Value(given.text.clone()));
        }
        header
    }

    fn place(&self, role: &Role) -> Option<&Place> {
        match role {
            Role::Fixed(column) => self.fixed[*column as usize].as_ref(),
            Role::Version(component) => {
                self.versions.iter().find(|(known, _)| known == component).map(|(_, place)| place)
            }
        }
    }

    fn put(&mut self, role: Role, place: Place) {
        match role {
            Role::Fixed(column) => self.fixed[column as usize] = Some(place),
            Role::Version(component) => self.versions.push((component, place)),
        }
    }

    /// Adds a column after the others, or gives the position of the one that it repeats.
    pub(super) fn push(&mut self, name: &str) -> Result<usize, usize> {
        let (name, at) = (cell::trimmed(name), self.names.len());
        let (mut is_wanted, mut is_renamed, spelled) = (false, false, words(name));
        let is_it = |it: &str| it == name || (!spelled.is_empty() && words(it) == spelled);
        for wanted in self.wanted.iter_mut().filter(|wanted| is_it(&wanted.name)) {
            if let Some(earlier) = wanted.at {
                return Err(earlier);
            }
            (wanted.at, is_wanted, is_renamed) = (Some(at), true, is_renamed || wanted.is_renamed);
        }
        // A row's `seconds` would be taken over the throughput that a flag asks for.
        let is_overruled = |role: &Role| {
            *role == Role::Fixed(Column::Seconds)
                && matches!(self.fixed[Column::Throughput as usize], Some(Place::Wanted(_)))
        };
        let role = Role::of(name).filter(|role| !is_renamed && !is_overruled(role));
        match role.map(|role| (self.place(&role), role)) {
            Some((Some(Place::At(earlier)), _)) => return Err(*earlier),
            Some((None, role)) => self.put(role, Place::At(at)),
            None if !is_wanted && !name.is_empty() => self.ignored.push(name.to_owned()),
            _ => {}
        }
        self.names.push(name.to_owned());
        Ok(at)
    }

    pub(super) fn has(&self, column: Column) -> bool {
        self.fixed[column as usize].is_some()
    }

    pub(super) fn has_results(&self) -> bool {
        use Column::*;
        let columns = [Status, Class, Seconds, Throughput, MemoryBytes, Digest, Xid, Sxid];
        columns.into_iter().chain([RunDetails, HealthReport]).any(|column| self.has(column))
    }

    /// How many of the file's columns are put to use.
    pub(super) fn known_columns(&self) -> usize {
        self.names.iter().filter(|name| !name.is_empty()).count() - self.ignored.len()
    }

    pub(super) fn cell<'a>(&'a self, column: Column, cells: &'a Cells) -> Option<Cow<'a, str>> {
        let joint = match column {
            Column::Time | Column::Message => " ",
            Column::Node | Column::Rack => "-",
            _ => "/",
        };
        self.value(self.fixed[column as usize].as_ref()?, joint, cells)
    }

    pub(super) fn value<'a>(
        &'a self,
        place: &'a Place,
        joint: &str,
        cells: &'a Cells,
    ) -> Option<Cow<'a, str>> {
        match place {
            Place::Wanted(parts) if parts.len() > 1 => {
                let part = |&index| {
                    let part = cell::value(self.wanted_cell(index, cells)).unwrap_or_default();
                    whole_number(&part).filter(|_| joint != ".").map_or(part, Cow::Owned)
                };
                let parts = Vec::from_iter(parts.iter().map(part));
                parts.iter().any(|part| !part.is_empty()).then(|| parts.join(joint).into())
            }
            _ => cell::value(self.raw(place, cells)),
        }
    }

    /// Whether an apostrophe says that the cell is to be taken as it is.
    pub(super) fn is_verbatim(&self, place: &Place, cells: &Cells) -> bool {
        self.raw(place, cells).starts_with('\'')
    }

    pub(super) fn is_column_verbatim(&self, column: Column, cells: &Cells) -> bool {
        self.fixed[column as usize].as_ref().is_some_and(|place| self.is_verbatim(place, cells))
    }

    fn raw<'a>(&'a self, place: &'a Place, cells: &'a Cells) -> &'a str {
        match place {
            Place::At(at) => cells.get(*at),
            Place::Wanted(parts) => self.wanted_cell(parts[0], cells),
            Place::Value(text) => text,
        }
    }

    pub(super) fn wanted_cell<'a>(&self, index: usize, cells: &'a Cells) -> &'a str {
        self.wanted[index].at.map_or("", |at| cells.get(at))
    }

    /// What to call it in a message, so that the user finds it.
    pub(super) fn label(&self, role: &Role) -> String {
        match self.place(role) {
            Some(Place::Wanted(parts)) => {
                let names = Vec::from_iter(parts.iter().map(|&index| &*self.wanted[index].name));
                format!("{} ({role})", names.join(" and "))
            }
            Some(Place::Value(_)) => format!("{role} (--set)"),
            _ => role.to_string(),
        }
    }

    /// The required columns that it lacks, and those that a flag names in vain.
    pub(super) fn missing(&self, required: &[Column]) -> Vec<String> {
        let others = [Column::Xid, Column::Sxid, Column::RunDetails, Column::HealthReport];
        let subject = (!others.into_iter().any(|it| self.has(it))).then_some(Column::Case);
        let ours = required.iter().copied().chain(subject).filter(|&column| !self.has(column));
        ours.map(|column| column.name().to_owned()).chain(self.not_found()).collect()
    }

    pub(super) fn not_found(&self) -> impl Iterator<Item = String> {
        self.wanted.iter().filter(|it| it.at.is_none()).map(|it| excerpt(&it.name))
    }

    pub(super) fn refusal(&self, missing: &[String]) -> String {
        let found = self.names.iter().filter(|name| !name.is_empty());
        let found = Vec::from_iter(found.map(|name| &name[..name.floor_char_boundary(64)]));
        format!(
            "columns are missing: {}. Columns found: {}. Use --column OURS=THEIRS for one that has \
             another name, and --set COLUMN=VALUE for one that the file lacks",
            missing.join(", "),
            if found.is_empty() { "none".into() } else { few(&found, NAMES_SHOWN) }
        )
    }
}

/// A size that is part of a name must give the same name as `4096.0` and as `4 096`.
fn whole_number(text: &str) -> Option<String> {
    static SPELLED_OUT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^([0-9]+|[1-9][0-9]{0,2}(?:[ '’\u{2009}][0-9]{3})+)(?:[.,]00?)?$")
            .expect("a valid pattern")
    });
    Some(SPELLED_OUT.captures(text)?[1].matches(char::is_numeric).collect())
}
