//! The spool's promises, held to across restarts, full disks and damage.

use std::{fs, os::unix::fs::PermissionsExt};

use gpuvitals_model::{Origin, Run, health::HealthReport};
use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};
use tempfile::{TempDir, tempdir};

use super::*;
use crate::outbox::Sender;

const DAY: Duration = Duration::from_secs(24 * 3600);

fn record(body: Body) -> Record {
    Sender { node: "a".into(), rack: None }.record(Origin::Agent, Timestamp::UNIX_EPOCH, body)
}

/// Of a little over 1,000 bytes each.
fn runs(number: usize) -> Vec<Record> {
    let run = |at| Run { stack: format!("{at:x<1000}"), ..Run::default() };
    (0..number).map(|at| record(Body::Run(run(at)))).collect()
}

fn path(folder: &TempDir) -> PathBuf {
    folder.path().join("spool.db")
}

fn open(folder: &TempDir) -> Spool {
    Spool::open(&path(folder), Limits::default(), Instant::now()).unwrap()
}

fn holding(records: &[Record]) -> TempDir {
    let folder = tempdir().unwrap();
    open(&folder).keep(records, Instant::now());
    folder
}

fn offered(spool: &mut Spool) -> Vec<Record> {
    let (mut sent, mut records) = (Vec::new(), Vec::new());
    while let Some(packed) = spool.next(&sent) {
        sent.push(packed.record_id().unwrap());
        records.push(packed.unpack().unwrap());
    }
    records
}

#[test]
fn a_record_leaves_only_when_it_is_acknowledged_or_counted_as_dropped() {
    let records = runs(4);
    let folder = holding(&records);
    let mut spool = open(&folder);
    spool.note("place", &7);
    spool.keep(&records[3..], Instant::now());
    assert_eq!(offered(&mut spool), records);
    spool.release(&[records[1].id]);
    spool.discard(records[0].id);
    drop(spool);

    let mut spool = open(&folder);
    assert_eq!(offered(&mut spool), records[2..]);
    assert_eq!((spool.counts(), spool.recall("place")), (Counts { spooled: 2, dropped: 1 }, 7));
}

#[test]
fn past_its_size_the_oldest_go_but_never_the_latest_health() {
    let (folder, now) = (tempdir().unwrap(), Instant::now());
    let limits = Limits { bytes: 2500, ..Limits::default() };
    let mut spool = Spool::open(&path(&folder), limits, now).unwrap();
    let (health, runs) = ([(); 2].map(|()| record(Body::Health(HealthReport::default()))), runs(5));
    spool.keep(&[&health, &runs[..]].concat(), now);
    assert_eq!(offered(&mut spool), [&health[1..], &runs[3..]].concat());
    assert_eq!(spool.counts().dropped, 4);
}

#[test]
fn a_week_is_counted_in_running_time_across_restarts() {
    let (folder, runs, start) = (tempdir().unwrap(), runs(4), Instant::now());
    let open_at = |now| Spool::open(&path(&folder), Limits::default(), now).unwrap();
    let mut spool = open_at(start);
    spool.keep(&runs[..1], start);
    spool.keep(&runs[1..2], start + DAY * 6);
    drop(spool);

    let restart = start + DAY * 400;
    let mut spool = open_at(restart);
    spool.keep(&runs[2..3], restart);
    assert_eq!(offered(&mut spool), runs[..3]);
    spool.keep(&runs[3..], restart + DAY * 2);
    assert_eq!((offered(&mut spool), spool.counts().dropped), (runs[1..].to_vec(), 1));
}

#[test]
fn a_record_that_would_end_the_stream_is_never_offered() {
    let huge = record(Body::Run(Run { stack: "x".repeat(limits::RECORD_BYTES), ..Run::default() }));
    let mut spool = open(&holding(&[huge]));
    assert_eq!((spool.next(&[]), spool.counts().dropped), (None, 1));
}

