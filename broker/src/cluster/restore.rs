//! The rules for the metadata in a backup, and for putting it into an empty cluster.

use std::{collections::BTreeMap, sync::Arc};

use logmill_proto::v1::{Error, ErrorCode};
use logmill_record::{Batch, Limits};
use logmill_storage::Entry;

use super::{Edit, JobRecord, Metadata, Placement, Topic, TopicKind, check_name};
use crate::ids::{DiskId, NodeId, PartitionId, ReplicaId, TopicId};

const BACKED_UP: [&str; 3] = ["topic/", "job/", "relation/"];
/// Ids go into replicas' serials, which have 40 bits.
const MAX_LAST_ID: u64 = 1 << 39;

/// Where the topics of a backup go.
pub(crate) struct RestorePlan {
    pub id: u64,
    pub disks: BTreeMap<NodeId, DiskId>,
    /// Topics that get fewer replicas than they had.
    pub narrowed: Vec<String>,
    /// Of their replicas only the nodes count. Serials are given out when the topics appear.
    topics: BTreeMap<TopicId, Arc<Topic>>,
}

impl RestorePlan {
    pub fn holders(&self, partition: PartitionId) -> Vec<NodeId> {
        let topic = self.topics.get(&partition.topic);
        let placement = topic.and_then(|topic| topic.partitions.get(partition.index as usize));
        placement.into_iter().flat_map(Placement::nodes).collect()
    }
}

fn refused(message: String) -> Error {
    Error::new(ErrorCode::Refused, message)
}

impl Metadata {
    /// The records that go into a backup. Those of nodes and the cluster do not, and users go apart.
    pub fn backed_up(&self) -> impl Iterator<Item = (String, Vec<u8>)> + use<> {
        let records = self.changes_since(&Self::default()).into_iter();
        records.filter(|(key, _)| is_backed_up(key)).filter_map(|(key, value)| Some((key, value?)))
    }

    /// Applies a record of a backup.
    pub fn take_backed_up(&mut self, key: &str, value: &[u8]) -> Result<(), String> {
        match is_backed_up(key) {
            true => self.apply(key.as_bytes(), Some(value)),
            false => Err("a record is of a kind that this release does not know".to_owned()),
        }
    }

    /// Applies an entry of the controller's log, whether it is committed or not.
    pub fn take_stored(&mut self, entry: &Entry) -> Result<(), String> {
        self.version = entry.header.next_offset();
        if !entry.header.has_batch() {
            return Ok(());
        }
        let batch = Batch::from_stored(entry.payload.clone());
        let records = batch.and_then(|batch| batch.records(Limits::default().max_decompressed_bytes));
        records.map_err(|error| error.to_string())?.iter().try_for_each(|record| {
            let record = record.map_err(|error| error.to_string())?;
            self.apply(record.key.unwrap_or_default(), record.value)
        })
    }

    /// Checks what the rest of the node takes for granted of topics and jobs.
    pub fn check_backed_up(&self, last_id: u64) -> Result<(), String> {
        let is_given = |id: u64| (1..=last_id).contains(&id);
        let is_sound = |(name, topic): (&String, &Arc<Topic>)| {
            *name == topic.name
                && check_name("topic", name).is_ok()
                && is_given(topic.id.0)
                && !topic.partitions.is_empty()
                && self.topic_by_id(topic.id).is_some_and(|found| Arc::ptr_eq(found, topic))
        };
        let mut jobs = self.jobs.iter();
        let sound = last_id < MAX_LAST_ID
            && self.topics.iter().all(is_sound)
            && jobs.all(|(name, job)| *name == job.name && is_given(job.id.0));
        if sound { Ok(()) } else { Err("its topics and jobs contradict each other".to_owned()) }
    }

    /// A topic that makes the cluster not empty. The coordinators' own say nothing without another.
    pub fn first_used_topic(&self) -> Option<&Arc<Topic>> {
        self.topics.values().find(|topic| topic.kind != TopicKind::Coordinator)
    }

    pub fn check_restoring(&self, id: u64) -> Result<(), Error> {
        if self.cluster.restoring == Some(id) {
            return self.check_empty();
        }
        Err(refused(
            "another restore has begun, or the cluster is in use; leave it alone during a restore".into(),
        ))
    }

    fn check_empty(&self) -> Result<(), Error> {
        let topic = self.first_used_topic().map(|topic| format!("topic {:?}", topic.name));
        match topic
            .or_else(|| self.relations.keys().next().map(|name| format!("{name:?} in its SQL catalog")))
        {
            Some(found) => Err(refused(format!(
                "the cluster is not empty: it has {found}; restore into nodes that start with an empty --data-dir"
            ))),
            None => Ok(()),
        }
    }
}

