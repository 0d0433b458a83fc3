//! cuBLASLt's trace, which has a line for each product. Plain cuBLAS's go through it too.
//!
//! `[TIME][cublasLt][THREAD][Trace][cublasLtMatmul] A=0X7F.. Adesc=[type=R_16BF rows=768 ..] ..`

use crate::call::{Call, Expressed, number_of};

pub(crate) const MARK: &str = "[cublasLt][";
const UNREADABLE: &str = "GEMM whose line is damaged";

/// The letters are those of an algorithm's id.
const SETTINGS: [(&str, &str); 7] = [
    ("algo", "algoId"),
    ("t", "tile"),
    ("k", "numSplitsK"),
    ("r", "reductionScheme"),
    ("s", "stages"),
    ("o", "customOption"),
    ("c", "clusterShape"),
];

/// `key=value` pairs, separated by spaces.
#[derive(Clone, Copy)]
struct Pairs<'a>(&'a str);

impl<'a> Pairs<'a> {
    fn get(self, key: &str) -> Option<&'a str> {
        self.0.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
    }

    fn number(self, key: &str) -> Option<u64> {
        self.get(key)?.parse().ok()
    }

    /// `key=[...]`.
    fn group(self, key: &str) -> Option<Self> {
        Some(Self(self.0.split_once(&format!(" {key}=["))?.1.split_once(']')?.0))
    }
}

/// The thread and the call, if the text after [`MARK`] is of a product.
pub(crate) fn read(line: &str) -> Option<(u64, Expressed)> {
    let (thread, rest) = line.split_once("][Trace][")?;
    let (function, pairs) = rest.split_once(']')?;
    let read =
        || express(Pairs(pairs), function == "cublasLtMatmul").unwrap_or(Err(UNREADABLE.into()));
    function.ends_with("Matmul").then(|| (thread.parse().unwrap_or(0), read()))
}

/// None if a part is missing.
fn express(call: Pairs<'_>, is_lt: bool) -> Option<Expressed> {
    let [a, b, d, compute] = ["Adesc", "Bdesc", "Ddesc", "computeDesc"].map(|key| call.group(key));
    let (matrices, compute) = ([a?, b?, d?], compute?);
    let [a, b, d] = matrices;
    let beta = call.get("beta").filter(|_| call.get("stream").is_some())?;
    let features = match features(matrices, compute)? {
        Ok(keys) => keys,
        Err(what) => return Some(Err(format!("GEMM with {what}"))),
    };
    let [of_a, of_b] = ["transa", "transb"]
        .map(|key| if compute.get(key).is_none_or(|op| op == "OP_N") { 'n' } else { 't' });
    let (m, n) = (d.number("rows")?, d.number("cols")?);
    let (k, batch) =
        (a.number(if of_a == 't' { "rows" } else { "cols" })?, d.number("batchCount").unwrap_or(1));
    let (lda, ldb, ldc) = (a.number("ld")?, b.number("ld")?, d.number("ld")?);
    // For plain cuBLAS the log has the workspace that was used, not the one that was offered.
    let api = match is_lt {
        true => format!(",api=lt,workspace={}", call.number("workSpaceSizeInBytes")? >> 20),
        false => String::new(),
    };
    let beta = u8::from(beta.parse() != Ok(0.0));
    let name = format!(
        "gemm:m={m},n={n},k={k},trans={of_a}{of_b},batch={batch},lda={lda},ldb={ldb},ldc={ldc},beta={beta},{features}{api}"
    );
    let is_apart = |it: &Pairs<'_>| {
        let dense =
            it.number("ld").zip(it.number("cols")).and_then(|(ld, cols)| ld.checked_mul(cols));
        batch > 1 && it.number("stridedBatchOffset") != dense
    };
    let omitted = [
        (matrices.iter().any(is_apart), "batch strides"),
        (compute.get("fastAccumulationMode").is_some_and(|mode| mode != "0"), "fast accumulation"),
    ];
    Some(Call::named(&name, call.group("algo").map(algorithm).unwrap_or_default(), &omitted))
}

/// The keys for its types, epilogue and scales, or else what no case has.
fn features([a, b, d]: [Pairs<'_>; 3], compute: Pairs<'_>) -> Option<Result<String, String>> {
    let (input, output, arithmetic) = (a.get("type")?, d.get("type")?, compute.get("computeType")?);
    let of_b = b.get("type")?;
    let word = |name| match name {
        "R_32F" if arithmetic == "COMPUTE_32F_FAST_TF32" && input == name => Ok("tf32"),
        "R_64F" => Ok("f64"),
        "R_32F" => Ok("f32"),
        "R_16F" => Ok("f16"),
        "R_16BF" => Ok("bf16"),
        "R_8F_E4M3" => Ok("fp8"),
        "R_8I" => Ok("i8"),
        "R_32I" => Ok("i32"),
        other => Err(format!("type {other}")),
    };
    let keys = || {
        let (input, output) = (word(input)?, word(output)?);
        if word(of_b)? != input {
            return Err("inputs of two types".into());
        } else if !["COMPUTE_32F", "COMPUTE_32F_FAST_TF32", "COMPUTE_64F", "COMPUTE_32I"]
            .contains(&arithmetic)
        {
            return Err(arithmetic.into());
        } else if let Some(order) =
            [a, b, d].iter().filter_map(|it| it.get("order")).find(|&it| it != "ORDER_COL")
        {
            return Err(order.into());
        }
        let epilogue = match compute.get("epilogue") {
            None | Some("EPILOGUE_DEFAULT") => "none",
            Some("EPILOGUE_BIAS") => "bias",
            Some("EPILOGUE_RELU_BIAS") => "bias-relu",
            Some("EPILOGUE_GELU_BIAS") => "bias-gelu",
            Some(other) => return Err(other.to_owned()),
        };
        let scale = match compute.get("aScaleMode") {
            _ if compute.get("aScalePointer").is_none() => "none",
            None | Some("SCALAR_32F" | "0") => "tensor",
            Some("OUTER_VEC_32F") => "row",
            Some(other) => return Err(format!("{other} scales")),
        };
        Ok(format!("type={input},out={output},epilogue={epilogue},scale={scale}"))
    };
    Some(keys())
}

/// As in `algo66_t23_s35_o2_c3`, without the settings that the log leaves out.
fn algorithm(settings: Pairs<'_>) -> String {
    let parts = SETTINGS.iter().filter_map(|(letter, key)| {
        let value = settings.get(key)?;
        Some(format!("{letter}{}", value.parse().ok().or_else(|| number_of(value))?))
    });
    Vec::from_iter(parts).join("_")
}
