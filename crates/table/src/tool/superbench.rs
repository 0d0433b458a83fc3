//! SuperBench's `results-summary.jsonl`: an object for each node, whose keys read
//! `BENCHMARK[/RUN]/METRIC[:RANK]`. The numbers have no units, so the names must give them.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::LazyLock,
};

use gpuvitals_model::{Class, text::few};
use regex::Regex;
use serde_json::Value;

use super::{Parsed, Parser, ToolRow, Verdict};
use crate::{
    Error, Result, Unit, cell,
    field::{LONGEST_NAME, too_long},
    lines::{LONGEST_ROW, Lines, is_remark},
};

/// These run a process on each GPU, so that a rank is a GPU's index.
const RANKED_BY_GPU: [&str; 11] = [
    "gemm-flops",
    "kernel-launch",
    "mem-bw",
    "matmul",
    "cublas-function",
    "cublaslt-gemm",
    "cudnn-function",
    "gpu-sm-copy-bw",
    "tensorrt-inference",
    "ort-inference",
    "computation-communication-overlap",
];
const MOST_UNKNOWN: usize = 256;

#[derive(Debug, Default)]
pub(super) struct Summaries {
    /// The benchmarks that have metrics of which it is not known what is better.
    unknown: BTreeSet<String>,
}

impl Parser for Summaries {
    fn advance(&mut self, lines: &mut Lines<'_>, parsed: &mut Parsed) -> Result<bool> {
        let Some((line, summary)) = next_object(lines)? else {
            if !self.unknown.is_empty() {
                let benchmarks = few(&Vec::from_iter(&self.unknown), 12);
                parsed.remark(&format!(
                    "metrics that are neither a time, a rate nor a check were ignored, of {benchmarks}"
                ));
            }
            return Ok(false);
        };
        let text = |key| match summary.get(key) {
            Some(Value::String(text)) => text.clone(),
            Some(Value::Number(number)) => number.to_string(),
            _ => String::new(),
        };
        let shared = ToolRow { line, node: text("node"), ..ToolRow::default() };
        // Every row has a copy.
        if shared.node.len() > LONGEST_NAME {
            return Err(Error::Cell {
                line,
                column: "node".into(),
                reason: too_long(LONGEST_NAME),
            });
        }
        let mut metrics = Vec::new();
        for (key, value) in &summary {
            let Some(metric) = Metric::of(key) else { continue };
            let number = match value {
                Value::Null => None,
                Value::Number(number) => number.as_f64(),
                Value::Bool(flag) => Some(u8::from(*flag).into()),
                Value::String(text) if cell::value(text).is_none() => None,
                other => {
                    other.as_str().and_then(|text| text.trim().parse().ok()).or(Some(f64::NAN))
                }
            };
            if number.is_some_and(|it| !it.is_finite()) && metric.meaning() != Meaning::Unknown {
                let reason = format!("{} is not a number", crate::excerpt(&value.to_string()));
                return Err(Error::Cell { line, column: key.clone(), reason });
            }
            metrics.push((metric, number));
        }
        let failed = metrics.iter().filter(|(metric, number)| {
            metric.meaning() == Meaning::ReturnCode && number.is_some_and(|code| code != 0.0)
        });
        let failed = BTreeSet::from_iter(failed.map(|(it, _)| (it.benchmark, it.run, it.rank)));
        for (metric, number) in &metrics {
            let has_failed = |rank| failed.contains(&(metric.benchmark, metric.run, rank));
            let is_trusted = !has_failed(metric.rank) && !has_failed(None);
            if metric.meaning() == Meaning::Unknown && self.unknown.len() < MOST_UNKNOWN {
                self.unknown.insert(metric.family().chars().take(64).collect());
            }
            parsed.rows.extend(metric.row(*number, is_trusted, &shared));
        }
        Ok(true)
    }
}

