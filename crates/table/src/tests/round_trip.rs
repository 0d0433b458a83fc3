//! What is written reads back the same, and cannot run as a formula.

use gpuvitals_model::{
    Blame, CaseName, Class, EventKind, Failure, Gpu, GpuEvent, Library, Measure, Origin, Outcome,
    Problem, RecordId, Scope, SweepReport, Versions, health::HealthReport,
};
use proptest::{collection::vec, option, prelude::*};

use super::*;

pub(super) fn write(records: &[Record], format: Format) -> String {
    let mut columns = Columns::default();
    records.iter().for_each(|record| columns.make_room_for(record));
    let mut writer = Writer::new(Vec::new(), format, columns).unwrap();
    for record in records {
        writer.write(record).unwrap();
    }
    String::from_utf8(writer.finish().unwrap()).unwrap()
}

fn text() -> impl Strategy<Value = String> {
    "([-=+@'\";,#{ \t\r\n\0a9]|u\u{308}|\u{a0}|\u{feff}|\x1b\\[0m|n/a|😀){1,5}"
}

fn versions() -> impl Strategy<Value = Versions> {
    prop::collection::btree_map("driver|fabric-manager|env\\.A_B", text(), 0..3)
}

fn outcome() -> impl Strategy<Value = Outcome> {
    let failure = (text(), option::of(text()), any::<Option<i32>>()).prop_map(
        |(message, call, status_code)| {
            let blame = if call.is_some() { Blame::Stack } else { Blame::Unplaced };
            Failure { call, status_code, blame, ..Failure::new(Class::Hang, message) }.into()
        },
    );
    let reason = || text().prop_map(Into::into);
    prop_oneof![
        Just(Outcome::Pass),
        failure,
        reason().prop_map(Outcome::Skipped),
        reason().prop_map(Outcome::Unsupported)
    ]
}

prop_compose! {
    fn result()(
        gpu in option::of(0..2u16),
        case in text(),
        outcome in outcome(),
        measure in option::of(prop_oneof![(0.0..9.0).prop_map(Measure::Seconds), (0.0..1e30).prop_map(Measure::Throughput)]),
        [memory_bytes, workspace_bytes, peak_bytes, digest] in any::<[Option<u64>; 4]>(),
        first_result_seconds in option::of(0.0..9f32),
        engine in option::of(text()),
        failed in option::of(text()),
    ) -> CaseResult {
        let sweep = failed.map(|name| Box::new(SweepReport { failed: vec![CaseName::new(&name)], not_run: vec![] }));
        let (case, engine) = (CaseName::new(&case), engine.map(Into::into));
        CaseResult { gpu, case, outcome, measure, memory_bytes, workspace_bytes, peak_bytes, first_result_seconds, digest, engine, sweep }
    }
}

prop_compose! {
    fn gpu()(
        uuid in text(),
        model in text(),
        vbios in option::of(text()),
        temperature_c in option::of(-5.0..99f32),
        shared in any::<bool>(),
        serial in option::of(text()),
        ecc_corrected in option::of(any::<u64>()),
    ) -> Gpu {
        let counters = gpuvitals_model::GpuCounters { ecc_corrected, ..Default::default() };
        Gpu { uuid, model, vbios, temperature_c, shared, serial, counters, ..Gpu::default() }
    }
}

prop_compose! {
    fn run()(
        stack in text(),
        revision in prop::sample::select(&["0", "1", "1 conv=3 gemm=2"][..]),
        partial in any::<bool>(),
        versions in versions(),
        gpus in vec(gpu(), 2..4),
        results in vec(result(), 0..4),
        remarks in vec(text(), 0..2),
    ) -> Body {
        let library = |path: &String| Library { name: "libcudnn".into(), path: path.clone(), version: None, borrowed: true };
        let problem = |it: &String| Problem { scope: Scope::Node, class: Class::DriverFault, message: it.clone(), advice: it.clone() };
        let (libraries, problems) = (remarks.iter().map(library).collect(), remarks.iter().map(problem).collect());
        let revision = revision.parse().unwrap();
        Body::Run(Run { stack, revision, partial, versions, libraries, gpus, problems, results })
    }
}

prop_compose! {
    fn event()(
        kind in prop::sample::select(&[EventKind::Xid, EventKind::Sxid][..]),
        code in 0..3u32,
        count in 1..3u32,
        gpu in option::of(text()),
        message in text(),
        versions in versions(),
    ) -> Body {
        Body::Event(GpuEvent { kind, code, count, gpu_model: gpu.clone(), gpu, message, versions })
    }
}

prop_compose! {
    fn record()(
        id in any::<[u8; 16]>(),
        node in text(),
        rack in option::of(text()),
        nanosecond in 0..1i128 << 62,
        origin in prop::sample::select(&[Origin::Agent, Origin::Import, Origin::Simulated][..]),
        body in prop_oneof![4 => run(), 2 => event(), 1 => versions().prop_map(|versions| {
            Body::Health(HealthReport { versions, ..HealthReport::default() })
        })],
    ) -> Record {
        let time = Timestamp::from_nanosecond(nanosecond).unwrap();
        merge::in_order(Record { id: RecordId(id), node, rack, time, origin, body })
    }
}

#[test]
fn imported_history_exports_with_the_fixed_columns_alone() {
    let table = "\
time,node,rack,stack,gpu,gpu_model,case,status,class,seconds,throughput,memory_bytes,temperature_c,digest,xid,version.cudnn
2026-03-04T10:00:00Z,\"'=1+1\",,system,g,H100,\"a,b\",pass,,0.5,,7,55.5,00000000000000ff,,9.10
2026-03-04T11:00:00Z,\"'=1+1\",,,g,,,,,,,,,,79,
";
    assert_eq!(write(&read(table), Format::Csv), table);
}

proptest! {
    #![proptest_config(seeded(150))]

    #[test]
    fn what_is_written_reads_back_the_same(mut records in vec(record(), 1..4)) {
        records.sort_by_key(Key::of);
        for format in [Format::Csv, Format::Jsonl] {
            let table = write(&records, format);
            prop_assert_eq!(read_with(&table, &Options::default()), Ok(records.clone()), "{}", table);
        }
    }

    #[test]
    fn no_cell_can_begin_a_formula_whatever_the_delimiter(record in record()) {
        let table = write(&[record], Format::Csv);
        let mut cells = split::Cells::default();
        split::Splitter::new(b',').split(table.split_once('\n').unwrap().1, &mut cells);
        for cell in cells.iter().chain(table.split([';', '\t', '\r', '\n'])) {
            let start = cell.trim_start_matches([' ', '"']);
            prop_assert!(!start.starts_with(['=', '+', '-', '@']), "{:?} in {}", cell, table);
        }
    }
}
