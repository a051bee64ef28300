//! Queries that run on the spot. The caller reads the stream or table, and pushes its records through.

use std::{
    collections::{BTreeMap, HashSet},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use logmill_record::RecordRef;

use crate::{
    aggregate::{Aggregation, Group},
    catalog::{Kind, Relation},
    codec::{json, key::Key, record::Decoder},
    error::{Place, RowError, SqlError},
    expr::{Comparison, Expr, Op, eval_all},
    limits::MAX_QUERY_BYTES,
    pipeline::Pipeline,
    plan::{Plan, Step},
    prune::prune,
    ranking::Order,
    types::{Column, with_unique_names},
    value::{Value, Values, weight},
};

/// How many keys a continuing query remembers having shown.
const MAX_SHOWN_KEYS: usize = 1 << 20;

/// A row of a result.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ResultRow {
    /// An object with every column, in order.
    pub json: String,
    /// Whether a continuing query says that the row with this key is gone.
    pub deleted: bool,
}

impl ResultRow {
    pub(crate) fn new(row: &[Value], columns: &[Column], deleted: bool) -> Self {
        let mut json = String::new();
        json::write_object(&mut json, row, columns);
        Self { json, deleted }
    }
}

/// A running `SELECT`.
#[derive(Debug)]
pub struct Query {
    columns: Vec<Column>,
    source: Option<(Arc<Relation>, Decoder)>,
    key: Option<Key>,
    follows: bool,
    stages: Vec<Stage>,
    /// Hashes of the keys in the result of a continuing query on a table, so that only their deletion is shown.
    /// `None` once there are too many.
    shown: Option<HashSet<u64>>,
    hasher: RandomState,
    /// About how much memory the stages hold.
    held: usize,
}

#[derive(Debug)]
enum Stage {
    Pipeline(Pipeline),
    Stamp,
    Limit { skip: u64, take: u64 },
    Group { keys: Vec<Expr>, arguments: Vec<Expr>, aggregation: Aggregation, groups: BTreeMap<Values, Group> },
    Sort { partition: Vec<Expr>, order: Order, keep: usize, entries: BTreeMap<Values, Vec<Values>> },
}

impl Query {
    pub(crate) fn new(mut plan: Plan, follows: Option<Place>) -> Result<Self, SqlError> {
        let key = wanted_key(&plan);
        prune(&mut plan);
        let (mut stages, mut rest) = (Vec::new(), &plan);
        let source = loop {
            let pipeline;
            (pipeline, rest) = Pipeline::of(rest);
            stages.extend(pipeline.map(Stage::Pipeline));
            let in_a_job = |what| {
                rest.at.error(format!("{what} is not supported in a query; put it in CREATE STREAM or TABLE ... AS, and query that"))
            };
            stages.push(match &rest.step {
                Step::Scan { relation, picked } => {
                    break Some((Arc::clone(relation), Decoder::new(relation, picked)));
                }
                Step::Once => break None,
                Step::Stamp => Stage::Stamp,
                Step::Limit { skip, take } => Stage::Limit { skip: *skip, take: *take },
                Step::Aggregate { window: Some(_), .. } => return Err(in_a_job("a window")),
                Step::Aggregate { .. } | Step::Rank { .. } if follows.is_some() => {
                    return Err(in_a_job("grouping or sorting with EMIT CHANGES"));
                }
                Step::Aggregate { keys, calls, .. } => {
                    let aggregation = Aggregation::new(calls, false);
                    let groups =
                        keys.is_empty().then(|| (Values::new(), aggregation.start())).into_iter().collect();
                    Stage::Group {
                        keys: keys.clone(),
                        arguments: aggregation.arguments(),
                        aggregation,
                        groups,
                    }
                }
                Step::Rank { partition, order, limit } => Stage::Sort {
                    partition: partition.clone(),
                    order: Order(order.clone()),
                    keep: limit.map_or(usize::MAX, |limit| limit as usize),
                    entries: BTreeMap::new(),
                },
                Step::Changes => return Err(in_a_job("changes()")),
                Step::Union => return Err(in_a_job("UNION")),
                _ => return Err(in_a_job("JOIN")),
            });
            rest = &rest.inputs[0];
        };
        stages.reverse();
        if let Some(at) = follows {
            let unnests = stages
                .iter()
                .any(|stage| matches!(stage, Stage::Pipeline(pipeline) if pipeline.multiplies()));
            at.refuse(&[
                (source.is_none(), "EMIT CHANGES without FROM"),
                (unnests && plan.kind() == Kind::Table, "EMIT CHANGES with UNNEST of a table"),
            ])?;
        }
        let columns = with_unique_names(&plan.columns);
        Ok(Self {
            columns,
            source,
            key,
            follows: follows.is_some(),
            stages,
            shown: Some(HashSet::new()),
            hasher: RandomState::new(),
            held: 0,
        })
    }

