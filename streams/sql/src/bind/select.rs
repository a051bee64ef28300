//! Queries, clause by clause.

use sqlparser::ast::{self, SelectItem, SetExpr};

use super::{
    Bound, bind_constant,
    coercion::{self, compare},
    exprs::Binder,
    grouping::{Collected, Ranking, regroup, sort_key},
    place_of, place_of_query, plain_name,
    scope::Scope,
    too_deep,
};
use crate::{
    catalog::{Catalog, Kind},
    error::Place,
    expr::{Comparison, Expr, Op},
    limits::{MAX_COLUMNS, MAX_DEPTH, MAX_STEPS},
    plan::{Plan, Step},
    ranking::{Numbering, Order, SortKey},
    types::{Column, Type, same_name},
    value::Value,
};

type Named = Vec<(String, Expr)>;

/// What a plan is for.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Job,
    /// Its inputs end, so any two can be joined.
    Query,
}

pub(super) struct Planner<'a> {
    pub catalog: &'a Catalog,
    pub purpose: Purpose,
    /// The `WITH` queries in sight, innermost last.
    pub common: Vec<(String, Plan)>,
    /// How many steps have been made by copying those.
    pub copied: usize,
    depth: usize,
}

pub(crate) fn bind_query(query: &ast::Query, catalog: &Catalog, purpose: Purpose) -> Bound<Plan> {
    Planner { catalog, purpose, common: Vec::new(), copied: 0, depth: 0 }.query(query)
}

pub(super) fn check_size(plan: Plan, at: Place) -> Bound<Plan> {
    if plan.steps().len() > MAX_STEPS {
        return Err(at.error(format!("the query has more than {MAX_STEPS} steps; split it into several")));
    }
    if plan.columns.len() > MAX_COLUMNS {
        return Err(at.error(format!("the query has more than {MAX_COLUMNS} columns")));
    }
    Ok(plan)
}

