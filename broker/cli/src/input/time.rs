//! Dates and times as people and programs write them. A time without a zone is UTC.
//!
//! This only takes the text apart. Whether a date exists, and all arithmetic, is left to jiff.

use std::fmt;

use clap::ValueEnum;
use jiff::civil::{Date, Time};
use jiff::tz::Offset;
use jiff::{SignedDuration, Span, Timestamp};

const MONTHS: [&str; 12] = [
    "january",
    "february",
    "march",
    "april",
    "may",
    "june",
    "july",
    "august",
    "september",
    "october",
    "november",
    "december",
];
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum DateOrder {
    /// Day first: 3 April
    Dmy,
    /// Month first: March 4
    Mdy,
}

/// What a bare number counts.
#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub(super) enum EpochUnit {
    /// Seconds since 1970
    S,
    /// Milliseconds since 1970
    Ms,
    /// Microseconds since 1970
    Us,
    /// Nanoseconds since 1970
    Ns,
    /// A date such as 20240315
    Yyyymmdd,
    /// Days since 30 December 1899, as in Excel
    Spreadsheet,
}

impl EpochUnit {
    /// Milliseconds, unless that would be in 1970 or beyond the year 5000 while another unit is not.
    pub fn guess(number: &str) -> Self {
        let size = number.parse::<f64>().unwrap_or(0.0).abs();
        match size {
            1e8..1e10 => Self::S,
            1e14..1e17 => Self::Us,
            1e17.. => Self::Ns,
            19e6..22e6 if Self::Yyyymmdd.to_millis(number).is_some() => Self::Yyyymmdd,
            _ => Self::Ms,
        }
    }

    pub fn to_millis(self, number: &str) -> Option<i64> {
        const SPREADSHEET_DAYS_TO_1970: f64 = 25_569.0;
        let fractional = |scale: f64, origin: f64| {
            let value = number.parse::<f64>().ok().filter(|value| value.is_finite())?;
            Some(((value - origin) * scale).round() as i64)
        };
        let divided = |by: i64| {
            number.parse::<i64>().map(|n| n.div_euclid(by)).ok().or_else(|| fractional(1.0 / by as f64, 0.0))
        };
        let millis = match self {
            Self::S => fractional(1e3, 0.0),
            Self::Ms => divided(1),
            Self::Us => divided(1_000),
            Self::Ns => divided(1_000_000),
            Self::Yyyymmdd => Moment::Day(Date::strptime("%Y%m%d", number).ok()?).millis(),
            Self::Spreadsheet => fractional(86_400e3, SPREADSHEET_DAYS_TO_1970),
        }?;
        Timestamp::from_millisecond(millis).is_ok().then_some(millis)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Moment {
    Day(Date),
    Instant(Timestamp),
}

impl Moment {
    pub fn instant(self) -> Option<Timestamp> {
        match self {
            Self::Day(date) => Offset::UTC.to_timestamp(date.to_datetime(Time::midnight())).ok(),
            Self::Instant(instant) => Some(instant),
        }
    }

    pub fn millis(self) -> Option<i64> {
        self.instant().map(Timestamp::as_millisecond)
    }
}

impl fmt::Display for Moment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Day(date) => date.fmt(formatter),
            Self::Instant(instant) => instant.fmt(formatter),
        }
    }
}

/// A date taken apart, which may still be read day first or month first.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Written {
    year: i16,
    /// Day and month, if the order is known; otherwise as written.
    pair: (i8, i8),
    order_known: bool,
    time: Option<Time>,
    offset_seconds: i32,
    /// Like `10.11.12`, which is a version unless a date is expected.
    pub doubtful: bool,
}

impl Written {
    pub fn parse(text: &str) -> Option<Self> {
        let mut text = Scanner(text.trim());
        text.name(&WEEKDAYS);
        text.skip(&[',', '.', ' ']);
        let mut written = Self { order_known: true, ..Self::default() };
        if let Some(month) = text.name(&MONTHS) {
            written.month_name_first(month, &mut text)?;
        } else {
            written.number_first(&mut text)?;
        }
        if !text.0.is_empty() && written.time.is_none() {
            text.skip(&[',', ' ', 'T', 't', ':', '_']);
            text.word("at ");
            written.clock(&mut text)?;
        }
        text.0.is_empty().then_some(written)
    }

    pub fn moment(&self, order: DateOrder) -> Option<Moment> {
        let (first, second) = self.pair;
        let (day, month) =
            if self.order_known || order == DateOrder::Dmy { (first, second) } else { (second, first) };
        let date = Date::new(self.year, month, day).ok()?;
        let Some(time) = self.time else { return Some(Moment::Day(date)) };
        let offset = Offset::from_seconds(self.offset_seconds).ok()?;
        offset.to_timestamp(date.to_datetime(time)).ok().map(Moment::Instant)
    }

    /// `March 4th, 2024`, or `Mar  4 10:30:00 UTC 2024` as `date` prints it.
    fn month_name_first(&mut self, month: i8, text: &mut Scanner<'_>) -> Option<()> {
        text.skip(&['.', ' ', '-']);
        self.pair = (text.number(1..=2)? as i8, month);
        text.ordinal_suffix();
        text.skip(&[',', ' ', '-']);
        if text.0.get(..3).is_some_and(|start| start.contains(':')) {
            self.clock(text)?;
        }
        self.year = text.number(4..=4)? as i16;
        Some(())
    }

