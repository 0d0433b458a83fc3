//! Rollouts: how far each has got, and what the gate says of it.

use gpuvitals_model::{
    rollout::{GateQuery, Rollout, Verdict},
    text::few,
};
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use super::{
    PageContext, PageResult, findings,
    frame::{Page, Section, Simulated},
    links, paging,
    parts::{self, Tone, fact},
    wording::{many, number, signed},
};

/// How long a rollout counts as in progress after it last reached a node.
const LATELY: SignedDuration = SignedDuration::from_hours(7 * 24);

/// One that must stop stays in view for as long as any node runs it.
pub(super) fn is_current(rollout: &Rollout, now: Timestamp) -> bool {
    let is_unsettled = match rollout.verdict {
        Verdict::Stop => true,
        Verdict::Wait => rollout.nodes_remaining > 0,
        Verdict::Go => false,
    };
    rollout.nodes_running > 0 && (is_unsettled || now.duration_since(rollout.latest) < LATELY)
}

pub(super) fn page(context: &PageContext<'_>) -> PageResult {
    let rollouts = context.snapshot.analysis.rollouts();
    let simulated = Simulated::among(rollouts.iter().map(|rollout| rollout.simulated));
    context.query.only(&["page"])?;
    let paged = paging::of(rollouts, "rollouts", &context.query)?;
    let body = html! {
        header.lead {
            div {
                h1 { "Rollouts" }
                p.soft { "Each version that nodes have changed to, the newest first, with the gate's verdict" }
            }
        }
        @for rollout in paged.items { (in_full(context, rollout, simulated)) }
        @if rollouts.is_empty() { section.card { p.nothing { "No node has changed a version yet." } } }
        (paged.controls)
    };
    let (section, json) = (Some(Section::Rollouts), Some("upgrades".into()));
    Ok(Page { section, title: "Rollouts".into(), simulated, json, body })
}

pub(super) fn brief(context: &PageContext<'_>, rollout: &Rollout, simulated: Simulated) -> Markup {
    html! {
        article.rollout id=(links::running(&rollout.component, &rollout.to)) {
            div.between {
                h3 {
                    a href=(links::map(&rollout.component)) { (rollout.component) " " (rollout.to) }
                    (simulated.tag(rollout.simulated))
                }
                (verdict(rollout.verdict))
            }
            (progress(rollout))
            @match rollout.verdict {
                Verdict::Stop => (named_findings(context, rollout, 1)),
                Verdict::Wait => p.clamp { (rollout.reasons.join(" ")) }
                Verdict::Go => p { "Cleared on " (many(rollout.gpu_models.len().max(1), "GPU model")) "." }
            }
            @if rollout.verdict != Verdict::Stop && accepted(context, rollout) {
                p { "It comes at a cost that was accepted:" }
                (named_findings(context, rollout, 2))
            }
        }
    }
}

fn accepted(context: &PageContext<'_>, rollout: &Rollout) -> bool {
    let mut named = rollout.findings.iter().filter_map(|id| context.snapshot.analysis.finding(id));
    named.any(|finding| finding.acknowledged.is_some())
}

fn in_full(context: &PageContext<'_>, rollout: &Rollout, simulated: Simulated) -> Markup {
    let Rollout { component, to, speedups, fixes, .. } = rollout;
    let gaps = context.snapshot.analysis.gate(&GateQuery::new(component, to)).not_covered;
    let lines = |lines: &[String]| html! { @for line in lines { p { (line) } } };
    html! {
        section.card id=(links::running(component, to)) {
            header {
                h2 { (component) " " (to) " " (verdict(rollout.verdict)) (simulated.tag(rollout.simulated)) }
                span {
                    a href=(links::running(component, to)) { "Nodes" } " · "
                    a href=(links::map(component)) { "Map" }
                }
            }
            div.rollout { (progress(rollout)) }
            dl.facts.wide {
                (fact("Because", lines(&rollout.reasons)))
                @if !rollout.findings.is_empty() { (fact("Findings", named_findings(context, rollout, usize::MAX))) }
                @if !gaps.is_empty() { (fact("Not vouched for", lines(&gaps))) }
                @if let Some(best) = speedups.first() {
                    (fact("Faster", html! {
                        code { (best.case) } " (" (signed(best.effect_pct.unwrap_or_default())) " time)"
                        @if speedups.len() > 1 { " and " (speedups.len() - 1) " more" }
                    }))
                }
                @if !fixes.is_empty() { (fact("Fixes", html! { code { (few(fixes, 3)) } })) }
                @if !rollout.gpu_models.is_empty() { (fact("Models", few(&rollout.gpu_models, 6))) }
                (fact("Reached", html! {
                    (many(rollout.nodes_reached as usize, "node")) ", from " (parts::minute(rollout.started))
                    " to " (parts::minute(rollout.latest))
                }))
            }
        }
    }
}

fn verdict(verdict: Verdict) -> Markup {
    let tone = match verdict {
        Verdict::Go => Tone::Good,
        Verdict::Wait => Tone::Wait,
        Verdict::Stop => Tone::Bad,
    };
    parts::badge(tone, verdict)
}

fn progress(rollout: &Rollout) -> Markup {
    let running = rollout.nodes_running as usize;
    let all = running + rollout.nodes_remaining as usize;
    html! {
        (parts::meter(running, all))
        p.soft.between {
            span { "On " (number(running)) " of " (number(all)) " nodes" }
            span { "from " (few(&rollout.from, 2)) }
        }
    }
}

fn named_findings(context: &PageContext<'_>, rollout: &Rollout, most: usize) -> Markup {
    let named = rollout.findings.iter().filter_map(|id| context.snapshot.analysis.finding(id));
    let mut named = Vec::from_iter(named);
    named.sort_by_key(|finding| !finding.stops_rollout());
    html! {
        @for finding in named.into_iter().take(most) {
            p { a href=(links::finding(&finding.id)) { (findings::title(finding)) } }
        }
    }
}
