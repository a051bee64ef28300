//! Putting the rows of a join's two sides together.

use crate::{
    codec::binary::Row,
    error::RowError,
    expr::Expr,
    plan::{Join, Plan, Sides},
    value::{Value, Values},
};

#[derive(Clone, Debug)]
pub(crate) struct Pairing {
    /// How many columns the left side has.
    pub left: usize,
    width: usize,
    pub sides: Sides,
    condition: Option<Expr>,
}

impl Pairing {
    pub fn new(plan: &Plan, join: &Join) -> Self {
        let (left, width) = (plan.inputs[0].columns.len(), plan.columns.len());
        Self { left, width, sides: join.sides, condition: join.condition.clone() }
    }

    /// A side that is missing is all nulls.
    pub fn pair(&self, left: Option<&[Value]>, right: Option<&[Value]>) -> Row {
        let mut row = Values::with_capacity(self.width);
        row.extend(left.into_iter().flatten().cloned());
        row.resize(self.left, Value::Null);
        row.extend(right.into_iter().flatten().cloned());
        row.resize(self.width, Value::Null);
        Row(row)
    }

    /// Two rows whose keys are equal, if the rest of the condition holds too.
    pub fn matched(&self, left: &[Value], right: &[Value]) -> Result<Option<Row>, RowError> {
        let pair = self.pair(Some(left), Some(right));
        Ok(self.condition.as_ref().map_or(Ok(true), |condition| condition.holds(&pair.0))?.then_some(pair))
    }

    /// What becomes of a left row and the one row, if any, that its key found.
    pub fn result(&self, left: &[Value], right: Option<&[Value]>) -> Result<Option<Row>, RowError> {
        let matched = right.map_or(Ok(None), |right| self.matched(left, right))?;
        Ok(matched.or_else(|| (self.sides != Sides::Inner).then(|| self.pair(Some(left), None))))
    }
}
