//! Findings, rollouts and gates, to and from the wire. Their messages mirror the model field by
//! field, so each conversion is just the list of fields; one that is left out does not compile.

use gpuvitals_model::{
    CaseName, Class,
    finding::{
        Acknowledgement, Advisory, CaseEffect, Cause, Change, Evidence, Filter, Finding, Kind,
        NodeEvidence, Reading, Role, Standing,
    },
    rollout::{Gate, GateQuery, Rollout, Verdict},
};
use jiff::Timestamp;

use crate::{
    Invalid,
    field::{class, required, word},
    v1,
};

/// A model value that travels as `W`.
trait Field<W>: Sized {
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

field!(plain: String, bool, u32, f64);
field!(words: "cause" Cause, "kind" Kind, "status" Standing, "role" Role, "verdict" Verdict);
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

mirror!(Finding as Finding:
    id cause kind status changes gpu_models stacks cases nodes effect_pct advice summary
    interval_pct gpus racks events class since upgraded_nodes control_nodes reproduce acknowledged
    simulated evidence);
mirror!(Change as Change: component from to);
mirror!(Evidence as Evidence: notes cases nodes is_throughput);
mirror!(CaseEffect as CaseEffect: case effect_pct interval_pct nodes);
mirror!(NodeEvidence as NodeEvidence: node gpu_model role at before after change_pct readings);
mirror!(Reading as Reading: time change_pct);
mirror!(Acknowledgement as Acknowledgement: finding note time cause cases events effect_pct);
mirror!(Advisory as Advisory:
    component version class cases stacks gpu_models node_count message advice);
mirror!(Filter as ListFindingsRequest: component gpu_model since);
mirror!(Rollout as Rollout:
    component from to started latest nodes_reached nodes_running nodes_remaining gpu_models verdict
    reasons findings speedups fixes simulated);
mirror!(Gate as Gate:
    component version verdict reasons findings not_covered versions_seen simulated);

impl From<GateQuery> for v1::AskGateRequest {
    fn from(
        GateQuery { component, version, gpu_model, tolerance_pct, min_nodes, nodes }: GateQuery,
    ) -> Self {
        Self {
            component,
            version,
            gpu_model,
            tolerance_pct: Some(tolerance_pct),
            min_nodes: Some(min_nodes),
            nodes: (!nodes.is_empty()).then(|| nodes.join(",")),
        }
    }
}

impl TryFrom<v1::AskGateRequest> for GateQuery {
    type Error = Invalid;

    fn try_from(request: v1::AskGateRequest) -> Result<Self, Invalid> {
        let tolerance_pct = request.tolerance_pct.unwrap_or(Self::TOLERANCE_PCT);
        if !(tolerance_pct.is_finite() && tolerance_pct > 0.0) {
            return Err(Invalid::new(format!(
                "the tolerance must be above 0%, not {tolerance_pct}"
            )));
        }
        let given =
            |field, text: String| required(field, Some(text).filter(|text| !text.is_empty()));
        Ok(Self {
            component: given("component", request.component)?,
            version: given("version", request.version)?,
            gpu_model: request.gpu_model,
            tolerance_pct,
            min_nodes: request.min_nodes.unwrap_or(Self::MIN_NODES),
            nodes: (request
                .nodes
                .as_deref()
                .map_or(Ok(Vec::new()), gpuvitals_model::hostlist::expand))
            .map_err(|why| Invalid::new(format!("the list of nodes is refused: {why}")))?,
        })
    }
}