impl Planner<'_> {
    pub fn query(&mut self, query: &ast::Query) -> Bound<Plan> {
        let at = place_of_query(query);
        let ast::Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        at.refuse(&[
            (with.as_ref().is_some_and(|with| with.recursive), "WITH RECURSIVE"),
            (fetch.is_some(), "FETCH"),
            (!locks.is_empty() || for_clause.is_some(), "FOR"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
            (!pipe_operators.is_empty(), "a pipe"),
        ])?;
        let outer = self.common.len();
        for cte in with.iter().flat_map(|with| &with.cte_tables) {
            let plan = super::from::rename(self.query(&cte.query)?, &cte.alias)?;
            self.common.push((cte.alias.name.value.clone(), plan));
        }
        let order = match order_by {
            None => &[][..],
            Some(ast::OrderBy { kind: ast::OrderByKind::Expressions(order), interpolate: None }) => order,
            Some(_) => return Err(at.unsupported("ORDER BY ALL or INTERPOLATE")),
        };
        let (plan, order, shown) = match &**body {
            SetExpr::Select(select) => self.select(select, order).map_err(|error| error.or_at(at))?,
            body => {
                let plan = self.body(body, at)?;
                let (mut named, scope) = (plan.named_columns(), Scope::of(&plan, "", plan.columns.len()));
                let shown = named.len();
                let order = bind_order(order, &mut named, &scope, None)?;
                (plan.project(named), order, shown)
            }
        };
        self.common.truncate(outer);
        check_size(sort_and_limit(plan, order, shown, limit_clause.as_ref(), at)?, at)
    }

    fn body(&mut self, body: &SetExpr, at: Place) -> Bound<Plan> {
        if self.depth >= MAX_DEPTH {
            return Err(too_deep(at));
        }
        self.depth += 1;
        let plan = match body {
            SetExpr::Select(select) => self.select(select, &[])?.0,
            SetExpr::Query(query) => self.query(query)?,
            SetExpr::SetOperation { left, op: ast::SetOperator::Union, set_quantifier, right } => {
                let both = union(self.body(left, at)?, self.body(right, at)?)?;
                match set_quantifier {
                    ast::SetQuantifier::All => both,
                    ast::SetQuantifier::None | ast::SetQuantifier::Distinct => distinct(both),
                    _ => return Err(at.unsupported("UNION BY NAME")),
                }
            }
            SetExpr::SetOperation { op, .. } => return Err(at.unsupported(op)),
            SetExpr::Values(_) => return Err(at.unsupported("VALUES outside INSERT")),
            _ => return Err(at.error("expected SELECT")),
        };
        self.depth -= 1;
        check_size(plan, at)
    }

    /// The plan, what to sort it by, and how many of its columns are not there only for that.
    fn select(
        &mut self,
        select: &ast::Select,
        order: &[ast::OrderByExpr],
    ) -> Bound<(Plan, Vec<SortKey>, usize)> {
        let at = Place::from(select.select_token.0.span);
        refuse_dialects(select, at)?;
        let (mut plan, scope) = self.from(&select.from, at)?;
        if let Some(written) = &select.selection {
            let condition = Binder::new(&scope, "WHERE").condition(written)?;
            if condition.uses_window() {
                return Err(
                    place_of(written).error("a window's bounds are known only after grouping; use HAVING")
                );
            }
            plan = plan.filter(condition);
        }
        let time_column = (plan.kind() == Kind::Stream).then_some(plan.columns.len());
        let mut collected = Collected { time_column, ..Collected::default() };
        let (mut named, mut places) = bind_items(&select.projection, &scope, &mut collected)?;
        let shown = named.len();
        let mut condition = |written: &Option<ast::Expr>, clause| {
            let mut binder =
                Binder { collected: Some(&mut collected), aliases: &named, ..Binder::new(&scope, clause) };
            written.as_ref().map(|written| Ok((binder.condition(written)?, place_of(written)))).transpose()
        };
        let having: Bound<_> = condition(&select.having, "HAVING");
        let (mut having, mut qualify) = (having?, condition(&select.qualify, "QUALIFY")?);
        let keys = bind_keys(&select.group_by, &named, &scope, at)?;
        let order = bind_order(order, &mut named, &scope, Some(&mut collected))?;
        places.resize(named.len(), at);

        let Collected { calls, mut ranking, .. } = collected;
        let windowed = keys.iter().any(Expr::uses_window);
        if let Some((_, at)) = scope.window.as_ref().filter(|_| !windowed) {
            return Err(at.error("a window needs GROUP BY window_start, or window_end"));
        }
        if !keys.is_empty() || !calls.is_empty() || having.is_some() {
            let keys: Vec<_> = keys.into_iter().filter(|key| !key.uses_window()).collect();
            let ranked = ranking.iter_mut().flat_map(|Ranking { partition, order }| {
                partition.iter_mut().chain(order.keys.iter_mut().map(|key| &mut key.expr))
            });
            let items = named.iter_mut().map(|(_, expr)| expr).zip(places);
            let conditions = having.iter_mut().chain(&mut qualify).map(|(expr, at)| (expr, *at));
            for (expr, at) in items.chain(conditions).chain(ranked.map(|expr| (expr, at))) {
                regroup(expr, &keys, calls.len(), &scope, at)?;
            }
            if calls
                .iter()
                .flat_map(|call| &call.argument)
                .any(|arg| arg.reads(|index| Some(index) == time_column))
            {
                plan = plan.then(Step::Stamp, Some(Column::new("_timestamp", Type::Timestamp)), at);
            }
            let window = scope.window.clone().map(|(window, _)| window);
            let bounds = window
                .iter()
                .flat_map(|_| ["window_start", "window_end"])
                .map(|name| Column::new(name, Type::Timestamp));
            let key_columns = keys.iter().map(|key| Column::new(name_in(&scope, key), key.ty.clone()));
            let results = calls
                .iter()
                .map(|call| Column::new(format!("{:?}", call.function).to_lowercase(), call.ty.clone()));
            let columns = key_columns.chain(results).chain(bounds).collect();
            plan = Plan { step: Step::Aggregate { keys, calls, window }, inputs: vec![plan], columns, at };
        }
        if let Some((having, at)) = having {
            at.refuse(&[(having.contains(&|op| *op == Op::Rank), "row_number() or rank() in HAVING")])?;
            plan = plan.filter(having);
        }
        if let Some(Ranking { partition, order }) = ranking {
            let (rank, column) = (plan.columns.len(), Column::new(order.numbering.name(), Type::BigInt));
            plan = plan.then(Step::Rank { partition, order, limit: None }, Some(column), at);
            let exprs =
                named.iter_mut().map(|(_, expr)| expr).chain(qualify.iter_mut().map(|(expr, _)| expr));
            exprs.for_each(|expr| {
                expr.rewrite(&|op| {
                    if *op == Op::Rank {
                        *op = Op::Column(rank)
                    }
                })
            });
        }
        if let Some((qualify, _)) = qualify {
            plan = plan.filter(qualify);
        }
        plan = Plan { at, ..plan.project(named) };
        if select.distinct == Some(ast::Distinct::Distinct) {
            if plan.columns.len() > shown {
                return Err(at.error("with DISTINCT, what ORDER BY names must be in the select list"));
            }
            plan = distinct(plan);
        }
        Ok((plan, order, shown))
    }
}