fn is_backed_up(key: &str) -> bool {
    BACKED_UP.iter().any(|prefix| key.starts_with(prefix))
}

impl Edit {
    /// Sets the backup's ids aside, ends any earlier restore, and places the backup's topics without adding them.
    pub fn begin_restore(
        &mut self,
        backup: &Metadata,
        last_id: u64,
        users: &[u8],
        replicas: Option<u32>,
    ) -> Result<RestorePlan, Error> {
        self.check_empty()?;
        if let Some((node, _)) = self.nodes.iter().find(|(id, node)| node.leaving || !self.live.contains(id))
        {
            return Err(refused(format!("node {node} is down or leaving; a restore needs every node")));
        }
        let replicas = replicas.map(|replicas| self.checked_replicas(replicas)).transpose()?;
        self.remove_coordinators();
        self.metadata.jobs.clear();
        self.metadata.cluster.last_id = self.cluster.last_id.max(last_id);
        let id = self.new_id();
        self.metadata.cluster.restoring = Some(id);

        let disks: BTreeMap<_, _> = self.nodes.iter().map(|(id, node)| (*id, node.disk)).collect();
        let mut plan = RestorePlan { id, disks, narrowed: Vec::new(), topics: BTreeMap::new() };
        let mut trial = Self { metadata: self.metadata.clone(), live: self.live.clone() };
        trial.import_users(users)?;
        let mut topics: Vec<_> = backup.topics.values().collect();
        // A topic is younger than the one that it follows.
        topics.sort_by_key(|topic| topic.id);
        for topic in topics {
            let count = match topic.kind {
                TopicKind::Coordinator => self.default_replicas(),
                _ => replicas.unwrap_or(topic.replicas.clamp(1, plan.disks.len() as u32)),
            };
            if topic.kind == TopicKind::User && replicas.is_none() && count < topic.replicas {
                plan.narrowed.push(topic.name.clone());
            }
            let bare = Topic { replicas: count, partitions: Vec::new(), ..Topic::clone(topic) };
            plan.topics.insert(topic.id, trial.add_partitions(bare, topic.partition_count())?);
        }
        Ok(plan)
    }

    pub fn restore_jobs(&mut self, id: u64, jobs: &[&Arc<JobRecord>]) -> Result<(), Error> {
        self.check_restoring(id)?;
        self.metadata.jobs.extend(jobs.iter().map(|job| (job.name.clone(), Arc::clone(job))));
        Ok(())
    }

    /// Adds all that the backup has, once every log is durable on its nodes.
    pub fn finish_restore(
        &mut self,
        plan: &RestorePlan,
        backup: &Metadata,
        users: &[u8],
        now: i64,
    ) -> Result<(), Error> {
        self.check_restoring(plan.id)?;
        let is_gone =
            |(id, disk): &(&NodeId, &DiskId)| self.nodes.get(id).is_none_or(|node| node.disk != **disk);
        if let Some((node, _)) = plan.disks.iter().find(is_gone) {
            return Err(refused(format!("node {node} was removed or lost its disk; run the restore again")));
        }
        self.remove_coordinators();
        for planned in plan.topics.values() {
            let mut topic = Topic::clone(planned);
            for placement in &mut topic.partitions {
                let replicas: Vec<_> =
                    placement.nodes().map(|node| ReplicaId::new(node, self.new_id())).collect();
                let (founders, restored) = (replicas.clone(), Some(plan.id));
                *placement = Placement { replicas, founders, restored, ..Placement::default() };
            }
            self.put_topic(topic);
        }
        (self.metadata.jobs, self.metadata.relations) = (backup.jobs.clone(), backup.relations.clone());
        (self.metadata.cluster.restoring, self.metadata.cluster.restored_at) = (None, now);
        self.import_users(users)
    }

    pub fn abandon_restore(&mut self, id: u64) {
        if self.cluster.restoring == Some(id) {
            self.metadata.cluster.restoring = None;
            self.metadata.jobs.retain(|_, job| job.id.0 > id);
        }
    }

    /// Removes the coordinators' topics, which a client may have brought about just by looking for its group.
    fn remove_coordinators(&mut self) {
        for name in self.topics.keys().cloned().collect::<Vec<_>>() {
            self.remove_topic(&name);
        }
    }
}
