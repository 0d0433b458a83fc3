//! Packing is lossless, and unpacking is safe whatever arrives.

use gpuvitals_model::{
    health::{Action, Health},
    *,
};
use jiff::Timestamp;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::Index,
    test_runner::{Config, RngSeed},
};

use super::*;
use crate::v1::PackedRecord;

fn record(body: Body) -> Record {
    Record {
        id: RecordId([7; 16]),
        node: "nœud".into(),
        rack: Some(String::new()),
        time: Timestamp::new(-5, -1).unwrap(),
        origin: Origin::Check,
        body,
    }
}

fn gpu() -> Gpu {
    Gpu {
        uuid: "GPU-1".into(),
        model: "H100".into(),
        pci_address: Some("0000:18:00.0".into()),
        vbios: Some("96.00".into()),
        memory_bytes: Some(80 << 30),
        temperature_c: Some(41.5),
        shared: true,
        index: Some(0),
        serial: Some("1652923000417".into()),
        part_number: Some("692-2G520-0200-000".into()),
        module_slot: Some(7),
        counters: gpuvitals_model::GpuCounters {
            ecc_corrected: Some(1 << 40),
            ecc_uncorrected: Some(0),
            remapped_rows: None,
        },
    }
}

fn run(results: Vec<CaseResult>) -> Record {
    let gpu = gpu();
    let (name, path) = ("libcudnn".into(), "/opt/libcudnn.so.9".into());
    let (message, advice) = ("mixed".into(), "reinstall".into());
    record(Body::Run(Run {
        stack: "train".into(),
        revision: "3 gemm=4".parse().unwrap(),
        partial: true,
        versions: [("driver".into(), "580.65.06".into())].into(),
        libraries: vec![Library { name, path, version: Some("9.14".into()), borrowed: true }],
        gpus: vec![gpu, Gpu::default()],
        problems: vec![Problem { scope: Scope::Stack, class: Class::Crash, message, advice }],
        results,
    }))
}

fn outcome() -> impl Strategy<Value = Outcome> {
    let failure = (any::<Option<i32>>(), any::<Option<u64>>(), option::of("[a-c]")).prop_map(
        |(status_code, free_bytes, call)| Failure {
            known_defect: call.as_ref().map(|call| call.repeat(2)),
            call,
            status_code,
            free_bytes,
            blame: Blame::Gpu,
            advice: "drain it".into(),
            ..Failure::new(Class::WrongResult, "differs")
        },
    );
    prop_oneof![
        Just(Outcome::Pass),
        failure.prop_map(Outcome::from),
        "[ab]?".prop_map(|reason| Outcome::Unsupported(reason.into())),
        "[ab]?".prop_map(|reason| Outcome::Skipped(reason.into())),
    ]
}

prop_compose! {
    fn result()(
        gpu in option::of(0..2u16),
        cases in vec("[a-d]?".prop_map(|name| CaseName::verbatim(&name)), 4),
        outcome in outcome(),
        measure in option::of(prop_oneof![
            (0.0..1e3).prop_map(Measure::Seconds),
            (0.0..1e300).prop_map(Measure::Throughput),
        ]),
        [memory_bytes, workspace_bytes, peak_bytes, digest] in any::<[Option<u64>; 4]>(),
        first_result_seconds in option::of(0.0..9f32),
        engine in option::of("[a-f]"),
        split in option::of(0..4usize),
    ) -> CaseResult {
        let sweep = split.map(|at| {
            Box::new(SweepReport { failed: cases[..at].to_vec(), not_run: cases[at..].to_vec() })
        });
        CaseResult {
            gpu, case: cases[0].clone(), outcome, measure, memory_bytes, workspace_bytes,
            peak_bytes, first_result_seconds, digest, engine: engine.map(Into::into), sweep,
        }
    }
}

proptest! {
    #![proptest_config(Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })]

    #[test]
    fn a_run_comes_back_as_it_went(mut results in vec(result(), 0..12)) {
        results.extend(results.clone().into_iter().map(|same| CaseResult { gpu: None, ..same }));
        let record = run(results);
        prop_assert_eq!(PackedRecord::pack(&record).unpack(), Ok(record));
    }

    #[test]
    fn a_damaged_record_is_refused_or_sound(
        results in vec(result(), 1..6),
        damage in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut bytes = PackedRecord::pack(&run(results)).record.to_vec();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(record) = PackedRecord::new(RecordId([0; 16]), bytes).unpack() {
            prop_assert_eq!(PackedRecord::pack(&record).unpack(), Ok(record));
        }
    }
}

#[test]
fn events_and_health_reports_come_back_as_they_went() {
    let versions = Versions::from([("driver".into(), "580".into())]);
    let event = GpuEvent {
        kind: EventKind::Sxid,
        code: 79,
        count: 2,
        gpu: Some("GPU-1".into()),
        gpu_model: Some("H100".into()),
        message: "fell off the bus".into(),
        versions: versions.clone(),
    };
    let concerns = vec![Concern {
        code: "row-remap-failed".into(),
        gpu: Some("GPU-1".into()),
        health: Health::Faulty,
        class: Class::HardwareFault,
        message: "a remap failed".into(),
        action: Action::Replace,
    }];
    for body in [
        Body::Event(event),
        Body::Health(HealthReport { versions, concerns, gpus: vec![gpu()], booted: None }),
    ] {
        let record = record(body);
        assert_eq!(PackedRecord::pack(&record).unpack(), Ok(record));
    }
}

#[test]
fn a_refusal_names_its_cause() {
    let pass = CaseResult::new(Some(0), CaseName::new("a"), Outcome::Pass);
    let timed = |seconds| CaseResult { measure: Some(Measure::Seconds(seconds)), ..pass.clone() };
    let wordy = CaseResult { outcome: Outcome::Skipped("x".repeat(60_000).into()), ..pass.clone() };
    for (record, cause) in [
        (run(vec![timed(f64::NAN)]), "NaN is not a measurement"),
        (run(vec![timed(-1.0)]), "-1 is not a measurement"),
        (run(vec![CaseResult { gpu: Some(2), ..pass.clone() }]), "GPU 3, but the run has 2"),
        (run(vec![wordy; 1200]), "bytes in the unpacked results"),
        (Record { node: String::new(), ..run(vec![]) }, "node name is missing"),
        (Record { node: "n".repeat(2000), ..run(vec![]) }, "node name has 2000 bytes"),
        (Record { time: Timestamp::MAX, ..run(vec![]) }, "out of range"),
    ] {
        let reason = PackedRecord::pack(&record).unpack().unwrap_err().to_string();
        assert!(reason.contains(cause), "{reason}");
    }
}
