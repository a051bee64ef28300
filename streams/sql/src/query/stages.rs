//! What a query does with its rows. Each stage sends rows to one with a lower number, and so on to the output.

use std::collections::BTreeMap;

use super::ResultRow;
use crate::{
    aggregate::{AggregateCall, Aggregation, Group},
    error::RowError,
    expr::{Expr, eval_all},
    limits::{MAX_PAIRS, MAX_QUERY_BYTES},
    pairing::Pairing,
    pipeline::Pipeline,
    plan::{Join, Plan, Sides},
    ranking::{Numbering, Order},
    types::Column,
    value::{Value, Values, weight},
};

pub(super) const OUTPUT: usize = 0;
/// What a map spends on an entry, and on the first row of a list in it.
const ENTRY_BYTES: usize = 4 * size_of::<Values>();

#[derive(Debug)]
pub(super) enum Stage {
    Output(Vec<Column>),
    Pipeline(Pipeline),
    Stamp,
    Limit {
        skip: u64,
        take: u64,
    },
    Group {
        keys: Vec<Expr>,
        arguments: Vec<Expr>,
        aggregation: Aggregation,
        groups: BTreeMap<Values, Group>,
    },
    Sort {
        partition: Vec<Expr>,
        order: Order,
        keep: usize,
        entries: BTreeMap<Values, Vec<Values>>,
    },
    /// Takes left rows. Each right row is marked once it has matched.
    Join {
        key: Vec<Expr>,
        pairing: Pairing,
        right: BTreeMap<Values, Vec<(Values, bool)>>,
        pairs: usize,
    },
    /// Takes the right rows for the join that comes next.
    Gather {
        key: Vec<Expr>,
    },
}

impl Stage {
    pub fn group(keys: &[Expr], calls: &[AggregateCall]) -> Self {
        let aggregation = Aggregation::new(calls, false);
        let groups = keys.is_empty().then(|| (Values::new(), aggregation.start())).into_iter().collect();
        Self::Group { keys: keys.to_vec(), arguments: aggregation.arguments(), aggregation, groups }
    }

    pub fn sort(partition: &[Expr], order: &Order, limit: Option<u64>) -> Self {
        let (order, keep) = (order.clone(), limit.map_or(usize::MAX, |limit| limit as usize));
        Self::Sort { partition: partition.to_vec(), order, keep, entries: BTreeMap::new() }
    }

    pub fn join(plan: &Plan, join: &Join) -> Self {
        let (key, pairing) = (join.left_key.clone(), Pairing::new(plan, join));
        Self::Join { key, pairing, right: BTreeMap::new(), pairs: 0 }
    }
}

#[derive(Debug)]
struct Node {
    stage: Stage,
    next: usize,
    /// About how much memory it holds.
    held: usize,
}

#[derive(Debug)]
pub(super) struct Stages(Vec<Node>);

impl Stages {
    pub fn new(columns: &[Column]) -> Self {
        Self(vec![Node { stage: Stage::Output(columns.to_vec()), next: OUTPUT, held: 0 }])
    }

    /// Gives the stage's number.
    pub fn add(&mut self, stage: Stage, next: usize) -> usize {
        self.0.push(Node { stage, next, held: 0 });
        self.0.len() - 1
    }

    /// Whether a limit is reached between this stage and the output.
    pub fn is_full(&self, index: usize) -> bool {
        let Node { stage, next, .. } = &self.0[index];
        matches!(stage, Stage::Limit { take: 0, .. }) || index != OUTPUT && self.is_full(*next)
    }

    pub fn feed(
        &mut self,
        index: usize,
        row: Values,
        time: i64,
        out: &mut Vec<ResultRow>,
    ) -> Result<(), RowError> {
        let mut sink = self.sink(out);
        sink.feed(&mut self.0[..=index], row, time)
    }

    /// What is shown of a deleted row. It counts towards a limit.
    pub fn pass_deleted(&mut self, mut index: usize, mut row: Values) -> Values {
        while index != OUTPUT {
            match &mut self.0[index].stage {
                Stage::Pipeline(pipeline) => row = pipeline.project_partly(row),
                Stage::Limit { take, .. } => *take = take.saturating_sub(1),
                _ => {}
            }
            index = self.0[index].next;
        }
        row
    }

    /// Ends a stage's input, and has it send on what it holds.
    pub fn drain(&mut self, index: usize, out: &mut Vec<ResultRow>) -> Result<(), RowError> {
        let node = &mut self.0[index];
        let (stage, next) = (std::mem::replace(&mut node.stage, Stage::Stamp), node.next);
        node.held = 0;
        let mut sink = self.sink(out);
        let mut send = |row| sink.feed(&mut self.0[..=next], row, 0);
        match stage {
            Stage::Group { aggregation, groups, .. } => {
                groups.into_iter().try_for_each(|(mut row, group)| {
                    aggregation.finish(&group, &mut row)?;
                    send(row)
                })
            }
            Stage::Sort { order, keep, entries, .. } => entries.into_values().try_for_each(|mut entries| {
                entries.sort_unstable_by(|a, b| order.compare(a, b));
                order.numbered(entries.iter(), keep).try_for_each(|row| send(row.0))
            }),
            Stage::Join { pairing, right, .. } if pairing.sides == Sides::Full => {
                let mut unmatched = right.into_values().flatten().filter(|(_, matched)| !matched);
                unmatched.try_for_each(|(row, _)| send(pairing.pair(None, Some(&row[..])).0))
            }
            _ => Ok(()),
        }
    }

