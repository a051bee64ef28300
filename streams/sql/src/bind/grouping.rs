//! Aggregates, `GROUP BY`, `row_number()` and `rank()`.

use sqlparser::ast;

use super::{
    Bound,
    calls::{arguments, call},
    coercion::{self, node},
    exprs::Binder,
    place_of,
    scope::Scope,
};
use crate::{
    aggregate::{Aggregate, AggregateCall},
    error::Place,
    expr::{Expr, Op},
    ranking::{Numbering, Order, SortKey},
    types::Type,
    value::Value,
};

pub(super) const AGGREGATES: [&str; 11] =
    ["count", "sum", "avg", "min", "max", "first", "last", "arg_min", "arg_max", "bool_and", "bool_or"];

/// What the expressions of one `SELECT` need computed before them.
#[derive(Debug, Default)]
pub(super) struct Collected {
    pub calls: Vec<AggregateCall>,
    pub ranking: Option<Ranking>,
    /// The column at which a record's timestamp can be added, if the input is a stream.
    pub time_column: Option<usize>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Ranking {
    pub partition: Vec<Expr>,
    pub order: Order,
}

pub(super) fn sort_key(written: &ast::OrderByExpr, expr: Expr) -> Bound<SortKey> {
    let ast::OrderByOptions { sort, nulls_first } = &written.options;
    place_of(&written.expr).refuse(&[
        (written.with_fill.is_some(), "WITH FILL"),
        (matches!(sort, Some(ast::OrderBySort::Using(_))), "ORDER BY ... USING"),
    ])?;
    Ok(SortKey {
        expr,
        descending: matches!(sort, Some(ast::OrderBySort::Desc)),
        nulls_first: *nulls_first == Some(true),
    })
}

fn only_if(condition: Expr, value: Expr) -> Expr {
    let ty = value.ty.clone();
    Expr::new(Op::Case, vec![condition, value], ty)
}

impl Binder<'_> {
    pub(super) fn aggregate(
        &mut self,
        name: &str,
        written: &ast::Function,
        list: &ast::FunctionArgumentList,
        at: Place,
    ) -> Bound<Expr> {
        let mut inner = Binder { depth: self.depth, ..Binder::new(self.scope, "an aggregate") };
        let clause = self.clause;
        let collected =
            self.collected.as_mut().ok_or_else(|| at.error(format!("{name} is not allowed in {clause}")))?;
        let args = arguments(&list.args, at)?;
        let mut function = match name {
            "count" => Aggregate::Count,
            "sum" => Aggregate::Sum,
            "avg" => Aggregate::Average,
            "min" | "first" | "arg_min" | "bool_and" => Aggregate::Min,
            _ => Aggregate::Max,
        };
        let (value, by) = match (name, &args[..], &list.clauses[..]) {
            ("count", [None] | [], []) => (None, None),
            ("arg_min" | "arg_max", [Some(value), Some(by)], []) => {
                (Some(inner.bind(value)?), Some(inner.bind(by)?))
            }
            ("arg_min" | "arg_max", ..) => {
                return Err(at.error(format!("{name} takes a value and what to compare")));
            }
            ("first" | "last", [Some(value)], []) => {
                let advice =
                    || at.error(format!("a table's rows have no order; write {name}(value ORDER BY time)"));
                (
                    Some(inner.bind(value)?),
                    Some(Expr::column(collected.time_column.ok_or_else(advice)?, &Type::Timestamp)),
                )
            }
            ("first" | "last", [Some(value)], [ast::FunctionArgumentClause::OrderBy(order)])
                if order.len() == 1 =>
            {
                let key = sort_key(&order[0], inner.bind(&order[0].expr)?)?;
                function = if key.descending == (name == "first") { Aggregate::Max } else { Aggregate::Min };
                (Some(inner.bind(value)?), Some(key.expr))
            }
            ("bool_and" | "bool_or", [Some(value)], []) => (Some(inner.condition(value)?), None),
            (_, [Some(value)], []) => (Some(inner.bind(value)?), None),
            _ => return Err(at.error(format!("{name} takes one value"))),
        };
        let value_type = value.as_ref().map_or(Type::Null, |value| value.ty.clone());
        let paired = by.is_some();
        let mut argument = match (value, by) {
            // The least or greatest pair of the two holds the value that is wanted.
            (Some(value), Some(by)) => {
                let missing = |part: &Expr| call("IS", vec![part.clone(), Expr::null(&Type::Null)], at);
                let either = node(Op::Or, vec![missing(&by)?, missing(&value)?], Type::Boolean, at)?;
                let ty =
                    Type::Struct([&by, &value].map(|part| crate::Column::new("", part.ty.clone())).into());
                Some(only_if(call("NOT", vec![either], at)?, Expr::new(Op::List, vec![by, value], ty)))
            }
            (value, _) => value,
        };
        if let Some(filter) = &written.filter {
            let counted = argument.unwrap_or_else(|| Expr::literal(Value::Boolean(true), Type::Boolean));
            argument = Some(only_if(coercion::condition(inner.bind(filter)?, at)?, counted));
        }
        if argument.as_ref().is_some_and(Expr::uses_window) {
            return Err(at.error("a window's bounds cannot be aggregated; select them as they are"));
        }
        let ty = match (function, &value_type) {
            (Aggregate::Count, _) => Type::BigInt,
            (Aggregate::Min | Aggregate::Max, _) => {
                argument.as_ref().map_or(Type::Null, |argument| argument.ty.clone())
            }
            (_, other) if !other.is_number() => {
                return Err(at.error(format!("{name} takes a number, not {other}")));
            }
            (Aggregate::Average, _) | (_, Type::Double) => Type::Double,
            (_, Type::Decimal { scale, .. }) => Type::decimal(*scale),
            _ => Type::BigInt,
        };
        let distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        at.refuse(&[(distinct && args.iter().all(Option::is_none), "count(DISTINCT *)")])?;
        let call = AggregateCall { function, argument, distinct, ty: ty.clone() };
        let index = collected.calls.iter().position(|other| *other == call).unwrap_or_else(|| {
            collected.calls.push(call);
            collected.calls.len() - 1
        });
        let result = Expr::new(Op::Aggregate(index), Vec::new(), ty);
        Ok(if paired { Expr::new(Op::Field(1), vec![result], value_type) } else { result })
    }

