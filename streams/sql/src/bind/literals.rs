//! Literals.

use sqlparser::ast;

use super::{Bound, place_of};
use crate::{
    cast,
    error::Place,
    expr::Expr,
    types::{MAX_PRECISION, Type},
    value::Value,
};

pub(super) fn literal(written: &ast::Value, at: Place) -> Bound<Expr> {
    match written {
        ast::Value::Null => Ok(Expr::null(&Type::Null)),
        ast::Value::Boolean(truth) => Ok(Expr::literal(Value::Boolean(*truth), Type::Boolean)),
        ast::Value::Number(digits, _) => number(digits, at),
        ast::Value::SingleQuotedString(text) | ast::Value::EscapedStringLiteral(text) => {
            parsed(text, Type::Text, at)
        }
        ast::Value::HexStringLiteral(digits) => parsed(digits, Type::Bytes, at),
        ast::Value::Placeholder(_) => Err(at.unsupported("a parameter")),
        _ => Err(at.unsupported("this kind of literal")),
    }
}

fn parsed(text: &str, ty: Type, at: Place) -> Bound<Expr> {
    Ok(Expr::literal(cast::parse(text, &ty).map_err(|error| at.error(error.to_string()))?, ty))
}

/// A whole number is a `BIGINT`, one with a point a `DECIMAL`, and one with an exponent or too long a `DOUBLE`.
pub(super) fn number(digits: &str, at: Place) -> Bound<Expr> {
    let ty = match digits.bytes().filter(u8::is_ascii_digit).count() {
        _ if digits.parse::<i64>().is_ok() => Type::BigInt,
        count if count > MAX_PRECISION.into() || digits.contains(['e', 'E']) => Type::Double,
        count => {
            let scale = digits.split_once('.').map_or(0, |(_, fraction)| fraction.len());
            Type::Decimal { precision: count as u8, scale: scale as u8 }
        }
    };
    parsed(digits, ty, at)
}

pub(super) fn interval(written: &ast::Interval) -> Bound<Expr> {
    let at = place_of(&written.value);
    at.refuse(&[(written.last_field.is_some(), "an INTERVAL with TO")])?;
    let unit = written.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    match &*written.value {
        ast::Expr::Value(ast::ValueWithSpan {
            value: ast::Value::SingleQuotedString(text) | ast::Value::Number(text, _),
            ..
        }) => parsed(format!("{text} {unit}").trim_end(), Type::Interval, at),
        _ => Err(at.error("INTERVAL takes a literal; multiply one, as in n * INTERVAL '1 hour'")),
    }
}
