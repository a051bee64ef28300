//! Splits CSV text into rows of cells.
//!
//! The csv crate takes an unclosed quote for one endless cell, without an error or a memory bound,
//! and a quote after `, ` for text. Both are common in real files, hence this splitter.

use encoding_rs::WINDOWS_1252;

use crate::input::lines::LineReader;
use crate::input::source::Text;
use crate::input::{InputError, MAX_RECORD_BYTES};

#[derive(Clone, Debug, Default)]
pub(super) struct Row {
    /// The line on which it starts.
    pub line: u64,
    text: String,
    ends: Vec<usize>,
}

impl Row {
    pub fn len(&self) -> usize {
        self.ends.len()
    }

    /// Empty beyond the last cell. Spaces outside quotes are not part of a cell.
    pub fn cell(&self, index: usize) -> &str {
        let Some(&end) = self.ends.get(index) else { return "" };
        &self.text[index.checked_sub(1).map_or(0, |previous| self.ends[previous])..end]
    }

    pub fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.len()).map(|index| self.cell(index))
    }

    pub fn filled_cells(&self) -> impl Iterator<Item = &str> {
        self.cells().filter(|cell| !cell.is_empty())
    }

    /// Holds nothing, or only a Markdown code fence.
    pub fn is_blank(&self) -> bool {
        self.text.trim().is_empty() || (self.len() == 1 && self.text.starts_with("```"))
    }

    fn end_cell(&mut self) {
        self.ends.push(self.text.len());
    }

    /// Adds one line's cells, and says whether it ends inside quotes.
    fn push_line(
        &mut self,
        mut rest: &str,
        delimiter: char,
        continues_cell: bool,
    ) -> Result<bool, &'static str> {
        let is_padding = |symbol: char| symbol != delimiter && symbol.is_whitespace();
        let mut continues_cell = continues_cell;
        loop {
            let cell_start = self.text.len();
            let quoted = if continues_cell {
                Some(rest)
            } else {
                rest.trim_start_matches(is_padding).strip_prefix('"')
            };
            if let Some(quoted) = quoted {
                let Some(after) = self.push_quoted(quoted) else {
                    self.text.push('\n');
                    return Ok(true);
                };
                let after = after.trim_start_matches(is_padding);
                if after.is_empty() || after.starts_with(delimiter) {
                    self.end_cell();
                    let Some(next) = after.strip_prefix(delimiter) else { return Ok(false) };
                    (rest, continues_cell) = (next, false);
                    continue;
                }
                if continues_cell {
                    return Err(UNCLOSED_QUOTE);
                }
                // The quotes are part of the text, as in: "Hello" she said
                self.text.truncate(cell_start);
            }
            let (cell, next) =
                rest.split_once(delimiter).map_or((rest, None), |(cell, next)| (cell, Some(next)));
            self.text.push_str(cell.trim());
            self.end_cell();
            let Some(next) = next else { return Ok(false) };
            rest = next;
        }
    }

    /// Copies text up to the closing quote, and returns what follows that.
    fn push_quoted<'a>(&mut self, mut rest: &'a str) -> Option<&'a str> {
        while let Some((text, after)) = rest.split_once('"') {
            self.text.push_str(text);
            let Some(after_pair) = after.strip_prefix('"') else { return Some(after) };
            self.text.push('"');
            rest = after_pair;
        }
        self.text.push_str(rest);
        None
    }
}

const UNCLOSED_QUOTE: &str =
    "a cell opens with a quote that is not closed; close it, and write a quote inside a cell as \"\"";

pub(super) struct RowReader {
    lines: LineReader,
    delimiter: char,
    /// The first line that was not UTF-8, and so was read as Windows-1252.
    pub first_legacy_line: Option<u64>,
}

impl RowReader {
    pub fn new(text: Text, delimiter: u8) -> Self {
        Self {
            lines: LineReader::with_any_line_end(text),
            delimiter: delimiter.into(),
            first_legacy_line: None,
        }
    }

    /// Reads the next row, blank or not. False at the end.
    pub fn read(&mut self, row: &mut Row) -> Result<bool, InputError> {
        row.text.clear();
        row.ends.clear();
        let mut in_quotes = false;
        while let Some((number, bytes)) = self.lines.next()? {
            if !in_quotes {
                row.line = number;
            }
            let line = match std::str::from_utf8(bytes) {
                Ok(line) => line.into(),
                Err(_) => {
                    self.first_legacy_line.get_or_insert(number);
                    WINDOWS_1252.decode_without_bom_handling(bytes).0
                }
            };
            in_quotes = row
                .push_line(&line, self.delimiter, in_quotes)
                .map_err(|cause| InputError::at(row.line, cause))?;
            if !in_quotes {
                return Ok(true);
            }
            if row.text.len() + row.ends.len() > MAX_RECORD_BYTES {
                break;
            }
        }
        if in_quotes { Err(InputError::at(row.line, UNCLOSED_QUOTE)) } else { Ok(false) }
    }
}