#[test]
fn on_a_full_disk_records_go_out_from_memory_and_are_written_when_there_is_room() {
    let (folder, runs) = (tempdir().unwrap(), runs(40));
    let mut spool = open(&folder);
    spool.file.as_ref().unwrap().limit_pages(1);
    spool.note("place", &1);
    spool.keep(&runs, Instant::now());
    assert!(matches!(&spool.troubles()[..], [Trouble::Unwritable(why)] if why.contains("full")));
    assert_eq!(offered(&mut spool), runs);
    spool.release(&[runs[0].id]);

    spool.file.as_ref().unwrap().limit_pages(1000);
    spool.retry();
    assert_eq!(spool.troubles(), []);
    drop(spool);
    let mut spool = open(&folder);
    assert_eq!((offered(&mut spool), spool.recall("place")), (runs[1..].to_vec(), 1));
}

#[test]
fn a_record_that_cannot_be_read_for_now_is_kept_and_blocks_no_other() {
    let runs = runs(3);
    let folder = holding(&runs);
    let mut spool = open(&folder);
    spool.file.as_ref().unwrap().fail_to_read(Some(runs[0].id));
    assert_eq!(offered(&mut spool), runs[1..]);
    spool.retry();
    assert!(matches!(spool.troubles()[..], [Trouble::Unreadable(_)]));

    spool.file.as_ref().unwrap().fail_to_read(None);
    spool.retry();
    assert_eq!((offered(&mut spool), spool.counts().dropped, spool.troubles()), (runs, 0, vec![]));
}

#[test]
fn a_newer_or_foreign_file_is_refused_untouched() {
    for (change, words) in
        [("user_version", "a newer gpuvitals"), ("application_id", "another program")]
    {
        let folder = holding(&runs(1));
        rusqlite::Connection::open(path(&folder)).unwrap().pragma_update(None, change, 9).unwrap();
        let before = fs::read(path(&folder)).unwrap();
        let error = Spool::open(&path(&folder), Limits::default(), Instant::now()).unwrap_err();
        assert!(error.to_string().contains(words), "{error}");
        assert_eq!(fs::read(path(&folder)).unwrap(), before);
    }
}

#[test]
fn one_bad_page_costs_only_the_records_on_it() {
    let folder = holding(&runs(60));
    let mut bytes = fs::read(path(&folder)).unwrap();
    bytes[15 * 4096..16 * 4096].fill(0xff);
    fs::write(path(&folder), &bytes).unwrap();
    let mut spool = open(&folder);
    let aside = folder.path().join("spool.damaged");
    assert_eq!(spool.troubles(), [Trouble::Damaged(aside.clone())]);
    assert!((56..60).contains(&offered(&mut spool).len()) && aside.exists());
}

#[test]
fn wherever_it_is_cut_that_is_reported_and_every_intact_record_is_kept() {
    // Some fit into a page, and some go on over several.
    let run = |at: usize| Run {
        stack: format!(
            "<{at}{}>",
            String::from_iter((0..at % 2 * 140).map(|it| format!(" {at}.{it}")))
        ),
        ..Run::default()
    };
    let mut records = Vec::from_iter((0..24).map(|at| record(Body::Run(run(at)))));
    let versions = (0..900).map(|at| (format!("c{at}"), "v".into())).collect();
    records.insert(
        3,
        record(Body::Health(HealthReport { versions, concerns: vec![], ..Default::default() })),
    );
    let sound = fs::read(path(&holding(&records))).unwrap();
    for length in (0..sound.len()).step_by(701).chain([1, sound.len() - 1, sound.len() - 4096]) {
        let (folder, left) = (tempdir().unwrap(), &sound[..length]);
        fs::write(path(&folder), left).unwrap();
        let mut spool = open(&folder);
        assert!(matches!(spool.troubles()[..], [Trouble::Damaged(_)]), "cut at {length}");
        let kept = offered(&mut spool);
        assert_eq!(kept, Vec::from_iter(records.iter().filter(|it| kept.contains(it)).cloned()));
        // A page that has been split may still have a stale copy of a record.
        for record in records.iter().filter(|it| !kept.contains(it)) {
            let packed = PackedRecord::pack(record).record;
            let is_cut = |part: &[u8]| {
                memchr::memmem::rfind(&sound, part).is_some_and(|at| at + part.len() > length)
            };
            assert!(packed.chunks(64).any(is_cut), "cut at {length}");
        }
    }
}