fn refuse_dialects(select: &ast::Select, at: Place) -> Bound<()> {
    at.refuse(&[
        (matches!(select.distinct, Some(ast::Distinct::On(_))), "DISTINCT ON"),
        (select.top.is_some(), "TOP"),
        (select.into.is_some(), "SELECT INTO"),
        (select.exclude.is_some(), "EXCLUDE"),
        (!select.lateral_views.is_empty(), "LATERAL VIEW"),
        (select.prewhere.is_some(), "PREWHERE"),
        (!select.connect_by.is_empty(), "CONNECT BY"),
        (!select.cluster_by.is_empty(), "CLUSTER BY"),
        (!select.distribute_by.is_empty(), "DISTRIBUTE BY"),
        (!select.sort_by.is_empty(), "SORT BY"),
        (!select.named_window.is_empty(), "a WINDOW clause"),
        (select.select_modifiers.is_some() || select.value_table_mode.is_some(), "a modifier of SELECT"),
        (select.projection.is_empty(), "an empty select list"),
    ])
}

fn name_in<'a>(scope: &'a Scope, expr: &Expr) -> &'a str {
    scope.fields.iter().find(|field| field.expr == *expr).map_or("expression", |field| &field.name)
}

fn bind_items(items: &[SelectItem], scope: &Scope, collected: &mut Collected) -> Bound<(Named, Vec<Place>)> {
    let (mut named, mut places) = (Named::new(), Vec::new());
    for item in items {
        let mut bind =
            |expr| Binder { collected: Some(&mut *collected), ..Binder::new(scope, "SELECT") }.bind(expr);
        let at = match item {
            SelectItem::UnnamedExpr(expr) => {
                let name = default_name(expr).unwrap_or_else(|| format!("column{}", named.len() + 1));
                named.push((name, bind(expr)?));
                place_of(expr)
            }
            SelectItem::ExprWithAlias { expr, alias } => {
                named.push((alias.value.clone(), bind(expr)?));
                place_of(expr)
            }
            SelectItem::Wildcard(options) => star(scope, None, options, &mut named)?,
            SelectItem::QualifiedWildcard(
                ast::SelectItemQualifiedWildcardKind::ObjectName(table),
                options,
            ) => star(scope, Some(plain_name(table)?), options, &mut named)?,
            _ => return Err(Place::default().unsupported("this kind of select item")),
        };
        if named.len() > MAX_COLUMNS {
            return Err(at.error(format!("the query has more than {MAX_COLUMNS} columns")));
        }
        places.resize(named.len(), at);
    }
    Ok((named, places))
}

