//! The fixtures are what `program.py` logs on PyTorch 2.11, cuBLAS 13.1 and cuDNN 9.19, without most
//! of the entries that compute nothing.

use std::collections::BTreeSet;

use gpuvitals_model::{Case, SuiteFile};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::{
    Recording, Tally,
    log::Log,
    tally::{MOST_CASES, MOST_IN_A_GROUP},
};

const CUBLASLT: &str = include_str!("../fixtures/cublaslt.log");
const CUDNN: &str = include_str!("../fixtures/cudnn.log");
const CONV: &str = "conv:x=16x64x56x56,w=128x64x3x3,type=bf16,pad=1,stride=2,layout=nhwc";
const ATTENTION: &str = "attention:batch=2,heads=32,q=1024,kv=1024,dim=128,type=bf16,kv-heads=8";

fn record(log: &str) -> Recording {
    let mut tally = Tally::default();
    tally.read(log.as_bytes()).unwrap();
    tally.into()
}

/// As `CALLS CASE`.
fn cases(log: &str) -> BTreeSet<String> {
    record(log).suite.entries.iter().map(|it| format!("{} {}", it.calls, it.case)).collect()
}

#[track_caller]
fn assert_cases(log: &str, expected: &[&str]) {
    assert_eq!(
        Vec::from_iter(cases(log)),
        Vec::from_iter(BTreeSet::from_iter(expected.iter().copied()))
    );
}

/// The first entry that holds these words.
fn entry(words: &str) -> String {
    CUDNN.split("\n\n").find(|entry| entry.contains(words)).unwrap().to_owned() + "\n"
}

fn product(n: u64, algorithm: &str) -> String {
    let matrix = |rows, cols| format!("[type=R_16F rows={rows} cols={cols} ld={rows}]");
    let (a, b, c) = (matrix(512, 256), matrix(512, n), matrix(256, n));
    format!(
        "[2026-01-02 03:04:05][cublasLt][7][Trace][cublasLtMatmul] A=0X1 Adesc={a} B=0X2 Bdesc={b} C=0X3 Cdesc={c} D=0X3 \
         Ddesc={c} computeDesc=[computeType=COMPUTE_32F scaleType=R_32F transa=OP_T] algo=[{algorithm}] \
         workSpace=0X4 workSpaceSizeInBytes=33554432 beta=0 outOfPlace=0 stream=0X0\n"
    )
}

#[test]
fn each_product_keeps_its_epilogue_strides_and_workspace() {
    assert_cases(
        CUBLASLT,
        &[
            "1 gemm:m=3072,n=3072,k=768,type=bf16,epilogue=bias",
            "2 gemm:m=768,n=3072,k=3072,type=bf16,trans=nn",
            "1 gemm:m=512,n=512,k=256,type=f32",
            "1 gemm:m=48,n=64,k=32,type=bf16,trans=nn,batch=12",
            "1 gemm:m=1024,n=256,k=512,type=fp8,scale=tensor",
            "1 gemm:m=192,n=8,k=32,type=tf32,api=lt,workspace=4",
            "1 gemm:m=32,n=8,k=192,type=tf32,trans=nn,api=lt,ldb=384,workspace=4",
            "1 gemm:m=64,n=192,k=2,type=tf32,trans=nt,api=lt,beta=1,ldb=384,workspace=4",
            "1 gemm:m=64,n=192,k=6,type=tf32,trans=nt,api=lt,beta=1,ldb=384,workspace=4",
            "1 gemm:m=32,n=192,k=8,type=tf32,trans=nt,api=lt,beta=1,ldb=384,workspace=4",
        ],
    );
}

#[test]
fn cudnn_s_calls_are_counted_once_and_a_training_step_is_one_case() {
    assert_cases(
        CUDNN,
        &[
            &format!("1 {CONV}"),
            &format!("1 {CONV},pass=dgrad"),
            &format!("1 {CONV},pass=wgrad"),
            &format!("1 {ATTENTION},mask=causal,layout=bhsd,pass=train"),
            "1 rnn:cell=gru,seq=4,batch=2,input=32,hidden=64,type=tf32,pass=train",
        ],
    );
    assert_cases(
        &entry("CUDNN_POINTWISE_DIV"),
        &[&format!("1 {ATTENTION},mask=causal,layout=bhsd")],
    );
}

