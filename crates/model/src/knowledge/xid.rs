//! What the Xids of GPUs and the SXids of NVSwitches mean, and what each makes of the device.

use std::sync::LazyLock;

use serde::Deserialize;

use super::table;
use crate::{
    Class, EventKind,
    health::{Action, Health},
};

#[derive(Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Xid {
    /// None in a row for the codes that no other row lists.
    #[serde(default)]
    codes: Vec<u32>,
    /// The row holds only for a logged line with one of these in it.
    #[serde(default)]
    when: Vec<String>,
    /// The row holds only for a line whose registers have no bits set but these, and some of them.
    #[serde(default)]
    only_bits: Vec<Vec<u32>>,
    pub meaning: String,
    pub class: Class,
    /// What it makes of the device. One that an application causes leaves it `Healthy`.
    pub health: Health,
    pub action: Action,
    /// It is usually the consequence of another event, which is the one to act on.
    #[serde(default)]
    pub follows_others: bool,
    advice: Option<String>,
    #[serde(default)]
    pub source: String,
}

impl Xid {
    fn is_plain(&self) -> bool {
        self.when.is_empty() && self.only_bits.is_empty()
    }

    fn fits(&self, text: &str) -> bool {
        let has_only_its_bits = |registers: Vec<u32>| {
            let mask = |bits: &Vec<u32>| bits.iter().fold(0, |mask, bit| mask | 1 << bit);
            let mut pairs = registers.iter().zip(self.only_bits.iter().map(mask));
            registers.len() == self.only_bits.len()
                && registers.iter().any(|&register| register != 0)
                && pairs.all(|(register, allowed): (_, u32)| register & !allowed == 0)
        };
        (self.when.is_empty() || self.when.iter().any(|words| text.contains(words)))
            && (self.only_bits.is_empty() || registers(text).is_some_and(has_only_its_bits))
    }

    pub fn advice(&self) -> &str {
        self.advice.as_deref().unwrap_or(match self.action {
            Action::None => "Nothing needs doing.",
            Action::Investigate => {
                "If it comes back, run `gpuvitals check` and keep the output of nvidia-bug-report.sh."
            }
            Action::RestartJob => "Restart the job. If other jobs meet it too, test the GPU.",
            Action::Reset => "Drain the GPU, reset it (`nvidia-smi -r`) and test it before reuse.",
            Action::Reboot => "Drain the node, reboot it and test it before reuse.",
            Action::Replace => "Drain the node and have the hardware serviced.",
        })
    }
}

/// From a line that ends like `on link 3(0x1, 0x0, 0x0)`.
fn registers(text: &str) -> Option<Vec<u32>> {
    let list = text.rsplit_once("(0x")?.1.split_once(')')?.0;
    let value = |word: &str| u32::from_str_radix(word.trim().trim_start_matches("0x"), 16).ok();
    list.split(',').map(value).collect()
}

fn rows(kind: EventKind) -> &'static [Xid] {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Table {
        source: String,
        event: Vec<Xid>,
    }
    fn load(text: &str) -> Vec<Xid> {
        let Table { source, mut event } = table(text);
        event
            .iter_mut()
            .filter(|row| row.source.is_empty())
            .for_each(|row| row.source.clone_from(&source));
        event
    }
    static XIDS: LazyLock<Vec<Xid>> = LazyLock::new(|| load(include_str!("../../tables/xid.toml")));
    static SXIDS: LazyLock<Vec<Xid>> =
        LazyLock::new(|| load(include_str!("../../tables/sxid.toml")));
    match kind {
        EventKind::Xid => &XIDS,
        EventKind::Sxid => &SXIDS,
    }
}

/// Every documented code. One may come more than once.
pub fn xid_codes(kind: EventKind) -> impl Iterator<Item = u32> {
    rows(kind).iter().flat_map(|row| row.codes.iter().copied())
}

/// What a documented code means, going by its number alone.
pub fn xid(kind: EventKind, code: u32) -> Option<&'static Xid> {
    rows(kind).iter().find(|row| row.is_plain() && row.codes.contains(&code))
}