fn star(
    scope: &Scope,
    table: Option<&ast::Ident>,
    options: &ast::WildcardAdditionalOptions,
    named: &mut Named,
) -> Bound<Place> {
    let at = Place::from(options.wildcard_token.0.span);
    at.refuse(&[
        (*options != ast::WildcardAdditionalOptions::default(), "EXCLUDE, EXCEPT, REPLACE or RENAME after *"),
        (scope.fields.is_empty(), "* without FROM"),
    ])?;
    table.map_or(Ok(()), |table| scope.check_table(table))?;
    named.extend(scope.star(table));
    Ok(at)
}

fn default_name(expr: &ast::Expr) -> Option<String> {
    match expr {
        ast::Expr::Identifier(name) => Some(name.value.clone()),
        ast::Expr::CompoundIdentifier(parts) => Some(parts.last()?.value.clone()),
        ast::Expr::Function(call) => Some(plain_name(&call.name).ok()?.value.to_lowercase()),
        _ => None,
    }
}

/// The place in the select list that a whole number stands for.
fn ordinal(written: &ast::Expr, count: usize) -> Bound<Option<usize>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), span }) = written else {
        return Ok(None);
    };
    let index = digits
        .parse::<usize>()
        .ok()
        .filter(|number| (1..=count).contains(number))
        .map(|number| Some(number - 1));
    index.ok_or_else(|| Place::from(*span).error(format!("the select list has columns 1 to {count}")))
}

fn bind_keys(group_by: &ast::GroupByExpr, named: &Named, scope: &Scope, at: Place) -> Bound<Vec<Expr>> {
    const OF_BOUNDS: &str =
        "grouping by a function of a window's bounds is not supported; group by window_start, or window_end";
    let is_computed = |expr: &Expr| expr.contains(&|op| matches!(op, Op::Aggregate(_) | Op::Rank));
    let written = match group_by {
        ast::GroupByExpr::All(modifiers) if modifiers.is_empty() => {
            let keys = named.iter().map(|(_, expr)| expr).filter(|expr| !is_computed(expr));
            let mut bounds = keys.clone().filter(|key| key.uses_window()).peekable();
            if bounds.peek().is_some() && bounds.all(|key| !key.args.is_empty()) {
                return Err(at.error(OF_BOUNDS));
            }
            return Ok(keys.cloned().collect());
        }
        ast::GroupByExpr::Expressions(written, modifiers) if modifiers.is_empty() => written,
        _ => return Err(at.unsupported("ROLLUP, CUBE or GROUPING SETS")),
    };
    let mut keys = Vec::new();
    for written in written {
        let key = match ordinal(written, named.len())? {
            Some(index) => named[index].1.clone(),
            None => Binder { aliases: named, ..Binder::new(scope, "GROUP BY") }.bind(written)?,
        };
        if is_computed(&key) {
            return Err(place_of(written).error("an aggregate is not allowed in GROUP BY"));
        }
        if key.uses_window() && !key.args.is_empty() {
            return Err(place_of(written).error(OF_BOUNDS));
        }
        if !keys.contains(&key) {
            keys.push(key);
        }
    }
    Ok(keys)
}

/// Binds sort keys as columns of the select list, adding to it what is missing.
fn bind_order(
    order: &[ast::OrderByExpr],
    named: &mut Named,
    scope: &Scope,
    mut collected: Option<&mut Collected>,
) -> Bound<Vec<SortKey>> {
    let shown = named.len();
    let mut keys = Vec::new();
    for written in order {
        let by_name = match &written.expr {
            ast::Expr::Identifier(name) => named.iter().position(|(alias, _)| same_name(alias, &name.value)),
            other => ordinal(other, shown)?,
        };
        let index = match by_name {
            Some(index) => index,
            None => {
                let mut binder = Binder {
                    collected: collected.as_deref_mut(),
                    aliases: named,
                    ..Binder::new(scope, "ORDER BY")
                };
                let expr = binder.bind(&written.expr)?;
                named.iter().position(|(_, other)| *other == expr).unwrap_or_else(|| {
                    named.push((String::new(), expr));
                    named.len() - 1
                })
            }
        };
        keys.push(sort_key(written, Expr::column(index, &named[index].1.ty))?);
    }
    Ok(keys)
}

