//! A run of steps that keep no state, as one function from a row to rows.

use smallvec::SmallVec;

use crate::{
    codec::binary::Row,
    error::RowError,
    expr::eval_all,
    limits::{MAX_QUERY_BYTES, MAX_UNNESTED_ROWS},
    plan::{Plan, Step},
    value::{Value, Values, weight},
};

pub(crate) type Rows = SmallVec<[Row; 1]>;

#[derive(Clone, Debug)]
pub(crate) struct Pipeline(Vec<Step>);

impl Pipeline {
    /// The stateless steps at the top of a plan, if it has any, and the plan beneath them.
    pub fn of(mut plan: &Plan) -> (Option<Self>, &Plan) {
        let mut steps = Vec::new();
        while let Step::Filter(_) | Step::Project(_) | Step::Unnest { .. } = plan.step {
            let changes_nothing = matches!(&plan.step, Step::Project(exprs) if exprs.len() == plan.inputs[0].columns.len()
                && exprs.iter().enumerate().all(|(index, expr)| expr.as_column() == Some(index)));
            if !changes_nothing {
                steps.insert(0, plan.step.clone());
            }
            plan = &plan.inputs[0];
        }
        ((!steps.is_empty()).then_some(Self(steps)), plan)
    }

    /// Whether a row can become several.
    pub fn multiplies(&self) -> bool {
        self.0.iter().any(|step| matches!(step, Step::Unnest { .. }))
    }

    /// All the rows, or an error and none.
    pub fn run(&self, row: Values) -> Result<Rows, RowError> {
        let (mut rows, mut budget) =
            (Rows::new(), Budget { rows: MAX_UNNESTED_ROWS, bytes: MAX_QUERY_BYTES });
        run(&self.0, row, &mut rows, &mut budget).map(|()| rows)
    }

    /// What the projections make of a row that is mostly unknown, with null for whatever fails.
    pub fn project_partly(&self, row: Values) -> Values {
        self.0.iter().fold(row, |row, step| match step {
            Step::Project(exprs) => exprs.iter().map(|expr| expr.eval(&row).unwrap_or_default()).collect(),
            _ => row,
        })
    }
}

/// What may still be made of one row.
struct Budget {
    rows: usize,
    bytes: usize,
}

fn run(steps: &[Step], mut row: Values, out: &mut Rows, budget: &mut Budget) -> Result<(), RowError> {
    for (index, step) in steps.iter().enumerate() {
        match step {
            Step::Filter(condition) if !condition.holds(&row)? => return Ok(()),
            Step::Project(exprs) => row = eval_all(exprs, &row)?,
            Step::Unnest { array, kept, outer } => {
                let array = array.eval(&row)?;
                let elements =
                    if *outer && array.as_list().is_empty() { &[Value::Null] } else { array.as_list() };
                budget.rows = budget.rows.checked_sub(elements.len()).ok_or_else(|| {
                    RowError::new(format_args!("UNNEST makes more than {MAX_UNNESTED_ROWS} rows of one"))
                })?;
                out.reserve(elements.len());
                for element in elements {
                    let mut next = Values::with_capacity(kept.len() + 1);
                    kept.iter().for_each(|&column| next.push(row[column].clone()));
                    next.push(element.clone());
                    match &steps[index + 1..] {
                        // Such a row needs no memory of its own, so it is not weighed.
                        [] if kept.len() < 2 => out.push(Row(next)),
                        rest => run(rest, next, out, budget)?,
                    }
                }
                return Ok(());
            }
            _ => {}
        }
    }
    if budget.rows < MAX_UNNESTED_ROWS {
        budget.bytes = budget.bytes.checked_sub(weight(&row)).ok_or_else(|| {
            RowError::new(format_args!("UNNEST makes more than {} MiB of one row", MAX_QUERY_BYTES >> 20))
        })?;
    }
    out.push(Row(row));
    Ok(())
}
