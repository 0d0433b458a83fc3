//! What the fleet already knows about the versions that a diagnosis concerns.

use gpuvitals_model::{
    Versions,
    finding::{Advisory, Finding, model_matches},
    version_matches,
};
use serde::Serialize;

use super::Diagnosis;

/// It is reported beside the causes and not among them: sharing a version explains nothing by itself.
#[derive(Debug, Serialize)]
pub struct FleetNews {
    pub findings: Vec<Finding>,
    pub advisories: Vec<Advisory>,
    /// Whether there was any version to look up.
    #[serde(skip)]
    pub has_versions: bool,
}

impl Diagnosis {
    /// Keeps whatever is about a version in the input or in a tested stack, on the input's GPU.
    pub fn consult(&mut self, mut findings: Vec<Finding>, mut advisories: Vec<Advisory>) {
        let tested = self.trials.iter().map(|trial| &trial.versions);
        let known: Vec<&Versions> = tested.chain([&self.facts.versions]).collect();
        let has = |component: &str, version: &str| {
            let mut ours = known.iter().filter_map(|versions| versions.get(component));
            ours.any(|ours| version_matches(version, ours) || version_matches(ours, version))
        };
        let on_our_gpu = |models: &[String]| {
            let is_among = |gpu: &String| models.iter().any(|model| model_matches(model, gpu));
            models.is_empty() || self.facts.gpu.as_ref().is_none_or(is_among)
        };
        findings.retain(|finding| {
            on_our_gpu(&finding.gpu_models)
                && finding.changes.iter().any(|change| has(&change.component, &change.to))
        });
        advisories.retain(|advisory| {
            on_our_gpu(&advisory.gpu_models) && has(&advisory.component, &advisory.version)
        });
        let has_versions = known.iter().any(|versions| !versions.is_empty());
        if !has_versions {
            self.note("The input names no version to look up in the fleet; add the output of `nvidia-smi`, or --stack.".into());
        }
        self.fleet = Some(FleetNews { findings, advisories, has_versions });
    }
}
