//! How a worker runs each kind of test: one module for each.

mod attention;
mod burn;
mod conv;
mod copy;
pub(crate) mod driver;
mod gemm;
mod hardware;
mod leak;
mod measure;
pub(crate) mod nccl;
pub(crate) mod own_kernels;
mod rnn;
mod startup;
pub(crate) mod sweep;
#[cfg(test)]
mod tests;

use gpuvitals_model::{Case, CaseResult};
use gpuvitals_nvidia::{Error, Graph, Result};

use crate::{handles::Handles, oracle::Check, protocol::Mode};

/// Fills in what it measures, and says whether the output was right.
pub(crate) fn run(
    handles: &Handles,
    case: &Case,
    mode: Mode,
    result: &mut CaseResult,
) -> Result<Check> {
    match case {
        Case::Gemm(case) => gemm::run(handles, handles.cublas()?, case, mode, result),
        Case::Conv(case) => conv::run(handles, handles.cudnn()?, case, mode, result),
        Case::Rnn(case) => rnn::run(handles, handles.cudnn()?, case, mode, result),
        Case::Attention(case) => attention::run(handles, handles.cudnn()?, case, mode, result),
        Case::Copy(case) => copy::run(handles, case, result),
        Case::Hardware(part) => hardware::run(handles, *part, result),
        Case::Burn(case) => burn::run(handles, handles.cublas()?, case, result),
        Case::Startup(stage) => startup::run(handles, *stage, result),
        Case::Leak(case) => leak::run(handles, case, result),
        Case::Driver(path) => driver::run(handles, *path, result),
        Case::Nccl(case) => nccl::run(handles, case, mode, result),
        Case::Torch(_) | Case::Jax(_) => Err(Error::Declined("it takes the stack's Python")),
        Case::Sweep(_) => Err(Error::Declined("a worker takes a sweep one shape at a time")),
    }
}

/// The engines or algorithms that the heuristics offer for a case.
pub(crate) fn engine_ids(handles: &Handles, case: &Case) -> Result<Vec<String>> {
    if let Case::Gemm(gemm) = case {
        return gemm::engine_ids(handles, gemm);
    }
    let graph =
        graphs(handles, case)?.pop().ok_or(Error::Declined("it has no choice of engine"))?;
    handles.cudnn()?.engine_ids(&graph.0)
}

pub(crate) fn plan_ahead(handles: &Handles, cases: &[Case], threads: usize) -> Result<()> {
    let graphs = cases.iter().flat_map(|case| graphs(handles, case).unwrap_or_default());
    handles.cudnn()?.plan_ahead(&handles.gpu()?.context, graphs.collect(), threads)
}

/// The cuDNN graphs that a case runs. Its `engine` key applies to the last.
fn graphs(handles: &Handles, case: &Case) -> Result<Vec<gpuvitals_nvidia::Wanted>> {
    match case {
        Case::Conv(conv) => Ok(vec![(Graph::of_conv(conv)?, conv.engine.clone())]),
        Case::Attention(case) => attention::graphs(handles.cudnn()?, case),
        Case::Gemm(_)
        | Case::Rnn(_)
        | Case::Copy(_)
        | Case::Startup(_)
        | Case::Leak(_)
        | Case::Hardware(_)
        | Case::Burn(_)
        | Case::Driver(_)
        | Case::Nccl(_)
        | Case::Torch(_)
        | Case::Jax(_)
        | Case::Sweep(_) => Ok(Vec::new()),
    }
}