    /// `2024-03-04`, `20240304T103000Z`, `4 Mar 2024`, `04.03.2024` or `3/4/24`.
    fn number_first(&mut self, text: &mut Scanner<'_>) -> Option<()> {
        let digits = text.digits();
        let first = text.number(1..=8)?;
        if digits == 8 {
            (self.year, self.pair) =
                ((first / 10_000) as i16, ((first % 100) as i8, (first / 100 % 100) as i8));
            text.word("t").then_some(())?;
            let clock = text.number(6..=6)?;
            let [hour, minute, second] =
                [clock / 10_000, clock / 100 % 100, clock % 100].map(|part| part as i8);
            self.time = Some(Time::new(hour, minute, second, text.nanoseconds()).ok()?);
            return self.zone(text);
        }
        text.ordinal_suffix();
        let separator = text.0.chars().next().filter(|symbol| "-/. ".contains(*symbol))?;
        text.skip(&[separator, ' ']);
        let named_month = text.name(&MONTHS);
        let second = match named_month {
            Some(month) => month,
            None if separator == ' ' => return None,
            None => text.number(1..=2)? as i8,
        };
        if named_month.is_none() && !text.0.starts_with(separator) {
            return None;
        }
        text.skip(&[separator, ' ', ',', '.']);
        match digits {
            4 => (self.year, self.pair) = (first as i16, (text.number(1..=2)? as i8, second)),
            1 | 2 => {
                let short_year = text.digits() == 2;
                let year = if short_year { text.number(2..=2)? } else { text.number(4..=4)? } as i16;
                // POSIX's rule for two digits: 69 is 1969, and 68 is 2068.
                self.year = if short_year { year + if year < 69 { 2000 } else { 1900 } } else { year };
                self.pair = (first as i8, second);
                self.order_known = named_month.is_some() || separator == '.';
                self.doubtful = short_year && named_month.is_none() && separator != '/';
            }
            _ => return None,
        }
        Some(())
    }

    fn clock(&mut self, text: &mut Scanner<'_>) -> Option<()> {
        let mut hour = text.number(1..=2)?;
        text.word(":").then_some(())?;
        let minute = text.number(2..=2)?;
        // A leap second counts as the one before it.
        let second =
            if text.word(":") { text.number(2..=2).filter(|&second| second <= 60)?.min(59) } else { 0 };
        let nanoseconds = text.nanoseconds();
        text.skip(&[' ', '\u{202f}']);
        let afternoon = text.word("pm") || text.word("p.m.");
        if afternoon || text.word("am") || text.word("a.m.") {
            (1..=12).contains(&hour).then_some(())?;
            hour = hour % 12 + if afternoon { 12 } else { 0 };
        }
        self.time = Some(Time::new(hour as i8, minute as i8, second as i8, nanoseconds).ok()?);
        self.zone(text)
    }

    /// Abbreviations such as CST are refused, because each names several zones.
    fn zone(&mut self, text: &mut Scanner<'_>) -> Option<()> {
        text.skip(&[' ']);
        let _is_named = text.word("z") || text.word("utc") || text.word("gmt");
        let west = text.word("-") || text.word("−");
        if west || text.word("+") {
            let (hours, minutes) = match text.digits() {
                4 => text.number(4..=4).map(|both| (both / 100, both % 100))?,
                _ => (text.number(1..=2)?, if text.word(":") { text.number(2..=2)? } else { 0 }),
            };
            (minutes < 60).then_some(())?;
            self.offset_seconds = (hours * 3600 + minutes * 60) * if west { -1 } else { 1 };
            // Java and JavaScript add the zone's name, which the offset makes redundant.
            let name = text.0.trim_start();
            if name.starts_with(['[', '(']) && name.ends_with([']', ')']) {
                text.0 = "";
            }
        }
        text.skip(&[' ']);
        Some(())
    }
}

struct Scanner<'a>(&'a str);

impl Scanner<'_> {
    fn skip(&mut self, symbols: &[char]) {
        self.0 = self.0.trim_start_matches(symbols);
    }

    fn word(&mut self, word: &str) -> bool {
        let found = self.0.get(..word.len()).is_some_and(|start| start.eq_ignore_ascii_case(word));
        if found {
            self.0 = &self.0[word.len()..];
        }
        found
    }

    /// Takes a name or its first three or more letters, and gives its place in the list from 1.
    fn name(&mut self, names: &[&str]) -> Option<i8> {
        let length = self.0.bytes().take_while(u8::is_ascii_alphabetic).count();
        let (word, rest) = self.0.split_at(length);
        let matches = |name: &&str| name.get(..length).is_some_and(|start| start.eq_ignore_ascii_case(word));
        let index = names.iter().position(matches).filter(|_| length >= 3)?;
        self.0 = rest;
        Some(index as i8 + 1)
    }

    fn ordinal_suffix(&mut self) {
        let _has_suffix = ["st", "nd", "rd", "th"].iter().any(|suffix| self.word(suffix));
    }

    fn digits(&self) -> usize {
        self.0.bytes().take_while(u8::is_ascii_digit).count()
    }

    fn number(&mut self, lengths: std::ops::RangeInclusive<usize>) -> Option<i32> {
        let (digits, rest) = self.0.split_at(Some(self.digits()).filter(|length| lengths.contains(length))?);
        self.0 = rest;
        digits.parse().ok()
    }

    fn nanoseconds(&mut self) -> i32 {
        if !(self.word(".") || self.word(",")) {
            return 0;
        }
        let (digits, rest) = self.0.split_at(self.digits());
        self.0 = rest;
        digits.bytes().chain([b'0'; 9]).take(9).fold(0, |sum, digit| sum * 10 + i32::from(digit - b'0'))
    }
}

