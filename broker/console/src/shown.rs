//! Keys and values as JSON: a table's as `logmill table --json` prints them, and a record's for the console.

use std::{borrow::Cow, fmt::Write};

use logmill_record::{Format, SerdeError};
use serde::Deserialize;
use serde_json::{Value, json};

/// A store's key or value on one line. A format that this release does not know is shown as text.
pub(crate) fn stored(format: &str, bytes: Option<&[u8]>) -> Result<String, SerdeError> {
    let Some(bytes) = bytes else { return Ok("null".to_owned()) };
    let format = format.parse().unwrap_or(Format::String);
    let text = format.display(bytes)?;
    Ok(match format {
        // Valid JSON has line breaks only between its tokens.
        Format::Json => format.parse(&text).map(|_| text.replace(['\n', '\r'], ""))?,
        Format::I32 | Format::I64 | Format::Bool => text.into_owned(),
        Format::F64 if text.parse().is_ok_and(f64::is_finite) => text.into_owned(),
        _ => Value::from(text).to_string(),
    })
}

/// How to read a record's key or value. A topic does not say.
#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Reading {
    #[default]
    Auto,
    String,
    I64,
    I32,
    F64,
    Bool,
    Hex,
}

impl Reading {
    /// The text of the first `limit` bytes, and the format used. That is hex if they do not fit the one asked for.
    pub fn show(self, bytes: Option<&[u8]>, limit: usize) -> Value {
        let Some(bytes) = bytes else { return Value::Null };
        let start = &bytes[..bytes.len().min(limit)];
        let format = match self {
            Self::Auto => guess(start, start.len() < bytes.len()),
            Self::String => Some(Format::String),
            Self::I64 => Some(Format::I64),
            Self::I32 => Some(Format::I32),
            Self::F64 => Some(Format::F64),
            Self::Bool => Some(Format::Bool),
            Self::Hex => None,
        };
        let shown = format.and_then(|format| Some((format.name(), format.display(start).ok()?)));
        let (format, text) = shown.unwrap_or_else(|| ("hex", Cow::Owned(hex(start))));
        json!({ "text": text, "format": format, "bytes": bytes.len(), "clipped": start.len() < bytes.len() })
    }
}

fn guess(bytes: &[u8], is_clipped: bool) -> Option<Format> {
    let is_utf8 = str::from_utf8(bytes).err().is_none_or(|error| is_clipped && error.error_len().is_none());
    let has_controls = bytes.iter().any(|byte| byte.is_ascii_control() && !byte.is_ascii_whitespace());
    match (<[u8; 8]>::try_from(bytes), bytes.len()) {
        _ if is_utf8 && !has_controls => Some(Format::String),
        // Read as a float, an integer of any usual size is vanishingly small, or not a number.
        (Ok(number), _) if (1e-12..1e15).contains(&f64::from_be_bytes(number).abs()) => Some(Format::F64),
        (Ok(_), _) => Some(Format::I64),
        (_, 4) => Some(Format::I32),
        _ if is_utf8 && !bytes.contains(&0) => Some(Format::String),
        _ => None,
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        write!(text, "{byte:02x}").expect("writing to memory cannot fail");
        text
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_stored_format_gives_json_on_one_line() {
        let shown = |format, bytes: &[u8]| stored(format, Some(bytes)).ok();
        assert_eq!(shown("bytes", b"a\"\n\xff").unwrap(), "\"a\\\"\\n\u{fffd}\"");
        assert_eq!(shown("json", b"{\n\"a\":1}").unwrap(), "{\"a\":1}");
        assert_eq!(shown("i64", &i64::MIN.to_be_bytes()).unwrap(), "-9223372036854775808");
        assert_eq!(shown("f64", &2.5f64.to_be_bytes()).unwrap(), "2.5");
        assert_eq!(shown("f64", &f64::NAN.to_be_bytes()).unwrap(), "\"NaN\"");
        assert_eq!((shown("json", b"{"), shown("i64", b"12")), (None, None));
    }

    #[test]
    fn a_record_is_read_in_its_likeliest_format() {
        for (bytes, format, text) in [
            (&b"8 bytes!"[..], "string", "8 bytes!"),
            ("seven €€".as_bytes(), "string", "seven €\u{fffd}"),
            (&b"\x1b[1mA"[..], "string", "\x1b[1mA"),
            (&i64::MAX.to_be_bytes()[..], "i64", "9223372036854775807"),
            (&(-7i64).to_be_bytes()[..], "i64", "-7"),
            (&2.5f64.to_be_bytes()[..], "f64", "2.5"),
            (&7i32.to_be_bytes()[..], "i32", "7"),
            (&b"\x00\xff\x01"[..], "hex", "00ff01"),
        ] {
            let shown = Reading::Auto.show(Some(bytes), 10);
            assert_eq!((shown["format"].as_str(), shown["text"].as_str()), (Some(format), Some(text)));
        }
    }
}
