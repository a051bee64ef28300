//! Windows that follow the calendar of a time zone.

use jiff::civil::Date;
use jiff::fmt::temporal::DateTimeParser;
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Span, Timestamp};

use crate::Window;

const HOUR: i64 = 3_600_000;

/// The length of a [calendar window](crate::Windows::calendar).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum CalendarUnit {
    /// From one full hour of local time to the next.
    Hour,
    /// From midnight to midnight.
    Day,
    /// From Monday to Monday.
    Week,
    /// From the first of a month to that of the next.
    Month,
    /// Three months, from January, April, July or October on.
    Quarter,
    /// From one first of January to the next.
    Year,
}

#[derive(Clone, Debug)]
pub(super) struct Calendar {
    unit: CalendarUnit,
    zone: TimeZone,
    /// The window of the last record, which is most often that of the next.
    last: Window,
}

impl Calendar {
    pub fn new(unit: CalendarUnit, name: &str) -> Result<Self, String> {
        let zones = TimeZoneDatabase::bundled();
        // The parser also takes POSIX strings, in which "UTC+8" is eight hours west.
        let zone = match name.starts_with(['+', '-']) {
            true => DateTimeParser::new().parse_time_zone_with(&zones, name),
            false => zones.get(name),
        };
        let unknown = |_| {
            format!(
                "{name:?} is no time zone; use a name such as \"Asia/Tokyo\" or an offset such as \"+09:00\""
            )
        };
        Ok(Self { unit, zone: zone.map_err(unknown)?, last: Window { start: 0, end: 0 } })
    }

    pub fn window_of(&mut self, time: i64) -> Result<Window, jiff::Error> {
        if !(self.last.start..self.last.end).contains(&time) {
            self.last = self.look_up(time)?;
        }
        Ok(self.last)
    }

    fn look_up(&self, time: i64) -> Result<Window, jiff::Error> {
        let local = Timestamp::from_millisecond(time)?.to_zoned_datetime(self.zone.clone());
        let date = local.date();
        let (first, length) = match self.unit {
            CalendarUnit::Hour => {
                let start = time - (time + i64::from(local.offset().seconds()) * 1000).rem_euclid(HOUR);
                return Ok(Window { start, end: start + HOUR });
            }
            CalendarUnit::Day => (date, Span::new().days(1)),
            CalendarUnit::Week => (
                date.checked_sub(Span::new().days(date.weekday().to_monday_zero_offset()))?,
                Span::new().weeks(1),
            ),
            CalendarUnit::Month => (date.first_of_month(), Span::new().months(1)),
            CalendarUnit::Quarter => {
                (Date::new(date.year(), (date.month() - 1) / 3 * 3 + 1, 1)?, Span::new().months(3))
            }
            CalendarUnit::Year => (date.first_of_year(), Span::new().years(1)),
        };
        let midnight = |date: Date| self.zone.to_timestamp(date.into()).map(|start| start.as_millisecond());
        Ok(Window { start: midnight(first)?, end: midnight(first.checked_add(length)?)? })
    }
}
