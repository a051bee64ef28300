//! Expressions after binding: typed, with columns by position and functions by pointer.

use std::cmp::Ordering;

use regex::Regex;

use crate::{
    cast,
    error::RowError,
    functions::{Arguments, Function},
    types::Type,
    value::{Scales, Value, Values},
};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Expr {
    pub op: Op,
    pub args: Vec<Expr>,
    pub ty: Type,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Op {
    Column(usize),
    Literal(Value),
    /// The result of the query's aggregate with this number. Planning turns it into a column.
    Aggregate(usize),
    /// The result of `row_number()`. Planning turns it into a column.
    Rank,
    /// `window_start` and `window_end`. Planning turns them into columns.
    WindowStart,
    WindowEnd,
    And,
    Or,
    /// Conditions and results in turn, and last the result for when none holds.
    Case,
    Coalesce,
    Compare(Comparison),
    /// The first argument is one of the others.
    In,
    Cast,
    TryCast,
    /// An array or struct of the arguments.
    List,
    Field(usize),
    Call(Call),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    fn holds(self, ordering: Ordering) -> bool {
        match self {
            Self::Equal => ordering.is_eq(),
            Self::NotEqual => ordering.is_ne(),
            Self::Less => ordering.is_lt(),
            Self::AtMost => ordering.is_le(),
            Self::Greater => ordering.is_gt(),
            Self::AtLeast => ordering.is_ge(),
        }
    }

    /// The same comparison with its sides exchanged.
    pub fn flipped(self) -> Self {
        match self {
            Self::Less => Self::Greater,
            Self::AtMost => Self::AtLeast,
            Self::Greater => Self::Less,
            Self::AtLeast => Self::AtMost,
            same => same,
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Call {
    pub function: &'static Function,
    /// The function's pattern, if it has one and it is constant.
    pub regex: Option<Regex>,
}

impl PartialEq for Call {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self.function, other.function)
    }
}

impl Expr {
    pub fn new(op: Op, args: Vec<Self>, ty: Type) -> Self {
        Self { op, args, ty }
    }

    pub fn column(index: usize, ty: &Type) -> Self {
        Self::new(Op::Column(index), Vec::new(), ty.clone())
    }

    pub fn literal(value: Value, ty: Type) -> Self {
        Self::new(Op::Literal(value), Vec::new(), ty)
    }

    pub fn null(ty: &Type) -> Self {
        Self::literal(Value::Null, ty.clone())
    }

    /// Holds when all the conditions do. `None` if there are none.
    pub fn all(mut conditions: Vec<Self>) -> Option<Self> {
        if conditions.len() > 1 {
            Some(Self::new(Op::And, conditions, Type::Boolean))
        } else {
            conditions.pop()
        }
    }

    /// The conditions that must all hold for this one to.
    pub fn conjuncts(self) -> Vec<Self> {
        if self.op == Op::And {
            self.args.into_iter().flat_map(Self::conjuncts).collect()
        } else {
            vec![self]
        }
    }

    pub fn as_column(&self) -> Option<usize> {
        if let Op::Column(index) = self.op { Some(index) } else { None }
    }

    pub fn as_literal(&self) -> Option<&Value> {
        if let Op::Literal(value) = &self.op { Some(value) } else { None }
    }

    pub fn size(&self) -> usize {
        self.ty.size() + self.args.iter().map(Self::size).sum::<usize>()
    }

    /// The same without the parts of its types, which a copy shares.
    pub fn nodes(&self) -> usize {
        1 + self.args.iter().map(Self::nodes).sum::<usize>()
    }

    pub fn contains(&self, test: &impl Fn(&Op) -> bool) -> bool {
        test(&self.op) || self.args.iter().any(|arg| arg.contains(test))
    }

    pub fn reads(&self, column: impl Fn(usize) -> bool) -> bool {
        self.contains(&|op| matches!(op, Op::Column(index) if column(*index)))
    }

    pub fn mark_columns(&self, used: &mut [bool]) {
        if let Op::Column(index) = self.op {
            used[index] = true;
        }
        self.args.iter().for_each(|arg| arg.mark_columns(used));
    }

    pub fn rewrite(&mut self, change: &impl Fn(&mut Op)) {
        change(&mut self.op);
        self.args.iter_mut().for_each(|arg| arg.rewrite(change));
    }

    pub fn renumber(&mut self, place: impl Fn(usize) -> usize) {
        self.rewrite(&|op| {
            if let Op::Column(index) = op {
                *index = place(*index);
            }
        });
    }

    pub fn renumbered(mut self, place: impl Fn(usize) -> usize) -> Self {
        self.renumber(place);
        self
    }

    pub fn uses_window(&self) -> bool {
        self.contains(&|op| matches!(op, Op::WindowStart | Op::WindowEnd))
    }

    pub fn holds(&self, row: &[Value]) -> Result<bool, RowError> {
        self.eval(row).map(|value| value.is_true())
    }

    #[inline]
    pub fn eval(&self, row: &[Value]) -> Result<Value, RowError> {
        match &self.op {
            Op::Column(index) => Ok(row.get(*index).cloned().unwrap_or_default()),
            Op::Literal(value) => Ok(value.clone()),
            Op::Call(call) => self.call(call, row),
            _ => self.compute(row),
        }
    }

    fn call(&self, call: &Call, row: &[Value]) -> Result<Value, RowError> {
        let apply = |values: &[Value]| {
            if !call.function.takes_nulls && values.iter().any(Value::is_null) {
                return Ok(Value::Null);
            }
            call.function.call(Arguments { values, call: self, regex: call.regex.as_ref() })
        };
        // The usual counts of arguments need no list, and a lone column no copy.
        match &self.args[..] {
            [Self { op: Op::Column(index), .. }] if *index < row.len() => apply(&row[*index..=*index]),
            [a] => apply(&[a.eval(row)?]),
            [a, b] => apply(&[a.eval(row)?, b.eval(row)?]),
            [a, b, c] => apply(&[a.eval(row)?, b.eval(row)?, c.eval(row)?]),
            args => apply(&eval_all(args, row)?),
        }
    }

    fn compute(&self, row: &[Value]) -> Result<Value, RowError> {
        let args = &self.args[..];
        Ok(match &self.op {
            Op::Column(_) | Op::Literal(_) | Op::Call(_) => return self.eval(row),
            Op::Aggregate(_) | Op::Rank | Op::WindowStart | Op::WindowEnd => {
                return Err(RowError::new("an aggregate or window was left unplanned"));
            }
            Op::And => decide(args.iter().map(|arg| arg.eval(row)), false)?,
            Op::Or => decide(args.iter().map(|arg| arg.eval(row)), true)?,
            Op::Case => {
                for arm in args.chunks(2) {
                    if arm.len() == 1 || arm[0].holds(row)? {
                        return arm[arm.len() - 1].eval(row);
                    }
                }
                Value::Null
            }
            Op::Coalesce => {
                let mut values = args.iter().map(|arg| arg.eval(row));
                values.find(|value| !matches!(value, Ok(Value::Null))).transpose()?.unwrap_or_default()
            }
            Op::Compare(comparison) => compare(*comparison, &args[0].eval(row)?, &args[1].eval(row)?),
            Op::In => {
                let wanted = args[0].eval(row)?;
                let equal = |arg: &Self| Ok(compare(Comparison::Equal, &wanted, &arg.eval(row)?));
                decide(args[1..].iter().map(equal), true)?
            }
            Op::Cast => cast::cast(args[0].eval(row)?, &args[0].ty, &self.ty)?,
            Op::TryCast => cast::cast(args[0].eval(row)?, &args[0].ty, &self.ty).unwrap_or_default(),
            Op::List => Value::list(args.iter().map(|arg| arg.eval(row)))?,
            Op::Field(index) => args[0].eval(row)?.as_list().get(*index).cloned().unwrap_or_default(),
        })
    }
}

#[inline]
pub(crate) fn eval_all(exprs: &[Expr], row: &[Value]) -> Result<Values, RowError> {
    let (mut values, mut scales) = (Values::with_capacity(exprs.len()), Scales::default());
    for expr in exprs {
        values.push(scales.weighed(expr.eval(row)?)?);
    }
    Ok(values)
}

fn compare(comparison: Comparison, left: &Value, right: &Value) -> Value {
    if left.is_null() || right.is_null() {
        Value::Null
    } else {
        Value::Boolean(comparison.holds(left.cmp(right)))
    }
}

/// Three-valued `OR` if `decisive` is true, and `AND` if it is false. It stops at the first decisive value.
fn decide(values: impl Iterator<Item = Result<Value, RowError>>, decisive: bool) -> Result<Value, RowError> {
    let mut result = Value::Boolean(!decisive);
    for value in values {
        match value? {
            Value::Boolean(truth) if truth == decisive => return Ok(Value::Boolean(decisive)),
            Value::Null => result = Value::Null,
            _ => {}
        }
    }
    Ok(result)
}
