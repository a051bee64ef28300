//! Showing results, as they arrive.

use std::collections::HashMap;

use console::measure_text_width;
use logmill_client::{SqlEvent, SqlHeading, SqlRow};
use serde_json::value::RawValue;

use crate::error::{Context, Result};
use crate::output::{Output, counted, escape, print};

/// How many rows the widths of a table's columns are chosen from.
const ROWS_TO_MEASURE: usize = 1000;
/// The least width of a column whose rows are yet to come.
const OPEN_WIDTH: usize = 12;

pub(super) struct Printer {
    json: bool,
    output: Output,
    table: Option<Table>,
}

struct Table {
    heading: SqlHeading,
    widths: Vec<usize>,
    /// Lines that wait for the widths to be known. The first is the heading.
    waiting: Vec<Vec<String>>,
    started: bool,
    rows: u64,
}

impl Printer {
    pub fn new(json: bool) -> Self {
        Self { json, output: Output::new(), table: None }
    }

    pub fn show(&mut self, event: SqlEvent) -> Result {
        match (event, &mut self.table) {
            (SqlEvent::Rows(rows), _) if self.json => {
                rows.iter().try_for_each(|row| self.output.data(as_json(row).as_bytes()))?
            }
            _ if self.json => {}
            (SqlEvent::Heading(heading), _) => self.table = Some(Table::new(heading)),
            (SqlEvent::Rows(rows), Some(table)) => {
                rows.iter().try_for_each(|row| table.add(row))?;
                if table.started || table.heading.continues || table.waiting.len() > ROWS_TO_MEASURE {
                    table.write(&mut self.output)?;
                }
            }
            (SqlEvent::Done(_), Some(table)) => {
                table.write(&mut self.output)?;
                self.output.data(format!("({})", counted(table.rows, "row")).as_bytes())?;
                self.table = None;
            }
            (SqlEvent::Done(done), None) => print(done)?,
            _ => {}
        }
        self.output.flush()
    }
}

fn as_json(row: &SqlRow) -> std::borrow::Cow<'_, str> {
    match row.json.strip_suffix('}') {
        Some(fields) if row.deleted => format!("{fields},\"_deleted\":true}}").into(),
        _ => row.json.as_str().into(),
    }
}

impl Table {
    fn new(heading: SqlHeading) -> Self {
        let names = heading.columns.iter().map(|column| escape(&column.name).into_owned()).collect();
        let widths = vec![if heading.continues { OPEN_WIDTH } else { 0 }; heading.columns.len()];
        Self { heading, widths, waiting: vec![names], started: false, rows: 0 }
    }

    fn add(&mut self, row: &SqlRow) -> Result {
        let fields: HashMap<String, &RawValue> =
            serde_json::from_str(&row.json).context("the node sent a bad row")?;
        let cell = |name: &String| match fields.get(name).map_or("null", |field| field.get()) {
            "null" => if row.deleted { "" } else { "NULL" }.to_owned(),
            json => {
                escape(&serde_json::from_str(json).unwrap_or_else(|_| json.to_owned())).replace('\t', "\\t")
            }
        };
        let cells = self.heading.columns.iter().map(|column| cell(&column.name));
        self.waiting.push(cells.chain(row.deleted.then(|| "(deleted)".to_owned())).collect());
        self.rows += 1;
        Ok(())
    }

    fn write(&mut self, output: &mut Output) -> Result {
        for line in &self.waiting {
            self.widths
                .iter_mut()
                .zip(line)
                .for_each(|(width, cell)| *width = measure_text_width(cell).max(*width));
        }
        if !std::mem::replace(&mut self.started, true) {
            self.waiting.insert(1, self.widths.iter().map(|&width| "-".repeat(width)).collect());
        }
        for line in std::mem::take(&mut self.waiting) {
            let padded = line.iter().enumerate().map(|(index, cell)| {
                let gap =
                    " ".repeat(self.widths.get(index).map_or(0, |width| width - measure_text_width(cell)));
                let ty = self.heading.columns.get(index).map_or("", |column| &column.type_name);
                let is_number = ["INT", "BIGINT", "DOUBLE", "DECIMAL"]
                    .iter()
                    .any(|number| ty.split('(').next() == Some(number));
                if is_number { gap + cell } else { cell.clone() + &gap }
            });
            output.data(padded.collect::<Vec<_>>().join("  ").trim_end().as_bytes())?;
        }
        Ok(())
    }
}
