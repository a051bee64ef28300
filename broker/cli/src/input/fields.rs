//! What the key, timestamp and delete fields mean, for JSON and CSV alike.

use clap::ValueEnum;

use super::time::{DateOrder, EpochUnit, Moment, Written};
use super::{Notes, Options, excerpt};

/// Whether two field names differ at most in case and punctuation, as `User ID` and `user_id` do.
pub(super) fn same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|symbol| !matches!(symbol, ' ' | '_' | '-')).flat_map(char::to_lowercase)
    }
    letters(one).eq(letters(other))
}

pub(super) fn parse_delete_flag(field: &str, text: &str) -> Result<bool, String> {
    let is_any = |words: &[&str]| words.iter().any(|word| word.eq_ignore_ascii_case(text.trim()));
    if is_any(&["true", "t", "yes", "y", "1"]) {
        Ok(true)
    } else if is_any(&["false", "f", "no", "n", "0", "", "null"]) {
        Ok(false)
    } else {
        Err(format!("the delete field {field:?} is {}, and must be true or false", excerpt(text)))
    }
}

pub(super) fn ambiguous_date(text: &str, day_first: Moment, month_first: Moment) -> String {
    format!(
        "{} is ambiguous: pass --date-order dmy for {day_first}, or --date-order mdy for {month_first}",
        excerpt(text)
    )
}

/// Reads one field's times, holding the whole input to the conventions that its first values show.
pub(super) struct TimestampReader {
    order: Option<DateOrder>,
    unit: Option<EpochUnit>,
}

impl TimestampReader {
    pub fn new(options: &Options) -> Self {
        Self { order: options.date_order, unit: options.timestamp_unit }
    }

    pub fn read(&mut self, field: &str, text: &str, notes: &mut Notes) -> Result<i64, String> {
        let text = text.trim();
        let millis = if text.parse::<f64>().is_ok() {
            self.read_number(field, text, notes)
        } else {
            self.read_date(text)?
        };
        match millis {
            Some(millis) if millis >= 0 => Ok(millis),
            Some(_) => Err(format!(
                "the timestamp field {field:?} is {}, but a record's time cannot be before 1970; \
                 leave out --timestamp-field",
                excerpt(text)
            )),
            None => Err(format!(
                "the timestamp field {field:?} is {}, which is not a time like 2024-03-15T10:30:00Z, \
                 or epoch milliseconds",
                excerpt(text)
            )),
        }
    }

    fn read_number(&mut self, field: &str, text: &str, notes: &mut Notes) -> Option<i64> {
        const YEAR_1971: i64 = 365 * 86_400_000;
        if let Some(unit) = self.unit {
            return unit.to_millis(text);
        }
        let unit = EpochUnit::guess(text);
        let millis = unit.to_millis(text)?;
        if unit != EpochUnit::Ms || millis < YEAR_1971 {
            notes.push(format!(
                "{field:?} is read with --timestamp-unit {}, so {text} is {}",
                unit.to_possible_value()?.get_name(),
                jiff::Timestamp::from_millisecond(millis).ok()?
            ));
        }
        self.unit = Some(unit);
        Some(millis)
    }

    fn read_date(&mut self, text: &str) -> Result<Option<i64>, String> {
        let Some(written) = Written::parse(text) else { return Ok(None) };
        if let Some(order) = self.order {
            return Ok(written.moment(order).and_then(Moment::millis));
        }
        let moment = match (written.moment(DateOrder::Dmy), written.moment(DateOrder::Mdy)) {
            (Some(one), Some(other)) if one != other => return Err(ambiguous_date(text, one, other)),
            (Some(moment), None) => {
                self.order = Some(DateOrder::Dmy);
                Some(moment)
            }
            (None, Some(moment)) => {
                self.order = Some(DateOrder::Mdy);
                Some(moment)
            }
            (either, _) => either,
        };
        Ok(moment.and_then(Moment::millis))
    }
}
