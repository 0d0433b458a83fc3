//! Gathers the differences between two stacks into findings, one for each kind of harm.

use std::collections::{BTreeMap, BTreeSet};

use gpuvitals_model::{
    Run,
    component::{DRIVER, LIBCUDA},
    finding::{Cause, Change, Evidence, Finding, Kind, Standing},
    text::count,
};

use super::differences::{self, Harm};

pub(super) fn of(before: &[Run], after: &[Run], counts: fn(&Harm) -> bool) -> Vec<Finding> {
    let mut by_kind: BTreeMap<Kind, Vec<Harm>> = BTreeMap::new();
    for harm in differences::harms(before, after).into_iter().filter(counts) {
        by_kind.entry(harm.kind).or_default().push(harm);
    }
    let finding = |(kind, mut harms): (Kind, Vec<Harm>)| {
        harms.sort_by(|a, b| b.effect_pct.unwrap_or(0.0).total_cmp(&a.effect_pct.unwrap_or(0.0)));
        let mut seen = BTreeSet::new();
        let cases: Vec<_> = harms
            .iter()
            .filter_map(|harm| harm.case.clone())
            .filter(|case| seen.insert(case.clone()))
            .collect();
        let note = |harm: &Harm| {
            harm.case.iter().map(|case| format!("{case}: ")).collect::<String>() + &harm.detail
        };
        Finding {
            changes: changes(before, after),
            gpu_models: after[0].gpus.iter().map(|gpu| gpu.model.clone()).collect(),
            stacks: vec![after[0].stack.clone()],
            effect_pct: harms[0].effect_pct,
            class: harms.iter().find_map(|harm| harm.class),
            summary: summary(kind, cases.len(), &after[0].stack),
            advice: harms
                .iter()
                .find_map(|harm| harm.advice.clone())
                .unwrap_or_else(|| advice(kind).into()),
            evidence: Some(Evidence {
                notes: harms.iter().map(note).collect(),
                ..Evidence::default()
            }),
            cases,
            ..Finding::new(format!("compare-{kind}"), Cause::Upgrade, kind, Standing::Confirmed)
        }
    };
    by_kind.into_iter().map(finding).collect()
}

pub(super) fn changes(before: &[Run], after: &[Run]) -> Vec<Change> {
    let (old, new) = (&before[0].versions, &after[0].versions);
    let components: BTreeSet<_> =
        old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name)).collect();
    let change = |component: &String| {
        // A stack that brings no libcuda has the driver's.
        let otherwise = if component == LIBCUDA { DRIVER } else { component };
        let [from, to] = [old, new].map(|versions| {
            versions
                .get(component)
                .or(versions.get(otherwise))
                .map_or("none", String::as_str)
                .to_owned()
        });
        Change { component: component.clone(), from, to }
    };
    components.into_iter().map(change).collect()
}

fn summary(kind: Kind, cases: usize, stack: &str) -> String {
    let harm = match kind {
        _ if cases == 0 => return format!("Stack {stack} is defective."),
        Kind::WrongResult => "gives wrong results",
        Kind::Slower => "is slower",
        Kind::MoreMemory => "needs more memory",
        Kind::NumericsChanged => "gives different bits",
        Kind::Failure | Kind::Silent | Kind::Xid => "fails",
    };
    format!("Stack {stack} {harm} in {}.", count(cases, "case"))
}

fn advice(kind: Kind) -> &'static str {
    match kind {
        Kind::Slower => "Time a real job that has these shapes before rolling out.",
        Kind::MoreMemory => {
            "Jobs that nearly fill the GPU may run out of memory. Try the largest before rolling out."
        }
        Kind::NumericsChanged => {
            "Both are correct, but results will not match earlier ones bit for bit."
        }
        _ => "Do not roll it out where jobs need these cases.",
    }
}
