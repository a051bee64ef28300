//! `FROM`: streams, tables, subqueries, windows and `UNNEST`.

use sqlparser::ast::{self, JoinConstraint, JoinOperator, TableFactor};

use super::{
    Bound, bind_constant,
    calls::arguments,
    coercion::{self, is_quoted},
    exprs::Binder,
    join::{Outer, join},
    place_of, place_of_query, plain_name,
    scope::{Field, Scope, Visibility},
    select::{Planner, check_size},
};
use crate::{
    catalog::Kind,
    error::Place,
    expr::{Expr, Op},
    limits::{MAX_HOPS, MAX_STEPS},
    plan::{Plan, Step, Window},
    time::{self, Interval},
    types::{Column, Type, same_name},
    value::Value,
};

pub(super) type Source = (Plan, Scope);

const TABLE_FUNCTIONS: [&str; 5] = ["tumble", "hop", "slide", "session", "changes"];

/// Gives a plan's first columns the names that an alias lists.
pub(super) fn rename(mut plan: Plan, alias: &ast::TableAlias) -> Bound<Plan> {
    if alias.columns.len() > plan.columns.len() {
        return Err(Place::from(alias.name.span).error(format!(
            "{} has only {} columns",
            alias.name,
            plan.columns.len()
        )));
    }
    plan.columns
        .iter_mut()
        .zip(&alias.columns)
        .for_each(|(column, new)| column.name.clone_from(&new.name.value));
    Ok(plan)
}

