//! A column's type: what its cells allow, and how each is then written as JSON.

use std::io::Write;

use crate::input::fields::ambiguous_date;
use crate::input::number::{DecimalMark, Number};
use crate::input::time::{DateOrder, Moment, Written};
use crate::input::{InputError, excerpt};

const MARKS: [DecimalMark; 2] = [DecimalMark::Point, DecimalMark::Comma];
const ORDERS: [DateOrder; 2] = [DateOrder::Dmy, DateOrder::Mdy];

/// What programs write for "no value". In a text column these are text: NA is also Namibia.
pub(super) fn is_missing(cell: &str) -> bool {
    const WORDS: [&str; 15] = [
        "", "-", "na", "n/a", "nan", "null", "none", "\\n", "#n/a", "#div/0!", "#value!", "#ref!", "#num!",
        "#name?", "#null!",
    ];
    WORDS.iter().any(|word| word.eq_ignore_ascii_case(cell))
}

/// `$5`, `12%` or `3.5 kg`. These stay text, since the number alone would lose the unit.
fn is_number_with_unit(cell: &str) -> bool {
    let bare = cell.trim_matches(['$', '€', '£', '¥', '%', ' ']);
    let bare = bare.rsplit_once(' ').filter(|(_, unit)| unit.len() <= 4).map_or(bare, |(number, _)| number);
    bare.len() < cell.len() && MARKS.iter().any(|&mark| Number::parse(bare, mark).is_some())
}

fn parse_boolean(cell: &str) -> Option<bool> {
    cell.eq_ignore_ascii_case("true").then_some(true).or(cell.eq_ignore_ascii_case("false").then_some(false))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ColumnType {
    Text,
    Boolean,
    Number { mark: DecimalMark, has_fractions: bool },
    Date { order: DateOrder, has_times: bool },
}

impl ColumnType {
    /// `None` if the cell is not of this type.
    pub fn write_json(self, cell: &str, json: &mut Vec<u8>) -> Option<()> {
        let trimmed = cell.trim();
        match self {
            Self::Text if !cell.is_empty() => serde_json::to_writer(json, cell).ok(),
            _ if is_missing(trimmed) => json.write_all(b"null").ok(),
            Self::Text => None,
            Self::Boolean => write!(json, "{}", parse_boolean(trimmed)?).ok(),
            Self::Number { mark, has_fractions } => {
                Number::parse(trimmed, mark)?.write_json(has_fractions, json).ok()
            }
            Self::Date { order, has_times } => {
                let moment = Written::parse(trimmed)?.moment(order)?;
                let moment = if has_times { Moment::Instant(moment.instant()?) } else { moment };
                write!(json, "\"{moment}\"").ok()
            }
        }
    }

    pub fn plural(self) -> &'static str {
        match self {
            Self::Text => "text",
            Self::Boolean => "true or false",
            Self::Number { .. } => "numbers",
            Self::Date { .. } => "dates",
        }
    }
}

/// A cell to point at in a message.
#[derive(Clone, Debug)]
struct Example {
    line: u64,
    cell: String,
}

impl Example {
    /// Rows are not observed in order.
    fn keep_earliest(kept: &mut Option<Self>, line: u64, cell: &str) {
        if kept.as_ref().is_none_or(|kept| line < kept.line) {
            *kept = Some(Self { line, cell: cell.chars().take(100).collect() });
        }
    }
}

/// What a column's cells have shown so far. Arrays are indexed like `MARKS` and `ORDERS`.
#[derive(Clone, Debug, Default)]
pub(super) struct Evidence {
    pub has_cells: bool,
    /// Cells that are not missing.
    values: u64,
    booleans: u64,
    numbers_with_units: u64,
    numbers: [u64; 2],
    sums: [f64; 2],
    has_mark: [bool; 2],
    has_fractions: [bool; 2],
    dates: [u64; 2],
    has_times: bool,
    ambiguous_number: Option<Example>,
    ambiguous_date: Option<Example>,
    first_word: Option<Example>,
}

/// What the rest of the file, or the user, says about ambiguous cells.
#[derive(Clone, Copy)]
pub(super) struct Conventions {
    pub mark: Option<DecimalMark>,
    pub mark_is_given: bool,
    pub order: Option<DateOrder>,
    pub order_is_given: bool,
    pub delimiter: u8,
}

impl Evidence {
    pub fn observe(&mut self, line: u64, cell: &str, expects_dates: bool) {
        let cell = cell.trim();
        self.has_cells |= !cell.is_empty();
        if is_missing(cell) {
            return;
        }
        self.values += 1;
        if parse_boolean(cell).is_some() {
            self.booleans += 1;
        } else if !self.observe_number(line, cell) && !self.observe_date(line, cell, expects_dates) {
            self.numbers_with_units += u64::from(is_number_with_unit(cell));
            Example::keep_earliest(&mut self.first_word, line, cell);
        }
    }

