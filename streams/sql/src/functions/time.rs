//! Time. There is no `now()`: a job's results depend on its input alone.

use jiff::{
    Timestamp,
    civil::Date,
    fmt::strtime,
    tz::{TimeZone, TimeZoneDatabase},
};

use super::{Arguments, Function, Outcome, function};
use crate::{
    error::{RowError, brief},
    time::{self, DAY, Interval, SECOND},
    value::Value,
};

fn interval(interval: Option<Interval>) -> Outcome {
    interval.map(Value::Interval).ok_or_else(|| RowError::overflow("INTERVAL"))
}

fn unit(name: &str) -> Result<(&'static str, Interval), RowError> {
    time::unit(name).ok_or_else(|| {
        let known = "millisecond, second, minute, hour, day, week, month, quarter or year";
        RowError::new(format_args!("{:?} is no unit of time; use {known}", brief(name)))
    })
}

/// The bundled rules, so that all nodes agree.
pub(crate) fn zone(name: &str) -> Result<TimeZone, RowError> {
    let zone = TimeZoneDatabase::bundled().get(name);
    zone.map_err(|_| RowError::new(format_args!("there is no time zone {:?}", brief(name))))
}

/// What a clock in the zone shows at a time.
fn local(millis: i64, zone: &TimeZone) -> Result<i64, RowError> {
    Ok(time::millis(zone.to_datetime(Timestamp::from_millisecond(millis).map_err(RowError::new)?)))
}

fn months(millis: i64) -> i64 {
    let time = time::civil(millis);
    i64::from(time.year()) * 12 + i64::from(time.month()) - 1
}

/// The number of the unit that a time is in. Weeks start on Monday.
fn ordinal(unit: Interval, millis: i64) -> i64 {
    match unit.months {
        0 => (millis + 3 * DAY).div_euclid(unit.millis),
        length => months(millis).div_euclid(length.into()),
    }
}

fn truncate(unit: Interval, millis: i64) -> Result<i64, RowError> {
    if unit.months == 0 {
        return Ok(ordinal(unit, millis) * unit.millis - 3 * DAY);
    }
    let month = ordinal(unit, millis) * i64::from(unit.months);
    let date = Date::new((month / 12) as i16, (month % 12 + 1) as i8, 1).map_err(RowError::new)?;
    Ok(time::millis(date.into()))
}

fn date_trunc(a: Arguments<'_>) -> Outcome {
    let unit = unit(a.text(0))?.1;
    let Some(name) = a.get(2) else { return time::timestamp(truncate(unit, a.int(1))?) };
    let zone = zone(name.as_str())?;
    let shown = local(a.int(1), &zone)?;
    let start = truncate(unit, shown)?;
    if unit.months == 0 && unit.millis < DAY {
        // An hour that the clocks repeat keeps its own offset.
        return time::timestamp(a.int(1) - (shown - start));
    }
    time::timestamp(zone.to_timestamp(time::civil(start)).map_err(RowError::new)?.as_millisecond())
}

fn date_part(name: &str, millis: i64) -> Outcome {
    let time = time::civil(millis);
    Ok(Value::Int(match name.to_ascii_lowercase().as_str() {
        "dow" | "dayofweek" => time.weekday().to_sunday_zero_offset().into(),
        "isodow" => time.weekday().to_monday_one_offset().into(),
        "doy" | "dayofyear" => time.day_of_year().into(),
        "epoch" => millis.div_euclid(SECOND),
        _ => match unit(name)?.0 {
            "year" => time.year().into(),
            "quarter" => i64::from(time.month() + 2) / 3,
            "month" => time.month().into(),
            "week" => time.date().iso_week_date().week().into(),
            "day" => time.day().into(),
            "hour" => time.hour().into(),
            "minute" => time.minute().into(),
            "second" => time.second().into(),
            _ => millis.rem_euclid(time::MINUTE),
        },
    }))
}

fn add_days(a: Arguments<'_>, days: i64) -> Outcome {
    time::timestamp(a.int(0).saturating_add(days.saturating_mul(DAY))).map(|sum| time::date(sum.as_int()))
}

fn strftime(a: Arguments<'_>) -> Outcome {
    let time = Timestamp::from_millisecond(a.int(0)).map_err(RowError::new)?.to_zoned_datetime(TimeZone::UTC);
    // A directive is at least two bytes, and can be padded to 255.
    Value::check_length(a.text(1).len() * 128)?;
    strtime::format(a.text(1), &time).map(Value::text).map_err(RowError::new)
}

