//! `check` and `inventory` for people: a row for each case however many GPUs ran it, then what is
//! amiss, each cause once, and the verdict last.

use gpuvitals_model::{
    Case, CaseResult, Outcome, Run, Scope, Status, Versions,
    case::Subject,
    component,
    device::Device,
    health::Action,
    text::{bytes, count, seconds},
};
use gpuvitals_node::inventory::Node;
use gpuvitals_selftest::Plan;

use super::{bus_bandwidth, json::Report, known_limit, load};
use crate::output::Page;

/// How many cases are listed under one cause.
const EXAMPLES: usize = 8;

pub(super) fn describe(
    page: &mut Page,
    runs: &[Run],
    plan: &Plan,
    node: &Node,
    report: &Report<'_>,
) {
    describe_node(page, &plan.devices, node);
    for run in runs.iter().filter(|_| !plan.devices.is_empty()) {
        describe_stack(page, run);
        page.line("");
        let by_case =
            grouped(run.results.iter().filter(|result| !is_swept_shape(run, result)), |result| {
                &result.case
            });
        page.table(
            ["CASE", "RESULT", "TIME", "MEMORY"],
            by_case.iter().map(|results| row(run, results)),
        );
        describe_shortfalls(page, run, &plan.devices);
        describe_problems(page, run, node);
    }
    if !report.load.is_empty() {
        load::describe(page, &report.load);
    }
    page.line("");
    page.line(&report.summary);
}

pub(crate) fn describe_inventory(page: &mut Page, runs: &[Run], node: &Node) {
    describe_node(page, &node.devices, node);
    describe_boards(page, node);
    for run in runs {
        describe_stack(page, run);
        if !run.libraries.is_empty() {
            let rows = run.libraries.iter().map(|library| {
                let mark = if library.borrowed { " (borrowed)" } else { "" };
                [
                    library.name.clone(),
                    library.version.clone().unwrap_or_default(),
                    format!("{}{mark}", library.path),
                ]
            });
            page.table(["LIBRARY", "VERSION", "PATH"], rows);
        }
        describe_problems(page, run, node);
    }
}

/// What a repair ticket asks for.
fn describe_boards(page: &mut Page, node: &Node) {
    fn cell(value: Option<impl ToString>) -> String {
        value.map_or_else(|| "-".into(), |value| value.to_string())
    }
    let rows = node.readings.iter().map(|readings| readings.gpu()).map(|gpu| {
        [
            cell(gpu.index),
            cell(gpu.pci_address),
            cell(gpu.module_slot),
            cell(gpu.serial),
            cell(gpu.part_number),
            cell(gpu.counters.ecc_corrected),
            cell(gpu.counters.ecc_uncorrected),
            cell(gpu.counters.remapped_rows),
        ]
    });
    if !node.readings.is_empty() {
        page.table(
            ["GPU", "PCI", "SLOT", "SERIAL", "PART", "CORRECTED", "UNCORRECTED", "REMAPPED"],
            rows,
        );
    }
}

fn describe_node(page: &mut Page, devices: &[Device], node: &Node) {
    for device in devices {
        page.line(format!("GPU {}: {}, {}", device.index, device.gpu.model, device.gpu.uuid));
    }
    page.line(format!("Node: {}", listed(&node.versions, true)));
    for concern in &node.concerns {
        let gpu = concern.gpu.as_ref().map_or_else(String::new, |uuid| format!("{uuid}: "));
        let action = if concern.action == Action::None {
            String::new()
        } else {
            format!(" (action: {})", concern.action)
        };
        page.line(format!("  {}: {gpu}{}{action}", concern.health, concern.message));
        if let Some(problem) =
            node.problems.iter().find(|problem| problem.message == concern.message)
        {
            page.line(format!("    {}", problem.advice));
        }
    }
}

fn describe_stack(page: &mut Page, run: &Run) {
    page.line("");
    page.line(format!("Stack {}: {}", run.stack, listed(&run.versions, false)));
}

fn describe_problems(page: &mut Page, run: &Run, node: &Node) {
    for problem in run.problems.iter().filter(|problem| !node.problems.contains(problem)) {
        let label = if problem.scope == Scope::Stack { problem.class.into() } else { "note" };
        page.line("");
        page.line(format!("{label}: {}", problem.message));
        page.line(format!("  {}", problem.advice));
    }
}

