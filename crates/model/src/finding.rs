//! A finding: one cause and one kind of harm, across all the cases that show it.

use std::{collections::BTreeSet, fmt};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{CaseName, Class};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub id: String,
    pub cause: Cause,
    pub kind: Kind,
    pub status: Standing,
    /// Empty unless the cause is an upgrade. Several components mean that the data cannot tell
    /// them apart, or that only their combination fails.
    pub changes: Vec<Change>,
    pub gpu_models: Vec<String>,
    pub stacks: Vec<String>,
    /// Worst first.
    pub cases: Vec<CaseName>,
    pub nodes: Vec<String>,
    /// Of the worst case. A fall in throughput is given as the rise in time that it amounts to.
    pub effect_pct: Option<f64>,
    pub advice: String,
    /// What happened, in a sentence.
    pub summary: String,
    /// The 95% interval of the effect.
    pub interval_pct: Option<[f64; 2]>,
    /// UUIDs, when the cause is a GPU.
    pub gpus: Vec<String>,
    pub racks: Vec<String>,
    /// As in `Xid 119`.
    pub events: Vec<String>,
    pub class: Option<Class>,
    /// When it first showed.
    pub since: Option<Timestamp>,
    /// How many nodes took the change and could have shown the harm.
    pub upgraded_nodes: u32,
    /// How many nodes they were compared with.
    pub control_nodes: u32,
    /// A command that shows it again on an affected node.
    pub reproduce: Option<String>,
    /// Present while an operator's acknowledgement covers it.
    pub acknowledged: Option<Acknowledgement>,
    pub simulated: bool,
    /// Lists leave it out.
    pub evidence: Option<Evidence>,
}

impl Finding {
    /// A finding with nothing else filled in.
    pub fn new(id: impl Into<String>, cause: Cause, kind: Kind, status: Standing) -> Self {
        Self {
            id: id.into(),
            cause,
            kind,
            status,
            changes: Vec::new(),
            gpu_models: Vec::new(),
            stacks: Vec::new(),
            cases: Vec::new(),
            nodes: Vec::new(),
            effect_pct: None,
            advice: String::new(),
            summary: String::new(),
            interval_pct: None,
            gpus: Vec::new(),
            racks: Vec::new(),
            events: Vec::new(),
            class: None,
            since: None,
            upgraded_nodes: 0,
            control_nodes: 0,
            reproduce: None,
            acknowledged: None,
            simulated: false,
            evidence: None,
        }
    }

    /// What an upgrade leads to, as in `cudnn 9.20 with driver 580`.
    pub fn upgrade(&self) -> String {
        let targets = self.changes.iter().map(|it| format!("{} {}", it.component, it.to));
        Vec::from_iter(BTreeSet::from_iter(targets)).join(" with ")
    }

    /// What its summary starts with, as in `GPU 3 (0000:3b:00.0) of gpu07`.
    pub fn subject(&self) -> &str {
        self.summary.split_once(": ").map_or(&self.summary, |(subject, _)| subject)
    }

    /// Whether someone should be told of it.
    pub fn needs_attention(&self) -> bool {
        self.status != Standing::Recovered && self.acknowledged.is_none()
    }

    /// Whether it bars the versions that its changes lead to. Recovering does not lift the bar.
    pub fn stops_rollout(&self) -> bool {
        self.cause == Cause::Upgrade
            && self.kind != Kind::NumericsChanged
            && self.acknowledged.is_none()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Change {
    pub component: String,
    pub from: String,
    pub to: String,
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} to {}", self.component, self.from, self.to)
    }
}

crate::words! {
    pub enum Cause {
        Upgrade,
        Gpu,
        Node,
        Rack,
        Unknown,
    }
}

crate::words! {
    /// Ordered from gravest to mildest.
    pub enum Kind {
        WrongResult,
        Failure,
        Silent,
        Xid,
        Slower,
        MoreMemory,
        NumericsChanged,
    }
}

crate::words! {
    pub enum Standing {
        Confirmed,
        Suspected,
        Recovered,
    }
}

/// What a finding rests on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    /// The reasoning, a sentence a step.
    pub notes: Vec<String>,
    /// Worst first.
    pub cases: Vec<CaseEffect>,
    /// Of the worst case: affected nodes first, then others for comparison. Long lists are cut.
    pub nodes: Vec<NodeEvidence>,
    /// The worst case measures a throughput. Its changes are given as the rise in time all the same.
    #[serde(default)]
    pub is_throughput: bool,
}

