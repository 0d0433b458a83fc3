//! nccl-tests. Its text and its JSON both become a [`Test`], and so give the same rows.

mod hosts;
mod json;
mod table;
mod text;

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::Class;

use super::{Parsed, Parser, ToolRow, Verdict};
use crate::Unit;

/// `name` is that of the collective, if the user gives it.
pub(super) fn parser(start: &[u8], name: Option<&str>) -> Box<dyn Parser> {
    let has = |text: &str| memchr::memmem::find(start, text.as_bytes()).is_some();
    let name = name.map(str::to_owned);
    // A log may well hold somebody else's JSON.
    if has("\"config\"") && has("\"args\"") && !has("# nThread")
        || start.starts_with(b"{\"version\"")
    {
        Box::new(json::Reports { name })
    } else {
        Box::new(text::Log::new(name))
    }
}

/// Of the ranks and timings that are held at once.
const MOST_ITEMS: u64 = 200_000;

/// No longer than a host's name can be. Every row has a copy, so junk must not be kept whole.
fn clipped(name: &str) -> String {
    name[..name.floor_char_boundary(255)].into()
}

/// One run of one program.
#[derive(Debug, Default)]
struct Test {
    line: u64,
    /// As in `all_reduce_perf`.
    program: Option<String>,
    time: String,
    nccl: Option<String>,
    ranks: u64,
    hosts: BTreeSet<String>,
    gpu_models: BTreeSet<String>,
    /// Into which the ranks are split, each with a communicator of its own.
    groups: BTreeSet<u64>,
    graph_launches: u64,
    timings: Vec<Timing>,
    /// The tool printed its summary.
    has_ended: bool,
    failure: Option<(Class, String)>,
}

/// Half of a row of the table.
#[derive(Clone, Debug, Default)]
struct Timing {
    line: u64,
    bytes: u64,
    data: String,
    /// The reduction, if the collective has one.
    op: Option<String>,
    root: Option<u64>,
    is_in_place: bool,
    /// The time is the processor's, for launching alone.
    is_cpu_time: bool,
    microseconds: f64,
    /// Bus bandwidth over algorithm bandwidth, if they are large enough to tell.
    bus_factor: Option<f64>,
    /// None if they were not checked.
    wrong_values: Option<f64>,
}

fn bus_factor(algorithm: f64, bus: f64) -> Option<f64> {
    (algorithm >= 1.0).then(|| bus / algorithm)
}

/// `NCCL_VERSION_CODE` gave the minor version a second digit in 2.9.
fn version_of(code: u64) -> Option<String> {
    let (major, rest) =
        if code < 10_000 { (code / 1000, code % 1000) } else { (code / 10_000, code % 10_000) };
    (major > 0).then(|| format!("{major}.{}.{}", rest / 100, rest % 100))
}

impl Test {
    /// The first failure is the cause of those that follow.
    fn fail(&mut self, class: Class, why: impl Into<String>) {
        self.failure.get_or_insert((class, why.into()));
    }

    fn note_wrong_values(&mut self) {
        self.fail(Class::WrongResult, "nccl-tests found wrong values");
    }

    fn note_low_bandwidth(&mut self) {
        self.fail(Class::Unknown, "the average bus bandwidth is below NCCL_TESTS_MIN_BW");
    }

    /// Early releases do not print their name. A reduction can still be told by its bus factor.
    fn inferred_name(&self) -> Option<&'static str> {
        let reducing = || self.timings.iter().filter(|it| it.op.is_some());
        let largest = reducing().filter(|it| it.bus_factor.is_some()).max_by_key(|it| it.bytes)?;
        // With two ranks, sendrecv looks the same, but it cannot check in place.
        let checks_in_place = reducing().any(|it| it.is_in_place && it.wrong_values.is_some());
        match (largest.root, largest.bus_factor?) {
            (Some(_), _) => Some("reduce"),
            (None, 1.2..) => Some("all_reduce"),
            (None, ..0.98) => Some("reduce_scatter"),
            _ => (self.ranks == 2 && checks_in_place).then_some("all_reduce"),
        }
    }

    fn finish(mut self, given_name: Option<&str>, parsed: &mut Parsed) {
        if self.timings.iter().any(|it| it.wrong_values.is_some_and(|wrong| wrong != 0.0)) {
            self.note_wrong_values();
        }
        let stated = given_name.or(self.program.as_deref());
        let stated = stated.map(|name| name.split("_perf").next().unwrap_or(name));
        let name = stated.or_else(|| self.inferred_name()).unwrap_or_else(|| {
            if !self.timings.is_empty() {
                parsed.remark(
                    "it does not say which collective it ran, so that is stored as unnamed; name \
                     it as in --set case=all_gather",
                );
            }
            "unnamed"
        });
        let shared = ToolRow {
            line: self.line,
            time: clipped(&self.time),
            node: hosts::name(&self.hosts),
            gpu_model: clipped(
                &Vec::from_iter(self.gpu_models.iter().map(String::as_str)).join(" + "),
            ),
            nccl: self.nccl.clone().unwrap_or_default(),
            ..ToolRow::default()
        };

        // Sizes are rounded to whole elements, so one can come twice. The faster stands.
        let mut rows = BTreeMap::<String, ToolRow>::new();
        for timing in &self.timings {
            let case = format!("nccl-tests:{name},{}", self.keys(timing));
            let mut row = ToolRow { line: timing.line, case: case.clone(), ..shared.clone() };
            match timing.wrong_values.filter(|&wrong| wrong != 0.0) {
                Some(wrong) => {
                    row.verdict =
                        Verdict::Fail(Class::WrongResult, format!("wrong values: {wrong}"));
                }
                None if timing.bytes == 0 => continue,
                None => row.seconds = Some(Unit::Us.to_seconds(timing.microseconds)),
            }
            if rows.get(&case).is_none_or(|known| row.seconds < known.seconds) {
                rows.insert(case, row);
            }
        }
        parsed.rows.extend(rows.into_values());

        // The program is a case too, so that one that dies before its first row still fails. Its
        // name must not depend on the rows, or no later pass would clear that failure.
        let case = stated.map_or("nccl-tests".into(), |name| format!("nccl-tests:{name}"));
        let verdict = match self.failure {
            Some((class, why)) => Verdict::Fail(class, why),
            None if self.has_ended => Verdict::Pass,
            None => {
                parsed
                    .remark("a test's output ends before its summary, so it is no pass as a whole");
                Verdict::Skipped("its output ends before its summary".into())
            }
        };
        parsed.rows.push_back(ToolRow { case, verdict, ..shared });
    }

    /// All that must be the same for two times to be compared.
    fn keys(&self, timing: &Timing) -> String {
        let Timing { bytes, data, op, root, is_in_place, is_cpu_time, .. } = timing;
        let above =
            |key: &str, number: u64, least| (number > least).then(|| format!("{key}={number}"));
        let keys = [
            Some(format!("bytes={bytes},type={data}")),
            op.as_ref().map(|op| format!("op={op}")),
            root.map(|root| format!("root={root}")),
            above("ranks", self.ranks, 0),
            above("hosts", self.hosts.len() as u64, 1),
            above("groups", self.groups.len() as u64, 1),
            above("graph", self.graph_launches, 0),
            is_cpu_time.then(|| "timer=cpu".into()),
            is_in_place.then(|| "place=in".into()),
        ];
        Vec::from_iter(keys.into_iter().flatten()).join(",")
    }
}

/// Some builds add `#` and the serial number, which would leave no GPU a peer.
fn model(device: &str) -> String {
    clipped(device.split('#').next().unwrap_or_default().trim())
}