#[test]
fn attention_as_one_node_is_read_with_its_padding() {
    let tensor = |name, data, shape, strides| {
        format!(
            "i!      {name}: type=CUDNN_BACKEND_TENSOR_DESCRIPTOR:\ni!       type: type=cudnnDataType_t; val=CUDNN_DATA_{data} (0);\n\
             i!       dimA: type=int; val=[{shape}];\ni!       strideA: type=int; val=[{strides}];\ni!       isVirtual: type=bool; val=false;\n"
        )
    };
    let tensors = [
        tensor("qDesc", "HALF", "2,8,1,64", "512,64,64,1"),
        tensor("kDesc", "HALF", "2,2,77,64", "9856,64,128,1"),
        tensor("vDesc", "HALF", "2,2,77,32", "4928,32,64,1"),
        tensor("pageTableKDesc", "FLOAT", "", ""),
        tensor("seqLenKVDesc", "INT32", "2,1,1,1", "1,1,1,1"),
    ];
    let log = format!(
        "I! CuDNN (v91900 56) function cudnnBackendExecute() called:\ni!  handle: type=cudnnHandle_t:\ni!  engine: :\n\
         i!   opGraph: :\ni!    operation: type=CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR:\n{}\
         i!   engine_id: type=int; val=8;\ni! Process=1; Thread=1; GPU=0",
        tensors.concat()
    );
    assert_cases(
        &log,
        &["1 attention:batch=2,heads=8,q=1,kv=77,dim=64,type=f16,kv-heads=2,v-dim=32,mask=padding"],
    );
}

#[test]
fn an_autotuned_call_names_the_engine_that_was_chosen_and_its_trials_do_not_count() {
    let (chosen, other) = (entry("CONVOLUTION_FORWARD"), entry("BACKWARD_DATA"));
    let trial = chosen.replace("engine_id: type=int; val=62", "engine_id: type=int; val=5");
    assert_cases(
        &[&*chosen, &trial, &trial, &chosen, &other, &chosen].concat(),
        &[
            &format!("2 {CONV},engine=eng62_k2.7_k13.1_k18.0_k25.1_k27.4_k28.1"),
            &format!("0 {CONV},engine=top"),
            &format!("1 {CONV},pass=dgrad"),
        ],
    );
    let settings = "algoId=21 tile=MATMUL_TILE_128x256 stages=MATMUL_STAGES_64xAUTO numSplitsK=4 \
                    reductionScheme=REDUCTION_SCHEME_OUTPUT_TYPE clusterShape=CLUSTER_SHAPE_2x1x1";
    assert_cases(
        &(product(8, "algoId=6") + &product(8, settings)),
        &[
            "1 gemm:m=256,n=8,k=512,type=f16,engine=algo21_t23_k4_r4_s35_c3",
            "0 gemm:m=256,n=8,k=512,type=f16,engine=top",
        ],
    );
}

#[test]
fn ranks_that_tune_to_different_engines_share_one_case() {
    let tuned = |last: u32| product(8, "algoId=6") + &product(8, &format!("algoId={last}"));
    let second_rank = tuned(22).replace("[7]", "[8]");
    let case = "gemm:m=256,n=8,k=512,type=f16,engine";
    assert_cases(
        &(tuned(21) + &second_rank),
        &[&format!("2 {case}=algo21"), &format!("0 {case}=top")],
    );

    let mut suite = record(&tuned(21)).suite;
    suite.join(record(&second_rank).suite);
    assert_eq!(suite, record(&tuned(21)).suite);

    // With another call between them, two engines are the job's own choice.
    let pinned = record(&[product(8, "algoId=1"), product(9, ""), product(8, "algoId=2")].concat());
    let mut suite = record(&product(9, "")).suite;
    suite.join(pinned.suite);
    assert_eq!(suite.entries.len(), 3);
}

#[test]
fn the_products_inside_a_cudnn_call_are_checked_but_not_counted_twice() {
    let uncounted = |log: &str| {
        let entries = record(log).suite.entries;
        assert!(entries.iter().all(|it| it.calls > 0 || !it.timed));
        Vec::from_iter(entries.iter().filter(|it| it.calls == 0).map(|it| it.case.to_string()))
    };
    let of_the_gru = uncounted(&[CUBLASLT, CUDNN].concat());
    assert!(of_the_gru.len() == 5 && of_the_gru.iter().all(|it| it.contains("tf32")));

    let pointwise = entry("CONVOLUTION_FORWARD").replace("[128,64,3,3]", "[512,64,1,1]");
    // Its output has 16 × 29 × 29 pixels.
    let [inner, own] = [13456, 13000].map(|n| product(n, "").replace("256", "64"));
    assert_eq!(
        uncounted(&[pointwise, inner, own].concat()),
        ["gemm:m=64,n=13456,k=512,type=f16,api=lt"]
    );
}

