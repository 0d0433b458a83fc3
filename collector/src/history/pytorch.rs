//! A case as a few lines of PyTorch, which print its error against f64 and its time.

use gpuvitals_model::{
    Case,
    case::{
        Attention, AttentionPass, Axis, Cell, Conv, ConvPass, DataType, Epilogue, Gemm, HeadLayout,
        Layout, Mask, Rnn, RnnPass, Scores,
    },
};

/// None for a case that plain PyTorch cannot express.
pub(super) fn script(case: &Case) -> Option<String> {
    let (data, trains, body) = match case {
        Case::Gemm(it) if it.input == it.output || it.input == DataType::Tf32 => {
            (it.input, false, gemm(it))
        }
        Case::Conv(it) => (it.data, it.pass != ConvPass::Fwd, conv(it)),
        Case::Attention(it) => (it.data, it.pass == AttentionPass::Train, attention(it)),
        Case::Rnn(it) => (it.data, it.pass == RnnPass::Train, rnn(it)),
        _ => return None,
    };
    let dtype = match data {
        DataType::F64 => "float64",
        DataType::F32 | DataType::Tf32 => "float32",
        DataType::F16 => "float16",
        DataType::Bf16 => "bfloat16",
        DataType::Fp8 | DataType::I8 | DataType::I32 => return None,
    };
    let run = if trains {
        "dy = torch.randn_like(f(*inputs))
def run(xs):
    xs = [x.detach().requires_grad_() for x in xs]
    y = f(*xs)
    return [y, *torch.autograd.grad(y, xs, dy.to(y.dtype))]"
    } else {
        "@torch.no_grad()\ndef run(xs): return [f(*xs)]"
    };
    Some(format!(
        r#"import torch, torch.nn.functional as F, torch.utils.benchmark
device, dtype = "cuda", torch.{dtype}
torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = {tf32}
torch.manual_seed(0)
def new(*shape): return torch.randn(shape, device=device, dtype=dtype)
{body}
{run}
for got, exact in zip(run(inputs), run([x.double() for x in inputs])):
    print("error", ((got - exact).abs().max() / exact.abs().max()).item())
print("seconds", torch.utils.benchmark.Timer("run(inputs)", globals=globals()).timeit(20).median)
"#,
        tf32 = truth(data == DataType::Tf32),
    ))
}

fn truth(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

/// cuBLAS stores by columns and PyTorch by rows, so the operands change places.
fn gemm(&Gemm { m, n, k, batch, trans, epilogue, accumulates, .. }: &Gemm) -> String {
    let lead = if batch > 1 { format!("{batch}, ") } else { String::new() };
    let matrix = |rows, columns, is_transposed| match is_transposed {
        true => format!("new({lead}{columns}, {rows}).mT"),
        false => format!("new({lead}{rows}, {columns})"),
    };
    let (added, product) = match epilogue {
        Epilogue::None if !accumulates => (String::new(), "b @ a"),
        _ if batch > 1 => (format!(", new({lead}{n}, {m})"), "torch.baddbmm(*c, b, a)"),
        Epilogue::None => (format!(", new({n}, {m})"), "torch.addmm(*c, b, a)"),
        Epilogue::Bias => (format!(", new({m})"), "torch.addmm(*c, b, a)"),
        Epilogue::BiasRelu => (format!(", new({m})"), "torch._addmm_activation(*c, b, a)"),
        Epilogue::BiasGelu => {
            (format!(", new({m})"), "torch._addmm_activation(*c, b, a, use_gelu=True)")
        }
    };
    let (a, b) = (matrix(k, m, trans.of_a()), matrix(n, k, trans.of_b()));
    format!("inputs = [{a}, {b}{added}]\ndef f(a, b, *c): return {product}")
}

fn conv(case: &Conv) -> String {
    let Conv { batch, channels, filters, groups, .. } = *case;
    let each = |of: fn(&Axis) -> u64| format!("{:?}", Vec::from_iter(case.axes.iter().map(of)));
    let format = match (case.layout, case.axes.len()) {
        (Layout::Nchw, _) => "contiguous_format",
        (Layout::Nhwc, 3) => "channels_last_3d",
        (Layout::Nhwc, _) => "channels_last",
    };
    format!(
        "inputs = [new({batch}, {channels}, *{}), new({filters}, {}, *{})]\n\
         inputs = [x.to(memory_format=torch.{format}) for x in inputs]\n\
         def f(x, w): return F.conv{}d(x, w, None, {}, {}, {}, {groups})",
        each(|it| it.input),
        channels / groups,
        each(|it| it.filter),
        case.axes.len(),
        each(|it| it.stride),
        each(|it| it.pad),
        each(|it| it.dilation),
    )
}

fn attention(
    &Attention { batch, heads, q, kv, dim, kv_heads, v_dim, mask, window, scores, layout, .. }: &Attention,
) -> String {
    let tensor = |heads, length, dim| match layout {
        HeadLayout::Bhsd => format!("new({batch}, {heads}, {length}, {dim})"),
        HeadLayout::Bshd => format!("new({batch}, {length}, {heads}, {dim}).transpose(1, 2)"),
    };
    let inputs =
        [tensor(heads, q, dim), tensor(kv_heads, kv, dim), tensor(kv_heads, kv, v_dim)].join(", ");
    let shifted = |by: i32| {
        format!(
            "inputs[0][..., 0], inputs[1][..., 0] = 32, {by} * {dim} ** 0.5 / 32  # scores near {by}\n"
        )
    };
    let shift = match scores {
        Scores::Normal => String::new(),
        Scores::Low => shifted(-120),
        Scores::High => shifted(120),
    };
    let seen = format!("torch.ones({q}, {kv}, dtype=torch.bool, device=device)");
    let (setup, masking) = match mask {
        _ if window > 0 => {
            (format!("mask = {seen}.tril().triu({})\n", 1 - window as i64), "mask, ")
        }
        Mask::None => (String::new(), ""),
        Mask::Causal => (String::new(), "is_causal=True, "),
        Mask::Padding => {
            (format!("mask = {seen}\nmask[:, {}:] = False\n", kv.div_ceil(2)), "mask, ")
        }
        Mask::Bias => (format!("mask = new({q}, {kv})\n"), "mask.to(q.dtype), "),
    };
    format!(
        "from torch.nn.attention import SDPBackend, sdpa_kernel\n\
         inputs = [{inputs}]\n{shift}{setup}\
         def f(q, k, v):\n    \
         with sdpa_kernel(SDPBackend.CUDNN_ATTENTION if q.dtype == dtype else SDPBackend.MATH):\n        \
         return F.scaled_dot_product_attention(q, k, v, {masking}enable_gqa={})",
        truth(heads != kv_heads)
    )
}

fn rnn(&Rnn { cell, seq, batch, input, hidden, layers, directions, .. }: &Rnn) -> String {
    let module = match cell {
        Cell::Lstm => "LSTM",
        Cell::Gru => "GRU",
        Cell::Tanh => "RNN",
    };
    format!(
        "rnn = torch.nn.{module}({input}, {hidden}, {layers}, bidirectional={}).to(device, dtype)\n\
         inputs = [new({seq}, {batch}, {input})]\n\
         def f(x): return rnn.to(x.dtype)(x)[0]",
        truth(directions > 1)
    )
}