/// What an event means, given the text logged with it, which can say that it was fatal or name the
/// recovery that the driver wants. It answers for undocumented codes too.
pub fn xid_as_logged(kind: EventKind, code: u32, text: &str) -> &'static Xid {
    let fitting = || rows(kind).iter().filter(|row| row.fits(text));
    let general = (fitting().find(|row| row.codes.is_empty()))
        .expect("each table ends with a row for any code");
    // One SXid can be fatal or not, by the switch's generation and settings. The driver knows.
    let is_faulty = |row: &Xid| row.health == Health::Faulty;
    let agrees = |row: &&Xid| general.is_plain() || is_faulty(row) == is_faulty(general);
    fitting().find(|row| row.codes.contains(&code)).filter(agrees).unwrap_or(general)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn every_code_of_the_catalogue_has_exactly_one_plain_row() {
        let plain = |kind, code| {
            rows(kind).iter().filter(|row| row.is_plain() && row.codes.contains(&code)).count()
        };
        for code in (1..=173).chain([175, 176, 182]) {
            assert_eq!(plain(EventKind::Xid, code), 1, "Xid {code}");
        }
        for &code in rows(EventKind::Sxid).iter().flat_map(|row| &row.codes) {
            assert_eq!(plain(EventKind::Sxid, code), 1, "SXid {code}");
        }
    }

    #[test]
    fn an_application_cannot_make_a_gpu_unhealthy() {
        for row in rows(EventKind::Xid).iter().filter(|row| row.class == Class::AppBug) {
            assert_eq!(row.health, Health::Healthy, "{:?}", row.codes);
        }
        let of = |code| xid(EventKind::Xid, code).unwrap();
        assert!([13, 31, 43].iter().all(|&code| of(code).class == Class::AppBug));
        assert!([48, 64, 79, 95, 119, 120].iter().all(|&code| of(code).health == Health::Faulty));
    }

    #[test]
    fn the_logged_text_settles_what_the_number_leaves_open() {
        let action = |kind, code, text| xid_as_logged(kind, code, text).action;
        let reboot = "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)";
        let cleared = "GPU recovery action changed from 0x1 (GPU Reset Required) to 0x0 (None)";
        assert_eq!(action(EventKind::Xid, 154, reboot), Action::Reboot);
        assert_eq!(action(EventKind::Xid, 154, cleared), Action::None);
        assert_eq!(action(EventKind::Xid, 149, "NETIR Fatal XC0 i0 Link 08"), Action::Reset);
        assert_eq!(action(EventKind::Xid, 145, "RLW_REMAP Nonfatal XC0"), Action::Investigate);
        assert_eq!(action(EventKind::Sxid, 99999, "Fatal, Link 3"), Action::Reset);
        assert_eq!(action(EventKind::Sxid, 99999, "Non-fatal, Link 3"), Action::Investigate);
        assert_eq!(action(EventKind::Xid, 999, ""), Action::Investigate);
    }

    #[test]
    fn every_recovery_that_the_driver_can_ask_for_is_a_concern() {
        use {Action::*, Health::*};
        let expected = [
            (Healthy, None),
            (Faulty, Reset),
            (Faulty, Reboot),
            (Degraded, RestartJob),
            (Faulty, Reset),
            (Degraded, Investigate),
            (Faulty, Reset),
            (Faulty, Reboot),
            (Degraded, Investigate),
        ];
        for (to, expected) in expected.into_iter().enumerate() {
            let text = format!("GPU recovery action changed from 0x1 (Reset) to {to:#x} (Other)");
            let row = xid_as_logged(EventKind::Xid, 154, &text);
            assert_eq!((row.health, row.action), expected, "{text}");
        }
    }

    #[test]
    fn an_sxid_is_as_grave_as_the_driver_says() {
        let is_faulty =
            |code, text| xid_as_logged(EventKind::Sxid, code, text).health == Health::Faulty;
        for code in xid_codes(EventKind::Sxid).chain([99999]) {
            assert!(is_faulty(code, "Fatal, Link 03 an error (First)"), "{code}");
            assert!(!is_faulty(code, "Non-fatal, Link 03 an error"), "{code}");
            assert!(!is_faulty(code, "Correctable, Link 03 an error"), "{code}");
        }
        assert!([19055, 19057, 19059].into_iter().all(|code| is_faulty(code, "")));
        assert!(![19061, 19064, 19067].into_iter().any(|code| is_faulty(code, "")));
        assert!(is_faulty(26006, "SOE HALTED") && is_faulty(10007, "IO failure"));
        assert_eq!(xid_as_logged(EventKind::Sxid, 23001, "Fatal, Link 03").action, Action::Reboot);
    }

    #[test]
    fn xids_newer_than_the_catalogue_are_known() {
        let health = [173, 175, 176, 182].map(|code| xid(EventKind::Xid, code).unwrap().health);
        assert_eq!(health, [Health::Faulty, Health::Faulty, Health::Degraded, Health::Faulty]);
    }

    fn link_error(registers: &str) -> Action {
        let text = format!("name=a(0x1), NVLink: fatal error detected on link 4({registers})");
        xid_as_logged(EventKind::Xid, 74, &text).action
    }

    #[test]
    fn an_nvlink_error_is_ignored_only_if_all_its_bits_can_be() {
        assert_eq!(link_error("0x40800001, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0"), Action::None);
        assert_eq!(link_error("0x1, 0x0, 0x0, 0x0, 0x24900000, 0x0, 0x0"), Action::Investigate);
        for grave in [
            "0x11, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0",
            "0x1, 0x0, 0x1, 0x0, 0x0, 0x0, 0x0",
            "0x0, 0x0, 0x0, 0x0, 0x0, 0x0, 0x0",
            "0x1, 0x0, 0x0",
            "0x1, 0x0, 0x0, 0x0, 0x0, 0x0, 0xz",
        ] {
            assert_eq!(link_error(grave), Action::Reset, "{grave}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn registers_are_read_as_they_were_printed(
            values in prop::collection::vec(any::<u32>(), 1..9),
            before in r"(\(0x|\)|,|\PC){0,12}",
        ) {
            let list = Vec::from_iter(values.iter().map(|value| format!("{value:#x}"))).join(", ");
            prop_assert_eq!(registers(&format!("{before}({list})")), Some(values));
            registers(&before);
        }
    }
}
