//! Choosing a function by its name and the types of its arguments.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr};

use super::{
    Bound,
    coercion::{self, common_type, is_quoted, node, widen},
    exprs::Binder,
    grouping::AGGREGATES,
    plain_name,
};
use crate::{
    cast::part,
    error::Place,
    expr::{Call, Expr, Op},
    functions::{self, ALIASES, Function, compile_pattern},
    types::Type,
};

/// The functions that are not in the table, because they evaluate only some of their arguments.
const LAZY: [&str; 2] = ["coalesce", "if"];

/// The arguments of a call, with `None` for `*`.
pub(super) fn arguments(args: &[FunctionArg], at: Place) -> Bound<Vec<Option<&ast::Expr>>> {
    let mut found = Vec::new();
    for arg in args {
        found.push(match arg {
            FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => Some(expr),
            FunctionArg::Unnamed(FunctionArgExpr::Wildcard) => None,
            _ => return Err(at.unsupported("a named or qualified argument")),
        });
    }
    Ok(found)
}

impl Binder<'_> {
    pub(super) fn function(&mut self, written: &ast::Function, at: Place) -> Bound<Expr> {
        let name = plain_name(&written.name)?.value.to_lowercase();
        let name = ALIASES.iter().find(|(alias, _)| *alias == name).map_or(&*name, |(_, name)| name);
        if ["now", "current_timestamp", "current_date", "random", "uuid"].contains(&name) {
            let advice = "results must depend on the input alone; _timestamp is a record's time";
            return Err(at.error(format!("{name} is not supported: {advice}")));
        }
        let ast::FunctionArguments::List(list) = &written.args else {
            return Err(at.unsupported(format_args!("{name} without a list of values")));
        };
        at.refuse(&[
            (!written.within_group.is_empty(), "WITHIN GROUP"),
            (written.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (written.parameters != ast::FunctionArguments::None, "a second list of arguments"),
        ])?;
        if written.over.is_some() || crate::ranking::Numbering::named(name).is_some() {
            return self.ranking(name, written, list, at);
        }
        if AGGREGATES.contains(&name) {
            return self.aggregate(name, written, list, at);
        }
        if name == "unnest" {
            return Err(at.error("UNNEST belongs in FROM, as in FROM orders, UNNEST(items) AS t(item)"));
        }
        if !LAZY.contains(&name) && functions::all().all(|function| function.name() != name) {
            let named =
                functions::all().map(Function::name).filter(|name| name.starts_with(char::is_lowercase));
            return Err(at.unknown("function", name, named.chain(AGGREGATES).chain(LAZY)));
        }
        let args: Option<Vec<_>> = arguments(&list.args, at)?.into_iter().collect();
        let plain = written.filter.is_none() && list.duplicate_treatment.is_none() && list.clauses.is_empty();
        let args = args
            .filter(|_| plain)
            .ok_or_else(|| at.error(format!("{name} is no aggregate, and takes plain values")))?;
        let mut args = self.all(args)?;
        match (name, args.len()) {
            ("coalesce", 1..) => coercion::coalesce(args, at),
            ("if", 3) => coercion::case(vec![coercion::condition(args.remove(0), at)?], args, at),
            ("coalesce" | "if", count) => Err(at.error(format!("{name} cannot take {count} arguments"))),
            _ => call(name, args, at),
        }
    }
}

