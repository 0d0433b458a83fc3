//! What nccl-tests writes with `-J`. Only the fields below are read, so its `env`, which may hold
//! secrets, is neither stored nor quoted in a message.

use std::io::{BufRead, Read};

use gpuvitals_model::Class;
use serde::Deserialize;

use super::{MOST_ITEMS, Parsed, Parser, Test, Timing, bus_factor, clipped, version_of};
use crate::{Error, Result, cell, lines::Lines};

const LARGEST_BYTES: u64 = 64 << 20;

/// Any number of them, one after the other.
pub(super) struct Reports {
    pub(super) name: Option<String>,
}

#[derive(Deserialize)]
struct Report {
    start_time: Option<String>,
    #[serde(default)]
    args: Vec<String>,
    nccl_version: Option<Scalar>,
    config: Config,
    #[serde(default)]
    results: Vec<Row>,
    out_of_bounds: Option<Check>,
    average_bus_bandwidth: Option<Check>,
    #[serde(default)]
    errors: Vec<Option<String>>,
}

#[derive(Deserialize)]
struct Config {
    nthreads: Option<Scalar>,
    ngpus: Option<Scalar>,
    graph: Option<Scalar>,
    /// The first GPU of each process.
    #[serde(default)]
    devices: Vec<Device>,
}

#[derive(Deserialize)]
struct Device {
    hostname: String,
    pid: Option<Scalar>,
    group: Option<Scalar>,
    device_info: Option<String>,
}

#[derive(Deserialize)]
struct Row {
    size: Scalar,
    #[serde(rename = "type")]
    data: String,
    redop: Option<String>,
    root: Option<Scalar>,
    out_of_place: Option<Half>,
    in_place: Option<Half>,
}

#[derive(Deserialize)]
struct Half {
    time: Option<Scalar>,
    cpu_time: Option<Scalar>,
    alg_bw: Option<Scalar>,
    bus_bw: Option<Scalar>,
    nwrong: Option<Scalar>,
}

#[derive(Deserialize)]
struct Check {
    count: Option<Scalar>,
    okay: Option<Scalar>,
}

/// It writes truth values, NaN and some numbers as text.
#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a number")]
enum Scalar {
    Number(f64),
    Flag(bool),
    Text(String),
}

impl Scalar {
    /// NaN if it is none.
    fn number(&self) -> f64 {
        match self {
            Self::Number(number) => *number,
            Self::Flag(_) => f64::NAN,
            Self::Text(text) => text.trim().parse().unwrap_or(f64::NAN),
        }
    }

    fn whole(&self) -> Option<u64> {
        Some(self.number()).filter(|&number| number >= 0.0).map(|number| number as u64)
    }
}

fn whole(scalar: &Option<Scalar>) -> Option<u64> {
    scalar.as_ref()?.whole()
}

impl Check {
    fn has_failed(&self) -> bool {
        let is_false = match &self.okay {
            Some(Scalar::Text(text)) => text.trim().eq_ignore_ascii_case("false"),
            other => matches!(other, Some(Scalar::Flag(false) | Scalar::Number(0.0))),
        };
        is_false || whole(&self.count).is_some_and(|count| count > 0)
    }
}

impl Parser for Reports {
    fn advance(&mut self, lines: &mut Lines<'_>, parsed: &mut Parsed) -> Result<bool> {
        loop {
            match lines.input.fill_buf()?.first() {
                None => return Ok(false),
                Some(byte) if byte.is_ascii_whitespace() => lines.input.consume(1),
                Some(b'#' | b'/' | b'`') => drop(lines.advance_lossily()?),
                Some(_) => break,
            }
        }
        let mut limited = (&mut lines.input).take(LARGEST_BYTES);
        let report = Report::deserialize(&mut serde_json::Deserializer::from_reader(&mut limited));
        let report = report.map_err(|error| {
            Error::File(match error.is_eof() {
                true if limited.limit() == 0 => {
                    format!("a report is over {} MiB long", LARGEST_BYTES >> 20)
                }
                true => {
                    "its JSON is cut short, as when the test dies; import the test's text output"
                        .into()
                }
                false => format!("it is not the JSON of nccl-tests: {error}"),
            })
        })?;
        report.test()?.finish(self.name.as_deref(), parsed);
        Ok(true)
    }
}

impl Report {
    fn test(self) -> Result<Test> {
        let Config { nthreads, ngpus, graph, devices } = self.config;
        if (devices.len() + 2 * self.results.len()) as u64 > MOST_ITEMS {
            return Err(Error::File(format!("a report has over {MOST_ITEMS} ranks and timings")));
        }
        let factors = [whole(&nthreads), whole(&ngpus)].map(|factor| factor.unwrap_or(1));
        // Some versions list each process once, and others each of its GPUs.
        let mut processes = Vec::from_iter(devices.iter().map(|it| (&it.hostname, whole(&it.pid))));
        processes.dedup_by(|a, b| a == b && a.1.is_some());
        let program = self.args.first().and_then(|path| path.rsplit(['/', '\\']).next());
        let mut test = Test {
            line: 1,
            program: program.map(clipped),
            time: self.start_time.unwrap_or_default(),
            nccl: whole(&self.nccl_version).and_then(version_of),
            ranks: factors.into_iter().fold(processes.len() as u64, u64::saturating_mul),
            graph_launches: whole(&graph).unwrap_or(0),
            has_ended: self.out_of_bounds.is_some(),
            ..Test::default()
        };
        for Device { hostname, group, device_info, .. } in devices {
            let host = cell::value(&hostname)
                .ok_or_else(|| Error::File("a device has no hostname".into()))?;
            test.hosts.insert(clipped(&host));
            test.groups.extend(whole(&group));
            test.gpu_models.extend(device_info.map(|it| super::model(&it)));
        }
        for Row { size, data, redop, root, out_of_place, in_place } in self.results {
            for (half, is_in_place) in [(out_of_place, false), (in_place, true)] {
                let Some(Half { time, cpu_time, alg_bw, bus_bw, nwrong }) = half else { continue };
                let is_cpu_time = time.is_none();
                let time = time.or(cpu_time).map(|time| time.number());
                let (bytes, microseconds) = (size.whole().zip(time))
                    .filter(|(_, time)| time.is_finite())
                    .ok_or_else(|| Error::File("a result's size or time is not a number".into()))?;
                test.timings.push(Timing {
                    line: 1,
                    bytes,
                    data: data.trim().into(),
                    op: redop
                        .as_ref()
                        .map(|op| op.trim().to_owned())
                        .filter(|op| !["", "none"].contains(&&**op)),
                    root: whole(&root),
                    is_in_place,
                    is_cpu_time,
                    microseconds,
                    bus_factor: alg_bw
                        .zip(bus_bw)
                        .and_then(|(a, b)| bus_factor(a.number(), b.number())),
                    wrong_values: nwrong.map(|wrong| wrong.number()),
                });
            }
        }
        if self.out_of_bounds.is_some_and(|check| check.has_failed()) {
            test.note_wrong_values();
        }
        if self.average_bus_bandwidth.is_some_and(|check| check.has_failed()) {
            test.note_low_bandwidth();
        }
        // The file is whole, so it is the test that stopped. After a summary, an error is only the
        // last warning that NCCL gave.
        if !test.has_ended {
            let error = self.errors.into_iter().flatten().find(|error| !error.is_empty());
            test.fail(
                Class::Crash,
                error.unwrap_or_else(|| "it stopped before its summary".into()),
            );
        }
        Ok(test)
    }
}
