//! A query as a tree of relational steps, which becomes a job's topology or is run on the spot.

use std::sync::Arc;

use crate::{
    aggregate::AggregateCall,
    catalog::{Kind, Relation},
    error::Place,
    expr::{Expr, Op},
    ranking::{Numbering, Order},
    types::{Column, Type},
};

#[derive(Clone, Debug)]
pub(crate) struct Plan {
    pub step: Step,
    pub inputs: Vec<Plan>,
    pub columns: Vec<Column>,
    pub at: Place,
}

#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// These of the relation's readable columns.
    Scan {
        relation: Arc<Relation>,
        picked: Vec<usize>,
    },
    /// One row with no columns, for a `SELECT` without `FROM`.
    Once,
    Filter(Expr),
    Project(Vec<Expr>),
    /// The `kept` columns, then an element of the array.
    Unnest {
        array: Expr,
        kept: Vec<usize>,
        outer: bool,
    },
    /// The input's columns, then the record's timestamp.
    Stamp,
    /// The input's columns, then `insert`, `update` or `delete`.
    Changes,
    /// The keys, the calls' results, and then the start and end of any window.
    Aggregate {
        keys: Vec<Expr>,
        calls: Vec<AggregateCall>,
        window: Option<Window>,
    },
    /// The columns of both inputs.
    Join(Join),
    Union,
    /// The input's columns, then the row's number in its partition.
    Rank {
        partition: Vec<Expr>,
        order: Order,
        limit: Option<u64>,
    },
    Limit {
        skip: u64,
        take: u64,
    },
}

/// Lengths are in milliseconds.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Window {
    Hop {
        size: i64,
        advance: i64,
    },
    Slide {
        size: i64,
    },
    Session {
        gap: i64,
    },
    /// One `day`, `week`, `month` or `year` of a time zone.
    Calendar {
        unit: &'static str,
        zone: String,
    },
}

#[derive(Clone, Debug)]
pub(crate) struct Join {
    pub method: Method,
    pub sides: Sides,
    /// What to match, from a left row.
    pub left_key: Vec<Expr>,
    /// What else must hold for a pair of rows.
    pub condition: Option<Expr>,
}

#[derive(Clone, Debug)]
pub(crate) enum Method {
    /// A stream's row finds a table's by its key.
    Lookup,
    PrimaryKey,
    ForeignKey,
    /// A right row matches from `before` a left one until `after` it.
    Streams {
        right_key: Vec<Expr>,
        before: i64,
        after: i64,
    },
    /// In a query, which first reads all the right rows.
    InMemory {
        right_key: Vec<Expr>,
    },
}

/// Whose rows are kept without a match.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sides {
    Inner,
    Left,
    Full,
}

impl Plan {
    pub fn scan(relation: &Arc<Relation>, at: Place) -> Self {
        let columns = relation.readable_columns();
        let step = Step::Scan { relation: Arc::clone(relation), picked: (0..columns.len()).collect() };
        Self { step, inputs: Vec::new(), columns, at }
    }

    /// A step that keeps the columns, and adds any in `more`.
    pub fn then(self, step: Step, more: Option<Column>, at: Place) -> Self {
        Self { step, columns: self.columns.iter().cloned().chain(more).collect(), inputs: vec![self], at }
    }

    pub fn project(self, named: Vec<(String, Expr)>) -> Self {
        let columns = named.iter().map(|(name, expr)| Column::new(name, expr.ty.clone())).collect();
        let step = Step::Project(named.into_iter().map(|(_, expr)| expr).collect());
        Self { step, columns, at: self.at, inputs: vec![self] }
    }

    pub fn filter(mut self, condition: Expr) -> Self {
        use crate::expr::Comparison::{AtMost, Equal, Less};
        for conjunct in condition.clone().conjuncts() {
            let (Op::Compare(comparison), [left, right]) = (&conjunct.op, &conjunct.args[..]) else {
                continue;
            };
            for (comparison, column, bound) in
                [(*comparison, left, right), (comparison.flipped(), right, left)]
            {
                if let (Less | AtMost | Equal, Some(column), Some(bound)) =
                    (comparison, column.as_column(), bound.as_literal())
                {
                    self.limit_rank(
                        column,
                        bound.as_int().saturating_sub((comparison == Less).into()).max(0) as u64,
                    );
                }
            }
        }
        let at = self.at;
        self.then(Step::Filter(condition), None, at)
    }

    /// If a column is a row number, lets its step forget the rows after `last`.
    fn limit_rank(&mut self, column: usize, last: u64) {
        match &mut self.step {
            Step::Rank { limit, .. } if column + 1 == self.columns.len() => {
                *limit = Some(limit.map_or(last, |limit| limit.min(last)));
            }
            Step::Filter(_) => self.inputs[0].limit_rank(column, last),
            Step::Project(exprs) => {
                if let Some(column) = exprs[column].as_column() {
                    self.inputs[0].limit_rank(column, last);
                }
            }
            _ => {}
        }
    }

