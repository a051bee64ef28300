//! What a statement asks for, once it has been checked against a catalog.

use std::sync::Arc;

use logmill_streams::runtime::JobCode;
use sqlparser::ast;

use crate::{
    bind::{Purpose, assign, bind_constant, bind_query, place_of},
    catalog::{Catalog, Format, Kind, Relation},
    codec::record::{encode_key, encode_value},
    create::{Create, Job, create, derive, rebuild},
    error::SqlError,
    explain, functions,
    options::find_column,
    prune::prune,
    query::{Query, ResultRow},
    syntax::{Body, Emit, Name, Statement},
    types::{Column, Type},
    value::Value,
};

/// What is left to do for a statement. Nothing has been done yet.
#[derive(Debug)]
pub enum Action {
    /// Register a stream or table.
    Create(Create),
    /// Remove a stream or table, and its job.
    Drop {
        /// Which one.
        relation: Arc<Relation>,
        /// Whether to delete its topic too.
        delete_topic: bool,
    },
    /// Write records.
    Insert {
        /// To the topic of this relation.
        relation: Arc<Relation>,
        /// The records, in order.
        records: Vec<NewRecord>,
    },
    /// Run a query.
    Query(Box<Query>),
    /// Show these rows.
    Report {
        /// Their columns.
        columns: Vec<Column>,
        /// The rows.
        rows: Vec<ResultRow>,
    },
    /// Nothing, for this reason.
    Skip(String),
}

/// A record of an `INSERT`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct NewRecord {
    /// Its key.
    pub key: Option<Vec<u8>>,
    /// Its value.
    pub value: Option<Vec<u8>>,
    /// Its event time, if a column holds that.
    pub timestamp: Option<i64>,
}

impl Statement {
    /// Checks names and types, and says what to do.
    pub fn prepare(&self, catalog: &Catalog) -> Result<Action, SqlError> {
        self.action(catalog).map_err(|error| error.or_at(self.at).quoting(&self.script))
    }

    /// The line of the script that it starts on, from 1.
    pub fn line(&self) -> usize {
        self.at.line
    }

    fn action(&self, catalog: &Catalog) -> Result<Action, SqlError> {
        match &self.body {
            Body::Create(syntax) if syntax.if_not_exists && catalog.get(&syntax.name.text).is_some() => {
                Ok(Action::Skip(format!("{} exists already", syntax.name.text)))
            }
            Body::Create(syntax) => create(syntax, &self.text, catalog).map(Action::Create),
            Body::Drop { name, if_exists: true, .. } if catalog.get(&name.text).is_none() => {
                Ok(Action::Skip(format!("there is no {}", name.text)))
            }
            Body::Drop { kind, name, delete_topic, .. } => drop_relation(*kind, name, *delete_topic, catalog),
            Body::Insert { into, columns, rows } => insert(into, columns, rows, catalog),
            Body::Query(query) => {
                if let Some((Emit::Final, at)) = query.emit {
                    return Err(at.error("EMIT FINAL belongs in CREATE TABLE ... AS"));
                }
                let plan = bind_query(&query.query, catalog, Purpose::Query)?;
                Ok(Action::Query(Box::new(Query::new(plan, query.emit.map(|(_, at)| at))?)))
            }
            Body::Show(kind) => {
                let relations = catalog
                    .definitions
                    .iter()
                    .filter(|each| kind.is_none_or(|kind| kind == each.relation.kind));
                Ok(report(
                    ["name", "kind", "topic", "format", "sql"],
                    relations.map(|each| {
                        let Relation { name, kind, topic, format, .. } = &*each.relation;
                        let format = match format {
                            Format::Json => "json",
                            Format::Csv { .. } => "csv",
                            Format::Raw => "raw",
                        };
                        let sql = each.sql.split_whitespace().collect::<Vec<_>>().join(" ");
                        [name.clone(), kind.word().to_owned(), topic.clone(), format.to_owned(), sql]
                    }),
                ))
            }
            Body::ShowFunctions => {
                let named =
                    functions::all().filter(|function| function.name().starts_with(char::is_lowercase));
                Ok(report(["function"], named.map(|function| [function.signature.to_owned()])))
            }
            Body::Describe(name) => Ok(describe(&catalog.find(name)?.relation)),
            Body::ExplainJob(name) => {
                let job = rebuild(catalog.find(name)?).map_err(|error| name.at.error(error.message()))?;
                Ok(explain_job(&job))
            }
            Body::Explain(body) => match &**body {
                Body::Create(syntax) => derive(syntax, catalog).map(|job| explain_job(&job)),
                Body::Query(query) => {
                    let mut plan = bind_query(&query.query, catalog, Purpose::Query)?;
                    prune(&mut plan);
                    Ok(report(["plan"], explain::lines(&plan).into_iter().map(|line| [line])))
                }
                _ => Err(self.at.error("EXPLAIN takes a query, CREATE ... AS, or a name")),
            },
        }
    }
}

