//! The two checks of a GEMM or a convolution: exact on small integers, and against `f64` on reals.

use gpuvitals_model::case::{Conv, ConvPass, DataType, Gemm, Values};
use gpuvitals_nvidia::{
    Activation, Buffer, Contraction, Engine, GemmTensors, Kernels, Pattern, Result, Span, hash,
};

use super::{
    Check, UNRELIABLE, contraction,
    epilogue::{Extras, GELU_APPROXIMATION},
    poison, read_one, rounding_of,
};

/// Sums are kept this many standard deviations inside what their type holds exactly.
const HEADROOM: f64 = 8.0;
/// How many outputs the CPU works out: all there is to the check on reals, but on integers only a
/// guard on the checking kernel, which a sweep pays for thousands of times.
const REAL_SAMPLES: u64 = 32;
const EXACT_SAMPLES: u64 = 2;
/// Long sums get fewer samples, down to one, to stay within this many products a sample.
const TERMS_PER_SAMPLE: u64 = 1 << 12;

#[derive(Clone, Copy)]
pub(crate) enum Inputs {
    /// From {-1, 0, 1}: the sums are exact in any order, so any error shows.
    Trits,
    /// They show lost precision, and cost the GPU the power that real data does.
    Reals,
}

pub(crate) struct ProductOracle<'a> {
    gpu: &'a Kernels,
    contraction: Contraction,
    /// In the library's order: A, B and C, or x, w and y.
    buffers: [Buffer; 3],
    /// Which of them are the contraction's A, B and output.
    roles: [usize; 3],
    extras: Extras,
    /// The unused elements that follow the summed axis in A and in B.
    depth_gaps: [u64; 2],
    values: Values,
    /// Added to the inputs' seeds. While it is 0, digests compare between runs.
    pub(crate) seed: u64,
}

impl<'a> ProductOracle<'a> {
    pub(crate) fn of_gemm(gpu: &'a Kernels, gemm: &Gemm) -> Result<Self> {
        let (Gemm { input, output, trans, gaps, values, .. }, stored) = (gemm, gemm.stored());
        let matrices = |data, at: usize| gpu.context.allocate(data, stored[at].extent());
        Ok(Self {
            gpu,
            contraction: contraction::of_gemm(gemm),
            buffers: [matrices(*input, 0)?, matrices(*input, 1)?, matrices(*output, 2)?],
            roles: [0, 1, 2],
            extras: Extras::of(gpu, gemm)?,
            depth_gaps: [gaps[0] * u64::from(trans.of_a()), gaps[1] * u64::from(!trans.of_b())],
            values: *values,
            seed: 0,
        })
    }

    pub(crate) fn of_conv(gpu: &'a Kernels, conv: &Conv) -> Result<Self> {
        let tensor = |shape: Vec<u64>| gpu.context.allocate(conv.data, shape.iter().product());
        let buffers = [tensor(conv.x_shape())?, tensor(conv.w_shape())?, tensor(conv.y_shape())?];
        let roles = match conv.pass {
            ConvPass::Fwd => [0, 1, 2],
            ConvPass::Dgrad => [2, 1, 0],
            ConvPass::Wgrad => [0, 2, 1],
        };
        let (contraction, extras) = (contraction::of_conv(conv), Extras::none());
        Ok(Self {
            gpu,
            contraction,
            buffers,
            roles,
            extras,
            depth_gaps: [0; 2],
            values: conv.values,
            seed: 0,
        })
    }

    pub(crate) fn gemm_tensors(&self) -> GemmTensors {
        self.extras.with(self.tensors())
    }

    /// Whether a launch adds to the output, so that it is right only after the first.
    pub(crate) fn accumulates(&self) -> bool {
        self.extras.accumulates
    }

    /// Checks that every output is finite, and that the gaps between columns keep their poison.
    pub(crate) fn survey(&self) -> Result<(Check, u64)> {
        let (output, outputs) = (self.output(), self.contraction.outputs());
        let is_poisoned = !self.accumulates() && output.data != DataType::I32;
        let (tally, gaps) =
            (self.gpu.digest(output)?, (output.count - outputs) * u64::from(is_poisoned));
        let fault = match tally.wrong.checked_sub(gaps) {
            Some(0) => None,
            Some(wrong) => Some(format!("{wrong} of {outputs} values are not finite")),
            None => Some(format!(
                "{} elements between the columns of C were overwritten",
                gaps - tally.wrong
            )),
        };
        let check = Check { fault, error_share: 0.0 };
        Ok((
            if self.has_gaps() && !is_poisoned { check.and(self.sample_gaps()?) } else { check },
            tally.digest,
        ))
    }

