//! One line of CSV a record. An empty field is null, unless it is quoted.

use std::borrow::Cow;

use crate::{cast, error::RowError, types::Type, value::Value};

pub(crate) fn split(line: &str, delimiter: char) -> Result<Vec<Option<Cow<'_, str>>>, RowError> {
    let mut rest = line.trim_end_matches(['\r', '\n']);
    let mut fields = Vec::new();
    loop {
        if let Some(quoted) = rest.strip_prefix('"') {
            let mut end = 0;
            loop {
                end +=
                    quoted[end..].find('"').ok_or_else(|| RowError::new("bad CSV: a quote is not closed"))?;
                if !quoted[end + 1..].starts_with('"') {
                    break;
                }
                end += 2;
            }
            fields.push(Some(quoted[..end].replace("\"\"", "\"").into()));
            rest = &quoted[end + 1..];
        } else {
            let field;
            (field, rest) = rest.split_at(rest.find(delimiter).unwrap_or(rest.len()));
            fields.push((!field.is_empty()).then_some(field.into()));
        }
        match rest.strip_prefix(delimiter) {
            Some(more) => rest = more,
            None if rest.is_empty() => return Ok(fields),
            None => return Err(RowError::new("bad CSV: text follows a closing quote")),
        }
    }
}

pub(crate) fn join<'a>(values: impl Iterator<Item = (&'a Value, &'a Type)>, delimiter: char) -> String {
    let field = |(value, ty): (&Value, &Type)| match cast::to_text(value, ty) {
        _ if value.is_null() => String::new(),
        text if text.is_empty() || text.contains([delimiter, '"', '\r', '\n']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        text => text.into_owned(),
    };
    values.map(field).collect::<Vec<_>>().join(delimiter.encode_utf8(&mut [0; 4]))
}
