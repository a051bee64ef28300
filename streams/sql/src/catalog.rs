//! Streams and tables, and the form in which a cluster keeps them.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{
    codec::record::record_columns,
    error::{Place, SqlError},
    syntax::Name,
    time::LAST,
    types::{Column, Type},
};

const DEFINITION_VERSION: u32 = 1;

/// Whether rows are events or the latest values of keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    /// Rows are only ever added.
    Stream,
    /// Each key has one row, which can change or be deleted.
    Table,
}

impl Kind {
    pub(crate) fn word(self) -> &'static str {
        if self == Self::Stream { "stream" } else { "table" }
    }
}

/// How a record's value holds a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Format {
    Json,
    Csv { delimiter: char },
    Raw,
}

/// A stream or table over a topic. The fields' names are a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Relation {
    pub(crate) name: String,
    pub(crate) kind: Kind,
    pub(crate) topic: String,
    pub(crate) format: Format,
    pub(crate) columns: Vec<Column>,
    /// The columns that make up the record's key, if they are all there.
    pub(crate) key: Option<Vec<usize>>,
    /// The column that holds event time.
    pub(crate) time: Option<usize>,
    pub(crate) grace: i64,
    /// Whether a job of the same name writes it.
    pub(crate) derived: bool,
    pub(crate) lookup: Lookup,
}

/// How a stream that is joined with a table finds its row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Lookup {
    Latest,
    /// In a copy of the whole table on each node.
    Global,
    /// As of the event's time, up to this many milliseconds back.
    History(i64),
}

impl Relation {
    /// Its name, and that of its job if it has one.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether it is a stream or a table.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// The topic that holds its rows.
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// Whether a job computes it. That job keeps a table's rows in a store of the same name.
    pub fn is_derived(&self) -> bool {
        self.derived
    }

    /// Its own columns, and then those of the record, which the store of a derived or global table does not keep.
    pub(crate) fn readable_columns(&self) -> Vec<Column> {
        let stored = (self.derived && self.kind == Kind::Table) || self.lookup == Lookup::Global;
        let more = record_columns().into_iter().filter(|_| !stored);
        self.columns.iter().cloned().chain(more).collect()
    }

    pub(crate) fn is_only_in_key(&self, index: usize) -> bool {
        !self.derived && self.key.as_ref().is_some_and(|key| key.contains(&index))
    }

    pub(crate) fn value_columns(&self) -> impl Iterator<Item = usize> {
        (0..self.columns.len()).filter(|&index| !self.is_only_in_key(index))
    }

    pub(crate) fn key_types(&self) -> Vec<Type> {
        self.key.iter().flatten().map(|&index| self.columns[index].ty.clone()).collect()
    }

    /// Whether a statement could have made it. The rest of the crate relies on that.
    fn is_sound(&self) -> bool {
        let key = self.key.as_deref().unwrap_or_default();
        let is_declarable = || {
            BTreeSet::from_iter(key).len() == key.len()
                && (!key.is_empty() || (self.kind == Kind::Stream && self.key.is_none()))
                && (self.format != Format::Raw || self.columns.len() == key.len() + 1)
                && self
                    .time
                    .is_none_or(|time| self.columns[time].ty == Type::Timestamp && !key.contains(&time))
                && (self.kind == Kind::Table || self.lookup == Lookup::Latest)
        };
        let is_derivable = || self.format == Format::Json && self.lookup == Lookup::Latest;
        let history = if let Lookup::History(millis) = self.lookup { millis } else { 0 };
        key.iter().chain(&self.time).all(|index| *index < self.columns.len())
            && [self.grace, history].iter().all(|millis| (0..=LAST).contains(millis))
            && self.columns.iter().all(|column| column.ty.is_sound())
            && if self.derived { is_derivable() } else { is_declarable() }
    }
}

/// All that is needed to make a relation's job again, without the catalog.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Definition {
    pub version: u32,
    /// The statement that created it.
    pub sql: String,
    pub relation: Arc<Relation>,
    /// What the statement reads, as it was then.
    pub inputs: Vec<Arc<Relation>>,
}

impl Definition {
    pub fn new(sql: &str, relation: Arc<Relation>, inputs: Vec<Arc<Relation>>) -> Self {
        Self { version: DEFINITION_VERSION, sql: sql.to_owned(), relation, inputs }
    }

    pub fn read(stored: &str) -> Result<Self, SqlError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        let damaged =
            |error| Place::default().error(format!("a stored SQL definition is unreadable: {error}"));
        match serde_json::from_str::<Versioned>(stored).map_err(damaged)?.version {
            DEFINITION_VERSION => serde_json::from_str::<Self>(stored).map_err(damaged)?.checked(),
            other => Err(Place::default().error(format!(
                "a stored SQL definition has version {other}, and this build reads {DEFINITION_VERSION}; upgrade this node"
            ))),
        }
    }

    fn checked(self) -> Result<Self, SqlError> {
        let unsound = self.inputs.iter().chain([&self.relation]).find(|relation| !relation.is_sound());
        match unsound {
            None => Ok(self),
            Some(unsound) => Err(Place::default().error(format!(
                "a SQL definition gives {} columns or options that do not fit; create it with a SQL statement",
                unsound.name
            ))),
        }
    }

    /// Refuses a definition that could not be read back.
    pub fn write(&self) -> Result<String, SqlError> {
        let stored = serde_json::to_string(self).ok().filter(|stored| Self::read(stored).is_ok());
        stored.ok_or_else(|| Place::default().error("a column's type is nested too deeply to be stored"))
    }
}

/// The streams and tables that statements can name.
#[derive(Clone, Debug, Default)]
pub struct Catalog {
    pub(crate) definitions: Vec<Definition>,
}

impl Catalog {
    /// The catalog of these [definitions](crate::Create::definition).
    pub fn read<'a>(definitions: impl IntoIterator<Item = &'a str>) -> Result<Self, SqlError> {
        Ok(Self { definitions: definitions.into_iter().map(Definition::read).collect::<Result<_, _>>()? })
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Definition> {
        self.definitions.iter().find(|definition| definition.relation.name.eq_ignore_ascii_case(name))
    }

    pub(crate) fn find(&self, name: &Name) -> Result<&Definition, SqlError> {
        self.get(&name.text).ok_or_else(|| name.at.unknown("stream or table", &name.text, self.names()))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.definitions.iter().map(|definition| definition.relation.name.as_str())
    }

    /// The names of the relations whose jobs read this one.
    pub(crate) fn readers_of(&self, name: &str) -> Vec<&str> {
        let readers =
            self.definitions.iter().filter(|reader| reader.inputs.iter().any(|input| input.name == name));
        readers.map(|reader| reader.relation.name.as_str()).collect()
    }
}
