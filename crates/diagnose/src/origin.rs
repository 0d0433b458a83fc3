//! Where and when a line was logged, going by its prefix and by the messages of launchers.

use std::sync::LazyLock;

use jiff::{
    Timestamp,
    civil::{Date, Time},
    tz::{Offset, TimeZone},
};
use regex::bytes::{Captures, Regex};
use serde::Serialize;

use crate::read::ascii_regex;

const MONTHS: [&str; 12] =
    ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"];

/// The ways in which a line names its host, which stands for `HOST`, or a hostlist for `HOSTS`.
const HOSTS: &[&str] = &[
    r"(?:^|[\s:\]])HOST:\d+:\d+ \[\d+\] ",                // NCCL
    r"\[HOST:\d{3,} *(?::\d+ *)*\] ",                     // Open MPI, UCX
    r"^\W?[A-Z][a-z]{2} +\d\d? [\d:.]{8,} HOST \S+: ",    // syslog
    r"^\d{4}-\d\d-\d\dT\S+ HOST (?:kernel|\S+\[\d+\]): ", // the journal
    r"srun: error: HOSTS: tasks? \d",
    r"\bSLURM_(?:JOB_|STEP_)?NODELIST[=:] ?HOSTS",
    r"(?:^|\s)(?:host|hostname|node)=HOST(?:[\s,]|$)",
    r"slurmstepd-HOST: ",
    r"\*\*\* (?:JOB|STEP) \S+ ON HOST ",
    r"^NodeName=HOST ",
    r"(?:^|\s)host {3,}: HOST\s*$", // torchrun
    r"pid=\d+, ip=HOST[,)]",        // Ray
    r"(?:PID \d+ on node|Local host:|Pid +\d+ on) +HOST(?:\s|$)", // mpirun, nccl-tests
    r"^HOST(?:: Test (?:NCCL|CUDA) failure| pid \d+: Test failure)",
    // pdsh, also behind a time stamp.
    r"^(?:\[?[\d/-]{10}[T ]\d\d:\d\d:\d\d\S* )?(?:([a-z][a-z\d-]*\d)|(\d+\.\d+\.\d+\.\d+)): ",
    r"^(?:\[?[\d/-]{10}[T ]\d\d:\d\d:\d\d\S* )?\[([a-z][a-z\d-]*\d)\] ",
];
static HOST: LazyLock<Regex> = LazyLock::new(|| {
    let forms = HOSTS.join("|").replace("HOSTS", r"([A-Za-z\d][\w.,\[\]-]{0,999})");
    ascii_regex(&forms.replace("HOST", r"([A-Za-z\d](?:[\w.-]{0,251}[A-Za-z\d])?)"))
});
/// Programs, devices and numbers that stand where a host could.
static NO_HOST: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r"^(localhost(\..*)?|127\..*|0\.0\.0\.0|\d+|(python|pip|collect|rank|default|eth|ib|bond|cuda|sm|sha|nvme\d+n|nvme|nvidia|nvidia-nvswitch)-?\d+|.*\.(py|cc|cpp|cu|c|h|go))$",
    )
});

/// In each form the groups are the year, the month, the day, the time and the zone.
static STAMPS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
    let (clock, month) = (r"(?<clock>\d\d:\d\d:\d\d)", MONTHS.join("|"));
    [
        format!(
            r"(?:^|[^\w/.-])(?<year>\d{{4}})[-/](?<month>\d\d)[-/](?<day>\d\d)[T _]{clock}(?:[.,]\d+)?(?<zone>Z\b| UTC\b| ?[+-]\d\d:?\d\d\b)?"
        ),
        // Fabric Manager.
        format!(r"\b(?<month>{month}) +(?<day>\d\d?) (?<year>\d{{4}}) {clock}"),
        // syslog and `dmesg -T`.
        format!(
            r"\b(?<month>{month}) +(?<day>\d\d?) {clock}(?:(?<zone> UTC)? (?<year>20\d\d)(?:\]|\s*$))?"
        ),
        // glog, PyTorch and vLLM.
        format!(r"\b(?:[IWEF]|(?:INFO|WARNING|ERROR) )(?<month>\d\d?)-?(?<day>\d\d) {clock}"),
    ]
    .map(|form| ascii_regex(&form))
});

