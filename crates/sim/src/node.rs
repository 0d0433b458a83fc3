//! One simulated node: its hardware, and the records of each of its rounds.

use gpuvitals_model::{
    Blame, Body, CaseResult, Class, EventKind, Failure, Gpu, GpuEvent, Measure, Origin, Outcome,
    Record, RecordId, Run,
};
use jiff::SignedDuration;
use rand::Rng;

use crate::{
    Fleet,
    hardware::{self, A100, H100, Model},
    noise::{Noise, PER_DEGREE},
    story::NodeRound,
    suite::SimulatedCase,
};

const NODES_A_RACK: u32 = 10;
const USUAL_DEGREES: f64 = 48.0;
const CONTEXT_BYTES: u64 = 602 << 20;

pub(crate) fn name(index: u32) -> String {
    format!("sim{:04}", u64::from(index) + 1)
}

pub(crate) struct Node<'a> {
    fleet: &'a Fleet,
    index: u32,
    model: &'static Model,
    /// Each with the factor on its times.
    gpus: Vec<(Gpu, f64)>,
}

impl<'a> Node<'a> {
    pub(crate) fn new(fleet: &'a Fleet, index: u32) -> Self {
        let model = if index / NODES_A_RACK % 10 < 7 { &H100 } else { &A100 };
        let mut noise = Noise::keyed([fleet.plan.seed, index.into(), 0, 0]);
        let gpus = (0..fleet.plan.gpus).map(|slot| {
            let id = format!("{:032x}", noise.rng.random::<u128>());
            let parts = [&id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..]];
            let gpu = Gpu {
                uuid: format!("GPU-{}", parts.join("-")),
                model: model.name.to_owned(),
                pci_address: Some(format!(
                    "{:04x}:{:02x}:00.0",
                    slot / 8,
                    0x18 + 0x1b * (slot % 8)
                )),
                vbios: Some(model.vbios.to_owned()),
                memory_bytes: Some(model.memory_bytes),
                temperature_c: Some((USUAL_DEGREES + 3.0 * noise.sibling()) as f32),
                index: Some(slot.into()),
                serial: Some(format!("SIM{}", &id[22..]).to_uppercase()),
                module_slot: Some(u32::from(slot) + 1),
                ..Gpu::default()
            };
            (gpu, model.slowness * noise.of_gpu())
        });
        Self { fleet, index, model, gpus: gpus.collect() }
    }

    pub(crate) fn name(&self) -> String {
        name(self.index)
    }

    pub(crate) fn rack(&self) -> String {
        format!("rack{:02}", self.index / NODES_A_RACK + 1)
    }

    pub(crate) fn records(&self, round: u32) -> Vec<Record> {
        let plan = &self.fleet.plan;
        let chapter = NodeRound::of(plan, self.index, round);
        let mut noise = Noise::keyed([plan.seed, self.index.into(), round.into(), 1]);
        let rounds_left = (plan.rounds - round - 1) as i32;
        let early = SignedDuration::from_millis(noise.rng.random_range(0..240_000));
        let time = plan.end - Fleet::ROUND * rounds_left - early;
        // Keyed by time as well, so that a later simulation is no repeat of this one.
        let mut ids = Noise::keyed([plan.seed, self.index.into(), time.as_nanosecond() as u64, 2]);
        let mut record = |time, body| Record {
            id: RecordId(ids.rng.random()),
            node: self.name(),
            rack: Some(self.rack()),
            time,
            origin: Origin::Simulated,
            body,
        };

        let run = self.run(chapter, &mut noise);
        let mut records = Vec::new();
        if chapter.gpu_failing
            && !NodeRound::of(plan, self.index, round.saturating_sub(1)).gpu_failing
        {
            records.push(record(time - SignedDuration::from_mins(17), Body::Event(self.xid(&run))));
        }
        records.push(record(time, Body::Run(run)));
        records
    }

    fn run(&self, chapter: NodeRound, noise: &mut Noise) -> Run {
        let suite = &self.fleet.suite;
        let answers: Vec<_> = suite.iter().map(|case| self.answer(case)).collect();
        let harmed = chapter.new_driver && *self.model == H100;
        let (mut gpus, mut results) =
            (Vec::new(), Vec::with_capacity(self.gpus.len() * suite.len()));
        for (slot, (gpu, slowness)) in (0..).zip(&self.gpus) {
            let degrees = gpu.temperature_c.map_or(USUAL_DEGREES, f64::from) + noise.sibling();
            gpus.push(Gpu { temperature_c: Some(degrees.round() as f32), ..gpu.clone() });
            let slowness = slowness * (1.0 + PER_DEGREE * (degrees - USUAL_DEGREES));
            for (index, (case, answer)) in suite.iter().zip(&answers).enumerate() {
                let harm = if harmed { 1.0 + case.harm } else { 1.0 };
                let seconds = case.seconds * slowness * harm * noise.of_result();
                let mut result = CaseResult {
                    gpu: Some(slot),
                    measure: Some(Measure::Seconds(seconds)),
                    first_result_seconds: Some(
                        seconds as f32 + noise.rng.random_range(0.001..0.004),
                    ),
                    ..answer.clone()
                };
                if chapter.gpu_failing && usize::from(slot) == self.failing_slot() && index % 4 == 1
                {
                    miscompute(&mut result, noise);
                }
                results.push(result);
            }
        }
        Run {
            stack: hardware::STACK.to_owned(),
            revision: 1.into(),
            partial: false,
            versions: hardware::versions(self.model, chapter.driver(), chapter.cudnn()),
            libraries: hardware::libraries(chapter.driver(), chapter.cudnn()),
            gpus,
            problems: Vec::new(),
            results,
        }
    }

    /// What every sound GPU of the model says to a case, its times aside.
    fn answer(&self, case: &SimulatedCase) -> CaseResult {
        let memory = case.tensor_bytes + case.workspace_bytes;
        let digest =
            (case.seconds * self.model.slowness).to_bits().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        CaseResult {
            memory_bytes: Some(memory),
            workspace_bytes: Some(case.workspace_bytes),
            peak_bytes: Some(CONTEXT_BYTES + memory.next_multiple_of(2 << 20)),
            digest: Some(digest),
            engine: Some(case.engine.clone()),
            ..CaseResult::new(None, case.name.clone(), Outcome::Pass)
        }
    }

    fn failing_slot(&self) -> usize {
        self.gpus.len() * 5 / 8
    }

    fn xid(&self, run: &Run) -> GpuEvent {
        GpuEvent {
            kind: EventKind::Xid,
            code: 63,
            count: 1,
            gpu: run.gpus.get(self.failing_slot()).map(|gpu| gpu.uuid.clone()),
            gpu_model: Some(self.model.name.to_owned()),
            message: "Row Remapper: New row marked for remapping, reset gpu to activate."
                .to_owned(),
            versions: run.versions.clone(),
        }
    }
}

fn miscompute(result: &mut CaseResult, noise: &mut Noise) {
    let message = format!("{} values differ", noise.rng.random_range(2..200));
    let failure = Failure {
        blame: Blame::Gpu,
        free_bytes: Some(77 << 30),
        advice: "Its siblings pass the same case.".to_owned(),
        ..Failure::new(Class::WrongResult, message)
    };
    (result.outcome, result.measure, result.digest) =
        (failure.into(), None, Some(noise.rng.random()));
}
