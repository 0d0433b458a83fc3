//! Readings of sound GPUs and of damaged ones, and the concerns that they raise.

use gpuvitals_model::readings::{
    Fabric, FabricHealth, FabricState, NvLinks, Pcie, RetiredPages, RowRemap,
};

use super::*;
use crate::inventory::{FabricManager, Node, Switches};

type Change = fn(&mut Readings);

fn sound() -> Readings {
    Readings {
        temperature_c: Some(60),
        slowdown_temperature_c: Some(89),
        utilization_pct: Some(100),
        row_remap: Some(RowRemap::default()),
        nvlinks: Some(NvLinks { up: 18, down: 0 }),
        pcie: Pcie {
            generation: Some(5),
            max_generation: Some(5),
            width: Some(16),
            max_width: Some(16),
            slot_width: Some(16),
            replays: Some(0),
        },
        ..Readings::default()
    }
}

fn fabric(state: FabricState) -> Option<Fabric> {
    Some(Fabric { state, spans_nodes: false, health: FabricHealth::default() })
}

/// The concerns of a changed GPU beside a sound one.
fn verdicts(change: Change) -> Vec<(String, Health)> {
    let mut gpu = sound();
    change(&mut gpu);
    let node = Node { readings: vec![gpu, sound()], ..Node::default() };
    of_gpus(&Survey { node, ..Survey::default() })
        .into_iter()
        .map(|it| (it.code, it.health))
        .collect()
}

#[test]
fn the_ordinary_life_of_a_gpu_raises_nothing() {
    let ordinary: [Change; 10] = [
        |gpu| *gpu = Readings::default(),
        |gpu| (gpu.ecc.lifetime_uncorrected, gpu.ecc.corrected) = (Some(7), Some(90_000)),
        |gpu| gpu.row_remap = Some(RowRemap { uncorrected_rows: 5, ..RowRemap::default() }),
        |gpu| gpu.throttles = vec![Throttle::PowerCap, Throttle::HardwareSlowdown],
        |gpu| gpu.throttles = vec![Throttle::Idle, Throttle::SoftwareThermal],
        |gpu| {
            (gpu.utilization_pct, gpu.pcie.generation, gpu.pcie.width) = (Some(0), Some(1), Some(8))
        },
        |gpu| (gpu.pcie.width, gpu.pcie.slot_width) = (Some(8), Some(8)),
        |gpu| gpu.pcie.replays = Some(1_000_000),
        |gpu| gpu.nvlinks = Some(NvLinks { up: 0, down: 18 }),
        |gpu| (gpu.recovery, gpu.fabric) = (Some(Recovery::NotNeeded), fabric(FabricState::Joined)),
    ];
    for (at, change) in ordinary.into_iter().enumerate() {
        assert_eq!(verdicts(change), [], "change {at}");
    }
}

#[test]
fn each_kind_of_damage_raises_its_own_concern() {
    let damage: [(&str, Health, Change); 11] = [
        ("ecc-uncorrected", Degraded, |gpu| gpu.ecc.uncorrected = Some(1)),
        ("ecc-uncorrected", Faulty, |gpu| (gpu.ecc.uncorrected, gpu.row_remap) = (Some(1), None)),
        ("many-retired-pages", Healthy, |gpu| {
            gpu.retired_pages = Some(RetiredPages { count: 61, pending: false })
        }),
        ("too-hot", Degraded, |gpu| gpu.temperature_c = Some(89)),
        ("too-hot", Degraded, |gpu| gpu.throttles = vec![Throttle::SoftwareThermal]),
        ("pcie-narrow", Degraded, |gpu| gpu.pcie.width = Some(8)),
        ("pcie-narrow", Degraded, |gpu| (gpu.pcie.width, gpu.utilization_pct) = (Some(8), Some(0))),
        ("pcie-slow", Degraded, |gpu| gpu.pcie.generation = Some(1)),
        ("nvlink-down", Degraded, |gpu| gpu.nvlinks = Some(NvLinks { up: 17, down: 1 })),
        ("fabric-waiting", Degraded, |gpu| gpu.fabric = fabric(FabricState::Waiting)),
        ("recovery-pending", Faulty, |gpu| gpu.recovery = Some(Recovery::DrainAndReset)),
    ];
    for (code, health, change) in damage {
        assert_eq!(verdicts(change), [(code.to_owned(), health)]);
    }
}

#[test]
fn replays_are_judged_by_their_rate() {
    let is_concern = |before, now, minutes: u64| {
        let with = |replays| Readings {
            pcie: Pcie { replays: Some(replays), ..Pcie::default() },
            ..sound()
        };
        of_change(&with(before), &with(now), Duration::from_secs(60 * minutes)).is_some()
    };
    assert!(is_concern(5000, 5500, 1));
    assert!(!is_concern(5000, 5500, 30) && !is_concern(5000, 5002, 0) && !is_concern(5000, 0, 1));
}

#[test]
fn fabric_manager_matters_only_where_there_are_switches() {
    let health = |installed: &str, is_running, has_switches| {
        let switches = if has_switches { Switches::Local } else { Switches::None };
        let manager = FabricManager { installed: Some(installed.into()), is_running };
        of_fabric_manager(&manager, "580.65.06", switches).map(|concern| concern.health)
    };
    assert_eq!(health("580.65.06", None, true), None);
    assert_eq!(health("580.65.06", Some(false), false), None);
    assert_eq!(health("580.65.06", Some(false), true), Some(Degraded));
    assert_eq!(health("590.44.01", Some(false), false), Some(Healthy));
    assert_eq!(health("590.44.01", Some(true), true), Some(Degraded));
    assert_eq!(health("590.44.01", Some(false), true), Some(Faulty));
}
