//! Printing. Results go to stdout and remarks to stderr, and users' data never steers a terminal.

use std::borrow::Cow;
use std::fmt::{Display, Write as _};
use std::io::{self, BufWriter, IsTerminal, Stdout, Write};

use crate::error::{Failure, Result};

/// Buffered stdout.
pub(crate) struct Output {
    writer: BufWriter<Stdout>,
    is_terminal: bool,
}

impl Output {
    pub fn new() -> Self {
        Self {
            writer: BufWriter::with_capacity(128 << 10, io::stdout()),
            is_terminal: io::stdout().is_terminal(),
        }
    }

    /// Writes data as one line: byte for byte into a pipe or a file, and escaped on a terminal.
    pub fn data(&mut self, bytes: &[u8]) -> Result {
        if self.is_terminal {
            self.writer.write_all(escape(&String::from_utf8_lossy(bytes)).as_bytes())
        } else {
            self.writer.write_all(bytes)
        }
        .and_then(|()| self.writer.write_all(b"\n"))
        .map_err(write_failure)
    }

    pub fn flush(&mut self) -> Result {
        self.writer.flush().map_err(write_failure)
    }
}

fn write_failure(error: io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Failure::ClosedPipe,
        _ => Failure::new(format_args!("cannot write to stdout: {error}")),
    }
}

/// Prints a result of one or more lines.
pub(crate) fn print(text: impl Display) -> Result {
    let mut output = Output::new();
    text.to_string().split('\n').try_for_each(|line| output.data(line.as_bytes()))?;
    output.flush()
}

/// Prints a remark. If stderr is gone there is nobody left to tell.
pub(crate) fn tell(text: impl Display) {
    let lines: Vec<_> = text.to_string().split('\n').map(|line| escape(line).into_owned()).collect();
    let _ = writeln!(io::stderr(), "{}", lines.join("\n"));
}

/// Spells out control characters other than tabs, as JSON does, so that JSON stays valid.
pub(crate) fn escape(text: &str) -> Cow<'_, str> {
    let is_unsafe = |symbol: char| {
        (symbol.is_control() && symbol != '\t')
            || matches!(symbol, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for symbol in text.chars() {
        match symbol {
            '\n' => escaped.push_str("\\n"),
            '\r' => escaped.push_str("\\r"),
            _ if is_unsafe(symbol) => drop(write!(escaped, "\\u{:04x}", u32::from(symbol))),
            _ => escaped.push(symbol),
        }
    }
    escaped.into()
}

/// Rows in aligned columns, under a heading.
pub(crate) struct Table(Vec<Vec<String>>);

impl Table {
    pub fn new(heading: &[&str]) -> Self {
        Self(vec![heading.iter().map(ToString::to_string).collect()])
    }

    /// Names on the left and values on the right, with no heading.
    pub fn of_facts() -> Self {
        Self(Vec::new())
    }

    pub fn row(&mut self, cells: &[&dyn Display]) {
        self.0.push(cells.iter().map(|cell| escape(&cell.to_string()).into_owned()).collect());
    }
}

impl Display for Table {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let width = |column| {
            self.0.iter().filter_map(|row| row.get(column)).map(|cell: &String| cell.chars().count()).max()
        };
        let widths: Vec<usize> = (0..).map_while(width).collect();
        let pad = |(cell, width): (&String, &usize)| {
            format!("{cell}{}", " ".repeat(width + 2 - cell.chars().count()))
        };
        let line =
            |row: &Vec<String>| row.iter().zip(&widths).map(pad).collect::<String>().trim_end().to_owned();
        out.write_str(&self.0.iter().map(line).collect::<Vec<_>>().join("\n"))
    }
}

pub(crate) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

pub(crate) fn list(items: impl IntoIterator<Item: Display>) -> String {
    let joined = items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(",");
    or_dash((!joined.is_empty()).then_some(joined))
}

/// `1 record`, `1,024 records`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Epoch milliseconds in RFC 3339, or as they are if that is out of range.
pub(crate) fn time(millis: i64) -> String {
    jiff::Timestamp::from_millisecond(millis)
        .map_or_else(|_| millis.to_string(), |instant| instant.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(escape("a\x1b[2J\u{9b}\u{202e}\r\n\té"), "a\\u001b[2J\\u009b\\u202e\\r\\n\té");
    }

    #[test]
    fn columns_line_up_and_cells_stay_on_their_line() {
        let mut table = Table::new(&["NAME", "N"]);
        table.row(&[&"é\nb-long", &1]);
        assert_eq!(table.to_string(), "NAME       N\né\\nb-long  1");
    }
}
