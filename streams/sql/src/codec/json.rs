//! JSON. A field that no column wants is only checked for its syntax.

use std::{borrow::Cow, fmt, fmt::Write};

use serde::de::{self, DeserializeSeed, Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::json_scan::{plain_length, scan};
use crate::{
    cast,
    error::{RowError, brief},
    types::{Column, Type, same_name},
    value::Value,
};

fn invalid(error: serde_json::Error) -> RowError {
    RowError::new(format_args!("bad JSON: {}", brief(&error.to_string())))
}

/// The one JSON value in a text, without the space around it.
pub(crate) fn validate(text: &str) -> Result<&str, RowError> {
    serde_json::from_str(text).map(RawValue::get).map_err(invalid)
}

/// Calls `found` with the text of each field of an object for whose name `wanted` gives something.
pub(crate) fn visit_fields<'a, T>(
    object: &'a str,
    wanted: impl FnMut(&str) -> Option<T>,
    found: impl FnMut(T, &'a str),
) -> Result<(), RowError> {
    let mut reader = serde_json::Deserializer::from_str(object);
    reader.deserialize_map(Fields { name: Name(wanted), found }).and_then(|()| reader.end()).map_err(invalid)
}

struct Name<W>(W);

impl<'de, T, W: FnMut(&str) -> Option<T>> DeserializeSeed<'de> for &mut Name<W> {
    type Value = Option<T>;

    fn deserialize<D: de::Deserializer<'de>>(self, reader: D) -> Result<Self::Value, D::Error> {
        reader.deserialize_str(self)
    }
}

impl<T, W: FnMut(&str) -> Option<T>> Visitor<'_> for &mut Name<W> {
    type Value = Option<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a field's name")
    }

    fn visit_str<E>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.0(name))
    }
}

struct Fields<W, F> {
    name: Name<W>,
    found: F,
}

impl<'de, T, W: FnMut(&str) -> Option<T>, F: FnMut(T, &'de str)> Visitor<'de> for Fields<W, F> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<(), A::Error> {
        while let Some(wanted) = map.next_key_seed(&mut self.name)? {
            match wanted {
                Some(wanted) => (self.found)(wanted, map.next_value::<&RawValue>()?.get()),
                None => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }
}

