//! `CREATE STREAM` and `CREATE TABLE`, over a topic or as a query.

use std::sync::Arc;

use logmill_streams::{
    Topology,
    runtime::{ErrorPolicy, StartPosition},
};

use crate::{
    bind::{Purpose, bind_query},
    catalog::{Catalog, Definition, Format, Kind, Lookup, Relation},
    codec::record::record_columns,
    error::{Place, SqlError},
    limits::{MAX_COLUMNS, MAX_NAME_BYTES},
    lower::lower,
    options::{self, JobOptions, Options, find_column},
    pipeline::Pipeline,
    plan::{Plan, Step},
    prune::prune,
    syntax::{Body, CreateSyntax, Emit, QuerySyntax, parse},
    types::{Column, Type, same_name},
};

/// A stream or table to register, with its job if it is derived.
#[derive(Debug)]
#[non_exhaustive]
pub struct Create {
    /// What is created. Its topic is to be created too if it is missing, compacted if it is a table's.
    pub relation: Arc<Relation>,
    /// What to keep, for [`Catalog::read`] and [`compile`]. It is versioned JSON.
    pub definition: String,
    /// The names of the streams and tables that its job reads.
    pub inputs: Vec<String>,
    /// Whether it takes the place of one with the same name, whose job goes on with its state.
    pub replaces: bool,
    /// How many partitions to give a missing topic.
    pub partitions: Option<u32>,
    /// What the job does with a bad record, if the statement says.
    pub on_error: Option<ErrorPolicy>,
    /// Where the job starts, if the statement says.
    pub start: Option<StartPosition>,
}

/// A derived relation, ready to run.
pub(crate) struct Job {
    pub plan: Plan,
    pub relation: Arc<Relation>,
    pub topology: Topology,
    state: Vec<String>,
    options: JobOptions,
}

/// The code of the job that a [definition](Create::definition) stands for.
pub fn compile(definition: &str) -> Result<Topology, SqlError> {
    rebuild(&Definition::read(definition)?).map(|job| job.topology)
}

pub(crate) fn rebuild(definition: &Definition) -> Result<Job, SqlError> {
    let inputs = definition.inputs.iter().map(|input| Definition::new("", Arc::clone(input), Vec::new()));
    let catalog = Catalog { definitions: inputs.collect() };
    match parse(&definition.sql)?.pop().map(|statement| statement.body) {
        Some(Body::Create(syntax @ CreateSyntax { query: Some(_), .. })) => derive(&syntax, &catalog),
        _ => Err(Place::default()
            .error(format!("{} is read from a topic, and has no job", definition.relation.name))),
    }
}

pub(crate) fn create(syntax: &CreateSyntax, text: &str, catalog: &Catalog) -> Result<Create, SqlError> {
    let (name, at) = (&syntax.name.text, syntax.name.at);
    let legal = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(legal) {
        return Err(at.error(format!(
            "a {}'s name is 1 to {MAX_NAME_BYTES} of A-Z, a-z, 0-9, '_' and '-'",
            syntax.kind.word()
        )));
    }
    let old = catalog.get(name);
    if let Some(old) = old.filter(|old| !syntax.or_replace || old.relation.name != *name) {
        let (kind, name) = (old.relation.kind.word(), &old.relation.name);
        return Err(at.error(format!(
            "{kind} {name} exists already; DROP it, or CREATE OR REPLACE it under that very name"
        )));
    }
    let job = syntax.query.as_ref().map(|_| derive(syntax, catalog)).transpose()?;
    let relation =
        job.as_ref().map_or_else(|| declare(syntax).map(Arc::new), |job| Ok(Arc::clone(&job.relation)))?;
    let mut inputs: Vec<Arc<Relation>> = Vec::new();
    for input in job.iter().flat_map(|job| job.plan.relations()) {
        if !inputs.contains(input) {
            inputs.push(Arc::clone(input));
        }
    }
    if let Some(job) = &job {
        check_topics(job, &inputs, catalog, at)?;
    }
    if let Some(old) = old {
        check_replacement(old, &relation, job.as_ref(), catalog, at)?;
    }
    let options = job.as_ref().map(|job| &job.options);
    let start = options.and_then(|options| options.from_end);
    Ok(Create {
        inputs: inputs.iter().map(|input| input.name.clone()).collect(),
        definition: Definition::new(text, Arc::clone(&relation), inputs).write()?,
        relation,
        replaces: old.is_some(),
        partitions: Options::check(&syntax.options, known_options(syntax))?.partitions()?,
        on_error: options.and_then(|options| options.on_error),
        start: start.map(|from_end| if from_end { StartPosition::End } else { StartPosition::Beginning }),
    })
}

