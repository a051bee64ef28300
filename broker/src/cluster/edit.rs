//! A change to the metadata in the making, and the rules for topics.

use std::{collections::BTreeSet, ops::Deref, sync::Arc};

use logmill_proto::v1::{Error, ErrorCode};

use super::{JobRecord, Metadata, Placement, Topic, TopicConfig, TopicKind, placement::Loads};
use crate::{
    access::{Secret, UserRecord},
    ids::{NodeId, PartitionId, ReplicaId, TopicId},
};

const DEFAULT_PARTITIONS: u32 = 4;
const MAX_TOPIC_PARTITIONS: u32 = 10_000;
const MAX_CLUSTER_PARTITIONS: usize = 50_000;
const MAX_NAME_BYTES: usize = 249;

/// A working copy of the newest metadata. It reads as [`Metadata`], with its own changes.
pub(crate) struct Edit {
    pub(super) metadata: Metadata,
    /// The nodes that answer now.
    pub(super) live: BTreeSet<NodeId>,
}

/// A topic to create. What is absent takes its default.
#[derive(Clone, Debug, Default)]
pub(crate) struct NewTopic {
    pub name: String,
    pub kind: TopicKind,
    pub partitions: Option<u32>,
    pub replicas: Option<u32>,
    pub config: TopicConfig,
    /// Keeps each partition on the nodes of that topic's partition of the same number, if it has one.
    pub follows: Option<TopicId>,
    pub request_id: u64,
}

impl Deref for Edit {
    type Target = Metadata;

    fn deref(&self) -> &Metadata {
        &self.metadata
    }
}

/// Checks the name of a topic, or of something that topics are named after.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), Error> {
    let legal = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    let problem = match name.chars().find(|c| !legal(*c)) {
        Some(illegal) => format!("it contains {illegal:?}"),
        None if name.is_empty() => "it is empty".to_owned(),
        None if name.len() > MAX_NAME_BYTES => format!("it has {} characters", name.len()),
        None if name == "." || name == ".." => "it is only dots".to_owned(),
        None => return Ok(()),
    };
    let name = &name[..name.floor_char_boundary(60)];
    let message = format!(
        "{name:?} cannot name a {what}: {problem}; use 1 to {MAX_NAME_BYTES} letters, digits, '.', '_' and '-'"
    );
    Err(Error::new(ErrorCode::InvalidName, message))
}

impl Edit {
    /// A number that no topic, job or replica has had.
    pub fn new_id(&mut self) -> u64 {
        self.metadata.cluster.last_id += 1;
        self.metadata.cluster.last_id
    }

    pub fn put_job(&mut self, job: JobRecord) {
        self.metadata.jobs.insert(job.name.clone(), Arc::new(job));
    }

    pub fn remove_job(&mut self, name: &str) {
        self.metadata.jobs.remove(name);
    }

    /// Sets or removes an entry of the SQL catalog.
    pub fn put_relation(&mut self, name: &str, relation: Option<super::RelationRecord>) {
        self.metadata.relations.remove(name);
        self.metadata.relations.extend(relation.map(|relation| (name.to_owned(), Arc::new(relation))));
    }

    /// Sets or removes a user. The rules for that are in `access`.
    pub fn put_user(&mut self, name: &str, user: Option<UserRecord>) {
        self.metadata.users.remove(name);
        self.metadata.users.extend(user.map(|user| (name.to_owned(), Arc::new(user))));
    }

    pub fn put_login_key(&mut self, key: Secret) {
        self.metadata.login_key = Some(key);
    }

    pub fn put_topic(&mut self, topic: Topic) -> Arc<Topic> {
        let topic = Arc::new(topic);
        self.metadata.set_topic(&topic.name, Some(topic.clone()));
        topic
    }

    /// Removes a topic, whoever uses it.
    pub fn remove_topic(&mut self, name: &str) {
        self.metadata.set_topic(name, None);
    }

    pub fn create_topic(&mut self, new: NewTopic) -> Result<Arc<Topic>, Error> {
        check_name("topic", &new.name)?;
        if new.name.starts_with("__") && new.kind != TopicKind::Coordinator {
            let message =
                "topic names that begin with two underscores are kept for Logmill's own; choose another";
            return Err(Error::new(ErrorCode::InvalidName, message));
        }
        if self.topics.contains_key(&new.name) {
            let message =
                format!("topic {:?} exists already; choose another name, or delete it first", new.name);
            return Err(Error::new(ErrorCode::TopicExists, message));
        }
        // Following the head of a chain keeps chains one link long.
        let followed = new.follows.and_then(|id| self.topic_by_id(id));
        let followed = followed.map(|topic| self.followed_by(topic).unwrap_or(topic).clone());
        let replicas = match (new.replicas, &followed) {
            (_, Some(followed)) => followed.replicas,
            (Some(replicas), None) => self.checked_replicas(replicas)?,
            (None, None) => self.default_replicas(),
        };
        let id = TopicId(self.new_id());
        let NewTopic { name, kind, config, request_id, partitions, .. } = new;
        let follows = followed.map(|topic| topic.id);
        let topic = Topic { id, name, kind, config, replicas, follows, request_id, partitions: Vec::new() };
        self.add_partitions(topic, partitions.unwrap_or(DEFAULT_PARTITIONS))
    }

