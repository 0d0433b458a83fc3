//! Findings, rollouts and gates, to and from the wire.

use gpuvitals_model::{
    finding::{
        Acknowledgement, Advisory, CaseEffect, Change, Evidence, Filter, Finding, NodeEvidence,
        Reading,
    },
    rollout::{Gate, GateQuery, Rollout},
};

use crate::{Invalid, field::required, mirror::Field, v1};

mirror!(Finding as Finding:
    id cause kind status changes gpu_models stacks cases nodes effect_pct advice summary
    interval_pct gpus racks events class since upgraded_nodes control_nodes reproduce acknowledged
    simulated evidence);
mirror!(Change as Change: component from to);
mirror!(Evidence as Evidence: notes cases nodes is_throughput);
mirror!(CaseEffect as CaseEffect: case effect_pct interval_pct nodes);
mirror!(NodeEvidence as NodeEvidence: node gpu_model role at before after change_pct readings);
mirror!(Reading as Reading: time change_pct);
mirror!(Acknowledgement as Acknowledgement: finding note author time cause cases events effect_pct);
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