    fn sink<'a>(&mut self, out: &'a mut Vec<ResultRow>) -> Sink<'a> {
        // The caller has taken the rows so far.
        if out.is_empty() {
            self.0[OUTPUT].held = 0;
        }
        Sink { out, held: self.0.iter().map(|node| node.held).sum() }
    }
}

/// The result so far, and the memory of all stages together.
struct Sink<'a> {
    out: &'a mut Vec<ResultRow>,
    held: usize,
}

impl Sink<'_> {
    /// Gives a row to the last of these stages.
    fn feed(&mut self, nodes: &mut [Node], mut row: Values, time: i64) -> Result<(), RowError> {
        let Some((Node { stage, next, held }, rest)) = nodes.split_last_mut() else { return Ok(()) };
        let rest = rest.get_mut(..=*next).unwrap_or_default();
        match stage {
            Stage::Output(columns) => {
                let result = ResultRow::new(&row, columns, false);
                self.hold(held, result.json.len() + size_of::<ResultRow>())?;
                self.out.push(result);
            }
            Stage::Pipeline(pipeline) => {
                pipeline.run(row)?.into_iter().try_for_each(|row| self.feed(rest, row.0, time))?;
            }
            Stage::Stamp => {
                row.push(Value::Timestamp(time));
                self.feed(rest, row, time)?;
            }
            Stage::Limit { take: 0, .. } => {}
            Stage::Limit { skip: skip @ 1.., .. } => *skip -= 1,
            Stage::Limit { take, .. } => {
                *take -= 1;
                self.feed(rest, row, time)?;
            }
            Stage::Group { keys, arguments, aggregation, groups } => {
                let (key, arguments, mut added) = (eval_all(keys, &row)?, eval_all(arguments, &row)?, 0);
                let group = groups.entry(key).or_insert_with_key(|key| {
                    added =
                        weight(key) + size_of::<(Values, Group)>() + size_of::<Values>() * arguments.len();
                    aggregation.start()
                });
                let (grown, shrunk) = group.add_weighing(&arguments);
                self.release(held, shrunk);
                self.hold(held, added + grown)?;
            }
            Stage::Sort { partition, order, keep, entries } => {
                let size = |entry: &Values| weight(entry) + size_of::<Values>();
                let (entry, mut added) = (order.entry(&row)?, 0);
                let entries = entries.entry(eval_all(partition, &row)?).or_insert_with_key(|key| {
                    added = weight(key) + ENTRY_BYTES;
                    Vec::new()
                });
                self.hold(held, added + size(&entry))?;
                entries.push(entry);
                // Ties may keep the list long, and it must not then be gone through for each row.
                let is_due = order.numbering == Numbering::RowNumber || entries.len() == entries.capacity();
                if is_due && entries.len() > keep.saturating_mul(2) {
                    let edge = entries
                        .select_nth_unstable_by(keep.saturating_sub(1), |a, b| order.compare(a, b))
                        .1
                        .clone();
                    let behind = entries.extract_if(*keep.., |entry| !order.are_tied(&edge, entry));
                    self.release(held, behind.map(|entry| size(&entry)).sum());
                    entries.reserve(entries.len());
                }
            }
            Stage::Gather { key } => {
                if let Some(Node { stage: Stage::Join { right, .. }, held, .. }) = rest.last_mut() {
                    let mut bytes = weight(&row) + size_of::<(Values, bool)>();
                    let rows = right.entry(eval_all(key, &row)?).or_insert_with_key(|key| {
                        bytes += weight(key) + ENTRY_BYTES / 2;
                        Vec::with_capacity(1)
                    });
                    rows.push((row, false));
                    self.hold(held, bytes)?;
                }
            }
            Stage::Join { key, pairing, right, pairs } => {
                let (key, mut any) = (eval_all(key, &row)?, false);
                let found = right.get_mut(&key).filter(|_| !key.iter().any(Value::is_null));
                *pairs += found.as_ref().map_or(0, |rows| rows.len() - 1);
                if *pairs > MAX_PAIRS {
                    return Err(RowError::new(format_args!(
                        "the join tries more than {MAX_PAIRS} pairs of rows; compare more columns with = in ON"
                    )));
                }
                for (other, matched) in found.into_iter().flatten() {
                    if let Some(pair) = pairing.matched(&row, other)? {
                        (any, *matched) = (true, true);
                        self.feed(rest, pair.0, time)?;
                    }
                }
                if !any && pairing.sides != Sides::Inner {
                    self.feed(rest, pairing.pair(Some(&row[..]), None).0, time)?;
                }
            }
        }
        Ok(())
    }

    fn hold(&mut self, stage: &mut usize, bytes: usize) -> Result<(), RowError> {
        (*stage, self.held) = (*stage + bytes, self.held + bytes);
        if self.held > MAX_QUERY_BYTES {
            let advice = "add a LIMIT or a condition, or compute it with CREATE TABLE ... AS";
            return Err(RowError::new(format_args!(
                "the query needs more than {} MiB; {advice}",
                MAX_QUERY_BYTES >> 20
            )));
        }
        Ok(())
    }

    fn release(&mut self, stage: &mut usize, bytes: usize) {
        (*stage, self.held) = (*stage - bytes, self.held - bytes);
    }
}
