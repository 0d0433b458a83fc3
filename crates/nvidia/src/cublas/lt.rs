//! The same products through cuBLASLt, which adds epilogues, scales and a choice of algorithm.

use std::ffi::{c_int, c_void};

use gpuvitals_model::case::{EngineChoice, Epilogue, Scale};

use super::{Matrix, Product};
use crate::{
    Buffer, Context, Engine, Error, Operation, Result, cuda::STREAM, owned::Owned, sys::cublas::*,
};

/// More than the heuristic has been seen to offer.
const MOST_ALGORITHMS: usize = 32;

/// The settings that tell algorithms apart, with their letters in an id and their widths in bytes.
const SETTINGS: [(&str, c_int, usize); 7] = [
    ("algo", CUBLASLT_ALGO_CONFIG_ID, 4),
    ("t", CUBLASLT_ALGO_CONFIG_TILE_ID, 4),
    ("k", CUBLASLT_ALGO_CONFIG_SPLITK_NUM, 4),
    ("r", CUBLASLT_ALGO_CONFIG_REDUCTION_SCHEME, 4),
    ("s", CUBLASLT_ALGO_CONFIG_STAGES_ID, 4),
    ("o", CUBLASLT_ALGO_CONFIG_CUSTOM_OPTION, 4),
    ("c", CUBLASLT_ALGO_CONFIG_CLUSTER_SHAPE_ID, 2),
];

/// A product as cuBLASLt describes it.
pub(super) struct Problem<'a> {
    product: Product<'a>,
    descriptor: Owned<Functions>,
    layouts: [Owned<Functions>; 3],
}

pub(super) struct Matmul<'a> {
    problem: Problem<'a>,
    algorithm: Algorithm,
    workspace: Buffer,
}

impl<'a> Problem<'a> {
    pub(super) fn new(product: Product<'a>) -> Result<Self> {
        let Product { cublas, a, b, c, gemm, tensors, ref arithmetic, .. } = product;
        let (lt, batch) = (cublas.functions, gemm.batch as i32);
        let layouts = [layout(lt, a, batch)?, layout(lt, b, batch)?, layout(lt, c, batch)?];
        let create = |raw| {
            // SAFETY: the pointer is to a live local.
            unsafe { lt.cublasLtMatmulDescCreate(raw, arithmetic.compute, arithmetic.scale_type) }
        };
        // SAFETY: the constructor goes with the destructor.
        let descriptor = unsafe { Owned::new(lt, create, Functions::cublasLtMatmulDescDestroy) }?;
        let set = |name, value: &[u8]| {
            // SAFETY: cuBLASLt copies the value, and refuses one of the wrong size.
            unsafe {
                lt.cublasLtMatmulDescSetAttribute(
                    descriptor.raw,
                    name,
                    value.as_ptr().cast(),
                    value.len(),
                )
            }
        };
        set(CUBLASLT_MATMUL_DESC_TRANSA, &a.operation.to_ne_bytes())?;
        set(CUBLASLT_MATMUL_DESC_TRANSB, &b.operation.to_ne_bytes())?;
        if let Some(bias) = tensors.bias {
            let epilogue = match gemm.epilogue {
                Epilogue::None | Epilogue::Bias => CUBLASLT_EPILOGUE_BIAS,
                Epilogue::BiasRelu => CUBLASLT_EPILOGUE_RELU_BIAS,
                Epilogue::BiasGelu => CUBLASLT_EPILOGUE_GELU_BIAS,
            };
            set(CUBLASLT_MATMUL_DESC_EPILOGUE, &epilogue.to_ne_bytes())?;
            set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, &bias.address.to_ne_bytes())?;
        }
        if let Some([of_a, of_b]) = tensors.scales {
            set(CUBLASLT_MATMUL_DESC_A_SCALE_POINTER, &of_a.address.to_ne_bytes())?;
            set(CUBLASLT_MATMUL_DESC_B_SCALE_POINTER, &of_b.address.to_ne_bytes())?;
        }
        if gemm.scale == Scale::Row {
            let mode = CUBLASLT_MATMUL_MATRIX_SCALE_OUTER_VEC_32F.to_ne_bytes();
            set(CUBLASLT_MATMUL_DESC_A_SCALE_MODE, &mode)?;
            set(CUBLASLT_MATMUL_DESC_B_SCALE_MODE, &mode)?;
        }
        Ok(Self { product, descriptor, layouts })
    }

    pub(super) fn plan(self, context: &Context) -> Result<Matmul<'a>> {
        let choice = &self.product.gemm.engine;
        let (most, refusal) = match choice {
            EngineChoice::Named(_) => {
                (MOST_ALGORITHMS, "cuBLASLt does not offer this algorithm for it")
            }
            EngineChoice::First | EngineChoice::All | EngineChoice::Top => {
                (1, "cuBLASLt has no algorithm for it")
            }
        };
        let mut offered = self.heuristic(most)?.into_iter();
        let chosen = offered
            .find(|it| choice.allows(|| self.id(&it.algo)))
            .ok_or(Error::Declined(refusal))?;
        let workspace = context.allocate_bytes(chosen.workspaceSize as u64)?;
        Ok(Matmul { problem: self, algorithm: chosen.algo, workspace })
    }

    pub(super) fn algorithm_ids(&self) -> Result<Vec<String>> {
        Ok(self.heuristic(MOST_ALGORITHMS)?.iter().map(|it| self.id(&it.algo)).collect())
    }

    /// The fastest first.
    fn heuristic(&self, most: usize) -> Result<Vec<Heuristic>> {
        let Product { cublas, gemm, .. } = self.product;
        let (lt, [a, b, c]) = (cublas.functions, self.layouts.each_ref().map(|layout| layout.raw));
        let (mut offered, mut found) = (vec![Heuristic::default(); most], 0);
        // SAFETY: the constructor goes with the destructor, the attribute has its documented type,
        // there is room for `most` results, and a cuBLAS handle may stand for a cuBLASLt one.
        unsafe {
            let create = |raw| lt.cublasLtMatmulPreferenceCreate(raw);
            let preference = Owned::new(lt, create, Functions::cublasLtMatmulPreferenceDestroy)?;
            let (name, limit) = (CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, gemm.workspace_bytes());
            lt.cublasLtMatmulPreferenceSetAttribute(preference.raw, name, pointer(&limit), 8)?;
            #[rustfmt::skip]
            lt.cublasLtMatmulAlgoGetHeuristic(
                cublas.handle.raw, self.descriptor.raw, a, b, c, c,
                preference.raw, most as c_int, offered.as_mut_ptr(), &mut found,
            )?;
        }
        offered.truncate(found as usize);
        Ok(offered)
    }

    /// As in `algo66_t23_k1_r0_s35_o2_c3`, without the settings that this version lacks.
    fn id(&self, algorithm: &Algorithm) -> String {
        let parts = SETTINGS.iter().filter_map(|&(letter, name, bytes)| {
            Some(format!("{letter}{}", self.setting(algorithm, name, bytes)?))
        });
        Vec::from_iter(parts).join("_")
    }

    fn setting(&self, algorithm: &Algorithm, name: c_int, bytes: usize) -> Option<i32> {
        let (lt, mut value, mut written) = (self.product.cublas.functions, 0i32, 0);
        let room = (&raw mut value).cast();
        // SAFETY: no setting that we read is wider than `value`.
        unsafe {
            lt.cublasLtMatmulAlgoConfigGetAttribute(algorithm, name, room, bytes, &mut written)
        }
        .ok()?;
        Some(value)
    }
}

