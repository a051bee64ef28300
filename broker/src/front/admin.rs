//! Managing topics and nodes, through any node.

use std::{sync::Arc, time::Duration};

use futures_util::{StreamExt, TryStreamExt, future::try_join_all, stream};
use logmill_proto::v1::{self, Error, ErrorCode, Operation};
use tokio::time::timeout;

use super::{Broker, check_not_internal};
use crate::{
    access::Resource,
    cluster::{Edit, NewTopic, Topic, TopicConfig},
    error::invalid,
    ids::{NodeId, PartitionId},
    peer::proto::CompactRequest,
    replica::Proposal,
};

const LEADERS_WAIT: Duration = Duration::from_secs(5);
const PARALLEL_COMPACTIONS: usize = 4;

impl Broker {
    /// Creates a topic, and waits a few seconds at most for its partitions to have leaders.
    pub async fn create_topic(&self, request: v1::CreateTopicRequest) -> Result<v1::TopicDescription, Error> {
        self.authorize(Operation::Create, Resource::Topic(&request.name)).await?;
        let v1::CreateTopicRequest { name, partitions, replicas, config, validate_only, request_id } =
            request;
        let new = NewTopic {
            name,
            partitions,
            replicas,
            config: config.try_into()?,
            request_id,
            ..NewTopic::default()
        };
        self.change_topic(validate_only, |edit| match edit.topics.get(&new.name) {
            Some(topic) if request_id != 0 && topic.request_id == request_id => Ok(topic.clone()),
            _ => edit.create_topic(new.clone()),
        })
        .await
    }

    /// Changes a topic's settings, or its partition or replica count.
    pub async fn alter_topic(&self, request: v1::AlterTopicRequest) -> Result<v1::TopicDescription, Error> {
        self.authorize(Operation::Alter, Resource::Topic(&request.name)).await?;
        request.unset_config.iter().try_for_each(|name| TopicConfig::check_known(name))?;
        self.change_topic(request.validate_only, |edit| {
            let mut topic = Topic::clone(edit.topic(&request.name)?);
            check_not_internal(&topic)?;
            let mut overrides = topic.config.overrides;
            overrides.retain(|name, _| !request.unset_config.contains(name));
            overrides.extend(request.set_config.clone());
            topic.config = overrides.try_into()?;
            if let Some(replicas) = request.replicas {
                (topic.replicas, topic.follows) = (edit.checked_replicas(replicas)?, None);
            }
            let count = request.partitions.unwrap_or(topic.partition_count());
            let mut objections = edit.jobs.values().filter_map(|job| Some((&job.name, job.depends_on_partition_count(topic.id)?)));
            if let Some((job, reason)) = objections.next().filter(|_| count > topic.partition_count()) {
                let message = format!(
                    "job {job:?} depends on the partition count of topic {:?}: {reason}; delete the job first, \
                     or copy the records to a new topic",
                    topic.name
                );
                return Err(Error::new(ErrorCode::Refused, message));
            }
            edit.add_partitions(topic, count)
        })
        .await
    }

    /// Describes a topic as of now.
    pub async fn describe_topic(&self, name: &str) -> Result<v1::TopicDescription, Error> {
        self.check_login().await?;
        self.freshest_metadata().await;
        Ok(self.description(&*self.find_allowed(Operation::Describe, name, 0).await?))
    }

    /// Describes every topic that the caller may describe, as of now and by name.
    pub async fn list_topics(&self) -> Result<Vec<v1::TopicDescription>, Error> {
        self.check_login().await?;
        let (metadata, rights) = (self.node.sync_metadata().await?, self.rights().await?);
        let visible = |topic: &&Arc<Topic>| rights.allows(Operation::Describe, Resource::Topic(&topic.name));
        Ok(metadata.topics.values().filter(visible).map(|topic| self.description(topic)).collect())
    }

