//! Which value stands when two rows tell of the same thing.

use std::cmp::Ordering;

use gpuvitals_model::{CaseResult, Gpu, GpuEvent, Measure, Outcome, Status, Versions, component};

/// A component, and the versions that two rows give for it.
pub(super) type TwoVersions = (String, [String; 2]);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Prefer {
    Old,
    New,
    /// Goes by the values alone.
    Neither,
}

/// Settles disagreements, and remembers whether there was one.
pub(super) struct Resolver {
    pub(super) prefer: Prefer,
    pub(super) disagreed: bool,
}

impl Resolver {
    pub(super) fn new(prefer: Prefer) -> Self {
        Self { prefer, disagreed: false }
    }

    /// `order` puts first the value to keep when neither side is preferred.
    pub(super) fn pick<T: PartialEq>(
        &mut self,
        old: &mut T,
        new: T,
        order: impl FnOnce(&T, &T) -> Ordering,
    ) {
        if *old == new {
            return;
        }
        self.disagreed = true;
        if self.prefer == Prefer::New
            || (self.prefer == Prefer::Neither && order(&new, old).is_lt())
        {
            *old = new;
        }
    }

    /// The default stands for an empty cell, which gives way to any value.
    pub(super) fn fill_by<T: Default + PartialEq>(
        &mut self,
        old: &mut T,
        new: T,
        order: impl FnOnce(&T, &T) -> Ordering,
    ) {
        if *old == T::default() {
            *old = new;
        } else if new != T::default() {
            self.pick(old, new, order);
        }
    }

    pub(super) fn fill<T: Default + Ord>(&mut self, old: &mut T, new: T) {
        self.fill_by(old, new, T::cmp);
    }

    pub(super) fn versions(
        &mut self,
        old: &mut Versions,
        new: Versions,
    ) -> Result<(), TwoVersions> {
        for (component, version) in new {
            match old.get_mut(&component) {
                None => drop(old.insert(component, version)),
                Some(known) if *known == version => {}
                // The GPUs of one node may well differ in their VBIOS.
                Some(known) if self.prefer == Prefer::Neither && component != component::VBIOS => {
                    return Err((component, [known.clone(), version]));
                }
                Some(known) => self.fill(known, version),
            }
        }
        Ok(())
    }

    pub(super) fn gpu(&mut self, old: &mut Gpu, new: Gpu) {
        let Gpu {
            uuid: _,
            model,
            pci_address,
            vbios,
            memory_bytes,
            temperature_c,
            shared,
            index,
            serial,
            part_number,
            module_slot,
            counters,
        } = new;
        self.fill(&mut old.model, model);
        self.fill(&mut old.pci_address, pci_address);
        self.fill(&mut old.vbios, vbios);
        self.fill(&mut old.memory_bytes, memory_bytes);
        self.fill(&mut old.shared, shared);
        self.fill(&mut old.index, index);
        self.fill(&mut old.serial, serial);
        self.fill(&mut old.part_number, part_number);
        self.fill(&mut old.module_slot, module_slot);
        self.fill(&mut old.counters, counters);
        // A GPU warms up from case to case, which is no disagreement.
        let hottest = |one: &Option<f32>, other: &Option<f32>| by_number(other, one);
        Self::new(self.prefer).fill_by(&mut old.temperature_c, temperature_c, hottest);
    }

    pub(super) fn result(&mut self, old: &mut CaseResult, new: CaseResult) {
        match (is_unmeasured(old), is_unmeasured(&new)) {
            (false, true) => return,
            (true, false) => return *old = new,
            _ => {}
        }
        if old.outcome.status() != new.outcome.status() {
            return self
                .pick(old, new, |one, other| weight(&one.outcome).cmp(&weight(&other.outcome)));
        }
        self.pick(&mut old.outcome, new.outcome, by_text);
        self.fill_by(&mut old.measure, new.measure, |one, other| {
            by_number(&cost(*one), &cost(*other))
        });
        self.fill(&mut old.memory_bytes, new.memory_bytes);
        self.fill(&mut old.workspace_bytes, new.workspace_bytes);
        self.fill(&mut old.peak_bytes, new.peak_bytes);
        self.fill_by(&mut old.first_result_seconds, new.first_result_seconds, by_number);
        self.fill(&mut old.digest, new.digest);
        self.fill(&mut old.engine, new.engine);
        self.fill_by(&mut old.sweep, new.sweep, by_text);
    }

    pub(super) fn event(&mut self, old: &mut GpuEvent, new: GpuEvent) -> Result<(), TwoVersions> {
        self.pick(&mut old.count, new.count, |one, other| other.cmp(one));
        self.fill(&mut old.gpu_model, new.gpu_model);
        self.fill(&mut old.message, new.message);
        self.versions(&mut old.versions, new.versions)
    }
}

/// Such a row says nothing, so it never stands against one that does.
pub(super) fn is_unmeasured(result: &CaseResult) -> bool {
    matches!(&result.outcome, Outcome::Skipped(reason) if **reason == *super::UNMEASURED)
}

/// A failure is never hidden by a repeat that passed.
fn weight(outcome: &Outcome) -> u8 {
    match outcome.status() {
        Status::Fail => 0,
        Status::Pass => 1,
        Status::Unsupported => 2,
        Status::Skipped => 3,
    }
}

/// The best of several tries is the one least disturbed.
fn cost(measure: Option<Measure>) -> Option<(bool, f64)> {
    measure.map(|measure| match measure {
        Measure::Seconds(seconds) => (false, seconds),
        Measure::Throughput(rate) => (true, -rate),
    })
}

fn by_number<T: PartialOrd>(one: &T, other: &T) -> Ordering {
    one.partial_cmp(other).unwrap_or(Ordering::Equal)
}

/// Any fixed order will do.
pub(super) fn by_text<T: std::fmt::Debug>(one: &T, other: &T) -> Ordering {
    format!("{one:?}").cmp(&format!("{other:?}"))
}