pub(super) fn call(name: &str, args: Vec<Expr>, at: Place) -> Bound<Expr> {
    let candidates = || functions::all().filter(|function| function.name() == name);
    // A quoted literal is text if that fits, and otherwise whatever does.
    let chosen = [false, true].into_iter().find_map(|loosely| {
        candidates().find_map(|function| Some((function, fit(function, &args, loosely)?)))
    });
    let Some((function, types)) = chosen else {
        let found: Vec<_> = args.iter().map(|arg| arg.ty.to_string()).collect();
        let forms: Vec<_> =
            candidates().map(|function| format!("({})", function.parameters().join(", "))).collect();
        return Err(at.error(format!(
            "{name} cannot take ({}); it takes {}",
            found.join(", "),
            forms.join(" or ")
        )));
    };
    let args = args.into_iter().zip(&types).map(|(arg, ty)| widen(arg, ty, at)).collect::<Bound<Vec<_>>>()?;
    let ty = match function.result() {
        "T" | "first" => types[0].clone(),
        "element" => part(&types[0], 0).clone(),
        "decimal" => Type::decimal((function.scale)(&args)),
        result => named_type(result).unwrap_or(Type::Null),
    };
    let mut regex = None;
    if let Some(kind @ ("regex" | "like" | "ilike")) = function.parameters().get(1).copied() {
        let escape =
            args.get(2).filter(|_| kind != "regex").map_or(Some(""), |arg| Some(arg.as_literal()?.as_str()));
        let constant = args[1].as_literal().zip(escape);
        let compiled = constant.map(|(pattern, escape)| compile_pattern(kind, pattern.as_str(), escape));
        regex = compiled.transpose().map_err(|error| at.error(error.to_string()))?;
    }
    let expr = node(Op::Call(Call { function, regex }), args, ty, at)?;
    check_constant_words(name, &expr, at)?;
    Ok(expr)
}

/// Tries a call whose unit, zone or path is constant on a harmless value, so that a misspelt one is refused now.
fn check_constant_words(name: &str, call: &Expr, at: Place) -> Bound<()> {
    use crate::value::Value;
    if ![
        "date_trunc",
        "date_part",
        "date_diff",
        "timezone",
        "strftime",
        "json_extract",
        "json_extract_string",
    ]
    .contains(&name)
    {
        return Ok(());
    }
    let mut trial = call.clone();
    for arg in trial.args.iter_mut().filter(|arg| arg.as_literal().is_none()) {
        let harmless = match arg.ty {
            Type::Timestamp => Value::Timestamp(0),
            Type::Json => Value::Json("{}".into()),
            _ => Value::Null,
        };
        *arg = Expr::literal(harmless, arg.ty.clone());
    }
    trial.eval(&[]).map(drop).map_err(|error| at.error(error.to_string()))
}

fn named_type(name: &str) -> Option<Type> {
    Some(match name {
        "boolean" => Type::Boolean,
        "bigint" => Type::BigInt,
        "double" => Type::Double,
        "text" | "regex" | "like" | "ilike" => Type::Text,
        "bytes" => Type::Bytes,
        "timestamp" => Type::Timestamp,
        "date" => Type::Date,
        "interval" => Type::Interval,
        "json" => Type::Json,
        _ => Type::Array(Box::new(named_type(name.strip_suffix("[]")?)?)),
    })
}

/// The type that each argument must be given, if the function can take them.
fn fit(function: &Function, args: &[Expr], loosely: bool) -> Option<Vec<Type>> {
    let parameters = function.parameters();
    let required = parameters.iter().filter(|parameter| !parameter.ends_with('?')).count();
    let repeats = parameters.last().is_some_and(|last| last.ends_with("..."));
    if args.len() < required || (args.len() > parameters.len() && !repeats) {
        return None;
    }
    let type_for = |(index, arg): (usize, &Expr)| {
        let wanted = match parameters[index.min(parameters.len() - 1)].trim_end_matches(['?', '.']) {
            "any" => arg.ty.clone(),
            "array" => Some(arg.ty.clone()).filter(|ty| matches!(ty, Type::Array(_) | Type::Null))?,
            "T" => return common_type(args.iter()).ok(),
            // The widest type whose values are held as the elements are.
            "element" => match part(&args[0].ty, 0) {
                Type::Int => Type::BigInt,
                Type::Decimal { scale, .. } => Type::decimal(*scale),
                element => element.clone(),
            },
            "decimal" if matches!(arg.ty, Type::Decimal { .. }) => arg.ty.clone(),
            "decimal" => Type::decimal(0),
            "json" if arg.ty == Type::Text => return Some(Type::Json),
            name => named_type(name)?,
        };
        let parses = || {
            loosely
                && is_quoted(arg)
                && !wanted.is_number()
                && widen(arg.clone(), &wanted, Place::default()).is_ok()
        };
        (arg.ty.common(&wanted).as_ref() == Some(&wanted) || parses()).then_some(wanted)
    };
    args.iter().enumerate().map(type_for).collect()
}
