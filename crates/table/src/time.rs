//! Times: RFC 3339, Unix time, and the ways in which people and spreadsheets spell dates.

use std::{ops::Range, sync::LazyLock};

use gpuvitals_model::CLOCK_TOLERANCE;
use jiff::{
    Timestamp,
    civil::{DateTime, Time},
    tz::{Offset, TimeZone},
};
use regex::Regex;

use super::{CellError, Decimal, Options, date::Dates, excerpt, number};

const LONGEST: usize = 128;
/// The start of the year 9000, where the store's range ends.
const END_OF_TIME: i64 = 221_845_392_000;

/// The start of the year 2000. A number that would be an earlier Unix time is something else.
const FIRST_UNIX_SECOND: i64 = 946_684_800;
/// The years 2000 to 2099, as a spreadsheet counts them.
const SPREADSHEET_DAYS: Range<f64> = 36_526.0..73_051.0;

/// A time of day, and the zone that may follow it.
static CLOCK: LazyLock<Regex> = LazyLock::new(|| {
    let clock = r"([0-9]{1,2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]+))?)?";
    let zone = r"(z\b|[a-z]{1,4}[tck]\b)?\s*(?:([+-])([0-9]{1,2}):?([0-9]{2})?(?: [a-z]{2,5}$)?)?";
    Regex::new(&format!(r"(?:t|(?-u:\b)){clock}\s*(?:([ap])\.?m\.?)?\s*{zone}"))
        .expect("a valid pattern")
});

/// Reads the times of one file.
#[derive(Debug)]
pub(super) struct Times {
    dates: Dates,
    zone: TimeZone,
    /// Nothing may be later.
    latest: Option<Timestamp>,
    /// The rows of a run tend to stand together.
    last: Option<(String, Timestamp)>,
}

impl Times {
    pub(super) fn new(options: &Options) -> Self {
        let zone = options.time_zone.clone().unwrap_or(TimeZone::UTC);
        let latest = options.now.and_then(|now| now.checked_add(CLOCK_TOLERANCE).ok());
        let this_year = latest.map_or(i16::MAX, |latest| zone.to_datetime(latest).year());
        let dates = Dates::new(options.date_order, this_year);
        Self { dates, zone, latest: latest.filter(|_| !options.is_undoing), last: None }
    }

    pub(super) fn read(&mut self, text: &str) -> Result<Timestamp, CellError> {
        if let Some((_, time)) = self.last.as_ref().filter(|(last, _)| last == text) {
            return Ok(*time);
        }
        let time =
            if text.len() <= LONGEST { self.parse(text)? } else { return Err(not_a_time(text)) };
        let invalid = |what: &str| Err(CellError::Invalid(format!("{} {what}", excerpt(text))));
        if let Some(latest) = self.latest.filter(|&latest| time > latest) {
            let advice = match time.duration_since(latest).as_hours() {
                ..15 => "if it is a local time, give --time-zone, and otherwise check the clocks",
                _ => "it would hide all that happens until then",
            };
            return invalid(&format!("is in the future, read as {time}; {advice}"));
        }
        if !(0..END_OF_TIME).contains(&time.as_second()) || time < Timestamp::UNIX_EPOCH {
            return invalid("is before 1970 or too far ahead");
        }
        self.last = Some((text.to_owned(), time));
        Ok(time)
    }

    fn parse(&mut self, text: &str) -> Result<Timestamp, CellError> {
        if let Ok(time) = text.parse() {
            return Ok(time);
        }
        let number = number::with_mark(text, Decimal::Point)
            .or_else(|| number::with_mark(text, Decimal::Comma));
        let civil = if number.is_some() { compact(text) } else { text.parse().ok() };
        let time = match (civil, number) {
            (Some(civil), _) => self.zone.to_timestamp(civil).ok(),
            (None, Some(number)) => Some(unix(text, number)?),
            (None, None) => self.spelled_out(text)?,
        };
        time.ok_or_else(|| not_a_time(text))
    }