#[test]
fn a_killed_agent_s_records_outlive_its_log_and_its_last_outlives_the_file() {
    let (killed, copy, runs) = (tempdir().unwrap(), tempdir().unwrap(), runs(12));
    let mut spool = open(&killed);
    runs.chunks(1).for_each(|run| spool.keep(run, Instant::now()));
    let without_log = tempdir().unwrap();
    fs::copy(path(&killed), path(&without_log)).unwrap();
    assert_eq!(offered(&mut open(&without_log)), runs);
    fs::copy(killed.path().join("spool.db-wal"), copy.path().join("spool.db-wal")).unwrap();
    fs::write(path(&copy), "").unwrap();
    let mut spool = open(&copy);
    assert_eq!((offered(&mut spool).last(), spool.troubles().len()), (runs.last(), 1));
}

#[test]
fn a_spool_is_private_whatever_an_earlier_release_left() {
    let folder = holding(&runs(1));
    let mode = |name| fs::metadata(folder.path().join(name)).unwrap().permissions().mode() & 0o777;
    assert_eq!(mode("spool.db"), 0o600);
    fs::set_permissions(path(&folder), fs::Permissions::from_mode(0o644)).unwrap();
    let _spool = open(&folder);
    assert_eq!(["spool.db", "spool.db-wal"].map(mode), [0o600; 2]);
}

#[test]
fn a_changed_bit_in_a_record_is_noticed() {
    let runs = runs(2);
    let folder = holding(&runs);
    let mut bytes = fs::read(path(&folder)).unwrap();
    let at = memchr::memmem::find(&bytes, b"0xxxxxxx").unwrap();
    bytes[at] ^= 2;
    fs::write(path(&folder), bytes).unwrap();
    let mut spool = open(&folder);
    assert_eq!((offered(&mut spool), spool.counts().dropped), (runs[1..].to_vec(), 1));
}

#[test]
fn a_changed_count_of_cells_or_a_changed_index_loses_no_record() {
    let runs = runs(24);
    let sound = fs::read(path(&holding(&runs))).unwrap();
    let is_full_leaf = |page: &[u8]| page[0] == 0x0d && page[4] > 1;
    let leaf = sound.chunks(4096).rposition(is_full_leaf).unwrap() * 4096;
    let index =
        sound.chunks(4096).position(|page| page[0] == 0x0a && page[4] == 24).unwrap() * 4096;
    let id = index + memchr::memmem::find(&sound[index..], &runs[5].id.0).unwrap();
    for (at, byte) in [(leaf + 4, 1), (id + 15, sound[id + 15] ^ 1)] {
        let (folder, mut bytes) = (holding(&[]), sound.clone());
        bytes[at] = byte;
        fs::write(path(&folder), bytes).unwrap();
        assert_eq!(offered(&mut open(&folder)), runs, "byte {at}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_the_damage_the_spool_works_and_invents_nothing(
        at in 0..40_000_usize,
        junk in prop::collection::vec(any::<u8>(), 100..3000),
        is_cut_short: bool,
    ) {
        let runs = runs(31);
        let folder = holding(&runs[..30]);
        let mut bytes = fs::read(path(&folder)).unwrap();
        let end = if is_cut_short { bytes.len() } else { at + junk.len() };
        bytes.splice(at..end, junk);
        fs::write(path(&folder), bytes).unwrap();

        let mut spool = open(&folder);
        spool.keep(&runs[30..], Instant::now());
        let offered = offered(&mut spool);
        prop_assert_eq!(offered.last(), runs.last());
        prop_assert!(offered.iter().all(|record| runs.contains(record)));
    }
}
