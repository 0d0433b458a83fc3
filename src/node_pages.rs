//! Nodes as people read them: the fleet, worst first, and one node in full.

use std::{cmp::Reverse, collections::BTreeMap};

use gpuvitals_model::{
    Versions, component,
    health::{Action, Health},
    node::{NodeHistory, NodeStatus},
    text::{count, span},
};
use jiff::Timestamp;

use crate::{finding_pages::minute, output::Page};

/// What fits beside the other columns. One node's page has the whole of it.
const REASON_WIDTH: usize = 80;

/// As in `200 nodes: 1 faulty, 199 healthy`. `healths` counts nodes beyond those given.
pub(crate) fn tally(nodes: &[NodeStatus], mut healths: BTreeMap<Health, usize>) -> String {
    nodes.iter().for_each(|node| *healths.entry(node.health).or_default() += 1);
    let parts = healths.iter().rev().map(|(health, nodes)| format!("{nodes} {health}"));
    let total = healths.values().sum();
    let simulated = match nodes.iter().filter(|node| node.simulated).count() {
        0 => String::new(),
        all if all == nodes.len() => " (simulated)".to_owned(),
        _ if total > nodes.len() => " (some simulated)".to_owned(),
        some => format!(" ({some} simulated)"),
    };
    format!("{}{simulated}: {}", count(total, "node"), Vec::from_iter(parts).join(", "))
}

pub(crate) fn fleet(
    page: &mut Page,
    nodes: &[NodeStatus],
    unlisted: &BTreeMap<Health, usize>,
    now: Timestamp,
) {
    if nodes.is_empty() {
        return page.line(
            "No node has reported yet. Start `gpuvitals agent` on one, or `import` some history.",
        );
    }
    let mut sorted: Vec<_> = nodes.iter().collect();
    sorted.sort_by_key(|node| Reverse(node.health));
    page.table(
        ["NODE", "HEALTH", "ACTION", "RACK", "DRIVER", "RUNS", "STALEST TEST", "WHY"],
        sorted.into_iter().map(|node| {
            [
                labelled(node),
                format!(
                    "{}{}",
                    node.health,
                    if node.silenced_until.is_some() { " (silenced)" } else { "" }
                ),
                action(node.action),
                or_dash(node.rack.as_deref()),
                or_dash(node.versions.get(component::DRIVER).map(String::as_str)),
                node.runs.to_string(),
                ago(node.stalest_test, now),
                in_brief(node),
            ]
        }),
    );
    page.line("");
    page.line(tally(nodes, unlisted.clone()));
    if !unlisted.is_empty() {
        page.line(format!("These are the worst {}. --all lists them all.", nodes.len()));
    }
}

pub(crate) fn node(page: &mut Page, node: &NodeStatus, history: &NodeHistory, now: Timestamp) {
    let rack = node.rack.as_ref().map_or_else(String::new, |rack| format!(" in rack {rack}"));
    page.line(format!("{}{rack} is {}", labelled(node), node.health));
    if node.action != Action::None {
        page.line(format!("  action    {}", node.action));
    }
    if let Some((until, note)) = node.silenced_until.zip(node.silence_note.as_ref()) {
        page.line(format!("  silenced  until {}: {note}", minute(until)));
    }
    page.line(format!("  runs      {}, the last {}", node.runs, ago(node.last_run, now)));
    if node.last_heard.is_some() {
        let link = if node.connected { "connected" } else { "not connected" };
        page.line(format!("  agent     {link}, last heard {}", ago(node.last_heard, now)));
    }
    if !node.versions.is_empty() {
        page.line(format!("  versions  {}", versions(&node.versions)));
    }

    let label =
        |gpu: &Option<String>| or_dash(gpu.as_ref().map(|uuid| node.gpu_label(uuid)).as_deref());
    section(page, ["MAKES IT", "ACTION", "GPU", "BECAUSE"], &node.reasons, |reason| {
        let see = reason.finding.as_ref().map(|id| format!(" (see `gpuvitals regressions {id}`)"));
        [
            if reason.health == Health::Healthy {
                "(remark)".into()
            } else {
                reason.health.to_string()
            },
            action(reason.action),
            label(&reason.gpu),
            reason.message.clone() + &see.unwrap_or_default(),
        ]
    });
    section(page, ["GPU", "PCI", "UUID", "MODEL", "HEALTH", "LAST TEST"], &node.gpus, |gpu| {
        let (index, pci) = (
            or_dash(gpu.index.map(|it| it.to_string()).as_deref()),
            or_dash(gpu.pci_address.as_deref()),
        );
        let (uuid, model) = (or_dash(Some(&gpu.uuid)), or_dash(Some(&gpu.model)));
        [index, pci, uuid, model, gpu.health.to_string(), ago(gpu.last_tested, now)]
    });
    section(page, ["STACK", "LAST RUN", "VERSIONS"], &history.stacks, |stack| {
        [or_dash(Some(&stack.name)), ago(Some(stack.last_run), now), versions(&stack.versions)]
    });
    section(page, ["CHANGED", "COMPONENT", "FROM", "TO", "STACK"], &history.changes, |change| {
        let (from, to, stack) = (change.from.clone(), change.to.clone(), change.stack.as_deref());
        [minute(change.time), change.component.clone(), from, to, or_dash(stack)]
    });
    section(page, ["LOGGED", "EVENT", "TIMES", "GPU", "MESSAGE"], &history.events, |event| {
        let gpu = label(&event.gpu);
        [minute(event.time), event.title(), event.count.to_string(), gpu, event.message.clone()]
    });
}

fn section<T, const N: usize>(
    page: &mut Page,
    header: [&str; N],
    items: &[T],
    row: impl Fn(&T) -> [String; N],
) {
    if !items.is_empty() {
        page.line("");
        page.table(header, items.iter().map(row));
    }
}

fn labelled(node: &NodeStatus) -> String {
    if node.simulated { format!("{} (simulated)", node.name) } else { node.name.clone() }
}

/// The worst reason, and how many others there are.
fn in_brief(node @ NodeStatus { reasons, differences, .. }: &NodeStatus) -> String {
    let Some(worst) = reasons.first().filter(|_| differences.is_empty()) else {
        return differences.join("; ");
    };
    let mut text = node.explain(worst);
    if let Some((end, _)) = text.char_indices().nth(REASON_WIDTH) {
        text.replace_range(end.., "…");
    }
    if reasons.len() > 1 { format!("{text} (+{})", reasons.len() - 1) } else { text }
}

fn versions(versions: &Versions) -> String {
    Vec::from_iter(versions.iter().map(|(name, version)| format!("{name} {version}"))).join(", ")
}

fn action(action: Action) -> String {
    if action == Action::None { "-".to_owned() } else { action.to_string() }
}

fn or_dash(text: Option<&str>) -> String {
    text.filter(|text| !text.is_empty()).unwrap_or("-").to_owned()
}

fn ago(time: Option<Timestamp>, now: Timestamp) -> String {
    time.map_or_else(
        || "never".to_owned(),
        |time| format!("{} ago", span(now.duration_since(time))),
    )
}
