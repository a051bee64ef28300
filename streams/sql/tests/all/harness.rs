//! Carries out statements on the streams test driver, as a node does on a cluster.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use logmill_record::RecordRef;
use logmill_sql::{Action, Catalog, Column, Kind, Query, Relation, ResultRow, compile, parse};
use logmill_streams::{Header, Record, testing::TestDriver};
use serde_json::value::RawValue;

pub type Raw = Option<Vec<u8>>;
pub type Outcome<T> = Result<T, Box<dyn std::error::Error>>;

pub struct Database {
    pub driver: TestDriver,
    definitions: BTreeMap<String, String>,
}

/// The rows of the last statement.
#[derive(Debug, Default)]
pub struct Answer {
    columns: Vec<Column>,
    pub rows: Vec<ResultRow>,
}

impl Answer {
    /// Each row's values as JSON, in order, with text unquoted.
    pub fn lines(&self) -> Vec<String> {
        let line = |row: &ResultRow| {
            let fields: HashMap<String, &RawValue> = serde_json::from_str(&row.json).unwrap();
            let cells = self.columns.iter().map(|column| match fields[column.name()].get() {
                "null" => "NULL".to_owned(),
                "\"\"" => "(empty)".to_owned(),
                json => serde_json::from_str(json).unwrap_or_else(|_| json.to_owned()),
            });
            cells.chain(row.deleted.then(|| "(deleted)".to_owned())).collect::<Vec<_>>().join(" | ")
        };
        self.rows.iter().map(line).collect()
    }
}

impl Database {
    pub fn new(driver: TestDriver) -> Self {
        Self { driver, definitions: BTreeMap::new() }
    }

    pub fn catalog(&self) -> Catalog {
        Catalog::read(self.definitions.values().map(String::as_str)).unwrap()
    }

    pub fn execute(&mut self, script: &str) -> Outcome<Answer> {
        let mut answer = Answer::default();
        for statement in parse(script)? {
            match statement.prepare(&self.catalog())? {
                Action::Create(create) => {
                    let name = create.relation.name();
                    if create.relation.is_derived() && create.replaces {
                        self.driver.update(name, Arc::new(compile(&create.definition)?))?;
                    } else if create.relation.is_derived() {
                        self.driver.submit(name, Arc::new(compile(&create.definition)?))?;
                    }
                    self.definitions.insert(name.to_owned(), create.definition);
                }
                Action::Drop { relation, .. } => drop(self.definitions.remove(relation.name())),
                Action::Insert { relation, records } => {
                    for record in records {
                        self.produce(relation.topic(), record.key, record.value, record.timestamp)?;
                    }
                }
                Action::Query(query) => {
                    answer = Answer { columns: query.columns().to_vec(), rows: self.query(*query)? };
                }
                Action::Report { columns, rows } => answer = Answer { columns, rows },
                Action::Skip(_) => {}
            }
            self.driver.run()?;
        }
        Ok(answer)
    }

    pub fn produce(&self, topic: &str, key: Raw, value: Raw, timestamp: Option<i64>) -> Outcome<()> {
        let record = Record::new(key, value, timestamp.unwrap_or(self.driver.now()))
            .with_header(Header::new("trace", "t1"));
        let topic = self.driver.topic::<Raw, Raw>(topic);
        Ok(if record.key.is_none() { topic.partition(0) } else { topic }.append([record])?)
    }

    /// A continuing query gets the whole topic, as if it had been running from the start.
    fn query(&self, mut query: Query) -> Outcome<Vec<ResultRow>> {
        let mut rows = Vec::new();
        loop {
            let records = query.source().map_or(Ok(Vec::new()), |source| self.records(source, &query))?;
            for (offset, Record { key, value, timestamp, headers }) in (0..).zip(records) {
                let (key, value, headers) = (key.as_deref(), value.as_deref(), headers.as_slice().into());
                query.push(&RecordRef { offset, timestamp, key, value, headers }, 0, &mut rows)?;
            }
            if !query.end_source(&mut rows)? {
                return Ok(rows);
            }
        }
    }

    fn records(&self, source: &Relation, query: &Query) -> Outcome<Vec<Record<Raw, Raw>>> {
        let all = self.driver.topic::<Raw, Raw>(source.topic()).all()?;
        if source.kind() == Kind::Stream || query.follows() {
            return Ok(all);
        }
        let mut latest = BTreeMap::new();
        for record in all.into_iter().filter(|record| record.key.is_some()) {
            latest.insert(query.identity(record.key.as_ref().unwrap())?, record);
        }
        latest.retain(|_, record| record.value.is_some());
        if source.is_derived() {
            let stored = self.driver.table::<Vec<u8>, Raw>(&format!("{0}/{0}", source.name())).rows()?;
            let delivered =
                Vec::from_iter(latest.iter().map(|(key, record)| (key.clone(), record.value.clone())));
            assert_eq!(stored, delivered, "the store and the topic of {} differ", source.name());
        }
        Ok(latest
            .into_iter()
            .filter(|(key, _)| query.key().is_none_or(|wanted| wanted == key))
            .map(|(_, record)| record)
            .collect())
    }
}

/// Choices that follow from a seed.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}
