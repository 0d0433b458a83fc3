//! What the metrics say of small fleets, and how their number grows.

use std::num::NonZeroU32;

use gpuvitals_model::{
    Blame, Body, CaseName, CaseResult, Class, EventKind, Failure, GpuEvent, Measure, Origin,
    Outcome, Problem, Record, Run, Scope,
    finding::{Acknowledgement, Cause},
    health::Health,
    rollout::Verdict,
};
use gpuvitals_proto::v1::{
    PackedRecord, SubmitRequest, ingest_service_client::IngestServiceClient,
};
use strum::VariantArray;
use tempfile::{TempDir, tempdir};

use super::*;
use crate::{
    Bounds, FleetError, IfMissing,
    fixtures::{at, entry, passing, record, run},
    ingest::Ingest,
    security::Caller,
};

struct Site(Fleet, #[allow(dead_code)] TempDir);

impl Site {
    fn new() -> Self {
        let folder = tempdir().unwrap();
        Self(Fleet::open(&folder.path().join("fleet.db"), IfMissing::Create).unwrap(), folder)
    }

    fn import(&self, records: impl IntoIterator<Item = Record>) {
        self.0
            .import(crate::store::ImportId([0; 16]), records.into_iter().map(Ok::<_, FleetError>))
            .unwrap();
        self.0.refresh().unwrap();
    }

    /// The series that hold each of the words, less their common prefix and their quotes.
    fn series(&self, words: &str) -> Vec<String> {
        let mut set = MetricSet::default();
        describe(&self.0, &mut set);
        let text = set.to_string().replace('"', "");
        let lines = text.lines().filter_map(|line| line.strip_prefix("gpuvitals_"));
        lines.filter(|line| words.split(' ').all(|it| line.contains(it))).map(Into::into).collect()
    }

    #[track_caller]
    fn assert_near(&self, words: &str, expected: f64) {
        let series = self.series(words);
        assert_eq!(series.len(), 1, "{words}: {series:#?}");
        let value: f64 = series[0].rsplit(' ').next().unwrap().parse().unwrap();
        assert!((value - expected).abs() <= expected * 0.01, "{series:?}");
    }
}

fn break_gpu(run: &mut Run, slot: usize) {
    let failure = Failure { blame: Blame::Gpu, ..Failure::new(Class::Crash, "died") };
    run.results[slot].outcome = failure.into();
}

#[test]
fn a_node_adds_five_series_whatever_its_gpus_and_cases_and_limits_bound_the_rest() {
    let series = |nodes: usize, cases: usize| {
        let site = Site::new();
        let node = |number| {
            let name = format!("n{number}");
            let timed = |at: usize| CaseResult {
                measure: Some(Measure::Seconds(0.001)),
                ..CaseResult::new(
                    Some(at as u16 % 2),
                    CaseName::new(&format!("c{}", at / 2)),
                    Outcome::Pass,
                )
            };
            let record = run(&name, 0, |run| run.results = (0..2 * cases).map(timed).collect());
            site.0.agents.connect(&name, Timestamp::now());
            entry(Record { origin: Origin::Agent, ..record })
        };
        site.0.append(&Vec::from_iter((0..nodes).map(node))).unwrap();
        site.0.refresh().unwrap();
        site.series("").len()
    };
    let (few, cohort_versions) = (series(10, 1), 2);
    assert_eq!(series(30, 60), few + 5 * 20 + cohort_versions * 59);
    assert!(few < 5 * 10 + 350, "{few}");

    let limits = metrics::CATALOGUE.iter().map(|metric| metric.limit);
    let (a_node, fixed): (Vec<_>, Vec<_>) = limits.partition(|&limit| limit == usize::MAX);
    // A node that is silenced does not need attention.
    let at_worst = (a_node.len() - 1) * 10_000 + fixed.iter().sum::<usize>();
    assert!(at_worst < 149_500, "{at_worst}");
}

#[test]
fn an_upgrade_shows_with_its_verdict_and_its_cases_before_and_after() {
    let site = Site::new();
    site.import((0..12).flat_map(|node| (0..12).map(move |hour| (node, hour))).map(
        |(node, hour)| {
            run(&format!("n{node}"), hour, |run| {
                let is_upgraded = node < 5 && hour >= 6;
                let seconds = if is_upgraded { 0.00125 } else { 0.001 };
                if is_upgraded {
                    run.versions.insert("driver".into(), "580".into());
                }
                let rate = CaseResult::new(Some(0), CaseName::new("rate"), Outcome::Pass);
                run.results.iter_mut().for_each(|it| it.measure = Some(Measure::Seconds(seconds)));
                run.results
                    .push(CaseResult { measure: Some(Measure::Throughput(1.0 / seconds)), ..rate });
            })
        },
    ));
    for (words, expected) in [
        ("rollout_verdict{component=driver,version=580}", 2.0),
        ("rollout_nodes state=remaining", 7.0),
        ("version_nodes{component=driver,version=580,gpu_model=H100}", 5.0),
        ("rollout_case_seconds side=before", 0.001),
        ("rollout_case_seconds side=after", 0.00125),
        ("rollout_case_change_ratio case=a,", 0.25),
        ("rollout_case_change_ratio case=rate", 0.25),
        ("case_seconds{component=driver,version=570", 0.001),
        ("finding_attention cause=upgrade,kind=slower subject=driver", 1.0),
        ("finding_effect_ratio", 0.25),
    ] {
        site.assert_near(words, expected);
    }
    assert_eq!((site.series("node_finding_info").len(), site.series("simulated").len()), (5, 0));
}

#[test]
fn an_acknowledged_gpu_pages_nobody_but_the_next_one_does() {
    let site = Site::new();
    let broken = |hour| run("a", hour, |run| break_gpu(run, 1));
    site.import((0..3).map(|hour| passing("a", hour)).chain((3..6).map(broken)));
    site.assert_near("node_attention{node=a,health=faulty", 1.0);
    site.assert_near("failing_nodes{class=crash,blame=gpu}", 1.0);

    let finding = site.0.refresh().unwrap().analysis.findings()[0].clone();
    site.0.acknowledge(&Acknowledgement::of(&finding, "drained", at(6))).unwrap();
    site.assert_near("finding_attention", 0.0);
    site.assert_near("node_health{node=a}", 4.0);
    assert_eq!(site.series("node_attention"), [""; 0]);

    site.import([record("a", 7, xid(79, "g0"))]);
    site.assert_near("node_attention{node=a,health=faulty", 1.0);
}

#[test]
fn an_acknowledged_node_pages_nobody_until_it_has_another_fault() {
    let breaks_gpus: fn(&mut Run) = |run| (0..2).for_each(|slot| break_gpu(run, slot));
    let breaks_driver: fn(&mut Run) = |run| {
        let (message, advice) = Default::default();
        run.results.clear();
        run.problems.push(Problem {
            scope: Scope::Node,
            class: Class::DriverFault,
            message,
            advice,
        });
    };
    for harm in [breaks_gpus, breaks_driver] {
        let site = Site::new();
        let broken = (3..6).map(|hour| run("a", hour, harm));
        site.import((0..3).map(|hour| passing("a", hour)).chain(broken));
        let finding = site.0.refresh().unwrap().analysis.findings()[0].clone();
        assert_eq!(finding.cause, Cause::Node);
        site.0.acknowledge(&Acknowledgement::of(&finding, "known", at(6))).unwrap();
        assert_eq!(site.series("node_attention"), [""; 0], "{finding:?}");

        site.import([record("a", 7, xid(79, "g0"))]);
        site.assert_near("node_attention{node=a,health=faulty", 1.0);
    }
}

#[test]
fn an_acknowledged_upgrade_raises_nothing_through_the_nodes_that_it_breaks() {
    let site = Site::new();
    let hours = (0..8).flat_map(|node| (0..10).map(move |hour| (node, hour)));
    site.import(hours.map(|(node, hour)| {
        run(&format!("n{node}"), hour, |run| {
            if node < 4 && hour >= 5 {
                run.versions.insert("driver".into(), "580".into());
                let crash = Outcome::from(Failure::new(Class::Crash, "died"));
                run.results.iter_mut().for_each(|result| result.outcome = crash.clone());
            }
        })
    }));
    assert_eq!(site.series("node_attention health=degraded").len(), 4);
    let finding = site.0.refresh().unwrap().analysis.findings()[0].clone();
    site.0.acknowledge(&Acknowledgement::of(&finding, "known", at(10))).unwrap();
    assert_eq!(site.series("node_attention"), [""; 0]);
}

#[test]
fn the_series_of_a_recovered_finding_and_of_a_retired_node_go_away() {
    let site = Site::new();
    let broken = |hour| run("a", hour, |run| break_gpu(run, 1));
    site.import((0..3).map(|hour| passing("a", hour)).chain((3..6).map(broken)));
    assert_ne!(site.series("finding="), [""; 0]);
    site.import((6..30).map(|hour| passing("a", hour)));
    assert_eq!(site.series("finding="), [""; 0]);
    site.assert_near("findings{state=recovered}", 1.0);

    assert_ne!(site.series("node=a"), [""; 0]);
    site.0.set_retired(&["a".into()], Some(at(40))).unwrap();
    assert_eq!([site.series("node=a"), site.series("case=a")].concat(), [""; 0]);
}

#[test]
fn a_node_whose_cases_were_all_skipped_is_untested_and_has_no_last_test() {
    let site = Site::new();
    let skip = |it: &mut CaseResult| it.outcome = Outcome::Skipped("busy".into());
    site.import([run("a", 0, |run| run.results.iter_mut().for_each(skip))]);
    site.assert_near("nodes{health=untested}", 1.0);
    site.assert_near("nodes{health=healthy}", 0.0);
    assert_eq!(site.series("node_last_test"), [""; 0]);
}

fn xid(code: u32, gpu: &str) -> Body {
    Body::Event(GpuEvent {
        kind: EventKind::Xid,
        code,
        count: 3,
        gpu: Some(gpu.into()),
        gpu_model: None,
        message: String::new(),
        versions: Default::default(),
    })
}

#[test]
fn counters_start_at_zero_count_a_redelivery_once_and_wait_for_no_analysis() {
    let site = Site::new();
    site.assert_near("xids_total{kind=xid,code=79}", 0.0);
    let simulated = Record { origin: Origin::Simulated, ..passing("s", 0) };
    let entries = [record("a", 1, xid(79, "g0")), passing("a", 0), simulated].map(entry);
    (0..2).for_each(|_| site.0.append(&entries).unwrap());
    site.assert_near("xids_total{kind=xid,code=79}", 3.0);
    site.assert_near("results_total{status=pass}", 2.0);
    site.assert_near("results_total{status=pass,simulated=true}", 2.0);
    assert!(site.0.latest().is_none() && site.series("node=").is_empty());

    (0..1000)
        .for_each(|code| site.0.counters.count_stored(&record("a", 2, xid(5000 + code, "g0"))));
    site.assert_near("xids_total code=5000}", 3.0);
    assert_eq!(site.series("xids_total code=other").len(), 1);
    assert!(site.series("xids_total").len() < metrics::XIDS.0.limit);
}

#[tokio::test]
async fn a_record_that_is_handed_in_alone_counts_when_it_is_refused() {
    let Site(fleet, _folder) = Site::new();
    let fleet = Arc::new(fleet.within(Bounds { stacks: NonZeroU32::MIN, ..Bounds::default() }));
    let writer = Writer::start(Arc::clone(&fleet)).unwrap();
    let ingest = Ingest::service(Arc::clone(&fleet), writer, CancellationToken::new());
    let mut client = IngestServiceClient::new(ingest);
    let first = PackedRecord::pack(&passing("a", 0));
    let damaged = PackedRecord { record: vec![0xff].into(), ..first.clone() };
    let one_stack_too_many = PackedRecord::pack(&run("a", 1, |run| run.stack = "other".into()));
    for (record, is_taken) in [(first, true), (damaged, false), (one_stack_too_many, false)] {
        let mut request = tonic::Request::new(SubmitRequest { record: Some(record) });
        request.extensions_mut().insert(Caller::Anyone);
        assert_eq!(client.submit(request).await.is_ok(), is_taken);
    }
    let mut set = MetricSet::default();
    describe(&fleet, &mut set);
    let text = set.to_string();
    assert!(text.contains("\ngpuvitals_collector_refused_records_total 2\n"), "{text}");
}

#[test]
fn the_numbers_that_stand_for_words_are_those_of_the_dashboards() {
    fn numbered<T: ToString>(words: &[T]) -> String {
        Vec::from_iter(words.iter().enumerate().map(|(at, it)| format!("{at} {}", it.to_string())))
            .join(", ")
    }
    assert!(metrics::NODE_HEALTH.0.help.contains(&numbered(Health::VARIANTS)));
    assert!(metrics::ROLLOUT_VERDICT.0.help.contains(&numbered(Verdict::VARIANTS)));
}

#[test]
fn the_manual_lists_every_metric() {
    let manual = include_str!("../../../docs/reference/metrics.md");
    metrics::CATALOGUE
        .iter()
        .for_each(|it| assert!(manual.contains(&it.entry()), "{}", it.entry()));
}
