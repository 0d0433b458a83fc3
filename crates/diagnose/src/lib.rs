//! From a pasted error or a log to its likely causes.
//!
//! `read` notes what the text says, `infer` works out what that implies, and `rank` applies the
//! rules of `tables/` to both, falling back on `wording` for messages that no rule knows. `trial`,
//! `fleet` and `nodes` then add what this machine and the fleet can tell.

mod cases;
mod facts;
mod fleet;
mod infer;
mod nodes;
mod origin;
mod phrase;
mod rank;
mod read;
mod tables;
#[cfg(test)]
mod tests;
mod trial;
mod wording;

use std::io::Read;

use facts::{Fact, Facts, MOST_HOSTS, Quote};
pub use fleet::FleetNews;
use gpuvitals_model::{Case, Class, Versions, component};
pub use nodes::NodeNews;
pub use origin::LoggedTime;
pub use read::InputError;
use serde::Serialize;
pub use trial::{Trial, TrialVerdict};

#[derive(Debug, Serialize)]
pub struct Diagnosis {
    /// Most likely first, and never empty.
    pub causes: Vec<Cause>,
    pub ruled_out: Vec<String>,
    /// Worth knowing, though not the cause.
    pub notes: Vec<String>,
    /// The command that would test the suspicion, where a self-test can.
    pub check: Option<String>,
    pub facts: Reported,
    /// One for each stack that was tested here.
    pub trials: Vec<Trial>,
    /// None unless a collector was asked.
    pub fleet: Option<FleetNews>,
    /// None unless a collector knows some of the input's hosts.
    pub nodes: Option<NodeNews>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Cause {
    pub class: Class,
    pub confidence: Confidence,
    pub summary: String,
    /// Lines of the input, safe to print, or what a self-test found.
    pub evidence: Vec<String>,
    /// The number of each line of the input in `evidence`. Those come first.
    pub lines: Vec<u64>,
    pub advice: String,
    pub source: Option<String>,
}

gpuvitals_model::words! {
    /// How well the evidence points at a cause, best first.
    pub enum Confidence {
        /// The message names the cause, or the versions prove it.
        Certain,
        /// The usual cause of this message.
        Likely,
        /// One of several causes that fit.
        Possible,
        /// It happened, but usually because of something else.
        Symptom,
        /// Something failed, and nothing says why.
        Unexplained,
    }
}

/// What the input says of the job and its machine.
#[derive(Debug, Serialize)]
pub struct Reported {
    pub(crate) versions: Versions,
    pub(crate) gpu: Option<String>,
    pub(crate) statuses: Vec<String>,
    /// The library that the first error names.
    #[serde(skip)]
    pub(crate) library: Option<&'static str>,
    /// The Python environments that its paths lead into, the nearest to the error first.
    pub(crate) environments: Vec<String>,
    /// The self-test that comes closest to what failed.
    pub case: Option<Case>,
    /// The hosts that it names, as it spells them: those on or nearest the errors first.
    pub hosts: Vec<String>,
    /// The other end of the connection that the first cause is about. It is among `hosts` too.
    pub peer: Option<String>,
    /// When the error behind the first cause was logged, or failing that another error.
    pub time: Option<LoggedTime>,
}

impl Diagnosis {
    /// Reads the input to its end, in constant memory.
    pub fn of(input: impl Read) -> Result<Self, InputError> {
        let mut facts = read::facts(input)?;
        infer::extend(&mut facts);
        let rank::Ranking { causes, ruled_out, risks, errors, defect } = rank::rank(&facts);
        let case = defect.map(|defect| defect.example.clone()).or_else(|| cases::closest(&facts));
        let remarks = [Fact::TwoTorches, Fact::OtherToolkit].map(|fact| facts.value(fact));
        let notes = risks.into_iter().chain(remarks.into_iter().flatten().map(str::to_owned));
        let (notes, facts) = (notes.collect(), Reported::new(&facts, &errors, case));
        Ok(Self {
            check: facts.check(causes[0].class),
            causes,
            ruled_out,
            notes,
            facts,
            trials: Vec::new(),
            fleet: None,
            nodes: None,
        })
    }

