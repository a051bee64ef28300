//! One version of the cluster's metadata, and its records in the controller's log.
//!
//! A key is `cluster`, `write`, `login_key`, or `node/`, `topic/`, `job/`, `relation/` or `user/` and a name. A
//! value is a version byte and JSON, so the field names here are a stored format.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use logmill_proto::v1::{Error, ErrorCode};
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{JobRecord, TopicConfig};
use crate::{
    access::{Secret, UserRecord},
    ids::{DiskId, JobId, NodeId, PartitionId, ReplicaId, TopicId},
    replica::Target,
};

const RECORD_VERSION: u8 = 1;
const DEFAULT_REPLICAS: u32 = 3;
const REMEMBERED_WRITES: usize = 256;
/// Further nodes follow the controller's log without voting.
pub(super) const MAX_CONTROLLER_VOTERS: usize = 5;

#[derive(Clone, Debug, Default)]
pub(crate) struct Metadata {
    /// The end offset of the controller's log. 0 until this node has any metadata.
    pub version: i64,
    pub cluster: ClusterRecord,
    pub nodes: BTreeMap<NodeId, NodeRecord>,
    pub topics: BTreeMap<String, Arc<Topic>>,
    pub jobs: BTreeMap<String, Arc<JobRecord>>,
    /// The SQL catalog.
    pub relations: BTreeMap<String, Arc<super::RelationRecord>>,
    pub users: BTreeMap<String, Arc<UserRecord>>,
    /// Signs session tokens. It comes with the first user.
    pub login_key: Option<Secret>,
    topics_by_id: BTreeMap<TopicId, Arc<Topic>>,
    /// So that a writer whose answer was lost can see whether its edit went in.
    pub(super) recent_writes: VecDeque<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ClusterRecord {
    /// The last number given to a topic, job or replica.
    pub last_id: u64,
    pub controller: Placement,
    /// The disks of removed nodes, which may not come back.
    pub removed: BTreeMap<DiskId, NodeId>,
    /// The id of the restore that is under way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restoring: Option<u64>,
    /// When a backup was restored. Nothing counts as older, for retention.
    #[serde(default)]
    pub restored_at: i64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NodeRecord {
    pub disk: DiskId,
    /// For clients. Empty until a founder has registered.
    pub address: String,
    pub peer_address: String,
    pub listeners: BTreeMap<String, String>,
    pub rack: String,
    pub leaving: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TopicKind {
    #[default]
    User,
    /// The log of the group or transaction coordinator.
    Coordinator,
    Repartition,
    /// Its replicas start as not ready, until the job runtime says that their store is current.
    Changelog,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub id: TopicId,
    pub name: String,
    pub kind: TopicKind,
    pub config: TopicConfig,
    /// How many replicas each partition should have.
    pub replicas: u32,
    /// Each partition is kept on the same nodes as that topic's partition of the same number.
    pub follows: Option<TopicId>,
    /// The id of the request that created it.
    pub request_id: u64,
    pub partitions: Vec<Placement>,
}

/// Where one partition lives.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// Rises with each change of `replicas`.
    pub epoch: u64,
    /// The members that the group should have. The first is the preferred leader.
    pub replicas: Vec<ReplicaId>,
    /// Former members, kept until the leader reports that the group has moved on.
    pub retiring: Vec<ReplicaId>,
    /// The first voters, which a replica that is created late still has to start from.
    pub founders: Vec<ReplicaId>,
    /// The id of the restore whose log the founders start from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored: Option<u64>,
}

impl Placement {
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> {
        self.replicas.iter().map(|replica| replica.node())
    }

    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.replicas.iter().copied().find(|replica| replica.node() == node)
    }

    /// Every replica that should exist for now.
    pub fn all(&self) -> impl Iterator<Item = ReplicaId> {
        self.replicas.iter().chain(&self.retiring).copied()
    }

    pub fn target(&self, partition: PartitionId) -> Target {
        let limit = if partition == PartitionId::CONTROLLER { MAX_CONTROLLER_VOTERS } else { usize::MAX };
        let (voters, learners) = self.replicas.split_at(self.replicas.len().min(limit));
        Target { epoch: self.epoch, voters: voters.to_vec(), learners: learners.to_vec() }
    }
}

impl Topic {
    pub fn partition_count(&self) -> u32 {
        self.partitions.len() as u32
    }

