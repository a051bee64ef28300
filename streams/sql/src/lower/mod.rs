//! From a plan to a topology, on the operators that every other job uses.

mod aggregate;
mod join;
mod rank;
mod source;

use std::{sync::Arc, time::Duration};

use logmill_record::Json;
use logmill_streams::{Change, Data, Grace, JobBuilder, Stored, Stream, Table, Topology, Windowed};

use crate::{
    catalog::{Kind, Relation},
    codec::{binary::Row, json, key::Key, record::encode_key},
    error::{RowError, SqlError},
    explain,
    options::JobOptions,
    pipeline::{Pipeline, Rows},
    plan::{Plan, Step},
    types::{Column, with_unique_names},
    value::{Value, Values},
};

type Events = Stream<Option<Key>, Row>;
type Flatten = Arc<dyn Fn(&Windowed<Key>) -> Result<Key, RowError> + Send + Sync>;

/// The rows of a step.
enum Flow {
    Stream(Events),
    Table(Table<Key, Row>),
    /// With the function that gives each window's key as SQL shows it.
    Windows(Table<Windowed<Key>, Row>, Flatten),
}

struct Lowering<'a> {
    job: JobBuilder,
    options: &'a JobOptions,
    /// What each store holds, in the order of their numbers.
    state: Vec<String>,
    /// The steps that tables' rows have been through since the last store. They run again on a row's old value
    /// to take it out, and so must never change.
    repeated: Vec<String>,
}

/// A job's code, and a description of its state, which must stay the same when the job is replaced.
pub(crate) fn lower(
    plan: &Plan,
    output: &Arc<Relation>,
    options: &JobOptions,
) -> Result<(Topology, Vec<String>), SqlError> {
    let mut lowering = Lowering { job: JobBuilder::new(), options, state: Vec::new(), repeated: Vec::new() };
    if options.close_when_quiet {
        lowering.job.close_when_quiet();
    }
    if let Some(timeout) = options.idle_timeout {
        lowering.job.idle_timeout(duration(timeout));
    }
    match output.kind {
        Kind::Stream => lowering.write_stream(plan, output)?,
        Kind::Table => lowering.write_table(plan, output)?,
    }
    let topology = lowering.job.build().map_err(|error| plan.at.error(error.to_string()))?;
    Ok((topology, lowering.state))
}

fn duration(millis: i64) -> Duration {
    Duration::from_millis(millis.unsigned_abs())
}

fn listed(columns: &[Column]) -> String {
    columns.iter().map(|column| format!("{} {}", column.name, column.ty)).collect::<Vec<_>>().join(", ")
}