    /// Stores the topic with new partitions up to this count.
    pub fn add_partitions(&mut self, mut topic: Topic, count: u32) -> Result<Arc<Topic>, Error> {
        let have = topic.partition_count();
        if !(have.max(1)..=MAX_TOPIC_PARTITIONS).contains(&count) {
            let message = format!(
                "topic {:?} cannot have {count} partitions; give a number from {} to {MAX_TOPIC_PARTITIONS}",
                topic.name,
                have.max(1)
            );
            return Err(Error::new(ErrorCode::InvalidPartitions, message));
        }
        if self.partitions().count() + (count - have) as usize > MAX_CLUSTER_PARTITIONS {
            let message =
                format!("a cluster holds at most {MAX_CLUSTER_PARTITIONS} partitions; delete a topic first");
            return Err(Error::new(ErrorCode::InvalidPartitions, message));
        }
        let followed = self.followed_by(&topic).cloned();
        let mut loads = Loads::of(self);
        for index in have..count {
            let nodes: Vec<_> = match followed.as_ref().and_then(|topic| topic.partitions.get(index as usize))
            {
                Some(placement) => placement.nodes().collect(),
                None => loads.place(topic.id, topic.replicas as usize),
            };
            if nodes.is_empty() {
                return Err(crate::error::unavailable("the cluster has no node to place partitions on yet"));
            }
            let replicas: Vec<_> =
                nodes.into_iter().map(|node| ReplicaId::new(node, self.new_id())).collect();
            topic.partitions.push(Placement { founders: replicas.clone(), replicas, ..Placement::default() });
        }
        Ok(self.put_topic(topic))
    }

    pub fn checked_replicas(&self, replicas: u32) -> Result<u32, Error> {
        let nodes = self.staying_nodes().count() as u32;
        if (1..=nodes).contains(&replicas) {
            return Ok(replicas);
        }
        let message = format!(
            "{replicas} replicas cannot be placed on {nodes} nodes; ask for 1 to {nodes}, or add nodes"
        );
        Err(Error::new(ErrorCode::InvalidReplicas, message))
    }

    /// Changes where one partition lives.
    pub(super) fn change_placement(&mut self, partition: PartitionId, change: impl FnOnce(&mut Placement)) {
        if partition == PartitionId::CONTROLLER {
            return change(&mut self.metadata.cluster.controller);
        }
        let Some(mut topic) = self.topic_by_id(partition.topic).cloned() else { return };
        // With the maps' references gone, only the first change to a topic copies it.
        self.metadata.set_topic(&topic.name, None);
        if let Some(placement) = Arc::make_mut(&mut topic).partitions.get_mut(partition.index as usize) {
            change(placement);
        }
        self.metadata.set_topic(&topic.name.clone(), Some(topic));
    }

    /// Aims a partition at these nodes, in this order. Replicas that are on one of them stay, unless `lost`.
    pub(super) fn aim(&mut self, partition: PartitionId, nodes: &[NodeId], lost: Option<ReplicaId>) {
        let Some(old) = self.placement(partition).cloned() else { return };
        let keep = |node| old.replica_on(node).filter(|replica| Some(*replica) != lost);
        let replicas: Vec<_> = nodes
            .iter()
            .map(|node| keep(*node).unwrap_or_else(|| ReplicaId::new(*node, self.new_id())))
            .collect();
        if replicas != old.replicas {
            self.change_placement(partition, |placement| {
                placement.retiring.extend(old.replicas.iter().filter(|replica| !replicas.contains(replica)));
                placement.replicas = replicas;
                placement.epoch += 1;
            });
        }
    }

    /// Gives a replica that lost data a successor on the same node, which starts empty.
    pub fn replace_replica(&mut self, partition: PartitionId, lost: ReplicaId) {
        if let Some(placement) =
            self.placement(partition).filter(|placement| placement.replicas.contains(&lost))
        {
            let nodes: Vec<_> = placement.nodes().collect();
            self.aim(partition, &nodes, Some(lost));
        }
    }
}