    pub fn partition_ids(&self) -> impl Iterator<Item = PartitionId> + use<> {
        let topic = self.id;
        (0..self.partition_count()).map(move |index| PartitionId { topic, index })
    }

    pub fn partition(&self, index: u32) -> Result<PartitionId, Error> {
        if index < self.partition_count() {
            return Ok(PartitionId { topic: self.id, index });
        }
        let last = self.partition_count() - 1;
        let message = format!("topic {:?} has no partition {index}; choose one from 0 to {last}", self.name);
        Err(Error::new(ErrorCode::UnknownPartition, message))
    }

    pub fn is_internal(&self) -> bool {
        self.kind != TopicKind::User
    }
}

impl Metadata {
    pub fn topic(&self, name: &str) -> Result<&Arc<Topic>, Error> {
        self.topics.get(name).ok_or_else(|| {
            let name = &name[..name.floor_char_boundary(300)];
            let message = format!(
                "there is no topic {name:?}; see `logmill topic list`, or make it with `logmill topic create`"
            );
            Error::new(ErrorCode::UnknownTopic, message)
        })
    }

    pub fn topic_by_id(&self, id: TopicId) -> Option<&Arc<Topic>> {
        self.topics_by_id.get(&id)
    }

    /// Whether the job existed once and does not now.
    pub fn job_is_deleted(&self, id: JobId) -> bool {
        id.0 <= self.cluster.last_id && !self.jobs.values().any(|job| job.id == id)
    }

    pub fn placement(&self, partition: PartitionId) -> Option<&Placement> {
        if partition == PartitionId::CONTROLLER {
            return Some(&self.cluster.controller);
        }
        self.topic_by_id(partition.topic)?.partitions.get(partition.index as usize)
    }

    /// Every partition of every topic.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Placement)> {
        self.topics_by_id.values().flat_map(|topic| topic.partition_ids().zip(&topic.partitions))
    }

    /// The controller, then every partition.
    pub fn groups(&self) -> impl Iterator<Item = (PartitionId, &Placement)> {
        std::iter::once((PartitionId::CONTROLLER, &self.cluster.controller)).chain(self.partitions())
    }

    pub(super) fn staying_nodes(&self) -> impl Iterator<Item = NodeId> {
        self.nodes.iter().filter(|(_, node)| !node.leaving).map(|(id, _)| *id)
    }

    pub(super) fn default_replicas(&self) -> u32 {
        DEFAULT_REPLICAS.min(self.staying_nodes().count() as u32)
    }

    pub(super) fn followed_by(&self, topic: &Topic) -> Option<&Arc<Topic>> {
        self.topic_by_id(topic.follows?)
    }

    /// How many replicas the balancer gives a partition of this topic, unless that follows another.
    pub(super) fn wanted_replicas(&self, topic: &Topic) -> usize {
        let asked =
            if topic.kind == TopicKind::Coordinator { self.default_replicas() } else { topic.replicas };
        (asked as usize).min(self.staying_nodes().count()).max(1)
    }

    /// The partitions that the balancer has yet to give further replicas. Those that follow one get theirs with it.
    pub fn short_of_replicas(&self) -> impl Iterator<Item = PartitionId> {
        self.topics_by_id.values().flat_map(|topic| {
            let followed = self.followed_by(topic).map_or(0, |followed| followed.partitions.len());
            let (own, wanted) =
                (topic.partition_ids().zip(&topic.partitions).skip(followed), self.wanted_replicas(topic));
            own.filter(move |(_, placement)| placement.replicas.len() < wanted).map(|(id, _)| id)
        })
    }

    /// A partition's name for people.
    pub fn describe(&self, partition: PartitionId) -> String {
        match self.topic_by_id(partition.topic) {
            Some(topic) => format!("partition {} of topic {}", partition.index, topic.name),
            None if partition == PartitionId::CONTROLLER => "the controller".to_owned(),
            None => format!("partition {partition}"),
        }
    }

