//! Keys and values as text and as JSON.

use std::io::Write;

use clap::ValueEnum;
use logmill_record::{Format, SerdeError};

#[derive(Clone, Copy, Debug, Default, PartialEq, ValueEnum)]
pub(crate) enum Shown {
    /// Text
    #[default]
    String,
    /// JSON, which --json embeds rather than quotes
    Json,
    /// A big-endian 64-bit integer
    I64,
    /// A big-endian 32-bit integer
    I32,
    /// A big-endian 64-bit float
    F64,
    /// One byte, 0 or 1
    Bool,
    /// Any bytes, in hexadecimal
    Hex,
}

impl Shown {
    /// How to show a store's keys or values. A format that this release does not know is shown as text.
    pub fn of_store(format: &str) -> Self {
        <Self as ValueEnum>::from_str(format, false).unwrap_or_default()
    }

    pub fn write_text(self, bytes: Option<&[u8]>, text: &mut Vec<u8>) -> Result<(), SerdeError> {
        let Some(bytes) = bytes else {
            text.extend_from_slice(b"null");
            return Ok(());
        };
        let mut decode =
            |format: Format| format.display(bytes).map(|shown| text.extend_from_slice(shown.as_bytes()));
        match self {
            Self::I64 => decode(Format::I64)?,
            Self::I32 => decode(Format::I32)?,
            Self::F64 => decode(Format::F64)?,
            Self::Bool => decode(Format::Bool)?,
            Self::String | Self::Json => text.extend_from_slice(bytes),
            Self::Hex => {
                let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
                text.extend(bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]));
            }
        }
        Ok(())
    }

    pub fn write_json(self, bytes: Option<&[u8]>, json: &mut Vec<u8>) -> Result<(), SerdeError> {
        let is_not_finite =
            |bytes: &[u8]| bytes.try_into().is_ok_and(|bytes| !f64::from_be_bytes(bytes).is_finite());
        match (self, bytes) {
            (Self::String, Some(bytes)) => write_json_string(&String::from_utf8_lossy(bytes), json),
            (Self::Json, Some(bytes)) => {
                let text = String::from_utf8_lossy(bytes);
                Format::Json.parse(&text)?;
                // Valid JSON has line breaks only between its tokens.
                json.extend(text.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
            }
            (Self::Hex, Some(_)) => self.write_quoted(bytes, json)?,
            (Self::F64, Some(number)) if is_not_finite(number) => self.write_quoted(bytes, json)?,
            _ => self.write_text(bytes, json)?,
        }
        Ok(())
    }

    fn write_quoted(self, bytes: Option<&[u8]>, json: &mut Vec<u8>) -> Result<(), SerdeError> {
        json.push(b'"');
        self.write_text(bytes, json)?;
        json.push(b'"');
        Ok(())
    }
}

pub(crate) fn write_json_string(text: &str, json: &mut Vec<u8>) {
    serde_json::to_writer(json, text).expect("writing to memory cannot fail");
}

pub(crate) fn append(buffer: &mut Vec<u8>, text: std::fmt::Arguments<'_>) {
    buffer.write_fmt(text).expect("writing to memory cannot fail");
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(shown: Shown, bytes: Option<&[u8]>) -> Result<String, SerdeError> {
        let mut json = Vec::new();
        shown.write_json(bytes, &mut json).map(|()| String::from_utf8(json).unwrap())
    }

    #[test]
    fn every_format_gives_valid_json_on_one_line() {
        assert_eq!(json(Shown::String, Some(b"a\"\n\xff")).unwrap(), "\"a\\\"\\n\u{fffd}\"");
        assert_eq!(json(Shown::Json, Some(b"{\n\"a\":1}")).unwrap(), "{\"a\":1}");
        assert_eq!(json(Shown::I64, Some(&(-5i64).to_be_bytes())).unwrap(), "-5");
        assert_eq!(json(Shown::F64, Some(&2.5f64.to_be_bytes())).unwrap(), "2.5");
        assert_eq!(json(Shown::F64, Some(&f64::NAN.to_be_bytes())).unwrap(), "\"NaN\"");
        assert_eq!(json(Shown::Hex, Some(b"\x00\xab")).unwrap(), "\"00ab\"");
        assert_eq!(json(Shown::Hex, None).unwrap(), "null");
    }

    #[test]
    fn bytes_of_another_format_are_an_error() {
        assert!(json(Shown::I64, Some(b"12")).is_err());
        assert!(json(Shown::Json, Some(b"{")).is_err());
    }
}