    /// Where the gaps hold no NaN to count. A tile that overruns does so in every column.
    fn sample_gaps(&self) -> Result<Check> {
        let (output, Contraction { a, out, .. }) = (self.output(), self.contraction);
        let gaps = [a.rows, output.count - out.depth_stride];
        gaps.into_iter().try_fold(Check::default(), |check, index| {
            let before = if self.accumulates() {
                self.extras.finish.old.value(index)
            } else {
                f64::from(i32::from_ne_bytes([super::INTEGER_POISON; 4]))
            };
            let found = read_one(&self.gpu.context, output, index)?;
            Ok(check.and(Check::of_value(found, before, 0.0, || {
                format!("element {index}, between the columns of C,")
            })))
        })
    }

    pub(crate) fn has_gaps(&self) -> bool {
        self.output().count > self.contraction.outputs()
    }

    pub(crate) fn tensors(&self) -> [Span; 3] {
        self.buffers.each_ref().map(|buffer| buffer.span)
    }

    pub(crate) fn output(&self) -> Span {
        self.operands()[2]
    }

    /// Fills the inputs, and poisons the output unless it is one of them.
    pub(crate) fn fill(&self, inputs: Inputs, engine: &Engine) -> Result<()> {
        let ([a, b, out], [a_values, b_values]) = (self.operands(), self.patterns(inputs, engine));
        self.gpu.fill(a, a_values)?;
        self.gpu.fill(b, b_values)?;
        if self.accumulates() {
            self.gpu.fill(out, self.extras.finish.old)
        } else {
            poison(&self.gpu.context, out)
        }
    }

    pub(crate) fn check(&self, inputs: Inputs, engine: &Engine) -> Result<Check> {
        let patterns = self.patterns(inputs, engine);
        match inputs {
            Inputs::Trits => self.check_exactly(&patterns),
            Inputs::Reals => {
                let spread = (contraction::terms(&self.contraction) as f64).sqrt()
                    * patterns[0].typical()
                    * patterns[1].typical();
                // The bias and the earlier C are up to 3 each, and may cancel the sum after it is rounded.
                let spread = spread + if self.extras.finish.is_plain == 1 { 0.0 } else { 3.0 };
                let is_gelu = self.extras.finish.activation == Activation::Gelu;
                let share = self.rounding_allowance(engine)
                    + if is_gelu { GELU_APPROXIMATION } else { 0.0 };
                self.check_samples(REAL_SAMPLES, &patterns, |expected| {
                    share * (spread + expected.abs())
                })
            }
        }
    }

    fn check_exactly(&self, patterns: &[Pattern; 2]) -> Result<Check> {
        let rounding = rounding_of(self.output().data);
        let finish = self.extras.finish;
        let allowed = |expected: f64| (expected.abs() * rounding).max(finish.tolerance.next_down());
        let tally =
            self.gpu.check_contraction(&self.contraction, self.operands(), rounding, finish)?;
        let error_share = tally.worst_error;
        if tally.wrong == 0 {
            let whole = Check { fault: None, error_share };
            return Ok(whole.and(self.check_samples(EXACT_SAMPLES, patterns, allowed)?));
        }
        let (wrong, outputs) = (tally.wrong, self.contraction.outputs());
        let example = self.check_item(tally.first.min(outputs - 1), patterns, allowed)?;
        let example = example.fault.unwrap_or(UNRELIABLE.into());
        Ok(Check {
            fault: Some(format!("{wrong} of {outputs} values differ; {example}")),
            error_share,
        })
    }

    /// The last output, where tiles are cut, and then random ones.
    fn check_samples(
        &self,
        most: u64,
        patterns: &[Pattern; 2],
        allowed: impl Fn(f64) -> f64,
    ) -> Result<Check> {
        let (outputs, terms) = (self.contraction.outputs(), contraction::terms(&self.contraction));
        let samples = (most * TERMS_PER_SAMPLE / terms).clamp(1, most);
        let mut items = [outputs - 1]
            .into_iter()
            .chain((1..samples).map(|sample| hash(terms, sample) % outputs));
        items.try_fold(Check::default(), |check, item| {
            Ok(check.and(self.check_item(item, patterns, &allowed)?))
        })
    }

    fn check_item(
        &self,
        item: u64,
        patterns: &[Pattern; 2],
        allowed: impl Fn(f64) -> f64,
    ) -> Result<Check> {
        let (index, expected) =
            contraction::work_out(&self.contraction, item, patterns, &self.extras.finish);
        let found = read_one(&self.gpu.context, self.output(), index)?;
        Ok(Check::of_value(found, expected, allowed(expected), || format!("element {index}")))
    }

