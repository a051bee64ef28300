//! Looking into JSON. A path is a field's name, an index from 0, or like `$.items[0]."odd name"`.

use super::{Arguments, Function, Outcome, count, function, truth};
use crate::{
    codec::json,
    error::{RowError, brief},
    types::Type,
    value::Value,
};

fn field<'a>(object: &'a str, name: &str) -> Option<&'a str> {
    let mut found = None;
    json::visit_fields(object, |key| (key == name).then_some(()), |(), text| found = Some(text)).ok()?;
    found
}

fn element(array: &str, index: i64) -> Option<&str> {
    let mut elements = json::elements(array).ok()?;
    let index = if index < 0 { elements.len() as i64 + index } else { index };
    elements.nth(index.try_into().ok()?)
}

fn follow<'a>(document: &'a str, path: &str) -> Result<Option<&'a str>, RowError> {
    let Some(mut rest) = path.strip_prefix('$') else { return Ok(field(document, path)) };
    let bad =
        || RowError::new(format_args!("bad JSON path {:?}; write it like '$.items[0].name'", brief(path)));
    let mut found = Some(document);
    while !rest.is_empty() {
        let step;
        if let Some(tail) = rest.strip_prefix('[') {
            (step, rest) = tail.split_once(']').ok_or_else(bad)?;
            let index = step.parse().map_err(|_| bad())?;
            found = found.and_then(|array| element(array, index));
            continue;
        }
        let tail = rest.strip_prefix('.').ok_or_else(bad)?;
        (step, rest) = match tail.strip_prefix('"') {
            Some(quoted) => quoted.split_once('"').ok_or_else(bad)?,
            None => tail.split_at(tail.find(['.', '[']).unwrap_or(tail.len())),
        };
        found = found.and_then(|object| field(object, step));
    }
    Ok(found)
}

fn extract(a: Arguments<'_>) -> Outcome {
    let found = match &a[1] {
        Value::Int(index) => element(a.text(0), *index),
        path => follow(a.text(0), path.as_str())?,
    };
    found.map_or(Ok(Value::Null), |found| json::read_value(found, &a.call.ty))
}

fn kind(json: &str) -> &'static str {
    match json.as_bytes().first() {
        Some(b'{') => "object",
        Some(b'[') => "array",
        Some(b'"') => "string",
        Some(b't' | b'f') => "boolean",
        _ => "number",
    }
}

pub(super) static FUNCTIONS: &[Function] = &[
    function("json_extract(json, text) -> json", extract),
    function("json_extract(json, bigint) -> json", extract),
    function("json_extract_string(json, text) -> text", extract),
    function("json_extract_string(json, bigint) -> text", extract),
    function("json_array_length(json) -> bigint", |a| {
        count(json::elements(a.text(0)).map_or(0, |all| all.len()))
    }),
    function("json_elements(json) -> json[]", |a| json::read_value(a.text(0), &a.call.ty)),
    function("json_keys(json) -> text[]", |a| {
        let mut keys = Vec::new();
        let read = json::visit_fields(a.text(0), |key| Some(Value::text(key)), |key, _| keys.push(key));
        Ok(read.map_or(Value::Null, |()| Value::List(keys.into())))
    }),
    function("json_type(json) -> text", |a| Ok(Value::text(kind(a.text(0))))),
    function("json_valid(text) -> boolean", |a| truth(json::validate(a.text(0)).is_ok())),
    function("to_json(any) -> json", |a| json::to_json(&a[0], a.type_of(0))),
    function("typeof(any) -> text", |a| Ok(Value::text(Type::to_string(a.type_of(0))))).taking_nulls(),
];
