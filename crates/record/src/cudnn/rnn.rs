//! The arguments of `cudnnRNNForward` and `cudnnRNNBackwardData_v8`.

use super::{data_type, tree::Tree};
use crate::call::{Call, Expressed};

/// None if a part is missing.
pub(super) fn express(call: &Tree<'_>, is_backward: bool) -> Option<Expressed> {
    let (rnn, x) = (call.child("rnnDesc")?, call.child("xDesc")?);
    let (input, hidden, layers) =
        (rnn.number("inputSize")?, rnn.number("hiddenSize")?, rnn.number("numLayers")?);
    let [seq, batch, _] = x.list("dimA")?[..] else { return None };
    let cell = match rnn.word("cellMode")? {
        _ if rnn.number("projSize").is_some_and(|size| ![0, hidden].contains(&size)) => {
            return Some(Err("LSTM with a projection".into()));
        }
        "CUDNN_LSTM" => "lstm",
        "CUDNN_GRU" => "gru",
        "CUDNN_RNN_TANH" => "tanh",
        other => return Some(Err(other.into())),
    };
    let data = data_type(rnn.data_type()?, rnn.word("mathMode") != Some("CUDNN_FMA_MATH"));
    let directions = if rnn.word("bidirectional")? == "CUDNN_BIDIRECTIONAL" { 2 } else { 1 };
    let pass = if is_backward { "train" } else { "fwd" };
    let omitted = [
        (rnn.word("algo") != Some("CUDNN_RNN_ALGO_STANDARD"), "a persistent RNN algorithm"),
        (
            rnn.find("dropout").and_then(Tree::value).is_some_and(|it| it.parse() != Ok(0.0)),
            "dropout",
        ),
        (
            x.list("seqLengthArray").is_some_and(|all| all.iter().any(|&it| it != seq)),
            "unequal sequences",
        ),
    ];
    Some(data.and_then(|data| {
        let name = format!(
            "rnn:cell={cell},seq={seq},batch={batch},input={input},hidden={hidden},type={data},layers={layers},directions={directions},pass={pass}"
        );
        Call::named(&name, String::new(), &omitted)
    }))
}
