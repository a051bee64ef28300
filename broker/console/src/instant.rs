//! Times in query strings.

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

use crate::failure::{Failure, Result};

/// Epoch milliseconds, RFC 3339, or a date with or without a time, which is in UTC.
pub(crate) fn parse(parameter: &str, text: &str) -> Result<i64> {
    let with_zone = || text.parse::<Timestamp>().ok();
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let instant = text.parse().ok().or_else(|| Some(with_zone().or_else(in_utc)?.as_millisecond()));
    instant.ok_or_else(|| {
        Failure::invalid(format!(
            "{parameter} is not a time; write it as 2024-03-15T10:30:00Z or in epoch milliseconds, and a + as %2B"
        ))
    })
}
