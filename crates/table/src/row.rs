//! From the cells of one row to what it says.

use std::str::FromStr;

use gpuvitals_model::{
    Body, CaseName, CaseResult, Class, EventKind, Failure, Gpu, GpuEvent, Measure, Origin, Outcome,
    Record, RecordId, Revision, Run, Status, Versions, health::HealthReport,
};
use xxhash_rust::xxh3::xxh3_64;

use super::{
    DEFAULT_STACK, Result, UNMEASURED, Unit,
    column::{Column, Role},
    details::{FailureDetails, RunDetails},
    excerpt,
    field::{LONGEST_NAME, Row, keyword, too_long},
    merge, spoilt,
};

const LONGEST_TEXT: usize = 64 << 10;
const MOST_CACHED_CASES: usize = 4096;
/// Any of these shows that a case ran to its end.
const MEASUREMENTS: [Column; 4] =
    [Column::Seconds, Column::Throughput, Column::MemoryBytes, Column::Digest];

impl Row<'_> {
    /// One record, or two for a row that has both a result and an Xid.
    pub(super) fn records(&mut self) -> Result<Vec<Record>> {
        let time = match self.cell(Column::Time) {
            Some(text) => {
                let time = self.file.times.read(&text);
                self.settled(Column::Time, time)?
            }
            None => {
                self.file.options.time.ok_or_else(|| self.error(Column::Time, "it is empty"))?
            }
        };
        let node = self.name(Column::Node)?.or_else(|| self.file.options.node.clone());
        let node = node.ok_or_else(|| self.error(Column::Node, "it is empty"))?;
        let (rack, id) = (self.name(Column::Rack)?, self.id()?);
        let origin = self.word(Column::RecordOrigin)?.unwrap_or(Origin::Import);

        let event = self.event()?.map(Body::Event);
        let has = |column| self.cell(column).is_some();
        let tells_result =
            [Column::Status, Column::Seconds, Column::Throughput].into_iter().any(has);
        let is_run =
            has(Column::RunDetails) || (has(Column::Case) && (event.is_none() || tells_result));
        let other = match self.json::<HealthReport>(Column::HealthReport)? {
            Some(report) => Some(Body::Health(report)),
            None if is_run => Some(Body::Run(self.run()?)),
            None if event.is_none() => {
                return Err(self.error(Column::Case, "it is empty, and the row has no xid"));
            }
            None => None,
        };
        let record = |body| {
            let id = id.unwrap_or_else(|| merge::natural_id(&node, time, &body));
            Record { id, node: node.clone(), rack: rack.clone(), time, origin, body }
        };
        Ok(other.into_iter().chain(event).map(record).collect())
    }

    fn run(&mut self) -> Result<Run> {
        let RunDetails { mut gpus, libraries, problems } =
            self.json(Column::RunDetails)?.unwrap_or_default();
        let gpu = Gpu {
            uuid: self.gpu()?.unwrap_or_default(),
            model: self.name(Column::GpuModel)?.unwrap_or_default(),
            temperature_c: self.single(Column::TemperatureC, -273.15)?,
            shared: self.flag(Column::GpuShared)?,
            ..Gpu::default()
        };
        let place = (gpu != Gpu::default()).then(|| {
            gpus.iter().position(|known| known.uuid == gpu.uuid).unwrap_or_else(|| {
                gpus.push(gpu);
                gpus.len() - 1
            })
        });
        let place = place.map(u16::try_from).transpose();
        let place = place.map_err(|_| self.error(Column::RunDetails, "it has too many GPUs"))?;
        Ok(Run {
            stack: self.name(Column::Stack)?.unwrap_or_else(|| DEFAULT_STACK.into()),
            revision: self.revision()?,
            partial: self.flag(Column::PartialRun)?,
            versions: self.versions()?,
            results: self
                .case()?
                .map(|case| self.result(place, case))
                .transpose()?
                .into_iter()
                .collect(),
            libraries,
            gpus,
            problems,
        })
    }

    fn revision(&mut self) -> Result<Revision> {
        match self.cell(Column::TestRevision).filter(|text| text.contains('=')) {
            Some(text) => Revision::from_str(&text)
                .map_err(|why| self.error(Column::TestRevision, why.to_string())),
            None => Ok(self.whole::<u32>(Column::TestRevision)?.unwrap_or(0).into()),
        }
    }

    fn result(&mut self, gpu: Option<u16>, case: CaseName) -> Result<CaseResult> {
        let unit = self.file.options.mapping.unit.unwrap_or(Unit::S);
        let seconds =
            self.number(Column::Seconds, 0.0)?.map(|it| Measure::Seconds(unit.to_seconds(it)));
        let throughput = self.number(Column::Throughput, 0.0)?.map(Measure::Throughput);
        Ok(CaseResult {
            gpu,
            case,
            outcome: self.outcome()?,
            measure: seconds.or(throughput),
            memory_bytes: self.whole(Column::MemoryBytes)?,
            workspace_bytes: self.whole(Column::WorkspaceBytes)?,
            peak_bytes: self.whole(Column::PeakBytes)?,
            first_result_seconds: self.single(Column::FirstResultSeconds, 0.0)?,
            digest: self.name(Column::Digest)?.map(|text| digest(&text)),
            engine: self.name(Column::Engine)?.map(Into::into),
            sweep: self.json(Column::SweepReport)?,
        })
    }

    fn outcome(&self) -> Result<Outcome> {
        let class = self.word(Column::Class)?;
        let status = match self.cell(Column::Status).map(|text| keyword(&text)).as_deref() {
            Some("pass" | "passed" | "ok" | "success") => Status::Pass,
            Some("failed" | "failure" | "error") => Status::Fail,
            Some("skip") => Status::Skipped,
            None if class.is_some_and(|class| class != Class::Harmless) => Status::Fail,
            None if !self.file.options.has_succeeded
                && MEASUREMENTS.iter().all(|&column| self.cell(column).is_none()) =>
            {
                return Ok(Outcome::Skipped(UNMEASURED.into()));
            }
            _ => self.word(Column::Status)?.unwrap_or(Status::Pass),
        };
        let message = self.text(Column::Message, LONGEST_TEXT)?.unwrap_or_default();
        Ok(match status {
            Status::Pass => Outcome::Pass,
            Status::Unsupported => Outcome::Unsupported(message.into()),
            Status::Skipped => Outcome::Skipped(message.into()),
            Status::Fail => {
                let details: FailureDetails =
                    self.json(Column::FailureDetails)?.unwrap_or_default();
                details.added_to(Failure::new(class.unwrap_or(Class::Unknown), message)).into()
            }
        })
    }

    fn event(&mut self) -> Result<Option<GpuEvent>> {
        // Monitoring tools write Xid 0 for none.
        let xid =
            self.whole(Column::Xid)?.filter(|&code| code != 0 || self.cell(Column::Case).is_none());
        let (kind, code) = match (xid, self.whole(Column::Sxid)?) {
            (Some(code), _) => (EventKind::Xid, code),
            (None, Some(code)) => (EventKind::Sxid, code),
            (None, None) => return Ok(None),
        };
        Ok(Some(GpuEvent {
            kind,
            code,
            count: self.whole(Column::XidCount)?.unwrap_or(1),
            gpu: self.gpu()?,
            gpu_model: self.name(Column::GpuModel)?,
            message: self.text(Column::Message, LONGEST_TEXT)?.unwrap_or_default(),
            versions: self.versions()?,
        }))
    }

    fn versions(&self) -> Result<Versions> {
        let mut versions = Versions::new();
        for (component, place) in &self.header.versions {
            let Some(version) = self.header.value(place, ".", self.cells) else { continue };
            let refusal = |reason| Err(self.error_at(&Role::Version(component.clone()), reason));
            if version.len().max(component.len()) > LONGEST_NAME {
                return refusal(too_long(LONGEST_NAME));
            }
            if let Some(what) = spoilt::version(component, &version)
                && !self.file.options.is_undoing
                && !self.header.is_verbatim(place, self.cells)
            {
                let advice = "restore it from the original, and load such columns as text";
                return refusal(format!("{} is {what}; {advice}", excerpt(&version)));
            }
            let version = match version.split_once(',') {
                // A spreadsheet took it for a number.
                Some((major, minor))
                    if self.file.is_localised && is_digits(major) && is_digits(minor) =>
                {
                    format!("{major}.{minor}")
                }
                // What pandas or a script writes for a gap would otherwise be an upgrade.
                _ if ["nan", "unknown"].iter().any(|gap| version.eq_ignore_ascii_case(gap)) => {
                    continue;
                }
                _ => version.into_owned(),
            };
            versions.insert(component.clone(), version);
        }
        Ok(versions)
    }

    /// A column of indexes with gaps comes out of pandas as 0.0 and 1.0.
    fn gpu(&self) -> Result<Option<String>> {
        let index =
            |name: &str| name.strip_suffix(".0").filter(|it| is_digits(it)).map(str::to_owned);
        Ok(self.name(Column::Gpu)?.map(|name| index(&name).unwrap_or(name)))
    }

    fn case(&mut self) -> Result<Option<CaseName>> {
        let Some(text) = self.name(Column::Case)? else { return Ok(None) };
        if self.file.cases.len() > MOST_CACHED_CASES {
            self.file.cases.clear();
        }
        Ok(Some(self.file.cases.entry(text).or_insert_with_key(|text| CaseName::new(text)).clone()))
    }

    fn id(&self) -> Result<Option<RecordId>> {
        let Some(text) = self.cell(Column::RecordId) else { return Ok(None) };
        let id = u128::from_str_radix(&text, 16).ok().filter(|_| text.len() == 32);
        let id =
            id.ok_or_else(|| self.error(Column::RecordId, "expected 32 hexadecimal digits"))?;
        Ok(Some(RecordId(id.to_be_bytes())))
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Only equality matters, so a digest of any other length or alphabet is hashed.
fn digest(text: &str) -> u64 {
    let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
    let text = if is_hex { text.to_ascii_lowercase() } else { text.to_owned() };
    let exact = u64::from_str_radix(&text, 16).ok().filter(|_| is_hex && text.len() == 16);
    exact.unwrap_or_else(|| xxh3_64(text.as_bytes()))
}
