//! The names for which a summary keeps room for ever, so that their number can be limited.

use gpuvitals_model::{Body, EventKind, Outcome, Record};
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::NodeSummary;
use crate::version::SELF_TEST;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dimension {
    Stacks,
    GpuModels,
    /// Each once for every stack and GPU model.
    Cases,
    Components,
    EventCodes,
}

/// Hashes of names, by dimension.
#[derive(Debug, Default, PartialEq)]
pub struct Footprint([FxHashSet<u64>; 5]);

impl Footprint {
    /// How many names there would be with `other`, if that has any new ones.
    pub fn grown(&self, other: &Self, dimension: Dimension) -> Option<usize> {
        let (known, offered) = (&self.0[dimension as usize], &other.0[dimension as usize]);
        let new = offered.difference(known).count();
        (new > 0).then_some(known.len() + new)
    }

    pub fn merge(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(known, offered)| known.extend(offered));
    }

    fn add(&mut self, dimension: Dimension, name: &[&str]) {
        let hash = name.iter().fold(0, |hash, part| xxh3_64_with_seed(part.as_bytes(), hash));
        self.0[dimension as usize].insert(hash);
    }

    fn add_event(&mut self, kind: EventKind, code: u32) {
        self.0[Dimension::EventCodes as usize].insert((kind as u64) << 32 | u64::from(code));
    }

    fn add_model(&mut self, model: &str) {
        if !model.is_empty() {
            self.add(Dimension::GpuModels, &[model]);
        }
    }
}

impl From<&NodeSummary> for Footprint {
    fn from(summary: &NodeSummary) -> Self {
        let mut footprint = Self::default();
        for track in &summary.tracks {
            let (stack, model) = (&track.cohort.stack, &track.cohort.model);
            footprint.add(Dimension::Stacks, &[stack]);
            footprint.add_model(model);
            for case in track.columns.iter().filter_map(|column| column.check.case()) {
                footprint.add(Dimension::Cases, &[stack, model, case]);
            }
            let components = track.open.versions.iter().map(|version| version.component.as_str());
            for component in components.filter(|&component| component != SELF_TEST) {
                footprint.add(Dimension::Components, &[component]);
            }
        }
        for &(kind, code) in summary.events.keys() {
            footprint.add_event(kind, code);
        }
        footprint
    }
}

impl From<&Record> for Footprint {
    fn from(record: &Record) -> Self {
        let mut footprint = Self::default();
        match &record.body {
            Body::Run(run) => {
                footprint.add(Dimension::Stacks, &[&run.stack]);
                run.gpus.iter().for_each(|gpu| footprint.add_model(&gpu.model));
                run.versions.keys().for_each(|name| footprint.add(Dimension::Components, &[name]));
                let first_model = run.gpus.iter().map(|gpu| &*gpu.model).min().unwrap_or_default();
                let answered =
                    run.results.iter().filter(|it| !matches!(it.outcome, Outcome::Skipped(_)));
                // Sibling GPUs share one copy of each name, so its address saves hashing the text.
                let mut last_model = FxHashMap::default();
                for result in answered {
                    let model = run.gpu_of(result).map_or(first_model, |gpu| &gpu.model);
                    if last_model.insert(result.case.as_ptr(), model) != Some(model) {
                        footprint.add(Dimension::Cases, &[&run.stack, model, &result.case]);
                    }
                }
            }
            Body::Event(event) => footprint.add_event(event.kind, event.code),
            Body::Health(_) => {}
        }
        footprint
    }
}

#[cfg(test)]
mod tests {
    use gpuvitals_model::CaseName;

    use super::*;
    use crate::fixtures::{passing, run};

    #[test]
    fn a_summary_has_the_footprint_of_its_records() {
        let mixed = run("a", 2, |run| {
            run.stack = "infer".into();
            run.gpus[1].model = "A100".into();
            (run.results[0].gpu, run.results[0].case) = (None, CaseName::new("b"));
        });
        let (mut summary, mut footprint) = (NodeSummary::default(), Footprint::default());
        for record in [passing("a", 1), mixed] {
            summary.observe(&record).unwrap();
            footprint.merge(Footprint::from(&record));
        }
        assert_eq!(footprint.0.each_ref().map(FxHashSet::len), [2, 2, 3, 2, 0]);
        assert_eq!(Footprint::from(&summary), footprint);
    }
}
