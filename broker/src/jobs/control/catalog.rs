//! The SQL catalog. An entry, its topic and its job change in one edit of the controller's records.
//!
//! Changing an entry takes the rights on the job of its name, whether or not it has one.

use std::{collections::BTreeMap, sync::Arc};

use logmill_proto::v1::{
    self, Error,
    Operation::{Alter, Create, Delete, Describe, Read},
};
use logmill_streams::runtime::Plan;

use super::{change::replace, refused, state::remove_job, submit::register};
use crate::{
    Broker,
    access::{Resource, Rights},
    cluster::{Edit, JobSource, NewTopic, RelationRecord, TopicConfig},
    error::unavailable,
    jobs::until_shutdown,
};

const MAX_RELATIONS: usize = 2000;
const MAX_DEFINITION_BYTES: usize = 256 << 10;

/// The SQL catalog at one moment, as far as its caller may see it. A change is made only if the catalog is still
/// the one that it was planned for.
#[derive(Clone, Debug)]
pub struct SqlCatalog {
    entries: BTreeMap<String, Arc<RelationRecord>>,
    rights: Rights,
}

impl SqlCatalog {
    /// Each entry's definition, in the order of their names.
    pub fn definitions(&self) -> impl Iterator<Item = &str> {
        self.entries.keys().filter_map(|name| self.definition(name))
    }

    /// The definition of one entry.
    pub fn definition(&self, name: &str) -> Option<&str> {
        let relation = self.entries.get(name)?;
        let visible = self.rights.allows(Describe, Resource::Topic(&relation.topic))
            || self.rights.allows(Describe, Resource::Job(name))
            || self.rights.allows(Read, Resource::Table(name, name));
        visible.then_some(relation.definition.as_str())
    }

    /// The engine makes these checks only among the entries that it was shown.
    fn check_hidden(&self, name: &str) -> Result<(), Error> {
        for (other, relation) in self.entries.iter().filter(|(other, _)| self.definition(other).is_none()) {
            if other.eq_ignore_ascii_case(name) {
                return Err(refused(format!("the name {name} is taken, in another case; choose another")));
            }
            if relation.inputs.iter().any(|input| input == name) {
                return Err(refused(format!("another user's SQL job reads {name}; ask an administrator")));
            }
        }
        Ok(())
    }

    fn check(&self, edit: &Edit) -> Result<(), Error> {
        if edit.relations == self.entries {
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
    fn put(
        &self,
        edit: &mut Edit,
        rights: &Rights,
        seen: &SqlCatalog,
        plan: Option<&Plan>,
    ) -> Result<(), Error> {
        rights.check(
            if seen.definition(&self.name).is_some() { Alter } else { Create },
            Resource::Job(&self.name),
        )?;
        rights.check(Describe, Resource::Topic(&self.topic))?;
        seen.check(edit)?;
        seen.check_hidden(&self.name)?;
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
                rights.check(Create, Resource::Topic(&self.topic))?;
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
        self.check_login().await?;
        let entries = self.node.sync_metadata().await?.relations.clone();
        Ok(SqlCatalog { entries, rights: self.rights().await? })
    }

    /// Adds or replaces an entry that has no job. It fails with `UNAVAILABLE` if the catalog is no longer `seen`.
    pub async fn define_relation(&self, seen: &SqlCatalog, relation: &NewRelation) -> Result<(), Error> {
        let rights = self.rights().await?;
        until_shutdown(&self.node, self.node.update(|edit| relation.put(edit, &rights, seen, None))).await
    }

    /// Like [`define_relation`](Self::define_relation), and submits its job. The request's name and code are ignored.
    pub async fn submit_relation(
        &self,
        seen: &SqlCatalog,
        relation: &NewRelation,
        request: v1::SubmitJobRequest,
    ) -> Result<v1::JobSummary, Error> {
        let request = v1::SubmitJobRequest { name: relation.name.clone(), ..request };
        let rights = self.rights().await?;
        rights.check(Create, Resource::Job(&relation.name))?;
        let also = |edit: &mut Edit, plan: &Plan| relation.put(edit, &rights, seen, Some(plan));
        until_shutdown(&self.node, register(self, request, relation.source(), also)).await
    }

    /// Like [`submit_relation`](Self::submit_relation), for an entry whose job goes on with its state.
    pub async fn update_relation(
        &self,
        seen: &SqlCatalog,
        relation: &NewRelation,
        request: v1::UpdateJobRequest,
    ) -> Result<v1::UpdateJobResponse, Error> {
        let request = v1::UpdateJobRequest { name: relation.name.clone(), ..request };
        let rights = self.rights().await?;
        rights.check(Alter, Resource::Job(&relation.name))?;
        let also = |edit: &mut Edit, plan: &Plan| relation.put(edit, &rights, seen, Some(plan));
        until_shutdown(&self.node, replace(self, request, relation.source(), also)).await
    }

    /// Removes an entry with its job. Its topic goes too if that is asked for, or if it was created for the job
    /// and the caller may delete it, and no other job or entry uses it.
    pub async fn drop_relation(
        &self,
        seen: &SqlCatalog,
        name: &str,
        delete_topic: bool,
    ) -> Result<(), Error> {
        let rights = self.rights().await?;
        rights.check(Delete, Resource::Job(name))?;
        let remove = |edit: &mut Edit| {
            seen.check(edit)?;
            seen.check_hidden(name)?;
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
            if let Err(denied) = rights.check(Delete, Resource::Topic(&topic.name)) {
                return if delete_topic { Err(denied) } else { Ok(()) };
            }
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
