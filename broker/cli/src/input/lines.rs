//! Splitting input into lines, and the `lines` format.

use std::ops::Range;

use memchr::memmem::Finder;

use super::source::{Text, read_some};
use super::{InputError, InputRecord, MAX_RECORD_BYTES, Notes, Options, Reader, excerpt};

const READ_BYTES: usize = 256 << 10;

/// Lends out lines, without their ends, from its own buffer.
pub(super) struct LineReader {
    text: Text,
    buffer: Vec<u8>,
    unread: Range<usize>,
    ended: bool,
    number: u64,
    lone_cr_ends_line: bool,
    after_cr: bool,
}

impl LineReader {
    /// Lines end at LF or CRLF.
    pub fn new(text: Text) -> Self {
        let buffer = vec![0; READ_BYTES];
        Self {
            text,
            buffer,
            unread: 0..0,
            ended: false,
            number: 0,
            lone_cr_ends_line: false,
            after_cr: false,
        }
    }

    /// Lines also end at a lone CR, as old Mac spreadsheets write them.
    pub fn with_any_line_end(text: Text) -> Self {
        Self { lone_cr_ends_line: true, ..Self::new(text) }
    }

    /// The next line and its number.
    pub fn next(&mut self) -> Result<Option<(u64, &[u8])>, InputError> {
        Ok(self.advance()?.map(|range| (self.number, &self.buffer[range])))
    }

    fn advance(&mut self) -> Result<Option<Range<usize>>, InputError> {
        let mut searched = 0;
        loop {
            if self.after_cr && !self.unread.is_empty() {
                self.after_cr = false;
                self.unread.start += usize::from(self.buffer[self.unread.start] == b'\n');
            }
            let start = self.unread.start;
            let fresh = &self.buffer[start + searched..self.unread.end];
            let found = if self.lone_cr_ends_line {
                memchr::memchr2(b'\n', b'\r', fresh)
            } else {
                memchr::memchr(b'\n', fresh)
            };
            let end = match found {
                Some(at) => {
                    let end = start + searched + at;
                    self.after_cr = self.buffer[end] == b'\r';
                    self.unread.start = end + 1;
                    end - usize::from(end > start && self.buffer[end - 1] == b'\r')
                }
                None if !self.ended => {
                    searched = self.unread.len();
                    self.fill()?;
                    continue;
                }
                None if self.unread.is_empty() => return Ok(None),
                None => {
                    self.unread.start = self.unread.end;
                    self.unread.end
                }
            };
            self.number += 1;
            return Ok(Some(start..end));
        }
    }

    fn fill(&mut self) -> Result<(), InputError> {
        if self.unread.start > 0 {
            self.buffer.copy_within(self.unread.clone(), 0);
            self.unread = 0..self.unread.len();
        }
        if self.unread.end == self.buffer.len() {
            if self.buffer.len() >= MAX_RECORD_BYTES {
                let cause = format!(
                    "it is over {} MiB long; split it, or check that this is text",
                    MAX_RECORD_BYTES >> 20
                );
                return Err(InputError::at(self.number + 1, cause));
            }
            self.buffer.resize(self.buffer.len() * 2, 0);
        }
        let length = read_some(&mut self.text, &mut self.buffer[self.unread.end..])?;
        self.unread.end += length;
        self.ended = length == 0;
        Ok(())
    }
}

/// Each line is a value, byte for byte. With a key separator, blank lines are left out.
pub(super) struct Lines {
    lines: LineReader,
    separator: Option<Finder<'static>>,
    null_value: Option<Vec<u8>>,
}

impl Lines {
    pub fn new(text: Text, options: &Options) -> Self {
        Self {
            lines: LineReader::new(text),
            separator: options.key_separator.as_ref().map(|separator| Finder::new(separator).into_owned()),
            null_value: options.null_value.clone().map(String::into_bytes),
        }
    }
}

impl Reader for Lines {
    fn next(&mut self, _notes: &mut Notes) -> Result<Option<InputRecord<'_>>, InputError> {
        while let Some(range) = self.lines.advance()? {
            let (line, text) = (self.lines.number, &self.lines.buffer[range.clone()]);
            let key_and_separator = match &self.separator {
                None => None,
                Some(_) if text.trim_ascii().is_empty() => continue,
                Some(separator) => match separator.find(text) {
                    Some(at) => Some((at, separator.needle().len())),
                    None => return Err(no_separator(line, text, separator.needle())),
                },
            };
            let text = &self.lines.buffer[range];
            let (key, value) = match key_and_separator {
                Some((key, separator)) => (Some(&text[..key]), &text[key + separator..]),
                None => (None, text),
            };
            let value = (self.null_value.as_deref() != Some(value)).then_some(value);
            return Ok(Some(InputRecord { line, key, value, timestamp: None }));
        }
        Ok(None)
    }
}

fn no_separator(line: u64, text: &[u8], separator: &[u8]) -> InputError {
    let [text, separator] = [text, separator].map(|bytes| excerpt(&String::from_utf8_lossy(bytes)));
    InputError::at(line, format!("the key separator {separator} is not in {text}"))
}
