//! A run's inventory and problems, to and from the wire.

use std::collections::BTreeMap;

use gpuvitals_model::{Gpu, GpuCounters, Library, Problem, Revision, Run};

use super::results;
use crate::{
    Invalid,
    field::{self, word},
    limits, v1,
};

impl From<&Run> for v1::Run {
    fn from(run: &Run) -> Self {
        let Run { stack, revision, partial, versions, libraries, gpus, problems, results } = run;
        Self {
            stack: stack.clone(),
            revision: revision.base,
            kind_revisions: revision.by_kind.clone(),
            partial: *partial,
            versions: versions.clone(),
            libraries: libraries.iter().map(Into::into).collect(),
            gpus: gpus.iter().map(Into::into).collect(),
            problems: problems.iter().map(Into::into).collect(),
            results: (!results.is_empty()).then(|| results::pack(results)),
        }
    }
}

impl TryFrom<v1::Run> for Run {
    type Error = Invalid;

    fn try_from(run: v1::Run) -> Result<Self, Invalid> {
        let gpus: Vec<Gpu> = field::list("GPUs", run.gpus)?;
        Ok(Self {
            stack: field::name("stack's name", run.stack)?,
            revision: revision(run.revision, run.kind_revisions)?,
            partial: run.partial,
            versions: field::versions(run.versions)?,
            libraries: field::list("libraries", run.libraries)?,
            problems: field::list("problems", run.problems)?,
            results: results::unpack(run.results.unwrap_or_default(), gpus.len())?,
            gpus,
        })
    }
}

fn revision(base: u32, by_kind: BTreeMap<String, u32>) -> Result<Revision, Invalid> {
    field::at_most("kinds of case", by_kind.len(), limits::KINDS)?;
    let is_word = |kind: &str| {
        (1..=32).contains(&kind.len()) && kind.bytes().all(|c| c.is_ascii_lowercase() || c == b'-')
    };
    if !by_kind.keys().all(|kind| is_word(kind)) {
        return Err(Invalid::new("a kind of case must be a short lower-case word"));
    }
    Ok(Revision { base, by_kind })
}

impl From<&Library> for v1::Library {
    fn from(library: &Library) -> Self {
        let Library { name, path, version, borrowed } = library.clone();
        Self { name, path, version, borrowed }
    }
}

impl TryFrom<v1::Library> for Library {
    type Error = Invalid;

    fn try_from(library: v1::Library) -> Result<Self, Invalid> {
        Ok(Self {
            name: field::name("library's name", library.name)?,
            path: field::text("library's path", library.path)?,
            version: field::optional_name("library's version", library.version)?,
            borrowed: library.borrowed,
        })
    }
}

impl From<&Gpu> for v1::Gpu {
    fn from(gpu: &Gpu) -> Self {
        let Gpu {
            uuid,
            model,
            pci_address,
            vbios,
            memory_bytes,
            temperature_c,
            shared,
            index,
            serial,
            part_number,
            module_slot,
            counters,
        } = gpu.clone();
        let GpuCounters { ecc_corrected, ecc_uncorrected, remapped_rows } = counters;
        Self {
            uuid,
            model,
            pci_address,
            vbios,
            memory_bytes,
            temperature_c,
            shared,
            index,
            serial,
            part_number,
            module_slot,
            ecc_corrected,
            ecc_uncorrected,
            remapped_rows,
        }
    }
}

impl TryFrom<v1::Gpu> for Gpu {
    type Error = Invalid;

    fn try_from(gpu: v1::Gpu) -> Result<Self, Invalid> {
        if let Some(degrees) = gpu.temperature_c.filter(|degrees| !degrees.is_finite()) {
            return Err(Invalid::new(format!("{degrees} is not a temperature")));
        }
        Ok(Self {
            uuid: field::name("GPU", gpu.uuid)?,
            model: field::name("GPU model", gpu.model)?,
            pci_address: field::optional_name("PCI address", gpu.pci_address)?,
            vbios: field::optional_name("VBIOS version", gpu.vbios)?,
            memory_bytes: gpu.memory_bytes,
            temperature_c: gpu.temperature_c,
            shared: gpu.shared,
            index: gpu.index,
            serial: field::optional_name("serial number", gpu.serial)?,
            part_number: field::optional_name("part number", gpu.part_number)?,
            module_slot: gpu.module_slot,
            counters: GpuCounters {
                ecc_corrected: gpu.ecc_corrected,
                ecc_uncorrected: gpu.ecc_uncorrected,
                remapped_rows: gpu.remapped_rows,
            },
        })
    }
}

impl From<&Problem> for v1::Problem {
    fn from(problem: &Problem) -> Self {
        let Problem { scope, class, message, advice } = problem.clone();
        Self { scope: scope.to_string(), class: class.to_string(), message, advice }
    }
}

impl TryFrom<v1::Problem> for Problem {
    type Error = Invalid;

    fn try_from(problem: v1::Problem) -> Result<Self, Invalid> {
        Ok(Self {
            scope: word("scope", &problem.scope)?,
            class: field::class(&problem.class),
            message: field::text("problem's message", problem.message)?,
            advice: field::text("advice", problem.advice)?,
        })
    }
}
