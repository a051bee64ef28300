//! Expressions.

use sqlparser::ast::{self, AccessExpr, BinaryOperator, Expr as E, Ident, UnaryOperator};

use super::{
    Bound,
    calls::call,
    coercion::{self, compare, node, unify},
    grouping::Collected,
    literals, place_of,
    scope::Scope,
    too_deep,
};
use crate::{
    error::Place,
    expr::{Comparison, Expr, Op},
    limits::MAX_DEPTH,
    syntax::{bind_type, check_word},
    types::{Column, Type, same_name},
    value::Value,
};

/// Binds the expressions of one clause.
pub(super) struct Binder<'a> {
    pub scope: &'a Scope,
    /// For messages.
    pub clause: &'static str,
    /// Takes aggregates and `row_number()`, where they are allowed.
    pub collected: Option<&'a mut Collected>,
    /// The select list, whose names count where no column has them.
    pub aliases: &'a [(String, Expr)],
    pub depth: usize,
}

/// An expression that reads no column.
pub(crate) fn bind_constant(expr: &ast::Expr, clause: &'static str) -> Bound<Expr> {
    Binder::new(&Scope::default(), clause).bind(expr)
}

fn text(text: &str) -> Expr {
    Expr::literal(Value::text(text), Type::Text)
}

fn negated_if(negated: bool, expr: Expr, at: Place) -> Bound<Expr> {
    if negated { call("NOT", vec![expr], at) } else { Ok(expr) }
}

impl<'a> Binder<'a> {
    pub fn new(scope: &'a Scope, clause: &'static str) -> Self {
        Self { scope, clause, collected: None, aliases: &[], depth: 0 }
    }

    pub fn bind(&mut self, expr: &ast::Expr) -> Bound<Expr> {
        let at = place_of(expr);
        if self.depth >= MAX_DEPTH {
            return Err(too_deep(at));
        }
        self.depth += 1;
        let bound = self.value(expr, at);
        self.depth -= 1;
        bound.map_err(|error| error.or_at(at))
    }

    pub fn condition(&mut self, expr: &ast::Expr) -> Bound<Expr> {
        coercion::condition(self.bind(expr)?, place_of(expr))
    }

    pub fn all<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> Bound<Vec<Expr>> {
        exprs.into_iter().map(|expr| self.bind(expr)).collect()
    }

