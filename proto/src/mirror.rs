//! For messages that mirror the model field by field. Each conversion is just the list of fields; one
//! that is left out does not compile.

use gpuvitals_model::{
    CaseName, Class, EventKind, Status, Versions,
    finding::{Cause, Kind, Role, Standing},
    health::{Action, Health},
    history::Topic,
    rollout::Verdict,
};
use jiff::Timestamp;

use crate::{
    Invalid,
    field::{class, required, word},
    v1,
};

/// A model value that travels as `W`.
pub(crate) trait Field<W>: Sized {
    fn write(self) -> W;
    fn read(wire: W) -> Result<Self, Invalid>;
}

macro_rules! field {
    ($model:ty as $wire:ty, $write:expr, $read:expr) => {
        impl Field<$wire> for $model {
            fn write(self) -> $wire {
                $write(self)
            }

            fn read(wire: $wire) -> Result<Self, Invalid> {
                $read(wire)
            }
        }
    };
    (plain: $($type:ty),*) => { $(field!($type as $type, |value| value, Ok);)* };
    (words: $($name:literal $type:ty),*) => {
        $(field!($type as String, |word: $type| word.to_string(), |text: String| word($name, &text));)*
    };
}

field!(plain: String, bool, u32, u64, f64, Versions);
field!(words: "cause" Cause, "kind" Kind, "status" Standing, "role" Role, "verdict" Verdict);
field!(words: "health" Health, "action" Action, "kind of event" EventKind, "status" Status, "kind" Topic);
field!(Class as String, |class: Class| class.to_string(), |text: String| Ok(class(&text)));
field!(CaseName as String, |name: CaseName| name.to_string(), |text: String| Ok(
    CaseName::verbatim(&text)
));
field!(
    [f64; 2] as v1::Interval,
    |[low, high]: [f64; 2]| v1::Interval { low, high },
    |v1::Interval { low, high }| Ok([low, high])
);
field!(Timestamp as v1::Time, v1::Time::from, Timestamp::try_from);
field!(Timestamp as Option<v1::Time>, |time: Timestamp| Some(time.into()), |time| {
    Timestamp::try_from(required::<v1::Time>("time", time)?)
});

impl<W, T: Field<W>> Field<Option<W>> for Option<T> {
    fn write(self) -> Option<W> {
        self.map(T::write)
    }

    fn read(wire: Option<W>) -> Result<Self, Invalid> {
        wire.map(T::read).transpose()
    }
}

impl<W, T: Field<W>> Field<Vec<W>> for Vec<T> {
    fn write(self) -> Vec<W> {
        self.into_iter().map(T::write).collect()
    }

    fn read(wire: Vec<W>) -> Result<Self, Invalid> {
        wire.into_iter().map(T::read).collect()
    }
}

macro_rules! mirror {
    ($model:ident as $wire:ident: $($field:ident)*) => {
        impl From<$model> for v1::$wire {
            fn from(model: $model) -> Self {
                Self { $($field: model.$field.write()),* }
            }
        }

        impl TryFrom<v1::$wire> for $model {
            type Error = Invalid;

            fn try_from(wire: v1::$wire) -> Result<Self, Invalid> {
                Ok(Self { $($field: Field::read(wire.$field)?),* })
            }
        }

        field!($model as v1::$wire, v1::$wire::from, $model::try_from);
    };
}
