//! The SQL catalog. An entry, its topic and its job change in one edit of the controller's records.

use std::{collections::BTreeMap, sync::Arc};

use logmill_proto::v1::{self, Error};
use logmill_streams::runtime::Plan;

use super::{change::replace, refused, state::remove_job, submit::register};
use crate::{
    Broker,
    cluster::{Edit, JobSource, NewTopic, RelationRecord, TopicConfig},
    error::unavailable,
    jobs::until_shutdown,
};

const MAX_RELATIONS: usize = 2000;
const MAX_DEFINITION_BYTES: usize = 256 << 10;

/// The SQL catalog at one moment. A change is made only if the catalog is still the one that it was planned for.
#[derive(Clone, Debug)]
pub struct SqlCatalog(BTreeMap<String, Arc<RelationRecord>>);

impl SqlCatalog {
    /// Each entry's definition, in the order of their names.
    pub fn definitions(&self) -> impl Iterator<Item = &str> {
        self.0.values().map(|relation| relation.definition.as_str())
    }

    /// The definition of one entry.
    pub fn definition(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|relation| relation.definition.as_str())
    }

    fn check(&self, edit: &Edit) -> Result<(), Error> {
        if edit.relations == self.0 {
            Ok(())
        } else {
            Err(unavailable("the SQL catalog changed meanwhile; retry"))
        }
    }
}

/// A stream or table for [`Broker::define_relation`].
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct NewRelation {
    /// Its name, and that of its job.
    pub name: String,
    /// What the [`SqlEngine`](crate::SqlEngine) needs to know about it later.
    pub definition: String,
    /// Its topic, which is created if it is missing.
    pub topic: String,
    /// Whether to create that topic compacted.
    pub compacted: bool,
    /// How many partitions it must have. By default a new one has as many as the job has tasks to write it.
    pub partitions: Option<u32>,
    /// The entries that its job reads.
    pub inputs: Vec<String>,
}

impl NewRelation {
    fn put(&self, edit: &mut Edit, seen: &SqlCatalog, plan: Option<&Plan>) -> Result<(), Error> {
        seen.check(edit)?;
        if self.definition.len() > MAX_DEFINITION_BYTES {
            return Err(refused(format!(
                "the definition of {} is over {} KiB; split it",
                self.name,
                MAX_DEFINITION_BYTES >> 10
            )));
        }
        let old = edit.relations.get(&self.name).cloned();
        if old.is_none() && edit.relations.len() >= MAX_RELATIONS {
            return Err(refused(format!(
                "a cluster has at most {MAX_RELATIONS} streams and tables; drop one first"
            )));
        }
        let own_topic = match edit.topics.get(&self.topic) {
            Some(topic) if topic.is_internal() => {
                return Err(refused(format!("topic {:?} is internal; choose another", topic.name)));
            }
            Some(topic) if self.partitions.is_some_and(|count| count != topic.partition_count()) => {
                return Err(refused(format!(
                    "topic {:?} has {} partitions; leave the option out",
                    topic.name,
                    topic.partition_count()
                )));
            }
            Some(_) => old.and_then(|old| old.own_topic),
            None => {
                let new = self.new_topic(edit, plan);
                Some(edit.create_topic(new)?.id).filter(|_| plan.is_some())
            }
        };
        let (definition, topic, inputs) = (self.definition.clone(), self.topic.clone(), self.inputs.clone());
        edit.put_relation(&self.name, Some(RelationRecord { definition, topic, own_topic, inputs }));
        Ok(())
    }

    /// A job's topic lives beside its input, and takes batches as large as that does.
    fn new_topic(&self, edit: &Edit, plan: Option<&Plan>) -> NewTopic {
        let partitions = self.partitions.or_else(|| plan?.output_topics().get(&self.topic).copied());
        let sources =
            || plan.into_iter().flat_map(|plan| plan.sources.keys()).filter_map(|name| edit.topics.get(name));
        let follows =
            sources().find(|source| Some(source.partition_count()) == partitions).map(|source| source.id);
        let largest = sources().map(|source| source.config.max_message_bytes).max();
        let largest = largest
            .filter(|&bytes| bytes > TopicConfig::default().max_message_bytes)
            .map(|bytes| bytes.to_string());
        let policy = self.compacted.then_some(("cleanup.policy", "compact"));
        let settings: Vec<_> =
            policy.into_iter().chain(largest.as_deref().map(|bytes| ("max.message.bytes", bytes))).collect();
        NewTopic {
            name: self.topic.clone(),
            partitions,
            follows,
            config: TopicConfig::from_pairs(&settings),
            ..NewTopic::default()
        }
    }

