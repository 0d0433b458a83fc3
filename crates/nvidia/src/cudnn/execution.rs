//! Runs a graph as frameworks do: on the first plan from cuDNN's heuristics that builds.

use std::{iter, rc::Rc};

use gpuvitals_model::case::EngineChoice;

use super::{
    Cudnn,
    descriptor::{Descriptor, Value},
    graph::{Graph, Storage},
    plan::{Finalized, Plan},
};
use crate::{
    Buffer, Context, Engine, Error, Operation, Result, Span,
    sys::{Address, cudnn::*},
};

/// A plan with its memory.
pub struct Execution<'a> {
    cudnn: &'a Cudnn,
    arguments: Descriptor,
    plan: Rc<Plan>,
    /// The arguments point at its scalars.
    _graph: Rc<Graph>,
    _workspace: Buffer,
}

impl Cudnn {
    /// Has launched it once. `memory` must hold every tensor that the graph names.
    pub fn prepare(
        &self,
        context: &Context,
        graph: Graph,
        choice: &EngineChoice,
        memory: &[(&str, Span)],
    ) -> Result<Execution<'_>> {
        let graph = Rc::new(graph);
        let try_out = |plan| Execution::try_out(self, context, &graph, plan, memory);
        // Falling back to a leaner plan would make the result depend on the neighbours.
        let falls_back = |error: &Error| {
            let would_a_job = graph.falls_back && *choice == EngineChoice::First;
            error.is_refusal() || would_a_job && !matches!(error, Error::NoRoom { .. })
        };
        match self.planned_ahead(&graph, choice).map(try_out) {
            Some(Err(error)) if falls_back(&error) => {}
            Some(settled) => return settled,
            None => {}
        }
        let mut telling = Error::Declined(match choice {
            EngineChoice::Named(_) => "cuDNN does not offer this engine for it",
            EngineChoice::First | EngineChoice::All | EngineChoice::Top => {
                "cuDNN has no engine for it"
            }
        });
        for plan in Finalized::new(&self.handle, &graph)?.plans(&self.handle, choice) {
            let error = match plan.map(|plan| try_out(Rc::new(plan))) {
                Err(unplanned) => unplanned,
                Ok(Err(error)) if falls_back(&error) => error,
                Ok(settled) => return settled,
            };
            if telling.is_refusal() && !error.is_refusal() {
                telling = error;
            }
        }
        Err(telling)
    }

    /// Those that the heuristics offer. Some will decline to be planned.
    pub fn engine_ids(&self, graph: &Graph) -> Result<Vec<String>> {
        Finalized::new(&self.handle, graph)?.engine_ids(&self.handle)
    }
}

impl<'a> Execution<'a> {
    fn try_out(
        cudnn: &'a Cudnn,
        context: &Context,
        graph: &Rc<Graph>,
        plan: Rc<Plan>,
        memory: &[(&str, Span)],
    ) -> Result<Self> {
        let address = |storage: &Storage| match storage {
            Storage::Named(name) => memory.iter().find(|it| it.0 == *name).map(|it| it.1.address),
            Storage::Scalar(value) => Some(std::ptr::from_ref(value) as Address),
            Storage::Virtual => None,
        };
        let (ids, addresses): (Vec<_>, Vec<_>) = iter::zip(0.., &graph.tensors)
            .filter_map(|(at, tensor)| Some((graph.unique_id(at), address(&tensor.storage)?)))
            .unzip();
        let workspace = context.allocate_bytes(plan.engine.workspace_bytes.unwrap_or(0))?;
        let arguments = Descriptor::build(
            cudnn.handle.functions,
            CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR,
            &[
                (CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, Value::Sizes(&ids)),
                (CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, Value::Addresses(&addresses)),
                (CUDNN_ATTR_VARIANT_PACK_WORKSPACE, Value::Addresses(&[workspace.span.address])),
            ],
        )?;
        let execution =
            Self { cudnn, arguments, plan, _graph: Rc::clone(graph), _workspace: workspace };
        execution.launch().map(|()| execution)
    }
}

impl Operation for Execution<'_> {
    fn launch(&self) -> Result<()> {
        let (handle, plan) = (&self.cudnn.handle, self.plan.descriptor.raw());
        // SAFETY: the handle, both descriptors and the scalars are live.
        unsafe { handle.functions.cudnnBackendExecute(handle.raw(), plan, self.arguments.raw()) }
    }

    fn engine(&self) -> Engine {
        self.plan.engine.clone()
    }
}