    fn operands(&self) -> [Span; 3] {
        self.roles.map(|role| self.buffers[role].span)
    }

    fn patterns(&self, inputs: Inputs, engine: &Engine) -> [Pattern; 2] {
        let (Contraction { a, b, depth, .. }, [input, _, output]) =
            (self.contraction, self.operands().map(|span| span.data));
        let terms = contraction::terms(&self.contraction);
        match inputs {
            Inputs::Reals => {
                // Keeps the longest sums within the range of f16.
                let bound = if terms > 1 << 24 { 1.0 / 16.0 } else { 1.0 };
                [1, 2].map(|seed| Pattern::uniform(self.seed.wrapping_add(seed), input, bound))
            }
            Inputs::Trits => {
                let sparsity = sparsity(terms, exact_range(input, output, engine));
                // A transform adds inputs up before it multiplies, so extreme ones would overflow.
                let is_extreme = self.values == Values::Extreme && !engine.transforms;
                let size = if is_extreme { extreme_size(input) } else { 1.0 };
                let sides = [(sparsity.div_ceil(2), a, size), (sparsity / 2, b, 1.0 / size)];
                [0, 1].map(|at| {
                    let (sparsity, side, size) = sides[at];
                    let trits =
                        Pattern::trits(self.seed.wrapping_add(3 + at as u64), sparsity).times(size);
                    if terms == depth && !engine.transforms {
                        trits.with_dense_ends(depth, side.depth_stride, self.depth_gaps[at])
                    } else {
                        trits
                    }
                })
            }
        }
    }

    /// The error that honest arithmetic can reach on reals, as a share of a typical output.
    fn rounding_allowance(&self, engine: &Engine) -> f64 {
        let [input, _, output] = self.operands().map(|span| span.data);
        let terms = contraction::terms(&self.contraction) as f64;
        let rounded_sums = |unit: f64| unit * (16.0 + 4.0 * terms.sqrt());
        let summing = match input {
            DataType::I8 | DataType::I32 => 0.0,
            DataType::F64 if engine.transforms => 1e-9,
            DataType::F64 => rounded_sums(rounding_of(input)),
            DataType::F32 if engine.transforms => 1e-2,
            DataType::F32 => rounded_sums(rounding_of(input)),
            _ if engine.transforms => 0.25,
            // Tensor cores keep about 13 bits of a sum of fp8 products.
            DataType::Fp8 => rounded_sums(2f64.powi(-13)).min(0.05),
            // They also cut their sums short instead of rounding, and such errors add up.
            DataType::Tf32 | DataType::F16 | DataType::Bf16 => {
                rounded_sums(2f64.powi(-23)) + terms * 2f64.powi(-25)
            }
        };
        // Partial sums may each be rounded to the output's type.
        summing + 16.0 * rounding_of(output)
    }
}

/// The size of A's extreme values. B's are its inverse, so their products are still exact. In the
/// narrow types B is subnormal, and in the others both are beyond the next narrower type.
fn extreme_size(data: DataType) -> f64 {
    2f64.powi(match data {
        DataType::F64 => 300,
        DataType::F32 | DataType::Tf32 | DataType::Bf16 => 60,
        DataType::F16 => 15,
        DataType::Fp8 => 7,
        DataType::I8 | DataType::I32 => 0,
    })
}

/// How large a sum of integers may grow and still come out within 0.5.
fn exact_range(input: DataType, output: DataType, engine: &Engine) -> f64 {
    let arithmetic = match input {
        DataType::F32 if engine.transforms => 1024.0,
        DataType::Tf32 | DataType::F16 if engine.transforms => 16.0,
        DataType::Bf16 if engine.transforms => 4.0,
        DataType::Fp8 => 2048.0,
        _ => f64::INFINITY,
    };
    arithmetic.min(1.0 / rounding_of(output))
}

/// How often the share of non-zero products must be halved for every partial sum to stay in
/// `range`. Then even a library that keeps them in the output's type is exact.
fn sparsity(terms: u64, range: f64) -> u32 {
    (terms as f64 / (range / HEADROOM).powi(2)).log2().ceil().max(0.0) as u32
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn inputs_are_thinned_only_where_the_output_type_needs_it() {
        let thinning = |terms, output| {
            sparsity(terms, exact_range(DataType::Bf16, output, &Engine::default()))
        };
        assert_eq!([1024, 1025, 65536].map(|terms| thinning(terms, DataType::Bf16)), [0, 1, 6]);
        assert_eq!(thinning(1 << 31, DataType::F32), 0);
    }
}