    /// Deletes a topic that no job uses.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        self.authorize(Operation::Delete, Resource::Topic(name)).await?;
        let delete = |edit: &mut Edit| {
            let topic = edit.topic(name)?;
            if let Some(job) = edit.jobs.values().find(|job| job.uses(topic.id)) {
                let message = format!("job {:?} uses topic {name:?}; delete the job first", job.name);
                return Err(Error::new(ErrorCode::Refused, message));
            }
            check_not_internal(topic)?;
            edit.remove_topic(name);
            Ok(())
        };
        self.node.update(delete).await
    }

    /// Seals and compacts a compacted topic on every live replica.
    pub async fn compact_topic(&self, name: &str) -> Result<(), Error> {
        self.check_login().await?;
        self.node.sync_metadata().await?;
        let topic = self.find_allowed(Operation::Alter, name, 0).await?;
        if !topic.config.compact {
            return Err(invalid(format!(
                "topic {name:?} is not compacted; set cleanup.policy=compact with `logmill topic alter`"
            )));
        }
        let partitions = stream::iter(topic.partition_ids()).map(|id| self.compact_partition(&topic, id));
        partitions.buffer_unordered(PARALLEL_COMPACTIONS).try_collect().await
    }

    /// Deletes a partition's records before an offset, or all of them, and gives the new start offset.
    pub async fn delete_records(&self, request: &v1::DeleteRecordsRequest) -> Result<i64, Error> {
        self.authorize(Operation::Delete, Resource::Topic(&request.topic)).await?;
        let topic = self.node.sync_metadata().await?.topic(&request.topic)?.clone();
        check_not_internal(&topic)?;
        if !topic.config.deletes {
            let message =
                format!("topic {:?} is only compacted; add delete to its cleanup.policy first", topic.name);
            return Err(Error::new(ErrorCode::Refused, message));
        }
        let partition = topic.partition(request.partition)?;
        let before_offset = match request.before_offset {
            Some(offset) if offset < 0 => {
                return Err(Error::new(ErrorCode::OffsetOutOfRange, "give an offset of 0 or more"));
            }
            Some(offset) => offset,
            None => self.node.confirm_at_leader(partition).await?.base_offset,
        };
        Ok(self.node.propose_at_leader(partition, Proposal::Trim { before_offset }).await?.base_offset)
    }

    /// Starts moving everything off a node, and says how far that is.
    pub async fn remove_node(&self, id: NodeId) -> Result<v1::RemoveNodeResponse, Error> {
        self.authorize(Operation::Alter, Resource::Cluster).await?;
        let remove = |edit: &mut Edit| match edit.nodes.get(&id) {
            Some(node) => {
                if !node.leaving {
                    edit.begin_removal(id)?;
                }
                Ok(v1::RemoveNodeResponse { done: false, replicas_left: edit.replicas_on(id) as u32 })
            }
            None if edit.cluster.removed.values().any(|node| *node == id) => {
                Ok(v1::RemoveNodeResponse { done: true, replicas_left: 0 })
            }
            None => Err(Error::new(
                ErrorCode::UnknownNode,
                format!("there is no node {id}; see `logmill cluster status`"),
            )),
        };
        self.node.update(remove).await
    }

    async fn change_topic(
        &self,
        validate_only: bool,
        mut change: impl FnMut(&mut Edit) -> Result<Arc<Topic>, Error>,
    ) -> Result<v1::TopicDescription, Error> {
        if validate_only {
            return Ok(self.description(&*change(&mut self.node.edit(&*self.node.sync_metadata().await?))?));
        }
        let topic = self.node.update(change).await?;
        let led = async {
            for partition in topic.partition_ids() {
                while self.node.leader_of(partition).is_none() {
                    self.node.presence.pause_for_news().await;
                }
            }
        };
        let _ = timeout(LEADERS_WAIT, led).await;
        Ok(self.description(&topic))
    }

    async fn compact_partition(&self, topic: &Topic, partition: PartitionId) -> Result<(), Error> {
        let node = &self.node;
        let through_index = node.confirm_at_leader(partition).await?.index;
        let live = topic.partitions[partition.index as usize]
            .nodes()
            .filter(|holder| node.presence.is_alive(*holder));
        let compactions = live.map(|holder| async move {
            if holder == node.id {
                return node.compact_now(partition, through_index).await;
            }
            let request = CompactRequest { partition: Some(node.partition_ref(partition)), through_index };
            node.while_alive(holder, node.peer_client(holder)?.compact(request)).await.map(drop)
        });
        try_join_all(compactions).await.map(drop)
    }

    fn description(&self, topic: &Topic) -> v1::TopicDescription {
        v1::TopicDescription {
            metadata: Some(self.topic_metadata(topic)),
            replicas: topic.replicas,
            config: topic.config.settings(),
        }
    }
}