impl Planner<'_> {
    pub(super) fn from(&mut self, list: &[ast::TableWithJoins], at: Place) -> Bound<Source> {
        let Some((first, rest)) = list.split_first() else {
            return Ok((
                Plan { step: Step::Once, inputs: Vec::new(), columns: Vec::new(), at },
                Scope::default(),
            ));
        };
        let source = self.factor(&first.relation, at)?;
        let mut source = self.joins(source, &first.joins, at)?;
        for next in rest {
            source = self.join(source, &next.relation, Outer::Neither, &JoinConstraint::None, at)?;
            source = self.joins(source, &next.joins, at)?;
        }
        Ok(source)
    }

    fn joins(&mut self, first: Source, joins: &[ast::Join], at: Place) -> Bound<Source> {
        joins.iter().try_fold(first, |left, next| {
            let (outer, constraint) = match &next.join_operator {
                JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
                    (Outer::Neither, on)
                }
                JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (Outer::Left, on),
                JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (Outer::Right, on),
                JoinOperator::FullOuter(on) => (Outer::Both, on),
                JoinOperator::AsOf { .. } => {
                    return Err(at.error("ASOF JOIN is not supported; give the table a history option"));
                }
                _ => return Err(at.unsupported("a SEMI, ANTI, APPLY or ARRAY join")),
            };
            self.join(left, &next.relation, outer, constraint, at)
        })
    }

    fn join(
        &mut self,
        left: Source,
        right: &TableFactor,
        outer: Outer,
        on: &JoinConstraint,
        at: Place,
    ) -> Bound<Source> {
        let (plan, scope) = match right {
            TableFactor::UNNEST { .. } => unnest(left, right, outer, on, at)?,
            _ => join(left, self.factor(right, at)?, outer, on, self.purpose)?,
        };
        Ok((check_size(plan, at)?, scope))
    }

    fn factor(&mut self, factor: &TableFactor, at: Place) -> Bound<Source> {
        let ((plan, mut scope), alias) = match factor {
            TableFactor::Table {
                name,
                alias,
                args,
                with_hints,
                version,
                with_ordinality,
                partitions,
                sample,
                ..
            } => {
                let name = plain_name(name)?;
                Place::from(name.span).refuse(&[
                    (version.is_some(), "AS OF"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (*with_ordinality, "WITH ORDINALITY"),
                    (!with_hints.is_empty() || !partitions.is_empty(), "a hint after a table"),
                ])?;
                let source = match args {
                    Some(args) => self.table_function(name, &args.args)?,
                    None => self.named(name)?,
                };
                (source, alias)
            }
            TableFactor::Derived { lateral, subquery, alias, sample } => {
                place_of_query(subquery)
                    .refuse(&[(*lateral, "LATERAL"), (sample.is_some(), "TABLESAMPLE")])?;
                (self.subquery(subquery)?, alias)
            }
            TableFactor::NestedJoin { table_with_joins, alias } => {
                (self.from(std::slice::from_ref(table_with_joins), at)?, alias)
            }
            TableFactor::UNNEST { .. } => {
                return unnest(self.from(&[], at)?, factor, Outer::Neither, &JoinConstraint::None, at);
            }
            TableFactor::TableFunction { .. } => {
                return Err(at.error("TABLE(...) is not supported; write FROM tumble(stream, size)"));
            }
            TableFactor::Pivot { .. } | TableFactor::Unpivot { .. } => {
                return Err(at.unsupported("PIVOT or UNPIVOT"));
            }
            TableFactor::MatchRecognize { .. } => return Err(at.unsupported("MATCH_RECOGNIZE")),
            _ => return Err(at.unsupported("this kind of FROM item")),
        };
        if let Some(alias) = alias {
            if alias.columns.len() > scope.star(None).len() {
                return Err(
                    Place::from(alias.name.span).error(format!("{} has fewer columns than that", alias.name))
                );
            }
            scope.fields.iter_mut().for_each(|field| field.table.clone_from(&alias.name.value));
            scope
                .fields
                .iter_mut()
                .zip(&alias.columns)
                .for_each(|(field, new)| field.name.clone_from(&new.name.value));
        }
        Ok((plan, scope))
    }

    fn subquery(&mut self, query: &ast::Query) -> Bound<Source> {
        let plan = self.query(query)?;
        let scope = Scope::of(&plan, "", plan.columns.len());
        Ok((plan, scope))
    }

    fn named(&mut self, name: &ast::Ident) -> Bound<Source> {
        let at = Place::from(name.span);
        if let Some((_, plan)) = self.common.iter().rfind(|(known, _)| same_name(known, &name.value)) {
            self.copied += plan.steps().len();
            if self.copied > 10 * MAX_STEPS {
                return Err(
                    at.error("the WITH queries are used too often; make some of them streams or tables")
                );
            }
            return Ok((Plan { at, ..plan.clone() }, Scope::of(plan, &name.value, plan.columns.len())));
        }
        let known = || self.catalog.names().chain(self.common.iter().map(|(name, _)| name.as_str()));
        let definition = self
            .catalog
            .get(&name.value)
            .ok_or_else(|| at.unknown("stream or table", &name.value, known()))?;
        let plan = Plan::scan(&definition.relation, at);
        let scope = Scope::of(&plan, &name.value, definition.relation.columns.len());
        Ok((plan, scope))
    }

    fn table_function(&mut self, name: &ast::Ident, args: &[ast::FunctionArg]) -> Bound<Source> {
        let (function, at) = (name.value.to_lowercase(), Place::from(name.span));
        if !TABLE_FUNCTIONS.contains(&function.as_str()) {
            return Err(at.unknown("table function", &function, TABLE_FUNCTIONS));
        }
        let args: Vec<_> = arguments(args, at)?.into_iter().flatten().collect();
        let (mut plan, mut scope) = match args.first() {
            Some(ast::Expr::Identifier(name)) => self.named(name)?,
            Some(ast::Expr::Subquery(query)) => self.subquery(query)?,
            _ => return Err(at.error(format!("{function} takes first a name, or a query in brackets"))),
        };
        let table = scope.fields.first().map(|field| field.table.clone()).unwrap_or_default();
        let mut add = |name: &str, expr| {
            scope.fields.retain(|field| !same_name(&field.name, name));
            scope.fields.push(Field {
                table: table.clone(),
                name: name.to_owned(),
                expr,
                visibility: Visibility::Everywhere,
            });
        };
        match (function.as_str(), plan.kind()) {
            ("changes", Kind::Table) if args.len() == 1 => {
                add("_change", Expr::column(plan.columns.len(), &Type::Text));
                plan = plan.then(Step::Changes, Some(Column::new("_change", Type::Text)), at);
            }
            ("changes", _) => return Err(at.error("changes takes one table")),
            (_, Kind::Table) => {
                return Err(
                    at.error(format!("{function} takes a stream; changes(table) in a subquery is one"))
                );
            }
            _ => {
                add("window_start", Expr::new(Op::WindowStart, Vec::new(), Type::Timestamp));
                add("window_end", Expr::new(Op::WindowEnd, Vec::new(), Type::Timestamp));
                scope.window = Some((window(&function, &args[1..], at)?, at));
            }
        }
        Ok((plan, scope))
    }
}

