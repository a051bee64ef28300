//! Timestamps, dates and intervals. Everything is UTC, to the millisecond, in the years 1 to 9999.

use std::{cmp::Ordering, fmt};

use jiff::{SignedDuration, Span, civil::DateTime, fmt::temporal::Pieces};

use crate::{error::RowError, value::Value};

pub(crate) const SECOND: i64 = 1000;
pub(crate) const MINUTE: i64 = 60 * SECOND;
pub(crate) const HOUR: i64 = 60 * MINUTE;
pub(crate) const DAY: i64 = 24 * HOUR;
const EPOCH: DateTime = DateTime::constant(1970, 1, 1, 0, 0, 0, 0);
const FIRST: i64 = -62_135_596_800_000;
pub(crate) const LAST: i64 = 253_402_300_799_999;

pub(crate) fn timestamp(millis: i64) -> Result<Value, RowError> {
    if (FIRST..=LAST).contains(&millis) {
        Ok(Value::Timestamp(millis))
    } else {
        Err(RowError::overflow("the years 1 to 9999"))
    }
}

/// The day that a time is in.
pub(crate) fn date(millis: i64) -> Value {
    Value::Date(millis - millis.rem_euclid(DAY))
}

pub(crate) fn civil(millis: i64) -> DateTime {
    EPOCH.saturating_add(SignedDuration::from_millis(millis))
}

pub(crate) fn millis(time: DateTime) -> i64 {
    time.duration_since(EPOCH).as_nanos().div_euclid(1_000_000) as i64
}

/// Reads RFC 3339, in which the zone or the whole time may be missing, or epoch milliseconds.
pub(crate) fn parse_timestamp(text: &str) -> Option<i64> {
    let written = || {
        let pieces = Pieces::parse(text).ok()?;
        let offset = pieces.to_numeric_offset().map_or(0, |offset| i64::from(offset.seconds()));
        Some(millis(pieces.date().to_datetime(pieces.time().unwrap_or_default())) - offset * SECOND)
    };
    text.parse().ok().or_else(written).filter(|millis| (FIRST..=LAST).contains(millis))
}

pub(crate) fn write_timestamp(out: &mut impl fmt::Write, millis: i64) -> fmt::Result {
    let (time, mut text) = (civil(millis), *b"0000-00-00T00:00:00.000");
    if !(FIRST..=LAST).contains(&millis) {
        return write!(out, "{time:.*}Z", if time.millisecond() == 0 { 0 } else { 3 });
    }
    // Nearly every row has a time, and this takes a fraction of what the general printer does.
    let [month, day, hour, minute, second] =
        [time.month(), time.day(), time.hour(), time.minute(), time.second()].map(i16::from);
    let parts = [
        (0..4, time.year()),
        (5..7, month),
        (8..10, day),
        (11..13, hour),
        (14..16, minute),
        (17..19, second),
    ];
    for (digits, mut number) in parts.into_iter().chain([(20..23, time.millisecond())]) {
        for digit in text[digits].iter_mut().rev() {
            *digit += (number % 10) as u8;
            number /= 10;
        }
    }
    let length = if time.millisecond() == 0 { 19 } else { 23 };
    out.write_str(str::from_utf8(&text[..length]).unwrap_or_default())?;
    out.write_char('Z')
}

/// A length of time. Months are kept apart, because they differ in length.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Interval {
    pub months: i32,
    pub millis: i64,
}

/// The name, and the length in months or else milliseconds, of a unit as people write it.
pub(crate) fn unit(name: &str) -> Option<(&'static str, Interval)> {
    let name = name.to_ascii_lowercase();
    let singular = name.strip_suffix('s').filter(|rest| rest.len() > 1).unwrap_or(&name);
    let (name, months, millis) = match singular {
        "millisecond" | "ms" => ("millisecond", 0, 1),
        "second" | "sec" | "s" => ("second", 0, SECOND),
        "minute" | "min" | "m" => ("minute", 0, MINUTE),
        "hour" | "h" => ("hour", 0, HOUR),
        "day" | "d" => ("day", 0, DAY),
        "week" | "w" => ("week", 0, 7 * DAY),
        "month" => ("month", 1, 0),
        "quarter" => ("quarter", 3, 0),
        "year" => ("year", 12, 0),
        _ => return None,
    };
    Some((name, Interval { months, millis }))
}

