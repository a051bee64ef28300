//! Choosing how to join, from what the sides are and what the condition compares.

use sqlparser::ast::JoinConstraint;

use super::{
    Bound, Purpose,
    coercion::{self, compare},
    exprs::Binder,
    from::Source,
    place_of, plain_name,
    scope::{Field, Scope, Visibility},
};
use crate::{
    catalog::{Kind, Lookup},
    error::Place,
    expr::{Comparison, Expr, Op},
    plan::{Join, Method, Plan, Sides, Step},
    types::Type,
};

/// Whose rows are kept without a match, as written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outer {
    Neither,
    Left,
    Right,
    Both,
}

pub(super) fn join(
    (left, left_scope): Source,
    (right, right_scope): Source,
    outer: Outer,
    on: &JoinConstraint,
    purpose: Purpose,
) -> Bound<Source> {
    let (mut at, width) = (right.at, left.columns.len());
    if let Some(twice) =
        right_scope.fields.iter().find(|field| !field.table.is_empty() && left_scope.has_table(&field.table))
    {
        return Err(at.error(format!("{} is in FROM twice; give one an alias", twice.table)));
    }
    let (mut scope, conditions) = bind_condition(left_scope, right_scope.shifted(width), outer, on, &mut at)?;
    let both_streams = left.kind() == Kind::Stream && right.kind() == Kind::Stream;
    if both_streams && scope.window.is_some() || conditions.iter().any(Expr::uses_window) {
        return Err(at.error(
            "joining on windows is not supported; join in a subquery, and put the window round that",
        ));
    }
    // Our joins keep unmatched rows on the left, have the stream on the left, and look up on the right.
    let total = width + right.columns.len();
    let exchanged = |index: usize| (index + total - width) % total;
    let sides = match outer {
        Outer::Neither => Sides::Inner,
        Outer::Left | Outer::Right => Sides::Left,
        Outer::Both => Sides::Full,
    };
    let choose = if purpose == Purpose::Job { choose } else { choose_for_query };
    let as_written = choose(&left, &right, sides, conditions.clone(), at);
    let reversed = || {
        choose(
            &right,
            &left,
            sides,
            conditions.iter().map(|each| each.clone().renumbered(exchanged)).collect(),
            at,
        )
    };
    let (join, exchange) = match (as_written, outer) {
        (_, Outer::Right) => (reversed()?, true),
        (_, Outer::Neither) if left.kind() != right.kind() && right.kind() == Kind::Stream => {
            (reversed()?, true)
        }
        (Err(error), Outer::Neither) if purpose == Purpose::Job => (reversed().map_err(|_| error)?, true),
        (chosen, _) => (chosen?, false),
    };
    let mut inputs = vec![left, right];
    if exchange {
        inputs.reverse();
        scope.fields.iter_mut().for_each(|field| field.expr.renumber(exchanged));
    }
    let columns = inputs.iter().flat_map(|input| input.columns.clone()).collect();
    Ok((Plan { step: Step::Join(join), inputs, columns, at }, scope))
}

fn bind_condition(
    mut left: Scope,
    mut right: Scope,
    outer: Outer,
    on: &JoinConstraint,
    at: &mut Place,
) -> Bound<(Scope, Vec<Expr>)> {
    let (mut fields, mut conditions) = (Vec::new(), Vec::new());
    for name in if let JoinConstraint::Using(names) = on { &names[..] } else { &[] } {
        let name = plain_name(name)?;
        let hide = |side: &mut Scope| {
            let index = side.find(None, name)?;
            side.fields[index].visibility = Visibility::Qualified;
            Bound::Ok(side.fields[index].expr.clone())
        };
        let (left, right) = (hide(&mut left)?, hide(&mut right)?);
        conditions.push(compare(Comparison::Equal, left.clone(), right.clone(), name.span.into())?);
        let expr = match outer {
            Outer::Neither | Outer::Left => left,
            Outer::Right => right,
            Outer::Both => coercion::coalesce(vec![left, right], *at)?,
        };
        fields.push(Field {
            table: String::new(),
            name: name.value.clone(),
            expr,
            visibility: Visibility::Everywhere,
        });
    }
    fields.extend(left.fields.into_iter().chain(right.fields));
    let scope = Scope { fields, window: left.window.or(right.window), copied: left.copied };
    match on {
        JoinConstraint::On(written) => {
            *at = place_of(written);
            conditions = Binder::new(&scope, "ON").condition(written)?.conjuncts();
        }
        JoinConstraint::Using(_) | JoinConstraint::None => {}
        _ => return Err(at.unsupported("NATURAL JOIN")),
    }
    Ok((scope, conditions))
}

/// The left and right sides of a comparison between them, the latter over a right row alone.
fn across(condition: &Expr, width: usize) -> Option<(Expr, Comparison, Expr)> {
    let (Op::Compare(comparison), [a, b]) = (&condition.op, &condition.args[..]) else { return None };
    let ways = [(a, *comparison, b), (b, comparison.flipped(), a)];
    let splits = |(left, _, right): &(&Expr, _, &Expr)| {
        !left.reads(|index| index >= width) && !right.reads(|index| index < width) && right.reads(|_| true)
    };
    let (left, comparison, right) = ways.into_iter().find(splits)?;
    Some((left.clone(), comparison, right.clone().renumbered(|index| index - width)))
}