fn report<const N: usize>(names: [&str; N], rows: impl Iterator<Item = [String; N]>) -> Action {
    let columns = Vec::from(names.map(|name| Column::new(name, Type::Text)));
    Action::Report {
        rows: rows.map(|row| ResultRow::new(&row.map(Value::text), &columns, false)).collect(),
        columns,
    }
}

fn describe(relation: &Relation) -> Action {
    let rows = relation.columns.iter().enumerate().map(|(index, column)| {
        let role = match index {
            _ if relation.key.as_ref().is_some_and(|key| key.contains(&index)) => "key",
            _ if relation.time == Some(index) => "event time",
            _ => "",
        };
        [column.name.clone(), column.type_name(), role.to_owned()]
    });
    report(["column", "type", "role"], rows)
}

/// The steps, and then the stages that they are cut into.
fn explain_job(job: &Job) -> Action {
    let counts = job.topology.source_topics().into_iter().map(|topic| (topic, 2)).collect();
    let stages = job.topology.plan(&job.relation.name, &counts).into_iter().flat_map(|plan| plan.stages);
    let stages = stages.map(|stage| format!("stage {}: {}", stage.id, stage.operators.join(", ")));
    report(["plan"], explain::lines(&job.plan).into_iter().chain(stages).map(|line| [line]))
}

fn drop_relation(kind: Kind, name: &Name, delete_topic: bool, catalog: &Catalog) -> Result<Action, SqlError> {
    let relation = Arc::clone(&catalog.find(name)?.relation);
    if relation.kind != kind {
        let kind = relation.kind.word();
        return Err(name.at.error(format!(
            "{} is a {kind}; use DROP {}",
            relation.name,
            kind.to_uppercase()
        )));
    }
    let readers = catalog.readers_of(&relation.name);
    if !readers.is_empty() {
        return Err(name.at.error(format!(
            "{} is read by {}; drop that first",
            relation.name,
            readers.join(", ")
        )));
    }
    let mut others =
        catalog.definitions.iter().map(|other| &other.relation).filter(|other| other.name != relation.name);
    if let Some(other) = others.find(|other| delete_topic && other.topic == relation.topic) {
        return Err(name.at.error(format!("{} has the same topic; drop that first", other.name)));
    }
    Ok(Action::Drop { relation, delete_topic })
}

fn insert(
    into: &Name,
    named: &[Name],
    rows: &[Vec<ast::Expr>],
    catalog: &Catalog,
) -> Result<Action, SqlError> {
    let relation = Arc::clone(&catalog.find(into)?.relation);
    if relation.derived {
        return Err(into
            .at
            .error(format!("{} is written by its job; insert into what that reads", relation.name)));
    }
    let mut places = Vec::from_iter(0..if named.is_empty() { relation.columns.len() } else { 0 });
    for name in named {
        let place = find_column(name, &relation.columns)?;
        if places.contains(&place) {
            return Err(name.at.error(format!("column {} is named twice", name.text)));
        }
        places.push(place);
    }
    let record = |written: &Vec<ast::Expr>| {
        let at = place_of(&written[0]);
        if written.len() != places.len() {
            return Err(at.error(format!("expected {} values, found {}", places.len(), written.len())));
        }
        let mut row = vec![Value::Null; relation.columns.len()];
        for (expr, &place) in written.iter().zip(&places) {
            let value = assign(bind_constant(expr, "VALUES")?, &relation.columns[place].ty, place_of(expr))?
                .eval(&[]);
            row[place] = value.map_err(|error| place_of(expr).error(error.to_string()))?;
        }
        let key = relation.key.iter().flatten().filter(|_| relation.kind == Kind::Table);
        if let Some(&missing) = key.chain(&relation.time).find(|&&index| row[index].is_null()) {
            return Err(at.error(format!("column {} needs a value", relation.columns[missing].name)));
        }
        let key = encode_key(&relation, &row).map(|key| key.bytes().to_vec());
        let timestamp = relation.time.map(|time| row[time].as_int()).filter(|&time| time >= 0);
        Ok(NewRecord { key, value: encode_value(&relation, &row), timestamp })
    };
    let mut bytes = 0;
    let counted = rows.iter().map(record).map(|record| {
        let record = record?;
        bytes += record.value.as_ref().map_or(0, Vec::len) + record.key.as_ref().map_or(0, Vec::len);
        if bytes > crate::MAX_QUERY_BYTES {
            Err(into.at.error("the rows are too large for one INSERT; split it"))
        } else {
            Ok(record)
        }
    });
    Ok(Action::Insert { records: counted.collect::<Result<_, _>>()?, relation })
}