impl Lowering<'_> {
    /// Names the next store. No stream or table has a dot in its name.
    fn store(&mut self, what: &str, holds: String) -> String {
        let after: String = self.repeated.drain(..).map(|step| format!(", after {step}")).collect();
        self.state.push(format!("{what} ({holds}{after})"));
        format!("{what}.{}", self.state.len())
    }

    fn rows_store(&mut self, what: &str, plan: &Plan) -> String {
        self.store(what, listed(&plan.columns))
    }

    /// The store of an aggregate. Only one that never takes rows out can forget its groups.
    fn aggregate_store(&self, name: String, may_expire: bool) -> Stored {
        let stored = Stored::named(name);
        let stored = if self.options.every_update { stored.every_update() } else { stored };
        match self.options.ttl.filter(|_| may_expire) {
            Some(ttl) => stored.ttl(duration(ttl)),
            None => stored,
        }
    }

    fn grace(&self, plan: &Plan) -> Grace {
        let grace = Grace::of(duration(self.options.grace.unwrap_or_else(|| plan.grace())));
        match &self.options.late_topic {
            Some(topic) => grace.late_to(topic),
            None => grace,
        }
    }

    fn flow(&mut self, plan: &Plan) -> Result<Flow, SqlError> {
        let (pipeline, below) = Pipeline::of(plan);
        let flow = match &below.step {
            Step::Scan { relation, picked } => self.scan(below, relation, picked),
            Step::Aggregate { keys, calls, window } => self.aggregate(below, keys, calls, window.as_ref())?,
            Step::Join(join) => self.join(below, join)?,
            Step::Rank { partition, order, limit } => self.rank(below, partition, order, *limit)?,
            Step::Union => self.union(below)?,
            Step::Changes => match self.flow(&below.inputs[0])? {
                Flow::Windows(table, flatten) => Flow::Stream(changes(&table, move |key| flatten(key))),
                flow => Flow::Stream(changes(&self.table(flow, &below.inputs[0])?, |key| Ok(key.clone()))),
            },
            Step::Stamp => {
                Flow::Stream(self.stream(&below.inputs[0])?.map_values_with(|_, mut row, info| {
                    row.0.push(Value::Timestamp(info.timestamp));
                    row
                }))
            }
            Step::Limit { .. } => return Err(below.at.error("in a job, LIMIT needs ORDER BY")),
            _ => return Err(below.at.error("a job needs FROM")),
        };
        if pipeline.is_empty() {
            return Ok(flow);
        }
        if below.kind() == Kind::Table {
            self.repeated.extend(plan.steps()[below.steps().len()..].iter().map(|step| explain::line(step)));
        }
        Ok(match flow {
            Flow::Stream(rows) => Flow::Stream(rows.try_flat_map_values(move |row| pipeline.run(row.0))),
            flow if pipeline.multiplies() => {
                let lists = self
                    .table(flow, below)?
                    .try_filter_map(move |_, row| pipeline.run(row.0.clone()).map(Some));
                Flow::Table(
                    spread(&lists, |key, index| Ok(key.numbered(index + 1)))
                        .to_table(self.rows_store("unnest", plan)),
                )
            }
            Flow::Table(table) => Flow::Table(table.try_filter_map(move |_, row| pipeline.run_once(row))),
            Flow::Windows(table, flatten) => {
                Flow::Windows(table.try_filter_map(move |_, row| pipeline.run_once(row)), flatten)
            }
        })
    }

    fn stream(&mut self, plan: &Plan) -> Result<Events, SqlError> {
        match self.flow(plan)? {
            Flow::Stream(rows) => Ok(rows),
            _ => Err(plan.at.error("expected a stream, found a table")),
        }
    }

    /// The flow of `plan` as a table that can be looked into by its key.
    fn table(&mut self, flow: Flow, plan: &Plan) -> Result<Table<Key, Row>, SqlError> {
        match flow {
            Flow::Table(table) => Ok(table),
            Flow::Windows(..) => Ok(flow.upserts().to_table(self.rows_store("windows", plan))),
            Flow::Stream(_) => Err(plan.at.error("expected a table, found a stream")),
        }
    }

    fn union(&mut self, plan: &Plan) -> Result<Flow, SqlError> {
        let (first, rest) = (&plan.inputs[0], &plan.inputs[1..]);
        if plan.kind() == Kind::Stream {
            let mut rows = self.stream(first)?;
            for input in rest {
                rows = rows.merge(&self.stream(input)?);
            }
            return Ok(Flow::Stream(rows));
        }
        let mut rows = self.flow(first)?.upserts().select_key(|key, _| key.numbered(1));
        for (number, input) in (2..).zip(rest) {
            rows = rows.merge(&self.flow(input)?.upserts().select_key(move |key, _| key.numbered(number)));
        }
        Ok(Flow::Table(rows.to_table(self.rows_store("union", plan))))
    }

    /// The last steps never see a row's old value. Its store says whether a row is there to be deleted, which
    /// holds even after those steps have been replaced.
    fn write_table(&mut self, plan: &Plan, output: &Arc<Relation>) -> Result<(), SqlError> {
        let (pipeline, below) = match Pipeline::of(plan) {
            (pipeline, _) if pipeline.multiplies() => (Pipeline::default(), plan),
            split => split,
        };
        let (filters, relation) = (pipeline.filters(), Arc::clone(output));
        let object = move |row: &Row| -> Result<_, RowError> {
            let object = |row: &Row| Object::new(&row.0, &relation.columns);
            Ok(if pipeline.is_empty() {
                Some(object(row))
            } else {
                pipeline.run_once(row)?.as_ref().map(object)
            })
        };
        let objects = match self.flow(below)? {
            Flow::Table(table) => table.try_map(move |_, row| object(row)).to_stream(),
            Flow::Windows(table, flatten) => flattened(&table.try_map(move |_, row| object(row)), flatten),
            Flow::Stream(_) => return Err(plan.at.error("expected a table, found a stream")),
        };
        let stored = Stored::named(&output.name);
        let stored = self.options.ttl.map_or(stored.clone(), |ttl| stored.ttl(duration(ttl)));
        let table = objects.map_values(Option::flatten).to_table(stored);
        // A filter passes on no deletion of a row that was not there.
        if filters { table.filter(|_, _| true) } else { table }.to_stream().to(&output.topic);
        Ok(())
    }

    fn write_stream(&mut self, plan: &Plan, output: &Arc<Relation>) -> Result<(), SqlError> {
        let relation = Arc::clone(output);
        let rows = match self.flow(plan)? {
            Flow::Stream(rows) => rows,
            finals => finals.upserts().flat_map(|key, row| row.map(|row| (Some(key), row))),
        };
        let record = move |key, row: Row| {
            let key = if relation.key.is_some() { encode_key(&relation, &row.0) } else { key };
            (key, Object::new(&row.0, &relation.columns))
        };
        rows.map(record).to(&output.topic);
        Ok(())
    }
}