fn choose_for_query(
    left: &Plan,
    right: &Plan,
    sides: Sides,
    conditions: Vec<Expr>,
    at: Place,
) -> Bound<Join> {
    if left.kind() == Kind::Stream
        && right.relations().any(|table| matches!(table.lookup, Lookup::History(_)))
    {
        return Err(at.error("a query cannot join a table's history; put it in CREATE STREAM ... AS"));
    }
    let (mut left_key, mut right_key, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    for condition in conditions {
        if let Some((a, Comparison::Equal, b)) = across(&condition, left.columns.len()) {
            left_key.push(a);
            right_key.push(b);
        } else {
            rest.push(condition);
        }
    }
    Ok(Join { method: Method::InMemory { right_key }, sides, left_key, condition: Expr::all(rest) })
}

fn choose(left: &Plan, right: &Plan, sides: Sides, mut conditions: Vec<Expr>, at: Place) -> Bound<Join> {
    let width = left.columns.len();
    match (left.kind(), right.kind(), sides) {
        (Kind::Stream, Kind::Stream, _) => return join_streams(left, right, sides, conditions, at),
        (Kind::Table, Kind::Stream, _) | (Kind::Stream, Kind::Table, Sides::Full) => {
            return Err(at.error("a join of a stream and a table cannot keep the table's unmatched rows"));
        }
        _ => {}
    }
    let key = right.key().ok_or_else(|| {
        at.error("this table's key is not among its columns, so it cannot be joined; select it, or use row_number() if it comes from rank()")
    })?;
    let mut left_key = Vec::new();
    for part in &key {
        let matched = conditions.iter().enumerate().find_map(|(index, condition)| {
            let (probe, Comparison::Equal, found) = across(condition, width)? else { return None };
            let widened = found.op == Op::Cast
                && found.args[0] == *part
                && part.ty.common(&found.ty).as_ref() == Some(&found.ty);
            (found == *part || widened).then_some((index, probe, widened))
        });
        let Some((index, probe, widened)) = matched else {
            let names: Vec<_> = key
                .iter()
                .map(|part| part.as_column().map_or("its key", |index| &right.columns[index].name))
                .collect();
            return Err(at.error(format!(
                "a join with a table must compare its whole key ({}) with = in ON; many-to-many joins are not supported",
                names.join(", ")
            )));
        };
        let same_text = probe.ty.is_integer() && part.ty.is_integer();
        left_key.push(if same_text { probe } else { coercion::cast(probe, &part.ty, Op::TryCast, at)? });
        // Narrowing can round, so that the key finds a row that the condition must still turn down.
        if !widened {
            conditions.remove(index);
        }
    }
    let method = match left.kind() {
        Kind::Stream => Method::Lookup,
        Kind::Table if left.key().as_ref() == Some(&left_key) => Method::PrimaryKey,
        Kind::Table => Method::ForeignKey,
    };
    if sides == Sides::Full && (!matches!(method, Method::PrimaryKey) || !conditions.is_empty()) {
        return Err(at.error("a FULL JOIN of tables must compare their keys, and nothing else"));
    }
    Ok(Join { method, sides, left_key, condition: Expr::all(conditions) })
}

/// How many milliseconds an expression is after the event time of a stream's row, if that is all it is.
fn after_event_time(expr: &Expr, stream: &Plan) -> Option<i64> {
    match (&expr.op, &expr.args[..]) {
        (Op::Column(index), _) => stream.is_event_time(*index).then_some(0),
        (Op::Call(call), [time, shift]) if shift.ty == Type::Interval && expr.ty == Type::Timestamp => {
            let shift = shift.as_literal()?.as_interval();
            let millis = shift.fixed().or_else(|| Some(-shift.times(-1)?.fixed()?))?;
            Some(after_event_time(time, stream)? + if call.function.name() == "-" { -millis } else { millis })
        }
        _ => None,
    }
}

fn join_streams(left: &Plan, right: &Plan, sides: Sides, conditions: Vec<Expr>, at: Place) -> Bound<Join> {
    let (mut left_key, mut right_key, mut rest) = (Vec::new(), Vec::new(), Vec::new());
    // The least and greatest of right time minus left time.
    let (mut least, mut greatest) = (i64::MIN, i64::MAX);
    for condition in conditions {
        let Some((a, comparison, b)) = across(&condition, left.columns.len()) else {
            rest.push(condition);
            continue;
        };
        match (comparison, after_event_time(&a, left).zip(after_event_time(&b, right)).map(|(a, b)| a - b)) {
            (Comparison::Less, Some(gap)) => least = least.max(gap + 1),
            (Comparison::AtMost, Some(gap)) => least = least.max(gap),
            (Comparison::Greater, Some(gap)) => greatest = greatest.min(gap - 1),
            (Comparison::AtLeast, Some(gap)) => greatest = greatest.min(gap),
            (Comparison::Equal, Some(gap)) => (least, greatest) = (least.max(gap), greatest.min(gap)),
            (Comparison::Equal, None) => {
                left_key.push(a);
                right_key.push(b);
            }
            _ => rest.push(condition),
        }
    }
    if least == i64::MIN || greatest == i64::MAX {
        return Err(at.error(
            "a join of two streams needs bounds on their event times in ON, as in b.ts BETWEEN a.ts AND a.ts + INTERVAL '1 hour'",
        ));
    }
    if least > greatest {
        return Err(at.error("no two rows can be within these bounds of time"));
    }
    if sides != Sides::Inner && !rest.is_empty() {
        return Err(at.error(
            "an outer join of two streams takes only = and bounds of time in ON; filter in a subquery",
        ));
    }
    Ok(Join {
        method: Method::Streams { right_key, before: -least, after: greatest },
        sides,
        left_key,
        condition: Expr::all(rest),
    })
}