    /// The columns of the result.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// What to read, if anything. Of a table, push each key's latest record.
    pub fn source(&self) -> Option<&Arc<Relation>> {
        self.source.as_ref().map(|(relation, _)| relation)
    }

    /// The one key of a derived table that can be in the result, if `WHERE` gives it.
    pub fn key(&self) -> Option<&[u8]> {
        self.key.as_ref().map(Key::bytes)
    }

    /// The key by which a record of the source table replaces others, however it is spelled.
    pub fn identity(&self, key: &[u8]) -> Result<Vec<u8>, RowError> {
        let types = self.source().filter(|relation| !relation.derived).map(|relation| relation.key_types());
        types.map_or_else(
            || Ok(key.to_vec()),
            |types| Ok(Key::from_bytes(key).respelled(&types)?.bytes().to_vec()),
        )
    }

    /// Whether it goes on with every change, after what there is now.
    pub fn follows(&self) -> bool {
        self.follows
    }

    /// Whether `LIMIT` is reached, so that more records would make no difference.
    pub fn is_done(&self) -> bool {
        self.stages.iter().any(|stage| matches!(stage, Stage::Limit { take: 0, .. }))
    }

    /// Takes a record, and appends the rows that it gives at once.
    pub fn push(
        &mut self,
        record: &RecordRef<'_>,
        partition: u32,
        out: &mut Vec<ResultRow>,
    ) -> Result<(), RowError> {
        let Some((relation, decoder)) = &self.source else { return Ok(()) };
        let (tracked, before) = (self.follows && relation.kind == Kind::Table, out.len());
        let unknown = record.key.filter(|_| tracked).map(|key| (key, decoder.read_deleted(key)));
        if let Some(value) = record.value {
            let mut row = decoder.read_value(value)?;
            decoder.complete(&mut row, record, partition)?;
            self.feed(0, row, record.timestamp, out)?;
        }
        let Some((key, unknown)) = unknown else { return Ok(()) };
        let hash = self.hasher.hash_one(self.identity(key)?);
        if out.len() > before {
            self.shown = self.shown.take().filter(|shown| shown.len() < MAX_SHOWN_KEYS);
            self.shown.as_mut().map(|shown| shown.insert(hash));
        } else if !self.is_done() && self.shown.as_mut().is_none_or(|shown| shown.remove(&hash)) {
            let row = self.stages.iter_mut().fold(unknown, |row, stage| match stage {
                Stage::Pipeline(pipeline) => pipeline.project_partly(row),
                Stage::Limit { take, .. } => {
                    *take -= 1;
                    row
                }
                _ => row,
            });
            out.push(ResultRow::new(&row, &self.columns, true));
        }
        Ok(())
    }

