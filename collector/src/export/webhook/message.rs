//! The body of a call: a message that Slack shows as it is, with the finding beside it for
//! programs. Slack ignores the fields that it does not know.

use gpuvitals_model::{
    finding::Finding,
    hostlist,
    text::{count, printable, with_access},
};
use serde_json::{Value, json};

use super::{
    nodes::{NodeEvent, NodeNews},
    notification::{Event, Notification},
};
use crate::{site::Site, web::links};

/// Three such lines fit the 3,000 characters that Slack allows a block.
const LINE_BYTES: usize = 900;
/// Of a finding's nodes and cases.
const LISTED: usize = 100;

pub(super) fn message(event: Event, news: &Notification<'_>, site: &Site) -> Value {
    let lines =
        lines(event, news).into_iter().map(|line| with_access(&line, &site.flags).into_owned());
    let link = if news.finding.is_some() { links::finding(news.id) } else { "findings".into() };
    let finding = news.finding.map(|finding| {
        let mut brief = Finding { evidence: None, ..finding.clone() };
        brief.nodes.truncate(LISTED);
        brief.cases.truncate(LISTED);
        brief
    });
    let fields = json!({
        "event": event,
        "id": news.id,
        "replaces": news.replaces,
        "simulated": news.simulated,
        "node_count": news.finding.map(|finding| finding.nodes.len()),
        "finding": finding,
    });
    for_people(fields, lines, format!("{}{link}", site.page))
}

pub(super) fn node_message(
    event: NodeEvent,
    NodeNews { nodes, example, simulated, .. }: &NodeNews,
    page: &str,
) -> Value {
    let (state, list) = match event {
        NodeEvent::NodesFaulty => ("faulty", links::nodes("health", "faulty")),
        NodeEvent::NodesSilent => ("silent", links::nodes("health", "silent")),
        NodeEvent::NodesCleared => ("no longer faulty or silent", "nodes".into()),
    };
    let (label, verb) =
        (if *simulated { "[SIMULATED] " } else { "" }, if nodes.len() == 1 { "is" } else { "are" });
    let heading =
        format!("{label}{} {verb} {state}: {}", count(nodes.len(), "node"), hostlist::fold(nodes));
    let link = if let [node] = &nodes[..] { links::node(node) } else { list };
    let fields = json!({
        "event": event,
        "id": event,
        "replaces": [],
        "simulated": simulated,
        "node_count": nodes.len(),
        "nodes": nodes[..nodes.len().min(LISTED)],
        "finding": null,
    });
    for_people(fields, [heading].into_iter().chain(example.clone()), format!("{page}{link}"))
}

/// Adds the text. Only the link is markup, and what nodes gave of it is percent-encoded.
fn for_people(mut body: Value, lines: impl Iterator<Item = String>, url: String) -> Value {
    let text = Vec::from_iter(lines.map(|line| inert(&line))).join("\n");
    body["blocks"] = json!([
        {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}},
        {"type": "context", "elements": [{"type": "mrkdwn", "text": format!("<{url}>"), "verbatim": true}]},
    ]);
    (body["text"], body["url"]) = (format!("{text}\n{url}").into(), url.into());
    ["mrkdwn", "unfurl_links", "unfurl_media"].into_iter().for_each(|key| body[key] = false.into());
    body
}

fn lines(
    event: Event,
    Notification { id, finding, replaces, simulated, .. }: &Notification<'_>,
) -> Vec<String> {
    let label = if *simulated { "[SIMULATED] " } else { "" };
    let Some(Finding { status, summary, advice, .. }) = finding else {
        return vec![format!(
            "{label}Withdrawn: finding {id} has lost its evidence, or its nodes were retired."
        )];
    };
    let heading = match event {
        Event::Opened => format!("New finding, {status}"),
        Event::Revised => format!("Revised from {}, {status}", replaces.join(" and ")),
        Event::Confirmed => "Confirmed".into(),
        Event::Recovered | Event::Withdrawn => "Recovered".into(),
    };
    let evidence = format!("Evidence: gpuvitals regressions {id}");
    vec![format!("{label}{heading}: {summary}"), advice.clone(), evidence]
}

/// Slack reads `<!channel>` and `<https://…|…>` as a mention and a link.
fn inert(line: &str) -> String {
    let escaped = printable(line).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    match escaped.len() {
        ..=LINE_BYTES => escaped,
        _ => format!("{}…", &escaped[..escaped.floor_char_boundary(LINE_BYTES)]),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use gpuvitals_model::finding::{Cause, Kind, Standing};

    use super::{super::notification::news, *};

    #[test]
    fn a_withdrawal_says_whether_its_finding_was_simulated() {
        for (simulated, start) in [(true, "[SIMULATED] Withdrawn"), (false, "Withdrawn")] {
            for status in [Standing::Suspected, Standing::Confirmed] {
                let findings =
                    [Finding { simulated, ..Finding::new("f", Cause::Node, Kind::Slower, status) }];
                let (id, said) = news(&findings, |_| None, &BTreeMap::new())[0].changes().remove(0);
                let announced = BTreeMap::from([(id, said.unwrap())]);
                let body = message(
                    Event::Withdrawn,
                    &news(&[], |_| None, &announced)[0],
                    &Site::default(),
                );
                assert!(body["text"].as_str().unwrap().starts_with(start), "{body}");
                assert_eq!(body["simulated"], simulated);
            }
        }
    }

    #[test]
    fn text_from_nodes_can_neither_mention_nor_forge_a_line_nor_overflow() {
        let findings = [Finding {
            summary: "node <!channel>\nRecovered & <http://a|b>".into(),
            advice: "<é".repeat(5000),
            nodes: vec!["n".into(); 10_000],
            simulated: true,
            ..Finding::new("f1", Cause::Node, Kind::Slower, Standing::Suspected)
        }];
        let body = message(
            Event::Opened,
            &news(&findings, |_| None, &BTreeMap::new())[0],
            &Site::default(),
        );
        let text = body["text"].as_str().unwrap().strip_suffix("\nfindings/f1").unwrap();
        let start = r"[SIMULATED] New finding, suspected: node &lt;!channel&gt;\nRecovered &amp; ";
        assert!(text.starts_with(start) && text.ends_with("regressions f1"), "{text}");
        assert!(!text.contains(['<', '>']) && text.lines().count() == 3 && text.len() < 3000);
        assert_eq!(body["blocks"][0]["text"]["text"], text);
        assert_eq!(body["finding"]["summary"], findings[0].summary);
        assert_eq!(body["finding"]["nodes"].as_array().unwrap().len(), LISTED);
        assert_eq!(body["node_count"], 10_000);
    }
}