/// An object on one line or on several, and the line on which it begins.
fn next_object(lines: &mut Lines<'_>) -> Result<Option<(u64, BTreeMap<String, Value>)>> {
    // Python writes these, and JSON has no word for them.
    static NOT_FINITE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(":\s*)(?:NaN|-?Infinity)\b"#).expect("a valid pattern"));
    let (mut text, mut line) = (String::new(), 0);
    while !text.ends_with('}') && lines.advance()? {
        let piece = cell::trimmed(&lines.text);
        if piece.is_empty() || is_remark(piece) {
            continue;
        }
        if text.is_empty() {
            line = lines.number;
            if !piece.starts_with('{') {
                return Err(
                    lines.error("expected a JSON object; give SuperBench's results-summary.jsonl")
                );
            }
        }
        text.push_str(piece);
        if text.len() > LONGEST_ROW {
            return Err(lines.error(format!("an object is over {} MiB long", LONGEST_ROW >> 20)));
        }
    }
    if text.is_empty() {
        return Ok(None);
    }
    let object =
        serde_json::from_str(&NOT_FINITE.replace_all(&text, "${1}null")).map_err(|error| {
            let reason = error.to_string();
            let reason = reason.split(" at line ").next().unwrap_or_default();
            Error::Line {
                line,
                reason: format!("{reason}; expected one whole JSON object for each node"),
            }
        })?;
    Ok(Some((line, object)))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Meaning {
    ReturnCode,
    /// One is good.
    Check,
    /// One is bad.
    Abort,
    Time(Unit),
    Rate,
    Unknown,
}

struct Metric<'a> {
    benchmark: &'a str,
    run: Option<&'a str>,
    name: &'a str,
    rank: Option<&'a str>,
}

impl<'a> Metric<'a> {
    fn of(key: &'a str) -> Option<Self> {
        let numbered = |text: &'a str, mark| match text.rsplit_once(mark) {
            Some((head, number)) if number.parse::<u32>().is_ok() => (head, Some(number)),
            _ => (text, None),
        };
        let (key, rank) = numbered(key.trim(), ':');
        // A model's benchmark has a slash in its name, and a disk's metric may.
        let (benchmark, name) = match key.find("//") {
            Some(at) => (&key[..at], &key[at + 1..]),
            None => key.rsplit_once('/')?,
        };
        let (benchmark, run) = numbered(benchmark, '/');
        Some(Self { benchmark, run, name, rank })
    }

    /// The benchmark, without the label that a configuration may add to it.
    fn family(&self) -> &'a str {
        let family = self.benchmark.split([':', '/']).next().unwrap_or_default();
        family.strip_prefix("pytorch-").unwrap_or(family)
    }

    fn meaning(&self) -> Meaning {
        let (family, name) = (self.family(), self.name.to_ascii_lowercase());
        let usual_unit = match family {
            "cublas-function"
            | "cudnn-function"
            | "nccl-bw"
            | "rccl-bw"
            | "ib-traffic"
            | "gpcnet-network-test" => Unit::Us,
            "cpu-hpl" | "cpu-stream" | "gpu-stream" | "gpu-hpcg" => Unit::S,
            // SuperBench's manual says microseconds for nvbandwidth, but passes its nanoseconds on.
            "cpu-memory-bw-latency" | "disk-benchmark" | "nvbandwidth" => Unit::Ns,
            _ => Unit::Ms,
        };
        // What follows a colon is a pair of hosts, except in NCCL's traffic patterns.
        let name =
            if family == "ib-traffic" { name.split(':').next().unwrap_or_default() } else { &name };
        let by_word = |word| {
            Some(match word {
                "pass" | "correctness" | "valid" => Meaning::Check,
                "abort" => Meaning::Abort,
                "ns" | "us" | "ms" => Meaning::Time(word.parse().ok()?),
                "time" | "times" | "steptime" | "lat" | "latency" | "cost" | "overhead" => {
                    Meaning::Time(usual_unit)
                }
                "bw" | "algbw" | "busbw" | "bandwidth" | "throughput" | "iops" | "flops"
                | "gflops" | "tflops" => Meaning::Rate,
                "error" | "ratio" | "count" => Meaning::Unknown,
                _ => return None,
            })
        };
        let by_words = name.rsplit(|c: char| !c.is_ascii_alphanumeric()).find_map(by_word);
        match (family, by_words) {
            _ if name == "return_code" => Meaning::ReturnCode,
            // Readings of the machine, factors of congestion, and a duration that was asked for.
            ("monitor" | "gpcnet-network-load-test", _) | ("gpu-burn", Some(Meaning::Time(_))) => {
                Meaning::Unknown
            }
            (_, Some(meaning)) => meaning,
            // Early releases did not name the quantity.
            ("gemm-flops" | "gpu-sm-copy-bw" | "gpu-copy-bw" | "ib-loopback", None) => {
                Meaning::Rate
            }
            ("matmul" | "sharding-matmul" | "cublas-function" | "cudnn-function", None) => {
                Meaning::Time(usual_unit)
            }
            _ => Meaning::Unknown,
        }
    }

    /// `is_trusted` says that its benchmark ended well.
    fn row(&self, number: Option<f64>, is_trusted: bool, shared: &ToolRow) -> Option<ToolRow> {
        let Self { benchmark, name, rank, .. } = *self;
        let mut row = ToolRow { case: format!("superbench:{benchmark}/{name}"), ..shared.clone() };
        let burnt = name.strip_prefix("gpu_").and_then(|rest| rest.strip_suffix("_pass"));
        match (burnt.filter(|_| self.family() == "gpu-burn"), rank) {
            (Some(gpu), _) => {
                (row.gpu, row.case) = (gpu.into(), format!("superbench:{benchmark}/pass"))
            }
            (None, Some(rank)) if RANKED_BY_GPU.contains(&self.family()) => row.gpu = rank.into(),
            (None, Some(rank)) => row.case += &format!(":{rank}"),
            (None, None) => {}
        }
        let meaning = Some(self.meaning()).filter(|it| *it != Meaning::Unknown)?;
        let fail = |class, why: &str| Verdict::Fail(class, format!("{benchmark} {why}"));
        match (meaning, number) {
            (_, None) => row.verdict = Verdict::Skipped("SuperBench gave no value".into()),
            (Meaning::ReturnCode | Meaning::Abort, Some(0.0)) | (Meaning::Check, Some(1.0)) => {}
            (Meaning::ReturnCode, Some(code)) => {
                let why = format!("ended with return code {code}");
                row.verdict = match code {
                    // No precision that was asked for, or no code for this GPU.
                    10.0 | 34.0 => Verdict::Unsupported(format!("{benchmark} {why}")),
                    124.0 => fail(Class::Hang, &why),
                    _ => fail(Class::Crash, &why),
                };
            }
            (Meaning::Abort, _) => row.verdict = fail(Class::Crash, "was aborted"),
            (Meaning::Check, _) => row.verdict = fail(Class::WrongResult, "failed its own check"),
            (_, Some(..0.0)) => row.verdict = fail(Class::Unknown, "could not measure this"),
            _ if !is_trusted => {
                row.verdict = Verdict::Skipped(format!("{benchmark} did not end well"))
            }
            // Small messages move too little to show in two decimals. Their times say it all.
            (Meaning::Rate, Some(0.0)) if self.family().ends_with("ccl-bw") => return None,
            (Meaning::Rate, Some(0.0)) => {
                row.verdict = fail(Class::Unknown, "measured a rate of 0")
            }
            (Meaning::Time(unit), Some(time)) => row.seconds = Some(unit.to_seconds(time)),
            (_, rate) => row.throughput = rate,
        }
        Some(row)
    }
}
