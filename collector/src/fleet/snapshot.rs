//! The fleet as it was analysed at one moment. Queries read a snapshot, never the live view.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
    time::{Duration, Instant},
};

use gpuvitals_analysis::Analysis;
use gpuvitals_model::{
    finding::{Acknowledgement, Filter, model_matches},
    health::Health,
    history::Outlier,
    node::Reason,
};
use jiff::Timestamp;

use super::silences::Silences;
use crate::health::{FleetContext, HealthState};

pub struct Snapshot {
    pub analysis: Analysis,
    /// The newest row of a fleet that is only imported history.
    pub(super) history_ends: Option<Timestamp>,
    pub(super) health_states: BTreeMap<String, Arc<HealthState>>,
    pub(super) context: FleetContext,
    pub(super) acknowledgements: Vec<Acknowledgement>,
    pub(super) retired: BTreeSet<String>,
    pub(super) silences: Arc<Silences>,
    /// Of the whole fleet, once they have been asked for.
    pub(super) outliers: OnceLock<Arc<[Outlier]>>,
    /// Of the records and of the agents.
    pub(super) editions: (u64, u64),
    pub(super) begun: Instant,
    pub(super) cost: Duration,
}

impl Snapshot {
    /// The clock for a live fleet; for imported history alone, its newest row.
    pub(crate) fn now(&self) -> Timestamp {
        self.history_ends.unwrap_or_else(Timestamp::now)
    }

    pub(crate) fn age_and_cost(&self) -> (Duration, Duration) {
        (self.begun.elapsed(), self.cost)
    }

    pub(crate) fn health_state(&self, node: &str) -> Option<&HealthState> {
        self.health_states.get(node).map(Arc::as_ref)
    }

    /// What a node's own records held against it at that time.
    pub(crate) fn worst_reason(
        &self,
        node: &str,
        state: &HealthState,
        time: Timestamp,
    ) -> Option<Reason> {
        let worst = self.context.reasons(node, state, &[], None, time).into_iter().next();
        worst.filter(|reason| reason.health != Health::Healthy)
    }

    pub(crate) fn acknowledgements(&self) -> &[Acknowledgement] {
        &self.acknowledgements
    }

    /// Whether the fleet is only imported history.
    pub(crate) fn is_history(&self) -> bool {
        self.history_ends.is_some()
    }

    /// A misspelt filter must not read as "nothing is wrong". It is no error, since a script may ask
    /// about a model before the first one arrives.
    pub(crate) fn unknown_in(&self, filter: &Filter) -> Option<String> {
        let states = || self.health_states.values();
        let is_run = |name: &str| {
            states().flat_map(|it| it.running()).any(|(known, _)| known.eq_ignore_ascii_case(name))
        };
        let is_fitted =
            |part: &str| states().flat_map(|it| it.models()).any(|it| model_matches(it, part));
        let component = filter.component.iter().filter(|name| !is_run(name));
        let model = filter.gpu_model.iter().filter(|part| !is_fitted(part));
        (component.map(|name| format!("No node in the fleet reports a component {name:.100}.")))
            .chain(model.map(|part| format!("No node in the fleet has a GPU model {part:.100}.")))
            .next()
    }

    /// Each component that a node runs, with its version. One may come once for each stack.
    pub(crate) fn running(&self, node: &str) -> impl Iterator<Item = (&String, &String)> + use<'_> {
        self.health_states.get(node).into_iter().flat_map(|health_state| health_state.running())
    }
}