impl Flow {
    /// Each key's new row, or `None` when it is deleted.
    fn upserts(self) -> Stream<Key, Option<Row>> {
        match self {
            Self::Table(table) => table.to_stream(),
            Self::Windows(table, flatten) => flattened(&table, flatten),
            Self::Stream(rows) => rows.flat_map(|key, row| key.map(|key| (key, Some(row)))),
        }
    }
}

fn flattened<V: Data>(windows: &Table<Windowed<Key>, V>, flatten: Flatten) -> Stream<Key, Option<V>> {
    windows.to_stream().try_flat_map(move |key, value| flatten(&key).map(|key| Some((key, value))))
}

fn changes<K: Data>(
    table: &Table<K, Row>,
    flatten: impl Fn(&K) -> Result<Key, RowError> + Send + Sync + 'static,
) -> Events {
    table.changes().try_flat_map(move |key, change| {
        let (mut row, what) = match (change.old, change.new) {
            (None, Some(new)) => (new, "insert"),
            (Some(_), Some(new)) => (new, "update"),
            (Some(old), None) => (old, "delete"),
            (None, None) => return Ok(None),
        };
        row.0.push(Value::text(what));
        flatten(&key).map(|key| Some((Some(key), row)))
    })
}

/// The changes to the separate rows of a table of lists, each under the key that `key_of` gives its place.
fn spread(
    lists: &Table<Key, Rows>,
    key_of: impl Fn(&Key, usize) -> Result<Key, RowError> + Send + Sync + 'static,
) -> Stream<Key, Option<Row>> {
    lists.changes().try_flat_map(move |key, Change { old, new }| {
        let (old, new) = (old.unwrap_or_default(), new.unwrap_or_default());
        let changed = (0..old.len().max(new.len())).filter(|&index| old.get(index) != new.get(index));
        changed
            .map(|index| Ok((key_of(&key, index)?, new.get(index).cloned())))
            .collect::<Result<Vec<_>, RowError>>()
    })
}

/// A row as a JSON object, for where users read it.
#[derive(Clone)]
struct Object(String);

impl Object {
    fn new(row: &[Value], columns: &[Column]) -> Self {
        let mut text = String::with_capacity(32 * row.len());
        json::write_object(&mut text, row, columns);
        Self(text)
    }
}

impl logmill_record::Serde for Object {
    fn encode(&self, out: &mut Vec<u8>) -> Result<logmill_record::Encoded, logmill_record::SerdeError> {
        self.0.encode(out)
    }

    fn decode(bytes: Option<&[u8]>) -> Result<Self, logmill_record::SerdeError> {
        String::decode(bytes).map(Self)
    }

    fn format() -> logmill_record::Format {
        Json::<()>::format()
    }

    fn encoded<'a>(&'a self, _: &'a mut Vec<u8>) -> Result<Option<&'a [u8]>, logmill_record::SerdeError> {
        Ok(Some(self.0.as_bytes()))
    }
}

/// Carries rows as JSON through an operator that may write them to the topic for late records.
#[derive(Clone)]
struct Readable(Arc<[Column]>);

impl Readable {
    fn new(plan: &Plan) -> Self {
        Self(with_unique_names(&plan.columns).into())
    }

    fn pack<K: Data>(&self, rows: &Stream<K, Row>) -> Stream<K, Object> {
        let columns = Arc::clone(&self.0);
        rows.map_values(move |row| Object::new(&row.0, &columns))
    }

    fn unpack(&self, object: &Object) -> Result<Values, RowError> {
        let mut row = Values::from_elem(Value::Null, self.0.len());
        json::read_object(&object.0, &self.0, &Vec::from_iter(0..self.0.len()), &mut row).map(|()| row)
    }
}