    fn call<'e>(
        &mut self,
        name: &str,
        args: impl IntoIterator<Item = &'e ast::Expr>,
        at: Place,
    ) -> Bound<Expr> {
        call(name, self.all(args)?, at)
    }

    fn value(&mut self, expr: &ast::Expr, at: Place) -> Bound<Expr> {
        match expr {
            E::Identifier(name) => self.path(&[name]),
            E::CompoundIdentifier(parts) => self.path(&Vec::from_iter(parts)),
            E::Nested(inner) => self.bind(inner),
            E::Value(value) => literals::literal(&value.value, at),
            E::BinaryOp { left, op, right } => self.binary(left, op, right, at),
            E::Function(function) => self.function(function, at),
            _ => self.construct(expr, at),
        }
    }

    fn construct(&mut self, expr: &ast::Expr, at: Place) -> Bound<Expr> {
        match expr {
            E::CompoundFieldAccess { root, access_chain } => self.access(root, access_chain, at),
            E::UnaryOp { op, expr } => self.unary(op, expr, at),
            E::Interval(interval) => literals::interval(interval),
            E::TypedString(typed) => {
                let ty = bind_type(&typed.data_type, at)?;
                coercion::cast(literals::literal(&typed.value.value, at)?, &ty, Op::Cast, at)
            }
            E::Cast { kind, expr, data_type, format: None } => {
                let lenient = matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast);
                let op = if lenient { Op::TryCast } else { Op::Cast };
                coercion::cast(self.bind(expr)?, &bind_type(data_type, at)?, op, at)
            }
            E::Case { operand, conditions, else_result, .. } => {
                self.case(operand.as_deref(), conditions, else_result.as_deref(), at)
            }
            E::Array(array) => {
                let (elements, ty) = unify(self.all(&array.elem)?, at)?;
                node(Op::List, elements, Type::Array(Box::new(ty)), at)
            }
            E::Dictionary(fields) => self.structure(fields, at),
            _ => self.predicate(expr, at),
        }
    }

    fn predicate(&mut self, expr: &ast::Expr, at: Place) -> Bound<Expr> {
        let negated =
            matches!(expr, E::IsNotNull(_) | E::IsNotTrue(_) | E::IsNotFalse(_) | E::IsDistinctFrom(..));
        let mut is = |tested: &ast::Expr, wanted: Expr| {
            negated_if(negated, call("IS", vec![self.bind(tested)?, wanted], at)?, at)
        };
        let truth = |truth| Expr::literal(Value::Boolean(truth), Type::Boolean);
        match expr {
            E::IsNull(tested) | E::IsNotNull(tested) => is(tested, Expr::null(&Type::Null)),
            E::IsTrue(tested) | E::IsNotTrue(tested) => is(tested, truth(true)),
            E::IsFalse(tested) | E::IsNotFalse(tested) => is(tested, truth(false)),
            E::IsDistinctFrom(left, right) | E::IsNotDistinctFrom(left, right) => {
                negated_if(negated, self.call("IS", [&**left, right], at)?, at)
            }
            E::In { expr, target: ast::InTarget::List(list), negated, .. } => {
                let args = unify(self.all([&**expr].into_iter().chain(list))?, at)?.0;
                negated_if(*negated, node(Op::In, args, Type::Boolean, at)?, at)
            }
            E::Between { expr, negated, low, high } => {
                let tested = self.bind(expr)?;
                let low = compare(Comparison::AtLeast, self.scope.copy(&tested, at)?, self.bind(low)?, at)?;
                let high = compare(Comparison::AtMost, tested, self.bind(high)?, at)?;
                negated_if(*negated, node(Op::And, vec![low, high], Type::Boolean, at)?, at)
            }
            E::Like { negated, any: false, expr: tested, pattern, escape_char }
            | E::ILike { negated, any: false, expr: tested, pattern, escape_char } => {
                let name = if matches!(expr, E::Like { .. }) { "LIKE" } else { "ILIKE" };
                let args = [&**tested, pattern].into_iter().chain(escape_char.as_deref());
                negated_if(*negated, self.call(name, args, at)?, at)
            }
            _ => self.keyword_function(expr, at),
        }
    }

    /// The functions that have a syntax of their own.
    fn keyword_function(&mut self, expr: &ast::Expr, at: Place) -> Bound<Expr> {
        use ast::{CeilFloorKind::DateTimeField as To, DateTimeField::NoDateTime};
        match expr {
            E::Extract { field, expr, .. } => {
                call("date_part", vec![text(field.to_string().trim_matches('\'')), self.bind(expr)?], at)
            }
            E::Ceil { expr, field: To(NoDateTime) } => self.call("ceil", [&**expr], at),
            E::Floor { expr, field: To(NoDateTime) } => self.call("floor", [&**expr], at),
            E::Position { expr, r#in } => self.call("strpos", [&**r#in, expr], at),
            E::AtTimeZone { timestamp, time_zone } => self.call("timezone", [&**time_zone, timestamp], at),
            E::Substring { expr, substring_from: Some(from), substring_for, .. } => {
                self.call("substr", [&**expr, from].into_iter().chain(substring_for.as_deref()), at)
            }
            E::Trim { trim_where, trim_what, expr, trim_characters } => {
                let name = match trim_where {
                    Some(ast::TrimWhereField::Leading) => "ltrim",
                    Some(ast::TrimWhereField::Trailing) => "rtrim",
                    _ => "trim",
                };
                let characters = trim_what.as_deref().into_iter().chain(trim_characters.iter().flatten());
                self.call(name, [&**expr].into_iter().chain(characters), at)
            }
            E::Subquery(_) | E::Exists { .. } | E::In { .. } => {
                Err(at.error("a subquery in an expression is not supported; put it in FROM and join it"))
            }
            E::Rollup(_) | E::Cube(_) | E::GroupingSets(_) => {
                Err(at.unsupported("ROLLUP, CUBE or GROUPING SETS"))
            }
            E::AnyOp { .. } | E::AllOp { .. } => Err(at.unsupported("ANY or ALL")),
            E::SimilarTo { .. } | E::RLike { .. } => {
                Err(at.error("SIMILAR TO or RLIKE is not supported; use regexp_matches"))
            }
            E::Collate { .. } => Err(at.unsupported("COLLATE")),
            E::Tuple(_) | E::Struct { .. } => {
                Err(at.error("a row value is not supported; write a struct as {'name': value}"))
            }
            E::Ceil { .. } | E::Floor { .. } => {
                Err(at.error("CEIL or FLOOR to a unit is not supported; use date_trunc"))
            }
            _ => Err(at.unsupported("this kind of expression")),
        }
    }

    fn unary(&mut self, op: &UnaryOperator, operand: &ast::Expr, at: Place) -> Bound<Expr> {
        match (op, operand) {
            (
                UnaryOperator::Minus,
                E::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), .. }),
            ) => literals::number(&format!("-{digits}"), at),
            (UnaryOperator::Minus, _) => self.call("-", [operand], at),
            (UnaryOperator::Plus, _) => call("-", vec![self.call("-", [operand], at)?], at),
            (UnaryOperator::Not, _) => call("NOT", vec![self.condition(operand)?], at),
            _ => Err(at.unsupported(format_args!("the operator {op}"))),
        }
    }

    fn binary(&mut self, left: &ast::Expr, op: &BinaryOperator, right: &ast::Expr, at: Place) -> Bound<Expr> {
        use BinaryOperator as B;
        let comparison = match op {
            B::Eq => Comparison::Equal,
            B::NotEq => Comparison::NotEqual,
            B::Lt => Comparison::Less,
            B::LtEq => Comparison::AtMost,
            B::Gt => Comparison::Greater,
            B::GtEq => Comparison::AtLeast,
            B::And | B::Or => return self.chain(left, op, right, at),
            B::Arrow => return self.call("json_extract", [left, right], at),
            B::LongArrow => return self.call("json_extract_string", [left, right], at),
            B::Plus
            | B::Minus
            | B::Multiply
            | B::Divide
            | B::Modulo
            | B::DuckIntegerDivide
            | B::StringConcat => {
                return self.call(&op.to_string(), [left, right], at);
            }
            _ => return Err(at.unsupported(format_args!("the operator {op}"))),
        };
        compare(comparison, self.bind(left)?, self.bind(right)?, at)
    }

    /// A run of `AND` or of `OR` is one expression, however long.
    fn chain<'e>(
        &mut self,
        mut left: &'e ast::Expr,
        op: &BinaryOperator,
        right: &'e ast::Expr,
        at: Place,
    ) -> Bound<Expr> {
        let mut terms = vec![right];
        while let E::BinaryOp { left: rest, op: same, right } = left
            && same == op
        {
            terms.push(right);
            left = rest;
        }
        terms.push(left);
        let terms = terms.into_iter().rev().map(|term| self.condition(term)).collect::<Bound<_>>()?;
        node(if *op == BinaryOperator::And { Op::And } else { Op::Or }, terms, Type::Boolean, at)
    }

    fn case(
        &mut self,
        operand: Option<&E>,
        arms: &[ast::CaseWhen],
        otherwise: Option<&E>,
        at: Place,
    ) -> Bound<Expr> {
        let operand = operand.map(|operand| self.bind(operand)).transpose()?;
        let condition = |arm: &ast::CaseWhen| match &operand {
            Some(operand) => {
                compare(Comparison::Equal, self.scope.copy(operand, at)?, self.bind(&arm.condition)?, at)
            }
            None => self.condition(&arm.condition),
        };
        let conditions = arms.iter().map(condition).collect::<Bound<Vec<_>>>()?;
        let mut results = self.all(arms.iter().map(|arm| &arm.result).chain(otherwise))?;
        results.resize(conditions.len() + 1, Expr::null(&Type::Null));
        coercion::case(conditions, results, at)
    }

    fn structure(&mut self, written: &[ast::DictionaryField], at: Place) -> Bound<Expr> {
        written.iter().try_for_each(|field| check_word(&field.key.value, at))?;
        let values = self.all(written.iter().map(|field| &*field.value))?;
        let fields =
            written.iter().zip(&values).map(|(field, value)| Column::new(&field.key.value, value.ty.clone()));
        let fields: Vec<_> = fields.collect();
        if (1..fields.len()).any(|n| fields[..n].iter().any(|other| same_name(&other.name, &fields[n].name)))
        {
            return Err(at.error("two fields have the same name"));
        }
        node(Op::List, values, Type::Struct(fields.into()), at)
    }

    /// A column, perhaps after its table, and then fields of it.
    fn path(&mut self, parts: &[&Ident]) -> Bound<Expr> {
        let (table, name, fields) = match parts {
            [table, name, fields @ ..] if self.scope.has_table(&table.value) || !self.scope.has(table) => {
                self.scope.check_table(table)?;
                (Some(*table), *name, fields)
            }
            [name, fields @ ..] => (None, *name, fields),
            [] => return Err(Place::default().error("expected a name")),
        };
        if fields.len() > MAX_DEPTH {
            return Err(too_deep(name.span.into()));
        }
        let alias = self.aliases.iter().find(|(alias, _)| same_name(alias, &name.value));
        let column = match alias {
            Some((_, expr)) if table.is_none() && !self.scope.has(name) => {
                self.scope.copy(expr, name.span.into())?
            }
            _ => self.scope.fields[self.scope.find(table, name)?].expr.clone(),
        };
        fields.iter().try_fold(column, |of, name| field(of, name))
    }

    fn access(&mut self, root: &ast::Expr, chain: &[AccessExpr], at: Place) -> Bound<Expr> {
        if chain.len() + self.depth > MAX_DEPTH {
            return Err(too_deep(at));
        }
        let (mut rest, mut value) = (chain, None);
        if let E::Identifier(first) = root {
            let mut path = vec![first];
            while let [AccessExpr::Dot(E::Identifier(name)), tail @ ..] = rest {
                path.push(name);
                rest = tail;
            }
            value = Some(self.path(&path)?);
        }
        let value = value.map_or_else(|| self.bind(root), Ok)?;
        rest.iter().try_fold(value, |of, step| match step {
            AccessExpr::Dot(E::Identifier(name)) => field(of, name),
            AccessExpr::Subscript(ast::Subscript::Index { index }) => {
                call(if of.ty == Type::Json { "json_extract" } else { "[]" }, vec![of, self.bind(index)?], at)
            }
            AccessExpr::Subscript(_) => Err(at.unsupported("a slice")),
            AccessExpr::Dot(_) => Err(at.error("expected a field's name after the dot")),
        })
    }
}

fn field(of: Expr, name: &Ident) -> Bound<Expr> {
    let at = Place::from(name.span);
    match &of.ty {
        Type::Json => call("json_extract", vec![of, text(&name.value)], at),
        Type::Struct(fields) => {
            let index = fields.iter().position(|field| same_name(&field.name, &name.value));
            let index =
                index.ok_or_else(|| at.unknown("field", &name.value, fields.iter().map(Column::name)))?;
            let ty = fields[index].ty.clone();
            node(Op::Field(index), vec![of], ty, at)
        }
        other => Err(at.error(format!("{other} has no fields"))),
    }
}