    /// Appends the rows that had to wait for the last record.
    pub fn finish(mut self, out: &mut Vec<ResultRow>) -> Result<(), RowError> {
        if self.source.is_none() {
            self.feed(0, Values::new(), 0, out)?;
        }
        for index in 0..self.stages.len() {
            self.held = 0;
            match std::mem::replace(&mut self.stages[index], Stage::Stamp) {
                Stage::Group { aggregation, groups, .. } => {
                    for (mut row, group) in groups {
                        aggregation.finish(&group, &mut row)?;
                        self.feed(index + 1, row, 0, out)?;
                    }
                }
                Stage::Sort { order, keep, entries, .. } => {
                    for mut entries in entries.into_values() {
                        entries.sort_unstable_by(|a, b| order.compare(a, b));
                        for (place, entry) in entries.into_iter().take(keep).enumerate() {
                            self.feed(index + 1, order.numbered(place, &entry).0, 0, out)?;
                        }
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn feed(
        &mut self,
        index: usize,
        mut row: Values,
        timestamp: i64,
        out: &mut Vec<ResultRow>,
    ) -> Result<(), RowError> {
        match self.stages.get_mut(index) {
            None => {
                let result = ResultRow::new(&row, &self.columns, false);
                self.held = if out.is_empty() { 0 } else { self.held } + result.json.len();
                out.push(result);
            }
            Some(Stage::Pipeline(pipeline)) => {
                return pipeline
                    .run(row)?
                    .into_iter()
                    .try_for_each(|row| self.feed(index + 1, row.0, timestamp, out));
            }
            Some(Stage::Stamp) => {
                row.push(Value::Timestamp(timestamp));
                return self.feed(index + 1, row, timestamp, out);
            }
            Some(Stage::Limit { take: 0, .. }) => {}
            Some(Stage::Limit { skip: skip @ 1.., .. }) => *skip -= 1,
            Some(Stage::Limit { take, .. }) => {
                *take -= 1;
                return self.feed(index + 1, row, timestamp, out);
            }
            Some(Stage::Group { keys, arguments, aggregation, groups }) => {
                let (key, arguments) = (eval_all(keys, &row)?, eval_all(arguments, &row)?);
                let group = groups.entry(key).or_insert_with_key(|key| {
                    self.held += weight(key) + 2 * weight(&arguments) + size_of::<(Values, Group)>();
                    aggregation.start()
                });
                let before = group.remembered();
                group.add(&arguments, 1);
                self.held += (group.remembered() - before) * weight(&arguments);
            }
            Some(Stage::Sort { partition, order, keep, entries }) => {
                let size = |entry: &Values| weight(entry) + size_of::<Values>();
                let (entry, entries) =
                    (order.entry(&row)?, entries.entry(eval_all(partition, &row)?).or_default());
                self.held += size(&entry);
                entries.push(entry);
                if entries.len() > keep.saturating_mul(2) {
                    entries.select_nth_unstable_by(*keep, |a, b| order.compare(a, b));
                    self.held =
                        self.held.saturating_sub(entries.drain(*keep..).map(|entry| size(&entry)).sum());
                }
            }
        }
        if self.held > MAX_QUERY_BYTES {
            let advice = "add a LIMIT or a condition, or compute it with CREATE TABLE ... AS";
            return Err(RowError::new(format_args!(
                "the query needs more than {} MiB; {advice}",
                MAX_QUERY_BYTES >> 20
            )));
        }
        Ok(())
    }
}

/// The key that `WHERE` compares, part by part, with constants.
fn wanted_key(plan: &Plan) -> Option<Key> {
    let (condition, relation) =
        plan.steps().into_iter().find_map(|plan| match (&plan.step, &plan.inputs.first()?.step) {
            (Step::Filter(condition), Step::Scan { relation, .. }) => Some((condition, relation)),
            _ => None,
        })?;
    let conditions = condition.clone().conjuncts();
    let value_of = |&column: &usize| {
        let equalities = conditions.iter().filter(|condition| condition.op == Op::Compare(Comparison::Equal));
        let mut ways =
            equalities.flat_map(|equal| [(&equal.args[0], &equal.args[1]), (&equal.args[1], &equal.args[0])]);
        ways.find_map(|(side, other)| {
            other.as_literal().filter(|_| side.as_column() == Some(column)).cloned()
        })
    };
    let key = relation.key.as_ref().filter(|_| relation.derived && relation.kind == Kind::Table)?;
    Some(Key::new(&key.iter().map(value_of).collect::<Option<Values>>()?, &relation.key_types()))
}