fn strptime(a: Arguments<'_>) -> Outcome {
    let bad = |error| RowError::new(format_args!("cannot read {:?} as a time: {error}", brief(a.text(0))));
    let parts = strtime::parse(a.text(1), a.text(0)).map_err(bad)?;
    match parts.to_timestamp() {
        Ok(time) => time::timestamp(time.as_millisecond()),
        Err(_) => time::timestamp(time::millis(parts.to_datetime().map_err(bad)?)),
    }
}

pub(super) static FUNCTIONS: &[Function] = &[
    function("+(date, bigint) -> date", |a| add_days(a, a.int(1))),
    function("+(timestamp, interval) -> timestamp", |a| a[1].as_interval().after(a.int(0))),
    function("+(interval, timestamp) -> timestamp", |a| a[0].as_interval().after(a.int(1))),
    function("+(interval, interval) -> interval", |a| interval(a[0].as_interval().plus(a[1].as_interval()))),
    function("-(date, bigint) -> date", |a| add_days(a, a.int(1).saturating_neg())),
    function("-(date, date) -> bigint", |a| Ok(Value::Int((a.int(0) - a.int(1)) / DAY))),
    function("-(timestamp, interval) -> timestamp", |a| {
        interval(a[1].as_interval().times(-1))?.as_interval().after(a.int(0))
    }),
    function("-(timestamp, timestamp) -> interval", |a| {
        interval(Some(Interval { months: 0, millis: a.int(0) - a.int(1) }))
    }),
    function("-(interval, interval) -> interval", |a| {
        interval(a[1].as_interval().times(-1).and_then(|less| less.plus(a[0].as_interval())))
    }),
    function("-(interval) -> interval", |a| interval(a[0].as_interval().times(-1))),
    function("*(interval, bigint) -> interval", |a| interval(a[0].as_interval().times(a.int(1)))),
    function("*(bigint, interval) -> interval", |a| interval(a[1].as_interval().times(a.int(0)))),
    function("date_trunc(text, timestamp, text?) -> timestamp", date_trunc),
    function("date_part(text, timestamp) -> bigint", |a| date_part(a.text(0), a.int(1))),
    function("date_diff(text, timestamp, timestamp) -> bigint", |a| {
        let unit = unit(a.text(0))?.1;
        Ok(Value::Int(ordinal(unit, a.int(2)) - ordinal(unit, a.int(1))))
    }),
    function("year(timestamp) -> bigint", |a| date_part("year", a.int(0))),
    function("month(timestamp) -> bigint", |a| date_part("month", a.int(0))),
    function("day(timestamp) -> bigint", |a| date_part("day", a.int(0))),
    function("hour(timestamp) -> bigint", |a| date_part("hour", a.int(0))),
    function("minute(timestamp) -> bigint", |a| date_part("minute", a.int(0))),
    function("second(timestamp) -> bigint", |a| date_part("second", a.int(0))),
    function("dayofweek(timestamp) -> bigint", |a| date_part("dow", a.int(0))),
    function("epoch_ms(timestamp) -> bigint", |a| Ok(Value::Int(a.int(0)))),
    function("epoch_ms(bigint) -> timestamp", |a| time::timestamp(a.int(0))),
    function("epoch(timestamp) -> double", |a| Value::double(a.int(0) as f64 / 1000.0)),
    function("epoch(interval) -> double", |a| {
        let Interval { months, millis } = a[0].as_interval();
        Value::double(f64::from(months) * 30.0 * 86_400.0 + millis as f64 / 1000.0)
    }),
    function("to_timestamp(double) -> timestamp", |a| {
        time::timestamp((a[0].as_double() * 1000.0).round() as i64)
    }),
    function("make_date(bigint, bigint, bigint) -> date", |a| {
        let date = time::parse_timestamp(&format!("{:04}-{:02}-{:02}", a.int(0), a.int(1), a.int(2)));
        date.map(time::date).ok_or_else(|| RowError::new("there is no such date"))
    }),
    function("timezone(text, timestamp) -> timestamp", |a| {
        time::timestamp(local(a.int(1), &zone(a.text(0))?)?)
    }),
    function("strftime(timestamp, text) -> text", strftime),
    function("strptime(text, text) -> timestamp", strptime),
];
