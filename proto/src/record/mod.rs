//! Records to and from their packed form. Unpacking what was packed gives the same record, unless
//! it is past a limit or holds a measurement that is negative or not finite.

mod results;
mod run;
#[cfg(test)]
mod tests;

use gpuvitals_model::{
    Body, GpuEvent, Record, RecordId,
    health::{Concern, HealthReport},
};
use prost::Message;

use crate::{
    Invalid,
    field::{self, required, word},
    limits, v1,
};

impl v1::PackedRecord {
    /// From an id and an encoded record that were kept apart, as in a database row.
    pub fn new(id: RecordId, record: Vec<u8>) -> Self {
        Self { id: id.0.to_vec(), record: record.into() }
    }

    pub fn pack(record: &Record) -> Self {
        Self::new(record.id, v1::Record::from(record).encode_to_vec())
    }

    pub fn record_id(&self) -> Result<RecordId, Invalid> {
        field::record_id(&self.id)
    }

    pub fn unpack(&self) -> Result<Record, Invalid> {
        field::at_most("bytes in a record", self.record.len(), limits::RECORD_BYTES)?;
        let record = v1::Record::decode(&*self.record)
            .map_err(|error| Invalid::new(format!("the record is damaged: {error}")))?;
        Ok(Record {
            id: self.record_id()?,
            node: field::node_name(record.node)?,
            rack: field::optional_name("rack", record.rack)?,
            time: required("time", record.time)?.try_into()?,
            origin: word("origin", &record.origin)?,
            body: match required("record's body", record.body)? {
                v1::record::Body::Run(run) => Body::Run(run.try_into()?),
                v1::record::Body::Event(event) => Body::Event(event.try_into()?),
                v1::record::Body::Health(report) => Body::Health(report.try_into()?),
            },
        })
    }
}

impl From<&Record> for v1::Record {
    fn from(record: &Record) -> Self {
        Self {
            node: record.node.clone(),
            rack: record.rack.clone(),
            time: Some(record.time.into()),
            origin: record.origin.to_string(),
            body: Some(match &record.body {
                Body::Run(run) => v1::record::Body::Run(run.into()),
                Body::Event(event) => v1::record::Body::Event(event.into()),
                Body::Health(report) => v1::record::Body::Health(report.into()),
            }),
        }
    }
}

impl From<&GpuEvent> for v1::GpuEvent {
    fn from(event: &GpuEvent) -> Self {
        let GpuEvent { kind, code, count, gpu, gpu_model, message, versions } = event.clone();
        Self { kind: kind.to_string(), code, count, gpu, gpu_model, message, versions }
    }
}

impl TryFrom<v1::GpuEvent> for GpuEvent {
    type Error = Invalid;

    fn try_from(event: v1::GpuEvent) -> Result<Self, Invalid> {
        Ok(Self {
            kind: word("kind of event", &event.kind)?,
            code: event.code,
            count: event.count,
            gpu: field::optional_name("GPU", event.gpu)?,
            gpu_model: field::optional_name("GPU model", event.gpu_model)?,
            message: field::text("event's message", event.message)?,
            versions: field::versions(event.versions)?,
        })
    }
}

impl From<&HealthReport> for v1::HealthReport {
    fn from(HealthReport { versions, concerns, gpus, booted }: &HealthReport) -> Self {
        Self {
            versions: versions.clone(),
            concerns: concerns.iter().map(Into::into).collect(),
            gpus: gpus.iter().map(Into::into).collect(),
            booted: booted.map(Into::into),
        }
    }
}

impl TryFrom<v1::HealthReport> for HealthReport {
    type Error = Invalid;

    fn try_from(report: v1::HealthReport) -> Result<Self, Invalid> {
        Ok(Self {
            versions: field::versions(report.versions)?,
            concerns: field::list("concerns", report.concerns)?,
            gpus: field::list("GPUs", report.gpus)?,
            booted: report.booted.map(TryInto::try_into).transpose()?,
        })
    }
}

impl From<&Concern> for v1::Concern {
    fn from(concern: &Concern) -> Self {
        let Concern { code, gpu, health, class, message, action } = concern.clone();
        Self {
            code,
            gpu,
            health: health.to_string(),
            class: class.to_string(),
            message,
            action: action.to_string(),
        }
    }
}

impl TryFrom<v1::Concern> for Concern {
    type Error = Invalid;

    fn try_from(concern: v1::Concern) -> Result<Self, Invalid> {
        Ok(Self {
            code: field::name("concern's code", concern.code)?,
            gpu: field::optional_name("GPU", concern.gpu)?,
            health: word("health", &concern.health)?,
            class: field::class(&concern.class),
            message: field::text("concern's message", concern.message)?,
            action: word("action", &concern.action)?,
        })
    }
}