    fn note(&mut self, note: String) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }
}

impl Cause {
    fn new(
        class: Class,
        confidence: Confidence,
        summary: impl Into<String>,
        advice: impl Into<String>,
    ) -> Self {
        let (summary, advice) = (summary.into(), advice.into());
        Self {
            class,
            confidence,
            summary,
            evidence: Vec::new(),
            lines: Vec::new(),
            advice,
            source: None,
        }
    }
}

impl Reported {
    fn new(facts: &Facts, errors: &[Quote], case: Option<Case>) -> Self {
        let mut environments = Vec::from_iter(facts.all(Fact::Environment));
        environments.sort_by_key(|seen| errors.first().map(|error| seen.distance(error)));
        let peer = errors.first().and_then(|error| rank::peer(facts, error));
        let peer = peer.filter(|&peer| peer != rank::THIS_NODE);
        let error = errors.first().map(|error| error.text.to_lowercase()).unwrap_or_default();
        let libraries = [component::CUDNN, component::CUBLAS, component::NCCL];
        Self {
            library: libraries.into_iter().find(|&name| error.contains(name)),
            versions: facts.versions(),
            gpu: facts.value(Fact::Gpu).map(str::to_owned),
            statuses: facts.statuses.iter().map(|(status, _)| status.name.clone()).collect(),
            environments: environments.iter().map(|seen| seen.value.clone()).collect(),
            case,
            hosts: hosts(facts, errors, peer),
            peer: peer.map(str::to_owned),
            time: errors.iter().find_map(|error| error.origin.time),
        }
    }

    fn check(&self, class: Class) -> Option<String> {
        // Someone will paste this into a shell, so a path from the input must be a plain word.
        let is_plain = |path: &&String| {
            path.starts_with('/')
                && path.chars().all(|c| c.is_ascii_alphanumeric() || "/._-+".contains(c))
        };
        let mut command = String::from("gpuvitals check");
        command.extend(
            self.environments.first().filter(is_plain).map(|path| format!(" --stack {path}")),
        );
        command.extend(self.case.as_ref().map(|case| format!(" --case {case}")));
        let worth_testing = match class {
            Class::Harmless
            | Class::ContainerGpuAccess
            | Class::FabricManager
            | Class::Network
            | Class::PeerFailed
            | Class::HostLimit
            | Class::Scheduler => false,
            Class::ShapeLimit => self.case.is_some(),
            Class::AppBug | Class::OutOfMemory | Class::Unknown => {
                self.case.is_some() || !self.statuses.is_empty()
            }
            _ => true,
        };
        worth_testing.then_some(command)
    }
}

/// Those of the first error, of other errors and of the rest, each by their distance from the error.
fn hosts(facts: &Facts, errors: &[Quote], peer: Option<&str>) -> Vec<String> {
    let first = errors.first().map_or(0, |error| error.line);
    let mut ranked = Vec::from_iter(peer.map(|peer| ((0, 1), peer)));
    for error in errors {
        if let Some((name, line)) = &error.origin.host {
            let tier = if *line != error.line { 2 } else { u8::from(error.line != first) };
            ranked.push(((tier, line.abs_diff(first)), name));
        }
    }
    for host in &facts.hosts {
        let tier = if host.is_on_error { 2 } else { 3 };
        ranked.push(((tier, host.line.abs_diff(first)), &host.name));
    }
    ranked.sort_by_key(|&(rank, _)| rank);
    let mut names = Vec::<String>::new();
    for (_, name) in ranked {
        if names.len() < MOST_HOSTS && names.iter().all(|known| known != name) {
            names.push(name.to_owned());
        }
    }
    names
}
