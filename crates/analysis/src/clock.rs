//! Time as summaries keep it: whole seconds in four bytes.

use jiff::Timestamp;

/// Seconds since 1970, or a number of seconds. Times outside 1970 to 2106 are clamped.
pub(crate) type Tick = u32;

pub(crate) const HOUR: Tick = 3600;
pub(crate) const DAY: Tick = 24 * HOUR;
pub(crate) const WEEK: Tick = 7 * DAY;
/// Later than every tick that [`tick`] gives.
pub(crate) const NEVER: Tick = Tick::MAX;

pub(crate) fn tick(time: Timestamp) -> Tick {
    time.as_second().clamp(0, i64::from(NEVER - 1)) as Tick
}

pub(crate) fn timestamp(tick: Tick) -> Timestamp {
    Timestamp::from_second(tick.into()).unwrap_or_default()
}

pub(crate) fn days(span: Tick) -> f64 {
    f64::from(span) / f64::from(DAY)
}
