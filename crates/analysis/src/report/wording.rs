//! What a finding says to an operator: what happened, what to do, and how to see it again.

use std::collections::BTreeMap;

use gpuvitals_model::{
    Blame, component,
    finding::{CaseEffect, Finding, Kind, Standing},
    text::{count, shell_word},
};

use super::{Claim, Culprit};
use crate::history::Stay;
use crate::{
    signal::Signal,
    summary::CheckKind,
    version::{SELF_TEST, Version},
};

/// `a`, `a and b`, `a, b and c`.
pub(crate) fn list<T: ToString>(items: impl IntoIterator<Item = T>, conjunction: &str) -> String {
    let mut items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} {conjunction} {last}", items.join(", ")) }
}

/// The versions that each changed component came from.
fn origins(finding: &Finding) -> BTreeMap<(&str, &str), String> {
    let components = finding.changes.chunk_by(|a, b| a.component == b.component);
    components
        .map(|all| {
            ((&*all[0].component, &*all[0].to), list(all.iter().map(|change| &change.from), "or"))
        })
        .collect()
}

pub(super) fn summary(
    finding: &Finding,
    worst: &Claim,
    gpu_label: &dyn Fn(&str, &str) -> String,
) -> String {
    let cases = count(finding.cases.len(), "case");
    let size = finding.effect_pct.unwrap_or_default();
    let size = format!("{}{size:.1}%", if finding.cases.len() > 1 { "up to " } else { "" });
    let harm = match finding.kind {
        Kind::Slower => format!("{size} slower in {cases}"),
        Kind::MoreMemory => format!("{size} more memory in {cases}"),
        Kind::WrongResult => format!("wrong results in {cases}"),
        Kind::Failure if is_absence(worst) => format!("{cases} no longer measured"),
        Kind::Failure
            if worst
                .signal
                .as_ref()
                .and_then(Signal::probe)
                .is_some_and(|it| *it.check == CheckKind::AllGpus) =>
        {
            "a GPU is missing from its runs".into()
        }
        Kind::Failure => {
            let how = finding.class.map_or("unsupported".into(), |class| class.to_string());
            if finding.cases.is_empty() {
                format!("cannot be tested ({how})")
            } else {
                format!("{cases} failing ({how})")
            }
        }
        Kind::Silent => "stopped reporting".into(),
        Kind::Xid => format!("more {}", list(&finding.events, "and")),
        Kind::NumericsChanged => format!("different output bits, still correct, in {cases}"),
    };
    let nodes = count(finding.nodes.len(), "node");
    match &worst.culprit {
        Culprit::Upgrade { .. } => {
            let changes = origins(finding)
                .into_iter()
                .map(|((name, to), from)| format!("{name} {from} to {to}"));
            let upgraded = count(finding.upgraded_nodes as usize, "upgraded node");
            format!("{}: {harm}, on {} of {upgraded}", list(changes, "with"), finding.nodes.len())
        }
        Culprit::Gpu { node, uuid } => format!("{} of {node}: {harm}", gpu_label(node, uuid)),
        Culprit::Node(node) => format!("node {node}: {harm}"),
        Culprit::Rack(rack) => format!("rack {rack}: {harm}, on {nodes}"),
        Culprit::Unknown => format!("{nodes} at once: {harm}"),
    }
}

/// What it costs the recorded jobs whose estimated time it has moved.
pub(super) fn job_costs(cases: &[CaseEffect]) -> impl Iterator<Item = String> {
    cases.iter().filter_map(|it| {
        Some(format!(
            "; job {} spends about {:.1}% longer in the libraries",
            it.case.job()?,
            it.effect_pct?
        ))
    })
}

pub(super) fn advice(finding: &Finding, worst: &Claim) -> String {
    let is_open = finding.status != Standing::Recovered;
    let is_lone = matches!(worst.culprit, Culprit::Gpu { .. } | Culprit::Node(_));
    // A node that blames its GPU does not know that others have the same trouble.
    let from_the_node = (worst.fault.as_ref())
        .filter(|it| is_open && !it.advice.is_empty() && (is_lone || it.blame != Blame::Gpu));
    let mut advice = match &worst.culprit {
        Culprit::Upgrade { versions, is_combination } => {
            for_upgrade(finding, versions, *is_combination)
        }
        _ if !is_open => vec!["Nothing needs doing unless it comes back.".into()],
        // The node knows the error, and the fleet has nothing to add.
        _ if is_lone && from_the_node.is_some() && !is_software(worst) => vec![],
        culprit => vec![for_place(finding.kind, culprit, worst)],
    };
    advice.extend(from_the_node.map(|fault| fault.advice.clone()));
    if is_open && is_lone && finding.kind == Kind::WrongResult && !is_software(worst) {
        advice.push("After a repair, a burn-in that passes closes this finding.".into());
    }
    advice.join(" ")
}

fn is_software(claim: &Claim) -> bool {
    matches!(claim.culprit, Culprit::Node(_))
        && claim.fault.as_ref().is_some_and(|it| it.blame == Blame::Stack || it.class.is_none())
}

fn is_absence(claim: &Claim) -> bool {
    matches!(claim.signal, Some(Signal::Absence(_)))
}

