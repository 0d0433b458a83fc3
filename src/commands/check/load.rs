//! How each GPU fared under a burn-in, from readings taken meanwhile.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use gpuvitals_model::readings::{Ecc, Readings, Throttle};
use gpuvitals_node::{health, host::Host, inventory::Node};
use serde::Serialize;

use crate::output::Page;

const READ_EVERY: Duration = Duration::from_secs(3);
/// Below this the GPU was between cases, or resting between pulses.
const LOADED_PCT: u32 = 80;

#[derive(Debug, Serialize)]
pub(super) struct Load {
    gpu: String,
    index: u32,
    /// The medians under load.
    sm_clock_mhz: Option<f32>,
    power_watts: Option<f32>,
    power_limit_watts: Option<f32>,
    peak_temperature_c: Option<u32>,
    throttles: BTreeSet<Throttle>,
    new_corrected_errors: Option<u64>,
    new_uncorrected_errors: Option<u64>,
}

/// Does `work`, and leaves `node` with the concerns that came up meanwhile, such as new Xids.
pub(super) fn watching<T>(node: &mut Node, work: impl FnOnce() -> T) -> (T, Vec<Load>) {
    let (working, finished) = mpsc::channel::<()>();
    let watcher = thread::spawn(move || {
        let mut readings = Vec::new();
        loop {
            let is_last = finished.recv_timeout(READ_EVERY) != Err(RecvTimeoutError::Timeout);
            let mut node = health::examine(&Host::current());
            readings.append(&mut node.readings);
            if is_last {
                return (readings, node.concerns);
            }
        }
    });
    let outcome = work();
    drop(working);
    let (readings, concerns) =
        watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let is_new = |new: &_| !node.concerns.contains(new);
    node.concerns.extend(Vec::from_iter(concerns.into_iter().filter(is_new)));
    (outcome, node.readings.iter().map(|before| Load::of(before, &readings)).collect())
}

impl Load {
    fn of(before: &Readings, all: &[Readings]) -> Self {
        let own = || all.iter().filter(|it| it.uuid == before.uuid);
        let loaded = || own().filter(|it| it.utilization_pct >= Some(LOADED_PCT));
        let median = |read: fn(&Readings) -> Option<f32>| {
            let mut values = Vec::from_iter(loaded().filter_map(read));
            values.sort_by(f32::total_cmp);
            values.get(values.len() / 2).copied()
        };
        let new = |read: fn(&Ecc) -> Option<u64>| {
            read(&own().next_back()?.ecc)?.checked_sub(read(&before.ecc)?)
        };
        Self {
            gpu: before.uuid.clone(),
            index: before.index,
            sm_clock_mhz: median(|it| Some(it.sm_clock_mhz? as f32)),
            power_watts: median(|it| it.power_watts),
            power_limit_watts: before.power_limit_watts,
            peak_temperature_c: own().filter_map(|it| it.temperature_c).max(),
            throttles: loaded()
                .flat_map(|it| it.throttles.clone())
                .filter(|&it| it != Throttle::Idle)
                .collect(),
            new_corrected_errors: new(|ecc| ecc.corrected),
            new_uncorrected_errors: new(|ecc| ecc.uncorrected),
        }
    }
}

pub(super) fn describe(page: &mut Page, loads: &[Load]) {
    let shown = |value: Option<f64>| value.map_or("-".into(), |value| format!("{value:.0}"));
    let row = |load: &Load| {
        let [clock, power, limit] = [load.sm_clock_mhz, load.power_watts, load.power_limit_watts]
            .map(|it| shown(it.map(f64::from)));
        let [corrected, uncorrected] = [load.new_corrected_errors, load.new_uncorrected_errors]
            .map(|it| shown(it.map(|it| it as f64)));
        [
            load.index.to_string(),
            format!("{clock} MHz"),
            format!("{power} of {limit} W"),
            format!("{} °C", shown(load.peak_temperature_c.map(f64::from))),
            format!("{corrected} corrected, {uncorrected} not"),
            Vec::from_iter(load.throttles.iter().map(Throttle::to_string)).join(", "),
        ]
    };
    page.line("");
    page.table(
        ["GPU", "CLOCK", "POWER", "HOTTEST", "NEW ECC ERRORS", "THROTTLED BY"],
        loads.iter().map(row),
    );
    page.line("");
    page.line(
        "A pass does not rule out silent corruption: some faults show only under a particular job.",
    );
}
