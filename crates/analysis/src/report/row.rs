//! One node's before and after, in a finding's evidence.

use std::sync::Arc;

use gpuvitals_model::{
    finding::{NodeEvidence, Reading, Role},
    text,
};

use crate::{
    NodeSummary,
    clock::{Tick, timestamp},
    history::Stay,
    stats::percent,
    summary::{Cohort, Column, Metric},
    version::Name,
};

/// The most affected nodes of one GPU model that a finding's evidence lists.
pub(crate) const MOST_ROWS: usize = 100;
/// The runs plotted on each side of a change.
const PLOTTED: usize = 10;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Row {
    pub node: Arc<str>,
    pub model: Name,
    pub role: Role,
    at: Tick,
    seen: Seen,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Seen {
    Move(Move),
    Words { before: &'static str, after: &'static str },
}

/// From one level of a case's time or memory to another.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Move {
    cohort: Cohort,
    column: Column,
    metric: Metric,
    pub before: f32,
    pub after: f32,
}

impl Move {
    pub(crate) fn new(
        stay: Stay<'_>,
        column: usize,
        metric: Metric,
        before: f32,
        after: f32,
    ) -> Self {
        let (cohort, column) = (stay.unit.cohort.clone(), stay.unit.columns[column].clone());
        Self { cohort, column, metric, before, after }
    }

    /// A level as people read it.
    fn show(&self, level: f32) -> String {
        let value = f64::from(level).exp();
        match self.metric {
            Metric::Memory => text::bytes(value.round() as u64),
            Metric::Time if self.column.is_throughput => {
                let decimals = (3.0 + value.log10().ceil()).clamp(0.0, 12.0) as usize;
                format!("{:.decimals$}", value.recip())
            }
            Metric::Time => text::seconds(value),
        }
    }

    fn reading(&self, (time, value): (Tick, f32)) -> Reading {
        Reading { time: timestamp(time), change_pct: percent(value - self.before) }
    }
}

impl Row {
    pub(crate) fn new(stay: Stay<'_>, role: Role, at: Tick, seen: Seen) -> Self {
        let model = stay.unit.cohort.model.clone();
        Self { node: Arc::clone(&stay.node.name), model, role, at, seen }
    }

    pub(super) fn is_throughput(&self) -> bool {
        matches!(&self.seen, Seen::Move(it) if it.metric == Metric::Time && it.column.is_throughput)
    }

    /// Its readings are the two medians.
    pub(super) fn spell(&self) -> NodeEvidence {
        let (before, after, change_pct, readings) = match &self.seen {
            Seen::Words { before, after } => ((*before).into(), (*after).into(), None, Vec::new()),
            Seen::Move(moved @ Move { before, after, .. }) => {
                let medians = [(self.at.saturating_sub(1), *before), (self.at, *after)];
                let readings = medians.map(|median| moved.reading(median)).into();
                (moved.show(*before), moved.show(*after), Some(percent(after - before)), readings)
            }
        };
        NodeEvidence {
            node: self.node.to_string(),
            gpu_model: self.model.to_string(),
            role: self.role,
            at: timestamp(self.at),
            before,
            after,
            change_pct,
            readings,
        }
    }

    /// Its runs around that time, if the summary still has those just after it.
    pub(crate) fn readings(&self, summary: &NodeSummary) -> Option<Vec<Reading>> {
        let Seen::Move(moved) = &self.seen else { return None };
        let runs = summary.readings(&moved.cohort, &moved.column.check, moved.metric);
        let first = runs.partition_point(|&(time, _)| time < self.at);
        let around = &runs[first.saturating_sub(PLOTTED)..runs.len().min(first + PLOTTED)];
        (runs.first()?.0 <= self.at).then(|| around.iter().map(|&run| moved.reading(run)).collect())
    }
}