    fn source(&self) -> JobSource {
        JobSource::Sql { definition: self.definition.clone() }
    }
}

impl Broker {
    /// The SQL catalog, with every change that was acknowledged before the call.
    pub async fn sql_catalog(&self) -> Result<SqlCatalog, Error> {
        Ok(SqlCatalog(self.node.sync_metadata().await?.relations.clone()))
    }

    /// Adds or replaces an entry that has no job. It fails with `UNAVAILABLE` if the catalog is no longer `seen`.
    pub async fn define_relation(&self, seen: &SqlCatalog, relation: &NewRelation) -> Result<(), Error> {
        until_shutdown(&self.node, self.node.update(|edit| relation.put(edit, seen, None))).await
    }

    /// Like [`define_relation`](Self::define_relation), and submits its job. The request's name and code are ignored.
    pub async fn submit_relation(
        &self,
        seen: &SqlCatalog,
        relation: &NewRelation,
        request: v1::SubmitJobRequest,
    ) -> Result<v1::JobSummary, Error> {
        let request = v1::SubmitJobRequest { name: relation.name.clone(), ..request };
        let also = |edit: &mut Edit, plan: &Plan| relation.put(edit, seen, Some(plan));
        until_shutdown(&self.node, register(&self.node, request, relation.source(), also)).await
    }

    /// Like [`submit_relation`](Self::submit_relation), for an entry whose job goes on with its state.
    pub async fn update_relation(
        &self,
        seen: &SqlCatalog,
        relation: &NewRelation,
        request: v1::UpdateJobRequest,
    ) -> Result<v1::UpdateJobResponse, Error> {
        let request = v1::UpdateJobRequest { name: relation.name.clone(), ..request };
        let also = |edit: &mut Edit, plan: &Plan| relation.put(edit, seen, Some(plan));
        until_shutdown(&self.node, replace(&self.node, request, relation.source(), also)).await
    }

    /// Removes an entry with its job. Its topic goes too if that is asked for, or if it was created for the job
    /// and no other job or entry uses it.
    pub async fn drop_relation(
        &self,
        seen: &SqlCatalog,
        name: &str,
        delete_topic: bool,
    ) -> Result<(), Error> {
        let remove = |edit: &mut Edit| {
            seen.check(edit)?;
            let Some(relation) = edit.relations.get(name).cloned() else { return Ok(()) };
            if let Some(job) =
                edit.jobs.get(name).filter(|job| matches!(job.source, JobSource::Sql { .. })).cloned()
            {
                remove_job(edit, &job)?;
            }
            edit.put_relation(name, None);
            let Some(topic) = edit.topics.get(&relation.topic).filter(|topic| !topic.is_internal()).cloned()
            else {
                return Ok(());
            };
            let job = edit.jobs.values().find(|job| job.uses(topic.id)).map(|job| &job.name);
            let user = job.or_else(|| {
                edit.relations.iter().find(|(_, other)| other.topic == topic.name).map(|(name, _)| name)
            });
            match user {
                Some(user) if delete_topic => {
                    return Err(refused(format!("{user} uses topic {:?}; delete that first", topic.name)));
                }
                None if delete_topic || relation.own_topic == Some(topic.id) => {
                    edit.remove_topic(&topic.name)
                }
                _ => {}
            }
            Ok(())
        };
        until_shutdown(&self.node, self.node.update(remove)).await
    }
}

/// Removes the entry of a SQL job that is being deleted.
pub(super) fn forget(edit: &mut Edit, name: &str) -> Result<(), Error> {
    if let Some((reader, _)) =
        edit.relations.iter().find(|(_, other)| other.inputs.iter().any(|input| input == name))
    {
        return Err(refused(format!("{name} is read by the SQL job {reader}; delete that first")));
    }
    edit.put_relation(name, None);
    Ok(())
}
