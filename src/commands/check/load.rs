//! How each GPU fared under a burn-in, from readings taken meanwhile.

use std::{
    collections::BTreeSet,
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use gpuvitals_model::{
    Class,
    health::{Action, Concern, Health},
    readings::{Ecc, Readings, Throttle},
};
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
        let (mut readings, mut concerns, mut previous) = (Vec::new(), Vec::new(), Vec::new());
        loop {
            let is_last = finished.recv_timeout(READ_EVERY) != Err(RecvTimeoutError::Timeout);
            let mut node = health::examine(&Host::current());
            readings.append(&mut node.readings);
            // Heat passes with the load. One reading of it may be a moment between two cases.
            let has_lasted = |it: &Concern| is_last || is_among(&previous, it);
            add_new(&mut concerns, node.concerns.iter().filter(|it| has_lasted(it)).cloned());
            previous = node.concerns;
            if is_last {
                return (readings, concerns);
            }
        }
    });
    let outcome = work();
    drop(working);
    let (readings, concerns) =
        watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
    let loads = Vec::from_iter(node.readings.iter().map(|before| Load::of(before, &readings)));
    add_new(&mut node.concerns, loads.iter().filter_map(Load::fault).chain(concerns));
    (outcome, loads)
}

fn is_among(all: &[Concern], one: &Concern) -> bool {
    all.iter().any(|it| (&it.code, &it.gpu, it.health) == (&one.code, &one.gpu, one.health))
}

fn add_new(all: &mut Vec<Concern>, concerns: impl Iterator<Item = Concern>) {
    for concern in concerns {
        if !is_among(all, &concern) {
            all.push(concern);
        }
    }
}

impl Load {
    fn fault(&self) -> Option<Concern> {
        let errors = self.new_uncorrected_errors.filter(|&it| it > 0)?;
        Some(Concern {
            code: "ecc-uncorrected".into(),
            gpu: Some(self.gpu.clone()),
            health: Health::Faulty,
            class: Class::HardwareFault,
            message: format!(
                "GPU {} had uncorrectable memory errors under load ({errors})",
                self.index
            ),
            action: Action::Reset,
        })
    }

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
