//! Which Xids stand against a GPU, for how long, and how often they are reported.

use gpuvitals_model::readings::Ecc;

use super::*;
use crate::inventory::Node;

const ADDRESS: &str = "0000:3b:00.0";
const HOUR: u64 = 3600;

fn xid(code: u32, text: &str) -> String {
    format!("NVRM: Xid (PCI:0000:3b:00): {code}, {text}")
}

fn faults(lines: &[String]) -> Faults {
    let mut faults = Faults::default();
    lines.iter().for_each(|line| faults.note(Duration::ZERO, line));
    faults
}

fn gpu(recovery: Option<Recovery>, uncorrected: u64) -> Readings {
    let ecc = Ecc { uncorrected: Some(uncorrected), ..Ecc::default() };
    Readings { pci_address: Some(ADDRESS.into()), recovery, ecc, ..Readings::default() }
}

fn worst(lines: &[String], seconds_later: u64, gpu: Option<Readings>) -> Option<Health> {
    let node = Node { readings: Vec::from_iter(gpu), ..Node::default() };
    let taken_at = Duration::from_secs(seconds_later);
    let concerns =
        faults(lines).concerns(taken_at, &Survey { node, taken_at, ..Survey::default() });
    concerns.iter().map(|concern| concern.health).max()
}

fn due(faults: &mut Faults, seconds: u64) -> Vec<(u32, u32)> {
    let due = faults.take_due(Duration::from_secs(seconds));
    due.iter().map(|incident| (incident.code, incident.unreported)).collect()
}

#[test]
fn an_application_never_marks_a_gpu() {
    assert_eq!(worst(&[13, 31, 43, 45].map(|code| xid(code, "")), 0, None), None);
}

#[test]
fn a_memory_error_stands_until_the_counter_shows_a_reset() {
    let log = [xid(48, "")];
    assert_eq!(worst(&log, 0, Some(gpu(None, 0))), Some(Health::Faulty));
    assert_eq!(worst(&log, 900 * HOUR, Some(gpu(None, 1))), Some(Health::Faulty));
    assert_eq!(worst(&log, HOUR, Some(gpu(None, 0))), None);
}

#[test]
fn readings_from_before_an_xid_cannot_clear_it() {
    let node = Node { readings: vec![gpu(Some(Recovery::NotNeeded), 0)], ..Node::default() };
    let stale = Survey { node, ..Survey::default() };
    let concerns = faults(&[xid(48, "")]).concerns(Duration::from_secs(HOUR), &stale);
    assert_eq!(concerns[0].health, Health::Faulty);
}

#[test]
fn a_gpu_that_has_recovered_is_suspect_for_a_day() {
    for (code, recovery) in [(119, None), (79, None), (74, Some(Recovery::NotNeeded))] {
        let log = [xid(code, "")];
        assert_eq!(worst(&log, 25 * HOUR, None), Some(Health::Faulty));
        assert_eq!(worst(&log, HOUR, Some(gpu(Some(Recovery::Reset), 0))), Some(Health::Faulty));
        assert_eq!(worst(&log, HOUR, Some(gpu(recovery, 0))), Some(Health::Degraded));
        assert_eq!(worst(&log, 25 * HOUR, Some(gpu(recovery, 0))), None);
    }
    assert_eq!(worst(&[xid(74, "")], 25 * HOUR, Some(gpu(None, 0))), Some(Health::Faulty));
}

#[test]
fn a_fresh_start_in_the_log_clears_all_but_broken_hardware() {
    let reload = "NVRM: loading NVIDIA UNIX x86_64 Kernel Module  580.65.06".to_owned();
    let wanted =
        xid(154, "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)");
    let done = xid(154, "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)");
    for start in [reload, done] {
        assert_eq!(worst(&[xid(120, ""), wanted.clone(), start.clone()], 0, None), None);
        assert_eq!(worst(&[xid(64, ""), start.clone()], 0, None), Some(Health::Faulty));
        assert_eq!(worst(&[xid(120, ""), start, xid(120, "")], 0, None), Some(Health::Faulty));
    }
}

#[test]
fn the_end_of_a_recovery_ends_only_what_that_recovery_was_for() {
    let change =
        |from, to| xid(154, &format!("GPU recovery action changed from {from} (A) to {to} (B)"));
    for milder in ["0x3", "0x5", "0x9"] {
        let log = [xid(74, ""), change("0x0", milder), change(milder, "0x0")];
        assert_eq!(worst(&log[1..2], 0, None), Some(Health::Degraded));
        assert_eq!(worst(&log[1..], 0, None), None);
        assert_eq!(worst(&log, 0, None), Some(Health::Faulty));
    }
    assert_eq!(worst(&[xid(110, ""), change("0x1", "0x0")], 0, None), Some(Health::Faulty));

    let mut faults = faults(&[xid(110, "")]);
    for line in [xid(120, ""), change("0x0", "0x6"), change("0x6", "0x0")] {
        faults.note(Duration::from_secs(HOUR), &line);
    }
    let left = faults.concerns(Duration::from_secs(HOUR), &Survey::default());
    assert_eq!(Vec::from_iter(left.iter().map(|concern| &concern.code)), ["xid-110"]);
}

#[test]
fn only_a_driver_that_asks_for_nothing_is_proof_of_recovery() {
    for &recovery in &<Recovery as strum::VariantArray>::VARIANTS[1..] {
        let health = worst(&[xid(119, "")], HOUR, Some(gpu(Some(recovery), 0)));
        assert_eq!(health, Some(Health::Faulty), "{recovery}");
    }
}

#[test]
fn a_harmless_repeat_does_not_hide_a_fatal_one() {
    let log = [xid(149, "NETIR Fatal"), xid(149, "NETIR Nonfatal")];
    assert_eq!(worst(&log, 0, None), Some(Health::Faulty));
}

#[test]
fn the_xids_of_a_gpu_that_we_are_not_shown_are_not_ours() {
    let survey = Survey { withheld: vec![ADDRESS.into()], ..Survey::default() };
    assert_eq!(faults(&[xid(48, "")]).concerns(Duration::ZERO, &survey), []);
}

#[test]
fn a_flood_is_summarised_and_loses_no_count() {
    let mut faults = faults(&vec![xid(13, ""); 5000]);
    assert_eq!(due(&mut faults, 0), [(13, 5000)]);
    for second in 1..60 {
        faults.note(Duration::from_secs(second), &xid(13, ""));
        assert_eq!(due(&mut faults, second), []);
    }
    faults.note(Duration::from_secs(59), &xid(31, ""));
    assert_eq!(due(&mut faults, 59), [(31, 1)]);
    assert_eq!(due(&mut faults, 60), [(13, 59)]);
    assert_eq!((due(&mut faults, 600), faults.incidents.len()), (vec![], 2));
}

#[test]
fn falling_off_the_bus_is_one_event_with_or_without_its_xid() {
    let plain = "NVRM: GPU 0000:3b:00.0: GPU has fallen off the bus.".to_owned();
    for log in [vec![plain.clone()], vec![xid(79, ""), plain.clone()], vec![plain, xid(79, "")]] {
        assert_eq!(due(&mut faults(&log), 0), [(79, 1)]);
    }
}
