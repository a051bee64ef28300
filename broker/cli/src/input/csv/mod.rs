//! The `csv` format: each row becomes a JSON object, with one type for each column.
//!
//! A file is read twice, so its types hold to the last row. A pipe's types come from its beginning, and a
//! later cell of another type is an error.

mod column;
mod layout;
mod rows;
mod survey;

use std::ops::Range;

use self::column::ColumnType;
use self::layout::Layout;
use self::rows::{Row, RowReader};
use self::survey::Survey;
use super::fields::{TimestampReader, parse_delete_flag, same_name};
use super::lines::Lines;
use super::{InputError, InputRecord, Notes, Options, Reader, Source, excerpt};

struct Column {
    name: String,
    /// The name as JSON, with its colon.
    label: String,
    kind: ColumnType,
    /// Has neither a name nor cells, as after a trailing delimiter.
    is_padding: bool,
    /// Where its value is in the current row's JSON.
    written: Range<usize>,
}

struct Csv {
    rows: RowReader,
    layout: Layout,
    columns: Vec<Column>,
    skipped_lines: Vec<u64>,
    key_column: Option<usize>,
    timestamp_column: Option<usize>,
    delete_column: Option<usize>,
    timestamps: TimestampReader,
    noted_encoding: bool,
    row: Row,
    json: Vec<u8>,
}

pub(super) fn open(
    mut source: Source,
    options: &Options,
    notes: &mut Notes,
) -> Result<Box<dyn Reader>, InputError> {
    let Some(layout) = Layout::detect(source.preview(options.encoding)?.0, options, notes)? else {
        return Ok(Box::new(Lines::new(Box::new(std::io::empty()), options)));
    };
    let find = |flag, field: &Option<String>| {
        field.as_ref().map(|field| find_column(&layout, flag, field)).transpose()
    };
    let key_column = find("--key-field", &options.key_field)?;
    let timestamp_column = find("--timestamp-field", &options.timestamp_field)?;
    let delete_column = find("--delete-field", &options.delete_field)?;
    let text_columns = options.text_columns.iter().map(|field| find_column(&layout, "--text-columns", field));
    let text_columns = text_columns.collect::<Result<Vec<_>, _>>()?;

    let (text, is_whole_input) = source.preview(options.encoding)?;
    let survey = Survey::take(
        RowReader::new(text, layout.delimiter),
        is_whole_input,
        &layout,
        timestamp_column,
        notes,
    )?;
    let types = survey.types(&layout, &text_columns, options, notes)?;
    let column = |(index, kind): (usize, ColumnType)| {
        let given = &layout.names[index];
        let name = if given.is_empty() { format!("column_{}", index + 1) } else { given.clone() };
        let label = format!("{}:", serde_json::Value::from(name.as_str()));
        Column {
            name,
            label,
            kind,
            is_padding: given.is_empty() && !survey.columns[index].has_cells,
            written: 0..0,
        }
    };
    let columns = types.into_iter().enumerate().map(column).collect();
    Ok(Box::new(Csv {
        rows: RowReader::new(source.into_text(options.encoding)?, layout.delimiter),
        layout,
        columns,
        skipped_lines: survey.skipped_lines,
        key_column,
        timestamp_column,
        delete_column,
        timestamps: TimestampReader::new(options),
        noted_encoding: false,
        row: Row::default(),
        json: Vec::new(),
    }))
}

fn find_column(layout: &Layout, flag: &str, field: &str) -> Result<usize, InputError> {
    let names = &layout.names;
    let found = names
        .iter()
        .position(|name| name == field)
        .or_else(|| names.iter().position(|name| same_name(name, field)));
    found.ok_or_else(|| {
        let names: Vec<_> = names.iter().take(40).map(|name| excerpt(name)).collect();
        let cause = format!("{flag} names {field:?}, but the columns are {}", names.join(", "));
        InputError::at(layout.header_line.max(1), cause)
    })
}

impl Csv {
    fn write_json(&mut self) -> Result<(), String> {
        self.json.clear();
        self.json.push(b'{');
        for (index, column) in self.columns.iter_mut().enumerate() {
            let cell = self.row.cell(index);
            if column.is_padding && cell.is_empty() {
                continue;
            }
            if self.json.len() > 1 {
                self.json.push(b',');
            }
            self.json.extend_from_slice(column.label.as_bytes());
            let start = self.json.len();
            column.kind.write_json(cell, &mut self.json).ok_or_else(|| {
                format!(
                    "column {:?} holds {}, but {} does not read as one of them; correct it, or pass --text-columns",
                    column.name,
                    column.kind.plural(),
                    excerpt(cell)
                )
            })?;
            column.written = start..self.json.len();
        }
        self.json.push(b'}');
        Ok(())
    }

    /// A cell's text, in the standard spelling if it is a date or a number.
    fn standard_text(&self, index: usize) -> &str {
        let column = &self.columns[index];
        match (column.kind, std::str::from_utf8(&self.json[column.written.clone()])) {
            (ColumnType::Number { .. } | ColumnType::Date { .. }, Ok(json)) if json != "null" => {
                json.trim_matches('"')
            }
            _ => self.row.cell(index),
        }
    }

    fn record(&mut self, notes: &mut Notes) -> Result<InputRecord<'_>, String> {
        self.write_json()?;
        let deleted = match self.delete_column {
            Some(index) => parse_delete_flag(&self.columns[index].name, self.row.cell(index))?,
            None => false,
        };
        let mut timestamp = None;
        if let Some(index) =
            self.timestamp_column.filter(|&index| !(deleted && self.row.cell(index).is_empty()))
        {
            let text = self.standard_text(index).to_owned();
            timestamp = Some(self.timestamps.read(&self.columns[index].name, &text, notes)?);
        }
        let key = self.key_column.map(|index| match self.columns[index].kind {
            // 1.1 and 1.10 are one number, but two keys.
            ColumnType::Number { has_fractions: true, .. } => self.row.cell(index),
            _ => self.standard_text(index),
        });
        if let (Some(""), Some(index)) = (key, self.key_column) {
            return Err(format!("the key field {:?} is empty", self.columns[index].name));
        }
        let value = (!deleted).then_some(self.json.as_slice());
        Ok(InputRecord { line: self.row.line, key: key.map(str::as_bytes), value, timestamp })
    }
}

impl Reader for Csv {
    fn next(&mut self, notes: &mut Notes) -> Result<Option<InputRecord<'_>>, InputError> {
        while self.rows.read(&mut self.row)? {
            if let Some(line) = self.rows.first_legacy_line.filter(|_| !self.noted_encoding) {
                notes.push(format!(
                    "line {line} is not UTF-8, and is read as windows-1252; --encoding names another"
                ));
                self.noted_encoding = true;
            }
            let line = self.row.line;
            if line <= self.layout.header_line || self.row.is_blank() || self.skipped_lines.contains(&line) {
                continue;
            }
            self.layout.check_width(&self.row)?;
            return self.record(notes).map(Some).map_err(|cause| InputError::at(line, cause));
        }
        Ok(None)
    }
}
