//! Keeps the GPU at work on matrix products, and checks every one.
//!
//! Each round has fresh data. It checks one product on small integers in full, and samples one on dense
//! reals. That one is then repeated, and must give the same bits each time.

use std::{
    thread,
    time::{Duration, Instant, SystemTime},
};

use gpuvitals_model::{
    CaseResult, Measure,
    case::{Burn, DataType, Gemm, Load},
};
use gpuvitals_nvidia::{Cublas, Hardware, Kernels, Operation, Result};

use super::hardware::{fresh_seed, test_sms};
use crate::{
    handles::Handles,
    oracle::{Check, Inputs, ProductOracle, poison},
};

const ROUND: Duration = Duration::from_secs(2);
/// Of a pulse and of the rest after it, in milliseconds. Each lasts two seconds.
const PULSES: [u128; 3] = [500, 100, 20];

pub(super) fn run(
    handles: &Handles,
    cublas: &Cublas,
    burn: &Burn,
    result: &mut CaseResult,
) -> Result<Check> {
    let gpu = handles.gpu()?;
    gpu.context.close_arena();
    let hardware = Hardware::load(&gpu.context)?;
    let gemm = sized_for(hardware.sms, burn.data);
    let mut product = ProductOracle::of_gemm(gpu, &gemm)?;
    let operation = cublas.prepare(&gpu.context, &gemm, product.gemm_tensors())?;
    let (start, mut times) = (Instant::now(), Vec::new());
    let end = start + Duration::from_secs(burn.seconds);
    while times.is_empty() || Instant::now() < end {
        product.seed = fresh_seed();
        let round = Round { gpu, product: &product, operation: &*operation, load: burn.load };
        match round.run(end.min(Instant::now() + ROUND))? {
            Ok(seconds) => times.push(seconds),
            Err(fault) => {
                return Ok(Check::unless(false, || {
                    format!("after {} s, {fault}", start.elapsed().as_secs())
                }));
            }
        }
    }
    if burn.load == Load::Steady {
        // By the later half the clocks have settled.
        let later = &times[times.len() / 2..];
        let operations = 2.0 * (gemm.m * gemm.n * gemm.k) as f64;
        result.measure =
            Some(Measure::Throughput(operations * later.len() as f64 / later.iter().sum::<f64>()));
    }
    // Some faults show only in a hot GPU.
    test_sms(&hardware)
        .or_else(|error| if error.is_refusal() { Ok(Check::default()) } else { Err(error) })
}

/// It fills the SMs several times over, and takes long beside its check.
fn sized_for(sms: u64, data: DataType) -> Gemm {
    let side = (sms * 32).next_power_of_two().min(8192);
    let is_slow = matches!(data, DataType::F32 | DataType::F64);
    Gemm::new(side, side, if is_slow { side / 4 } else { side * 2 }, data)
}

#[derive(Clone, Copy)]
struct Round<'a> {
    gpu: &'a Kernels,
    product: &'a ProductOracle<'a>,
    operation: &'a dyn Operation,
    load: Load,
}

impl Round<'_> {
    /// The mean time of a product, or what was wrong.
    fn run(&self, until: Instant) -> Result<std::result::Result<f64, String>> {
        let (Self { gpu, product, operation, .. }, engine) = (*self, self.operation.engine());
        for inputs in [Inputs::Trits, Inputs::Reals] {
            product.fill(inputs, &engine)?;
            operation.launch()?;
            if let Some(fault) = product.check(inputs, &engine)?.and(product.survey()?.0).fault {
                return Ok(Err(fault));
            }
        }
        let (first, mut repeats, mut seconds) = (gpu.digest(product.output())?.digest, 0, 0.0);
        while repeats == 0 || Instant::now() < until {
            if self.load == Load::Pulsed {
                rest_between_pulses();
            }
            poison(&gpu.context, product.output())?;
            (repeats, seconds) = (repeats + 1, seconds + gpu.context.time(|| operation.launch())?);
            if gpu.digest(product.output())?.digest != first {
                return Ok(Err("the same product of the same inputs gave other bits".into()));
            }
        }
        Ok(Ok(seconds / f64::from(repeats)))
    }
}

/// The workers of all GPUs go by the same clock, so that the node's power supply feels each step.
fn rest_between_pulses() {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis();
    let pulse = PULSES[(now / 2000) as usize % PULSES.len()];
    if now / pulse % 2 == 1 {
        thread::sleep(Duration::from_millis((pulse - now % pulse) as u64));
    }
}
