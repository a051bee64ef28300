//! Keys, which look the same in topics, in stores and between stages.
//!
//! A key of one column is its text, or the byte 0xff for null, which no text has. Any other is a JSON array.

use logmill_record::{Encoded, Format, Serde, SerdeError};
use smallvec::{SmallVec, smallvec};

use super::json;
use crate::{
    cast,
    error::RowError,
    expr::{Expr, eval_all},
    types::Type,
    value::{Value, Values},
};

const NULL: &[u8] = &[0xff];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(SmallVec<[u8; 24]>);

impl Key {
    #[inline]
    pub fn from_bytes(bytes: &[u8]) -> Self {
        Self(SmallVec::from_slice(bytes))
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn new(values: &[Value], types: &[Type]) -> Self {
        match (values, types) {
            ([Value::Text(text)], _) => Self::from_bytes(text.as_bytes()),
            ([Value::Null], _) => Self::from_bytes(NULL),
            ([value], [ty]) => Self::from_bytes(cast::to_text(value, ty).as_bytes()),
            _ => {
                let mut out = String::new();
                json::write_array(&mut out, values.iter().zip(types));
                Self::from_bytes(out.as_bytes())
            }
        }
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
            Ok(Self::new(&read_key(&self.0, types)?, types))
        }
    }

    /// The key of one of several rows that come from the row with this key.
    pub fn numbered(&self, number: usize) -> Self {
        let own = str::from_utf8(&self.0).map_or(Value::Null, Value::text);
        Self::new(&[own, Value::Int(number as i64)], &[Type::Text, Type::BigInt])
    }
}

pub(crate) fn read_key(bytes: &[u8], types: &[Type]) -> Result<Values, RowError> {
    let text = || str::from_utf8(bytes).map_err(|_| RowError::new("the key is not UTF-8"));
    match types {
        [_] if bytes == NULL => Ok(smallvec![Value::Null]),
        [Type::Json] => Ok(smallvec![Value::Json(json::validate(text()?)?.into())]),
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
        out.extend_from_slice(&self.0);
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
        Ok(Some(&self.0))
    }
}
