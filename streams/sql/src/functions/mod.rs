//! Scalar functions and operators, each a signature and a body.
//!
//! A signature reads `name(parameter, ...) -> result`. A parameter may end in `?` (optional) or `...` (once or
//! more). Beside the types' names there are `any`; `array`; `T`, the common type of all `T`s; `element`,
//! of the first argument; and `regex`, `like` and `ilike`, which are patterns. The result `first` is the type of
//! the first argument. Of the signatures with one name, the first that fits is taken.

mod json;
mod math;
mod pattern;
mod text;
mod time;

use std::ops::Deref;

use regex::Regex;

pub(crate) use self::{pattern::compile_pattern, time::zone};
use crate::{error::RowError, expr::Expr, types::Type, value::Value};

type Outcome = Result<Value, RowError>;

#[derive(Debug)]
pub(crate) struct Function {
    pub signature: &'static str,
    /// Otherwise the result is null if any argument is.
    pub takes_nulls: bool,
    /// The scale of a `decimal` result.
    pub scale: fn(&[Expr]) -> u8,
    body: fn(Arguments<'_>) -> Outcome,
}

const fn function(signature: &'static str, body: fn(Arguments<'_>) -> Outcome) -> Function {
    Function { signature, takes_nulls: false, scale: widest_scale, body }
}

fn widest_scale(args: &[Expr]) -> u8 {
    args.iter().map(|arg| arg.ty.scale()).max().unwrap_or(0)
}

impl Function {
    const fn taking_nulls(mut self) -> Self {
        self.takes_nulls = true;
        self
    }

    const fn scaled(mut self, scale: fn(&[Expr]) -> u8) -> Self {
        self.scale = scale;
        self
    }

    pub fn name(&self) -> &'static str {
        self.signature.split('(').next().unwrap_or_default()
    }

    pub fn parameters(&self) -> Vec<&'static str> {
        let list = self.signature.split(['(', ')']).nth(1).unwrap_or_default();
        list.split(", ").filter(|parameter| !parameter.is_empty()).collect()
    }

    pub fn result(&self) -> &'static str {
        self.signature.rsplit(' ').next().unwrap_or_default()
    }

    #[inline]
    pub fn call(&self, arguments: Arguments<'_>) -> Outcome {
        (self.body)(arguments)
    }
}

/// What a function's body gets. It derefs to the values.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    pub values: &'a [Value],
    pub call: &'a Expr,
    pub regex: Option<&'a Regex>,
}

impl Deref for Arguments<'_> {
    type Target = [Value];

    fn deref(&self) -> &[Value] {
        self.values
    }
}

impl<'a> Arguments<'a> {
    fn text(self, index: usize) -> &'a str {
        self.values[index].as_str()
    }

    fn text_or(self, index: usize, default: &'a str) -> &'a str {
        self.values.get(index).map_or(default, Value::as_str)
    }

    fn int(self, index: usize) -> i64 {
        self.values.get(index).map_or(0, Value::as_int)
    }

    fn type_of(self, index: usize) -> &'a Type {
        &self.call.args[index].ty
    }
}

fn truth(truth: bool) -> Outcome {
    Ok(Value::Boolean(truth))
}

fn count(count: usize) -> Outcome {
    Ok(Value::Int(count as i64))
}

fn known(values: &[Value]) -> impl Iterator<Item = &Value> {
    values.iter().filter(|value| !value.is_null())
}

/// The element at a place counted from 1, or back from the end if negative.
fn element(values: &[Value], place: i64) -> Value {
    let index = if place < 0 { values.len() as i64 + place } else { place - 1 };
    usize::try_from(index).ok().and_then(|index| values.get(index)).cloned().unwrap_or_default()
}

static GENERAL: &[Function] = &[
    function("NOT(boolean) -> boolean", |a| truth(!a[0].is_true())),
    function("IS(T, T) -> boolean", |a| truth(a[0] == a[1])).taking_nulls(),
    function("nullif(T, T) -> T", |a| Ok(if a[0] == a[1] { Value::Null } else { a[0].clone() }))
        .taking_nulls(),
    function("least(T...) -> T", |a| Ok(known(&a).min().cloned().unwrap_or_default())).taking_nulls(),
    function("greatest(T...) -> T", |a| Ok(known(&a).max().cloned().unwrap_or_default())).taking_nulls(),
    function("[](array, bigint) -> element", |a| Ok(element(a[0].as_list(), a.int(1)))),
    function("array_length(array) -> bigint", |a| count(a[0].as_list().len())),
    function("array_contains(array, element) -> boolean", |a| truth(a[0].as_list().contains(&a[1]))),
];

pub(crate) fn all() -> impl Iterator<Item = &'static Function> {
    let groups =
        [GENERAL, math::FUNCTIONS, text::FUNCTIONS, pattern::FUNCTIONS, time::FUNCTIONS, json::FUNCTIONS];
    groups.into_iter().flatten()
}

/// Other names that functions go by, each with the one in the signature.
pub(crate) const ALIASES: &[(&str, &str)] = &[
    ("ceiling", "ceil"),
    ("pow", "power"),
    ("mod", "%"),
    ("log", "log10"),
    ("len", "length"),
    ("char_length", "length"),
    ("substring", "substr"),
    ("string_split", "split"),
    ("cardinality", "array_length"),
    ("regexp_like", "regexp_matches"),
    ("ifnull", "coalesce"),
];
