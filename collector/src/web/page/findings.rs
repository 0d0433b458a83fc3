//! The list of findings and advisories, and how one finding is told in brief.

use gpuvitals_model::{
    Class,
    finding::{Advisory, Cause, Finding, Kind, Standing},
    text::{count, few},
};
use maud::{Markup, html};

use super::{
    PageContext, PageResult,
    frame::{Page, Section, Simulated},
    links, paging,
    parts::{self, Tone, prose},
    plot,
    wording::many,
};

pub(super) fn page(context: &PageContext<'_>) -> PageResult {
    context.query.only(&["component", "gpu_model", "since", "page"])?;
    let (filter, analysis) = (context.query.finding_filter()?, &context.snapshot.analysis);
    let findings = Vec::from_iter(analysis.findings().iter().filter(|it| filter.admits(it)));
    let advisories = analysis.advisories().iter().filter(|it| filter.admits_advisory(it));
    let advisories = Vec::from_iter(advisories);
    let open = findings.iter().filter(|finding| finding.needs_attention()).count();
    let simulated = Simulated::among(findings.iter().map(|finding| finding.simulated));
    let paged = paging::of(&findings, "findings", &context.query)?;
    let body = html! {
        header.lead {
            div {
                h1 { "Findings" }
                p.soft { (open) " open, " (findings.len() - open) " recovered or acknowledged" }
            }
        }
        section.card {
            h2.unseen { "The most pressing first" }
            @if let Some(warning) = context.snapshot.unknown_in(&filter) { p.nothing { (warning) } }
            @for finding in paged.items { (entry(context, finding, simulated)) }
            @if findings.is_empty() {
                p.nothing {
                    "No findings. For whether an upgrade has been tested enough, see "
                    a href="rollouts" { "its rollout" } "."
                }
            }
            (paged.controls)
        }
        @if !advisories.is_empty() {
            section.card {
                header {
                    h2 { "Advisories" }
                    span.soft { "Defects that a version has had from its first run" }
                }
                @for each in advisories { (advisory(each)) }
            }
        }
    };
    let json = Some(context.query.clone().without("page").at("findings"));
    Ok(Page { section: Some(Section::Findings), title: "Findings".into(), simulated, json, body })
}

pub(super) fn entry(context: &PageContext<'_>, finding: &Finding, simulated: Simulated) -> Markup {
    let now = context.snapshot.now();
    html! {
        article.entry id=(links::finding(&finding.id)) {
            (parts::icon(tone(finding)))
            div {
                h3 {
                    a href=(links::finding(&finding.id)) { (title(finding)) }
                    " " (standing(finding)) (simulated.tag(finding.simulated))
                }
                p.soft {
                    (reach(finding))
                    @if !finding.gpu_models.is_empty() { " · " (few(&finding.gpu_models, 2)) }
                    @if finding.since.is_some() { " · began " (parts::ago(finding.since, now)) }
                }
                @match &finding.acknowledged {
                    Some(accepted) => p { "Accepted: " (accepted.signed()) }
                    None => p { (prose(&context.addressed(&finding.advice))) }
                }
            }
            (plot::thumbnail(&context.fleet.with_readings(context.snapshot, finding)))
        }
    }
}

pub(super) fn standing(finding: &Finding) -> Markup {
    html! {
        span.tag { (finding.status) }
        @if finding.acknowledged.is_some() { " " span.tag { "acknowledged" } }
    }
}

pub(super) fn tone(finding: &Finding) -> Tone {
    match finding.kind {
        _ if finding.status == Standing::Recovered => Tone::Good,
        _ if finding.acknowledged.is_some() => Tone::Note,
        Kind::NumericsChanged => Tone::Note,
        _ if finding.stops_rollout() => Tone::Bad,
        Kind::WrongResult | Kind::Failure => Tone::Bad,
        Kind::Silent => Tone::Quiet,
        Kind::Xid | Kind::Slower | Kind::MoreMemory => Tone::Warn,
    }
}

/// The harm and its cause, as in `7.1% slower after driver 580.65.06`.
pub(super) fn title(finding: &Finding) -> String {
    let size = finding.effect_pct.unwrap_or_default();
    let harm = match finding.kind {
        Kind::Slower => format!("{size:.1}% slower"),
        Kind::MoreMemory => format!("{size:.1}% more memory"),
        Kind::WrongResult => "Wrong results".into(),
        Kind::Failure => match finding.class {
            None | Some(Class::Unknown) => "Failures".into(),
            Some(class) => format!("Failures ({class})"),
        },
        Kind::Silent => "Silence".into(),
        Kind::Xid => few(&finding.events, 2),
        Kind::NumericsChanged => "Different output bits".into(),
    };
    match finding.cause {
        Cause::Upgrade => format!("{harm} after {}", finding.upgrade()),
        Cause::Gpu => format!("{harm} on {}", finding.subject()),
        Cause::Node => format!("{harm} on {}", few(&finding.nodes, 1)),
        Cause::Rack => format!("{harm} in rack {}", few(&finding.racks, 1)),
        Cause::Unknown => format!("{harm} on {} at once", many(finding.nodes.len(), "node")),
    }
}

fn reach(finding: &Finding) -> String {
    let nodes = match finding.cause {
        Cause::Upgrade => {
            format!(
                "{} of {}",
                finding.nodes.len(),
                many(finding.upgraded_nodes as usize, "upgraded node")
            )
        }
        Cause::Gpu => many(finding.gpus.len(), "GPU"),
        _ => many(finding.nodes.len(), "node"),
    };
    match finding.cases.len() {
        0 => nodes,
        cases => format!("{nodes} · {}", count(cases, "case")),
    }
}

fn advisory(advisory: &Advisory) -> Markup {
    let Advisory { component, version, class, .. } = advisory;
    html! {
        article.entry {
            (parts::icon(Tone::Note))
            div {
                h3 { (component) " " (version) " " span.tag { (class) } }
                p.soft {
                    (many(advisory.node_count as usize, "node"))
                    @if !advisory.cases.is_empty() { " · " code { (few(&advisory.cases, 2)) } }
                }
                p { (advisory.message) }
                p { (prose(&advisory.advice)) }
            }
        }
    }
}