/// Reads a time on the command line, in epoch milliseconds: a date, a number, `now`, or `90m ago`.
pub(crate) fn parse_instant(text: &str) -> Result<i64, String> {
    let text = text.trim();
    let millis = if text == "now" {
        Some(Timestamp::now().as_millisecond())
    } else if text.parse::<f64>().is_ok() {
        EpochUnit::guess(text).to_millis(text)
    } else if let Some(written) = Written::parse(text) {
        match [DateOrder::Dmy, DateOrder::Mdy].map(|order| written.moment(order)) {
            [Some(day_first), Some(month_first)] if day_first != month_first => {
                return Err(format!("it could be {day_first} or {month_first}; write it as one of those"));
            }
            [day_first, month_first] => day_first.or(month_first).and_then(Moment::millis),
        }
    } else {
        time_ago(text).map(Timestamp::as_millisecond)
    };
    millis.ok_or_else(|| {
        "write it as 2024-03-15, 2024-03-15T10:30:00Z, epoch milliseconds, or '2h ago'".to_owned()
    })
}

fn time_ago(text: &str) -> Option<Timestamp> {
    let span: Span = text.parse().ok()?;
    let ago: SignedDuration = span.to_duration(jiff::SpanRelativeTo::days_are_24_hours()).ok()?;
    Timestamp::now().checked_sub(ago.abs()).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str, order: DateOrder) -> Option<String> {
        Some(Written::parse(text)?.moment(order)?.to_string())
    }

    #[test]
    fn spellings_of_one_instant() {
        for text in [
            "2024-03-15T14:30:00Z",
            "2024-03-15 14:30",
            "2024-03-15 14:30:00.000 UTC",
            "2024/3/15 2:30 PM",
            "2024-03-15T20:00:00+05:30",
            "2024-03-15 10:30:00-04",
            "2024-03-15T15:30:00+01:00[Europe/Paris]",
            "20240315T143000Z",
            "15.03.2024, 14:30",
            "15/03/24 14:30",
            "15/Mar/2024:07:30:00 -0700",
            "Fri, 15 Mar 2024 14:30:00 GMT",
            "March 15th, 2024 at 2:30pm",
            "Fri Mar 15 14:30:00 UTC 2024",
            "Fri Mar 15 2024 15:30:00 GMT+0100 (Central European Time)",
        ] {
            assert_eq!(read(text, DateOrder::Dmy).as_deref(), Some("2024-03-15T14:30:00Z"), "{text}");
        }
    }

    #[test]
    fn order_matters_only_for_numbers_with_the_year_last() {
        assert_eq!(read("03/04/2024", DateOrder::Dmy).unwrap(), "2024-04-03");
        assert_eq!(read("03/04/2024", DateOrder::Mdy).unwrap(), "2024-03-04");
        for text in ["03.04.2024", "3-Apr-24", "2024-04-03", "Apr 3, 2024"] {
            assert_eq!(read(text, DateOrder::Mdy).unwrap(), "2024-04-03", "{text}");
        }
    }

    #[test]
    fn refuses_what_is_not_a_date() {
        for text in
            ["", "May", "2024-02-30", "2024-03-15 25:00", "2024-03-15 10:30 CST", "1 2 2024", "1.2.3", "é1/2"]
        {
            assert_eq!(read(text, DateOrder::Dmy), None, "{text}");
        }
    }

    #[test]
    fn numbers_are_read_by_their_size() {
        for number in ["1710460800", "1710460800000", "1710460800000000", "1710460800000000000", "20240315"] {
            assert_eq!(parse_instant(number), Ok(1_710_460_800_000), "{number}");
        }
        assert_eq!(parse_instant("5000"), Ok(5000));
        assert_eq!(EpochUnit::Spreadsheet.to_millis("45366.5"), Some(1_710_504_000_000));
    }

    #[test]
    fn command_line_times_can_be_relative_but_not_ambiguous() {
        let before = Timestamp::now().as_millisecond();
        let two_days_ago = parse_instant("2d ago").unwrap() + 2 * 86_400_000;
        assert!((before..=Timestamp::now().as_millisecond()).contains(&two_days_ago));
        assert!(parse_instant("03/04/2024").unwrap_err().contains("2024-04-03 or 2024-03-04"));
    }
}
