//! Turns a file or a pipe into records: plain lines, JSON objects or CSV rows.
//!
//! Input is streamed, and memory is bounded by the largest record. What can be read in only one way is
//! read without options. A guess that could surprise leaves a note, and real ambiguity is an error that
//! names the option which settles it.

mod csv;
mod fields;
mod jsonl;
mod lines;
mod number;
mod source;
#[cfg(test)]
mod tests;
mod time;

use clap::{Args, ValueEnum};
use encoding_rs::Encoding;

pub(crate) use self::source::Source;
pub(crate) use self::time::parse_instant;
use self::{number::DecimalMark, time::DateOrder, time::EpochUnit};

/// No topic takes a larger record, so a longer one means a file of another kind or an unclosed quote.
const MAX_RECORD_BYTES: usize = 32 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum Format {
    /// Each line is a value
    #[default]
    Lines,
    /// Each JSON object is a value
    #[value(alias = "json", alias = "ndjson")]
    Jsonl,
    /// Each row below the header becomes a JSON object
    #[value(alias = "tsv")]
    Csv,
}

/// How to read the input.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Input")]
pub(crate) struct Options {
    /// How the input is laid out
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
    /// lines: the text before the first S is the key (\t is a tab)
    #[arg(long, value_name = "S", value_parser = parse_separator, conflicts_with = "key_field")]
    key_separator: Option<String>,
    /// lines: a value equal to TEXT is sent as a tombstone
    #[arg(long, value_name = "TEXT", conflicts_with = "delete_field", allow_hyphen_values = true)]
    null_value: Option<String>,
    /// jsonl, csv: the field that holds the key
    #[arg(long, value_name = "F")]
    key_field: Option<String>,
    /// jsonl, csv: the field that holds the record's time (UTC unless it has a zone)
    #[arg(long, value_name = "F")]
    timestamp_field: Option<String>,
    /// jsonl, csv: an object in which this field is true is sent as a tombstone
    #[arg(long, value_name = "F", requires = "key_field")]
    delete_field: Option<String>,
    /// The input's encoding, such as windows-1252 or shift_jis [default: UTF-8 or UTF-16]
    #[arg(long, value_name = "NAME", value_parser = parse_encoding)]
    encoding: Option<&'static Encoding>,
    /// jsonl, csv: how to read 03/04/2024
    #[arg(long, value_enum, value_name = "ORDER")]
    date_order: Option<DateOrder>,
    /// jsonl, csv: what a number in the timestamp field counts [default: judged by the first one]
    #[arg(long, value_enum, value_name = "UNIT", requires = "timestamp_field")]
    timestamp_unit: Option<EpochUnit>,
    /// csv: the character between cells [default: detected among , ; | and tab]
    #[arg(long, value_name = "C", value_parser = parse_delimiter)]
    delimiter: Option<u8>,
    /// csv: the decimal mark [default: detected]
    #[arg(long, value_enum, value_name = "MARK")]
    decimal: Option<DecimalMark>,
    /// csv: the line that holds the column names [default: detected]
    #[arg(long, value_name = "N", conflicts_with = "columns")]
    header_line: Option<u64>,
    /// csv: the column names, for input without a header
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// csv: columns to keep as text, whatever they hold
    #[arg(long, value_name = "A,B,...", value_delimiter = ',')]
    text_columns: Vec<String>,
    /// csv: do not lower-case column names
    #[arg(long)]
    keep_header_case: bool,
}

impl Options {
    /// Refuses options that the format would ignore.
    pub fn check(&self) -> Result<(), String> {
        use Format::{Csv, Jsonl, Lines};
        let options: [(&str, bool, &[Format]); 12] = [
            ("--key-separator", self.key_separator.is_some(), &[Lines]),
            ("--null-value", self.null_value.is_some(), &[Lines]),
            ("--key-field", self.key_field.is_some(), &[Jsonl, Csv]),
            ("--timestamp-field", self.timestamp_field.is_some(), &[Jsonl, Csv]),
            ("--delete-field", self.delete_field.is_some(), &[Jsonl, Csv]),
            ("--date-order", self.date_order.is_some(), &[Jsonl, Csv]),
            ("--delimiter", self.delimiter.is_some(), &[Csv]),
            ("--decimal", self.decimal.is_some(), &[Csv]),
            ("--header-line", self.header_line.is_some(), &[Csv]),
            ("--columns", !self.columns.is_empty(), &[Csv]),
            ("--text-columns", !self.text_columns.is_empty(), &[Csv]),
            ("--keep-header-case", self.keep_header_case, &[Csv]),
        ];
        match options.iter().find(|(_, given, formats)| *given && !formats.contains(&self.format)) {
            None => Ok(()),
            Some((flag, _, [Lines])) => Err(format!(
                "{flag} is for --format lines; with jsonl and csv use --key-field and --delete-field"
            )),
            Some((flag, _, [Csv])) => Err(format!("{flag} needs --format csv")),
            Some((flag, ..)) => Err(format!("{flag} needs --format jsonl or --format csv")),
        }
    }
}

pub(crate) fn parse_separator(text: &str) -> Result<String, &'static str> {
    match text {
        "" => Err("give at least one character"),
        "\\t" => Ok("\t".to_owned()),
        _ => Ok(text.to_owned()),
    }
}

fn parse_delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        b"\\t" | b"tab" => Ok(b'\t'),
        [byte] if !b"\"\r\n".contains(byte) => Ok(*byte),
        _ => Err("give one ASCII character, or \\t"),
    }
}

fn parse_encoding(label: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or("unknown encoding; try utf-8, utf-16le, windows-1252, shift_jis, gbk or euc-kr")
}

/// A record, borrowed from its reader.
#[derive(Debug)]
pub(crate) struct InputRecord<'a> {
    /// The line on which it starts, from 1.
    pub line: u64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub timestamp: Option<i64>,
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum InputError {
    #[error("line {line}: {cause}")]
    Line { line: u64, cause: String },
    #[error("{0}")]
    Whole(String),
    #[error("cannot read it: {0}")]
    Io(#[from] std::io::Error),
}

impl InputError {
    fn at(line: u64, cause: impl Into<String>) -> Self {
        Self::Line { line, cause: cause.into() }
    }
}

/// Remarks for the user about guesses made and lines left out. Each kind is made once, so they are few.
pub(crate) type Notes = Vec<String>;

pub(crate) trait Reader {
    fn next(&mut self, notes: &mut Notes) -> Result<Option<InputRecord<'_>>, InputError>;
}

/// Starts reading. For CSV this looks through the input first, to settle each column's type.
pub(crate) fn open(
    source: Source,
    options: &Options,
    notes: &mut Notes,
) -> Result<Box<dyn Reader>, InputError> {
    Ok(match options.format {
        Format::Lines => Box::new(lines::Lines::new(source.into_text(options.encoding)?, options)),
        Format::Jsonl => Box::new(jsonl::JsonLines::new(source.into_text(options.encoding)?, options)),
        Format::Csv => csv::open(source, options, notes)?,
    })
}

/// Quotes the start of a user's text for a message.
fn excerpt(text: &str) -> String {
    match text.char_indices().nth(60) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