/// A time stamp, with no more than the log gave.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct LoggedTime {
    pub year: Option<i16>,
    pub month: i8,
    pub day: i8,
    pub clock: Time,
    /// East of UTC. None if the stamp names no zone.
    pub offset_seconds: Option<i32>,
    /// The line that has it, which is near the error if the error's own has none.
    pub line: u64,
}

impl LoggedTime {
    /// The instant, in `zone` unless the stamp has its own. Without a year, it is the latest such
    /// date that is at most a day after `now`.
    pub fn resolve(&self, zone: &TimeZone, now: Timestamp) -> Option<Timestamp> {
        let own = self.offset_seconds.and_then(|seconds| Offset::from_seconds(seconds).ok());
        let zone = own.map_or_else(|| zone.clone(), TimeZone::fixed);
        let in_year = |year| {
            let date = Date::new(year, self.month, self.day).ok()?;
            zone.to_timestamp(date.to_datetime(self.clock)).ok()
        };
        if let Some(year) = self.year {
            return in_year(year);
        }
        let next = zone.to_datetime(now).year() + 1;
        let mut instants = (next - 5..=next).rev().filter_map(in_year);
        instants.find(|instant| instant.duration_since(now).as_hours() < 24)
    }

    /// The first stamp of a line, if it starts within `reach` bytes: a later date is about something else.
    pub(crate) fn in_line(text: &[u8], reach: usize, line: u64) -> Option<Self> {
        let reach = memchr::memmem::find(text, b" CANCELLED AT ").map_or(reach, |at| at + 14);
        let text = &text[..text.len().min(reach + 48)];
        let stamps = STAMPS.iter().filter_map(|form| form.captures(text));
        let (start, stamp) =
            stamps.filter_map(|it| Some((it.get(0)?.start(), it))).min_by_key(|it| it.0)?;
        Self::of(&stamp, line).filter(|_| start <= reach)
    }

    fn of(stamp: &Captures<'_>, line: u64) -> Option<Self> {
        let part = |name| str::from_utf8(stamp.name(name)?.as_bytes()).ok();
        let month = part("month")?;
        let named = (1..).zip(MONTHS).find_map(|(number, name)| (name == month).then_some(number));
        let (month, day) = (named.or(month.parse().ok())?, part("day")?.parse().ok()?);
        let year = part("year").and_then(|year| year.parse().ok());
        Date::new(year.unwrap_or(2000), month, day).ok()?;
        let offset_seconds = part("zone").map(|zone| {
            let east: i32 = zone.trim().replace(':', "").parse().unwrap_or(0);
            east / 100 * 3600 + east % 100 * 60
        });
        Some(Self { year, month, day, clock: part("clock")?.parse().ok()?, offset_seconds, line })
    }
}

/// The host that logged a line, or that a launcher reports on in it.
pub(crate) fn host_in(line: &[u8]) -> Option<String> {
    let mut from = 0;
    // Finding is much cheaper than capturing, and most lines name no host.
    while let Some(found) = HOST.find_at(line, from) {
        let name = HOST.captures_at(line, found.start())?.iter().skip(1).flatten().next()?;
        let name = str::from_utf8(name.as_bytes()).ok()?;
        if is_host(name) {
            return Some(name.to_owned());
        }
        from = found.end() - 1;
    }
    None
}

