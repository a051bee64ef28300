//! Telling clients where things are.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use logmill_proto::v1::{self, Error, Operation};

use super::Broker;
use crate::{
    access::Resource,
    cluster::{Metadata, Topic},
    ids::{NodeId, PartitionId},
};

/// How long a listing waits for the controller before it makes do with this node's copy.
pub(super) const FRESHNESS_WAIT: Duration = Duration::from_secs(1);

/// A node of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// Its id.
    pub id: NodeId,
    /// Where its other front ends are, by protocol.
    pub listeners: BTreeMap<String, String>,
    /// Its rack label, or empty.
    pub rack: String,
    /// Whether this node hears from it.
    pub alive: bool,
    /// For how long it has not, or zero.
    pub down_for: Duration,
}

impl Broker {
    /// The nodes, and the topics asked for with their leaders. All topics are those that the caller may describe.
    pub async fn metadata(&self, request: &v1::GetMetadataRequest) -> Result<v1::GetMetadataResponse, Error> {
        self.check_login().await?;
        let mut metadata =
            if request.all_topics { self.freshest_metadata().await } else { self.node.metadata() };
        if metadata.version == 0 || request.topics.iter().any(|name| !metadata.topics.contains_key(name)) {
            metadata = self.node.sync_metadata().await?;
        }
        let rights = self.rights().await?;
        let find = |name: &str| {
            rights.check(Operation::Describe, Resource::Topic(name)).and_then(|()| metadata.topic(name))
        };
        let visible = |name: &&String| rights.allows(Operation::Describe, Resource::Topic(name));
        let named = |name: &String| match find(name) {
            Ok(topic) => self.topic_metadata(topic),
            Err(error) => v1::TopicMetadata { name: name.clone(), error: Some(error), ..Default::default() },
        };
        let topics = match request.all_topics {
            true => metadata.topics.keys().filter(visible).map(named).collect(),
            false => request.topics.iter().map(named).collect(),
        };
        let nodes = metadata.nodes.iter().filter(|(_, node)| !node.address.is_empty()).map(|(id, node)| {
            let address = if *id == self.node.id { &self.node.record.address } else { &node.address };
            v1::NodeAddress { id: id.0, address: address.clone(), alive: self.node.presence.is_alive(*id) }
        });
        Ok(v1::GetMetadataResponse {
            cluster_id: self.cluster_id(),
            node_id: self.node.id.0,
            nodes: nodes.collect(),
            topics,
        })
    }

    /// The nodes, by this node's copy of the metadata. Show them only after [`check_login`](Self::check_login).
    pub fn members(&self) -> Vec<Member> {
        let metadata = self.node.metadata();
        let members = metadata.nodes.iter().map(|(id, node)| {
            let node = if *id == self.node.id { &self.node.record } else { node };
            Member {
                id: *id,
                listeners: node.listeners.clone(),
                rack: node.rack.clone(),
                down_for: self.node.presence.down_for(*id),
                alive: self.node.presence.is_alive(*id),
            }
        });
        members.collect()
    }

    /// The name of the topic with this id. It is unknown only if the controller says so, or if the caller may
    /// not describe it.
    pub async fn topic_name(&self, id: u64) -> Result<Option<String>, Error> {
        let name_in = |metadata: &Metadata| Some(metadata.topic_by_id(crate::ids::TopicId(id))?.name.clone());
        self.check_login().await?;
        let name = match name_in(&self.node.metadata()) {
            Some(name) => Some(name),
            None => name_in(&*self.node.sync_metadata().await?),
        };
        let rights = self.rights().await?;
        Ok(name.filter(|name| rights.allows(Operation::Describe, Resource::Topic(name))))
    }

    /// The cluster's id. Empty until this node has joined one.
    pub fn cluster_id(&self) -> String {
        self.node.cluster_id().map(|id| format!("{id:016x}")).unwrap_or_default()
    }

    /// Partitions keep serving without a controller, so clients must still be able to find them.
    pub(crate) async fn freshest_metadata(&self) -> Arc<Metadata> {
        if self.node.leader_of(PartitionId::CONTROLLER).is_some() {
            let _ = tokio::time::timeout(FRESHNESS_WAIT, self.node.sync_metadata()).await;
        }
        self.node.metadata()
    }

    pub(super) fn topic_metadata(&self, topic: &Topic) -> v1::TopicMetadata {
        let partitions = topic.partition_ids().zip(&topic.partitions).map(|(id, placement)| {
            let mut replicas: Vec<_> = placement.nodes().map(|node| node.0).collect();
            let Some((leader, claim)) = self.node.presence.claim(id) else {
                return v1::PartitionMetadata { replicas, ..Default::default() };
            };
            let voting =
                claim.in_sync.iter().filter(|id| claim.membership.is_voter(**id)).map(|id| id.node());
            let mut in_sync: Vec<_> = voting
                .filter(|node| self.node.presence.is_alive(*node))
                .chain([leader])
                .map(|node| node.0)
                .collect();
            in_sync.sort_unstable();
            in_sync.dedup();
            let leaving: Vec<_> = in_sync.iter().copied().filter(|node| !replicas.contains(node)).collect();
            replicas.extend(leaving);
            v1::PartitionMetadata { leader: Some(leader.0), leader_epoch: claim.term, replicas, in_sync }
        });
        v1::TopicMetadata {
            name: topic.name.clone(),
            error: None,
            id: topic.id.0,
            internal: topic.is_internal(),
            max_message_bytes: topic.config.max_message_bytes as u32,
            partitions: partitions.collect(),
            requires_keys: topic.config.compact,
        }
    }
}
