//! A convolution, as a graph's one node or as the arguments of the older functions.

use gpuvitals_model::case::Layout;

use super::{data_type, engine_id, tree::Tree};
use crate::call::{Call, Expressed};

/// `kind` is the name of the node or of the function. None if a part is missing.
pub(super) fn express(call: &Tree<'_>, kind: &str, engine: Option<&Tree<'_>>) -> Option<Expressed> {
    let (x, w) = (call.either(["xDesc", "dxDesc"])?, call.either(["wDesc", "dwDesc"])?);
    let (settings, x_shape, w_shape) = (call.child("convDesc")?, x.list("dimA")?, w.list("dimA")?);
    let may_use_tf32 = match engine {
        Some(engine) => engine.find("CUDNN_NUMERICAL_NOTE_TENSOR_CORE").is_some(),
        None => settings.word("mathType") != Some("CUDNN_FMA_MATH"),
    };
    let data = match data_type(x.data_type()?, may_use_tf32) {
        Ok(data) => data,
        Err(kind) => return Some(Err(kind)),
    };
    let pass = match kind.to_lowercase() {
        kind if kind.ends_with("data") => "dgrad",
        kind if kind.ends_with("filter") => "wgrad",
        _ => "fwd",
    };
    let groups = x_shape.get(1)?.checked_div(*w_shape.get(1)?)?;
    let pad = settings.list("lowerPadA").or_else(|| settings.list("padA"))?;
    let is_lopsided = settings.list("upperPadA").is_some_and(|upper| upper != pad);
    let strides = x.list("strideA")?;
    // With one channel or one pixel the two layouts are alike, and the framework's choice shows here.
    let layout = if *strides.get(1)? == 1 && strides.last() != Some(&1) {
        Layout::Nhwc
    } else {
        Layout::Nchw
    };
    let joined = |sizes: &[u64]| Vec::from_iter(sizes.iter().map(u64::to_string)).join("x");
    let [x, w, pad, stride, dilation] =
        [&x_shape, &w_shape, &pad, &settings.list("strideA")?, &settings.list("dilationA")?]
            .map(|it| joined(it));
    let name = format!(
        "conv:x={x},w={w},type={data},pad={pad},stride={stride},dilation={dilation},groups={groups},layout={layout},pass={pass}"
    );
    let id = engine.map_or(Some(String::new()), engine_id)?;
    Some(Call::named(&name, id, &[(is_lopsided, "unequal padding")]).map(|mut call| {
        let dense = layout.strides(&x_shape);
        let has_gaps = (x_shape.iter().zip(dense).zip(strides))
            .any(|((&size, dense), real)| size > 1 && dense != real);
        call.omitted.extend(has_gaps.then_some("tensor strides"));
        call
    }))
}