    pub fn column(&self, index: usize) -> Expr {
        Expr::column(index, &self.columns[index].ty)
    }

    pub fn all_columns(&self) -> Vec<Expr> {
        (0..self.columns.len()).map(|index| self.column(index)).collect()
    }

    pub fn named_columns(&self) -> Vec<(String, Expr)> {
        self.columns
            .iter()
            .enumerate()
            .map(|(index, column)| (column.name.clone(), self.column(index)))
            .collect()
    }

    /// Every step, inputs first.
    pub fn steps(&self) -> Vec<&Self> {
        self.inputs.iter().flat_map(Self::steps).chain([self]).collect()
    }

    pub fn relations(&self) -> impl Iterator<Item = &Arc<Relation>> {
        self.steps().into_iter().filter_map(|plan| match &plan.step {
            Step::Scan { relation, .. } => Some(relation),
            _ => None,
        })
    }

    pub fn kind(&self) -> Kind {
        match &self.step {
            Step::Scan { relation, .. } => relation.kind,
            Step::Changes => Kind::Stream,
            Step::Once | Step::Aggregate { .. } | Step::Rank { .. } => Kind::Table,
            _ => self.inputs[0].kind(),
        }
    }

    /// The longest grace of the streams that it reads.
    pub fn grace(&self) -> i64 {
        self.relations().map(|relation| relation.grace).max().unwrap_or(0)
    }

    /// What a table's key is made of, if that can be told from its columns.
    pub fn key(&self) -> Option<Vec<Expr>> {
        let columns =
            |indexes: Vec<usize>| Some(indexes.into_iter().map(|index| self.column(index)).collect());
        let width = self.columns.len();
        match &self.step {
            Step::Scan { relation, .. } => columns(relation.key.clone()?),
            Step::Filter(_) | Step::Limit { .. } | Step::Changes | Step::Stamp => self.inputs[0].key(),
            Step::Project(exprs) => {
                let place = |part: &Expr| exprs.iter().position(|expr| expr == part);
                columns(self.inputs[0].key()?.iter().map(place).collect::<Option<_>>()?)
            }
            Step::Aggregate { keys, window, .. } => {
                let bounds =
                    (width.saturating_sub(2)..).take(window.as_ref().map_or(0, Window::bounds_in_key));
                columns((0..keys.len()).chain(bounds).collect())
            }
            Step::Rank { order: Order { numbering: Numbering::Rank, .. }, .. } => None,
            Step::Rank { partition, limit: Some(1), .. } => Some(partition.clone()),
            Step::Rank { partition, .. } => {
                Some(partition.iter().cloned().chain([self.column(width - 1)]).collect())
            }
            Step::Join(_) if self.kind() == Kind::Stream => None,
            Step::Join(Join { sides: Sides::Full, .. }) => {
                let shift = self.inputs[0].columns.len();
                let either = |(left, right): (Expr, Expr)| {
                    let ty = left.ty.common(&right.ty).unwrap_or(Type::Null);
                    Expr::new(Op::Coalesce, vec![left, right.renumbered(|index| index + shift)], ty)
                };
                Some(self.inputs[0].key()?.into_iter().zip(self.inputs[1].key()?).map(either).collect())
            }
            Step::Join(_) => self.inputs[0].key(),
            Step::Once | Step::Unnest { .. } | Step::Union => None,
        }
    }

    /// Whether a column of a stream holds each record's timestamp.
    pub fn is_event_time(&self, column: usize) -> bool {
        let passed_on = || self.inputs[0].columns.len() > column && self.inputs[0].is_event_time(column);
        match &self.step {
            Step::Scan { relation, .. } => relation.time == Some(column) || column == relation.columns.len(),
            Step::Project(exprs) => {
                exprs[column].as_column().is_some_and(|from| self.inputs[0].is_event_time(from))
            }
            Step::Filter(_) | Step::Unnest { .. } | Step::Join(Join { method: Method::Lookup, .. }) => {
                passed_on()
            }
            Step::Union => self.inputs.iter().all(|input| input.is_event_time(column)),
            _ => false,
        }
    }
}

impl Window {
    /// How many of its start and end it takes to tell one window from another.
    pub fn bounds_in_key(&self) -> usize {
        if matches!(self, Self::Session { .. }) { 2 } else { 1 }
    }
}

pub(crate) fn types_of(exprs: &[Expr]) -> Vec<Type> {
    exprs.iter().map(|expr| expr.ty.clone()).collect()
}
