//! Text. Places and lengths count characters, from 1.

use super::{Arguments, Function, Outcome, count, element, function, truth};
use crate::{cast, error::RowError, types::Type, value::Value};

fn text(text: impl AsRef<str>) -> Outcome {
    Ok(Value::text(text))
}

fn length(text: &str) -> i64 {
    text.chars().count() as i64
}

/// The characters from `start` up to `end`, both counted from 0.
fn slice(text: &str, start: i64, end: i64) -> &str {
    let offset = |place: i64| text.char_indices().nth(place.max(0) as usize).map_or(text.len(), |(at, _)| at);
    &text[offset(start)..offset(end.max(start))]
}

fn substr(a: Arguments<'_>) -> Outcome {
    let start = if a.int(1) < 0 { length(a.text(0)) + a.int(1) } else { a.int(1) - 1 };
    let end = a.get(2).map_or(i64::MAX, |length| start.saturating_add(length.as_int()));
    text(slice(a.text(0), start.min(end), start.max(end)))
}

fn join<'a>(parts: impl Iterator<Item = (&'a Value, &'a Type)>, separator: &str) -> Outcome {
    let mut out = String::new();
    for (index, (value, ty)) in parts.filter(|(value, _)| !value.is_null()).enumerate() {
        out.push_str(if index > 0 { separator } else { "" });
        cast::write_text(&mut out, value, ty);
        Value::check_length(out.len())?;
    }
    text(out)
}

fn concat(a: Arguments<'_>, skip: usize, separator: &str) -> Outcome {
    join(a.iter().zip(a.call.args.iter().map(|arg| &arg.ty)).skip(skip), separator)
}

fn pad(a: Arguments<'_>, left: bool) -> Outcome {
    let (kept, filler) = (slice(a.text(0), 0, a.int(1)), a.text_or(2, " "));
    let missing = a.int(1).saturating_sub(length(kept)).max(0) as usize;
    Value::check_length(missing)?;
    if missing > 0 && filler.is_empty() {
        return Err(RowError::new("cannot pad with an empty text"));
    }
    let padding: String = filler.chars().cycle().take(missing).collect();
    text(if left { padding + kept } else { kept.to_owned() + &padding })
}

fn split(a: Arguments<'_>) -> Outcome {
    match a.text(1) {
        "" => Value::texts(a.text(0).split_inclusive(|_| true)),
        separator => Value::texts(a.text(0).split(separator)),
    }
}

const IN_ASCII_WORD: [bool; 256] = {
    let (mut table, mut byte) = ([false; 256], 0_u8);
    while byte < 128 {
        table[byte as usize] = byte.is_ascii_alphanumeric() || byte == b'_';
        byte += 1;
    }
    table
};

fn words(text: &str) -> Outcome {
    if !text.is_ascii() {
        return Value::texts(
            text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty()),
        );
    }
    let (in_word, mut rest) = (|byte: u8| IN_ASCII_WORD[usize::from(byte)], text);
    Value::texts(std::iter::from_fn(|| {
        let word;
        let start = &rest[rest.bytes().position(in_word)?..];
        (word, rest) = start.split_at(start.bytes().position(|byte| !in_word(byte)).unwrap_or(start.len()));
        Some(word)
    }))
}

fn replace(a: Arguments<'_>) -> Outcome {
    if a.text(1).is_empty() {
        return Ok(a[0].clone());
    }
    Value::check_length(a.text(0).matches(a.text(1)).count().saturating_mul(a.text(2).len()))?;
    text(a.text(0).replace(a.text(1), a.text(2)))
}

pub(super) static FUNCTIONS: &[Function] = &[
    function("||(any, any) -> text", |a| concat(a, 0, "")),
    function("concat(any...) -> text", |a| concat(a, 0, "")).taking_nulls(),
    function("concat_ws(text, any...) -> text", |a| {
        if a[0].is_null() { Ok(Value::Null) } else { concat(a, 1, a.text(0)) }
    })
    .taking_nulls(),
    function("lower(text) -> text", |a| text(a.text(0).to_lowercase())),
    function("upper(text) -> text", |a| text(a.text(0).to_uppercase())),
    function("length(text) -> bigint", |a| Ok(Value::Int(length(a.text(0))))),
    function("length(bytes) -> bigint", |a| count(a[0].as_bytes().len())),
    function("length(array) -> bigint", |a| count(a[0].as_list().len())),
    function("substr(text, bigint, bigint?) -> text", substr),
    function("left(text, bigint) -> text", |a| {
        text(slice(a.text(0), 0, if a.int(1) < 0 { length(a.text(0)) + a.int(1) } else { a.int(1) }))
    }),
    function("right(text, bigint) -> text", |a| {
        let start = if a.int(1) < 0 { a.int(1).saturating_neg() } else { length(a.text(0)) - a.int(1) };
        text(slice(a.text(0), start, i64::MAX))
    }),
    function("trim(text, text?) -> text", |a| {
        text(a.text(0).trim_matches(|c| a.text_or(1, " ").contains(c)))
    }),
    function("ltrim(text, text?) -> text", |a| {
        text(a.text(0).trim_start_matches(|c| a.text_or(1, " ").contains(c)))
    }),
    function("rtrim(text, text?) -> text", |a| {
        text(a.text(0).trim_end_matches(|c| a.text_or(1, " ").contains(c)))
    }),
    function("lpad(text, bigint, text?) -> text", |a| pad(a, true)),
    function("rpad(text, bigint, text?) -> text", |a| pad(a, false)),
    function("replace(text, text, text) -> text", replace),
    function("repeat(text, bigint) -> text", |a| {
        let times = a.int(1).max(0) as usize;
        Value::check_length(a.text(0).len().saturating_mul(times))?;
        text(a.text(0).repeat(times))
    }),
    function("reverse(text) -> text", |a| text(a.text(0).chars().rev().collect::<String>())),
    function("strpos(text, text) -> bigint", |a| {
        Ok(Value::Int(a.text(0).find(a.text(1)).map_or(0, |at| length(&a.text(0)[..at]) + 1)))
    }),
    function("contains(text, text) -> boolean", |a| truth(a.text(0).contains(a.text(1)))),
    function("starts_with(text, text) -> boolean", |a| truth(a.text(0).starts_with(a.text(1)))),
    function("ends_with(text, text) -> boolean", |a| truth(a.text(0).ends_with(a.text(1)))),
    function("split(text, text) -> text[]", split),
    function("split_part(text, text, bigint) -> text", |a| {
        text(element(split(a)?.as_list(), a.int(2)).as_str())
    }),
    function("words(text) -> text[]", |a| words(a.text(0))),
    function("array_to_string(array, text) -> text", |a| {
        join(a[0].as_list().iter().map(|value| (value, cast::part(a.type_of(0), 0))), a.text(1))
    }),
    function("hex(bytes) -> text", |a| {
        Value::check_length(2 * a[0].as_bytes().len())?;
        text(cast::to_text(&a[0], &Type::Bytes))
    }),
    function("unhex(text) -> bytes", |a| cast::parse(a.text(0), &Type::Bytes)),
];
