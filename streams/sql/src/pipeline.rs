//! A run of steps that keep no state, as one function from a row to rows.

use smallvec::SmallVec;

use crate::{
    codec::binary::Row,
    error::RowError,
    expr::{Expr, eval_all},
    limits::{MAX_QUERY_BYTES, MAX_UNNESTED_ROWS},
    plan::{Plan, Step},
    value::{Scales, Value, Values, weight},
};

pub(crate) type Rows = SmallVec<[Row; 1]>;

#[derive(Clone, Debug, Default)]
pub(crate) struct Pipeline(Vec<Step>);

impl Pipeline {
    /// The stateless steps at the top of a plan, and the plan beneath them.
    pub fn of(plan: &Plan) -> (Self, &Plan) {
        let (Step::Filter(_) | Step::Project(_) | Step::Unnest { .. }) = plan.step else {
            return (Self::default(), plan);
        };
        let (mut pipeline, below) = Self::of(&plan.inputs[0]);
        match &plan.step {
            Step::Project(exprs) => pipeline.project(exprs, plan.inputs[0].columns.len()),
            step => pipeline.0.push(step.clone()),
        }
        (pipeline, below)
    }

    /// Adds a projection of rows with `width` columns, unless it would change nothing.
    pub fn project(&mut self, exprs: &[Expr], width: usize) {
        if !exprs.iter().map(Expr::as_column).eq((0..width).map(Some)) {
            self.0.push(Step::Project(exprs.to_vec()));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a row can become several.
    pub fn multiplies(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Unnest { .. }))
    }

    /// Whether a row can be left out.
    pub fn filters(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Filter(_)))
    }

    /// All the rows, or an error and none.
    pub fn run(&self, row: Values) -> Result<Rows, RowError> {
        self.run_into(row, |row| Row(std::mem::take(row)))
    }

    /// The one row of a pipeline that does not multiply, unless it is left out.
    pub fn run_once(&self, row: &Row) -> Result<Option<Row>, RowError> {
        self.run(row.0.clone()).map(|mut rows| rows.pop())
    }

    /// What `make` makes of each row, which it may take apart.
    #[inline]
    pub fn run_into<T>(
        &self,
        mut row: Values,
        make: impl Fn(&mut Values) -> T,
    ) -> Result<SmallVec<[T; 1]>, RowError> {
        let mut run = Run { out: SmallVec::new(), make, rows: MAX_UNNESTED_ROWS, bytes: MAX_QUERY_BYTES };
        run.steps(&self.0, &mut row).map(|()| run.out)
    }

    /// What the projections make of a row that is mostly unknown, with null for whatever fails.
    pub fn project_partly(&self, row: Values) -> Values {
        self.0.iter().fold(row, |row, step| match step {
            Step::Project(exprs) => {
                let mut scales = Scales::default();
                let value = |expr: &Expr| expr.eval(&row).and_then(|value| scales.weighed(value));
                exprs.iter().map(value).map(Result::unwrap_or_default).collect()
            }
            _ => row,
        })
    }
}

/// What has been made of one row, and how much more may be.
struct Run<T, F> {
    out: SmallVec<[T; 1]>,
    make: F,
    rows: usize,
    bytes: usize,
}

impl<T, F: Fn(&mut Values) -> T> Run<T, F> {
    fn steps(&mut self, steps: &[Step], row: &mut Values) -> Result<(), RowError> {
        for (index, step) in steps.iter().enumerate() {
            match step {
                Step::Filter(condition) if !condition.holds(row)? => return Ok(()),
                Step::Project(exprs) => *row = eval_all(exprs, row)?,
                Step::Unnest { array, kept, outer } => {
                    let array = array.eval(row)?;
                    let elements =
                        if *outer && array.as_list().is_empty() { &[Value::Null] } else { array.as_list() };
                    return self.unnest(elements, kept, row, &steps[index + 1..]);
                }
                _ => {}
            }
        }
        if self.rows < MAX_UNNESTED_ROWS {
            return self.emit_unnested(row);
        }
        self.out.push((self.make)(row));
        Ok(())
    }

    fn unnest(
        &mut self,
        elements: &[Value],
        kept: &[usize],
        row: &[Value],
        rest: &[Step],
    ) -> Result<(), RowError> {
        self.rows = self.rows.checked_sub(elements.len()).ok_or_else(|| {
            RowError::new(format_args!("UNNEST makes more than {MAX_UNNESTED_ROWS} rows of one"))
        })?;
        self.out.reserve(elements.len());
        let mut next = Values::new();
        for element in elements {
            next.clear();
            kept.iter().for_each(|&column| next.push(row[column].clone()));
            next.push(element.clone());
            match rest {
                [] => self.emit_unnested(&mut next)?,
                _ => self.steps(rest, &mut next)?,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn emit_unnested(&mut self, row: &mut Values) -> Result<(), RowError> {
        self.bytes = self.bytes.checked_sub(weight(row)).ok_or_else(|| {
            RowError::new(format_args!("UNNEST makes more than {} MiB of one row", MAX_QUERY_BYTES >> 20))
        })?;
        self.out.push((self.make)(row));
        Ok(())
    }
}