/// How far one case moved.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CaseEffect {
    pub case: CaseName,
    pub effect_pct: Option<f64>,
    pub interval_pct: Option<[f64; 2]>,
    pub nodes: u32,
}

/// One node, before and after.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeEvidence {
    pub node: String,
    /// Empty if it is not known.
    #[serde(default)]
    pub gpu_model: String,
    pub role: Role,
    /// When the node changed; for a control, when the nodes that it is compared with did.
    pub at: Timestamp,
    /// As people read it: `1.386 ms`, `pass`.
    pub before: String,
    pub after: String,
    pub change_pct: Option<f64>,
    /// Its runs around that time, for plots.
    pub readings: Vec<Reading>,
}

crate::words! {
    pub enum Role {
        Affected,
        /// It took the change and does not show the harm.
        Unaffected,
        Control,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub time: Timestamp,
    /// Above the node's level before the change; higher is worse.
    pub change_pct: f64,
}

/// An operator's acceptance of a finding as it then stood.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Acknowledgement {
    /// The finding's id.
    pub finding: String,
    pub note: String,
    /// Empty where it is not known.
    #[serde(default)]
    pub author: String,
    pub time: Timestamp,
    pub cause: Cause,
    pub cases: Vec<CaseName>,
    pub events: Vec<String>,
    pub effect_pct: Option<f64>,
}

impl Acknowledgement {
    pub fn of(finding: &Finding, note: impl Into<String>, time: Timestamp) -> Self {
        Self {
            finding: finding.id.clone(),
            note: note.into(),
            author: String::new(),
            // A node's clock may be ahead, and what begins after this time counts as a relapse.
            time: finding.since.map_or(time, |since| since.max(time)),
            cause: finding.cause,
            cases: finding.cases.clone(),
            events: finding.events.clone(),
            effect_pct: finding.effect_pct,
        }
    }

    /// The note, and who wrote it.
    pub fn signed(&self) -> String {
        if self.author.is_empty() {
            self.note.clone()
        } else {
            format!("{} ({})", self.note, self.author)
        }
    }

    /// It lapses when the harm spreads to new cases or doubles. The analysis also ends it at a relapse.
    pub fn covers(&self, finding: &Finding) -> bool {
        let doubled =
            self.effect_pct.zip(finding.effect_pct).is_some_and(|(then, now)| now >= 2.0 * then);
        self.cause == finding.cause
            && !doubled
            && finding.cases.iter().all(|case| self.cases.contains(case))
            && finding.events.iter().all(|event| self.events.contains(event))
    }
}

/// A defect that a library version has had from its first run. It is old news, not an alarm.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Advisory {
    /// The library, or `stack` when the defect cannot be laid on one.
    pub component: String,
    pub version: String,
    pub class: Class,
    pub cases: Vec<CaseName>,
    pub stacks: Vec<String>,
    pub gpu_models: Vec<String>,
    pub node_count: u32,
    pub message: String,
    pub advice: String,
}

/// Which findings a query asks for. The default asks for all.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Filter {
    pub component: Option<String>,
    /// Any whole words of the model's name.
    pub gpu_model: Option<String>,
    /// Leaves out findings that began earlier.
    pub since: Option<Timestamp>,
}

impl Filter {
    pub fn admits(&self, finding: &Finding) -> bool {
        let changed = |name: &String| {
            finding.changes.iter().any(|change| change.component.eq_ignore_ascii_case(name))
        };
        let on_model =
            |part: &String| finding.gpu_models.iter().any(|model| model_matches(model, part));
        self.component.as_ref().is_none_or(changed)
            && self.gpu_model.as_ref().is_none_or(on_model)
            && self.since.zip(finding.since).is_none_or(|(asked, began)| began >= asked)
    }

    /// An advisory has always been true, so no time leaves it out.
    pub fn admits_advisory(&self, advisory: &Advisory) -> bool {
        let on_model =
            |part: &String| advisory.gpu_models.iter().any(|model| model_matches(model, part));
        self.component.as_ref().is_none_or(|name| advisory.component.eq_ignore_ascii_case(name))
            && self.gpu_model.as_ref().is_none_or(on_model)
    }
}

/// Whether `part` is whole words of a GPU model's name: `a10` names an A10 but not an A100.
pub fn model_matches(model: &str, part: &str) -> bool {
    let words = |text: &str| {
        let words = text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty());
        words.fold(String::from(" "), |all, word| all + &word.to_lowercase() + " ")
    };
    words(model).contains(&words(part))
}