    pub(super) fn ranking(
        &mut self,
        name: &str,
        written: &ast::Function,
        list: &ast::FunctionArgumentList,
        at: Place,
    ) -> Bound<Expr> {
        let numbering = Numbering::named(name).ok_or_else(|| {
            at.error(format!("{name} with OVER is not supported; only row_number() and rank() take OVER"))
        })?;
        let spec = match &written.over {
            Some(ast::WindowType::WindowSpec(spec))
                if spec.window_name.is_none()
                    && spec.window_frame.is_none()
                    && !spec.order_by.is_empty()
                    && list.args.is_empty()
                    && written.filter.is_none() =>
            {
                spec
            }
            _ => return Err(at.error(format!("write {name}() OVER ([PARTITION BY ...] ORDER BY ...)"))),
        };
        let partition = self.all(&spec.partition_by)?;
        let order = spec
            .order_by
            .iter()
            .map(|key| sort_key(key, self.bind(&key.expr)?))
            .collect::<Bound<Vec<_>>>()?;
        let nested = partition
            .iter()
            .chain(order.iter().map(|key| &key.expr))
            .any(|expr| expr.contains(&|op| *op == Op::Rank));
        let ranking = Ranking { partition, order: Order { keys: order, numbering } };
        let clause = self.clause;
        let collected = self.collected.as_mut().filter(|_| clause != "HAVING");
        let collected = collected.ok_or_else(|| at.error(format!("{name} is not allowed in {clause}")))?;
        at.refuse(&[(
            nested || collected.ranking.as_ref().is_some_and(|other| *other != ranking),
            "a second row_number() or rank() in one SELECT",
        )])?;
        collected.ranking = Some(ranking);
        Ok(Expr::new(Op::Rank, Vec::new(), Type::BigInt))
    }
}

/// Rewrites an expression over a group's rows as one over its keys, `calls` results and window.
pub(super) fn regroup(expr: &mut Expr, keys: &[Expr], calls: usize, scope: &Scope, at: Place) -> Bound<()> {
    let column = match (keys.iter().position(|key| key == expr), &expr.op) {
        (Some(index), _) => index,
        (_, Op::Aggregate(index)) => keys.len() + index,
        (_, Op::WindowStart) => keys.len() + calls,
        (_, Op::WindowEnd) => keys.len() + calls + 1,
        (_, Op::Column(_)) => {
            let name = scope.fields.iter().find(|field| field.expr == *expr).map_or("", |field| &field.name);
            return Err(at.error(format!("column {name} must be in GROUP BY, or inside an aggregate")));
        }
        _ => return expr.args.iter_mut().try_for_each(|arg| regroup(arg, keys, calls, scope, at)),
    };
    *expr = Expr::column(column, &expr.ty);
    Ok(())
}
