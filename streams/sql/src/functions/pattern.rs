//! `LIKE` and regular expressions. Matching takes linear time, and a constant pattern is compiled once.

use std::borrow::Cow;

use regex::{Captures, Regex, RegexBuilder};

use super::{Arguments, Function, Outcome, function, truth};
use crate::{
    error::{RowError, brief},
    limits::MAX_REGEX_BYTES,
    value::Value,
};

/// Compiles the argument for a parameter of the kind `regex`, `like` or `ilike`.
pub(crate) fn compile_pattern(kind: &str, pattern: &str, escape: &str) -> Result<Regex, RowError> {
    let source = if kind == "regex" { pattern.to_owned() } else { like_to_regex(pattern, escape)? };
    let built =
        RegexBuilder::new(&source).case_insensitive(kind == "ilike").size_limit(MAX_REGEX_BYTES).build();
    built.map_err(|error| {
        let reason = error.to_string();
        let reason = reason.lines().last().unwrap_or_default().trim_start_matches("error: ");
        RowError::new(format_args!("bad pattern {:?}: {reason}", brief(pattern)))
    })
}

fn like_to_regex(pattern: &str, escape: &str) -> Result<String, RowError> {
    if escape.chars().count() > 1 {
        return Err(RowError::new("ESCAPE takes one character"));
    }
    let (mut out, mut chars) = (String::from("(?s)^"), pattern.chars());
    let literal = |char: char| regex::escape(char.encode_utf8(&mut [0; 4]));
    while let Some(char) = chars.next() {
        out += &match char {
            _ if escape.starts_with(char) => literal(
                chars.next().ok_or_else(|| RowError::new("the pattern ends with its escape character"))?,
            ),
            '%' => ".*".to_owned(),
            '_' => ".".to_owned(),
            _ => literal(char),
        };
    }
    Ok(out + "$")
}

fn pattern<'a>(a: Arguments<'a>, kind: &str) -> Result<Cow<'a, Regex>, RowError> {
    match a.regex {
        Some(regex) => Ok(Cow::Borrowed(regex)),
        None => compile_pattern(kind, a.text(1), a.text_or(2, "")).map(Cow::Owned),
    }
}

/// The text of the group named by the third argument.
fn group<'a>(a: Arguments<'_>, captures: &Captures<'a>) -> Result<&'a str, RowError> {
    match usize::try_from(a.int(2)) {
        Ok(index) if index < captures.len() => Ok(captures.get(index).map_or("", |found| found.as_str())),
        _ => Err(RowError::new(format_args!("the pattern has no group {}", a.int(2)))),
    }
}

fn extract_all(a: Arguments<'_>) -> Outcome {
    let regex = pattern(a, "regex")?;
    if a.int(2) == 0 {
        return Value::texts(regex.find_iter(a.text(0)).map(|found| found.as_str()));
    }
    Value::list(regex.captures_iter(a.text(0)).map(|captures| group(a, &captures).map(Value::text)))
}

fn replace(a: Arguments<'_>) -> Outcome {
    let limit = match a.text_or(3, "") {
        "" => 1,
        "g" => usize::MAX,
        _ => {
            return Err(RowError::new("the only option of regexp_replace is 'g'; write others as in '(?i)'"));
        }
    };
    let (mut out, mut copied) = (String::new(), 0);
    for captures in pattern(a, "regex")?.captures_iter(a.text(0)).take(limit) {
        let found = captures.get_match();
        out += &a.text(0)[copied..found.start()];
        copied = found.end();
        let mut chars = a.text(2).chars();
        while let Some(char) = chars.next() {
            let escaped = if char == '\\' { chars.next() } else { None };
            match escaped.and_then(|digit| digit.to_digit(10)) {
                Some(index) => out += captures.get(index as usize).map_or("", |group| group.as_str()),
                None => out.push(escaped.unwrap_or(char)),
            }
            Value::check_length(out.len())?;
        }
    }
    Ok(Value::text(out + &a.text(0)[copied..]))
}

pub(super) static FUNCTIONS: &[Function] = &[
    function("LIKE(text, like, text?) -> boolean", |a| truth(pattern(a, "like")?.is_match(a.text(0)))),
    function("ILIKE(text, ilike, text?) -> boolean", |a| truth(pattern(a, "ilike")?.is_match(a.text(0)))),
    function("regexp_matches(text, regex) -> boolean", |a| truth(pattern(a, "regex")?.is_match(a.text(0)))),
    function("regexp_extract(text, regex, bigint?) -> text", |a| {
        let captures = pattern(a, "regex")?.captures(a.text(0));
        captures.map_or(Ok(""), |captures| group(a, &captures)).map(Value::text)
    }),
    function("regexp_extract_all(text, regex, bigint?) -> text[]", extract_all),
    function("regexp_replace(text, regex, text, text?) -> text", replace),
    function("regexp_split_to_array(text, regex) -> text[]", |a| {
        Value::texts(pattern(a, "regex")?.split(a.text(0)))
    }),
];
