//! Attention, as one node or spelled out in products and pointwise operations.

use gpuvitals_model::case::HeadLayout;

use super::{data_type, engine_id, tree::Tree};
use crate::call::{Call, Expressed};

/// With its axes as batch, heads, sequence, dimension.
struct Operand<'a> {
    data: &'a str,
    shape: [u64; 4],
    strides: [u64; 4],
}

impl<'a> Operand<'a> {
    fn of(tensor: &Tree<'a>, is_transposed: bool) -> Option<Self> {
        let [shape, strides] = ["dimA", "strideA"].map(|name| {
            let [batch, heads, rows, columns] = tensor.list(name)?[..] else { return None };
            Some(if is_transposed {
                [batch, heads, columns, rows]
            } else {
                [batch, heads, rows, columns]
            })
        });
        let shape = shape.filter(|shape| {
            shape.iter().try_fold(1u64, |all, &it| all.checked_mul(it.max(1))).is_some()
        })?;
        Some(Self { data: tensor.data_type()?, shape, strides: strides? })
    }

    /// The stride of an axis of one element means nothing.
    fn is_dense(&self, layout: HeadLayout) -> bool {
        let dense = layout.strides(self.shape);
        (0..4).all(|axis| self.shape[axis] == 1 || self.strides[axis] == dense[axis])
    }
}

/// None if a part is missing.
pub(super) fn express(nodes: &[&Tree<'_>], engine: &Tree<'_>) -> Option<Expressed> {
    let with_mode = |mode: &'static str| {
        let has_it = move |node: &&&Tree<'_>| node.find("mode").and_then(Tree::value) == Some(mode);
        nodes.iter().filter(has_it)
    };
    let has = |kind| nodes.iter().any(|node| node.operation().contains(kind));
    let products =
        Vec::from_iter(nodes.iter().copied().filter(|node| node.operation() == "MATMUL"));
    if !has("SDPA_") && with_mode("CUDNN_POINTWISE_EXP").next().is_none() && !has("SOFTMAX") {
        return Some(Err("cuDNN's fused matmul".into()));
    }
    let is_backward = has("SDPA_BWD") || products.len() > 2;
    let [q, k, v] = operands(nodes, &products, is_backward)?;
    let ([batch, heads, queries, dim], [_, kv_heads, keys, _]) = (q.shape, k.shape);

    let tensors =
        || nodes.iter().flat_map(|node| &node.children).filter(|it| it.list("dimA").is_some());
    let added = || with_mode("CUDNN_POINTWISE_ADD").flat_map(|node| &node.children);
    let is_causal = with_mode("CUDNN_POINTWISE_CMP_GE").next().is_some();
    let has_bias = added().filter(|it| is_in_memory(it)).any(|it| {
        it.data_type() == Some(q.data)
            && it.list("dimA").is_some_and(|shape| shape.last() == Some(&keys))
    });
    let is_padded =
        tensors().any(|it| is_in_memory(it) && it.data_type() == Some("CUDNN_DATA_INT32"));
    let masks = [(is_causal, "causal"), (has_bias, "bias"), (is_padded, "padding")];
    let masks =
        Vec::from_iter(masks.into_iter().filter_map(|(is_there, mask)| is_there.then_some(mask)));
    let has_window = is_causal && with_mode("CUDNN_POINTWISE_CMP_GT").next().is_some();
    let window =
        added().find_map(|it| it.word("value")?.parse::<f64>().ok()).filter(|_| has_window);

    // One query has no layout of its own.
    let leader = if queries > 1 { &q } else { &k };
    let layout =
        if leader.strides[1] < leader.strides[2] { HeadLayout::Bshd } else { HeadLayout::Bhsd };
    let omitted = [
        (has("RNG"), "dropout"),
        (masks.len() > 1, "a second mask"),
        (has_window && window.is_none(), "a window"),
        (![&q, &k, &v].iter().all(|it| it.is_dense(layout)), "tensor strides"),
    ];
    if has("PAGED_CACHE") || tensors().any(|it| it.name.starts_with("pageTable")) {
        return Some(Err("attention on a paged cache".into()));
    }
    let (mask, id) = (masks.first().unwrap_or(&"none"), engine_id(engine)?);
    let window = window.map(|keys| format!(",window={keys}")).unwrap_or_default();
    let (v_dim, pass) = (v.shape[3], if is_backward { "train" } else { "fwd" });
    Some(data_type(q.data, false).and_then(|data| {
        let name = format!(
            "attention:batch={batch},heads={heads},q={queries},kv={keys},dim={dim},type={data},kv-heads={kv_heads},\
             v-dim={v_dim},mask={mask},layout={layout},pass={pass}{window}"
        );
        Call::named(&name, id, &omitted)
    }))
}

/// Q, K and V.
fn operands<'a>(
    nodes: &[&Tree<'a>],
    products: &[&Tree<'a>],
    is_backward: bool,
) -> Option<[Operand<'a>; 3]> {
    if let Some(node) = nodes.iter().find(|node| node.operation().starts_with("SDPA_")) {
        let [q, k, v] =
            ["qDesc", "kDesc", "vDesc"].map(|name| Operand::of(node.child(name)?, false));
        return Some([q?, k?, v?]);
    }
    let uid = |node: &Tree<'_>, name| node.child(name)?.number("uid");
    // Backward, Q · Kᵀ and dO · Vᵀ both start from memory. Only dO is also multiplied pointwise.
    let pointwise = nodes.iter().filter(|node| node.operation() == "POINTWISE");
    let factors = Vec::from_iter(
        pointwise.flat_map(|node| [uid(node, "xDesc"), uid(node, "bDesc")]).flatten(),
    );
    let is_scores =
        |product: &&Tree<'_>| uid(product, "aDesc").is_none_or(|it| !factors.contains(&it));
    let from_memory =
        products.iter().copied().filter(|it| it.child("aDesc").is_some_and(is_in_memory));
    let (scores, others): (Vec<_>, Vec<_>) = from_memory.partition(is_scores);
    let with_values = if is_backward { others.first()? } else { products.last()? };
    Some([
        Operand::of(scores.first()?.child("aDesc")?, false)?,
        Operand::of(scores.first()?.child("bDesc")?, true)?,
        Operand::of(with_values.child("bDesc")?, is_backward)?,
    ])
}

fn is_in_memory(tensor: &Tree<'_>) -> bool {
    tensor.word("isVirtual") == Some("false") && tensor.word("isByVal") != Some("true")
}
