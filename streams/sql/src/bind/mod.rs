//! The binder: resolves names, checks types and refuses what is unsupported, once for each statement.

mod calls;
mod coercion;
mod exprs;
mod from;
mod grouping;
mod join;
mod literals;
mod scope;
mod select;

use sqlparser::ast;

pub(crate) use self::{
    coercion::assign,
    exprs::bind_constant,
    select::{Purpose, bind_query},
};
use crate::{
    error::{Place, SqlError},
    limits::MAX_DEPTH,
};

type Bound<T> = Result<T, SqlError>;

pub(crate) fn too_deep(at: Place) -> SqlError {
    at.error(format!("the statement is nested more than {MAX_DEPTH} deep"))
}

/// The one part of a name.
fn plain_name(name: &ast::ObjectName) -> Bound<&ast::Ident> {
    match &name.0[..] {
        [ast::ObjectNamePart::Identifier(ident)] => Ok(ident),
        [ast::ObjectNamePart::Identifier(first), ..] => {
            Err(Place::from(first.span).unsupported("a name with a schema"))
        }
        _ => Err(Place::default().unsupported("a computed name")),
    }
}

/// About where an expression starts. sqlparser's own spans recurse without a bound.
pub(crate) fn place_of(mut expr: &ast::Expr) -> Place {
    use ast::Expr as E;
    loop {
        expr = match expr {
            E::Identifier(ident) => return ident.span.into(),
            E::CompoundIdentifier(parts) => {
                return parts.first().map_or_else(Place::default, |first| first.span.into());
            }
            E::Value(value) | E::TypedString(ast::TypedString { value, .. }) => return value.span.into(),
            E::Case { case_token, .. } => return case_token.0.span.into(),
            E::Function(call) => {
                return plain_name(&call.name).map_or_else(|_| Place::default(), |name| name.span.into());
            }
            E::Subquery(query) | E::Exists { subquery: query, .. } => return place_of_query(query),
            E::Array(ast::Array { elem: parts, .. }) | E::Tuple(parts) if !parts.is_empty() => &parts[0],
            E::Interval(ast::Interval { value: inner, .. })
            | E::BinaryOp { left: inner, .. }
            | E::AnyOp { left: inner, .. }
            | E::AllOp { left: inner, .. }
            | E::CompoundFieldAccess { root: inner, .. }
            | E::AtTimeZone { timestamp: inner, .. }
            | E::Nested(inner)
            | E::IsNull(inner)
            | E::IsNotNull(inner)
            | E::IsTrue(inner)
            | E::IsFalse(inner)
            | E::IsDistinctFrom(inner, _)
            | E::IsNotDistinctFrom(inner, _) => inner,
            E::UnaryOp { expr, .. }
            | E::Cast { expr, .. }
            | E::In { expr, .. }
            | E::Between { expr, .. }
            | E::Like { expr, .. }
            | E::ILike { expr, .. }
            | E::SimilarTo { expr, .. }
            | E::Collate { expr, .. }
            | E::Extract { expr, .. }
            | E::Ceil { expr, .. }
            | E::Floor { expr, .. }
            | E::Position { expr, .. }
            | E::Substring { expr, .. }
            | E::Trim { expr, .. } => expr,
            _ => return Place::default(),
        }
    }
}

fn place_of_query(query: &ast::Query) -> Place {
    let mut body = &*query.body;
    loop {
        body = match body {
            ast::SetExpr::Select(select) => return select.select_token.0.span.into(),
            ast::SetExpr::Query(query) => &query.body,
            ast::SetExpr::SetOperation { left, .. } => left,
            _ => return Place::default(),
        }
    }
}
