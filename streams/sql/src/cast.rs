//! Conversions between types, and to and from text.

use std::{borrow::Cow, fmt::Write};

use rust_decimal::{Decimal, RoundingStrategy};

use crate::{
    codec::json,
    error::{RowError, brief},
    time::{self, Interval},
    types::Type,
    value::Value,
};

pub(crate) fn cast(value: Value, from: &Type, to: &Type) -> Result<Value, RowError> {
    match (&value, to) {
        (Value::Null, _) => Ok(value),
        (Value::Bytes(bytes), Type::Text) => {
            str::from_utf8(bytes).map(Value::text).map_err(|_| RowError::new("the bytes are not UTF-8"))
        }
        (_, Type::Text) => {
            let text = to_text(&value, from);
            Value::check_length(text.len()).map(|()| Value::text(text))
        }
        (Value::Text(text), Type::Bytes) => Ok(Value::Bytes(text.as_bytes().into())),
        (Value::Text(text), _) => parse(text, to),
        (Value::Json(text), _) => json::read_value(text, to),
        (_, Type::Json) => json::to_json(&value, from),
        (Value::Boolean(truth), Type::Int | Type::BigInt) => Ok(Value::Int(i64::from(*truth))),
        (Value::Int(number), Type::Boolean) => Ok(Value::Boolean(*number != 0)),
        (Value::Int(number), Type::Int | Type::BigInt) => integer(i128::from(*number), to),
        (Value::Int(number), Type::Double) => Value::double(*number as f64),
        (Value::Int(_) | Value::Decimal(_), Type::Decimal { .. }) => decimal(Some(value.as_decimal()), to),
        (Value::Decimal(number), Type::Int | Type::BigInt) => integer(round(*number, 0).mantissa(), to),
        (Value::Decimal(number), Type::Double) => Value::double(scaled(number.mantissa(), number.scale())),
        (Value::Double(number), Type::Int | Type::BigInt) => integer(number.0.round_ties_even() as i128, to),
        (Value::Double(number), Type::Decimal { .. }) => decimal(parse_decimal(&number.0.to_string()), to),
        (Value::Timestamp(millis), Type::Date) => Ok(time::date(*millis)),
        (Value::Date(millis), Type::Timestamp) => Ok(Value::Timestamp(*millis)),
        (Value::List(values), _) => {
            let part =
                |(index, value): (usize, &Value)| cast(value.clone(), part(from, index), part(to, index));
            Value::list(values.iter().enumerate().map(part))
        }
        _ => Ok(value),
    }
}

/// The type of an array's elements, or of a struct's field.
pub(crate) fn part(of: &Type, index: usize) -> &Type {
    match of {
        Type::Array(element) => element,
        Type::Struct(fields) => fields.get(index).map_or(&Type::Null, |field| &field.ty),
        _ => &Type::Null,
    }
}

/// The double nearest to `digits` with `scale` of them after the point.
pub(crate) fn scaled(digits: i128, scale: u32) -> f64 {
    if scale == 0 || (digits.unsigned_abs() < 1 << 53 && scale <= 22) {
        return digits as f64 / 10_i128.pow(scale) as f64;
    }
    format!("{digits}e-{scale}").parse().unwrap_or(f64::NAN)
}

pub(crate) fn integer(number: i128, ty: &Type) -> Result<Value, RowError> {
    let fitted =
        i64::try_from(number).ok().filter(|&number| *ty != Type::Int || i32::try_from(number).is_ok());
    fitted.map(Value::Int).ok_or_else(|| RowError::overflow(ty))
}

pub(crate) fn round(number: Decimal, scale: u32) -> Decimal {
    number.round_dp_with_strategy(scale, RoundingStrategy::MidpointAwayFromZero)
}

