//! Plans as text.

use crate::{
    aggregate::AggregateCall,
    cast,
    expr::{Comparison, Expr, Op},
    plan::{Method, Plan, Step, Window},
    ranking::{Numbering, SortKey},
    time::Interval,
    types::{Column, Type},
    value::Value,
};

fn list(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    parts.into_iter().collect::<Vec<_>>().join(separator)
}

fn length(millis: i64) -> Interval {
    Interval { months: 0, millis }
}

pub(crate) fn expression(expr: &Expr, columns: &[Column]) -> String {
    let args: Vec<_> = expr.args.iter().map(|arg| expression(arg, columns)).collect();
    let call = |name: &str| format!("{name}({})", args.join(", "));
    let infix = |operator: &str| format!("({})", args.join(&format!(" {operator} ")));
    match &expr.op {
        Op::Column(index) => columns.get(*index).map_or_else(String::new, |column| column.name.clone()),
        Op::Literal(value @ (Value::Null | Value::Boolean(_))) => cast::to_text(value, &expr.ty).into_owned(),
        Op::Literal(value) if expr.ty.is_number() => cast::to_text(value, &expr.ty).into_owned(),
        Op::Literal(value) => format!("'{}'", cast::to_text(value, &expr.ty)),
        Op::And => infix("AND"),
        Op::Or => infix("OR"),
        Op::Compare(comparison) => infix(match comparison {
            Comparison::Equal => "=",
            Comparison::NotEqual => "<>",
            Comparison::Less => "<",
            Comparison::AtMost => "<=",
            Comparison::Greater => ">",
            Comparison::AtLeast => ">=",
        }),
        Op::In => format!("({} IN ({}))", args[0], args[1..].join(", ")),
        Op::Cast => format!("CAST({} AS {})", args[0], expr.ty),
        Op::TryCast => format!("TRY_CAST({} AS {})", args[0], expr.ty),
        Op::List => format!("[{}]", args.join(", ")),
        Op::Field(index) => match &expr.args[0].ty {
            Type::Struct(fields) => format!("{}.{}", args[0], fields[*index].name),
            _ => call("field"),
        },
        Op::Call(called) => match called.function.name() {
            name if args.len() == 2 && !name.starts_with(char::is_lowercase) => infix(name),
            name => call(name),
        },
        other => call(&format!("{other:?}").to_lowercase()),
    }
}

pub(crate) fn sort_key(key: &SortKey, columns: &[Column]) -> String {
    let direction = if key.descending { " DESC" } else { "" };
    format!(
        "{}{direction}{}",
        expression(&key.expr, columns),
        if key.nulls_first { " NULLS FIRST" } else { "" }
    )
}

fn call(call: &AggregateCall, argument: impl Fn(&Expr) -> String) -> String {
    let (name, distinct) =
        (format!("{:?}", call.function).to_lowercase(), if call.distinct { "DISTINCT " } else { "" });
    format!("{name}({distinct}{})", call.argument.as_ref().map_or_else(|| "*".to_owned(), argument))
}

fn window(window: Option<&Window>) -> String {
    match window {
        None => String::new(),
        Some(Window::Hop { size, advance }) if size == advance => format!(" in windows of {}", length(*size)),
        Some(Window::Hop { size, advance }) => {
            format!(" in windows of {} every {}", length(*size), length(*advance))
        }
        Some(Window::Slide { size }) => format!(" in sliding windows of {}", length(*size)),
        Some(Window::Session { gap }) => format!(" in sessions with gaps of {}", length(*gap)),
        Some(Window::Calendar { unit, zone }) => format!(" in each {unit} of {zone}"),
    }
}

/// Expressions whose values are stored, each with its type.
pub(crate) fn typed(exprs: &[Expr], columns: &[Column]) -> String {
    list(exprs.iter().map(|expr| format!("{} {}", expression(expr, columns), expr.ty)), ", ")
}

/// What an aggregate's state holds.
pub(crate) fn describe_groups(
    keys: &[Expr],
    calls: &[AggregateCall],
    windows: Option<&Window>,
    columns: &[Column],
) -> String {
    let argument = |argument: &Expr| typed(std::slice::from_ref(argument), columns);
    let calls = list(calls.iter().map(|each| call(each, argument)), ", ");
    format!("{calls} by [{}]{}", typed(keys, columns), window(windows))
}

/// One line for each step, indented under the step that it feeds.
pub(crate) fn lines(plan: &Plan) -> Vec<String> {
    let below = plan.inputs.iter().flat_map(lines).map(|line| format!("  {line}"));
    [line(plan)].into_iter().chain(below).collect()
}

pub(crate) fn line(plan: &Plan) -> String {
    let input = plan.inputs.first().map_or(&[][..], |input| &input.columns);
    let one = |expr: &Expr| expression(expr, input);
    let all = |exprs: &[Expr]| list(exprs.iter().map(one), ", ");
    match &plan.step {
        Step::Scan { relation, .. } => {
            format!(
                "read {} {} ({})",
                relation.kind.word(),
                relation.name,
                list(plan.columns.iter().map(|column| column.name.clone()), ", ")
            )
        }
        Step::Once => "one row".to_owned(),
        Step::Filter(condition) => format!("filter {}", one(condition)),
        Step::Project(exprs) => format!("select {}", all(exprs)),
        Step::Unnest { array, .. } => format!("unnest {}", one(array)),
        Step::Stamp => "add the record's timestamp".to_owned(),
        Step::Changes => "changes".to_owned(),
        Step::Union => "union all".to_owned(),
        Step::Aggregate { keys, calls, window: windows } => {
            format!(
                "group by [{}]{}: {}",
                all(keys),
                window(windows.as_ref()),
                list(calls.iter().map(|each| call(each, one)), ", ")
            )
        }
        Step::Rank { partition, order, limit } => {
            let ties = if order.numbering == Numbering::Rank { " with ties" } else { "" };
            let first = limit.map_or_else(String::new, |limit| format!(", keeping {limit}{ties}"));
            format!(
                "sort by {} within [{}]{first}",
                list(order.keys.iter().map(|key| sort_key(key, input)), ", "),
                all(partition)
            )
        }
        Step::Limit { skip, take } => format!("skip {skip}, take {take}"),
        Step::Join(join) => {
            let method = match &join.method {
                Method::Lookup => "stream with table".to_owned(),
                Method::PrimaryKey => "tables by primary key".to_owned(),
                Method::ForeignKey => "tables by foreign key".to_owned(),
                Method::InMemory { .. } => "in memory".to_owned(),
                Method::Streams { before, after, .. } => {
                    format!("streams from {} to {}", length(-before), length(*after))
                }
            };
            let rest = join
                .condition
                .as_ref()
                .map_or_else(String::new, |rest| format!(" if {}", expression(rest, &plan.columns)));
            format!(
                "{} join {method} on [{}]{rest}",
                format!("{:?}", join.sides).to_lowercase(),
                all(&join.left_key)
            )
        }
    }
}
