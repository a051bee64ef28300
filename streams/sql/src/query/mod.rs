//! Queries that run on the spot. The caller reads each stream or table in turn, and pushes its records through.

mod stages;

use std::{
    collections::{HashSet, VecDeque},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use logmill_record::RecordRef;

use self::stages::{OUTPUT, Stage, Stages};
use crate::{
    catalog::{Kind, Relation},
    codec::{json, key::Key, record::Decoder},
    error::{Place, RowError, SqlError},
    expr::{Comparison, Op},
    pipeline::Pipeline,
    plan::{Join, Method, Plan, Step},
    prune::prune,
    types::{Column, with_unique_names},
    value::{Value, Values},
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

/// A running `SELECT`. Push the records of its [source](Self::source), if it has one, and call
/// [`end_source`](Self::end_source), until that says that there is no more to read.
#[derive(Debug)]
pub struct Query {
    columns: Vec<Column>,
    follows: bool,
    /// What is left to do, in order.
    work: VecDeque<Work>,
    stages: Stages,
    /// Hashes of the keys in the result of a continuing query on a table, so that only their deletion is shown.
    /// `None` once there are too many.
    shown: Option<HashSet<u64>>,
    hasher: RandomState,
}

/// The numbers are those of stages.
#[derive(Debug)]
enum Work {
    Read(Source),
    /// Give it one row with no columns.
    Once(usize),
    /// Have it send on the rows that waited for its last input.
    Drain(usize),
}

#[derive(Debug)]
struct Source {
    relation: Arc<Relation>,
    decoder: Decoder,
    key: Option<Key>,
    into: usize,
}

impl Query {
    pub(crate) fn new(mut plan: Plan, follows: Option<Place>) -> Result<Self, SqlError> {
        prune(&mut plan);
        let columns = with_unique_names(&plan.columns);
        let mut query = Self {
            stages: Stages::new(&columns),
            columns,
            follows: follows.is_some(),
            work: VecDeque::new(),
            shown: Some(HashSet::new()),
            hasher: RandomState::new(),
        };
        query.add(&plan, OUTPUT)?;
        if let Some(at) = follows {
            let unnests = plan.steps().iter().any(|plan| matches!(plan.step, Step::Unnest { .. }));
            at.refuse(&[
                (query.source().is_none(), "EMIT CHANGES without FROM"),
                (unnests && plan.kind() == Kind::Table, "EMIT CHANGES with UNNEST of a table"),
            ])?;
        }
        Ok(query)
    }

    /// Adds the stages and the work that send a plan's rows to the stage `next`.
    fn add(&mut self, top: &Plan, mut next: usize) -> Result<(), SqlError> {
        let (pipeline, plan) = Pipeline::of(top);
        if !pipeline.is_empty() {
            next = self.stages.add(Stage::Pipeline(pipeline), next);
        }
        let in_a_job = |what| {
            Err(plan.at.error(format!(
                "{what} is not supported in a query; put it in CREATE STREAM or TABLE ... AS, and query that"
            )))
        };
        let stage = match &plan.step {
            Step::Aggregate { window: Some(_), .. } => return in_a_job("a window"),
            Step::Aggregate { .. } | Step::Rank { .. } if self.follows => {
                return in_a_job("grouping or sorting with EMIT CHANGES");
            }
            Step::Join(_) | Step::Union if self.follows => {
                return in_a_job("JOIN or UNION with EMIT CHANGES");
            }
            Step::Scan { relation, picked } => {
                let (decoder, key) = (Decoder::new(relation, picked), wanted_key(top, relation, picked));
                self.work.push_back(Work::Read(Source {
                    relation: Arc::clone(relation),
                    decoder,
                    key,
                    into: next,
                }));
                return Ok(());
            }
            Step::Once => {
                self.work.push_back(Work::Once(next));
                return Ok(());
            }
            Step::Union => return plan.inputs.iter().try_for_each(|input| self.add(input, next)),
            Step::Stamp => Stage::Stamp,
            Step::Limit { skip, take } => Stage::Limit { skip: *skip, take: *take },
            Step::Aggregate { keys, calls, .. } => Stage::group(keys, calls),
            Step::Rank { partition, order, limit } => Stage::sort(partition, order, *limit),
            Step::Join(join) => Stage::join(plan, join),
            _ => return in_a_job("changes()"),
        };
        let index = self.stages.add(stage, next);
        if let Step::Join(Join { method: Method::InMemory { right_key }, .. }) = &plan.step {
            let gather = self.stages.add(Stage::Gather { key: right_key.clone() }, index);
            self.add(&plan.inputs[1], gather)?;
        }
        self.add(&plan.inputs[0], index)?;
        self.work.push_back(Work::Drain(index));
        Ok(())
    }

    /// The columns of the result.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn current(&self) -> Option<&Source> {
        if let Some(Work::Read(source)) = self.work.front() { Some(source) } else { None }
    }

    /// What to read now, if anything. Of a table, push each key's latest record.
    pub fn source(&self) -> Option<&Arc<Relation>> {
        self.current().map(|source| &source.relation)
    }

    /// The one key of the source, a derived table, that can be in the result, if `WHERE` gives it.
    pub fn key(&self) -> Option<&[u8]> {
        self.current()?.key.as_ref().map(Key::bytes)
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

    /// Whether `LIMIT` is reached, so that more records of the source would make no difference.
    pub fn is_done(&self) -> bool {
        self.current().is_none_or(|source| self.stages.is_full(source.into))
    }

    /// Takes a record of the source, and appends the rows that it gives at once.
    pub fn push(
        &mut self,
        record: &RecordRef<'_>,
        partition: u32,
        out: &mut Vec<ResultRow>,
    ) -> Result<(), RowError> {
        let Some(Work::Read(Source { relation, decoder, into, .. })) = self.work.front() else {
            return Ok(());
        };
        if self.stages.is_full(*into) {
            return Ok(());
        }
        let before = out.len();
        if let Some(value) = record.value {
            let mut row = decoder.read_value(value)?;
            let timestamp = decoder.event_time(&row).unwrap_or(record.timestamp);
            decoder.complete(&mut row, &RecordRef { timestamp, ..*record }, partition)?;
            self.stages.feed(*into, row, timestamp, out)?;
        }
        let Some(key) = record.key.filter(|_| self.follows && relation.kind == Kind::Table) else {
            return Ok(());
        };
        let hash = self.hasher.hash_one(self.identity(key)?);
        if out.len() > before {
            self.shown = self.shown.take().filter(|shown| shown.len() < MAX_SHOWN_KEYS);
            self.shown.as_mut().map(|shown| shown.insert(hash));
        } else if self.shown.as_mut().is_none_or(|shown| shown.remove(&hash)) {
            let row = self.stages.pass_deleted(*into, decoder.read_deleted(key));
            out.push(ResultRow::new(&row, &self.columns, true));
        }
        Ok(())
    }

    /// Appends the rows that had to wait for the source's last record, and says whether there is another source.
    pub fn end_source(&mut self, out: &mut Vec<ResultRow>) -> Result<bool, RowError> {
        self.work.pop_front_if(|work| matches!(work, Work::Read(_)));
        loop {
            match self.work.pop_front_if(|work| !matches!(work, Work::Read(_))) {
                Some(Work::Once(stage)) => self.stages.feed(stage, Values::new(), 0, out)?,
                Some(Work::Drain(stage)) => self.stages.drain(stage, out)?,
                _ => return Ok(!self.work.is_empty()),
            }
        }
    }
}

/// The key that a `WHERE` just above the scan compares, part by part, with constants.
fn wanted_key(plan: &Plan, relation: &Relation, picked: &[usize]) -> Option<Key> {
    let Step::Filter(condition) = &plan.steps().get(1).copied()?.step else { return None };
    let conditions = condition.clone().conjuncts();
    let value_of = |column: &usize| {
        let place = picked.iter().position(|picked| picked == column)?;
        let equalities = conditions.iter().filter(|condition| condition.op == Op::Compare(Comparison::Equal));
        let mut ways =
            equalities.flat_map(|equal| [(&equal.args[0], &equal.args[1]), (&equal.args[1], &equal.args[0])]);
        ways.find_map(|(side, other)| other.as_literal().filter(|_| side.as_column() == Some(place)).cloned())
    };
    let key = relation.key.as_ref().filter(|_| relation.derived && relation.kind == Kind::Table)?;
    Some(Key::new(&key.iter().map(value_of).collect::<Option<Values>>()?, &relation.key_types()))
}
