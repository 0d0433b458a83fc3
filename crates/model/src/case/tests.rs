//! A case has one canonical name, and a name that is refused says why.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const CANONICAL: [&str; 14] = [
    "attention:batch=2,heads=8,q=64,kv=96,dim=192,type=f16,kv-heads=2,v-dim=128,mask=causal,window=9,scores=low,layout=bhsd,pass=train,engine=eng6_k24.26",
    "attention:batch=1,heads=2,q=192,kv=192,dim=64,type=bf16",
    "gemm:m=8,n=8,k=8,type=f16,epilogue=bias-gelu,beta=1,lda=16,ldb=9,ldc=24,workspace=32,values=extreme,engine=all",
    "gemm:m=16,n=16,k=16,type=fp8,scale=row,scale-offset=4",
    "sweep:of=gemm,shapes=200,seed=7,generator=2",
    "gemm:m=64,n=8,k=14088,type=bf16,out=f32,trans=nt,batch=3,api=lt",
    "gemm:m=16,n=16,k=16,type=fp8",
    "conv:x=1x16x80x1282x722,w=16x16x1x3x3,type=bf16",
    "conv:x=2x8x9x40,w=4x4x1x31,type=f16,pad=0x15,stride=2,dilation=1x2,groups=2,layout=nhwc,pass=wgrad",
    "rnn:cell=gru,seq=65536,batch=1,input=64,hidden=64,type=f32,layers=2,directions=2,pass=train",
    "sweep:of=conv,shapes=200,seed=7,generator=1",
    "startup:of=cudnn",
    "leak:of=rnn,cycles=8",
    "copy:route=to-host,mib=64",
];

#[test]
fn defaults_are_left_out() {
    for (given, canonical) in [
        (
            "gemm:api=cublas,k=3,n=2,m=1,batch=1,trans=tn,out=i32,type=i8",
            "gemm:m=1,n=2,k=3,type=i8",
        ),
        ("GEMM: m=1, n=2, k=3, type=FP8, api=lt, out=bf16", "gemm:m=1,n=2,k=3,type=fp8"),
        (
            "gemm:m=1,n=2,k=3,type=f16,api=lt,epilogue=bias,workspace=1,lda=3,beta=0",
            "gemm:m=1,n=2,k=3,type=f16,epilogue=bias",
        ),
        ("sweep:of=gemm,shapes=9", "sweep:of=gemm,shapes=9,seed=1,generator=1"),
        ("gemm:m=1,n=2,k=3,type=tf32,out=f32", "gemm:m=1,n=2,k=3,type=tf32"),
        (
            "conv:x=1x1x5x5,w=1x1x3x3,type=f32,pad=1x1,stride=1x1",
            "conv:x=1x1x5x5,w=1x1x3x3,type=f32,pad=1",
        ),
    ] {
        assert_eq!(&*CaseName::new(given), canonical);
    }
}

#[test]
fn channels_last_puts_channels_innermost() {
    assert_eq!(Layout::Nchw.strides(&[2, 3, 4, 5]), [60, 20, 5, 1]);
    assert_eq!(Layout::Nhwc.strides(&[2, 3, 4, 5]), [60, 1, 15, 3]);
}

#[test]
fn an_imported_name_is_kept() {
    let name = CaseName::new("nccl: all-reduce 8 GiB");
    assert_eq!((&*name, name.case()), ("nccl: all-reduce 8 GiB", None));
}

#[test]
fn only_a_case_that_runs_a_component_is_evidence_on_it() {
    for (case, component, expected) in [
        ("torch:of=compile", "triton", Some(true)),
        ("torch:of=train", "triton", Some(false)),
        ("startup:of=cudnn", "cudnn", Some(false)),
        ("site:vllm/serve", "vllm", Some(true)),
        ("site:vllm", "vllm", Some(false)),
        ("site:disk/write", "vllm", Some(false)),
        ("all_reduce_perf", "nccl", None),
    ] {
        assert_eq!(CaseName::new(case).exercises(component), expected, "{case}");
    }
}

#[test]
fn a_refusal_names_its_cause() {
    for (text, cause) in [
        ("matmul", "must start with gemm:"),
        ("fft:n=3", "unknown kind \"fft\""),
        ("nccl:op=all-reduce,bytes=8,type=bf16,ranks=1", "from 2 to 72"),
        ("torch:of=train,with=causal", "unknown key \"with\""),
        ("jax:of=compile", "one of import, train"),
        ("gemm:m=1,n=1,type=f32", "k= is missing"),
        ("gemm:m=0,n=1,k=1,type=f32", "m has \"0\""),
        ("gemm:m=1,m=2", "\"m\" is given twice"),
        ("gemm:m=1,n=1,k=1,type=f8", "one of f64, f32, tf32, f16, bf16, fp8, i8"),
        ("gemm:m=1,n=1,k=1,type=f32,bach=2", "unknown key \"bach\""),
        ("gemm:m=2147483647,n=2147483647,k=1,type=f32", "beyond any GPU"),
        ("gemm:m=4,n=4,k=8,type=f32,lda=7", "from 8 to"),
        ("gemm:m=4,n=4,k=8,type=f32,epilogue=bias,api=cublas", "must be one of lt"),
        ("gemm:m=4,n=4,k=8,type=f16,scale=row", "scale needs type=fp8"),
        ("attention:batch=1,heads=6,q=8,kv=8,dim=8,type=f16,kv-heads=4", "do not divide"),
        ("attention:batch=1,heads=1,q=9,kv=8,dim=8,type=f16,window=2", "no more queries than keys"),
        ("conv:x=1x4x8x8,w=4x3x3x3,type=f32", "x has 4 channels, but w takes 3"),
        ("conv:x=1x4x2x8,w=4x4x3x3,type=f32", "spans 3 does not fit 2"),
        ("conv:x=1x4x8x8,w=4x4x3x3,type=f32,pad=1x1x1", "each of the 2 axes"),
        ("rnn:cell=gru,seq=1,batch=1,input=1,hidden=1,type=f32,directions=3", "from 1 to 2"),
    ] {
        let message = text.parse::<Case>().unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..Default::default() })]

    #[test]
    fn the_order_of_keys_changes_nothing(name in prop::sample::select(&CANONICAL[..]), turn in 0..12usize) {
        let (kind, keys) = name.split_once(':').unwrap();
        let mut keys: Vec<_> = keys.rsplit(',').collect();
        let turn = turn % keys.len();
        keys.rotate_left(turn);
        let case: Case = format!("{kind}:{}", keys.join(",")).parse().unwrap();
        prop_assert_eq!(case.to_string(), name);
    }

    #[test]
    fn a_damaged_name_is_refused_or_survives_a_round_trip(
        name in prop::sample::select(&CANONICAL[..]),
        at in any::<prop::sample::Index>(),
        insert in "[0-9]{0,12}|[x,=: é-]{1,2}",
    ) {
        let mut text = name.to_owned();
        text.insert_str(at.index(name.len() + 1), &insert);
        if let Ok(case) = text.parse::<Case>() {
            prop_assert_eq!(case.name().case(), Some(case));
        }
    }
}
