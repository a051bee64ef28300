//! Converting between the bytes of a key or value and the text that people type and read.

use std::{borrow::Cow, fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IgnoredAny};

use crate::{Serde, SerdeError};

/// What kind of bytes a [`Serde`] writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Format {
    /// Anything.
    #[default]
    Bytes,
    /// UTF-8 text.
    String,
    /// A JSON document.
    Json,
    /// A big-endian 32-bit integer.
    I32,
    /// A big-endian 64-bit integer.
    I64,
    /// A big-endian 64-bit float.
    F64,
    /// One byte, 0 or 1.
    Bool,
}

impl Format {
    const ALL: [Self; 7] =
        [Self::Bytes, Self::String, Self::Json, Self::I32, Self::I64, Self::F64, Self::Bool];

    /// The lower-case name, as [`FromStr`] reads it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Bytes => "bytes",
            Self::String => "string",
            Self::Json => "json",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F64 => "f64",
            Self::Bool => "bool",
        }
    }

    /// The bytes that `text` stands for. Bytes, strings and JSON are taken as typed.
    pub fn parse(self, text: &str) -> Result<Vec<u8>, SerdeError> {
        match self {
            Self::Bytes | Self::String => Ok(text.into()),
            Self::Json => match serde_json::from_str::<IgnoredAny>(text) {
                Ok(_) => Ok(text.into()),
                Err(error) => Err(SerdeError::new(format!("{text:?} is not JSON: {error}"))),
            },
            Self::I32 => parse_as::<i32>(text),
            Self::I64 => parse_as::<i64>(text),
            Self::F64 => parse_as::<f64>(text),
            Self::Bool => parse_as::<bool>(text),
        }
    }

    /// The bytes as text, with replacement characters for invalid UTF-8.
    ///
    /// Control characters are kept, so escape the result before it reaches a terminal.
    pub fn display(self, bytes: &[u8]) -> Result<Cow<'_, str>, SerdeError> {
        let text = match self {
            Self::Bytes | Self::String | Self::Json => return Ok(String::from_utf8_lossy(bytes)),
            Self::I32 => i32::decode(Some(bytes))?.to_string(),
            Self::I64 => i64::decode(Some(bytes))?.to_string(),
            Self::F64 => f64::decode(Some(bytes))?.to_string(),
            Self::Bool => bool::decode(Some(bytes))?.to_string(),
        };
        Ok(text.into())
    }
}

fn parse_as<T: Serde + FromStr<Err: fmt::Display>>(text: &str) -> Result<Vec<u8>, SerdeError> {
    match text.parse::<T>() {
        Ok(value) => Ok(value.to_bytes()?.unwrap_or_default()),
        Err(error) => Err(SerdeError::new(format!("{text:?} is not a valid {}: {error}", T::format()))),
    }
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl FromStr for Format {
    type Err = SerdeError;

    fn from_str(name: &str) -> Result<Self, SerdeError> {
        Self::ALL.into_iter().find(|format| format.name() == name).ok_or_else(|| {
            SerdeError::new(format!("unknown format {name:?}; use {}", Self::ALL.map(Self::name).join(", ")))
        })
    }
}
