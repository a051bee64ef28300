//! Finds a table's delimiter and header from its first rows.

use std::cmp::Reverse;
use std::io::{Cursor, Read};
use std::sync::Arc;

use super::rows::{Row, RowReader};
use crate::input::fields::same_name;
use crate::input::number::{DecimalMark, Number};
use crate::input::source::Text;
use crate::input::time::Written;
use crate::input::{InputError, Notes, Options, excerpt};

const SAMPLE_BYTES: u64 = 1 << 20;
const SAMPLE_ROWS: usize = 200;
/// How many rows may stand above the header.
const MAX_TITLE_ROWS: usize = 30;
const DELIMITERS: [u8; 4] = *b",;\t|";
/// Splits nothing, for a table of one column.
const NO_DELIMITER: u8 = b'\n';

pub(super) struct Layout {
    pub delimiter: u8,
    /// Rows up to this line are not data.
    pub header_line: u64,
    /// Empty for a column without a name.
    pub names: Vec<String>,
}

impl Layout {
    /// `None` for input with no rows at all.
    pub fn detect(text: Text, options: &Options, notes: &mut Notes) -> Result<Option<Self>, InputError> {
        let mut sample = Vec::new();
        text.take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        if sample.starts_with(b"PK\x03\x04")
            || sample.starts_with(b"\xd0\xcf\x11\xe0")
            || sample.starts_with(b"\x1f\x8b")
        {
            return Err(InputError::Whole(
                "it is a workbook or an archive; save or unpack it as CSV first".into(),
            ));
        }
        let declared = match sample.as_slice() {
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..] if delimiter.is_ascii() => {
                Some(*delimiter)
            }
            _ => None,
        };
        let first_line = options.header_line.unwrap_or(if declared.is_some() { 2 } else { 1 });
        let sample: Arc<[u8]> = sample.into();
        let split = |delimiter| Sample::split(&sample, delimiter, first_line);
        let table = match options.delimiter.or(declared) {
            Some(delimiter) => split(delimiter),
            None => best_split(split, options),
        };
        let Some(first) = table.rows.first() else {
            return table.error.map_or(Ok(None), Err);
        };
        if !options.columns.is_empty() {
            return Ok(Some(Self {
                delimiter: table.delimiter,
                header_line: first_line - 1,
                names: options.columns.clone(),
            }));
        }
        let header = if options.header_line.is_some() { Some(first) } else { table.header(options) };
        let header = header.ok_or_else(|| {
            InputError::at(
                first.line,
                "no row looks like a header; name the columns with --columns A,B,... or point to it with --header-line N",
            )
        })?;
        if header.line > first.line {
            notes.push(format!(
                "line {} is taken as the header, and what is above it ({}) is left out; --header-line N overrides that",
                header.line,
                excerpt(first.filled_cells().next().unwrap_or_default())
            ));
        }
        let names = column_names(header, options.keep_header_case);
        Ok(Some(Self { delimiter: table.delimiter, header_line: header.line, names }))
    }

    /// Every named column needs a cell, and cells beyond the header must be empty.
    pub fn check_width(&self, row: &Row) -> Result<(), InputError> {
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let advice = if row.len() < named {
            "add the missing ones, or remove the line"
        } else if row.cells().skip(self.names.len()).any(|cell| !cell.is_empty()) {
            "put quotes around a cell that contains the delimiter"
        } else {
            return Ok(());
        };
        Err(InputError::at(
            row.line,
            format!("the header has {named} cells and this row has {}; {advice}", row.len()),
        ))
    }
}

/// The delimiter that gives the most rows of one width, under a header.
fn best_split(split: impl Fn(u8) -> Sample, options: &Options) -> Sample {
    let has_header = |table: &Sample| {
        options.header_line.is_some() || !options.columns.is_empty() || table.header(options).is_some()
    };
    let one_column = split(NO_DELIMITER);
    let best = DELIMITERS
        .map(&split)
        .into_iter()
        .filter(|table| table.width > 1)
        .min_by_key(|table| Reverse((has_header(table), table.regular_rows, table.width)));
    // A lone name above "1,5" and "2,5" is one column with decimal commas.
    let is_decimals =
        || one_column.rows.iter().skip(1).all(|row| Number::parse(row.cell(0), DecimalMark::Comma).is_some());
    match best {
        Some(table) if has_header(&table) || table.rows[0].len() > 1 || !is_decimals() => table,
        _ => one_column,
    }
}

