//! The columns that an expression can name.

use std::cell::Cell;

use sqlparser::ast::Ident;

use super::Bound;
use crate::{
    error::Place,
    expr::Expr,
    limits::MAX_EXPRESSION_PARTS,
    plan::{Plan, Window},
    types::same_name,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Scope {
    pub fields: Vec<Field>,
    /// The windows that `window_start` and `window_end` stand for, until they are grouped by.
    pub window: Option<(Window, Place)>,
    /// How many parts of expressions have been written out again.
    pub copied: Cell<usize>,
}

#[derive(Clone, Debug)]
pub(super) struct Field {
    pub table: String,
    pub name: String,
    pub expr: Expr,
    pub visibility: Visibility,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Visibility {
    Everywhere,
    /// Left out of `*`.
    ByName,
    /// Only with its table's name, because `USING` merged it with another.
    Qualified,
}

impl Scope {
    /// A plan's columns, of which the first `shown` are in `*`.
    pub fn of(plan: &Plan, table: &str, shown: usize) -> Self {
        let field = |(index, (name, expr))| {
            let visibility = if index < shown { Visibility::Everywhere } else { Visibility::ByName };
            Field { table: table.to_owned(), name, expr, visibility }
        };
        Self { fields: plan.named_columns().into_iter().enumerate().map(field).collect(), ..Self::default() }
    }

    /// Repeats an expression. A few tokens can ask for very many copies, so they are counted before they are made.
    pub fn copy(&self, expr: &Expr, at: Place) -> Bound<Expr> {
        self.copied.update(|copied| copied + expr.nodes());
        if self.copied.get() > MAX_EXPRESSION_PARTS {
            return Err(at.error(format!(
                "aliases, BETWEEN and CASE repeat more than {MAX_EXPRESSION_PARTS} parts; compute them in a subquery"
            )));
        }
        Ok(expr.clone())
    }

    pub fn has_table(&self, table: &str) -> bool {
        self.fields.iter().any(|field| same_name(&field.table, table))
    }

    fn candidates<'a>(&'a self, table: Option<&'a Ident>) -> impl Iterator<Item = (usize, &'a Field)> {
        self.fields.iter().enumerate().filter(move |(_, field)| match table {
            Some(table) => same_name(&field.table, &table.value),
            None => field.visibility != Visibility::Qualified,
        })
    }

    pub fn has(&self, name: &Ident) -> bool {
        self.candidates(None).any(|(_, field)| same_name(&field.name, &name.value))
    }

    /// The place in `fields` of the one column with this name.
    pub fn find(&self, table: Option<&Ident>, name: &Ident) -> Bound<usize> {
        let at = Place::from(name.span);
        let mut found = self.candidates(table).filter(|(_, field)| same_name(&field.name, &name.value));
        match (found.next(), found.next()) {
            (Some((index, _)), None) => Ok(index),
            (Some((_, one)), Some((_, other))) => Err(at.error(format!(
                "column {0} is ambiguous; write {1}.{0} or {2}.{0}",
                name.value, one.table, other.table
            ))),
            (None, _) if ["window_start", "window_end"].iter().any(|bound| same_name(bound, &name.value)) => {
                Err(at.error(format!(
                    "{} needs a window, as in FROM tumble(stream, INTERVAL '1 hour')",
                    name.value
                )))
            }
            (None, _) => {
                let known =
                    self.candidates(table).filter(|(_, field)| field.visibility != Visibility::ByName);
                Err(at.unknown("column", &name.value, known.map(|(_, field)| field.name.as_str())))
            }
        }
    }

    pub fn check_table(&self, table: &Ident) -> Bound<()> {
        if self.has_table(&table.value) {
            return Ok(());
        }
        let known = self.fields.iter().map(|field| field.table.as_str()).filter(|name| !name.is_empty());
        Err(Place::from(table.span).unknown("table or alias", &table.value, known))
    }

    /// What `*` or `table.*` stands for.
    pub fn star(&self, table: Option<&Ident>) -> Vec<(String, Expr)> {
        let shown = self.candidates(table).filter(|(_, field)| field.visibility != Visibility::ByName);
        shown.map(|(_, field)| (field.name.clone(), field.expr.clone())).collect()
    }

    pub fn shifted(mut self, by: usize) -> Self {
        self.fields.iter_mut().for_each(|field| field.expr.renumber(|index| index + by));
        self
    }
}