fn known_options(syntax: &CreateSyntax) -> &'static [&'static str] {
    match (&syntax.query, syntax.kind) {
        (Some(_), _) => options::OF_JOB,
        (None, Kind::Stream) => options::OF_STREAM,
        (None, Kind::Table) => options::OF_TABLE,
    }
}

fn check_name(columns: &[Column], index: usize, at: Place) -> Result<(), SqlError> {
    let name = &columns[index].name;
    if record_columns().iter().any(|reserved| same_name(&reserved.name, name)) {
        return Err(at.error(format!("every record has a column {name}; give this one another name")));
    }
    if columns[..index].iter().any(|earlier| same_name(&earlier.name, name)) {
        return Err(at.error(format!("two columns are named {name}; rename one")));
    }
    Ok(())
}

/// A relation over a topic that something else writes.
fn declare(syntax: &CreateSyntax) -> Result<Relation, SqlError> {
    let (options, at) = (Options::check(&syntax.options, known_options(syntax))?, syntax.name.at);
    let place = |option| options.get(option).map_or(at, |value| value.at);
    if syntax.columns.len() > MAX_COLUMNS {
        return Err(at.error(format!("there are more than {MAX_COLUMNS} columns")));
    }
    let columns: Vec<_> =
        syntax.columns.iter().map(|(name, ty)| Column::new(&name.text, ty.clone())).collect();
    syntax
        .columns
        .iter()
        .enumerate()
        .try_for_each(|(index, (name, _))| check_name(&columns, index, name.at))?;
    let key = syntax.key.iter().map(|name| find_column(name, &columns)).collect::<Result<Vec<_>, _>>()?;
    if (1..key.len()).any(|index| key[..index].contains(&key[index])) {
        return Err(at.error("a column is in the key twice"));
    }
    if syntax.kind == Kind::Table && key.is_empty() {
        return Err(at.error("a table needs a PRIMARY KEY, which is the record's key"));
    }
    let csv = Format::Csv { delimiter: options.delimiter()?.unwrap_or(',') };
    let format = options.choice(
        "format",
        &[("json", Format::Json), ("csv", csv), ("raw", Format::Raw), ("text", Format::Raw)],
    )?;
    let format = format.unwrap_or(Format::Json);
    if format != csv && options.get("delimiter").is_some() {
        return Err(place("delimiter").error("delimiter goes with format = 'csv'"));
    }
    if format == Format::Raw && columns.len() != key.len() + 1 {
        return Err(place("format").error("the raw format has one column beside the key: the whole value"));
    }
    let time = options.column("timestamp", &columns)?;
    if time.is_some_and(|time| columns[time].ty != Type::Timestamp || key.contains(&time)) {
        return Err(place("timestamp").error(
            "event time must be a TIMESTAMP column outside the key; it reads epoch milliseconds too",
        ));
    }
    let lookup = match (options.flag("global")?, options.millis("history")?) {
        (true, Some(_)) => return Err(place("history").error("a global table has no history")),
        (true, None) => Lookup::Global,
        (false, history) => history.map_or(Lookup::Latest, Lookup::History),
    };
    Ok(Relation {
        name: syntax.name.text.clone(),
        kind: syntax.kind,
        topic: options.topic("topic")?.unwrap_or_else(|| syntax.name.text.clone()),
        format,
        columns,
        key: (!key.is_empty()).then_some(key),
        time,
        grace: options.millis("grace")?.unwrap_or(0),
        derived: false,
        lookup,
    })
}

pub(crate) fn derive(syntax: &CreateSyntax, catalog: &Catalog) -> Result<Job, SqlError> {
    let (written, at) = (Options::check(&syntax.options, options::OF_JOB)?, syntax.name.at);
    let query = syntax.query.as_ref().ok_or_else(|| at.error("only CREATE ... AS has a plan"))?;
    let mut plan = bind_query(&query.query, catalog, Purpose::Job)?;
    let options = written.of_job(check_emit(query, &plan, syntax.kind, at)?)?;
    (0..plan.columns.len()).try_for_each(|index| check_name(&plan.columns, index, plan.at))?;
    if let Some(untyped) = plan.columns.iter().find(|column| column.ty == Type::Null) {
        return Err(plan.at.error(format!("column {} has no type; CAST it", untyped.name)));
    }
    let misplaced =
        |option, message: &str| written.get(option).map_or(Ok(()), |value| Err(value.at.error(message)));
    let key = match syntax.kind {
        Kind::Stream => {
            misplaced("ttl", "ttl is for tables")?;
            written.column("key", &plan.columns)?.map(|index| vec![index])
        }
        Kind::Table => {
            misplaced("key", "a table's key comes from its query")?;
            plan.key().and_then(|key| key.iter().map(|part| part.as_column()).collect())
        }
    };
    let relation = Arc::new(Relation {
        name: syntax.name.text.clone(),
        kind: syntax.kind,
        topic: written.topic("topic")?.unwrap_or_else(|| syntax.name.text.clone()),
        format: Format::Json,
        columns: plan.columns.clone(),
        key,
        time: (0..plan.columns.len()).find(|&index| plan.kind() == Kind::Stream && plan.is_event_time(index)),
        grace: options.grace.unwrap_or_else(|| plan.grace()),
        derived: true,
        lookup: Lookup::Latest,
    });
    prune(&mut plan);
    let (topology, state) = lower(&plan, &relation, &options)?;
    Ok(Job { plan, relation, topology, state, options })
}