/// Rounds to the type's scale and checks its precision. `None` is a number that has overflowed already.
pub(crate) fn decimal(number: Option<Decimal>, ty: &Type) -> Result<Value, RowError> {
    let (&Type::Decimal { precision, scale }, Some(number)) = (ty, number) else {
        return Err(RowError::overflow(ty));
    };
    let (number, scale) = (round(number, scale.into()), u32::from(scale));
    let digits = number.mantissa().checked_mul(10_i128.pow(scale.saturating_sub(number.scale())));
    digits
        .filter(|digits| digits.unsigned_abs() < 10_u128.pow(precision.into()))
        .and_then(|digits| Decimal::try_from_i128_with_scale(digits, scale).ok())
        .map(Value::Decimal)
        .ok_or_else(|| RowError::overflow(ty))
}

fn parse_decimal(text: &str) -> Option<Decimal> {
    // The parser recurses for each digit.
    if text.len() > 400 || !text.bytes().any(|byte| byte.is_ascii_digit()) {
        return None;
    }
    if text.contains(['e', 'E']) { Decimal::from_scientific(text).ok() } else { text.parse().ok() }
}

/// Reads what [`to_text`] writes, and the other usual spellings.
pub(crate) fn parse(text: &str, ty: &Type) -> Result<Value, RowError> {
    let trimmed = text.trim_ascii();
    let parsed = match ty {
        Type::Text => Some(Value::text(text)),
        Type::Null => Some(Value::Null),
        Type::Boolean => match trimmed.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "1" => Some(Value::Boolean(true)),
            "false" | "f" | "no" | "0" => Some(Value::Boolean(false)),
            _ => None,
        },
        Type::Int | Type::BigInt => {
            let whole = || Some(parse_decimal(trimmed).filter(Decimal::is_integer)?.trunc().mantissa());
            trimmed.parse().ok().or_else(whole).map(|number| integer(number, ty)).transpose()?
        }
        Type::Double => trimmed.parse().ok().and_then(|number| Value::double(number).ok()),
        Type::Decimal { .. } => parse_decimal(trimmed).map(|number| decimal(Some(number), ty)).transpose()?,
        Type::Bytes => from_hex(trimmed),
        Type::Timestamp => time::parse_timestamp(trimmed).map(Value::Timestamp),
        Type::Date => time::parse_timestamp(trimmed).map(time::date),
        Type::Interval => Interval::parse(trimmed).map(Value::Interval),
        Type::Json | Type::Array(_) | Type::Struct(_) => Some(json::read_value(json::validate(text)?, ty)?),
    };
    parsed.ok_or_else(|| RowError::new(format_args!("cannot read {:?} as {ty}", brief(text))))
}

/// A value as text: bytes in hexadecimal, and arrays and structs as JSON.
pub(crate) fn to_text<'a>(value: &'a Value, ty: &Type) -> Cow<'a, str> {
    if let Value::Text(_) | Value::Json(_) = value {
        return Cow::Borrowed(value.as_str());
    }
    let mut out = String::new();
    write_text(&mut out, value, ty);
    out.into()
}

pub(crate) fn write_text(out: &mut String, value: &Value, ty: &Type) {
    // Writing to a string cannot fail.
    let _ = match value {
        Value::Null => out.write_str("NULL"),
        Value::Boolean(truth) => write!(out, "{truth}"),
        Value::Int(number) => out.write_str(itoa::Buffer::new().format(*number)),
        Value::Double(number) => write!(out, "{:?}", number.0),
        Value::Decimal(number) => write!(out, "{number}"),
        Value::Text(_) | Value::Json(_) => out.write_str(value.as_str()),
        Value::Bytes(bytes) => bytes.iter().try_for_each(|byte| write!(out, "{byte:02x}")),
        Value::Timestamp(millis) => time::write_timestamp(out, *millis),
        Value::Date(millis) => write!(out, "{}", time::civil(*millis).date()),
        Value::Interval(interval) => write!(out, "{interval}"),
        Value::List(_) => return json::write_value(out, value, ty),
    };
}

fn from_hex(text: &str) -> Option<Value> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair[0])? * 16 + digit(*pair.get(1)?)?) as u8);
    text.as_bytes().chunks(2).map(byte).collect::<Option<_>>().map(Value::Bytes)
}