    fn spelled_out(&mut self, original: &str) -> Result<Option<Timestamp>, CellError> {
        let text = original.to_lowercase();
        let clock = CLOCK.captures(&text);
        let (before, after) = match clock.as_ref().map(|clock| clock.get_match()) {
            Some(found) => (&text[..found.start()], &text[found.end()..]),
            None => (text.as_str(), ""),
        };
        let Some(date) = self.dates.read(&format!("{before} {after}"), original)? else {
            return Ok(None);
        };
        let Some(clock) = clock else { return Ok(self.zone.to_timestamp(date.into()).ok()) };

        let part = |at| clock.get(at).map(|part| part.as_str());
        let small = |at| part(at).and_then(|digits| digits.parse::<i8>().ok()).unwrap_or(0);
        let hour = match (part(5), small(1)) {
            (None, hour) => hour,
            (Some(half), hour @ 1..=12) => hour % 12 + if half == "p" { 12 } else { 0 },
            _ => return Ok(None),
        };
        let Ok(time) = Time::new(hour, small(2), small(3), nanoseconds(part(4).unwrap_or("")))
        else {
            return Ok(None);
        };
        let civil = date.to_datetime(time);
        Ok(match (part(6), part(7)) {
            (None, None) => self.zone.to_timestamp(civil).ok(),
            (None | Some("z" | "ut" | "utc" | "gmt"), sign) => {
                let seconds = i32::from(small(8)) * 3600 + i32::from(small(9)) * 60;
                let offset =
                    Offset::from_seconds(if sign == Some("-") { -seconds } else { seconds });
                offset.and_then(|offset| offset.to_timestamp(civil)).ok()
            }
            (Some(name), _) => Some(self.in_named_zone(civil, name)?),
        })
    }

    /// CST and IST each stand for several zones, so a name counts only if it is the chosen zone's.
    fn in_named_zone(&self, civil: DateTime, name: &str) -> Result<Timestamp, CellError> {
        let readings = self.zone.to_ambiguous_timestamp(civil);
        let fits = |time: &Timestamp| {
            self.zone.to_offset_info(*time).abbreviation().eq_ignore_ascii_case(name)
        };
        [readings.earlier(), readings.later()].into_iter().flatten().find(fits).ok_or_else(|| {
            let name = name.to_uppercase();
            CellError::Invalid(format!("say which zone {name} is, as in --time-zone Europe/Berlin"))
        })
    }
}

fn not_a_time(text: &str) -> CellError {
    let expected = "write it as 2026-03-04T10:00:00Z or in Unix seconds";
    CellError::Invalid(format!("{} is not a time; {expected}", excerpt(text)))
}

fn nanoseconds(fraction: &str) -> i32 {
    format!("{fraction:0<9.9}").parse().unwrap_or(0)
}

/// Digits alone, from `20260324` to `20260324153000123`. As Unix times these would be in the 1970s,
/// or else in 2033 and beyond.
fn compact(text: &str) -> Option<DateTime> {
    let (digits, fraction) = match text.split_once(['.', ',']) {
        Some(parts) => parts,
        None if matches!(text.len(), 17 | 20) => text.split_at_checked(14)?,
        None => (text, ""),
    };
    let is_whole = fraction.bytes().all(|digit| digit == b'0');
    let fits = matches!((digits.len(), is_whole), (8 | 10 | 12, true) | (14, _))
        && digits.starts_with("20")
        && digits.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    let civil =
        DateTime::strptime("%Y%m%d%H%M%S", format!("{digits:0<14}")).ok().filter(|_| fits)?;
    civil.with().subsec_nanosecond(nanoseconds(fraction)).build().ok()
}

fn unix(text: &str, number: f64) -> Result<Timestamp, CellError> {
    let time = count_since_1970(text, number).filter(|_| !text.starts_with('0'));
    let digits_kept =
        text.split_once(['e', 'E']).map(|(digits, _)| digits.matches(char::is_numeric).count());
    let cause = match time.filter(|time| time.as_second() >= FIRST_UNIX_SECOND) {
        _ if number >= 1e9 && digits_kept.is_some_and(|digits| digits < 8) => {
            "has been rounded, as a spreadsheet does; format the column as text"
        }
        Some(time) => return Ok(time),
        None if number < 0.0 => "is before 1970",
        None if SPREADSHEET_DAYS.contains(&number) => {
            "looks like a spreadsheet's count of days, or a duration; format the column as a date, \
             or give --column seconds=NAME with --unit and --set time=TIME"
        }
        None => {
            "is no date, and as a Unix time it would be before 2000; write a date as \
             2026-03-04T10:00:00Z. If it is a duration, give --column seconds=NAME with --unit and \
             --set time=TIME"
        }
    };
    Err(CellError::Invalid(format!("{} {cause}", excerpt(text))))
}

/// A count too large to be seconds is of milli-, micro- or nanoseconds.
fn count_since_1970(text: &str, number: f64) -> Option<Timestamp> {
    let per_unit: i128 = match number {
        ..1e11 => 1_000_000_000,
        ..1e14 => 1_000_000,
        ..1e17 => 1_000,
        _ => 1,
    };
    // The digits themselves are exact where a float is not.
    let digits = if text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.')
        && text.matches('.').count() < 2
    {
        text.to_owned()
    } else {
        number.abs().to_string()
    };
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    let whole = i128::from(whole.parse::<u64>().ok()?);
    let nanos = whole * per_unit + i128::from(nanoseconds(fraction)) * per_unit / 1_000_000_000;
    Timestamp::from_nanosecond(if number < 0.0 { -nanos } else { nanos }).ok()
}