fn describe_shortfalls(page: &mut Page, run: &Run, devices: &[Device]) {
    let shortfalls = run
        .results
        .iter()
        .filter(|result| result.outcome != Outcome::Pass && result.sweep.is_none());
    let causes = grouped(shortfalls, |result| match &result.outcome {
        Outcome::Fail(failure) => (<&str>::from(failure.class), &*failure.advice),
        other => (other.status().into(), other.message().unwrap_or_default()),
    });
    for results in causes {
        let cases = grouped(results.iter().copied(), |result| &result.case);
        let on_gpus = |results: &[&CaseResult]| {
            let numbers = results
                .iter()
                .filter_map(|result| devices.get(usize::from(result.gpu?)))
                .map(|device| device.index);
            let numbers: std::collections::BTreeSet<_> = numbers.collect();
            let numbers: Vec<_> = numbers.iter().map(u32::to_string).collect();
            if devices.len() == 1 {
                String::new()
            } else {
                format!(" on GPU {}", numbers.join(", "))
            }
        };
        let (outcome, scale) =
            (&results[0].outcome, format!("{}{}", count(cases.len(), "case"), on_gpus(&results)));
        page.line("");
        let Outcome::Fail(failure) = outcome else {
            page.line(format!(
                "{}, {scale}: {}",
                outcome.status(),
                outcome.message().unwrap_or_default()
            ));
            if let Some(limit) = known_limit(run, results[0]) {
                page.line(format!("  {} {}", limit.summary, limit.advice()));
            }
            continue;
        };
        page.line(format!("{}, {scale}:", failure.class));
        for results in
            grouped(cases.iter().map(|results| results[0]), |result| result.outcome.message())
                .iter()
                .take(EXAMPLES)
        {
            let more = if results.len() > 1 {
                format!(" and {} more", results.len() - 1)
            } else {
                String::new()
            };
            page.line(format!("  {}{more}", results[0].case));
            page.line(format!("    {}", results[0].outcome.message().unwrap_or_default()));
        }
        if cases.len() > EXAMPLES {
            page.line("  (--format json lists them all)");
        }
        page.line(format!("  {}", failure.advice));
    }
}

/// One case on all GPUs: its gravest status, and its slowest time.
fn row(run: &Run, results: &[&CaseResult]) -> [String; 4] {
    let with = |status| {
        results.iter().filter(|result| result.outcome.status() == status).collect::<Vec<_>>()
    };
    let gravest = [Status::Fail, Status::Pass, Status::Unsupported, Status::Skipped]
        .map(with)
        .into_iter()
        .find(|it| !it.is_empty());
    let gravest = gravest.unwrap_or_default();
    let mut word =
        gravest.first().map_or_else(String::new, |result| match (&result.outcome, &result.sweep) {
            (Outcome::Fail(failure), Some(_)) => format!("FAIL: {}", failure.message),
            (Outcome::Fail(failure), None) => format!("FAIL: {}", failure.class),
            (_, Some(sweep)) if !sweep.not_run.is_empty() => {
                format!("pass; {} not run", sweep.not_run.len())
            }
            (other, _) => other.status().to_string(),
        });
    if gravest.len() < results.len() {
        word += &format!(" ({} of {} GPUs)", gravest.len(), results.len());
    }
    if let Some(bandwidth) = results.iter().find_map(|result| bus_bandwidth(run, result)) {
        word += &format!(", bus {:.1} GB/s", bandwidth / 1e9);
    }
    let unit = match results[0].case.case() {
        Some(Case::Burn(_)) => Some("Top/s"),
        Some(Case::Hardware(_)) => Some("TB/s"),
        _ => None,
    };
    let rates =
        Vec::from_iter(results.iter().filter_map(|it| Some(format!("{:.1}", 1e-12 / it.cost()?))));
    if let Some(unit) = unit.filter(|_| !rates.is_empty()) {
        word += &format!(", {} {unit}", rates.join(" "));
    }
    let is_startup = |result: &CaseResult| {
        result.case.case().is_some_and(|case| case.spec().subject == Subject::Startup)
    };
    let time = |result: &&CaseResult| {
        result
            .seconds()
            .or(result.first_result_seconds.filter(|_| is_startup(result)).map(f64::from))
    };
    let slowest = results.iter().filter_map(time).max_by(f64::total_cmp);
    let largest = results.iter().filter_map(|result| result.memory_bytes).max();
    [
        results[0].case.to_string(),
        word,
        slowest.map(seconds).unwrap_or_default(),
        largest.map(bytes).unwrap_or_default(),
    ]
}

fn is_swept_shape(run: &Run, result: &CaseResult) -> bool {
    result.outcome != Outcome::Pass
        && run
            .results
            .iter()
            .flat_map(|other| &other.sweep)
            .any(|sweep| sweep.failed.contains(&result.case))
}

fn listed(versions: &Versions, of_the_node: bool) -> String {
    let versions = versions.iter().filter(|(name, _)| component::is_node_wide(name) == of_the_node);
    let versions: Vec<_> = versions.map(|(name, version)| format!("{name} {version}")).collect();
    if versions.is_empty() { "no CUDA libraries".into() } else { versions.join(", ") }
}

/// In the order in which each key first appears.
fn grouped<'a, K: PartialEq>(
    results: impl Iterator<Item = &'a CaseResult>,
    key: impl Fn(&'a CaseResult) -> K,
) -> Vec<Vec<&'a CaseResult>> {
    let mut groups: Vec<Vec<&CaseResult>> = Vec::new();
    for result in results {
        match groups.iter_mut().find(|group| key(group[0]) == key(result)) {
            Some(group) => group.push(result),
            None => groups.push(vec![result]),
        }
    }
    groups
}
