//! The `jsonl` format: one JSON object a line, sent as it is written.
//!
//! An array of objects and pretty-printed objects are read too, an object at a time.

use std::borrow::Cow;
use std::io::{BufRead, BufReader};

use serde_json::{Map, Value};

use super::fields::{TimestampReader, parse_delete_flag, same_name};
use super::source::Text;
use super::{InputError, InputRecord, MAX_RECORD_BYTES, Notes, Options, Reader, excerpt};

pub(super) struct JsonLines {
    text: BufReader<Text>,
    scanner: Scanner,
    options: Options,
    timestamps: TimestampReader,
    key: Vec<u8>,
}

impl JsonLines {
    pub fn new(text: Text, options: &Options) -> Self {
        Self {
            text: BufReader::with_capacity(256 << 10, text),
            scanner: Scanner { line: 1, ..Scanner::default() },
            options: options.clone(),
            timestamps: TimestampReader::new(options),
            key: Vec::new(),
        }
    }

    /// Leaves the next object, or what stands in its place, in the scanner. False at the end.
    fn scan(&mut self) -> Result<bool, InputError> {
        self.scanner.object.clear();
        loop {
            let chunk = self.text.fill_buf()?;
            if chunk.is_empty() {
                let unfinished = !matches!(self.scanner.place, Place::Between | Place::Remark);
                self.scanner.place = Place::Between;
                return Ok(unfinished);
            }
            let end = chunk.iter().position(|&byte| self.scanner.push(byte));
            let used = end.map_or(chunk.len(), |end| end + 1);
            self.text.consume(used);
            if end.is_some() || self.scanner.object.len() > MAX_RECORD_BYTES {
                return Ok(true);
            }
        }
    }

    fn record(&mut self, notes: &mut Notes) -> Result<InputRecord<'_>, String> {
        let text = std::str::from_utf8(&self.scanner.object)
            .map_err(|_| "it is not valid UTF-8; name the encoding with --encoding, such as windows-1252")?;
        if !text.starts_with('{') {
            return Err(format!(
                "{} is not a JSON object; to send any text, use --format lines",
                excerpt(text)
            ));
        }
        let invalid = |error: serde_json::Error| {
            let cause = error.to_string();
            let cause = cause.rsplit_once(" at line ").map_or(&*cause, |(cause, _)| cause);
            format!("invalid JSON in {}: {cause} at column {}", excerpt(text), error.column())
        };
        let mut record = InputRecord {
            line: self.scanner.first_line,
            key: None,
            value: Some(text.as_bytes()),
            timestamp: None,
        };
        if self.options.key_field.is_none() && self.options.timestamp_field.is_none() {
            serde_json::from_str::<serde::de::IgnoredAny>(text).map_err(invalid)?;
            return Ok(record);
        }
        let object: Map<String, Value> = serde_json::from_str(text).map_err(invalid)?;
        if let Some(field) = &self.options.delete_field
            && let Some(flag) = find(&object, field)
            && parse_delete_flag(field, &as_text(flag))?
        {
            record.value = None;
        }
        if let Some(field) = &self.options.timestamp_field {
            record.timestamp = match require(&object, "timestamp", field) {
                Ok(time) => Some(self.timestamps.read(field, &as_text(time), notes)?),
                Err(_) if record.value.is_none() => None,
                Err(missing) => return Err(missing),
            };
        }
        if let Some(field) = &self.options.key_field {
            let key = require(&object, "key", field)?;
            if key.as_f64().is_some_and(|number| key.is_f64() && number.abs() >= 1e15) {
                return Err(format!(
                    "the key field {field:?} has too many digits for a number; put it in quotes"
                ));
            }
            self.key.clear();
            self.key.extend_from_slice(as_text(key).as_bytes());
            record.key = Some(&self.key);
        }
        Ok(record)
    }
}

