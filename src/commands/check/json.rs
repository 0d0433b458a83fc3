//! The JSON of `check` and `inventory`. Scripts read it, so fields are only ever added.

use gpuvitals_model::Verdict;
use gpuvitals_model::{
    Blame, CaseResult, Class, Gpu, Library, Measure, Problem, Run, Status, SweepReport, Versions,
    health::Concern,
};
use gpuvitals_node::inventory::Node;
use serde::Serialize;

use super::{bus_bandwidth, known_limit, load::Load};

#[derive(Serialize)]
pub(crate) struct Inventory<'a> {
    gpus: &'a [Gpu],
    stacks: Vec<Stack<'a>>,
    concerns: &'a [Concern],
}

#[derive(Serialize)]
struct Stack<'a> {
    name: &'a str,
    versions: &'a Versions,
    libraries: &'a [Library],
    problems: &'a [Problem],
}

#[derive(Serialize)]
pub(super) struct Report<'a> {
    verdict: Verdict,
    /// The verdict and its chief reason, in one line.
    pub(super) summary: String,
    #[serde(flatten)]
    inventory: Inventory<'a>,
    results: Vec<Row<'a>>,
    /// Of each GPU, after a burn-in.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) load: Vec<Load>,
}

#[derive(Serialize)]
struct Row<'a> {
    gpu: Option<&'a str>,
    stack: &'a str,
    case: &'a str,
    status: Status,
    class: Option<Class>,
    message: Option<&'a str>,
    seconds: Option<f64>,
    /// Of a burn in operations a second, of memory in bytes a second, of a site's case that gives one,
    /// or NCCL's bus bandwidth in GB/s.
    #[serde(skip_serializing_if = "Option::is_none")]
    throughput: Option<f64>,
    memory_bytes: Option<u64>,
    workspace_bytes: Option<u64>,
    peak_bytes: Option<u64>,
    first_result_seconds: Option<f32>,
    digest: Option<String>,
    engine: Option<&'a str>,
    #[serde(flatten)]
    failure: Option<Fault<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sweep: Option<&'a SweepReport>,
}

#[derive(Serialize)]
struct Fault<'a> {
    blame: Blame,
    advice: &'a str,
    call: Option<&'a str>,
    status_code: Option<i32>,
    free_bytes: Option<u64>,
    known_defect: Option<&'a str>,
}

impl<'a> Inventory<'a> {
    pub(crate) fn new(runs: &'a [Run], node: &'a Node) -> Self {
        let stack = |run: &'a Run| Stack {
            name: &run.stack,
            versions: &run.versions,
            libraries: &run.libraries,
            problems: &run.problems,
        };
        Self {
            gpus: runs.first().map_or(&[], |run| &run.gpus),
            stacks: runs.iter().map(stack).collect(),
            concerns: &node.concerns,
        }
    }
}

impl<'a> Report<'a> {
    pub(super) fn new(runs: &'a [Run], node: &'a Node, verdict: Verdict) -> Self {
        Self {
            verdict,
            load: Vec::new(),
            summary: Verdict::explain(runs, &node.concerns),
            inventory: Inventory::new(runs, node),
            results: runs
                .iter()
                .flat_map(|run| run.results.iter().map(move |result| Row::new(run, result)))
                .collect(),
        }
    }
}

impl<'a> Row<'a> {
    fn new(run: &'a Run, result: &'a CaseResult) -> Self {
        let failure = result.outcome.failure();
        let limit = known_limit(run, result);
        Self {
            gpu: run.gpu_of(result).map(|gpu| &*gpu.uuid),
            stack: &run.stack,
            case: &result.case,
            status: result.outcome.status(),
            class: failure.map(|failure| failure.class).or(limit.map(|_| Class::ShapeLimit)),
            message: result.outcome.message(),
            seconds: result.seconds(),
            throughput: match result.measure {
                Some(Measure::Throughput(rate)) => Some(rate),
                _ => bus_bandwidth(run, result).map(|it| it / 1e9),
            },
            memory_bytes: result.memory_bytes,
            workspace_bytes: result.workspace_bytes,
            peak_bytes: result.peak_bytes,
            first_result_seconds: result.first_result_seconds,
            digest: result.digest.map(|digest| format!("{digest:016x}")),
            engine: result.engine.as_deref(),
            failure: failure.map(|failure| Fault {
                blame: failure.blame,
                advice: &failure.advice,
                call: failure.call.as_deref(),
                status_code: failure.status_code,
                free_bytes: failure.free_bytes,
                known_defect: failure.known_defect.as_deref(),
            }),
            sweep: result.sweep.as_deref(),
        }
    }
}