impl Interval {
    /// Reads numbers with units, such as `1 hour 30 minutes`, `1.5 days` or `90s`.
    pub fn parse(text: &str) -> Option<Self> {
        let (mut total, mut rest) = (None, text.trim());
        while !rest.is_empty() {
            let (number, tail) = rest.split_at(rest.find(|char: char| char.is_ascii_alphabetic())?);
            let end = tail.find(|char: char| !char.is_ascii_alphabetic()).unwrap_or(tail.len());
            let (unit, number) = (unit(&tail[..end])?.1, number.trim());
            let part = match number.parse() {
                Ok(count) => unit.times(count)?,
                Err(_) => {
                    let millis = (number.parse::<f64>().ok()? * unit.millis as f64).round();
                    (unit.months == 0 && millis.abs() < 9e18)
                        .then_some(Self { months: 0, millis: millis as i64 })?
                }
            };
            total = Some(part.plus(total.unwrap_or_default())?);
            rest = &tail[end..];
        }
        total
    }

    pub fn plus(self, other: Self) -> Option<Self> {
        Some(Self {
            months: self.months.checked_add(other.months)?,
            millis: self.millis.checked_add(other.millis)?,
        })
    }

    pub fn times(self, factor: i64) -> Option<Self> {
        let months = i64::from(self.months).checked_mul(factor)?.try_into().ok()?;
        Some(Self { months, millis: self.millis.checked_mul(factor)? })
    }

    /// The milliseconds, if it has no months, is not negative, and is short enough to add to any time.
    pub fn fixed(self) -> Option<i64> {
        (self.months == 0 && (0..=LAST).contains(&self.millis)).then_some(self.millis)
    }

    pub fn after(self, time: i64) -> Result<Value, RowError> {
        let moved = || match self.months {
            0 => Some(time),
            months => civil(time).checked_add(Span::new().try_months(months).ok()?).ok().map(millis),
        };
        timestamp(moved().and_then(|time| time.checked_add(self.millis)).unwrap_or(i64::MAX))
    }
}

impl PartialOrd for Interval {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Interval {
    fn cmp(&self, other: &Self) -> Ordering {
        let length = |of: &Self| i128::from(of.months) * i128::from(30 * DAY) + i128::from(of.millis);
        length(self).cmp(&length(other)).then(self.months.cmp(&other.months))
    }
}

impl fmt::Display for Interval {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (months, millis) = (i64::from(self.months), self.millis);
        let parts = [
            (months / 12, "year"),
            (months % 12, "month"),
            (millis / DAY, "day"),
            (millis % DAY / HOUR, "hour"),
            (millis % HOUR / MINUTE, "minute"),
            (millis % MINUTE / SECOND, "second"),
            (millis % SECOND, "millisecond"),
        ];
        let mut gap = "";
        for (count, unit) in parts.into_iter().filter(|(count, _)| *count != 0) {
            write!(formatter, "{gap}{count} {unit}{}", if count.abs() == 1 { "" } else { "s" })?;
            gap = " ";
        }
        if gap.is_empty() { formatter.write_str("0 seconds") } else { Ok(()) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_are_written_as_jiff_writes_them() {
        for millis in (FIRST - DAY..LAST).step_by(31_234_567_250).chain([FIRST, -1, 0, LAST]) {
            let (mut text, digits) = (String::new(), if millis % SECOND == 0 { 0 } else { 3 });
            write_timestamp(&mut text, millis).unwrap();
            assert_eq!(text, format!("{:.digits$}Z", civil(millis)));
        }
    }
}