impl Reader for JsonLines {
    fn next(&mut self, notes: &mut Notes) -> Result<Option<InputRecord<'_>>, InputError> {
        if !self.scan()? {
            return Ok(None);
        }
        let line = self.scanner.first_line;
        self.record(notes).map(Some).map_err(|cause| InputError::at(line, cause))
    }
}

/// Looks a field up by its exact name, then loosely, then as a path such as `user.id`.
fn find<'a>(object: &'a Map<String, Value>, field: &str) -> Option<&'a Value> {
    let loosely = || object.iter().find(|(name, _)| same_name(name, field)).map(|(_, value)| value);
    object.get(field).or_else(loosely).or_else(|| {
        let (outer, inner) = field.split_once('.')?;
        find(find(object, outer)?.as_object()?, inner)
    })
}

fn require<'a>(object: &'a Map<String, Value>, role: &str, field: &str) -> Result<&'a Value, String> {
    match find(object, field) {
        Some(Value::Null) => Err(format!("the {role} field {field:?} is null")),
        Some(value) => Ok(value),
        None => {
            let names: Vec<_> = object.keys().take(20).map(|name| excerpt(name)).collect();
            Err(format!("the {role} field {field:?} is missing; the object has {}", names.join(", ")))
        }
    }
}

fn as_text(value: &Value) -> Cow<'_, str> {
    match value {
        Value::String(text) => text.into(),
        Value::Number(number) if number.is_f64() => number.as_f64().unwrap_or_default().to_string().into(),
        other => other.to_string().into(),
    }
}

/// Finds where objects start and end. Whether they are valid is for the parser to say.
#[derive(Default)]
struct Scanner {
    object: Vec<u8>,
    first_line: u64,
    line: u64,
    after_cr: bool,
    place: Place,
    depth: usize,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Between,
    /// A comment or a code fence, up to the end of its line.
    Remark,
    /// Something that is not an object, collected for the error message.
    Stray,
    Object,
    Indentation,
    String,
    Escape,
}

impl Scanner {
    /// Takes one byte, and says whether it completes an object or a bad line.
    fn push(&mut self, byte: u8) -> bool {
        let ends_line = byte == b'\n' || byte == b'\r';
        self.line += u64::from(ends_line && !(self.after_cr && byte == b'\n'));
        self.after_cr = byte == b'\r';
        let (place, keep) = match (self.place, byte) {
            (Place::Between, b' ' | b'\t' | b'\r' | b'\n' | b'[' | b']' | b',' | 0x1e) => return false,
            (Place::Between, b'/' | b'#' | b'`') => (Place::Remark, false),
            (Place::Between, _) => {
                (self.first_line, self.depth) = (self.line, 1);
                (if byte == b'{' { Place::Object } else { Place::Stray }, true)
            }
            (Place::Remark, _) => (if ends_line { Place::Between } else { Place::Remark }, false),
            (Place::Stray | Place::String | Place::Escape, _) if ends_line => {
                self.place = Place::Between;
                return true;
            }
            (Place::Stray, _) => (Place::Stray, true),
            (Place::String, b'\\') => (Place::Escape, true),
            (Place::String, b'"') => (Place::Object, true),
            (Place::String | Place::Escape, _) => (Place::String, true),
            (Place::Object | Place::Indentation, _) if ends_line => {
                // Without a gap, two broken halves of a number would join into a valid one.
                if self.object.last().is_some_and(u8::is_ascii_alphanumeric) {
                    self.object.push(b' ');
                }
                (Place::Indentation, false)
            }
            (Place::Indentation, b' ' | b'\t') => return false,
            (_, b'"') => (Place::String, true),
            (_, b'{') => {
                self.depth += 1;
                (Place::Object, true)
            }
            (_, b'}') => {
                self.depth -= 1;
                (if self.depth == 0 { Place::Between } else { Place::Object }, true)
            }
            _ => (Place::Object, true),
        };
        self.place = place;
        if keep {
            self.object.push(byte);
        }
        keep && place == Place::Between
    }
}