/// Checks that the query gives what the statement creates, and says whether it wants final results.
fn check_emit(query: &QuerySyntax, plan: &Plan, kind: Kind, at: Place) -> Result<bool, SqlError> {
    let windowed = |plan: &Plan| matches!(plan.step, Step::Aggregate { window: Some(_), .. });
    let final_at = query.emit.and_then(|(emit, at)| (emit == Emit::Final).then_some(at));
    if let Some(at) = final_at.filter(|_| !plan.steps().into_iter().any(windowed)) {
        return Err(at.error("EMIT FINAL needs a window, as in FROM tumble(stream, INTERVAL '1 hour')"));
    }
    match (kind, plan.kind()) {
        (Kind::Stream, Kind::Table) if final_at.is_none() || !windowed(Pipeline::of(plan).1) => Err(at.error(
            "this query's rows change, so it makes a table; use CREATE TABLE, changes(table), or EMIT FINAL after windows",
        )),
        (Kind::Table, Kind::Stream) => Err(at.error("this query makes a stream; use CREATE STREAM, or add GROUP BY")),
        _ => Ok(final_at.is_some()),
    }
}

/// A job must be the only one to write its topic, and what it writes must not come back to it.
fn check_topics(job: &Job, inputs: &[Arc<Relation>], catalog: &Catalog, at: Place) -> Result<(), SqlError> {
    let written =
        |topic: &str| topic == job.relation.topic || job.options.late_topic.as_deref() == Some(topic);
    let mut upstream = inputs.to_vec();
    let mut seen = std::collections::BTreeSet::new();
    while let Some(input) = upstream.pop() {
        if written(&input.topic) {
            return Err(at.error(format!(
                "the job would read what it writes to topic {}; choose another name or topic",
                input.topic
            )));
        }
        if seen.insert(input.topic.clone()) {
            let writers = catalog.definitions.iter().filter(|writer| writer.relation.topic == input.topic);
            upstream.extend(writers.flat_map(|writer| writer.inputs.iter().cloned()));
        }
    }
    let mut others = catalog
        .definitions
        .iter()
        .map(|other| &other.relation)
        .filter(|other| other.derived && other.name != job.relation.name);
    if let Some(other) = others.find(|other| written(&other.topic)) {
        return Err(at.error(format!("{} writes topic {} already; choose another", other.name, other.topic)));
    }
    at.refuse(&[(
        job.options.late_topic.as_ref() == Some(&job.relation.topic),
        "one topic for both results and late rows",
    )])
}

fn check_replacement(
    old: &Definition,
    new: &Relation,
    job: Option<&Job>,
    catalog: &Catalog,
    at: Place,
) -> Result<(), SqlError> {
    let before = &*old.relation;
    let refuse = |why: String| {
        Err(at.error(format!("{} cannot be replaced: {why}; DROP it and create it anew", new.name)))
    };
    if (before.kind, before.derived) != (new.kind, new.derived) || (new.derived && before.topic != new.topic)
    {
        return refuse("its kind or topic would change".to_owned());
    }
    if let Some(reader) = catalog.readers_of(&new.name).first() {
        let key_of = |relation: &Relation| {
            relation
                .key
                .as_ref()
                .map(|key| Vec::from_iter(key.iter().map(|&index| relation.columns[index].clone())))
        };
        let kept = before.columns.iter().all(|column| new.columns.contains(column));
        if !kept
            || key_of(before) != key_of(new)
            || (&before.topic, before.format) != (&new.topic, new.format)
        {
            return refuse(format!("{reader} reads it, so columns can only be added"));
        }
        if new.format != Format::Json && before.columns != new.columns {
            return refuse(format!("{reader} reads it, and finds the fields of a record by their places"));
        }
    }
    let Some(job) = job else { return Ok(()) };
    let state = rebuild(old)?.state;
    match (0..state.len().max(job.state.len())).find(|&index| state.get(index) != job.state.get(index)) {
        Some(index) => {
            let [was, would] =
                [&state, &job.state].map(|state| state.get(index).map_or("nothing", String::as_str));
            refuse(format!("its state holds {was}, and would hold {would}"))
        }
        None => Ok(()),
    }
}