pub(crate) fn is_host(name: &str) -> bool {
    !NO_HOST.is_match(name.as_bytes())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    #[test]
    fn launchers_and_loggers_name_their_hosts() {
        for line in [
            "gpu-07:4411:4439 [0] NCCL INFO Init COMPLETE",
            "[1,2]<stdout>:gpu-07:1:92 [0] NCCL WARN x",
            "[gpu-07:01234] *** Process received signal ***",
            "[1668693503.473099] [gpu-07:1188443:0] ib_log.c:246  UCX  ERROR x",
            "Jan  5 10:00:00 gpu-07 kernel: NVRM: x",
            "2026-01-05T10:00:00+0000 gpu-07 nv-fabricmanager[12]: x",
            "srun: error: gpu-07: tasks 8-15: Killed",
            "slurmstepd: error: *** STEP 12.0 ON gpu-07 CANCELLED AT 2026-01-05T10:00:00 ***",
            "  host      : gpu-07",
            "(Worker pid=12, ip=gpu-07) x",
            "mpirun noticed that process rank 3 with PID 0 on node gpu-07 exited on signal 9",
            "gpu-07: x",
            "2026-01-05 10:00:00 gpu-07: x",
            "[2026-01-05T10:00:00Z] [gpu-07] x",
            "[gpu-07] x",
            "python3: gpu-07:1:2 [0] NCCL WARN x",
        ] {
            assert_eq!(host_in(line.as_bytes()).as_deref(), Some("gpu-07"), "{line}");
        }
        for line in [
            "python3: can't open file",
            "collect2: error: ld returned 1 exit status",
            "nvidia-nvswitch0: SXid (PCI:0000:3b:00.0): 20034",
            "[launch.py:321] x",
            "[10:00:00] x",
            "[rank3] x",
            "[default0] x",
            "at 10:00:00 [3] x",
            "localhost:1:2 [0] NCCL INFO x",
            "RuntimeError: x",
        ] {
            assert_eq!(host_in(line.as_bytes()), None, "{line}");
        }
    }

    #[test]
    fn a_stamp_says_whether_it_has_a_year_and_a_zone() {
        let now = "2026-02-01T00:00:00Z".parse().unwrap();
        let zone = TimeZone::fixed(Offset::constant(2));
        for (line, has_year, has_zone, instant) in [
            ("2026-01-05T10:00:00.123Z x", true, true, "2026-01-05T10:00:00Z"),
            ("2026-01-05T10:00:00-0530 n1 kernel: x", true, true, "2026-01-05T15:30:00Z"),
            ("[2026-01-05 10:00:00,619] [INFO] x", true, false, "2026-01-05T08:00:00Z"),
            ("[Feb 27 2025 15:10:02] [ERROR] x", true, false, "2025-02-27T13:10:02Z"),
            ("[Mon Jan  5 10:00:00 2026] NVRM: x", true, false, "2026-01-05T08:00:00Z"),
            ("Dec 31 10:00:00 n1 kernel: x", false, false, "2025-12-31T08:00:00Z"),
            ("[rank1]:[E115 21:17:08.9963 a.cpp:552] x", false, false, "2026-01-15T19:17:08Z"),
            ("ERROR 06-30 13:53:19 [core.py:515] x", false, false, "2025-06-30T11:53:19Z"),
        ] {
            let time = LoggedTime::in_line(line.as_bytes(), 24, 1).expect(line);
            assert_eq!((time.year.is_some(), time.offset_seconds.is_some()), (has_year, has_zone));
            assert_eq!(time.resolve(&zone, now), instant.parse().ok(), "{line}");
        }
        for line in [
            "2026-13-45 10:00:00 x",
            "saved /runs/2026-01-05_10:00:00/a.pt",
            "NVRM version: NVIDIA UNIX Kernel Module  570.86  Thu Jan 16 22:00:00 UTC 2025",
        ] {
            assert_eq!(LoggedTime::in_line(line.as_bytes(), 24, 1), None, "{line}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(2), ..Default::default() })]

        #[test]
        fn a_host_is_a_plain_word_and_any_stamp_is_a_date(
            line in r"(srun: error: |Feb |E|: task 1|:1:2 \[0\] |[0-9]{2}:[0-9]{2}:[0-9]{2}|[0-9]{4}-[01][0-9]-[0-3][0-9]T|[+-][0-9]{4}|[0-9]{2} |\PC){0,8}",
        ) {
            let host = host_in(line.as_bytes()).unwrap_or_default();
            prop_assert!(host.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c)));
            if let Some(time) = LoggedTime::in_line(line.as_bytes(), 200, 1) {
                prop_assert!(Date::new(time.year.unwrap_or(2000), time.month, time.day).is_ok());
                time.resolve(&TimeZone::UTC, Timestamp::UNIX_EPOCH);
            }
        }
    }
}