fn for_upgrade(finding: &Finding, versions: &[Version], is_combination: bool) -> Vec<String> {
    let new = list(versions, "with");
    let old =
        list(origins(finding).into_iter().map(|((name, _), from)| format!("{name} {from}")), "and");
    let mut advice = vec![match (finding.status, finding.kind) {
        (_, Kind::NumericsChanged) => format!("Nothing is wrong, and the rollout may go on. Tell those who need bit-for-bit repeatable results that {new} changes them."),
        _ if versions.iter().all(|version| *version.component == SELF_TEST) => "The self-tests themselves changed, so no driver or library is blamed. Run the case with the previous release of gpuvitals to see whether the trouble is new or newly found.".into(),
        (Standing::Recovered, _) => format!("The nodes have recovered. {new} stays barred until this finding is acknowledged."),
        (_, Kind::WrongResult) => format!("Stop the rollout and go back to {old}. Treat what jobs have computed on {new} as suspect."),
        (_, Kind::Slower | Kind::MoreMemory) => format!("Pause the rollout and go back to {old}, or accept the cost with `gpuvitals acknowledge {} --note 'we accept this cost'`.", finding.id),
        (_, Kind::Silent) => format!("Stop the rollout, read the consoles of these nodes, and go back to {old}."),
        _ => format!("Stop the rollout and go back to {old}."),
    }];
    let breaks = matches!(finding.kind, Kind::WrongResult | Kind::Failure)
        && finding.status != Standing::Recovered;
    if breaks && versions.iter().any(|version| component::is_node_wide(&version.component)) {
        advice.push("Every job on these nodes runs it, so roll them back or drain them.".into());
    }
    if is_combination {
        advice.push("Each change is harmless alone and only the combination fails, so undoing one is enough.".into());
    } else if let [first, rest @ ..] = versions
        && !rest.is_empty()
    {
        advice.push(format!("The data cannot tell these changes apart. To split them, give a few nodes {first} without {}, and a few the reverse.", list(rest, "or")));
    }
    if finding.status == Standing::Suspected {
        advice.extend(match finding.kind {
            Kind::NumericsChanged => None,
            Kind::Slower | Kind::MoreMemory => Some("To confirm it, roll one node back, or keep the old stack under test beside the new one.".into()),
            _ => Some("A node can also fail on its own. To confirm it, upgrade one more drained node in another rack.".into()),
        });
    }
    advice
}

fn for_place(kind: Kind, culprit: &Culprit, worst: &Claim) -> String {
    match (culprit, kind) {
        _ if is_absence(worst) => "Find out why it is skipped or left out. If that is on purpose, acknowledge this finding, and the gate stops waiting for it.",
        (Culprit::Unknown, _) if worst.signal.is_some() => "The data cannot show whether the version or something else is behind it. Roll a few of these nodes back to find out, or acknowledge this finding to let the rollout go on.",
        (Culprit::Node(_), Kind::Xid) => "Like nodes do not log it this often. Drain the node and have its GPUs checked.",
        (Culprit::Gpu { .. }, Kind::Slower) => "Its siblings are faster. Check its clocks, power limit and cooling; drain the node and reset the GPU, and replace it if it stays slow.",
        (Culprit::Gpu { .. }, _) => "Drain the node and reset the GPU. Replace it if it fails again.",
        (Culprit::Node(_), Kind::Slower) => "Like nodes on the same versions are faster. Check its fans, power limits and clocks, and what else runs on it.",
        (Culprit::Node(_), Kind::Silent) => "Check that the node is up and its agent is running, or retire it.",
        _ if is_software(worst) => "No version change explains it, but it looks like software. Compare this node's stack with a healthy one's (`gpuvitals inventory`) before draining it.",
        (Culprit::Node(_), _) => "No upgrade explains it. Drain the node, read its kernel log and reboot it.",
        (Culprit::Rack(_), Kind::Slower) => "Nodes elsewhere with the same versions are faster. Check the rack's cooling and power.",
        (Culprit::Rack(_), _) => "Nodes elsewhere are fine. Check the rack's power and network.",
        (_, Kind::Slower) => "No version change explains it. Look for what these nodes share: the hall's cooling, a power cap, a setting that is not tracked.",
        (_, Kind::Silent) => "No version change explains it. Check the network between these nodes and the collector.",
        _ => "No version change explains it. Look for what these nodes share, such as a file system or a setting, before draining any.",
    }
    .into()
}

/// For the worst case on one of the nodes: a test of it if it fails and an agent can run it, and else
/// its results, which have the earlier times to compare with.
pub(super) fn reproduce(worst: &Claim, stay: Stay<'_>) -> Option<String> {
    let (node, stack) = (&*stay.node.name, &*stay.unit.cohort.stack);
    // Such a name would be taken for a flag.
    let (before, after) = match shell_word(node) {
        word if node.starts_with('-') => (String::new(), format!(" -- {word}")),
        word => (format!(" {word}"), String::new()),
    };
    let case =
        worst.case.as_ref().map_or_else(String::new, |it| format!(" --case {}", shell_word(it)));
    let can_be_run =
        stay.node.has_agent && worst.case.as_ref().is_none_or(|name| name.case().is_some());
    match worst.kind {
        Kind::Silent | Kind::Xid => None,
        Kind::WrongResult | Kind::Failure if can_be_run => Some(format!(
            "gpuvitals retest{before} --stack {}{case} --wait{after}",
            shell_word(stack)
        )),
        _ => Some(format!("gpuvitals history{before}{case}{after}")),
    }
}
