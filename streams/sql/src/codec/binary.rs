//! Rows inside a job: a version byte, then values, each a tag and what the tag calls for.

use logmill_record::{Encoded, Serde, SerdeError};
use rust_decimal::Decimal;

use crate::{
    limits::MAX_STEPS,
    time::Interval,
    value::{Finite, Value, Values},
};

const VERSION: u8 = 1;

/// A row as the operators carry it.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Row(pub Values);

impl Serde for Row {
    fn encode(&self, out: &mut Vec<u8>) -> Result<Encoded, SerdeError> {
        encode(out, |out| put_values(out, &self.0))
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, SerdeError> {
        decode(bytes, |reader| reader.values().map(Self))
    }
}

pub(crate) fn encode(out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) -> Result<Encoded, SerdeError> {
    out.push(VERSION);
    write(out);
    Ok(Encoded::Bytes)
}

pub(crate) fn decode<T>(
    bytes: Option<&[u8]>,
    read: impl FnOnce(&mut Reader<'_>) -> Option<T>,
) -> Result<T, SerdeError> {
    let Some([VERSION, body @ ..]) = bytes else {
        return Err(SerdeError::new("a stored SQL row has an unknown version; upgrade this node"));
    };
    let mut reader = Reader { rest: body, depth: 0 };
    read(&mut reader)
        .filter(|_| reader.rest.is_empty())
        .ok_or_else(|| SerdeError::new("a stored SQL row is damaged"))
}

#[inline]
pub(crate) fn put_number(out: &mut Vec<u8>, number: impl Into<i128>) {
    let number = number.into();
    let mut bits = ((number << 1) ^ (number >> 127)) as u128;
    while bits >= 0x80 {
        out.push(bits as u8 | 0x80);
        bits >>= 7;
    }
    out.push(bits as u8);
}

pub(crate) fn put_values(out: &mut Vec<u8>, values: &[Value]) {
    put_number(out, values.len() as u64);
    values.iter().for_each(|value| put_value(out, value));
}

pub(crate) fn put_value(out: &mut Vec<u8>, value: &Value) {
    let mut tagged = |tag, number: i128, bytes: &[u8]| {
        out.push(tag);
        put_number(out, number);
        out.extend_from_slice(bytes);
    };
    match value {
        Value::Null => out.push(0),
        Value::Boolean(truth) => out.push(1 + u8::from(*truth)),
        Value::Int(number) => tagged(3, (*number).into(), &[]),
        Value::Double(number) => tagged(4, number.0.to_bits().swap_bytes().into(), &[]),
        Value::Decimal(number) => tagged(5, number.mantissa(), &[number.scale() as u8]),
        Value::Text(text) => tagged(6, text.len() as i128, text.as_bytes()),
        Value::Bytes(bytes) => tagged(7, bytes.len() as i128, bytes),
        Value::Timestamp(millis) => tagged(8, (*millis).into(), &[]),
        Value::Date(millis) => tagged(9, (*millis).into(), &[]),
        Value::Interval(interval) => {
            tagged(10, interval.millis.into(), &[]);
            put_number(out, interval.months);
        }
        Value::Json(text) => tagged(11, text.len() as i128, text.as_bytes()),
        Value::List(values) => {
            out.push(12);
            put_values(out, values);
        }
    }
}

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    depth: usize,
}

impl<'a> Reader<'a> {
    #[inline]
    pub fn byte(&mut self) -> Option<u8> {
        self.rest.split_off_first().copied()
    }

    #[inline]
    pub fn number<T: TryFrom<i128>>(&mut self) -> Option<T> {
        let mut bits = 0;
        for shift in (0..128).step_by(7) {
            let byte = self.byte()?;
            bits |= u128::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return ((bits >> 1) as i128 ^ -((bits & 1) as i128)).try_into().ok();
            }
        }
        None
    }

    fn bytes(&mut self) -> Option<&'a [u8]> {
        let length: usize = self.number()?;
        self.rest.split_off(..length)
    }

    /// A count, and then that many things.
    pub fn list<T, C: FromIterator<T>>(&mut self, mut read: impl FnMut(&mut Self) -> Option<T>) -> Option<C> {
        (0..self.number::<usize>()?).map(|_| read(self)).collect()
    }

    pub fn values<C: FromIterator<Value>>(&mut self) -> Option<C> {
        self.list(Self::value)
    }

    pub fn value(&mut self) -> Option<Value> {
        Some(match self.byte()? {
            0 => Value::Null,
            tag @ (1 | 2) => Value::Boolean(tag == 2),
            3 => Value::Int(self.number()?),
            4 => Value::Double(Finite(f64::from_bits(self.number::<u64>()?.swap_bytes()))),
            5 => Value::Decimal(Decimal::try_from_i128_with_scale(self.number()?, self.byte()?.into()).ok()?),
            6 => Value::text(str::from_utf8(self.bytes()?).ok()?),
            7 => Value::Bytes(self.bytes()?.into()),
            8 => Value::Timestamp(self.number()?),
            9 => Value::Date(self.number()?),
            10 => Value::Interval(Interval { millis: self.number()?, months: self.number()? }),
            11 => Value::Json(str::from_utf8(self.bytes()?).ok()?.into()),
            12 if self.depth < MAX_STEPS => {
                self.depth += 1;
                let values = self.values()?;
                self.depth -= 1;
                Value::List(values)
            }
            _ => return None,
        })
    }
}