fn sort_and_limit(
    mut plan: Plan,
    order: Vec<SortKey>,
    shown: usize,
    limit: Option<&ast::LimitClause>,
    at: Place,
) -> Bound<Plan> {
    let count = |written: &ast::Expr| match bind_constant(written, "LIMIT")?.op {
        Op::Literal(Value::Int(count @ 0..)) => Ok(count as u64),
        _ => Err(place_of(written).error("expected a whole number, 0 or more")),
    };
    let (take, skip) = match limit {
        None => (None, 0),
        Some(ast::LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => (
            limit.as_ref().map(count).transpose()?,
            offset.as_ref().map_or(Ok(0), |offset| count(&offset.value))?,
        ),
        Some(_) => return Err(at.error("write LIMIT count OFFSET count")),
    };
    if order.is_empty() {
        let step = Step::Limit { skip, take: take.unwrap_or(u64::MAX) };
        return Ok(if limit.is_some() { plan.then(step, None, at) } else { plan });
    }
    let (mut named, rank) = (plan.named_columns(), plan.columns.len());
    named.truncate(shown);
    let order = Order { keys: order, numbering: Numbering::RowNumber };
    let step = Step::Rank { partition: Vec::new(), order, limit: take.map(|take| take + skip) };
    plan = plan.then(step, Some(Column::new("row_number", Type::BigInt)), at);
    if skip > 0 {
        let skipped = Expr::literal(Value::Int(skip as i64), Type::BigInt);
        let condition = compare(Comparison::Greater, plan.column(rank), skipped, at)?;
        plan = plan.filter(condition);
    }
    Ok(plan.project(named))
}

fn distinct(plan: Plan) -> Plan {
    let (keys, at) = (plan.all_columns(), plan.at);
    plan.then(Step::Aggregate { keys, calls: Vec::new(), window: None }, None, at)
}

fn union(left: Plan, right: Plan) -> Bound<Plan> {
    let at = right.at;
    if left.columns.len() != right.columns.len() {
        return Err(at.error(format!(
            "the sides of UNION have {} and {} columns",
            left.columns.len(),
            right.columns.len()
        )));
    }
    if left.kind() != right.kind() {
        return Err(at.error("UNION needs two streams or two tables; changes(table) is a stream"));
    }
    let common = |(a, b): (&Column, &Column)| {
        let ty =
            a.ty.common(&b.ty)
                .ok_or_else(|| at.error(format!("column {} is {} and then {}", a.name, a.ty, b.ty)))?;
        Ok(Column::new(&a.name, ty))
    };
    let columns = left.columns.iter().zip(&right.columns).map(common).collect::<Bound<Vec<_>>>()?;
    let fit = |(side, is_fitted): (Plan, bool)| {
        let cast = |(index, column): (usize, &Column)| {
            Ok((column.name.clone(), coercion::widen(side.column(index), &column.ty, at)?))
        };
        let named: Named = columns.iter().enumerate().map(cast).collect::<Bound<_>>()?;
        let unchanged = is_fitted && named.iter().all(|(_, expr)| expr.as_column().is_some());
        Ok(if unchanged { side } else { side.project(named) })
    };
    // A run of unions is one step. Over tables, each step has a store, and wraps the keys once more.
    let earlier = match left.step {
        Step::Union => left.inputs.into_iter().map(|input| (input, true)).collect(),
        _ => vec![(left, false)],
    };
    let inputs = earlier.into_iter().chain([(right, false)]).map(fit).collect::<Bound<_>>()?;
    Ok(Plan { step: Step::Union, inputs, columns, at })
}
