//! The look through a table that comes before anything is sent.

use super::column::{ColumnType, Conventions, Evidence, is_missing};
use super::layout::Layout;
use super::rows::{Row, RowReader};
use crate::input::{InputError, Notes, Options, excerpt};

pub(super) struct Survey {
    pub columns: Vec<Evidence>,
    /// A row of units below the header, and a row of totals at the end.
    pub skipped_lines: Vec<u64>,
    timestamp_column: Option<usize>,
}

impl Survey {
    /// Bad rows are passed over here, and reported when their turn comes to be sent.
    pub fn take(
        mut rows: RowReader,
        is_whole_input: bool,
        layout: &Layout,
        timestamp_column: Option<usize>,
        notes: &mut Notes,
    ) -> Result<Self, InputError> {
        let columns = vec![Evidence::default(); layout.names.len()];
        let mut survey = Self { columns, skipped_lines: Vec::new(), timestamp_column };
        // The first and the last row are judged by those between them.
        let (mut first, mut last, mut row) = (None, None::<Row>, Row::default());
        loop {
            match rows.read(&mut row) {
                Ok(true)
                    if row.line <= layout.header_line
                        || row.is_blank()
                        || layout.check_width(&row).is_err() => {}
                Ok(true) if first.is_none() => first = Some(row.clone()),
                Ok(true) => {
                    if let Some(previous) = last.replace(std::mem::take(&mut row)) {
                        survey.observe(&previous);
                        row = previous;
                    }
                }
                Err(InputError::Io(error)) => return Err(error.into()),
                Ok(false) | Err(_) => break,
            }
        }
        // With no rows between them, the last cannot be a total, and is all that the first can be judged by.
        if let Some(second) =
            last.take_if(|_| is_whole_input && !survey.columns.iter().any(|column| column.has_cells))
        {
            survey.observe(&second);
        }
        if let Some(first) = first {
            survey.observe_unless(&first, survey.is_units(&first), "units", notes);
        }
        if let Some(last) = last.filter(|_| is_whole_input) {
            survey.observe_unless(&last, survey.is_totals(&last), "totals", notes);
        }
        Ok(survey)
    }

    fn observe(&mut self, row: &Row) {
        for (index, (column, cell)) in self.columns.iter_mut().zip(row.cells()).enumerate() {
            column.observe(row.line, cell, self.timestamp_column == Some(index));
        }
    }

    fn observe_unless(&mut self, row: &Row, skip: bool, what: &str, notes: &mut Notes) {
        if skip {
            let start = excerpt(row.filled_cells().next().unwrap_or_default());
            notes.push(format!("line {} ({start}) is a row of {what}, and is left out", row.line));
            self.skipped_lines.push(row.line);
        } else {
            self.observe(row);
        }
    }

    /// Short words such as `kg` or `[m/s]`, and only above numbers. Words in every cell could be a record,
    /// so then one of them must plainly be a unit.
    fn is_units(&self, row: &Row) -> bool {
        const COMMON: [&str; 12] = ["s", "ms", "min", "h", "mm", "cm", "m", "km", "g", "kg", "usd", "eur"];
        let is_plain = |cell: &str| {
            cell.is_empty()
                || cell.contains(['(', '[', '%', '$', '€', '°'])
                || COMMON.contains(&&*cell.to_lowercase())
        };
        let is_word =
            |cell: &str| cell.chars().count() <= 16 && !cell.contains(|symbol: char| symbol.is_ascii_digit());
        let mut cells = self.columns.iter().zip(row.cells());
        row.cells().any(is_plain)
            && !row.cells().all(is_missing)
            && cells.all(|(column, cell)| cell.is_empty() || (column.is_numeric() && is_word(cell)))
    }

    /// Says so, and adds up.
    fn is_totals(&self, row: &Row) -> bool {
        const LABELS: [&str; 7] = ["total", "totals", "grand total", "sum", "summe", "gesamt", "totaal"];
        let label = row.filled_cells().next().unwrap_or_default().trim_end_matches(':');
        LABELS.iter().any(|word| word.eq_ignore_ascii_case(label))
            && self.columns.iter().zip(row.cells()).any(|(column, cell)| column.adds_up_to(cell))
    }

    /// Each column's type. One column's proof of a decimal mark or date order settles the others'.
    pub fn types(
        &self,
        layout: &Layout,
        text_columns: &[usize],
        options: &Options,
        notes: &mut Notes,
    ) -> Result<Vec<ColumnType>, InputError> {
        let conventions = Conventions {
            mark: options.decimal.or_else(|| agreed(self.columns.iter().filter_map(Evidence::proven_mark))),
            mark_is_given: options.decimal.is_some(),
            order: options
                .date_order
                .or_else(|| agreed(self.columns.iter().filter_map(Evidence::proven_order))),
            order_is_given: options.date_order.is_some(),
            delimiter: layout.delimiter,
        };
        let decide = |(index, (column, name)): (usize, (&Evidence, &String))| {
            if text_columns.contains(&index) {
                return Ok(ColumnType::Text);
            }
            let decided = column.decide(name, conventions)?;
            notes.extend(column.why_text(name).filter(|_| decided == ColumnType::Text));
            Ok(decided)
        };
        self.columns.iter().zip(&layout.names).enumerate().map(decide).collect()
    }
}

fn agreed<T: PartialEq>(mut opinions: impl Iterator<Item = T>) -> Option<T> {
    let first = opinions.next()?;
    opinions.all(|opinion| opinion == first).then_some(first)
}
