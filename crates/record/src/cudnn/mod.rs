//! cuDNN's log, which has an entry of many lines for each call of any function.
//!
//! ```text
//! I! CuDNN (v91900 56) function cudnnBackendExecute() called:
//! i!     executionPlan: type=CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
//! i!         ...
//! i! Process=969; Thread=969; GPU=0; ...
//! ```

mod attention;
mod conv;
mod rnn;
mod tree;

use self::tree::Tree;
use crate::call::{Expressed, number_of};

pub(crate) const MARK: &str = "I! CuDNN (v";
const LINE_MARK: &str = "i! ";
/// Attention's backward pass takes 50 kB.
const LONGEST_ENTRY: usize = 1 << 20;

/// An entry that is being read.
#[derive(Debug)]
pub(crate) struct Entry {
    function: String,
    body: String,
}

/// What became of an entry with one more line.
pub(crate) enum Step {
    Open(Entry),
    /// With its thread.
    Call(u64, Expressed),
    Nothing,
}

impl Entry {
    /// From the text after [`MARK`]. None unless the function computes something.
    pub(crate) fn open(heading: &str) -> Option<Self> {
        let function = heading.split_once(" function cudnn")?.1.split_once("()")?.0;
        let names_a_pass =
            ["Forward", "Backward", "CTCLoss"].iter().any(|it| function.contains(it));
        let is_planning =
            ["Get", "Set", "Find", "Create", "Destroy"].iter().any(|it| function.starts_with(it));
        // The gradient of an RNN's weights always follows that of its input.
        let computes = names_a_pass && !is_planning && !function.starts_with("RNNBackwardWeights");
        (computes || function == "BackendExecute")
            .then(|| Self { function: function.into(), body: String::new() })
    }

    pub(crate) fn take(mut self, line: &str) -> Step {
        let Some((_, line)) = line.split_once(LINE_MARK) else { return Step::Open(self) };
        if let Some((_, rest)) =
            line.strip_prefix("Process=").and_then(|it| it.split_once("Thread="))
        {
            let thread = rest.split(';').next().and_then(|id| id.parse().ok()).unwrap_or(0);
            return self.express().map_or(Step::Nothing, |call| Step::Call(thread, call));
        }
        self.body.extend([line, "\n"]);
        if self.body.len() > LONGEST_ENTRY { Step::Nothing } else { Step::Open(self) }
    }

    /// None for the second entry of a call, which has only its status.
    fn express(&self) -> Option<Expressed> {
        let (function, entry) = (&*self.function, Tree::parse(&self.body));
        entry.child("handle")?;
        let expressed = match function {
            "BackendExecute" => entry.find("engine").and_then(graph),
            "RNNForward" | "RNNBackwardData_v8" => rnn::express(&entry, function != "RNNForward"),
            "ConvolutionForward" | "ConvolutionBackwardData" | "ConvolutionBackwardFilter" => {
                conv::express(&entry, function, None)
            }
            other => Some(Err(format!("cudnn{other}"))),
        };
        Some(expressed.unwrap_or_else(|| Err(format!("cudnn{function} whose entry is damaged"))))
    }
}

fn graph(engine: &Tree<'_>) -> Option<Expressed> {
    let operations = Vec::from_iter(engine.child("opGraph")?.children_named("operation"));
    let count = |kind| operations.iter().filter(|it| it.operation().contains(kind)).count();
    let first = operations.iter().find(|it| it.operation() != "POINTWISE").or(operations.first())?;
    if count("SDPA_") > 0 || count("MATMUL") >= 2 {
        attention::express(&operations, engine)
    } else if operations.len() == 1 && count("CONVOLUTION_") == 1 {
        conv::express(first, first.operation(), Some(engine))
    } else {
        let fused = if operations.len() > 1 { "fused " } else { "" };
        Some(Err(format!("cuDNN's {fused}{}", first.operation().to_lowercase())))
    }
}

/// As in `eng23_k2.1_k13.0`.
fn engine_id(engine: &Tree<'_>) -> Option<String> {
    let knobs = engine.child("knobDesc").into_iter().flat_map(|knobs| &knobs.children);
    // A knob that was not set is -1.
    let knobs =
        knobs.filter_map(|knob| Some((number_of(knob.name)?, knob.value()?.parse::<u64>().ok()?)));
    let mut knobs = Vec::from_iter(knobs);
    knobs.sort_unstable();
    let id = format!("eng{}", engine.number("engine_id")?);
    Some(knobs.iter().fold(id, |id, (knob, value)| format!("{id}_k{knob}.{value}")))
}

/// A case's word for one of cuDNN's types.
fn data_type(name: &str, may_use_tf32: bool) -> Result<&'static str, String> {
    match name {
        "CUDNN_DATA_DOUBLE" => Ok("f64"),
        "CUDNN_DATA_FLOAT" => Ok(if may_use_tf32 { "tf32" } else { "f32" }),
        "CUDNN_DATA_HALF" => Ok("f16"),
        "CUDNN_DATA_BFLOAT16" => Ok("bf16"),
        other => Err(format!("cuDNN call on {other}")),
    }
}
