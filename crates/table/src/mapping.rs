//! What a user says about a table that has its own names for things.

use std::str::FromStr;

use strum::VariantArray;

use super::{
    column::{Column, Role},
    excerpt,
};

#[derive(Clone, Debug, Default)]
pub struct Mapping {
    /// Each names a column of the file. Several for one of ours are joined.
    pub columns: Vec<Assignment>,
    /// Each holds for every row, whatever the file says.
    pub values: Vec<Assignment>,
    /// A row is read only if it meets them all.
    pub conditions: Vec<Condition>,
    /// Of the column `seconds`.
    pub unit: Option<Unit>,
}

impl Mapping {
    /// Says where it contradicts itself.
    pub(super) fn check(&self) -> Result<(), String> {
        for (at, Assignment { role, .. }) in self.values.iter().enumerate() {
            if self.values[..at].iter().chain(&self.columns).any(|other| other.role == *role) {
                return Err(format!("{role} is given more than once by --set and --column"));
            }
        }
        let is_name = |role: &Role| {
            use Column::*;
            matches!(
                role,
                Role::Version(_)
                    | Role::Fixed(Time | Node | Rack | Stack | Gpu | GpuModel | Case | Message)
            )
        };
        for (at, Assignment { role, .. }) in self.columns.iter().enumerate() {
            if !is_name(role) && self.columns[..at].iter().any(|other| other.role == *role) {
                return Err(format!("{role} takes one --column; only names and times are joined"));
            }
        }
        let seconds = self.columns.iter().find(|it| it.role == Role::Fixed(Column::Seconds));
        let words = seconds.iter().flat_map(|it| it.text.split(|c: char| !c.is_alphanumeric()));
        match words.filter_map(|word| word.parse::<Unit>().ok()).next_back() {
            Some(unit) if unit != Unit::S && self.unit.is_none() => Err(format!(
                "the name of the column for seconds says {unit}; give --unit {unit}, or --unit s"
            )),
            _ => Ok(()),
        }
    }

    pub(super) fn value(&self, column: Column) -> Option<&str> {
        self.values.iter().find(|it| it.role == Role::Fixed(column)).map(|it| &*it.text)
    }
}

/// `OURS=TEXT`.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub(super) role: Role,
    pub(super) text: String,
}

impl FromStr for Assignment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (ours, text) = (text.split_once('=').filter(|(_, text)| !text.trim().is_empty()))
            .ok_or("expected one of our columns, an equals sign, and something after it")?;
        let role = Role::of(ours.trim()).ok_or_else(|| {
            let usual = Column::VARIANTS.iter().filter(|&&column| column <= Column::Message);
            let usual = Vec::from_iter(usual.map(|column| column.name())).join(", ");
            format!("{} is not one of our columns: {usual} or version.COMPONENT", excerpt(ours))
        })?;
        Ok(Self { role, text: text.trim().to_owned() })
    }
}

/// `THEIRS=VALUE` or `THEIRS!=VALUE`.
#[derive(Clone, Debug)]
pub struct Condition {
    pub(super) column: String,
    value: String,
    is_negated: bool,
}

impl Condition {
    pub(super) fn holds_for(&self, cell: &str) -> bool {
        (super::cell::trimmed(cell) == self.value) != self.is_negated
    }
}

impl FromStr for Condition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (name, value) = text.split_once('=').ok_or("expected COLUMN=VALUE or COLUMN!=VALUE")?;
        let (column, is_negated) = name.strip_suffix('!').map_or((name, false), |it| (it, true));
        Ok(Self { column: column.trim().into(), value: value.trim().into(), is_negated })
    }
}

gpuvitals_model::words! {
    /// Of a duration.
    pub enum Unit {
        S,
        Ms,
        Us,
        Ns,
    }
}

impl Unit {
    pub(super) fn to_seconds(self, duration: f64) -> f64 {
        let exponent = match self {
            Self::S => return duration,
            Self::Ms => -3,
            Self::Us => -6,
            Self::Ns => -9,
        };
        // Moving the decimal point gives the number that a file in seconds would. Dividing may not.
        format!("{duration}e{exponent}").parse().unwrap_or(duration)
    }
}