    fn observe_number(&mut self, line: u64, cell: &str) -> bool {
        let readings = MARKS.map(|mark| Number::parse(cell, mark));
        for (index, reading) in readings.iter().enumerate() {
            let Some(number) = reading else { continue };
            self.numbers[index] += 1;
            self.sums[index] += number.to_f64();
            self.has_mark[index] |= cell.contains(MARKS[index].symbol());
            self.has_fractions[index] |= !matches!(number, Number::Whole(_));
        }
        if matches!(&readings, [Some(one), Some(other)] if one != other) {
            Example::keep_earliest(&mut self.ambiguous_number, line, cell);
        }
        readings != [None, None]
    }

    fn observe_date(&mut self, line: u64, cell: &str, expected: bool) -> bool {
        let Some(written) = Written::parse(cell).filter(|written| expected || !written.doubtful) else {
            return false;
        };
        let readings = ORDERS.map(|order| written.moment(order));
        for (count, reading) in self.dates.iter_mut().zip(readings) {
            *count += u64::from(reading.is_some());
            self.has_times |= matches!(reading, Some(Moment::Instant(_)));
        }
        if matches!(readings, [Some(one), Some(other)] if one != other) {
            Example::keep_earliest(&mut self.ambiguous_date, line, cell);
        }
        readings != [None, None]
    }

    fn all(&self, counts: [u64; 2]) -> [bool; 2] {
        counts.map(|count| count == self.values && count > 0)
    }

    pub fn is_numeric(&self) -> bool {
        self.all(self.numbers).contains(&true)
    }

    /// The decimal mark that this column proves.
    pub fn proven_mark(&self) -> Option<DecimalMark> {
        let fits = self.all(self.numbers);
        (0..2)
            .find(|&index| fits[index] && !fits[1 - index] && self.has_mark[index])
            .map(|index| MARKS[index])
    }

    /// The date order that this column proves.
    pub fn proven_order(&self) -> Option<DateOrder> {
        let fits = self.all(self.dates);
        (0..2).find(|&index| fits[index] && !fits[1 - index]).map(|index| ORDERS[index])
    }

    /// Whether a cell is the sum of the column so far, give or take rounding.
    pub fn adds_up_to(&self, cell: &str) -> bool {
        let matches = |index: usize| {
            let total = Number::parse(cell, MARKS[index]).map(|total| total.to_f64());
            total.is_some_and(|total| (total - self.sums[index]).abs() <= 0.01 + total.abs() * 1e-9)
        };
        self.values > 1 && (matches(0) || matches(1))
    }

    pub fn decide(&self, name: &str, conventions: Conventions) -> Result<ColumnType, InputError> {
        let ambiguous = |example: &Example, cause: String| {
            InputError::at(
                example.line,
                format!("in column {name:?}, {cause}; or keep it as text with --text-columns"),
            )
        };
        if self.values > 0 && self.booleans == self.values {
            return Ok(ColumnType::Boolean);
        }
        if self.is_numeric() {
            let own = self.proven_mark().filter(|_| !conventions.mark_is_given);
            let mark = match (own.or(conventions.mark), &self.ambiguous_number) {
                (Some(mark), _) => mark,
                // 1.234 is doubtful only beside semicolons, which go with decimal commas.
                (None, Some(example))
                    if self.all(self.numbers) == [true; 2]
                        && (self.has_mark[1] || conventions.delimiter == b';') =>
                {
                    let cause = format!(
                        "{} is ambiguous: pass --decimal point or --decimal comma",
                        excerpt(&example.cell)
                    );
                    return Err(ambiguous(example, cause));
                }
                (None, _) => DecimalMark::Point,
            };
            let index = usize::from(mark == DecimalMark::Comma);
            if self.all(self.numbers)[index] {
                return Ok(ColumnType::Number { mark, has_fractions: self.has_fractions[index] });
            }
        }
        if self.all(self.dates).contains(&true) {
            let own = self.proven_order().filter(|_| !conventions.order_is_given);
            let order = own.or(conventions.order);
            if let (None, Some(example)) = (order, &self.ambiguous_date)
                && let Some(written) = Written::parse(&example.cell)
                && let [Some(one), Some(other)] = ORDERS.map(|order| written.moment(order))
            {
                return Err(ambiguous(example, ambiguous_date(&example.cell, one, other)));
            }
            return Ok(ColumnType::Date {
                order: order.unwrap_or(DateOrder::Dmy),
                has_times: self.has_times,
            });
        }
        Ok(ColumnType::Text)
    }

    /// Why a column that mostly holds numbers or dates is text.
    pub fn why_text(&self, name: &str) -> Option<String> {
        let typed = self.numbers.into_iter().chain(self.dates).max()? + self.numbers_with_units;
        if typed * 2 <= self.values {
            return None;
        }
        Some(match &self.first_word {
            Some(word) => format!(
                "column {name:?} is sent as text, because line {} has {}",
                word.line,
                excerpt(&word.cell)
            ),
            None => format!(
                "column {name:?} is sent as text, because its numbers or dates are not all written one way"
            ),
        })
    }
}
