//! Keys, which look the same in topics, in stores and between stages.
//!
//! A key of one column is its text, or the byte 0xff for null, which no text has. Any other is a JSON array.

use std::hash::{Hash, Hasher};

use logmill_record::{Encoded, Format, Serde, SerdeError};
use smallvec::smallvec;

use super::json;
use crate::{
    cast,
    error::RowError,
    expr::{Expr, eval_all},
    types::Type,
    value::{Value, Values},
};

const NULL: &[u8] = &[0xff];

const INLINE_BYTES: usize = 23;

/// Inline if it fits, and padded with zeros, so that it is hashed and compared without a branch on its length.
/// Its tag has a word to itself, as a [`Value`]'s has.
#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(u64)]
pub(crate) enum Key {
    /// The last byte is the length.
    Inline([u8; INLINE_BYTES + 1]),
    Boxed(Box<[u8]>),
}

impl Hash for Key {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Inline(bytes) => state.write(bytes),
            Self::Boxed(bytes) => state.write(bytes),
        }
    }
}

impl Key {
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        if bytes.len() > INLINE_BYTES {
            return Self::Boxed(bytes.into());
        }
        let mut inline = [0; INLINE_BYTES + 1];
        inline[..bytes.len()].copy_from_slice(bytes);
        inline[INLINE_BYTES] = bytes.len() as u8;
        Self::Inline(inline)
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Inline(bytes) => &bytes[..usize::from(bytes[INLINE_BYTES])],
            Self::Boxed(bytes) => bytes,
        }
    }

    #[inline]
    pub fn new(values: &[Value], types: &[Type]) -> Self {
        match values {
            [Value::Text(text)] => Self::from_bytes(text.as_bytes()),
            _ => Self::written(values, types),
        }
    }

    fn written(values: &[Value], types: &[Type]) -> Self {
        let mut out = String::with_capacity(24 * values.len());
        match (values, types) {
            ([Value::Null], _) => return Self::from_bytes(NULL),
            ([value], [ty]) => cast::write_text(&mut out, value, ty),
            _ => json::write_array(&mut out, values.iter().zip(types)),
        }
        Self::from_bytes(out.as_bytes())
    }

    /// A key that no row has, not even the group of nulls.
    pub fn unmatched() -> Self {
        Self::from_bytes(&[0xfe])
    }

    /// What to join by. Null matches nothing.
    pub fn to_match(exprs: &[Expr], types: &[Type], row: &[Value]) -> Result<Option<Self>, RowError> {
        let values = eval_all(exprs, row)?;
        Ok((!values.iter().any(Value::is_null)).then(|| Self::new(&values, types)))
    }

    /// The one spelling of a key that a user wrote, such as `7` for `007`.
    pub fn respelled(self, types: &[Type]) -> Result<Self, RowError> {
        if matches!(types, [Type::Text]) {
            Ok(self)
        } else {
            Ok(Self::new(&read_key(self.bytes(), types)?, types))
        }
    }

    /// The key of one of several rows that come from the row with this key.
    pub fn numbered(&self, number: usize) -> Self {
        let own = match str::from_utf8(self.bytes()) {
            Ok(text) => Value::text(text),
            Err(_) if self.bytes() == NULL => Value::Null,
            // In brackets, so that it is no text's key.
            Err(_) => Value::List([Value::Bytes(self.bytes().into())].into()),
        };
        Self::new(&[own, Value::Int(number as i64)], &[Type::Text, Type::BigInt])
    }
}

pub(crate) fn read_key(bytes: &[u8], types: &[Type]) -> Result<Values, RowError> {
    let text = || str::from_utf8(bytes).map_err(|_| RowError::new("the key is not UTF-8"));
    match types {
        [_] if bytes == NULL => Ok(smallvec![Value::Null]),
        [Type::Text] => Ok(smallvec![Value::text(text()?)]),
        [ty] => Ok(smallvec![cast::parse(text()?, ty)?]),
        _ => {
            let parts = json::elements(text()?)?;
            if parts.len() != types.len() {
                return Err(RowError::new(format_args!(
                    "the key must be a JSON array of {} values",
                    types.len()
                )));
            }
            parts.zip(types).map(|(part, ty)| json::read_value(part, ty)).collect()
        }
    }
}

impl Serde for Key {
    #[inline]
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        out.extend_from_slice(self.bytes());
        Ok(Encoded::Bytes)
    }

    #[inline]
    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        bytes.map(Self::from_bytes).ok_or_else(|| SerdeError::new("a table's record needs a key"))
    }

    fn format() -> Format {
        String::format()
    }

    #[inline]
    fn encoded<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, SerdeError> {
        Ok(Some(self.bytes()))
    }
}