impl Operation for Matmul<'_> {
    #[rustfmt::skip]
    fn launch(&self) -> Result<()> {
        let Problem { product: Product { cublas, a, b, c, arithmetic, .. }, descriptor, layouts } = &self.problem;
        let [a_layout, b_layout, c_layout] = layouts.each_ref().map(|layout| layout.raw);
        let workspace = self.workspace.span;
        // SAFETY: the handle and descriptors are live, and the scalars are of ample size.
        unsafe {
            cublas.functions.cublasLtMatmul(
                cublas.handle.raw, descriptor.raw,
                pointer(&arithmetic.alpha), a.address, a_layout, b.address, b_layout,
                pointer(&arithmetic.beta), c.address, c_layout, c.address, c_layout,
                &self.algorithm, workspace.address, workspace.bytes() as usize, STREAM,
            )
        }
    }

    fn engine(&self) -> Engine {
        let setting = |at: usize| self.problem.setting(&self.algorithm, SETTINGS[at].1, 4);
        let name = match [0, 1, 2].map(setting) {
            [Some(id), Some(tile), Some(split)] => {
                Some(format!("algo={id} tile={tile} split={split}"))
            }
            _ => None,
        };
        Engine { name, workspace_bytes: Some(self.workspace.span.bytes()), ..Engine::default() }
    }
}

fn layout(lt: &'static Functions, matrix: Matrix, batch: i32) -> Result<Owned<Functions>> {
    let Matrix { data_type, rows, columns, leading, stride, .. } = matrix;
    // SAFETY: the constructor goes with the destructor, and each attribute has its documented type.
    unsafe {
        let create = |raw| {
            lt.cublasLtMatrixLayoutCreate(
                raw,
                data_type,
                rows as u64,
                columns as u64,
                leading.into(),
            )
        };
        let layout = Owned::new(lt, create, Functions::cublasLtMatrixLayoutDestroy)?;
        if batch > 1 {
            let set = |attribute, value, bytes| {
                lt.cublasLtMatrixLayoutSetAttribute(layout.raw, attribute, value, bytes)
            };
            set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, pointer(&batch), 4)?;
            set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, pointer(&stride), 8)?;
        }
        Ok(layout)
    }
}

fn pointer<T>(value: &T) -> *const c_void {
    std::ptr::from_ref(value).cast()
}
