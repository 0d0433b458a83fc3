//! GPUs by how far they lag their peers.

use gpuvitals_model::{history::Outlier, text::gpu_label};
use maud::{Markup, html};

use super::{
    PageContext, PageResult,
    frame::{Page, Section, Simulated},
    links, paging, parts,
    wording::{many, signed},
};

pub(super) fn page(context: &PageContext<'_>) -> PageResult {
    context.query.only(&["gpu_model", "case", "page"])?;
    let all = context.fleet.outliers(context.snapshot, &context.query.outliers())?;
    let simulated = Simulated::among(all.iter().map(|it| it.simulated));
    let paged = paging::of(&all, "outliers", &context.query)?;
    let row = |it: &Outlier| {
        html! {
            tr {
                td { (parts::node(&it.node)) (simulated.tag(it.simulated)) }
                td { b { (signed(it.slower_pct)) } }
                td { (gpu_label(&it.gpu, it.index, it.pci_address.as_deref())) }
                td.soft { (it.gpu_model) }
                td { (signed(it.worst_pct)) " " a href=(links::plot(&it.node, &it.worst_case)) { code { (it.worst_case) } } }
            }
        }
    };
    let rows: Markup = html! { @for gpu in paged.items { (row(gpu)) } };
    let body = html! {
        header.lead {
            div {
                h1 { "GPUs that lag" }
                p.soft {
                    (many(all.len(), "GPU")) ", each in its last three runs against the median of those with its \
                    model and stack. Sound GPUs differ by a few percent."
                }
            }
        }
        section.card {
            @if all.is_empty() { p.nothing { "No two GPUs of one model have been timed yet." } } @else {
                (parts::table("GPUs that lag", &["Node", "Slower", "GPU", "Model", "Worst case"], rows))
            }
            (paged.controls)
        }
    };
    let json = Some(context.query.clone().without("page").at("outliers"));
    Ok(Page {
        section: Some(Section::Outliers),
        title: "GPUs that lag".into(),
        simulated,
        json,
        body,
    })
}
