//! Creating, changing, describing and deleting topics.

use std::time::Duration;

use logmill_proto::v1::{
    AlterTopicRequest, CompactTopicRequest, CreateTopicRequest, DeleteRecordsRequest, DeleteTopicRequest,
    DescribeTopicRequest, ErrorCode, ListTopicsRequest, TopicDescription, admin_client::AdminClient,
};

use super::{Admin, deleted};
use crate::client::rpc;
use crate::{Offsets, PartitionOffsets, Position, Result, TopicPartition};

/// Compaction rewrites a whole topic, which can take far longer than any other call.
const COMPACTION_TIMEOUT: Duration = Duration::from_secs(3600);

/// A topic to create. A name alone converts into one with the defaults.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic(CreateTopicRequest);

impl NewTopic {
    /// A name has 1 to 249 of the characters `A-Z a-z 0-9 . _ -`.
    pub fn new(name: impl Into<String>) -> Self {
        Self(CreateTopicRequest { name: name.into(), ..Default::default() })
    }

    /// How many partitions it has. 4 by default.
    pub fn partitions(mut self, count: u32) -> Self {
        self.0.partitions = Some(count);
        self
    }

    /// How many copies each partition has. By default 3, or the number of nodes if that is smaller.
    pub fn replicas(mut self, count: u32) -> Self {
        self.0.replicas = Some(count);
        self
    }

    /// A setting by Kafka's name, such as `retention.ms`.
    pub fn config(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.0.config.insert(name.into(), value.to_string());
        self
    }

    /// Checks the request and creates nothing.
    pub fn validate_only(mut self) -> Self {
        self.0.validate_only = true;
        self
    }
}

impl From<&str> for NewTopic {
    fn from(name: &str) -> Self {
        Self::new(name)
    }
}

/// Changes to a topic, made together or not at all.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TopicChanges(AlterTopicRequest);

impl TopicChanges {
    /// No changes yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a setting by Kafka's name.
    pub fn set(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.0.set_config.insert(name.into(), value.to_string());
        self
    }

    /// Returns a setting to its default.
    pub fn unset(mut self, name: impl Into<String>) -> Self {
        self.0.unset_config.push(name.into());
        self
    }

    /// Raises the partition count. Most keys then go to another partition than before.
    pub fn partitions(mut self, count: u32) -> Self {
        self.0.partitions = Some(count);
        self
    }

    /// Changes how many copies each partition has.
    pub fn replicas(mut self, count: u32) -> Self {
        self.0.replicas = Some(count);
        self
    }

    /// Checks the request and changes nothing.
    pub fn validate_only(mut self) -> Self {
        self.0.validate_only = true;
        self
    }
}

impl Admin {
    /// Creates a topic. Fails with [`ErrorCode::TopicExists`] if the name is taken.
    pub async fn create_topic(&self, topic: impl Into<NewTopic>) -> Result<TopicDescription> {
        let request = CreateTopicRequest { request_id: fastrand::u64(1..), ..topic.into().0 };
        self.client.call(rpc!(AdminClient::create_topic, request)).await
    }

    /// A topic's partitions, leaders and settings.
    pub async fn describe_topic(&self, name: &str) -> Result<TopicDescription> {
        let request = DescribeTopicRequest { name: name.into() };
        self.client.call(rpc!(AdminClient::describe_topic, request)).await
    }

    /// Every topic by name, internal ones included.
    pub async fn list_topics(&self) -> Result<Vec<TopicDescription>> {
        let request = ListTopicsRequest {};
        Ok(self.client.call(rpc!(AdminClient::list_topics, request)).await?.topics)
    }

    /// Changes a topic's settings, partition count or replica count.
    pub async fn alter_topic(&self, name: &str, changes: TopicChanges) -> Result<TopicDescription> {
        let request = AlterTopicRequest { name: name.into(), ..changes.0 };
        let description = self.client.call(rpc!(AdminClient::alter_topic, request)).await?;
        // A node that lags must not hide the new partitions from the client that added them.
        if let Some(metadata) = description.metadata.clone().filter(|_| !request.validate_only) {
            self.client.routes().learn(metadata)?;
        }
        Ok(description)
    }

    /// Deletes a topic and its records.
    pub async fn delete_topic(&self, name: &str) -> Result<()> {
        let request = DeleteTopicRequest { name: name.into() };
        deleted(self.client.call(rpc!(AdminClient::delete_topic, request)).await, ErrorCode::UnknownTopic)
    }

    /// Compacts a topic on every live replica. Waits for that up to an hour, or the timeout if longer.
    pub async fn compact_topic(&self, name: &str) -> Result<()> {
        // An unreachable cluster should fail within the ordinary timeout.
        self.describe_topic(name).await?;
        let request = CompactTopicRequest { name: name.into() };
        let timeout = self.client.timeout().max(COMPACTION_TIMEOUT);
        self.client.call_within(timeout, rpc!(AdminClient::compact_topic, request)).await.map(drop)
    }

    /// Deletes a partition's records before a position, and returns the first offset that is left.
    pub async fn delete_records(&self, partition: &TopicPartition, before: Position) -> Result<i64> {
        let before_offset = match before {
            Position::End => None,
            Position::Offset(offset) => Some(offset),
            _ => self
                .client
                .locate([(partition.clone(), before)].into(), false)
                .await?
                .pop()
                .map(|at| at.offset),
        };
        let request = DeleteRecordsRequest {
            topic: partition.topic.clone(),
            partition: partition.partition,
            before_offset,
        };
        Ok(self.client.call(rpc!(AdminClient::delete_records, request)).await?.start_offset)
    }

    /// The first and end offsets and the size of each partition, in order.
    pub async fn topic_offsets(&self, topic: &str) -> Result<Vec<PartitionOffsets>> {
        Ok(self.locate_in(topic, Position::End).await?.into_iter().map(|at| at.extent).collect())
    }

    /// The offset of a position, such as a time, in each partition of a topic.
    pub async fn offsets_at(&self, topic: &str, position: Position) -> Result<Offsets> {
        Ok(self
            .locate_in(topic, position)
            .await?
            .into_iter()
            .map(|at| (at.extent.partition, at.offset))
            .collect())
    }

    pub(super) async fn locate_in(
        &self,
        topic: &str,
        position: Position,
    ) -> Result<Vec<crate::offsets::Located>> {
        let route = self.client.refresh_route(topic).await?;
        self.client.locate(TopicPartition::all_of(&route).map(|name| (name, position)).collect(), false).await
    }
}
