//! A component that differs from run to run has no rollouts, but one of its versions can still break
//! a case. At most every other run can be a change to one version, so it is to blame when nearly all
//! of a case's relapses come with such a change.

use gpuvitals_model::finding::{Change, Role, Standing};

use super::Present;
use crate::{
    clock::Tick,
    history::{count_nodes, group_by},
    report::{Claim, Culprit, MOST_ROWS, Row, Seen},
    stats::binomial_tail,
    version::{VARIOUS, version},
};

const CONFIRMS: f64 = 0.0001;

pub(super) fn claims(units: &[Present<'_>]) -> Vec<Claim> {
    let relapses = units
        .iter()
        .flat_map(|&unit| unit.current.relapses.iter().map(move |(at, it)| (unit, *at, it)));
    let mut claims = Vec::new();
    for all in
        group_by(relapses, |&(unit, column, _)| &unit.stay.unit.columns[column].check).into_values()
    {
        let total: u32 = all.iter().map(|it| it.2.count).sum();
        let with = all
            .iter()
            .flat_map(|&(unit, column, it)| it.with.iter().map(move |with| (with, unit, column)));
        for ((component, number), own) in group_by(with, |&(with, ..)| &with.0) {
            let count: u32 = own.iter().map(|it| it.0.1).sum();
            let troubles = Vec::from_iter(own.iter().filter_map(|&(_, unit, column)| {
                unit.current.troubles.iter().find(|it| it.0 == column)
            }));
            let fault = troubles.iter().map(|it| &it.1.fault).min();
            let Some(fault) = fault.filter(|_| {
                10 * count >= 9 * total
                    && binomial_tail(count as usize, total as usize, 0.5) <= CONFIRMS
            }) else {
                continue;
            };
            let stays = || own.iter().map(|it| it.1.stay);
            let standing =
                if count_nodes(stays()) > 1 { Standing::Confirmed } else { Standing::Suspected };
            let culprit = Culprit::Upgrade {
                versions: vec![version(component, number)],
                is_combination: false,
            };
            let since = troubles.iter().map(|it| it.1.first).fold(Tick::MAX, Tick::min);
            let seen = Seen::Words { before: "pass", after: "fail" };
            claims.push(Claim {
                case: own[0].1.case(own[0].2).cloned(),
                fault: Some(fault.clone()),
                affected: stays().map(|stay| (stay.id, f32::MAX)).collect(),
                explains: stays().map(|stay| stay.id).collect(),
                changes: [Change { component: component.clone(), from: VARIOUS.into(), to: number.clone() }].into(),
                since,
                notes: vec![format!("Runs differ in {component}. Of {total} times that it began to fail, {count} came with {number}.")],
                rows: stays().take(MOST_ROWS).map(|stay| Row::new(stay, Role::Affected, since, seen.clone())).collect(),
                ..Claim::new(culprit, fault.kind, standing)
            });
        }
    }
    claims
}