fn window(function: &str, args: &[&ast::Expr], at: Place) -> Bound<Window> {
    let interval = |written: &ast::Expr| {
        let (expr, at) = (bind_constant(written, "a window")?, place_of(written));
        match if is_quoted(&expr) { coercion::widen(expr, &Type::Interval, at)?.op } else { expr.op } {
            Op::Literal(Value::Interval(interval)) => Ok(interval),
            _ => Err(at.error("expected an interval, such as INTERVAL '1 hour'")),
        }
    };
    let length = |written: &ast::Expr| {
        let fixed = interval(written)?.fixed().filter(|&millis| millis > 0);
        fixed.ok_or_else(|| {
            place_of(written).error("expected a length of time above zero, without months or years")
        })
    };
    let calendar = |size: Interval, zone: &str| {
        let unit = ["day", "week", "month", "year"]
            .into_iter()
            .find(|unit| time::unit(unit).is_some_and(|(_, one)| one == size));
        let unit =
            unit.ok_or_else(|| at.error("a calendar window is 1 day, 1 week, 1 month or 1 year long"))?;
        crate::functions::zone(zone).map_err(|error| at.error(error.to_string()))?;
        Ok(Window::Calendar { unit, zone: zone.to_owned() })
    };
    match (function, args) {
        ("tumble", [size]) if interval(size)?.months != 0 => calendar(interval(size)?, "UTC"),
        ("tumble", [size]) => Ok(Window::Hop { size: length(size)?, advance: length(size)? }),
        ("tumble", [size, zone]) => calendar(interval(size)?, bind_constant(zone, "a window")?.as_literal().map_or("", Value::as_str)),
        ("hop", [size, advance]) => match (length(size)?, length(advance)?) {
            (size, advance) if advance <= size && size <= advance * MAX_HOPS => Ok(Window::Hop { size, advance }),
            _ => Err(at.error(format!("in hop(stream, size, advance) the size is 1 to {MAX_HOPS} times the advance"))),
        },
        ("slide", [size]) => Ok(Window::Slide { size: length(size)? }),
        ("session", [gap]) => Ok(Window::Session { gap: length(gap)? }),
        _ => Err(at.error("write tumble(stream, size [, zone]), hop(stream, size, advance), slide(stream, size) or session(stream, gap)")),
    }
}

fn unnest(
    (plan, mut scope): Source,
    factor: &TableFactor,
    outer: Outer,
    on: &JoinConstraint,
    at: Place,
) -> Bound<Source> {
    let TableFactor::UNNEST { alias, array_exprs, with_offset: false, with_ordinality: false, .. } = factor
    else {
        return Err(at.unsupported("UNNEST with OFFSET or ORDINALITY"));
    };
    let ([written], Outer::Neither | Outer::Left) = (&array_exprs[..], outer) else {
        return Err(at.error("UNNEST takes one array, after a comma, CROSS JOIN or LEFT JOIN"));
    };
    let at = place_of(written);
    let unconditional = match on {
        JoinConstraint::On(condition) => {
            bind_constant(condition, "ON").is_ok_and(|on| on.as_literal().is_some_and(Value::is_true))
        }
        other => *other == JoinConstraint::None,
    };
    let mut array = Binder::new(&scope, "UNNEST").bind(written)?;
    at.refuse(&[
        (!unconditional, "a condition on UNNEST other than ON true"),
        (array.uses_window(), "UNNEST of a window's bounds"),
    ])?;
    if array.ty == Type::Json {
        array = coercion::cast(array, &Type::Array(Box::new(Type::Json)), Op::Cast, at)?;
    }
    let Type::Array(element) = array.ty.clone() else {
        return Err(at.error(format!("UNNEST takes an array, not {}", array.ty)));
    };
    let table = alias.as_ref().map_or("unnest", |alias| &alias.name.value);
    let (table, name) = match alias.as_ref().map_or(&[][..], |alias| &alias.columns) {
        [] => ("", table),
        [column] => (table, column.name.value.as_str()),
        _ => return Err(at.error("UNNEST gives one column")),
    };
    let expr = Expr::column(plan.columns.len(), &element);
    scope.fields.push(Field {
        table: table.to_owned(),
        name: name.to_owned(),
        expr,
        visibility: Visibility::Everywhere,
    });
    let step = Step::Unnest { array, kept: (0..plan.columns.len()).collect(), outer: outer == Outer::Left };
    Ok((plan.then(step, Some(Column::new(name, *element)), at), scope))
}
