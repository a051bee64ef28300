//! Making types fit, and working out constants.

use super::Bound;
use crate::{
    error::Place,
    expr::{Comparison, Expr, Op},
    limits::{MAX_BRACKETS, MAX_EXPRESSION_PARTS},
    types::Type,
    value::Value,
};

/// A quoted literal, which can stand for a value of any type.
pub(super) fn is_quoted(expr: &Expr) -> bool {
    matches!(expr.op, Op::Literal(Value::Text(_)))
}

/// Makes an expression, and replaces it with its value if that is constant. One that fails is left to fail when
/// a row reaches it, which none may.
pub(super) fn node(op: Op, args: Vec<Expr>, ty: Type, at: Place) -> Bound<Expr> {
    let expr = Expr::new(op, args, ty);
    if expr.size() > MAX_EXPRESSION_PARTS {
        return Err(at.error(format!("the expression has more than {MAX_EXPRESSION_PARTS} parts")));
    }
    if expr.op == Op::List && expr.ty.depth() > MAX_BRACKETS {
        return Err(at.error(format!("the type is nested more than {MAX_BRACKETS} deep")));
    }
    let constant = expr.args.iter().all(|arg| arg.as_literal().is_some());
    Ok(match constant.then(|| expr.eval(&[])) {
        Some(Ok(value)) if value.weight() <= 4096 => Expr::literal(value, expr.ty),
        _ => expr,
    })
}

pub(super) fn cast(expr: Expr, to: &Type, op: Op, at: Place) -> Bound<Expr> {
    if expr.ty == *to {
        return Ok(expr);
    }
    if !expr.ty.casts_to(to) {
        return Err(at.error(format!("{} cannot be cast to {to}", expr.ty)));
    }
    let constant = expr.as_literal().is_some();
    let cast = node(op, vec![expr], to.clone(), at)?;
    if constant {
        cast.eval(&[]).map_err(|error| at.error(error.to_string()))?;
    }
    Ok(cast)
}

/// Casts to a type that the expression's own widens to. Integers are all held alike, and need nothing done.
pub(super) fn widen(expr: Expr, to: &Type, at: Place) -> Bound<Expr> {
    if expr.ty == Type::Int && *to == Type::BigInt { Ok(expr) } else { cast(expr, to, Op::Cast, at) }
}

/// A value for a column.
pub(crate) fn assign(expr: Expr, to: &Type, at: Place) -> Bound<Expr> {
    match (&expr.ty, to) {
        (Type::BigInt, Type::Timestamp) => cast(cast(expr, &Type::Text, Op::Cast, at)?, to, Op::Cast, at),
        _ => cast(expr, to, Op::Cast, at),
    }
}

pub(super) fn common_type<'a>(exprs: impl Iterator<Item = &'a Expr> + Clone) -> Result<Type, (Type, Type)> {
    let mut common = Type::Null;
    for expr in exprs.clone().filter(|expr| !is_quoted(expr)) {
        common = common.common(&expr.ty).ok_or_else(|| (common.clone(), expr.ty.clone()))?;
    }
    Ok(if common == Type::Null && exprs.into_iter().any(is_quoted) { Type::Text } else { common })
}

/// Widens expressions to their common type.
pub(super) fn unify(exprs: Vec<Expr>, at: Place) -> Bound<(Vec<Expr>, Type)> {
    let common = common_type(exprs.iter());
    let common =
        common.map_err(|(a, b)| at.error(format!("{a} and {b} do not go together; CAST one of them")))?;
    Ok((exprs.into_iter().map(|expr| widen(expr, &common, at)).collect::<Bound<_>>()?, common))
}

pub(super) fn compare(comparison: Comparison, left: Expr, right: Expr, at: Place) -> Bound<Expr> {
    node(Op::Compare(comparison), unify(vec![left, right], at)?.0, Type::Boolean, at)
}

pub(super) fn coalesce(exprs: Vec<Expr>, at: Place) -> Bound<Expr> {
    let (exprs, ty) = unify(exprs, at)?;
    node(Op::Coalesce, exprs, ty, at)
}

pub(super) fn condition(expr: Expr, at: Place) -> Bound<Expr> {
    match expr.ty {
        Type::Boolean | Type::Null => Ok(expr),
        _ => Err(at.error(format!("expected a condition, found {}", expr.ty))),
    }
}

/// `CASE`. There is one more result than there are conditions.
pub(super) fn case(conditions: Vec<Expr>, results: Vec<Expr>, at: Place) -> Bound<Expr> {
    let (results, ty) = unify(results, at)?;
    let mut conditions = conditions.into_iter();
    node(
        Op::Case,
        results.into_iter().flat_map(|result| conditions.next().into_iter().chain([result])).collect(),
        ty,
        at,
    )
}
