//! Changing the catalog.

use std::time::{Duration, Instant};

use logmill_broker::{Broker, NewRelation, SqlCatalog};
use logmill_proto::v1::{self, Error, start_position::Place};
use logmill_sql::{Catalog, Create, Kind};
use logmill_streams::runtime::{ErrorPolicy, StartPosition};

use super::{PATIENCE, Result, invalid};

pub(super) fn read(catalog: &SqlCatalog) -> Result<Catalog> {
    Catalog::read(catalog.definitions()).map_err(invalid)
}

pub(super) fn entry(create: &Create) -> NewRelation {
    let mut entry = NewRelation::default();
    (entry.name, entry.topic) = (create.relation.name().to_owned(), create.relation.topic().to_owned());
    (entry.definition, entry.inputs) = (create.definition.clone(), create.inputs.clone());
    (entry.compacted, entry.partitions) = (create.relation.kind() == Kind::Table, create.partitions);
    entry
}

pub(super) fn policy(create: &Create) -> v1::ErrorPolicy {
    match create.on_error {
        None => v1::ErrorPolicy::Unspecified,
        Some(ErrorPolicy::Skip) => v1::ErrorPolicy::Skip,
        Some(ErrorPolicy::DeadLetter) => v1::ErrorPolicy::DeadLetter,
        Some(_) => v1::ErrorPolicy::Fail,
    }
}

pub(super) fn start(create: &Create) -> Option<v1::StartPosition> {
    (create.start == Some(StartPosition::End)).then_some(v1::StartPosition { place: Some(Place::End(true)) })
}

pub(super) async fn create(broker: &Broker, seen: &SqlCatalog, create: &Create) -> Result {
    let (entry, on_error) = (entry(create), policy(create).into());
    match (create.relation.is_derived(), create.replaces) {
        (false, _) => broker.define_relation(seen, &entry).await,
        (true, false) => {
            let request = v1::SubmitJobRequest { on_error, start: start(create), ..Default::default() };
            broker.submit_relation(seen, &entry, request).await.map(drop)
        }
        (true, true) => broker
            .update_relation(seen, &entry, v1::UpdateJobRequest { on_error, ..Default::default() })
            .await
            .map(drop),
    }
}

/// Repeats a change through elections and competing changes, and notices if an attempt went in unanswered.
pub(super) struct Retries {
    deadline: Instant,
    attempt: Option<Attempt>,
    uncertain: bool,
}

struct Attempt {
    name: String,
    /// What the entry is afterwards.
    definition: Option<String>,
    done: String,
}

impl Retries {
    pub fn new() -> Self {
        Self { deadline: Instant::now() + PATIENCE, attempt: None, uncertain: false }
    }

    pub async fn catalog(&mut self, broker: &Broker) -> Result<SqlCatalog> {
        loop {
            match broker.sql_catalog().await {
                Ok(catalog) => return Ok(catalog),
                Err(error) => self.pause(error).await?,
            }
        }
    }

    pub fn attempt(&mut self, name: &str, definition: Option<&str>, done: &str) {
        self.attempt = Some(Attempt {
            name: name.to_owned(),
            definition: definition.map(str::to_owned),
            done: done.to_owned(),
        });
    }

    pub fn took_effect(&self, catalog: &SqlCatalog) -> Option<String> {
        let attempt = self.attempt.as_ref().filter(|_| self.uncertain)?;
        (catalog.definition(&attempt.name) == attempt.definition.as_deref()).then(|| attempt.done.clone())
    }

    /// Waits before the next attempt, or gives the error back if there is to be none.
    pub async fn pause(&mut self, error: Error) -> Result {
        if !error.code().is_retriable() || Instant::now() > self.deadline {
            return Err(error);
        }
        self.uncertain |= error.code().may_have_happened();
        tokio::time::sleep(Duration::from_millis(fastrand::u64(10..100))).await;
        Ok(())
    }
}