    pub(super) fn set_topic(&mut self, name: &str, topic: Option<Arc<Topic>>) {
        if let Some(old) = self.topics.remove(name) {
            self.topics_by_id.remove(&old.id);
        }
        if let Some(topic) = topic {
            self.topics_by_id.insert(topic.id, topic.clone());
            self.topics.insert(name.to_owned(), topic);
        }
    }

    /// Applies one record of the controller's log.
    pub(super) fn apply(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), String> {
        let key = String::from_utf8_lossy(key);
        let (kind, name) = key.split_once('/').unwrap_or((&key, ""));
        match kind {
            "write" => {
                self.recent_writes.extend(decode::<u64>(value)?);
                self.recent_writes.drain(..self.recent_writes.len().saturating_sub(REMEMBERED_WRITES));
            }
            "cluster" => self.cluster = decode(value)?.unwrap_or_default(),
            "node" => {
                let id = NodeId(name.parse().map_err(|_| format!("record {key:?} names no node"))?);
                set(&mut self.nodes, id, decode(value)?);
            }
            "topic" => self.set_topic(name, decode(value)?),
            "relation" => set(&mut self.relations, name.to_owned(), decode(value)?),
            "job" => set(&mut self.jobs, name.to_owned(), decode(value)?),
            "user" => set(&mut self.users, name.to_owned(), decode(value)?),
            "login_key" => self.login_key = decode(value)?,
            _ => return Err(format!("record {key:?} is of a kind that this release does not know")),
        }
        Ok(())
    }

    /// The records that turn `before` into this.
    pub(super) fn changes_since(&self, before: &Self) -> Vec<(String, Option<Vec<u8>>)> {
        let mut changes = Vec::new();
        if self.cluster != before.cluster {
            changes.push(("cluster".to_owned(), Some(encode(&self.cluster))));
        }
        diff("node", &before.nodes, &self.nodes, PartialEq::eq, &mut changes);
        diff("topic", &before.topics, &self.topics, same, &mut changes);
        diff("relation", &before.relations, &self.relations, same, &mut changes);
        diff("job", &before.jobs, &self.jobs, same, &mut changes);
        diff("user", &before.users, &self.users, same, &mut changes);
        if self.login_key != before.login_key {
            changes.push(("login_key".to_owned(), self.login_key.as_ref().map(encode)));
        }
        changes
    }
}

fn same<T: PartialEq>(one: &Arc<T>, other: &Arc<T>) -> bool {
    Arc::ptr_eq(one, other) || one == other
}

fn set<K: Ord, V>(map: &mut BTreeMap<K, V>, key: K, value: Option<V>) {
    match value {
        Some(value) => map.insert(key, value),
        None => map.remove(&key),
    };
}

fn diff<K: Ord + std::fmt::Display, V: Serialize>(
    kind: &str,
    before: &BTreeMap<K, V>,
    after: &BTreeMap<K, V>,
    same: impl Fn(&V, &V) -> bool,
    changes: &mut Vec<(String, Option<Vec<u8>>)>,
) {
    let removed = before.keys().filter(|key| !after.contains_key(key));
    changes.extend(removed.map(|key| (format!("{kind}/{key}"), None)));
    let written = after.iter().filter(|(key, value)| !before.get(key).is_some_and(|old| same(old, value)));
    changes.extend(written.map(|(key, value)| (format!("{kind}/{key}"), Some(encode(value)))));
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![RECORD_VERSION];
    serde_json::to_writer(&mut bytes, value).expect("metadata has only string and integer keys");
    bytes
}

fn decode<T: DeserializeOwned>(value: Option<&[u8]>) -> Result<Option<T>, String> {
    match value {
        None => Ok(None),
        Some([RECORD_VERSION, json @ ..]) => {
            serde_json::from_slice(json).map(Some).map_err(|error| error.to_string())
        }
        Some(other) => Err(format!("a record has format version {}", other.first().unwrap_or(&0))),
    }
}