#[test]
fn varying_lengths_are_thinned_without_losing_a_kernel_or_a_call() {
    let kernel = |n| if n == 1234 { "algoId=2" } else { "algoId=1" };
    let recording = record(&String::from_iter((1..=2000).map(|n| product(n, kernel(n)))));
    let lengths = recording
        .suite
        .entries
        .iter()
        .map(|it| if let Case::Gemm(it) = &it.case { it.n } else { 0 });
    let lengths = BTreeSet::from_iter(lengths);
    assert_eq!(lengths.len(), 2 * MOST_IN_A_GROUP + 1);
    assert!(
        lengths.contains(&1234) && lengths.first() < Some(&3) && lengths.last() > Some(&1500),
        "{lengths:?}"
    );
    assert_eq!(recording.suite.entries.iter().map(|it| it.calls).sum::<u64>(), 2000);

    let many =
        record(&String::from_iter((1..=1500).map(|n| product(n, &format!("algoId={}", n % 300)))));
    assert_eq!(many.suite.entries.len(), MOST_CASES);
}

#[test]
fn the_costliest_calls_are_timed() {
    let log = product(1 << 20, "") + &product(8, "") + &product(16, "").repeat(100);
    let timed = Vec::from_iter(record(&log).suite.entries.iter().map(|it| (it.calls, it.timed)));
    assert_eq!(timed, [(1, true), (100, true), (1, false)]);
}

#[test]
fn what_no_case_expresses_is_counted_by_kind() {
    let plain = product(8, "");
    let log = [
        plain.replace("R_16F", "C_32F").repeat(2),
        plain.replace("transa", "epilogue=EPILOGUE_GELU_AUX_BIAS transa"),
        plain[..200].to_owned() + "\n",
        entry("CONVOLUTION_FORWARD").replace("CONVOLUTION_FORWARD", "NORM_FORWARD"),
        entry("cudnnRNNForward"),
    ];
    let notes = [
        "Recorded 6 calls as 1 case, 1 of them timed. Could not express 5 calls.",
        "Left out: GEMM whose line is damaged, 1 call.",
        "Left out: GEMM with EPILOGUE_GELU_AUX_BIAS, 1 call.",
        "Left out: GEMM with type C_32F, 2 calls.",
        "Left out: cuDNN's norm_forward, 1 call.",
        "Tested without a persistent RNN algorithm: 1 call.",
    ];
    assert_eq!(record(&log.concat()).notes(), notes);
}

#[test]
fn a_log_that_was_saved_with_a_job_s_output_reads_the_same() {
    let both = [CUBLASLT, CUDNN].concat();
    let saved = String::from_iter(
        both.lines().map(|line| format!(" 3: {line}\r\n 3: step 7, loss 0.5\r\n")),
    );
    assert_eq!(cases(&saved), cases(&both));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 48, ..ProptestConfig::default() })]

    #[test]
    fn chunks_of_any_size_give_the_same_suite(size in 1..9000usize) {
        let (mut log, mut tally) = (Log::default(), Tally::default());
        let text = [CUBLASLT, &entry("CONVOLUTION_FORWARD")].concat();
        text.as_bytes().chunks(size).for_each(|chunk| log.feed(chunk, &mut tally));
        prop_assert_eq!(Recording::from(tally).suite, record(&text).suite);
    }

    #[test]
    fn a_damaged_log_gives_a_sound_suite(
        edits in prop::collection::vec((any::<prop::sample::Index>(), 0..40usize, "[0-9]{0,20}|[ ,=\\[\\]\ni!]{0,4}"), 1..400),
    ) {
        let mut text = [CUBLASLT, CUDNN].concat();
        for (at, length, noise) in edits {
            let at = at.index(text.len() - length);
            text.replace_range(at..at + length % 3, &noise);
        }
        let recording = record(&text);
        prop_assume!(!recording.suite.entries.is_empty());
        prop_assert_eq!(SuiteFile::parse("", &recording.to_string()), Ok(recording.suite));
    }
}