/// Reads the `wanted` ones of these columns from an object, into their places in `row`. Of several fields
/// that differ only in case, the one spelled like the column counts.
pub(crate) fn read_object<'a>(
    object: &'a str,
    columns: &[Column],
    wanted: &[usize],
    row: &mut [Value],
) -> Result<(), RowError> {
    let nulls = || smallvec::SmallVec::<[(&str, bool); 16]>::from_elem(("null", false), wanted.len());
    let find = |name: &str| {
        let place = wanted.iter().position(|&index| same_name(&columns[index].name, name))?;
        Some((place, columns[wanted[place]].name == name))
    };
    let keep = |texts: &mut [(&'a str, bool)], (place, exact): (usize, bool), text| {
        if exact || !texts[place].1 {
            texts[place] = (text, exact);
        }
    };
    let mut texts = nulls();
    if scan(object, |name, text| find(name).into_iter().for_each(|found| keep(&mut texts, found, text)))
        .is_none()
    {
        texts = nulls();
        visit_fields(object, find, |found, text| keep(&mut texts, found, text))?;
    }
    for (&index, (text, _)) in wanted.iter().zip(&texts) {
        let Column { name, ty } = &columns[index];
        row[index] = read_value(text, ty).map_err(|error| error.within(name))?;
    }
    Ok(())
}

pub(crate) fn elements(array: &str) -> Result<impl ExactSizeIterator<Item = &str>, RowError> {
    Ok(serde_json::from_str::<Vec<&RawValue>>(array).map_err(invalid)?.into_iter().map(RawValue::get))
}

/// Reads valid JSON as a type. A string may hold a number or a time, and anything can be read as text.
pub(crate) fn read_value(json: &str, ty: &Type) -> Result<Value, RowError> {
    // The commonest cases skip the general parser.
    if matches!(ty, Type::BigInt | Type::Timestamp)
        && let Ok(number) = json.parse()
        && let Ok(value) =
            if *ty == Type::BigInt { Ok(Value::Int(number)) } else { crate::time::timestamp(number) }
    {
        return Ok(value);
    }
    match (json.as_bytes().first(), ty) {
        (Some(b'n'), _) => Ok(Value::Null),
        (_, Type::Json) => Ok(Value::Json(compact(json).into())),
        (Some(b'"'), _) => match unquote(json)? {
            text if text.is_empty() && !matches!(ty, Type::Text | Type::Bytes) => Ok(Value::Null),
            text => cast::parse(&text, ty),
        },
        (Some(b'[' | b'{'), Type::Text) => Ok(Value::text(compact(json))),
        (Some(b'['), Type::Array(element)) => {
            Value::list(elements(json)?.map(|json| read_value(json, element)))
        }
        (Some(b'{'), Type::Struct(fields)) => {
            let mut values = vec![Value::Null; fields.len()];
            read_object(json, fields, &Vec::from_iter(0..fields.len()), &mut values)?;
            Ok(Value::List(values.into()))
        }
        (_, Type::Array(_) | Type::Struct(_)) => {
            Err(RowError::new(format_args!("cannot read {:?} as {ty}", brief(json))))
        }
        _ => cast::parse(json, ty),
    }
}

fn unquote(string: &str) -> Result<Cow<'_, str>, RowError> {
    match string.get(1..string.len() - 1) {
        Some(text) if plain_length(text.as_bytes()) == text.len() => Ok(text.into()),
        _ => serde_json::from_str::<String>(string).map(Cow::Owned).map_err(invalid),
    }
}

fn compact(json: &str) -> String {
    let (mut quoted, mut escaped) = (false, false);
    let keep = |&char: &char| {
        quoted ^= char == '"' && !escaped;
        escaped = char == '\\' && !escaped;
        quoted || !char.is_ascii_whitespace()
    };
    json.chars().filter(keep).collect()
}

pub(crate) fn to_json(value: &Value, ty: &Type) -> Result<Value, RowError> {
    let mut out = String::new();
    write_value(&mut out, value, ty);
    Value::check_length(out.len()).map(|()| Value::Json(out.into()))
}

pub(crate) fn write_string(out: &mut String, text: &str) {
    if plain_length(text.as_bytes()) < text.len() {
        let _ = write!(out, "{}", serde_json::Value::from(text));
    } else {
        out.push('"');
        out.push_str(text);
        out.push('"');
    }
}

pub(crate) fn write_object(out: &mut String, values: &[Value], columns: &[Column]) {
    out.push('{');
    for (index, (value, column)) in values.iter().zip(columns).enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        write_string(out, &column.name);
        out.push(':');
        write_value(out, value, &column.ty);
    }
    out.push('}');
}

pub(crate) fn write_array<'a>(out: &mut String, values: impl Iterator<Item = (&'a Value, &'a Type)>) {
    out.push('[');
    for (index, (value, ty)) in values.enumerate() {
        out.push_str(if index > 0 { "," } else { "" });
        write_value(out, value, ty);
    }
    out.push(']');
}

pub(crate) fn write_value(out: &mut String, value: &Value, ty: &Type) {
    match (value, ty) {
        (Value::Null, _) => out.push_str("null"),
        (Value::Text(text), _) => write_string(out, text),
        (Value::List(values), Type::Struct(fields)) => write_object(out, values, fields),
        (Value::List(values), _) => write_array(out, values.iter().map(|value| (value, cast::part(ty, 0)))),
        (Value::Bytes(_) | Value::Timestamp(_) | Value::Date(_) | Value::Interval(_), _) => {
            out.push('"');
            cast::write_text(out, value, ty);
            out.push('"');
        }
        _ => cast::write_text(out, value, ty),
    }
}