/// The first rows that are not blank, split by one delimiter.
struct Sample {
    delimiter: u8,
    rows: Vec<Row>,
    error: Option<InputError>,
    /// The most common number of cells, and how many rows have it.
    width: usize,
    regular_rows: usize,
}

impl Sample {
    fn split(text: &Arc<[u8]>, delimiter: u8, first_line: u64) -> Self {
        let mut reader = RowReader::new(Box::new(Cursor::new(text.clone())), delimiter);
        let (mut rows, mut row, mut error) = (Vec::new(), Row::default(), None);
        while rows.len() < SAMPLE_ROWS {
            match reader.read(&mut row) {
                Ok(true) if row.is_blank() || row.line < first_line => {}
                Ok(true) => rows.push(row.clone()),
                Ok(false) => break,
                Err(cause) => {
                    error = Some(cause);
                    break;
                }
            }
        }
        // In a tie the earlier row wins, unless it has a single cell, as a title has.
        let count = |width| rows.iter().filter(|row: &&Row| row.len() == width).count();
        let width =
            rows.iter().map(Row::len).min_by_key(|&width| Reverse((count(width), width > 1))).unwrap_or(0);
        let regular_rows = count(width);
        Self { delimiter, rows, error, width, regular_rows }
    }

    fn header(&self, options: &Options) -> Option<&Row> {
        let top = &self.rows[..self.rows.len().min(MAX_TITLE_ROWS)];
        let is_used =
            |column| self.rows.iter().any(|row| row.len() == self.width && !row.cell(column).is_empty());
        let used = (0..self.width).filter(|&column| is_used(column)).count();
        let is_mostly_filled = |row: &Row| row.filled_cells().count() * 2 > used;

        let wanted: Vec<_> = [&options.key_field, &options.timestamp_field].into_iter().flatten().collect();
        let has_wanted =
            |row: &Row| wanted.iter().all(|field| row.cells().any(|cell| same_name(cell, field)));
        if let Some(row) =
            top.iter().find(|row| !wanted.is_empty() && has_wanted(row) && is_mostly_filled(row))
        {
            return Some(row);
        }

        // An index column, as pandas and R write it, has no name.
        let is_complete =
            |row: &Row| row.filled_cells().count() + usize::from(used > 1 && row.cell(0).is_empty()) >= used;
        let is_comment = |row: &Row| row.cell(0).starts_with('#') && row.len() < self.width;
        let first = top.iter().position(|row| is_complete(row) && !is_comment(row)).unwrap_or(top.len());
        match &top[first..] {
            // A title with a comma in it can be as wide as the table.
            [title, names, data, ..]
                if names.line > title.line + 1
                    && data.line == names.line + 1
                    && is_complete(names)
                    && is_names(names)
                    && !is_names(data) =>
            {
                return Some(names);
            }
            [names, ..] if is_names(names) => return Some(names),
            _ => {}
        }
        // Either the header has gaps, or details of the export stand above a blank line.
        let with_gaps =
            top[..first].iter().find(|row| is_names(row) && is_mostly_filled(row) && !is_comment(row));
        let below_blank = top
            .windows(2)
            .find(|pair| pair[1].line > pair[0].line + 1 && is_complete(&pair[1]) && is_names(&pair[1]));
        with_gaps.or(below_blank.map(|pair| &pair[1]))
    }
}

/// Whether a row has no dates, and no numbers other than years.
fn is_names(row: &Row) -> bool {
    let is_year = |cell: &str| matches!(cell.parse(), Ok(1900..=2100));
    let is_data = |cell: &str| {
        [DecimalMark::Point, DecimalMark::Comma].iter().any(|&mark| Number::parse(cell, mark).is_some())
            || Written::parse(cell).is_some()
    };
    !row.filled_cells().all(is_year) && row.filled_cells().all(|cell| is_year(cell) || !is_data(cell))
}

/// Lower-cases names other than camelCase ones, and numbers repeats.
fn column_names(header: &Row, keep_case: bool) -> Vec<String> {
    let mut taken = std::collections::HashMap::<String, usize>::new();
    let name_of = |cell: &str| {
        let is_camel_case =
            cell.chars().zip(cell.chars().skip(1)).any(|(a, b)| a.is_lowercase() && b.is_uppercase());
        let name = cell.split_whitespace().collect::<Vec<_>>().join(" ");
        let name = if keep_case || is_camel_case { name } else { name.to_lowercase() };
        let count = taken.entry(name.clone()).or_default();
        *count += 1;
        if *count == 1 || name.is_empty() { name } else { format!("{name}_{count}") }
    };
    header.cells().map(name_of).collect()
}
